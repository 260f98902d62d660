#include "ir/graph/routines.h"
#include "ir/graph/measures.h"
#include "ir/graph/ops.h"

const char *nb_builtin_routine_name(nb_primitive primitive) {
    static const char *const names[] = {"scan",    "sort",      "scatter",  "compact", "nms",
                                        "measure", "roi_align", "suppress", "dft"};
    return names[primitive - NB_SCAN];
}

/* ---- Verifying ---- */

static bool is_like(const nb_node *x, nb_type type, nb_shape shape) {
    return x->type == type && nb_shape_identical(&x->shape, &shape);
}

static bool is_wide(nb_type type) {
    return type == NB_FLOAT32 || type == NB_FLOAT64 || type == NB_INT64;
}

static bool scatter_is_sound(const nb_node *node) {
    int64_t code = node->attributes.code;
    nb_expr count = node->inputs[1]->shape.d[0];
    bool combines = code == NB_ADD || code == NB_MUL || code == NB_MIN || code == NB_MAX;
    return node->shape.rank == 2 && is_like(node->inputs[0], node->type, node->shape) &&
           is_like(node->inputs[1], NB_INT64, (nb_shape){1, {count}}) &&
           is_like(node->inputs[2], node->type, (nb_shape){2, {count, node->shape.d[1]}}) &&
           (code == NB_NO_OPCODE || (combines && (is_wide(node->type) || node->type == NB_UINT64)));
}

static bool nms_is_sound(nb_expr_pool *pool, const nb_node *node) {
    nb_shape boxes = {3, {node->shape.d[0], node->shape.d[2], nb_expr_number(pool, 4)}};
    return node->type == NB_BOOL && node->shape.rank == 3 &&
           is_like(node->inputs[0], NB_FLOAT32, boxes) &&
           is_like(node->inputs[1], NB_INT64, node->shape) &&
           is_like(node->inputs[2], NB_FLOAT32, (nb_shape){0}) &&
           is_like(node->inputs[3], NB_INT64, (nb_shape){0});
}

static bool suppress_is_sound(nb_expr_pool *pool, const nb_node *node) {
    int64_t code = node->attributes.code;
    const nb_expr *scores = node->inputs[1]->shape.d;
    nb_expr kinds = node->inputs[0]->shape.d[2] == NB_ONE ? NB_ONE : scores[3];
    nb_shape boxes = {4, {scores[0], scores[2], kinds, nb_expr_number(pool, 4)}};
    return node->type == NB_INT64 && node->shape.rank == 2 &&
           (node->shape.d[0] == NB_ONE || node->shape.d[0] == scores[0]) &&
           !nb_expr_variables(pool, node->attributes.value) &&
           is_like(node->inputs[0], NB_FLOAT32, boxes) && node->inputs[1]->type == NB_FLOAT32 &&
           node->inputs[1]->shape.rank == 4 &&
           is_like(node->inputs[2], NB_FLOAT32, (nb_shape){0}) &&
           is_like(node->inputs[3], NB_INT64, (nb_shape){0}) &&
           (!code || ((code == NB_LESS || code == NB_LESS_EQUAL) &&
                      is_like(node->inputs[4], NB_FLOAT32, (nb_shape){0})));
}

static bool dft_is_sound(nb_expr_pool *pool, const nb_node *node) {
    const nb_node *x = node->inputs[0];
    nb_expr two = nb_expr_number(pool, 2);
    return (x->type == NB_FLOAT32 || x->type == NB_FLOAT64) && x->shape.rank == 3 &&
           (x->shape.d[2] == NB_ONE || x->shape.d[2] == two) && !node->attributes.code &&
           nb_expr_low(pool, node->shape.d[1]) <= nb_larger(nb_expr_high(pool, x->shape.d[1]), 1) &&
           is_like(node, x->type, (nb_shape){3, {x->shape.d[0], node->shape.d[1], two}});
}

