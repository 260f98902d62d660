/* Layers that write updates into a tensor. */
#include "layers/ordering.h"
#include "layers/ranges.h"
#include "layers/window.h"

static nb_value number(nb_graph *graph, nb_expr value) {
    return nb_iota(graph, NB_INT64, (nb_shape){0}, value);
}

/* Whether int64 indices lie inside an axis. */
static nb_value lie_within(nb_graph *graph, nb_value indices, nb_expr extent) {
    return nb_binary(graph, NB_AND,
                     nb_binary(graph, NB_LESS_EQUAL, number(graph, NB_ZERO), indices),
                     nb_binary(graph, NB_LESS, indices, number(graph, extent)));
}

typedef struct {
    nb_network *network;
    nb_value data, indices, updates;
    nb_opcode code;
} scattering;

static bool begin_scatter(nb_network *network, nb_tensor *data, nb_tensor *indices,
                          nb_tensor *updates, nb_scatter_mode mode, scattering *s) {
    static const nb_opcode codes[] = {NB_NO_OPCODE, NB_ADD, NB_MUL, NB_MIN, NB_MAX};
    s->network = network;
    s->data = nb_layer_operand(network, data, "the data");
    s->indices = nb_layer_operand(network, indices, "the tensor of indices");
    s->updates = nb_layer_operand(network, updates, "the tensor of updates");
    if (!s->data || !s->indices || !s->updates)
        return false;
    if ((size_t)mode >= NB_COUNT(codes)) {
        NB_REFUSE(network->graph, "%d is not a scatter mode", (int)mode);
        return false;
    }
    s->code = codes[mode];
    return nb_check_same_type(network->graph, s->data, s->updates);
}

static bool check_updates(nb_graph *graph, nb_value updates, const nb_shape *needed) {
    nb_label text = {""};
    nb_label_append(&text, "the updates are %s, but have to be %s, and these differ",
                    nb_shape_label(&graph->pool, &updates->shape).text,
                    nb_shape_label(&graph->pool, needed).text);
    bool ok = nb_check_rank(graph, updates, "the tensor of updates", needed->rank, needed->rank);
    for (int axis = 0; ok && axis < needed->rank; axis++)
        ok = nb_check_equal(graph, updates->shape.d[axis], needed->d[axis], text.text);
    return ok;
}

static nb_value lower_scatter_elements(nb_graph *graph, const scattering *s, int32_t given) {
    nb_expr_pool *pool = &graph->pool;
    const nb_shape *shape = &s->data->shape, *own = &s->indices->shape;
    int axis = nb_check_axis(graph, given, shape->rank);
    if (axis < 0 ||
        !nb_check_rank(graph, s->indices, "the tensor of indices", shape->rank, shape->rank) ||
        !check_updates(graph, s->updates, own))
        return NULL;
    for (int k = 0; k < shape->rank; k++)
        if (k != axis && !nb_check_at_most(graph, own->d[k], shape->d[k],
                                           "the indices are longer than the data along an axis"))
            return NULL;
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, shape->rank);
    nb_expr at[NB_MAX_RANK] = {0}, strides[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, own, at);
    nb_dense_strides(pool, shape, order, strides);
    at[axis] = NB_ZERO;
    nb_value index = nb_checked_indices(s->network, s->indices, shape->d[axis]);
    nb_value targets =
        nb_add(graph, nb_mul(graph, index, number(graph, strides[axis])),
               nb_iota(graph, NB_INT64, *own, nb_dense_address(pool, shape, order, at)));
    targets = nb_select(graph, lie_within(graph, index, shape->d[axis]), targets,
                        number(graph, nb_expr_number(pool, -1)));
    return nb_scatter(graph, s->code, s->data, targets, s->updates, nb_shape_volume(pool, shape),
                      NB_ONE);
}

