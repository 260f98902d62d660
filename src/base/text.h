/* Building strings. */
#ifndef NB_BASE_TEXT_H
#define NB_BASE_TEXT_H

#include "base/memory.h"

/* Empty when zeroed. Running out of memory sticks, so a chain of appends is checked once. */
typedef struct nb_text {
    char *chars;
    size_t length, capacity;
    bool failed;
    size_t line; /* where nb_text_end_line last left off */
} nb_text;

void nb_text_append(nb_text *text, const char *format, ...) NB_PRINTF(2);
void nb_text_append_list(nb_text *text, const char *format, va_list arguments);

/* Escapes the line under way as NB_ESCAPE_TEXT does, for the names in it, and ends it. */
void nb_text_end_line(nb_text *text);

const char *nb_text_string(const nb_text *text); /* never NULL */
void nb_text_release(nb_text *text);

/* A short text returned by value, for use as the argument of a message. */
typedef struct nb_label {
    char text[256];
} nb_label;

/* Appends what fits. */
void nb_label_append(nb_label *label, const char *format, ...) NB_PRINTF(2);

/* "[1,3,224,224]" */
nb_label nb_dims_label(nb_dims dims);

#endif
