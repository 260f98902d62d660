/* The tactic for a few rows by large float32 weights, which it reads where they lie. */
#ifndef NB_TARGETS_CPU_GEMV_H
#define NB_TARGETS_CPU_GEMV_H

#include "targets/target.h"

#define NB_CPU_GEMV "gemv"

/* Whether it serves a step at some sizes. It declines those with more rows. */
bool nb_cpu_gemv_applies(const nb_step *step);

nb_status nb_cpu_make_gemv(nb_device *device, const nb_problem *problem, nb_tactic **tactic);

#endif
