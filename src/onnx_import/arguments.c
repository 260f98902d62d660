/* Reading a node's attributes and constant inputs. */
#include "onnx_import/node.h"
#include <inttypes.h>

nb_tensor *nb_onnx_fail(nb_onnx_node *node, nb_status status, const char *format, ...) {
    if (!nb_onnx_ok(node))
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    nb_set_error_list(format, arguments);
    va_end(arguments);
    nb_network_set_error(node->network, status, nb_last_error());
    return NULL;
}

bool nb_onnx_check(nb_onnx_node *node, nb_status status) {
    if (status != NB_OK && nb_onnx_ok(node))
        nb_network_set_error(node->network, status, nb_last_error());
    return status == NB_OK && nb_onnx_ok(node);
}

void *nb_onnx_scratch(nb_onnx_node *node, size_t count, size_t size) {
    void *memory = nb_onnx_allocate(node->scope->import, count, size);
    nb_onnx_check(node, memory ? NB_OK : NB_ERROR_OUT_OF_MEMORY);
    return memory;
}

/* ---- Attributes ---- */

/* The position of the first of this name, or `count`. */
static size_t position_of(Nbonnx__Attribute *const *all, size_t count, const char *name) {
    size_t at = 0;
    while (at < count && strcmp(nb_onnx_text(all[at]->name), name) != 0)
        at++;
    return at;
}

static const Nbonnx__Attribute *find(const nb_onnx_node *node, const char *name, bool reads) {
    size_t at = position_of(node->proto->attributes, node->proto->n_attributes, name);
    if (at == node->proto->n_attributes)
        return NULL;
    node->was_read[at] |= reads;
    const Nbonnx__Attribute *own = node->proto->attributes[at];
    const Nbonnx__Function *function = node->scope->function;
    if (!function || !nb_onnx_text(own->reference)[0])
        return own;
    const Nbonnx__Attribute *given = find(node->scope->call, own->reference, reads);
    at = position_of(function->defaults, function->n_defaults, own->reference);
    return given || at == function->n_defaults ? given : function->defaults[at];
}

const Nbonnx__Attribute *nb_onnx_attribute(const nb_onnx_node *node, const char *name) {
    return find(node, name, false);
}

bool nb_onnx_require(nb_onnx_node *node, const char *name) {
    return nb_onnx_attribute(node, name) ||
           NB_ONNX_INVALID(node, "the attribute \"%s\" is missing", name);
}

/* Old models leave the kind out, and then the field that is set tells it. */
static bool is_of_kind(const Nbonnx__Attribute *attribute, nb_onnx_kind kind) {
    if (attribute->kind)
        return attribute->kind == (int32_t)kind;
    const bool is_set[] = {[NB_ONNX_FLOAT] = attribute->has_real,
                           [NB_ONNX_INT] = attribute->has_integer,
                           [NB_ONNX_STRING] = attribute->has_text,
                           [NB_ONNX_TENSOR] = attribute->tensor,
                           [NB_ONNX_GRAPH] = attribute->graph,
                           [NB_ONNX_FLOATS] = attribute->n_reals,
                           [NB_ONNX_INTS] = attribute->n_integers,
                           [NB_ONNX_STRINGS] = attribute->n_texts,
                           [NB_ONNX_SPARSE_TENSOR] = attribute->sparse_tensor};
    for (size_t other = 0; other < NB_COUNT(is_set); other++)
        if (is_set[other] && other != kind)
            return false;
    return true;
}

