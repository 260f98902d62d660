/* The tilings of gemv.cu. Memory is its limit, so they differ in how they keep copies under way. */
#include "targets/cuda/kernels/gemv/gemv.h"

enum { LEAST_WARPS = 4, MOST_WARPS = 16, MOST_STAGES = 16, MOST_BLOCKS = 8 };
enum { USUAL_TRIPS = 2, MOST_TRIPS = 4 };

/* What a multiprocessor's shared memory loses for each block. */
enum { RESERVED_BYTES = 1024 };

/* The weights in 128 bytes. */
static int64_t slice_of(const nb_gemv *gemv) {
    return 1024 / gemv->bits;
}

static int64_t slices_of(const nb_gemv *gemv) {
    return nb_divide_up(gemv->k, slice_of(gemv));
}

static int64_t tiles_of(const nb_gemv *gemv, int channels) {
    return nb_divide_up(gemv->n, gemv->gate ? channels / 2 : channels);
}

/* ---- Layouts ---- */

static nb_gemv_window window_of(const nb_gemv *gemv, int64_t group, nb_type type) {
    int64_t size = type ? (int64_t)nb_type_size(type) : 1, bytes = slice_of(gemv) / group * size;
    int64_t blocks = nb_step_code_blocks(gemv->first);
    int64_t alignment = blocks > 1 && group == gemv->first->codes.block
                            ? nb_common_divisor(nb_common_divisor(blocks * size, bytes), 16)
                            : size;
    int64_t piece = nb_larger(alignment, 4);
    return (nb_gemv_window){(int)alignment,
                            (int)(nb_divide_up(bytes + piece - alignment, piece) * piece)};
}

static void lay_out_codes(const nb_gemv *gemv, const nb_gemv_tiling *t, nb_gemv_layout *layout) {
    const nb_weight_codes *codes = &gemv->first->codes;
    layout->group = nb_step_code_blocks(gemv->first) > 1
                        ? nb_common_divisor(codes->block, slice_of(gemv))
                        : slice_of(gemv);
    layout->scales = window_of(gemv, layout->group, codes->scales.type);
    layout->zero_points = window_of(gemv, layout->group, codes->zero_points.type);
    layout->stage_bytes +=
        (int64_t)t->channels *
        (layout->scales.bytes + (codes->zero_points.type ? layout->zero_points.bytes : 0));
}

/* As many rows at once as leave each thread little to hold. */
static void lay_out_norm(const nb_gemv *gemv, const nb_gemv_tiling *t, nb_gemv_layout *layout) {
    int64_t chunks = gemv->k * gemv->size / 16;
    layout->team = 32 * t->warps / t->rows;
    while (layout->team < 32 * t->warps && chunks > (int64_t)USUAL_TRIPS * layout->team)
        layout->team *= 2;
    layout->trips = (int)nb_smaller(nb_divide_up(chunks, layout->team), MOST_TRIPS + 1);
}

nb_gemv_layout nb_gemv_lay_out(const nb_cuda_device *device, const nb_gemv *gemv,
                               const nb_gemv_tiling *t) {
    nb_gemv_layout layout = {.tiles = tiles_of(gemv, t->channels),
                             .stage_bytes = (int64_t)t->channels * 128};
    layout.blocks = nb_smaller(layout.tiles, (int64_t)t->blocks * device->base.card.processors);
    if (nb_step_has_codes(gemv->first))
        lay_out_codes(gemv, t, &layout);
    if (gemv->norm)
        lay_out_norm(gemv, t, &layout);
    /* What four lanes read of each row then lies in other banks than that of the next. */
    int64_t chunk = slice_of(gemv) / 8;
    size_t row = nb_round_up((size_t)gemv->k, (size_t)(2 * chunk)) * (size_t)gemv->size;
    layout.x_pitch = (int64_t)nb_round_up(row, 128) + nb_smaller(chunk * gemv->size, 64);
    int64_t sums = (int64_t)2 * t->warps * t->rows * 64, tables = 128;
    layout.shared = nb_round_up((size_t)(sums + tables + t->rows * layout.x_pitch), 128) +
                    (size_t)(layout.stage_bytes * t->warps * t->stages);
    return layout;
}

/* Gives up stages until a block takes at most these bytes. */
static bool shrink(const nb_cuda_device *device, const nb_gemv *gemv, size_t bytes, int least,
                   nb_gemv_tiling *t) {
    while (t->stages > least && nb_gemv_lay_out(device, gemv, t).shared > bytes)
        t->stages--;
    return nb_gemv_lay_out(device, gemv, t).shared <= bytes;
}

bool nb_gemv_fit(const nb_cuda_device *device, const nb_gemv *gemv, int64_t rows,
                 nb_gemv_tiling *tiling) {
    nb_gemv_tiling t = *tiling;
    for (t.rows = 1; t.rows < nb_smaller(rows, NB_GEMV_ROWS);)
        t.rows *= 2;
    for (; t.rows > 0; t.rows /= 2)
        for (t.blocks = tiling->blocks; t.blocks > 0; t.blocks /= 2) {
            size_t share = (device->shared_limit + RESERVED_BYTES) / (size_t)t.blocks;
            t.stages = tiling->stages;
            if (nb_gemv_lay_out(device, gemv, &t).trips <= MOST_TRIPS &&
                shrink(device, gemv, share - RESERVED_BYTES,
                       t.rows > 1 && device->architecture >= 80 ? 2 : 1, &t)) {
                *tiling = t;
                return true;
            }
        }
    return false;
}

