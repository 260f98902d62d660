/* A plan as text, for people who work on the compiler. */
#include "compiler/plan/plan.h"

const char *nb_buffer_kind_name(nb_buffer_kind kind) {
    static const char *const names[] = {"input", "output", "weights", "arena", "state"};
    return names[kind];
}

static void print_buffer(const nb_plan *plan, size_t number, nb_text *text) {
    const nb_buffer *buffer = &plan->buffers.items[number];
    nb_text_append(text, "buffer %zu: %s, %%%zu %s%s", number, nb_buffer_kind_name(buffer->kind),
                   buffer->node->id, nb_type_name(buffer->node->place.type),
                   nb_shape_label(&plan->graph->pool, &buffer->node->shape).text);
    if (buffer->kind == NB_BUFFER_ARENA && buffer->is_unbounded && plan->allocation_count)
        nb_text_append(text, ", unbounded, in allocation %zu", buffer->allocation);
    if (buffer->kind == NB_BUFFER_ARENA && buffer->size && plan->arena_size)
        nb_text_append(text, ", %zu bytes at %zu", buffer->size, buffer->offset);
    nb_text_end_line(text);
}

static void print_view(const nb_expr_pool *pool, const nb_view *view, nb_text *text) {
    nb_shape strides = {.rank = view->shape.rank};
    memcpy(strides.d, view->strides, sizeof strides.d);
    nb_text_append(text, "%s%s strides %s offset %s", nb_type_name(view->type),
                   nb_shape_label(pool, &view->shape).text, nb_shape_label(pool, &strides).text,
                   nb_expr_label(pool, view->offset).text);
    nb_text_end_line(text);
}

static void print_step(const nb_step *step, size_t index, nb_text *text) {
    nb_text_end_line(text);
    nb_text_append(text, "step %zu: %s", index, nb_step_label(step).text);
    nb_text_end_line(text);
    for (int slot = 0; slot < step->operand_count; slot++) {
        const nb_operand *own = &step->operands[slot];
        nb_text_append(text, "slot%d: %s %%%zu in buffer %d from %s, ", slot,
                       nb_access_name(own->access), own->value->id, own->buffer,
                       nb_expr_label(step->pool, own->start).text);
        print_view(step->pool, &own->view, text);
    }
    nb_view *views[NB_STEP_VIEWS];
    for (int i = 0, count = nb_step_views(step, views); i < count; i++) {
        nb_text_append(text, "input %d: slot%d, ", i, views[i]->slot);
        print_view(step->pool, views[i], text);
    }
    const nb_region *region = nb_step_is_product(step) ? &step->epilogue : &step->region;
    if (region->store_count)
        nb_region_print(region, text);
}

void nb_plan_print(const nb_plan *plan, nb_text *text) {
    for (size_t i = 0; i < plan->buffers.count; i++)
        print_buffer(plan, i, text);
    for (size_t i = 0; i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        nb_text_append(text, "body %zu: steps %zu to below %zu, at most %s times%s", i, span->first,
                       span->end, nb_expr_label(&plan->graph->pool, span->trips).text,
                       nb_span_waits(span) ? ", while a condition holds" : "");
        nb_text_end_line(text);
    }
    for (size_t i = 0; i < plan->steps.count; i++)
        print_step(&plan->steps.items[i], i, text);
}
