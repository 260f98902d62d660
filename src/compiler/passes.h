/* The compiler's passes. pipeline.c lists them in order. Each takes a swept graph and leaves one.
 */
#ifndef NB_COMPILER_PASSES_H
#define NB_COMPILER_PASSES_H

#include "compiler/plan/plan.h"
#include "ir/graph/control.h"
#include "ir/graph/ops.h"

/* ---- On the portable graph ---- */

nb_status nb_drop_unused_measures(nb_graph *graph);
nb_status nb_widen_constant_norms(nb_graph *graph); /* such as those of weights */
nb_status nb_fold_constants(nb_graph *graph);
nb_status nb_match_activations(nb_graph *graph);
nb_status nb_fold_scales(nb_graph *graph);
nb_status nb_widen_norms(nb_graph *graph);
nb_status nb_merge_projections(nb_graph *graph);
nb_status nb_narrow_weights(nb_graph *graph);

/* ---- On a plan's graph ---- */

nb_status nb_match_attention(nb_graph *graph);
nb_status nb_shape_library_calls(nb_graph *graph);
nb_status nb_multiply_integers_as_floats(nb_graph *graph);
nb_status nb_quantize_calls(nb_graph *graph, const nb_preferences *preferences);
nb_status nb_fuse_epilogues(nb_graph *graph, const nb_preferences *preferences);
nb_status nb_fold_channels(nb_graph *graph);

/* Decides the type and axis order of every value, and copies what a library cannot read. */
nb_status nb_place_values(nb_graph *graph, const nb_preferences *preferences);

/* Decides which other values are stored, and makes the plan's steps and buffers. With
 * `precomputes`, copies of constants are weights rather than steps. */
nb_status nb_schedule(nb_plan *plan, bool precomputes);

/* Brings the steps of each body together, and makes the plan's spans. */
nb_status nb_arrange_loops(nb_plan *plan);

nb_status nb_plan_memory(nb_plan *plan);

/* ---- Shared between passes ---- */

/* The 16-bit type that a node's precision asks for, else NB_FLOAT32. */
nb_type nb_narrow_type(const nb_graph *graph, nb_value node);

/* An NB_CONSTANT with the values of a constant of a fixed shape, as `type`. */
nb_value nb_computed_constant(nb_graph *graph, nb_value value, nb_type type);

/* The largest finite magnitude in a floating-point NB_CONSTANT, and whether all values are finite.
 */
double nb_constant_magnitude(nb_value constant, bool *finite);

/* Whether a convolution is so light, for having few channels or few maps, that it takes less time
 * than copying its input to the layout and type that matrix units need. */
bool nb_convolution_is_light(const nb_expr_pool *pool, nb_value conv);

/* The largest finite value of a floating-point type. */
double nb_type_limit(nb_type type);

/* Whether `type` can hold these weights: none overflows, and they do not all underflow. */
bool nb_weights_fit(nb_value constant, nb_type type);

/* The NB_CONSTANT that a value only moves about or widens, or NULL. */
nb_value nb_underlying_constant(nb_value value);

/* The value beneath the reindexings and casts that a library can read `operand` through, as `type`.
 */
nb_value nb_view_base(nb_value operand, nb_type type);

/* Finds the strides of `operand` in its base's buffer. Axes of extent 1 get those of `order`. */
bool nb_find_view(nb_graph *graph, nb_value operand, nb_value base, nb_order order, nb_view *view);

/* The order in which a library prefers input `index` of a node. */
nb_order nb_operand_order(nb_value node, int index);

#endif
