/* How a region is spread over a GPU's threads. */
#ifndef NB_TARGETS_CUDA_CODEGEN_SCHEDULE_H
#define NB_TARGETS_CUDA_CODEGEN_SCHEDULE_H

#include "targets/cuda/codegen/kernel.h"

enum { NB_MAX_TILED_LOADS = 4 };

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
    /* Unless both axes are long. Then these loads go through tiles of this size. */
    int tiled_count, tiled[NB_MAX_TILED_LOADS], tile_along, tile_across;
    int64_t usual_columns; /* the items along the vector axis at `opt` */
} nb_region_schedule;

nb_region_schedule nb_schedule_region(const nb_cuda_device *device, const nb_sizes *opt,
                                      const nb_region *region);

/* With vectors along `axis`, and a thread for each item. */
nb_region_schedule nb_schedule_along(const nb_region *region, int axis);

typedef struct nb_row_sizes {
    int64_t items, steps; /* that it should be quick for */
    int64_t most_steps;   /* that it has to take */
} nb_row_sizes;

/* Chooses the threads of a reduction anew. */
void nb_schedule_split(const nb_cuda_device *device, nb_row_sizes sizes, nb_region_schedule *s);

static inline bool nb_schedule_takes(const nb_region_schedule *s, int64_t steps) {
    return !s->trips || steps <= (int64_t)s->trips * s->split;
}

#endif
