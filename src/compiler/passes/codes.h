/* What the pass "codes" shares: finding quantized weights, and packing them. */
#ifndef NB_COMPILER_PASSES_CODES_H
#define NB_COMPILER_PASSES_CODES_H

#include "compiler/passes.h"
#include "ir/graph/codes.h"

/* A constant matrix [N, K] of 8-bit integers, whose codes are their low `bits`, xor `flip`. */
typedef struct nb_given_codes {
    nb_value values;
    int bits, flip;
} nb_given_codes;

/* Whether `value` is a map by `code`, or only moves the elements of one. If so, gives that map's
 * inputs, moved likewise. */
bool nb_as_map(nb_graph *graph, nb_value value, nb_opcode code, nb_value *inputs);

/* A matmul's constant weights as a reindexing of an NB_DECODE, or NULL if they cannot be. */
nb_value nb_coded_weights(nb_graph *graph, nb_value matmul);

/* The bytes of an NB_DECODE for them, as an NB_CONSTANT. */
nb_value nb_pack_codes(nb_graph *graph, const nb_given_codes *codes);

#endif
