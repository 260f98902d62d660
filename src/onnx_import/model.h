/* An unpacked ONNX model, and the bytes of its tensors. */
#ifndef NB_ONNX_IMPORT_MODEL_H
#define NB_ONNX_IMPORT_MODEL_H

#include "arrays/onnx_tensor.h"
#include "base/blob.h"
#include "base/table.h"
#include "netbuild/layers.h"
#include "netbuild/network.h"
#include "netbuild/onnx.h"
#include "netbuild/plugin.h"
#include "onnx_model.pb-c.h"
#include <string.h>

#define NB_DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

typedef struct nb_onnx_file {
    const char *location;
    nb_blob *blob;
} nb_onnx_file;

/* Empty when zeroed. */
typedef struct nb_onnx_model {
    Nbonnx__Model *proto;
    nb_bump heap;

    /* Large fields are blobs, found by their address, so that weights can outlive the model. */
    NB_VECTOR(nb_blob *) blobs;
    nb_table blob_index;
    bool ran_out_of_memory;
    nb_bytes packed; /* while it is being unpacked */
    bool spills;     /* it came from a spill file, so its weights go to such files too */

    nb_table functions;        /* see functions.c */
    const char *path, *folder; /* either may be NULL */
    NB_VECTOR(nb_onnx_file) files;
    bool maps_data; /* those files are mapped, not copied */
} nb_onnx_model;

/* `data` is not needed afterwards. Release the model whether this fails or not. */
nb_status nb_onnx_model_unpack(nb_onnx_model *model, const void *data, size_t size);
void nb_onnx_model_release(nb_onnx_model *model);

/* The refusals of a model that is past a limit. */
nb_status nb_onnx_nested_too_deeply(void);
nb_status nb_onnx_too_many_nodes(void);

/* Readies nb_onnx_find_function. */
nb_status nb_onnx_index_functions(nb_onnx_model *model);

/* The function of the model that a node calls, or NULL. */
const Nbonnx__Function *nb_onnx_find_function(const nb_onnx_model *model, const Nbonnx__Node *node);

/* Refuses calls that would expand past a limit, without expanding them. */
nb_status nb_onnx_check_expansion(nb_onnx_model *model);

/* The blob that starts at `data`, if the model's field there is one; else NULL. */
nb_blob *nb_onnx_model_blob(const nb_onnx_model *model, const void *data);

/* A reference to the `size` bytes that an external tensor names. They may be misaligned. */
nb_status nb_onnx_external_data(nb_onnx_model *model, const nb_onnx_tensor *tensor, size_t size,
                                nb_blob **blob);

/* These add a constant. A failure sticks to the network, with the tensor's name. */
nb_tensor *nb_onnx_add_tensor(nb_network *network, nb_onnx_model *model,
                              const nb_onnx_tensor *tensor);
nb_tensor *nb_onnx_add_sparse_tensor(nb_network *network, nb_onnx_model *model,
                                     const Nbonnx__SparseTensor *sparse);

/* ONNX's own domain has two names. */
static inline const char *nb_onnx_domain(const char *domain) {
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

/* An absent string is NULL. */
static inline const char *nb_onnx_text(const char *text) {
    return text ? text : "";
}

#endif
