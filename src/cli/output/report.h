/* Failures, warnings and progress: all that goes to standard error. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include "cli/output/text.h"

/* Also the program's exit status. */
typedef enum cli_status { CLI_OK = 0, CLI_FAILED = 1, CLI_USAGE = 2 } cli_status;

/* A failure keeps its message, for each thread. The arguments may include cli_error(). */
void cli_set_error(const char *format, ...) CLI_PRINTF(1);
const char *cli_error(void);

#define CLI_FAIL(...) (cli_set_error(__VA_ARGS__), CLI_FAILED)
#define CLI_MISUSE(...) (cli_set_error(__VA_ARGS__), CLI_USAGE)

/* Takes over a failure of the library: its message, behind "<place>: " unless that is NULL, and
 * the flags that would help, by its detail. */
void cli_take_error(const char *place);

/* That of the latest failure, if cli_take_error took it; else NB_DETAIL_NONE. */
nb_detail cli_error_detail(void);

static inline cli_status cli_check_at(nb_status status, const char *place) {
    return status == NB_OK ? CLI_OK : (cli_take_error(place), CLI_FAILED);
}

static inline cli_status cli_check(nb_status status) {
    return cli_check_at(status, NULL);
}

#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        cli_status tried = (call);                                                                 \
        if (tried != CLI_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

#define CLI_CALL(library_call) CLI_TRY(cli_check(library_call))

/* Writes "netbuild: <text>". */
void cli_say(const char *format, ...) CLI_PRINTF(1);

/* One of netbuild's flags, as the user of this command line would write it. A message names a flag
 * through this if trtexec has another name for it. */
const char *cli_flag(const char *name);

/* Makes cli_flag ask `spell` from now on; NULL gives netbuild's own names. */
void cli_spell_flags(const char *(*spell)(const char *name));

/* Shows the library's warnings from now on, or all its messages. */
void cli_start_logging(bool is_verbose);

/* An nb_progress_callback that draws a bar, if standard error is a terminal. */
bool cli_show_progress(void *user, const char *phase, int64_t done, int64_t total);
void cli_clear_progress(void);

/* A clock that only goes forward, in seconds. */
double cli_now(void);

#endif
