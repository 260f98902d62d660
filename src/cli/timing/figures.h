/* Figures of a series of times. */
#ifndef CLI_FIGURES_H
#define CLI_FIGURES_H

#include "cli/timing/streams.h"

void cli_sort(double *values, size_t count);

/* The lengths of a stage in each run, sorted; for CLI_STAGES, the latencies. The caller frees them.
 */
double *cli_sorted_times(const cli_trace *trace, cli_stage stage, double *sum);

/* Interpolates between the two nearest of at least one value. */
double cli_percentile(const double *sorted, size_t count, double percent);

#endif
