/* One run of a routine on the CPU, and the code for each. */
#ifndef NB_TARGETS_CPU_ROUTINES_JOB_H
#define NB_TARGETS_CPU_ROUTINES_JOB_H

#include "ir/graph/routines.h"
#include <math.h>

typedef struct nb_cpu_job {
    nb_value node;
    nb_dims shape, first; /* of the result, which is not empty, and of input 0 */
    void *result;
    void *const *inputs;
    const nb_sizes *sizes;
    int threads;
    char *scratch;       /* for each thread, what the routine's function below has asked for */
    size_t scratch_size; /* of one thread's */
    const double *roots; /* of an NB_DFT, from nb_cpu_fft_roots */
} nb_cpu_job;

/* Shares the items out among the job's threads. */
void nb_cpu_for_each(const nb_cpu_job *job, int64_t items,
                     void (*work)(const nb_cpu_job *job, int64_t item, void *scratch));

void nb_cpu_scan(const nb_cpu_job *job);
void nb_cpu_compact(const nb_cpu_job *job);
void nb_cpu_sort(const nb_cpu_job *job);
void nb_cpu_scatter(const nb_cpu_job *job);
void nb_cpu_nms(const nb_cpu_job *job);
void nb_cpu_suppress(const nb_cpu_job *job);
void nb_cpu_fft(const nb_cpu_job *job);

/* An extent at these sizes; with none, the most that it can be. */
static inline int64_t nb_cpu_extent(const nb_expr_pool *pool, const nb_sizes *sizes, nb_expr e) {
    return nb_larger(sizes ? nb_evaluate(sizes, e) : nb_expr_most(pool, e), 0);
}

/* Likewise, the bytes of scratch memory that a thread needs. */
double nb_cpu_sort_scratch(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node);
double nb_cpu_suppress_scratch(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node);
double nb_cpu_fft_scratch(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node);

/* Gives two numbers for each element of a row. */
void nb_cpu_fft_roots(int64_t length, double *roots);

/* Integers in the order of the floats, of which a NaN is the greatest and both zeros are equal. */
static inline uint32_t nb_key_of_float(float x) {
    uint32_t bits, sign = 1U << 31;
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? UINT32_MAX : bits > sign ? ~bits : bits | sign;
}

#endif
