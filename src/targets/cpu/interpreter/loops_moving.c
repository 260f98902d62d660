/* Loads, stores and casts. */
#include "targets/cpu/interpreter/clones.h"
#include "targets/cpu/interpreter/loops.h"
#include <math.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

NB_INLINE void nb_lanes_fill_body(void *lanes, nb_type type, const void *lane, int count) {
    if (nb_lane_size(type) == sizeof(float)) {
        float value = *(const float *)lane;
        for (int i = 0; i < count; i++)
            ((float *)lanes)[i] = value;
    } else {
        uint64_t bits;
        memcpy(&bits, lane, sizeof bits);
        for (int i = 0; i < count; i++)
            memcpy((uint64_t *)lanes + i, &bits, sizeof bits);
    }
}

NB_CLONE(nb_lanes_fill, (void *lanes, nb_type type, const void *lane, int count),
         (lanes, type, lane, count))

NB_INLINE void nb_lanes_repeat_body(void *lanes, nb_type type, const void *values, int count,
                                    int times) {
    size_t size = nb_lane_size(type);
    for (size_t i = 0; i < (size_t)count; i++)
        nb_lanes_fill_body((char *)lanes + i * (size_t)times * size, type,
                           (const char *)values + i * size, times);
}

NB_CLONE(nb_lanes_repeat, (void *lanes, nb_type type, const void *values, int count, int times),
         (lanes, type, values, count, times))

/* ---- float16 in hardware ---- */

/* Each converts as many of the first lanes as it can, and gives their number. Every CPU with AVX2
 * has F16C. */
#ifdef __x86_64__
__attribute__((target("f16c"))) static int widen_f16c(float *to, const uint16_t *from, int count) {
    int done = 0;
    for (; done + 8 <= count; done += 8)
        _mm256_storeu_ps(to + done, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + done))));
    return done;
}

__attribute__((target("f16c"))) static int narrow_f16c(uint16_t *to, const float *from, int count) {
    int done = 0;
    for (; done + 8 <= count; done += 8)
        _mm_storeu_si128((void *)(to + done),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + done), _MM_FROUND_TO_NEAREST_INT));
    return done;
}
#define WIDEN_SOME(...) (NB_HAS_AVX2 ? widen_f16c(__VA_ARGS__) : 0)
#define NARROW_SOME(...) (NB_HAS_AVX2 ? narrow_f16c(__VA_ARGS__) : 0)
#else
#define WIDEN_SOME(...) 0
#define NARROW_SOME(...) 0
#endif

/* ---- Memory ---- */

#define F32 ((float *)lanes)[i]
#define F64 ((double *)lanes)[i]
#define I64 ((int64_t *)lanes)[i]
#define DENSE(element) ((element *)buffer)[start + i]
#define STRIDED(element) ((element *)buffer)[start + i * stride]
#define GUARDED(element)                                                                           \
    (element)((uint64_t)indices[i] < elements ? ((element *)buffer)[indices[i]] : 0)

#define LOAD_ANY_TYPE(READ)                                                                        \
    switch (type) {                                                                                \
    case NB_FLOAT32: NB_EACH(F32 = READ(float));                                                   \
    case NB_FLOAT16: NB_EACH(F32 = nb_float_from_half(READ(uint16_t)));                            \
    case NB_BFLOAT16: NB_EACH(F32 = nb_float_from_bfloat(READ(uint16_t)));                         \
    case NB_FLOAT64: NB_EACH(F64 = READ(double));                                                  \
    case NB_BOOL: NB_EACH(I64 = READ(uint8_t) != 0);                                               \
    case NB_INT8: NB_EACH(I64 = (int64_t)READ(int8_t));                                            \
    case NB_UINT8: NB_EACH(I64 = READ(uint8_t));                                                   \
    case NB_INT16: NB_EACH(I64 = READ(int16_t));                                                   \
    case NB_UINT16: NB_EACH(I64 = READ(uint16_t));                                                 \
    case NB_INT32: NB_EACH(I64 = READ(int32_t));                                                   \
    case NB_UINT32: NB_EACH(I64 = READ(uint32_t));                                                 \
    default: NB_EACH(I64 = READ(int64_t));                                                         \
    }

