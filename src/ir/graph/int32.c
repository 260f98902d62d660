#include "ir/graph/int32.h"
#include "base/id_map.h"
#include "ir/expr/expr_internal.h"
#include "ir/expr/expr_walk.h"

/* A larger number than this is there to wrap, as in a hash. */
enum { SMALL_NUMBER = 1 << 16 };

static nb_expr fits(nb_expr_pool *pool, nb_expr e) {
    return nb_expr_min(pool, nb_expr_less(pool, nb_expr_number(pool, (int64_t)INT32_MIN - 1), e),
                       nb_expr_less(pool, e, nb_expr_number(pool, (int64_t)INT32_MAX + 1)));
}

nb_expr nb_wrapped_to_int32(nb_expr_pool *pool, nb_expr e) {
    if (nb_expr_low(pool, e) >= INT32_MIN && nb_expr_high(pool, e) <= INT32_MAX)
        return e;
    nb_expr above_least = nb_expr_mod(pool, nb_expr_plus(pool, e, -(int64_t)INT32_MIN),
                                      nb_expr_number(pool, (int64_t)1 << 32));
    return nb_expr_select(pool, fits(pool, e), e, nb_expr_plus(pool, above_least, INT32_MIN));
}

bool nb_has_number_above(const nb_expr_pool *pool, nb_expr e, int64_t most) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (node->kind != NB_EXPR_SUM)
        return false;
    bool found = node->number > most || node->number < -most;
    for (int i = 0; i < node->count; i++)
        found |= node->terms[i].factor > most || node->terms[i].factor < -most;
    return found;
}

typedef struct {
    nb_graph *graph;
    nb_id_map images;
} unwrapper;

static bool is_done(void *state, nb_expr e) {
    const unwrapper *u = state;
    return nb_expr_at(&u->graph->pool, e)->is_unwrapped || nb_id_map_get(&u->images, (size_t)e);
}

static nb_expr image_of(const unwrapper *u, nb_expr e) {
    const nb_expr_node *image = nb_id_map_get(&u->images, (size_t)e);
    return image ? image->id : e;
}

static bool unwrap(void *state, const nb_expr_node *node) {
    unwrapper *u = state;
    nb_expr_pool *pool = &u->graph->pool;
    nb_term terms[NB_MAX_TERMS] = {{0}};
    bool changed = false;
    for (int i = 0; i < node->count; i++) {
        terms[i] = (nb_term){node->terms[i].factor, image_of(u, node->terms[i].expr)};
        changed |= terms[i].expr != node->terms[i].expr;
    }
    nb_expr image = terms[1].expr;
    if (node->kind == NB_EXPR_SELECT && !nb_has_number_above(pool, image, SMALL_NUMBER) &&
        nb_wrapped_to_int32(pool, node->terms[1].expr) == node->id)
        nb_graph_require(u->graph, fits(pool, image), nb_expr_number(pool, INT32_MAX), image,
                         "a shape is computed in int32, which overflows; its limit and the value "
                         "are");
    else
        image =
            changed ? nb_expr_make(pool, node->kind, node->number, terms, node->count) : node->id;
    pool->nodes.items[node->id]->is_unwrapped = image == node->id;
    return image == node->id ||
           nb_id_map_set(&u->images, (size_t)node->id, nb_expr_at(pool, image));
}

nb_expr nb_without_wrapping(nb_graph *graph, nb_expr e) {
    unwrapper u = {.graph = graph};
    bool ok = nb_expr_walk(&graph->pool, e, &(nb_expr_visitor){is_done, unwrap}, &u);
    e = nb_graph_allocated(graph, ok) ? image_of(&u, e) : NB_ZERO;
    nb_id_map_release(&u.images);
    return e;
}
