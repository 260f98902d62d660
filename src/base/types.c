#include "base/types.h"
#include "base/text.h"
#include <inttypes.h>
#include <math.h>

typedef enum { OTHER, FLOATING, SIGNED, UNSIGNED } family;

static const struct type_facts {
    const char *name;
    size_t size;
    family family;
} types[] = {
    [NB_FLOAT32] = {"float32", 4, FLOATING},
    [NB_FLOAT16] = {"float16", 2, FLOATING},
    [NB_BFLOAT16] = {"bfloat16", 2, FLOATING},
    [NB_FLOAT64] = {"float64", 8, FLOATING},
    [NB_INT8] = {"int8", 1, SIGNED},
    [NB_INT16] = {"int16", 2, SIGNED},
    [NB_INT32] = {"int32", 4, SIGNED},
    [NB_INT64] = {"int64", 8, SIGNED},
    [NB_UINT8] = {"uint8", 1, UNSIGNED},
    [NB_UINT16] = {"uint16", 2, UNSIGNED},
    [NB_UINT32] = {"uint32", 4, UNSIGNED},
    [NB_UINT64] = {"uint64", 8, UNSIGNED},
    [NB_BOOL] = {"bool", 1, OTHER},
    [NB_FLOAT8_E4M3FN] = {"float8e4m3fn", 1, OTHER},
    [NB_FLOAT8_E4M3FNUZ] = {"float8e4m3fnuz", 1, OTHER},
    [NB_FLOAT8_E5M2] = {"float8e5m2", 1, OTHER},
    [NB_FLOAT8_E5M2FNUZ] = {"float8e5m2fnuz", 1, OTHER},
    [NB_FLOAT8_E8M0] = {"float8e8m0", 1, OTHER},
    [NB_FLOAT6_E2M3] = {"float6e2m3", 1, OTHER},
    [NB_FLOAT6_E3M2] = {"float6e3m2", 1, OTHER},
    [NB_FLOAT4_E2M1] = {"float4e2m1", 1, OTHER},
    [NB_UINT4] = {"uint4", 1, OTHER},
    [NB_INT4] = {"int4", 1, OTHER},
    [NB_UINT2] = {"uint2", 1, OTHER},
    [NB_INT2] = {"int2", 1, OTHER},
};

static const struct type_facts *facts(nb_type type) {
    return &types[(size_t)type < NB_COUNT(types) ? type : NB_TYPE_NONE];
}

const char *nb_type_name(nb_type type) {
    return facts(type)->name ? facts(type)->name : "unknown";
}

size_t nb_type_size(nb_type type) {
    return facts(type)->size;
}

bool nb_type_is_float(nb_type type) {
    return facts(type)->family == FLOATING;
}

bool nb_type_is_signed(nb_type type) {
    return facts(type)->family == SIGNED;
}

bool nb_type_is_integer(nb_type type) {
    return facts(type)->family == SIGNED || facts(type)->family == UNSIGNED;
}

nb_scalar nb_scalar_of(nb_type type, double value) {
    if (nb_type_is_float(type))
        return (nb_scalar){.real = value};
    if (nb_type_is_compact(type))
        return (nb_scalar){.integer = nb_compact_encode(nb_compact_format_of(type), value)};
    if (!nb_type_is_integer(type) || isnan(value))
        return (nb_scalar){.integer = type == NB_BOOL && value != 0};
    int bits = 8 * (int)nb_type_size(type) - nb_type_is_signed(type);
    uint64_t most = UINT64_MAX >> (64 - bits);
    int64_t least = nb_type_is_signed(type) ? -(int64_t)most - 1 : 0;
    if (value >= ldexp(1, bits))
        return (nb_scalar){.integer = (int64_t)most};
    if (value <= (double)least)
        return (nb_scalar){.integer = least};
    return (nb_scalar){.integer = value < 0 ? (int64_t)value : (int64_t)(uint64_t)value};
}

double nb_scalar_to_double(nb_type type, nb_scalar value) {
    if (nb_type_is_float(type))
        return value.real;
    if (nb_type_is_compact(type))
        return nb_compact_decode(nb_compact_format_of(type), (int)value.integer);
    return type == NB_UINT64 ? (double)(uint64_t)value.integer : (double)value.integer;
}

nb_scalar nb_scalar_load(nb_type type, const void *values, size_t index) {
#define AT(element) ((const element *)values)[index]
    switch (nb_storage_type(type)) {
    case NB_FLOAT32: return (nb_scalar){.real = AT(float)};
    case NB_FLOAT64: return (nb_scalar){.real = AT(double)};
    case NB_FLOAT16: return (nb_scalar){.real = nb_float_from_half(AT(uint16_t))};
    case NB_BFLOAT16: return (nb_scalar){.real = nb_float_from_bfloat(AT(uint16_t))};
    case NB_BOOL: return (nb_scalar){.integer = AT(uint8_t) != 0};
    case NB_INT8: return (nb_scalar){.integer = AT(int8_t)};
    case NB_UINT8: return (nb_scalar){.integer = AT(uint8_t)};
    case NB_INT16: return (nb_scalar){.integer = AT(int16_t)};
    case NB_UINT16: return (nb_scalar){.integer = AT(uint16_t)};
    case NB_INT32: return (nb_scalar){.integer = AT(int32_t)};
    case NB_UINT32: return (nb_scalar){.integer = AT(uint32_t)};
    default: return (nb_scalar){.integer = AT(int64_t)};
    }
#undef AT
}

void nb_scalar_store(nb_type type, void *values, size_t index, nb_scalar value) {
    size_t size = nb_type_size(type);
    if (type == NB_FLOAT32)
        value.integer = nb_float_bits((float)value.real);
    else if (type == NB_FLOAT16)
        value.integer = nb_half_from_float((float)value.real);
    else if (type == NB_BFLOAT16)
        value.integer = nb_bfloat_from_float((float)value.real);
    memcpy((char *)values + index * size, &value, size); /* hosts are little-endian */
}

int64_t nb_dims_volume(nb_dims dims) {
    if (dims.rank < 0 || dims.rank > NB_MAX_RANK)
        return -1;
    int64_t volume = 1;
    bool empty = false, overflow = false;
    for (int axis = 0; axis < dims.rank; axis++) {
        if (dims.d[axis] < 0)
            return -1;
        empty |= dims.d[axis] == 0;
        overflow |= __builtin_mul_overflow(volume, dims.d[axis], &volume);
    }
    return empty ? 0 : overflow ? -1 : volume;
}

nb_status nb_dims_check(nb_dims dims, const char *what, int64_t least) {
    if (dims.rank < 0 || dims.rank > NB_MAX_RANK)
        return NB_INVALID("%s has rank %d, but ranks go from 0 to %d", what, dims.rank,
                          NB_MAX_RANK);
    for (int axis = 0; axis < dims.rank; axis++)
        if (dims.d[axis] < least)
            return NB_INVALID("%s is %s, but no entry may be below %" PRId64, what,
                              nb_dims_label(dims).text, least);
    return NB_OK;
}
