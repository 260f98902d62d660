/* The keys under which a step's tactics are saved. Engines and timing caches hold them, so what
 * goes into one, and in which order, must not change without a migration; see tuning/keys.c. */
#include "ir/step/step.h"
#include <math.h>

typedef struct {
    const nb_step *step;
    const nb_sizes *opt;
    uint64_t hash;
} key;

static void add(key *k, int64_t number) {
    k->hash = nb_hash_mix(k->hash, (uint64_t)number);
}

static void add_size(key *k, nb_expr size) {
    add(k, (int64_t)nb_expr_at(k->step->pool, size)->hash);
    add(k, nb_evaluate(k->opt, size));
    add(k, nb_expr_high(k->step->pool, size));
}

static void add_view(key *k, bool is_there, const nb_view *view) {
    add(k, is_there);
    if (!is_there)
        return;
    add(k, view->type);
    add(k, k->step->slots[view->slot].constant);
    add(k, view->slot == k->step->slot_count); /* it stays inside a chain */
    add(k, view->shape.rank);
    add_size(k, view->offset);
    for (int axis = 0; axis < view->shape.rank; axis++) {
        add_size(k, view->shape.d[axis]);
        add_size(k, view->shape.d[axis] == NB_ONE ? NB_ZERO : view->strides[axis]);
    }
}

/* Of a real setting, only what a tactic may ask: whether it is zero or infinite, and its sign. */
static void add_real(key *k, double value) {
    add(k, isinf(value) ? 2 : value != 0);
    add(k, value < 0);
}

static void add_epilogue(key *k, const nb_epilogue *epilogue) {
    const nb_quantization *quantized = &epilogue->quantized;
    add_view(k, epilogue->has_bias, &k->step->bias);
    add_view(k, epilogue->has_residual, &k->step->residual);
    add(k, epilogue->activation);
    add_real(k, epilogue->clamps ? epilogue->low : -INFINITY);
    add_real(k, epilogue->clamps ? epilogue->high : INFINITY);
    const int64_t codings[] = {quantized->operands,       quantized->sums,
                               quantized->residual,       quantized->result,
                               quantized->has_zero_point, quantized->has_one_factor};
    for (size_t i = 0; i < NB_COUNT(codings); i++)
        add(k, codings[i]);
}

static void add_window(key *k, const nb_attributes *attributes) {
    add(k, attributes->groups);
    add(k, attributes->transposed);
    for (int axis = 0; axis < k->step->x.shape.rank - 2; axis++) {
        add(k, attributes->stride[axis]);
        add(k, attributes->dilation[axis]);
        add_size(k, attributes->padding[axis]);
    }
}

static void add_attention(key *k, const nb_step *step) {
    add_view(k, true, &step->v);
    add_view(k, step->mask.slot, &step->mask);
    add_real(k, step->attributes.scale);
    add_real(k, step->attributes.fill.real);
    add(k, step->attributes.zeroed_rows);
    add(k, step->attributes.causal);
    add_size(k, step->attributes.value);
}

static void add_region(key *k, const nb_region *region) {
    add(k, (int64_t)nb_region_hash(region, false));
    add(k, region->store.slot == k->step->slot_count);
    for (int axis = 0; axis < region->axis_count; axis++)
        add_size(k, region->extents[axis]);
}

uint64_t nb_step_key(const nb_step *step, const nb_sizes *opt) {
    key k = {step, opt, 0};
    add(&k, step->kind);
    for (int i = 0; i < step->part_count; i++)
        add(&k, (int64_t)nb_step_key(&step->parts[i], opt));
    if (step->kind == NB_STEP_REGION)
        add_region(&k, &step->region);
    if (step->kind == NB_STEP_REGION || step->kind == NB_STEP_CHAIN)
        return k.hash;
    add(&k, step->allows_tf32);
    add_view(&k, true, &step->result);
    add_view(&k, true, &step->x);
    add_view(&k, true, &step->w);
    if (step->kind == NB_STEP_CONV)
        add_window(&k, &step->attributes);
    if (step->kind == NB_STEP_ATTENTION)
        add_attention(&k, step);
    else
        add_epilogue(&k, &step->attributes.epilogue);
    return k.hash;
}
