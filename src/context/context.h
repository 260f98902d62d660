/* A context: all that changes while an engine runs. */
#ifndef NB_CONTEXT_CONTEXT_H
#define NB_CONTEXT_CONTEXT_H

#include "engine/engine.h"
#include "netbuild/context.h"
#include "netbuild/state.h"

/* The default sizes. Both caches drop what was used longest ago. */
enum { NB_CACHED_SHAPES = 32, NB_CACHED_RECORDINGS = 8 };

/* Some of a plan's steps, with the loops that lie among them. */
typedef struct nb_part {
    size_t first, end, first_span, end_span;
} nb_part;

typedef struct nb_recorded_part {
    size_t first, end;
    int64_t phase; /* tells apart the places to which other loops have moved its operands */
    nb_recording *recording;
    bool is_current, has_run;
} nb_recorded_part;

/* What was recorded for one set of addresses. */
typedef struct nb_replay {
    void **addresses;
    const char *memory;
    NB_VECTOR(nb_recorded_part) parts;
    bool is_checked; /* the addresses have been, at the present sizes */
    uint64_t last_use;
} nb_replay;

typedef struct nb_bound_tactic {
    const nb_tactic *tactic;
    void *binding;
    bool is_settled; /* `tactic` is then NULL if the step has nothing to write */
} nb_bound_tactic;

/* What is known about one profile at one set of input shapes and measured extents. */
typedef struct nb_prepared {
    size_t profile;
    int32_t stage; /* the measured symbols from here on are not known yet, and hold their `opt` */
    nb_sizes sizes;
    size_t *bytes;            /* at stage 0: the most that each input and output needs */
    nb_bound_tactic *tactics; /* for each of the plan's choices; NULL until a run needs them */
    bool is_bound;            /* all of them are, up to the first measure */
    uint64_t last_use;
    size_t replay_count;
    nb_replay replays[];
} nb_prepared;

typedef struct nb_input_state {
    bool is_set;
    nb_dims shape;
    bool is_dirty; /* a state whose buffer may hold more than zeros */
    bool is_fresh; /* a state of zeros, whose shape is yet to follow from the other inputs' */
} nb_input_state;

/* Where nb_context_execute_host keeps an input or output on the device. */
typedef struct nb_staging {
    void **addresses;
    size_t *sizes;
} nb_staging;

typedef struct nb_output_source {
    nb_output_allocator allocate; /* NULL where the caller gives an address */
    void *user;
    size_t unbounded_bytes; /* that it has in this run */
} nb_output_source;

/* Memory for tensors with no bound, one after another. */
typedef struct nb_allocation {
    char *address;
    size_t size, used; /* the most that this run has needed so far */
} nb_allocation;

/* What the profiler has found of one step, over all its runs in an inference. */
typedef struct nb_step_figures {
    const nb_tactic *tactic;
    size_t runs;
    double microseconds, bytes, operations;
} nb_step_figures;

typedef struct nb_finite_check {
    nb_sticky suspect; /* the first step that turned given infinities into NaN */
    int updated;       /* the nb_nonfinite_origin of what the current step is about to update */
    bool outputs_nan;  /* without which that did no harm */
} nb_finite_check;

struct nb_context {
    nb_engine *engine;
    size_t profile;
    nb_input_state *inputs;
    int64_t *symbols;
    void **addresses;          /* of the inputs, then the outputs */
    nb_output_source *sources; /* likewise */
    nb_staging staging;
    void **states;     /* for each input, its buffer if it is a state; then the seed's, or NULL */
    bool states_moved; /* the latest run has changed their shapes, and `current` is still its own */
    bool was_captured; /* by the caller, whose graph changes the states unseen */
    void *spare_state; /* what a reordering copies through, once there has been one */