#define STORE_ANY_TYPE(AT)                                                                         \
    switch (type) {                                                                                \
    case NB_FLOAT32: NB_EACH(AT(float) = F32);                                                     \
    case NB_FLOAT16: NB_EACH(AT(uint16_t) = nb_half_from_float(F32));                              \
    case NB_BFLOAT16: NB_EACH(AT(uint16_t) = nb_bfloat_from_float(F32));                           \
    case NB_FLOAT64: NB_EACH(AT(double) = F64);                                                    \
    case NB_BOOL:                                                                                  \
    case NB_INT8:                                                                                  \
    case NB_UINT8: NB_EACH(AT(uint8_t) = (uint8_t)I64);                                            \
    case NB_INT16:                                                                                 \
    case NB_UINT16: NB_EACH(AT(uint16_t) = (uint16_t)I64);                                         \
    case NB_INT32:                                                                                 \
    case NB_UINT32: NB_EACH(AT(uint32_t) = (uint32_t)I64);                                         \
    default: NB_EACH(AT(int64_t) = I64);                                                           \
    }

NB_INLINE void load_dense_body(void *lanes, nb_type type, const void *buffer, int64_t start,
                               int count){LOAD_ANY_TYPE(DENSE)}

NB_INLINE
    void store_dense_body(const void *lanes, nb_type type, void *buffer, int64_t start, int count) {
    STORE_ANY_TYPE(DENSE)
}

static void load_dense(void *lanes, nb_type type, const void *buffer, int64_t start, int count);
NB_CLONE(load_dense, (void *lanes, nb_type type, const void *buffer, int64_t start, int count),
         (lanes, type, buffer, start, count))

static void store_dense(const void *lanes, nb_type type, void *buffer, int64_t start, int count);
NB_CLONE(store_dense, (const void *lanes, nb_type type, void *buffer, int64_t start, int count),
         (lanes, type, buffer, start, count))

static void widen_halves(float *to, const uint16_t *from, int count) {
    int done = WIDEN_SOME(to, from, count);
    if (done < count)
        load_dense(to + done, NB_FLOAT16, from, done, count - done);
}

static void narrow_to_halves(uint16_t *to, const float *from, int count) {
    int done = NARROW_SOME(to, from, count);
    if (done < count)
        store_dense(from + done, NB_FLOAT16, to, done, count - done);
}

void nb_lanes_load(void *lanes, nb_type type, const void *buffer, int64_t start, int64_t stride,
                   int count) {
    if (type == NB_FLOAT16 && stride == 1) {
        widen_halves(lanes, (const uint16_t *)buffer + start, count);
    } else if (type == NB_FLOAT16) {
        uint16_t halves[NB_TILE];
        for (int i = 0; i < count; i++)
            halves[i] = STRIDED(uint16_t);
        widen_halves(lanes, halves, count);
    } else if (stride == 1) {
        load_dense(lanes, type, buffer, start, count);
    } else {
        LOAD_ANY_TYPE(STRIDED)
    }
}

void nb_lanes_store(const void *lanes, nb_type type, void *buffer, int64_t start, int64_t stride,
                    int count) {
    if (type == NB_FLOAT16 && stride == 1) {
        narrow_to_halves((uint16_t *)buffer + start, lanes, count);
    } else if (type == NB_FLOAT16) {
        uint16_t halves[NB_TILE];
        narrow_to_halves(halves, lanes, count);
        for (int i = 0; i < count; i++)
            STRIDED(uint16_t) = halves[i];
    } else if (stride == 1) {
        store_dense(lanes, type, buffer, start, count);
    } else {
        STORE_ANY_TYPE(STRIDED)
    }
}

void nb_lanes_gather(void *lanes, nb_type type, const void *buffer, const int64_t *indices,
                     uint64_t elements, int count) {
    LOAD_ANY_TYPE(GUARDED);
}

/* Runs are short, so a call to copy each would cost more than its moves. */
NB_INLINE void nb_lanes_gather_runs_body(void *lanes, nb_type type, const void *buffer,
                                         const int64_t *starts, int count, int length) {
    enum { VECTOR = 32 };
    size_t size = nb_lane_size(type), bytes = (size_t)length * size;
    char *to = lanes;
    for (int i = 0; i < count; i++, to += bytes) {
        if (starts[i] < 0) {
            memset(to, 0, bytes);
            continue;
        }
        const char *from = (const char *)buffer + (size_t)starts[i] * size;
        size_t done = 0;
        for (; done + VECTOR <= bytes; done += VECTOR)
            memcpy(to + done, from + done, VECTOR);
        for (; done < bytes; done += sizeof(float))
            memcpy(to + done, from + done, sizeof(float));
    }
}

