#include "targets/cuda/kernels/fused/chain_parts.h"
#include "ir/step/epilogue.h"

extern const char nb_source_product_operands[];

bool nb_part_is_plain(const nb_step *part) {
    const nb_instruction *all = part->epilogue.instructions.items;
    for (size_t i = 0; i < part->epilogue.instructions.count; i++)
        if (all[i].kind == NB_LOAD && part->operands[all[i].slot].access != NB_READ)
            return false;
    return nb_step_suits_own_kernels(part) && !nb_step_is_quantized(part) &&
           part->operands[part->w.slot].constant;
}

bool nb_part_feeds(const nb_step *part, const nb_product *next) {
    nb_expr_pool *pool = part->pool;
    nb_view result;
    return part->epilogue.store_count == 1 && nb_epilogue_store_view(part, 0, &result) &&
           result.slot == next->step->x.slot && result.type == next->step->x.type &&
           result.offset == NB_ZERO &&
           nb_view_is_dense(pool, &result, nb_step_library_order(part)) &&
           nb_fixed_extent(part, part->shape.d[nb_step_channel_axis(part)]) == next->k &&
           nb_expr_same(pool, nb_shape_volume(pool, &part->shape),
                        nb_expr_times(pool, next->m, next->k));
}

bool nb_part_as_product(const nb_step *part, nb_product *product) {
    nb_expr_pool *pool = part->pool;
    nb_step matmul;
    if (!nb_step_is_product(part) || !nb_step_as_matmul(part, &matmul) || !nb_part_is_plain(part))
        return false;
    *product =
        (nb_product){part, matmul.x.shape.d[1], nb_fixed_extent(part, matmul.x.shape.d[2]),
                     nb_fixed_extent(part, matmul.shape.d[2]), (int)nb_type_size(part->x.type)};
    return matmul.shape.d[0] == NB_ONE && part->x.type == part->w.type && product->k > 0 &&
           product->n > 0 && matmul.x.offset == NB_ZERO && matmul.w.offset == NB_ZERO &&
           nb_view_is_dense(pool, &matmul.x, (nb_order){{0, 1, 2}}) &&
           nb_view_is_dense(pool, &matmul.w, (nb_order){{0, 2, 1}});
}

bool nb_part_suits_tensor_cores(const nb_cuda_device *device, const nb_step *part) {
    return part->x.type == NB_FLOAT16 ||
           (device->architecture >= 80 && (part->x.type == NB_BFLOAT16 || part->allows_tf32));
}

void nb_part_define(nb_kernel_source *source, const char *name, const nb_step *part,
                    nb_epilogue_form form) {
    nb_source_open_namespace(source, name);
    nb_source_define_factors(source, part);
    nb_source_define_epilogue(source, part, form);
    nb_text_append(&source->text, "%s", nb_source_product_operands);
    nb_source_close_namespace(source);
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
