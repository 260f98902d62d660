#include "ir/graph/ports.h"

nb_status nb_port_find(const nb_graph *graph, const char *name, size_t *index) {
    const nb_port *port = nb_graph_port(graph, name);
    if (port) {
        *index = port->value ? graph->inputs.count + (size_t)(port - graph->outputs.items)
                             : (size_t)(port - graph->inputs.items);
        return NB_OK;
    }
    nb_label names = {""};
    for (size_t i = 0; i < nb_port_count(graph) && i < sizeof names.text; i++)
        nb_label_append(&names, "%s\"%s\"", i ? ", " : "", nb_port_at(graph, i)->name);
    return NB_INVALID("no input or output is named \"%s\"; the names are %s", name, names.text);
}

int64_t nb_input_symbol(const nb_graph *graph, const nb_port *input, int axis) {
    const nb_expr_node *extent = nb_expr_at(&graph->pool, input->shape.d[axis]);
    return extent->kind == NB_EXPR_SYMBOL ? extent->number : -1;
}

nb_dims nb_input_dims(const nb_graph *graph, const nb_port *input, const int64_t *symbols) {
    return nb_shape_evaluate(&(nb_sizes){.pool = &graph->pool, .symbols = (int64_t *)symbols},
                             &input->shape);
}

nb_status nb_port_check_values(const nb_graph *graph, const nb_port *port, size_t count) {
    if (!port->decides_shape)
        return NB_INVALID("\"%s\" is not an input that decides a shape, so it takes no values here",
                          port->name);
    size_t volume = (size_t)nb_shape_fixed_volume(&graph->pool, &port->shape);
    return count == volume
               ? NB_OK
               : NB_INVALID("input \"%s\" has %zu values, not %zu", port->name, volume, count);
}
