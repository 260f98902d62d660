/* The engine: a portable graph with its profiles, and the plans made from them for one device. */
#ifndef NB_ENGINE_ENGINE_H
#define NB_ENGINE_ENGINE_H

#include "base/metadata.h"
#include "engine/growth.h"
#include "engine/refit_graph.h"
#include "engine/self_test.h"
#include "engine/weights.h"
#include "ir/graph/describe.h"
#include "ir/graph/ports.h"
#include "netbuild/engine.h"
#include "tuning/tactics.h"

struct nb_engine {
    atomic_size_t references;

    /* What a file holds. */
    nb_graph *graph;
    NB_VECTOR(nb_profile_bounds) profiles;
    nb_target built_for;
    nb_card card; /* that it was built for, or zeros: inspecting it plans for this one */
    size_t workspace_limit;
    nb_families excluded;
    char *accuracy; /* the builder's report as JSON, or NULL */
    nb_cache cache;
    nb_label cache_identity;
    nb_refit_graph refit_graph;
    nb_self_test self_test;
    nb_metadata metadata;

    nb_device *device;
    int threads;                   /* as the device was opened */
    nb_device_allocator allocator; /* likewise: that of its load or build, or zeros */
    bool ignores_code;             /* that of the cache is not trusted */
    nb_label why_offline;
    nb_states states;           /* in the order of their inputs */
    NB_VECTOR(nb_plan *) plans; /* one for each profile */
    nb_growth *growth;          /* likewise */
    uint32_t check_count;       /* in all their steps */
    nb_weights weights;
};

/* With one reference and nothing else; NULL if memory has run out. */
nb_engine *nb_engine_create(void);

/* With the profiles and settings of `model`, but no graph or device. Destroy it after a failure
 * too. */
nb_status nb_engine_create_like(const nb_engine *model, nb_engine **engine);

/* Adds a profile in which each of `count` symbols is 0. */
nb_status nb_engine_add_profile(nb_engine *engine, size_t count, nb_profile_bounds **range);

/* Makes the plans for the engine's device, and loads their weights. */
nb_status nb_engine_make_plans(nb_engine *engine, const nb_tuning *tuning);

/* Likewise, with the tactics of the engine's own cache where they apply. */
nb_status nb_engine_plan_from_cache(nb_engine *engine, bool strict);

/* Likewise, on the device of `model` and with its tactics. */
nb_status nb_engine_plan_like(const nb_engine *model, nb_engine *engine);

/* Makes the cache hold the plans' tactics and nothing else, if the device can be tuned for. */
nb_status nb_engine_keep_tactics(nb_engine *engine);

nb_status nb_engine_check_refittable(const nb_engine *engine);

nb_status nb_engine_check_profile(const nb_engine *engine, int32_t profile);

/* ---- Ports. `index` counts the inputs, then the outputs, with those of states. ---- */

/* Refuses a state, too. */
nb_status nb_engine_find_given_port(const nb_engine *engine, const char *name, size_t *index);

/* The input whose address an output may have in every profile, or NULL. */
const nb_port *nb_engine_updated_input(const nb_engine *engine, size_t index);

/* Fills `states` from the graph and the profiles. */
nb_status nb_engine_lay_out_states(nb_engine *engine);

nb_state *nb_engine_state_of(const nb_engine *engine, size_t index); /* or NULL */

#endif
