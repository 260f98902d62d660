/* What the attention kernels' texts and grids have in common, and the two that take no tiling. */
#include "targets/cuda/kernels/attention/attention.h"

extern const char nb_source_attention_common[], nb_source_attention_plain[],
    nb_source_attention_combine[], nb_source_attention_tiles[];

enum { PLAIN_WARPS = 4, COMBINING_WARPS = 4 };

static int64_t extent_of(const nb_step *step, const nb_view *view, int axis) {
    return nb_expr_low(step->pool, view->shape.d[axis]);
}

int64_t nb_attention_piece(const nb_step *step, const nb_view *view) {
    int64_t size = (int64_t)nb_type_size(view->type);
    int64_t piece = 16 / size;
    while (extent_of(step, view, NB_DEPTH_AXIS) % piece)
        piece /= 2;
    for (int axis = -1; axis < NB_DEPTH_AXIS; axis++)
        while (piece > 1 && !nb_expr_is_multiple(
                                step->pool, axis < 0 ? view->offset : view->strides[axis], piece))
            piece /= 2;
    return piece * size;
}

bool nb_attention_is_aligned(const nb_step *step) {
    return nb_attention_piece(step, &step->x) == 16 && nb_attention_piece(step, &step->w) == 16 &&
           nb_attention_piece(step, &step->v) == 16;
}

/* ---- Sharing out the work ---- */

/* Heads with the same keys share tiles, and so read those once. But a mask with no rows lies in
 * shared memory, where a block has one for all. */
static int64_t packed_heads(const nb_step *step) {
    int64_t group =
        extent_of(step, &step->x, NB_HEAD_AXIS) / extent_of(step, &step->w, NB_HEAD_AXIS);
    bool masks_differ = step->mask.strides[NB_HEAD_AXIS] != NB_ZERO && !nb_step_mask_has_rows(step);
    return masks_differ ||
                   nb_expr_high(step->pool, step->x.shape.d[NB_ROW_AXIS]) > INT32_MAX / 2 / group
               ? 1
               : group;
}

nb_expr nb_attention_matrices(const nb_step *step) {
    return nb_expr_times(step->pool, step->x.shape.d[NB_BATCH_AXIS],
                         extent_of(step, &step->x, NB_HEAD_AXIS) / packed_heads(step));
}

nb_expr nb_attention_rows(const nb_step *step) {
    return nb_expr_times(step->pool, step->x.shape.d[NB_ROW_AXIS], packed_heads(step));
}

static nb_expr all_rows(const nb_step *step) {
    return nb_expr_mul(step->pool, nb_attention_matrices(step), nb_attention_rows(step));
}

nb_expr nb_attention_blocks(const nb_step *step, int64_t rows) {
    nb_expr_pool *pool = step->pool;
    return nb_expr_mul(pool, nb_attention_matrices(step),
                       nb_expr_div_up(pool, nb_attention_rows(step), nb_expr_number(pool, rows)));
}

static nb_expr how_often(nb_expr_pool *pool, int64_t room, nb_expr count) {
    return nb_expr_div(pool, nb_expr_number(pool, room), nb_expr_max(pool, count, NB_ONE));
}

/* As many parts as give each of a multiprocessor's four schedulers a tile of rows, in blocks that
 * all run at once. */
nb_key_split nb_split_keys(const nb_cuda_device *device, const nb_problem *problem, nb_expr blocks,
                           int64_t resident) {
    enum { SCHEDULERS = 4, TILE_ROWS = 16, LEAST_KEYS = 128, MOST_PARTS = 128 };
    const nb_step *step = problem->step;
    nb_expr_pool *pool = step->pool;
    int64_t processors = device->base.info.processors, tiles = SCHEDULERS * processors;
    nb_expr keys = step->w.shape.d[NB_ROW_AXIS];
    nb_expr parts = nb_expr_min(pool, how_often(pool, tiles, nb_attention_blocks(step, TILE_ROWS)),
                                how_often(pool, resident * processors, blocks));
    parts = nb_expr_min(pool, parts, nb_expr_div(pool, keys, nb_expr_number(pool, LEAST_KEYS)));
    parts = nb_expr_max(pool, nb_expr_min(pool, parts, nb_expr_number(pool, MOST_PARTS)), NB_ONE);
    parts = nb_expr_select(
        pool, nb_expr_less(pool, keys, nb_expr_number(pool, NB_LEAST_SPLIT_KEYS)), NB_ONE, parts);
    int64_t records =
        nb_smaller(nb_expr_high(pool, nb_expr_mul(pool, all_rows(step), parts)), TILE_ROWS * tiles);
    size_t bytes = (size_t)(records * nb_attention_record_bytes(step));
    return nb_expr_high(pool, parts) > 1 && bytes <= problem->workspace_limit
               ? (nb_key_split){parts, bytes}
               : (nb_key_split){NB_ONE, 0};
}

/* ---- Texts ---- */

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

