/* Sequences and optionals, which exist only during the import, as lists of tensors. */
#include "onnx_import/ragged.h"
#include <inttypes.h>

enum { MAX_LENGTH = 1 << 16 };

typedef enum { LISTED = 0, MAY_HAVE_HEAD = 1, MAY_HAVE_TAIL = 2, MAY_HAVE_BOTH = 3 } form;

/* Input `index`, or NULL if that is not a sequence of this form. */
static const nb_onnx_value *sequence(nb_onnx_node *node, int index, form allowed) {
    const nb_onnx_value *value = &node->values[index];
    if (!value->is_sequence)
        NB_ONNX_INVALID(node, "its input %d is not a sequence", index);
    else if ((value->head && !(allowed & MAY_HAVE_HEAD)) ||
             (value->tail && !(allowed & MAY_HAVE_TAIL)))
        NB_ONNX_UNSUPPORTED(node, "it needs to know the length of its sequence, which depends on a "
                                  "dynamic extent or on a loop that is not unrolled");
    return nb_onnx_ok(node) ? value : NULL;
}

/* Makes output `index` a sequence, and gives its items to be filled in; NULL on failure. */
static nb_tensor **give_sequence(nb_onnx_node *node, int index, size_t length) {
    if (length > MAX_LENGTH)
        NB_ONNX_UNSUPPORTED(node, "a sequence can have at most %d tensors", MAX_LENGTH);
    nb_tensor **items =
        nb_onnx_ok(node) ? nb_onnx_scratch(node, length, sizeof(nb_tensor *)) : NULL;
    if (items)
        node->out[index] = (nb_onnx_value){.is_sequence = true, .length = length, .items = items};
    return items;
}

/* A constant position from 0 to `last`, where a negative one counts from `length`. */
static size_t position(nb_onnx_node *node, nb_tensor *given, size_t length, int64_t last) {
    double at = given ? nb_onnx_constant_number(node, given, "the position") : (double)last;
    double wrapped = at < 0 && given ? at + (double)length : at;
    if (wrapped >= 0 && wrapped <= (double)last)
        return (size_t)wrapped;
    NB_ONNX_INVALID(node, "a sequence of %zu tensors has no position %.0f", length, at);
    return 0;
}

nb_tensor *nb_onnx_stacked(nb_onnx_node *node, const nb_onnx_value *list) {
    if (list->ragged) {
        nb_onnx_ragged all = nb_onnx_pack(node, list);
        return nb_onnx_ragged_stacked(node, &all);
    }
    nb_tensor **rows = nb_onnx_scratch(node, list->length + 1, sizeof(nb_tensor *));
    if (!rows)
        return NULL;
    for (size_t i = 0; i < list->length; i++)
        rows[i] = nb_network_add_unsqueeze(node->network, list->items[i], NB_DIMS(0));
    rows[list->length] = list->tail;
    return nb_network_add_concatenation(node->network, rows,
                                        (int32_t)list->length + (list->tail != NULL), 0);
}

/* ---- Making and changing ---- */

static nb_tensor *construct(nb_onnx_node *node) {
    nb_tensor **items = give_sequence(node, 0, (size_t)node->input_count);
    for (int i = 0; items && i < node->input_count; i++)
        if (!(items[i] = node->in[i]))
            return NB_ONNX_INVALID(node, "its input %d is not a tensor", i);
    return NULL;
}

static nb_tensor *insert(nb_onnx_node *node) {
    const nb_onnx_value *list = sequence(node, 0, node->in[2] ? LISTED : MAY_HAVE_BOTH);
    if (!list || !node->in[1])
        return NB_ONNX_INVALID(node, "its input 1 is not a tensor");
    if (list->tail) {
        node->out[0] = nb_onnx_extended(
            node, *list, (nb_onnx_value){.length = 1, .items = (nb_tensor *[]){node->in[1]}});
        return NULL;
    }
    size_t at = position(node, node->in[2], list->length, (int64_t)list->length);
    nb_tensor **items = give_sequence(node, 0, list->length + 1);
    for (size_t i = 0; items && i <= list->length; i++)
        items[i] = i == at ? node->in[1] : list->items[i - (i > at)];
    node->out[0].head = list->head;
    return NULL;
}

static nb_tensor *erase(nb_onnx_node *node) {
    const nb_onnx_value *list = sequence(node, 0, LISTED);
    if (!list)
        return NULL;
    size_t at = position(node, node->in[1], list->length, (int64_t)list->length - 1);
    nb_tensor **items = give_sequence(node, 0, list->length - 1);
    for (size_t i = 0; items && i + 1 < list->length; i++)
        items[i] = list->items[i + (i >= at)];
    return NULL;
}

static nb_tensor *slice(nb_onnx_node *node, int axis, nb_tensor *start, nb_tensor *end) {
    return nb_network_add_slice(node->network, node->in[0], start, end, NULL, NB_DIMS(axis));
}

