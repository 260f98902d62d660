/* Showing the caller what each step stores. */
#include "base/small_types.h"
#include "context/context.h"
#include "ir/graph/control.h"

/* The value whose name and shape a user knows it by. */
static nb_value named_source(nb_value node) {
    bool is_copy = node->primitive == NB_COPY || nb_node_is_loop_state(node);
    return node->primitive == NB_STACK || (is_copy && !node->name) ? node->inputs[0] : node;
}

nb_stored_tensor nb_find_stored_tensor(const nb_plan *plan, const nb_step *step, int slot,
                                       const nb_sizes *sizes) {
    const nb_operand *own = &step->operands[slot];
    nb_dims shape = nb_shape_evaluate(sizes, &own->view.shape);
    nb_stored_tensor found = {
        NULL, shape, shape, {.rank = shape.rank}, nb_evaluate(sizes, own->view.offset)};
    for (int axis = 0; axis < shape.rank; axis++)
        found.strides.d[axis] = nb_evaluate(sizes, own->view.strides[axis]);
    nb_value source = own->source ? own->source : named_source(own->value);
    if (own->value->place.output && !own->source) {
        const nb_port *port = &plan->graph->outputs.items[own->value->place.output - 1];
        found.name = port->name;
        found.shape = nb_shape_evaluate(sizes, &port->value->shape);
    } else if (source->name || !source->reshaped.name) {
        found.name = source->name;
    } else {
        found.name = source->reshaped.name;
        found.shape = nb_shape_evaluate(sizes, &source->reshaped.shape);
    }
    return found;
}

static void copy_row_major(char *to, const char *from, const nb_stored_tensor *stored,
                           size_t size) {
    const nb_dims *shape = &stored->extents;
    int64_t at[NB_MAX_RANK] = {0}, position = stored->offset, run = 1;
    int rank = shape->rank;
    while (rank > 0 && (stored->strides.d[rank - 1] == run || shape->d[rank - 1] == 1))
        run *= shape->d[--rank];
    size_t bytes = (size_t)run * size;
    for (int64_t left = nb_dims_volume(*shape); left > 0; left -= run, to += bytes) {
        memcpy(to, from + (size_t)position * size, bytes);
        for (int axis = rank; axis-- > 0;) {
            position += stored->strides.d[axis];
            if (++at[axis] < shape->d[axis])
                break;
            position -= at[axis] * stored->strides.d[axis];
            at[axis] = 0;
        }
    }
}

nb_status nb_context_read_slot(const nb_context *context, const nb_step *step,
                               const nb_launch *launch, int slot, nb_blob **bytes) {
    size_t size = nb_operand_bytes(&step->operands[slot], launch->sizes);
    *bytes = nb_blob_create(size);
    if (!*bytes)
        return NB_ERROR_OUT_OF_MEMORY;
    return size ? nb_device_read(context->engine->device, (*bytes)->data, launch->slots[slot], size,
                                 launch->stream)
                : NB_OK;
}

static nb_status show_slot(const nb_context *context, const nb_launch *launch, int slot,
                           nb_observation shown) {
    const nb_plan *plan = nb_context_plan(context);
    const nb_step *step = &plan->steps.items[shown.step];
    nb_stored_tensor stored = nb_find_stored_tensor(plan, step, slot, launch->sizes);
    if (nb_dims_volume(stored.shape) <= 0)
        return NB_OK;
    nb_blob *bytes = NULL;
    nb_status status = nb_context_read_slot(context, step, launch, slot, &bytes);
    shown.result = nb_step_result_number(step, slot);
    shown.name = stored.name;
    shown.values =
        (nb_array){.type = nb_storage_type(step->operands[slot].view.type), .shape = stored.shape};
    if (status == NB_OK && !(shown.values.data = nb_allocate_aligned(bytes->size)))
        status = NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        copy_row_major(shown.values.data, bytes->data, &stored, nb_type_size(shown.values.type));
    nb_blob_release(bytes);
    if (status == NB_OK && !context->observer.show(context->observer.user, &shown))
        status = NB_FAIL(NB_ERROR_CANCELLED, "the observer stopped the run");
    nb_free(shown.values.data);
    return status;
}

nb_status nb_context_show_step(const nb_context *context, size_t index, const nb_tactic *tactic,
                               const nb_launch *launch) {
    const nb_plan *plan = nb_context_plan(context);
    const nb_step *step = &plan->steps.items[index];
    int count = step->origin ? step->origin->count : 0;
    const char **layers = NB_NEW(const char *, (size_t)count);
    if (!layers)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_label operation = nb_step_label(step);
    nb_observation shown = {.step = (int32_t)index,
                            .operation = operation.text,
                            .tactic = tactic->spec.text,
                            .layers = layers};
    int at = 0;
    for (const char *name; (name = nb_next_layer_name(plan->graph, step->origin, &at));)
        layers[shown.layer_count++] = name;
    nb_status status = NB_OK;
    for (int slot = 0; status == NB_OK && slot < step->operand_count; slot++)
        if (nb_step_writes(step, slot))
            status = show_slot(context, launch, slot, shown);
    nb_free((void *)layers);
    return status;
}

nb_status nb_context_set_observer(nb_context *context, nb_observer observer, void *user) {
    NB_REQUIRE(context);
    context->observer.show = observer;
    context->observer.user = user;
    return NB_OK;
}
