/* The commands, one in each file of its name. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "options.h"

cli_status cli_build(const cli_options *options);
cli_status cli_run(const cli_options *options);
cli_status cli_bench(const cli_options *options);
cli_status cli_verify(const cli_options *options);
cli_status cli_inspect(const cli_options *options);
cli_status cli_devices(const cli_options *options);

#endif
