/* Operators that make a tensor out of attributes and shapes. */
#include "onnx_import/node.h"

static nb_tensor *stored(nb_onnx_node *node, const Nbonnx__Attribute *attribute) {
    nb_onnx_model *model = &node->scope->import->model;
    if (attribute->tensor)
        return nb_onnx_add_tensor(node->network, model, attribute->tensor);
    if (attribute->sparse_tensor)
        return nb_onnx_add_sparse_tensor(node->network, model, attribute->sparse_tensor);
    return NB_ONNX_INVALID(node, "its value is not a tensor");
}

static nb_tensor *constant(nb_onnx_node *node) {
    const Nbonnx__Attribute *value = nb_onnx_read(node, "value", NB_ONNX_TENSOR);
    value = value ? value : nb_onnx_read(node, "sparse_value", NB_ONNX_SPARSE_TENSOR);
    if (value)
        return stored(node, value);
    if (nb_onnx_attribute(node, "value_float"))
        return nb_network_add_scalar(node->network, NB_FLOAT32,
                                     nb_onnx_float(node, "value_float", 0));
    if (nb_onnx_attribute(node, "value_int"))
        return nb_network_add_constant(node->network, NB_INT64, NB_SCALAR,
                                       &(int64_t){nb_onnx_int(node, "value_int", 0)});
    if (nb_onnx_attribute(node, "value_ints"))
        return nb_onnx_list_argument(node, "value_ints", 0);
    value = nb_onnx_read(node, "value_floats", NB_ONNX_FLOATS);
    if (value)
        return nb_network_add_constant(node->network, NB_FLOAT32, NB_DIMS((int64_t)value->n_reals),
                                       value->reals);
    return NB_ONNX_UNSUPPORTED(node, "it has no numeric value; strings are not supported");
}

static nb_tensor *constant_of_shape(nb_onnx_node *node) {
    const Nbonnx__Attribute *value = nb_onnx_read(node, "value", NB_ONNX_TENSOR);
    return nb_network_add_fill(node->network, node->in[0],
                               value ? stored(node, value)
                                     : nb_network_add_scalar(node->network, NB_FLOAT32, 0));
}

/* The layer computes in float32 at least, so of the stash types only float64 asks for more. */
static nb_tensor *range(nb_onnx_node *node) {
    nb_type own = nb_tensor_type(node->in[0]);
    bool stashes = node->opset >= 27 &&
                   nb_onnx_type_attribute(node, "stash_type", NB_FLOAT32) == NB_FLOAT64 &&
                   nb_type_is_half(own);
    for (int i = 0; stashes && i < 3; i++)
        node->in[i] = nb_onnx_cast(node, node->in[i], NB_FLOAT64);
    nb_tensor *y = nb_network_add_range(node->network, node->in[0], node->in[1], node->in[2]);
    return stashes ? nb_onnx_cast(node, y, own) : y;
}

static nb_tensor *shape(nb_onnx_node *node) {
    nb_tensor *extents = nb_network_add_shape(node->network, node->in[0]);
    int64_t start = nb_onnx_int(node, "start", 0), end = nb_onnx_int(node, "end", INT64_MAX);
    return start == 0 && end == INT64_MAX ? extents : nb_onnx_slice(node, extents, 0, start, end);
}

static nb_tensor *size(nb_onnx_node *node) {
    nb_tensor *volume = nb_onnx_volume(node, node->in[0], 0, nb_onnx_rank(node->in[0]));
    return nb_network_add_squeeze(node->network, volume, NB_DIMS(0));
}

static nb_tensor *eye_like(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    nb_onnx_check_rank(node, x, "the input", 2, 2);
    nb_tensor *row = nb_onnx_coordinates(node, x, 0), *column = nb_onnx_coordinates(node, x, 1);
    nb_tensor *ones = NB_ONNX_WITH(node, EQUAL, NB_ONNX_APPLY(node, SUB, column, row),
                                   (double)nb_onnx_int(node, "k", 0));
    return nb_onnx_cast(node, ones, nb_onnx_type_attribute(node, "dtype", nb_tensor_type(x)));
}

static const nb_onnx_operator rows[] = {
    {"Constant", 1, 0, 0, .parse = constant},
    {"ConstantOfShape", 9, 1, 1, constant_of_shape, .needs = NB_NEEDS(0)},
    {"EyeLike", 9, 1, 1, eye_like, .traits = NB_ONNX_READS_NO_VALUES},
    {"Range", 11, 3, 3, range, .needs = NB_NEEDS(0) | NB_NEEDS(1) | NB_NEEDS(2)},
    {"Shape", 1, 1, 1, shape, .traits = NB_ONNX_READS_NO_VALUES},
    {"Size", 1, 1, 1, size, .traits = NB_ONNX_READS_NO_VALUES},
};
NB_ONNX_FAMILY(sources, rows);
