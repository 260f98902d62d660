/* What the kernels for chains ask of their parts.
 *
 * Any epilogue will do, with these exceptions. A result that stays on the chip has to be dense rows
 * of floats, which the next part reads whole, as its x and in no other way. No part is quantized.
 */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_CHAIN_PARTS_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_CHAIN_PARTS_H

#include "ir/step/chain.h"
#include "targets/cuda/codegen/render_epilogue.h"

/* A matmul or 1x1 convolution as dense [M, K] by constant, dense [N, K]. */
typedef struct nb_product {
    const nb_step *step;
    nb_expr m;
    int64_t k, n;
    int size; /* of an operand's element */
} nb_product;

/* Whether a convolution or matmul computes in float32, unquantized, from constant weights, and its
 * epilogue loads nothing that the chain writes. */
bool nb_part_is_plain(const nb_step *part);

/* Whether a convolution's or matmul's one result is the x of `next`, element for element. */
bool nb_part_feeds(const nb_step *part, const nb_product *next);

bool nb_part_as_product(const nb_step *part, nb_product *product);

/* The neighbours along N that a thread finishes together: 4, 2 or 1. */
static inline int nb_product_store_width(const nb_product *product) {
    return (int)((product->n | 4) & -(product->n | 4));
}

/* Whether the device has mma.sync for a plain product's factors, and the product may use it. */
bool nb_part_suits_tensor_cores(const nb_cuda_device *device, const nb_step *part);

/* Gives a namespace the part's epilogue, and product_operands.cuh. */
void nb_part_define(nb_kernel_source *source, const char *name, const nb_step *part,
                    nb_epilogue_form form);

/* An index over at most three axes of a region, counted from its last. */
typedef struct nb_strides {
    nb_expr offset, along[3];
} nb_strides;

/* False if the region has more axes, or the index is not linear in them. */
bool nb_index_strides(const nb_region *region, nb_expr index, nb_strides *strides);

/* The extent of an axis, counted from the last; 1 past the first. */
static inline nb_expr nb_extent_from_last(const nb_region *region, int axis) {
    return axis < region->axis_count ? region->extents[region->axis_count - 1 - axis] : NB_ONE;
}

/* Whether `index` has these strides, wherever the extent is not 1, and no offset. */
bool nb_index_is(const nb_region *region, nb_expr index, const nb_expr along[3]);

#endif
