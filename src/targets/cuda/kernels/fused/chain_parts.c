#include "targets/cuda/kernels/fused/chain_parts.h"

static bool is_small(nb_expr_pool *pool, const nb_view *view) {
    return nb_expr_high(pool, nb_shape_volume(pool, &view->shape)) <= INT32_MAX - (1 << 24);
}

bool nb_part_is_plain(const nb_step *part) {
    return !nb_epilogue_has_scales(&part->attributes.epilogue) &&
           nb_compute_type(part->x.type) == NB_FLOAT32 &&
           nb_compute_type(part->result.type) == NB_FLOAT32 && nb_step_is_small(part) &&
           is_small(part->pool, &part->x) && is_small(part->pool, &part->result) &&
           part->slots[part->w.slot].constant &&
           (!part->attributes.epilogue.has_bias || part->slots[part->bias.slot].constant);
}

bool nb_part_as_product(const nb_step *part, nb_product *product) {
    nb_expr_pool *pool = part->pool;
    nb_step matmul;
    if (!nb_step_as_matmul(part, &matmul) || !nb_part_is_plain(part))
        return false;
    *product = (nb_product){part, matmul.x.shape.d[1], nb_fixed_extent(part, matmul.x.shape.d[2]),
                            nb_fixed_extent(part, matmul.result.shape.d[2]),
                            (int)nb_type_size(part->x.type)};
    return matmul.result.shape.d[0] == NB_ONE && product->k > 0 && product->n > 0 &&
           matmul.x.offset == NB_ZERO && matmul.w.offset == NB_ZERO &&
           nb_view_is_dense(pool, &matmul.x, (nb_order){{0, 1, 2}}) &&
           nb_view_is_dense(pool, &matmul.w, (nb_order){{0, 2, 1}});
}

bool nb_index_strides(const nb_region *region, nb_expr index, nb_strides *strides) {
    nb_expr_pool *pool = region->pool;
    const nb_expr origin[NB_MAX_AXES] = {0};
    if (region->axis_count > (int)NB_COUNT(strides->along) ||
        nb_expr_variables(pool, index) & NB_DATA_VARIABLES)
        return false;
    *strides =
        (nb_strides){.offset = nb_expr_substitute(pool, index, NB_DATA_VARIABLES - 1, origin)};
    for (int axis = 0; axis < region->axis_count; axis++) {
        nb_expr *stride = &strides->along[region->axis_count - 1 - axis];
        if (nb_expr_variables(pool, index) >> axis & 1 &&
            (!nb_expr_stride(pool, index, axis, region->extents[axis], stride) ||
             nb_expr_variables(pool, *stride)))
            return false;
    }
    return true;
}

bool nb_index_is(const nb_region *region, nb_expr index, const nb_expr along[3]) {
    nb_strides found;
    bool ok = nb_index_strides(region, index, &found) && found.offset == NB_ZERO;
    for (int axis = 0; ok && axis < region->axis_count; axis++)
        ok = nb_extent_from_last(region, axis) == NB_ONE ||
             nb_expr_same(region->pool, found.along[axis], along[axis]);
    return ok;
}
