/* The seed of a context's random layers, and the count of runs that lies beside it; see NB_SEED. */
#include "context/context.h"

/* It holds NULL if the engine has no random layer. */
static void **buffer_of(const nb_context *context) {
    return &context->states[nb_seed_port(context->engine->graph)];
}

nb_status nb_context_create_seed(nb_context *context) {
    bool draws = false;
    for (size_t i = 0; i < context->engine->plans.count; i++)
        draws |= context->engine->plans.items[i]->has_seed;
    if (!draws)
        return NB_OK;
    NB_TRY(nb_device_allocate(context->engine->device, NB_SEED_WORDS * sizeof(uint64_t),
                              buffer_of(context)));
    return nb_context_set_seed(context, 0);
}

void nb_context_destroy_seed(nb_context *context) {
    if (context->states)
        nb_device_release(context->engine->device, *buffer_of(context));
}

nb_status nb_context_set_seed(nb_context *context, uint64_t seed) {
    NB_REQUIRE(context);
    uint64_t words[NB_SEED_WORDS] = {seed, 0};
    void *buffer = *buffer_of(context);
    return buffer ? nb_context_copy_and_wait(context, buffer, words, sizeof words) : NB_OK;
}

nb_status nb_context_keeping_seed(nb_context *context, nb_status (*work)(nb_context *context)) {
    uint64_t words[NB_SEED_WORDS];
    void *buffer = *buffer_of(context);
    if (!buffer)
        return nb_context_keeping_states(context, work);
    NB_TRY(nb_context_copy_and_wait(context, words, buffer, sizeof words));
    nb_status status = nb_context_keeping_states(context, work);
    nb_status restored = nb_context_copy_and_wait(context, buffer, words, sizeof words);
    return restored == NB_OK ? status : restored;
}
