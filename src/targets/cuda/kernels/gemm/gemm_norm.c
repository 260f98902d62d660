/* A product, a norm of its rows, and a product of those, as two launches of gemm.cu; see
 * gemm_norm.cuh. The spec has a tiling for each: "gemm rows=... then gemm rows=...".
 *
 * The workspace holds the moments, and then the norm's input if no other step wants that. Only
 * 16-bit floats will do: tensor cores would round a float32 before its mean is taken off. */
#include "ir/step/cost.h"
#include "targets/cuda/kernels/fused/chain_parts.h"
#include "targets/cuda/kernels/gemm/gemm.h"
#include <float.h>

enum { GROUP = 32, MOST_WIDTH = 8192, COLUMN_VECTORS = 3 };

/* The packed weights are a second copy. Of larger ones, that is too dear for a launch less. */
enum { MOST_WEIGHTS = 8 << 20 };

static const char between[] = " then ";

typedef struct {
    nb_row_norm norm;
    nb_step steps[2]; /* these borrow the parts' regions. The second's x is the norm's input. */
    nb_gemm gemms[2];
} sandwich;

typedef struct {
    nb_tactic base;
    sandwich parts;
    size_t input_start;
    nb_kernel_call calls[2], packings[2];
} norm_tactic;

static bool as_sandwich(const nb_cuda_device *device, const nb_step *chain, sandwich *s) {
    nb_row_norm *norm = &s->norm;
    nb_product product;
    if (chain->part_count != 3 || !nb_step_is_product(&chain->parts[0]) ||
        !nb_step_is_product(&chain->parts[2]) || !nb_step_as_row_norm(&chain->parts[1], norm))
        return false;
    nb_step *first = &s->steps[0], *second = &s->steps[1];
    *first = chain->parts[0];
    *second = chain->parts[2];
    if (second->x.slot != norm->result.slot || second->x.type != norm->result.type ||
        !nb_type_is_half(second->x.type) || norm->width % 8 || norm->width > MOST_WIDTH)
        return false;
    second->x.slot = norm->input.slot;
    if (!nb_part_as_product(second, &product) || product.k != norm->width ||
        product.n > MOST_WEIGHTS / product.k || !nb_expr_same(chain->pool, product.m, norm->rows) ||
        first->epilogue.store_count != 1 || nb_step_is_quantized(first) ||
        !nb_part_feeds(first, &product) || !nb_step_as_gemm(device, first, &s->gemms[0]) ||
        s->gemms[0].batch != NB_ONE || !nb_step_as_gemm(device, second, &s->gemms[1]))
        return false;
    s->gemms[0].norm_after = s->gemms[1].norm_before = norm;
    return true;
}

static size_t moment_bytes(const nb_row_norm *norm, int64_t rows) {
    return (size_t)(nb_larger(rows, 0) * nb_divide_up(norm->width, GROUP)) * 2 * sizeof(float);
}

/* ---- Running ---- */

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    const norm_tactic *self = (const norm_tactic *)tactic;
    const nb_step *chain = tactic->problem.step;
    void *slots[NB_MAX_SLOTS];
    memcpy((void *)slots, (const void *)now->slots, (size_t)chain->operand_count * sizeof *slots);
    if (!nb_part_is_kept(chain->parts))
        slots[self->parts.norm.input.slot] = (char *)now->workspace + self->input_start;
    nb_launch in_turn = *now;
    in_turn.slots = slots;
    in_turn.pdl_independent = false;
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &self->calls[0], &in_turn));
    return nb_kernel_launch(nb_cuda_device_of(tactic), &self->calls[1], &in_turn);
}

static nb_status pack(const nb_tactic *tactic, const nb_launch *now) {
    const norm_tactic *self = (const norm_tactic *)tactic;
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &self->packings[0], now));
    return nb_kernel_launch(nb_cuda_device_of(tactic), &self->packings[1], now);
}

