/* Gives each intermediate tensor a fixed place in one arena, from the most that it can need.
 * The largest go first, each to the lowest offset that is free for all its life. */
#include "compiler/passes.h"
#include <stdlib.h>

enum { ALIGNMENT = 256 };

/* No machine holds a tensor of this size, and sums of such sizes cannot overflow. */
static const int64_t max_bytes = (int64_t)1 << 44;

typedef struct {
    nb_buffer *buffer;
    size_t first, last; /* steps */
} tenant;

typedef NB_VECTOR(const tenant *) tenants;

static int larger_first(const void *left, const void *right) {
    const tenant *a = left, *b = right;
    if (a->buffer->size != b->buffer->size)
        return a->buffer->size > b->buffer->size ? -1 : 1;
    return (a->first > b->first) - (a->first < b->first);
}

static int lower_first(const void *left, const void *right) {
    size_t a = (*(const tenant *const *)left)->buffer->offset;
    size_t b = (*(const tenant *const *)right)->buffer->offset;
    return (a > b) - (a < b);
}

static nb_status measure(nb_graph *graph, nb_buffer *buffer) {
    nb_value node = buffer->node;
    int64_t elements =
        nb_larger(nb_expr_high(&graph->pool, nb_shape_volume(&graph->pool, &node->shape)), 0);
    int64_t size = (int64_t)nb_type_size(node->place.type);
    if (elements > max_bytes / size)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "layer \"%s\": a tensor of shape %s can be too large to store; lower the "
                       "profile's maximum",
                       node->origin ? graph->layers.items[node->origin->layers[0]].name : "",
                       nb_shape_label(&graph->pool, &node->shape).text);
    buffer->size = (size_t)(elements * size);
    if (buffer->alternates)
        buffer->size = 2 * nb_round_up(buffer->size, ALIGNMENT);
    return NB_OK;
}

static size_t room_for(const tenant *t) {
    return nb_round_up(t->buffer->size, ALIGNMENT);
}

/* `live` lists, for each step, the tenants that have their place already. */
static bool settle(nb_plan *plan, const tenant *t, tenants *live, tenants *neighbours) {
    neighbours->count = 0;
    for (size_t step = t->first; step <= t->last; step++) {
        for (size_t i = 0; i < live[step].count; i++)
            if ((step == t->first || live[step].items[i]->first == step) &&
                !NB_APPEND(neighbours, live[step].items[i]))
                return false;
        if (!NB_APPEND(&live[step], t))
            return false;
    }
    if (neighbours->count)
        qsort(neighbours->items, neighbours->count, sizeof(const tenant *), lower_first);
    size_t offset = 0;
    for (size_t i = 0;
         i < neighbours->count && neighbours->items[i]->buffer->offset < offset + room_for(t);
         i++) {
        size_t end = neighbours->items[i]->buffer->offset + room_for(neighbours->items[i]);
        offset = end > offset ? end : offset;
    }
    t->buffer->offset = offset;
    if (offset + room_for(t) > plan->arena_size)
        plan->arena_size = offset + room_for(t);
    return true;
}

/* What a loop reads from outside, or leaves behind, lives through all of its iterations. */
static void span_loops(const nb_plan *plan, tenant *all) {
    for (size_t i = 0; i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        if (span->first == span->end)
            continue;
        if (span->condition >= 0 && all[span->condition].last < span->end) /* the host reads it */
            all[span->condition].last = span->end - 1;
        for (tenant *t = all; t < all + plan->buffers.count; t++) {
            if (t->first < span->first && t->last >= span->first && t->last < span->end)
                t->last = span->end - 1;
            if (t->first > span->first && t->first < span->end && t->last >= span->end)
                t->first = span->first;
        }
    }
}

/* Whether a step is worth running beside the one before it, as a small branch of a network is. */
static bool can_overlap(const nb_plan *plan, size_t index) {
    enum { MOST_BYTES = 2 << 20 };
    const nb_step *step = &plan->steps.items[index], *previous = step - 1;
    bool ok = (step->kind == NB_STEP_CONV || step->kind == NB_STEP_MATMUL) &&
              !step->is.epilogue.has_residual && previous->region.instructions.count &&
              !previous->beside_previous &&
              plan->buffers.items[step->slots[0].buffer].size <= MOST_BYTES;
    for (int slot = 1; ok && slot < step->slot_count; slot++)
        ok = step->slots[slot].buffer != previous->slots[0].buffer;
    return ok;
}

static bool settle_all(nb_plan *plan, tenant *all, tenants *live) {
    for (size_t step = 0; step < plan->steps.count; step++)
        for (int slot = 0; slot < plan->steps.items[step].slot_count; slot++) {
            int number = plan->steps.items[step].slots[slot].buffer;
            size_t first = all[number].buffer ? all[number].first
                                              : step - plan->steps.items[step].beside_previous;
            all[number] = (tenant){&plan->buffers.items[number], first, step};
        }
    span_loops(plan, all);
    qsort(all, plan->buffers.count, sizeof *all, larger_first);
    tenants neighbours = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < plan->buffers.count; i++)
        ok = all[i].buffer->kind != NB_BUFFER_ARENA || settle(plan, &all[i], live, &neighbours);
    nb_free(neighbours.items);
    return ok;
}

nb_status nb_plan_memory(nb_plan *plan) {
    for (size_t i = 0; i < plan->buffers.count; i++)
        NB_TRY(measure(plan->graph, &plan->buffers.items[i]));
    for (size_t i = 1; plan->overlaps_steps && i < plan->steps.count; i++)
        plan->steps.items[i].beside_previous = can_overlap(plan, i);
    tenant *all = NB_NEW(tenant, plan->buffers.count);
    tenants *live = NB_NEW(tenants, plan->steps.count);
    bool ok = all && live && settle_all(plan, all, live);
    for (size_t step = 0; live && step < plan->steps.count; step++) {
        size_t size = 0;
        for (size_t i = 0; i < live[step].count; i++)
            size += live[step].items[i]->buffer->size;
        plan->peak_live_size = size > plan->peak_live_size ? size : plan->peak_live_size;
        nb_free(live[step].items);
    }
    nb_free(all);
    nb_free(live);
    return ok ? nb_graph_status(plan->graph) : NB_ERROR_OUT_OF_MEMORY;
}
