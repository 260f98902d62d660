#include "arrays/onnx_tensor.h"
#include "base/text.h"
#include "base/types.h"
#include <inttypes.h>

#define DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

nb_status nb_onnx_type(int64_t code, nb_type *type) {
    enum { STRING = 8 };
    static const char *const lacking[] = {
        [STRING] = "string", [14] = "complex64", [15] = "complex128"};
    if (code <= 0)
        return DAMAGED("it has no element type");
    if (code < (int64_t)NB_COUNT(lacking) && lacking[code])
        return NB_FAIL(
            NB_ERROR_UNSUPPORTED, "the element type %s is not supported%s", lacking[code],
            code == STRING
                ? "; turn text into integer codes outside the model, and export it with those"
                : "");
    if (code > INT32_MAX || !nb_type_size((nb_type)code))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the element type number %" PRId64 " is not supported",
                       code);
    *type = (nb_type)code;
    return NB_OK;
}

bool nb_onnx_tensor_is_external(const nb_onnx_tensor *tensor) {
    return tensor->has_data_location && tensor->data_location == 1;
}

/* The list that holds values of some type when raw_data does not. */
typedef struct typed_field {
    const void *values;
    size_t count;
    nb_type type;
} typed_field;

static typed_field field_for(const nb_onnx_tensor *tensor, nb_type type) {
    switch (type) {
    case NB_FLOAT32: return (typed_field){tensor->float_data, tensor->n_float_data, type};
    case NB_FLOAT64: return (typed_field){tensor->double_data, tensor->n_double_data, type};
    case NB_INT64: return (typed_field){tensor->int64_data, tensor->n_int64_data, type};
    case NB_UINT32:
    case NB_UINT64: return (typed_field){tensor->uint64_data, tensor->n_uint64_data, NB_UINT64};
    default: return (typed_field){tensor->int32_data, tensor->n_int32_data, NB_INT32};
    }
}

/* Some writers leave an empty raw_data beside the typed field that they filled. */
static bool is_raw(const nb_onnx_tensor *tensor) {
    return tensor->has_raw_data && tensor->raw_data.len > 0;
}

static nb_status read_shape(const nb_onnx_tensor *tensor, nb_dims *shape) {
    if (tensor->n_dims > NB_MAX_RANK)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "it has rank %zu, but ranks go up to %d",
                       tensor->n_dims, NB_MAX_RANK);
    *shape = (nb_dims){.rank = (int32_t)tensor->n_dims};
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        shape->d[axis] = tensor->dims[axis];
    return nb_dims_check(*shape, "its shape", 0) == NB_OK ? NB_OK : NB_ERROR_INVALID_FILE;
}

nb_status nb_onnx_tensor_measure(const nb_onnx_tensor *tensor, nb_type *type, nb_dims *shape,
                                 size_t *size) {
    NB_TRY(nb_onnx_type(tensor->has_data_type ? tensor->data_type : 0, type));
    NB_TRY(read_shape(tensor, shape));
    if (tensor->has_segment)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a tensor stored in segments is not supported");
    int64_t count = nb_dims_volume(*shape), bytes = 0;
    if (count < 0 || __builtin_mul_overflow(count, nb_type_size(*type), &bytes))
        return DAMAGED("its shape %s is too large", nb_dims_label(*shape).text);
    *size = nb_type_bytes(*type, (size_t)count);
    if (nb_type_is_packed(*type) && !nb_type_straddles_bytes(*type))
        count = (int64_t)*size; /* each value is a packed byte */
    if (nb_onnx_tensor_is_external(tensor))
        return NB_OK;
    if (is_raw(tensor) && tensor->raw_data.len != *size)
        return DAMAGED("it holds %zu bytes of data, but %s %s needs %zu", tensor->raw_data.len,
                       nb_type_name(*type), nb_dims_label(*shape).text, *size);
    size_t held = field_for(tensor, *type).count;
    if (!is_raw(tensor) && held != (size_t)count)
        return DAMAGED("it holds %zu values of data, but %s %s needs %" PRId64, held,
                       nb_type_name(*type), nb_dims_label(*shape).text, count);
    return NB_OK;
}

/* Writers differ in whether they extend a narrow value's sign, so either reading may fit. */
static nb_status narrow_field(typed_field field, nb_type type, void *values) {
    size_t size = nb_type_size(type);
    int64_t end = (int64_t)1 << (8 * size), least = field.type == NB_UINT64 ? 0 : -end / 2;
    for (size_t i = 0; i < field.count; i++) {
        int64_t value = nb_scalar_load(field.type, field.values, i).integer;
        if (value < least || value >= end)
            return DAMAGED("its value %" PRId64 " does not fit in %s", value, nb_type_name(type));
        memcpy((char *)values + i * size, &value, size); /* hosts are little-endian */
    }
    return NB_OK;
}

/* A list has one value for each element of 6 bits. */
static nb_status pack_field(typed_field field, nb_type type, void *values, size_t size) {
    const nb_compact_format *format = nb_compact_format_of(type);
    if (size)
        memset(values, 0, size);
    for (size_t i = 0; i < field.count; i++) {
        int64_t code = nb_scalar_load(field.type, field.values, i).integer;
        if (code < 0 || code >> format->bits)
            return DAMAGED("its value %" PRId64 " does not fit in %s", code, nb_type_name(type));
        nb_compact_store(format, values, i, (int)code);
    }
    return NB_OK;
}

nb_status nb_onnx_tensor_decode(const nb_onnx_tensor *tensor, void *values) {
    nb_type type = NB_TYPE_NONE;
    nb_dims shape;
    size_t size = 0;
    NB_TRY(nb_onnx_tensor_measure(tensor, &type, &shape, &size));
    if (nb_onnx_tensor_is_external(tensor))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "its values are stored in another file");
    typed_field field = field_for(tensor, type);
    if (is_raw(tensor))
        memcpy(values, tensor->raw_data.data, size);
    else if (nb_type_straddles_bytes(type))
        NB_TRY(pack_field(field, type, values, size));
    else if (field.type != type)
        NB_TRY(narrow_field(field, type, values));
    else if (size)
        memcpy(values, field.values, size);
    for (size_t i = 0; type == NB_BOOL && i < size; i++)
        ((uint8_t *)values)[i] = ((uint8_t *)values)[i] != 0;
    return NB_OK;
}
