/* A step as a problem for gemv.cu. */
#include "ir/step/epilogue.h"
#include "targets/cuda/kernels/gemv/gemv.h"

/* ---- Epilogues ---- */

static bool loads_what_is_written(const nb_step *step, const nb_instruction *at) {
    return at->kind == NB_LOAD && step->operands[at->slot].access != NB_READ;
}

/* Copies the first product's epilogue, with this accumulator and at these axes. Of its stores,
 * gives the values and the indices, and keeps those that go to memory. */
static bool splice_first(const nb_step *first, int accumulator, const nb_expr *axes,
                         nb_region *epilogue, nb_store results[NB_MAX_STORES]) {
    const nb_region *own = &first->epilogue;
    for (size_t i = 0; i < own->instructions.count; i++)
        if (loads_what_is_written(first, &own->instructions.items[i]))
            return false;
    nb_splice splice = nb_splice_begin(own, axes, NULL);
    splice.values[0] = accumulator;
    for (int i = 0; i < own->store_count; i++) {
        if (epilogue->store_count == NB_MAX_STORES)
            return false;
        nb_splice_store(&splice, epilogue, i);
        results[i] = epilogue->stores[epilogue->store_count - 1];
        epilogue->store_count -= !nb_step_writes(first, results[i].slot);
    }
    return true;
}

/* Copies a gate over the epilogue's axes, with `results` in place of its loads of them. */
static bool splice_gate(const nb_step *step, const nb_region *gate, const nb_store *results,
                        int count, nb_region *epilogue) {
    nb_splice splice = nb_splice_begin(gate, NULL, NULL);
    for (size_t i = 0; i < gate->instructions.count; i++) {
        const nb_instruction *at = &gate->instructions.items[i];
        if (at->kind == NB_ACCUMULATOR)
            splice.values[i] = 1;
        if (!loads_what_is_written(step, at))
            continue;
        const nb_store *own = results;
        while (own < results + count &&
               (own->slot != at->slot || !nb_expr_same(gate->pool, own->index, at->index)))
            own++;
        if (own == results + count || at->guard != NB_ONE)
            return false;
        splice.values[i] =
            nb_region_apply(epilogue, NB_CAST, nb_compute_type(at->type), own->value, 0, 0);
    }
    if (epilogue->store_count + gate->store_count > NB_MAX_STORES)
        return false;
    for (int i = 0; i < gate->store_count; i++)
        nb_splice_store(&splice, epilogue, i);
    return true;
}

static bool join_halves(const nb_gemv *gemv, const nb_region *gate, nb_region *epilogue) {
    nb_expr_pool *pool = gate->pool;
    nb_store results[2 * NB_MAX_STORES] = {0};
    int count = gemv->first->epilogue.store_count;
    if (!nb_expr_same(pool, gate->extents[NB_FLAT_M], gemv->m))
        return false;
    for (int half = 0; half < 2; half++) {
        nb_expr n = nb_expr_variable(pool, NB_FLAT_N, gate->extents[NB_FLAT_N]);
        const nb_expr axes[NB_MAX_AXES] = {
            NB_ZERO, nb_expr_variable(pool, NB_FLAT_M, gate->extents[NB_FLAT_M]),
            nb_expr_plus(pool, n, half * gemv->n)};
        if (!splice_first(gemv->first, half, axes, epilogue, half ? results + count : results))
            return false;
    }
    memcpy(epilogue->extents, gate->extents, sizeof gate->extents);
    return splice_gate(gemv->gate, gate, results, 2 * count, epilogue);
}

bool nb_gemv_epilogue(const nb_gemv *gemv, nb_region *epilogue) {
    const nb_step *first = gemv->first, *gate = gemv->gate;
    nb_store results[NB_MAX_STORES] = {0};
    nb_epilogue_begin(first, epilogue);
    if (gate)
        nb_region_further_accumulator(epilogue, NB_FLOAT32);
    bool ok;
    if (gate && gate->kind == NB_STEP_REGION) {
        nb_region flat;
        if (nb_region_copy(&gate->region, &flat) == NB_OK)
            nb_region_flatten(&flat, (nb_flattening){-1, flat.axis_count - 1, 1}, false);
        else
            first->pool->failed = true;
        ok = !first->pool->failed && join_halves(gemv, &flat, epilogue);
        nb_region_release(&flat);
    } else {
        ok = splice_first(first, 0, NULL, epilogue, results) &&
             (!gate ||
              splice_gate(gate, &gate->epilogue, results, first->epilogue.store_count, epilogue));
    }
    return ok && nb_region_find_axes(epilogue) == NB_OK && nb_region_can_be_spliced(epilogue);
}

