/* The compact types: floats of 8, 6 and 4 bits, and integers of 4 and 2. They are for storage only.
 * An element's bits are its "code". Types of under 8 bits are "packed" wherever a caller sees them.
 */
#ifndef NB_BASE_SMALL_TYPES_H
#define NB_BASE_SMALL_TYPES_H

#include "base/status.h"

typedef struct nb_compact_format {
    int bits;
    bool is_float, is_signed;
    /* The rest describes a float. An unsigned one is a power of two, and so has no zero. */
    int fraction_bits;
    int least_exponent; /* of a normal number */
    int largest;        /* the bits of the largest finite number */
    int infinity;       /* its code, or 0 if there is none; likewise a NaN's */
    int nan;
} nb_compact_format;

/* NULL for any other type. */
const nb_compact_format *nb_compact_format_of(nb_type type);

static inline bool nb_type_is_compact(nb_type type) {
    return nb_compact_format_of(type);
}

static inline bool nb_type_is_packed(nb_type type) {
    return nb_type_is_compact(type) && nb_compact_format_of(type)->bits < 8;
}

/* Whether a packed element may lie in two bytes. */
static inline bool nb_type_straddles_bytes(nb_type type) {
    return nb_type_is_packed(type) && 8 % nb_compact_format_of(type)->bits != 0;
}

static inline bool nb_type_is_compact_float(nb_type type) {
    return nb_type_is_compact(type) && nb_compact_format_of(type)->is_float;
}

/* The type that targets see. */
static inline nb_type nb_storage_type(nb_type type) {
    return nb_type_is_compact(type) ? NB_UINT8 : type;
}

/* An ordinary type that holds every value of `type`. */
nb_type nb_expanded_type(nb_type type);

static inline int nb_compact_sign(const nb_compact_format *format) {
    return format->is_signed ? 1 << (format->bits - 1) : 0;
}

double nb_compact_decode(const nb_compact_format *format, int code);

/* The code of the nearest value, or for an integer type the nearest toward zero. It saturates, but
 * keeps an infinity if the type has one. A NaN gives 0 in a type that has none. */
int nb_compact_encode(const nb_compact_format *format, double value);

/* The bit patterns of packed data. */
int nb_compact_load(const nb_compact_format *format, const void *data, size_t index);
void nb_compact_store(const nb_compact_format *format, void *data, size_t index, int code);

#endif
