/* Follows a few integers that decide a shape through a running sum or a scatter, which is how
 * exporters write offsets, and `size[1] = width`. */
#include "layers/checks.h"

static nb_expr combined(nb_expr_pool *pool, nb_opcode code, nb_expr old, nb_expr given) {
    switch (code) {
    case NB_ADD: return nb_expr_add(pool, old, given);
    case NB_MUL: return nb_expr_mul(pool, old, given);
    case NB_MIN: return nb_expr_min(pool, old, given);
    case NB_MAX: return nb_expr_max(pool, old, given);
    default: return given;
    }
}

static void follow_scan(nb_expr_pool *pool, nb_value node, nb_expr *elements, int count) {
    int64_t length = nb_expr_low(pool, node->shape.d[1]);
    int64_t step = node->shape.rank > 2 ? nb_expr_low(pool, node->shape.d[2]) : 1;
    for (int i = 0; i < count; i++)
        if (i / step % length > 0)
            elements[i] =
                combined(pool, (nb_opcode)node->attributes.code, elements[i - step], elements[i]);
}

static bool follow_scatter(nb_graph *graph, nb_value node, const nb_id_map *images,
                           nb_expr *elements, int count) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr rows[NB_MAX_ELEMENTS] = {0}, updates[NB_MAX_ELEMENTS] = {0};
    int64_t width = nb_expr_low(pool, node->shape.d[1]);
    int row_count = nb_as_elements(graph, nb_id_map_get(images, node->inputs[1]->id), rows);
    if (row_count < 0 ||
        nb_as_elements(graph, nb_id_map_get(images, node->inputs[2]->id), updates) < 0)
        return false;
    for (int k = 0; k < row_count; k++)
        for (int i = 0; i < count; i++) {
            nb_expr is_named = nb_expr_equal(pool, rows[k], nb_expr_number(pool, i / width));
            nb_expr updated = combined(pool, (nb_opcode)node->attributes.code, elements[i],
                                       updates[k * width + i % width]);
            elements[i] = nb_expr_select(pool, is_named, updated, elements[i]);
        }
    return true;
}

nb_value nb_follow_routine(nb_graph *graph, nb_value node, const nb_id_map *images) {
    if (node->primitive != NB_SCAN && node->primitive != NB_SCATTER)
        return NULL;
    nb_expr elements[NB_MAX_ELEMENTS] = {0};
    int count = nb_as_elements(graph, nb_id_map_get(images, node->inputs[0]->id), elements);
    if (count < 0)
        return NULL;
    if (node->primitive == NB_SCAN)
        follow_scan(&graph->pool, node, elements, count);
    else if (!follow_scatter(graph, node, images, elements, count))
        return NULL;
    return nb_from_elements(graph, node->type, node->shape, elements);
}
