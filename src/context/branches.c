/* Inputs that choose a branch. Their values are symbols, which the caller either sets, or leaves at
 * an address for each run to read. Until that run, shapes are known only as bounds. */
#include "context/context.h"
#include "ir/graph/routines.h"

bool nb_context_reads_input(const nb_context *context, size_t index) {
    return nb_input_is_read(context->engine->graph, index, context->symbols);
}

static bool is_open(const nb_context *context, size_t index) {
    return context->engine->graph->inputs.items[index].chooses_branch &&
           (context->addresses[index] || !context->inputs[index].is_set);
}

bool nb_context_has_open_branch(const nb_context *context) {
    for (size_t i = 0; i < context->engine->graph->inputs.count; i++)
        if (is_open(context, i))
            return true;
    return false;
}

/* ---- Before a run ---- */

typedef struct {
    nb_device *device;
    const void *from;
    size_t size;
    uint64_t value;
} reading;

static nb_status read_device(void *state, nb_stream stream) {
    reading *r = state;
    return nb_device_read(r->device, &r->value, r->from, r->size, stream);
}

static nb_status read_choice(nb_context *context, size_t index, bool on_host, nb_stream stream) {
    const nb_port *port = &context->engine->graph->inputs.items[index];
    reading r = {context->engine->device, context->addresses[index], nb_type_size(port->type), 0};
    if (!r.from)
        return NB_INVALID("input \"%s\" has no address or value; call "
                          "nb_context_set_input_values or nb_context_set_tensor_address",
                          port->name);
    if (on_host) {
        memcpy(&r.value, r.from, r.size);
    } else {
        NB_TRY(nb_context_check_device_address(context, index));
        NB_TRY(r.device->backend->submit_stepwise(context->queue, read_device, &r, stream));
    }
    int64_t value =
        nb_array_get(&(nb_array){.type = port->type, .shape = NB_SCALAR, .data = &r.value}, 0) != 0;
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    size_t symbol = port->first_symbol;
    NB_TRY(nb_context_check_range(context, port->name, "value", 0, value, range->min[symbol],
                                  range->max[symbol]));
    if (context->symbols[symbol] != value)
        context->current = NULL;
    context->symbols[symbol] = value;
    context->inputs[index].is_set = true;
    return NB_OK;
}

nb_status nb_context_read_choices(nb_context *context, bool on_host, nb_stream stream) {
    for (size_t i = 0; i < context->engine->graph->inputs.count; i++)
        if (is_open(context, i))
            NB_TRY(read_choice(context, i, on_host, stream));
    return NB_OK;
}

/* ---- Shapes, whichever branches are taken ---- */

/* A symbol lies among the extents of the inputs that have it. */
static nb_status span_symbols(const nb_context *context, int64_t *low, int64_t *high) {
    const nb_graph *graph = context->engine->graph;
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    for (size_t i = 0; i < graph->pool.symbols.count; i++) {
        low[i] = INT64_MAX;
        high[i] = INT64_MIN;
    }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        if (is_open(context, i)) {
            low[port->first_symbol] = range->min[port->first_symbol];
            high[port->first_symbol] = range->max[port->first_symbol];
            continue;
        }
        if (!port->branch.chooser && !port->partner)
            NB_TRY(nb_context_check_is_set(context, i));
        for (int axis = 0; axis < port->shape.rank; axis++) {
            int64_t symbol = nb_input_symbol(graph, port, axis);
            if (symbol < 0 || !context->inputs[i].is_set)
                continue;
            low[symbol] = nb_smaller(low[symbol], context->inputs[i].shape.d[axis]);
            high[symbol] = nb_larger(high[symbol], context->inputs[i].shape.d[axis]);
        }
    }
    /* The rest are values, and the extents of a branch's inputs that have no shape yet. */
    for (size_t i = 0; i < graph->pool.symbols.count; i++)
        if (low[i] > high[i]) {
            low[i] = range->min[i];
            high[i] = range->max[i];
        }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        if (!port->decides_shape || is_open(context, i))
            continue;
        size_t size = (size_t)nb_dims_volume(context->inputs[i].shape) * sizeof *low;
        memcpy(low + port->first_symbol, context->symbols + port->first_symbol, size);
        memcpy(high + port->first_symbol, context->symbols + port->first_symbol, size);
    }
    return NB_OK;
}

nb_status nb_context_open_shape(const nb_context *context, size_t index, bool as_bound,
                                nb_dims *shape) {
    const nb_graph *graph = nb_context_plan(context)->graph;
    const nb_shape *extents = nb_port_shape(nb_port_at(graph, index));
    size_t count = graph->pool.symbols.count;
    int64_t *ends = NB_NEW(int64_t, 2 * count);
    nb_bounds bounds = {0};
    nb_status status = ends ? span_symbols(context, ends, ends + count) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        status = nb_bounds_init(&bounds, graph, ends, ends + count);
    *shape = (nb_dims){.rank = extents->rank};
    for (int axis = 0; status == NB_OK && axis < shape->rank; axis++) {
        status = nb_bounds_high(&bounds, extents->d[axis], &shape->d[axis]);
        if ((!as_bound && bounds.exprs[extents->d[axis]].low < shape->d[axis]) ||
            (nb_context_is_unbounded(context, index) &&
             nb_expr_at(&graph->pool, extents->d[axis])->stage))
            shape->d[axis] = -1;
    }
    nb_bounds_release(&bounds);
    nb_free(ends);
    return status;
}
