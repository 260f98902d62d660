/* Outputs whose shapes depend on data: their bounds, their real shapes, and their allocators. */
#include "context/context.h"
#include "ir/expr/expr_walk.h"
#include "ir/graph/routines.h"

static const nb_graph *graph_of(const nb_context *context) {
    return context->engine->plans.items[context->profile]->graph;
}

bool nb_context_is_unbounded(const nb_context *context, size_t index) {
    const nb_graph *graph = graph_of(context);
    return graph->measures.count &&
           nb_data_can_reach(&graph->pool, nb_port_shape(nb_port_at(graph, index)), NB_NO_BOUND);
}

bool nb_context_output_grows(const nb_context *context, size_t index) {
    const nb_graph *graph = graph_of(context);
    return context->sources[index].allocate &&
           nb_shape_is_unbounded(&graph->pool, nb_port_shape(nb_port_at(graph, index)));
}

nb_status nb_context_bound_shape(const nb_context *context, size_t index, const nb_sizes *sizes,
                                 nb_dims *shape) {
    const nb_graph *graph = graph_of(context);
    const nb_shape *extents = nb_port_shape(nb_port_at(graph, index));
    *shape = nb_shape_evaluate(sizes, extents);
    if (nb_shape_stage(&graph->pool, extents) == 0)
        return NB_OK;
    if (nb_context_is_unbounded(context, index)) {
        for (int axis = 0; axis < shape->rank; axis++)
            if (nb_expr_at(&graph->pool, extents->d[axis])->stage)
                shape->d[axis] = -1;
        return NB_OK;
    }
    nb_bounds bounds;
    NB_TRY(nb_bounds_init(&bounds, graph, sizes->symbols, sizes->symbols));
    nb_status status = NB_OK;
    for (int axis = 0; status == NB_OK && axis < shape->rank; axis++)
        status = nb_bounds_high(&bounds, extents->d[axis], &shape->d[axis]);
    nb_bounds_release(&bounds);
    return status;
}

nb_dims nb_context_known_shape(const nb_context *context, size_t index) {
    const nb_graph *graph = graph_of(context);
    const nb_shape *extents = nb_port_shape(nb_port_at(graph, index));
    nb_dims shape = nb_shape_evaluate(&context->latest->sizes, extents);
    for (int axis = 0; axis < shape.rank; axis++)
        if (nb_expr_at(&graph->pool, extents->d[axis])->stage > context->latest->stage)
            shape.d[axis] = -1;
    return shape;
}

size_t nb_context_known_bytes(const nb_context *context, size_t index) {
    const nb_port *port = nb_port_at(graph_of(context), index);
    int64_t volume = nb_dims_volume(nb_context_known_shape(context, index));
    return volume < 0 || port->decides_shape || port->partner
               ? context->current->bytes[index]
               : nb_type_bytes(port->type, (size_t)volume);
}

nb_status nb_context_allocate_output(nb_context *context, size_t index, size_t size) {
    const nb_output_source *source = &context->sources[index];
    const char *name = nb_port_at(context->engine->graph, index)->name;
    void *address = source->allocate(source->user, name, size);
    if (!address)
        return NB_FAIL(NB_ERROR_OUT_OF_MEMORY, "the allocator of output \"%s\" has no %zu bytes",
                       name, size);
    NB_TRY(nb_context_check_alignment(context, index, address));
    context->addresses[index] = address;
    return NB_OK;
}

bool nb_context_allocates_late(const nb_context *context, size_t index) {
    const nb_graph *graph = graph_of(context);
    return context->sources[index].allocate &&
           nb_shape_stage(&graph->pool, nb_port_shape(nb_port_at(graph, index))) > 0;
}

nb_status nb_context_begin_run(nb_context *context) {
    context->latest = context->current;
    for (size_t i = 0; i < context->allocation_count; i++)
        context->allocations[i].used = 0;
    for (size_t i = 0; i < nb_port_count(context->engine->graph); i++) {
        context->sources[i].unbounded_bytes = 0;
        if (!context->sources[i].allocate)
            continue;
        context->addresses[i] = NULL;
        if (context->current->bytes[i] && !nb_context_allocates_late(context, i))
            NB_TRY(nb_context_allocate_output(context, i, context->current->bytes[i]));
    }
    return NB_OK;
}

