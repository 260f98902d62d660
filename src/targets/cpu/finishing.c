#include "targets/cpu/finishing.h"
#include "targets/abilities.h"

/* Of several, the one that is computed first, since no post-op goes past it. */
int nb_find_direct_store(const nb_step *step, bool pitched, nb_view *view) {
    const nb_region *epilogue = &step->epilogue;
    int found = -1;
    for (int i = 0; i < epilogue->store_count; i++) {
        nb_view own;
        if (!nb_epilogue_store_view(step, i, &own) || own.type != NB_FLOAT32 ||
            step->operands[own.slot].access != NB_WRITE ||
            (found >= 0 && epilogue->stores[found].value <= epilogue->stores[i].value))
            continue;
        if (pitched ? nb_view_is_matrix(step->pool, &own, 2, 1)
                    : nb_view_is_dense(step->pool, &own, nb_step_library_order(step))) {
            found = i;
            *view = own;
        }
    }
    return found;
}

nb_step nb_without_done_store(const nb_step *step, int direct, int value) {
    nb_step rest = *step;
    nb_store *stores = rest.epilogue.stores;
    if (direct < 0)
        return rest;
    stores[direct] = stores[0];
    stores[0] = step->epilogue.stores[direct];
    if (stores[0].value == value)
        stores[0] = stores[--rest.epilogue.store_count];
    return rest;
}
