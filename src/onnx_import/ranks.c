/* Values whose rank varies from run to run. The network has none, so either the caller's ranges
 * settle such a rank, or nothing depends on it. */
#include "onnx_import/node.h"
#include <string.h>

nb_onnx_verdict nb_onnx_judge(nb_onnx_node *node, nb_tensor *condition) {
    const nb_onnx_import *import = node->scope->import;
    int64_t low = 0, high = 1;
    if (!nb_onnx_ok(node))
        return NB_ONNX_BY_DATA;
    nb_status status =
        nb_tensor_get_bounds(condition, import->ranges, import->range_count, &low, &high);
    if (status == NB_ERROR_UNSUPPORTED || !nb_onnx_check(node, status))
        return NB_ONNX_BY_DATA;
    return low > 0 ? NB_ONNX_ALWAYS : high < 1 ? NB_ONNX_NEVER : NB_ONNX_BY_SHAPES;
}

void nb_onnx_demand(nb_onnx_node *node, nb_tensor *condition, bool value, const char *message) {
    nb_tensor *found = nb_onnx_reshape(node, nb_onnx_cast(node, condition, NB_INT64),
                                       nb_onnx_list(node, NB_DIMS(1)));
    nb_network_add_assertion(node->network, found, nb_onnx_list(node, NB_DIMS(value)), message);
}

/* ---- Readers to which the rank means nothing ---- */

static bool is_among(const Nbonnx__Node *node, const char *const *names) {
    const char *domain = nb_onnx_text(node->domain);
    for (; *names && (!domain[0] || strcmp(domain, "ai.onnx") == 0); names++)
        if (strcmp(nb_onnx_text(node->op_type), *names) == 0)
            return true;
    return false;
}

static bool ends_rank(const Nbonnx__Node *node) {
    return is_among(node, (const char *const[]){"Reshape", "Size", NULL});
}

static bool maps_elements(const Nbonnx__Node *node) {
    static const char *const names[] = {
        "Abs",      "Cast",  "Ceil",      "Clip", "Cos",      "Elu",  "Erf",  "Exp",        "Floor",
        "Identity", "IsInf", "IsNaN",     "Gelu", "Log",      "Neg",  "Not",  "Reciprocal", "Relu",
        "Round",    "Sign",  "LeakyRelu", "Sin",  "Softplus", "Sqrt", "Tanh", "Sigmoid",    NULL};
    return is_among(node, names);
}

/* Before opset 7, these could line their operands up at any axis. */
static bool broadcasts(const Nbonnx__Node *node) {
    static const char *const names[] = {"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual",
                                        "Max", "Min", "Mod", "Mul",   "Less",    "LessOrEqual",
                                        "Or",  "Pow", "Sub", "Sum",   "Where",   "Xor",
                                        NULL};
    for (size_t i = 0; i < node->n_attributes; i++)
        if (strcmp(nb_onnx_text(node->attributes[i]->name), "axis") == 0)
            return false;
    return is_among(node, names);
}

/* The axes of its indices are the first of its result. */
static bool gathers_rows(const Nbonnx__Node *node) {
    for (size_t i = 0; i < node->n_attributes; i++)
        if (node->attributes[i]->integer != 0 || node->attributes[i]->reference)
            return false;
    return is_among(node, (const char *const[]){"Gather", NULL});
}

static bool reads_only_at(const Nbonnx__Node *node, const char *name, size_t position) {
    for (size_t i = 0; i < node->n_inputs; i++)
        if (i != position && strcmp(node->inputs[i], name) == 0)
            return false;
    return true;
}

static bool is_forgotten(const nb_onnx_scope *scope, const char *name, bool in_front, int *budget) {
    const Nbonnx__Graph *graph = scope->graph;
    if (!graph || --*budget < 0)
        return false;
    for (size_t i = 0; i < graph->n_outputs; i++)
        if (strcmp(nb_onnx_text(graph->outputs[i]->name), name) == 0)
            return false;
    for (size_t i = 0; name[0] && i < graph->n_nodes; i++) {
        const Nbonnx__Node *reader = graph->nodes[i];
        if (!nb_onnx_node_reads(reader, name))
            continue;
        if (reader->n_outputs != 1 || nb_onnx_find_function(&scope->import->model, reader))
            return false;
        bool is_first = reads_only_at(reader, name, 0);
        if (is_first && ends_rank(reader))
            continue;
        bool passes = (is_first && maps_elements(reader)) || (in_front && broadcasts(reader)) ||
                      (gathers_rows(reader) && reads_only_at(reader, name, 1));
        if (!passes || !is_forgotten(scope, reader->outputs[0], in_front, budget))
            return false;
    }
    return true;
}

bool nb_onnx_rank_may_vary(const nb_onnx_node *node, int output, bool axes_are_in_front) {
    int budget = 256;
    return output < node->output_count &&
           is_forgotten(node->scope, node->proto->outputs[output], axes_are_in_front, &budget);
}

nb_status nb_onnx_pass_on_varying_rank(nb_onnx_node *node) {
    nb_tensor *all = NULL;
    for (int i = 0; i < node->input_count; i++) {
        nb_tensor *own = node->values[i].has_all_axes;
        if (own)
            all = all ? NB_ONNX_APPLY(node, AND, all, own) : own;
    }
    if (all && !ends_rank(node->proto))
        node->out[0].has_all_axes = all;
    return nb_network_status(node->network);
}
