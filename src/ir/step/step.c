/* Views, and describing steps. */
#include "ir/step/step.h"
#include <inttypes.h>
#include <math.h>

void nb_step_release(nb_step *step) {
    nb_region_release(&step->region);
    for (; step->part_count; step->part_count--)
        nb_region_release(&step->parts[step->part_count - 1].region);
    nb_free(step->parts);
    nb_free(step->slots);
    step->parts = NULL;
    step->slots = NULL;
}

const char *nb_step_kind_name(nb_step_kind kind) {
    static const char *const names[] = {"region",    "matmul",  "conv",
                                        "attention", "routine", "fused"};
    return names[kind];
}

bool nb_step_is_idle(const nb_step *step, const nb_sizes *sizes) {
    for (int slot = 0; slot < step->slot_count; slot++)
        if (nb_step_writes(step, slot) && nb_evaluate(sizes, step->slots[slot].elements) != 0)
            return false;
    return true;
}

int nb_step_result_slot(const nb_step *step, int result) {
    for (int slot = 0; slot < step->slot_count; slot++)
        if (step->slots[slot].result == result)
            return slot;
    return -1;
}

nb_view nb_dense_view(nb_expr_pool *pool, int slot, nb_type type, nb_shape shape, nb_order order) {
    nb_view view = {.slot = slot, .type = type, .shape = shape};
    nb_dense_strides(pool, &shape, order, view.strides);
    return view;
}

nb_expr nb_view_address(nb_expr_pool *pool, const nb_view *view, const nb_expr *coordinates) {
    nb_expr address = view->offset;
    for (int axis = 0; axis < view->shape.rank; axis++)
        address =
            nb_expr_add(pool, address, nb_expr_mul(pool, coordinates[axis], view->strides[axis]));
    return address;
}

bool nb_view_is_dense(nb_expr_pool *pool, const nb_view *view, nb_order order) {
    nb_expr strides[NB_MAX_RANK] = {0};
    nb_dense_strides(pool, &view->shape, order, strides);
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->shape.d[axis] != NB_ONE &&
            !nb_expr_same(pool, strides[axis], view->strides[axis]))
            return false;
    return true;
}

nb_order nb_step_library_order(const nb_step *step) {
    return nb_layout_order(step->kind == NB_STEP_CONV ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR,
                           step->result.shape.rank);
}

bool nb_step_reads_planar(const nb_step *step) {
    return step->kind == NB_STEP_CONV &&
           !nb_view_is_dense(step->pool, &step->x, nb_step_library_order(step));
}

/* A dense view with its channels innermost, as [1, everything else, channels]. */
static nb_view as_rows(nb_expr_pool *pool, const nb_view *view) {
    nb_shape others = view->shape;
    others.d[1] = NB_ONE;
    nb_shape shape = {3, {NB_ONE, nb_shape_volume(pool, &others), view->shape.d[1]}};
    nb_view rows =
        nb_dense_view(pool, view->slot, view->type, shape, nb_layout_order(NB_LAYOUT_LINEAR, 3));
    rows.offset = view->offset;
    return rows;
}

bool nb_step_as_matmul(const nb_step *step, nb_step *matmul) {
    nb_expr_pool *pool = step->pool;
    *matmul = *step;
    matmul->region = (nb_region){0};
    if (step->kind != NB_STEP_CONV)
        return step->kind == NB_STEP_MATMUL;
    nb_order order = nb_step_library_order(step);
    bool pointwise = step->attributes.groups == 1 && !nb_step_reads_planar(step) &&
                     nb_view_is_dense(pool, &step->result, order) &&
                     nb_view_is_dense(pool, &step->w, order);
    for (int axis = 2; axis < step->x.shape.rank; axis++)
        pointwise = pointwise && step->w.shape.d[axis] == NB_ONE &&
                    step->attributes.stride[axis - 2] == 1 &&
                    step->attributes.padding[axis - 2] == NB_ZERO &&
                    nb_expr_same(pool, step->x.shape.d[axis], step->result.shape.d[axis]);
    if (!pointwise)
        return false;
    matmul->kind = NB_STEP_MATMUL;
    matmul->x = as_rows(pool, &step->x);
    matmul->result = as_rows(pool, &step->result);
    if (step->attributes.epilogue.has_residual)
        matmul->residual = as_rows(pool, &step->residual);
    nb_shape weights = {3, {NB_ONE, step->w.shape.d[1], step->w.shape.d[0]}};
    matmul->w = nb_dense_view(pool, step->w.slot, step->w.type, weights, (nb_order){{0, 2, 1}});
    matmul->w.offset = step->w.offset;
    return true;
}

static uint64_t attention_hash(const nb_step *step) {
    const nb_expr_pool *pool = step->pool;
    double settings[] = {step->attributes.scale, step->attributes.fill.real,
                         (double)step->attributes.causal, (double)step->attributes.zeroed_rows};
    uint64_t hash = nb_hash_mix(nb_hash_bytes(settings, sizeof settings),
                                nb_expr_at(pool, step->attributes.value)->hash);
    const nb_view *views[] = {&step->x, &step->w, &step->v, &step->mask};
    for (size_t i = 0; i < NB_COUNT(views); i++) {
        hash = nb_hash_mix(hash, (uint64_t)views[i]->slot);
        hash = nb_hash_mix(hash, nb_expr_at(pool, views[i]->offset)->hash);
        for (int axis = 0; axis < views[i]->shape.rank; axis++)
            hash = nb_hash_mix(hash, nb_expr_at(pool, views[i]->strides[axis])->hash);
    }
    return hash;
}

