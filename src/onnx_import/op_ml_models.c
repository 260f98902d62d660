/* The linear models and support vector machines of ai.onnx.ml. */
#include "onnx_import/op_ml.h"
#include <inttypes.h>

/* An attribute as a matrix of `rows`, each as wide as x. */
static nb_tensor *matrix_for(nb_onnx_node *node, nb_tensor *x, const char *name, int64_t rows) {
    nb_tensor *values = nb_ml_vector(node, name, NB_ONNX_FLOATS);
    int64_t count = nb_ml_length(values);
    if (!values || rows < 1 || count % rows)
        return NB_ONNX_INVALID(node,
                               "%s has %" PRId64 " values, which do not make %" PRId64 " rows",
                               name, count, rows);
    nb_label text = {""};
    nb_label_append(&text, "the input and the rows of %s differ in width", name);
    nb_network_add_assertion(node->network, nb_onnx_extent(node, x, 1),
                             nb_onnx_list(node, NB_DIMS(count / rows)), text.text);
    return nb_onnx_reshape(node, values, nb_onnx_list(node, NB_DIMS(rows, count / rows)));
}

/* x rows^T */
static nb_tensor *dot(nb_onnx_node *node, nb_tensor *x, nb_tensor *rows) {
    nb_tensor *y = nb_network_add_matrix_multiply(
        node->network, x, rows, &(nb_matrix_multiply_options){.transpose_b = true});
    return nb_ml_pinned(node, y);
}

static nb_tensor *exactly(nb_onnx_node *node, const char *name, int64_t count) {
    nb_tensor *values = nb_ml_vector(node, name, NB_ONNX_FLOATS);
    return nb_ml_check_count(node, name, nb_ml_length(values), count) ? values : NULL;
}

static nb_tensor *linear(nb_onnx_node *node, int64_t count, nb_tensor *intercepts) {
    nb_tensor *x = nb_ml_samples(node, NB_FLOAT32);
    return nb_onnx_add_bias(node, dot(node, x, matrix_for(node, x, "coefficients", count)),
                            intercepts);
}

static nb_tensor *linear_regressor(nb_onnx_node *node) {
    int64_t targets = nb_onnx_int(node, "targets", 1);
    nb_tensor *intercepts = nb_ml_vector(node, "intercepts", NB_ONNX_FLOATS);
    if (intercepts)
        nb_ml_check_count(node, "intercepts", nb_ml_length(intercepts), targets);
    nb_tensor *y = linear(node, targets, intercepts);
    return nb_ml_transformed(node, y, nb_ml_post_transform(node));
}

/* Two classes may share one row of coefficients. */
static nb_tensor *linear_classifier(nb_onnx_node *node) {
    nb_tensor *labels = nb_ml_labels(node, "classlabels_ints");
    nb_tensor *intercepts = nb_ml_vector(node, "intercepts", NB_ONNX_FLOATS);
    int64_t classes = nb_ml_length(labels), count = intercepts ? nb_ml_length(intercepts) : classes;
    bool has_one_score = classes == 2 && count == 1;
    if (!has_one_score)
        nb_ml_check_count(node, "intercepts", count, classes);
    nb_ml_transform transform = nb_ml_post_transform(node);
    nb_tensor *scores = linear(node, count, intercepts);
    if (has_one_score) {
        node->out[1].tensor = nb_ml_both_scores(node, scores, transform == NB_ML_NONE, transform);
        return nb_ml_label_above(node, labels, scores, 0);
    }
    node->out[1].tensor = nb_ml_transformed(node, scores, transform);
    return nb_ml_best_label(node, labels, scores);
}

/* ---- Support vector machines ---- */

/* The kernel of each sample with each of `count` vectors. With none, the machine is linear in the
 * features, and this only reads the attributes. */
