/* Which tilings of bottleneck.cu are worth timing. A rough model of the GPU ranks them.
 *
 * A large tile computes little of its halo twice, and fetches the weights for many pixels. Where
 * that leaves too few blocks, as at 7 by 7, a cluster shares out the channels, which repeats
 * nothing but the loading of the inputs. */
#include "targets/cuda/kernels/fused/bottleneck.h"
#include "targets/cuda/kernels/fused/shortlist.h"

enum { WARP = 32, GROUP = 32, MOST_THREADS = 512, MOST_TILE = 32, MOST_PATCH_PIXELS = 16 };
enum { MOST_GROUPS = 8, MOST_SPLIT = 8, MOST_ROUNDS = 32 };
enum { MOST_ACCUMULATORS = 80, REGISTERS = 64 << 10, SPARE_REGISTERS = 44 };

typedef nb_bottleneck_tiling tiling;

/* The sizes that bottleneck_tile.cuh derives. Blocks are 16 pixels or channels. */
typedef struct {
    int64_t taps, pixels, span, patch_pixels, patch_span, ways;
    int64_t slice, slices, turns;
    int64_t in_blocks, tile_blocks, out_blocks, in_steps, slice_steps;
} sizes;

static int span_of(const nb_bottleneck *b, int axis, int outputs) {
    return (outputs - 1) * b->stride[axis] + (b->filter[axis] - 1) * b->dilation[axis] + 1;
}

static int64_t span_pixels(const nb_bottleneck *b, const int outputs[2]) {
    return (int64_t)span_of(b, 0, outputs[0]) * span_of(b, 1, outputs[1]);
}

static sizes sizes_of(const nb_bottleneck *b, const tiling *t) {
    sizes s = {.taps = (int64_t)b->filter[0] * b->filter[1],
               .pixels = (int64_t)t->tile[0] * t->tile[1],
               .span = span_pixels(b, t->tile),
               .patch_pixels = (int64_t)t->patch[0] * t->patch[1],
               .patch_span = span_pixels(b, t->patch),
               .ways = t->threads / WARP / t->groups,
               .slice = (int64_t)GROUP * t->groups,
               .in_blocks = nb_divide_up((int64_t)t->inside[0] * t->inside[1], 16),
               .out_blocks = nb_divide_up(b->projection.n, 16),
               .in_steps = nb_divide_up(b->expansion.k * b->expansion.size, 32)};
    s.slices = nb_divide_up(b->expansion.n, s.slice);
    s.turns = nb_divide_up(s.slices, t->split);
    s.tile_blocks = nb_divide_up(s.pixels, 16);
    s.slice_steps = s.slice * b->expansion.size / 32;
    return s;
}

/* ---- What is possible ---- */

/* The two halves of a warp convolve neighbouring patches. Their 64 bytes each have to lie in
 * different banks. */
static void lay_out_expansion(const nb_bottleneck *b, tiling *t) {
    int distance = t->patch[1] * b->stride[1] | 4;
    t->apart = b->expansion.size == 2 ? distance & -distance : 1;
    t->wide_pitch = b->expansion.size == 2 ? 64 + 64 / t->apart % 64 : 128 + 16;
}

static size_t shared_bytes(const nb_bottleneck *b, const tiling *t, const sizes *s) {
    int64_t in_rows = 16 * s->in_blocks + t->stages * s->slice;
    int64_t slice_rows = 16 * (s->tile_blocks + t->stages * s->out_blocks);
    int64_t filters = (t->stages + (t->stages < s->turns)) * s->slice * s->taps * b->expansion.size;
    int64_t partial_sums = t->split * nb_divide_up(s->pixels, t->split) * 64 * (s->out_blocks | 1);
    return (size_t)nb_larger(in_rows * (32 * s->in_steps + 16) +
                                 slice_rows * (32 * s->slice_steps + 16) + filters +
                                 t->groups * s->span * t->wide_pitch + 32 * s->in_blocks,
                             partial_sums);
}

static int64_t own_m(const tiling *t, const sizes *s) {
    return nb_divide_up(s->tile_blocks, t->warps_m);
}

