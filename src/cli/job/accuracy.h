/* Samples, calibration and the error budget: their flags, and the report. */
#ifndef CLI_ACCURACY_H
#define CLI_ACCURACY_H

#include "cli/job/job.h"
#include "cli/output/description.h"
#include <stdio.h>

/* Refuses flags that make no sense together. */
cli_status cli_check_accuracy_flags(const cli_options *options);

/* Builds the job's network as these flags say, saves new scales, and prints the report. */
cli_status cli_build_accurately(nb_builder *builder, cli_job *job);

/* Prints what an engine's description says under "accuracy", if anything. */
void cli_print_accuracy(FILE *out, const cJSON *engine);

#endif
