#include "onnx_import/ragged.h"

/* ---- Making ---- */

static size_t part_count(const nb_onnx_value *list) {
    return list->length + (list->tail != NULL);
}

/* An item, or after those the tail, with an axis in front that counts tensors. */
static nb_tensor *rows_of(nb_onnx_node *node, const nb_onnx_value *list, size_t part) {
    return part < list->length
               ? nb_network_add_unsqueeze(node->network, list->items[part], NB_DIMS(0))
               : list->tail;
}

int nb_onnx_item_rank(const nb_onnx_value *list) {
    return list->length   ? nb_onnx_rank(list->items[0])
           : list->ragged ? list->ragged->rank
                          : nb_onnx_rank(list->tail) - 1;
}

static bool rows_vary(nb_onnx_node *node, nb_tensor *rows, nb_tensor *others) {
    return nb_onnx_differing_axes(node, rows, others) >> 1;
}

bool nb_onnx_shapes_vary(nb_onnx_node *node, const nb_onnx_value *list) {
    bool vary = list->ragged != NULL;
    for (size_t i = 0; !vary && i < part_count(list); i++)
        vary = rows_vary(node, rows_of(node, list, i), rows_of(node, list, 0));
    return vary;
}

static nb_onnx_ragged pack_rows(nb_onnx_node *node, nb_tensor *rows) {
    nb_onnx_ragged all = {.rank = nb_onnx_rank(rows) - 1};
    for (int axis = 0; axis < all.rank; axis++)
        all.known[axis] = nb_onnx_extent(node, rows, axis + 1);
    all.elements = nb_onnx_reshape(node, rows, nb_onnx_volume(node, rows, 0, all.rank + 1));
    all.shapes = nb_network_add_expand(
        node->network, nb_onnx_extents(node, rows, 1, all.rank + 1),
        NB_ONNX_JOIN(node, nb_onnx_extent(node, rows, 0), nb_onnx_list(node, NB_DIMS(all.rank))));
    return all;
}

void nb_onnx_share_extents(nb_onnx_node *node, nb_onnx_ragged *all, const nb_onnx_ragged *other) {
    if (all->rank != other->rank)
        NB_ONNX_UNSUPPORTED(node, "its sequence has tensors of ranks %d and %d", all->rank,
                            other->rank);
    for (int axis = 0; axis < all->rank; axis++) {
        nb_tensor *same = all->known[axis] && other->known[axis]
                              ? NB_ONNX_APPLY(node, EQUAL, all->known[axis], other->known[axis])
                              : NULL;
        if (!same || !nb_tensor_is_constant(same) ||
            nb_onnx_constant_number(node, same, "an extent") == 0)
            all->known[axis] = NULL;
    }
}

static nb_onnx_ragged join_parts(nb_onnx_node *node, const nb_onnx_ragged *parts, size_t count) {
    nb_tensor **tensors = nb_onnx_scratch(node, 2 * count, sizeof(nb_tensor *));
    if (!parts || !tensors)
        return (nb_onnx_ragged){0};
    nb_onnx_ragged all = parts[0];
    for (size_t i = 0; i < count; i++) {
        nb_onnx_share_extents(node, &all, &parts[i]);
        tensors[i] = parts[i].elements;
        tensors[count + i] = parts[i].shapes;
    }
    all.elements = nb_network_add_concatenation(node->network, tensors, (int32_t)count, 0);
    all.shapes = nb_network_add_concatenation(node->network, tensors + count, (int32_t)count, 0);
    return all;
}

nb_onnx_ragged nb_onnx_pack(nb_onnx_node *node, const nb_onnx_value *list) {
    nb_onnx_ragged *parts = nb_onnx_scratch(node, part_count(list), sizeof *parts);
    for (size_t i = 0; parts && i < part_count(list); i++)
        parts[i] = i == list->length && list->ragged ? *list->ragged
                                                     : pack_rows(node, rows_of(node, list, i));
    nb_onnx_ragged all = join_parts(node, parts, part_count(list));
    for (int axis = 0; axis < all.rank; axis++)
        if (all.known[axis] &&
            nb_tensor_varying_axes(nb_network_add_fill(node->network, all.known[axis],
                                                       nb_onnx_number(node, all.shapes, 0)),
                                   NULL)
                .rank)
            all.known[axis] = NULL;
    return all;
}

