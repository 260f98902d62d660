/* Tactics for attention.cu, "attention warps=4 tiles=1 keys=64 stages=2", and the plain
 * kernel that they are checked against. All serve any batch and lengths, and need no workspace. */
#include "targets/cuda/kernels/attention/attention.h"

extern const char nb_source_attention_common[], nb_source_attention[], nb_source_attention_plain[];

enum { MOST_WARPS = 8, MOST_ACCUMULATORS = 160, REGISTER_FILE = 65536 };

typedef struct {
    int64_t warps, tiles, keys, stages;
} tiling;

static int64_t extent_of(const nb_step *step, const nb_view *view, int axis) {
    return nb_expr_low(step->pool, view->shape.d[axis]);
}

bool nb_attention_is_aligned(const nb_step *step) {
    const nb_view *views[] = {&step->x, &step->w, &step->v};
    int64_t piece = 16 / (int64_t)nb_type_size(step->x.type);
    bool ok = true;
    for (size_t i = 0; i < NB_COUNT(views); i++) {
        ok = ok && extent_of(step, views[i], NB_DEPTH_AXIS) % piece == 0 &&
             nb_expr_is_multiple(step->pool, views[i]->offset, piece);
        for (int axis = 0; axis < NB_DEPTH_AXIS; axis++)
            ok = ok && nb_expr_is_multiple(step->pool, views[i]->strides[axis], piece);
    }
    return ok;
}

/* ---- The text of both kernels ---- */

static void define_operand(nb_kernel_source *source, const char *name, const nb_view *view) {
    nb_source_define_view(source, name, view);
    nb_label strides = {""};
    nb_label_append(&strides, "%s_STRIDES", name);
    nb_source_macro(source, strides.text);
    for (int axis = 0; axis <= NB_DEPTH_AXIS; axis++)
        nb_text_append(&source->text, "%s %s", axis ? "," : "",
                       nb_source_size(source, view->strides[axis]).text);
    nb_text_append(&source->text, "\n");
}

/* A finite fill weighs nothing only beside a real score, so every row has to be sure of one. */
static bool skips_future(const nb_step *step) {
    return step->attributes.fill.real == -__builtin_inf() ||
           (step->attributes.fill.real < NB_ABSORBING && !step->mask.type &&
            nb_expr_never_negative(step->pool, step->attributes.value));
}

static nb_kernel_source begin_source(const nb_step *step, int64_t warps, int64_t rows,
                                     nb_kernel_call *call) {
    nb_expr_pool *pool = step->pool;
    const nb_expr *extents = step->x.shape.d;
    nb_kernel_source source = nb_source_begin(step, call);
    nb_view mask = step->mask;
    mask.type = NB_FLOAT32;
    define_operand(&source, "Q", &step->x);
    define_operand(&source, "K", &step->w);
    define_operand(&source, "V", &step->v);
    define_operand(&source, "MASK", &mask);
    nb_source_define_view(&source, "Y", &step->operands[0].view);
    nb_source_define_size(&source, "ROW_COUNT", extents[NB_ROW_AXIS]);
    nb_source_define_size(&source, "KEY_COUNT", step->w.shape.d[NB_ROW_AXIS]);
    nb_text_append(nb_source_macro(&source, "CAUSAL_OFFSET"), " %s\n",
                   nb_source_size(&source, step->attributes.value).text);
    int64_t heads = extent_of(step, &step->x, NB_HEAD_AXIS);
    nb_source_constant(&source, "HEADS", heads);
    nb_source_constant(&source, "GROUP", heads / extent_of(step, &step->w, NB_HEAD_AXIS));
    nb_source_constant(&source, "HEAD_SIZE", extent_of(step, &step->x, NB_DEPTH_AXIS));
    nb_source_constant(&source, "VALUE_HEAD_SIZE", extent_of(step, &step->v, NB_DEPTH_AXIS));
    nb_source_constant(&source, "SCALE_BITS", nb_float_bits((float)step->attributes.scale));
    nb_source_constant(&source, "FILL_BITS", nb_float_bits((float)step->attributes.fill.real));
    nb_source_constant(&source, "HAS_MASK", step->mask.type != NB_TYPE_NONE);
    nb_source_constant(&source, "MASK_ROWS", nb_step_mask_has_rows(step));
    nb_source_constant(&source, "CAUSAL", step->attributes.causal);
    nb_source_constant(&source, "SKIPS_FUTURE", skips_future(step));
    nb_source_constant(&source, "ZEROES_NAN", step->attributes.zeroed_rows == NB_NAN_ROWS);
    nb_source_constant(&source, "ZEROES_MASKED", step->attributes.zeroed_rows == NB_MASKED_ROWS);
    nb_source_constant(&source, "WARPS", warps);
    nb_text_append(&source.text, "%s", nb_source_attention_common);
    call->threads = 32 * (unsigned)warps;
    call->grid[0] =
        nb_expr_mul(pool, nb_expr_times(pool, extents[NB_BATCH_AXIS], heads),
                    nb_expr_div_up(pool, extents[NB_ROW_AXIS], nb_expr_number(pool, rows)));
    return source;
}

