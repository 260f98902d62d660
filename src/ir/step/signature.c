/* A step as a list of numbers. Expressions are canonical, so their handles stand for them. */
#include "ir/step/step.h"

static bool add_bytes(nb_step_signature *signature, const void *bytes, size_t size) {
    size_t words = (size + sizeof(int64_t) - 1) / sizeof(int64_t);
    if (!NB_APPEND(signature, (int64_t)size) || !NB_RESERVE(signature, signature->count + words))
        return false;
    if (words) {
        signature->items[signature->count + words - 1] = 0;
        memcpy(signature->items + signature->count, bytes, size);
    }
    signature->count += words;
    return true;
}

#define ADD(signature, ...)                                                                        \
    add_bytes(signature, (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}))

/* Structs are taken whole where they can be, so that a new field cannot be forgotten. */
_Static_assert(sizeof(nb_view) == (4 + 2 * NB_MAX_RANK) * sizeof(int32_t), "it has no padding");
_Static_assert(sizeof(nb_store) == 5 * sizeof(int32_t), "it has no padding");

static bool add_region(nb_step_signature *signature, const nb_region *region) {
    bool ok = ADD(signature, region->outer_count, (int64_t)region->instructions.count) &&
              add_bytes(signature, region->extents, (size_t)region->axis_count * sizeof(nb_expr)) &&
              add_bytes(signature, region->stores, (size_t)region->store_count * sizeof(nb_store));
    for (size_t i = 0; ok && i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        ok = ADD(signature, at->kind, at->type, at->code, at->operands[0], at->operands[1],
                 at->operands[2], at->slot, at->index, at->guard, at->literal.integer);
    }
    return ok;
}

static bool add_call(nb_step_signature *signature, const nb_step *step) {
    const nb_quantization *x = &step->x_quantization, *w = &step->w_quantization;
    const nb_weight_codes *codes = &step->codes;
    const nb_view views[] = {step->x,      step->w,        step->v,       step->mask,
                             step->bounds, step->sinks,    x->scales,     x->zero_points,
                             w->scales,    w->zero_points, codes->scales, codes->zero_points,
                             codes->table};
    _Static_assert(NB_COUNT(views) == NB_STEP_VIEWS, "it lists them all");
    return add_bytes(signature, views, sizeof views) &&
           ADD(signature, x->block_axis, x->block, w->block_axis, w->block, step->allows_tf32) &&
           ADD(signature, codes->bits, codes->zero_point, codes->block) &&
           add_bytes(signature, &step->shape, sizeof step->shape) &&
           add_bytes(signature, &step->attributes, sizeof step->attributes) &&
           add_region(signature, &step->epilogue);
}

static bool add_routine(nb_step_signature *signature, const nb_step *step) {
    const nb_node *node = step->node;
    bool ok =
        ADD(signature, node->primitive) &&
        add_bytes(signature, &node->attributes, sizeof node->attributes) &&
        (!node->contents || add_bytes(signature, nb_node_read(node)->data, nb_node_size(node)));
    for (int i = 0; ok && i < node->input_count; i++)
        ok = add_bytes(signature, &node->inputs[i]->shape, sizeof(nb_shape));
    for (int slot = 0; ok && slot < step->operand_count; slot++)
        ok = !nb_step_writes(step, slot) || ADD(signature, nb_step_result_number(step, slot));
    return ok;
}

bool nb_step_sign(const nb_step *step, nb_step_signature *signature) {
    bool ok = ADD(signature, step->kind, step->operand_count, step->part_count, step->idle_if);
    for (const nb_operand *own = step->operands; ok && own < step->operands + step->operand_count;
         own++)
        ok = ADD(signature, own->access, own->constant, own->buffer == NB_NO_BUFFER, own->view.type,
                 own->elements) &&
             (own->access == NB_READ || add_bytes(signature, &own->view, sizeof own->view));
    for (int i = 0; ok && i < step->part_count; i++)
        ok = nb_step_sign(&step->parts[i], signature);
    if (step->kind == NB_STEP_ROUTINE)
        return ok && add_routine(signature, step);
    if (step->kind == NB_STEP_REGION)
        return ok && add_region(signature, &step->region);
    return ok && add_call(signature, step);
}
