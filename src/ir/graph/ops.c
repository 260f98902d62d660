#include "ir/graph/ops.h"
#include "ir/graph/small_types.h"

nb_value nb_constant(nb_graph *graph, nb_type type, nb_shape shape, nb_blob *blob) {
    if (!nb_graph_allocated(graph, blob))
        return NULL;
    return nb_graph_add(graph, &(nb_node){.primitive = NB_CONSTANT,
                                          .type = type,
                                          .shape = shape,
                                          .contents = nb_as_contents(blob)});
}

nb_value nb_scalar_constant(nb_graph *graph, nb_type type, nb_scalar value) {
    nb_blob *blob = nb_blob_create(nb_type_size(type));
    if (blob)
        nb_scalar_store(type, blob->data, 0, value);
    nb_value constant = nb_constant(graph, type, (nb_shape){0}, blob);
    nb_blob_release(blob);
    return constant;
}

nb_value nb_seed(nb_graph *graph) {
    nb_shape shape = {1, {nb_expr_number(&graph->pool, NB_SEED_WORDS)}};
    return nb_graph_add(graph, &(nb_node){.primitive = NB_SEED, .type = NB_UINT64, .shape = shape});
}

nb_value nb_full_like(nb_graph *graph, nb_value like, double value) {
    if (!like)
        return NULL;
    nb_value scalar = nb_scalar_constant(graph, like->type, nb_scalar_of(like->type, value));
    return nb_broadcast(graph, scalar, like->shape);
}

nb_value nb_iota(nb_graph *graph, nb_type type, nb_shape shape, nb_expr value) {
    return nb_graph_add(
        graph,
        &(nb_node){.primitive = NB_IOTA, .type = type, .shape = shape, .attributes.value = value});
}

/* ---- Element by element ---- */

/* Readers share a broadcast that they did not ask for, so it comes from none of their layers. */
static nb_value broadcast_operand(nb_graph *graph, nb_value x, nb_shape shape) {
    const nb_origin *origin = graph->origin;
    graph->origin = NULL;
    x = nb_broadcast(graph, x, shape);
    graph->origin = origin;
    return x;
}

static nb_value map(nb_graph *graph, nb_opcode code, nb_type type, nb_value *operands, int count) {
    nb_shape shape = {0};
    for (int i = 0; i < count; i++)
        if (!operands[i] || !nb_broadcast_shapes(graph, &shape, &operands[i]->shape, &shape))
            return NULL;
    for (int i = 0; i < count; i++)
        operands[i] = broadcast_operand(graph, operands[i], shape);
    return nb_graph_add(graph, &(nb_node){.primitive = NB_MAP,
                                          .type = type,
                                          .shape = shape,
                                          .attributes.code = code,
                                          .input_count = count,
                                          .inputs = operands});
}

nb_value nb_unary(nb_graph *graph, nb_opcode code, nb_value x) {
    return x ? map(graph, code, nb_opcode_result(code, x->type), &x, 1) : NULL;
}

nb_value nb_binary(nb_graph *graph, nb_opcode code, nb_value a, nb_value b) {
    if (!a)
        return NULL;
    return map(graph, code, nb_opcode_result(code, a->type), (nb_value[]){a, b}, 2);
}

nb_value nb_with_number(nb_graph *graph, nb_opcode code, nb_value a, double b) {
    return nb_binary(graph, code, a, nb_full_like(graph, a, b));
}

nb_value nb_ternary(nb_graph *graph, nb_opcode code, nb_value a, nb_value b, nb_value c) {
    return b ? map(graph, code, nb_opcode_result(code, b->type), (nb_value[]){a, b, c}, 3) : NULL;
}

nb_value nb_select(nb_graph *graph, nb_value condition, nb_value yes, nb_value no) {
    return nb_ternary(graph, NB_SELECT, condition, yes, no);
}

nb_value nb_is_nan(nb_graph *graph, nb_value x) {
    return nb_unary(graph, NB_NOT, nb_binary(graph, NB_EQUAL, x, x));
}

nb_value nb_is_extreme(nb_graph *graph, nb_value x, nb_value extreme) {
    nb_value equal = nb_binary(graph, NB_EQUAL, x, extreme);
    return equal && nb_type_is_float(x->type) ? nb_binary(graph, NB_OR, equal, nb_is_nan(graph, x))
                                              : equal;
}

nb_value nb_cast(nb_graph *graph, nb_value x, nb_type type) {
    if (x && (nb_type_is_compact(type) || nb_type_is_compact(x->type)))
        return nb_cast_with_options(graph, x, type, NULL);
    return map(graph, NB_CAST, type, &x, 1);
}

/* ---- Moving elements ---- */