const Nbonnx__Attribute *nb_onnx_read(nb_onnx_node *node, const char *name, nb_onnx_kind kind) {
    static const char *const words[] = {[NB_ONNX_FLOAT] = "a float",
                                        [NB_ONNX_INT] = "an integer",
                                        [NB_ONNX_STRING] = "a string",
                                        [NB_ONNX_TENSOR] = "a tensor",
                                        [NB_ONNX_GRAPH] = "a graph",
                                        [NB_ONNX_FLOATS] = "a list of floats",
                                        [NB_ONNX_INTS] = "a list of integers",
                                        [NB_ONNX_STRINGS] = "a list of strings",
                                        [NB_ONNX_SPARSE_TENSOR] = "a sparse tensor",
                                        [NB_ONNX_TYPE] = "a type"};
    const Nbonnx__Attribute *attribute = find(node, name, true);
    if (attribute && nb_onnx_text(attribute->reference)[0])
        NB_ONNX_INVALID(node, "the attribute \"%s\" refers to a caller's, but is in no function",
                        name);
    else if (attribute && !is_of_kind(attribute, kind))
        NB_ONNX_INVALID(node, "the attribute \"%s\" has to be %s", name, words[kind]);
    else
        return attribute;
    return NULL;
}

int64_t nb_onnx_int(nb_onnx_node *node, const char *name, int64_t otherwise) {
    const Nbonnx__Attribute *attribute = nb_onnx_read(node, name, NB_ONNX_INT);
    return attribute ? attribute->integer : otherwise;
}

double nb_onnx_float(nb_onnx_node *node, const char *name, double otherwise) {
    const Nbonnx__Attribute *attribute = nb_onnx_read(node, name, NB_ONNX_FLOAT);
    return attribute ? attribute->real : otherwise;
}

nb_label nb_onnx_string(nb_onnx_node *node, const char *name, const char *otherwise) {
    const Nbonnx__Attribute *attribute = nb_onnx_read(node, name, NB_ONNX_STRING);
    nb_label label = {""};
    if (!attribute)
        nb_label_append(&label, "%s", otherwise);
    else if (attribute->text.len >= sizeof label.text)
        NB_ONNX_UNSUPPORTED(node, "the attribute \"%s\" is too long", name);
    else if (attribute->text.len)
        memcpy(label.text, attribute->text.data, attribute->text.len);
    return label;
}

nb_type nb_onnx_type_attribute(nb_onnx_node *node, const char *name, nb_type otherwise) {
    int64_t code = nb_onnx_int(node, name, 0);
    if (code)
        nb_onnx_check(node, nb_onnx_type(code, &otherwise));
    return otherwise;
}

const Nbonnx__Graph *nb_onnx_graph(nb_onnx_node *node, const char *name) {
    const Nbonnx__Attribute *attribute = nb_onnx_read(node, name, NB_ONNX_GRAPH);
    if (!attribute || !attribute->graph)
        NB_ONNX_INVALID(node, "the subgraph \"%s\" is missing", name);
    return attribute ? attribute->graph : NULL;
}

int nb_onnx_choice(nb_onnx_node *node, const char *name, const char *choices) {
    nb_label given = nb_onnx_string(node, name, "");
    if (!given.text[0])
        return 0;
    int index = 0;
    for (const char *choice = choices; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (strlen(given.text) == length && strncmp(given.text, choice, length) == 0)
            return index;
        choice += length + (choice[length] == '|');
    }
    NB_ONNX_UNSUPPORTED(node, "%s is \"%s\", but has to be one of %s", name, given.text, choices);
    return 0;
}

const int64_t *nb_onnx_ints(nb_onnx_node *node, const char *name, size_t *count) {
    const Nbonnx__Attribute *attribute = nb_onnx_read(node, name, NB_ONNX_INTS);
    *count = attribute ? attribute->n_integers : 0;
    return attribute ? attribute->integers : NULL;
}

static nb_dims as_dims(nb_onnx_node *node, const int64_t *values, size_t count, const char *what) {
    nb_dims dims = {0};
    if (count > NB_MAX_RANK)
        NB_ONNX_UNSUPPORTED(node, "%s has %zu entries, and the limit is %d", what, count,
                            NB_MAX_RANK);
    for (size_t i = 0; values && count <= NB_MAX_RANK && i < count; i++)
        dims.d[dims.rank++] = values[i];
    return dims;
}

nb_dims nb_onnx_dims(nb_onnx_node *node, const char *name) {
    size_t count = 0;
    const int64_t *values = nb_onnx_ints(node, name, &count);
    return as_dims(node, values, count, name);
}

