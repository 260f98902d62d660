#include "ir/expr/expr_walk.h"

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
