/* Operators that rearrange a tensor. */
#include "onnx_import/node.h"

/* A 0 copies the extent at its place, and where the rank varies another axis may be there. */
static void check_copies_nothing(nb_onnx_node *node, nb_tensor *shape, nb_tensor *has_all_axes) {
    nb_tensor *is_zero = NB_ONNX_WITH(node, EQUAL, shape, 0),
              *zeros = nb_onnx_cast(node, is_zero, NB_INT64);
    if (nb_onnx_judge(node, has_all_axes) != NB_ONNX_BY_DATA)
        zeros = NB_ONNX_APPLY(node, MUL, zeros,
                              nb_onnx_cast(node, NB_ONNX_UNARY(node, NOT, has_all_axes), NB_INT64));
    nb_network_add_assertion(node->network, zeros, NB_ONNX_WITH(node, MUL, zeros, 0),
                             "a 0 in the new shape copies an extent of a tensor whose rank varies; "
                             "such entries found and allowed");
}

static nb_tensor *reshape(nb_onnx_node *node) {
    nb_shuffle_options options = {.reshape_tensor = nb_onnx_list_argument(node, "shape", 1),
                                  .zero_is_empty = nb_onnx_int(node, "allowzero", 0) != 0};
    if (!options.reshape_tensor)
        return NB_ONNX_INVALID(node, "the new shape is missing");
    if (node->values[0].has_all_axes && !options.zero_is_empty)
        check_copies_nothing(node, options.reshape_tensor, node->values[0].has_all_axes);
    return nb_network_add_shuffle(node->network, node->in[0], &options);
}

static nb_tensor *flatten(nb_onnx_node *node) {
    int rank = nb_onnx_rank(node->in[0]);
    int64_t axis = nb_onnx_int(node, "axis", 1);
    return nb_onnx_flatten(node, node->in[0],
                           axis == rank ? rank : nb_onnx_wrap_axis(node, axis, rank));
}

static nb_tensor *transpose(nb_onnx_node *node) {
    nb_dims order = nb_onnx_dims(node, "perm");
    if (order.rank == 0)
        for (int axis = nb_onnx_rank(node->in[0]) - 1; axis >= 0; axis--)
            order.d[order.rank++] = axis;
    return nb_onnx_transpose(node, node->in[0], order);
}

/* The axes whose extent is 1 throughout the ranges. Any other has to stay other than 1, unless
 * nothing depends on the rank of the result. */
static nb_dims unit_axes(nb_onnx_node *node, nb_tensor *x) {
    nb_dims shape = nb_tensor_shape(x), axes = {0};
    nb_tensor *varies = NULL; /* whether any of those others is 1 */
    bool is_in_front = true;
    for (int axis = 0; axis < shape.rank; axis++) {
        nb_tensor *is_one =
            shape.d[axis] < 0 ? NB_ONNX_WITH(node, EQUAL, nb_onnx_extent(node, x, axis), 1) : NULL;
        if (is_one ? nb_onnx_judge(node, is_one) == NB_ONNX_ALWAYS : shape.d[axis] == 1) {
            axes.d[axes.rank++] = axis;
        } else if (is_one) {
            is_in_front &= axis == axes.rank;
            varies = varies ? NB_ONNX_APPLY(node, OR, varies, is_one) : is_one;
        }
    }
    if (varies && nb_onnx_rank_may_vary(node, 0, shape.rank - axes.rank, is_in_front))
        node->out[0].has_all_axes = NB_ONNX_UNARY(node, NOT, varies);
    else if (varies)
        nb_onnx_demand(node, varies, false,
                       "Squeeze names no axes and a dynamic extent is 1, which would change the "
                       "rank; such extents found and allowed");
    return axes;
}

static nb_tensor *squeeze(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *given = nb_onnx_list_argument(node, "axes", 1);
    nb_dims axes = nb_onnx_constant_dims(node, given, "the list of axes");
    return nb_network_add_squeeze(node->network, x, axes.rank ? axes : unit_axes(node, x));
}

