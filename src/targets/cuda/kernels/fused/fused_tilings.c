/* Which tilings of fused_gemm.cu are worth timing. A rough model of the GPU ranks them. */
#include "targets/cuda/kernels/fused/fused_gemm.h"
#include "targets/cuda/kernels/fused/shortlist.h"

enum { WARP = 32, MOST_THREADS = 512, MOST_PASSES = 8, MOST_M = 256, MOST_N = 256 };
enum { MOST_ACCUMULATORS = 64, MOST_STORES = 16, REGISTERS = 64 << 10, SPARE_REGISTERS = 32 };
enum { MOST_PROPOSED = 24 };

static bool is_depthwise(const nb_fused_gemm *gemm) {
    return gemm->producer->kind == NB_STEP_CONV;
}

static nb_item_cost item_cost(const nb_fused_gemm *gemm, const nb_fused_tiling *t) {
    if (!is_depthwise(gemm))
        return nb_rows_cost(gemm, t->threads, t->passes);
    const nb_step *step = gemm->producer;
    int64_t extents[] = {t->patch.height, t->patch.width}, taps = 1, span = 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t own = nb_fixed_extent(step, step->w.shape.d[2 + axis]);
        taps *= own;
        span *= nb_smaller(extents[axis] * own,
                           (extents[axis] - 1) * step->attributes.stride[axis] + own);
    }
    int64_t lanes = t->patch.lanes, outputs = t->patch.height * t->patch.width;
    int64_t size = (int64_t)nb_type_size(step->x.type);
    /* Weights that serve several outputs are widened once, and stay so. */
    int64_t held = taps * (outputs * t->passes > 1 ? 4 : size) + nb_smaller(span, 16) * size;
    return (nb_item_cost){.team = gemm->product.k / lanes,
                          .registers = lanes * (held / 4 + outputs),
                          .instructions =
                              lanes * (outputs * (taps + 4) + span + taps) + 8 * span + 30,
                          .bytes = gemm->product.k * size * span};
}

/* Products take 64 bytes along K at a time. */
static int64_t quads_of(const nb_fused_gemm *gemm) {
    return nb_divide_up(gemm->product.k * gemm->product.size, 64);
}

/* Shared memory passes 128 bytes a cycle, and a warp's products follow one another. */
static double product_cycles(const nb_fused_gemm *gemm, const nb_fused_tiling *t) {
    int64_t quads = quads_of(gemm), area = (int64_t)t->m * t->n;
    int64_t bytes = quads * 64 * (t->m * t->warps_n + t->n * t->warps_m) + 8 * area * t->warps_k;
    int64_t each = area / 128 / t->warps_m / t->warps_n;
    return (double)bytes / 128 +
           (double)(nb_divide_up(quads, t->warps_k) * nb_larger(70, 32 * each));
}

static size_t shared_bytes(const nb_fused_gemm *gemm, const nb_fused_tiling *t) {
    return (size_t)nb_larger((t->m + t->n) * (quads_of(gemm) * 64 + 16),
                             (int64_t)t->warps_k * t->m * (t->n + 4) * 4);
}

static int accumulators_of(const nb_fused_tiling *t) {
    return t->m * t->n / (WARP * t->warps_m * t->warps_n);
}

static bool arrange_warps(const nb_cuda_device *device, const nb_fused_gemm *gemm,
                          nb_fused_tiling *best) {
    nb_fused_tiling t = *best;
    int warps = t.threads / WARP;
    double least = INFINITY;
    for (t.warps_m = 1; t.warps_m <= warps; t.warps_m++)
        for (t.warps_n = 1; t.warps_m * t.warps_n <= warps; t.warps_n++) {
            if (t.m % (8 * t.warps_m) || t.n % (16 * t.warps_n) ||
                accumulators_of(&t) > MOST_ACCUMULATORS)
                continue;
            for (t.warps_k = 1;
                 t.warps_m * t.warps_n * t.warps_k <= warps && t.warps_k <= quads_of(gemm);
                 t.warps_k++) {
                t.shared = shared_bytes(gemm, &t);
                if (t.shared <= device->shared_limit && product_cycles(gemm, &t) < least) {
                    least = product_cycles(gemm, &t);
                    *best = t;
                }
            }
        }
    return isfinite(least);
}

