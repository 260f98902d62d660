/* Which tilings of gemm.cu are worth timing. A rough model of the GPU ranks them all. */
#include "targets/cuda/kernels/gemm/gemm.h"
#include <math.h>
#include <stdlib.h>

enum { MOST_STAGES = 12, MOST_SPLIT = 8, MOST_ACCUMULATORS = 128, REGISTERS = 64 << 10 };

static const nb_gemm_tiling shapes[] = {
    {16, 32, 1, 1, .warpgroups = false},  {16, 64, 1, 2, .warpgroups = false},
    {16, 128, 1, 4, .warpgroups = false}, {32, 32, 2, 1, .warpgroups = false},
    {32, 64, 2, 2, .warpgroups = false},  {64, 32, 4, 1, .warpgroups = false},
    {64, 64, 4, 2, .warpgroups = false},  {128, 32, 4, 1, .warpgroups = false},
    {128, 64, 4, 2, .warpgroups = false}, {128, 128, 4, 2, .warpgroups = false},
    {64, 32, 4, 1, .warpgroups = true},   {64, 64, 4, 1, .warpgroups = true},
    {64, 64, 4, 2, .warpgroups = true},   {64, 96, 4, 1, .warpgroups = true},
    {64, 128, 4, 2, .warpgroups = true},  {64, 160, 4, 1, .warpgroups = true},
    {64, 192, 4, 2, .warpgroups = true},  {128, 32, 8, 1, .warpgroups = true},
    {128, 64, 8, 1, .warpgroups = true},  {128, 96, 8, 1, .warpgroups = true},
    {128, 128, 8, 1, .warpgroups = true}, {256, 64, 8, 1, .warpgroups = true},
    {128, 256, 8, 1, .warpgroups = true},
};

static int threads_of(const nb_gemm_tiling *t) {
    return 32 * t->warps_m * t->warps_n;
}

/* The slices of 128 bytes along K that one block multiplies. */
static int64_t slices_of(const nb_gemm *gemm, int split) {
    return nb_divide_up(nb_divide_up(gemm->k * gemm->size, 128) +
                            nb_divide_up(gemm->further.k * gemm->size, 128),
                        split);
}

size_t nb_gemm_shared_bytes(const nb_gemm *gemm, const nb_gemm_tiling *t) {
    int64_t stages = nb_smaller(t->stages, slices_of(gemm, t->split));
    return (size_t)(stages * (t->m + t->n) * 128 + (nb_gemm_is_clustered(t) ? t->m * t->n * 4 : 0) +
                    (t->stores_parts ? 0 : t->n / 8 * gemm->staged_words * 4) +
                    (gemm->norm_before ? (3 * t->n + 2 * t->m) * 4 : 0));
}

size_t nb_gemm_part_bytes(const nb_gemm *gemm, nb_gemm_size size, const nb_gemm_tiling *t) {
    return t->stores_parts ? (size_t)(nb_gemm_rows(size) * t->split) *
                                 nb_round_up((size_t)gemm->n, 8) * sizeof(float)
                           : 0;
}

int nb_gemm_blocks_at_once(const nb_gemm_tiling *t) {
    int held = (t->m * t->n + (t->through_registers ? (t->m + t->n) * 32 : 0)) / threads_of(t);
    int registers = held <= 16 ? 80 : held <= 64 ? 128 : 255;
    return (int)nb_smaller(4, REGISTERS / (registers * threads_of(t)));
}

static nb_gemm_tiling on_device(const nb_cuda_device *device, nb_gemm_tiling t) {
    t.through_registers = device->architecture < 80;
    t.stores_parts = t.split > 1 && device->architecture != 90;
    return t;
}

