/* Writing the text of gemv.cu. */
#include "targets/cuda/kernels/gemv/gemv.h"

extern const char nb_source_gemv_tiling[], nb_source_gemv_loads[], nb_source_gemv_rows[],
    nb_source_gemv_products[], nb_source_gemv[];

/* The members of a Matrix. */
static void define_matrix(nb_kernel_source *source, const char *name, const nb_step *step) {
    const nb_view *views[] = {&step->w, &step->codes.scales, &step->codes.zero_points,
                              &step->codes.table};
    nb_text *text = nb_source_macro(source, name);
    for (size_t i = 0; i < NB_COUNT(views); i++) {
        const nb_view *view = views[i];
        nb_text_append(text, "%s (const %s *)", i ? "," : "", i < 3 ? "char" : "float");
        if (view->type)
            nb_text_append(text, "((%s *)%s + %s)", nb_source_type(view->type),
                           nb_source_slot(view->slot).text,
                           nb_source_size(source, view->offset).text);
        else
            nb_text_append(text, "nullptr");
    }
    nb_text_append(text, "\n");
}

static void define_weights(nb_kernel_source *source, const nb_gemv *gemv,
                           const nb_gemv_layout *layout) {
    bool joins_halves = gemv->gate && gemv->gate->kind == NB_STEP_REGION;
    nb_source_constant(source, "W_BITS", gemv->bits);
    nb_source_constant(source, "W_PITCH", gemv->pitch);
    define_matrix(source, "FIRST_W", gemv->first);
    nb_source_constant(source, "PAIRED", gemv->gate != NULL);
    define_matrix(source, "SECOND_W", gemv->gate && !joins_halves ? gemv->gate : gemv->first);
    nb_source_constant(source, "SECOND_START", joins_halves ? gemv->n : 0);
    nb_source_define_codes(source, gemv->first);
    if (!nb_step_has_codes(gemv->first))
        return;
    nb_source_constant(source, "GROUP", layout->group);
    nb_source_constant(source, "SCALE_ALIGNMENT", layout->scales.alignment);
    nb_source_constant(source, "SCALE_BYTES", layout->scales.bytes);
    nb_source_constant(source, "ZERO_ALIGNMENT", layout->zero_points.alignment);
    nb_source_constant(source, "ZERO_BYTES", layout->zero_points.bytes);
}

static void define_rows(nb_kernel_source *source, const nb_gemv *gemv,
                        const nb_gemv_layout *layout) {
    const nb_view *x = &gemv->first->x;
    nb_source_define_view(source, "X", x);
    nb_source_define(source, "HAS_NORM", gemv->norm != NULL);
    if (gemv->norm) {
        nb_fused_gemm norm = nb_gemv_norm(gemv);
        nb_rows_define_row(source, &norm, layout->team);
        nb_source_constant(source, "TEAM", layout->team);
        nb_source_constant(source, "KEEPS_X", nb_step_writes(gemv->first, x->slot));
        return;
    }
    int chunk = 16 / gemv->size;
    nb_expr stride = gemv->m == NB_ONE ? NB_ZERO : x->strides[1];
    nb_source_define_size(source, "X_ROW", stride);
    nb_source_constant(source, "X_IS_ALIGNED",
                       gemv->k % chunk == 0 && nb_expr_is_multiple(source->pool, stride, chunk) &&
                           nb_expr_is_multiple(source->pool, x->offset, chunk));
}

static void define_epilogue(nb_kernel_source *source, const nb_gemv *gemv) {
    nb_step whole = *gemv->first;
    if (nb_gemv_epilogue(gemv, &whole.epilogue)) {
        memcpy(whole.shape.d, whole.epilogue.extents, NB_FLAT_AXES * sizeof(nb_expr));
        nb_source_define_epilogue(source, &whole,
                                  (nb_epilogue_form){.lanes = 1, .is_paired = gemv->gate != NULL});
    } else { /* it was made before, so memory has run out */
        source->pool->failed = true;
    }
    nb_region_release(&whole.epilogue);
}

/* Where the next kernel can start beside this one and 64 registers do, a thread takes no more. */
static int blocks_at_once(const nb_cuda_device *device, const nb_gemv *gemv,
                          const nb_gemv_tiling *t, const nb_gemv_layout *layout) {
    const nb_weight_codes *codes = &gemv->first->codes;
    bool decodes_simply =
        !codes->table.type && !nb_type_is_float(codes->zero_points.type) && codes->bits != 2;
    bool is_light = layout->trips <= 1 && (t->rows == 1 || gemv->uses_mma) && decodes_simply;
    return (is_light && device->architecture >= 90 ? 32 : 16) / t->warps;
}

/* Each block loads its rows, so where there are many, fewer blocks share out the tiles. */
static nb_expr blocks_for_tiles(const nb_cuda_device *device, nb_expr_pool *pool,
                                nb_expr blocks_for_rows, int64_t most) {
    enum { BLOCKS_EACH = 8 };
    nb_expr all = nb_expr_number(pool, (int64_t)BLOCKS_EACH * device->base.card.processors);
    return nb_expr_min(pool, nb_expr_number(pool, most),
                       nb_expr_div_up(pool, all, nb_expr_max(pool, blocks_for_rows, NB_ONE)));
}

nb_status nb_gemv_call(nb_cuda_device *device, const nb_step *step, const nb_gemv *gemv,
                       const nb_gemv_tiling *tiling, nb_kernel_call *call) {
    nb_expr_pool *pool = step->pool;
    nb_gemv_layout layout = nb_gemv_lay_out(device, gemv, tiling);
    nb_kernel_source source = nb_flat_source_begin(step, call);
    nb_source_define_size(&source, "SHAPE_M", gemv->m);
    nb_source_constant(&source, "SHAPE_N", gemv->n);
    nb_source_constant(&source, "SHAPE_K", gemv->k);
    nb_source_constant(&source, "ROWS", tiling->rows);
    nb_source_constant(&source, "TILE", tiling->channels);
    nb_source_constant(&source, "WARPS", tiling->warps);
    nb_source_constant(&source, "STAGES", tiling->stages);
    nb_source_constant(&source, "BLOCKS_AT_ONCE", blocks_at_once(device, gemv, tiling, &layout));
    nb_source_define(&source, "USES_MMA", gemv->uses_mma);
    nb_source_constant(&source, "STAGE_BYTES", layout.stage_bytes);
    nb_source_constant(&source, "X_PITCH", layout.x_pitch);
    define_weights(&source, gemv, &layout);
    define_rows(&source, gemv, &layout);
    define_epilogue(&source, gemv);
    nb_text_append(&source.text, "%s%s%s%s%s", nb_source_gemv_tiling, nb_source_gemv_loads,
                   nb_source_gemv_rows, nb_source_gemv_products, nb_source_gemv);
    call->threads = (unsigned)(32 * tiling->warps);
    call->grid[0] = nb_expr_div_up(pool, gemv->m, nb_expr_number(pool, tiling->rows));
    call->grid[1] = blocks_for_tiles(device, pool, call->grid[0], layout.blocks);
    return nb_source_end(&source, device, "gemv", layout.shared);
}
