/* ResNet and MobileNet, layer by layer, with the names that timm gives their weights. */
#ifndef IMAGENET_H
#define IMAGENET_H

#include "recipe.h"
#include <stdarg.h>

enum { CLASSES = 1000, NAME_SIZE = 96 };

/* A network under definition, and where its weights come from. A failed layer gives NULL, and so
 * do those after it: nb_network_mark_output reports the first failure. */
typedef struct {
    nb_network *network;
    nb_tensor *(*add_weights)(void *source, nb_network *network, const char *name, nb_dims shape);
    void *source;
} model;

/* Formats a name, which lasts to the end of the enclosing block. */
#define NAME(...) format_name((char[NAME_SIZE]){0}, __VA_ARGS__)

__attribute__((format(printf, 2, 3))) static inline const char *
format_name(char *room, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(room, NAME_SIZE, format, arguments);
    va_end(arguments);
    return room;
}

static inline nb_tensor *weights(const model *m, const char *layer, const char *part,
                                 nb_dims shape) {
    return m->add_weights(m->source, m->network, NAME("%s.%s", layer, part), shape);
}

static inline int64_t channels_of(const nb_tensor *x) {
    return x ? nb_tensor_shape(x).d[1] : 1;
}

typedef struct {
    int64_t maps, window, stride;
    bool depthwise;
} filter;

/* A convolution and its batch normalization, which the builder folds into the kernel. */
static inline nb_tensor *convolve(const model *m, nb_tensor *x, const char *layer, const char *norm,
                                  filter f) {
    int64_t groups = f.depthwise ? f.maps : 1;
    nb_convolution_options options = {.stride = NB_DIMS(f.stride, f.stride),
                                      .padding = NB_DIMS(f.window / 2, f.window / 2),
                                      .groups = groups};
    nb_network_name_next_layers(m->network, layer);
    nb_dims shape = NB_DIMS(f.maps, channels_of(x) / groups, f.window, f.window);
    x = nb_network_add_convolution_nd(m->network, x, weights(m, layer, "weight", shape), NULL,
                                      &options);
    nb_network_name_next_layers(m->network, norm);
    nb_tensor *scale = weights(m, norm, "weight", NB_DIMS(f.maps));
    nb_tensor *bias = weights(m, norm, "bias", NB_DIMS(f.maps));
    nb_tensor *mean = weights(m, norm, "running_mean", NB_DIMS(f.maps));
    nb_tensor *variance = weights(m, norm, "running_var", NB_DIMS(f.maps));
    x = nb_network_add_batch_normalization(m->network, x, scale, bias, mean, variance, 1e-5);
    nb_network_name_next_layers(m->network, NULL);
    return x;
}

static inline nb_tensor *relu(const model *m, nb_tensor *x) {
    return nb_network_add_activation(m->network, x, NB_ACTIVATION_RELU, NULL);
}

static inline nb_tensor *relu6(const model *m, nb_tensor *x) {
    nb_activation_options range = {.alpha = 0, .beta = 6};
    return nb_network_add_activation(m->network, x, NB_ACTIVATION_CLIP, &range);
}

static inline nb_tensor *add(const model *m, nb_tensor *a, nb_tensor *b) {
    return nb_network_add_elementwise(m->network, a, b, NB_ELEMENTWISE_ADD);
}

/* The mean of each map, then a linear layer to the logits. */
static inline nb_tensor *classify(const model *m, nb_tensor *x, const char *layer) {
    x = nb_network_add_reduce(m->network, x, NB_REDUCTION_MEAN, NB_DIMS(2, 3), false);
    nb_tensor *matrix = weights(m, layer, "weight", NB_DIMS(CLASSES, channels_of(x)));
    x = nb_network_add_matrix_multiply(m->network, x, matrix,
                                       &(nb_matrix_multiply_options){.transpose_b = true});
    return add(m, x, weights(m, layer, "bias", NB_DIMS(CLASSES)));
}

/* ---- ResNet ---- */

static inline nb_tensor *residual_block(const model *m, nb_tensor *x, const char *block,
                                        const filter *filters, int count, int64_t stride) {
    nb_tensor *y = x;
    for (int i = 0; i < count; i++)
        y = convolve(m, i ? relu(m, y) : y, NAME("%s.conv%d", block, i + 1),
                     NAME("%s.bn%d", block, i + 1), filters[i]);
    if (stride > 1 || channels_of(x) != channels_of(y))
        x = convolve(m, x, NAME("%s.downsample.0", block), NAME("%s.downsample.1", block),
                     (filter){channels_of(y), 1, stride, false});
    return relu(m, add(m, y, x));
}

