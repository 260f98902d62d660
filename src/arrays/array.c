/* Making, indexing and converting arrays. */
#include "arrays/array.h"
#include <math.h>

nb_status nb_array_measure(const nb_array *array, size_t *size) {
    if (!nb_type_size(array->type))
        return NB_INVALID("%d is not a type", (int)array->type);
    NB_TRY(nb_dims_check(array->shape, "the array's shape", 0));
    if (array->layout != NB_LAYOUT_LINEAR && array->layout != NB_LAYOUT_CHANNELS_LAST)
        return NB_INVALID("%d is not a layout", (int)array->layout);
    if (array->layout == NB_LAYOUT_CHANNELS_LAST && array->shape.rank < 3)
        return NB_INVALID("the array's shape is %s, but channels-last needs a rank of 3 or more",
                          nb_dims_label(array->shape).text);
    int64_t count = nb_dims_volume(array->shape), bytes = 0;
    if (count < 0 || __builtin_mul_overflow(count, nb_type_size(array->type), &bytes))
        return NB_INVALID("the shape %s is too large", nb_dims_label(array->shape).text);
    if (array->layout == NB_LAYOUT_CHANNELS_LAST && nb_type_is_packed(array->type))
        return NB_INVALID("elements of under 8 bits cannot be channels-last");
    *size = nb_type_bytes(array->type, (size_t)count);
    return NB_OK;
}

nb_status nb_array_check(const nb_array *array) {
    size_t size = 0;
    NB_TRY(NB_CHECK_RESERVED(array));
    NB_TRY(nb_array_measure(array, &size));
    if (size && !array->data)
        return NB_INVALID("the array's data is NULL");
    if ((uintptr_t)array->data % nb_type_size(array->type) != 0)
        return NB_INVALID("the data at %p is misaligned for %s", array->data,
                          nb_type_name(array->type));
    return NB_OK;
}

nb_status nb_array_create(nb_type type, nb_dims shape, nb_layout layout, nb_array *array) {
    NB_REQUIRE(array);
    *array = (nb_array){0};
    nb_array made = {.type = type, .layout = layout, .shape = shape};
    size_t size = 0;
    NB_TRY(nb_array_measure(&made, &size));
    made.data = nb_allocate_aligned(size);
    if (!made.data)
        return NB_ERROR_OUT_OF_MEMORY;
    memset(made.data, 0, size);
    *array = made;
    return NB_OK;
}

void nb_array_release(nb_array *array) {
    if (!array)
        return;
    nb_free(array->data);
    *array = (nb_array){0};
}

size_t nb_array_size(const nb_array *array) {
    size_t size = 0;
    return array && nb_array_measure(array, &size) == NB_OK ? size : 0;
}

size_t nb_array_position(const nb_array *array, size_t index) {
    if (array->layout == NB_LAYOUT_LINEAR)
        return index;
    size_t channels = (size_t)array->shape.d[1], pixels = 1;
    for (int axis = 2; axis < array->shape.rank; axis++)
        pixels *= (size_t)array->shape.d[axis];
    size_t plane = index / pixels;
    return (plane / channels * pixels + index % pixels) * channels + plane % channels;
}

nb_scalar nb_array_element(const nb_array *array, size_t index) {
    size_t position = nb_array_position(array, index);
    const nb_compact_format *format = nb_compact_format_of(array->type);
    if (!format)
        return nb_scalar_load(array->type, array->data, position);
    return nb_scalar_of(nb_expanded_type(array->type),
                        nb_compact_decode(format, nb_compact_load(format, array->data, position)));
}

double nb_array_get(const nb_array *array, int64_t index) {
    if (!array || nb_array_check(array) != NB_OK || index < 0 ||
        index >= nb_dims_volume(array->shape))
        return NAN;
    return nb_scalar_to_double(nb_expanded_type(array->type),
                               nb_array_element(array, (size_t)index));
}

void nb_array_normalize(nb_array *array) {
    uint8_t *flags = array->data;
    size_t count = array->type == NB_BOOL ? nb_array_size(array) : 0;
    for (size_t i = 0; i < count; i++)
        flags[i] = flags[i] != 0;
}

static bool store_compact(const nb_compact_format *format, double real, void *data,
                          size_t position) {
    int code = nb_compact_encode(format, real);
    nb_compact_store(format, data, position, code);
    double stored = nb_compact_decode(format, code);
    if (!format->is_float || !isfinite(real))
        return stored == real || (isnan(stored) && isnan(real));
    double largest = nb_compact_decode(format, format->largest);
    double half_step = (largest - nb_compact_decode(format, format->largest - 1)) / 2;
    return fabs(real) < largest + half_step && (format->is_signed || real > 0);
}

/* Stores a value of the type `from`, and says whether it came through as the header promises. */
static bool store_converted(nb_type from, nb_scalar value, nb_array *result, size_t position) {
    nb_type to = result->type;
    double real = nb_scalar_to_double(from, value);
    if (nb_type_is_compact(to))
        return store_compact(nb_compact_format_of(to), real, result->data, position);
    bool are_exact = !nb_type_is_float(from) && !nb_type_is_float(to);
    nb_scalar_store(to, result->data, position, are_exact ? value : nb_scalar_of(to, real));
    nb_scalar stored = nb_scalar_load(to, result->data, position);
    double stored_real = nb_scalar_to_double(to, stored);
    if (nb_type_is_float(to))
        return isfinite(stored_real) || !isfinite(real);
    if (are_exact) /* a uint64 and an int64 can have the same bits, but not the same sign */
        return stored.integer == value.integer && (stored_real < 0) == (real < 0);
    /* The largest 64-bit integers round up to the first double that they cannot hold. */
    return stored_real == real && real < (to == NB_INT64 ? 0x1p63 : 0x1p64);
}

static nb_status convert(const nb_array *array, nb_array *result) {
    size_t count = (size_t)nb_dims_volume(array->shape);
    if (array->type == result->type && array->layout == result->layout) {
        if (count)
            memcpy(result->data, array->data, nb_array_size(array));
        return NB_OK;
    }
    nb_type from = nb_expanded_type(array->type);
    for (size_t i = 0; i < count; i++) {
        nb_scalar value = nb_array_element(array, i);
        if (!store_converted(from, value, result, nb_array_position(result, i)))
            return NB_INVALID("element %zu is %.17g, which %s cannot hold", i,
                              nb_scalar_to_double(from, value), nb_type_name(result->type));
    }
    return NB_OK;
}

nb_status nb_array_convert(const nb_array *array, nb_type type, nb_layout layout,
                           nb_array *result) {
    NB_REQUIRE(result);
    if (result == array)
        return NB_INVALID("an array cannot be converted into its own struct");
    *result = (nb_array){0};
    NB_REQUIRE(array);
    NB_TRY(nb_array_check(array));
    NB_TRY(nb_array_create(type, array->shape, layout, result));
    nb_status status = convert(array, result);
    if (status != NB_OK)
        nb_array_release(result);
    return status;
}
