/* Names and what they stand for. */
#include "onnx_import/import.h"
#include <string.h>

typedef struct {
    const char *name;
    nb_onnx_value value;
    const nb_onnx_tensor *dense; /* an initializer has one of these two in place of a value */
    const Nbonnx__SparseTensor *sparse;
} binding;

typedef struct {
    const void *message;
    nb_tensor *tensor;
} made_constant;

static bool has_name(const void *item, const void *name) {
    return strcmp(((const binding *)item)->name, name) == 0;
}

static binding *find(const nb_onnx_scope *scope, const char *name) {
    return nb_table_find(&scope->names, nb_hash_string(name), has_name, name);
}

bool nb_onnx_is_defined(const nb_onnx_scope *scope, const char *name) {
    return find(scope, name) != NULL;
}

nb_dims nb_onnx_known_shape(const nb_onnx_scope *scope, const char *name) {
    const binding *found = find(scope, name);
    nb_type type = NB_TYPE_NONE;
    nb_dims shape = {0};
    size_t size = 0;
    if (found && found->dense &&
        nb_onnx_tensor_measure(found->dense, &type, &shape, &size) == NB_OK)
        return shape;
    return found && found->value.tensor && !found->value.has_all_axes
               ? nb_tensor_shape(found->value.tensor)
               : (nb_dims){.rank = -1};
}

void nb_onnx_scope_release(nb_onnx_scope *scope) {
    nb_table_release(&scope->names);
}

void *nb_onnx_allocate(nb_onnx_import *import, size_t count, size_t size) {
    return nb_bump_allocate(&import->model.heap, (count ? count : 1) * size);
}

static nb_status bind(nb_onnx_scope *scope, binding fresh) {
    if (find(scope, fresh.name))
        return NB_DAMAGED("the tensor \"%s\" is defined twice", fresh.name);
    binding *kept = nb_onnx_allocate(scope->import, 1, sizeof *kept);
    if (!kept || !nb_table_insert(&scope->names, nb_hash_string(fresh.name), kept))
        return NB_ERROR_OUT_OF_MEMORY;
    *kept = fresh;
    return NB_OK;
}

nb_status nb_onnx_define(nb_onnx_scope *scope, const char *name, nb_onnx_value value) {
    if (value.tensor && scope->import->depth == 0)
        NB_TRY(nb_tensor_add_name(value.tensor, name));
    return bind(scope, (binding){.name = name, .value = value});
}

nb_status nb_onnx_define_weights(nb_onnx_scope *scope, const Nbonnx__Graph *graph) {
    for (size_t i = 0; i < graph->n_initializers; i++) {
        const nb_onnx_tensor *tensor = graph->initializers[i];
        const char *name = nb_onnx_text(tensor->name);
        nb_type type = NB_TYPE_NONE;
        nb_dims shape;
        size_t size = 0;
        /* Damage is refused anywhere; what is only unsupported, where it is used. */
        if (nb_onnx_tensor_measure(tensor, &type, &shape, &size) == NB_ERROR_INVALID_FILE)
            return NB_DAMAGED("tensor \"%s\": %s", name, nb_last_error());
        if (!find(scope, name))
            NB_TRY(bind(scope, (binding){.name = name, .dense = tensor}));
    }
    for (size_t i = 0; i < graph->n_sparse_initializers; i++) {
        const Nbonnx__SparseTensor *sparse = graph->sparse_initializers[i];
        const char *name = nb_onnx_text(sparse->values ? sparse->values->name : NULL);
        if (!find(scope, name))
            NB_TRY(bind(scope, (binding){.name = name, .sparse = sparse}));
    }
    return NB_OK;
}

static bool is_made_of(const void *item, const void *message) {
    return ((const made_constant *)item)->message == message;
}

/* A loop's body is imported many times, and its weights once. */
static nb_status constant_for(nb_onnx_import *import, const binding *weight, nb_tensor **tensor) {
    const void *message = weight->dense ? (const void *)weight->dense : weight->sparse;
    uint64_t hash = nb_hash_mix(0, (uintptr_t)message);
    made_constant *made = nb_table_find(&import->weights, hash, is_made_of, message);
    if (!made) {
        nb_network *network = import->network;
        NB_TRY(nb_network_name_next_layers(network, weight->name));
        nb_tensor *constant =
            weight->dense ? nb_onnx_add_tensor(network, &import->model, weight->dense)
                          : nb_onnx_add_sparse_tensor(network, &import->model, weight->sparse);
        NB_TRY(nb_network_status(network));
        NB_TRY(nb_tensor_add_name(constant, weight->name));
        made = nb_onnx_allocate(import, 1, sizeof *made);
        if (!made || !nb_table_insert(&import->weights, hash, made))
            return NB_ERROR_OUT_OF_MEMORY;
        *made = (made_constant){message, constant};
    }
    *tensor = made->tensor;
    return NB_OK;
}

nb_status nb_onnx_look_up(const nb_onnx_scope *scope, const char *name, nb_onnx_value *value) {
    for (; scope; scope = scope->outer) {
        const binding *found = find(scope, name);
        if (!found)
            continue;
        *value = found->value;
        return found->dense || found->sparse ? constant_for(scope->import, found, &value->tensor)
                                             : NB_OK;
    }
    return NB_DAMAGED("no input, initializer or node gives the tensor \"%s\"", name);
}