nb_onnx_ragged nb_onnx_pack_none(nb_onnx_node *node, const nb_onnx_value *like) {
    int rank = nb_onnx_item_rank(like);
    const nb_tensor *typed = like->length   ? like->items[0]
                             : like->ragged ? like->ragged->elements
                                            : like->tail;
    return (nb_onnx_ragged){
        rank,
        .elements = nb_network_add_fill(node->network, nb_onnx_list(node, NB_DIMS(0)),
                                        nb_onnx_number(node, typed, 0)),
        .shapes = nb_network_add_fill(node->network, nb_onnx_list(node, NB_DIMS(0, rank)),
                                      nb_network_add_scalar(node->network, NB_INT64, 0))};
}

nb_onnx_value nb_onnx_unpack(nb_onnx_node *node, nb_onnx_ragged all) {
    bool is_uniform = true;
    for (int axis = 0; axis < all.rank; axis++)
        is_uniform &= all.known[axis] != NULL;
    if (is_uniform)
        return (nb_onnx_value){.is_sequence = true, .tail = nb_onnx_ragged_stacked(node, &all)};
    nb_onnx_ragged *kept = nb_onnx_scratch(node, 1, sizeof *kept);
    if (kept)
        *kept = all;
    return (nb_onnx_value){.is_sequence = true, .tail = all.shapes, .ragged = kept};
}

nb_onnx_value nb_onnx_extended(nb_onnx_node *node, nb_onnx_value list, nb_onnx_value more) {
    if (list.tail && !list.ragged && !more.ragged &&
        !rows_vary(node, list.tail, rows_of(node, &more, 0))) {
        more.tail = NB_ONNX_JOIN(node, list.tail, nb_onnx_stacked(node, &more));
    } else if (list.tail) {
        nb_onnx_ragged parts[] = {list.ragged ? *list.ragged : pack_rows(node, list.tail),
                                  nb_onnx_pack(node, &more)};
        more = nb_onnx_unpack(node, join_parts(node, parts, 2));
    }
    list.tail = more.tail;
    list.ragged = more.ragged;
    return list;
}

/* ---- Reading ---- */

/* The shape that `extents` gives where none is known. */
static nb_tensor *shape_from(nb_onnx_node *node, const nb_onnx_ragged *all, nb_tensor *extents) {
    nb_tensor *list[NB_MAX_RANK + 1] = {nb_onnx_list(node, NB_SCALAR)};
    for (int axis = 0; axis < all->rank; axis++)
        list[1 + axis] =
            all->known[axis] ? all->known[axis] : nb_onnx_slice(node, extents, 0, axis, axis + 1);
    return nb_network_add_concatenation(node->network, list, 1 + all->rank, 0);
}

/* These account for all elements only if every tensor has them. */
static nb_tensor *greatest_extents(nb_onnx_node *node, const nb_onnx_ragged *all) {
    nb_tensor *peaks =
        nb_network_add_reduce(node->network, all->shapes, NB_REDUCTION_MAX, NB_DIMS(0), false);
    return shape_from(node, all, NB_ONNX_WITH(node, MAX, peaks, 0));
}

static nb_tensor *running_sums(nb_onnx_node *node, nb_tensor *x) {
    return nb_network_add_cumulative(node->network, x, NB_REDUCTION_SUM, 0, NULL);
}

static nb_tensor *block_size(nb_onnx_node *node, const nb_onnx_ragged *all) {
    nb_tensor *size = nb_onnx_list(node, NB_DIMS(1));
    for (int axis = 0; axis < all->rank; axis++)
        size = all->known[axis] ? NB_ONNX_APPLY(node, MUL, size, all->known[axis]) : size;
    return NB_ONNX_WITH(node, MAX, size, 1);
}

nb_tensor *nb_onnx_in_blocks(nb_onnx_node *node, const nb_onnx_ragged *all) {
    nb_tensor *size = block_size(node, all);
    nb_tensor *count = NB_ONNX_APPLY(node, DIV, nb_onnx_extent(node, all->elements, 0), size);
    return nb_onnx_reshape(node, all->elements, NB_ONNX_JOIN(node, count, size));
}

