/* Choosing an array file's reader, and the two that need little code: ONNX tensors and raw bytes.
 */
#include "arrays/array.h"
#include "arrays/onnx_tensor.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/message.h"

#define DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

static nb_bytes bytes_of(const nb_blob *file) {
    return (nb_bytes){file->data, file->size};
}

/* Read as raw values, a foreign file would give nonsense whenever its size happened to fit. */
static nb_status classify(const char *path, const nb_blob *file, nb_array_format *format) {
    const nb_signature *signature = nb_recognise_file(file->data, file->size);
    if (signature && signature->kind != NB_FILE_ARRAY)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "it is %s; %s", signature->what,
                       signature->as_array ? signature->as_array : signature->as_model);
    switch (signature ? NB_NAMED_NPY : nb_classify_name(path)) {
    case NB_NAMED_NPY: *format = NB_ARRAY_NPY; return NB_OK;
    case NB_NAMED_TENSOR: *format = NB_ARRAY_ONNX; return NB_OK;
    case NB_NAMED_ANYHOW:
    case NB_NAMED_EXTERNAL_DATA: *format = NB_ARRAY_RAW; return NB_OK;
    case NB_NAMED_MODEL:
    case NB_NAMED_ENGINE:
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "it is a model or an engine, not an array");
    default:
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "a %s file is not an array that netbuild reads; unpack or decode it, and "
                       "save the values with numpy.save",
                       strrchr(path, '.'));
    }
}

/* Ends the reading of a file. After a failure the array is empty, and the message has the path. */
static nb_status finish(nb_status status, const char *path, nb_blob *file, nb_array *array) {
    nb_blob_release(file);
    if (status != NB_OK) {
        nb_prefix_error("%s", path);
        nb_array_release(array);
    }
    return status;
}

nb_status nb_array_file_format(const char *path, nb_array_format *format) {
    NB_REQUIRE(path);
    NB_REQUIRE(format);
    nb_blob *file;
    NB_TRY(nb_file_read_start(path, NB_TELLING_BYTES, &file));
    return finish(classify(path, file, format), path, file, NULL);
}

/* ---- Reading ---- */

static nb_status unpack_tensor(const nb_blob *file, nb_bump *bump, void **tensor) {
    return nb_message_unpack(&nbonnx__tensor__descriptor, bytes_of(file),
                             "it is truncated or no ONNX tensor, and", bump, tensor);
}

nb_status nb_array_file_name(const char *path, char **name) {
    NB_REQUIRE(name);
    *name = NULL;
    NB_REQUIRE(path);
    if (nb_classify_name(path) != NB_NAMED_TENSOR)
        return NB_OK;
    nb_blob *file;
    NB_TRY(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    nb_bump bump = {0};
    void *tensor;
    nb_status status = unpack_tensor(file, &bump, &tensor);
    const char *stored = status == NB_OK ? ((const nb_onnx_tensor *)tensor)->name : NULL;
    if (stored && stored[0] && !(*name = nb_copy_string(stored)))
        status = NB_ERROR_OUT_OF_MEMORY;
    nb_bump_release(&bump);
    return finish(status, path, file, NULL);
}

static nb_status read_onnx(const nb_blob *file, nb_bump *bump, nb_array *array) {
    void *tensor;
    nb_type type;
    nb_dims shape;
    size_t size;
    NB_TRY(unpack_tensor(file, bump, &tensor));
    if (nb_onnx_tensor_is_external(tensor))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "its values are stored in another file");
    NB_TRY(nb_onnx_tensor_measure(tensor, &type, &shape, &size));
    NB_TRY(nb_array_create(type, shape, NB_LAYOUT_LINEAR, array));
    return nb_onnx_tensor_decode(tensor, array->data);
}

static nb_status read_described(const char *path, const nb_blob *file, nb_array *array) {
    nb_array_format format;
    NB_TRY(classify(path, file, &format));
    if (file->size == 0)
        return DAMAGED("it is empty");
    if (format == NB_ARRAY_NPY)
        return nb_npy_read(bytes_of(file), array);
    nb_bump bump = {0};
    nb_status status = read_onnx(file, &bump, array);
    nb_bump_release(&bump);
    return status;
}

