/* Drawing in the terminal what each stream did, and when. */
#ifndef TIMELINE_H
#define TIMELINE_H

#include <math.h>
#include <stdio.h>

enum { TIMELINE_COLUMNS = 80, TIMELINE_SPANS = 18 };

typedef struct {
    int stream;
    char mark;
    float start, end; /* in milliseconds */
} span;

typedef struct {
    span spans[TIMELINE_SPANS]; /* in each stream's order */
    int count;
} timeline;

/* Keeps the first spans, which are all that a line has room for. */
static inline void timeline_add(timeline *line, span next) {
    if (line->count < TIMELINE_SPANS)
        line->spans[line->count++] = next;
}

/* A row for each stream, on which TIMELINE_COLUMNS stand for `milliseconds`. */
static inline void timeline_draw(const timeline *line, int streams, double milliseconds) {
    double scale = TIMELINE_COLUMNS / milliseconds;
    for (int stream = 0; stream < streams; stream++) {
        long column = 0;
        printf("    stream %d |", stream);
        for (const span *s = line->spans; s < line->spans + line->count; s++) {
            if (s->stream != stream)
                continue;
            for (; column < lround(s->start * scale); column++)
                putchar(' ');
            do /* the shortest span gets a column too */
                putchar(s->mark);
            while (++column < lround(s->end * scale));
        }
        putchar('\n');
    }
}

#endif
