/* The kernels for the routines of ir/graph/routines.h. */
#ifndef NB_TARGETS_CUDA_KERNELS_ROUTINES_ROUTINES_H
#define NB_TARGETS_CUDA_KERNELS_ROUTINES_ROUTINES_H

#include "ir/graph/routines.h"
#include "targets/cuda/cuda_target.h"

nb_status nb_cuda_make_routine(nb_cuda_device *device, const nb_problem *problem,
                               nb_tactic **tactic);

/* See abilities.h. */
nb_layout nb_cuda_routine_layout(const nb_node *node, int input);
bool nb_cuda_routine_takes(const nb_node *node, int input, nb_type type);

#endif
