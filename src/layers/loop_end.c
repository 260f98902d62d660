/* Closing a loop: what it carries on, what it collects, and when it ends. */
#include "layers/bodies.h"

/* A trip count of this or more is a safeguard, and no size to plan memory for. */
enum { HUGE_COUNT = 1 << 24 };

/* An output while the loop is being closed. */
typedef struct {
    nb_value holder;           /* its NB_CARRIED or NB_STACK */
    const nb_varying *varying; /* if it is one */
    nb_shape shape;            /* of that, or of what is appended to, after an iteration */
} held;

typedef struct {
    nb_network *network;
    nb_graph *graph;
    const nb_body *body;
    nb_value link, goes_on, loop;
    bool ends_early, is_endless; /* by data; and then with no count that memory is planned for */
    held *outputs;
} closer;

static nb_value number(nb_graph *graph, nb_expr value) {
    return nb_iota(graph, NB_INT64, (nb_shape){0}, value);
}

/* ---- Inside the body ---- */

static void feed(closer *c, nb_value x, nb_value carried, int index) {
    nb_graph *graph = c->graph;
    held *own = &c->outputs[index];
    for (own->varying = c->body->varying; own->varying && own->varying->value != carried;)
        own->varying = own->varying->next;
    own->holder = own->varying ? own->varying->vector : carried;
    if (own->holder->primitive != NB_CARRIED || own->holder->scope != c->body->scope ||
        carried == c->body->iteration)
        NB_REFUSE(graph, "output %d names a tensor that this loop does not carry", index);
    for (int i = 0; i < index; i++)
        if (c->outputs[i].holder == own->holder)
            NB_REFUSE(graph, "outputs %d and %d name one carried tensor", i, index);
    if (!nb_check_same_type(graph, carried, x))
        return;
    own->shape = carried->shape;
    for (int axis = 0; own->varying && x->shape.rank == own->shape.rank && axis < x->shape.rank;
         axis++)
        if (own->varying->extents[axis]) {
            own->shape.d[axis] = x->shape.d[axis];
            c->link = nb_next(graph, number(graph, x->shape.d[axis]), own->varying->extents[axis],
                              c->link);
        }
    x = nb_with_shape(graph, x, own->shape,
                      "a carried value has to keep its shape from one iteration to the next");
    c->link = nb_next(graph, x, own->holder, c->link);
}

/* Moves the axis that is first to `axis`; or, with `to_front`, the other way. */
static nb_value moved(nb_graph *graph, nb_value x, int axis, bool to_front) {
    int order[NB_MAX_RANK];
    for (int place = 0; place < NB_MAX_RANK; place++)
        order[place] = to_front ? (place == 0 ? axis : place - (place <= axis))
                                : (place == axis ? 0 : place + (place < axis));
    return nb_transpose(graph, x, order);
}

/* The rows so far are counted on the device, and measured. */
static void append(closer *c, nb_value x, held *own) {
    nb_graph *graph = c->graph;
    nb_value count = nb_body_carry(graph, number(graph, NB_ZERO), c->body->scope);
    own->shape = x->shape;
    own->shape.d[0] = nb_measure(graph, count, nb_no_bound(graph));
    own->holder =
        nb_body_collect(graph, x->type, c->body->scope, nb_shape_volume(&graph->pool, &own->shape));
    own->shape.d[0] = nb_expr_add(&graph->pool, own->shape.d[0], x->shape.d[0]);
    c->link = nb_next(graph, number(graph, own->shape.d[0]), count, c->link);
    c->link = nb_next(graph, x, own->holder, c->link);
}