static nb_tensor *kernel_values(nb_onnx_node *node, int64_t count) {
    enum { LINEAR, POLYNOMIAL, RADIAL, SIGMOID };
    static const float zeros[3];
    nb_network *network = node->network;
    int kernel = nb_onnx_choice(node, "kernel_type", "LINEAR|POLY|RBF|SIGMOID");
    const Nbonnx__Attribute *given = nb_onnx_read(node, "kernel_params", NB_ONNX_FLOATS);
    size_t length = given ? given->n_reals : 0;
    if (!count || (length && !nb_ml_check_count(node, "kernel_params", (int64_t)length, 3)))
        return NULL;
    const float *parameters = length ? given->reals : zeros;
    double gamma = parameters[0], constant = parameters[1], degree = parameters[2];
    nb_tensor *x = nb_ml_samples(node, NB_FLOAT32);
    nb_tensor *vectors = matrix_for(node, x, "support_vectors", count);
    if (kernel == RADIAL) { /* as a product, the distance would lose its digits */
        nb_tensor *apart =
            NB_ONNX_APPLY(node, SUB, nb_network_add_unsqueeze(network, x, NB_DIMS(1)), vectors);
        apart = nb_network_add_reduce(network, apart, NB_REDUCTION_SUM_SQUARE, NB_DIMS(2), false);
        return NB_ONNX_UNARY(node, EXP, NB_ONNX_WITH(node, MUL, apart, -gamma));
    }
    nb_tensor *y = dot(node, x, vectors);
    if (kernel == LINEAR)
        return y;
    y = NB_ONNX_WITH(node, ADD, NB_ONNX_WITH(node, MUL, y, gamma), constant);
    return kernel == POLYNOMIAL ? NB_ONNX_WITH(node, POW, y, degree)
                                : nb_network_add_activation(network, y, NB_ACTIVATION_TANH, NULL);
}

static nb_tensor *svm_regressor(nb_onnx_node *node) {
    int64_t count = nb_onnx_int(node, "n_supports", 0);
    nb_tensor *kernels = kernel_values(node, count), *rho = exactly(node, "rho", 1);
    nb_tensor *y = count ? dot(node, kernels, matrix_for(node, kernels, "coefficients", 1))
                         : linear(node, 1, NULL);
    y = NB_ONNX_APPLY(node, ADD, y, rho);
    if (nb_onnx_int(node, "one_class", 0)) {
        y = nb_onnx_cast(node, NB_ONNX_WITH(node, GREATER, y, 0), NB_FLOAT32);
        y = NB_ONNX_WITH(node, SUB, NB_ONNX_WITH(node, MUL, y, 2), 1);
    }
    return nb_ml_transformed(node, y, nb_ml_post_transform(node));
}

/* Pairs of classes i < j come in the order (0, 1), (0, 2), ... (1, 2), ... */
static int64_t pair_of(int64_t i, int64_t j, int64_t classes) {
    return i < j ? i * (2 * classes - i - 1) / 2 + j - i - 1 : pair_of(j, i, classes);
}

/* [pairs, vectors]. The attribute has a row for each class but a vector's own. */
static nb_tensor *pair_coefficients(nb_onnx_node *node, const int64_t *sizes, int64_t classes,
                                    int64_t vectors) {
    const Nbonnx__Attribute *given = nb_onnx_read(node, "coefficients", NB_ONNX_FLOATS);
    int64_t pairs = classes * (classes - 1) / 2;
    float *table = nb_ml_table(node, pairs, vectors, sizeof *table);
    if (!table ||
        !nb_ml_check_count(node, "coefficients", given ? (int64_t)given->n_reals : 0,
                           (classes - 1) * vectors) ||
        !given)
        return NULL;
    for (int64_t own = 0, v = 0; own < classes; own++)
        for (int64_t end = v + sizes[own]; v < end; v++)
            for (int64_t row = 0; row < classes - 1; row++)
                table[pair_of(own, row + (row >= own), classes) * vectors + v] =
                    given->reals[row * vectors + v];
    return nb_network_add_constant(node->network, NB_FLOAT32, NB_DIMS(pairs, vectors), table);
}

