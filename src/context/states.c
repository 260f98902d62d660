/* A context's states: their memory, and their shapes from one run to the next. */
#include "context/context.h"
#include <inttypes.h>

static const nb_port *input_of(const nb_context *context, const nb_state *state) {
    return &context->engine->graph->inputs.items[state->input];
}

static nb_dims shape_before(const nb_context *context, const nb_sizes *sizes,
                            const nb_state *state) {
    return nb_shape_evaluate(sizes,
                             &nb_context_plan(context)->graph->inputs.items[state->input].shape);
}

nb_status nb_context_find_states(const nb_context *context, const char *name,
                                 const nb_state **first, const nb_state **end) {
    const nb_engine *engine = context->engine;
    if (engine->states.count == 0)
        return NB_INVALID("the engine has no state; see nb_network_declare_state");
    *first = engine->states.items;
    *end = *first + engine->states.count;
    if (!name)
        return NB_OK;
    size_t index;
    NB_TRY(nb_port_find(engine->graph, name, &index));
    if (!(*first = nb_engine_state_of(engine, index)))
        return NB_INVALID("\"%s\" is not a state", name);
    *end = *first + 1;
    return NB_OK;
}

nb_status nb_context_enqueue_in_order(nb_context *context, nb_enqueuer enqueue, void *state,
                                      nb_stream stream) {
    bool is_current = false;
    return context->queue ? context->engine->device->backend->submit(context->queue, enqueue, state,
                                                                     NULL, &is_current, stream)
                          : enqueue(state, NULL);
}

/* ---- Fresh states ---- */

/* Whether it is empty when all states are fresh. */
static bool starts_empty(const nb_context *context, const nb_state *state) {
    const nb_engine *engine = context->engine;
    int64_t symbol = state->axis < 0
                         ? -1
                         : nb_input_symbol(engine->graph, input_of(context, state), state->axis);
    bool ok = symbol >= 0 && !nb_symbol_is_given(engine->graph, symbol);
    for (size_t i = 0; ok && i < engine->profiles.count; i++)
        ok = engine->profiles.items[i].min[symbol] == 0;
    return ok;
}

typedef struct {
    nb_context *context;
    const nb_state *state;
} clearing;

static nb_status enqueue_zeros(void *job, nb_stream stream) {
    const clearing *c = job;
    void *memory = c->context->states[c->state->input];
    size_t size = nb_state_bytes(c->state);
    if (c->context->queue)
        return c->context->engine->device->backend->fill(memory, 0, size, stream);
    memset(memory, 0, size);
    return NB_OK;
}

static nb_status clear(nb_context *context, const nb_state *state) {
    const nb_backend *backend = context->engine->device->backend;
    nb_input_state *input = &context->inputs[state->input];
    if (input->is_dirty && nb_state_bytes(state))
        NB_TRY(nb_context_enqueue_in_order(context, enqueue_zeros, &(clearing){context, state},
                                           context->queue ? backend->own_stream(context->queue)
                                                          : NULL));
    input->is_dirty = false;
    return NB_OK;
}

nb_status nb_context_create_states(nb_context *context) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; i < states->count; i++) {
        const nb_state *state = &states->items[i];
        nb_status status = nb_device_allocate(context->engine->device, nb_state_bytes(state),
                                              &context->states[state->input]);
        if (status != NB_OK) {
            nb_prefix_error("state \"%s\"", input_of(context, state)->name);
            return status;
        }
        context->inputs[state->input] = (nb_input_state){.is_dirty = true, .is_fresh = true};
        NB_TRY(clear(context, state));
    }
    /* The first run may be in a graph of the caller's, which nothing orders after that. */
    return states->count && context->queue ? context->engine->device->backend->wait(context->queue)
                                           : NB_OK;
}

void nb_context_destroy_states(nb_context *context) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; context->states && i < states->count; i++)
        nb_device_release(context->engine->device, context->states[states->items[i].input]);
    nb_device_release(context->engine->device, context->spare_state);
}

