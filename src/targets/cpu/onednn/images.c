/* Regions that rearrange a convolution's image for a kernel that knows nothing of padding. */
#include "ir/step/generate.h"
#include "targets/cpu/onednn/onednn.h"

static nb_status copy_image(const nb_step *step, const nb_expr *x_at, nb_expr inside,
                            const nb_view *to, const nb_expr *at, nb_region *region) {
    nb_store_view(region, nb_load_view(region, NB_FLOAT32, &step->x, x_at, inside), to, at);
    return nb_region_finish(region);
}

nb_status nb_padding_region(const nb_step *step, const nb_view *padded, nb_region *region) {
    nb_expr_pool *pool = step->pool;
    nb_order order = nb_step_library_order(step);
    nb_expr at[NB_MAX_RANK] = {0}, x_at[NB_MAX_RANK] = {0}, inside = NB_ONE;
    *region = (nb_region){.pool = pool};
    for (int place = 0; place < padded->shape.rank; place++) {
        int axis = (int)order.axis[place];
        x_at[axis] = at[axis] = nb_region_add_axis(region, padded->shape.d[axis], false);
        if (axis < 2)
            continue;
        x_at[axis] = nb_expr_sub(pool, at[axis], step->attributes.padding[axis - 2]);
        inside = nb_expr_min(pool, inside, nb_expr_within(pool, x_at[axis], step->x.shape.d[axis]));
    }
    return copy_image(step, x_at, inside, padded, at, region);
}

/* Along the last spatial axis, a window's taps and channels are one run of the image, unless they
 * are dilated or it has a pitch. */
nb_status nb_unfolding_region(const nb_step *step, const nb_view *rows, nb_region *region) {
    nb_expr_pool *pool = step->pool;
    int last = step->x.shape.rank - 1;
    bool has_runs = step->attributes.dilation[last - 2] == 1 &&
                    nb_view_is_dense(pool, &step->x, nb_step_library_order(step));
    nb_expr at[NB_MAX_RANK] = {0}, x_at[NB_MAX_RANK] = {0}, inside = NB_ONE;
    *region = (nb_region){.pool = pool};
    for (int axis = 0; axis <= last; axis++)
        if (axis != 1)
            at[axis] = nb_region_add_axis(region, rows->shape.d[axis], false);
    x_at[0] = at[0];
    for (int axis = 2; axis <= last; axis++) {
        bool is_run = axis == last && has_runs;
        nb_expr unit = is_run ? step->x.shape.d[1] : NB_ONE;
        nb_expr taps = nb_expr_mul(pool, step->w.shape.d[axis], unit);
        nb_expr tap = nb_region_add_axis(region, taps, false);
        nb_expr start =
            nb_expr_sub(pool, nb_expr_times(pool, at[axis], step->attributes.stride[axis - 2]),
                        step->attributes.padding[axis - 2]);
        nb_expr position =
            nb_expr_add(pool, nb_expr_mul(pool, start, unit),
                        nb_expr_times(pool, tap, step->attributes.dilation[axis - 2]));
        nb_expr extent = nb_expr_mul(pool, step->x.shape.d[axis], unit);
        inside = nb_expr_min(pool, inside, nb_expr_within(pool, position, extent));
        x_at[is_run ? 1 : axis] = position;
        at[1] = nb_expr_add(pool, nb_expr_mul(pool, at[1], taps), tap);
    }
    if (!has_runs) {
        x_at[1] = nb_region_add_axis(region, step->x.shape.d[1], false);
        at[1] = nb_expr_add(pool, nb_expr_mul(pool, at[1], step->x.shape.d[1]), x_at[1]);
    }
    return copy_image(step, x_at, inside, rows, at, region);
}
