/* Finding the heads among an attention's matrices. */
#ifndef NB_COMPILER_PASSES_ATTENTION_HEADS_H
#define NB_COMPILER_PASSES_ATTENTION_HEADS_H

#include "compiler/passes.h"

/* Of the matmul `node`, which weighs the values. Any divisor of its number of matrices is right,
 * but the model's own lets operands be read in place. */
nb_expr nb_likely_heads(const nb_expr_pool *pool, nb_value node, nb_value q);

/* Leaves k and v, which are [batch, heads, ...], with only their distinct heads. */
void nb_share_heads(nb_graph *graph, nb_value *k_and_v, int64_t heads);

#endif
