/* The files that commands write, other than arrays. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "cli/flags/options.h"
#include "cli/output/report.h"
#include <cjson/cJSON.h>
#include <stdio.h>

/* Refuses a path that cannot be written or that is `source`, if given, ahead of long work. */
cli_status cli_check_destination(const char *path, const char *source);

/* Refuses two flags that write one file, and a result that would replace a file that is read, or a
 * model, its weights or an array. `results` are those beside the ones in `options`, or NULLs. */
cli_status cli_check_results(const cli_options *options, const char *const *results, size_t count);

/* Whether it is missing, or is empty as from mktemp. */
bool cli_is_new_file(const char *path);

/* If so, what would be printed there goes to standard error. */
bool cli_is_standard_output(const char *path);

/* Also prints a line that starts with `verb`. The work began at `start`. */
cli_status cli_save_engine(const nb_engine *engine, const char *path, const char *verb,
                           double start);

cli_status cli_create_file(const char *path, FILE **file);
cli_status cli_close_file(const char *path, FILE *file); /* fails if any write did */

cli_status cli_save_json(const cJSON *document, const char *path);

#endif
