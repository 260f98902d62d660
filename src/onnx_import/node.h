/* What an operator's parser works with: the node, its attributes, and shorthand for layers.
 *
 * Failures stick to the network, and every function here and in the layer API then takes and gives
 * NULL. So a parser needs no checks but those that guard its own reads.
 *
 * A node is refused if its parser leaves an attribute unread, an optional input unused or an output
 * unset, but for what unread.c lists as having no effect. So a parser reads only what it honours.
 */
#ifndef NB_ONNX_IMPORT_NODE_H
#define NB_ONNX_IMPORT_NODE_H

#include "base/text.h"
#include "base/types.h"
#include "onnx_import/operators.h"

/* `in`, `values` and `out` have this many entries at least, which are empty past the counts. */
enum { NB_ONNX_SLOTS = 18 };

struct nb_onnx_node {
    nb_network *network;
    const nb_onnx_scope *scope;
    const Nbonnx__Node *proto;
    const char *name;
    int opset, variant;
    int input_count, output_count;
    nb_tensor **in; /* NULL for an input that is absent */
    nb_onnx_value *values, *out;
    bool *was_read; /* for each attribute */
    /* Of the inputs before the parser ran; SIZE_MAX once their values are read. */
    size_t *use_counts;
};

/* Whether the model uses this output. */
static inline bool nb_onnx_wants(const nb_onnx_node *node, int output) {
    return output < node->output_count && node->proto->outputs[output][0];
}

/* Fails if the node has an attribute or an input that was passed over and may have an effect.
 * One of `row` and `function` is NULL. */
nb_status nb_onnx_check_unread(nb_onnx_node *node, const nb_onnx_operator *row,
                               const Nbonnx__Function *function);

/* ---- Failing. Only the first failure sticks. ---- */

nb_tensor *nb_onnx_fail(nb_onnx_node *node, nb_status status, const char *format, ...) NB_PRINTF(3);
#define NB_ONNX_INVALID(node, ...) nb_onnx_fail(node, NB_ERROR_INVALID_FILE, __VA_ARGS__)
#define NB_ONNX_UNSUPPORTED(node, ...) nb_onnx_fail(node, NB_ERROR_UNSUPPORTED, __VA_ARGS__)

/* Sticks a failed call's status and message. Returns whether there has been no failure. */
bool nb_onnx_check(nb_onnx_node *node, nb_status status);

static inline bool nb_onnx_ok(const nb_onnx_node *node) {
    return nb_network_status(node->network) == NB_OK;
}

/* Zeroed memory that lasts as long as the import, or NULL. */
void *nb_onnx_scratch(nb_onnx_node *node, size_t count, size_t size);

/* ---- Attributes ---- */

/* ONNX's numbers for the kinds of attribute. */
typedef enum nb_onnx_kind {
    NB_ONNX_FLOAT = 1,
    NB_ONNX_INT = 2,
    NB_ONNX_STRING = 3,
    NB_ONNX_TENSOR = 4,
    NB_ONNX_GRAPH = 5,
    NB_ONNX_FLOATS = 6,
    NB_ONNX_INTS = 7,
    NB_ONNX_STRINGS = 8,
    NB_ONNX_SPARSE_TENSOR = 11,
    NB_ONNX_TYPE = 13
} nb_onnx_kind;

/* NULL if it is absent. Looking for an attribute does not count as reading it. */
const Nbonnx__Attribute *nb_onnx_attribute(const nb_onnx_node *node, const char *name);

/* Reads an attribute, as all that give a value below do. NULL if it is absent; fails too if it is
 * of another kind. */
const Nbonnx__Attribute *nb_onnx_read(nb_onnx_node *node, const char *name, nb_onnx_kind kind);

/* Fails, and returns false, if the attribute is absent. */
bool nb_onnx_require(nb_onnx_node *node, const char *name);

int64_t nb_onnx_int(nb_onnx_node *node, const char *name, int64_t otherwise);
double nb_onnx_float(nb_onnx_node *node, const char *name, double otherwise);
nb_label nb_onnx_string(nb_onnx_node *node, const char *name, const char *otherwise);
nb_type nb_onnx_type_attribute(nb_onnx_node *node, const char *name, nb_type otherwise);
const Nbonnx__Graph *nb_onnx_graph(nb_onnx_node *node, const char *name); /* it is required */

