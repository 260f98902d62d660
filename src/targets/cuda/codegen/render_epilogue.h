/* A product's epilogue as `struct Epilogue`, for netbuild's own kernels. It has what render_flat.h
 * lists. For a convolution, m is the output pixel. The accumulators are `float [LANES]`, and there
 * is also:
 *
 *     void start(weights, accumulators)    sets them to what the sums start from
 *     void finish(arguments, weights, operands, batch, m, n, accumulators)
 *
 * The last computes the results and stores them, by vectors where their indices allow. In its place
 * there may be `compute`, which gives the values of the one store in a further argument. */
#ifndef NB_TARGETS_CUDA_CODEGEN_RENDER_EPILOGUE_H
#define NB_TARGETS_CUDA_CODEGEN_RENDER_EPILOGUE_H

#include "targets/cuda/codegen/packed_scales.h"
#include "targets/cuda/codegen/render_flat.h"

typedef struct nb_epilogue_form {
    int lanes;        /* a power of two */
    bool has_groups;  /* a convolution's groups are the batch. Otherwise n is the output channel. */
    bool starts_sums; /* the kernel calls `start`, which may then give the bias */
    bool stays_on_chip; /* `compute`, and not `finish` */
    bool is_centered;   /* the kernel has taken x's zero point off its elements */
    bool is_paired;     /* the lanes of a further accumulator follow those of the first */
} nb_epilogue_form;

/* Whether the sums are float32, or those of nb_step_can_pack_scales, and all of the step can be
 * indexed with an int. Any epilogue of such a product can be rendered. */
bool nb_step_suits_own_kernels(const nb_step *step);

/* For such a step. The accumulators of a quantized one are not yet scaled. */
void nb_source_define_epilogue(nb_kernel_source *source, const nb_step *step,
                               nb_epilogue_form form);
nb_flat_needs nb_epilogue_measure(const nb_step *step, nb_epilogue_form form);

/* nb_kernel_tactic_make for a kernel with such an epilogue: it also packs a quantized step's
 * scales. `is_centered` is the form's. */
nb_status nb_product_tactic_make(nb_cuda_device *device, const nb_problem *problem,
                                 const char *spec, nb_kernel_describer describe, bool is_centered,
                                 nb_tactic **tactic);

#endif