static int64_t own_n(const tiling *t, const sizes *s) {
    return nb_divide_up(s->out_blocks, t->warps_n);
}

/* Gives each warp the fewest products and loads. */
static void arrange_warps(tiling *best, const sizes *s) {
    tiling t = *best;
    int64_t least = INT64_MAX;
    for (t.warps_m = 1; t.warps_m <= nb_smaller(t.threads / WARP, s->tile_blocks); t.warps_m++) {
        t.warps_n = t.threads / WARP / t.warps_m;
        int64_t m = own_m(&t, s), n = own_n(&t, s), cost = 2 * m * n + m + n;
        if (cost < least) {
            least = cost;
            *best = t;
        }
    }
}

/* The projection's sums, and what the most demanding phase needs beside them. */
static int64_t registers_of(const nb_bottleneck *b, const tiling *t, const sizes *s) {
    int64_t expanding = 24 * t->expand_blocks + 16, projecting = 8 * own_m(t, s) + 8;
    int64_t convolving = 2 * (s->taps + s->patch_pixels + span_of(b, 1, t->patch[1]));
    return SPARE_REGISTERS + 8 * own_m(t, s) * own_n(t, s) +
           nb_larger(nb_larger(expanding, projecting), convolving);
}

static bool is_in_range(const nb_cuda_device *device, const tiling *t) {
    bool ok = t->groups >= 1 && t->groups <= MOST_GROUPS && t->threads >= WARP &&
              t->threads <= MOST_THREADS && t->threads % (WARP * t->groups) == 0 &&
              t->stages >= 1 && t->split >= 1 &&
              t->split <= (device->architecture == 90 ? MOST_SPLIT : 1) &&
              t->patch[0] * t->patch[1] <= MOST_PATCH_PIXELS;
    for (int axis = 0; axis < 2; axis++)
        ok = ok && t->patch[axis] >= 1 && t->tile[axis] >= 1 && t->tile[axis] <= MOST_TILE &&
             t->tile[axis] % t->patch[axis] == 0;
    return ok;
}

/* Works out what follows from a spec's settings. False if that is impossible. */
static bool complete(const nb_cuda_device *device, const nb_bottleneck *b, tiling *t, sizes *s) {
    if (!is_in_range(device, t))
        return false;
    for (int axis = 0; axis < 2; axis++)
        t->inside[axis] = (int)nb_smaller(span_of(b, axis, t->tile[axis]), b->most_input[axis]);
    *s = sizes_of(b, t);
    t->stages = (int)nb_smaller(t->stages, s->turns);
    t->expand_blocks = s->in_blocks > s->ways ? 2 : 1;
    lay_out_expansion(b, t);
    t->shared = shared_bytes(b, t, s);
    int64_t at_once = t->threads / (b->projection.n / nb_product_store_width(&b->projection));
    if (t->split > s->slices || t->shared > device->shared_limit ||
        nb_divide_up(s->pixels, t->split) > MOST_ROUNDS * at_once)
        return false;
    arrange_warps(t, s);
    /* Each of four schedulers has a quarter of the registers, and a block reserves 1 KiB. */
    int64_t registers = (int64_t)nb_round_up((size_t)registers_of(b, t, s), 8);
    int64_t warps = REGISTERS / 4 / (WARP * registers) * 4;
    t->blocks_at_once =
        (int)nb_smaller(nb_smaller(warps, 32) * WARP / t->threads,
                        (int64_t)((device->shared_limit + 1024) / (t->shared + 1024)));
    return t->blocks_at_once > 0 && registers < 256 &&
           8 * own_m(t, s) * own_n(t, s) <= MOST_ACCUMULATORS;
}

bool nb_bottleneck_parse(const nb_cuda_device *device, const nb_bottleneck *b, const char *spec,
                         tiling *t) {
    sizes s;
    *t = (tiling){
        .threads = nb_spec_setting(spec, "threads"),
        .tile = {nb_spec_setting(spec, "rows"), nb_spec_setting(spec, "columns")},
        .patch = {nb_spec_setting(spec, "patch_rows"), nb_spec_setting(spec, "patch_columns")},
        .groups = nb_spec_setting(spec, "groups"),
        .stages = nb_spec_setting(spec, "stages"),
        .split = nb_spec_setting(spec, "split")};
    return complete(device, b, t, &s);
}

