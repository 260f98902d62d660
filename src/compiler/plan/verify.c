/* Checks a plan against the rules that its steps and the context rely on. It works from the
 * operands alone, apart from the passes that made them, and takes extents at the profile's `opt`.
 */
#include "compiler/plan/overlap.h"
#include "compiler/plan/parts.h"
#include "ir/step/chain.h"
#include "ir/step/epilogue.h"

#define REQUIRE(condition, ...)                                                                    \
    NB_TRY((condition) ? NB_OK : NB_FAIL(NB_ERROR_INTERNAL, __VA_ARGS__))

/* ---- One step ---- */

static nb_status check_access(const nb_step *step, int slot, nb_type type, nb_access access) {
    REQUIRE(slot >= 0 && slot < step->operand_count, "it names slot %d of %d", slot,
            step->operand_count);
    const nb_operand *own = &step->operands[slot];
    REQUIRE(own->access & access, "it %s slot %d, which is not for that",
            access == NB_READ ? "reads" : "writes", slot);
    REQUIRE(nb_type_size(own->view.type) == nb_type_size(type) &&
                nb_type_is_half(own->view.type) == nb_type_is_half(type),
            "it takes the %s of slot %d as %s", nb_type_name(own->view.type), slot,
            nb_type_name(type));
    return NB_OK;
}

static nb_status check_region(const nb_step *step, const nb_region *region) {
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        for (int k = 0; k < nb_instruction_arity(at); k++)
            REQUIRE(at->operands[k] >= 0 && (size_t)at->operands[k] < i,
                    "instruction %zu needs a later one", i);
        REQUIRE((at->kind == NB_ACCUMULATOR) == (i == 0 && region == &step->epilogue),
                "only an epilogue has an accumulator, and has it first");
        if (at->kind == NB_LOAD)
            NB_TRY(check_access(step, at->slot, at->type, NB_READ));
    }
    int written = 0;
    for (int slot = 0; slot < step->operand_count; slot++)
        written += nb_step_writes(step, slot);
    REQUIRE(region->store_count == written, "it has %d stores for %d results", region->store_count,
            written);
    for (int i = 0; i < region->store_count; i++)
        NB_TRY(check_access(step, region->stores[i].slot, region->stores[i].type, NB_WRITE));
    return NB_OK;
}

static nb_status check_slots(const nb_step *step) {
    nb_view *views[NB_STEP_VIEWS];
    for (int i = nb_step_views(step, views); i-- > 0;)
        NB_TRY(check_access(step, views[i]->slot, views[i]->type, NB_READ));
    if (nb_step_is_product(step))
        NB_TRY(check_region(step, &step->epilogue));
    return nb_step_is_product(step) || step->kind == NB_STEP_REGION
               ? check_region(step, &step->region)
               : NB_OK;
}

/* ---- Where operands lie ---- */

/* An operand's elements in its buffer. */
static nb_strided elements_of(const nb_plan *plan, const nb_operand *operand) {
    const nb_view *view = &operand->view;
    nb_strided found = {nb_evaluate(&plan->opt, operand->start) +
                            nb_evaluate(&plan->opt, view->offset),
                        .extents = nb_shape_evaluate(&plan->opt, &view->shape)};
    for (int axis = 0; axis < view->shape.rank; axis++)
        found.strides.d[axis] =
            found.extents.d[axis] > 1 ? nb_evaluate(&plan->opt, view->strides[axis]) : 0;
    return found;
}

