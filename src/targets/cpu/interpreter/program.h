/* A region as the interpreter runs it: a tile at a time, each instruction one vector loop. */
#ifndef NB_TARGETS_CPU_INTERPRETER_PROGRAM_H
#define NB_TARGETS_CPU_INTERPRETER_PROGRAM_H

#include "targets/cpu/cpu.h"
#include "targets/cpu/interpreter/indices.h"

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

struct nb_interpreter {
    const nb_region *region;
    int threads;
    int order[NB_MAX_AXES]; /* the axes, from the one that moves slowest; outer ones first */
    bool stores_inner;
    nb_indices indices;
    nb_addressing *accesses; /* for each instruction, then for each store */
    NB_VECTOR(nb_phase) phases;
    NB_VECTOR(nb_task) tasks;
};

#endif