/* Works out what follows from a spec's settings. False if that is impossible. */
static bool complete(const nb_cuda_device *device, const nb_fused_gemm *gemm, nb_fused_tiling *t) {
    if (t->threads < WARP || t->threads > MOST_THREADS || t->threads % WARP || t->passes < 1 ||
        t->passes > MOST_PASSES || t->n < 16 || t->n > MOST_N || t->n % 16 ||
        (is_depthwise(gemm) && !nb_depthwise_applies(gemm->producer, t->patch)))
        return false;
    nb_item_cost cost = item_cost(gemm, t);
    t->team = (int)cost.team;
    t->items = t->threads / t->team * t->passes;
    int64_t m = t->items * (is_depthwise(gemm) ? t->patch.height * t->patch.width : 1);
    t->m = (int)nb_round_up((size_t)m, 8);
    int64_t width = nb_product_store_width(&gemm->product);
    if (m < 1 || m > MOST_M || t->m * t->n > MOST_STORES * width * t->threads ||
        t->n > width * t->threads || !arrange_warps(device, gemm, t))
        return false;
    int64_t outputs = nb_divide_up((int64_t)t->m * t->n, t->threads);
    int64_t registers =
        SPARE_REGISTERS + nb_larger(cost.registers, 3 * accumulators_of(t) / 2 + outputs);
    t->blocks_at_once =
        (int)nb_smaller(nb_smaller(REGISTERS / (registers * t->threads), 1024 / t->threads),
                        (int64_t)(device->shared_limit / t->shared));
    return t->blocks_at_once > 0 && registers < 256;
}

bool nb_fused_parse(const nb_cuda_device *device, const nb_fused_gemm *gemm, const char *spec,
                    nb_fused_tiling *tiling) {
    *tiling = (nb_fused_tiling){.threads = nb_spec_setting(spec, "threads"),
                                .passes = nb_spec_setting(spec, "passes"),
                                .n = nb_spec_setting(spec, "columns"),
                                .patch = {nb_spec_setting(spec, "lanes"),
                                          nb_spec_setting(spec, "patch_rows"),
                                          nb_spec_setting(spec, "patch_columns")}};
    return complete(device, gemm, tiling);
}

static nb_expr item_count(const nb_fused_gemm *gemm, nb_patch patch) {
    return is_depthwise(gemm) ? nb_patch_count(gemm->producer, patch.height, patch.width)
                              : gemm->product.m;
}

nb_expr nb_fused_m_tiles(const nb_fused_gemm *gemm, const nb_fused_tiling *tiling) {
    nb_expr_pool *pool = gemm->producer->pool;
    return nb_expr_div_up(pool, item_count(gemm, tiling->patch),
                          nb_expr_number(pool, tiling->items));
}

typedef struct {
    nb_fused_tiling tiling;
    double cycles;
} estimate;

