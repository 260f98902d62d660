/* Tactics for excitation.cu: "excitation threads=256". */
#include "targets/cuda/kernels/fused/chain_parts.h"

extern const char nb_source_excitation[], nb_source_product_operands[];

enum { WARP = 32, MOST_THREADS = 512, MOST_WAYS = 32, MOST_LOADS = 16, MOST_HELD_WORDS = 64 };
enum { MOST_UNITS = 16 };

/* A block works alone on each image. Beyond these, kernels that share out the work are faster. */
enum { MOST_IMAGE_BYTES = 192 << 10, MOST_IMAGES = 512 };

typedef struct {
    nb_product squeeze, excite;
    const nb_instruction *image; /* the load that is pooled, or NULL */
    nb_expr pixels;
} excitation;

/* Whether the region is the mean over the pixels of a channels-last tensor. */
static bool find_pool(const nb_step *step, excitation *e) {
    const nb_region *region = &step->region;
    const nb_instruction *all = region->instructions.items, *mean = &all[region->stores[0].value];
    nb_expr_pool *pool = step->pool;
    if (step->kind != NB_STEP_REGION || region->axis_count != region->outer_count + 1 ||
        mean->kind != NB_APPLY || mean->code != NB_DIV)
        return false;
    const nb_instruction *sum = &all[mean->operands[0]], *count = &all[mean->operands[1]];
    nb_expr channels = nb_extent_from_last(region, 1);
    e->image = &all[sum->operands[0]];
    e->pixels = nb_extent_from_last(region, 0);
    bool counts_pixels = count->kind == NB_POSITION
                             ? nb_expr_same(pool, count->index, e->pixels)
                             : count->kind == NB_LITERAL && nb_expr_is_number(pool, e->pixels) &&
                                   count->literal.real == (double)nb_expr_low(pool, e->pixels);
    return counts_pixels && count->type == NB_FLOAT32 && sum->kind == NB_ACCUMULATE &&
           sum->code == NB_ADD && e->image->kind == NB_LOAD && e->image->guard == NB_ONE &&
           e->image->type == e->squeeze.step->x.type && region->stores[0].type == e->image->type &&
           region->stores[0].slot == e->squeeze.step->x.slot &&
           nb_fixed_extent(step, channels) == e->squeeze.k &&
           nb_expr_same(pool, nb_extent_from_last(region, 2), e->squeeze.m) &&
           nb_index_is(region, region->stores[0].index, (nb_expr[]){NB_ZERO, NB_ONE, channels}) &&
           nb_index_is(region, e->image->index,
                       (nb_expr[]){channels, NB_ONE, nb_expr_mul(pool, e->pixels, channels)});
}

static bool as_excitation(const nb_step *chain, excitation *e) {
    const nb_step *last = &chain->parts[chain->part_count - 1];
    *e = (excitation){.pixels = NB_ONE};
    for (const nb_step *part = chain->parts; part < last; part++)
        if (nb_part_is_kept(part))
            return false;
    return chain->part_count <= 3 && nb_chain_is_straight(chain) &&
           nb_part_as_product(last - 1, &e->squeeze) && nb_part_as_product(last, &e->excite) &&
           nb_part_feeds(last - 1, &e->excite) && e->squeeze.k * e->squeeze.size % 16 == 0 &&
           nb_expr_same(chain->pool, e->squeeze.m, e->excite.m) &&
           (chain->part_count == 2 || find_pool(chain->parts, e));
}

static int64_t chunks_of(const excitation *e) {
    return e->squeeze.k * e->squeeze.size / 16;
}

/* The threads that share the pixels of one chunk of channels. */
static int64_t ways_of(const excitation *e, int64_t threads) {
    return e->image ? nb_smaller(threads / chunks_of(e), MOST_WAYS) : 0;
}

static size_t shared_bytes(const excitation *e, int64_t threads) {
    return (size_t)((e->squeeze.n + 1) * chunks_of(e) * 16 +
                    4 * (ways_of(e, threads) * e->squeeze.k + e->squeeze.n));
}

