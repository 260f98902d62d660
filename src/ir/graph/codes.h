/* Weights that stay codes of 2, 4 or 8 bits: NB_DECODE, and the matmuls that take its inputs. */
#ifndef NB_IR_GRAPH_CODES_H
#define NB_IR_GRAPH_CODES_H

#include "ir/graph/graph.h"

/* A row of codes has a multiple of this many bytes, and a block of this many codes. */
enum { NB_CODE_ALIGNMENT = 16, NB_CODE_TABLE_SIZE = 16 };

enum { NB_CODE_BYTES, NB_CODE_SCALES, NB_CODE_EXTRA }; /* the inputs of an NB_DECODE */

static inline int64_t nb_code_pitch(int64_t depth, int64_t bits) {
    return nb_divide_up(nb_divide_up(depth, 8 / bits), NB_CODE_ALIGNMENT) * NB_CODE_ALIGNMENT;
}

static inline int nb_code_bits(const nb_node *decode) {
    return (int)decode->attributes.port;
}

static inline int64_t nb_code_block(const nb_node *decode) {
    return decode->attributes.groups;
}

static inline bool nb_decodes_by_table(const nb_node *decode) {
    return decode->input_count > NB_CODE_EXTRA && decode->inputs[NB_CODE_EXTRA]->shape.rank == 1;
}

/* Whether it is a matmul that reads codes. Its inputs are x, and then those of an NB_DECODE with
 * the axes [1, along K, N]; a table stays a vector. */
static inline bool nb_node_has_codes(const nb_node *node) {
    return node->attributes.quantized[1].bits != 0;
}

bool nb_decode_is_sound(const nb_expr_pool *pool, const nb_node *draft);

/* The NB_DECODE whose transpose is each matrix of a matmul's second input, or NULL. */
nb_value nb_transposed_decode(nb_graph *graph, nb_value weights);

/* Whether the rows of two can be those of one. */
bool nb_decodes_are_alike(const nb_node *a, const nb_node *b);

/* One with the rows of each in turn, for at most NB_MAX_CONCAT that are alike. */
nb_value nb_join_decodes(nb_graph *graph, const nb_value *parts, int count);

#endif
