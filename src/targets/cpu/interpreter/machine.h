/* The general way to run a region: interpreter.c walks its tiles, and tasks.c runs each. */
#ifndef NB_TARGETS_CPU_INTERPRETER_MACHINE_H
#define NB_TARGETS_CPU_INTERPRETER_MACHINE_H

#include "targets/cpu/interpreter/channels.h"

/* One thread's state. */
typedef struct {
    const nb_interpreter *self;
    const nb_instruction *instructions;
    void *const *slots;
    const size_t *room;
    const nb_launch *launch;
    nb_cursor cursor;
    nb_spaced_tile *tiles; /* for each instruction, and a spare */
    int64_t extents[NB_MAX_AXES];
    int width;         /* the most lanes that a tile has in this run */
    int64_t row_tiles; /* for each outer point */
    uint32_t moved;    /* the axes that have since the last tile; all, in a region with rows */
    nb_channels channels;
} machine;

static inline nb_tile *tile_of(const machine *m, int instruction) {
    return &m->tiles[instruction].tile;
}

/* All of an instruction's lanes. */
static inline const void *spread(const machine *m, int instruction) {
    nb_lanes *lanes = &m->cursor.lanes[instruction];
    if (lanes->alike && !lanes->is_spread) {
        nb_lanes_fill(tile_of(m, instruction), m->instructions[instruction].type, lanes->data,
                      m->width);
        *lanes = (nb_lanes){tile_of(m, instruction), true, true};
    }
    return lanes->data;
}

static inline nb_lanes constant(const machine *m, int instruction, nb_scalar value) {
    nb_tile *tile = tile_of(m, instruction);
    nb_lane_set(tile, m->instructions[instruction].type, value);
    return (nb_lanes){.data = tile, .alike = true};
}

/* Runs some tasks. The value to be stored may be written to `target`, unless that is NULL. */
void nb_execute(machine *m, size_t first, size_t end, int count, void *target);

/* Runs some tasks, and stores what they give. The first store comes last, since a library may have
 * left its sums there, which the other values may still point into. */
void nb_execute_and_store(machine *m, size_t first, size_t end, int count);

#endif