nb_tensor *nb_onnx_ragged_item(nb_onnx_node *node, const nb_onnx_ragged *all, nb_tensor *position) {
    nb_network *network = node->network;
    nb_tensor *volumes =
        nb_network_add_reduce(network, all->shapes, NB_REDUCTION_PRODUCT, NB_DIMS(1), true);
    nb_tensor *counts = NB_ONNX_APPLY(node, DIV, volumes, block_size(node, all));
    nb_tensor *end = nb_network_add_gather(network, running_sums(node, counts), position, 0);
    nb_tensor *start =
        NB_ONNX_APPLY(node, SUB, end, nb_network_add_gather(network, counts, position, 0));
    return nb_onnx_reshape(
        node,
        nb_network_add_slice(network, nb_onnx_in_blocks(node, all), start, end, NULL, NB_DIMS(0)),
        shape_from(node, all, nb_network_add_gather(network, all->shapes, position, 0)));
}

/* Tensors of [outer, length] rows lie one after another. Gives the row that each of [outer, total]
 * comes from, once they are side by side. */
static nb_tensor *find_rows(nb_onnx_node *node, nb_tensor *lengths, nb_tensor *outer,
                            nb_tensor *total) {
    nb_network *network = node->network;
    nb_tensor *ends = running_sums(node, lengths), *one = nb_onnx_number(node, lengths, 1);
    nb_tensor *marks = nb_network_add_scatter_elements(
        network,
        nb_network_add_fill(network, NB_ONNX_WITH(node, ADD, total, 1),
                            nb_onnx_number(node, lengths, 0)),
        ends, nb_network_add_fill(network, nb_onnx_extent(node, ends, 0), one), 0, NB_SCATTER_SUM);
    nb_tensor *owners = nb_onnx_slice(node, running_sums(node, marks), 0, 0, -1);
    nb_tensor *length = nb_network_add_gather(network, lengths, owners, 0);
    nb_tensor *start =
        NB_ONNX_APPLY(node, SUB, nb_network_add_gather(network, ends, owners, 0), length);
    nb_tensor *first =
        NB_ONNX_APPLY(node, ADD, nb_onnx_count_to(node, total),
                      NB_ONNX_APPLY(node, MUL, start, NB_ONNX_WITH(node, SUB, outer, 1)));
    nb_tensor *column =
        nb_network_add_unsqueeze(network, nb_onnx_count_to(node, outer), NB_DIMS(1));
    return NB_ONNX_APPLY(node, ADD, first, NB_ONNX_APPLY(node, MUL, column, length));
}

nb_tensor *nb_onnx_ragged_joined(nb_onnx_node *node, const nb_onnx_ragged *all, int axis) {
    nb_network *network = node->network;
    nb_tensor *lengths =
        nb_network_add_gather(network, all->shapes, nb_onnx_number(node, all->shapes, axis), 1);
    nb_tensor *total = nb_network_add_reduce(network, lengths, NB_REDUCTION_SUM, NB_DIMS(0), true);
    nb_tensor *others = greatest_extents(node, all);
    nb_tensor *x =
        nb_onnx_reshape(node, all->elements,
                        NB_ONNX_JOIN(node, nb_onnx_slice(node, others, 0, 0, axis), total,
                                     nb_onnx_slice(node, others, 0, axis + 1, all->rank)));
    if (axis == 0)
        return x;
    nb_tensor *rows =
        find_rows(node, lengths, nb_onnx_volume(node, x, 0, axis), nb_onnx_extent(node, x, axis));
    return nb_onnx_reshape_like(
        node, nb_network_add_gather(network, nb_onnx_flatten(node, x, axis + 1), rows, 0), x);
}

nb_tensor *nb_onnx_ragged_stacked(nb_onnx_node *node, const nb_onnx_ragged *all) {
    return nb_onnx_reshape(
        node, all->elements,
        NB_ONNX_JOIN(node, nb_onnx_extent(node, all->shapes, 0), greatest_extents(node, all)));
}