nb_value nb_reindex_masked(nb_graph *graph, nb_value x, nb_shape shape, const nb_expr *coordinates,
                           nb_expr mask, nb_scalar fill) {
    if (!x)
        return NULL;
    nb_node draft = {
        .primitive = NB_REINDEX,
        .type = x->type,
        .shape = shape,
        .attributes = {.mask = mask, .fill.integer = mask == NB_ONE ? 0 : fill.integer},
        .input_count = 1,
        .inputs = &x};
    for (int axis = 0; axis < x->shape.rank; axis++)
        draft.attributes.coordinates[axis] = coordinates[axis];
    return nb_graph_add(graph, &draft);
}

nb_value nb_reindex(nb_graph *graph, nb_value x, nb_shape shape, const nb_expr *coordinates) {
    return nb_reindex_masked(graph, x, shape, coordinates, NB_ONE, (nb_scalar){0});
}

nb_value nb_reshape(nb_graph *graph, nb_value x, nb_shape shape) {
    if (!x || nb_shape_identical(&x->shape, &shape))
        return x;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_reshaped_coordinates(&graph->pool, &x->shape, &shape, at);
    return nb_reindex(graph, x, shape, at);
}

nb_value nb_flattened(nb_graph *graph, nb_value x) {
    return x ? nb_reshape(graph, x, (nb_shape){1, {nb_shape_volume(&graph->pool, &x->shape)}})
             : NULL;
}

nb_value nb_transpose(nb_graph *graph, nb_value x, const int *permutation) {
    if (!x)
        return NULL;
    nb_shape shape = {.rank = x->shape.rank};
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.d[axis] = x->shape.d[permutation[axis]];
        at[permutation[axis]] = nb_expr_variable(&graph->pool, axis, shape.d[axis]);
    }
    return nb_reindex(graph, x, shape, at);
}

nb_value nb_reverse(nb_graph *graph, nb_value x, int axis) {
    if (!x)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &x->shape, at);
    at[axis] = nb_expr_sub(pool, nb_expr_plus(pool, x->shape.d[axis], -1), at[axis]);
    return nb_reindex(graph, x, x->shape, at);
}

nb_value nb_squeeze(nb_graph *graph, nb_value x, uint32_t axes) {
    if (!x)
        return NULL;
    nb_shape shape = {0};
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1)) {
            at[axis] = nb_expr_variable(&graph->pool, shape.rank, x->shape.d[axis]);
            shape.d[shape.rank++] = x->shape.d[axis];
        }
    return nb_reindex(graph, x, shape, at);
}

nb_value nb_unsqueeze(nb_graph *graph, nb_value x, uint32_t axes) {
    if (!x)
        return NULL;
    nb_shape shape = {.rank = x->shape.rank + __builtin_popcount(axes)};
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 0, from = 0; axis < shape.rank && shape.rank <= NB_MAX_RANK; axis++) {
        shape.d[axis] = axes >> axis & 1 ? NB_ONE : x->shape.d[from];
        if (!(axes >> axis & 1))
            at[from++] = nb_expr_variable(&graph->pool, axis, shape.d[axis]);
    }
    return nb_reindex(graph, x, shape, at);
}

nb_value nb_slice_axis(nb_graph *graph, nb_value x, int axis, nb_expr start, nb_expr count) {
    if (!x)
        return NULL;
    nb_shape shape = x->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    shape.d[axis] = count;
    nb_shape_variables(&graph->pool, &shape, at);
    at[axis] = nb_expr_add(&graph->pool, at[axis], start);
    return nb_reindex(graph, x, shape, at);
}

/* Whether `a` is min(b, something above 1), as where a table is cut to a sequence's length. The two
 * then broadcast only by being equal. */
static bool is_capped(const nb_expr_pool *pool, nb_expr a, nb_expr b) {
    const nb_expr_node *node = nb_expr_at(pool, a);
    for (int i = 0; node->kind == NB_EXPR_MIN && i < 2; i++)
        if (node->terms[i].expr == b && nb_expr_low(pool, node->terms[1 - i].expr) > 1)
            return true;
    return false;
}

static nb_expr broadcast_extents(nb_expr_pool *pool, nb_expr a, nb_expr b, nb_expr *condition) {
    *condition = a == NB_ONE || b == NB_ONE ? NB_ONE : nb_expr_equal(pool, a, b);
    if (*condition == NB_ONE || is_capped(pool, b, a) || is_capped(pool, a, b))
        return a == NB_ONE || is_capped(pool, a, b) ? b : a;
    nb_expr a_is_one = nb_expr_equal(pool, a, NB_ONE), b_is_one = nb_expr_equal(pool, b, NB_ONE);
    *condition = nb_expr_max(pool, *condition, nb_expr_max(pool, a_is_one, b_is_one));
    if (b_is_one == NB_ZERO && (a_is_one != NB_ZERO || nb_expr_is_number(pool, b)))
        return b;
    const nb_expr_node *earlier = nb_expr_at(pool, a);
    if (earlier->kind == NB_EXPR_SELECT && earlier->terms[1].expr == b &&
        earlier->terms[0].expr == nb_expr_equal(pool, earlier->terms[2].expr, NB_ONE))
        return a; /* it was broadcast against b before */
    return nb_expr_select(pool, a_is_one, b, a);
}

