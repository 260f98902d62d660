/* Importing lists of nodes: the main graph's, a subgraph's, or a function's. */
#include "base/ceilings.h"
#include "onnx_import/node.h"

const char *nb_onnx_node_name(const Nbonnx__Node *node) {
    if (node->name && node->name[0])
        return node->name;
    for (size_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i][0])
            return node->outputs[i];
    return nb_onnx_text(node->op_type);
}

static nb_status import_nested(nb_onnx_scope *scope, Nbonnx__Node *const *nodes, size_t count) {
    if (scope->import->depth > NB_MAX_ONNX_DEPTH)
        return nb_onnx_nested_too_deeply();
    return nb_onnx_import_nodes(scope, nodes, count);
}

/* Layers that are added after a nested import belong to the node again. */
static nb_status leave(const nb_onnx_node *node, nb_onnx_scope *scope, nb_status status) {
    scope->import->depth--;
    nb_onnx_scope_release(scope);
    return status == NB_OK ? nb_network_name_next_layers(node->network, node->name) : status;
}

/* ---- Subgraphs ---- */

static nb_status run_subgraph(nb_onnx_scope *scope, const Nbonnx__Graph *graph,
                              const nb_onnx_value *inputs, size_t input_count,
                              nb_onnx_value *outputs) {
    for (size_t i = 0; i < input_count; i++)
        NB_TRY(nb_onnx_define(scope, nb_onnx_text(graph->inputs[i]->name), inputs[i]));
    NB_TRY(nb_onnx_define_weights(scope, graph));
    NB_TRY(import_nested(scope, graph->nodes, graph->n_nodes));
    for (size_t i = 0; i < graph->n_outputs; i++)
        NB_TRY(nb_onnx_look_up(scope, nb_onnx_text(graph->outputs[i]->name), &outputs[i]));
    return NB_OK;
}

nb_status nb_onnx_import_subgraph(const nb_onnx_node *node, const Nbonnx__Graph *graph,
                                  const nb_onnx_value *inputs, size_t input_count,
                                  nb_onnx_value *outputs, size_t output_count) {
    NB_TRY(nb_network_status(node->network));
    if (graph->n_inputs < input_count || graph->n_outputs != output_count)
        return NB_DAMAGED("its subgraph has %zu inputs and %zu outputs, but needs %zu and %zu",
                          graph->n_inputs, graph->n_outputs, input_count, output_count);
    nb_onnx_scope scope = *node->scope;
    scope.outer = node->scope;
    scope.graph = graph;
    scope.names = (nb_table){0};
    scope.import->depth++;
    nb_status status =
        leave(node, &scope, run_subgraph(&scope, graph, inputs, input_count, outputs));
    /* What the network has kept lacks the inner node's name. */
    nb_network_set_error(node->network, status, nb_last_error());
    return status;
}

/* ---- Functions ---- */

static nb_status run_function(nb_onnx_scope *scope, nb_onnx_node *call) {
    const Nbonnx__Function *function = scope->function;
    if ((size_t)call->input_count > function->n_inputs ||
        (size_t)call->output_count > function->n_outputs)
        return NB_DAMAGED("it has more inputs or outputs than its function");
    for (size_t i = 0; i < function->n_inputs; i++)
        NB_TRY(
            nb_onnx_define(scope, function->inputs[i],
                           i < (size_t)call->input_count ? call->values[i] : (nb_onnx_value){0}));
    NB_TRY(import_nested(scope, function->nodes, function->n_nodes));
    for (int i = 0; i < call->output_count; i++)
        NB_TRY(nb_onnx_look_up(scope, function->outputs[i], &call->out[i]));
    return NB_OK;
}

static nb_status call_function(nb_onnx_node *node, const Nbonnx__Function *function) {
    nb_onnx_scope scope = {
        .import = node->scope->import, .function = function, .call = node, .prefix = node->name};
    scope.import->depth++;
    return leave(node, &scope, run_function(&scope, node));
}

/* ---- Operators ---- */

static nb_status check_inputs(const nb_onnx_node *node, const nb_onnx_operator *row) {
    for (int i = row->most_inputs; i < node->input_count; i++)
        if (node->proto->inputs[i][0])
            return NB_DAMAGED("it cannot have an input %d, \"%s\"", i, node->proto->inputs[i]);
    if (node->input_count < row->least_inputs || node->input_count > row->most_inputs)
        return NB_DAMAGED("it cannot have %d inputs", node->input_count);
    for (int i = 0; i < node->input_count && !(row->traits & NB_ONNX_TAKES_SEQUENCES); i++) {
        if (node->values[i].is_sequence)
            return NB_DAMAGED("its input \"%s\" is a sequence, not a tensor",
                              node->proto->inputs[i]);
        if (!node->in[i] && i < row->least_inputs)
            return NB_DAMAGED("its input %d is missing", i);
    }
    return NB_OK;
}

