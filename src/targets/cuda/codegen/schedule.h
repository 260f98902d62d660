/* How a region is spread over a GPU's threads. */
#ifndef NB_TARGETS_CUDA_CODEGEN_SCHEDULE_H
#define NB_TARGETS_CUDA_CODEGEN_SCHEDULE_H

#include "targets/cuda/codegen/kernel.h"

/* An item is one point of the outer axes, or `lanes` of them if the vector axis is outer. */
typedef struct nb_region_schedule {
    int vector_axis, lanes;      /* a thread takes `lanes` neighbouring points along this axis */
    nb_expr counts[NB_MAX_AXES]; /* the extents, with that axis's divided by `lanes` */
    nb_expr items, inner_steps;  /* their products over the outer and the inner axes */
    int threads, split;  /* of a block, and those of them that share an item's inner steps */
    bool split_is_minor; /* the threads that share an item are neighbours */
    int trips;           /* if not 0, the most inner steps of a thread, kept in registers */
    /* If not -1, an outer axis along which a transposed input is contiguous. Neighbouring threads
     * then take `run` steps along the vector axis, and next go along this one. */
    int cross_axis, run;
} nb_region_schedule;

nb_region_schedule nb_schedule_region(const nb_cuda_device *device, const nb_sizes *opt,
                                      const nb_region *region);

#endif
