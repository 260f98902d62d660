/* Convolutions and matmuls that read and write 8-bit codes; see nb_quantization. */
#ifndef NB_COMPILER_PASSES_QUANTIZED_CALLS_H
#define NB_COMPILER_PASSES_QUANTIZED_CALLS_H

#include "compiler/passes.h"
#include "ir/graph/quantize.h"

/* A call whose epilogue is still growing. Inputs that it lacks are NULL. */
typedef struct nb_call_draft {
    nb_node node;
    nb_value x, w, bias, residual, scales;
} nb_call_draft;

nb_call_draft nb_call_draft_of(nb_value call);
nb_value nb_call_draft_add(nb_graph *graph, const nb_call_draft *draft);

/* `value` as a node that dequantizes, looking through a cast to a 16-bit float too; else NULL. */
nb_value nb_operand_as_dequantized(nb_graph *graph, nb_value value);

/* Whether a node quantizes or dequantizes with one constant scale and zero point, and so that the
 * target's libraries can do the same. */
bool nb_has_plain_quantization(nb_graph *graph, nb_value node, const nb_preferences *preferences);

/* Makes that node's scale and zero point the group that starts at `position` of the scales. */
void nb_call_draft_set_scale(nb_graph *graph, nb_call_draft *draft, int position, nb_value node);

/* Has a call round its sums to the codes that it stored so far, and go on with the values that
 * `dequantized` gives them. */
void nb_call_draft_round_sums(nb_graph *graph, nb_call_draft *draft, nb_value dequantized);

#endif