static double cycles_for(const nb_cuda_device *device, const nb_fused_gemm *gemm, int64_t items,
                         const nb_fused_tiling *t) {
    const double latency = 700, bytes_a_cycle = 40;
    const nb_product *product = &gemm->product;
    nb_item_cost cost = item_cost(gemm, t);
    int64_t blocks = nb_divide_up(items, t->items) * nb_divide_up(product->n, t->n);
    int64_t each = nb_divide_up(blocks, device->base.info.processors);
    /* A block that fits beside the kernel before it has its weights by the time that one ends. */
    bool starts_early = each == 1 && t->blocks_at_once > 1;
    double weights = (double)(t->n * product->k * product->size) / (starts_early ? 4 : 1);
    double moved = weights + (double)(cost.bytes * t->items) / (is_depthwise(gemm) ? 2 : 1) +
                   t->m * t->n * product->size;
    double instructions =
        (double)(cost.instructions * t->passes) + 100 + 6.0 * t->m * t->n / t->threads;
    double busy =
        fmax(moved / bytes_a_cycle, instructions * t->threads / 128) + product_cycles(gemm, t) / 2;
    double alone = latency * (is_depthwise(gemm) ? 1 + t->passes : 2) + 2 * instructions +
                   product_cycles(gemm, t) / 2;
    return busy * (double)each + alone * (double)nb_divide_up(each, t->blocks_at_once);
}

static void empty(estimate *list) {
    for (int i = 0; i < MOST_PROPOSED; i++)
        list[i] = (estimate){.cycles = INFINITY};
}

/* Keeps the list sorted, and short. */
static void admit(estimate *list, estimate next) {
    for (int i = 0; i < MOST_PROPOSED; i++)
        if (next.cycles < list[i].cycles) {
            estimate slower = list[i];
            list[i] = next;
            next = slower;
        }
}

/* The likeliest N for a tile of this M; its cycles are infinite if there is none. */
static estimate best_n(const nb_cuda_device *device, const nb_fused_gemm *gemm, int64_t items,
                       nb_fused_tiling t) {
    estimate best = {t, INFINITY};
    for (t.n = 16; t.n <= MOST_N && t.n - 16 < gemm->product.n; t.n += 16)
        if (complete(device, gemm, &t) && cycles_for(device, gemm, items, &t) < best.cycles)
            best = (estimate){t, cycles_for(device, gemm, items, &t)};
    return best;
}

nb_status nb_fused_propose(const nb_cuda_device *device, const nb_problem *problem,
                           const nb_fused_gemm *gemm, nb_specs *specs) {
    static const int counts[] = {0, 1, 2, 4, 10, MOST_PROPOSED}, threads[] = {128, 256, 384, 512};
    static const nb_patch patches[] = {{8, 1, 1}, {4, 1, 1}, {2, 1, 1}, {4, 2, 1},
                                       {8, 2, 2}, {4, 2, 2}, {2, 2, 2}, {4, 4, 2},
                                       {4, 7, 1}, {2, 7, 1}, {2, 7, 2}, {2, 4, 4}};
    estimate list[MOST_PROPOSED];
    empty(list);
    for (size_t p = 0; p < (is_depthwise(gemm) ? NB_COUNT(patches) : 1); p++) {
        int64_t items = nb_larger(nb_evaluate(problem->opt, item_count(gemm, patches[p])), 1);
        estimate alike[MOST_PROPOSED];
        empty(alike);
        for (size_t i = 0; i < NB_COUNT(threads); i++)
            for (int passes = 1; passes <= MOST_PASSES; passes *= 2)
                admit(alike, best_n(device, gemm, items,
                                    (nb_fused_tiling){threads[i], passes, .patch = patches[p]}));
        /* The model is least sure of what a patch costs, so different ones go before variants. */
        for (int i = 0; i < MOST_PROPOSED; i++)
            admit(list, (estimate){alike[i].tiling, alike[i].cycles * (1 + 0.2 * i)});
    }
    for (int i = 0; i < counts[problem->level] && isfinite(list[i].cycles); i++) {
        const nb_fused_tiling *t = &list[i].tiling;
        nb_label patch = {""};
        if (is_depthwise(gemm))
            nb_label_append(&patch, " lanes=%d patch_rows=%d patch_columns=%d", (int)t->patch.lanes,
                            (int)t->patch.height, (int)t->patch.width);
        NB_TRY(nb_specs_add(specs, "fused_gemm threads=%d passes=%d columns=%d%s", t->threads,
                            t->passes, t->n, patch.text));
    }
    return NB_OK;
}
