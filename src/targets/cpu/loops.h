/* The interpreter's vector loops, each over the first `count` lanes of a tile.
 *
 * A lane is a float for types that compute in float32, a double for float64, and otherwise an
 * int64 that holds the value (or a uint64's bits). */
#ifndef NB_TARGETS_CPU_LOOPS_H
#define NB_TARGETS_CPU_LOOPS_H

#include "ir/opcode.h"

enum { NB_TILE = 256 };

typedef union nb_tile {
    float f32[NB_TILE];
    double f64[NB_TILE];
    int64_t i64[NB_TILE];
} nb_tile;

void nb_tile_fill(nb_tile *tile, nb_type type, nb_scalar value, int count);
nb_scalar nb_tile_lane(const nb_tile *tile, nb_type type, int lane);

/* Element `start + lane * stride` of a buffer of `type`. */
void nb_tile_load(nb_tile *tile, nb_type type, const void *buffer, int64_t start, int64_t stride,
                  int count);
void nb_tile_store(const nb_tile *tile, nb_type type, void *buffer, int64_t start, int64_t stride,
                   int count);

/* Element indices[lane] where guards[lane] holds, else 0. */
void nb_tile_gather(nb_tile *tile, nb_type type, const void *buffer, const int64_t *indices,
                    const int64_t *guards, int count);

/* `type` is that of the last operand. The result may be the first operand. Not for NB_CAST. */
void nb_tile_apply(nb_tile *result, nb_opcode code, nb_type type, const nb_tile *a,
                   const nb_tile *b, const nb_tile *c, int count);
void nb_tile_cast(nb_tile *result, nb_type to, const nb_tile *a, nb_type from, int count);

/* Combines all lanes into lane 0. */
void nb_tile_total(nb_tile *tile, nb_opcode code, nb_type type, int count);

#endif
