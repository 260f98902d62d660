/* Each chore is a region, which the target runs like any other. */
#include "tuning/chores.h"
#include "base/small_types.h"
#include <math.h>

enum { CHUNKS = 512 };
enum { COUNT_SYMBOL, SEED_SYMBOL, CENTRE_SYMBOL, DIVISOR_SYMBOL, COARSE_SYMBOL, SYMBOL_COUNT };

static const nb_type element_types[NB_CHORE_TYPE_COUNT] = {
    NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16, NB_FLOAT64, NB_INT8, NB_FLOAT8_E4M3FN};

/* ---- The regions ---- */

static int with_bits(nb_region *region, nb_opcode code, int value, int64_t bits) {
    int literal = nb_region_literal(region, NB_UINT32, (nb_scalar){.integer = bits});
    return nb_region_apply(region, code, NB_UINT32, value, literal, 0);
}

static nb_type real_type(nb_type type) {
    return nb_type_size(type) > 1 ? nb_compute_type(type) : NB_FLOAT32;
}

/* From a real value to an element of `type`, or back. */
static int convert(nb_region *region, nb_type type, bool to_element, int value) {
    if (nb_type_size(type) > 1)
        return value;
    nb_opcode code = type == NB_INT8 ? (to_element ? NB_QUANTIZE : NB_DEQUANTIZE)
                                     : (to_element ? NB_QUANTIZE_E4M3 : NB_DEQUANTIZE_E4M3);
    int scale = nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = nb_chore_scale(type)});
    return nb_region_apply(region, code, nb_opcode_result(code, NB_FLOAT32), value, scale,
                           nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = 0}));
}

/* Between -1 and 1, from a hash of the position. */
static int random_value(nb_region *region, nb_expr position, nb_type type) {
    int hash = nb_region_position(region, NB_UINT32, position);
    for (int round = 0; round < 2; round++) {
        hash = with_bits(region, NB_MUL, hash, 0x9E3779B1);
        hash = nb_region_apply(region, NB_XOR, NB_UINT32, hash,
                               with_bits(region, NB_SHIFT_RIGHT, hash, 15), 0);
    }
    int value = nb_region_apply(region, NB_CAST, type,
                                nb_region_apply(region, NB_CAST, NB_INT32, hash, 0, 0), 0, 0);
    return nb_region_apply(region, NB_MUL, type, value,
                           nb_region_literal(region, type, (nb_scalar){.real = 0x1p-31}), 0);
}

static int symbol_as(nb_region *region, nb_type type, int symbol) {
    int value = nb_region_position(region, NB_INT32, nb_expr_symbol(region->pool, symbol));
    return nb_region_apply(region, NB_CAST, type, value, 0, 0);
}

static void describe_randomizing(nb_region *region, nb_type type, nb_expr count) {
    nb_expr_pool *pool = region->pool;
    nb_type real = real_type(type);
    nb_expr at = nb_region_add_axis(region, count, false);
    int value =
        random_value(region, nb_expr_add(pool, at, nb_expr_symbol(pool, SEED_SYMBOL)), real);
    int thirds = nb_region_apply(region, NB_MUL, real, value,
                                 nb_region_literal(region, real, (nb_scalar){.real = 1.49}), 0);
    value =
        nb_region_apply(region, NB_SELECT, real,
                        nb_region_position(region, NB_BOOL, nb_expr_symbol(pool, COARSE_SYMBOL)),
                        nb_region_apply(region, NB_ROUND, real, thirds, 0, 0), value);
    value = nb_region_apply(region, NB_ADD, real, value, symbol_as(region, real, CENTRE_SYMBOL), 0);
    value =
        nb_region_apply(region, NB_DIV, real, value, symbol_as(region, real, DIVISOR_SYMBOL), 0);
    nb_region_store(region, convert(region, type, true, value), nb_storage_type(type), 0, at);
}

static int number(nb_region *region, nb_type type, double value) {
    return nb_region_literal(region, type, (nb_scalar){.real = value});
}

static int magnitude_of(nb_region *region, nb_type type, int value) {
    return nb_region_apply(region, NB_ABS, type, value, 0, 0);
}