static inline nb_tensor *resnet(const model *m, nb_tensor *x, const int blocks[4],
                                bool bottlenecks) {
    x = relu(m, convolve(m, x, "conv1", "bn1", (filter){64, 7, 2, false}));
    nb_pooling_options pooling = {.stride = NB_DIMS(2, 2), .padding = NB_DIMS(1, 1)};
    x = nb_network_add_pooling_nd(m->network, x, NB_POOLING_MAX, NB_DIMS(3, 3), &pooling);
    for (int stage = 0; stage < 4; stage++) {
        for (int i = 0; i < blocks[stage]; i++) {
            int64_t maps = 64 << stage, stride = stage > 0 && i == 0 ? 2 : 1;
            filter basic[] = {{maps, 3, stride, false}, {maps, 3, 1, false}};
            filter bottleneck[] = {
                {maps, 1, 1, false}, {maps, 3, stride, false}, {4 * maps, 1, 1, false}};
            x = residual_block(m, x, NAME("layer%d.%d", stage + 1, i),
                               bottlenecks ? bottleneck : basic, bottlenecks ? 3 : 2, stride);
        }
    }
    return classify(m, x, "fc");
}

/* Each model takes normalized images [N, 3, H, W], and gives logits [N, CLASSES]. */
static inline nb_tensor *resnet18(const model *m, nb_tensor *images) {
    return resnet(m, images, (int[]){2, 2, 2, 2}, false);
}

static inline nb_tensor *resnet34(const model *m, nb_tensor *images) {
    return resnet(m, images, (int[]){3, 4, 6, 3}, false);
}

static inline nb_tensor *resnet50(const model *m, nb_tensor *images) {
    return resnet(m, images, (int[]){3, 4, 6, 3}, true);
}

/* ---- MobileNet ---- */

/* A depthwise convolution, then a pointwise one. */
static inline nb_tensor *separable_block(const model *m, nb_tensor *x, const char *block,
                                         int64_t maps, int64_t stride) {
    x = relu6(m, convolve(m, x, NAME("%s.conv_dw", block), NAME("%s.bn1", block),
                          (filter){channels_of(x), 3, stride, true}));
    return convolve(m, x, NAME("%s.conv_pw", block), NAME("%s.bn2", block),
                    (filter){maps, 1, 1, false});
}

static inline nb_tensor *mobilenet_v1(const model *m, nb_tensor *x) {
    static const int blocks[] = {1, 2, 2, 6, 2};
    x = relu6(m, convolve(m, x, "conv_stem", "bn1", (filter){32, 3, 2, false}));
    for (int stage = 0; stage < 5; stage++)
        for (int i = 0; i < blocks[stage]; i++)
            x = relu6(m, separable_block(m, x, NAME("blocks.%d.%d", stage, i), 64 << stage,
                                         stage > 0 && i == 0 ? 2 : 1));
    return classify(m, x, "classifier");
}

static inline nb_tensor *inverted_block(const model *m, nb_tensor *x, const char *block,
                                        int64_t maps, int64_t stride) {
    int64_t wide = 6 * channels_of(x);
    nb_tensor *y = relu6(m, convolve(m, x, NAME("%s.conv_pw", block), NAME("%s.bn1", block),
                                     (filter){wide, 1, 1, false}));
    y = relu6(m, convolve(m, y, NAME("%s.conv_dw", block), NAME("%s.bn2", block),
                          (filter){wide, 3, stride, true}));
    y = convolve(m, y, NAME("%s.conv_pwl", block), NAME("%s.bn3", block),
                 (filter){maps, 1, 1, false});
    return stride == 1 && channels_of(x) == maps ? add(m, y, x) : y;
}

static inline nb_tensor *mobilenet_v2(const model *m, nb_tensor *x) {
    static const struct {
        int blocks, maps, stride;
    } stages[] = {{2, 24, 2}, {3, 32, 2}, {4, 64, 2}, {3, 96, 1}, {3, 160, 2}, {1, 320, 1}};
    x = relu6(m, convolve(m, x, "conv_stem", "bn1", (filter){32, 3, 2, false}));
    x = separable_block(m, x, "blocks.0.0", 16, 1);
    for (int stage = 0; stage < 6; stage++)
        for (int i = 0; i < stages[stage].blocks; i++)
            x = inverted_block(m, x, NAME("blocks.%d.%d", stage + 1, i), stages[stage].maps,
                               i == 0 ? stages[stage].stride : 1);
    x = relu6(m, convolve(m, x, "conv_head", "bn2", (filter){1280, 1, 1, false}));
    return classify(m, x, "classifier");
}

#endif
