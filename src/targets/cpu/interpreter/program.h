/* A region as the interpreter runs it: a tile at a time, each instruction one vector loop. */
#ifndef NB_TARGETS_CPU_INTERPRETER_PROGRAM_H
#define NB_TARGETS_CPU_INTERPRETER_PROGRAM_H

#include "targets/cpu/cpu.h"
#include "targets/cpu/interpreter/indices.h"

/* The formulas of a load, a position or the store. */
typedef struct nb_access {
    int index, guard;
} nb_access;

typedef struct nb_task {
    int instruction;
    int arity;
    bool repeats; /* an earlier phase ran it, so its lanes are still there if a row is one tile */
} nb_task;

/* A reduction, or the store: the tasks to run once, then those to run for each inner point. */
typedef struct nb_phase {
    int reduction; /* -1 for the store */
    size_t first, first_inner, end;
} nb_phase;

struct nb_interpreter {
    const nb_region *region;
    int threads;
    int order[NB_MAX_AXES]; /* the axes, from the one that moves slowest; outer ones first */
    bool stores_inner;
    nb_indices indices;
    nb_access *accesses; /* for each instruction, then for the store */
    NB_VECTOR(nb_phase) phases;
    NB_VECTOR(nb_task) tasks;
};

#endif