nb_status nb_context_clear_fresh_states(nb_context *context) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; i < states->count; i++) {
        const nb_state *state = &states->items[i];
        if (context->inputs[state->input].is_fresh &&
            nb_context_reads_input(context, state->input) &&
            nb_dims_volume(shape_before(context, &context->current->sizes, state)) > 0)
            NB_TRY(clear(context, state));
    }
    return NB_OK;
}

/* The next run may be in a graph of the caller's, so what it will read is cleared at once. Nothing
 * else would order that graph after the clearing. */
static nb_status reset(nb_context *context, const nb_state *state, const nb_state *end) {
    for (; state < end; state++) {
        nb_input_state *input = &context->inputs[state->input];
        input->is_dirty |= context->was_captured;
        if (context->was_captured || !starts_empty(context, state))
            NB_TRY(clear(context, state));
        input->is_set = false;
        input->is_fresh = true;
    }
    return context->was_captured ? context->engine->device->backend->wait(context->queue) : NB_OK;
}

nb_status nb_context_reset_state(nb_context *context, const char *name) {
    NB_REQUIRE(context);
    const nb_state *state, *end;
    NB_TRY(nb_context_find_states(context, name, &state, &end));
    int previous;
    NB_TRY(nb_device_enter(context->engine->device, &previous));
    nb_status status = reset(context, state, end);
    nb_device_leave(context->engine->device, previous);
    context->current = NULL;
    return status;
}

/* ---- Shapes ---- */

/* Whether an input that is given, or a state that is not fresh, has this symbol as an extent. */
static bool has_value(const nb_context *context, int64_t symbol) {
    const nb_graph *graph = context->engine->graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        for (int axis = 0;
             nb_context_shapes_run(context, i) && axis < graph->inputs.items[i].shape.rank; axis++)
            if (nb_input_symbol(graph, &graph->inputs.items[i], axis) == symbol)
                return true;
    return false;
}

/* Where an exporter has not named a batch alike everywhere, a layer still demands that they agree,
 * or the output has the other's. Gives that other symbol, or -1. */
static int64_t demanded_symbol(const nb_context *context, const nb_state *state, int axis) {
    const nb_graph *graph = context->engine->graph;
    nb_expr own = input_of(context, state)->shape.d[axis];
    nb_expr other = nb_port_shape(&graph->outputs.items[state->output])->d[axis];
    for (size_t i = 0; i <= graph->guards.count; i++) {
        const nb_expr_node *node = nb_expr_at(&graph->pool, other);
        if (node->kind == NB_EXPR_SYMBOL && has_value(context, node->number))
            return node->number;
        const nb_guard *guard = i < graph->guards.count ? &graph->guards.items[i] : NULL;
        bool equates = guard && nb_expr_at(&graph->pool, guard->condition)->kind == NB_EXPR_EQUAL;
        other = equates && guard->left == own    ? guard->right
                : equates && guard->right == own ? guard->left
                                                 : own;
    }
    return -1;
}

static void shape_fresh_state(nb_context *context, const nb_state *state) {
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    const nb_port *port = input_of(context, state);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        int64_t symbol = nb_input_symbol(context->engine->graph, port, axis);
        if (symbol < 0 || has_value(context, symbol))
            continue;
        int64_t other = axis == state->axis ? -1 : demanded_symbol(context, state, axis);
        context->symbols[symbol] = other < 0 ? range->min[symbol] : context->symbols[other];
    }
}

static nb_status check_within_profile(const nb_context *context, const nb_state *state) {
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    const nb_port *port = input_of(context, state);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        int64_t symbol = nb_input_symbol(context->engine->graph, port, axis);
        if (symbol >= 0)
            NB_TRY(nb_context_check_range(context, port->name, "axis", (size_t)axis,
                                          context->symbols[symbol], range->min[symbol],
                                          range->max[symbol]));
    }
    return NB_OK;
}