/* Whether a tensor's shape follows an extent of a state that the latest run has changed. */
static nb_status find_whether_states_decide(const nb_context *context, size_t index,
                                            bool *follows) {
    const nb_graph *graph = graph_of(context);
    const nb_shape *shape = nb_port_shape(nb_port_at(graph, index));
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; context->current && context->states_moved && i < states->count; i++) {
        const nb_shape *own = &graph->inputs.items[states->items[i].input].shape;
        for (int axis = 0; axis < own->rank; axis++) {
            bool moved = nb_evaluate(&context->current->sizes, own->d[axis]) !=
                         context->inputs[states->items[i].input].shape.d[axis];
            for (int k = 0; moved && !*follows && k < shape->rank; k++)
                NB_TRY(nb_expr_mentions(&graph->pool, shape->d[k], own->d[axis], follows));
        }
    }
    return NB_OK;
}

nb_status nb_context_get_max_shape(nb_context *context, const char *name, nb_dims *shape) {
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    NB_REQUIRE(shape);
    size_t index;
    NB_TRY(nb_port_find(context->engine->graph, name, &index));
    const nb_port *port = nb_port_at(context->engine->graph, index);
    if (!port->value && (port->branch.chooser || port->partner) && context->inputs[index].is_set)
        return nb_context_get_tensor_shape(context, name, shape);
    if (nb_context_has_open_branch(context))
        return nb_context_open_shape(context, index, true, shape);
    bool follows = false;
    NB_TRY(find_whether_states_decide(context, index, &follows));
    NB_TRY(follows ? nb_context_resolve_shapes(context) : nb_context_recall_shapes(context));
    return nb_context_bound_shape(context, index, &context->current->sizes, shape);
}

nb_status nb_context_get_tensor_size(nb_context *context, const char *name, size_t *size) {
    NB_REQUIRE(size);
    nb_dims shape;
    size_t index;
    NB_TRY(nb_context_get_max_shape(context, name, &shape));
    NB_TRY(nb_port_find(context->engine->graph, name, &index));
    if (nb_dims_volume(shape) < 0)
        return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_SHAPE_FROM_DATA,
                            "the size of \"%s\" comes from data and has no bound; call "
                            "nb_context_set_output_allocator",
                            name);
    *size = nb_type_bytes(nb_port_at(context->engine->graph, index)->type,
                          (size_t)nb_dims_volume(shape));
    return NB_OK;
}

nb_status nb_context_set_output_allocator(nb_context *context, const char *name,
                                          nb_output_allocator allocator, void *user) {
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    size_t index;
    NB_TRY(nb_engine_find_given_port(context->engine, name, &index));
    if (index < context->engine->graph->inputs.count)
        return NB_INVALID("\"%s\" is an input, and only outputs have allocators", name);
    context->sources[index] = (nb_output_source){allocator, user, 0};
    context->addresses[index] = NULL;
    return NB_OK;
}

void *nb_allocate_in_array(void *user, const char *name, size_t size) {
    (void)name;
    nb_array *array = user;
    void *data = array ? nb_allocate_aligned(size) : NULL;
    if (data) {
        nb_free(array->data);
        array->data = data;
    }
    return data;
}

nb_status nb_context_receive_in_array(nb_context *context, const nb_port *port, nb_array *array) {
    nb_dims shape;
    NB_TRY(nb_context_get_max_shape(context, port->name, &shape));
    size_t index;
    NB_TRY(nb_port_find(context->engine->graph, port->name, &index));
    const nb_graph *graph = graph_of(context);
    bool is_unbounded =
        nb_shape_is_unbounded(&graph->pool, nb_port_shape(nb_port_at(graph, index)));
    for (int axis = 0; is_unbounded && axis < shape.rank; axis++)
        shape.d[axis] = 0;
    if (!array->data || nb_dims_volume(shape) > nb_dims_volume(array->shape)) {
        nb_array_release(array);
        NB_TRY(nb_array_create(port->type, shape, port->layout, array));
    }
    return is_unbounded
               ? nb_context_set_output_allocator(context, port->name, nb_allocate_in_array, array)
               : nb_context_set_tensor_address(context, port->name, array->data);
}
