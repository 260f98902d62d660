/* Tactics for excitation.cu: "excitation threads=256". */
#include "targets/cuda/kernels/fused/excitation.h"
#include "targets/cuda/kernels/fused/shortlist.h"

extern const char nb_source_excitation[];

enum { WARP = 32, MOST_THREADS = 512, MOST_WAYS = 32, MOST_LOADS = 16, MOST_HELD_WORDS = 64 };
enum { MOST_UNITS = 16 };

/* A block works alone on each image. Beyond these, kernels that share out the work are faster. */
enum { MOST_IMAGE_BYTES = 192 << 10, MOST_IMAGES = 512 };

static bool find_mean(const nb_step *parts, int count, nb_excitation *e) {
    const nb_view *x = &e->squeeze.step->x;
    const nb_mean *mean = &e->mean;
    e->pools = count > 0;
    e->mean =
        (nb_mean){x->slot, x->slot, x->type, x->type, e->squeeze.m, NB_ONE, NB_ONE, e->squeeze.k};
    return !e->pools ||
           (nb_parts_as_mean(parts, count, &e->mean) && !nb_part_is_kept(&parts[count - 1]) &&
            mean->result_slot == x->slot && mean->result_type == x->type &&
            (mean->input_type == x->type || mean->input_type == NB_FLOAT32) &&
            mean->channels == e->squeeze.k &&
            nb_expr_same(parts->pool, mean->images, e->squeeze.m));
}

bool nb_parts_as_excitation(const nb_step *parts, int count, nb_excitation *e) {
    const nb_step *last = &parts[count - 1];
    return count >= 2 && nb_part_as_product(last - 1, &e->squeeze) &&
           nb_part_as_product(last, &e->excite) && !nb_part_is_kept(last - 1) &&
           nb_part_feeds(last - 1, &e->excite) && e->squeeze.k * e->squeeze.size % 16 == 0 &&
           nb_expr_same(parts->pool, e->squeeze.m, e->excite.m) && find_mean(parts, count - 2, e);
}

static int64_t chunks_of(const nb_excitation *e) {
    return e->squeeze.k * e->squeeze.size / 16;
}

/* The loads of 16 bytes that fetch one chunk of channels: 2 for float32 sums of 16-bit values. */
static int64_t loads_of_chunk(const nb_excitation *e) {
    return (int64_t)nb_type_size(e->mean.input_type) / e->squeeze.size;
}

/* The threads that share the rows of one chunk of channels. */
static int64_t ways_of(const nb_excitation *e, int64_t threads) {
    return e->pools ? nb_smaller(threads / chunks_of(e), MOST_WAYS) : 0;
}

static size_t shared_bytes(const nb_excitation *e, int64_t threads) {
    return (size_t)((e->squeeze.n + 1) * chunks_of(e) * 16 +
                    4 * (ways_of(e, threads) * e->squeeze.k + e->squeeze.n));
}

bool nb_excitation_is_possible(const nb_cuda_device *device, const nb_excitation *e, int threads) {
    int64_t hidden = e->excite.k, words = hidden % 2 ? hidden : hidden * e->excite.size / 4;
    return threads >= WARP && threads <= MOST_THREADS && threads % WARP == 0 &&
           (!e->pools || ways_of(e, threads) > 0) && words <= MOST_HELD_WORDS &&
           hidden <= MOST_UNITS * threads / WARP &&
           nb_divide_up(e->excite.n, threads) <= UINT16_MAX &&
           shared_bytes(e, threads) <= device->shared_limit;
}

int nb_excitation_threads(const nb_cuda_device *device, const nb_problem *problem,
                          const nb_excitation *e, int rank) {
    int64_t inputs = nb_evaluate(problem->opt, e->mean.rows) * chunks_of(e) * loads_of_chunk(e);
    if (nb_evaluate(problem->opt, e->squeeze.m) > MOST_IMAGES || inputs * 16 > MOST_IMAGE_BYTES)
        return 0;
    /* Small blocks suit a problem that gives few threads anything to load. */
    for (int i = 0; i < 3; i++) {
        int threads = inputs + e->squeeze.n * chunks_of(e) > 1024 ? MOST_THREADS >> i : 128 << i;
        if (nb_excitation_is_possible(device, e, threads) && rank-- == 0)
            return threads;
    }
    return 0;
}

nb_status nb_excitation_call(nb_cuda_device *device, const nb_problem *problem,
                             const nb_excitation *e, int threads, nb_kernel_call *call) {
    nb_kernel_source source = nb_flat_source_begin(problem->step, call);
    nb_part_define(&source, "squeeze", e->squeeze.step,
                   (nb_epilogue_form){.lanes = 1, .stays_on_chip = true});
    nb_part_define(&source, "excite", e->excite.step, (nb_epilogue_form){.lanes = 1});
    int64_t ways = ways_of(e, threads), slices = nb_divide_up(e->excite.n, threads);
    int64_t loads =
        ways ? nb_larger(nb_divide_up(nb_evaluate(problem->opt, e->mean.rows), ways), 1) : 1;
    int64_t rounds = nb_divide_up(loads * loads_of_chunk(e), MOST_LOADS);
    nb_source_constant(&source, "THREADS", threads);
    nb_source_constant(&source, "IN_CHANNELS", e->squeeze.k);
    nb_source_constant(&source, "HIDDEN", e->squeeze.n);
    nb_source_constant(&source, "OUT_CHANNELS", e->excite.n);
    nb_source_constant(&source, "BLOCK_CHANNELS", nb_divide_up(e->excite.n, slices));
    nb_source_define_view(&source, "INPUT",
                          &(nb_view){.slot = e->mean.input_slot, .type = e->mean.input_type});
    nb_source_define_size(&source, "ROWS", e->mean.rows);
    nb_source_define_size(&source, "PIXELS", e->mean.pixels);
    nb_source_constant(&source, "WAYS", ways);
    nb_source_constant(&source, "LOADS", nb_divide_up(loads, rounds));
    nb_text_append(&source.text, "%s", nb_source_excitation);
    call->threads = (unsigned)threads;
    call->grid[0] = e->squeeze.m;
    call->grid[1] = nb_expr_number(source.pool, slices);
    return nb_source_end(&source, device, "excitation", shared_bytes(e, threads));
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_excitation e;
    if (!nb_parts_as_excitation(problem->step->parts, problem->step->part_count, &e))
        return NB_OK;
    for (int rank = 0; rank < nb_smaller(problem->level, problem->level > 3 ? 3 : 2); rank++) {
        int threads = nb_excitation_threads(device, problem, &e, rank);
        if (threads)
            NB_TRY(nb_specs_add(specs, "excitation threads=%d", threads));
    }
    return NB_OK;
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    int threads = nb_spec_setting(spec, "threads");
    nb_excitation e;
    return nb_parts_as_excitation(problem->step->parts, problem->step->part_count, &e) &&
                   nb_excitation_is_possible(device, &e, threads)
               ? nb_excitation_call(device, problem, &e, threads, call)
               : NB_DECLINE(spec);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_excitation_family = {"excitation", propose, make, NULL};
