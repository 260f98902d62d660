/* The CPU's code for the routines of ir/graph/routines.h. */
#ifndef NB_TARGETS_CPU_ROUTINES_H
#define NB_TARGETS_CPU_ROUTINES_H

#include "ir/graph/routines.h"
#include "targets/target.h"

nb_status nb_cpu_make_routine(nb_device *device, const nb_problem *problem, nb_tactic **tactic);

#endif