static bool is_possible(const nb_cuda_device *device, const nb_gemm *gemm,
                        const nb_gemm_tiling *t) {
    bool is_listed = false;
    for (size_t i = 0; i < NB_COUNT(shapes); i++)
        is_listed |= shapes[i].m == t->m && shapes[i].n == t->n &&
                     shapes[i].warps_m == t->warps_m && shapes[i].warps_n == t->warps_n &&
                     shapes[i].warpgroups == t->warpgroups;
    if (!is_listed || t->split < 1 || t->split > MOST_SPLIT || t->split & (t->split - 1) ||
        (t->warpgroups && device->architecture != 90) ||
        (t->warpgroups && gemm->type == NB_FLOAT8_E4M3FN && gemm->k > NB_MAX_QUICK_FLOAT8_DEPTH))
        return false;
    int64_t slices = slices_of(gemm, t->split);
    return t->stages >= (slices > 1 && !t->through_registers ? 2 : 1) &&
           t->stages <= (t->through_registers ? 2 : MOST_STAGES) &&
           (t->split - 1) * slices < slices_of(gemm, 1) &&
           nb_gemm_shared_bytes(gemm, t) <= device->shared_limit;
}

nb_label nb_gemm_spec(const nb_gemm_tiling *t) {
    nb_label spec = {""};
    nb_label_append(&spec, "gemm rows=%d columns=%d down=%d across=%d stages=%d split=%d wgmma=%d",
                    t->m, t->n, t->warps_m, t->warps_n, t->stages, t->split, t->warpgroups);
    return spec;
}

bool nb_gemm_parse(const nb_cuda_device *device, const nb_gemm *gemm, const char *spec,
                   nb_gemm_tiling *tiling) {
    *tiling = (nb_gemm_tiling){.m = (int)nb_spec_number(spec, "rows", 0),
                               .n = (int)nb_spec_number(spec, "columns", 0),
                               .warps_m = (int)nb_spec_number(spec, "down", 0),
                               .warps_n = (int)nb_spec_number(spec, "across", 0),
                               .stages = (int)nb_spec_number(spec, "stages", 0),
                               .split = (int)nb_spec_number(spec, "split", 0),
                               .warpgroups = nb_spec_number(spec, "wgmma", 0) != 0};
    *tiling = on_device(device, *tiling);
    return is_possible(device, gemm, tiling);
}

/* ---- The model ---- */

static const double latency = 700, bytes_a_cycle = 40;

/* A further launch, which reads the partial sums. */
static double cycles_of_total(const nb_cuda_device *device, const nb_gemm *gemm, nb_gemm_size size,
                              const nb_gemm_tiling *t) {
    const double launch = device->has_pdl ? 1400 : 2400;
    return launch + latency +
           (double)nb_gemm_part_bytes(gemm, size, t) / bytes_a_cycle / device->base.info.processors;
}

double nb_gemm_cycles(const nb_cuda_device *device, const nb_gemm *gemm, nb_gemm_size size,
                      const nb_gemm_tiling *t) {
    const double exchange = 600, barrier = 40;
    double slices = (double)slices_of(gemm, t->split), area = t->m * t->n;
    int64_t blocks =
        nb_divide_up(size.m, t->m) * nb_divide_up(gemm->n, t->n) * size.batch * t->split;
    int64_t each = nb_divide_up(blocks, device->base.info.processors);
    int64_t resident = nb_smaller(nb_gemm_blocks_at_once(t),
                                  (int64_t)(device->shared_limit / nb_gemm_shared_bytes(gemm, t)));
    double fill = fmin(1, (double)((gemm->k + gemm->further.k) * gemm->size) / 128);
    double loaded = fill * 128 * (double)(nb_smaller(t->m, size.m) + nb_smaller(t->n, gemm->n));
    double products = fill * area / (t->warpgroups ? 64 : t->through_registers ? 8 : 24);
    double decoding = gemm->code_bits ? 3.5 * t->n : 0; /* some 55 instructions for each 16 bytes */
    double busy = slices * decoding + slices * fmax(loaded / bytes_a_cycle, products) +
                  area * (t->split > 1 ? 4 : gemm->size) / bytes_a_cycle;
    double issue = slices * (60 + 160.0 * (t->m + t->n) / threads_of(t));
    /* Through registers, one slice is under way during a block's own products. */
    double waits =
        t->through_registers
            ? latency + (slices - 1) * (fmax(latency - products, 0) + barrier / t->stages)
            : latency * (slices <= t->stages ? 1 : slices / (t->stages - 1));
    double alone = latency + fmax(waits, issue) + (nb_gemm_is_clustered(t) ? exchange : 0) +
                   12 * area / threads_of(t);
    return busy * (double)each + alone * (double)nb_divide_up(each, resident) +
           (t->stores_parts ? cycles_of_total(device, gemm, size, t) : 0);
}

