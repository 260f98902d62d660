/* Loops. The iteration's number, and a condition on data, are carried values like any other. */
#include "layers/bodies.h"

static nb_value zero(nb_graph *graph) {
    return nb_scalar_constant(graph, NB_INT64, (nb_scalar){0});
}

/* Either may be NULL, for true. */
static nb_value both(nb_graph *graph, nb_value a, nb_value b) {
    return a && b ? nb_binary(graph, NB_AND, a, b) : a ? a : b;
}

/* Lowers `*trips` to a count that shapes decide. One that data decides is returned instead. */
static nb_value take_trip_count(nb_graph *graph, nb_value count, nb_expr *trips) {
    if (count && (nb_type_is_float(count->type) || count->type == NB_BOOL))
        return NB_REFUSE(graph, "the trip count is %s, but has to be an integer",
                         nb_type_name(count->type));
    count =
        count ? nb_cast(graph, nb_check_scalar(graph, count, "the trip count"), NB_INT64) : NULL;
    nb_expr known;
    if (nb_as_elements(graph, count, &known) != 1)
        return count;
    *trips = nb_expr_min(&graph->pool, *trips, known);
    return NULL;
}

/* No loop gets this far, and arithmetic on the number cannot overflow. */
static const int64_t endless = (int64_t)1 << 60;

nb_tensor *nb_network_begin_loop(nb_network *network, const nb_loop_options *options) {
    nb_graph *graph = nb_layer_begin(network, "loop");
    nb_loop_options given = options ? *options : (nb_loop_options){0};
    if (!graph || !nb_layer_check(graph, NB_CHECK_RESERVED(&given)))
        return nb_layer_end(network, NULL);
    nb_expr_pool *pool = &graph->pool;
    nb_expr trips = nb_expr_number(pool, endless), starts;
    nb_value length = nb_layer_optional(network, given.length, "the length");
    if (length)
        nb_check_elements(graph, length, "the length", 1, &trips);
    nb_value count = take_trip_count(
        graph, nb_layer_optional(network, given.trip_count, "the trip count"), &trips);
    nb_value condition = nb_body_condition(
        graph, nb_layer_optional(network, given.condition, "the condition"), &starts);
    bool has_length = length || (given.trip_count && !count);
    if (starts != NB_ONE && has_length) /* its stacks have that length even so */
        condition = nb_iota(graph, NB_BOOL, (nb_shape){0}, starts);
    else
        trips = nb_expr_select(pool, starts, trips, NB_ZERO);
    nb_body *body =
        nb_body_create(network, NB_BODY_LOOP, network->body, nb_expr_max(pool, trips, NB_ZERO));
    if (!body)
        return nb_layer_end(network, NULL);
    body->has_length = has_length;
    body->trip_count = count;
    body->condition = both(graph, condition, nb_binary(graph, NB_LESS, zero(graph), count));
    body->iteration = nb_body_carry(graph, zero(graph), body->scope);
    nb_tensor *iteration = nb_layer_end(network, body->iteration);
    network->body = iteration ? body : network->body;
    return iteration;
}

nb_tensor *nb_network_add_carried(nb_network *network, nb_tensor *initial) {
    nb_graph *graph = nb_layer_begin(network, "carried");
    nb_body *body = graph ? nb_body_expect(network, NB_BODY_LOOP) : NULL;
    nb_value x = nb_layer_operand(network, initial, "the initial value");
    if (x && body && x->scope == body->scope)
        NB_REFUSE(graph, "the initial value has to come from outside the loop");
    return nb_layer_end(network, x && body ? nb_body_carry(graph, x, body->scope) : NULL);
}

nb_tensor *nb_network_add_iterator(nb_network *network, nb_tensor *input, int32_t axis,
                                   bool reverse) {
    nb_graph *graph = nb_layer_begin(network, "iterator");
    nb_body *body = graph ? nb_body_expect(network, NB_BODY_LOOP) : NULL;
    nb_value x = nb_layer_operand(network, input, "the input");
    int along = x && body ? nb_check_axis(graph, axis, x->shape.rank) : -1;
    if (along < 0)
        return nb_layer_end(network, NULL);
    return nb_layer_end(network, nb_slice_at(graph, reverse ? nb_reverse(graph, x, along) : x,
                                             along, body->iteration));
}

/* ---- Closing ---- */

typedef struct {
    nb_network *network;
    nb_graph *graph;
    const nb_body *body;
    nb_value link;
    nb_value *held; /* for each output, its NB_CARRIED or NB_STACK, and then its result */
} closer;

static nb_value feed(closer *c, nb_value x, nb_value carried, int index) {
    if (carried->primitive != NB_CARRIED || carried->scope != c->body->scope ||
        carried == c->body->iteration)
        return NB_REFUSE(c->graph, "output %d names a tensor that this loop does not carry", index);
    for (int i = 0; i < index; i++)
        if (c->held[i] == carried)
            return NB_REFUSE(c->graph, "outputs %d and %d name one carried tensor", i, index);
    if (!nb_check_same_type(c->graph, carried, x))
        return NULL;
    x = nb_with_shape(c->graph, x, carried->shape,
                      "a carried value has to keep its shape from one iteration to the next");
    c->link = nb_next(c->graph, x, carried, c->link);
    return carried;
}

