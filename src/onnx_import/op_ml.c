#include "onnx_import/op_ml.h"
#include <inttypes.h>
#include <math.h>

nb_tensor *nb_ml_vector(nb_onnx_node *node, const char *name, nb_onnx_kind kind) {
    const Nbonnx__Attribute *is = nb_onnx_read(node, name, kind);
    nb_tensor *vector = NULL;
    if (is && kind == NB_ONNX_FLOATS && is->n_reals)
        vector = nb_network_add_constant(node->network, NB_FLOAT32, NB_DIMS((int64_t)is->n_reals),
                                         is->reals);
    if (is && kind == NB_ONNX_INTS && is->n_integers)
        vector = nb_network_add_constant(node->network, NB_INT64, NB_DIMS((int64_t)is->n_integers),
                                         is->integers);
    if (is && kind == NB_ONNX_TENSOR && is->tensor)
        vector = nb_onnx_add_tensor(node->network, &node->scope->import->model, is->tensor);
    return vector && nb_onnx_check_rank(node, vector, name, 1, 1) && nb_ml_length(vector) ? vector
                                                                                          : NULL;
}

bool nb_ml_check_count(nb_onnx_node *node, const char *name, int64_t count, int64_t needed) {
    if (count != needed)
        NB_ONNX_INVALID(node, "%s has %" PRId64 " values, but needs %" PRId64, name, count, needed);
    return count == needed;
}

bool nb_ml_refuse_strings(nb_onnx_node *node, const char *name) {
    const Nbonnx__Attribute *strings = nb_onnx_read(node, name, NB_ONNX_STRINGS);
    if (!strings || !strings->n_texts)
        return true;
    NB_ONNX_UNSUPPORTED(node,
                        "%s has strings, and tensors hold numbers; give the labels or categories "
                        "integer codes, fit the model on those, and export it again",
                        name);
    return false;
}

void *nb_ml_table(nb_onnx_node *node, int64_t rows, int64_t columns, size_t size) {
    enum { MOST_ENTRIES = 1 << 28 };
    if (rows < 0 || columns < 1 || rows > MOST_ENTRIES / columns)
        return NB_ONNX_UNSUPPORTED(
            node, "it needs a table of %" PRId64 " by %" PRId64 ", and the limit is %d entries",
            rows, columns, MOST_ENTRIES);
    return nb_onnx_scratch(node, (size_t)(rows * columns) + 1, size);
}

nb_tensor *nb_ml_samples(nb_onnx_node *node, nb_type type) {
    if (!nb_onnx_check_rank(node, node->in[0], "the input", 1, 2))
        return NULL;
    nb_tensor *x = nb_onnx_cast(node, node->in[0], type);
    return nb_onnx_rank(x) == 1 ? nb_network_add_unsqueeze(node->network, x, NB_DIMS(0)) : x;
}

nb_tensor *nb_ml_pinned(nb_onnx_node *node, nb_tensor *y) {
    if (y)
        nb_onnx_check(node, nb_layer_set_precision(nb_tensor_layer(y), NB_PRECISION_FP32));
    return y;
}

/* ---- Labels ---- */

nb_tensor *nb_ml_labels(nb_onnx_node *node, const char *name) {
    if (!nb_ml_refuse_strings(node, "classlabels_strings"))
        return NULL;
    nb_tensor *labels = nb_ml_vector(node, name, NB_ONNX_INTS);
    return labels ? labels : NB_ONNX_INVALID(node, "the attribute \"%s\" is missing", name);
}

nb_tensor *nb_ml_best_label(nb_onnx_node *node, nb_tensor *labels, nb_tensor *scores) {
    nb_tensor *best =
        nb_network_add_reduce(node->network, scores, NB_REDUCTION_ARGMAX, NB_DIMS(1), false);
    return nb_network_add_gather(node->network, labels, best, 0);
}

nb_tensor *nb_ml_label_above(nb_onnx_node *node, nb_tensor *labels, nb_tensor *score,
                             double threshold) {
    nb_tensor *first = nb_onnx_slice(node, labels, 0, 0, 1);
    nb_tensor *second = nb_onnx_slice(node, labels, 0, 1, 2);
    score = nb_network_add_squeeze(node->network, score, NB_DIMS(1));
    return nb_network_add_select(node->network, NB_ONNX_WITH(node, GREATER, score, threshold),
                                 second, first);
}

/* ---- Scores ---- */

nb_ml_transform nb_ml_post_transform(nb_onnx_node *node) {
    return (nb_ml_transform)nb_onnx_choice(node, "post_transform",
                                           "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT");
}

/* sqrt(2) erfinv(2 p - 1), by Winitzki's approximation, as ONNX's reference has it. */
static nb_tensor *probit(nb_onnx_node *node, nb_tensor *p) {
    const double a = 0.147;
    nb_tensor *x = NB_ONNX_WITH(node, SUB, NB_ONNX_WITH(node, MUL, p, 2), 1);
    nb_tensor *rest = NB_ONNX_APPLY(node, SUB, nb_onnx_number(node, x, 1), x);
    nb_tensor *logarithm =
        NB_ONNX_UNARY(node, LOG, NB_ONNX_APPLY(node, MUL, rest, NB_ONNX_WITH(node, ADD, x, 1)));
    nb_tensor *v = NB_ONNX_WITH(node, ADD, NB_ONNX_WITH(node, MUL, logarithm, 0.5), 2 / (M_PI * a));
    nb_tensor *square = NB_ONNX_APPLY(node, MUL, v, v);
    square = NB_ONNX_APPLY(node, SUB, square, NB_ONNX_WITH(node, DIV, logarithm, a));
    square = NB_ONNX_APPLY(node, SUB, NB_ONNX_UNARY(node, SQRT, square), v);
    square = NB_ONNX_WITH(node, MAX, NB_ONNX_WITH(node, MUL, square, 2), 0);
    nb_tensor *size = NB_ONNX_UNARY(node, SQRT, square);
    return NB_ONNX_APPLY(node, MUL, NB_ONNX_UNARY(node, SIGN, x), size);
}

nb_tensor *nb_ml_transformed(nb_onnx_node *node, nb_tensor *scores, nb_ml_transform transform) {
    nb_network *network = node->network;
    if (transform == NB_ML_SOFTMAX_ZERO) {
        nb_tensor *is_zero = NB_ONNX_WITH(node, LESS_EQUAL, NB_ONNX_UNARY(node, ABS, scores), 1e-7);
        scores = nb_network_add_select(network, is_zero, nb_onnx_number(node, scores, -INFINITY),
                                       scores);
    }
    switch (transform) {
    case NB_ML_NONE: return scores;
    case NB_ML_LOGISTIC:
        return nb_network_add_activation(network, scores, NB_ACTIVATION_SIGMOID, NULL);
    case NB_ML_PROBIT: return probit(node, scores);
    default: return nb_network_add_softmax(network, scores, 1);
    }
}

nb_tensor *nb_ml_both_scores(nb_onnx_node *node, nb_tensor *score, bool is_probability,
                             nb_ml_transform transform) {
    nb_tensor *both[] = {
        NB_ONNX_APPLY(node, SUB, nb_onnx_number(node, score, is_probability), score), score};
    return nb_ml_transformed(node, nb_network_add_concatenation(node->network, both, 2, 1),
                             transform);
}
