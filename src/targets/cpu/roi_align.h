/* The CPU's code for NB_ROI_ALIGN. */
#ifndef NB_TARGETS_CPU_ROI_ALIGN_H
#define NB_TARGETS_CPU_ROI_ALIGN_H

#include "ir/graph/graph.h"

/* `shape` and `image` are the extents of the result and of input 0. */
void nb_cpu_roi_align(nb_value node, nb_dims shape, nb_dims image, void *result,
                      void *const *inputs, int64_t samples, int threads);

#endif
