/* What the operators of ai.onnx.ml share. Their weights are attributes, and a sample is a row. */
#ifndef NB_ONNX_IMPORT_OP_ML_H
#define NB_ONNX_IMPORT_OP_ML_H

#include "onnx_import/node.h"

/* In the order of TreeEnsemble's numbers. */
typedef enum nb_ml_transform {
    NB_ML_NONE,
    NB_ML_SOFTMAX,
    NB_ML_LOGISTIC,
    NB_ML_SOFTMAX_ZERO,
    NB_ML_PROBIT
} nb_ml_transform;

/* An attribute as a constant vector; NULL if it is absent or empty. `kind` is NB_ONNX_FLOATS,
 * NB_ONNX_INTS or NB_ONNX_TENSOR. */
nb_tensor *nb_ml_vector(nb_onnx_node *node, const char *name, nb_onnx_kind kind);

static inline int64_t nb_ml_length(const nb_tensor *vector) {
    return vector ? nb_tensor_shape(vector).d[0] : 0;
}

/* Fails, and returns false, unless an attribute's `count` is the `needed` one. */
bool nb_ml_check_count(nb_onnx_node *node, const char *name, int64_t count, int64_t needed);

/* Fails, and returns false, if the node has this attribute of strings. */
bool nb_ml_refuse_strings(nb_onnx_node *node, const char *name);

/* Zeroed memory for a table that is made of attributes; NULL if that would be too large. */
void *nb_ml_table(nb_onnx_node *node, int64_t rows, int64_t columns, size_t size);

/* The first input as [samples, features] of `type`. A vector is one sample. */
nb_tensor *nb_ml_samples(nb_onnx_node *node, nb_type type);

/* Pins the layer that gives y to float32, and gives y. Features need not be scaled, the terms of
 * their sums cancel, and a rounded threshold would send a sample down another branch. */
nb_tensor *nb_ml_pinned(nb_onnx_node *node, nb_tensor *y);

/* A classifier's integer labels, which are required, from the attribute of this name. */
nb_tensor *nb_ml_labels(nb_onnx_node *node, const char *name);

/* For each row, the label of the first greatest score. */
nb_tensor *nb_ml_best_label(nb_onnx_node *node, nb_tensor *labels, nb_tensor *scores);

/* The second of two labels where a score [samples, 1] is above `threshold`, or else the first. */
nb_tensor *nb_ml_label_above(nb_onnx_node *node, nb_tensor *labels, nb_tensor *score,
                             double threshold);

nb_ml_transform nb_ml_post_transform(nb_onnx_node *node);
nb_tensor *nb_ml_transformed(nb_onnx_node *node, nb_tensor *scores, nb_ml_transform transform);

/* The transformed scores of two classes from the second's alone, [samples, 1]. The first's is its
 * complement if it is a probability, and else its negative. */
nb_tensor *nb_ml_both_scores(nb_onnx_node *node, nb_tensor *score, bool is_probability,
                             nb_ml_transform transform);

#endif
