/* The commonest end of a convolution, in one pass where the interpreter would take four. */
#ifndef NB_TARGETS_CPU_CLAMP_H
#define NB_TARGETS_CPU_CLAMP_H

#include <stdbool.h>
#include <stdint.h>

/* In place, and first from below. A NaN stays. */
void nb_cpu_clamp(float *values, int64_t count, float low, float high, int threads);

/* Whether none is a NaN or larger than 2^40. No sum of products of such values can overflow. */
bool nb_cpu_are_moderate(const float *values, int64_t count, int threads);

#endif
