/* A routine is a few launches of one kernel. Its sizes are arguments, so steps that differ only in
 * shape share that kernel. A launch that some sizes have no need of gets an empty grid there. */
#ifndef NB_TARGETS_CUDA_KERNELS_ROUTINES_LAUNCHES_H
#define NB_TARGETS_CUDA_KERNELS_ROUTINES_LAUNCHES_H

#include "ir/graph/routines.h"
#include "targets/cuda/codegen/kernel.h"

typedef struct nb_routine_tactic nb_routine_tactic;

typedef struct nb_routine_kernel {
    const char *name, *texts[3]; /* those that follow routine.cuh */
    nb_type type;                /* T in the text */
    nb_type key;                 /* Key, if it has entries.cuh */
    int input;                   /* whose stored type is X */
    int threads;
    size_t shared;
    struct {
        const char *name;
        int64_t value;
    } parameters[3];
} nb_routine_kernel;

/* A tactic under way, and the kernel that its launches get. The first failure sticks. */
typedef struct nb_routine_launches {
    nb_routine_tactic *tactic;
    const nb_step *step;
    nb_value node;
    nb_expr_pool *pool;
    int processors;
    nb_routine_kernel kernel;
    size_t workspace; /* the most, unless the step has no bound */
    nb_expr needed;   /* what a run needs of it */
    nb_status status;
} nb_routine_launches;

typedef struct nb_routine_launch {
    nb_expr blocks, bytes;
    bool touches_operands; /* all of them, beside those bytes */
} nb_routine_launch;

/* The sizes are in the order of the kernel's own struct Sizes. */
void nb_add_routine_launch(nb_routine_launches *l, nb_routine_launch launch, const nb_expr *sizes,
                           size_t count);
#define NB_ADD_LAUNCH(l, launch, ...)                                                              \
    nb_add_routine_launch(l, launch, (const nb_expr[]){__VA_ARGS__},                               \
                          NB_COUNT(((const nb_expr[]){__VA_ARGS__})))

void nb_describe_scan(nb_routine_launches *l);
void nb_describe_sort(nb_routine_launches *l);
void nb_describe_scatter(nb_routine_launches *l);
void nb_describe_suppression(nb_routine_launches *l);

/* ---- Shorthand ---- */

static inline nb_expr nb_size(const nb_routine_launches *l, int64_t value) {
    return nb_expr_number(l->pool, value);
}

static inline nb_expr nb_blocks_for(const nb_routine_launches *l, nb_expr threads) {
    return nb_expr_div_up(l->pool, threads, nb_size(l, l->kernel.threads));
}

static inline nb_expr nb_exceeds(const nb_routine_launches *l, nb_expr size, int64_t limit) {
    return nb_expr_less(l->pool, nb_size(l, limit), size);
}

static inline nb_expr nb_only_if(const nb_routine_launches *l, nb_expr condition, nb_expr size) {
    return nb_expr_select(l->pool, condition, size, NB_ZERO);
}

static inline size_t nb_most_of(const nb_routine_launches *l, nb_expr size) {
    return (size_t)nb_larger(nb_step_is_unbounded(l->step) ? nb_expr_most(l->pool, size)
                                                           : nb_expr_high(l->pool, size),
                             0);
}

/* The bytes of one element of an input, as it is stored. */
static inline int64_t nb_input_size(const nb_routine_launches *l, int input) {
    return (int64_t)nb_type_size(l->step->operands[nb_step_input_slot(l->step, input)].view.type);
}

/* The most elements of this size, in 16 bytes, that `extent` is a multiple of. */
static inline int64_t nb_vector_width(const nb_routine_launches *l, nb_expr extent, int64_t size) {
    int64_t width = NB_SLOT_ALIGNMENT / size;
    while (width > 1 && !nb_expr_is_multiple(l->pool, extent, width))
        width /= 2;
    return width;
}

/* Into how many parts to cut each of `rows`, for `blocks` in all. */
static inline nb_expr nb_parts_for(const nb_routine_launches *l, nb_expr rows, int64_t blocks) {
    return nb_expr_div_up(l->pool, nb_size(l, blocks), nb_expr_max(l->pool, rows, NB_ONE));
}

#endif