    char *memory; /* the arena, then the workspace */
    size_t memory_size;
    bool owns_memory;
    nb_allocation *allocations; /* those of a plan, and last a workspace */
    size_t allocation_count, memory_limit;
    int64_t iteration_limit; /* or 0 */
    nb_event inputs_consumed;
    nb_part reading_inputs; /* from the plan's first step to the last that reads an input */
    int64_t *iterations;    /* that each of the plan's loops has finished, during a run */
    nb_queue *queue;
    bool no_graphs;
    size_t cached_shapes, cached_addresses;
    nb_cache_counts counts;
    nb_prepared **cache;
    nb_prepared *current; /* NULL when a shape has changed */
    nb_prepared *latest;  /* `current`, or the stage of it that the latest run has reached */
    nb_prepared *spare;   /* where new sizes are worked out, if lengths may grow */
    uint64_t clock;

    const nb_tactic *launched; /* by the latest step of the run that is being enqueued */
    nb_step_figures *figures;  /* for each step, while the profiler runs */
    struct {
        nb_observer show;
        void *user;
    } observer;
    nb_fault *fault, fault_on_host; /* the first is NULL if the engine checks nothing */
    nb_finite_check *finite;        /* NULL unless runs are checked */
};

static inline const nb_plan *nb_context_plan(const nb_context *context) {
    return context->engine->plans.items[context->profile];
}

/* Refuses an extent or a value, as `what` says, that is outside the profile. */
nb_status nb_context_check_range(const nb_context *context, const char *name, const char *what,
                                 size_t at, int64_t value, int64_t min, int64_t max);

/* Likewise, for all extents of an input. */
nb_status nb_context_check_extents(const nb_context *context, size_t index, nb_dims shape);

nb_status nb_context_check_is_set(const nb_context *context, size_t index);

/* Sets `current` for the next run from the input shapes, if they are all set and agree. */
nb_status nb_context_resolve_shapes(nb_context *context);

/* Likewise, but keeps that of the latest run, if only its states have changed since. */
nb_status nb_context_recall_shapes(nb_context *context);

/* Resolves the shapes, and gives `current` its tactics. The device has to be entered. */
nb_status nb_context_bind_tactics(nb_context *context);

/* The tactic of a step at the `latest` sizes. */
nb_status nb_context_bind_step(nb_context *context, size_t step, const nb_bound_tactic **bound);

/* Gives a step whose launch was refused its next tactic, at these sizes from now on. With none
 * left, it fails with NB_ERROR_UNSUPPORTED and keeps the message. */
nb_status nb_context_bind_fallback(nb_context *context, size_t step);

/* Moves `latest` on, once a run has found the value of a measure. */
nb_status nb_context_advance(nb_context *context, nb_value measure, int64_t count);

/* ---- steps.c and loops.c ---- */

typedef struct nb_run {
    nb_context *context;
    void *const *addresses; /* of the inputs and outputs, in the target's memory */
    nb_part part;
} nb_run;

/* The nb_enqueuer of an nb_run: each step of its part, as often as the loops around it say. */
nb_status nb_enqueue_run(void *run, nb_stream stream);

/* Likewise, of one in which the host waits. What lies between two waits is recorded. */
nb_status nb_enqueue_waiting_run(void *run, nb_stream stream);

/* Gives memory to all that a run's part writes, so that recording it allocates nothing. */
nb_status nb_provide_for_part(const nb_run *run, nb_stream stream);

/* The value of a measure that is not of data. */
int64_t nb_measure_of_loop(const nb_context *context, nb_value measure);

/* Enqueues the steps from `first` to below `end`, once. */
nb_status nb_enqueue_steps(const nb_run *run, size_t first, size_t end, nb_stream stream);

/* The shortest part that starts the plan, and leaves the rest no input to read. */
nb_part nb_part_reading_inputs(const nb_plan *plan);

/* Puts a step's number and operation in front of the thread's message. */
void nb_prefix_step(const nb_plan *plan, size_t index);

/* The address of its slot, at the latest sizes and in the current iteration. */
nb_status nb_locate_operand(const nb_run *run, const nb_operand *operand, void **address);

/* Runs a step in place of a launch, and adds to its `figures`. */
nb_status nb_context_time_step(nb_context *context, size_t index, const nb_tactic *tactic,
                               const nb_launch *launch);

void nb_prepared_destroy(const nb_engine *engine, nb_prepared *prepared);