nb_tensor *nb_network_add_scatter_elements(nb_network *network, nb_tensor *data, nb_tensor *indices,
                                           nb_tensor *updates, int32_t axis, nb_scatter_mode mode) {
    nb_graph *graph = nb_layer_begin(network, "scatter_elements");
    scattering s;
    bool ok = begin_scatter(network, data, indices, updates, mode, &s);
    return nb_layer_end(network, ok ? lower_scatter_elements(graph, &s, axis) : NULL);
}

/* The row of the data that each tuple of `depth` coordinates names, or -1. */
static nb_value rows_named(nb_graph *graph, const scattering *s, int depth, nb_shape tuples) {
    nb_expr_pool *pool = &graph->pool;
    nb_value row = nb_iota(graph, NB_INT64, tuples, NB_ZERO);
    nb_value is_valid = nb_iota(graph, NB_BOOL, tuples, NB_ONE);
    for (int i = 0; i < depth; i++) {
        nb_expr extent = s->data->shape.d[i];
        nb_value index =
            nb_slice_axis(graph, s->indices, tuples.rank, nb_expr_number(pool, i), NB_ONE);
        index = nb_checked_indices(s->network, nb_squeeze(graph, index, 1U << tuples.rank), extent);
        is_valid = nb_binary(graph, NB_AND, is_valid, lie_within(graph, index, extent));
        row = nb_add(graph, nb_mul(graph, row, number(graph, extent)), index);
    }
    return nb_select(graph, is_valid, row, number(graph, nb_expr_number(pool, -1)));
}

static nb_value lower_scatter_nd(nb_graph *graph, const scattering *s) {
    nb_expr_pool *pool = &graph->pool;
    const nb_shape *shape = &s->data->shape, *own = &s->indices->shape;
    int outer = own->rank - 1;
    int64_t depth = outer >= 0 && nb_expr_is_number(pool, own->d[outer])
                        ? nb_expr_low(pool, own->d[outer])
                        : -1;
    if (depth < 0 || depth > shape->rank || outer + shape->rank - depth > NB_MAX_RANK)
        return NB_REFUSE(graph, "the indices %s do not hold coordinates in %s",
                         nb_shape_label(pool, own).text, nb_shape_label(pool, shape).text);
    nb_shape tuples = *own;
    tuples.d[--tuples.rank] = NB_ZERO;
    nb_shape needed = tuples;
    nb_expr rows = NB_ONE, width = NB_ONE;
    for (int axis = 0; axis < shape->rank; axis++) {
        nb_expr *product = axis < depth ? &rows : &width;
        *product = nb_expr_mul(pool, *product, shape->d[axis]);
        if (axis >= depth)
            needed.d[needed.rank++] = shape->d[axis];
    }
    if (!check_updates(graph, s->updates, &needed))
        return NULL;
    return nb_scatter(graph, s->code, s->data, rows_named(graph, s, (int)depth, tuples), s->updates,
                      rows, width);
}

nb_tensor *nb_network_add_scatter_nd(nb_network *network, nb_tensor *data, nb_tensor *indices,
                                     nb_tensor *updates, nb_scatter_mode mode) {
    nb_graph *graph = nb_layer_begin(network, "scatter_nd");
    scattering s;
    bool ok = begin_scatter(network, data, indices, updates, mode, &s);
    return nb_layer_end(network, ok ? lower_scatter_nd(graph, &s) : NULL);
}

/* The row of the cache, up to its `axis`, that each such row of the update goes to, or -1. An
 * update that is an error has none, so that it leaves a cache in place as it was. */