static int if_finite(nb_region *region, nb_type type, int tested, int then, int otherwise) {
    int is_finite = nb_region_apply(region, NB_LESS, NB_BOOL, magnitude_of(region, type, tested),
                                    number(region, type, INFINITY), 0);
    return nb_region_apply(region, NB_SELECT, type, is_finite, then, otherwise);
}

static int difference_of(nb_region *region, nb_type type, int got, int wanted) {
    nb_type real = real_type(type);
    int distance =
        magnitude_of(region, real, nb_region_apply(region, NB_SUB, real, got, wanted, 0));
    if (type == NB_FLOAT8_E4M3FN) { /* three bits of fraction */
        int step = nb_region_apply(region, NB_MUL, real, magnitude_of(region, real, wanted),
                                   number(region, real, 0x1p-3), 0);
        distance = nb_region_apply(region, NB_SUB, real, distance, step, 0);
    }
    int mismatch =
        if_finite(region, real, got, number(region, real, INFINITY), number(region, real, 0));
    return if_finite(region, real, wanted, distance, mismatch);
}

/* For each chunk of slots 1 and 2: the first member of an nb_comparison, then the second. */
static void describe_comparison(nb_region *region, nb_type type, nb_expr count) {
    nb_expr_pool *pool = region->pool;
    nb_type real = real_type(type);
    nb_expr chunks = nb_expr_number(pool, CHUNKS), length = nb_expr_div_up(pool, count, chunks);
    nb_expr which = nb_region_add_axis(region, nb_expr_number(pool, 2), false);
    nb_expr chunk = nb_region_add_axis(region, chunks, false);
    nb_expr at = nb_expr_add(pool, nb_expr_mul(pool, chunk, length),
                             nb_region_add_axis(region, length, true));
    nb_expr inside = nb_expr_less(pool, at, count);
    int got =
        convert(region, type, false, nb_region_load(region, nb_storage_type(type), 1, at, inside));
    int wanted =
        convert(region, type, false, nb_region_load(region, nb_storage_type(type), 2, at, inside));
    int none = number(region, real, -1);
    int value =
        nb_region_apply(region, NB_SELECT, real, nb_region_position(region, NB_BOOL, which),
                        if_finite(region, real, wanted, magnitude_of(region, real, wanted), none),
                        difference_of(region, type, got, wanted));
    value = nb_region_apply(region, NB_SELECT, real, nb_region_position(region, NB_BOOL, inside),
                            value, none);
    value = nb_region_apply(region, NB_CAST, NB_FLOAT32,
                            nb_region_accumulate(region, NB_MAX, real, value), 0, 0);
    nb_region_store(region, value, NB_FLOAT32, 0,
                    nb_expr_add(pool, nb_expr_mul(pool, which, chunks), chunk));
}

/* ---- Running them ---- */

static nb_status make_kernel(nb_chores *chores, nb_chore chore, nb_type type,
                             struct nb_chore_kernel *made) {
    nb_expr_pool *pool = &chores->pool;
    bool compares = chore == NB_CHORE_COMPARE;
    nb_step_release(&made->step); /* of an attempt that failed */
    made->step = (nb_step){.pool = pool, .operand_count = compares ? 3 : 1, .region.pool = pool};
    (compares ? describe_comparison : describe_randomizing)(&made->step.region, type,
                                                            nb_expr_symbol(pool, COUNT_SYMBOL));
    NB_TRY(nb_region_finish(&made->step.region));
    const nb_backend *backend = chores->device->backend;
    NB_TRY(backend->make_tactic(chores->device,
                                &(nb_problem){.step = &made->step, .opt = &chores->typical},
                                NB_GENERATED, &made->tactic));
    nb_status status = backend->ready_tactics(chores->device, &made->tactic, 1, NULL);
    if (status != NB_OK) {
        nb_tactic_destroy(made->tactic);
        made->tactic = NULL;
    }
    return status;
}

static size_t index_of(nb_type type) {
    size_t index = 0;
    while (index < NB_COUNT(element_types) && element_types[index] != type)
        index++;
    return index;
}