static void collect(closer *c, nb_value x, const nb_loop_output *output, int index) {
    nb_graph *graph = c->graph;
    if (output->concatenates) {
        int axis = nb_check_axis(graph, output->axis, x->shape.rank);
        if (output->reverse)
            NB_REFUSE(graph, "output %d is concatenated, and so cannot be reversed", index);
        if (!(x = axis < 0 ? NULL : moved(graph, x, axis, true)))
            return;
    }
    for (int axis = output->concatenates; axis < x->shape.rank; axis++)
        if (nb_expr_is_inside(graph, x->shape.d[axis], c->body->scope))
            nb_graph_fail(graph, NB_ERROR_UNSUPPORTED,
                          "the shape of output %d may differ between iterations, which it can only "
                          "along an axis that it is concatenated on",
                          index);
    bool has_rows =
        c->body->has_length && !(output->concatenates && (c->ends_early || c->is_endless));
    if (output->concatenates && nb_expr_is_inside(graph, x->shape.d[0], c->body->scope))
        append(c, x, &c->outputs[index]);
    else
        c->link = c->outputs[index].holder =
            has_rows ? nb_stack(graph, x, c->link) : nb_endless_stack(graph, x, c->link);
}

static void hold(closer *c, const nb_loop_output *output, int index) {
    nb_layer_check(c->graph, NB_CHECK_RESERVED(output));
    nb_value x = nb_layer_operand(c->network, output->value, "the value of an output");
    nb_value carried = nb_layer_optional(c->network, output->carried, "a carried tensor");
    if (x && carried)
        feed(c, x, carried, index);
    else if (x)
        collect(c, x, output, index);
}

static void read_condition(closer *c, nb_tensor *condition) {
    nb_graph *graph = c->graph;
    nb_expr known, trips = c->body->scope->attributes.value;
    c->goes_on =
        nb_body_condition(graph, nb_layer_optional(c->network, condition, "the condition"), &known);
    if (known != NB_ONE)
        c->goes_on = nb_iota(graph, NB_BOOL, (nb_shape){0}, known);
    c->ends_early = c->goes_on || c->body->condition;
    c->is_endless =
        !c->body->has_length || (c->ends_early && nb_expr_low(&graph->pool, trips) >= HUGE_COUNT);
    if (!c->goes_on && !c->body->trip_count && nb_expr_low(&graph->pool, trips) == NB_ENDLESS)
        NB_REFUSE(graph, "the loop has neither a trip count nor a condition that can end it");
}

/* Counts the iteration, and gives the carried condition if the host has to read one. */
static nb_value advance(closer *c) {
    nb_graph *graph = c->graph;
    const nb_body *body = c->body;
    nb_value next = nb_with_number(graph, NB_ADD, body->iteration, 1);
    c->link = nb_next(graph, next, body->iteration, c->link);
    nb_value goes_on =
        nb_both(graph, c->goes_on, nb_binary(graph, NB_LESS, next, body->trip_count));
    if (!c->ends_early)
        return NULL;
    nb_value always = nb_scalar_constant(graph, NB_BOOL, (nb_scalar){.integer = 1});
    nb_value carried =
        nb_body_carry(graph, body->condition ? body->condition : always, body->scope);
    if (goes_on)
        c->link = nb_next(graph, goes_on, carried, c->link);
    return carried;
}

/* ---- After it ---- */

static nb_expr most_trips(const closer *c) {
    return c->is_endless ? nb_no_bound(c->graph) : c->body->scope->attributes.value;
}

static nb_expr trips_made(const closer *c) {
    return c->ends_early || c->is_endless ? nb_measure_trips(c->graph, c->loop, most_trips(c))
                                          : c->body->scope->attributes.value;
}

/* A vector that has varied, in the shape that the last iteration gave it. */
static nb_value remains(const closer *c, const held *own) {
    nb_graph *graph = c->graph;
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = own->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.d[axis] = nb_measure_last(graph, c->loop, shape.d[axis]);
        if (own->varying && own->varying->extents[axis])
            shape.d[axis] = nb_expr_select(pool, nb_expr_less(pool, NB_ZERO, trips_made(c)),
                                           shape.d[axis], own->varying->initial.d[axis]);
    }
    return nb_reshape(graph, nb_remains(graph, own->holder, c->loop, nb_shape_volume(pool, &shape)),
                      shape);
}

