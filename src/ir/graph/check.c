#include "ir/graph/check.h"
#include "ir/graph/ops.h"
#include <inttypes.h>

enum { MOST_CORNER_AXES = 5 };

static const char divided_by_zero[] = "an integer is divided by 0";

static const char *noun_for(nb_check_kind kind) {
    return kind == NB_CHECK_LENGTH ? "a length" : kind == NB_CHECK_START ? "a start" : "an index";
}

nb_expr nb_check_lowest(nb_expr_pool *pool, nb_check_kind kind, nb_expr highest) {
    return kind == NB_CHECK_SIGNED_INDEX ? nb_expr_times(pool, nb_expr_plus(pool, highest, 1), -1)
                                         : NB_ZERO;
}

nb_value nb_check_in_run(nb_graph *graph, nb_value x, nb_check_kind kind, nb_expr highest,
                         nb_value scope) {
    if (!x)
        return NULL;
    return nb_graph_add(graph, &(nb_node){.primitive = NB_CHECK,
                                          .type = NB_INT64,
                                          .shape = x->shape,
                                          .attributes = {.code = kind, .value = highest},
                                          .input_count = scope ? 2 : 1,
                                          .inputs = (nb_value[]){x, scope}});
}

bool nb_check_is_sound(const nb_expr_pool *pool, const nb_node *draft) {
    return (draft->input_count == 1 ||
            (draft->input_count == 2 && draft->inputs[1]->primitive == NB_SCOPE)) &&
           draft->type == NB_INT64 && draft->inputs[0]->type == NB_INT64 &&
           nb_shape_identical(&draft->inputs[0]->shape, &draft->shape) &&
           draft->attributes.code > 0 && draft->attributes.code < NB_CHECK_KIND_END &&
           !nb_expr_variables(pool, draft->attributes.value);
}

/* ---- What can be proved ---- */

typedef struct {
    nb_expr least, most;
    bool is_empty;
} extremes;

static void include(nb_expr_pool *pool, extremes *found, nb_expr element) {
    found->least = found->is_empty ? element : nb_expr_min(pool, found->least, element);
    found->most = found->is_empty ? element : nb_expr_max(pool, found->most, element);
    found->is_empty = false;
}

/* Whether it is linear in each coordinate, so that its extremes lie at corners. */
static bool is_multilinear(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!node->variables || node->kind == NB_EXPR_VARIABLE)
        return true;
    bool ok = node->kind == NB_EXPR_SUM || node->kind == NB_EXPR_PRODUCT;
    uint32_t seen = 0;
    for (int i = 0; ok && i < node->count; i++) {
        uint32_t own = nb_expr_variables(pool, node->terms[i].expr);
        ok = is_multilinear(pool, node->terms[i].expr) &&
             (node->kind == NB_EXPR_SUM || !(own & seen));
        seen |= own;
    }
    return ok;
}

static bool find_at_corners(nb_expr_pool *pool, const nb_shape *shape, nb_expr value,
                            extremes *found) {
    uint32_t axes = nb_expr_variables(pool, value);
    if (__builtin_popcount(axes) > MOST_CORNER_AXES || !is_multilinear(pool, value))
        return false;
    for (uint32_t far = axes;; far = (far - 1) & axes) {
        nb_expr at[NB_MAX_RANK] = {0};
        for (int axis = 0; axis < shape->rank; axis++)
            at[axis] = far >> axis & 1 ? nb_expr_plus(pool, shape->d[axis], -1) : NB_ZERO;
        include(pool, found, nb_expr_substitute(pool, value, UINT8_MAX, at));
        if (!far)
            return true;
    }
}

static void find_in_constant(nb_expr_pool *pool, const nb_blob *blob, extremes *found) {
    const int64_t *values = blob->data;
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (size_t i = 0; i < blob->size / sizeof *values; i++) {
        least = nb_smaller(least, values[i]);
        most = nb_larger(most, values[i]);
    }
    if (least <= most)
        *found = (extremes){nb_expr_number(pool, least), nb_expr_number(pool, most), false};
}