static bool is_possible(const nb_cuda_device *device, const excitation *e, int64_t threads) {
    int64_t hidden = e->excite.k, words = hidden % 2 ? hidden : hidden * e->excite.size / 4;
    return threads >= WARP && threads <= MOST_THREADS && threads % WARP == 0 &&
           (!e->image || ways_of(e, threads) > 0) && words <= MOST_HELD_WORDS &&
           hidden <= MOST_UNITS * threads / WARP &&
           nb_divide_up(e->excite.n, threads) <= UINT16_MAX && device->architecture >= 80 &&
           shared_bytes(e, threads) <= device->shared_limit;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    excitation e;
    if (!as_excitation(problem->step, &e) || nb_evaluate(problem->opt, e.squeeze.m) > MOST_IMAGES ||
        nb_evaluate(problem->opt, e.pixels) * chunks_of(&e) * 16 > MOST_IMAGE_BYTES)
        return NB_OK;
    /* Small blocks suit a problem that gives few threads anything to load. */
    int64_t loads = (nb_evaluate(problem->opt, e.pixels) + e.squeeze.n) * chunks_of(&e);
    int room = (int)nb_smaller(problem->level, problem->level > 3 ? 3 : 2);
    for (int i = 0; i < 3 && room; i++) {
        int threads = loads > 1024 ? MOST_THREADS >> i : 128 << i;
        if (!is_possible(device, &e, threads))
            continue;
        NB_TRY(nb_specs_add(specs, "excitation threads=%d", threads));
        room--;
    }
    return NB_OK;
}

static void define_product(nb_kernel_source *source, const char *name, const nb_product *product,
                           bool stays_on_chip) {
    nb_source_open_namespace(source, name);
    nb_source_define_factors(source, product->step);
    nb_source_define_epilogue(source, product->step,
                              (nb_epilogue_form){.lanes = 1, .stays_on_chip = stays_on_chip});
    nb_text_append(&source->text, "%s", nb_source_product_operands);
    nb_source_close_namespace(source);
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    int64_t threads = nb_spec_number(spec, "threads", 0);
    excitation e;
    if (!as_excitation(problem->step, &e) || !is_possible(device, &e, threads))
        return NB_DECLINE(spec);
    nb_kernel_source source = nb_flat_source_begin(problem->step, call);
    define_product(&source, "squeeze", &e.squeeze, true);
    define_product(&source, "excite", &e.excite, false);
    int64_t ways = ways_of(&e, threads), slices = nb_divide_up(e.excite.n, threads);
    int64_t loads =
        ways ? nb_larger(nb_divide_up(nb_evaluate(problem->opt, e.pixels), ways), 1) : 1;
    nb_source_constant(&source, "THREADS", threads);
    nb_source_constant(&source, "IN_CHANNELS", e.squeeze.k);
    nb_source_constant(&source, "HIDDEN", e.squeeze.n);
    nb_source_constant(&source, "OUT_CHANNELS", e.excite.n);
    nb_source_constant(&source, "BLOCK_CHANNELS", nb_divide_up(e.excite.n, slices));
    nb_source_constant(&source, "INPUT_SLOT", e.image ? e.image->slot : e.squeeze.step->x.slot);
    nb_source_define_size(&source, "PIXELS", e.pixels);
    nb_source_constant(&source, "WAYS", ways);
    nb_source_constant(&source, "LOADS", nb_divide_up(loads, nb_divide_up(loads, MOST_LOADS)));
    nb_text_append(&source.text, "%s", nb_source_excitation);
    call->threads = (unsigned)threads;
    call->grid[0] = e.squeeze.m;
    call->grid[1] = nb_expr_number(source.pool, slices);
    return nb_source_end(&source, device, "excitation", shared_bytes(&e, threads));
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_excitation_family = {"excitation", propose, make, NULL};