static nb_tensor *unsqueeze(nb_onnx_node *node) {
    nb_tensor *given = nb_onnx_list_argument(node, "axes", 1);
    if (!given)
        return NB_ONNX_INVALID(node, "the list of axes is missing");
    return nb_network_add_unsqueeze(node->network, node->in[0],
                                    nb_onnx_constant_dims(node, given, "the list of axes"));
}

static nb_tensor *expand(nb_onnx_node *node) {
    return nb_network_add_expand(node->network, node->in[0], node->in[1]);
}

/* Repeats one axis after another, so that the rank grows by one at most. */
static nb_tensor *tile(nb_onnx_node *node) {
    int rank = nb_onnx_rank(node->in[0]);
    nb_tensor *x = node->in[0], *repeats = nb_onnx_with_count(node, node->in[1], rank);
    if (nb_onnx_rank(repeats) != 1 || nb_tensor_shape(repeats).d[0] != rank)
        return NB_ONNX_INVALID(node, "the repeats need an entry for each of %d axes", rank);
    for (int axis = 0; axis < rank; axis++) {
        nb_tensor *before = nb_onnx_extents(node, x, 0, axis);
        nb_tensor *own = nb_onnx_extent(node, x, axis);
        nb_tensor *after = nb_onnx_extents(node, x, axis + 1, rank);
        nb_tensor *times = nb_onnx_slice(node, repeats, 0, axis, axis + 1);
        nb_tensor *total = NB_ONNX_APPLY(node, MUL, own, times);
        x = nb_network_add_unsqueeze(node->network, x, NB_DIMS(axis));
        x = nb_network_add_expand(node->network, x, NB_ONNX_JOIN(node, before, times, own, after));
        x = nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, before, total, after));
    }
    return x;
}

/* PyTorch lets an empty vector join tensors of any rank. */
static nb_tensor *concat(nb_onnx_node *node) {
    int rank = 0, count = 0;
    for (int i = 0; i < node->input_count; i++)
        rank = (int)nb_larger(rank, nb_onnx_rank(node->in[i]));
    for (int i = 0; i < node->input_count; i++) {
        nb_dims shape = nb_tensor_shape(node->in[i]);
        if (rank == 1 || shape.rank != 1 || shape.d[0] != 0)
            node->in[count++] = node->in[i];
    }
    if (node->opset >= 4)
        nb_onnx_require(node, "axis");
    return nb_network_add_concatenation(node->network, node->in, count,
                                        nb_onnx_axis(node, "axis", 1, rank));
}

static nb_tensor *split(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *sizes = nb_onnx_list_argument(node, "split", 1);
    int count = node->output_count;
    int32_t axis = nb_onnx_axis(node, "axis", 0, nb_onnx_rank(x));
    if (sizes && nb_dims_volume(nb_tensor_shape(sizes)) == 0)
        sizes = NULL;
    sizes = nb_onnx_with_count(node, sizes, count);
    if (count < 1 || nb_onnx_int(node, "num_outputs", count) != count ||
        (sizes && nb_dims_volume(nb_tensor_shape(sizes)) != count))
        return NB_ONNX_INVALID(node, "the number of parts is not that of its %d outputs", count);
    nb_tensor *extent = nb_onnx_extent(node, x, axis), *start = nb_onnx_list(node, NB_DIMS(0));
    nb_tensor *even = NB_ONNX_WITH(node, DIV, NB_ONNX_WITH(node, ADD, extent, count - 1), count);
    for (int i = 0; i < count; i++) {
        nb_tensor *size = sizes ? nb_onnx_slice(node, sizes, 0, i, i + 1) : even;
        nb_tensor *end = NB_ONNX_APPLY(node, ADD, start, size);
        node->out[i].tensor =
            nb_network_add_slice(node->network, x, start, end, NULL, NB_DIMS(axis));
        start = end;
    }
    if (sizes || node->opset < 18)
        nb_network_add_assertion(node->network, start, extent,
                                 "the parts do not add up to the extent that is split");
    return NULL;
}

/* ---- Blocks of pixels ---- */

