#include "ir/graph/state.h"
#include "ir/graph/routines.h"

void nb_prefix_state(const nb_port *output, const nb_port *input) {
    nb_prefix_error("output \"%s\" cannot feed input \"%s\"", output->name, input->name);
}

static bool may_fit(nb_expr_pool *pool, const nb_shape *given, const nb_shape *taken) {
    bool ok = given->rank == taken->rank;
    for (int axis = 0; ok && axis < given->rank; axis++)
        ok = !nb_expr_is_number(pool, taken->d[axis]) ||
             nb_expr_equal(pool, given->d[axis], taken->d[axis]) != NB_ZERO;
    return ok;
}

static nb_status check_pair(nb_graph *graph, const nb_port *output, const nb_port *input) {
    const nb_shape *shape = nb_port_shape(output);
    if (output->type != input->type)
        return NB_INVALID("one is %s, and the other %s", nb_type_name(output->type),
                          nb_type_name(input->type));
    if (!may_fit(&graph->pool, shape, &input->shape))
        return NB_INVALID("the shape %s does not fit %s", nb_shape_label(&graph->pool, shape).text,
                          nb_shape_label(&graph->pool, &input->shape).text);
    if (input->decides_shape)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the input's values decide a shape");
    if (nb_shape_stage(&graph->pool, shape) > 0)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "data decides the output's shape");
    if (nb_type_is_packed(input->type))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a state cannot be %s", nb_type_name(input->type));
    if (output->layout != NB_LAYOUT_LINEAR || input->layout != NB_LAYOUT_LINEAR)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a state cannot be channels-last");
    return nb_graph_status(graph);
}

nb_status nb_check_state_pair(nb_graph *graph, const nb_port *output, const nb_port *input) {
    nb_status status = check_pair(graph, output, input);
    if (status != NB_OK)
        nb_prefix_state(output, input);
    return status;
}

bool nb_symbol_is_given(const nb_graph *graph, int64_t symbol) {
    for (const nb_port *port = graph->inputs.items;
         port < graph->inputs.items + graph->inputs.count; port++)
        for (int axis = 0; !port->partner && axis < port->shape.rank; axis++)
            if (nb_input_symbol(graph, port, axis) == symbol)
                return true;
    return false;
}
