/* Reading, writing, reordering and saving a context's states. */
#include "context/context.h"
#include <inttypes.h>

/* ---- Copying the filled part of a buffer ---- */

/* Elements that lie as they would in a dense tensor of `room`. */
typedef struct {
    char *start;
    nb_dims room;
} box;

typedef struct {
    const nb_context *context;
    box to, from;
    nb_dims shape;
    size_t size; /* of an element */
} box_copy;

static size_t stride_of(const box *b, int axis, size_t size) {
    while (++axis < b->room.rank)
        size *= (size_t)b->room.d[axis];
    return size;
}

static nb_status copy_rows(const box_copy *c, char *to, const char *from, int axis, size_t size,
                           nb_stream stream) {
    size_t rows = axis < 0 ? 1 : (size_t)c->shape.d[axis];
    size_t to_pitch = stride_of(&c->to, axis, c->size),
           from_pitch = stride_of(&c->from, axis, c->size);
    if (c->context->queue)
        return c->context->engine->device->backend->copy_rows(to, to_pitch, from, from_pitch, size,
                                                              rows, stream);
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * to_pitch, from + row * from_pitch, size);
    return NB_OK;
}

static nb_status copy_from_axis(const box_copy *c, char *to, const char *from, int axis,
                                nb_stream stream) {
    if (c->shape.rank == 0)
        return copy_rows(c, to, from, -1, c->size, stream);
    int last = c->shape.rank - 1; /* from this axis on, both have the elements side by side */
    while (last > 0 && c->shape.d[last] == c->to.room.d[last] &&
           c->shape.d[last] == c->from.room.d[last])
        last--;
    if (axis >= last - 1)
        return copy_rows(c, to, from, last - 1,
                         stride_of(&c->to, last, c->size) * (size_t)c->shape.d[last], stream);
    for (size_t i = 0; i < (size_t)c->shape.d[axis]; i++)
        NB_TRY(copy_from_axis(c, to + i * stride_of(&c->to, axis, c->size),
                              from + i * stride_of(&c->from, axis, c->size), axis + 1, stream));
    return NB_OK;
}

static nb_status enqueue_copy(void *copy, nb_stream stream) {
    const box_copy *c = copy;
    return nb_dims_volume(c->shape) == 0 ? NB_OK
                                         : copy_from_axis(c, c->to.start, c->from.start, 0, stream);
}

static nb_status copy_and_wait(nb_context *context, box_copy copy) {
    if (!context->queue)
        return enqueue_copy(&copy, NULL);
    nb_device *device = context->engine->device;
    int previous;
    NB_TRY(nb_device_enter(device, &previous));
    nb_status status = nb_context_enqueue_in_order(context, enqueue_copy, &copy,
                                                   device->backend->own_stream(context->queue));
    nb_status waited = device->backend->wait(context->queue);
    nb_device_leave(device, previous);
    return status == NB_OK ? waited : status;
}

nb_status nb_context_copy_and_wait(nb_context *context, void *to, const void *from, size_t size) {
    return copy_and_wait(context,
                         (box_copy){context, {.start = to}, {.start = (char *)from}, .size = size});
}

static box buffer_of(const nb_context *context, const nb_state *state) {
    return (box){context->states[state->input], state->capacity};
}

static const nb_port *input_of(const nb_context *context, const nb_state *state) {
    return &context->engine->graph->inputs.items[state->input];
}

/* ---- Reading and writing ---- */

static nb_status find_state(const nb_context *context, const char *name, const nb_state **state) {
    const nb_state *end;
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    return nb_context_find_states(context, name, state, &end);
}

static nb_status check_shape(const nb_context *context, const nb_state *state, nb_dims shape) {
    const nb_graph *graph = context->engine->graph;
    const nb_port *port = input_of(context, state);
    bool fits = shape.rank == port->shape.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = nb_input_symbol(graph, port, axis) < 0 ? shape.d[axis] == state->capacity.d[axis]
                                                      : shape.d[axis] >= 0;
    if (!fits)
        return NB_INVALID("state \"%s\" has the shape %s, which %s does not match", port->name,
                          nb_shape_label(&graph->pool, &port->shape).text,
                          nb_dims_label(shape).text);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.d[axis] > state->capacity.d[axis])
            return NB_INVALID("state \"%s\": axis %d would be %" PRId64
                              ", past its capacity of %" PRId64 "; build with a larger maximum",
                              port->name, axis, shape.d[axis], state->capacity.d[axis]);
    return NB_OK;
}