/* ---- Factors ---- */

static bool is_aligned(const nb_step *step, const nb_view *view, nb_expr elements) {
    return nb_expr_is_number(step->pool, elements) &&
           nb_expr_low(step->pool, elements) * (int64_t)nb_type_size(view->type) % 16 == 0;
}

static bool has_plain_weights(const nb_step *step) {
    const nb_view *w = &step->w;
    return step->x.type == w->type && step->operands[w->slot].constant && w->strides[1] == NB_ONE &&
           is_aligned(step, w, w->shape.d[1]) && is_aligned(step, w, w->strides[2]) &&
           is_aligned(step, w, w->offset);
}

static bool is_suitable(const nb_step *step) {
    return step->kind == NB_STEP_MATMUL && step->shape.d[0] == NB_ONE &&
           step->x.strides[2] == NB_ONE && nb_fixed_extent(step, step->x.shape.d[2]) > 0 &&
           nb_fixed_extent(step, step->shape.d[2]) > 0 && !nb_step_is_quantized(step) &&
           nb_step_is_small(step) && nb_region_can_be_spliced(&step->epilogue) &&
           nb_compute_type(step->x.type) == NB_FLOAT32 &&
           (nb_step_has_codes(step) || has_plain_weights(step));
}

static int64_t pitch_of(const nb_step *step) {
    return nb_step_has_codes(step)
               ? nb_step_code_pitch(step)
               : nb_expr_low(step->pool, step->w.strides[2]) * (int64_t)nb_type_size(step->w.type);
}

static bool are_alike(const nb_step *a, const nb_step *b) {
    const nb_weight_codes *p = &a->codes, *q = &b->codes;
    return memcmp(&a->x, &b->x, sizeof a->x) == 0 && nb_shape_identical(&a->shape, &b->shape) &&
           pitch_of(a) == pitch_of(b) && p->bits == q->bits && p->zero_point == q->zero_point &&
           p->block == q->block && p->scales.type == q->scales.type &&
           p->zero_points.type == q->zero_points.type && p->table.type == q->table.type;
}

static bool takes_gate(nb_gemv *gemv) {
    const nb_step *gate = gemv->gate;
    if (gate->kind != NB_STEP_REGION)
        return is_suitable(gate) && are_alike(gemv->first, gate);
    const nb_region *region = &gate->region;
    gemv->n = nb_fixed_extent(gate, nb_extent_from_last(region, 0));
    return region->outer_count == region->axis_count && nb_region_can_be_spliced(region) &&
           2 * gemv->n == nb_fixed_extent(gate, gemv->first->shape.d[2]);
}

/* Every block computes it anew, which only a norm's few operations are worth. */
static bool takes_norm(const nb_gemv *gemv) {
    const nb_step *first = gemv->first;
    nb_fused_gemm norm = nb_gemv_norm(gemv);
    return gemv->norm->region.outer_count < gemv->norm->region.axis_count &&
           gemv->k * gemv->size % 16 == 0 && first->x.offset == NB_ZERO &&
           nb_view_is_dense(first->pool, &first->x, (nb_order){{0, 1, 2}}) && nb_rows_apply(&norm);
}

bool nb_step_as_gemv(const nb_cuda_device *device, const nb_step *step, nb_gemv *gemv) {
    const nb_step *first = step->part_count ? step->parts : step;
    const nb_step *end = step->part_count ? step->parts + step->part_count : step + 1;
    const nb_step *norm = first->kind == NB_STEP_REGION ? first++ : NULL;
    if (first == end || end - first > 2 || !is_suitable(first))
        return false;
    int size = (int)nb_type_size(first->x.type);
    *gemv = (nb_gemv){.norm = norm,
                      .first = first,
                      .gate = first + 1 < end ? first + 1 : NULL,
                      .m = first->shape.d[1],
                      .k = nb_fixed_extent(first, first->x.shape.d[2]),
                      .n = nb_fixed_extent(first, first->shape.d[2]),
                      .bits = nb_step_has_codes(first) ? first->codes.bits : 8 * size,
                      .pitch = pitch_of(first),
                      .size = size,
                      .uses_mma = first->x.type == NB_FLOAT16 ||
                                  (first->x.type == NB_BFLOAT16 && device->architecture >= 80)};
    if ((norm && !takes_norm(gemv)) || (gemv->gate && !takes_gate(gemv)))
        return false;
    nb_region epilogue;
    bool ok = nb_gemv_epilogue(gemv, &epilogue);
    nb_region_release(&epilogue);
    return ok;
}
