/* Slicing and concatenation. */
#include "layers/checks.h"

/* Bounds and steps past this stand for "to the end", and arithmetic on them could wrap. */
static const int64_t endless = (int64_t)1 << 48;

/* A bound counted from the start of its axis, and clamped to least..most. */
static nb_expr clamped(nb_expr_pool *pool, nb_expr bound, nb_expr extent, nb_expr least,
                       nb_expr most) {
    if (nb_expr_low(pool, bound) >= endless)
        return most;
    if (nb_expr_high(pool, bound) <= -endless)
        return nb_expr_min(pool, least, most);
    nb_expr from_end =
        nb_expr_min(pool, nb_expr_max(pool, nb_expr_add(pool, bound, extent), least), most);
    /* No profile gives a range to one that data decides, so the interval has to show this. */
    nb_expr from_start = nb_expr_at(pool, bound)->stage ? nb_expr_max(pool, bound, NB_ZERO) : bound;
    return nb_expr_select(pool, nb_expr_less(pool, bound, NB_ZERO), from_end,
                          nb_expr_min(pool, from_start, most));
}

typedef struct {
    nb_expr start, count;
} span;

static span slice_axis(nb_expr_pool *pool, nb_expr extent, nb_expr start, nb_expr end, nb_expr step,
                       bool backward) {
    nb_expr most = backward ? nb_expr_plus(pool, extent, -1) : extent;
    start = clamped(pool, start, extent, NB_ZERO, most);
    end = clamped(pool, end, extent, nb_expr_number(pool, backward ? -1 : 0), most);
    int64_t sign = backward ? -1 : 1;
    nb_expr length = nb_expr_times(pool, nb_expr_sub(pool, end, start), sign);
    nb_expr stride = nb_expr_max(pool, nb_expr_times(pool, step, sign), NB_ONE);
    if (length != extent)
        length = nb_expr_max(pool, length, NB_ZERO);
    return (span){start, nb_expr_div_up(pool, length, stride)};
}

static nb_value lower_slice(nb_graph *graph, nb_value x, nb_value starts, nb_value ends,
                            nb_value steps, nb_dims axes) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape start = {0}, end = {0}, step = {0}, shape = x->shape;
    uint32_t bits = 0;
    int64_t count = axes.rank ? axes.rank : nb_shape_fixed_volume(pool, &ends->shape);
    if (count >= 0 && count <= NB_MAX_RANK)
        starts = nb_with_count(graph, starts, "the start", (int)count);
    if (!nb_check_list_as(graph, starts, "the start", NB_SATURATES_DATA, &start) ||
        !nb_check_elements_as(graph, ends, "the end", NB_SATURATES_DATA, start.rank, end.d) ||
        (steps &&
         !nb_check_elements_as(graph, steps, "the step", NB_SATURATES_DATA, start.rank, step.d)))
        return NULL;
    if (axes.rank == 0)
        for (; axes.rank < start.rank; axes.rank++)
            axes.d[axes.rank] = axes.rank;
    if (!nb_check_axes(graph, axes, shape.rank, &bits))
        return NULL;
    if (axes.rank != start.rank)
        return NB_REFUSE(graph, "there are %d axes, but %d starts", axes.rank, start.rank);
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    for (int i = 0; i < axes.rank; i++) {
        int axis = nb_check_axis(graph, axes.d[i], shape.rank);
        nb_expr by = nb_expr_min(pool, steps ? step.d[i] : NB_ONE, nb_expr_number(pool, endless));
        by = nb_expr_max(pool, by, nb_expr_number(pool, -endless));
        if (!nb_graph_require(graph, nb_expr_not(pool, nb_expr_equal(pool, by, NB_ZERO)),
                              nb_expr_number(pool, axis), by,
                              "a step cannot be 0; the axis and its step are"))
            return NULL;
        nb_expr backward = nb_expr_less(pool, by, NB_ZERO);
        span up = slice_axis(pool, x->shape.d[axis], start.d[i], end.d[i], by, false);
        span down = slice_axis(pool, x->shape.d[axis], start.d[i], end.d[i], by, true);
        shape.d[axis] = nb_expr_select(pool, backward, down.count, up.count);
        at[axis] = nb_expr_add(pool, nb_expr_select(pool, backward, down.start, up.start),
                               nb_expr_mul(pool, nb_expr_variable(pool, axis, shape.d[axis]), by));
    }
    return nb_reindex(graph, x, shape, at);
}

nb_tensor *nb_network_add_slice(nb_network *network, nb_tensor *input, nb_tensor *start,
                                nb_tensor *end, nb_tensor *step, nb_dims axes) {
    nb_graph *graph = nb_layer_begin(network, "slice");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value starts = nb_layer_operand(network, start, "the start");
    nb_value ends = nb_layer_operand(network, end, "the end");
    nb_value steps = nb_layer_optional(network, step, "the step");
    return nb_layer_end(
        network, x && starts && ends ? lower_slice(graph, x, starts, ends, steps, axes) : NULL);
}

/* ---- Concatenation ---- */

