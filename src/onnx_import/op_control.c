/* Control flow that is settled at import. */
#include "onnx_import/node.h"

static nb_tensor *conditional(nb_onnx_node *node) {
    bool holds = nb_onnx_constant_number(node, node->in[0], "the condition") != 0;
    const Nbonnx__Graph *branch = nb_onnx_graph(node, holds ? "then_branch" : "else_branch");
    if (branch && nb_onnx_ok(node))
        nb_onnx_check(node, nb_onnx_import_subgraph(node, branch, NULL, 0, node->out,
                                                    (size_t)node->output_count));
    return NULL;
}

static const nb_onnx_operator rows[] = {
    {"If", 1, 1, 1, conditional, .needs = NB_NEEDS(0), .traits = NB_ONNX_TAKES_SEQUENCES},
};
NB_ONNX_FAMILY(control, rows);