static nb_value hold(closer *c, const nb_loop_output *output, int index) {
    nb_layer_check(c->graph, NB_CHECK_RESERVED(output));
    nb_value x = nb_layer_operand(c->network, output->value, "the value of an output");
    nb_value carried = nb_layer_optional(c->network, output->carried, "a carried tensor");
    if (!x || carried)
        return x ? feed(c, x, carried, index) : NULL;
    if (!c->body->has_length)
        return NB_REFUSE(c->graph, "output %d is stacked, so the loop needs a length", index);
    return c->link = nb_stack(c->graph, x, c->link);
}

/* `count` is how many iterations ran, if that may be fewer than there are rows. */
static nb_value arrange_stack(nb_graph *graph, nb_value rows, nb_value count,
                              const nb_loop_output *output) {
    int axis = rows ? nb_check_axis(graph, output->axis, rows->shape.rank) : -1;
    if (axis < 0)
        return NULL;
    if (count) {
        nb_value row = nb_iota(graph, NB_INT64, rows->shape,
                               nb_expr_variable(&graph->pool, 0, rows->shape.d[0]));
        rows = nb_select(graph, nb_binary(graph, NB_LESS, row, count), rows,
                         nb_full_like(graph, rows, 0));
    }
    int order[NB_MAX_RANK];
    for (int place = 0; place < NB_MAX_RANK; place++)
        order[place] = place == axis ? 0 : place + (place < axis);
    return nb_transpose(graph, output->reverse ? nb_reverse(graph, rows, 0) : rows, order);
}

/* Counts the iteration, and gives the carried condition if the host has to read one. */
static nb_value advance(closer *c, nb_value goes_on) {
    nb_graph *graph = c->graph;
    const nb_body *body = c->body;
    nb_value next = nb_with_number(graph, NB_ADD, body->iteration, 1);
    c->link = nb_next(graph, next, body->iteration, c->link);
    nb_expr known;
    goes_on = nb_body_condition(graph, goes_on, &known);
    if (known != NB_ONE)
        goes_on = nb_iota(graph, NB_BOOL, (nb_shape){0}, known);
    goes_on = both(graph, goes_on, nb_binary(graph, NB_LESS, next, body->trip_count));
    if (!goes_on && nb_expr_low(&graph->pool, body->scope->attributes.value) == endless)
        return NB_REFUSE(graph,
                         "the loop has neither a trip count nor a condition that can end it");
    if (!goes_on && !body->condition)
        return NULL;
    nb_value always = nb_scalar_constant(graph, NB_BOOL, (nb_scalar){.integer = 1});
    nb_value carried =
        nb_body_carry(graph, body->condition ? body->condition : always, body->scope);
    if (goes_on)
        c->link = nb_next(graph, goes_on, carried, c->link);
    return carried;
}

static nb_value *close_loop(closer *c, nb_tensor *condition, const nb_loop_output *outputs,
                            int count) {
    nb_graph *graph = c->graph;
    c->held = nb_bump_allocate(&graph->bump, (size_t)count * sizeof(nb_value));
    if (!nb_graph_allocated(graph, c->held))
        return NULL;
    for (int i = 0; i < count; i++)
        c->held[i] = hold(c, &outputs[i], i);
    nb_value goes_on = advance(c, nb_layer_optional(c->network, condition, "the condition"));
    nb_value loop = nb_close_scope(graph, c->link, goes_on);
    nb_value ran = goes_on ? nb_exit(graph, c->body->iteration, loop) : NULL;
    for (int i = 0; loop && i < count; i++)
        c->held[i] = outputs[i].carried
                         ? nb_exit(graph, c->held[i], loop)
                         : arrange_stack(graph, nb_stacked_result(graph, c->held[i], loop), ran,
                                         &outputs[i]);
    return loop ? c->held : NULL;
}

nb_status nb_network_end_loop(nb_network *network, nb_tensor *condition,
                              const nb_loop_output *outputs, int32_t count, nb_tensor **results) {
    nb_graph *graph = nb_layer_begin(network, "end_loop");
    nb_body *body = graph ? nb_body_expect(network, NB_BODY_LOOP) : NULL;
    nb_value *values = NULL;
    if (body && (!outputs || !results || count < 1))
        NB_REFUSE(graph, "a loop needs an output, and room for its result");
    else if (body)
        values = close_loop(&(closer){network, graph, body, body->scope, NULL}, condition, outputs,
                            count);
    if (nb_body_end_layer(network, values, count, results) == NB_OK && body)
        network->body = body->outer;
    return nb_network_status(network);
}