static bool check_part(nb_graph *graph, nb_value first, nb_value part, int axis) {
    nb_label text = {""};
    nb_label_append(&text, "cannot join %s and %s along axis %d, since these differ",
                    nb_shape_label(&graph->pool, &first->shape).text,
                    nb_shape_label(&graph->pool, &part->shape).text, axis);
    if (part->shape.rank != first->shape.rank)
        return NB_REFUSE(graph, "%s: ranks %d and %d", text.text, first->shape.rank,
                         part->shape.rank);
    bool ok = nb_check_same_type(graph, first, part);
    for (int other = 0; ok && other < first->shape.rank; other++)
        ok = other == axis ||
             nb_check_equal(graph, first->shape.d[other], part->shape.d[other], text.text);
    return ok;
}

nb_value nb_join(nb_graph *graph, const nb_value *parts, int count, int axis) {
    for (int i = 0; i < count; i++)
        if (!parts[i] || !check_part(graph, parts[0], parts[i], axis))
            return NULL;
    return nb_concat(graph, parts, count, axis);
}

/* The last two operands: the alternatives of a min or a select. */
static nb_expr alternative(const nb_expr_node *node, int which) {
    return node->terms[node->count - 2 + which].expr;
}

/* These two prove of a result of clamped() what its interval does not show. */
static bool is_at_most(const nb_expr_pool *pool, nb_expr e, nb_expr most, int depth) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (e == most || depth == 0 || (node->kind != NB_EXPR_MIN && node->kind != NB_EXPR_SELECT))
        return e == most;
    bool first = is_at_most(pool, alternative(node, 0), most, depth - 1);
    bool second = is_at_most(pool, alternative(node, 1), most, depth - 1);
    return node->kind == NB_EXPR_MIN ? first || second : first && second;
}

static bool is_not_negative(const nb_expr_pool *pool, nb_expr e, nb_expr known, int depth) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (node->low >= 0 || e == known)
        return true;
    if (depth == 0 || (node->kind != NB_EXPR_MIN && node->kind != NB_EXPR_SELECT))
        return false;
    const nb_expr_node *test = nb_expr_at(pool, node->terms[0].expr);
    bool tests_sign = node->kind == NB_EXPR_SELECT && test->kind == NB_EXPR_LESS &&
                      test->terms[1].expr == NB_ZERO;
    return is_not_negative(pool, alternative(node, 0), known, depth - 1) &&
           is_not_negative(pool, alternative(node, 1), tests_sign ? test->terms[0].expr : known,
                           depth - 1);
}

/* The length of a slice from the start or to the end, without its needless max(0, ...). */
static nb_expr bare_length(nb_expr_pool *pool, nb_expr extent) {
    enum { DEPTH = 2 };
    const nb_expr_node *node = nb_expr_at(pool, extent);
    if (node->kind != NB_EXPR_MAX || node->terms[0].expr != NB_ZERO)
        return extent;
    node = nb_expr_at(pool, node->terms[1].expr);
    bool is_needless = is_not_negative(pool, node->id, NB_ZERO, DEPTH);
    for (int i = 0; node->kind == NB_EXPR_SUM && !is_needless && i < node->count; i++) {
        nb_expr start = node->terms[i].expr;
        is_needless = node->terms[i].factor == -1 &&
                      is_at_most(pool, start, nb_expr_add(pool, node->id, start), DEPTH);
    }
    return is_needless ? node->id : extent;
}

/* Gives a roll, x[k:] and then x[:k], the extent of x again. As a sum it would seem to be up to
 * twice that, and each -1 in a later reshape would widen its range, and the memory for it, again.
 */
static nb_value with_rejoined_extent(nb_graph *graph, nb_value joined, int axis) {
    nb_expr_pool *pool = &graph->pool;
    const nb_expr_node *sum = joined ? nb_expr_at(pool, joined->shape.d[axis]) : NULL;
    if (!sum || sum->kind != NB_EXPR_SUM)
        return joined;
    nb_expr total = nb_expr_number(pool, sum->number), at[NB_MAX_RANK] = {0};
    for (int i = 0; i < sum->count; i++)
        total = nb_expr_add(
            pool, total,
            nb_expr_times(pool, bare_length(pool, sum->terms[i].expr), sum->terms[i].factor));
    if (total == sum->id || nb_expr_low(pool, total) < 0)
        return joined;
    nb_shape shape = joined->shape;
    shape.d[axis] = total;
    nb_shape_variables(pool, &shape, at);
    return nb_reindex(graph, joined, shape, at);
}

nb_tensor *nb_network_add_concatenation(nb_network *network, nb_tensor *const *inputs,
                                        int32_t count, int32_t axis) {
    nb_graph *graph = nb_layer_begin(network, "concatenation");
    if (!graph)
        return NULL;
    if (!inputs || count < 1)
        return nb_layer_end(network, NB_REFUSE(graph, "there are no inputs to join"));
    nb_value *parts = NB_NEW(nb_value, (size_t)count), joined = NULL;
    if (nb_graph_allocated(graph, parts) && parts) {
        for (int i = 0; i < count; i++)
            parts[i] = nb_layer_operand(network, inputs[i], "an input");
        int along = parts[0] ? nb_check_axis(graph, axis, parts[0]->shape.rank) : -1;
        joined = along >= 0
                     ? with_rejoined_extent(graph, nb_join(graph, parts, count, along), along)
                     : NULL;
    }
    nb_free((void *)parts);
    return nb_layer_end(network, joined);
}
