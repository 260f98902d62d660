#include "ir/expr/expr_walk.h"
#include "base/id_map.h"

bool nb_expr_walk(const nb_expr_pool *pool, nb_expr e, const nb_expr_visitor *visitor,
                  void *state) {
    NB_VECTOR(nb_expr) waiting = {0};
    bool ok = true;
    while (ok && !visitor->is_done(state, e)) {
        const nb_expr_node *node = nb_expr_at(pool, e);
        int next = 0;
        while (next < node->count && visitor->is_done(state, node->terms[next].expr))
            next++;
        if (next < node->count) {
            ok = NB_APPEND(&waiting, e);
            e = node->terms[next].expr;
        } else {
            ok = visitor->visit(state, node);
            e = waiting.count ? waiting.items[--waiting.count] : e;
        }
    }
    nb_free(waiting.items);
    return ok;
}

static bool is_seen(void *seen, nb_expr e) {
    return nb_id_map_get(seen, (size_t)e) != NULL;
}

static bool see(void *seen, const nb_expr_node *node) {
    return nb_id_map_set(seen, (size_t)node->id, node);
}

nb_status nb_expr_mentions(const nb_expr_pool *pool, nb_expr e, nb_expr part, bool *mentions) {
    nb_id_map seen = {0};
    bool ok = nb_expr_walk(pool, e, &(nb_expr_visitor){is_seen, see}, &seen);
    *mentions = is_seen(&seen, part);
    nb_id_map_release(&seen);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}