static nb_status check_operand(const nb_plan *plan, const nb_step *step, int slot, bool has_sizes) {
    const nb_operand *own = &step->operands[slot];
    REQUIRE(own->buffer >= 0 && (size_t)own->buffer < plan->buffers.count, "slot %d has no buffer",
            slot);
    const nb_buffer *buffer = &plan->buffers.items[own->buffer];
    REQUIRE(own->constant == (buffer->kind == NB_BUFFER_WEIGHTS),
            "slot %d is wrong about being weights", slot);
    REQUIRE(own->access == NB_READ ||
                (buffer->kind != NB_BUFFER_INPUT && buffer->kind != NB_BUFFER_WEIGHTS),
            "slot %d writes to an input or to weights", slot);
    REQUIRE(own->access != NB_READ || !own->source || !buffer->alternates,
            "slot %d would have to move with two loops", slot);
    nb_strided f = elements_of(plan, own);
    if (!has_sizes || nb_dims_volume(f.extents) <= 0)
        return NB_OK;
    int64_t size = (int64_t)nb_type_size(own->view.type),
            start = nb_evaluate(&plan->opt, own->start);
    int64_t end = start + nb_evaluate(&plan->opt, own->elements);
    REQUIRE(start >= 0 && start * size % NB_SLOT_ALIGNMENT == 0, "slot %d is misaligned", slot);
    REQUIRE(f.first >= start && nb_strided_last(&f) < end &&
                (buffer->is_unbounded || (size_t)(end * size) <= buffer->size),
            "slot %d reaches outside its buffer", slot);
    for (const nb_operand *other = step->operands; other < own; other++) {
        if (other->buffer != own->buffer || !((own->access | other->access) & NB_WRITE) ||
            own->motion.ahead != other->motion.ahead)
            continue;
        nb_strided g = elements_of(plan, other);
        REQUIRE(nb_find_overlap(&f, &g) != NB_OVERLAPPING, "slot %d overlaps slot %d", slot,
                (int)(other - step->operands));
    }
    return NB_OK;
}

/* ---- What memory holds ---- */

/* A write or an update. */
typedef struct written {
    const nb_operand *operand;
    bool has_sizes;
    nb_strided elements;
    struct written *next;
} written;

typedef struct {
    const nb_plan *plan;
    written **contents;      /* for each buffer, what was written since it was last overwritten */
    NB_VECTOR(int) resident; /* the arena's buffers that have contents, by offset */
    int *tenants;            /* for each allocation, 1 + the buffer that was last written, or 0 */
    bool *is_meaningless;    /* for each step: its body does not run at `opt` */
    bool takes_chains;       /* the conditional ones, and not their steps */
    nb_bump bump;
} tracker;

/* Whatever shared the buffer's place in the arena, or its allocation, loses its contents. */
static bool move_in(tracker *t, int number) {
    const nb_buffer *all = t->plan->buffers.items, *own = &all[number];
    for (int half = 0; own->kind == NB_BUFFER_ARENA && own->is_unbounded && half <= own->alternates;
         half++) {
        int *tenant = &t->tenants[own->allocation + (size_t)half];
        if (*tenant && *tenant != number + 1)
            t->contents[*tenant - 1] = NULL;
        *tenant = number + 1;
    }
    if (own->kind != NB_BUFFER_ARENA || own->size == 0 || t->contents[number])
        return true;
    if (!NB_RESERVE(&t->resident, t->resident.count + 1))
        return false;
    int *resident = t->resident.items;
    size_t first = 0, end = t->resident.count;
    while (first < end) {
        size_t middle = (first + end) / 2;
        if (all[resident[middle]].offset + all[resident[middle]].size <= own->offset)
            first = middle + 1;
        else
            end = middle;
    }
    for (; end < t->resident.count && all[resident[end]].offset < own->offset + own->size; end++)
        t->contents[resident[end]] = NULL;
    memmove(resident + first + 1, resident + end, (t->resident.count - end) * sizeof *resident);
    t->resident.count += 1 - (end - first);
    resident[first] = number;
    return true;
}

/* A body's second iteration finds its own writes there. */
static nb_status note_write(tracker *t, const nb_operand *own, bool has_sizes) {
    written *added = nb_bump_allocate(&t->bump, sizeof *added);
    if (!added || !move_in(t, own->buffer))
        return NB_ERROR_OUT_OF_MEMORY;
    *added = (written){own, has_sizes, elements_of(t->plan, own), t->contents[own->buffer]};
    for (const written *w = added->next; w; w = w->next)
        if (w->operand == own || nb_node_is_loop_state(own->value))
            return NB_OK;
    for (const written *w = added->next; w && has_sizes && own->access == NB_WRITE; w = w->next)
        REQUIRE(!w->has_sizes || nb_find_overlap(&added->elements, &w->elements) != NB_OVERLAPPING,
                "it overwrites another part of its buffer");
    t->contents[own->buffer] = added;
    return NB_OK;
}

