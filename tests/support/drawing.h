/* The operations of random networks. Each takes any tensor of any size, empty ones too. Its choices
 * depend only on the seed, the ranks and the fixed extents, so that every evaluation defines the
 * same network. */
#ifndef NB_TESTS_SUPPORT_DRAWING_H
#define NB_TESTS_SUPPORT_DRAWING_H

#include "support/layers.h"
#include "support/random.h"

extern uint64_t drawing_state;

static inline int choose(int low, int high) {
    return random_int(&drawing_state, low, high);
}

static inline int any_axis(const tensor *x) {
    return choose(0, x->dims.rank - 1);
}

/* More often than not, one that keeps 16-byte vectors aligned. */
static inline int64_t any_width(void) {
    return choose(0, 2) ? 8 : choose(1, 6);
}

/* The extent if it is fixed, else -1. */
static inline int64_t fixed(const tensor *x, int axis) {
    return nb_tensor_shape(x->handle).d[axis];
}

static inline tensor *squash(tensor *x) {
    return activation(x, NB_ACTIVATION_CLIP, &(nb_activation_options){.alpha = -2, .beta = 2});
}

/* ---- random_network.c ---- */

tensor *mapped(tensor *x);
tensor *transposed(tensor *x);
tensor *sliced_along(tensor *x, int axis);

/* Puts the shape tensor `middle` in the place of `count` axes. */
tensor *with_axes(tensor *x, int axis, int count, tensor *middle);

/* ---- random_branches.c ---- */

/* Splits and joins, products with epilogues, several results, updates, loops and branches. */
tensor *branched(tensor *x);

#endif
