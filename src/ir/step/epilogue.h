/* A product's epilogue: a region over its sums.
 *
 * Axis k of the region is axis k of the step's shape, and all are outer. Instruction 0 is the
 * NB_ACCUMULATOR: the sum of the products of x's and w's values, their scales included. There are
 * no reductions or checks, and no index depends on data. */
#ifndef NB_IR_STEP_EPILOGUE_H
#define NB_IR_STEP_EPILOGUE_H

#include "ir/step/step.h"

/* The type of the accumulator. */
static inline nb_type nb_step_accumulator_type(const nb_step *step) {
    return nb_step_is_quantized(step) ? NB_FLOAT32 : nb_compute_type(step->x.type);
}

/* Starts an epilogue: the axes and the accumulator. */
void nb_epilogue_begin(const nb_step *step, nb_region *epilogue);

/* Gives a step the epilogue that only stores its sums, and its generated form. */
nb_status nb_step_store_sums(nb_step *step, const nb_view *result);

/* What one of its loads or stores touches, with the step's shape; strides are 0 where it repeats.
 * False if that is no view. */
bool nb_epilogue_load_view(const nb_step *step, int instruction, nb_view *view);
bool nb_epilogue_store_view(const nb_step *step, int store, nb_view *view);

/* ---- Links: as much of an epilogue as a library might do ---- */

/* An operation on the value so far, which nothing else needs. Its other operand, if it has one, is
 * a number or a view. For a quantization or the reverse, the view is of the scale. */
typedef struct nb_link {
    int instruction;
    nb_opcode code;
    bool is_reversed; /* the value so far is the second operand, and their order matters */
    bool is_number;
    double number;
    nb_view view;
    bool is_dequantized; /* the view's elements are, before they are used */
} nb_link;

enum { NB_MAX_LINKS = 16 };

typedef struct nb_links {
    int count;
    nb_link items[NB_MAX_LINKS];
    /* They are all of the epilogue, but for a cast to the type of its one store. */
    bool are_whole;
} nb_links;

/* From the accumulator on, up to the first value that is stored or used twice. */
nb_links nb_epilogue_links(const nb_step *step);

/* The instruction whose value a library gives after `count` links. */
static inline int nb_links_value(const nb_links *links, int count) {
    return count ? links->items[count - 1].instruction : 0;
}

/* Whether it adds a dense vector of weights over the output channels, or a whole tensor. */
bool nb_link_is_bias(const nb_step *step, const nb_link *link);
bool nb_link_is_residual(const nb_step *step, const nb_link *link);

/* Whether a small change in the sums gives a small change in the results, by the links alone. */
bool nb_epilogue_is_smooth(const nb_step *step);

/* " + bias, relu" */
void nb_epilogue_label(const nb_step *step, nb_label *label);

#endif