static size_t element_bytes(const nb_view *view) {
    return view->type ? nb_type_size(view->type) : 0;
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const norm_tactic *self = (const norm_tactic *)tactic;
    const nb_row_norm *norm = &self->parts.norm;
    int64_t rows = nb_evaluate(sizes, norm->rows);
    size_t extras[] = {0, (size_t)self->parts.gemms[1].n * COLUMN_VECTORS * sizeof(float)};
    if (norm->is_kept)
        extras[1] +=
            (size_t)norm->width * ((size_t)rows * element_bytes(&norm->result) +
                                   element_bytes(&norm->gain) + element_bytes(&norm->shift));
    for (int i = 0; i < 2; i++) {
        double bytes;
        NB_TRY(nb_step_bytes(&self->parts.steps[i], sizes, &bytes));
        NB_TRY(nb_kernel_count(&self->calls[i], sizes,
                               bytes + (double)(extras[i] + moment_bytes(norm, rows)), counts));
    }
    return NB_OK;
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    const norm_tactic *self = (const norm_tactic *)tactic;
    for (int i = 0; i < 2; i++) {
        NB_TRY(nb_kernel_save(&self->calls[i], cache));
        NB_TRY(nb_kernel_save(&self->packings[i], cache));
    }
    return NB_OK;
}

static void destroy(nb_tactic *tactic) {
    norm_tactic *self = (norm_tactic *)tactic;
    for (int i = 0; i < 2; i++) {
        nb_kernel_call_release(&self->calls[i]);
        nb_kernel_call_release(&self->packings[i]);
    }
    nb_free(self);
}

/* ---- The packed weights: [N, K] of the factors' type, and then the vectors of floats ---- */

static int apply(nb_region *region, nb_opcode code, int a, int b) {
    return nb_region_apply(region, code, NB_FLOAT32, a, b, 0);
}

static int times_vector(nb_region *region, int value, const nb_view *vector, nb_expr k) {
    return apply(region, NB_MUL, value,
                 nb_region_load(region, vector->type, vector->slot, k, NB_ONE));
}

/* Each column is scaled to a largest weight of 1, so that no gain takes it out of range. */
static void describe_packing(const sandwich *s, bool of_vectors, nb_region *region) {
    nb_expr_pool *pool = region->pool;
    const nb_row_norm *norm = &s->norm;
    const nb_view *w = &s->steps[1].w;
    int64_t columns = s->gemms[1].n;
    nb_expr n = nb_region_add_axis(region, nb_expr_number(pool, columns), false);
    nb_expr k = nb_region_add_axis(region, nb_expr_number(pool, norm->width), true);
    nb_expr index = nb_expr_add(pool, nb_expr_times(pool, n, norm->width), k);
    int weight = nb_region_load(region, w->type, w->slot, index, NB_ONE);
    int gained = norm->gain.type ? times_vector(region, weight, &norm->gain, k) : weight;
    int largest =
        nb_region_accumulate(region, NB_MAX, NB_FLOAT32, apply(region, NB_ABS, gained, 0));
    int scale = apply(region, NB_MAX, largest,
                      nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = FLT_MIN}));
    int packed =
        nb_region_apply(region, NB_CAST, w->type, apply(region, NB_DIV, gained, scale), 0, 0);
    if (!of_vectors) {
        nb_region_store(region, packed, w->type, NB_PACKED_SLOT, index);
        return;
    }
    int total = nb_region_accumulate(region, NB_ADD, NB_FLOAT32, packed);
    int offset = norm->shift.type
                     ? nb_region_accumulate(region, NB_ADD, NB_FLOAT32,
                                            times_vector(region, weight, &norm->shift, k))
                     : nb_region_literal(region, NB_FLOAT32, (nb_scalar){0});
    const int vectors[COLUMN_VECTORS] = {total, scale, offset};
    for (int i = 0; i < COLUMN_VECTORS; i++)
        nb_region_store(region, vectors[i], NB_FLOAT32, NB_PACKED_SLOT,
                        nb_expr_plus(pool, n, nb_gemm_packed_words(&s->gemms[1]) + i * columns));
}

/* ---- Making and proposing ---- */

