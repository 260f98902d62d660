/* A step of a plan, as a target sees it: a problem over a list of operands. An operand's position
 * in that list is its slot, by which views and regions name it. */
#ifndef NB_IR_STEP_STEP_H
#define NB_IR_STEP_STEP_H

#include "ir/graph/graph.h"
#include "ir/step/region.h"
#include "ir/step/view.h"

typedef enum nb_access { NB_READ = 1, NB_WRITE = 2, NB_UPDATE = NB_READ | NB_WRITE } nb_access;

/* The buffer of a tensor that never leaves a chain. Its slot has no address. */
enum { NB_NO_BUFFER = -1 };

/* How an operand moves through its buffer as a loop runs: by `bytes` for each iteration that has
 * ended, and for `ahead` more. After `period` moves, unless that is 0, it is back at the start.
 * Where it moves by no bytes, the places are allocations of their own. */
typedef struct nb_motion {
    size_t span; /* the plan's number for the loop */
    int ahead, period;
    nb_expr bytes;
} nb_motion;

/* A tensor that a step reads, writes or updates in place. What a step writes overlaps none of its
 * other operands, though they may be parts of one buffer. */
typedef struct nb_operand {
    int buffer; /* the plan's number for it */
    nb_access access;
    bool constant;    /* weights: the same address and contents in every run */
    nb_value value;   /* that it holds, or holds a part of */
    nb_value source;  /* where it is only a piece or a row of that, the value of this; else NULL */
    nb_view view;     /* of all that is written, or may be read */
    nb_expr start;    /* the elements from its buffer's address to its slot's */
    nb_expr elements; /* from there to past the view's last. Gaps may hold other tensors. */
    nb_motion motion;
} nb_operand;

/* An element q of a quantized factor stands for (q - zero point) * scale. Those two are float32,
 * and have the factor's rank. Along an axis, their extent is 1 if all elements share them. */
typedef struct nb_quantization {
    nb_view scales, zero_points; /* the first is absent if it is not quantized; the second if 0 */
    int block_axis;
    int64_t block; /* the neighbours along that axis that share them, or 0 for no blocks */
} nb_quantization;

/* The weights of a matmul whose x is float32, float16 or bfloat16, kept as unsigned codes:
 *
 *     weight(k, n) = (code(k, n) - zero point(k / block, n)) * scale(k / block, n)
 *     weight(k, n) = table[code(k, n)] * scale(k / block, n)          if there is a table
 *
 * The batch is 1, K and N are numbers above 0, and x [1, M, K] has a stride of 1 along K. The
 * step's `w` is the codes' bytes, as uint8 [1, pitch, N]: so K is not its extent, but only x's.
 * Each output channel has `pitch` bytes in a row, the least multiple of 16 that holds K codes. The
 * first code of a byte is in its low bits, and those past K may be anything.
 *
 * `w` and the views here are constant, and dense from their slots' addresses with axis 1 innermost:
 * in memory they are [N][pitch] and [N][blocks], for blocks = ceil(K / block). The sums are
 * float32, and reach the epilogue with their scales applied. A tactic may round a weight to x's
 * type, and may scale the sum of a block instead of its weights. Neither factor has an
 * nb_quantization. */
typedef struct nb_weight_codes {
    int bits;            /* 2, 4 or 8; 0 for any other step */
    int zero_point;      /* of all blocks if `zero_points` is absent, below 1 << bits; else 0 */
    int64_t block;       /* a multiple of 16; at least K if a channel has one scale */
    nb_view scales;      /* [1, blocks, N] of float32, float16 or bfloat16, whatever x's type */
    nb_view zero_points; /* absent, or likewise: uint8 below 1 << bits, or of the scales' type */
    nb_view table;       /* absent, or float32 [16] for 4 bits, and then no zero point is used */
} nb_weight_codes;