static bool roi_align_is_sound(nb_expr_pool *pool, const nb_node *node) {
    const nb_node *x = node->inputs[0];
    nb_expr boxes = node->shape.d[0], samples = node->attributes.value;
    return (node->type == NB_FLOAT32 || node->type == NB_FLOAT64) && node->shape.rank == 4 &&
           nb_expr_is_number(pool, samples) && (uint64_t)nb_expr_low(pool, samples) <= INT16_MAX &&
           (node->attributes.code == NB_ADD || node->attributes.code == NB_MAX) &&
           x->type == node->type && x->shape.rank == 4 && x->shape.d[1] == node->shape.d[1] &&
           is_like(node->inputs[1], node->type, (nb_shape){2, {boxes, nb_expr_number(pool, 4)}}) &&
           is_like(node->inputs[2], NB_INT64, (nb_shape){1, {boxes}});
}

static int arity_of(const nb_node *node) {
    switch (node->primitive) {
    case NB_SCATTER:
    case NB_ROI_ALIGN: return 3;
    case NB_NMS: return 4;
    case NB_SUPPRESS: return node->attributes.code ? 5 : 4;
    default: return 1;
    }
}

bool nb_builtin_routine_is_sound(const nb_graph *graph, const nb_node *draft) {
    if (draft->primitive == NB_MEASURE)
        return nb_measure_is_sound(graph, draft);
    if (draft->input_count != arity_of(draft))
        return false;
    const nb_node *x = draft->inputs[0];
    int64_t code = draft->attributes.code;
    switch (draft->primitive) {
    case NB_SCAN:
        return (code == NB_ADD || code == NB_MUL) && is_wide(x->type) &&
               (x->shape.rank == 2 || x->shape.rank == 3) && is_like(draft, x->type, x->shape);
    case NB_SORT:
        return (code == NB_MIN || code == NB_MAX) && is_wide(x->type) && x->shape.rank == 2 &&
               is_like(draft, NB_INT64, (nb_shape){2, {x->shape.d[0], draft->shape.d[1]}});
    case NB_SCATTER: return scatter_is_sound(draft);
    case NB_COMPACT:
        return x->type == NB_INT64 && x->shape.rank == 1 && draft->type == NB_INT64 &&
               draft->shape.rank == 1;
    case NB_NMS: return nms_is_sound((nb_expr_pool *)&graph->pool, draft);
    case NB_ROI_ALIGN: return roi_align_is_sound((nb_expr_pool *)&graph->pool, draft);
    case NB_SUPPRESS: return suppress_is_sound((nb_expr_pool *)&graph->pool, draft);
    default: return dft_is_sound((nb_expr_pool *)&graph->pool, draft);
    }
}

nb_status nb_check_ordered_length(nb_expr_pool *pool, const nb_node *node) {
    const nb_expr *d = node->inputs[node->primitive == NB_SUPPRESS]->shape.d;
    nb_expr length = node->primitive == NB_SUPPRESS ? nb_expr_mul(pool, d[2], d[3])
                     : node->primitive == NB_SORT || node->primitive == NB_NMS ? d[1]
                                                                               : NB_ZERO;
    return nb_expr_most(pool, length) <= INT32_MAX
               ? NB_OK
               : NB_FAIL(NB_ERROR_UNSUPPORTED,
                         "a %s can have more than %d elements to put in order; %s",
                         nb_node_name(node), INT32_MAX, nb_advice_on_bound(pool, length));
}

/* ---- Adding ---- */

static nb_type wide_type(nb_type type) {
    return !nb_type_is_float(type) ? NB_INT64 : type == NB_FLOAT64 ? NB_FLOAT64 : NB_FLOAT32;
}

static nb_value swapped_with_last(nb_graph *graph, nb_value x, int axis) {
    if (!x)
        return NULL;
    int order[NB_MAX_RANK], last = x->shape.rank - 1;
    for (int k = 0; k <= last; k++)
        order[k] = k == axis ? last : k == last ? axis : k;
    return nb_transpose(graph, x, order);
}

