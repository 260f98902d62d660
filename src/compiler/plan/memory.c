/* Gives each intermediate tensor a fixed place in one arena, from the most that it can need.
 * The largest go first, each to the lowest offset that is free for all its life. That takes as
 * long as all lives together, so where those are very long, the longest get a simpler plan.
 * Tensors with no bound share allocations instead, which a context lets grow. */
#include "compiler/passes.h"
#include <math.h>
#include <stdlib.h>

enum { ALIGNMENT = NB_BUFFER_ALIGNMENT, LONG_LIFE = 128 /* steps */ };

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

static bool is_in_arena(const tenant *t) {
    return t->buffer->kind == NB_BUFFER_ARENA && !t->buffer->is_unbounded;
}

static size_t room_for(const tenant *t) {
    return nb_round_up(t->buffer->size, ALIGNMENT);
}

/* Takes the lowest place from `offset` on. `live` lists, for each step, the tenants that have their
 * place already. */
static bool settle(nb_plan *plan, const tenant *t, size_t offset, tenants *live,
                   tenants *neighbours) {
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

/* ---- Long lives ---- */

/* Its room, rounded up to three bits. */
static size_t class_of(const tenant *t) {
    size_t room = room_for(t), unit = 1;
    while (room / unit >= 8)
        unit *= 2;
    return nb_round_up(room, unit);
}

static int by_class(const tenant *a, size_t a_step, const tenant *b, size_t b_step) {
    if (class_of(a) != class_of(b))
        return class_of(a) > class_of(b) ? -1 : 1;
    return a_step != b_step ? (a_step > b_step) - (a_step < b_step) : (a > b) - (a < b);
}

static int by_class_and_first(const void *left, const void *right) {
    const tenant *a = *(const tenant *const *)left, *b = *(const tenant *const *)right;
    return by_class(a, a->first, b, b->first);
}

static int by_class_and_last(const void *left, const void *right) {
    const tenant *a = *(const tenant *const *)left, *b = *(const tenant *const *)right;
    return by_class(a, a->last, b, b->last);
}

static bool lives_long(const tenant *t) {
    return is_in_arena(t) && t->last - t->first > LONG_LIFE;
}

/* Each takes over the place of one of its class that has ended, or else a new one. */
static bool settle_long_lives(nb_plan *plan, const tenant *all) {
    const tenant **starts = NB_NEW(const tenant *, 2 * plan->buffers.count);
    if (!starts)
        return false;
    const tenant **ends = starts + plan->buffers.count;
    size_t count = 0;
    for (size_t i = 0; i < plan->buffers.count; i++)
        if (lives_long(&all[i]))
            ends[count] = starts[count] = &all[i], count++;
    qsort((void *)starts, count, sizeof *starts, by_class_and_first);
    qsort((void *)ends, count, sizeof *ends, by_class_and_last);
    for (size_t i = 0, ended = 0; i < count; i++) {
        if (class_of(ends[ended]) != class_of(starts[i]))
            ended = i;
        bool takes_over = ends[ended]->last < starts[i]->first;
        starts[i]->buffer->offset = takes_over ? ends[ended++]->buffer->offset : plan->arena_size;
        plan->arena_size += takes_over ? 0 : class_of(starts[i]);
    }
    nb_free((void *)starts);
    return true;
}

/* ---- No bound ---- */

typedef struct {
    size_t free_from; /* a step */
    double usual;     /* the most bytes that a tenant has at `opt` */
} allocation;

typedef NB_VECTOR(allocation) allocations;

static int earlier_first(const void *left, const void *right) {
    const tenant *a = left, *b = right;
    return a->first != b->first ? (a->first > b->first) - (a->first < b->first)
                                : (a->buffer > b->buffer) - (a->buffer < b->buffer);
}

/* Takes the free allocation whose size is most like its own. What a loop holds may need two in a
 * row, so it gets new ones. */
static bool settle_unbounded(nb_plan *plan, const tenant *t, allocations *all) {
    nb_value node = t->buffer->node;
    double usual = fmax((double)nb_dims_volume(nb_shape_evaluate(&plan->opt, &node->shape)), 1) *
                   (double)nb_type_size(node->place.type);
    size_t best = all->count;
    for (size_t i = 0; i < all->count && !nb_node_is_loop_state(node); i++)
        if (all->items[i].free_from <= t->first &&
            (best == all->count ||
             fabs(all->items[i].usual - usual) < fabs(all->items[best].usual - usual)))
            best = i;
    t->buffer->allocation = best;
    for (size_t i = best; i <= best + t->buffer->alternates; i++) {
        if (i == all->count && !NB_APPEND(all, (allocation){0}))
            return false;
        all->items[i] = (allocation){t->last + 1, fmax(all->items[i].usual, usual)};
    }
    return true;
}

static bool settle_all_unbounded(nb_plan *plan, tenant *all) {
    allocations made = {0};
    bool ok = true;
    qsort(all, plan->buffers.count, sizeof *all, earlier_first);
    for (const tenant *t = all; ok && t < all + plan->buffers.count; t++)
        if (t->buffer->kind == NB_BUFFER_ARENA && t->buffer->is_unbounded)
            ok = settle_unbounded(plan, t, &made);
    plan->allocation_count = made.count;
    nb_free(made.items);
    return ok;
}

/* ---- Lives ---- */

/* Stretches a life over the loops round one of its ends that do not hold the other end too.
 * `inside` has 1 + the innermost span of each step, and `around` that of each span, or 0. */
static void stretch(const nb_plan *plan, tenant *t, const size_t *inside, const size_t *around) {
    const nb_span *spans = plan->spans.items;
    for (size_t i = inside[t->last]; i && t->first < spans[i - 1].first; i = around[i - 1])
        t->last = spans[i - 1].end - 1;
    for (size_t i = inside[t->first]; i && t->last >= spans[i - 1].end; i = around[i - 1])
        t->first = spans[i - 1].first;
}

/* What a loop reads from outside, or leaves behind, lives through all of its iterations. */
static bool span_loops(const nb_plan *plan, tenant *all) {
    size_t *inside = NB_NEW(size_t, plan->steps.count + plan->spans.count);
    if (!inside)
        return false;
    size_t *around = inside + plan->steps.count;
    for (size_t i = 0; i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        if (span->first == span->end)
            continue;
        if (nb_span_waits(span) && all[span->condition.buffer].last < span->end)
            all[span->condition.buffer].last = span->end - 1; /* the host reads it */
        around[i] = inside[span->first];
        for (size_t step = span->first; step < span->end; step++)
            inside[step] = i + 1;
    }
    for (size_t i = 0; i < plan->buffers.count; i++)
        stretch(plan, &all[i], inside, around);
    nb_free(inside);
    return true;
}

/* Finds the plan's peak, and whether the lives are too long to be followed step by step. */
static bool survey(nb_plan *plan, const tenant *all, bool *is_crowded) {
    size_t *changes = NB_NEW(size_t, plan->steps.count + 1), lives = 0, size = 0;
    if (!changes)
        return false;
    for (const tenant *t = all; t < all + plan->buffers.count; t++)
        if (is_in_arena(t)) {
            changes[t->first] += t->buffer->size;
            changes[t->last + 1] -= t->buffer->size;
            lives += t->last - t->first;
        }
    for (size_t step = 0; step < plan->steps.count; step++) {
        size += changes[step];
        plan->peak_live_size = size > plan->peak_live_size ? size : plan->peak_live_size;
    }
    *is_crowded = lives > LONG_LIFE * plan->steps.count;
    nb_free(changes);
    return true;
}

/* Whether one writes to a buffer that the other uses. */
static bool share_memory(const nb_step *a, const nb_step *b) {
    for (int i = 0; i < a->operand_count; i++)
        for (int k = 0; k < b->operand_count; k++)
            if (a->operands[i].buffer == b->operands[k].buffer &&
                (nb_step_writes(a, i) || nb_step_writes(b, k)))
                return true;
    return false;
}

/* Whether a step is worth running beside the one before it, as a small branch of a network is.
 * Until it waits, a kernel can read x, but must not read anything through the L1 cache. */
static bool can_overlap(const nb_plan *plan, size_t index) {
    enum { MOST_BYTES = 2 << 20 };
    const nb_step *step = &plan->steps.items[index], *previous = step - 1;
    bool ok = nb_step_is_product(step) && !previous->pdl_independent &&
              !share_memory(step, previous) &&
              (nb_step_is_product(previous) || previous->kind == NB_STEP_REGION);
    for (size_t i = 0; ok && i < step->epilogue.instructions.count; i++) {
        const nb_instruction *at = &step->epilogue.instructions.items[i];
        ok = at->kind != NB_LOAD || step->operands[at->slot].constant;
    }
    for (int slot = 0; ok && slot < step->operand_count; slot++)
        ok = !nb_step_writes(step, slot) ||
             (!plan->buffers.items[step->operands[slot].buffer].is_unbounded &&
              plan->buffers.items[step->operands[slot].buffer].size <= MOST_BYTES);
    return ok;
}

static bool settle_all(nb_plan *plan, tenant *all, tenants *live) {
    for (size_t step = 0; step < plan->steps.count; step++)
        for (int slot = 0; slot < plan->steps.items[step].operand_count; slot++) {
            int number = plan->steps.items[step].operands[slot].buffer;
            if (number == NB_NO_BUFFER)
                continue;
            size_t first = all[number].buffer ? all[number].first
                                              : step - plan->steps.items[step].pdl_independent;
            all[number] = (tenant){&plan->buffers.items[number], first, step};
        }
    bool is_crowded = false;
    if (!span_loops(plan, all) || !survey(plan, all, &is_crowded))
        return false;
    qsort(all, plan->buffers.count, sizeof *all, larger_first);
    tenants neighbours = {0};
    bool ok = !is_crowded || settle_long_lives(plan, all);
    size_t floor = plan->arena_size;
    for (size_t i = 0; ok && i < plan->buffers.count; i++)
        if (is_in_arena(&all[i]) && !(is_crowded && lives_long(&all[i])))
            ok = settle(plan, &all[i], floor, live, &neighbours);
    nb_free(neighbours.items);
    return ok && (!plan->synchronizes || settle_all_unbounded(plan, all));
}

nb_status nb_plan_memory(nb_plan *plan) {
    plan->arena_size = plan->peak_live_size = 0;
    NB_TRY(nb_size_buffers(plan));
    bool uses_pdl = nb_abilities_of(plan)->uses_pdl && plan->spans.count == 0;
    for (size_t i = 1; uses_pdl && i < plan->steps.count; i++)
        plan->steps.items[i].pdl_independent = can_overlap(plan, i);
    tenant *all = NB_NEW(tenant, plan->buffers.count);
    tenants *live = NB_NEW(tenants, plan->steps.count);
    bool ok = all && live && settle_all(plan, all, live);
    for (size_t step = 0; live && step < plan->steps.count; step++)
        nb_free(live[step].items);
    nb_free(all);
    nb_free(live);
    return ok ? nb_graph_status(plan->graph) : NB_ERROR_OUT_OF_MEMORY;
}
