/* A plan: a graph compiled for one profile on one target. */
#ifndef NB_COMPILER_PLAN_PLAN_H
#define NB_COMPILER_PLAN_PLAN_H

#include "ir/graph/state.h"
#include "netbuild/builder.h"
#include "targets/target.h"

/* A profile, as values for each of a graph's symbols. A measured one with no bound has INT64_MAX,
 * and perhaps INT64_MIN, though a run keeps it to its own range. */
typedef struct nb_profile_bounds {
    int64_t *min, *opt, *max; /* one allocation, which starts at `min` */
} nb_profile_bounds;

typedef enum nb_buffer_kind {
    NB_BUFFER_INPUT,
    NB_BUFFER_OUTPUT,
    NB_BUFFER_WEIGHTS,
    NB_BUFFER_ARENA,
    NB_BUFFER_STATE
} nb_buffer_kind;

const char *nb_buffer_kind_name(nb_buffer_kind kind);

typedef struct nb_buffer {
    nb_buffer_kind kind;
    nb_value node;       /* whose value it holds, as node->place says; others may lie in that */
    size_t port;         /* of an input or output; of a state, its input */
    size_t size, offset; /* the most bytes that it needs, and where they lie in the arena */
    void *address;       /* of weights, once they are loaded */
    bool alternates;     /* each iteration reads one half, and writes the other for the next */
    bool is_unbounded;   /* only a run can tell its size, so `size` is 0 */
    /* Of scratch memory that is: the context's allocation that it lies in, in place of the arena.
     * One that alternates has the next one too, for its other half. */
    size_t allocation;
} nb_buffer;

/* The steps from `first` to below `end` are the body of a loop or a branch. */
typedef struct nb_span {
    size_t first, end;
    size_t next;          /* the spans after this one, and below `next`, lie inside it */
    nb_expr trips;        /* at most */
    nb_operand condition; /* a bool that the host reads before each iteration, if it has a buffer */
    int32_t number;       /* of its scope */
    nb_value counter;     /* the NB_MEASURE of its trips, or NULL */
    const nb_origin *origin;
} nb_span;

static inline bool nb_span_waits(const nb_span *span) {
    return span->condition.buffer != NB_NO_BUFFER;
}

enum { NB_MAX_FALLBACKS = NB_REACH_ALL + 1 };

/* How to run all steps that pose one problem: by the first tactic that takes the sizes. */
typedef struct nb_choice {
    size_t step;   /* the first of them */
    uint64_t hash; /* of their signature */
    nb_tactic *tactics[NB_MAX_FALLBACKS];
    int count;
    double microseconds; /* of the first tactic at `opt`, if this process timed it */
} nb_choice;

void nb_choice_clear(nb_choice *choice); /* destroys its tactics */

/* How an output comes from the input that it feeds, or whose address it may have. */
typedef enum nb_update_kind { NB_REPLACES, NB_APPENDS, NB_SCATTERS } nb_update_kind;

typedef struct nb_update {
    nb_update_kind kind;
    size_t input; /* unless it replaces all */
} nb_update;

typedef struct nb_plan {
    nb_graph *graph; /* specialized to the profile */
    const nb_device *device;
    nb_states states;      /* the engine's own list */
    bool has_seed;         /* as a further state; see nb_seed_port */
    nb_update *updates;    /* for each output */
    nb_sizes opt, largest; /* a symbol with no bound has its `opt` in both */
    bool is_of_constant;   /* it computes one on the host, so no copy of weights is made ahead */
    bool is_static;        /* the profile has one point */
    bool synchronizes;     /* one of its steps does */
    NB_VECTOR(nb_step) steps;
    NB_VECTOR(nb_buffer) buffers;
    NB_VECTOR(nb_span) spans;
    size_t arena_size, peak_live_size, workspace_size, packed_size;
    size_t allocation_count; /* that its unbounded buffers share */
    nb_values unbounded;     /* the nodes whose shapes are */
    NB_VECTOR(nb_choice) choices;
    size_t *choice_of_step;
    void **packed; /* for each step, what its tactics have packed, one after another; or NULL */
    size_t unknown_problems;      /* of library steps, for which the cache had no tactics */
    NB_VECTOR(nb_label) separate; /* the keys of the chains that were no faster than their steps */
} nb_plan;

/* ---- Graph to steps ---- */

/* Who is shown the graph or the plan after some passes. Zeros show nothing. */
typedef struct nb_tracing {
    uint64_t passes; /* a bit for each of nb_passes */
    nb_pass_callback callback;
    void *user;
} nb_tracing;

/* From names with commas between them, or "all". */
nb_status nb_passes_parse(const char *names, uint64_t *passes);

/* Together, these rewrite a network's graph into the form that an engine file holds. Between them,
 * the builder settles each layer's precision. `tracing` may be NULL. */
nb_status nb_simplify(nb_graph *graph, const nb_tracing *tracing);
nb_status nb_apply_precisions(nb_graph *graph, const nb_tracing *tracing);

/* The device, and the list of the graph's states, have to outlive the plan. */
nb_status nb_plan_create(const nb_graph *graph, nb_states states, const nb_profile_bounds *range,
                         const nb_device *device, const nb_tracing *tracing, nb_plan **plan);

/* Removes the steps that have been released, and the buffers that no other has. */
nb_status nb_plan_compact(nb_plan *plan);

/* Fails with NB_ERROR_INTERNAL, and says which step breaks which rule. */
nb_status nb_plan_verify(const nb_plan *plan);

/* A line for each buffer and step, with the step's operands and its region or epilogue. */
void nb_plan_print(const nb_plan *plan, nb_text *text);

/* What one of a step's tactics has packed for it. */
void *nb_plan_packed(const nb_plan *plan, size_t step, const nb_tactic *tactic);

void nb_plan_destroy(nb_plan *plan);

/* False if a body cannot run at these sizes. Its steps' own sizes may then be meaningless. */
bool nb_span_may_run(const nb_plan *plan, const nb_span *span, const nb_sizes *sizes);

/* False if all steps of a choice lie in bodies that cannot run at these sizes. */
bool nb_choice_may_run(const nb_plan *plan, size_t choice, const nb_sizes *sizes);

/* Data may never give what `opt` has for the measured symbols, and those may break a guard. Nothing
 * that mentions one can be run there then. */
bool nb_plan_runs_at_opt(const nb_plan *plan);
bool nb_step_suits_opt(const nb_plan *plan, const nb_step *step);

/* Computes a constant value of a fixed shape on the host, as a dense tensor of `type`. */
nb_status nb_compute_constant(const nb_graph *graph, nb_value value, nb_type type, nb_order order,
                              nb_blob **blob);

/* Spills what was computed from `value`, if any of its sources is mapped; see base/spill.h. */
nb_blob *nb_spill_like(nb_value value, nb_blob *blob);

#endif
