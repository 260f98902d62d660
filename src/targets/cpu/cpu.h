/* What the files of the CPU target share. */
#ifndef NB_TARGETS_CPU_H
#define NB_TARGETS_CPU_H

#include "targets/target.h"

typedef struct nb_cpu_device {
    nb_device base;
    nb_families excluded;
    struct nb_onednn *onednn; /* NULL until a tactic needs it */
} nb_cpu_device;

extern const nb_abilities nb_cpu_abilities;

/* ---- The tile interpreter ---- */

/* A region made ready for it. It borrows the region. */
typedef struct nb_interpreter nb_interpreter;

nb_status nb_interpreter_create(const nb_region *region, int threads, nb_interpreter **interpreter);
void nb_interpreter_destroy(nb_interpreter *interpreter);

/* May replace it with a quicker one, for the same region with more axes. This adds to the pool. If
 * it fails, there is still an interpreter to destroy. */
nb_status nb_interpreter_split_axes(nb_interpreter **interpreter);

/* After that, prepares `region`, the one that it was created for, in further ways for runs whose
 * extents are far from their bounds. This adds to the pool too. */
nb_status nb_interpreter_add_variants(nb_interpreter *interpreter, const nb_region *region);

/* The bytes of workspace that a run needs. */
size_t nb_interpreter_workspace(const nb_interpreter *interpreter);

/* `room` has the bytes of each slot. A load outside them gives 0, and a store there is dropped; so
 * may those of the same pixel's other channels. */
void nb_interpreter_run(const nb_interpreter *interpreter, const nb_launch *launch,
                        const size_t *room);

/* ---- oneDNN, where NB_WITH_ONEDNN is defined ---- */

/* The family of its tactics. The rest of a spec only tells a reader which kernel was taken. */
#define NB_ONEDNN "onednn"

nb_label nb_onednn_version(void);
nb_status nb_onednn_make_tactic(nb_cpu_device *device, const nb_problem *problem,
                                nb_tactic **tactic);

/* After the device's tactics were destroyed. */
void nb_onednn_close(struct nb_onednn *onednn);

#endif
