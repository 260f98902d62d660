/* The routines that scan, sort, scatter and select. */
#ifndef NB_IR_GRAPH_ROUTINES_H
#define NB_IR_GRAPH_ROUTINES_H

#include "ir/graph/measures.h"

static inline bool nb_node_is_builtin_routine(const nb_node *node) {
    return node->primitive >= NB_SCAN && node->primitive <= NB_DFT;
}

const char *nb_builtin_routine_name(nb_primitive primitive);
bool nb_builtin_routine_is_sound(const nb_graph *graph, const nb_node *draft);

/* Refuses a sort or a suppression whose positions may not fit an int32. */
nb_status nb_check_ordered_length(nb_expr_pool *pool, const nb_node *node);

/* ---- Adding. These take any type, and NULL as the functions of ops.h do. ---- */

/* Running sums (NB_ADD) or products (NB_MUL) along an axis. */
nb_value nb_scan(nb_graph *graph, nb_opcode code, nb_value x, int axis);

/* The positions of the `count` least (NB_MIN) or greatest (NB_MAX) elements along an axis. The
 * caller sees to it that there are that many. */
nb_value nb_sort(nb_graph *graph, nb_opcode code, nb_value x, int axis, nb_expr count);

/* See NB_SCATTER. The operands are reshaped to rows of `width`, and the result to `data`. */
nb_value nb_scatter(nb_graph *graph, nb_opcode code, nb_value data, nb_value targets,
                    nb_value updates, nb_expr rows, nb_expr width);

/* See NB_DFT. x is float32 or float64. */
nb_value nb_dft(nb_graph *graph, nb_value x, nb_expr bins);

/* The compiler makes every NB_DFT of those with the variant NB_FFT. Their length is a number that
 * has no prime factor above 5, and a row of complex values takes at most NB_MAX_FFT_BYTES. */
enum { NB_FFT = 1, NB_MAX_FFT_BYTES = 1 << 14 };

#endif
