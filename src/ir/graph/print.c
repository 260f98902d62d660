#include "ir/graph/print.h"
#include <inttypes.h>

static void print_list(const nb_expr_pool *pool, const char *name, const nb_expr *exprs, int count,
                       nb_text *text) {
    for (int i = 0; i < count; i++)
        nb_text_append(text, "%s%s%s", i ? "," : name, nb_expr_label(pool, exprs[i]).text,
                       i + 1 < count ? "" : "]");
}

static void print_attributes(const nb_expr_pool *pool, const nb_node *node, nb_text *text) {
    const nb_attributes *own = &node->attributes;
    if (node->primitive == NB_CONSTANT && nb_node_size(node) == nb_type_size(node->type))
        nb_text_append(text, " %g",
                       nb_scalar_to_double(
                           node->type, nb_scalar_load(node->type, nb_node_read(node)->data, 0)));
    if (node->primitive == NB_IOTA)
        nb_text_append(text, " %s", nb_expr_label(pool, own->value).text);
    if (node->primitive == NB_REINDEX || node->primitive == NB_GATHER)
        print_list(pool, " at [", own->coordinates, node->inputs[0]->shape.rank, text);
    if (node->primitive == NB_REINDEX && own->mask != NB_ONE)
        nb_text_append(text, " if %s", nb_expr_label(pool, own->mask).text);
    if (node->primitive == NB_REDUCE)
        nb_text_append(text, " %s", nb_opcode_name((nb_opcode)own->code));
    if (node->primitive == NB_CONCAT)
        nb_text_append(text, " axis %" PRId64, own->axis);
    if (node->primitive == NB_CONV) {
        nb_text_append(text, " groups %" PRId64 "%s", own->groups,
                       own->transposed ? " transposed" : "");
        for (int axis = 0; axis < node->shape.rank - 2; axis++)
            nb_text_append(text, "%s%" PRId64, axis ? "x" : " stride ", own->stride[axis]);
        print_list(pool, " padding [", own->padding, node->shape.rank - 2, text);
    }
}

static void print_place(const nb_node *node, nb_text *text) {
    if (node->place.product)
        nb_text_append(text, ", epilogue of %%%zu", node->place.product->id);
    if (!node->place.stored)
        return;
    nb_text_append(text, ", stored as %s", nb_type_name(node->place.type));
    for (int place = 0; place < node->shape.rank; place++)
        nb_text_append(text, "%s%d", place ? "" : " in order ", node->place.order.axis[place]);
}

void nb_graph_print(const nb_graph *graph, nb_text *text) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const nb_node *node = graph->nodes.items[i];
        nb_text_append(text, "%%%zu = %s", node->id, nb_node_name(node));
        for (int k = 0; k < node->input_count; k++)
            nb_text_append(text, "%s%%%zu%s", k ? ", " : "(", node->inputs[k]->id,
                           k + 1 < node->input_count ? "" : ")");
        nb_text_append(text, " %s%s", nb_type_name(node->type),
                       nb_shape_label(&graph->pool, &node->shape).text);
        print_attributes(&graph->pool, node, text);
        print_place(node, text);
        if (node->name)
            nb_text_append(text, " \"%s\"", node->name);
        nb_text_end_line(text);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        nb_text_append(text, "output \"%s\" = %%%zu", graph->outputs.items[i].name,
                       graph->outputs.items[i].value->id);
        nb_text_end_line(text);
    }
}
