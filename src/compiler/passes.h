/* The compiler's passes, which pipeline.c lists. Each takes a swept graph and leaves one. */
#ifndef NB_COMPILER_PASSES_H
#define NB_COMPILER_PASSES_H

#include "compiler/plan/plan.h"
#include "ir/graph/control.h"
#include "ir/graph/ops.h"

typedef enum nb_phase {
    NB_SIMPLIFYING, /* the portable graph */
    NB_NARROWING,   /* likewise, once the builder has inserted Q/DQ and the budget's pins */
    NB_MATCHING,    /* a copy of it, for one profile and one target */
    NB_PLANNING     /* from that to steps, and on those */
} nb_phase;

typedef struct nb_pass {
    const char *name;
    nb_phase phase;
    nb_status (*on_graph)(nb_graph *graph); /* it has one of the two */
    nb_status (*on_plan)(nb_plan *plan);
    const char *after, *because; /* a pass that has to come before it, if any */
} nb_pass;

/* In order. The last has no name. */
extern const nb_pass nb_passes[];

/* Runs those of one phase. Before NB_MATCHING, a plan needs only its graph. */
nb_status nb_run_passes(nb_plan *plan, nb_phase phase, const nb_tracing *tracing);

/* ---- On the portable graph ---- */

nb_status nb_drop_unused_measures(nb_graph *graph);
nb_status nb_keep_codes(nb_graph *graph);
nb_status nb_widen_constant_norms(nb_graph *graph); /* such as those of weights */
nb_status nb_match_scaled_integers(nb_graph *graph);
nb_status nb_fold_constants(nb_graph *graph);
nb_status nb_match_activations(nb_graph *graph);
nb_status nb_fold_scales(nb_graph *graph);
nb_status nb_widen_norms(nb_graph *graph);
nb_status nb_merge_projections(nb_graph *graph);
nb_status nb_narrow_weights(nb_graph *graph);

/* ---- On a plan's graph ---- */

nb_status nb_dissolve_branches(nb_graph *graph);
nb_status nb_factor_transforms(nb_graph *graph);
nb_status nb_shape_scatters(nb_graph *graph);
nb_status nb_match_attention(nb_plan *plan);
nb_status nb_shape_library_calls(nb_graph *graph);
nb_status nb_multiply_integers_as_floats(nb_graph *graph);
nb_status nb_quantize_calls(nb_plan *plan);
nb_status nb_split_tiles(nb_plan *plan);
nb_status nb_pad_channels(nb_plan *plan);
nb_status nb_fold_channels(nb_plan *plan);
nb_status nb_take_rows(nb_graph *graph);
nb_status nb_stage_reductions(nb_plan *plan);

/* Has each state read from its buffer, and written to it: in place, where its output only appends
 * to its input or scatters into it. */
nb_status nb_keep_states(nb_plan *plan);

nb_status nb_find_epilogues(nb_plan *plan);

/* Decides the type and axis order of every value, and copies what a library cannot read. */
nb_status nb_place_values(nb_plan *plan);

nb_status nb_trim_carried_values(nb_plan *plan);

/* Decides which other values are stored and where, and makes the plan's steps and buffers. */
nb_status nb_schedule(nb_plan *plan);

/* Brings the steps of each body together, and makes the plan's spans. */
nb_status nb_arrange_loops(nb_plan *plan);

/* Makes one step of two, where one computes element by element what the other writes or reads. */
nb_status nb_merge_steps(nb_plan *plan);

nb_status nb_join_siblings(nb_plan *plan);
nb_status nb_join_appends(nb_plan *plan);

/* Finds the outputs that may have the address of an input. */
nb_status nb_find_updates(nb_plan *plan);

nb_status nb_plan_memory(nb_plan *plan);

/* ---- Shared between passes ---- */

static inline const nb_abilities *nb_abilities_of(const nb_plan *plan) {
    return plan->device->backend->abilities;
}

