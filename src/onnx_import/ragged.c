#include "onnx_import/ragged.h"

static bool is_builtin(const Nbonnx__Node *node, const char *operator) {
    return !nb_onnx_text(node->domain)[0] && strcmp(nb_onnx_text(node->op_type), operator) == 0;
}

/* The axis of a ConcatFromSequence that reads this name, which is 0 if there is none. */
static int64_t joining_axis(const Nbonnx__Graph *graph, const char *name) {
    for (size_t i = 0; graph && i < graph->n_nodes; i++) {
        const Nbonnx__Node *reader = graph->nodes[i];
        if (reader->n_inputs != 1 || reader->n_outputs != 1 || strcmp(reader->inputs[0], name) != 0)
            continue;
        int64_t axis = 0, stacks = 0;
        for (size_t k = 0; k < reader->n_attributes; k++)
            *(strcmp(nb_onnx_text(reader->attributes[k]->name), "axis") ? &stacks : &axis) =
                reader->attributes[k]->integer;
        if (is_builtin(reader, "ConcatFromSequence") && !stacks)
            return axis;
        if (is_builtin(reader, "Identity"))
            name = reader->outputs[0];
    }
    return 0;
}

/* Tensors that have one shape in the same iteration need not have it in the next. */
static void find_known_extents(nb_onnx_node *node, nb_onnx_ragged *all, nb_tensor *const *items,
                               size_t count) {
    for (int axis = 0; axis < all->rank; axis++)
        all->known[axis] = nb_onnx_extent(node, items[0], axis);
    for (size_t i = 0; i < count; i++) {
        nb_dims varying = nb_tensor_varying_axes(items[i], items[0]);
        for (int k = 0; k < varying.rank; k++)
            all->known[varying.d[k]] = NULL;
        for (int axis = 0; i > 0 && axis < all->rank; axis++)
            if (all->known[axis])
                nb_network_add_assertion(node->network, all->known[axis],
                                         nb_onnx_extent(node, items[i], axis),
                                         "the tensors of a sequence differ in an extent");
    }
}

nb_onnx_ragged *nb_onnx_collect_ragged(nb_onnx_node *node, const char *name,
                                       nb_tensor *const *items, size_t count,
                                       nb_loop_output *outputs) {
    nb_onnx_ragged *all = nb_onnx_scratch(node, 1, sizeof *all);
    nb_tensor **parts = nb_onnx_scratch(node, 2 * count, sizeof(nb_tensor *));
    for (size_t i = 0; i < count; i++)
        nb_onnx_check_rank(node, items[i], "a tensor of its sequence", nb_onnx_rank(items[0]),
                           nb_onnx_rank(items[0]));
    if (!nb_onnx_ok(node))
        return NULL;
    all->rank = nb_onnx_rank(items[0]);
    all->axis = nb_onnx_wrap_axis(node, joining_axis(node->scope->graph, name), all->rank);
    find_known_extents(node, all, items, count);
    for (size_t i = 0; i < count; i++) {
        nb_tensor *x = nb_onnx_move_axis(node, items[i], all->axis, 0);
        parts[i] = nb_onnx_reshape(node, x, nb_onnx_volume(node, x, 0, all->rank));
        parts[count + i] = nb_network_add_unsqueeze(
            node->network, nb_network_add_shape(node->network, items[i]), NB_DIMS(0));
    }
    for (size_t i = 0; i < 2; i++)
        outputs[i] = (nb_loop_output){
            nb_network_add_concatenation(node->network, parts + i * count, (int32_t)count, 0),
            .concatenates = true};
    return all;
}

/* ---- Reading ---- */

/* Elements as they lie, in the shape that `extents` gives where none is known. With `count`, there
 * is a further axis in front. */
static nb_tensor *shaped(nb_onnx_node *node, const nb_onnx_ragged *all, nb_tensor *elements,
                         nb_tensor *count, nb_tensor *outermost, nb_tensor *extents) {
    nb_tensor *list[NB_MAX_RANK + 1] = {count};
    int length = count != NULL, first = length;
    list[length++] = outermost;
    for (int axis = 0; axis < all->rank; axis++) {
        nb_tensor *own =
            all->known[axis] ? all->known[axis] : nb_onnx_slice(node, extents, 0, axis, axis + 1);
        if (axis != all->axis)
            list[length++] = own;
        else if (!outermost)
            list[first] = own;
    }
    nb_tensor *shape = nb_network_add_concatenation(node->network, list, length, 0);
    return nb_onnx_move_axis(node, nb_onnx_reshape(node, elements, shape), first,
                             first + all->axis);
}

static nb_tensor *over_tensors(nb_onnx_node *node, const nb_onnx_ragged *all, nb_reduction how) {
    return NB_ONNX_WITH(
        node, MAX, nb_network_add_reduce(node->network, all->shapes, how, NB_DIMS(0), false), 0);
}

nb_tensor *nb_onnx_ragged_item(nb_onnx_node *node, const nb_onnx_ragged *all, nb_tensor *position) {
    nb_network *network = node->network;
    nb_tensor *volumes =
        nb_network_add_reduce(network, all->shapes, NB_REDUCTION_PRODUCT, NB_DIMS(1), true);
    nb_tensor *end = nb_network_add_gather(
        network, nb_network_add_cumulative(network, volumes, NB_REDUCTION_SUM, 0, NULL), position,
        0);
    nb_tensor *start =
        NB_ONNX_APPLY(node, SUB, end, nb_network_add_gather(network, volumes, position, 0));
    return shaped(node, all,
                  nb_network_add_slice(network, all->elements, start, end, NULL, NB_DIMS(0)), NULL,
                  NULL, nb_network_add_gather(network, all->shapes, position, 0));
}

/* The greatest extents account for all elements only if every tensor has them. */
nb_tensor *nb_onnx_ragged_joined(nb_onnx_node *node, const nb_onnx_ragged *all, int axis) {
    if (axis != all->axis)
        return NB_ONNX_UNSUPPORTED(node, "a loop has made its sequence of tensors whose shapes "
                                         "vary, and those can be joined along only one axis, in "
                                         "the graph that has the loop");
    nb_tensor *total =
        nb_onnx_slice(node, over_tensors(node, all, NB_REDUCTION_SUM), 0, axis, axis + 1);
    return shaped(node, all, all->elements, NULL, total, over_tensors(node, all, NB_REDUCTION_MAX));
}

nb_tensor *nb_onnx_ragged_stacked(nb_onnx_node *node, const nb_onnx_ragged *all) {
    return shaped(node, all, all->elements, nb_onnx_extent(node, all->shapes, 0), NULL,
                  over_tensors(node, all, NB_REDUCTION_MAX));
}