/* Which of `choices`, as in "none|sum|mean", a string is; 0 if it is absent or after a failure. */
int nb_onnx_choice(nb_onnx_node *node, const char *name, const char *choices);

/* An absent list is empty. */
const int64_t *nb_onnx_ints(nb_onnx_node *node, const char *name, size_t *count);
nb_dims nb_onnx_dims(nb_onnx_node *node, const char *name);

/* An axis of a tensor of this rank, counted from the start; 0 after a failure. */
int32_t nb_onnx_axis(nb_onnx_node *node, const char *name, int64_t otherwise, int rank);
int32_t nb_onnx_wrap_axis(nb_onnx_node *node, int64_t axis, int rank);

/* ---- Inputs ---- */

/* A list of integers that older opsets give as an attribute, and newer ones as an input. */
nb_tensor *nb_onnx_list_argument(nb_onnx_node *node, const char *attribute, int input);

/* The values of a tensor that has to be known already, cast to `type`. They last as long as the
 * import. NULL, with a count of 0, on failure. */
const void *nb_onnx_constant(nb_onnx_node *node, nb_tensor *tensor, const char *what, nb_type type,
                             size_t *count);
nb_dims nb_onnx_constant_dims(nb_onnx_node *node, nb_tensor *tensor,
                              const char *what); /* or NULL */
double nb_onnx_constant_number(nb_onnx_node *node, nb_tensor *tensor, const char *what);

/* Fails, and returns false, unless the rank lies in least..most. */
bool nb_onnx_check_rank(nb_onnx_node *node, nb_tensor *tensor, const char *what, int least,
                        int most);

/* Makes the import or the run fail unless the tensor has the shape that a shape tensor gives. */
void nb_onnx_check_shape(nb_onnx_node *node, nb_tensor *tensor, const char *what, nb_tensor *shape);

/* ---- Shorthand for layers ---- */

static inline int nb_onnx_rank(const nb_tensor *tensor) {
    return nb_tensor_shape(tensor).rank;
}

/* first, first + 1, ... up to but without `end`. */
nb_dims nb_onnx_axes_between(int first, int end);

static inline nb_tensor *nb_onnx_list(nb_onnx_node *node, nb_dims list) {
    return nb_network_add_list(node->network, list);
}

static inline nb_tensor *nb_onnx_cast(nb_onnx_node *node, nb_tensor *x, nb_type type) {
    return nb_network_add_cast(node->network, x, type);
}

/* A scalar with the type of `like`. */
static inline nb_tensor *nb_onnx_number(nb_onnx_node *node, const nb_tensor *like, double value) {
    return nb_network_add_scalar(node->network, nb_tensor_type(like), value);
}