static uint64_t routine_hash(const nb_step *step) {
    nb_value node = step->node;
    nb_attributes attributes = node->attributes;
    uint64_t hash = nb_hash_bytes(&attributes, offsetof(nb_attributes, coordinates));
    hash =
        nb_hash_mix(nb_hash_mix(hash, node->primitive), node->blob ? nb_blob_hash(node->blob) : 0);
    for (int i = 0; i < NB_ATTRIBUTE_EXPRS; i++)
        hash = nb_hash_mix(hash, nb_expr_at(step->pool, nb_attribute_exprs(&attributes)[i])->hash);
    for (int i = 0; i <= node->input_count; i++) {
        const nb_shape *shape = i ? &node->inputs[i - 1]->shape : &node->shape;
        hash = nb_hash_mix(hash, (uint64_t)shape->rank);
        for (int axis = 0; axis < shape->rank; axis++)
            hash = nb_hash_mix(hash, nb_expr_at(step->pool, shape->d[axis])->hash);
    }
    for (int slot = 0; slot < step->slot_count; slot++)
        hash = nb_hash_mix(nb_hash_mix(hash, (uint64_t)step->slots[slot].result),
                           nb_expr_at(step->pool, step->slots[slot].elements)->hash);
    return hash;
}

static uint64_t chain_hash(const nb_step *step) {
    uint64_t hash = 0;
    for (int i = 0; i < step->part_count; i++)
        hash = nb_hash_mix(hash, nb_step_hash(&step->parts[i]));
    return hash;
}

uint64_t nb_step_hash(const nb_step *step) {
    uint64_t hash = step->kind == NB_STEP_ATTENTION ? attention_hash(step)
                    : step->kind == NB_STEP_CHAIN   ? chain_hash(step)
                    : step->kind == NB_STEP_ROUTINE ? routine_hash(step)
                                                    : nb_region_hash(&step->region, true);
    hash = nb_hash_mix(hash, step->kind * 2U + step->allows_tf32);
    for (int i = 0; i < step->slot_count; i++)
        hash = nb_hash_mix(hash, step->slots[i].type * 2U + step->slots[i].constant);
    /* A generated form merges axes and drops those of extent 1, but a tactic sees them. */
    const nb_view *views[] = {&step->result, &step->x, &step->w};
    for (size_t i = 0; i < NB_COUNT(views); i++)
        for (int axis = 0; axis < views[i]->shape.rank; axis++)
            hash = nb_hash_mix(hash, nb_expr_at(step->pool, views[i]->shape.d[axis])->hash);
    return hash;
}

static void append_epilogue(nb_label *label, const nb_epilogue *epilogue) {
    nb_label_append(label, "%s", epilogue->has_bias ? " + bias" : "");
    if (epilogue->quantized.sums)
        nb_label_append(label, ", rounded to %s", nb_type_name((nb_type)epilogue->quantized.sums));
    nb_label_append(label, "%s", epilogue->has_residual ? " + residual" : "");
    if (epilogue->activation)
        nb_label_append(label, ", %s", nb_opcode_name((nb_opcode)epilogue->activation));
    if (epilogue->clamps && epilogue->low == 0 && epilogue->high == INFINITY)
        nb_label_append(label, ", relu");
    else if (epilogue->clamps)
        nb_label_append(label, ", clip %g to %g", epilogue->low, epilogue->high);
    if (epilogue->quantized.result)
        nb_label_append(label, ", to %s", nb_type_name((nb_type)epilogue->quantized.result));
}

static nb_label region_label(const nb_region *region) {
    nb_label label = {""};
    bool named[2][NB_OPCODE_END] = {{false}};
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        bool reduces = at->kind == NB_ACCUMULATE;
        if (at->code && !named[reduces][at->code])
            nb_label_append(&label, "%s%s%s", label.text[0] ? ", " : "", reduces ? "reduce " : "",
                            nb_opcode_name(at->code));
        named[reduces][at->code] = true;
    }
    return label.text[0] ? label : (nb_label){"copy"};
}

nb_label nb_step_label(const nb_step *step) {
    if (step->kind == NB_STEP_REGION)
        return region_label(&step->region);
    nb_label label = {""};
    for (int i = 0; i < step->part_count; i++)
        nb_label_append(&label, "%s%s", i ? "; then " : "", nb_step_label(&step->parts[i]).text);
    if (step->kind == NB_STEP_CHAIN)
        return label;
    if (step->kind == NB_STEP_ROUTINE) {
        nb_label_append(&label, "%s to %s%s", nb_node_name(step->node),
                        nb_type_name(step->node->type),
                        nb_shape_label(step->pool, &step->node->shape).text);
        return label;
    }
    nb_label_append(&label, "%s%s %s%s by %s", step->attributes.transposed ? "transposed " : "",
                    nb_step_kind_name(step->kind), nb_type_name(nb_step_operand_type(step)),
                    nb_shape_label(step->pool, &step->x.shape).text,
                    nb_shape_label(step->pool, &step->w.shape).text);
    if (step->attributes.stride[0] > 1 || step->attributes.stride[1] > 1)
        nb_label_append(&label, " stride %" PRId64 "x%" PRId64, step->attributes.stride[0],
                        step->attributes.stride[1]);
    if (step->attributes.groups > 1)
        nb_label_append(&label, " in %" PRId64 " groups", step->attributes.groups);
    append_epilogue(&label, &step->attributes.epilogue);
    if (step->mask.slot)
        nb_label_append(&label, ", %s", nb_step_mask_has_rows(step) ? "mask" : "key mask");
    if (step->attributes.causal)
        nb_label_append(&label, ", causal");
    return label;
}