static nb_status read_as(nb_context *context, const nb_state *state, nb_array *stored,
                         const nb_array *wanted) {
    bool is_narrow = nb_type_size(state->type) != nb_type_size(wanted->type);
    if (is_narrow)
        NB_TRY(nb_array_create(state->type, wanted->shape, NB_LAYOUT_LINEAR, stored));
    box host = {is_narrow ? stored->data : wanted->data, wanted->shape};
    NB_TRY(copy_and_wait(context, (box_copy){context, host, buffer_of(context, state),
                                             wanted->shape, nb_type_size(state->type)}));
    for (int64_t i = 0, count = nb_dims_volume(wanted->shape); is_narrow && i < count; i++)
        ((float *)wanted->data)[i] = (float)nb_array_get(stored, i);
    return NB_OK;
}

nb_status nb_context_read_state(nb_context *context, const char *name, void *data, size_t size) {
    const nb_state *state;
    NB_TRY(find_state(context, name, &state));
    const nb_port *port = input_of(context, state);
    nb_array wanted = {.type = port->type, .data = data}, stored = {0};
    NB_TRY(nb_context_get_tensor_shape(context, port->name, &wanted.shape));
    if (check_shape(context, state, wanted.shape) != NB_OK)
        return NB_INVALID("state \"%s\" has no shape before a branch is chosen", port->name);
    size_t needed = nb_array_size(&wanted);
    if (size < needed || (needed && !data))
        return NB_INVALID("state \"%s\" is %s%s, which takes %zu bytes, and there is room for %zu",
                          port->name, nb_type_name(port->type), nb_dims_label(wanted.shape).text,
                          needed, data ? size : 0);
    /* Once it is cleared, only a graph of the caller's can have written to a fresh one. */
    const nb_input_state *input = &context->inputs[state->input];
    if (input->is_fresh && (input->is_dirty || !context->was_captured)) {
        if (needed)
            memset(data, 0, needed);
        return NB_OK;
    }
    nb_status status = read_as(context, state, &stored, &wanted);
    nb_array_release(&stored);
    return status;
}

nb_status nb_context_write_state(nb_context *context, const char *name, nb_dims shape,
                                 const void *data) {
    const nb_state *state;
    NB_TRY(find_state(context, name, &state));
    NB_TRY(check_shape(context, state, shape));
    nb_array given = {.type = input_of(context, state)->type, .shape = shape, .data = (void *)data};
    nb_array made = {0};
    if (!data)
        NB_TRY(nb_array_create(state->type, shape, NB_LAYOUT_LINEAR, &made));
    else if (nb_type_size(state->type) != nb_type_size(given.type))
        NB_TRY(nb_array_convert(&given, state->type, NB_LAYOUT_LINEAR, &made));
    box host = {made.data ? made.data : given.data, shape};
    nb_status status = copy_and_wait(context, (box_copy){context, buffer_of(context, state), host,
                                                         shape, nb_type_size(state->type)});
    nb_array_release(&made);
    NB_TRY(status);
    context->inputs[state->input] = (nb_input_state){true, shape, .is_dirty = true};
    context->current = NULL;
    return NB_OK;
}

/* ---- Reordering ---- */

typedef struct {
    nb_context *context;
    const nb_state *first, *end;
    int axis;
    const int64_t *order;
    size_t count;
} reordering;

static nb_status check_order(const reordering *r, const nb_state *state) {
    const nb_input_state *input = &r->context->inputs[state->input];
    const char *name = input_of(r->context, state)->name;
    if (r->axis < 0 || r->axis >= state->capacity.rank)
        return NB_INVALID("state \"%s\" has no axis %d", name, r->axis);
    if (input->is_fresh)
        return NB_INVALID("state \"%s\" has no items before a run or a write gives it some", name);
    for (size_t i = 0; i < r->count; i++)
        if (r->order[i] < 0 || r->order[i] >= input->shape.d[r->axis])
            return NB_INVALID("state \"%s\" has %" PRId64
                              " items along axis %d, so none is number %" PRId64,
                              name, input->shape.d[r->axis], r->axis, r->order[i]);
    nb_dims shape = input->shape;
    shape.d[r->axis] = (int64_t)r->count;
    return check_shape(r->context, state, shape);
}

static box item_of(box all, int axis, int64_t item, size_t size) {
    all.start += (size_t)item * stride_of(&all, axis, size);
    return all;
}

