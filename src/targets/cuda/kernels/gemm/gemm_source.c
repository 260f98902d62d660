/* Writing the texts of gemm.cu and gemm_total.cu. */
#include "targets/cuda/codegen/codes.h"
#include "targets/cuda/kernels/gemm/gemm.h"

/* Spells out wgmma, and its operands, for a warpgroup's share of N. */
static void define_product(nb_kernel_source *source, nb_type type, int n) {
    const char *name = type == NB_FLOAT16    ? "f16"
                       : type == NB_BFLOAT16 ? "bf16"
                       : type == NB_FLOAT32  ? "tf32"
                       : type == NB_INT8     ? "s8"
                                             : "e4m3";
    /* Floats may be negated, and those of 16 bits transposed too. */
    const char *options = type == NB_INT8 ? "" : nb_type_is_half(type) ? ", 1, 1, 0, 0" : ", 1, 1";
    int count = n / 2;
    nb_text_append(nb_source_macro(source, "PRODUCT_INSTRUCTION"),
                   " \"wgmma.mma_async.sync.aligned.m64n%dk%zu.%s.%s.%s {", n,
                   32 / nb_type_size(type), type == NB_INT8 ? "s32" : "f32", name, name);
    for (int i = 0; i < count; i++)
        nb_text_append(&source->text, "%s%%%d", i ? ", " : "", i);
    nb_text_append(&source->text, "}, %%%d, %%%d, p%s;\"\n", count, count + 1, options);
    nb_source_macro(source, "PRODUCT_ACCUMULATORS");
    for (int i = 0; i < count; i++)
        nb_text_append(&source->text, "%s \"+%c\"(accumulators[%d][%d])", i ? "," : "",
                       type == NB_INT8 ? 'r' : 'f', i / 4, i % 4);
    nb_text_append(&source->text, "\n");
}

/* SHAPE_M has to be defined. */
static void define_parts(nb_kernel_source *source, const nb_gemm *gemm, int split) {
    nb_source_constant(source, "PARTS", split);
    nb_source_constant(source, "ROW_OCTETS", nb_divide_up(gemm->n, 8));
    nb_text_append(&source->text, "%s", nb_source_gemm_parts);
}

static void define_codes(nb_kernel_source *source, const nb_step *step) {
    const nb_weight_codes *codes = &step->codes;
    nb_source_define_codes(source, step);
    if (!nb_step_has_codes(step))
        return;
    nb_text_append(nb_source_macro(source, "SCALE_DATA"), " ((const SCALE_TYPE *)%s)\n",
                   nb_source_slot(codes->scales.slot).text);
    nb_text_append(nb_source_macro(source, "ZERO_DATA"), " %s\n",
                   nb_source_slot(codes->zero_points.slot).text);
    nb_text_append(nb_source_macro(source, "TABLE_DATA"), " %s\n",
                   nb_source_slot(codes->table.slot).text);
}

static void define_problem(nb_kernel_source *source, const nb_step *step, const nb_gemm *gemm) {
    nb_source_define_factors(source, step);
    define_codes(source, step);
    if (gemm->windowed)
        nb_source_define_window(source, step);
    nb_text_append(nb_source_macro(source, "ACCUMULATOR_TYPE"), " %s\n",
                   gemm->type == NB_INT8 ? "int" : "float");
    nb_source_define(source, "WINDOWED", gemm->windowed);

    nb_source_define_size(source, "SHAPE_M", gemm->m);
    nb_source_constant(source, "SHAPE_N", gemm->n);
    nb_source_constant(source, "SHAPE_K", gemm->k);
    nb_source_constant(source, "IN_CHANNELS", gemm->channels);
    nb_source_define_size(source, "X_ROW", gemm->x_row);
    nb_source_define_size(source, "X_BATCH", gemm->x_batch);
    nb_source_define_size(source, "W_ROW", gemm->w_row);
    nb_source_define_size(source, "W_BATCH", gemm->w_batch);
    nb_source_constant(source, "ACCESS", gemm->access);
}

static void define_further(nb_kernel_source *source, const nb_gemm_further *further) {
    nb_source_define(source, "FURTHER_K", further->k);
    if (!further->k)
        return;
    nb_source_define_view(source, "FURTHER_X", &further->step->x);
    nb_source_define_view(source, "FURTHER_W", &further->step->w);
    nb_source_define_size(source, "FURTHER_W_ROW", further->w_row);
    nb_source_define_size(source, "FURTHER_HEIGHT", further->height);
    nb_source_define_size(source, "FURTHER_WIDTH", further->width);
    nb_source_define_size(source, "FURTHER_IMAGE", further->x_strides[0]);
    nb_source_define_size(source, "FURTHER_LINE", further->x_strides[1]);
    nb_source_define_size(source, "FURTHER_PIXEL", further->x_strides[2]);
}

/* The packed weights take W's place. */
static void define_norm_before(nb_kernel_source *source, const nb_gemm *gemm) {
    const nb_row_norm *norm = gemm->norm_before;
    nb_expr vectors = nb_expr_number(source->pool, nb_gemm_packed_words(gemm));
    nb_text_append(&source->text, "#undef W_TYPE\n#undef W_DATA\n");
    nb_source_define_view(source, "W", &(nb_view){.slot = NB_PACKED_SLOT, .type = gemm->type});
    nb_source_define_view(
        source, "COLUMN",
        &(nb_view){.slot = NB_PACKED_SLOT, .type = NB_FLOAT32, .offset = vectors});
    nb_source_constant(source, "EPSILON", nb_float_bits(norm->epsilon));
    nb_source_define(source, "KEEPS_Z", norm->is_kept);
    nb_source_define_view(source, "Z", &norm->result);
    nb_source_define(source, "HAS_GAIN", norm->gain.type != NB_TYPE_NONE);
    nb_source_define(source, "HAS_SHIFT", norm->shift.type != NB_TYPE_NONE);
    if (norm->gain.type)
        nb_source_define_view(source, "GAIN", &norm->gain);
    if (norm->shift.type)
        nb_source_define_view(source, "SHIFT", &norm->shift);
}