static void split_by_list(nb_onnx_node *node, int axis, int64_t count) {
    nb_tensor **items = give_sequence(node, 0, (size_t)count);
    nb_tensor *sizes = nb_onnx_cast(node, node->in[1], NB_INT64);
    nb_tensor *start = nb_onnx_list(node, NB_DIMS(0));
    for (int64_t i = 0; items && i < count; i++) {
        nb_tensor *end = NB_ONNX_APPLY(node, ADD, start, nb_onnx_slice(node, sizes, 0, i, i + 1));
        items[i] = slice(node, axis, start, end);
        start = end;
    }
    int64_t extent = nb_tensor_shape(node->in[0]).d[axis];
    if (extent >= 0 && nb_tensor_is_constant(start) &&
        nb_onnx_constant_number(node, start, "the split") != (double)extent)
        NB_ONNX_INVALID(node, "its split does not add up to the extent %" PRId64, extent);
}

static void split_evenly(nb_onnx_node *node, int axis) {
    nb_tensor *x = node->in[0];
    int64_t extent = nb_tensor_shape(x).d[axis];
    bool keeps_axis = node->in[1] || nb_onnx_int(node, "keepdims", 1);
    double size = node->in[1] ? nb_onnx_constant_number(node, node->in[1], "the split") : 1;
    if (!(size >= 1))
        NB_ONNX_INVALID(node, "its split has to be positive");
    if (extent < 0 && size != 1)
        NB_ONNX_UNSUPPORTED(node, "a dynamic axis can be split into single slices, or by a list");
    int64_t each = size >= 1 && size < INT32_MAX ? (int64_t)size : INT32_MAX;
    int64_t count = extent < 0 ? 0 : nb_divide_up(extent, each);
    nb_tensor **items = give_sequence(node, 0, (size_t)count);
    for (int64_t i = 0; items && i < count; i++) {
        items[i] = nb_onnx_slice(node, x, axis, i * each, (i + 1) * each);
        if (!keeps_axis)
            items[i] = nb_network_add_squeeze(node->network, items[i], NB_DIMS(axis));
    }
    if (extent < 0 && keeps_axis)
        x = nb_network_add_unsqueeze(node->network, x, NB_DIMS(axis + 1));
    node->out[0].tail = extent < 0 ? nb_onnx_move_axis(node, x, axis, 0) : NULL;
}

static nb_tensor *split(nb_onnx_node *node) {
    int axis = nb_onnx_axis(node, "axis", 0, nb_onnx_rank(node->in[0]));
    nb_dims sizes = nb_tensor_shape(node->in[1]);
    if (sizes.rank > 1 || (sizes.rank == 1 && sizes.d[0] < 0))
        return NB_ONNX_UNSUPPORTED(node, "its split has to be a number or a list of fixed length");
    if (sizes.rank == 1)
        split_by_list(node, axis, sizes.d[0]);
    else
        split_evenly(node, axis);
    return NULL;
}

static nb_tensor *map(nb_onnx_node *node) {
    const nb_onnx_value *first = sequence(node, 0, LISTED);
    const Nbonnx__Graph *body = nb_onnx_graph(node, "body");
    size_t inputs = (size_t)node->input_count, outputs = (size_t)node->output_count;
    nb_onnx_value *given = nb_onnx_scratch(node, inputs + outputs, sizeof *given);
    for (int i = 1; first && i < node->input_count; i++)
        if (!node->in[i] && sequence(node, i, LISTED) && node->values[i].length != first->length)
            return NB_ONNX_INVALID(node, "its sequences differ in length");
    for (int i = 0; first && i < node->output_count; i++)
        give_sequence(node, i, first->length);
    for (size_t at = 0; first && nb_onnx_ok(node) && at < first->length; at++) {
        for (size_t i = 0; i < inputs; i++)
            given[i].tensor = node->in[i] ? node->in[i] : node->values[i].items[at];
        nb_onnx_check(node,
                      nb_onnx_import_subgraph(node, body, given, inputs, given + inputs, outputs));
        for (size_t i = 0; i < outputs; i++)
            if (!(node->out[i].items[at] = given[inputs + i].tensor))
                return NB_ONNX_INVALID(node, "output %zu of its body is not a tensor", i);
    }
    return NULL;
}

/* ---- Reading ---- */