static nb_status run(nb_chores *chores, nb_chore chore, nb_type type,
                     const int64_t symbols[SYMBOL_COUNT], void *const *slots) {
    size_t index = index_of(type);
    if (index == NB_COUNT(element_types))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the tuner cannot compare values of %s",
                       nb_type_name(type));
    struct nb_chore_kernel *kernel = &chores->kernels[chore][index];
    if (!kernel->tactic)
        NB_TRY(make_kernel(chores, chore, element_types[index], kernel));
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &chores->pool, symbols));
    nb_launch launch = {.sizes = &sizes, .slots = slots, .stream = nb_chores_stream(chores)};
    nb_status status = kernel->tactic->methods->launch(kernel->tactic, &launch);
    nb_sizes_release(&sizes);
    return status;
}

nb_status nb_chores_randomize(nb_chores *chores, void *memory, nb_type type, int64_t count,
                              int64_t seed, nb_spread spread) {
    if (index_of(type) == NB_COUNT(element_types)) /* an index or a flag */
        return chores->device->backend->fill(
            memory, type == NB_BOOL, (size_t)count * nb_type_size(type), nb_chores_stream(chores));
    return run(chores, NB_CHORE_RANDOMIZE, type,
               (int64_t[]){count, seed, spread.centre, spread.divisor, spread.is_coarse}, &memory);
}

nb_status nb_chores_compare(nb_chores *chores, void *got, void *wanted, nb_type type, int64_t count,
                            nb_comparison *found) {
    float summary[2][CHUNKS];
    NB_TRY(nb_chores_reserve(chores, &chores->summary, sizeof summary));
    NB_TRY(run(chores, NB_CHORE_COMPARE, type, (int64_t[]){count, 0, 0, 1, 0},
               (void *[]){chores->summary.address, got, wanted}));
    NB_TRY(nb_device_read(chores->device, summary, chores->summary.address, sizeof summary,
                          nb_chores_stream(chores)));
    *found = (nb_comparison){0, -1};
    for (int i = 0; i < CHUNKS; i++) { /* gcc 12 for aarch64 crashes on fmax here */
        if (!(summary[0][i] <= found->difference))
            found->difference = isnan(summary[0][i]) ? INFINITY : summary[0][i];
        if (summary[1][i] > found->magnitude)
            found->magnitude = summary[1][i];
    }
    return NB_OK;
}

/* ---- Life ---- */

nb_status nb_chores_init(nb_chores *chores, nb_device *device) {
    nb_expr_pool *pool = &chores->pool;
    chores->device = device;
    NB_TRY(nb_expr_pool_init(pool));
    nb_expr_pool_add_symbol(pool, "count", 0, (int64_t)1 << 40);
    nb_expr_pool_add_symbol(pool, "seed", 0, INT32_MAX);
    nb_expr_pool_add_symbol(pool, "centre", 0, INT32_MAX);
    nb_expr_pool_add_symbol(pool, "divisor", 1, INT32_MAX);
    nb_expr_pool_add_symbol(pool, "coarse", 0, 1);
    NB_TRY(pool->failed ? NB_NO_MEMORY
                        : nb_sizes_init(&chores->typical, pool, (int64_t[]){1 << 22, 0, 0, 1, 0}));
    return device->backend->create_queue(device, &chores->queue);
}

void nb_chores_release(nb_chores *chores) {
    if (chores->queue)
        chores->device->backend->destroy_queue(chores->queue);
    for (int chore = 0; chore < NB_CHORE_COUNT; chore++)
        for (int type = 0; type < NB_CHORE_TYPE_COUNT; type++) {
            nb_tactic_destroy(chores->kernels[chore][type].tactic);
            nb_step_release(&chores->kernels[chore][type].step);
        }
    nb_device_release(chores->device, chores->summary.address);
    nb_sizes_release(&chores->typical);
    nb_expr_pool_release(&chores->pool);
}

nb_stream nb_chores_stream(const nb_chores *chores) {
    return chores->device->backend->own_stream(chores->queue);
}

nb_status nb_chores_reserve(nb_chores *chores, nb_scratch *memory, size_t size) {
    if (memory->address && size <= memory->size)
        return NB_OK;
    NB_TRY(chores->device->backend->wait(chores->queue));
    nb_device_release(chores->device, memory->address);
    *memory = (nb_scratch){NULL, size};
    return nb_device_allocate(chores->device, size, &memory->address);
}