/* [samples, classes, classes]: how far class i beats class j, from that of each pair's first. */
static nb_tensor *head_to_head(nb_onnx_node *node, nb_tensor *shares, int64_t classes) {
    int64_t pairs = classes * (classes - 1) / 2;
    int64_t *at = nb_ml_table(node, classes, classes, sizeof *at);
    if (!at)
        return NULL;
    for (int64_t i = 0; i < classes; i++)
        for (int64_t j = 0; j < classes; j++)
            at[i * classes + j] = i == j ? 2 * pairs : pair_of(i, j, classes) + (i > j) * pairs;
    nb_tensor *parts[] = {shares, NB_ONNX_APPLY(node, SUB, nb_onnx_number(node, shares, 1), shares),
                          NB_ONNX_WITH(node, MUL, nb_onnx_slice(node, shares, 1, 0, 1), 0)};
    nb_tensor *all = nb_network_add_concatenation(node->network, parts, 3, 1);
    return nb_network_add_gather(
        node->network, all,
        nb_network_add_constant(node->network, NB_INT64, NB_DIMS(classes, classes), at), 1);
}

static nb_tensor *sum_along(nb_onnx_node *node, nb_tensor *x, int axis, bool keeps) {
    return nb_network_add_reduce(node->network, x, NB_REDUCTION_SUM, NB_DIMS(axis), keeps);
}

/* p^T Q p - Q p, which is 0 where p minimizes the former. */
static nb_tensor *residual(nb_onnx_node *node, nb_tensor *q, nb_tensor *p) {
    nb_tensor *row = nb_network_add_unsqueeze(node->network, p, NB_DIMS(1));
    nb_tensor *product = sum_along(node, NB_ONNX_APPLY(node, MUL, q, row), 2, false);
    return NB_ONNX_APPLY(node, SUB, sum_along(node, NB_ONNX_APPLY(node, MUL, p, product), 1, true),
                         product);
}

/* Corrects each class's probability in turn. */
static nb_tensor *swept(nb_onnx_node *node, nb_tensor *q, nb_tensor *diagonal, nb_tensor *start) {
    nb_network *network = node->network;
    nb_tensor *classes = nb_onnx_coordinates(node, start, 1), *result = NULL;
    nb_tensor *turn =
        nb_network_begin_loop(network, &(nb_loop_options){.length = nb_onnx_extent(node, q, 1)});
    nb_tensor *p = nb_network_add_carried(network, start);
    nb_tensor *next = NB_ONNX_APPLY(node, DIV, residual(node, q, p), diagonal);
    next = NB_ONNX_APPLY(node, ADD, p, next);
    next = nb_network_add_select(network, NB_ONNX_APPLY(node, EQUAL, classes, turn), next, p);
    next = NB_ONNX_APPLY(node, DIV, next, sum_along(node, next, 1, true));
    nb_network_end_loop(network, NULL, &(nb_loop_output){.value = next, .carried = p}, 1, &result);
    return result;
}

/* Wu, Lin and Weng's second method of coupling pairwise probabilities r. It stops where LIBSVM
 * does, which shows in the third digit. */
static nb_tensor *coupled(nb_onnx_node *node, nb_tensor *r, int64_t classes) {
    enum { MOST_SWEEPS = 100 };
    nb_network *network = node->network;
    nb_tensor *diagonal = sum_along(node, NB_ONNX_APPLY(node, MUL, r, r), 1, false), *result = NULL;
    nb_tensor *q = NB_ONNX_APPLY(node, MUL, r, nb_onnx_transpose(node, r, NB_DIMS(0, 2, 1)));
    nb_tensor *rows = nb_onnx_coordinates(node, r, 1);
    nb_tensor *is_own = NB_ONNX_APPLY(node, EQUAL, rows, nb_onnx_coordinates(node, r, 2));
    q = NB_ONNX_UNARY(node, NEG, q);
    q = nb_network_add_select(network, is_own,
                              nb_network_add_unsqueeze(network, diagonal, NB_DIMS(1)), q);
    nb_tensor *even = nb_onnx_number(node, r, 1 / (double)classes);
    even = nb_network_add_fill(network, nb_network_add_shape(network, diagonal), even);
    nb_network_begin_loop(network,
                          &(nb_loop_options){.length = nb_onnx_list(node, NB_DIMS(MOST_SWEEPS))});
    nb_tensor *p = nb_network_add_carried(network, even);
    nb_tensor *error = NB_ONNX_UNARY(node, ABS, residual(node, q, p));
    error = nb_network_add_reduce(network, error, NB_REDUCTION_MAX, NB_DIMS(1), true);
    nb_tensor *goes_on = NB_ONNX_WITH(node, GREATER_EQUAL, error, 0.005 / (double)classes);
    nb_tensor *next = nb_network_add_select(network, goes_on, swept(node, q, diagonal, p), p);
    /* A sample with a NaN goes on for no sweep, and has to show it. */
    next = NB_ONNX_APPLY(node, ADD, next, NB_ONNX_WITH(node, MUL, error, 0));
    nb_tensor *left = sum_along(node, nb_onnx_cast(node, goes_on, NB_INT64), 0, false);
    nb_network_end_loop(network, NB_ONNX_WITH(node, GREATER, left, 0),
                        &(nb_loop_output){.value = next, .carried = p}, 1, &result);
    return result;
}