static nb_status describe_call(norm_tactic *self, int i, const nb_gemm_tiling *tiling) {
    nb_cuda_device *device = nb_cuda_device_of(&self->base);
    nb_region region = {.pool = self->base.problem.step->pool};
    describe_packing(&self->parts, i, &region);
    nb_status status = nb_region_finish(&region);
    if (status == NB_OK)
        status = nb_region_call(device, &self->base.problem, &region, &self->packings[i]);
    nb_region_release(&region);
    NB_TRY(status);
    return nb_gemm_call(device, &self->parts.steps[i], &self->parts.gemms[i], tiling,
                        &self->calls[i]);
}

static size_t input_start(const nb_step *chain, const nb_row_norm *norm) {
    return nb_round_up(moment_bytes(norm, nb_expr_high(chain->pool, norm->rows)),
                       NB_MEMORY_ALIGNMENT);
}

static size_t workspace_for(const nb_step *chain, const nb_row_norm *norm) {
    int64_t rows = nb_part_is_kept(chain->parts) ? 0 : nb_expr_high(chain->pool, norm->rows);
    return input_start(chain, norm) + (size_t)(rows * norm->width) * element_bytes(&norm->input);
}

static nb_status describe(norm_tactic *self) {
    const nb_cuda_device *device = nb_cuda_device_of(&self->base);
    const nb_step *chain = self->base.problem.step;
    const char *spec = self->base.spec.text, *const specs[] = {spec, strstr(spec, between)};
    const sandwich *s = &self->parts;
    if (!specs[1] || nb_step_is_unbounded(chain) || !as_sandwich(device, chain, &self->parts))
        return NB_DECLINE(spec);
    nb_gemm_tiling tilings[2];
    for (int i = 0; i < 2; i++)
        if (!nb_gemm_parse(device, &s->gemms[i], specs[i], &tilings[i]) || tilings[i].stores_parts)
            return NB_DECLINE(spec);
    self->input_start = input_start(chain, &s->norm);
    self->base.workspace = workspace_for(chain, &s->norm);
    self->base.packed =
        (size_t)(nb_gemm_packed_words(&s->gemms[1]) + COLUMN_VECTORS * s->gemms[1].n) *
        sizeof(float);
    self->base.pdl_triggers_late = true;
    if (self->base.workspace > self->base.problem.workspace_limit)
        return NB_DECLINE(spec);
    NB_TRY(describe_call(self, 0, &tilings[0]));
    return describe_call(self, 1, &tilings[1]);
}

nb_status nb_gemm_make_with_norm(nb_cuda_device *device, const nb_problem *problem,
                                 const char *spec, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count, .pack = pack};
    norm_tactic *self = nb_tactic_create(sizeof *self, &methods, &device->base, problem, spec);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = describe(self);
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}

/* Neither kernel depends on the other's tiling, so all pairs compile no more than two lists. */
nb_status nb_gemm_propose_with_norm(nb_cuda_device *device, const nb_problem *problem,
                                    nb_specs *specs) {
    enum { MOST = 8 };
    static const size_t wanted[] = {1, 1, 2, 4, 6, MOST};
    sandwich s;
    if (!as_sandwich(device, problem->step, &s) ||
        workspace_for(problem->step, &s.norm) > problem->workspace_limit)
        return NB_OK;
    nb_gemm_tiling tilings[2][MOST];
    size_t counts[2];
    for (int i = 0; i < 2; i++)
        counts[i] =
            nb_gemm_rank(device, &s.gemms[i], nb_gemm_size_at(&s.gemms[i], problem->opt),
                         (nb_gemm_limits){.is_checked = true}, tilings[i], wanted[problem->level]);
    for (size_t i = 0; i < counts[0] * counts[1]; i++)
        NB_TRY(nb_specs_add(specs, "%s%s%s", nb_gemm_spec(&tilings[0][i / counts[1]]).text, between,
                            nb_gemm_spec(&tilings[1][i % counts[1]]).text));
    return NB_OK;
}
