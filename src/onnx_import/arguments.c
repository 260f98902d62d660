/* Reading a node's attributes and constant inputs. */
#include "onnx_import/node.h"
#include <inttypes.h>

/* ONNX's numbers for the kinds of attribute. Old models leave the kind out. */
enum { UNSTATED = 0, FLOAT = 1, INT = 2, STRING = 3, GRAPH = 5, INTS = 7 };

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
    if (status != NB_OK)
        nb_onnx_fail(node, status, "%s", nb_last_error());
    return status == NB_OK && nb_onnx_ok(node);
}

void *nb_onnx_scratch(nb_onnx_node *node, size_t count, size_t size) {
    void *memory = nb_onnx_allocate(node->scope->import, count, size);
    nb_onnx_check(node, memory ? NB_OK : NB_ERROR_OUT_OF_MEMORY);
    return memory;
}

/* ---- Attributes ---- */

static const Nbonnx__Attribute *named(Nbonnx__Attribute *const *all, size_t count,
                                      const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(nb_onnx_text(all[i]->name), name) == 0)
            return all[i];
    return NULL;
}

const Nbonnx__Attribute *nb_onnx_attribute(const nb_onnx_node *node, const char *name) {
    const Nbonnx__Attribute *own = named(node->proto->attributes, node->proto->n_attributes, name);
    const Nbonnx__Function *function = node->scope->function;
    if (!own || !function || !nb_onnx_text(own->reference)[0])
        return own;
    const Nbonnx__Attribute *given = nb_onnx_attribute(node->scope->call, own->reference);
    return given ? given : named(function->defaults, function->n_defaults, own->reference);
}

bool nb_onnx_require(nb_onnx_node *node, const char *name) {
    return nb_onnx_attribute(node, name) ||
           NB_ONNX_INVALID(node, "the attribute \"%s\" is missing", name);
}

static const Nbonnx__Attribute *of_kind(nb_onnx_node *node, const char *name, int kind,
                                        const char *what) {
    const Nbonnx__Attribute *attribute = nb_onnx_attribute(node, name);
    if (!attribute || attribute->kind == kind || attribute->kind == UNSTATED)
        return attribute;
    NB_ONNX_INVALID(node, "the attribute \"%s\" has to be %s", name, what);
    return NULL;
}

int64_t nb_onnx_int(nb_onnx_node *node, const char *name, int64_t otherwise) {
    const Nbonnx__Attribute *attribute = of_kind(node, name, INT, "an integer");
    return attribute ? attribute->integer : otherwise;
}

double nb_onnx_float(nb_onnx_node *node, const char *name, double otherwise) {
    const Nbonnx__Attribute *attribute = of_kind(node, name, FLOAT, "a float");
    return attribute ? attribute->real : otherwise;
}

nb_label nb_onnx_string(nb_onnx_node *node, const char *name, const char *otherwise) {
    const Nbonnx__Attribute *attribute = of_kind(node, name, STRING, "a string");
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
    const Nbonnx__Attribute *attribute = of_kind(node, name, GRAPH, "a graph");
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
    const Nbonnx__Attribute *attribute = of_kind(node, name, INTS, "a list of integers");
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
    if (!nb_tensor_is_constant(tensor))
        return NB_ONNX_UNSUPPORTED(node,
                                   "%s has to be known when the model is imported, but depends on "
                                   "an input; freeze that input, or fix its shape",
                                   what);
    int64_t volume = nb_dims_volume(nb_tensor_shape(tensor));
    if (volume > 1 << 24)
        return NB_ONNX_INVALID(node, "%s has too many elements", what);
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
