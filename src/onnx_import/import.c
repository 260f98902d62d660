/* The importer's public functions. */
#include "base/file.h"
#include "base/text.h"
#include "netbuild/metadata.h"
#include "onnx_import/operators.h"
#include <string.h>

/* A name that an input or an earlier output has gets a number: ports' names are unique. */
static nb_status mark_output(nb_network *network, nb_tensor *tensor, const char *name) {
    nb_status status = nb_network_mark_output(network, tensor, name);
    if (status != NB_ERROR_INVALID_ARGUMENT || !name[0])
        return status;
    nb_label numbered = {""};
    nb_label_append(&numbered, "%.200s.output_%d", name, nb_network_output_count(network));
    return nb_network_mark_output(network, tensor, numbered.text);
}

static nb_status import_graph(nb_onnx_scope *scope, const nb_onnx_options *options) {
    const Nbonnx__Graph *graph = scope->import->model.proto->graph;
    scope->graph = graph;
    NB_TRY(nb_onnx_check_operators(&scope->import->model, graph->nodes, graph->n_nodes));
    NB_TRY(nb_onnx_check_expansion(&scope->import->model));
    if (options->outputs && options->output_count != graph->n_outputs)
        return NB_INVALID("the options have room for %zu outputs, but the model has %zu",
                          options->output_count, graph->n_outputs);
    NB_TRY(nb_onnx_define_weights(scope, graph));
    NB_TRY(nb_onnx_define_inputs(scope, options));
    NB_TRY(nb_onnx_import_nodes(scope, graph->nodes, graph->n_nodes));
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const char *name = nb_onnx_text(graph->outputs[i]->name);
        nb_onnx_value value = {0};
        NB_TRY(nb_onnx_look_up(scope, name, &value));
        if (!value.tensor)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "output \"%s\" is a sequence or an optional; only tensors are supported",
                           name);
        if (options->outputs)
            options->outputs[i] = value.tensor;
        else
            NB_TRY(mark_output(scope->import->network, value.tensor, name));
    }
    return NB_OK;
}

/* NULL if memory has run out. */
static const char *terminated(nb_onnx_model *model, ProtobufCBinaryData bytes) {
    char *text = nb_bump_allocate(&model->heap, bytes.len + 1);
    return text && bytes.len ? memcpy(text, bytes.data, bytes.len) : text;
}

/* No result depends on it, so an entry that an engine cannot hold does not stop the import. */
static nb_status import_metadata(nb_onnx_model *model, nb_network *network) {
    for (size_t i = 0; i < model->proto->n_metadata; i++) {
        const Nbonnx__Property *entry = model->proto->metadata[i];
        const char *key = terminated(model, entry->key), *value = terminated(model, entry->value);
        if (!key || !value)
            return NB_ERROR_OUT_OF_MEMORY;
        if (key[0] && strlen(key) == entry->key.len && strlen(value) == entry->value.len)
            NB_TRY(nb_network_set_metadata(network, key, value));
        else
            nb_log(NB_LOG_WARNING, "the model's metadata \"%.200s\" is left out, since %s", key,
                   entry->key.len ? "it holds a zero byte" : "its key is empty");
    }
    return NB_OK;
}

static nb_status locate(nb_onnx_model *model, const char *path, const char *folder) {
    const char *slash = path ? strrchr(path, '/') : NULL;
    model->path = folder ? NULL : path;
    model->folder = folder || !path ? folder : ".";
    if (folder || !slash)
        return NB_OK;
    char *copy = nb_bump_copy_string(&model->heap, path);
    if (!copy)
        return NB_ERROR_OUT_OF_MEMORY;
    copy[slash == path ? 1 : slash - path] = '\0';
    model->folder = copy;
    return NB_OK;
}

static nb_status check_options(const nb_onnx_options *options) {
    if ((options->sample_count && !options->samples) ||
        (options->dimension_count && !options->dimensions) ||
        (options->binding_count && !options->bindings) ||
        (options->output_count && !options->outputs) || (options->range_count && !options->ranges))
        return NB_INVALID("the options count samples, dimensions, bindings, outputs or ranges, but "
                          "their list is NULL");
    return NB_CHECK_RESERVED(options);
}