/* ---- Specs ---- */

bool nb_gemv_parse(const nb_gemv *gemv, const char *spec, nb_gemv_tiling *tiling) {
    int64_t channels = nb_spec_number(spec, "channels", 0),
            warps = nb_spec_number(spec, "warps", 0);
    int64_t stages = nb_spec_number(spec, "stages", 0), blocks = nb_spec_number(spec, "blocks", 0);
    *tiling = (nb_gemv_tiling){(int)channels, (int)warps, (int)stages, (int)blocks, .rows = 0};
    return (channels == 16 || (!gemv->gate && (channels == 8 || channels == 4))) &&
           warps >= LEAST_WARPS && warps <= MOST_WARPS && !(warps & (warps - 1)) && stages > 0 &&
           stages <= MOST_STAGES && blocks > 0 && blocks <= MOST_BLOCKS;
}

/* Sets the stages: no more than a warp has slices, within this share of a multiprocessor's shared
 * memory. Before 8.0 a copy is done when it returns, so one will do. */
static nb_gemv_tiling with_stages(const nb_cuda_device *device, const nb_gemv *gemv,
                                  nb_gemv_tiling t, double share) {
    t.rows = 1;
    nb_gemv_layout layout = nb_gemv_lay_out(device, gemv, &t);
    t.blocks = (int)nb_divide_up(layout.blocks, device->base.card.processors);
    int64_t slices =
        nb_divide_up(layout.tiles, layout.blocks) * nb_divide_up(slices_of(gemv), t.warps);
    t.stages = device->architecture < 80 ? 1 : (int)nb_smaller(slices, MOST_STAGES);
    double bytes = share * (double)(device->shared_limit + RESERVED_BYTES) / t.blocks;
    shrink(device, gemv, (size_t)bytes - RESERVED_BYTES, 2, &t);
    return t;
}

/* Narrow tiles bring few channels to more multiprocessors. A second block multiplies while the
 * first waits at a barrier, or spares it a second tile. */
static nb_gemv_tiling likeliest(const nb_cuda_device *device, const nb_gemv *gemv) {
    nb_gemv_tiling t = {.channels = 16, .warps = LEAST_WARPS, .blocks = 2, .rows = 1};
    while (!gemv->gate && !gemv->has_many_rows && t.channels > 4 &&
           2 * tiles_of(gemv, t.channels) <= device->base.card.processors)
        t.channels /= 2;
    bool is_alone = tiles_of(gemv, t.channels) <= device->base.card.processors;
    int most_warps = is_alone && nb_step_has_codes(gemv->first) ? MOST_WARPS : 8;
    while (t.warps < MOST_WARPS && ((t.warps < most_warps && t.warps < slices_of(gemv)) ||
                                    nb_gemv_lay_out(device, gemv, &t).trips > MOST_TRIPS))
        t.warps *= 2;
    t.blocks = MOST_WARPS / t.warps;
    return t;
}

/* With half of the shared memory, the next kernel can fetch its weights beside this one. */
static double usual_share(const nb_cuda_device *device) {
    return device->architecture >= 90 ? 0.5 : 1;
}

nb_status nb_gemv_propose(const nb_cuda_device *device, const nb_gemv *gemv, int level,
                          nb_specs *specs) {
    static const size_t counts[] = {1, 2, 3, 6, 9, 9};
    const nb_gemv_tiling usual = likeliest(device, gemv);
    const int channels = usual.channels, other = channels == 16 ? 8 : 16;
    const double share = usual_share(device);
    const struct {
        int channels, warps, blocks;
        double share;
    } all[] = {{channels, usual.warps, usual.blocks, share},
               {channels, 8, 1, share},
               {channels, 16, 1, share},
               {channels, 4, 4, share},
               {other, 8, 2, share},
               {channels, 8, 4, 1},
               {channels, usual.warps, usual.blocks, share / 2},
               {channels, 16, 2, 1},
               {channels, 4, 2, share}};
    for (size_t i = 0; i < counts[level]; i++) {
        nb_gemv_tiling t = {all[i].channels, all[i].warps, .blocks = all[i].blocks}, parsed;
        t = with_stages(device, gemv, t, all[i].share);
        nb_label spec = {""};
        nb_label_append(&spec, "gemv channels=%d warps=%d stages=%d blocks=%d", t.channels, t.warps,
                        t.stages, t.blocks);
        if (nb_gemv_parse(gemv, spec.text, &parsed) && nb_gemv_fit(device, gemv, 1, &parsed))
            NB_TRY(nb_specs_add(specs, "%s", spec.text));
    }
    return NB_OK;
}

/* Small weights are no load on memory, and tensor cores have as little to do with them. Those have
 * to decode codes in shared memory, which takes longer than a second pass of this kernel. */
int64_t nb_gemv_most_rows(const nb_cuda_device *device, const nb_gemv *gemv) {
    enum { LEAST_BYTES = 256 << 10, LEAST_DEPTH = 256 };
    bool has_codes = nb_step_has_codes(gemv->first);
    int64_t bytes = nb_fixed_extent(gemv->first, gemv->first->shape.d[2]) * gemv->k * gemv->size;
    nb_gemv_tiling t = with_stages(device, gemv, likeliest(device, gemv), usual_share(device));
    if ((!has_codes && (bytes < LEAST_BYTES || gemv->k < LEAST_DEPTH)) ||
        !nb_gemv_fit(device, gemv, NB_GEMV_ROWS, &t))
        return 0;
    return has_codes && gemv->uses_mma ? 2 * t.rows : t.rows;
}