/* Keys hold these numbers. */
typedef enum nb_step_kind {
    NB_STEP_REGION,
    /* x [batch, M, K] by w [batch, K, N]. The target has agreed to their strides. */
    NB_STEP_MATMUL,
    /* See NB_CONV; there are 2 or 3 spatial axes. The target has agreed to the strides. */
    NB_STEP_CONV,
    /* See NB_ATTENTION; x and w are q and k. Those and v have one type and a stride of 1 along
     * their last axis. Slot 0 is the result, which is row-major. Heads and their sizes are numbers.
     * No region can express it, so a target that asks for it supplies the generated form itself. */
    NB_STEP_ATTENTION,
    /* The routine `node`, which NB_GENERATED runs. Its operands are dense, in the layouts and
     * types that the target has asked for. Slot 0 is its result; then come its inputs, and the
     * further results that something reads. A routine that updates its first input in place has one
     * slot for that and its result. */
    NB_STEP_ROUTINE,
    /* Its `parts` in turn, as one kernel; it has no generated form. The parts share its operands.
     */
    NB_STEP_CHAIN
} nb_step_kind;

typedef struct nb_step {
    nb_step_kind kind;
    nb_expr_pool *pool;
    int operand_count;
    nb_operand *operands;
    const nb_origin *origin;
    nb_value node; /* that it was made for */
    /* Its launch waits for the stream, so a run that has it cannot be recorded or captured. */
    bool synchronizes;
    /* Under programmatic dependent launch: it shares no memory with the step before it but what
     * both only read. */
    bool pdl_independent;
    bool only_copies; /* an input to an output, so it is left out where those have one address */
    /* A condition on the sizes, under which it is left out of a run; see chain.h. */
    nb_expr idle_if;
    uint32_t first_check; /* the number that the first of its checks has in the engine */

    /* The whole of a region step. Of a product, the generated form: slow, but always possible. */
    nb_region region;

    struct nb_step *parts;
    int part_count;

    /* The rest is for library steps. */
    nb_shape shape; /* of what it computes */
    nb_view x, w;   /* of one type, unless one is quantized or w has codes */
    nb_quantization x_quantization, w_quantization;
    nb_weight_codes codes;
    nb_region
        epilogue; /* of a product: all that follows its sums, and the stores; see epilogue.h */
    nb_label epilogue_label;        /* kept, since finding it adds to the pool */
    nb_view v, mask, bounds, sinks; /* of an attention */
    nb_attributes attributes;
    bool allows_tf32;
} nb_step;

void nb_step_release(nb_step *step);
const char *nb_step_kind_name(nb_step_kind kind);

static inline bool nb_step_is_product(const nb_step *step) {
    return step->kind == NB_STEP_MATMUL || step->kind == NB_STEP_CONV;
}

/* Whether a target may have several tactics for it. */
static inline bool nb_step_has_choices(const nb_step *step) {
    return step->kind != NB_STEP_REGION && step->kind != NB_STEP_ROUTINE;
}

static inline bool nb_step_measures(const nb_step *step) {
    return step->kind == NB_STEP_ROUTINE && step->node->primitive == NB_MEASURE;
}

/* ---- Operands ---- */

const char *nb_access_name(nb_access access);

/* Whether it writes or updates memory there. */
static inline bool nb_step_writes(const nb_step *step, int slot) {
    return step->operands[slot].access & NB_WRITE && step->operands[slot].buffer != NB_NO_BUFFER;
}

/* Whether one writes to the buffer of a state that the other uses, so that no kernel can do both.
 */
bool nb_steps_contend_for_state(const nb_step *a, const nb_step *b);

/* Whether it is left out of a run at these sizes: by `idle_if`, or since all that it writes is
 * empty. */
bool nb_step_is_idle(const nb_step *step, const nb_sizes *sizes);

/* The slot of a routine's input, or of its result; -1 for a further result that nothing reads. */
int nb_step_input_slot(const nb_step *step, int input);
int nb_step_result_slot(const nb_step *step, int result);

/* Which result a written operand is: a routine's own number, else its place among the written. */
int nb_step_result_number(const nb_step *step, int slot);

/* How often it has moved. `iterations` has those that each loop has ended, and is NULL for none. */
uint64_t nb_operand_moves(const nb_operand *operand, const int64_t *iterations);

/* Whether one of its operands has no bound; see nb_expr_is_unbounded. */
bool nb_step_is_unbounded(const nb_step *step);

