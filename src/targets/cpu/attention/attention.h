/* Attention as one step, in memory that does not grow with the lengths. */
#ifndef NB_TARGETS_CPU_ATTENTION_ATTENTION_H
#define NB_TARGETS_CPU_ATTENTION_ATTENTION_H

#include "targets/target.h"

/* The target's answer; see abilities.h. */
bool nb_cpu_fuses_attention(const nb_device *device, const nb_attention_sizes *sizes);

/* The step's NB_GENERATED. */
nb_status nb_cpu_make_attention(nb_device *device, const nb_problem *problem, nb_tactic **tactic);

#endif
