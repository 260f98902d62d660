/* Figures of a series of times. */
#ifndef CLI_FIGURES_H
#define CLI_FIGURES_H

#include <stddef.h>

void cli_sort(double *values, size_t count);

/* Interpolates between the two nearest of at least one value. */
double cli_percentile(const double *sorted, size_t count, double percent);

#endif
