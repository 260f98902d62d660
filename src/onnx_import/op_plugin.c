/* Operators that a registered plugin serves. Attributes become parameters. */
#include "arrays/onnx_tensor.h"
#include "base/plugins.h"
#include "onnx_import/node.h"
#include <stdlib.h>

static nb_parameter vector_of(nb_type type, const void *values, size_t count) {
    return (nb_parameter){.type = type, .shape = NB_DIMS((int64_t)count), .values = values};
}

/* Each string is followed by a zero byte. */
static nb_parameter from_strings(nb_onnx_node *node, const Nbonnx__Attribute *attribute) {
    size_t size = 0;
    for (size_t i = 0; i < attribute->n_texts; i++)
        size += attribute->texts[i].len + 1;
    char *all = nb_onnx_scratch(node, size + 1, 1), *next = all;
    for (size_t i = 0; all && i < attribute->n_texts; next += attribute->texts[i++].len + 1)
        if (attribute->texts[i].len)
            memcpy(next, attribute->texts[i].data, attribute->texts[i].len);
    return vector_of(NB_UINT8, all, size);
}

static nb_parameter from_tensor(nb_onnx_node *node, const nb_onnx_tensor *message) {
    nb_tensor *tensor = nb_onnx_add_tensor(node->network, &node->scope->import->model, message);
    nb_parameter parameter = {.type = nb_tensor_type(tensor), .shape = nb_tensor_shape(tensor)};
    size_t count = 0;
    parameter.values = nb_onnx_constant(node, tensor, "an attribute", parameter.type, &count);
    return parameter;
}

static nb_parameter from_attribute(nb_onnx_node *node, const Nbonnx__Attribute *attribute) {
    switch (attribute->kind) {
    case NB_ONNX_FLOAT: return (nb_parameter){.type = NB_FLOAT32, .values = &attribute->real};
    case NB_ONNX_INT: return (nb_parameter){.type = NB_INT64, .values = &attribute->integer};
    case NB_ONNX_STRING: return vector_of(NB_UINT8, attribute->text.data, attribute->text.len);
    case NB_ONNX_FLOATS: return vector_of(NB_FLOAT32, attribute->reals, attribute->n_reals);
    case NB_ONNX_INTS: return vector_of(NB_INT64, attribute->integers, attribute->n_integers);
    case NB_ONNX_STRINGS: return from_strings(node, attribute);
    default:
        if (attribute->kind == NB_ONNX_TENSOR && attribute->tensor)
            return from_tensor(node, attribute->tensor);
        NB_ONNX_UNSUPPORTED(node, "a plugin cannot take the kind of attribute that \"%s\" is",
                            nb_onnx_text(attribute->name));
        return (nb_parameter){0};
    }
}

/* ---- Which plugin ---- */

static bool is_served_by_domain(const Nbonnx__Node *node) {
    return nb_onnx_domain(node->domain)[0] &&
           nb_find_plugin(nb_onnx_operator_name(node).text, INT32_MAX);
}

nb_label nb_onnx_plugin_name(const Nbonnx__Node *node) {
    if (is_served_by_domain(node))
        return nb_onnx_operator_name(node);
    nb_label name = {""};
    for (size_t i = 0; i < node->n_attributes; i++) {
        ProtobufCBinaryData text = node->attributes[i]->text;
        if (text.len && strcmp(nb_onnx_text(node->attributes[i]->name), "plugin_namespace") == 0)
            nb_label_append(&name, "%.*s.", (int)nb_smaller((int64_t)text.len, sizeof name.text),
                            (const char *)text.data);
    }
    nb_label_append(&name, "%s", nb_onnx_text(node->op_type));
    return nb_find_plugin(name.text, INT32_MAX) ? name : (nb_label){""};
}

/* Where no domain's opset applies, the node names the very version, as for TensorRT. */
static int32_t stated_version(nb_onnx_node *node, const char *name) {
    nb_label text = nb_onnx_string(node, "plugin_version", "1");
    char *end = NULL;
    long version = strtol(text.text, &end, 10);
    const nb_plugin *found = !*end && version > 0 && version <= INT32_MAX
                                 ? nb_find_plugin(name, (int32_t)version)
                                 : NULL;
    if (found && found->version == version)
        return found->version;
    NB_ONNX_UNSUPPORTED(node,
                        "its plugin_version is \"%s\", and plugin \"%s\" is not registered in that "
                        "version; register it, or set the attribute to a version that is",
                        text.text, name);
    return 0;
}

static nb_tensor *call_plugin(nb_onnx_node *node) {
    nb_label plugin = nb_onnx_plugin_name(node->proto);
    bool has_opset = is_served_by_domain(node->proto);
    if (!has_opset)
        nb_onnx_read(node, "plugin_namespace", NB_ONNX_STRING);
    nb_tensor *outputs[NB_MAX_PLUGIN_TENSORS] = {0};
    nb_parameter *parameters =
        nb_onnx_scratch(node, node->proto->n_attributes + 1, sizeof *parameters);
    nb_plugin_options options = {.version =
                                     has_opset ? node->opset : stated_version(node, plugin.text),
                                 .parameters.items = parameters,
                                 .output_count = node->output_count,
                                 .outputs = outputs};
    for (size_t i = 0; parameters && i < node->proto->n_attributes; i++) {
        const char *name = nb_onnx_text(node->proto->attributes[i]->name);
        const Nbonnx__Attribute *attribute = nb_onnx_attribute(node, name);
        if (!attribute) /* a function's, which its caller left out */
            continue;
        if (!has_opset &&
            (strcmp(name, "plugin_version") == 0 || strcmp(name, "plugin_namespace") == 0))
            continue;
        parameters[options.parameters.count] = from_attribute(node, attribute);
        parameters[options.parameters.count++].name = name;
        if (nb_onnx_ok(node))
            nb_onnx_read(node, name, (nb_onnx_kind)attribute->kind);
    }
    int count = node->input_count;
    while (count > 0 && !node->in[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        if (!node->in[i])
            return NB_ONNX_UNSUPPORTED(node, "only the last inputs of a plugin may be absent");
    nb_network_add_plugin(node->network, plugin.text, node->in, count, &options);
    for (int i = 1; outputs[0] && i < node->output_count; i++)
        node->out[i].tensor = outputs[i];
    return outputs[0];
}

const nb_onnx_operator nb_onnx_plugin = {"plugin", 1, 0, NB_ONNX_ANY_NUMBER, .parse = call_plugin};
