/* Regions and steps as text. */
#include "ir/step/step.h"
#include <inttypes.h>

nb_label nb_region_label(const nb_region *region, int done) {
    nb_label label = {""};
    bool named[2][NB_OPCODE_END] = {{false}}, is_done[NB_MAX_SPLICED] = {false};
    if (done >= 0)
        nb_region_mark_needed(region, done, is_done);
    for (int i = 0; i < (int)region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        bool reduces = at->kind == NB_ACCUMULATE;
        if (!at->code || named[reduces][at->code] || (i <= done && is_done[i]))
            continue;
        nb_label_append(&label, "%s%s%s", label.text[0] ? ", " : "", reduces ? "reduce " : "",
                        nb_opcode_name(at->code));
        named[reduces][at->code] = true;
    }
    return label;
}

void nb_region_print(const nb_region *region, nb_text *text) {
    const nb_expr_pool *pool = region->pool;
    for (int axis = 0; axis < region->axis_count; axis++)
        nb_text_append(text, "%s i%d < %s",
                       axis == 0                     ? "for"
                       : axis == region->outer_count ? "; over"
                                                     : ",",
                       axis, nb_expr_label(pool, region->extents[axis]).text);
    nb_text_end_line(text);
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        nb_text_append(text, "%s v%zu = ", nb_type_name(at->type), i);
        if (at->kind == NB_LOAD)
            nb_text_append(text, "slot%d[%s]%s%s", at->slot, nb_expr_label(pool, at->index).text,
                           at->guard == NB_ONE ? "" : " if ",
                           at->guard == NB_ONE ? "" : nb_expr_label(pool, at->guard).text);
        else if (at->kind == NB_LITERAL)
            nb_text_append(text, "%g", nb_scalar_to_double(at->type, at->literal));
        else if (at->kind == NB_POSITION)
            nb_text_append(text, "%s", nb_expr_label(pool, at->index).text);
        else if (at->kind == NB_ACCUMULATOR)
            nb_text_append(text, "accumulator");
        else
            nb_text_append(text, "%s%s", at->kind == NB_ACCUMULATE ? "reduce " : "",
                           at->kind == NB_REPORT ? "report" : nb_opcode_name(at->code));
        for (int k = 0; k < nb_instruction_arity(at); k++)
            nb_text_append(text, " v%d", at->operands[k]);
        nb_text_end_line(text);
    }
    for (const nb_store *store = region->stores; store < region->stores + region->store_count;
         store++) {
        nb_text_append(text, "%s slot%d[%s] = v%d", nb_type_name(store->type), store->slot,
                       nb_expr_label(pool, store->index).text, store->value);
        nb_text_end_line(text);
    }
}

const char *nb_step_kind_name(nb_step_kind kind) {
    static const char *const names[] = {"region",    "matmul",  "conv",
                                        "attention", "routine", "fused"};
    return names[kind];
}

const char *nb_access_name(nb_access access) {
    return access == NB_READ ? "read" : access == NB_WRITE ? "write" : "update";
}

static nb_label region_step_label(const nb_region *region) {
    nb_label label = nb_region_label(region, -1);
    if (!label.text[0])
        nb_label_append(&label, "copy");
    if (region->store_count > 1)
        nb_label_append(&label, ", %d results", region->store_count);
    return label;
}

static nb_label weights_label(const nb_step *step) {
    nb_shape shape = step->w.shape;
    if (!nb_step_has_codes(step))
        return nb_shape_label(step->pool, &shape);
    nb_label label = {""};
    shape.d[1] = step->x.shape.d[2];
    nb_label_append(&label, "%d-bit %s", step->codes.bits, nb_shape_label(step->pool, &shape).text);
    if (nb_step_code_blocks(step) > 1)
        nb_label_append(&label, " in blocks of %" PRId64, step->codes.block);
    return label;
}

static nb_label work_label(const nb_step *step) {
    if (step->kind == NB_STEP_REGION)
        return region_step_label(&step->region);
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
                    nb_step_kind_name(step->kind), nb_type_name(step->x.type),
                    nb_shape_label(step->pool, &step->x.shape).text, weights_label(step).text);
    if (step->attributes.stride[0] > 1 || step->attributes.stride[1] > 1)
        nb_label_append(&label, " stride %" PRId64 "x%" PRId64, step->attributes.stride[0],
                        step->attributes.stride[1]);
    if (step->attributes.groups > 1)
        nb_label_append(&label, " in %" PRId64 " groups", step->attributes.groups);
    nb_label_append(&label, "%s", step->epilogue_label.text);
    if (step->mask.type)
        nb_label_append(&label, ", %s", nb_step_mask_has_rows(step) ? "mask" : "key mask");
    if (step->attributes.causal)
        nb_label_append(&label, ", causal");
    if (step->bounds.type)
        nb_label_append(&label, ", key ranges");
    if (step->attributes.cap != 0)
        nb_label_append(&label, ", soft cap");
    if (step->sinks.type)
        nb_label_append(&label, ", sinks");
    return label;
}

/* The negation of a condition c is the sum 1 - c. */
nb_label nb_step_label(const nb_step *step) {
    if (step->idle_if == NB_ZERO)
        return work_label(step);
    const nb_expr_node *idle = nb_expr_at(step->pool, step->idle_if);
    bool is_negation = idle->kind == NB_EXPR_SUM && idle->count == 1;
    nb_label label = {""};
    nb_label_append(&label, "%s %s: %s", is_negation ? "if" : "unless",
                    nb_expr_label(step->pool, is_negation ? idle->terms->expr : idle->id).text,
                    work_label(step).text);
    return label;
}
