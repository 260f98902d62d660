/* A fused region: one kernel's worth of loads, scalar operations and reductions, and its stores.
 *
 * It runs once for each point of its outer axes. The remaining, inner axes are those that its
 * reductions run over. An instruction that depends on them has a value for each of their points,
 * and if the results are such, they are stored for each. So softmax is one region: two reductions
 * over a row, then a store along it. Axis k is expression variable k, outermost first. */
#ifndef NB_IR_STEP_REGION_H
#define NB_IR_STEP_REGION_H

#include "ir/expr/shape.h"
#include "ir/opcode.h"

struct nb_node;

/* The operands that a step may have. A tactic's own regions may name two further slots: its
 * workspace, and the weights that it has packed. */
enum { NB_MAX_SLOTS = 48, NB_WORKSPACE_SLOT = NB_MAX_SLOTS, NB_PACKED_SLOT };

enum { NB_MAX_STORES = 4 };

typedef enum nb_instruction_kind {
    NB_LOAD,       /* element `index` of `slot` where `guard` holds, else 0 */
    NB_LITERAL,    /* `literal` */
    NB_POSITION,   /* the value of `index` */
    NB_APPLY,      /* `code` of the operands */
    NB_ACCUMULATE, /* `code` of operand 0 over all inner axes */
    /* The int64 operand 0. Where the bool operand 2 holds, that is reported as out of range, and
     * gives way to 1 + operand 1, the highest allowed. `slot` numbers it among its kind. */
    NB_REPORT,
    NB_ACCUMULATOR /* a product's sum; only in its epilogue, which no target runs alone */
} nb_instruction_kind;

/* Values have nb_compute_type(type): only a load, or a cast, treats 16-bit floats as such. */
typedef struct nb_instruction {
    nb_instruction_kind kind;
    nb_type type;
    nb_opcode code;
    int operands[3]; /* earlier instructions */
    int slot;
    nb_expr index, guard; /* these may name earlier int64 instructions as variables */
    nb_scalar literal;
    uint32_t axes; /* those that it depends on, directly or not; set by nb_region_finish */
    const struct nb_node *check; /* that an NB_REPORT comes from */
} nb_instruction;

/* Each store writes an element for every point of the same axes. */
typedef struct nb_store {
    int value; /* an instruction */
    int slot;
    nb_type type; /* the value's, or for a float any floating-point type */
    nb_expr index;
    nb_expr guard; /* where it stores at all: everywhere, but in regions that a CUDA tactic makes */
} nb_store;

typedef struct nb_region {
    nb_expr_pool *pool;
    int outer_count, axis_count;
    nb_expr extents[NB_MAX_AXES];
    NB_VECTOR(nb_instruction) instructions;
    int store_count;
    nb_store stores[NB_MAX_STORES];
} nb_region;

void nb_region_release(nb_region *region);
nb_status nb_region_copy(const nb_region *region, nb_region *copy);

/* Adds an axis after the others, and gives its variable. Outer axes are added first. */
nb_expr nb_region_add_axis(nb_region *region, nb_expr extent, bool inner);

/* Each gives the number of an instruction, which may have been there already. Running out of memory
 * sticks to the pool. */
int nb_region_load(nb_region *region, nb_type type, int slot, nb_expr index, nb_expr guard);
int nb_region_literal(nb_region *region, nb_type type, nb_scalar value);
int nb_region_position(nb_region *region, nb_type type, nb_expr index);
int nb_region_apply(nb_region *region, nb_opcode code, nb_type type, int a, int b, int c);
int nb_region_accumulate(nb_region *region, nb_opcode code, nb_type type, int value);
int nb_region_accumulator(nb_region *region, nb_type type);
/* For a kernel whose epilogue joins two sums: the second. Its `slot` is 1. */
int nb_region_further_accumulator(nb_region *region, nb_type type);

int nb_region_report(nb_region *region, const struct nb_node *check, int value, int highest,
                     int is_wrong);
int nb_region_report_count(const nb_region *region);

/* The caller sees to it that there is room. */
void nb_region_store(nb_region *region, int value, nb_type type, int slot, nb_expr index);

/* Has its loads and stores name slot numbers[s] for each slot s of an operand. */
void nb_region_renumber(nb_region *region, const int *numbers);

/* Renumbers the axes: axis k becomes the one that was order[k]. */
void nb_region_reorder(nb_region *region, const int *order);

/* Drops axes of extent 1, merges neighbours that every index treats as one, and fills in `axes`.
 * Afterwards there is an outer axis, if only of extent 1. */
nb_status nb_region_finish(nb_region *region);

/* Only fills in `axes`. */
nb_status nb_region_find_axes(nb_region *region);

static inline uint32_t nb_region_inner_axes(const nb_region *region) {
    return (1U << region->axis_count) - (1U << region->outer_count);
}

/* The values count too: an empty result has strides of 0, so its index may name no axis. */
static inline bool nb_region_stores_inner(const nb_region *region) {
    uint32_t axes = 0;
    for (const nb_store *store = region->stores; store < region->stores + region->store_count;
         store++)
        axes |= nb_expr_variables(region->pool, store->index) |
                region->instructions.items[store->value].axes;
    return axes & nb_region_inner_axes(region);
}

/* The number of entries of `operands` that an instruction uses. */
int nb_instruction_arity(const nb_instruction *instruction);

/* Sets needed[i] for instruction `last` and all that it needs, but not for what lies behind a
 * reduction: the instructions to run, in order, for one point. */
void nb_region_mark_needed(const nb_region *region, int last, bool *needed);

/* Likewise, for the values of all stores. */
void nb_region_mark_stored(const nb_region *region, bool *needed);

/* ---- Copying one region's instructions into another ---- */

enum { NB_MAX_SPLICED = 256 };

/* The source has at most NB_MAX_SPLICED instructions, no checks, and no index that depends on data.
 * Only what a copied value needs is copied. */
typedef struct nb_splice {
    const nb_region *source;
    const nb_expr *axes; /* in place of each of its axes; NULL to keep them */
    const int *slots;    /* likewise, of its operands' slots */
    /* What each instruction has become, or -1. Setting one beforehand replaces it. */
    int values[NB_MAX_SPLICED];
} nb_splice;

bool nb_region_can_be_spliced(const nb_region *region);
nb_splice nb_splice_begin(const nb_region *source, const nb_expr *axes, const int *slots);
int nb_splice_value(nb_splice *splice, nb_region *to, int instruction);
void nb_splice_store(nb_splice *splice, nb_region *to, int store);

/* ---- Describing ---- */

/* The names of its operations, each once, but for those that `done` needs; -1 for all. */
nb_label nb_region_label(const nb_region *region, int done);

/* One line for the axes, each instruction, and each store. */
void nb_region_print(const nb_region *region, nb_text *text);

#endif