static bool find_extremes(nb_graph *graph, nb_value x, extremes *found) {
    nb_expr elements[NB_MAX_ELEMENTS], value;
    *found = (extremes){.is_empty = true};
    int count = nb_as_elements(graph, x, elements);
    for (int i = 0; i < count; i++)
        include(&graph->pool, found, elements[i]);
    if (count >= 0)
        return true;
    /* A table that a refit may replace is looked at once the graph has its values for good. */
    if (x->primitive == NB_CONSTANT && !x->weights) {
        find_in_constant(&graph->pool, nb_node_read(x), found);
        return true;
    }
    return nb_as_expression(graph, x, &value) &&
           find_at_corners(&graph->pool, &x->shape, value, found);
}

/* It is never refused at once, since it may lie in a branch that is not taken. */
static void add_guard(nb_graph *graph, nb_value x, nb_expr holds, nb_expr value, nb_expr bound,
                      const char *text) {
    nb_expr_pool *pool = &graph->pool;
    for (int axis = 0; axis < x->shape.rank; axis++)
        holds = nb_expr_max(pool, holds, nb_expr_less(pool, x->shape.d[axis], NB_ONE));
    size_t own = graph->guards.count;
    nb_graph_guard(graph, holds, value, bound, text);
    if (graph->guards.count > own)
        graph->guards.items[own].is_of_values = true;
}

bool nb_check_by_guards(nb_graph *graph, nb_value x, nb_check_kind kind, nb_expr highest) {
    nb_expr_pool *pool = &graph->pool;
    extremes found;
    if (!x || !find_extremes(graph, x, &found))
        return false;
    nb_expr lowest = nb_check_lowest(pool, kind, highest);
    if (kind == NB_CHECK_DIVISOR && !found.is_empty) {
        add_guard(graph, x, nb_expr_less(pool, found.most, NB_ONE), NB_ZERO, NB_ZERO,
                  divided_by_zero);
        return true;
    }
    for (int is_low = 0; !found.is_empty && is_low < 2; is_low++) {
        nb_label text = {""};
        nb_label_append(&text, "%s is out of range; it and the %s that is allowed are",
                        noun_for(kind), is_low ? "lowest" : "highest");
        add_guard(graph, x,
                  is_low ? nb_expr_less_equal(pool, lowest, found.least)
                         : nb_expr_less_equal(pool, found.most, highest),
                  is_low ? found.least : found.most, is_low ? lowest : highest, text.text);
    }
    return true;
}

nb_value nb_simplify_check(nb_graph *graph, const nb_node *draft) {
    nb_expr_pool *pool = &graph->pool;
    nb_value x = draft->inputs[0];
    nb_check_kind kind = (nb_check_kind)draft->attributes.code;
    nb_expr value, highest = draft->attributes.value;
    if (nb_as_expression(graph, x, &value) &&
        nb_expr_less_equal(pool, nb_check_lowest(pool, kind, highest), value) == NB_ONE &&
        nb_expr_less_equal(pool, value, highest) == NB_ONE)
        return x;
    return draft->input_count == 1 && nb_check_by_guards(graph, x, kind, highest) ? x : NULL;
}

/* ---- What a run has found ---- */

nb_status nb_fault_failure(const nb_graph *graph, const nb_step *step, int number,
                           const nb_fault *fault) {
    const nb_instruction *at = step->region.instructions.items;
    while (at->kind != NB_REPORT || at->slot != number)
        at++;
    nb_check_kind kind = (nb_check_kind)at->check->attributes.code;
    int64_t count = fault->count;
    if (kind == NB_CHECK_DIVISOR)
        nb_set_error("%s", divided_by_zero);
    else if (count == 0)
        nb_set_error("%s is %" PRId64 ", but the axis is empty", noun_for(kind), fault->value);
    else
        nb_set_error("%s is %" PRId64 ", but has to be from %" PRId64 " to %" PRId64,
                     noun_for(kind), fault->value, kind == NB_CHECK_SIGNED_INDEX ? -count : 0,
                     count - 1);
    nb_set_detail(NB_DETAIL_OUT_OF_RANGE);
    const nb_origin *origin = at->check->origin;
    nb_prefix_layer(graph, origin);
    return NB_ERROR_INVALID_ARGUMENT;
}
