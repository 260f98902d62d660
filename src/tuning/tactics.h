/* Giving a plan's steps their tactics, and keeping those in a cache. */
#ifndef NB_TUNING_TACTICS_H
#define NB_TUNING_TACTICS_H

#include "compiler/plan/plan.h"
#include "netbuild/builder.h"

typedef struct nb_progress {
    nb_progress_callback callback;
    void *user;
} nb_progress;

/* Fails with NB_ERROR_CANCELLED if the callback says so. */
nb_status nb_progress_report(const nb_progress *progress, const char *phase, size_t done,
                             size_t total);

typedef struct nb_tuning {
    int level; /* 0 times nothing */
    size_t workspace_limit;
    const nb_cache *known; /* choices and code from before, or NULL */
    bool strict;           /* fail where `known` has no choice that works */
    bool ignore_code;
    bool assumes_fusions; /* an offline device takes chains as if they had won */
    nb_progress progress;
    const nb_tracing *tracing; /* or NULL */
} nb_tuning;

/* Gives every step its tactics, ready to run. That may fuse some of them, and so change the buffers
 * and the arena; see chains.h. The weights have to be loaded, unless the device is
 * offline. The device has to be entered. */
nb_status nb_plan_choose_tactics(nb_plan *plan, nb_device *device, const nb_tuning *tuning);

/* The last part of that: has each step's tactics pack its weights. */
nb_status nb_plan_pack_weights(nb_plan *plan, nb_device *device);

/* ---- Tactics in a cache ---- */

/* What a cache holds, in place of a tactic's spec, for a chain that was no gain. */
#define NB_SEPARATE "separate"

/* Names the problem of a step that has choices, and the sizes that it is tuned for. */
nb_label nb_plan_key(const nb_plan *plan, const nb_step *step);

/* Appends the specs in an entry, which has one on each line. */
nb_status nb_read_specs(const nb_blob *lines, nb_specs *specs);

/* Fills an empty list with what `known`, which may be NULL or of an earlier format, has for such a
 * step. */
nb_status nb_recall_specs(const nb_cache *known, const nb_plan *plan, const nb_step *step,
                          nb_specs *specs);
/* Likewise, but only what it has under a key of format version 1. */
nb_status nb_recall_first_format(const nb_cache *known, const nb_plan *plan, const nb_step *step,
                                 nb_specs *specs);
nb_status nb_save_spec(nb_cache *cache, const char *key, const char *spec);

/* Keeps the choices, and what makes them quick to ready. */
nb_status nb_plan_save_tactics(const nb_plan *plan, nb_cache *cache);

#endif