/* Whether `later` is the other, or holds their state after it. */
static bool comes_from(nb_value later, nb_value earlier) {
    while (later != earlier && later->input_count)
        later = nb_stored_base(later->inputs[0]);
    return later == earlier;
}

/* A state is always whole. What a step reads of it has been written, and after that it has only
 * been appended to. */
static nb_status check_state_read(const tracker *t, const nb_operand *own) {
    nb_value wanted = own->access == NB_UPDATE ? nb_stored_base(own->value->inputs[0]) : own->value;
    bool is_written = wanted->primitive == NB_STATE;
    for (const written *w = t->contents[own->buffer]; w; w = w->next) {
        nb_value value = w->operand->value;
        is_written |= value == wanted;
        REQUIRE(comes_from(wanted, value) ||
                    (value->primitive == NB_INSERT && value->attributes.variant != NB_AT_THE_END),
                "it reads a state that has been overwritten");
    }
    REQUIRE(is_written, "it reads a state before that is written");
    return NB_OK;
}

static nb_status check_read(const tracker *t, const nb_operand *own, bool has_sizes) {
    nb_buffer_kind kind = t->plan->buffers.items[own->buffer].kind;
    if (kind == NB_BUFFER_STATE)
        return check_state_read(t, own);
    if (kind == NB_BUFFER_INPUT || kind == NB_BUFFER_WEIGHTS)
        return NB_OK;
    REQUIRE(t->contents[own->buffer],
            "it reads buffer %d, which was not written or has been overwritten", own->buffer);
    if (!has_sizes || nb_node_is_loop_state(own->value))
        return NB_OK;
    nb_strided read = elements_of(t->plan, own);
    int64_t volume = 0;
    for (const written *w = t->contents[own->buffer]; w; w = w->next) {
        nb_overlap overlap = w->has_sizes ? nb_find_overlap(&read, &w->elements) : NB_DISJOINT;
        if (w->operand->access == NB_WRITE)
            volume += overlap == NB_DISJOINT ? 0 : nb_dims_volume(w->elements.extents);
        else
            REQUIRE(overlap != NB_OVERLAPPING || own->access == NB_UPDATE ||
                        nb_lies_in(w->operand->value, own->value),
                    "it reads a value that has been updated in place");
    }
    REQUIRE(volume >= nb_dims_volume(read.extents),
            "it reads parts of buffer %d that were not written", own->buffer);
    return NB_OK;
}

static bool lie_apart(const nb_plan *plan, int a, int b) {
    const nb_buffer *x = &plan->buffers.items[a], *y = &plan->buffers.items[b];
    if (x->kind == NB_BUFFER_ARENA && x->is_unbounded && y->kind == x->kind && y->is_unbounded)
        return x->allocation != y->allocation;
    return a != b &&
           (x->kind != NB_BUFFER_ARENA || y->kind != NB_BUFFER_ARENA || !x->size || !y->size ||
            x->offset + x->size <= y->offset || y->offset + y->size <= x->offset);
}

static nb_status check_independence(const nb_plan *plan, const nb_step *step) {
    const nb_step *previous = step - 1;
    for (int i = 0; i < step->operand_count; i++)
        for (int k = 0; k < previous->operand_count; k++) {
            int own = step->operands[i].buffer, other = previous->operands[k].buffer;
            REQUIRE(own == NB_NO_BUFFER || other == NB_NO_BUFFER ||
                        !(nb_step_writes(step, i) || nb_step_writes(previous, k)) ||
                        lie_apart(plan, own, other),
                    "it may run beside the step before it, but they share memory");
        }
    return NB_OK;
}

/* Writes come first, so that one which lands on an operand shows. */
static nb_status check_step(tracker *t, size_t index) {
    const nb_step *step = &t->plan->steps.items[index];
    bool has_sizes = !t->is_meaningless[index];
    if (step->idle_if != NB_ZERO && nb_chain_is_conditional(step) != t->takes_chains)
        return NB_OK;
    NB_TRY(check_slots(step));
    for (int slot = 0; slot < step->operand_count; slot++) {
        if (step->operands[slot].buffer == NB_NO_BUFFER && step->kind == NB_STEP_CHAIN)
            continue;
        NB_TRY(check_operand(t->plan, step, slot, has_sizes));
        if (step->operands[slot].access == NB_WRITE)
            NB_TRY(note_write(t, &step->operands[slot], has_sizes));
    }
    for (int slot = 0; slot < step->operand_count; slot++)
        if (step->operands[slot].access & NB_READ)
            NB_TRY(check_read(t, &step->operands[slot], has_sizes));
    for (int slot = 0; slot < step->operand_count; slot++)
        if (step->operands[slot].access == NB_UPDATE)
            NB_TRY(note_write(t, &step->operands[slot], has_sizes));
    return step->pdl_independent ? check_independence(t->plan, step) : NB_OK;
}