static nb_tensor *item(nb_onnx_node *node) {
    const nb_onnx_value *list = sequence(node, 0, MAY_HAVE_TAIL);
    if (!list || !node->in[1])
        return NB_ONNX_INVALID(node, "its position is not a tensor");
    if (list->tail || !nb_tensor_is_constant(node->in[1])) {
        nb_tensor *at = nb_onnx_reshape(node, node->in[1], nb_onnx_list(node, NB_SCALAR));
        if (!nb_onnx_shapes_vary(node, list))
            return nb_network_add_gather(node->network, nb_onnx_stacked(node, list), at, 0);
        nb_onnx_ragged all = nb_onnx_pack(node, list);
        return nb_onnx_ragged_item(node, &all, at);
    }
    size_t at = position(node, node->in[1], list->length, (int64_t)list->length - 1);
    return nb_onnx_ok(node) ? list->items[at] : NULL;
}

static nb_tensor *length(nb_onnx_node *node) {
    const nb_onnx_value *list = sequence(node, 0, MAY_HAVE_TAIL);
    if (!list || !list->tail)
        return list ? nb_network_add_scalar(node->network, NB_INT64, (double)list->length) : NULL;
    nb_tensor *rows = nb_onnx_extent(node, list->tail, 0);
    return NB_ONNX_WITH(node, ADD, nb_network_add_squeeze(node->network, rows, NB_DIMS(0)),
                        (double)list->length);
}

/* The rows of a tail, one after another along `axis` of theirs. */
static nb_tensor *joined_tail(nb_onnx_node *node, nb_tensor *tail, int axis) {
    nb_tensor *x = nb_onnx_move_axis(node, tail, 0, axis);
    return nb_onnx_reshape(node, x,
                           NB_ONNX_JOIN(node, nb_onnx_extents(node, x, 0, axis),
                                        nb_onnx_volume(node, x, axis, axis + 2),
                                        nb_onnx_extents(node, x, axis + 2, nb_onnx_rank(x))));
}

static nb_tensor *concatenate(nb_onnx_node *node) {
    const nb_onnx_value *list = sequence(node, 0, MAY_HAVE_TAIL);
    if (!list || !nb_onnx_require(node, "axis") || nb_onnx_is_empty(list))
        return NB_ONNX_INVALID(node, "its sequence is empty");
    bool stacks = nb_onnx_int(node, "new_axis", 0);
    int axis = nb_onnx_axis(node, "axis", 0, nb_onnx_item_rank(list) + stacks);
    nb_tensor **parts = nb_onnx_scratch(node, list->length + 1, sizeof(nb_tensor *));
    if (!nb_onnx_ok(node) || stacks)
        return nb_onnx_move_axis(node, nb_onnx_stacked(node, list), 0, axis);
    if (list->ragged) {
        nb_onnx_ragged all = nb_onnx_pack(node, list);
        return nb_onnx_ragged_joined(node, &all, axis);
    }
    memcpy((void *)parts, (const void *)list->items, list->length * sizeof(nb_tensor *));
    parts[list->length] = list->tail ? joined_tail(node, list->tail, axis) : NULL;
    return nb_network_add_concatenation(node->network, parts,
                                        (int32_t)list->length + (list->tail != NULL), axis);
}

/* ---- Optionals ---- */

enum { WRAP, TEST, UNWRAP };

static nb_tensor *optional(nb_onnx_node *node) {
    bool is_present = node->in[0] || node->values[0].is_sequence;
    if (node->variant == TEST)
        return nb_network_add_scalar(node->network, NB_BOOL, is_present);
    if (node->variant == UNWRAP && !is_present)
        return NB_ONNX_INVALID(node, "its optional is empty");
    node->out[0] = node->values[0];
    return NULL;
}

#define LISTS .traits = NB_ONNX_TAKES_SEQUENCES
#define LOOKS_AT_LISTS .traits = NB_ONNX_TAKES_SEQUENCES | NB_ONNX_READS_NO_VALUES

static const nb_onnx_operator rows[] = {
    {"ConcatFromSequence", 11, 1, 1, concatenate, LISTS},
    {"Optional", 15, 0, 1, optional, WRAP, LISTS},
    {"OptionalGetElement", 15, 1, 1, optional, UNWRAP, LISTS},
    {"OptionalHasElement", 15, 0, 1, optional, TEST, LOOKS_AT_LISTS},
    {"SequenceAt", 11, 2, 2, item, .needs = NB_NEEDS(1), LISTS},
    {"SequenceConstruct", 11, 1, NB_ONNX_ANY_NUMBER, construct, LISTS},
    {"SequenceEmpty", 11, 0, 0, construct, LISTS},
    {"SequenceErase", 11, 1, 2, erase, .needs = NB_NEEDS(1), LISTS},
    {"SequenceInsert", 11, 2, 3, insert, .needs = NB_NEEDS(2), LISTS},
    {"SequenceLength", 11, 1, 1, length, LOOKS_AT_LISTS},
    {"SequenceMap", 17, 1, NB_ONNX_ANY_NUMBER, map, LISTS},
    {"SplitToSequence", 11, 1, 2, split, .needs = NB_NEEDS(1)},
};

NB_ONNX_FAMILY(lists, rows);