/* Runs a routine on the rows that x has along `axis`. Each gives `length` elements of `type`. */
static nb_value along_axis(nb_graph *graph, nb_node draft, nb_value x, int axis, nb_expr length) {
    x = swapped_with_last(graph, x, axis);
    if (!x)
        return NULL;
    nb_shape shape = x->shape;
    int last = shape.rank - 1;
    shape.d[last] = NB_ONE;
    nb_expr rows = nb_shape_volume(&graph->pool, &shape);
    shape.d[last] = length;
    nb_value matrix = nb_reshape(graph, x, (nb_shape){2, {rows, x->shape.d[last]}});
    draft.shape = (nb_shape){2, {rows, length}};
    draft.input_count = 1;
    draft.inputs = &matrix;
    return swapped_with_last(graph, nb_reshape(graph, nb_graph_add(graph, &draft), shape), axis);
}

/* Columns are scanned where they lie, unless they are too few to be read side by side. */
nb_value nb_scan(nb_graph *graph, nb_opcode code, nb_value x, int axis) {
    enum { FEW_COLUMNS = 16 };
    if (!x)
        return NULL;
    nb_node draft = {.primitive = NB_SCAN, .type = wide_type(x->type), .attributes.code = code};
    nb_value wide = nb_cast(graph, x, draft.type);
    nb_shape shape = {3, {NB_ONE, NB_ONE, NB_ONE}};
    for (int k = 0; k < x->shape.rank; k++) {
        nb_expr *product = &shape.d[(k >= axis) + (k > axis)];
        *product = nb_expr_mul(&graph->pool, *product, x->shape.d[k]);
    }
    if (nb_expr_high(&graph->pool, shape.d[2]) < FEW_COLUMNS)
        return nb_cast(graph, along_axis(graph, draft, wide, axis, x->shape.d[axis]), x->type);
    wide = nb_reshape(graph, wide, shape);
    draft.shape = shape;
    draft.input_count = 1;
    draft.inputs = &wide;
    return nb_cast(graph, nb_reshape(graph, nb_graph_add(graph, &draft), x->shape), x->type);
}

nb_value nb_sort(nb_graph *graph, nb_opcode code, nb_value x, int axis, nb_expr count) {
    if (!x)
        return NULL;
    nb_value keys = nb_cast(graph, x, wide_type(x->type));
    if (x->type == NB_UINT64)
        keys = nb_binary(graph, NB_XOR, keys,
                         nb_scalar_constant(graph, NB_INT64, (nb_scalar){.integer = INT64_MIN}));
    nb_node draft = {.primitive = NB_SORT, .type = NB_INT64, .attributes.code = code};
    return along_axis(graph, draft, keys, axis, count);
}

nb_value nb_scatter(nb_graph *graph, nb_opcode code, nb_value data, nb_value targets,
                    nb_value updates, nb_expr rows, nb_expr width) {
    if (!data || !targets)
        return NULL;
    nb_type type = code && data->type != NB_UINT64 ? wide_type(data->type) : data->type;
    nb_expr count = nb_shape_volume(&graph->pool, &targets->shape);
    nb_shape shape = {2, {rows, width}};
    nb_value inputs[] = {
        nb_reshape(graph, nb_cast(graph, data, type), shape),
        nb_reshape(graph, targets, (nb_shape){1, {count}}),
        nb_reshape(graph, nb_cast(graph, updates, type), (nb_shape){2, {count, width}})};
    nb_value result = nb_graph_add(graph, &(nb_node){.primitive = NB_SCATTER,
                                                     .type = type,
                                                     .shape = shape,
                                                     .attributes.code = code,
                                                     .input_count = NB_COUNT(inputs),
                                                     .inputs = inputs});
    return nb_cast(graph, nb_reshape(graph, result, data->shape), data->type);
}

nb_value nb_dft(nb_graph *graph, nb_value x, nb_expr bins) {
    if (!x)
        return NULL;
    nb_shape shape = {3, {x->shape.d[0], bins, nb_expr_number(&graph->pool, 2)}};
    return nb_graph_add(
        graph,
        &(nb_node){
            .primitive = NB_DFT, .type = x->type, .shape = shape, .input_count = 1, .inputs = &x});
}