/* ---- What is fast ---- */

/* Of a block. An instruction is a warp's, and shared memory passes 128 bytes a cycle. */
typedef struct {
    double instructions, shared_cycles, products;
    double path; /* the cycles from start to end, were the block alone */
} work;

/* Adds items that the warps take in `rounds`. Alone, a warp issues every other cycle or so. */
static void add_items(work *total, int64_t items, int64_t rounds, work each) {
    total->instructions += (double)items * each.instructions;
    total->shared_cycles += (double)items * each.shared_cycles;
    total->products += (double)items * each.products;
    total->path += (double)rounds * (each.path + 2 * each.instructions);
}

/* One of m by n blocks. */
static work product_work(const nb_bottleneck *b, int64_t m, int64_t n, int64_t steps) {
    double loads = (double)((m + n) * steps), products = (double)(2 * m * n * steps);
    return (work){products + loads * (b->expansion.size == 4 ? 9 : 1) + 10, 4 * loads, products,
                  60 + 25 * (double)steps};
}

static int64_t epilogue_length(const nb_step *step) {
    return nb_larger((int64_t)step->epilogue.instructions.count - 4, 0) + 1;
}

static int64_t weight_bytes(const nb_bottleneck *b, const sizes *s) {
    return s->slice * (b->expansion.k + s->taps + b->projection.n) * b->expansion.size;
}

static work work_of_turn(const nb_bottleneck *b, const tiling *t, const sizes *s) {
    int64_t warps = t->threads / WARP, size = b->expansion.size;
    int64_t runs = nb_divide_up(s->in_blocks, t->expand_blocks);
    int64_t pairs = nb_divide_up(s->pixels / s->patch_pixels, 2);
    int64_t copies = nb_divide_up(weight_bytes(b, s), 16 * (int64_t)t->threads);
    work total = {.path = 80}, expanding = product_work(b, t->expand_blocks, 2, s->in_steps);
    expanding.instructions +=
        (double)(t->expand_blocks * (16 * epilogue_length(b->expansion.step) + 12));
    expanding.shared_cycles += (double)(t->expand_blocks * 4 * size);
    add_items(&total, runs * t->groups, nb_divide_up(runs, s->ways), expanding);
    add_items(
        &total, warps, 1,
        (work){(double)(40 + 3 * s->taps + 14 * copies), (double)(s->taps + 4 * copies), 0, 0});
    int64_t arithmetic = s->patch_pixels * 2 * (s->taps + epilogue_length(b->depthwise));
    add_items(&total, pairs * t->groups, nb_divide_up(pairs, s->ways),
              (work){(double)(arithmetic + 3 * s->patch_span + 15),
                     (double)((s->patch_span + 2 * s->patch_pixels) * size) / 2, 0, 40});
    add_items(&total,
              nb_divide_up(s->tile_blocks, own_m(t, s)) * nb_divide_up(s->out_blocks, own_n(t, s)),
              1, product_work(b, own_m(t, s), own_n(t, s), s->slice_steps));
    return total;
}