/* The message of a layer that failed starts with the layer's name, which is the node's. */
static nb_status layer_failure(const nb_onnx_node *node) {
    static const char start[] = "layer \"", end[] = "\": ";
    nb_status status = nb_network_status(node->network);
    const char *message = nb_last_error();
    size_t length = strlen(node->name);
    if (status != NB_OK && strncmp(message, start, strlen(start)) == 0) {
        message += strlen(start);
        if (strncmp(message, node->name, length) == 0 &&
            strncmp(message + length, end, strlen(end)) == 0)
            nb_restate_error(message + length + strlen(end));
    }
    return status;
}

static nb_status apply_operator(nb_onnx_node *node, const nb_onnx_operator *row) {
    NB_TRY(nb_onnx_find_opset(node->scope, node->proto, &node->opset));
    if (node->opset < row->since)
        return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_MISSING_OPERATOR,
                            "it is supported from opset %d on, not in opset %d", row->since,
                            node->opset);
    NB_TRY(check_inputs(node, row));
    node->variant = row->variant;
    nb_tensor *first = row->parse(node);
    NB_TRY(layer_failure(node));
    if (first)
        node->out[0].tensor = first;
    /* An optional that is empty has no tensor. */
    int first_checked = row->traits & NB_ONNX_SUBGRAPH_GIVES_OUTPUTS ? node->output_count
                        : row->traits & NB_ONNX_TAKES_SEQUENCES      ? 1
                                                                     : 0;
    for (int i = first_checked; i < node->output_count; i++)
        if (nb_onnx_wants(node, i) && !node->out[i].tensor && !node->out[i].is_sequence)
            return NB_FAIL(NB_ERROR_UNSUPPORTED, "its output %d, \"%s\", is not supported", i,
                           node->proto->outputs[i]);
    return NB_OK;
}

static nb_status read_inputs(nb_onnx_node *node) {
    nb_onnx_import *import = node->scope->import;
    const char *prefix = node->scope->prefix, *own = nb_onnx_node_name(node->proto);
    size_t inputs = (size_t)nb_larger(node->input_count, NB_ONNX_SLOTS);
    size_t outputs = (size_t)nb_larger(node->output_count, NB_ONNX_SLOTS);
    nb_label joined = {""};
    nb_label_append(&joined, "%s/%s", nb_onnx_text(prefix), own);
    node->name = prefix ? nb_bump_copy_string(&import->model.heap, joined.text) : own;
    node->in = NB_NEW(nb_tensor *, inputs);
    node->values = NB_NEW(nb_onnx_value, inputs + outputs);
    node->use_counts = NB_NEW(size_t, inputs);
    node->was_read = NB_NEW(bool, node->proto->n_attributes + 1);
    if (!node->name || !node->in || !node->values || !node->use_counts || !node->was_read)
        return NB_ERROR_OUT_OF_MEMORY;
    node->out = node->values + inputs;
    for (int i = 0; i < node->input_count; i++) {
        if (node->proto->inputs[i][0])
            NB_TRY(nb_onnx_look_up(node->scope, node->proto->inputs[i], &node->values[i]));
        node->in[i] = node->values[i].tensor;
        node->use_counts[i] = nb_tensor_use_count(node->in[i]);
    }
    return nb_network_name_next_layers(node->network, node->name);
}

static nb_status run_node(nb_onnx_scope *scope, nb_onnx_node *node) {
    const Nbonnx__Function *function = nb_onnx_find_function(&scope->import->model, node->proto);
    const nb_onnx_operator *row = function ? NULL : nb_onnx_find_operator(node->proto);
    NB_TRY(read_inputs(node));
    NB_TRY(function ? call_function(node, function) : apply_operator(node, row));
    NB_TRY(nb_onnx_check_unread(node, row, function));
    NB_TRY(nb_onnx_pass_on_varying_rank(node));
    for (int i = 0; i < node->output_count; i++)
        if (nb_onnx_wants(node, i))
            NB_TRY(nb_onnx_define(scope, node->proto->outputs[i], node->out[i]));
    return NB_OK;
}

static nb_status import_node(nb_onnx_scope *scope, const Nbonnx__Node *proto) {
    nb_onnx_node node = {.network = scope->import->network,
                         .scope = scope,
                         .proto = proto,
                         .input_count = (int)proto->n_inputs,
                         .output_count = (int)proto->n_outputs};
    nb_status status = run_node(scope, &node);
    if (status != NB_OK)
        nb_prefix_error("node \"%.200s\" (%s)", nb_onnx_node_name(proto),
                        nb_onnx_text(proto->op_type));
    nb_free((void *)node.in);
    nb_free(node.values);
    nb_free(node.use_counts);
    nb_free(node.was_read);
    return status;
}

nb_status nb_onnx_import_nodes(nb_onnx_scope *scope, Nbonnx__Node *const *nodes, size_t count) {
    size_t *order = NULL;
    scope->import->node_count += count ? count : 1;
    if (scope->import->node_count > NB_MAX_ONNX_NODES)
        return nb_onnx_too_many_nodes();
    NB_TRY(nb_onnx_check_operators(&scope->import->model, nodes, count));
    NB_TRY(nb_onnx_sort(scope->import, nodes, count, &order));
    for (size_t i = 0; i < count; i++)
        NB_TRY(import_node(scope, nodes[order[i]]));
    return NB_OK;
}