typedef struct {
    nb_gemm_tiling tiling;
    double cycles;
} estimate;

static int faster_first(const void *left, const void *right) {
    const estimate *a = left, *b = right;
    if (a->cycles != b->cycles)
        return a->cycles < b->cycles ? -1 : 1;
    return memcmp(&a->tiling, &b->tiling, offsetof(nb_gemm_tiling, warpgroups));
}

/* The likeliest number of stages for a shape and a split; its cycles are infinite if there is none.
 */
static estimate best_stages(const nb_cuda_device *device, const nb_gemm *gemm, nb_gemm_size size,
                            nb_gemm_tiling t) {
    estimate best = {t, INFINITY};
    for (t.stages = 1; t.stages <= nb_smaller(MOST_STAGES, slices_of(gemm, t.split)); t.stages++) {
        if (!is_possible(device, gemm, &t))
            continue;
        /* With more than half of the shared memory, the next kernel cannot start beside this one.
         */
        bool is_in_the_way =
            !t.through_registers && 2 * nb_gemm_shared_bytes(gemm, &t) > device->shared_limit;
        double cycles = nb_gemm_cycles(device, gemm, size, &t) + (is_in_the_way ? 1000 : 0);
        if (cycles < best.cycles)
            best = (estimate){t, cycles};
    }
    return best;
}

size_t nb_gemm_rank(const nb_cuda_device *device, const nb_gemm *gemm, nb_gemm_size size,
                    nb_gemm_limits limits, nb_gemm_tiling *tilings, size_t most) {
    estimate all[NB_COUNT(shapes) * 4];
    size_t count = 0;
    for (size_t i = 0; i < NB_COUNT(shapes); i++)
        for (nb_gemm_tiling t = shapes[i]; (t.split = t.split ? 2 * t.split : 1) <= MOST_SPLIT;) {
            t = on_device(device, t);
            all[count] = best_stages(device, gemm, size, t);
            /* wgmma of quantized operands is taken only once the tuner has checked it. */
            count += isfinite(all[count].cycles) &&
                     nb_gemm_part_bytes(gemm, size, &t) <= limits.workspace &&
                     (limits.is_checked || !t.warpgroups || gemm->size > 1);
        }
    qsort(all, count, sizeof *all, faster_first);
    count = count < most ? count : most;
    for (size_t i = 0; i < count; i++)
        tilings[i] = all[i].tiling;
    return count;
}

nb_status nb_gemm_propose(const nb_cuda_device *device, const nb_problem *problem,
                          const nb_gemm *gemm, nb_specs *specs) {
    enum { MOST = 48 };
    static const size_t counts[] = {1, 2, 3, 6, 16, MOST};
    nb_gemm_tiling tilings[MOST];
    size_t count = nb_gemm_rank(device, gemm, nb_gemm_usual_size(gemm, problem),
                                (nb_gemm_limits){problem->workspace_limit, problem->level > 0},
                                tilings, counts[problem->level]);
    for (size_t i = 0; i < count; i++)
        NB_TRY(nb_specs_add(specs, "%s", nb_gemm_spec(&tilings[i]).text));
    return NB_OK;
}