nb_kernel_source nb_attention_source(const nb_step *step, int64_t warps, nb_expr parts,
                                     nb_kernel_call *call) {
    const nb_expr *extents = step->x.shape.d;
    nb_kernel_source source = nb_source_begin(step, call);
    nb_view mask = step->mask, sinks = step->sinks, bounds = step->bounds;
    mask.type = sinks.type = NB_FLOAT32;
    bounds.type = NB_INT32;
    define_operand(&source, "Q", &step->x);
    define_operand(&source, "K", &step->w);
    define_operand(&source, "V", &step->v);
    define_operand(&source, "MASK", &mask);
    define_operand(&source, "SINKS", &sinks);
    define_operand(&source, "BOUNDS", &bounds);
    nb_source_define_view(&source, "Y", &step->operands[0].view);
    nb_source_define_size(&source, "QUERY_COUNT", extents[NB_ROW_AXIS]);
    nb_source_define_size(&source, "PART_COUNT", parts);
    nb_source_define_size(&source, "KEY_COUNT", step->w.shape.d[NB_ROW_AXIS]);
    nb_text_append(nb_source_macro(&source, "CAUSAL_OFFSET"), " %s\n",
                   nb_source_size(&source, step->attributes.value).text);
    int64_t heads = extent_of(step, &step->x, NB_HEAD_AXIS);
    nb_source_constant(&source, "HEADS", heads);
    nb_source_constant(&source, "GROUP", heads / extent_of(step, &step->w, NB_HEAD_AXIS));
    nb_source_constant(&source, "PACKED", packed_heads(step));
    nb_source_constant(&source, "HEAD_SIZE", extent_of(step, &step->x, NB_DEPTH_AXIS));
    nb_source_constant(&source, "VALUE_HEAD_SIZE", extent_of(step, &step->v, NB_DEPTH_AXIS));
    nb_source_constant(&source, "SCALE_BITS", nb_float_bits((float)step->attributes.scale));
    nb_source_constant(&source, "FILL_BITS", nb_float_bits((float)step->attributes.fill.real));
    nb_source_constant(&source, "CAP_BITS", nb_float_bits((float)step->attributes.cap));
    nb_source_constant(&source, "BOUNDED", step->bounds.type != NB_TYPE_NONE);
    nb_source_constant(&source, "HAS_SINKS", step->sinks.type != NB_TYPE_NONE);
    nb_source_constant(&source, "HAS_MASK", step->mask.type != NB_TYPE_NONE);
    nb_source_constant(&source, "MASK_ROWS", nb_step_mask_has_rows(step));
    nb_source_constant(&source, "SELECTS", step->attributes.code == NB_SELECT);
    nb_source_constant(&source, "ABSORBING_BITS", nb_float_bits((float)NB_ABSORBING));
    nb_source_constant(&source, "CAUSAL", step->attributes.causal);
    nb_source_constant(&source, "SKIPS_FUTURE", nb_step_skips_future(step));
    nb_source_constant(&source, "ZEROES_NAN", step->attributes.zeroed_rows == NB_NAN_ROWS);
    nb_source_constant(&source, "ZEROES_MASKED", step->attributes.zeroed_rows == NB_MASKED_ROWS);
    nb_source_constant(&source, "SPLITS", parts != NB_ONE);
    nb_source_constant(&source, "WARPS", warps);
    nb_text_append(&source.text, "%s", nb_source_attention_common);
    call->threads = 32 * (unsigned)warps;
    return source;
}

void nb_attention_define_tiles(nb_kernel_source *source, const nb_step *step,
                               nb_attention_tiles tiles) {
    nb_source_constant(source, "ROWS", tiles.rows);
    nb_source_constant(source, "TILES", tiles.each_warp);
    nb_source_constant(source, "KEYS", tiles.keys);
    nb_source_constant(source, "STAGES", tiles.stages);
    nb_source_constant(source, "BLOCKS", tiles.resident);
    nb_source_constant(source, "COLUMNS", tiles.columns);
    nb_source_constant(source, "Q_PIECE", nb_attention_piece(step, &step->x));
    nb_source_constant(source, "K_PIECE", nb_attention_piece(step, &step->w));
    nb_source_constant(source, "V_PIECE", nb_attention_piece(step, &step->v));
    nb_source_constant(source, "Y_PIECE", nb_attention_piece(step, &step->operands[0].view));
    nb_text_append(&source->text, "%s", nb_source_attention_tiles);
}

int64_t nb_plain_attention_rows(const nb_step *step) {
    return PLAIN_WARPS * (extent_of(step, &step->v, NB_DEPTH_AXIS) <= 128 ? 8L : 4L);
}

nb_status nb_plain_attention_call(nb_cuda_device *device, const nb_step *step, nb_expr parts,
                                  nb_kernel_call *call) {
    int64_t rows = nb_plain_attention_rows(step);
    int64_t slice = nb_smaller(extent_of(step, &step->x, NB_DEPTH_AXIS), 64);
    nb_kernel_source source = nb_attention_source(step, PLAIN_WARPS, parts, call);
    nb_source_constant(&source, "WARP_ROWS", rows / PLAIN_WARPS);
    nb_source_constant(&source, "SLICE", slice);
    nb_text_append(&source.text, "%s", nb_source_attention_plain);
    call->grid[0] = nb_attention_blocks(step, rows);
    call->grid[1] = parts;
    size_t floats = (size_t)((slice + 32) * (rows + 4) + 32 * (slice + 1));
    return nb_source_end(&source, device, "attention_plain", floats * sizeof(float));
}

nb_status nb_attention_combine_call(nb_cuda_device *device, const nb_step *step, nb_expr parts,
                                    nb_kernel_call *call) {
    nb_expr_pool *pool = step->pool;
    nb_kernel_source source = nb_attention_source(step, COMBINING_WARPS, parts, call);
    nb_source_define_size(&source, "MATRIX_COUNT", nb_attention_matrices(step));
    nb_text_append(&source.text, "%s", nb_source_attention_combine);
    nb_expr warps = nb_expr_times(pool, all_rows(step),
                                  nb_divide_up(extent_of(step, &step->v, NB_DEPTH_AXIS), 32));
    call->grid[0] = nb_expr_mul(pool, nb_expr_less(pool, NB_ONE, parts),
                                nb_expr_div_up(pool, warps, nb_expr_number(pool, COMBINING_WARPS)));
    return nb_source_end(&source, device, "attention_combine", 0);
}