/* NB_ONNX_APPLY(node, ADD, a, b), and the same with a number for b. */
#define NB_ONNX_APPLY(node, operation, a, b)                                                       \
    nb_network_add_elementwise((node)->network, a, b, NB_ELEMENTWISE_##operation)
#define NB_ONNX_WITH(node, operation, a, number)                                                   \
    nb_onnx_with_number(node, NB_ELEMENTWISE_##operation, a, number)
#define NB_ONNX_UNARY(node, operation, x)                                                          \
    nb_network_add_unary((node)->network, x, NB_UNARY_##operation)
nb_tensor *nb_onnx_with_number(nb_onnx_node *node, nb_elementwise_operation operation, nb_tensor *a,
                               double number);

/* x in the type that arithmetic on it is done in. */
nb_tensor *nb_onnx_widen(nb_onnx_node *node, nb_tensor *x);

/* x + bias, or x if there is no bias. */
nb_tensor *nb_onnx_add_bias(nb_onnx_node *node, nb_tensor *x, nb_tensor *bias);

/* Shape tensors of rank 1: some of x's extents, one of them, and a product of them. */
nb_tensor *nb_onnx_extents(nb_onnx_node *node, nb_tensor *x, int first, int end);
nb_tensor *nb_onnx_extent(nb_onnx_node *node, nb_tensor *x, int axis);
nb_tensor *nb_onnx_volume(nb_onnx_node *node, nb_tensor *x, int first, int end);

/* NB_ONNX_JOIN(node, a, b, ...) concatenates along axis 0. */
#define NB_ONNX_JOIN(node, ...)                                                                    \
    nb_network_add_concatenation((node)->network, (nb_tensor *[]){__VA_ARGS__},                    \
                                 (int32_t)NB_COUNT(((nb_tensor *[]){__VA_ARGS__})), 0)

/* In `shape`, 0 is an extent. */
nb_tensor *nb_onnx_reshape(nb_onnx_node *node, nb_tensor *x, nb_tensor *shape);
nb_tensor *nb_onnx_reshape_like(nb_onnx_node *node, nb_tensor *x, nb_tensor *like);
nb_tensor *nb_onnx_transpose(nb_onnx_node *node, nb_tensor *x, nb_dims order);
nb_tensor *nb_onnx_move_axis(nb_onnx_node *node, nb_tensor *x, int from, int to);

/* A shape tensor if it is known with no wait, for which small integer inputs come to decide a
 * shape. Else NULL, and no failure. */
nb_tensor *nb_onnx_on_host(nb_onnx_node *node, nb_tensor *x);

/* x as a matrix whose rows are its axes before `axis`. */
nb_tensor *nb_onnx_flatten(nb_onnx_node *node, nb_tensor *x, int axis);

/* x as a vector of `count`, or the run fails, if only a run tells its number of elements. Any other
 * is returned as it is. */
nb_tensor *nb_onnx_with_count(nb_onnx_node *node, nb_tensor *x, int count);

/* x[start:end] along one axis. */
nb_tensor *nb_onnx_slice(nb_onnx_node *node, nb_tensor *x, int axis, int64_t start, int64_t end);

/* x with axes of extent 1 after its own, so that its first lines up with `axis` of that rank. */
nb_tensor *nb_onnx_align(nb_onnx_node *node, nb_tensor *x, int axis, int rank);

/* The int64 coordinates along one axis of x, in a shape that broadcasts against x. */
nb_tensor *nb_onnx_coordinates(nb_onnx_node *node, nb_tensor *x, int axis);

/* All tensors of a sequence that come after its head, along a new first axis. */
nb_tensor *nb_onnx_stacked(nb_onnx_node *node, const nb_onnx_value *list);

/* 0, 1, ... below `count`, as an int64 vector. */
nb_tensor *nb_onnx_count_to(nb_onnx_node *node, nb_tensor *count);

/* Sets `count` results by calling `way` with whether `condition`, which follows from shapes, holds:
 * once if that is known, and else in each branch of a conditional. */
void nb_onnx_either(nb_onnx_node *node, nb_tensor *condition,
                    void (*way)(const void *context, bool holds, nb_tensor **results),
                    const void *context, nb_tensor **results, int count);

/* As int64. One that is negative or above `extent`, a shape tensor, is an error. */
nb_tensor *nb_onnx_lengths(nb_onnx_node *node, nb_tensor *lengths, nb_tensor *extent);

/* ---- Ranks that vary ---- */

typedef enum nb_onnx_verdict {
    NB_ONNX_NEVER,
    NB_ONNX_ALWAYS,
    NB_ONNX_BY_SHAPES,
    NB_ONNX_BY_DATA
} nb_onnx_verdict;

/* When a bool of one element is true, within the caller's ranges. */
nb_onnx_verdict nb_onnx_judge(nb_onnx_node *node, nb_tensor *condition);

/* A bit for each of nb_tensor_varying_axes, and for each axis along which the two differ at the
 * least, the usual or the greatest shapes of the caller's ranges. */
uint32_t nb_onnx_differing_axes(nb_onnx_node *node, nb_tensor *value, nb_tensor *other);

/* Makes the import or the run fail unless a bool that follows from shapes has this value. */
void nb_onnx_demand(nb_onnx_node *node, nb_tensor *condition, bool value, const char *message);

/* Whether all that reads an output, which has `rank` at most, gives the same values if that lacks
 * axes of extent 1, and ends in results of one rank, as a Reshape does. If the axes that it lacks
 * would all be in front, it may be broadcast too. */
bool nb_onnx_rank_may_vary(const nb_onnx_node *node, int output, int rank, bool axes_are_in_front);

/* Gives `has_all_axes` to the outputs of a node that has read such values. */
nb_status nb_onnx_pass_on_varying_rank(nb_onnx_node *node);

#endif
