/* Steps as format version 1 had them. Its keys are hashes of those, so nothing here may change what
 * it gives. Only the first_format files know these forms. */
#ifndef NB_TUNING_FIRST_FORMAT_H
#define NB_TUNING_FIRST_FORMAT_H

#include "compiler/plan/plan.h"

/* A slot was a whole, dense buffer. */
typedef struct nb_first_slot {
    const void *identity; /* equal for those that were one buffer */
    nb_type type;
    nb_expr elements;
    bool constant;
} nb_first_slot;

typedef struct nb_first_slots {
    int count;
    nb_first_slot items[NB_MAX_SLOTS];
} nb_first_slots;

/* All that could follow a product's sums, in this order. Each type is the quantized one of what it
 * is named after, or none. */
typedef struct nb_first_epilogue {
    nb_type factors;
    bool has_zero_point, has_one_factor;
    nb_type rounded_sums; /* once the bias is added */
    nb_type residual;
    nb_opcode activation;
    double low, high;
    nb_type result;
} nb_first_epilogue;

/* A call's scales were one vector: a group of numbers for each quantization, and then each output
 * channel's factor, and its offset if x had a zero point. */
enum {
    NB_FIRST_RESULT_GROUP = 0,
    NB_FIRST_SUM_GROUP = 4,
    NB_FIRST_ROUNDED_SUM_GROUP = 8,
    NB_FIRST_RESIDUAL_GROUP = 12,
    NB_FIRST_X_GROUP = 16,
    NB_FIRST_FACTORS = 20
};
enum { NB_FIRST_SCALE = 1, NB_FIRST_ZERO_POINT = 2 };

typedef struct nb_first_step {
    const nb_step *today;
    nb_first_slots slots; /* the first is its one result */
    nb_view result, x, w, v, mask, bias, residual, scales;
    nb_first_epilogue epilogue;
    nb_region region; /* a region step's, or a product's generated form */
} nb_first_step;

/* The number of the slot with this identity, or `count`. */
int nb_first_slot_find(const nb_first_slots *slots, const void *identity);

/* Likewise, but adds one that is new. */
int nb_first_slot_add(nb_first_slots *slots, nb_first_slot slot);

/* Of a step that is no routine and no chain. Release its region, after a failure as well. */
nb_status nb_first_step_create(const nb_plan *plan, const nb_step *today, nb_first_step *step);

/* Makes a product's region from the rest of it. */
nb_status nb_first_step_generate(nb_first_step *step);

#endif
