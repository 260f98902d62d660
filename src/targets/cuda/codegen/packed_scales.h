/* What turns the sums of a product of 8-bit values into its accumulator, as packed weights:
 * (sum + offset) * factor, with one of each for every output channel.
 *
 * The factor is x's scale times w's. With a zero point z, the sum of (x - z) w is that of x w, less
 * z times the sum of w, provided that any padding is z too. That second term is the offset. */
#ifndef NB_TARGETS_CUDA_CODEGEN_PACKED_SCALES_H
#define NB_TARGETS_CUDA_CODEGEN_PACKED_SCALES_H

#include "targets/cuda/codegen/kernel.h"

/* The views are dense float32 vectors over the output channels, in NB_PACKED_SLOT, each at a
 * multiple of NB_SLOT_ALIGNMENT bytes. */
typedef struct nb_packed_scales {
    nb_view factors;
    nb_view offsets;     /* absent unless x has a zero point */
    nb_view inverses;    /* absent unless there is a divisor */
    size_t size;         /* for the tactic's `packed` */
    nb_kernel_call call; /* for its `pack` to launch; it has to be saved and released too */
} nb_packed_scales;

/* Whether both factors are quantized to one type, with constant scales: one for x, and at most one
 * for each output channel of w. Only x may have a zero point, if w is constant and the same for the
 * whole batch. */
bool nb_step_can_pack_scales(const nb_step *step);

/* The view of such a step's first, second or third vector, of those that are not absent. */
nb_view nb_packed_vector(const nb_step *step, int number);

/* For a step that can. `divisor` is NULL, or a view whose first element, a constant, is wanted as
 * its inverse. Release the call after a failure as well. */
nb_status nb_packed_scales_make(nb_cuda_device *device, const nb_problem *problem,
                                const nb_view *divisor, nb_packed_scales *scales);

#endif
