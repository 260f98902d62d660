/* The interpreter's vector loops, each over `count` lanes, which are at most a tile's.
 *
 * A lane is a float for types that compute in float32, a double for float64, and otherwise an
 * int64 that holds the value (or a uint64's bits). */
#ifndef NB_TARGETS_CPU_INTERPRETER_LOOPS_H
#define NB_TARGETS_CPU_INTERPRETER_LOOPS_H

#include "ir/opcode.h"
#include <string.h>

enum { NB_TILE = 256 };

typedef union nb_tile {
    float f32[NB_TILE];
    double f64[NB_TILE];
    int64_t i64[NB_TILE];
} nb_tile;

static inline size_t nb_lane_size(nb_type type) {
    return nb_compute_type(type) == NB_FLOAT32 ? sizeof(float) : sizeof(int64_t);
}

/* Whether a buffer's elements are lanes as they stand. */
static inline bool nb_is_lane_type(nb_type type) {
    return type == NB_FLOAT32 || type == NB_FLOAT64 || type == NB_INT64 || type == NB_UINT64;
}

/* ---- Moving ---- */

/* Sets the first lane. */
static inline void nb_lane_set(nb_tile *tile, nb_type type, nb_scalar value) {
    if (nb_lane_size(type) == sizeof(float))
        tile->f32[0] = (float)value.real;
    else
        memcpy(tile, &value, sizeof value);
}

/* Copies `*lane`, which may be the first of them, to all lanes. */
void nb_lanes_fill(void *lanes, nb_type type, const void *lane, int count);

/* Copies each of `count` values to `times` lanes in a row. */
void nb_lanes_repeat(void *lanes, nb_type type, const void *values, int count, int times);

/* Element `start + lane * stride` of a buffer of `type`. */
void nb_lanes_load(void *lanes, nb_type type, const void *buffer, int64_t start, int64_t stride,
                   int count);
void nb_lanes_store(const void *lanes, nb_type type, void *buffer, int64_t start, int64_t stride,
                    int count);

/* Element indices[lane] where that is below `elements` and not negative, else 0. */
void nb_lanes_gather(void *lanes, nb_type type, const void *buffer, const int64_t *indices,
                     uint64_t elements, int count);

/* For a lane type: `length` elements from each of `count` starts, or zeros if that is negative. */
void nb_lanes_gather_runs(void *lanes, nb_type type, const void *buffer, const int64_t *starts,
                          int count, int length);

/* The result is apart from the operand. */
void nb_lanes_cast(void *result, nb_type to, const void *operand, nb_type from, int count);

/* Brings int64 lanes into the range of `type`. */
void nb_lanes_wrap(int64_t *lanes, nb_type type, int count);

/* ---- Arithmetic ---- */

/* `type` is that of the last operand; operands past that repeat it. The result may be an operand of
 * its own type. Not for NB_CAST. */
void nb_lanes_apply(void *result, nb_opcode code, nb_type type, const void *const *operands,
                    int count);

/* Multiplies each of `count` runs of `length` lanes by its weight. */
void nb_lanes_weigh(float *result, const float *lanes, const float *weights, int count, int length);

/* Combines all lanes into the first. */
void nb_lanes_total(void *lanes, nb_opcode code, nb_type type, int count);

#endif
