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

static void add_slot(key *k, int slot) {
    add(k, k->step->operands[slot].constant);
    add(k, k->step->operands[slot].buffer == NB_NO_BUFFER);
}

static void add_view(key *k, const nb_view *view) {
    add(k, view->type);
    if (!view->type)
        return;
    add_slot(k, view->slot);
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

static void add_quantization(key *k, const nb_quantization *quantization) {
    add_view(k, &quantization->scales);
    add_view(k, &quantization->zero_points);
    add(k, quantization->block_axis);
    add(k, quantization->block);
}

static void add_codes(key *k, const nb_weight_codes *codes) {
    add(k, codes->bits);
    add(k, codes->zero_point);
    add(k, codes->block);
    add_view(k, &codes->scales);
    add_view(k, &codes->zero_points);
    add_view(k, &codes->table);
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
    add_view(k, &step->operands[0].view);
    add_view(k, &step->v);
    add_view(k, &step->mask);
    add_real(k, step->attributes.scale);
    add_real(k, step->attributes.fill.real);
    add(k, step->attributes.zeroed_rows);
    add(k, step->attributes.causal);
    add_size(k, step->attributes.value);
    if (!step->bounds.type && !step->sinks.type && step->attributes.cap == 0)
        return; /* as before there were such */
    add_view(k, &step->bounds);
    add_view(k, &step->sinks);
    add_real(k, step->attributes.cap);
}

static void add_index(key *k, nb_expr index) {
    add(k, (int64_t)nb_expr_at(k->step->pool, index)->hash);
}

static void add_region(key *k, const nb_region *region) {
    add(k, region->outer_count);
    for (int axis = 0; axis < region->axis_count; axis++)
        add_size(k, region->extents[axis]);
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        add(k, at->kind);
        add(k, at->type);
        add(k, at->code);
        for (int operand = 0; operand < nb_instruction_arity(at); operand++)
            add(k, at->operands[operand]);
        add_index(k, at->index);
        add_index(k, at->guard);
        if (at->kind == NB_LOAD)
            add_slot(k, at->slot);
        if (at->kind == NB_LITERAL)
            add_real(k, nb_scalar_to_double(at->type, at->literal));
    }
    for (const nb_store *store = region->stores; store < region->stores + region->store_count;
         store++) {
        add(k, store->value);
        add(k, store->type);
        add_slot(k, store->slot);
        add_index(k, store->index);
    }
}

uint64_t nb_step_key(const nb_step *step, const nb_sizes *opt) {
    key k = {step, opt, 0};
    add(&k, step->kind);
    /* One that `opt` leaves out is not timed, and must not take what was timed there. */
    if (step->idle_if != NB_ZERO && (step->part_count || nb_evaluate(opt, step->idle_if)))
        add_size(&k, step->idle_if);
    for (int i = 0; i < step->part_count; i++)
        add(&k, (int64_t)nb_step_key(&step->parts[i], opt));
    if (step->kind == NB_STEP_REGION)
        add_region(&k, &step->region);
    if (step->kind == NB_STEP_REGION || step->kind == NB_STEP_CHAIN)
        return k.hash;
    add(&k, step->allows_tf32);
    add_view(&k, &step->x);
    add_view(&k, &step->w);
    if (step->kind == NB_STEP_ATTENTION) {
        add_attention(&k, step);
        return k.hash;
    }
    if (step->kind == NB_STEP_CONV)
        add_window(&k, &step->attributes);
    add_quantization(&k, &step->x_quantization);
    add_quantization(&k, &step->w_quantization);
    if (nb_step_has_codes(step))
        add_codes(&k, &step->codes);
    add_region(&k, &step->epilogue);
    return k.hash;
}