/* ---- recordings.c. These are for the `latest` sizes. ---- */

nb_replay *nb_find_replay(nb_context *context, void *const *addresses); /* or NULL */
void nb_replay_outdate(nb_replay *replay); /* its recordings are updated when next needed */
void nb_context_outdate_replays(nb_context *context); /* at all sizes */
void nb_replay_release(const nb_backend *backend, nb_replay *replay);

/* The entry for a run's part and addresses. It is added if there is room, and else NULL. The part's
 * loops count as ended from then on, since a replay does not go through them. */
nb_status nb_find_recorded_part(const nb_run *run, int64_t phase, nb_recorded_part **found);

/* Enqueues a part with no wait in it, of a run that has some. */
nb_status nb_submit_between_waits(const nb_run *run, nb_stream stream);

/* ---- addresses.c. `index` counts the inputs, then the outputs. ---- */

nb_status nb_context_check_alignment(const nb_context *context, size_t index, const void *address);

/* Refuses an address that a GPU's kernels cannot use. */
nb_status nb_context_check_device_address(const nb_context *context, size_t index);

/* Refuses what a run at the current shapes would fault on, or overwrite. */
nb_status nb_context_check_addresses(const nb_context *context, bool on_device);

/* ---- allocations.c. The device has to be entered. ---- */

nb_status nb_context_create_allocations(nb_context *context);
void nb_context_free_allocations(nb_context *context); /* once its runs have ended */

/* Refuses sizes at which a tensor with no bound has too many elements, stored or not. */
nb_status nb_check_unbounded_shapes(const nb_plan *plan, const nb_sizes *sizes, int32_t stage);

/* Likewise, as a body is entered, for those of its tensors whose shapes were known before. */
nb_status nb_check_shapes_of_body(const nb_plan *plan, const nb_sizes *sizes, const nb_span *body);

/* Gives room to an operand with no bound, ahead of its step; any other has it. */
nb_status nb_context_make_room(nb_context *context, const nb_operand *operand, nb_stream stream);

/* The workspace of a launch. */
nb_status nb_context_find_workspace(nb_context *context, const nb_bound_tactic *bound,
                                    nb_stream stream, void **workspace);

/* Counts an output with no bound against the limit. */
nb_status nb_context_admit_output(nb_context *context, size_t index);

/* ---- execute.c ---- */

nb_status nb_context_reserve_staging(nb_context *context, size_t index, size_t bytes);

/* ---- branches.c ---- */

/* False for an input that only a branch reads which is not taken. Its shape then means nothing. */
bool nb_context_reads_input(const nb_context *context, size_t index);

/* Whether it is read, and is no fresh state, so that its shape gives values to symbols. */
static inline bool nb_context_shapes_run(const nb_context *context, size_t index) {
    return !context->inputs[index].is_fresh && nb_context_reads_input(context, index);
}

/* Whether an input that chooses a branch has an address, or no value yet. */
bool nb_context_has_open_branch(const nb_context *context);

/* Sets the symbols of those inputs from their addresses. The device has to be entered. */
nb_status nb_context_read_choices(nb_context *context, bool on_host, nb_stream stream);

/* A shape while there are such inputs. An extent that they decide is its bound, or else -1. */
nb_status nb_context_open_shape(const nb_context *context, size_t index, bool as_bound,
                                nb_dims *shape);

/* ---- states.c. The device has to be entered. ---- */

nb_status nb_context_create_states(nb_context *context);
void nb_context_destroy_states(nb_context *context); /* once its runs have ended */

/* Gives values to the symbols that only fresh states have. All others have theirs. */
nb_status nb_context_shape_states(nb_context *context);

/* Refuses sizes at which a run would leave a state with a shape that it cannot have. */
nb_status nb_context_check_states(const nb_context *context, const nb_sizes *sizes);

/* Whether the current run changes the shape of a state. */
bool nb_context_moves_states(const nb_context *context);

/* Gives the states the shapes that the current run leaves. */
void nb_context_advance_states(nb_context *context);

/* Makes sure that the fresh ones hold zeros, as far as the current shapes reach. */
nb_status nb_context_clear_fresh_states(nb_context *context);

