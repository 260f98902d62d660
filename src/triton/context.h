/* A context that takes whichever profile suits its inputs. */
#ifndef NB_TRITON_CONTEXT_H
#define NB_TRITON_CONTEXT_H

#include "triton/model.h"

/* What a run has for one input. */
typedef struct triton_feed {
    nb_dims shape;
    int64_t *values; /* the port's `value_count` */
} triton_feed;

typedef struct triton_context {
    nb_context *handle;
    const triton_model *model;
    const nb_engine *engine;
    int32_t profile;
    bool has_run; /* since its states were reset */
} triton_context;

/* Release `handle` with nb_context_destroy, also after a failure. */
server_error *triton_context_create(triton_model *model, nb_engine *engine, bool user_memory,
                                    triton_context *context);

/* Sets the inputs' shapes and values, in the profile whose `opt` is nearest of those that take
 * them. If none does, it fails as the nearest does. `allowed` has a flag for each profile, or is
 * NULL for all. States stay as they are. */
server_error *triton_context_bind(triton_context *context, const bool *allowed,
                                  const triton_feed *feeds);

#endif
