/* Joining the inputs of some requests along axis 0, and splitting the outputs again. */
#include "triton/request.h"

int64_t triton_group_rows(triton_group group) {
    int64_t rows = 0;
    for (size_t i = 0; i < group.count; i++)
        rows += group.instance->model->max_rows && group.requests[i].rows > 0
                    ? group.requests[i].rows
                    : 1;
    return rows;
}

/* Copies an input to a buffer, or if that is NULL to `host`, which has room for it. */
static server_error *copy_input(const triton_tensor *tensor, triton_buffer *buffer, char *host) {
    size_t done = 0;
    for (uint32_t part = 0; part < tensor->part_count; part++) {
        const void *data;
        uint64_t size;
        server_memory where = SERVER_HOST_MEMORY;
        int64_t gpu = 0;
        TRITON_TRY(TRITONBACKEND_InputBuffer(tensor->input, part, &data, &size, &where, &gpu));
        if (size > tensor->size - done)
            break;
        if (size)
            TRITON_TRY(buffer ? triton_buffer_append(buffer, data, size, where)
                              : triton_copy_to_host(host + done, data, size, where));
        done += size;
    }
    return done == tensor->size
               ? NULL
               : triton_fail(SERVER_INTERNAL, "an input's parts do not add up to its size");
}

/* ---- Shapes ---- */

static server_error *read_values(triton_group group, int index, int64_t *values) {
    const triton_port *port = &group.instance->model->ports.items[index];
    const triton_tensor *tensor = &group.requests[0].tensors[index];
    size_t count = port->value_count - port->is_shape_tensor;
    if ((size_t)nb_dims_volume(tensor->shape) != count)
        return TRITON_INVALID("input \"%s\" has to have %zu values", port->info.name, count);
    if (port->is_shape_tensor)
        *values++ = triton_group_rows(group);
    nb_array given, wide = {0};
    TRITON_TRY_NB(nb_array_create(port->info.type, tensor->shape, NB_LAYOUT_LINEAR, &given));
    server_error *error = copy_input(tensor, NULL, given.data);
    if (!error)
        error = triton_check(nb_array_convert(&given, NB_INT64, NB_LAYOUT_LINEAR, &wide));
    for (size_t i = 0; !error && wide.data && i < count; i++)
        values[i] = ((const int64_t *)wide.data)[i];
    nb_array_release(&given);
    nb_array_release(&wide);
    return error;
}

static nb_dims join_shape(triton_group group, int index) {
    const triton_port *port = &group.instance->model->ports.items[index];
    if (port->summary)
        return triton_summary_shape(group, port);
    nb_dims shape = port->is_ragged ? NB_DIMS(0) : group.requests[0].tensors[index].shape;
    for (size_t i = port->is_ragged ? 0 : 1; i < group.count; i++) {
        nb_dims own = group.requests[i].tensors[index].shape;
        shape.d[0] += port->is_ragged ? nb_dims_volume(own) : own.d[0];
    }
    return shape;
}

server_error *triton_join_shapes(triton_group group) {
    const triton_ports *ports = &group.instance->model->ports;
    for (int i = 0; i < ports->input_count; i++)
        if (ports->items[i].value_count)
            TRITON_TRY(read_values(group, i, group.instance->feeds[i].values));
        else
            group.instance->feeds[i].shape = join_shape(group, i);
    return NULL;
}

/* ---- Data ---- */

static server_error *append_summary(triton_group group, const triton_port *port,
                                    triton_buffer *buffer) {
    nb_array array;
    TRITON_TRY(triton_summarize(group, port, &array));
    server_error *error =
        triton_buffer_append(buffer, array.data, nb_array_size(&array), SERVER_HOST_MEMORY);
    nb_array_release(&array);
    return error;
}

server_error *triton_join_inputs(triton_group group, nb_context *context) {
    const triton_ports *ports = &group.instance->model->ports;
    for (int i = 0; i < ports->input_count; i++) {
        const triton_port *port = &ports->items[i];
        triton_buffer *buffer = &group.instance->buffers[i];
        if (port->value_count)
            continue;
        size_t count = (size_t)nb_dims_volume(group.instance->feeds[i].shape);
        TRITON_TRY(triton_buffer_reset(buffer, nb_type_bytes(port->info.type, count)));
        if (port->summary)
            TRITON_TRY(append_summary(group, port, buffer));
        for (size_t k = 0; !port->summary && k < group.count; k++)
            TRITON_TRY(copy_input(&group.requests[k].tensors[i], buffer, NULL));
        TRITON_TRY_NB(nb_context_set_tensor_address(context, port->info.name, buffer->memory));
    }
    return NULL;
}

/* Each row of a request gets all values but the first, which is the batch. */
static void share_shape_tensor(triton_group group, int index, int64_t count) {
    size_t each = nb_type_size(group.instance->model->ports.items[index].info.type);
    for (size_t i = 0; i < group.count; i++) {
        triton_tensor *own = &group.requests[i].tensors[index];
        int64_t rows = triton_group_rows((triton_group){group.instance, &group.requests[i], 1});
        own->shape = NB_DIMS(rows, count - 1);
        own->offset = each;
        own->size = each * (size_t)nb_dims_volume(own->shape);
    }
}

static server_error *split_output(triton_group group, int index, nb_dims shape) {
    const triton_port *port = &group.instance->model->ports.items[index];
    bool has_rows = group.count > 1 && port->source < 0;
    if (has_rows && (shape.rank == 0 || shape.d[0] != triton_group_rows(group)))
        return TRITON_INVALID("axis 0 of \"%s\" is not that of the inputs", port->info.name);
    size_t offset = 0;
    for (size_t i = 0; i < group.count; i++) {
        triton_tensor *tensors = group.requests[i].tensors, *own = &tensors[index];
        own->shape = port->source < 0 ? shape : tensors[port->source].shape;
        if (has_rows)
            own->shape.d[0] = group.requests[i].rows;
        own->offset = offset;
        own->size = nb_type_bytes(port->info.type, (size_t)nb_dims_volume(own->shape));
        offset += own->size;
    }
    return offset == nb_type_bytes(port->info.type, (size_t)nb_dims_volume(shape))
               ? NULL
               : TRITON_INVALID("\"%s\" has not as many elements as its source_input",
                                port->info.name);
}

server_error *triton_split_outputs(triton_group group, nb_context *context) {
    const triton_ports *ports = &group.instance->model->ports;
    for (int i = ports->input_count; i < ports->count; i++) {
        nb_dims shape;
        TRITON_TRY_NB(nb_context_get_tensor_shape(context, ports->items[i].info.name, &shape));
        if (ports->items[i].is_shape_tensor)
            share_shape_tensor(group, i, shape.d[0]);
        else
            TRITON_TRY(split_output(group, i, shape));
    }
    return NULL;
}