/* Gives the text for the norm beside the product, if there is one. */
static const char *define_norm(nb_kernel_source *source, const nb_gemm *gemm) {
    const nb_row_norm *norm = gemm->norm_before ? gemm->norm_before : gemm->norm_after;
    nb_source_define(source, "BEFORE_NORM", gemm->norm_after != NULL);
    nb_source_define(source, "AFTER_NORM", gemm->norm_before != NULL);
    if (!norm)
        return "";
    nb_source_constant(source, "CENTERS", norm->centers);
    if (gemm->norm_before)
        define_norm_before(source, gemm);
    else
        nb_source_define_view(source, "Y", &norm->input);
    return nb_source_gemm_norm;
}

/* A norm's work wants registers, so it gets those of blocks that shared memory has no room for. */
static int64_t blocks_at_once(const nb_cuda_device *device, const nb_gemm *gemm,
                              const nb_gemm_tiling *t) {
    int64_t room = (int64_t)(device->shared_limit / nb_gemm_shared_bytes(gemm, t));
    int blocks = nb_gemm_blocks_at_once(t);
    return gemm->norm_before || gemm->norm_after ? nb_smaller(blocks, room) : blocks;
}

static void define_tiling(nb_kernel_source *source, const nb_gemm *gemm, const nb_gemm_tiling *t) {
    nb_source_constant(source, "TILE_M", t->m);
    nb_source_constant(source, "TILE_N", t->n);
    nb_source_constant(source, "WARPS_M", t->warps_m);
    nb_source_constant(source, "WARPS_N", t->warps_n);
    nb_source_constant(source, "STAGES", t->stages);
    nb_source_constant(source, "THROUGH_REGISTERS", t->through_registers);
    nb_source_constant(source, "SPLIT", t->split);
    nb_source_define(source, "CLUSTERED", nb_gemm_is_clustered(t));
    nb_source_define(source, "WARPGROUPS", t->warpgroups);
    nb_source_constant(source, "STAGED_WORDS", t->stores_parts ? 0 : gemm->staged_words);
    if (t->warpgroups)
        define_product(source, gemm->type, t->n / t->warps_n);
}

nb_status nb_gemm_call(nb_cuda_device *device, const nb_step *step, const nb_gemm *gemm,
                       const nb_gemm_tiling *tiling, nb_kernel_call *call) {
    nb_expr_pool *pool = step->pool;
    nb_kernel_source source = nb_flat_source_begin(step, call);
    define_problem(&source, step, gemm);
    define_tiling(&source, gemm, tiling);
    nb_source_constant(&source, "BLOCKS_AT_ONCE", blocks_at_once(device, gemm, tiling));
    define_further(&source, &gemm->further);
    const char *norm = define_norm(&source, gemm);
    if (tiling->stores_parts) {
        define_parts(&source, gemm, tiling->split);
        nb_text_append(&source.text, "typedef PartStore Epilogue;\n");
    } else {
        nb_epilogue_form form = NB_GEMM_FORM;
        form.stays_on_chip = gemm->norm_after != NULL;
        nb_source_define_epilogue(&source, step, form);
    }
    nb_text_append(&source.text, "%s%s%s%s%s%s%s%s%s%s",
                   tiling->warpgroups || nb_gemm_is_clustered(tiling) ? nb_source_hopper : "",
                   nb_source_tf32, nb_source_gemm_tiling, nb_source_gemm_loads,
                   gemm->code_bits ? nb_source_gemm_codes : "", nb_source_gemm_further,
                   nb_source_gemm_products, norm, nb_source_gemm_finish, nb_source_gemm);
    call->threads = (unsigned)(32 * tiling->warps_m * tiling->warps_n);
    call->cluster = nb_gemm_is_clustered(tiling) ? (unsigned)tiling->split : 1;
    call->grid[0] =
        nb_expr_times(pool, nb_expr_div_up(pool, gemm->m, nb_expr_number(pool, tiling->m)),
                      nb_divide_up(gemm->n, tiling->n));
    call->grid[1] = nb_expr_number(pool, tiling->split);
    call->grid[2] = gemm->batch;
    return nb_source_end(&source, device, "gemm", nb_gemm_shared_bytes(gemm, tiling));
}

nb_status nb_gemm_total_call(nb_cuda_device *device, const nb_step *step, const nb_gemm *gemm,
                             int split, nb_kernel_call *call) {
    enum { THREADS = 32 }; /* a split has few results, which should reach every multiprocessor */
    nb_expr_pool *pool = step->pool;
    nb_kernel_source source = nb_flat_source_begin(step, call);
    nb_source_define_epilogue(&source, step, NB_GEMM_FORM);
    nb_source_define_size(&source, "SHAPE_M", gemm->m);
    define_parts(&source, gemm, split);
    nb_source_constant(&source, "THREADS", THREADS);
    nb_text_append(&source.text, "%s", nb_source_gemm_total);
    call->threads = THREADS;
    call->grid[0] = nb_expr_div_up(pool, nb_expr_times(pool, gemm->m, nb_divide_up(gemm->n, 8)),
                                   nb_expr_number(pool, THREADS));
    call->grid[2] = gemm->batch;
    return nb_source_end(&source, device, "gemm_total", 0);
}