/* Platt's scaling of each pair's decision, then their coupling. */
static nb_tensor *probabilities(nb_onnx_node *node, nb_tensor *decisions, int64_t classes) {
    const double least = 1e-7;
    int64_t pairs = classes * (classes - 1) / 2;
    nb_tensor *logits = NB_ONNX_APPLY(node, MUL, decisions, exactly(node, "prob_a", pairs));
    logits = NB_ONNX_APPLY(node, ADD, logits, exactly(node, "prob_b", pairs));
    nb_tensor *shares = nb_ml_transformed(node, NB_ONNX_UNARY(node, NEG, logits), NB_ML_LOGISTIC);
    shares = NB_ONNX_WITH(node, MIN, NB_ONNX_WITH(node, MAX, shares, least), 1 - least);
    return coupled(node, head_to_head(node, shares, classes), classes);
}

/* The label has the most votes among all pairs, whatever the probabilities are. */
static nb_tensor *svm_classifier(nb_onnx_node *node) {
    nb_tensor *labels = nb_ml_labels(node, "classlabels_ints");
    nb_ml_transform transform = nb_ml_post_transform(node);
    size_t count = 0;
    const int64_t *sizes = nb_onnx_ints(node, "vectors_per_class", &count);
    int64_t classes = nb_ml_length(labels), vectors = 0;
    for (size_t i = 0; i < count; vectors += sizes[i++])
        if (sizes[i] < 0 || sizes[i] > INT32_MAX)
            return NB_ONNX_INVALID(node, "vectors_per_class has a count of %" PRId64, sizes[i]);
    nb_tensor *kernels = kernel_values(node, vectors);
    if (!vectors) {
        nb_tensor *scores = linear(node, classes, exactly(node, "rho", 1));
        node->out[1].tensor = nb_ml_transformed(node, scores, transform);
        return nb_ml_best_label(node, labels, scores);
    }
    if (classes < 2)
        return NB_ONNX_INVALID(node, "classlabels_ints needs two classes or more");
    if (!nb_ml_check_count(node, "vectors_per_class", (int64_t)count, classes))
        return NULL;
    nb_tensor *decisions = dot(node, kernels, pair_coefficients(node, sizes, classes, vectors));
    decisions =
        NB_ONNX_APPLY(node, ADD, decisions, exactly(node, "rho", classes * (classes - 1) / 2));
    bool has_slopes = nb_ml_vector(node, "prob_a", NB_ONNX_FLOATS);
    if (nb_ml_vector(node, "prob_b", NB_ONNX_FLOATS) || has_slopes)
        node->out[1].tensor =
            nb_ml_transformed(node, probabilities(node, decisions, classes), transform);
    else
        node->out[1].tensor = classes == 2 ? nb_ml_both_scores(node, decisions, false, transform)
                                           : nb_ml_transformed(node, decisions, transform);
    nb_tensor *wins = nb_onnx_cast(node, NB_ONNX_WITH(node, GREATER, decisions, 0), NB_INT32);
    return nb_ml_best_label(node, labels,
                            sum_along(node, head_to_head(node, wins, classes), 2, false));
}

static const nb_onnx_operator rows[] = {
    {"ai.onnx.ml.LinearClassifier", 1, 1, 1, .parse = linear_classifier},
    {"ai.onnx.ml.LinearRegressor", 1, 1, 1, .parse = linear_regressor},
    {"ai.onnx.ml.SVMClassifier", 1, 1, 1, .parse = svm_classifier},
    {"ai.onnx.ml.SVMRegressor", 1, 1, 1, .parse = svm_regressor},
};
NB_ONNX_FAMILY(ml_models, rows);