nb_status nb_context_shape_states(nb_context *context) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; i < states->count; i++) {
        const nb_state *state = &states->items[i];
        if (!nb_context_reads_input(context, state->input))
            continue;
        if (context->inputs[state->input].is_fresh)
            shape_fresh_state(context, state);
        nb_status status = check_within_profile(context, state);
        if (status != NB_OK) {
            nb_prefix_error(
                "a state is outside the profile, and can be cut back, reset or written");
            return status;
        }
    }
    return NB_OK;
}

/* False if the run leaves it alone: a branch that has nothing new for it gives an empty output. */
static bool find_next_shape(const nb_context *context, const nb_sizes *sizes, const nb_state *state,
                            nb_dims *shape) {
    const nb_port *output = &nb_context_plan(context)->graph->outputs.items[state->output];
    *shape = nb_shape_evaluate(sizes, nb_port_shape(output));
    return state->axis >= 0 || nb_dims_volume(*shape) != 0;
}

nb_status nb_context_check_states(const nb_context *context, const nb_sizes *sizes) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; i < states->count; i++) {
        const nb_state *state = &states->items[i];
        const nb_port *port = input_of(context, state);
        nb_dims next;
        if (!find_next_shape(context, sizes, state, &next))
            continue;
        for (int axis = 0; axis < next.rank; axis++) {
            bool is_fixed = nb_input_symbol(context->engine->graph, port, axis) < 0;
            if (is_fixed && next.d[axis] != state->capacity.d[axis])
                return NB_INVALID("state \"%s\" has the shape %s, but this run would give it %s",
                                  port->name,
                                  nb_shape_label(&context->engine->graph->pool, &port->shape).text,
                                  nb_dims_label(next).text);
            if (next.d[axis] > state->capacity.d[axis])
                return NB_INVALID("state \"%s\": this run would make axis %d %" PRId64
                                  ", past its capacity of %" PRId64
                                  "; cut it back, reset it, or build with a larger maximum",
                                  port->name, axis, next.d[axis], state->capacity.d[axis]);
        }
    }
    return NB_OK;
}

bool nb_context_moves_states(const nb_context *context) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; i < states->count; i++) {
        nb_dims now = shape_before(context, &context->current->sizes, &states->items[i]), next;
        if (find_next_shape(context, &context->current->sizes, &states->items[i], &next) &&
            memcmp(now.d, next.d, (size_t)next.rank * sizeof *next.d) != 0)
            return true;
    }
    return false;
}

void nb_context_advance_states(nb_context *context) {
    const nb_states *states = &context->engine->states;
    context->states_moved = nb_context_moves_states(context);
    for (size_t i = 0; i < states->count; i++) {
        nb_dims next;
        if (find_next_shape(context, &context->current->sizes, &states->items[i], &next))
            context->inputs[states->items[i].input] =
                (nb_input_state){true, next, .is_dirty = true};
    }
}

static nb_status check_cut(const nb_context *context, const nb_state *state, int64_t length) {
    const nb_input_state *input = &context->inputs[state->input];
    int64_t filled = input->is_fresh ? 0 : input->shape.d[state->axis];
    return length >= 0 && length <= filled
               ? NB_OK
               : NB_INVALID("state \"%s\" has %" PRId64
                            " along axis %d, so it cannot be cut back to %" PRId64,
                            input_of(context, state)->name, filled, state->axis, length);
}

nb_status nb_context_truncate_state(nb_context *context, const char *name, int64_t length) {
    NB_REQUIRE(context);
    const nb_state *first, *end;
    NB_TRY(nb_context_find_states(context, name, &first, &end));
    bool any_grows = false;
    for (const nb_state *state = first; state < end; state++) {
        any_grows |= state->axis >= 0;
        NB_TRY(state->axis >= 0 ? check_cut(context, state, length) : NB_OK);
    }
    if (!any_grows)
        return NB_INVALID("state \"%s\" has no growing axis%s, so it cannot be cut back",
                          input_of(context, first)->name,
                          end - first > 1 ? ", nor has any other" : "");
    for (const nb_state *state = first; state < end; state++)
        if (state->axis >= 0)
            context->inputs[state->input].shape.d[state->axis] = length;
    context->current = NULL;
    return NB_OK;
}
