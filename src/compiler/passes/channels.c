/* Matrix units read channels 16 bytes at a time, and an image has three.
 *
 * Where a convolution has few channels and a stride, neighbouring pixels become channels: ResNet's
 * 7x7 stem over 3 channels turns into 7x4 over 8, and a patch embedding into a matmul. Any channels
 * still missing are zeros. The input is copied for this, as one from outside is anyway. */
#include "compiler/passes.h"

enum { FEW_CHANNELS = 16 };

typedef struct {
    int64_t channels, pixels[2], padded; /* pixels folded along each spatial axis */
} folding;

/* Reads `source` so that each position along a folded axis holds its `pixels`, from `-before`. */
static nb_value folded(nb_graph *graph, nb_value source, const folding *fold,
                       const nb_expr *extents, const nb_expr *before) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = {
        4, {source->shape.d[0], nb_expr_number(pool, fold->padded), extents[0], extents[1]}};
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    int64_t used = fold->channels * fold->pixels[0] * fold->pixels[1];
    nb_expr mask = nb_expr_less(pool, at[1], nb_expr_number(pool, used));
    nb_expr pixel = nb_expr_div(pool, at[1], nb_expr_number(pool, fold->channels));
    at[1] = nb_expr_mod(pool, at[1], nb_expr_number(pool, fold->channels));
    for (int axis = 1; axis >= 0; axis--) {
        nb_expr count = nb_expr_number(pool, fold->pixels[axis]), *position = &at[2 + axis];
        if (count == NB_ONE)
            continue;
        *position =
            nb_expr_add(pool, nb_expr_mul(pool, *position, count), nb_expr_mod(pool, pixel, count));
        *position = nb_expr_sub(pool, *position, before[axis]);
        mask = nb_expr_min(pool, mask, nb_expr_within(pool, *position, source->shape.d[2 + axis]));
        pixel = nb_expr_div(pool, pixel, count);
    }
    return nb_reindex_masked(graph, source, shape, at, mask, (nb_scalar){0});
}

static nb_value fold_channels(nb_graph *graph, nb_value node, void *target) {
    const nb_abilities *abilities = target;
    nb_expr_pool *pool = &graph->pool;
    if (node->primitive != NB_CONV || node->shape.rank != 4 || node->attributes.groups != 1 ||
        node->attributes.transposed || node->input_count > 2 ||
        nb_compute_type(node->inputs[0]->type) != NB_FLOAT32)
        return node;
    nb_value x = node->inputs[0], w = node->inputs[1];
    nb_dims kernel = nb_shape_to_dims(pool, &w->shape);
    nb_type type = nb_type_is_half(x->type) ? x->type : nb_narrow_type(graph, node);
    int64_t multiple = abilities->channel_multiple(pool, node, type);
    if (nb_dims_volume(kernel) <= 0 || kernel.d[1] % multiple == 0 ||
        kernel.d[2] * kernel.d[3] == 1)
        return node;

    folding fold = {kernel.d[1], {1, 1}, 0};
    nb_node draft = *node;
    nb_expr extents[2], window[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t stride = node->attributes.stride[axis], taps = kernel.d[2 + axis];
        extents[axis] = x->shape.d[2 + axis];
        window[axis] = w->shape.d[2 + axis];
        if (fold.channels >= FEW_CHANNELS || node->attributes.dilation[axis] != 1 || stride == 1 ||
            stride > taps || (axis == 0 && stride != taps))
            continue;
        fold.pixels[axis] = stride;
        window[axis] = nb_expr_number(pool, nb_divide_up(taps, stride));
        extents[axis] = nb_expr_plus(pool, node->shape.d[2 + axis], nb_divide_up(taps, stride) - 1);
        draft.attributes.stride[axis] = 1;
        draft.attributes.padding[axis] = NB_ZERO;
    }
    fold.padded =
        multiple * nb_divide_up(fold.channels * fold.pixels[0] * fold.pixels[1], multiple);
    nb_value inputs[] = {folded(graph, x, &fold, extents, node->attributes.padding),
                         folded(graph, w, &fold, window, (nb_expr[]){NB_ZERO, NB_ZERO})};
    return nb_with_inputs(graph, &draft, inputs);
}

nb_status nb_fold_channels(nb_plan *plan) {
    return nb_graph_rewrite(plan->graph, fold_channels, (void *)nb_abilities_of(plan));
}