/* The bytes from the address of its buffer to that of its slot. */
int64_t nb_operand_offset(const nb_operand *operand, const nb_sizes *sizes,
                          const int64_t *iterations);

static inline size_t nb_operand_bytes(const nb_operand *operand, const nb_sizes *sizes) {
    return (size_t)nb_larger(nb_evaluate(sizes, operand->elements), 0) *
           nb_type_size(operand->view.type);
}

enum { NB_STEP_VIEWS = 13 };

/* Lists those of a library step's views that are not absent, and returns how many. */
int nb_step_views(const nb_step *step, nb_view *views[NB_STEP_VIEWS]);

/* Has its views and regions name slot numbers[s] for each slot s. The operands stay. */
void nb_step_renumber(nb_step *step, const int *numbers);

/* ---- Products ---- */

/* The axis of `shape` that counts output channels: N of a matmul. */
static inline int nb_step_channel_axis(const nb_step *step) {
    return step->kind == NB_STEP_CONV ? 1 : 2;
}

static inline bool nb_step_is_quantized(const nb_step *step) {
    return step->x_quantization.scales.type || step->w_quantization.scales.type;
}

/* Whether it is a matmul with nb_weight_codes, which does not count as quantized. */
static inline bool nb_step_has_codes(const nb_step *step) {
    return step->codes.bits != 0;
}

/* Whether it, or one of its parts, is such a matmul. */
static inline bool nb_step_reads_codes(const nb_step *step) {
    bool reads = nb_step_has_codes(step);
    for (int i = 0; i < step->part_count; i++)
        reads |= nb_step_has_codes(&step->parts[i]);
    return reads;
}

/* For such a matmul: the bytes of codes, and the scales, that each output channel has. */
static inline int64_t nb_step_code_pitch(const nb_step *step) {
    return nb_expr_low(step->pool, step->w.shape.d[1]);
}

static inline int64_t nb_step_code_blocks(const nb_step *step) {
    return nb_expr_low(step->pool, step->codes.scales.shape.d[1]);
}

/* The order in which a library computes a step's result. */
nb_order nb_step_library_order(const nb_step *step);

/* Whether it is a convolution whose input does not have its channels innermost. */
bool nb_step_reads_planar(const nb_step *step);

/* Whether the step is a matmul, or a 1x1 convolution that amounts to one; if so gives that matmul,
 * which borrows the step's operands and has no region or epilogue. */
bool nb_step_as_matmul(const nb_step *step, nb_step *matmul);

/* A view of a convolution's x or result as [1, pixels, channels], if it has a pitch. A matmul's
 * stays as it is. */
bool nb_step_as_rows(const nb_step *step, const nb_view *view, nb_view *rows);

/* Whether an attention has a mask that may differ from row to row. */
static inline bool nb_step_mask_has_rows(const nb_step *step) {
    return step->mask.strides[2] != NB_ZERO && step->mask.shape.d[2] != NB_ONE;
}

/* Whether the keys in a row's future are sure to weigh nothing. With a finite fill they do so only
 * beside a real score. It may add to the pool. */
static inline bool nb_step_skips_future(const nb_step *step) {
    return step->attributes.fill.real == -__builtin_inf() ||
           (step->attributes.fill.real < NB_ABSORBING && !step->mask.type &&
            nb_expr_never_negative(step->pool, step->attributes.value));
}

/* ---- Telling steps apart ---- */

typedef NB_VECTOR(int64_t) nb_step_signature;

/* Appends all that a tactic can see of a step. Two steps of one plan with equal signatures can
 * share their tactics, whichever buffers they use. Returns false if memory has run out. */
bool nb_step_sign(const nb_step *step, nb_step_signature *signature);

/* For a step that has choices: equal where the same tactics apply and are as fast. It is made of
 * types, sizes, strides and settings, and not of names, labels, generated forms or the values that
 * a refit may change. */
uint64_t nb_step_key(const nb_step *step, const nb_sizes *opt);

/* "conv float16[batch,64,56,56] by [64,64,3,3] + bias, relu" */
nb_label nb_step_label(const nb_step *step);

#endif