NB_CLONE(nb_lanes_gather_runs,
         (void *lanes, nb_type type, const void *buffer, const int64_t *starts, int count,
          int length),
         (lanes, type, buffer, starts, count, length))

/* ---- Casts ---- */

NB_INLINE void nb_lanes_wrap_body(int64_t *lanes, nb_type type, int count) {
    switch (type) {
    case NB_BOOL: NB_EACH(lanes[i] &= 1);
    case NB_UINT8: NB_EACH(lanes[i] &= UINT8_MAX);
    case NB_UINT16: NB_EACH(lanes[i] &= UINT16_MAX);
    case NB_UINT32: NB_EACH(lanes[i] &= UINT32_MAX);
    case NB_INT8: NB_EACH(lanes[i] = ((lanes[i] & UINT8_MAX) ^ 0x80) - 0x80);
    case NB_INT16: NB_EACH(lanes[i] = ((lanes[i] & UINT16_MAX) ^ 0x8000) - 0x8000);
    case NB_INT32: NB_EACH(lanes[i] = (int32_t)(uint32_t)lanes[i]);
    default: break;
    }
}

NB_CLONE(nb_lanes_wrap, (int64_t * lanes, nb_type type, int count), (lanes, type, count))

NB_INLINE int64_t truncated(double x) {
    if (fabs(x) < 0x1p63)
        return (int64_t)x;
    return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

NB_INLINE int64_t truncated_unsigned(double x) {
    return x >= 0x1p64 ? -1 : x > 0 ? (int64_t)(uint64_t)x : 0;
}

/* Rounds toward zero and marks an inexact result in its last bit, so that rounding it again to a
 * shorter float gives what rounding once would. */
static float rounded_to_odd(double x) {
    float nearest = (float)x;
    if ((double)nearest == x || isnan(x))
        return nearest;
    return nb_float_from_bits((nb_float_bits(nearest) - (fabsf(nearest) > fabs(x))) | 1);
}

#define CAST_FROM(element, to_signed, to_unsigned)                                                 \
    const element *x = operand;                                                                    \
    switch (to) {                                                                                  \
    case NB_FLOAT16:                                                                               \
    case NB_BFLOAT16: NB_EACH(F32 = rounded_to_odd((double)x[i]));                                 \
    case NB_FLOAT32: NB_EACH(F32 = (float)x[i]);                                                   \
    case NB_FLOAT64: NB_EACH(F64 = (double)x[i]);                                                  \
    case NB_BOOL: NB_EACH(I64 = x[i] != 0);                                                        \
    case NB_UINT64: NB_EACH(I64 = to_unsigned(x[i]));                                              \
    default: NB_EACH(I64 = to_signed(x[i]));                                                       \
    }
#define AS_BITS(x) (int64_t)(x)

NB_INLINE void convert_body(void *lanes, nb_type to, const void *operand, nb_type from, int count) {
    if (nb_compute_type(from) == NB_FLOAT32) {
        CAST_FROM(float, truncated, truncated_unsigned)
    } else if (from == NB_FLOAT64) {
        CAST_FROM(double, truncated, truncated_unsigned)
    } else if (from == NB_UINT64) {
        CAST_FROM(uint64_t, AS_BITS, AS_BITS)
    } else {
        CAST_FROM(int64_t, AS_BITS, AS_BITS)
    }
}

static void convert(void *lanes, nb_type to, const void *operand, nb_type from, int count);
NB_CLONE(convert, (void *lanes, nb_type to, const void *operand, nb_type from, int count),
         (lanes, to, operand, from, count))

void nb_lanes_cast(void *result, nb_type to, const void *operand, nb_type from, int count) {
    if (!nb_type_is_half(to) || nb_compute_type(from) != NB_FLOAT32) {
        convert(result, to, operand, from, count);
        operand = result;
    }
    if (nb_type_is_half(to)) {
        uint16_t halves[NB_TILE];
        nb_lanes_store(operand, to, halves, 0, 1, count);
        nb_lanes_load(result, to, halves, 0, 1, count);
    } else if (to != NB_BOOL) {
        nb_lanes_wrap(result, to, count);
    }
}
