/* A reshape merges axes, and the indices then divide to tell them apart again. As two axes, the
 * quotient and the remainder may each be a plain stride, and one of them the channels. */
#include "targets/cpu/interpreter/program.h"
#include <math.h>

enum { LEAST_POINTS = 1 << 12, MOST_TRIES = 8 };

/* The outer `axis` becomes the quotient, and the one after it the remainder. */
static nb_status split(const nb_region *region, int axis, int64_t divisor, nb_region *result) {
    nb_expr_pool *pool = region->pool;
    NB_TRY(nb_region_copy(region, result));
    nb_expr minor = nb_expr_number(pool, divisor), axes[NB_MAX_AXES] = {0};
    result->axis_count = result->outer_count = 0;
    for (int k = 0; k < region->axis_count; k++) {
        nb_expr extent =
            k == axis ? nb_expr_div(pool, region->extents[k], minor) : region->extents[k];
        axes[k] = nb_region_add_axis(result, extent, k >= region->outer_count);
        if (k == axis)
            axes[k] = nb_expr_add(pool, nb_expr_times(pool, axes[k], divisor),
                                  nb_region_add_axis(result, minor, false));
    }
    for (size_t i = 0; i < result->instructions.count; i++) {
        nb_instruction *at = &result->instructions.items[i];
        at->index = nb_expr_substitute(pool, at->index, NB_DATA_VARIABLES - 1, axes);
        at->guard = nb_expr_substitute(pool, at->guard, NB_DATA_VARIABLES - 1, axes);
    }
    for (nb_store *at = result->stores; at < result->stores + result->store_count; at++)
        at->index = nb_expr_substitute(pool, at->index, NB_DATA_VARIABLES - 1, axes);
    return nb_region_find_axes(result);
}

/* Replaces `*best`, which may be `whole`, if this is clearly quicker. */
static nb_status try_split(const nb_interpreter *whole, int axis, int64_t divisor,
                           nb_interpreter **best) {
    nb_region *region = NB_NEW(nb_region, 1);
    nb_interpreter *found = NULL;
    nb_status status =
        region ? split(whole->region, axis, divisor, region) : NB_ERROR_OUT_OF_MEMORY;
    double typical[NB_MAX_AXES] = {0};
    for (int k = 0; whole->typical[axis] > 0 && k <= whole->region->axis_count; k++)
        typical[k] = k == axis       ? fmax(whole->typical[k] / (double)divisor, 1)
                     : k == axis + 1 ? (double)divisor
                                     : whole->typical[k - (k > axis)];
    if (status == NB_OK)
        status = nb_interpreter_create_for(region, whole->threads, typical, &found);
    if (status != NB_OK) {
        if (region)
            nb_region_release(region);
        nb_free(region);
        return status;
    }
    found->own_region = region;
    nb_interpreter *loser = found;
    if (found->cost < NB_CLEAR_GAIN * (*best)->cost) {
        loser = *best;
        *best = found;
    }
    if (loser != whole)
        nb_interpreter_destroy(loser);
    return NB_OK;
}

/* The least number above `least` that the axis is divided by, and that divides its extent; or 0. */
static int64_t next_divisor(const nb_interpreter *self, int axis, int64_t least) {
    const nb_region *region = self->region;
    int64_t found = 0;
    for (size_t i = 0; i < self->indices.formulas.count; i++) {
        int64_t divisor =
            nb_formula_divisor(&self->indices, &self->indices.formulas.items[i], axis);
        if (divisor > least && (!found || divisor < found) &&
            nb_expr_is_multiple(region->pool, region->extents[axis], divisor))
            found = divisor;
    }
    return found;
}

nb_status nb_interpreter_split_axes(nb_interpreter **interpreter) {
    nb_status status = NB_OK;
    for (int tries = 0; status == NB_OK;) {
        nb_interpreter *whole = *interpreter;
        const nb_region *region = whole->region;
        if (region->axis_count == NB_MAX_AXES || nb_most_points(region) < LEAST_POINTS)
            break;
        for (int axis = region->outer_count - 1; axis >= 0; axis--)
            for (int64_t divisor = 1; status == NB_OK && tries < MOST_TRIES &&
                                      (divisor = next_divisor(whole, axis, divisor));
                 tries++)
                status = try_split(whole, axis, divisor, interpreter);
        if (*interpreter == whole)
            break;
        nb_interpreter_destroy(whole);
    }
    return status;
}
