/* A region as the interpreter runs it: a tile at a time, each instruction one vector loop. */
#ifndef NB_TARGETS_CPU_INTERPRETER_PROGRAM_H
#define NB_TARGETS_CPU_INTERPRETER_PROGRAM_H

#include "targets/cpu/cpu.h"
#include "targets/cpu/interpreter/indices.h"
#include "targets/cpu/interpreter/loops.h"

/* The formulas of a load, a position or a store. */
typedef struct nb_addressing {
    int index, guard;
} nb_addressing;

typedef struct nb_task {
    int instruction;
    int arity;
    bool repeats; /* an earlier phase ran it, so its lanes are still there if a row is one tile */
} nb_task;

/* A reduction, or the stores: the tasks to run once, then those to run for each inner point. */
typedef struct nb_phase {
    int reduction; /* -1 for the stores */
    size_t first, first_inner, end;
} nb_phase;

typedef struct nb_variants nb_variants;

struct nb_interpreter {
    const nb_region *region;
    nb_region *own_region; /* the same, unless that is borrowed */
    int threads;
    double typical[NB_MAX_AXES]; /* the extents that it is laid out for; 0 to go by their bounds */
    nb_variants *variants;       /* or NULL */
    int order[NB_MAX_AXES];      /* the axes, from the one that moves slowest; outer ones first */
    bool stores_inner, is_strided;
    int channel_axis, channel_width; /* see channels.h; the width is 0 if there is no such axis */
    double cost;                     /* rough nanoseconds for each point */
    nb_indices indices;
    nb_addressing *accesses; /* for each instruction, then for each store */
    NB_VECTOR(nb_phase) phases;
    NB_VECTOR(nb_task) tasks;
};

nb_status nb_interpreter_create_for(const nb_region *region, int threads, const double *typical,
                                    nb_interpreter **interpreter);

/* The variant that suits these sizes, which may be `self`. */
const nb_interpreter *nb_interpreter_for(const nb_interpreter *self, const nb_sizes *sizes);

/* Both take NULL. */
size_t nb_variants_workspace(const nb_variants *variants);
void nb_variants_destroy(nb_variants *variants);

enum { NB_CACHE_LINE = 64 };

/* A less plain way to run a region is taken if its cost is below this share of the plain one's. */
#define NB_CLEAR_GAIN 0.7

static inline bool nb_has_channels(const nb_interpreter *self, const nb_instruction *at) {
    return self->channel_width && at->axes >> self->channel_axis & 1;
}

/* An upper bound, of outer and inner axes together. */
double nb_most_points(const nb_region *region);

/* The gap keeps the tiles from all falling into the same sets of the cache. */
typedef struct nb_spaced_tile {
    nb_tile tile;
    char gap[NB_CACHE_LINE];
} nb_spaced_tile;

static inline bool nb_store_converts(const nb_region *region, const nb_store *store) {
    return nb_compute_type(store->type) !=
           nb_compute_type(region->instructions.items[store->value].type);
}

/* Runs the items from `first` to below `end`. The workspace is the thread's own, and starts with a
 * tile for each instruction and a spare. */
typedef void (*nb_share)(const void *state, char *workspace, int64_t first, int64_t end);

/* Gives each thread a share of the items, unless the `work`, in scalar operations, is little. */
void nb_share_out(const nb_interpreter *self, const nb_launch *launch, double work, int64_t items,
                  nb_share run, const void *state);

/* ---- Regions of plain strides; see strided.c ---- */

bool nb_region_is_strided(const nb_interpreter *self);

/* False if it leaves this run to the general way, having done nothing. */
bool nb_run_strided(const nb_interpreter *self, const nb_launch *launch, const size_t *room,
                    const int64_t *extents, double work);

#endif
