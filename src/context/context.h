/* A context: all that changes while an engine runs. */
#ifndef NB_CONTEXT_CONTEXT_H
#define NB_CONTEXT_CONTEXT_H

#include "engine/engine.h"

/* Both caches drop what was used longest ago. */
enum { NB_CACHED_SHAPES = 32, NB_CACHED_RECORDINGS = 8 };

/* A run that was recorded for one set of addresses. */
typedef struct nb_replay {
    void **addresses;
    nb_recording *recording;
    bool is_current;
    uint64_t last_use;
} nb_replay;

typedef struct nb_bound_tactic {
    const nb_tactic *tactic;
    void *binding;
} nb_bound_tactic;

/* What is known about one profile at one set of input shapes. */
typedef struct nb_prepared {
    size_t profile;
    nb_sizes sizes;
    size_t *bytes;            /* of each input and output */
    nb_bound_tactic *tactics; /* for each of the plan's choices; NULL until a run needs them */
    nb_replay replays[NB_CACHED_RECORDINGS];
    uint64_t last_use;
} nb_prepared;

typedef struct nb_input_state {
    bool is_set;
    nb_dims shape;
} nb_input_state;

/* Where nb_context_execute_host keeps an input or output on the device. */
typedef struct nb_staging {
    void **addresses;
    size_t *sizes;
} nb_staging;

struct nb_context {
    nb_engine *engine;
    size_t profile;
    nb_input_state *inputs;
    int64_t *symbols;
    void **addresses; /* of the inputs, then the outputs */
    nb_staging staging;

    char *memory; /* the arena, then the workspace */
    nb_queue *queue;
    nb_prepared *cache[NB_CACHED_SHAPES];
    nb_prepared *current; /* NULL when a shape has changed */
    uint64_t clock;
};

/* Sets `current` from the input shapes, if they are all set and agree. */
nb_status nb_context_resolve_shapes(nb_context *context);

/* Likewise, and gives it its tactics. The device has to be entered. */
nb_status nb_context_bind_tactics(nb_context *context);

void nb_prepared_destroy(const nb_engine *engine, nb_prepared *prepared);

#endif