nb_status nb_plain_attention_call(nb_cuda_device *device, const nb_step *step,
                                  nb_kernel_call *call) {
    int64_t warps = 4, warp_rows = extent_of(step, &step->v, NB_DEPTH_AXIS) <= 128 ? 8 : 4;
    int64_t rows = warps * warp_rows,
            slice = nb_smaller(extent_of(step, &step->x, NB_DEPTH_AXIS), 64);
    nb_kernel_source source = begin_source(step, warps, rows, call);
    nb_source_constant(&source, "WARP_ROWS", warp_rows);
    nb_source_constant(&source, "SLICE", slice);
    nb_text_append(&source.text, "%s", nb_source_attention_plain);
    size_t floats = (size_t)((slice + 32) * (rows + 4) + 32 * (slice + 1));
    return nb_source_end(&source, device, "attention_plain", floats * sizeof(float));
}

/* ---- The kernel for the matrix units ---- */

static int64_t padded_bytes(const nb_step *step, const nb_view *view) {
    return 32 * nb_divide_up(
                    extent_of(step, view, NB_DEPTH_AXIS) * (int64_t)nb_type_size(view->type), 32);
}

static int64_t padded_columns(const nb_step *step) {
    return padded_bytes(step, &step->v) / (int64_t)nb_type_size(step->v.type);
}

/* The kernel's `Tiles`, without the stages that the most keys would leave untouched. */
static int64_t shared_bytes(const nb_step *step, tiling t) {
    int64_t key = padded_bytes(step, &step->w), value = padded_bytes(step, &step->v);
    int64_t row =
        nb_larger(key, padded_columns(step) * (int64_t)nb_type_size(step->operands[0].view.type));
    int64_t keys =
        nb_smaller(nb_expr_high(step->pool, step->w.shape.d[NB_ROW_AXIS]), t.stages * t.keys);
    return 16 * t.tiles * t.warps * (row + 16) +
           nb_divide_up(keys, t.keys) * t.keys * (key + value + 36);
}

/* The registers of a thread that hold scores and results. */
static int64_t accumulators_of(const nb_step *step, tiling t) {
    return t.tiles * (t.keys + padded_columns(step)) / 2;
}

static bool applies(const nb_cuda_device *device, const nb_step *step, tiling t) {
    return step->kind == NB_STEP_ATTENTION && device->architecture >= 80 &&
           (nb_type_is_half(step->x.type) || step->allows_tf32) && nb_attention_is_aligned(step) &&
           nb_view_alignment(step->pool, &step->operands[0].view) == NB_SLOT_ALIGNMENT &&
           t.warps >= 1 && t.warps <= MOST_WARPS && t.tiles >= 1 && t.tiles <= 2 && t.keys >= 16 &&
           t.keys <= 128 && t.keys % 16 == 0 && t.stages >= 2 && t.stages <= 8 &&
           accumulators_of(step, t) <= MOST_ACCUMULATORS &&
           shared_bytes(step, t) <= (int64_t)device->shared_limit;
}