/* ---- state_copies.c ---- */

/* Calls `work`, and then puts back what its runs have overwritten of the states. */
nb_status nb_context_keeping_states(nb_context *context, nb_status (*work)(nb_context *context));

/* The states that a name stands for, from `*first` to below `*end`; NULL is all. */
nb_status nb_context_find_states(const nb_context *context, const char *name,
                                 const nb_state **first, const nb_state **end);

/* After the context's earlier runs, and before its later ones. */
nb_status nb_context_enqueue_in_order(nb_context *context, nb_enqueuer enqueue, void *state,
                                      nb_stream stream);

/* Copies bytes between the host and the target, after the context's runs, and waits. */
nb_status nb_context_copy_and_wait(nb_context *context, void *to, const void *from, size_t size);

/* ---- seed.c ---- */

nb_status nb_context_create_seed(nb_context *context); /* the device has to be entered */
void nb_context_destroy_seed(nb_context *context);     /* once its runs have ended */

/* Like nb_context_keeping_states, and its runs do not count for the random layers either. */
nb_status nb_context_keeping_seed(nb_context *context, nb_status (*work)(nb_context *context));

/* ---- faults.c ---- */

nb_status nb_context_create_fault(nb_context *context); /* the device has to be entered */
void nb_context_destroy_fault(nb_context *context);     /* once its runs have ended */

/* Fails with what the runs have reported so far, and forgets that. It does not wait. */
nb_status nb_context_take_fault(nb_context *context);

/* ---- finite.c ---- */

void nb_finite_check_begin(nb_finite_check *check);
nb_status nb_context_check_before_step(nb_context *context, const nb_step *step,
                                       const nb_launch *launch);
nb_status nb_context_check_step(nb_context *context, const nb_step *step, const nb_launch *launch);
nb_status nb_finite_check_end(const nb_finite_check *check);

/* ---- observer.c. These follow a step's launch, and wait for it. ---- */

typedef struct nb_stored_tensor {
    const char *name;         /* or NULL */
    nb_dims shape;            /* as the network has it */
    nb_dims extents, strides; /* where its elements lie in the slot, in row-major order */
    int64_t offset;
} nb_stored_tensor;

/* The one in a slot of a step. */
nb_stored_tensor nb_find_stored_tensor(const nb_plan *plan, const nb_step *step, int slot,
                                       const nb_sizes *sizes);

/* A copy of a slot on the host, which the caller releases even after a failure. */
nb_status nb_context_read_slot(const nb_context *context, const nb_step *step,
                               const nb_launch *launch, int slot, nb_blob **bytes);

nb_status nb_context_show_step(const nb_context *context, size_t index, const nb_tactic *tactic,
                               const nb_launch *launch);

/* ---- outputs.c ---- */

/* Whether it is an output that only an allocator can receive. */
bool nb_context_is_unbounded(const nb_context *context, size_t index);

/* Whether it has an allocator, and no bound that memory is planned for. */
bool nb_context_output_grows(const nb_context *context, size_t index);

/* The largest shape that a run with these input shapes can give; -1 where there is none. */
nb_status nb_context_bound_shape(const nb_context *context, size_t index, const nb_sizes *sizes,
                                 nb_dims *shape);

/* As far as `latest` knows them; else -1 for an extent, and the bound for the bytes. */
nb_dims nb_context_known_shape(const nb_context *context, size_t index);
size_t nb_context_known_bytes(const nb_context *context, size_t index);

/* Has the next run on host memory write an output into an array, which is empty or from before. The
 * caller sets its shape afterwards. */
nb_status nb_context_receive_in_array(nb_context *context, const nb_port *port, nb_array *array);

/* Goes back to stage 0, and calls the allocators of the outputs whose sizes are known. */
nb_status nb_context_begin_run(nb_context *context);

/* Whether it is an output whose allocator has to wait for a measure. */
bool nb_context_allocates_late(const nb_context *context, size_t index);
nb_status nb_context_allocate_output(nb_context *context, size_t index, size_t size);

#endif
