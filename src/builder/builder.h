/* A builder's settings and profiles. */
#ifndef NB_BUILDER_BUILDER_H
#define NB_BUILDER_BUILDER_H

#include "builder/accuracy/accuracy.h"
#include "engine/engine.h"
#include "netbuild/arrays.h"
#include "netbuild/builder.h"

/* What the user said about one input: min, opt and max, each `count` extents or values. */
typedef struct nb_input_range {
    char *name;
    bool is_values;
    size_t count;
    int64_t *points;
} nb_input_range;

struct nb_profile {
    NB_VECTOR(nb_input_range) inputs;
    nb_table positions; /* 1 + that of each, by its name and kind */
    int64_t data_bound; /* or 0 */
};

/* Tactics, and code too while the builder lives, and the device and settings that they hold for. */
typedef struct nb_timing_section {
    nb_label identity;
    int level;
    size_t workspace_limit;
    nb_cache cache;
} nb_timing_section;

typedef NB_VECTOR(nb_timing_section) nb_timings;

/* The section of the timing cache for the builder's level and the engine's device and settings,
 * which is added if need be. It moves when another is. */
nb_status nb_timings_for(nb_builder *builder, const nb_engine *engine, nb_cache **cache);
void nb_timings_release(nb_timings *timings);

typedef struct nb_sample_input {
    char *name;
    nb_array values;
} nb_sample_input;

struct nb_builder {
    nb_target target;
    nb_device_options device;
    nb_card card; /* to plan for in place of a device, or zeros */
    bool assumes_fusions;
    nb_precision precision;
    size_t workspace_limit;
    bool has_workspace_limit, has_exclusions; /* they were set */
    int level;
    nb_progress progress;
    nb_tracing tracing;
    NB_VECTOR(nb_profile *) profiles;
    nb_accuracy accuracy;
    nb_metadata metadata;

    bool is_refittable, has_self_test;
    NB_VECTOR(nb_sample_input) self_test_inputs;

    nb_timings timings;
};

/* Gives a copy of the network's graph the types that the caller's buffers have. */
nb_status nb_adapt_to_ports(nb_graph *graph, const nb_network *network);

/* Fills in all but the graph; the names and nodes are the network's. */
nb_status nb_list_named_weights(const nb_network *network, nb_refit_graph *list);

/* These do nothing unless the builder asks for a refittable engine, or for a self-test. */
nb_status nb_keep_refit_graph(const nb_builder *builder, const nb_network *network,
                              nb_engine *engine);
nb_status nb_embed_self_test(nb_builder *builder, nb_engine *engine);

void nb_profile_destroy(nb_profile *profile);

/* Turns a profile, which may be NULL, into values for the graph's symbols. */
nb_status nb_profile_resolve(const nb_profile *profile, const nb_graph *graph,
                             nb_profile_bounds *range);

/* Fails with the first difference, unless the network computes what a refittable engine would with
 * these values of its weights. */
nb_status nb_check_same_graph(const nb_engine *engine, nb_blob *const *values,
                              const nb_network *network);

#endif
