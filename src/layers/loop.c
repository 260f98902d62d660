/* Opening a loop, and what its body reads. The iteration's number, and a condition on data, are
 * carried values like any other. */
#include "layers/bodies.h"

static nb_value zero(nb_graph *graph) {
    return nb_scalar_constant(graph, NB_INT64, (nb_scalar){0});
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

nb_tensor *nb_network_begin_loop(nb_network *network, const nb_loop_options *options) {
    nb_graph *graph = nb_layer_begin(network, "loop");
    nb_loop_options given = options ? *options : (nb_loop_options){0};
    if (!graph || !nb_layer_check(graph, NB_CHECK_RESERVED(&given)))
        return nb_layer_end(network, NULL);
    nb_expr_pool *pool = &graph->pool;
    nb_expr trips = nb_expr_number(pool, NB_ENDLESS), starts;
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
    body->condition = nb_both(graph, condition, nb_binary(graph, NB_LESS, zero(graph), count));
    body->iteration = nb_carried(graph, zero(graph), body->scope, 0); /* no other has that number */
    nb_tensor *iteration = nb_layer_end(network, body->iteration);
    network->body = iteration ? body : network->body;
    return iteration;
}

/* Its extents are carried too, and measured as an iteration starts. */
static nb_value carry_varying(nb_graph *graph, nb_body *body, nb_value x, uint32_t axes) {
    nb_varying *own = nb_bump_allocate(&graph->bump, sizeof *own);
    if (!nb_graph_allocated(graph, own))
        return NULL;
    nb_shape shape = x->shape;
    *own = (nb_varying){.initial = shape, .next = body->varying};
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1) {
            own->extents[axis] = nb_body_carry(
                graph, nb_iota(graph, NB_INT64, (nb_shape){0}, shape.d[axis]), body->scope);
            shape.d[axis] = nb_measure(graph, own->extents[axis], nb_no_bound(graph));
        }
    own->vector = nb_body_carry_vector(graph, x, body->scope, NB_VARIES,
                                       nb_shape_volume(&graph->pool, &shape));
    own->value = nb_reshape(graph, own->vector, shape);
    body->varying = own->value ? own : body->varying;
    return own->value;
}

static nb_tensor *add_carried(nb_network *network, nb_tensor *initial, nb_dims varying) {
    nb_graph *graph = nb_layer_begin(network, "carried");
    nb_body *body = graph ? nb_body_expect(network, NB_BODY_LOOP) : NULL;
    nb_value x = nb_layer_operand(network, initial, "the initial value");
    uint32_t axes = 0;
    if (x && body && x->scope == body->scope)
        NB_REFUSE(graph, "the initial value has to come from outside the loop");
    if (!x || !body || !nb_check_axes(graph, varying, x->shape.rank, &axes))
        return nb_layer_end(network, NULL);
    return nb_layer_end(network, axes ? carry_varying(graph, body, x, axes)
                                      : nb_body_carry(graph, x, body->scope));
}

nb_tensor *nb_network_add_carried(nb_network *network, nb_tensor *initial) {
    return add_carried(network, initial, NB_SCALAR);
}

nb_tensor *nb_network_add_varying(nb_network *network, nb_tensor *initial, nb_dims axes) {
    return add_carried(network, initial, axes);
}

nb_dims nb_tensor_varying_axes(const nb_tensor *value, const nb_tensor *carried) {
    nb_dims axes = {0};
    if (!value || (carried && (carried->network != value->network ||
                               carried->value->shape.rank != value->value->shape.rank)))
        return axes;
    const nb_body *body = value->network->body;
    nb_graph *graph = value->network->graph;
    for (int axis = 0; axis < value->value->shape.rank; axis++) {
        nb_expr extent = value->value->shape.d[axis];
        if ((body && nb_expr_is_inside(graph, extent, body->scope)) ||
            (carried && !nb_are_meant_equal(graph, extent, carried->value->shape.d[axis])))
            axes.d[axes.rank++] = axis;
    }
    return axes;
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