/* Unpacks the file at `path`, or else `bytes`. */
static nb_status unpack(nb_onnx_model *model, const char *path, nb_bytes bytes) {
    nb_blob *file = NULL;
    if (path)
        NB_TRY(nb_file_read(path, NB_KEEP_SPILLED, &file));
    nb_status status =
        nb_onnx_model_unpack(model, file ? file->data : bytes.data, file ? file->size : bytes.size);
    nb_blob_release(file);
    if (status != NB_OK && path)
        nb_prefix_error("%s", path);
    return status;
}

static nb_status import_model(nb_network *network, const char *path, nb_bytes bytes,
                              const nb_onnx_options *options) {
    static const nb_onnx_options usual;
    options = options ? options : &usual;
    NB_TRY(nb_network_status(network));
    NB_TRY(check_options(options));
    nb_onnx_import import = {.network = network};
    nb_onnx_scope scope = {.import = &import};
    nb_status status = unpack(&import.model, path, bytes);
    if (status == NB_OK) {
        import.model.maps_data = options->map_external_data;
        status = locate(&import.model, path, options->data_folder);
        status = status == NB_OK ? import_graph(&scope, options) : status;
        status = status == NB_OK ? import_metadata(&import.model, network) : status;
        if (status != NB_OK && path)
            nb_prefix_error("%s", path);
    }
    nb_network_set_error(network, status, nb_last_error());
    nb_network_name_next_layers(network, NULL);
    nb_onnx_scope_release(&scope);
    nb_table_release(&import.weights);
    nb_table_release(&import.seeded_nodes);
    nb_onnx_model_release(&import.model);
    return status;
}

nb_status nb_network_import_onnx(nb_network *network, const char *path,
                                 const nb_onnx_options *options) {
    NB_REQUIRE(network);
    NB_REQUIRE(path);
    return import_model(network, path, (nb_bytes){0}, options);
}

nb_status nb_network_import_onnx_memory(nb_network *network, const void *data, size_t size,
                                        const nb_onnx_options *options) {
    NB_REQUIRE(network);
    NB_REQUIRE(data);
    return import_model(network, NULL, (nb_bytes){data, size}, options);
}

/* ---- Listing inputs ---- */

/* Counts the bytes of `*name`. Given `space`, also moves the name there. */
static void pack_name(const char **name, char *space, size_t *used) {
    size_t size = *name ? strlen(*name) + 1 : 0;
    if (size && space)
        *name = memcpy(space + *used, *name, size);
    *used += size;
}

static size_t pack_names(nb_onnx_input *inputs, size_t count, char *space) {
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        pack_name(&inputs[i].name, space, &used);
        for (int axis = 0; axis < NB_MAX_RANK; axis++)
            pack_name(&inputs[i].axis_names[axis], space, &used);
    }
    return used;
}

static nb_status list_inputs(nb_onnx_scope *scope, nb_onnx_input **inputs, size_t *count) {
    const Nbonnx__Graph *graph = scope->import->model.proto->graph;
    nb_onnx_input *found = NULL;
    size_t total = 0;
    NB_TRY(nb_onnx_define_weights(scope, graph));
    NB_TRY(nb_onnx_describe_inputs(scope, &found, &total));
    *inputs = nb_allocate(1, total * sizeof *found + pack_names(found, total, NULL));
    if (!*inputs)
        return NB_ERROR_OUT_OF_MEMORY;
    memcpy(*inputs, found, total * sizeof *found);
    pack_names(*inputs, total, (char *)(*inputs + total));
    *count = total;
    return NB_OK;
}

nb_status nb_onnx_list_inputs(const char *path, nb_onnx_input **inputs, size_t *count) {
    NB_REQUIRE(path);
    NB_REQUIRE(inputs);
    NB_REQUIRE(count);
    *inputs = NULL;
    *count = 0;
    nb_onnx_import import = {0};
    nb_onnx_scope scope = {.import = &import};
    nb_status status = unpack(&import.model, path, (nb_bytes){0});
    if (status == NB_OK) {
        status = list_inputs(&scope, inputs, count);
        if (status != NB_OK)
            nb_prefix_error("%s", path);
    }
    nb_onnx_scope_release(&scope);
    nb_onnx_model_release(&import.model);
    return status;
}