static nb_value rows_from(nb_network *network, nb_value starts, nb_shape cache, nb_shape update,
                          bool circular) {
    nb_graph *graph = network->graph;
    nb_expr_pool *pool = &graph->pool;
    int axis = cache.rank - 1;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &update, at);
    nb_value to = nb_iota(graph, NB_INT64, update, at[axis]);
    if (starts) {
        starts = nb_along_axis(graph, nb_cast(graph, starts, NB_INT64), "the starts", update, 0);
        to = nb_add(graph, to, starts);
    }
    if (circular)
        to = nb_wrapped_indices(graph, nb_binary(graph, NB_REM, to, number(graph, cache.d[axis])),
                                cache.d[axis]);
    at[axis] = NB_ZERO;
    nb_expr first =
        nb_dense_address(pool, &cache, nb_layout_order(NB_LAYOUT_LINEAR, cache.rank), at);
    nb_expr places = nb_expr_plus(pool, nb_expr_sub(pool, cache.d[axis], update.d[axis]), 1);
    bool is_checked = starts && !circular && !network->allows_out_of_range;
    return nb_select(graph,
                     is_checked ? lie_within(graph, starts, places)
                                : lie_within(graph, to, cache.d[axis]),
                     nb_add(graph, to, nb_iota(graph, NB_INT64, update, first)),
                     number(graph, nb_expr_number(pool, -1)));
}

static nb_value lower_cache_update(nb_network *network, nb_value cache, nb_value update,
                                   nb_value starts, int32_t given, bool circular) {
    nb_graph *graph = network->graph;
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = cache->shape, needed = shape;
    int axis = nb_check_axis(graph, given, shape.rank);
    if (axis == 0)
        return NB_REFUSE(graph, "axis 0 is the batch, so the update cannot run along it");
    if (starts && !nb_type_is_integer(starts->type))
        return NB_REFUSE(graph, "the starts are %s, but have to be integers",
                         nb_type_name(starts->type));
    if (axis < 0 || !nb_check_same_type(graph, cache, update))
        return NULL;
    needed.d[axis] = update->shape.d[axis];
    if (!check_updates(graph, update, &needed) ||
        !nb_check_at_most(graph, needed.d[axis], shape.d[axis],
                          "the update is longer than the cache; they are"))
        return NULL;
    if (starts && !circular)
        starts = nb_within_range(network, starts, NB_CHECK_START,
                                 nb_expr_sub(pool, shape.d[axis], needed.d[axis]));
    nb_expr width = NB_ONE;
    for (; shape.rank > axis + 1; shape.d[shape.rank] = needed.d[shape.rank] = NB_ZERO)
        width = nb_expr_mul(pool, width, shape.d[needed.rank = --shape.rank]);
    return nb_scatter(graph, NB_NO_OPCODE, cache,
                      rows_from(network, starts, shape, needed, circular), update,
                      nb_shape_volume(pool, &shape), width);
}

nb_tensor *nb_network_add_kv_cache_update(nb_network *network, nb_tensor *cache, nb_tensor *update,
                                          nb_tensor *starts, int32_t axis, bool circular) {
    nb_layer_begin(network, "kv_cache_update");
    nb_value past = nb_layer_operand(network, cache, "the cache");
    nb_value fresh = nb_layer_operand(network, update, "the update");
    nb_value where = nb_layer_optional(network, starts, "the tensor of starts");
    return nb_layer_end(
        network,
        past && fresh ? lower_cache_update(network, past, fresh, where, axis, circular) : NULL);
}

/* ---- This needs no scatter: each element of the result can find its own updates. ---- */