typedef struct {
    nb_tensor *batch, *channels, *height, *width, *block;
} image;

static image image_of(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *of[4];
    int64_t block = nb_onnx_int(node, "blocksize", 0);
    nb_onnx_check_rank(node, x, "the input", 4, 4);
    if (block < 1 || block > INT16_MAX)
        NB_ONNX_INVALID(node, "blocksize is missing or out of range");
    for (int axis = 0; axis < 4; axis++)
        of[axis] = nb_onnx_extent(node, x, axis);
    return (image){of[0], of[1], of[2], of[3], nb_onnx_list(node, NB_DIMS(block))};
}

static nb_tensor *rearrange(nb_onnx_node *node, nb_tensor *parts, nb_dims order, nb_tensor *whole) {
    nb_tensor *x = nb_onnx_transpose(node, nb_onnx_reshape(node, node->in[0], parts), order);
    return nb_onnx_reshape(node, x, whole);
}

static nb_tensor *depth_to_space(nb_onnx_node *node) {
    image x = image_of(node);
    nb_tensor *depth =
        NB_ONNX_APPLY(node, DIV, x.channels, NB_ONNX_APPLY(node, MUL, x.block, x.block));
    nb_tensor *height = NB_ONNX_APPLY(node, MUL, x.height, x.block);
    nb_tensor *width = NB_ONNX_APPLY(node, MUL, x.width, x.block);
    nb_tensor *whole = NB_ONNX_JOIN(node, x.batch, depth, height, width);
    if (nb_onnx_choice(node, "mode", "DCR|CRD"))
        return rearrange(node,
                         NB_ONNX_JOIN(node, x.batch, depth, x.block, x.block, x.height, x.width),
                         NB_DIMS(0, 1, 4, 2, 5, 3), whole);
    return rearrange(node, NB_ONNX_JOIN(node, x.batch, x.block, x.block, depth, x.height, x.width),
                     NB_DIMS(0, 3, 4, 1, 5, 2), whole);
}

static nb_tensor *space_to_depth(nb_onnx_node *node) {
    image x = image_of(node);
    nb_tensor *depth =
        NB_ONNX_APPLY(node, MUL, x.channels, NB_ONNX_APPLY(node, MUL, x.block, x.block));
    nb_tensor *height = NB_ONNX_APPLY(node, DIV, x.height, x.block);
    nb_tensor *width = NB_ONNX_APPLY(node, DIV, x.width, x.block);
    nb_tensor *whole = NB_ONNX_JOIN(node, x.batch, depth, height, width);
    bool channels_lead = node->opset >= 28 && nb_onnx_choice(node, "mode", "DCR|CRD");
    return rearrange(node, NB_ONNX_JOIN(node, x.batch, x.channels, height, x.block, width, x.block),
                     channels_lead ? NB_DIMS(0, 1, 3, 5, 2, 4) : NB_DIMS(0, 3, 5, 1, 2, 4), whole);
}

static const nb_onnx_operator rows[] = {
    {"Concat", 1, 1, NB_ONNX_ANY_NUMBER, .parse = concat},
    {"DepthToSpace", 1, 1, 1, .parse = depth_to_space},
    {"Expand", 8, 2, 2, expand, .needs = NB_NEEDS(1)},
    {"Flatten", 1, 1, 1, .parse = flatten},
    {"Reshape", 1, 1, 2, reshape, .needs = NB_NEEDS(1)},
    {"SpaceToDepth", 1, 1, 1, .parse = space_to_depth},
    {"Split", 2, 1, 2, split, .needs = NB_NEEDS(1)},
    {"Squeeze", 1, 1, 2, squeeze, .needs = NB_NEEDS(1)},
    {"Tile", 6, 2, 2, tile, .needs = NB_NEEDS(1)},
    {"Transpose", 1, 1, 1, .parse = transpose},
    {"Unsqueeze", 1, 1, 2, unsqueeze, .needs = NB_NEEDS(1)},
};
NB_ONNX_FAMILY(shapes, rows);
