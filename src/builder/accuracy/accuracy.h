/* A builder's settings for samples, calibration and the error budget, and what they do in a build.
 */
#ifndef NB_BUILDER_ACCURACY_ACCURACY_H
#define NB_BUILDER_ACCURACY_ACCURACY_H

#include "engine/engine.h"
#include "netbuild/accuracy.h"

/* A callback, a folder, or neither. */
typedef struct nb_sample_source {
    nb_sample_callback callback;
    void *user;
    size_t count;

    const char *folder, **names;
    size_t name_count;
    bool makes_batches;
    nb_bump bump;
} nb_sample_source;

typedef struct nb_accuracy {
    nb_sample_source samples;
    nb_type quantization;
    nb_calibration_options calibration;
    char *given_cache, *given_cache_path; /* either may be NULL */
    double max_error;

    char *latest_cache, *latest_report; /* of the latest build, or NULL */
} nb_accuracy;

void nb_accuracy_forget_build(nb_accuracy *accuracy);
void nb_accuracy_release(nb_accuracy *accuracy);

/* Takes an engine that has its device and a simplified graph, and leaves that graph final:
 * quantized, pinned where the budget needs it, and with narrow weights. */
nb_status nb_settle_precisions(nb_builder *builder, const nb_network *network, nb_engine *engine);

#endif
