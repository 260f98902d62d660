/* Strings for people to read. All that these functions return lives until the program ends. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <netbuild.h>
#include <stdarg.h>

#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CLI_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))
#define CLI_NOT_NULL __attribute__((returns_nonnull))

/* malloc, which says so and ends the program if there is no memory. */
void *cli_malloc(size_t size) CLI_NOT_NULL;

/* Likewise zeroed memory for small things, which is never released. */
void *cli_allocate(size_t count, size_t size) CLI_NOT_NULL;
#define CLI_NEW(type, count) ((type *)cli_allocate(count, sizeof(type)))

char *cli_format(const char *format, ...) CLI_PRINTF(1) CLI_NOT_NULL;
char *cli_format_list(const char *format, va_list arguments) CLI_NOT_NULL;

/* `list`, then `separator` unless the list is empty, then `item`. */
const char *cli_join(const char *list, const char *separator, const char *item);

/* Through nb_escape: a name, for a terminal; and a whole JSON text. */
const char *cli_printable(const char *text);
const char *cli_safe_json(const char *text);

/* "[1,3,224,224]"; an extent that is not known shows as its name, if `axis_names` has one, or ?. */
const char *cli_dims_text(nb_dims dims, const char *const *axis_names);

/* "1x3x224x224" or "scalar", as flags take a shape. */
const char *cli_extents_text(nb_dims dims);

/* `text` in double quotes, if a shell would change it. */
const char *cli_shell_word(const char *text);

/* "1.5 MiB" */
const char *cli_bytes_text(double bytes);

/* "1 step", "2 steps" */
const char *cli_counted(int64_t count, const char *noun);

/* The candidate that is closest to a mistyped word, or NULL if none is close. */
const char *cli_nearest(const char *word, const char *const *candidates, size_t count);

/* "; did you mean ...?", or else `lead` and a list of the candidates. */
const char *cli_hint(const char *word, const char *const *candidates, size_t count,
                     const char *lead);

#endif
