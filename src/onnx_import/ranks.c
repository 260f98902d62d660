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

static bool fails_at_a_point(nb_onnx_node *node, nb_tensor *condition) {
    const nb_onnx_import *import = node->scope->import;
    nb_shape_range *points = nb_onnx_scratch(node, import->range_count + 1, sizeof *points);
    int64_t low, high = 1;
    for (int which = 0; which < 3 && high && nb_onnx_ok(node); which++) {
        for (size_t i = 0; i < import->range_count; i++) {
            const nb_shape_range *range = &import->ranges[i];
            nb_dims at = which == 0 ? range->min : which == 1 ? range->opt : range->max;
            points[i] = (nb_shape_range){range->name, at, at, .max = at};
        }
        nb_onnx_check(node,
                      nb_tensor_get_bounds(condition, points, import->range_count, &low, &high));
    }
    return !high;
}

uint32_t nb_onnx_differing_axes(nb_onnx_node *node, nb_tensor *value, nb_tensor *other) {
    nb_dims found = nb_tensor_varying_axes(value, other), a = nb_tensor_shape(value),
            b = nb_tensor_shape(other);
    uint32_t axes = 0;
    for (int i = 0; i < found.rank; i++)
        axes |= 1U << found.d[i];
    for (int axis = 0; a.rank == b.rank && axis < a.rank; axis++) {
        if (axes >> axis & 1 || (a.d[axis] >= 0 && b.d[axis] >= 0))
            continue;
        nb_tensor *same = NB_ONNX_APPLY(node, EQUAL, nb_onnx_extent(node, value, axis),
                                        nb_onnx_extent(node, other, axis));
        axes |= (uint32_t)(!nb_tensor_is_constant(same) && fails_at_a_point(node, same)) << axis;
    }
    return axes;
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

static const Nbonnx__Attribute *attribute_of(const Nbonnx__Node *node, const char *name) {
    for (size_t i = 0; i < node->n_attributes; i++)
        if (strcmp(nb_onnx_text(node->attributes[i]->name), name) == 0)
            return node->attributes[i];
    return NULL;
}

static bool has_integer(const Nbonnx__Node *node, const char *name, int64_t value) {
    const Nbonnx__Attribute *attribute = attribute_of(node, name);
    return attribute && !attribute->reference && attribute->integer == value;
}

static bool reduces_to_scalar(const Nbonnx__Node *node) {
    return is_among(node,
                    (const char *const[]){"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp",
                                          "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd",
                                          "ReduceSum", "ReduceSumSquare", NULL}) &&
           (node->n_inputs == 1 || !node->inputs[1][0]) && !attribute_of(node, "axes") &&
           has_integer(node, "keepdims", 0) &&
           (!attribute_of(node, "noop_with_empty_axes") ||
            has_integer(node, "noop_with_empty_axes", 0));
}

static bool ends_rank(const Nbonnx__Node *node) {
    return is_among(node, (const char *const[]){"Reshape", "Size", NULL}) ||
           (is_among(node, (const char *const[]){"Flatten", NULL}) &&
            has_integer(node, "axis", 0)) ||
           reduces_to_scalar(node);
}

static bool works_on_rows(const Nbonnx__Node *node, int opset) {
    return is_among(node,
                    (const char *const[]){"LayerNormalization", "LogSoftmax", "Softmax", NULL}) &&
           (attribute_of(node, "axis") ? has_integer(node, "axis", -1) : opset >= 13);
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
    return is_among(node, names) && !attribute_of(node, "axis");
}

/* The axes of its indices are the first of its result. */
static bool gathers_rows(const Nbonnx__Node *node) {
    return is_among(node, (const char *const[]){"Gather", NULL}) &&
           (!attribute_of(node, "axis") || has_integer(node, "axis", 0));
}

static bool reads_only_at(const Nbonnx__Node *node, const char *name, size_t position) {
    for (size_t i = 0; i < node->n_inputs; i++)
        if (i != position && strcmp(node->inputs[i], name) == 0)
            return false;
    return true;
}

static nb_dims shape_of(const nb_onnx_node *node, const Nbonnx__Node *reader, size_t input) {
    return nb_onnx_known_shape(node->scope, input < reader->n_inputs ? reader->inputs[input] : "");
}

static bool expands(const Nbonnx__Node *reader) {
    return is_among(reader, (const char *const[]){"Expand", NULL});
}

/* The rank that a reader's other operands broadcast a value to. */
static int64_t broadcast_rank(const nb_onnx_node *node, const Nbonnx__Node *reader) {
    int64_t rank = -1;
    for (size_t i = 0; broadcasts(reader) && i < reader->n_inputs; i++)
        rank = nb_larger(rank, shape_of(node, reader, i).rank);
    nb_dims list = expands(reader) ? shape_of(node, reader, 1) : (nb_dims){0};
    return list.rank == 1 ? list.d[0] : rank;
}

/* A value whose rank varies, up to `rank`. */
typedef struct {
    const char *name;
    int rank;
    bool in_front; /* are all the axes that it may lack */
} varying;

/* The highest rank of the reader's result, if only that rank varies with the value's; else -1. */
static int rank_passed_on(const nb_onnx_node *node, const Nbonnx__Node *reader, varying value) {
    bool is_first = reads_only_at(reader, value.name, 0);
    if (is_first && maps_elements(reader))
        return value.rank;
    if (gathers_rows(reader) && reads_only_at(reader, value.name, 1))
        return NB_MAX_RANK;
    if (!value.in_front)
        return -1;
    if (broadcasts(reader)) {
        for (size_t i = 0; i < reader->n_inputs; i++)
            if (strcmp(reader->inputs[i], value.name) != 0 && shape_of(node, reader, i).rank < 0)
                return NB_MAX_RANK;
        return value.rank;
    }
    if (is_first && expands(reader))
        return broadcast_rank(node, reader) < 0 ? NB_MAX_RANK : value.rank;
    bool by_matrix = is_among(reader, (const char *const[]){"MatMul", NULL}) &&
                     shape_of(node, reader, 1).rank == 2;
    return is_first && (by_matrix || works_on_rows(reader, node->opset)) ? value.rank : -1;
}

static bool is_forgotten(const nb_onnx_node *node, varying value, int *budget) {
    const Nbonnx__Graph *graph = node->scope->graph;
    if (!graph || --*budget < 0)
        return false;
    for (size_t i = 0; i < graph->n_outputs; i++)
        if (strcmp(nb_onnx_text(graph->outputs[i]->name), value.name) == 0)
            return false;
    for (size_t i = 0; value.name[0] && i < graph->n_nodes; i++) {
        const Nbonnx__Node *reader = graph->nodes[i];
        if (!nb_onnx_node_reads(reader, value.name))
            continue;
        if (reader->n_outputs != 1 || nb_onnx_find_function(&node->scope->import->model, reader))
            return false;
        if (reads_only_at(reader, value.name, 0) && ends_rank(reader))
            continue;
        varying result = {reader->outputs[0], rank_passed_on(node, reader, value), value.in_front};
        if (result.rank < 0 ||
            (broadcast_rank(node, reader) < result.rank && !is_forgotten(node, result, budget)))
            return false;
    }
    return true;
}

bool nb_onnx_rank_may_vary(const nb_onnx_node *node, int output, int rank, bool axes_are_in_front) {
    int budget = 256;
    return output < node->output_count &&
           is_forgotten(node, (varying){node->proto->outputs[output], rank, axes_are_in_front},
                        &budget);
}

nb_status nb_onnx_pass_on_varying_rank(nb_onnx_node *node) {
    nb_tensor *all = NULL;
    for (int i = 0; i < node->input_count; i++) {
        nb_tensor *own = node->values[i].has_all_axes;
        if (own)
            all = all ? NB_ONNX_APPLY(node, AND, all, own) : own;
    }
    if (all && !ends_rank(node->proto) &&
        broadcast_rank(node, node->proto) < nb_onnx_rank(node->out[0].tensor))
        node->out[0].has_all_axes = all;
    return nb_network_status(node->network);
}
