#include "cli/timing/figures.h"
#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void cli_sort(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
}

double *cli_sorted_times(const cli_trace *trace, cli_stage stage, double *sum) {
    double *times = cli_malloc(trace->count * sizeof *times);
    *sum = 0;
    for (size_t i = 0; i < trace->count; i++) {
        const cli_query *query = &trace->queries[i];
        times[i] = stage == CLI_STAGES ? cli_latency(query) : query->length[stage];
        *sum += times[i];
    }
    cli_sort(times, trace->count);
    return times;
}

double cli_percentile(const double *sorted, size_t count, double percent) {
    double place = percent / 100 * (double)(count - 1), below = floor(place);
    return sorted[(size_t)below] +
           (place - below) * (sorted[(size_t)ceil(place)] - sorted[(size_t)below]);
}
