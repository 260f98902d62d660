/* What the tactics for an attention step share. */
#ifndef NB_TARGETS_CUDA_KERNELS_ATTENTION_ATTENTION_H
#define NB_TARGETS_CUDA_KERNELS_ATTENTION_ATTENTION_H

#include "targets/cuda/codegen/kernel.h"

/* The axes of q, k and v. */
enum { NB_BATCH_AXIS, NB_HEAD_AXIS, NB_ROW_AXIS, NB_DEPTH_AXIS };

/* Whether every row of q, k and v is whole, aligned pieces of 16 bytes. */
bool nb_attention_is_aligned(const nb_step *step);

/* The generated form of an attention step: attention_plain.cu. */
nb_status nb_plain_attention_call(nb_cuda_device *device, const nb_step *step,
                                  nb_kernel_call *call);

#endif
