#include "base/small_types.h"
#include "base/memory.h"
#include <math.h>

static const nb_compact_format formats[] = {
    [NB_FLOAT8_E4M3FN] = {8, true, true, 3, -6, .largest = 0x7E, .nan = 0x7F},
    [NB_FLOAT8_E4M3FNUZ] = {8, true, true, 3, -7, .largest = 0x7F, .nan = 0x80},
    [NB_FLOAT8_E5M2] = {8, true, true, 2, -14, .largest = 0x7B, .infinity = 0x7C, .nan = 0x7E},
    [NB_FLOAT8_E5M2FNUZ] = {8, true, true, 2, -15, .largest = 0x7F, .nan = 0x80},
    [NB_FLOAT8_E8M0] = {8, true, false, 0, -127, .largest = 0xFE, .nan = 0xFF},
    [NB_FLOAT6_E2M3] = {6, true, true, 3, 0, .largest = 0x1F},
    [NB_FLOAT6_E3M2] = {6, true, true, 2, -2, .largest = 0x1F},
    [NB_FLOAT4_E2M1] = {4, true, true, 1, 0, .largest = 0x7},
    [NB_UINT4] = {.bits = 4},
    [NB_INT4] = {.bits = 4, .is_signed = true},
    [NB_UINT2] = {.bits = 2},
    [NB_INT2] = {.bits = 2, .is_signed = true},
};

const nb_compact_format *nb_compact_format_of(nb_type type) {
    return (size_t)type < NB_COUNT(formats) && formats[type].bits ? &formats[type] : NULL;
}

nb_type nb_expanded_type(nb_type type) {
    const nb_compact_format *format = nb_compact_format_of(type);
    return !format ? type : format->is_float ? NB_FLOAT32 : format->is_signed ? NB_INT8 : NB_UINT8;
}

int32_t nb_type_bits(nb_type type) {
    const nb_compact_format *format = nb_compact_format_of(type);
    return format ? format->bits : 8 * (int32_t)nb_type_size(type);
}

size_t nb_type_bytes(nb_type type, size_t count) {
    size_t bits = (size_t)nb_type_bits(type);
    return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

double nb_compact_decode(const nb_compact_format *format, int code) {
    int sign = nb_compact_sign(format), magnitude = code & ~sign;
    if (!format->is_float)
        return (code ^ sign) - sign;
    if (format->infinity && magnitude == format->infinity)
        return code & sign ? -INFINITY : INFINITY;
    if (magnitude > format->largest || (format->nan && code == format->nan))
        return NAN;
    if (!format->is_signed)
        return ldexp(1, code + format->least_exponent);
    int binade = (int)nb_larger((magnitude >> format->fraction_bits) - 1, 0);
    double value = ldexp(magnitude - (binade << format->fraction_bits),
                         binade + format->least_exponent - format->fraction_bits);
    return code & sign ? -value : value;
}

static int encode_magnitude(const nb_compact_format *format, double value) {
    if (isinf(value))
        return format->infinity ? format->infinity : format->largest;
    int exponent =
        value > 0 ? (int)nb_larger(ilogb(value), format->least_exponent) : format->least_exponent;
    int code = ((exponent - format->least_exponent) << format->fraction_bits) +
               (int)nearbyint(ldexp(value, format->fraction_bits - exponent));
    return (int)nb_smaller(nb_larger(code - !format->is_signed, 0), format->largest);
}

int nb_compact_encode(const nb_compact_format *format, double value) {
    int sign = nb_compact_sign(format), mask = (1 << format->bits) - 1;
    if (isnan(value))
        return format->nan;
    if (!format->is_float)
        return (int)fmin(fmax(value, -sign), mask - sign) & mask;
    int magnitude = encode_magnitude(format, fabs(value));
    return signbit(value) && (magnitude || format->nan != sign) ? magnitude | sign : magnitude;
}

int nb_compact_load(const nb_compact_format *format, const void *data, size_t index) {
    size_t bit = index * (size_t)format->bits;
    const uint8_t *bytes = (const uint8_t *)data + bit / 8;
    int next = (int)(bit % 8) + format->bits > 8 ? bytes[1] : 0;
    return (bytes[0] | next << 8) >> bit % 8 & ((1 << format->bits) - 1);
}

void nb_compact_store(const nb_compact_format *format, void *data, size_t index, int code) {
    size_t bit = index * (size_t)format->bits;
    uint8_t *byte = (uint8_t *)data + bit / 8;
    int mask = ((1 << format->bits) - 1) << bit % 8;
    for (code <<= bit % 8; mask; mask >>= 8, code >>= 8, byte++)
        *byte = (uint8_t)((*byte & ~mask) | code);
}
