/* The few specs that a model of the GPU expects to be fastest. */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_SHORTLIST_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_SHORTLIST_H

#include "targets/target.h"
#include <math.h>

enum { NB_SHORTLIST_LENGTH = 12 };

/* Starts as zeros, and stays sorted. */
typedef struct nb_shortlist {
    int count;
    struct {
        double cycles;
        nb_label spec;
    } items[NB_SHORTLIST_LENGTH];
} nb_shortlist;

/* A spec whose cycles are infinite is left out. */
void nb_shortlist_add(nb_shortlist *list, double cycles, const char *format, ...) NB_PRINTF(3);

/* Appends as many as the level asks for. */
nb_status nb_shortlist_propose(const nb_shortlist *list, int level, nb_specs *specs);

/* The number after " key=", within bounds that keep a product of two an int; 0 if there is none. */
static inline int nb_spec_setting(const char *spec, const char *key) {
    return (int)nb_smaller(nb_larger(nb_spec_number(spec, key, 0), 0), INT16_MAX);
}

#endif
