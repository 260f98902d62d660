/* Graphs for cuDNN, written down as plain data so that a test can change any one thing. */
#ifndef NB_TESTS_TARGETS_CUDNN_GRAPHS_H
#define NB_TESTS_TARGETS_CUDNN_GRAPHS_H

#include "support/model.h"
#include "targets/cuda/vendor/cudnn_graph.h"

/* One of rank 0 is absent. */
typedef struct operand {
    cudnnDataType_t type;
    nb_dims dims, strides;
    int64_t alignment;
    bool is_by_value;
} operand;

/* The uids. Attention has q, k and v in X, W and V, and pointwise operation i reads B + i. */
enum { Y, X, W, V, SCALE, B, STAGE_LIMIT = 4, OPERAND_COUNT = B + STAGE_LIMIT };

typedef struct sketch {
    operand operands[OPERAND_COUNT];
    nb_dims before, after, stride, dilation;
    bool flips;
    float alpha, beta;
    int stage_count;
    cudnnPointwiseMode_t modes[STAGE_LIMIT];
} sketch;

typedef enum layout { PLANAR, CHANNELS_LAST } layout;

operand dense_operand(cudnnDataType_t type, nb_dims dims, layout order);

/* With strides and dilations of 1, and padding that keeps the image's size if windows are odd. */
sketch convolution_sketch(cudnnDataType_t type, layout order, nb_dims x, nb_dims w);

/* Of [2, 16, 8, 8] to as many maps, with a window of 3 by 3. */
sketch usual_sketch(cudnnDataType_t type);

/* Gives Y the size that the window leaves. Do that before adding pointwise operations. */
void fit_result(sketch *s, layout order);

/* Each adds a pointwise operation. The operand of `then_with` is a float32 passed by value. */
void then(sketch *s, cudnnPointwiseMode_t mode);
void then_with(sketch *s, cudnnPointwiseMode_t mode);
void then_bias(sketch *s);
void then_residual(sketch *s);

/* The dimensions are [batch, head, row, depth]. */
sketch attention_sketch(cudnnDataType_t type, nb_dims q, nb_dims k);

/* A graph that lasts to the end of the test. */
nb_cudnn_graph *new_graph(void);

nb_descriptor describe_operand(nb_cudnn_graph *graph, int64_t uid, const operand *given,
                               bool is_virtual);
nb_status describe_sketch(nb_cudnn_graph *graph, const sketch *s);

/* The specs of the engines that cuDNN offers for a finished graph, each followed by a newline. */
const char *offers(nb_cudnn_graph *graph, nb_cudnn_wish wish);

/* Skips the test if the headers or the library have no attention. */
void skip_without_attention(void);

#endif