static double cycles_for(const nb_cuda_device *device, const nb_bottleneck *b, int64_t tiles,
                         const tiling *t, const sizes *s) {
    const double latency = 700, bytes_a_cycle = 40, cluster_barrier = 300;
    /* Clusters do not fit the groups of multiprocessors evenly. */
    int64_t processors = device->base.info.processors * (t->split > 2 ? 10 : 11) / 11;
    int64_t each = nb_divide_up(tiles * t->split, nb_larger(processors, 1));
    work turn = work_of_turn(b, t, s), total = {.path = 2 * latency};
    double turns = (double)s->turns;
    add_items(&total, s->turns, 0, turn);
    total.path += turns * (turn.path + (t->stages == 1 && s->turns > 1 ? latency / 2 : 0)) +
                  (t->split > 1 ? 2 * cluster_barrier : 0);
    double inputs = (double)(s->in_blocks * s->in_steps * 512);
    double outputs = (double)(s->pixels * b->projection.n);
    add_items(
        &total, t->threads / WARP, 1,
        (work){.instructions = 150 + (inputs + outputs * (3 + 10.0 / t->split)) / t->threads});

    /* A block that fits beside the kernel before it has its first weights when that one ends. */
    double early = each == 1 && t->blocks_at_once > 1 ? 0.75 * t->stages : 0;
    double first = ((t->stages - early) * (double)weight_bytes(b, s) + inputs) / bytes_a_cycle;
    double later = (turns - t->stages) * (double)weight_bytes(b, s) / bytes_a_cycle;
    double last = outputs * (t->split > 1 ? 4 : b->projection.size) / bytes_a_cycle;
    double busy = fmax(fmax(total.instructions / 4, total.shared_cycles),
                       fmax(1.5 * total.products, first + later + last));
    double alone = first + fmax(total.path, later) + last;
    return hypot(busy * (double)each, alone * (double)nb_divide_up(each, t->blocks_at_once));
}

typedef struct {
    tiling tiling;
    double cycles;
} estimate;

static void try_slices(const nb_cuda_device *device, const nb_bottleneck *b, int64_t tiles,
                       tiling base, estimate *best) {
    static const int stages[] = {1, 2, 8};
    for (base.groups = 1; base.groups <= 4; base.groups++)
        for (size_t i = 0; i < NB_COUNT(stages); i++) {
            tiling t = base;
            sizes s;
            t.stages = stages[i];
            if (!complete(device, b, &t, &s))
                break;
            double cycles = cycles_for(device, b, tiles, &t, &s);
            if (cycles < best->cycles)
                *best = (estimate){t, cycles};
        }
}

/* The likeliest with this tile and split. Its cycles are infinite if there is none. */
static estimate best_of_tile(const nb_cuda_device *device, const nb_bottleneck *b, int64_t tiles,
                             tiling t) {
    static const int patches[][2] = {{7, 2}, {7, 1}, {4, 2}, {4, 1}, {2, 2}, {2, 1}, {1, 1}};
    estimate best = {t, INFINITY};
    for (size_t i = 0; i < NB_COUNT(patches); i++) {
        memcpy(t.patch, patches[i], sizeof t.patch);
        for (t.threads = 128; t.threads <= MOST_THREADS; t.threads += 128)
            try_slices(device, b, tiles, t, &best);
    }
    return best;
}

nb_status nb_bottleneck_propose(const nb_cuda_device *device, const nb_problem *problem,
                                const nb_bottleneck *b, nb_specs *specs) {
    static const int tiles[][2] = {{2, 4}, {2, 7},  {4, 4},  {4, 7},  {4, 8},   {7, 7},  {4, 14},
                                   {8, 8}, {7, 14}, {8, 14}, {8, 16}, {14, 14}, {7, 28}, {16, 16}};
    nb_dims result = nb_shape_evaluate(problem->opt, &b->depthwise->shape);
    nb_shortlist list = {0};
    for (size_t i = 0; i < NB_COUNT(tiles); i++) {
        int64_t count = result.d[0] * nb_divide_up(result.d[2], tiles[i][0]) *
                        nb_divide_up(result.d[3], tiles[i][1]);
        /* With blocks for all multiprocessors, a split only adds work. */
        for (int split = 1; split == 1 || (split <= MOST_SPLIT &&
                                           count * split <= 2 * device->base.info.processors);
             split++) {
            estimate best = best_of_tile(
                device, b, count, (tiling){.tile = {tiles[i][0], tiles[i][1]}, .split = split});
            const tiling *t = &best.tiling;
            nb_shortlist_add(&list, best.cycles,
                             "bottleneck threads=%d rows=%d columns=%d patch_rows=%d "
                             "patch_columns=%d groups=%d stages=%d split=%d",
                             t->threads, t->tile[0], t->tile[1], t->patch[0], t->patch[1],
                             t->groups, t->stages, t->split);
        }
    }
    return nb_shortlist_propose(&list, problem->level, specs);
}