/* The image, with a last axis for the taps of the window that may reach each pixel. */
static nb_value spread_columns(nb_graph *graph, nb_value x, nb_shape image, const nb_shape *window,
                               const nb_window_axis *axes) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr taps = nb_shape_volume(pool, window), own[NB_MAX_RANK] = {0};
    image.d[image.rank++] = taps;
    nb_shape_variables(pool, &image, own);
    nb_expr rest = own[image.rank - 1], position = NB_ZERO, positions = NB_ONE, mask = NB_ONE;
    for (int axis = window->rank - 1; axis >= 0; axis--) {
        const nb_window_axis *along = &axes[axis];
        nb_expr tap = nb_expr_mod(pool, rest, window->d[axis]);
        nb_expr stride = nb_expr_number(pool, along->stride);
        nb_expr offset = nb_expr_sub(pool, nb_expr_add(pool, own[2 + axis], along->before),
                                     nb_expr_times(pool, tap, along->dilation));
        nb_expr place = nb_expr_div(pool, offset, stride);
        mask = nb_expr_min(pool, mask,
                           nb_expr_equal(pool, nb_expr_mod(pool, offset, stride), NB_ZERO));
        mask = nb_expr_min(pool, mask, nb_expr_within(pool, place, along->output));
        position = nb_expr_add(pool, position, nb_expr_mul(pool, place, positions));
        positions = nb_expr_mul(pool, positions, along->output);
        rest = nb_expr_div(pool, rest, window->d[axis]);
    }
    if (!nb_check_equal(graph, x->shape.d[2], positions,
                        "the input's last axis and the window's positions differ in number"))
        return NULL;
    nb_expr at[] = {own[0], nb_expr_add(pool, nb_expr_mul(pool, own[1], taps), own[image.rank - 1]),
                    position};
    return nb_reindex_masked(graph, x, image, at, mask, (nb_scalar){0});
}

static nb_value lower_col2im(nb_graph *graph, nb_value x, nb_value extents, nb_value taps,
                             const nb_convolution_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape space, window;
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !nb_check_rank(graph, x, "the input", 3, 3) || !nb_check_numbers(graph, x, "the input") ||
        !nb_check_list(graph, extents, "the image's shape", &space) ||
        !nb_check_list(graph, taps, "the window", &window) || !nb_check_shape(graph, &space) ||
        !nb_check_shape(graph, &window))
        return NULL;
    if (space.rank < 1 || space.rank > NB_MAX_RANK - 3 || window.rank != space.rank)
        return NB_REFUSE(graph, "the image %s and the window %s need one rank, from 1 to %d",
                         nb_shape_label(pool, &space).text, nb_shape_label(pool, &window).text,
                         NB_MAX_RANK - 3);
    if (options->groups != 0 && options->groups != 1)
        return NB_REFUSE(graph, "it has no groups");
    nb_expr volume = nb_shape_volume(pool, &window);
    nb_shape image = {2 + space.rank, {x->shape.d[0], nb_expr_div(pool, x->shape.d[1], volume)}};
    memcpy(image.d + 2, space.d, (size_t)space.rank * sizeof *space.d);
    nb_window_axis axes[NB_MAX_RANK];
    nb_window_options sliding = {options->stride,   options->padding,      options->post_padding,
                                 options->dilation, options->padding_mode, false};
    nb_expr divides =
        nb_expr_min(pool, nb_expr_less(pool, NB_ZERO, volume),
                    nb_expr_equal(pool, nb_expr_mod(pool, x->shape.d[1], volume), NB_ZERO));
    if (!nb_graph_require(graph, divides, x->shape.d[1], volume,
                          "the input's axis 1 is no multiple of the window's volume; they are") ||
        !nb_slide_window(graph, &image, window.d, &sliding, axes))
        return NULL;
    nb_value wide = nb_widened(graph, x);
    nb_value spread = wide ? spread_columns(graph, wide, image, &window, axes) : NULL;
    nb_value sums = nb_reduce(graph, NB_ADD, spread, 1U << image.rank);
    return nb_cast(graph, nb_squeeze(graph, sums, 1U << image.rank), x->type);
}

nb_tensor *nb_network_add_col2im(nb_network *network, nb_tensor *input, nb_tensor *image,
                                 nb_tensor *window, const nb_convolution_options *options) {
    nb_graph *graph = nb_layer_begin(network, "col2im");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value extents = nb_layer_operand(network, image, "the image's shape");
    nb_value taps = nb_layer_operand(network, window, "the window");
    nb_convolution_options given = options ? *options : (nb_convolution_options){0};
    return nb_layer_end(
        network, x && extents && taps ? lower_col2im(graph, x, extents, taps, &given) : NULL);
}