bool nb_broadcast_shapes(nb_graph *graph, const nb_shape *a, const nb_shape *b, nb_shape *result) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int back = 1; back <= shape.rank; back++) {
        nb_expr x = back <= a->rank ? a->d[a->rank - back] : NB_ONE;
        nb_expr y = back <= b->rank ? b->d[b->rank - back] : NB_ONE, condition;
        shape.d[shape.rank - back] = broadcast_extents(pool, x, y, &condition);
        if (condition == NB_ONE)
            continue;
        nb_label text = {""};
        nb_label_append(&text, "cannot broadcast %s with %s, since these differ",
                        nb_shape_label(pool, a).text, nb_shape_label(pool, b).text);
        if (!nb_graph_require(graph, condition, x, y, text.text))
            return false;
    }
    *result = shape;
    return true;
}

nb_value nb_broadcast(nb_graph *graph, nb_value x, nb_shape shape) {
    if (!x || nb_shape_identical(&x->shape, &shape))
        return x;
    nb_expr_pool *pool = &graph->pool;
    int added = shape.rank - x->shape.rank;
    if (added < 0)
        return nb_graph_fail(graph, NB_ERROR_INVALID_ARGUMENT, "cannot broadcast %s to %s",
                             nb_shape_label(pool, &x->shape).text,
                             nb_shape_label(pool, &shape).text);
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        nb_expr from = x->shape.d[axis], to = shape.d[axis + added];
        bool equal = nb_expr_same(pool, from, to) || is_capped(pool, from, to);
        nb_expr step = equal ? NB_ONE : nb_expr_not(pool, nb_expr_equal(pool, from, NB_ONE));
        at[axis] = nb_expr_mul(pool, nb_expr_variable(pool, axis + added, to), step);
    }
    return nb_reindex(graph, x, shape, at);
}

nb_value nb_shrink(nb_graph *graph, nb_value x, uint32_t axes) {
    if (!x)
        return NULL;
    nb_shape shape = x->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_expr exists = NB_ONE;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!((axes & ~x->varying) >> axis & 1) || shape.d[axis] == NB_ZERO)
            continue;
        /* Where the axis is empty, so may be the memory that its first element would come from. */
        if (!x->constant)
            exists = nb_expr_min(&graph->pool, exists,
                                 nb_expr_less(&graph->pool, NB_ZERO, shape.d[axis]));
        shape.d[axis] = NB_ONE;
    }
    nb_shape_variables(&graph->pool, &shape, at);
    return nb_reindex_masked(graph, x, shape, at, exists, (nb_scalar){0});
}

nb_value nb_concat(nb_graph *graph, const nb_value *parts, int count, int axis) {
    nb_value groups[NB_MAX_CONCAT];
    int each = (int)nb_divide_up(count, NB_MAX_CONCAT), group_count = 0;
    nb_expr total = NB_ZERO;
    for (int first = 0; first < count; first += each) {
        int size = (int)nb_smaller(each, count - first);
        nb_value group = size == 1 ? parts[first] : nb_concat(graph, parts + first, size, axis);
        if (!group)
            return NULL;
        total = nb_expr_add(&graph->pool, total, group->shape.d[axis]);
        groups[group_count++] = group;
    }
    if (group_count == 0)
        return nb_graph_fail(graph, NB_ERROR_INVALID_ARGUMENT, "there is nothing to concatenate");
    nb_node draft = {.primitive = NB_CONCAT,
                     .type = groups[0]->type,
                     .shape = groups[0]->shape,
                     .attributes.axis = axis,
                     .input_count = group_count,
                     .inputs = groups};
    draft.shape.d[axis] = total;
    return nb_graph_add(graph, &draft);
}

nb_value nb_gather(nb_graph *graph, nb_value data, nb_shape shape, const nb_expr *coordinates,
                   uint32_t axes, const nb_value *indices) {
    return nb_gather_filled(graph, data, shape, coordinates, axes, indices, (nb_scalar){0});
}

