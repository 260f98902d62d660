/* Layers that draw random values. Include netbuild.h.
 *
 * Each run draws anew, and so does each iteration of a loop. A value follows from the context's
 * seed, the number of runs since that was set, the layer's stream, and the element's row-major
 * position. So it is the same on every target, but for rounding. See nb_context_set_seed. */
#ifndef NETBUILD_LAYERS_RANDOM_H
#define NETBUILD_LAYERS_RANDOM_H

#include "../base.h"

typedef struct nb_random_options {
    /* Layers with equal keys have one stream. A layer with no key has a stream of its own, which
     * follows from how many such layers were added before it. */
    bool has_key;
    uint64_t key;
    uint64_t reserved[8];
} nb_random_options;

/* Values from `low` up to but without `high`, in the shape that a shape tensor gives. The two are
 * floats of the result's type, and broadcast to that shape. They and their difference have to be
 * finite; for 16-bit floats that difference is a float32. */
NB_API nb_tensor *nb_network_add_random_uniform(nb_network *network, nb_tensor *shape,
                                                nb_tensor *low, nb_tensor *high,
                                                const nb_random_options *options);

/* Likewise, from the normal distribution of this mean and standard deviation. */
NB_API nb_tensor *nb_network_add_random_normal(nb_network *network, nb_tensor *shape,
                                               nb_tensor *mean, nb_tensor *deviation,
                                               const nb_random_options *options);

#endif
