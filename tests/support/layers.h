/* Layers for models. Each calls the public function of the same name, and works its values out in
 * a plain loop from the layer's definition. */
#ifndef NB_TESTS_SUPPORT_LAYERS_H
#define NB_TESTS_SUPPORT_LAYERS_H

#include "support/model.h"

/* ---- layers_elements.c ---- */

tensor *activation(tensor *x, nb_activation kind, const nb_activation_options *options);
tensor *parametric_relu(tensor *x, tensor *slope);
tensor *unary(tensor *x, nb_unary_operation operation);
tensor *elementwise(tensor *a, tensor *b, nb_elementwise_operation operation);
tensor *where(tensor *condition, tensor *yes, tensor *no);
tensor *cast(tensor *x, nb_type type);

static inline tensor *relu(tensor *x) {
    return activation(x, NB_ACTIVATION_RELU, NULL);
}

static inline tensor *add(tensor *a, tensor *b) {
    return elementwise(a, b, NB_ELEMENTWISE_ADD);
}

static inline tensor *subtract(tensor *a, tensor *b) {
    return elementwise(a, b, NB_ELEMENTWISE_SUB);
}

static inline tensor *multiply(tensor *a, tensor *b) {
    return elementwise(a, b, NB_ELEMENTWISE_MUL);
}

/* ---- layers_sums.c ---- */

tensor *reduce(tensor *x, nb_reduction reduction, nb_dims axes, bool keep_axes);
tensor *softmax(tensor *x, int axis);
tensor *log_softmax(tensor *x, int axis);
tensor *matrix_multiply(tensor *a, tensor *b, nb_matrix_multiply_options options);
tensor *convolution(tensor *x, tensor *kernel, tensor *bias, nb_convolution_options options);
tensor *pooling(tensor *x, nb_pooling kind, nb_dims window, nb_pooling_options options);

/* With random weights that keep the values' magnitude, and a bias if `biased`. */
tensor *dense(tensor *x, int64_t columns, bool biased);
tensor *convolve(tensor *x, int64_t maps, nb_dims window, bool biased,
                 nb_convolution_options options);

/* ---- layers_deconvolution.c ---- */

/* With no padding mode and no output extents. */
tensor *deconvolution(tensor *x, tensor *kernel, tensor *bias, nb_deconvolution_options options);

/* ---- layers_norms.c. These have random scales and biases. ---- */

tensor *scale_channels(tensor *x, int axis, tensor *power);
tensor *batch_normalization(tensor *x);
tensor *layer_normalization(tensor *x, int first_axis);
tensor *rms_normalization(tensor *x);
tensor *group_normalization(tensor *x, int64_t groups);
tensor *instance_normalization(tensor *x);
tensor *lrn(tensor *x, int64_t window, double alpha, double beta, double bias);

/* ---- layers_attention.c ---- */

typedef struct attention_form {
    tensor *mask, *past_key, *past_value, *key_lengths, *query_starts, *sinks;
    bool causal;
    double scale, cap;
    int64_t left_window, right_window;
    tensor **present_key; /* an output, unless NULL */
} attention_form;

tensor *attention(tensor *query, tensor *key, tensor *value, attention_form form);
tensor *rotary_embedding(tensor *x, tensor *cosines, tensor *sines, tensor *positions,
                         bool interleaved);

/* ---- layers_shapes.c ---- */

tensor *shape_of(tensor *x);
tensor *fill(tensor *shape, tensor *value);
tensor *range(tensor *start, tensor *limit, tensor *step);
tensor *transpose(tensor *x, nb_dims permutation);
tensor *reshape(tensor *x, nb_dims dims);     /* with 0 and -1 */
tensor *reshape_to(tensor *x, tensor *shape); /* with neither: 0 is empty */
tensor *squeeze(tensor *x, int axis);
tensor *unsqueeze(tensor *x, int axis);
tensor *expand(tensor *x, tensor *shape);
tensor *concatenation(tensor *const *parts, int count, int axis);
tensor *slice_by(tensor *x, int axis, tensor *start, tensor *end, int64_t step);
tensor *slice(tensor *x, int axis, int64_t start, int64_t end, int64_t step);
void allow_out_of_range(bool allows); /* in the layers that follow */
tensor *gather(tensor *data, tensor *indices, int axis);
tensor *gather_elements(tensor *data, tensor *indices, int axis);
tensor *gather_nd(tensor *data, tensor *indices, int batch_axes);

/* ---- layers_scatters.c ---- */

/* What a layer returned, with the values of x to begin with. */
tensor *copy_as(nb_tensor *handle, const tensor *x);

tensor *scatter_elements(tensor *x, tensor *indices, tensor *updates, int axis,
                         nb_scatter_mode mode);
tensor *scatter_nd(tensor *x, tensor *indices, tensor *updates,
                   nb_scatter_mode mode); /* of a matrix of indices */

/* ---- Shorthands ---- */

static inline tensor *join(tensor *a, tensor *b, int axis) {
    return concatenation((tensor *[]){a, b}, 2, axis);
}

/* A shape tensor with the one extent. */
static inline tensor *extent_of(tensor *x, int axis) {
    return slice(shape_of(x), 0, axis, axis + 1, 1);
}

static inline nb_tensor *handle_of(const tensor *x) {
    return x ? x->handle : NULL;
}

#endif
