/* Matmuls whose weights are codes, or 8-bit integers as their other factor is. Codes are read
 * where they lie, integers are packed as bytes, and neither is ever stored wider. */
#ifndef NB_TARGETS_CPU_QUANTIZED_QUANTIZED_H
#define NB_TARGETS_CPU_QUANTIZED_QUANTIZED_H

#include "targets/target.h"

#define NB_CPU_QUANTIZED "quantized"

/* Whether it multiplies a draft's two quantized factors as integers; see abilities.h. */
bool nb_cpu_multiplies_integers(const nb_expr_pool *pool, const nb_node *call);

nb_status nb_cpu_make_quantized(nb_device *device, const nb_problem *problem, nb_tactic **tactic);

#endif