nb_status nb_array_load(const char *path, nb_array *array) {
    NB_REQUIRE(array);
    *array = (nb_array){0};
    NB_REQUIRE(path);
    nb_blob *file;
    NB_TRY(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    return finish(read_described(path, file, array), path, file, array);
}

static nb_status read_raw(const nb_blob *file, nb_array wanted, nb_array *array) {
    NB_TRY(nb_dims_check(wanted.shape, "the shape", -1));
    nb_label shape = nb_dims_label(wanted.shape);
    int64_t *open = NULL;
    for (int axis = 0; axis < wanted.shape.rank; axis++) {
        if (wanted.shape.d[axis] >= 0)
            continue;
        if (open)
            return NB_INVALID("a raw file cannot settle more than one extent of %s", shape.text);
        open = &wanted.shape.d[axis];
        *open = 1;
    }
    size_t size = 0;
    NB_TRY(nb_array_measure(&wanted, &size));
    if (open && nb_type_is_packed(wanted.type))
        return NB_INVALID("a raw file of %s cannot settle an extent of %s, since its last byte may "
                          "be partly unused",
                          nb_type_name(wanted.type), shape.text);
    if (open && size ? file->size % size != 0 : file->size != size)
        return DAMAGED("it has %zu bytes, but %s %s needs %s%zu", file->size,
                       nb_type_name(wanted.type), shape.text, open ? "a multiple of " : "", size);
    if (open)
        *open = size ? (int64_t)(file->size / size) : 0;
    NB_TRY(nb_array_create(wanted.type, wanted.shape, wanted.layout, array));
    memcpy(array->data, file->data, file->size);
    nb_array_normalize(array);
    return NB_OK;
}

nb_status nb_array_load_raw(const char *path, nb_type type, nb_dims shape, nb_layout layout,
                            nb_array *array) {
    NB_REQUIRE(array);
    *array = (nb_array){0};
    NB_REQUIRE(path);
    nb_blob *file;
    NB_TRY(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    nb_array wanted = {.type = type, .layout = layout, .shape = shape};
    return finish(read_raw(file, wanted, array), path, file, array);
}

/* ---- Writing ---- */

static nb_status write_onnx(const nb_array *array, const char *path) {
    nb_dims shape = array->shape;
    nb_onnx_tensor tensor = NBONNX__TENSOR__INIT;
    tensor.n_dims = (size_t)shape.rank;
    tensor.dims = shape.d;
    tensor.has_data_type = tensor.has_raw_data = true;
    tensor.data_type = (int32_t)array->type;
    tensor.raw_data = (ProtobufCBinaryData){nb_array_size(array), array->data};
    size_t size =
        nb_array_size(array) < INT32_MAX ? nbonnx__tensor__get_packed_size(&tensor) : SIZE_MAX;
    if (size > INT32_MAX)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "%s: an ONNX tensor holds less than 2 GiB; use .npy",
                       path);
    uint8_t *packed = nb_allocate_aligned(size);
    if (!packed)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status =
        nb_file_write(path, &(nb_bytes){packed, nbonnx__tensor__pack(&tensor, packed)}, 1);
    nb_free(packed);
    return status;
}

nb_status nb_array_save(const nb_array *array, const char *path, nb_array_format format) {
    NB_REQUIRE(array);
    NB_REQUIRE(path);
    NB_TRY(nb_array_check(array));
    if (format == NB_ARRAY_RAW)
        return nb_file_write(path, &(nb_bytes){array->data, nb_array_size(array)}, 1);
    if (format != NB_ARRAY_NPY && format != NB_ARRAY_ONNX)
        return NB_INVALID("%d is not a format of array files", (int)format);
    nb_type type = array->type;
    if (format == NB_ARRAY_NPY)
        type = type == NB_BFLOAT16 ? NB_FLOAT32 : nb_expanded_type(type);
    nb_array copy = {0};
    if (type != array->type || array->layout != NB_LAYOUT_LINEAR) {
        NB_TRY(nb_array_convert(array, type, NB_LAYOUT_LINEAR, &copy));
        array = &copy;
    }
    nb_status status = format == NB_ARRAY_NPY ? nb_npy_write(array, path) : write_onnx(array, path);
    nb_array_release(&copy);
    return status;
}