nb_value nb_gather_filled(nb_graph *graph, nb_value data, nb_shape shape,
                          const nb_expr *coordinates, uint32_t axes, const nb_value *indices,
                          nb_scalar fill) {
    if (!data)
        return NULL;
    nb_value inputs[1 + NB_MAX_RANK] = {data};
    nb_node draft = {.primitive = NB_GATHER,
                     .type = data->type,
                     .shape = shape,
                     .attributes = {.axes = axes, .fill = fill},
                     .input_count = 1,
                     .inputs = inputs};
    for (int axis = 0; axis < data->shape.rank; axis++) {
        if (axes >> axis & 1)
            inputs[draft.input_count++] = nb_broadcast(graph, *indices++, shape);
        else
            draft.attributes.coordinates[axis] = coordinates[axis];
    }
    return nb_graph_add(graph, &draft);
}

/* ---- Combining elements ---- */

nb_value nb_reduce(nb_graph *graph, nb_opcode code, nb_value x, uint32_t axes) {
    if (!x)
        return NULL;
    nb_node draft = {.primitive = NB_REDUCE,
                     .type = x->type,
                     .shape = x->shape,
                     .attributes = {.code = code, .axes = axes},
                     .input_count = 1,
                     .inputs = &x};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1)
            draft.shape.d[axis] = NB_ONE;
    return nb_graph_add(graph, &draft);
}

static nb_value with_batch(nb_graph *graph, nb_value x, nb_shape batch) {
    batch.d[batch.rank++] = x->shape.d[x->shape.rank - 2];
    batch.d[batch.rank++] = x->shape.d[x->shape.rank - 1];
    return broadcast_operand(graph, x, batch);
}

nb_value nb_matmul(nb_graph *graph, nb_value a, nb_value b) {
    if (!a || !b)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_shape a_batch = a->shape, b_batch = b->shape, shape;
    a_batch.rank -= 2;
    b_batch.rank -= 2;
    nb_expr a_depth = a->shape.d[a_batch.rank + 1], b_depth = b->shape.d[b_batch.rank];
    nb_label text = {""};
    nb_label_append(&text, "cannot multiply %s by %s, since these differ",
                    nb_shape_label(pool, &a->shape).text, nb_shape_label(pool, &b->shape).text);
    if (!nb_graph_require(graph, nb_expr_equal(pool, a_depth, b_depth), a_depth, b_depth,
                          text.text) ||
        !nb_broadcast_shapes(graph, &a_batch, &b_batch, &shape))
        return NULL;
    nb_value inputs[] = {with_batch(graph, a, shape), with_batch(graph, b, shape)};
    shape.d[shape.rank++] = a->shape.d[a_batch.rank];
    shape.d[shape.rank++] = b->shape.d[b_batch.rank + 1];
    return nb_graph_add(graph, &(nb_node){.primitive = NB_MATMUL,
                                          .type = a->type,
                                          .shape = shape,
                                          .input_count = 2,
                                          .inputs = inputs});
}

nb_value nb_with_inputs(nb_graph *graph, nb_value node, const nb_value *inputs) {
    nb_node draft = *node;
    draft.inputs = (nb_value *)inputs;
    return nb_graph_add(graph, &draft);
}

/* ---- Recognising ---- */

bool nb_uniform_scalar(const nb_graph *graph, nb_value x, nb_scalar *value) {
    enum {
        MOST_LINKS = 4
    }; /* those over one value merge, so a longer chain is of something else */
    for (int links = 0; links < MOST_LINKS && nb_is_plain_reindex(x); links++)
        x = x->inputs[0];
    if (x && x->primitive == NB_CONSTANT && nb_node_size(x) == nb_type_size(x->type) &&
        nb_constant_may_be_read(graph, x)) {
        *value = nb_scalar_load(x->type, nb_node_read(x)->data, 0);
        return true;
    }
    if (!x || x->primitive != NB_IOTA || !nb_expr_is_number(&graph->pool, x->attributes.value))
        return false;
    int64_t number = nb_expr_low(&graph->pool, x->attributes.value);
    *value = nb_scalar_load(x->type, &number, 0);
    return true;
}

bool nb_uniform(const nb_graph *graph, nb_value x, double *value) {
    nb_scalar scalar;
    if (!nb_uniform_scalar(graph, x, &scalar))
        return false;
    *value = nb_scalar_to_double(x->type, scalar);
    return true;
}

bool nb_is_reshape(nb_graph *graph, nb_value x) {
    if (!nb_is_plain_reindex(x))
        return false;
    nb_expr_pool *pool = &graph->pool;
    const nb_shape *from = &x->inputs[0]->shape, *to = &x->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, to, at);
    nb_order from_order = nb_layout_order(NB_LAYOUT_LINEAR, from->rank);
    return nb_expr_same(pool, nb_shape_volume(pool, from), nb_shape_volume(pool, to)) &&
           nb_expr_same(
               pool, nb_dense_address(pool, from, from_order, x->attributes.coordinates),
               nb_dense_address(pool, to, nb_layout_order(NB_LAYOUT_LINEAR, to->rank), at));
}
