/* The recipes' command lines: `--name VALUE` for each option, then operands. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPTIONS = 15, WRONG_USAGE = 2 };

/* An integer from `least` to `most`, or with `words`, the position of one of those. */
typedef struct {
    const char *name, *help;
    int *value;
    int least, most;
    const char *const *words;
} option;

typedef struct {
    const char *operands; /* as the usage shows them */
    int least_operands, most_operands;
    option options[MOST_OPTIONS + 1];
} command_line;

static inline void print_range(FILE *file, const option *o) {
    if (!o->words)
        fprintf(file, "%d to %d", o->least, o->most);
    for (int i = o->least; o->words && i <= o->most; i++)
        fprintf(file, "%s%s", i == o->least ? "" : i == o->most ? " or " : ", ", o->words[i]);
}

_Noreturn static inline void exit_with_usage(const char *program, const command_line *line,
                                             int status) {
    FILE *file = status ? stderr : stdout;
    fprintf(file, "usage: %s%s %s\n", program, line->options[0].name ? " [OPTIONS]" : "",
            line->operands ? line->operands : "");
    for (const option *o = line->options; o->name; o++) {
        fprintf(file, "  --%-11s %s: ", o->name, o->help);
        print_range(file, o);
        fputc('\n', file);
    }
    exit(status);
}

static inline void set_option(const option *o, const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (o->words)
        for (value = o->least; value <= o->most && strcmp(o->words[value], text) != 0;)
            value++;
    if ((!o->words && (*end || end == text)) || value < o->least || value > o->most) {
        fprintf(stderr, "--%s is \"%s\", but has to be ", o->name, text);
        print_range(stderr, o);
        fputc('\n', stderr);
        exit(WRONG_USAGE);
    }
    *o->value = (int)value;
}

/* Sets the options that are given, and returns the operands, which end with NULL. */
static inline char **parse_command_line(int argc, char **argv, const command_line *line) {
    struct option known[MOST_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; line->options[i].name; i++)
        known[i + 1] = (struct option){line->options[i].name, required_argument, NULL, i};
    for (int found; (found = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (found >= MOST_OPTIONS)
            exit_with_usage(argv[0], line, found == 'h' ? EXIT_SUCCESS : WRONG_USAGE);
        set_option(&line->options[found], optarg);
    }
    if (argc - optind < line->least_operands || argc - optind > line->most_operands)
        exit_with_usage(argv[0], line, WRONG_USAGE);
    return argv + optind;
}

#endif
