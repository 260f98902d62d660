#include "ir/graph/ports.h"
#include "ir/expr/expr_walk.h"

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

bool nb_input_is_read(const nb_graph *graph, size_t index, const int64_t *symbols) {
    nb_branch branch = graph->inputs.items[index].branch;
    return !branch.chooser ||
           symbols[graph->inputs.items[branch.chooser - 1].first_symbol] == branch.value;
}

static nb_status shape_mentions(const nb_expr_pool *pool, const nb_shape *shape, size_t symbol,
                                bool *mentions) {
    nb_expr value = nb_expr_symbol((nb_expr_pool *)pool, symbol); /* which it has already */
    for (int axis = 0; !*mentions && axis < shape->rank; axis++)
        NB_TRY(nb_expr_mentions(pool, shape->d[axis], value, mentions));
    return NB_OK;
}

nb_status nb_port_follows_branch(const nb_graph *graph, const nb_port *port, bool *follows) {
    *follows = false;
    for (size_t i = 0; port->value && i < graph->inputs.count; i++)
        if (graph->inputs.items[i].chooses_branch)
            NB_TRY(shape_mentions(&graph->pool, nb_port_shape(port),
                                  graph->inputs.items[i].first_symbol, follows));
    return NB_OK;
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