int32_t nb_onnx_wrap_axis(nb_onnx_node *node, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int32_t)(axis < 0 ? axis + rank : axis);
    NB_ONNX_INVALID(node, "there is no axis %" PRId64 " in a tensor of rank %d", axis, rank);
    return 0;
}

int32_t nb_onnx_axis(nb_onnx_node *node, const char *name, int64_t otherwise, int rank) {
    return nb_onnx_wrap_axis(node, nb_onnx_int(node, name, otherwise), rank);
}

/* ---- Inputs ---- */

nb_tensor *nb_onnx_list_argument(nb_onnx_node *node, const char *attribute, int input) {
    if (!nb_onnx_attribute(node, attribute))
        return node->in[input];
    size_t count = 0;
    const int64_t *values = nb_onnx_ints(node, attribute, &count);
    return nb_network_add_constant(node->network, NB_INT64, NB_DIMS((int64_t)count), values);
}

const void *nb_onnx_constant(nb_onnx_node *node, nb_tensor *tensor, const char *what, nb_type type,
                             size_t *count) {
    *count = 0;
    if (!tensor)
        return NB_ONNX_INVALID(node, "%s is missing", what);
    if (!nb_tensor_is_constant(tensor)) {
        nb_onnx_check(node, NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_NEEDS_FROZEN_INPUT,
                                         "%s has to be known when the model is imported, but "
                                         "depends on an input; freeze that input, or fix its shape",
                                         what));
        return NULL;
    }
    int64_t volume = nb_dims_volume(nb_tensor_shape(tensor));
    if (volume > 1 << 24)
        return NB_ONNX_INVALID(node, "%s has too many elements", what);
    for (int i = 0; i < node->input_count; i++)
        if (node->values[i].tensor == tensor)
            node->use_counts[i] = SIZE_MAX;
    tensor = nb_tensor_type(tensor) == type ? tensor : nb_onnx_cast(node, tensor, type);
    void *values = tensor ? nb_onnx_scratch(node, (size_t)volume, nb_type_size(type)) : NULL;
    if (!values || !nb_onnx_check(node, nb_tensor_get_values(tensor, values,
                                                             nb_type_bytes(type, (size_t)volume))))
        return NULL;
    *count = (size_t)volume;
    return values;
}

nb_dims nb_onnx_constant_dims(nb_onnx_node *node, nb_tensor *tensor, const char *what) {
    size_t count = 0;
    const int64_t *values = tensor ? nb_onnx_constant(node, tensor, what, NB_INT64, &count) : NULL;
    return as_dims(node, values, count, what);
}

double nb_onnx_constant_number(nb_onnx_node *node, nb_tensor *tensor, const char *what) {
    size_t count = 0;
    const double *values = nb_onnx_constant(node, tensor, what, NB_FLOAT64, &count);
    if (values && count == 1)
        return values[0];
    NB_ONNX_INVALID(node, "%s has %zu elements, but needs one", what, count);
    return 0;
}

bool nb_onnx_check_rank(nb_onnx_node *node, nb_tensor *tensor, const char *what, int least,
                        int most) {
    int rank = nb_onnx_rank(tensor);
    if (!tensor)
        NB_ONNX_INVALID(node, "%s is missing", what);
    else if (rank < least || rank > most)
        NB_ONNX_INVALID(node, "%s is %s, but needs a rank %s %d", what,
                        nb_dims_label(nb_tensor_shape(tensor)).text,
                        least == most  ? "of"
                        : rank < least ? "of at least"
                                       : "of at most",
                        rank < least ? least : most);
    return rank >= least && rank <= most;
}

void nb_onnx_check_shape(nb_onnx_node *node, nb_tensor *tensor, const char *what,
                         nb_tensor *shape) {
    int rank = (int)nb_tensor_shape(shape).d[0];
    if (!shape || !nb_onnx_check_rank(node, tensor, what, rank, rank))
        return;
    nb_label message = {""};
    nb_label_append(&message, "%s has the wrong shape; its extent and the one needed are", what);
    nb_network_add_assertion(node->network, nb_network_add_shape(node->network, tensor), shape,
                             message.text);
}
