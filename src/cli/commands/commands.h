/* The commands, one in each file of its name. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/flags/options.h"

cli_status cli_build(const cli_options *options);
cli_status cli_refit(const cli_options *options);
cli_status cli_run(const cli_options *options);
cli_status cli_bench(const cli_options *options);
cli_status cli_verify(const cli_options *options);
cli_status cli_compare(const cli_options *options);
cli_status cli_inspect(const cli_options *options);
cli_status cli_devices(const cli_options *options);

/* Starts the log and loads the plugins. */
cli_status cli_start(const cli_options *options);

/* The command line of trtexec, which has flags of its own. */
cli_status cli_trtexec(char *const *words, size_t count);

/* "; did you mean ...?" for one of those flags, else NULL. */
const char *cli_hint_for_trtexec(const char *name);

#endif