/* An item goes by way of the spare buffer if its own place is to be overwritten. */
static nb_status move_items(const reordering *r, const nb_state *state, nb_stream stream) {
    box own = buffer_of(r->context, state), spare = {r->context->spare_state, state->capacity};
    box_copy c = {r->context, .shape = r->context->inputs[state->input].shape,
                  .size = nb_type_size(state->type)};
    c.shape.d[r->axis] = 1;
    for (int turn = 0; turn < 2; turn++)
        for (int64_t i = 0; i < (int64_t)r->count; i++) {
            int64_t source = r->order[i];
            bool is_spoiled = source < (int64_t)r->count && r->order[source] != source;
            if (source == i || (turn == 0 && !is_spoiled))
                continue;
            c.to = item_of(turn == 0 ? spare : own, r->axis, i, c.size);
            c.from = turn == 1 && is_spoiled ? item_of(spare, r->axis, i, c.size)
                                             : item_of(own, r->axis, source, c.size);
            NB_TRY(enqueue_copy(&c, stream));
        }
    return NB_OK;
}

static nb_status enqueue_reordering(void *job, nb_stream stream) {
    const reordering *r = job;
    for (const nb_state *state = r->first; state < r->end; state++)
        NB_TRY(move_items(r, state, stream));
    return NB_OK;
}

static nb_status reorder(reordering *r, nb_stream stream) {
    nb_context *context = r->context;
    bool is_captured = false;
    if (context->queue)
        NB_TRY(context->engine->device->backend->is_captured(stream, &is_captured));
    if (is_captured)
        return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_CAPTURE_REFUSED,
                            "the stream is being captured; reorder a state outside the capture");
    size_t largest = 0;
    for (size_t i = 0; i < context->engine->states.count; i++) {
        size_t size = nb_state_bytes(&context->engine->states.items[i]);
        largest = size > largest ? size : largest;
    }
    if (!context->spare_state)
        NB_TRY(nb_device_allocate(context->engine->device, largest, &context->spare_state));
    return nb_context_enqueue_in_order(context, enqueue_reordering, r, stream);
}

nb_status nb_context_reorder_state(nb_context *context, const char *name, int32_t axis,
                                   const int64_t *order, size_t count, nb_stream stream) {
    NB_REQUIRE(context);
    NB_REQUIRE(order);
    if (stream && !context->queue)
        return NB_INVALID("the engine runs on the CPU, so the stream has to be NULL");
    reordering r = {context, .axis = axis, .order = order, .count = count};
    NB_TRY(nb_context_find_states(context, name, &r.first, &r.end));
    for (const nb_state *state = r.first; state < r.end; state++)
        NB_TRY(check_order(&r, state));
    int previous;
    NB_TRY(nb_device_enter(context->engine->device, &previous));
    nb_status status = reorder(&r, stream);
    nb_device_leave(context->engine->device, previous);
    NB_TRY(status);
    for (const nb_state *state = r.first; state < r.end; state++)
        context->inputs[state->input].shape.d[axis] = (int64_t)count;
    context->current = NULL;
    return NB_OK;
}

/* ---- Saving ---- */

/* Between each state that a run overwrites and its entry of `saved`, which is made on the way out.
 */
static nb_status exchange(nb_context *context, char **saved, bool restores) {
    const nb_states *states = &context->engine->states;
    for (size_t i = 0; i < states->count; i++) {
        const nb_state *state = &states->items[i];
        if (nb_context_plan(context)->updates[state->output].kind == NB_APPENDS)
            continue;
        if (!restores && !(saved[i] = NB_NEW(char, nb_state_bytes(state))))
            return NB_ERROR_OUT_OF_MEMORY;
        box own = buffer_of(context, state), host = {saved[i], state->capacity};
        NB_TRY(
            copy_and_wait(context, (box_copy){context, restores ? own : host, restores ? host : own,
                                              state->capacity, nb_type_size(state->type)}));
    }
    return NB_OK;
}

nb_status nb_context_keeping_states(nb_context *context, nb_status (*work)(nb_context *context)) {
    size_t count = context->engine->states.count;
    char **saved = NB_NEW(char *, count);
    nb_status status = saved ? exchange(context, saved, false) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK) {
        status = work(context);
        nb_status restored = exchange(context, saved, true);
        status = restored == NB_OK ? status : restored;
    }
    for (size_t i = 0; saved && i < count; i++)
        nb_free(saved[i]);
    nb_free((void *)saved);
    return status;
}
