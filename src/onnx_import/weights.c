/* Stored tensors as constants. Large ones are lent to the network rather than copied. */
#include "base/ceilings.h"
#include "base/mapping.h"
#include "base/spill.h"
#include "base/text.h"
#include "base/types.h"
#include "onnx_import/model.h"

typedef struct {
    nb_type type;
    nb_dims shape;
    nb_blob *blob;
} weights;

static nb_status load_external(nb_onnx_model *model, const nb_onnx_tensor *tensor, size_t size,
                               weights *loaded) {
    NB_TRY(nb_onnx_external_data(model, tensor, size, &loaded->blob));
    nb_blob *stored = loaded->blob;
    if (loaded->type != NB_BOOL && (uintptr_t)stored->data % nb_type_size(loaded->type) == 0)
        return NB_OK;
    bool spills = nb_is_mapped(stored->data);
    loaded->blob = nb_blob_copy(stored->data, size);
    nb_evict(stored->data, size);
    nb_blob_release(stored);
    if (!loaded->blob)
        return NB_ERROR_OUT_OF_MEMORY;
    uint8_t *bytes = loaded->blob->data;
    for (size_t i = 0; loaded->type == NB_BOOL && i < size; i++)
        bytes[i] = bytes[i] != 0;
    if (spills)
        loaded->blob = nb_spill(loaded->blob);
    return NB_OK;
}

/* Release the blob whether this fails or not. */
static nb_status load(nb_onnx_model *model, const nb_onnx_tensor *tensor, weights *loaded) {
    size_t size = 0;
    NB_TRY(nb_onnx_tensor_measure(tensor, &loaded->type, &loaded->shape, &size));
    if (nb_onnx_tensor_is_external(tensor))
        return load_external(model, tensor, size, loaded);
    if (loaded->type != NB_BOOL)
        loaded->blob = nb_blob_retain(nb_onnx_model_blob(model, tensor->raw_data.data));
    if (loaded->blob)
        return NB_OK;
    loaded->blob = nb_blob_create(size);
    return loaded->blob ? nb_onnx_tensor_decode(tensor, loaded->blob->data)
                        : NB_ERROR_OUT_OF_MEMORY;
}

static void release_blob(void *blob) {
    nb_blob_release(blob);
}

static nb_tensor *lend(nb_network *network, nb_status status, const char *name, weights loaded) {
    if (status == NB_OK)
        return nb_network_add_lent_constant(network, loaded.type, loaded.shape, loaded.blob->data,
                                            release_blob, loaded.blob);
    nb_blob_release(loaded.blob);
    nb_prefix_error("tensor \"%s\"", nb_onnx_text(name));
    nb_network_set_error(network, status, nb_last_error());
    return NULL;
}

nb_tensor *nb_onnx_add_tensor(nb_network *network, nb_onnx_model *model,
                              const nb_onnx_tensor *tensor) {
    weights loaded = {0};
    if (nb_network_status(network) != NB_OK)
        return NULL;
    nb_status status = load(model, tensor, &loaded);
    if (status == NB_OK && model->spills)
        loaded.blob = nb_spill(loaded.blob);
    return lend(network, status, tensor->name, loaded);
}

/* ---- Sparse tensors ---- */

/* An index is a row-major position, or a row of `rank` coordinates. Gives -1 if it is outside. */
static int64_t position_of(const weights *indices, int64_t row, nb_dims shape) {
    const int64_t *all = indices->blob->data;
    if (indices->shape.rank == 1)
        return all[row] < nb_dims_volume(shape) ? all[row] : -1;
    int64_t position = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t coordinate = all[row * shape.rank + axis];
        if (coordinate < 0 || coordinate >= shape.d[axis])
            return -1;
        position = position * shape.d[axis] + coordinate;
    }
    return position;
}

static nb_status densify(const weights *values, const weights *indices, weights *dense) {
    nb_dims rows = indices->shape;
    int64_t count = nb_dims_volume(values->shape), volume = nb_dims_volume(dense->shape);
    if (volume < 0 || volume > INT32_MAX)
        return NB_DAMAGED("its shape %s is too large", nb_dims_label(dense->shape).text);
    if (indices->type != NB_INT64 || rows.rank < 1 || rows.rank > 2 || rows.d[0] != count ||
        (rows.rank == 2 && rows.d[1] != dense->shape.rank))
        return NB_DAMAGED("its indices %s do not suit its values", nb_dims_label(rows).text);
    if (nb_type_is_packed(values->type))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a sparse tensor of %s is not supported",
                       nb_type_name(values->type));
    size_t each = nb_type_size(values->type);
    size_t most = NB_FREE_CONSTANT_BYTES + NB_CONSTANT_BYTES_PER_BYTE * indices->blob->size;
    if ((size_t)volume * each > most)
        return NB_FAIL(
            NB_ERROR_UNSUPPORTED,
            "it takes %zu bytes once it is dense, and the limit is %zu for so few values",
            (size_t)volume * each, most);
    dense->type = values->type;
    dense->blob = nb_blob_create((size_t)volume * each);
    if (!dense->blob)
        return NB_ERROR_OUT_OF_MEMORY;
    memset(dense->blob->data, 0, dense->blob->size);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = position_of(indices, i, dense->shape);
        if (position < 0)
            return NB_DAMAGED("an index lies outside %s", nb_dims_label(dense->shape).text);
        memcpy((char *)dense->blob->data + (size_t)position * each,
               (const char *)values->blob->data + (size_t)i * each, each);
    }
    return NB_OK;
}

static nb_status load_sparse(nb_onnx_model *model, const Nbonnx__SparseTensor *sparse,
                             weights *dense) {
    if (!sparse->values || !sparse->indices || sparse->n_dims > NB_MAX_RANK)
        return NB_DAMAGED("a sparse tensor needs values, indices and a rank up to %d", NB_MAX_RANK);
    for (size_t axis = 0; axis < sparse->n_dims; axis++)
        dense->shape.d[dense->shape.rank++] = sparse->dims[axis];
    weights values = {0}, indices = {0};
    nb_status status = load(model, sparse->values, &values);
    if (status == NB_OK)
        status = load(model, sparse->indices, &indices);
    if (status == NB_OK)
        status = densify(&values, &indices, dense);
    nb_blob_release(values.blob);
    nb_blob_release(indices.blob);
    return status;
}

nb_tensor *nb_onnx_add_sparse_tensor(nb_network *network, nb_onnx_model *model,
                                     const Nbonnx__SparseTensor *sparse) {
    weights dense = {0};
    if (nb_network_status(network) != NB_OK)
        return NULL;
    nb_status status = load_sparse(model, sparse, &dense);
    return lend(network, status, sparse->values ? sparse->values->name : NULL, dense);
}
