#include "triton/request.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Reading ---- */

static server_error *read_sequence(triton_request *request) {
    uint32_t flags, outputs;
    uint64_t number = 0;
    const char *text = NULL;
    server_error *is_text = TRITONBACKEND_RequestCorrelationId(request->handle, &number);
    if (is_text) {
        TRITONSERVER_ErrorDelete(is_text);
        TRITON_TRY(TRITONBACKEND_RequestCorrelationIdString(request->handle, &text));
    }
    if (!text && !number) { /* a filler asks for nothing, unlike a request for warming up */
        TRITON_TRY(TRITONBACKEND_RequestOutputCount(request->handle, &outputs));
        request->is_filler = outputs == 0;
        return NULL;
    }
    TRITON_TRY(TRITONBACKEND_RequestFlags(request->handle, &flags));
    request->starts = flags & SERVER_STARTS_SEQUENCE;
    request->ends = flags & SERVER_ENDS_SEQUENCE;
    char *name;
    if ((text ? asprintf(&name, "\"%s\"", text) : asprintf(&name, "%" PRIu64, number)) < 0)
        return TRITON_OUT_OF_MEMORY;
    request->sequence = name;
    return NULL;
}

static server_error *read_input(const triton_port *port, server_request *request,
                                triton_tensor *tensor) {
    const char *name = port->info.name;
    const int64_t *extents;
    server_type type;
    uint32_t rank;
    uint64_t size;
    TRITON_TRY(TRITONBACKEND_RequestInput(request, name, &tensor->input));
    TRITON_TRY(TRITONBACKEND_InputProperties(tensor->input, NULL, &type, &extents, &rank, &size,
                                             &tensor->part_count));
    if (type != port->type)
        return TRITON_INVALID("input \"%s\" has to be %s", name, port->type_name);
    if (rank > NB_MAX_RANK)
        return TRITON_INVALID("input \"%s\" has %" PRIu32 " axes, and the most is %d", name, rank,
                              NB_MAX_RANK);
    nb_dims shape = {.rank = (int32_t)rank};
    for (uint32_t axis = 0; axis < rank; axis++)
        shape.d[axis] = extents[axis];
    size_t each = nb_type_size(port->info.type);
    if (port->is_shape_tensor) /* the server puts the batch in front of its shape too */
        shape = NB_DIMS((int64_t)(size / each));
    if (size % each || (int64_t)(size / each) != nb_dims_volume(shape))
        return TRITON_INVALID("input \"%s\" has %" PRIu64 " bytes, which do not match its shape",
                              name, size);
    tensor->shape = port->is_ragged ? shape : triton_shape_for_engine(port, shape);
    tensor->size = size;
    return NULL;
}

server_error *triton_request_read(const triton_model *model, triton_request *request) {
    if (triton_member(model->config, "sequence_batching"))
        TRITON_TRY(read_sequence(request));
    int64_t rows = 0;
    for (int i = 0; !request->is_filler && i < model->ports.input_count; i++) {
        const triton_port *port = &model->ports.items[i];
        const nb_dims *shape = &request->tensors[i].shape;
        if (port->summary)
            continue;
        TRITON_TRY(read_input(port, request->handle, &request->tensors[i]));
        if (!port->is_shape_tensor)
            rows = shape->rank && shape->d[0] && (!rows || rows == shape->d[0]) ? shape->d[0] : -1;
    }
    request->rows = rows ? rows : -1;
    return NULL;
}

bool triton_requests_can_join(const triton_model *model, const triton_request *a,
                              const triton_request *b) {
    bool can = model->joins && !a->failure && !b->failure && a->rows > 0 && b->rows > 0;
    for (int i = 0; can && i < model->ports.input_count; i++) {
        const nb_dims *x = &a->tensors[i].shape, *y = &b->tensors[i].shape;
        can = x->rank == y->rank;
        for (int axis = 1; can && !model->ports.items[i].is_ragged && axis < x->rank; axis++)
            can = x->d[axis] == y->d[axis];
    }
    return can;
}

/* ---- Answering ---- */

static server_error *fill(triton_instance *instance, triton_request *request,
                          const triton_port *port, bool as_state) {
    ptrdiff_t index = port - instance->model->ports.items;
    triton_tensor *tensor = &request->tensors[index];
    nb_dims shape = triton_shape_for_clients(port, tensor->shape);
    server_memory where = instance->device.stream ? SERVER_GPU_MEMORY : SERVER_HOST_MEMORY;
    int64_t gpu = instance->device.gpu;
    void *data = NULL;
    if (as_state) {
        TRITON_TRY(TRITONBACKEND_StateNew(&tensor->state, request->handle, port->info.name,
                                          port->type, shape.d, (uint32_t)shape.rank));
        TRITON_TRY(TRITONBACKEND_StateBuffer(tensor->state, &data, tensor->size, &where, &gpu));
    } else {
        server_output *output;
        TRITON_TRY(TRITONBACKEND_ResponseOutput(request->response, &output, port->info.name,
                                                port->type, shape.d, (uint32_t)shape.rank));
        TRITON_TRY(TRITONBACKEND_OutputBuffer(output, &data, tensor->size, &where, &gpu));
    }
    if (tensor->size && !data)
        return TRITON_OUT_OF_MEMORY;
    size_t part = port->is_shape_tensor ? tensor->size / (size_t)shape.d[0] : tensor->size;
    for (size_t done = 0; done < tensor->size; done += part)
        TRITON_TRY(triton_buffer_read(&instance->buffers[index], tensor->offset,
                                      (char *)data + done, part, where));
    return NULL;
}

server_error *triton_request_fill(triton_instance *instance, triton_request *request) {
    const triton_ports *ports = &instance->model->ports;
    uint32_t count;
    TRITON_TRY(TRITONBACKEND_ResponseNew(&request->response, request->handle));
    TRITON_TRY(TRITONBACKEND_RequestOutputCount(request->handle, &count));
    for (uint32_t i = 0; i < count; i++) {
        const char *name;
        TRITON_TRY(TRITONBACKEND_RequestOutputName(request->handle, i, &name));
        const triton_port *port = triton_ports_find(ports, name, false);
        TRITON_TRY(port ? fill(instance, request, port, false)
                        : TRITON_INVALID("the engine has no output \"%s\"", name));
    }
    for (int i = ports->input_count; request->sequence && i < ports->count; i++)
        if (ports->items[i].is_state)
            TRITON_TRY(fill(instance, request, &ports->items[i], true));
    for (int i = ports->input_count; i < ports->count; i++)
        if (request->tensors[i].state)
            TRITON_TRY(TRITONBACKEND_StateUpdate(request->tensors[i].state));
    return NULL;
}

void triton_request_finish(triton_request *request) {
    if (!request->response)
        triton_drop(TRITONBACKEND_ResponseNew(&request->response, request->handle));
    if (request->response)
        triton_drop(
            TRITONBACKEND_ResponseSend(request->response, SERVER_LAST_RESPONSE, request->failure));
    if (request->failure)
        TRITONSERVER_ErrorDelete(request->failure);
    triton_drop(TRITONBACKEND_RequestRelease(request->handle, SERVER_RELEASE_ALL));
    free(request->sequence);
}