/* The 16-bit type that a node's precision asks for, else NB_FLOAT32. */
nb_type nb_narrow_type(const nb_graph *graph, nb_value node);

/* An NB_CONSTANT with the values of a constant of a fixed shape, as `type`. */
nb_value nb_computed_constant(nb_graph *graph, nb_value value, nb_type type);

/* The largest finite magnitude in a floating-point NB_CONSTANT, and whether all values are finite.
 */
double nb_constant_magnitude(nb_value constant, bool *finite);

/* The largest finite value of a floating-point type. */
double nb_type_limit(nb_type type);

/* Whether `type` can hold these weights: none overflows, and they do not all underflow. */
bool nb_weights_fit(nb_value constant, nb_type type);

/* Likewise for an NB_DECODE or a matmul that has codes, by a bound on any weight that it may have.
 */
bool nb_codes_fit(nb_value node, nb_type type);
double nb_codes_magnitude(nb_value node);

/* The NB_CONSTANT that a value only moves about or widens, or NULL. */
nb_value nb_underlying_constant(nb_value value);

/* Whether it is a constant of zeros. */
bool nb_is_zero(nb_value value);

/* `value` as a node that dequantizes, looking through a cast to a 16-bit float too; else NULL. */
nb_value nb_operand_as_dequantized(nb_graph *graph, nb_value value);

/* Whether a node that quantizes or dequantizes has one constant scale and zero point, and for
 * float8 a zero point of 0. */
bool nb_has_plain_quantization(nb_value node);

/* Whether what is added to a product, or to a reshape of it, is a constant for each output channel.
 */
bool nb_is_bias(nb_graph *graph, nb_value product, nb_value addend);

/* Which input of a value in an epilogue comes from the sums. */
static inline int nb_epilogue_input(nb_value node) {
    nb_value product = node->place.product;
    return node->inputs[0] != product && node->inputs[0]->place.product != product;
}

/* ---- Stored values ---- */

/* The order that a value would be stored in, given those in its inputs' places. */
nb_order nb_natural_order(nb_graph *graph, nb_value node);

/* The reshape that a value is, or is computed from element by element; else NULL. */
nb_value nb_reshape_beneath(nb_graph *graph, nb_value value);

/* Whether a node reads an input where that is stored, and computes none of it. */
static inline bool nb_reads_in_place(nb_value node, int input) {
    return nb_node_is_library(node) || node->primitive == NB_ROW ||
           (nb_node_is_routine(node) && input >= nb_routine_updates(node));
}

/* Where one lies, from the start of its buffer; or from the address of a slot that has it. */
nb_view nb_view_in_buffer(nb_expr_pool *pool, nb_value node);
nb_view nb_stored_view(nb_expr_pool *pool, nb_value node);

/* Takes out of a view's offset, and gives, what a slot's address can have instead. */
nb_expr nb_take_start(nb_expr_pool *pool, nb_view *view);

/* Gives each buffer its size, or finds that it has no bound. The halves of one that alternates, and
 * the places in the arena, are aligned to this many bytes. */
enum { NB_BUFFER_ALIGNMENT = 256 };
nb_status nb_size_buffers(nb_plan *plan);

/* The placed value that a library call or a routine reads as an operand. */
nb_value nb_stored_base(nb_value operand);

/* The value beneath the reindexings and casts that a library can read `operand` through, as `type`.
 */
nb_value nb_view_base(nb_value operand, nb_type type);

/* Finds the strides of `operand` in its base's buffer. Axes of extent 1 get those of `order`. */
bool nb_find_view(nb_graph *graph, nb_value operand, nb_value base, nb_order order, nb_view *view);

/* Whether the target reads an input of a call where its base lies. */
bool nb_call_reads_in_place(nb_graph *graph, const nb_abilities *abilities, nb_value call,
                            int input, nb_value base);

/* The order in which a library prefers input `index` of a node. */
nb_order nb_operand_order(nb_value node, int index);

#endif