static nb_status check_steps(tracker *t, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        nb_status status = check_step(t, i);
        if (status == NB_ERROR_INTERNAL)
            nb_prefix_error("the plan is unsound: step %zu (%s)", i,
                            nb_step_label(&t->plan->steps.items[i]).text);
        NB_TRY(status);
    }
    return NB_OK;
}

/* A body is followed twice, since its second iteration has to find all that the first did. */
static nb_status check_body(tracker *t, const nb_span *body, size_t index) {
    size_t step = body->first;
    for (; index < body->next; index = t->plan->spans.items[index].next) {
        const nb_span *span = &t->plan->spans.items[index];
        NB_TRY(check_steps(t, step, span->first));
        NB_TRY(check_body(t, span, index + 1));
        NB_TRY(check_steps(t, span->first, span->end));
        if (nb_span_waits(span))
            NB_TRY(check_read(t, &span->condition, false));
        step = span->end;
    }
    return check_steps(t, step, body->end);
}

/* Whether all of a buffer's value has been written, which no step need read. */
static bool is_complete(const tracker *t, size_t buffer) {
    nb_value node = t->plan->buffers.items[buffer].node;
    int64_t missing = nb_dims_volume(nb_shape_evaluate(&t->plan->opt, &node->shape));
    for (const written *w = t->contents[buffer]; w; w = w->next) {
        if (!w->has_sizes)
            return true;
        missing -= w->operand->access == NB_WRITE ? nb_dims_volume(w->elements.extents) : 0;
    }
    return t->contents[buffer] && missing <= 0;
}

static nb_status check_plan(tracker *t) {
    const nb_plan *plan = t->plan;
    for (size_t i = 0; i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        if (!nb_span_may_run(plan, span, &plan->opt))
            memset(t->is_meaningless + span->first, true, span->end - span->first);
    }
    /* Data may never give what `opt` has for a measured extent. */
    if (nb_graph_broken_guard(plan->graph, &plan->opt, 0))
        memset(t->is_meaningless, true, plan->steps.count);
    NB_TRY(check_body(t, &(nb_span){.end = plan->steps.count, .next = plan->spans.count}, 0));
    size_t outputs = plan->states.count + plan->has_seed;
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const nb_buffer *buffer = &plan->buffers.items[i];
        outputs += buffer->kind == NB_BUFFER_OUTPUT && is_complete(t, i);
        REQUIRE(buffer->kind != NB_BUFFER_ARENA ||
                    buffer->offset + buffer->size <= plan->arena_size,
                "the plan is unsound: buffer %zu lies outside the arena", i);
    }
    REQUIRE(outputs == plan->graph->outputs.count,
            "the plan is unsound: it completes %zu of %zu outputs", outputs,
            plan->graph->outputs.count);
    return NB_OK;
}

static nb_status verify(const nb_plan *plan, bool takes_chains) {
    tracker t = {plan, NB_NEW(written *, plan->buffers.count), .takes_chains = takes_chains,
                 .tenants = NB_NEW(int, plan->allocation_count),
                 .is_meaningless = NB_NEW(bool, plan->steps.count)};
    nb_status status =
        t.contents && t.tenants && t.is_meaningless ? check_plan(&t) : NB_ERROR_OUT_OF_MEMORY;
    nb_free((void *)t.contents);
    nb_free(t.resident.items);
    nb_free(t.tenants);
    nb_free(t.is_meaningless);
    nb_bump_release(&t.bump);
    return status;
}

nb_status nb_plan_verify(const nb_plan *plan) {
    NB_TRY(verify(plan, false));
    for (size_t i = 0; i < plan->steps.count; i++)
        if (nb_chain_is_conditional(&plan->steps.items[i]))
            return verify(plan, true);
    return NB_OK;
}
