/* The self-test inside an engine: giving it a sample, and running it. */
#ifndef CLI_SELF_TEST_H
#define CLI_SELF_TEST_H

#include "cli/job/job.h"

/* With --self-test, gives the builder the inputs that were read, and makes up the others. */
cli_status cli_set_self_test(nb_builder *builder, const cli_job *job);

/* On success, `summary` says where it ran and how close it came. */
cli_status cli_run_self_test(const cli_options *options, const char *path, const char **summary);

#endif
