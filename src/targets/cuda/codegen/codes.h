/* Weights that are codes, for the kernels that decode them. */
#ifndef NB_TARGETS_CUDA_CODEGEN_CODES_H
#define NB_TARGETS_CUDA_CODEGEN_CODES_H

#include "targets/cuda/codegen/kernel.h"

/* Defines HAS_CODES for a product and, if it has them, appends codes.cuh. */
void nb_source_define_codes(nb_kernel_source *source, const nb_step *step);

#endif
