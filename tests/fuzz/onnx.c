/* An ONNX model: imported, built, run on the CPU if it is small, saved and loaded again. */
#include "fuzz.h"
#include "mutate.h"
#include "onnx_import/operators.h"
#include <string.h>

/* What the builder accepts, the loader has to. */
static void save_and_load(const nb_engine *engine) {
    void *bytes = NULL;
    size_t size = 0;
    nb_engine *loaded = NULL;
    if (succeeded(nb_engine_serialize(engine, &bytes, &size))) {
        nb_status status = nb_engine_deserialize(
            bytes, size, &(nb_load_options){.threads = 1, .inspect_only = true}, &loaded);
        HOLDS(status == NB_OK || status == NB_ERROR_OUT_OF_MEMORY);
    }
    nb_engine_destroy(loaded);
    nb_free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    nb_network *network = NULL;
    HOLDS(nb_network_create(&network) == NB_OK);
    if (succeeded(nb_network_import_onnx_memory(network, data, size, NULL))) {
        /* Mutations change the size all the time, so each model meets every setting. */
        nb_builder *builder = plain_builder(size % 4 == 3 ? NB_TARGET_CUDA : NB_TARGET_CPU,
                                            size % 3 == 2 ? NB_PRECISION_FP16 : NB_PRECISION_TF32);
        nb_engine *engine = build_small(builder, network);
        if (engine)
            exercise(engine);
        if (engine && size % 5 == 0)
            save_and_load(engine);
        nb_engine_destroy(engine);
        nb_builder_destroy(builder);
    }
    nb_network_destroy(network);
    return 0;
}

#ifdef FUZZING
static const char *operator_name(const char *field, uint64_t random) {
    size_t count = 0;
    while (nb_onnx_operator_at(count))
        count++;
    return strcmp(field, "op_type") == 0 && count ? nb_onnx_operator_at(random % count)->name
                                                  : NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return mutate_message(&nbonnx__model__descriptor, data, size, room, seed, operator_name);
}
#endif
