/* Products, and their parts, as regions. These define what a tactic has to compute. */
#ifndef NB_IR_STEP_GENERATE_H
#define NB_IR_STEP_GENERATE_H

#include "ir/step/epilogue.h"

/* Makes a product's generated form and label anew, from its epilogue. */
nb_status nb_step_generate(nb_step *step);

/* For a library that has written the value of an instruction of the epilogue to `given`: a region
 * that does the rest. That view may be one that the epilogue stores to. */
nb_status nb_finishing_region(const nb_step *step, int instruction, const nb_view *given,
                              nb_region *region);

/* A region that copies one view to another of its shape, converting between float types. */
nb_status nb_copying_region(nb_expr_pool *pool, const nb_view *from, const nb_view *to,
                            nb_region *region);

/* ---- Pieces, for a tactic's own regions. `at` has a coordinate for each axis of the view. ---- */

/* Starts a region with an outer axis for each of the shape's, and gives their variables. */
void nb_region_over(nb_expr_pool *pool, const nb_shape *shape, nb_order order, nb_region *region,
                    nb_expr *at);

/* The order in which a product's first result lies in memory. */
nb_order nb_step_result_order(const nb_step *step);

/* An element as a value of `type`, or 0 where `guard` is false. */
int nb_load_view(nb_region *region, nb_type type, const nb_view *view, const nb_expr *at,
                 nb_expr guard);
void nb_store_view(nb_region *region, int value, const nb_view *view, const nb_expr *at);

/* An element of x or w less its zero point, but not yet scaled; 0 unless `inside`. */
int nb_load_centered(nb_region *region, const nb_step *step, const nb_view *factor,
                     const nb_quantization *quantization, const nb_expr *at, nb_expr inside);

/* The instructions that have what a weight is decoded from; see nb_weight_codes. */
typedef struct nb_code_values {
    int bits;
    bool has_table;
    int byte, scale, zero_point; /* the last is not used with a table */
    int table[16];
} nb_code_values;

/* The weight at `k` along its row, as a float32. */
int nb_decode_weight(nb_region *region, const nb_code_values *values, nb_expr k);

/* For a step that has codes: weight(k, n) as a float32. */
int nb_load_coded_weight(nb_region *region, const nb_step *step, nb_expr k, nb_expr n);

/* Whether neither factor's scale varies along the sum, so that the sums can be scaled instead. */
bool nb_step_scales_sums(const nb_step *step);

/* For a quantized step that does: what the sum of centered products at `at` is multiplied by. */
int nb_load_sum_scale(nb_region *region, const nb_step *step, const nb_expr *at);

/* Appends all of the epilogue that follows `instruction`, which has `value`, and its stores. */
void nb_append_epilogue(nb_region *region, const nb_step *step, int instruction, int value,
                        const nb_expr *at);

#endif