/* The rows of the iterations that did not run are zeros. */
static nb_value stacked(const closer *c, const held *own, const nb_loop_output *output) {
    nb_graph *graph = c->graph;
    bool has_all = c->body->has_length;
    nb_value rows = nb_stacked_result(graph, own->holder, c->loop,
                                      has_all ? own->holder->shape.d[0] : trips_made(c));
    int axis = rows ? nb_check_axis(graph, output->axis, rows->shape.rank) : -1;
    if (axis < 0)
        return NULL;
    if (has_all && c->ends_early) {
        nb_value row = nb_iota(graph, NB_INT64, rows->shape,
                               nb_expr_variable(&graph->pool, 0, rows->shape.d[0]));
        nb_value count = nb_exit(graph, c->body->iteration, c->loop);
        rows = nb_select(graph, nb_binary(graph, NB_LESS, row, count), rows,
                         nb_full_like(graph, rows, 0));
    }
    return moved(graph, output->reverse ? nb_reverse(graph, rows, 0) : rows, axis, false);
}

/* Each iteration has given as many rows. */
static nb_value joined_rows(const closer *c, nb_value stack) {
    nb_graph *graph = c->graph;
    nb_expr_pool *pool = &graph->pool;
    nb_shape each = stack->inputs[0]->shape, all = each;
    nb_expr trips = trips_made(c), at[NB_MAX_RANK] = {0};
    all.d[0] = nb_expr_mul(pool, trips, each.d[0]);
    nb_shape_variables(pool, &all, at);
    nb_expr count = nb_expr_max(pool, each.d[0], NB_ONE),
            iteration = nb_expr_div(pool, at[0], count);
    at[0] = nb_expr_mod(pool, at[0], count);
    nb_expr address =
        nb_dense_address(pool, &each, nb_layout_order(NB_LAYOUT_LINEAR, each.rank), at);
    nb_value rows = stack->attributes.code ? nb_remains(graph, stack, c->loop, trips)
                                           : nb_exit(graph, stack, c->loop);
    return nb_reindex(graph, rows, all, (nb_expr[]){iteration, address});
}

static nb_value result_of(const closer *c, const held *own, const nb_loop_output *output) {
    if (output->carried)
        return own->varying ? remains(c, own) : nb_exit(c->graph, own->holder, c->loop);
    if (!output->concatenates)
        return stacked(c, own, output);
    nb_value all =
        own->holder->primitive == NB_STACK ? joined_rows(c, own->holder) : remains(c, own);
    return all ? moved(c->graph, all, nb_check_axis(c->graph, output->axis, all->shape.rank), false)
               : NULL;
}

static nb_value *close_loop(closer *c, nb_tensor *condition, const nb_loop_output *outputs,
                            int count) {
    nb_graph *graph = c->graph;
    nb_value *results = nb_bump_allocate(&graph->bump, (size_t)count * sizeof(nb_value));
    c->outputs = nb_bump_allocate(&graph->bump, (size_t)count * sizeof *c->outputs);
    if (!nb_graph_allocated(graph, results && c->outputs))
        return NULL;
    memset(c->outputs, 0, (size_t)count * sizeof *c->outputs);
    read_condition(c, condition);
    for (int i = 0; i < count; i++)
        hold(c, &outputs[i], i);
    nb_value goes_on = advance(c);
    c->loop = nb_close_scope(graph, c->link, goes_on);
    nb_end_measures(graph, c->loop, most_trips(c));
    for (int i = 0; c->loop && i < count; i++)
        results[i] = result_of(c, &c->outputs[i], &outputs[i]);
    return c->loop ? results : NULL;
}

nb_status nb_network_end_loop(nb_network *network, nb_tensor *condition,
                              const nb_loop_output *outputs, int32_t count, nb_tensor **results) {
    nb_graph *graph = nb_layer_begin(network, "end_loop");
    nb_body *body = graph ? nb_body_expect(network, NB_BODY_LOOP) : NULL;
    nb_value *values = NULL;
    if (body && (!outputs || !results || count < 1))
        NB_REFUSE(graph, "a loop needs an output, and room for its result");
    else if (body)
        values = close_loop(&(closer){network, graph, body, .link = body->scope}, condition,
                            outputs, count);
    if (nb_body_end_layer(network, values, count, results) == NB_OK && body)
        network->body = body->outer;
    return nb_network_status(network);
}