/* The warps of a block, if the rows are shared out evenly among as few blocks as will do. */
static int64_t even_warps(int64_t rows, int64_t tiles) {
    int64_t warps = nb_larger(nb_divide_up(rows, 16 * tiles), 4);
    return nb_divide_up(warps, nb_divide_up(warps, MOST_WARPS));
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    /* With work for every multiprocessor, what counts is reading each key for many rows. With
     * less, it is having all keys on their way at once. 0 warps stands for even_warps. */
    static const tiling busy[] = {{0, 1, 64, 2}, {4, 2, 64, 2}, {4, 1, 64, 2},
                                  {4, 2, 32, 3}, {0, 1, 64, 4}, {0, 2, 64, 3},
                                  {0, 1, 32, 3}, {4, 1, 32, 2}, {2, 1, 16, 2}};
    static const tiling idle[] = {{4, 1, 64, 3}, {4, 1, 128, 2}, {2, 1, 128, 2},
                                  {4, 1, 64, 5}, {2, 1, 64, 5},  {3, 1, 64, 3},
                                  {4, 1, 32, 3}, {4, 1, 32, 2},  {2, 1, 16, 2}};
    const nb_step *step = problem->step;
    if (step->kind != NB_STEP_ATTENTION)
        return NB_OK;
    nb_dims q = nb_shape_evaluate(problem->opt, &step->x.shape);
    int64_t blocks = q.d[NB_BATCH_AXIS] * q.d[NB_HEAD_AXIS] * nb_divide_up(q.d[NB_ROW_AXIS], 64);
    const tiling *tilings = blocks > device->base.info.processors ? busy : idle;
    int room = 1 + 2 * problem->level;
    for (size_t i = 0; i < NB_COUNT(busy) && room; i++) {
        tiling t = tilings[i];
        t.warps = t.warps ? t.warps : even_warps(q.d[NB_ROW_AXIS], t.tiles);
        if (!applies(device, step, t))
            continue;
        NB_TRY(nb_specs_add(specs, "attention warps=%d tiles=%d keys=%d stages=%d", (int)t.warps,
                            (int)t.tiles, (int)t.keys, (int)t.stages));
        room--;
    }
    return NB_OK;
}

/* As many as shared memory allows and leave each thread the registers that it needs. */
static int64_t resident_blocks(const nb_cuda_device *device, const nb_step *step, tiling t) {
    int64_t others =
        56 + 8 * t.tiles + (t.keys > 64 ? 16 : 0) + (nb_step_mask_has_rows(step) ? 32 : 0);
    int64_t warps = 4 * (REGISTER_FILE / 4 / 32 / (accumulators_of(step, t) + others));
    return nb_larger(
        nb_smaller(warps / t.warps, (int64_t)device->shared_limit / shared_bytes(step, t)), 1);
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    const nb_step *step = problem->step;
    tiling t = {nb_spec_number(spec, "warps", 0), nb_spec_number(spec, "tiles", 0),
                nb_spec_number(spec, "keys", 0), nb_spec_number(spec, "stages", 0)};
    if (!applies(device, step, t))
        return NB_DECLINE(spec);
    nb_kernel_source source = begin_source(step, t.warps, 16 * t.tiles * t.warps, call);
    nb_source_constant(&source, "TILES", t.tiles);
    nb_source_constant(&source, "KEYS", t.keys);
    nb_source_constant(&source, "STAGES", t.stages);
    nb_source_constant(&source, "BLOCKS", resident_blocks(device, step, t));
    nb_text_append(&source.text, "%s", nb_source_attention);
    return nb_source_end(&source, device, "attention", (size_t)shared_bytes(step, t));
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_attention_family = {"attention", propose, make, NULL};
