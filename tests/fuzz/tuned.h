/* A network with a step for each family of CUDA tactics that has settings to parse. */
#ifndef NB_TESTS_FUZZ_TUNED_H
#define NB_TESTS_FUZZ_TUNED_H

#include "fuzz.h"

static inline nb_network *tuned_network(void) {
    static float values[16 * 16 * 3 * 3];
    for (size_t i = 0; i < NB_COUNT(values); i++)
        values[i] = (float)(i % 7);
    nb_network *n = NULL;
    HOLDS(nb_network_create(&n) == NB_OK);
    nb_tensor *x = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(-1, 3, 16, 16));
    const nb_dims kernels[] = {NB_DIMS(16, 3, 3, 3), NB_DIMS(16, 16, 3, 3), NB_DIMS(16, 1, 3, 3),
                               NB_DIMS(2, 16, 3, 3)};
    for (size_t i = 0; i < NB_COUNT(kernels); i++)
        x = nb_network_add_convolution_nd(
            n, x, nb_network_add_constant(n, NB_FLOAT32, kernels[i], values), NULL,
            &(nb_convolution_options){.groups = kernels[i].d[1] == 1 ? 16 : 1});
    x = nb_network_add_attention(n, x, x, x, NULL);
    HOLDS(nb_network_mark_output(n, x, "y") == NB_OK);
    return n;
}

#endif
