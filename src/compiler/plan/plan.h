/* A plan: a graph compiled for one profile on one target. */
#ifndef NB_COMPILER_PLAN_PLAN_H
#define NB_COMPILER_PLAN_PLAN_H

#include "targets/target.h"

/* A profile, as values for each of a graph's symbols. */
typedef struct nb_profile_bounds {
    int64_t *min, *opt, *max; /* one allocation, which starts at `min` */
} nb_profile_bounds;

typedef enum nb_buffer_kind {
    NB_BUFFER_INPUT,
    NB_BUFFER_OUTPUT,
    NB_BUFFER_WEIGHTS,
    NB_BUFFER_ARENA
} nb_buffer_kind;

typedef struct nb_buffer {
    nb_buffer_kind kind;
    nb_value node;       /* whose value it holds, as node->place says */
    size_t port;         /* of an input or output */
    size_t size, offset; /* the most bytes that it needs, and where they lie in the arena */
    void *address;       /* of weights, once they are loaded */
    size_t span;         /* of a carried or stacked value: its loop */
    bool alternates;     /* each iteration reads one half, and writes the other for the next */
} nb_buffer;

/* The steps from `first` to below `end` are the body of a loop or a branch. */
typedef struct nb_span {
    size_t first, end;
    size_t next;    /* the spans after this one, and below `next`, lie inside it */
    nb_expr trips;  /* at most */
    int condition;  /* the buffer of a bool that the host reads before each iteration, or -1 */
    int32_t number; /* of its scope */
} nb_span;

enum { NB_MAX_FALLBACKS = 3 };

/* How to run all steps that pose one problem: by the first tactic that takes the sizes. */
typedef struct nb_choice {
    size_t step; /* the first of them */
    uint64_t hash;
    nb_tactic *tactics[NB_MAX_FALLBACKS];
    int count;
    double microseconds; /* of the first tactic at `opt`, if this process timed it */
} nb_choice;

void nb_choice_clear(nb_choice *choice); /* destroys its tactics */

typedef struct nb_plan {
    nb_graph *graph; /* specialized to the profile */
    nb_sizes opt;
    bool uses_pdl;
    bool is_static;    /* the profile has one point */
    bool synchronizes; /* one of its steps does */
    NB_VECTOR(nb_step) steps;
    NB_VECTOR(nb_buffer) buffers;
    NB_VECTOR(nb_span) spans;
    size_t arena_size, peak_live_size, workspace_size;
    NB_VECTOR(nb_choice) choices;
    size_t *choice_of_step;
    size_t unknown_problems;      /* of library steps, for which the cache had no tactics */
    NB_VECTOR(nb_label) separate; /* the keys of the chains that were no faster than their steps */
} nb_plan;

/* ---- Graph to steps ---- */

/* Rewrites a network's graph into the form that an engine file holds, but for nb_narrow_weights,
 * which waits until the builder has settled each layer's precision. */
nb_status nb_simplify(nb_graph *graph);

nb_status nb_plan_create(const nb_graph *graph, const nb_profile_bounds *range,
                         const nb_preferences *preferences, nb_plan **plan);
void nb_plan_destroy(nb_plan *plan);

/* False if all steps of a choice lie in bodies that cannot run at these sizes. Their own sizes may
 * then be meaningless. */
bool nb_choice_may_run(const nb_plan *plan, size_t choice, const nb_sizes *sizes);

/* Computes a constant value of a fixed shape on the host, as a dense tensor of `type`. */
nb_status nb_compute_constant(const nb_graph *graph, nb_value value, nb_type type, nb_order order,
                              nb_blob **blob);

/* Spills what was computed from `value`, if any of its sources is mapped; see base/spill.h. */
nb_blob *nb_spill_like(nb_value value, nb_blob *blob);

#endif
