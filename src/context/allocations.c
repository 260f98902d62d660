/* Memory for the tensors that have no bound. A plan says which of them share an allocation. That
 * grows when a step is about to need more, and the context keeps it. */
#include "context/context.h"
#include "ir/graph/measures.h"
#include <inttypes.h>

static const size_t default_limit = (size_t)4 << 30;

nb_status nb_context_create_allocations(nb_context *context) {
    size_t most = 0;
    for (size_t i = 0; i < context->engine->plans.count; i++) {
        size_t own = context->engine->plans.items[i]->allocation_count;
        most = own > most ? own : most;
    }
    context->memory_limit = default_limit;
    if (context->engine->graph->measures.count == 0)
        return NB_OK;
    context->allocations = NB_NEW(nb_allocation, most + 1);
    context->allocation_count = context->allocations ? most + 1 : 0;
    return context->allocations ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

void nb_context_free_allocations(nb_context *context) {
    for (size_t i = 0; i < context->allocation_count; i++) {
        nb_device_release(context->engine->device, context->allocations[i].address);
        context->allocations[i] = (nb_allocation){0};
    }
}

nb_status nb_context_set_memory_limit(nb_context *context, size_t bytes) {
    NB_REQUIRE(context);
    nb_device *device = context->engine->device;
    int previous;
    NB_TRY(nb_device_enter(device, &previous));
    nb_status status = context->queue ? device->backend->wait(context->queue) : NB_OK;
    if (status == NB_OK) {
        nb_context_free_allocations(context);
        nb_context_outdate_replays(context);
        context->memory_limit = bytes;
    }
    nb_device_leave(device, previous);
    return status;
}

/* ---- What is too much ---- */

static nb_status blame(const nb_plan *plan, nb_value node, const nb_sizes *sizes,
                       nb_status status) {
    if (status == NB_OK)
        return status;
    nb_prefix_error("data gives a tensor the shape %s",
                    nb_dims_label(nb_shape_evaluate(sizes, &node->shape)).text);
    while (!node->origin && node->input_count) /* a pass has added it */
        node = node->inputs[0];
    nb_prefix_layer(plan->graph, node->origin);
    return status;
}

static nb_status check_elements(double count, int64_t most) {
    return count <= (double)most
               ? NB_OK
               : NB_FAIL_WITH(NB_ERROR_OUT_OF_MEMORY, NB_DETAIL_MEMORY_LIMIT,
                              "a tensor with no bound can have at most %" PRId64 " elements", most);
}

static double volume_of(const nb_sizes *sizes, const nb_shape *shape) {
    double volume = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        volume *= (double)nb_larger(nb_evaluate(sizes, shape->d[axis]), 0);
    return volume;
}

/* This comes before any product of such extents could overflow. */
static nb_status check_shape(const nb_plan *plan, nb_value node, const nb_sizes *sizes) {
    int64_t most = node->place.stored ? NB_MOST_UNBOUNDED : (int64_t)1 << 36;
    return blame(plan, node, sizes, check_elements(volume_of(sizes, &node->shape), most));
}

/* Of a body that is yet to be entered, the shapes may mean nothing. */
static bool is_measured_outside(const nb_plan *plan, nb_value node) {
    return node->scope != nb_scope_of_shape(plan->graph, &node->shape);
}

nb_status nb_check_unbounded_shapes(const nb_plan *plan, const nb_sizes *sizes, int32_t stage) {
    for (size_t i = 0; i < plan->unbounded.count; i++) {
        nb_value node = plan->unbounded.items[i];
        if (nb_shape_stage(&plan->graph->pool, &node->shape) == stage &&
            !is_measured_outside(plan, node))
            NB_TRY(check_shape(plan, node, sizes));
    }
    return NB_OK;
}

nb_status nb_check_shapes_of_body(const nb_plan *plan, const nb_sizes *sizes, const nb_span *body) {
    for (size_t i = 0; i < plan->unbounded.count; i++) {
        nb_value node = plan->unbounded.items[i];
        if (node->scope && node->scope->attributes.port == body->number &&
            is_measured_outside(plan, node))
            NB_TRY(check_shape(plan, node, sizes));
    }
    return NB_OK;
}

/* ---- Growing ---- */

static size_t total(const nb_context *context, bool only_used) {
    size_t sum = 0;
    for (size_t i = 0; i < context->allocation_count; i++)
        sum += only_used ? context->allocations[i].used : context->allocations[i].size;
    for (size_t i = 0; i < nb_port_count(context->engine->graph); i++)
        sum += context->sources[i].unbounded_bytes;
    return sum;
}

static nb_status check_limit(const nb_context *context, size_t more) {
    size_t needed = total(context, true) + more;
    return needed <= context->memory_limit
               ? NB_OK
               : NB_FAIL_WITH(NB_ERROR_OUT_OF_MEMORY, NB_DETAIL_MEMORY_LIMIT,
                              "tensors with no bound would then take %zu bytes, and the context's "
                              "memory limit is %zu",
                              needed, context->memory_limit);
}

/* What this run has used stays, since it may yet be read. The old memory is freed only once the
 * steps that use it have ended. */
static nb_status resize(nb_context *context, nb_allocation *own, size_t size, nb_stream stream) {
    nb_device *device = context->engine->device;
    void *address = NULL;
    NB_TRY(size ? nb_device_allocate(device, size, &address) : NB_OK);
    nb_status status = NB_OK;
    if (own->used && context->queue)
        status = device->backend->copy_rows(address, own->used, own->address, own->used, own->used,
                                            1, stream);
    else if (own->used && address)
        memcpy(address, own->address, own->used);
    if (status == NB_OK && own->address && context->queue)
        status = nb_device_read(device, &(char){0}, own->address, 1, stream);
    nb_device_release(device, status == NB_OK ? own->address : address);
    NB_TRY(status);
    own->address = address;
    own->size = size;
    nb_context_outdate_replays(context);
    return NB_OK;
}

/* Room that was kept from earlier runs gives way to what this one needs. */
static nb_status give_way(nb_context *context, size_t more, nb_stream stream) {
    for (size_t i = 0;
         i < context->allocation_count && total(context, false) + more > context->memory_limit; i++)
        if (context->allocations[i].size > context->allocations[i].used)
            NB_TRY(resize(context, &context->allocations[i], context->allocations[i].used, stream));
    return NB_OK;
}

/* It takes half as much again as it had, so that growing step by step seldom allocates. */
static nb_status reserve(nb_context *context, nb_allocation *own, size_t bytes, nb_stream stream) {
    if (bytes <= own->used)
        return NB_OK;
    NB_TRY(check_limit(context, bytes - own->used));
    if (bytes > own->size) {
        NB_TRY(give_way(context, bytes - own->used, stream));
        size_t others = total(context, false) - own->size, ample = own->size + own->size / 2;
        NB_TRY(resize(context, own,
                      ample > bytes && others + ample <= context->memory_limit ? ample : bytes,
                      stream));
    }
    own->used = bytes;
    return NB_OK;
}

/* What keeps its shape gets all its room at once, since a loop that does not wait cannot ask again.
 */
static nb_status reserve_buffer(nb_context *context, const nb_operand *operand, nb_stream stream) {
    const nb_buffer *buffer = &nb_context_plan(context)->buffers.items[operand->buffer];
    const nb_sizes *sizes = &context->latest->sizes;
    size_t size = nb_type_size(operand->view.type);
    bool varies = nb_node_is_loop_state(buffer->node) && buffer->node->attributes.code;
    double elements = volume_of(sizes, varies ? &operand->view.shape : &buffer->node->shape);
    NB_TRY(check_elements(elements, NB_MOST_UNBOUNDED));
    size_t bytes = (size_t)elements * nb_type_size(buffer->node->place.type);
    if (varies && bytes)
        bytes = (size_t)nb_operand_offset(operand, sizes, context->iterations) +
                nb_operand_bytes(operand, sizes);
    NB_TRY(check_elements((double)bytes / (double)size, NB_MOST_UNBOUNDED));
    nb_allocation *first = &context->allocations[buffer->allocation];
    bytes = nb_round_up(bytes, NB_ROW_ALIGNMENT);
    NB_TRY(reserve(context, first, bytes, stream));
    return buffer->alternates ? reserve(context, first + 1, bytes, stream) : NB_OK;
}

nb_status nb_context_make_room(nb_context *context, const nb_operand *operand, nb_stream stream) {
    const nb_plan *plan = nb_context_plan(context);
    const nb_buffer *buffer = &plan->buffers.items[operand->buffer];
    if (buffer->kind != NB_BUFFER_ARENA || !buffer->is_unbounded)
        return NB_OK;
    return blame(plan, operand->source ? operand->source : operand->value, &context->latest->sizes,
                 reserve_buffer(context, operand, stream));
}

nb_status nb_context_find_workspace(nb_context *context, const nb_bound_tactic *bound,
                                    nb_stream stream, void **workspace) {
    const nb_tactic *tactic = bound->tactic;
    const nb_plan *plan = nb_context_plan(context);
    *workspace = context->memory ? context->memory + plan->arena_size : NULL;
    if (!tactic || !tactic->methods->workspace_at || !nb_step_is_unbounded(tactic->problem.step))
        return NB_OK;
    size_t bytes = tactic->methods->workspace_at(tactic, &context->latest->sizes, bound->binding);
    if (bytes <= plan->workspace_size)
        return NB_OK;
    nb_allocation *own = &context->allocations[context->allocation_count - 1];
    NB_TRY(blame(plan, tactic->problem.step->operands[0].value, &context->latest->sizes,
                 reserve(context, own, bytes, stream)));
    *workspace = own->address;
    return NB_OK;
}

nb_status nb_context_admit_output(nb_context *context, size_t index) {
    const nb_plan *plan = nb_context_plan(context);
    const nb_port *port = nb_port_at(plan->graph, index);
    const nb_sizes *sizes = &context->latest->sizes;
    if (context->sources[index].unbounded_bytes)
        return NB_OK;
    nb_status status = check_elements(volume_of(sizes, &port->value->shape), NB_MOST_UNBOUNDED);
    size_t bytes = status == NB_OK ? nb_context_known_bytes(context, index) : 0;
    NB_TRY(blame(plan, port->value, sizes, status == NB_OK ? check_limit(context, bytes) : status));
    context->sources[index].unbounded_bytes = bytes;
    return NB_OK;
}
