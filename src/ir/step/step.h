/* A step of a plan, as a target sees it: a problem over numbered buffers. */
#ifndef NB_IR_STEP_STEP_H
#define NB_IR_STEP_STEP_H

#include "ir/graph/graph.h"
#include "ir/step/region.h"

/* Elements of one buffer, at offset + the sum of coordinates times strides. */
typedef struct nb_view {
    int slot;
    nb_type type;
    nb_shape shape;
    nb_expr offset, strides[NB_MAX_RANK];
} nb_view;

typedef struct nb_slot {
    int buffer; /* the plan's number for it */
    nb_type type;
    nb_expr elements;
    bool constant; /* weights: the same address and contents in every run */
    int result;    /* of a routine: the number of the further result that it writes here, or 0.
                    * Of a chain: 1 + the part, other than the last, that writes here, or 0. */
} nb_slot;

/* Keys hold these numbers. */
typedef enum nb_step_kind {
    NB_STEP_REGION,
    /* x [batch, M, K] by w [batch, K, N]. The result is row-major, and each operand has a stride of
     * 1 along one of its last two axes and no overlap along the other. */
    NB_STEP_MATMUL,
    /* See NB_CONV; there are 2 or 3 spatial axes. x is dense, and channels-last unless the target
     * reads planar input. The result is dense, and channels-last unless it is an output of the
     * network. */
    NB_STEP_CONV,
    /* See NB_ATTENTION; x and w are q and k. Those and v have one type and a stride of 1 along
     * their last axis, and the result is row-major. Heads and their sizes are numbers. No region
     * can express it, so a target that asks for it supplies the generated form itself. */
    NB_STEP_ATTENTION,
    /* The routine `node`, which NB_GENERATED runs. Slot 1 + i is its input i. After those come the
     * further results that something reads. */
    NB_STEP_ROUTINE,
    /* Its `parts` in turn, as one kernel; it has no generated form. The parts share its slots. A
     * result that only they read has none, and they name `slot_count` for it. */
    NB_STEP_CHAIN
} nb_step_kind;

typedef struct nb_step {
    nb_step_kind kind;
    nb_expr_pool *pool;
    int slot_count;
    nb_slot *slots; /* slot 0 is written, and overlaps no other */
    const nb_origin *origin;
    nb_value node; /* whose value it computes */
    /* Its launch waits for the stream, so a run that has it cannot be recorded or captured. */
    bool synchronizes;
    /* It shares no memory with the step before it but what both only read. */
    bool pdl_independent;
    uint32_t first_check; /* the number that the first of its checks has in the engine */

    /* The whole of a region step. Of any other, the generated form: slow, but always possible. */
    nb_region region;

    struct nb_step *parts;
    int part_count;

    /* The rest is for library steps. x, w and the dense bias have one type, unless the
     * first two are codes; the result and the
     * residual, which is dense in the order that the library prefers, may have others. */
    nb_view result, x, w, bias, residual, scales;
    nb_view v, mask; /* of an attention; slot 0 is no mask */
    nb_attributes attributes;
    bool allows_tf32;
} nb_step;

void nb_step_release(nb_step *step);
const char *nb_step_kind_name(nb_step_kind kind);

static inline bool nb_step_writes(const nb_step *step, int slot) {
    return slot == 0 || step->slots[slot].result;
}

/* Whether a target may have several tactics for it. */
static inline bool nb_step_has_choices(const nb_step *step) {
    return step->kind != NB_STEP_REGION && step->kind != NB_STEP_ROUTINE;
}

static inline bool nb_step_measures(const nb_step *step) {
    return step->node && step->node->primitive == NB_MEASURE;
}

/* Whether all that it writes is empty at these sizes, so that it is left out of a run. */
bool nb_step_is_idle(const nb_step *step, const nb_sizes *sizes);

/* The slot of a routine's result, or -1 for a further one that nothing reads. */
int nb_step_result_slot(const nb_step *step, int result);

nb_view nb_dense_view(nb_expr_pool *pool, int slot, nb_type type, nb_shape shape, nb_order order);
nb_expr nb_view_address(nb_expr_pool *pool, const nb_view *view, const nb_expr *coordinates);

/* Whether it has the strides of a dense tensor in this order, wherever the extent is not 1. */
bool nb_view_is_dense(nb_expr_pool *pool, const nb_view *view, nb_order order);

/* The type of x and w, which for float8 codes their views do not tell. */
static inline nb_type nb_step_operand_type(const nb_step *step) {
    return step->attributes.epilogue.quantized.operands
               ? (nb_type)step->attributes.epilogue.quantized.operands
               : step->x.type;
}

/* The order in which a library computes a step's result. */
nb_order nb_step_library_order(const nb_step *step);

/* Whether it is a convolution whose input is not channels-last. */
bool nb_step_reads_planar(const nb_step *step);

/* Fills in the region of a library step. */
nb_status nb_step_generate(nb_step *step);

/* A region that takes a library's `sums`, applies `rest` (what the library left undone of the
 * step's epilogue) and stores the step's result. `sums` may be that result itself. */
nb_status nb_step_finishing_region(const nb_step *step, const nb_view *sums,
                                   const nb_epilogue *rest, nb_region *region);

/* The regions that go round a library which multiplies a step's codes as float16. The first two
 * write those operands, less their zero point, to the dense views `x` and `w`. The last does all of
 * the epilogue. */
nb_status nb_step_widening_regions(const nb_step *step, const nb_view *x, const nb_view *w,
                                   const nb_view *sums, nb_region regions[3]);

/* A region that copies one view to another of its shape, converting between float types. */
nb_status nb_copying_region(nb_expr_pool *pool, const nb_view *from, const nb_view *to,
                            nb_region *region);

/* Whether the step is a matmul, or a 1x1 convolution that amounts to one; if so gives that matmul,
 * which borrows the step's slots and has no region. */
bool nb_step_as_matmul(const nb_step *step, nb_step *matmul);

/* Whether an attention has a mask that may differ from row to row. */
static inline bool nb_step_mask_has_rows(const nb_step *step) {
    return step->mask.strides[2] != NB_ZERO && step->mask.shape.d[2] != NB_ONE;
}

/* Equal for steps that pose the same problem, whichever buffers they use. */
uint64_t nb_step_hash(const nb_step *step);

/* For a step that has choices: equal where the same tactics apply and are as fast. It is made of
 * types, sizes, strides and settings, and not of names, labels, generated forms or the values that
 * a refit may change. */
uint64_t nb_step_key(const nb_step *step, const nb_sizes *opt);

/* "conv float16[batch,64,56,56] by [64,64,3,3] + bias, relu" */
nb_label nb_step_label(const nb_step *step);

#endif
