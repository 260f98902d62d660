#include "onnx_import/operators.h"
#include <inttypes.h>
#include <string.h>

#define FAMILIES(X)                                                                                \
    X(elementwise)                                                                                 \
    X(reductions)                                                                                  \
    X(matrices)                                                                                    \
    X(grouped_matmul)                                                                              \
    X(causal_convolution)                                                                          \
    X(linear_attention)                                                                            \
    X(packing)                                                                                     \
    X(gguf)                                                                                        \
    X(flex_attention)                                                                              \
    X(determinant)                                                                                 \
    X(windows)                                                                                     \
    X(normalizations)                                                                              \
    X(selection)                                                                                   \
    X(sources)                                                                                     \
    X(shapes)                                                                                      \
    X(control)                                                                                     \
    X(random)                                                                                      \
    X(sampling)                                                                                    \
    X(signals)                                                                                     \
    X(loop)                                                                                        \
    X(lists)                                                                                       \
    X(recurrent)                                                                                   \
    X(images)                                                                                      \
    X(quantization)                                                                                \
    X(narrow_weights)                                                                              \
    X(losses)                                                                                      \
    X(decoders)                                                                                    \
    X(attention)                                                                                   \
    X(fused)                                                                                       \
    X(qlinear)                                                                                     \
    X(retired)                                                                                     \
    X(ml_features)                                                                                 \
    X(ml_models)                                                                                   \
    X(ml_trees)                                                                                    \
    X(fused_integers)                                                                              \
    X(indexing)

#define DECLARE(name) extern const nb_onnx_family nb_onnx_##name;
#define LIST(name) &nb_onnx_##name,
FAMILIES(DECLARE)
static const nb_onnx_family *const families[] = {FAMILIES(LIST)};

const nb_onnx_operator *nb_onnx_operator_at(size_t index) {
    for (size_t i = 0; i < NB_COUNT(families); index -= families[i++]->count)
        if (index < families[i]->count)
            return &families[i]->rows[index];
    return NULL;
}

static bool same_text(const char *a, const char *b) {
    return strcmp(nb_onnx_text(a), nb_onnx_text(b)) == 0;
}

nb_label nb_onnx_operator_name(const Nbonnx__Node *node) {
    const char *domain = nb_onnx_domain(node->domain);
    nb_label name = {""};
    nb_label_append(&name, "%s%s%s", domain, domain[0] ? "." : "", nb_onnx_text(node->op_type));
    return name;
}

static const nb_onnx_operator *row_named(const char *name) {
    for (size_t i = 0; i < NB_COUNT(families); i++)
        for (size_t k = 0; k < families[i]->count; k++)
            if (strcmp(families[i]->rows[k].name, name) == 0)
                return &families[i]->rows[k];
    return NULL;
}

/* TensorRT ignores the domain of a plugin's node, so exporters write any, or none. */
const nb_onnx_operator *nb_onnx_find_operator(const Nbonnx__Node *node) {
    bool stands_in = same_text(node->op_type, "EfficientNMS_TRT");
    const nb_onnx_operator *row =
        row_named(stands_in ? node->op_type : nb_onnx_operator_name(node).text);
    return (!row || stands_in) && nb_onnx_plugin_name(node).text[0] ? &nb_onnx_plugin : row;
}

/* An operator is read from its row's first opset up to its domain's latest. */
static const struct {
    const char *name;
    int latest;
} domains[] = {{"", NB_ONNX_LATEST_OPSET}, {"ai.onnx.ml", 5}, {"ai.onnx.preview", 1}};

static int64_t version_in(Nbonnx__Opset *const *opsets, size_t count, const char *domain) {
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (same_text(nb_onnx_domain(opsets[i]->domain), domain))
            version = nb_larger(version, opsets[i]->version);
    return version;
}

nb_status nb_onnx_find_opset(const nb_onnx_scope *scope, const Nbonnx__Node *node, int *opset) {
    const Nbonnx__Model *model = scope->import->model.proto;
    const Nbonnx__Function *function = scope->function;
    const char *domain = nb_onnx_domain(node->domain);
    int64_t version = function ? version_in(function->opsets, function->n_opsets, domain) : 0;
    if (!version)
        version = version_in(model->opsets, model->n_opsets, domain);
    if (!version && !domain[0])
        return NB_DAMAGED("the model names no opset; the file may be truncated");
    for (size_t i = 0; i < NB_COUNT(domains); i++)
        if (version > domains[i].latest && same_text(domain, domains[i].name) &&
            (!domain[0] || nb_onnx_find_operator(node) != &nb_onnx_plugin))
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "the model has %s%sopset %" PRId64 ", and the latest that is supported "
                           "is %d; export it with that or an earlier one",
                           domain, domain[0] ? " " : "", version, domains[i].latest);
    *opset = (int)nb_smaller(nb_larger(version, 1), INT32_MAX);
    return NB_OK;
}

/* ---- Listing what is unsupported ---- */

static bool is_supported(const nb_onnx_model *model, const Nbonnx__Node *node) {
    return nb_onnx_find_function(model, node) || nb_onnx_find_operator(node);
}

static void list_unsupported(const nb_onnx_model *model, Nbonnx__Node *const *nodes, size_t count,
                             nb_text *list) {
    for (size_t i = 0; i < count && list->length < NB_MESSAGE_SIZE; i++) {
        const Nbonnx__Node *node = nodes[i];
        nb_label entry = {""};
        nb_label_append(&entry, " %.200s (node", nb_onnx_operator_name(node).text);
        if (!is_supported(model, node) && !strstr(nb_text_string(list), entry.text))
            nb_text_append(list, "%s%s \"%.120s\")", list->length ? "," : "", entry.text,
                           nb_onnx_node_name(node));
        for (size_t k = 0; k < node->n_attributes; k++) {
            const Nbonnx__Graph *graph = node->attributes[k]->graph;
            if (graph)
                list_unsupported(model, graph->nodes, graph->n_nodes, list);
        }
    }
}

/* What to do about the listed operators, where an exporter can leave them out. */
static void advise(nb_text *list) {
    if (strstr(nb_text_string(list), " ai.onnx.ml.ZipMap ("))
        nb_text_append(
            list, "; ZipMap only turns a tensor of scores into maps, so export without "
                  "it: give skl2onnx options={\"zipmap\": False}, or onnxmltools zipmap=False");
    if (strstr(nb_text_string(list), " com.microsoft.nchwc."))
        nb_text_append(list,
                       "; those of com.microsoft.nchwc are laid out for one processor, so have "
                       "ONNX Runtime save the model at the level ORT_ENABLE_EXTENDED");
}

nb_status nb_onnx_check_operators(const nb_onnx_model *model, Nbonnx__Node *const *nodes,
                                  size_t count) {
    size_t supported = 0;
    while (supported < count && is_supported(model, nodes[supported]))
        supported++;
    if (supported == count)
        return NB_OK;
    const Nbonnx__Model *proto = model->proto;
    nb_text list = {0};
    list_unsupported(model, proto->graph->nodes, proto->graph->n_nodes, &list);
    for (size_t i = 0; i < proto->n_functions; i++)
        list_unsupported(model, proto->functions[i]->nodes, proto->functions[i]->n_nodes, &list);
    advise(&list);
    nb_status status = list.failed
                           ? NB_ERROR_OUT_OF_MEMORY
                           : NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_MISSING_OPERATOR,
                                          "unsupported operators:%s", nb_text_string(&list));
    nb_text_release(&list);
    return status;
}
