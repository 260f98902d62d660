/* Models with state. Their first inputs are states, and as many of their last outputs feed those.
 */
#ifndef NB_TESTS_SUPPORT_STATEFUL_H
#define NB_TESTS_SUPPORT_STATEFUL_H

#include "support/networks.h"

enum { STATE_LIMIT = 8 };

typedef struct sequence {
    subject subject;
    int state_count;
    nb_engine *engine;
    nb_context *context;
    nb_stream stream;
    const tensor *remembered[STATE_LIMIT]; /* what each state should hold; NULL for zeros */
    const int64_t *order;                  /* of their items along axis 0, if that has changed */
    run *latest;
} sequence;

/* For a model: its next state, with the start of what the latest run should have left there.
 * Outside a sequence it is an input like any other. */
tensor *kept(nb_type type, nb_dims dims);

/* The model's network, with its states declared. */
const evaluation *define_with_states(const subject *s, int state_count);

/* Builds, saves and loads the model. */
sequence *start_sequence(subject s, int state_count);

/* Sets the shapes and addresses of a run at these extents, and makes it the `latest`. */
void bind_next(sequence *q, extents sizes);

/* Remembers what the latest run should have left. */
void remember(sequence *q);

/* Checks that run's outputs and the states, once it has ended. */
void check_latest(sequence *q);

/* All three, with a run between. */
void advance(sequence *q, extents sizes);

void forget(sequence *q); /* as after a reset */

/* Two blocks of a decoder with grouped heads, on [N0, N2, 32] and pasts of N1. It has 4 states. */
void reduced_decoder(const void *unused);

#endif
