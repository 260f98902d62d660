/* An ONNX model: imported, built, run on the CPU if it is small, saved and loaded again. */
#include "fuzz.h"
#include "mutate.h"
#include "onnx_import/operators.h"
#include "support/random.h"
#include <string.h>

enum { MOST_FROZEN = 8, MOST_VALUES = 8 };

typedef struct {
    nb_onnx_sample samples[MOST_FROZEN];
    int64_t values[MOST_FROZEN][MOST_VALUES];
    size_t count;
} frozen;

static bool is_short_list(const Nbonnx__Port *port, nb_dims *shape) {
    const Nbonnx__TensorType *type = port->type ? port->type->tensor : NULL;
    if (!port->name || !type || type->element != NB_INT64 || !type->shape ||
        type->shape->n_dimensions > 1)
        return false;
    *shape = type->shape->n_dimensions ? NB_DIMS(type->shape->dimensions[0]->extent) : NB_SCALAR;
    return shape->d[0] >= 0 && shape->d[0] <= MOST_VALUES;
}

/* ONNX's own cases take axes, shapes and pads as inputs. These get values that the file decides. */
static void freeze_lists(const Nbonnx__Graph *graph, uint64_t random, frozen *f) {
    for (size_t i = 0; i < graph->n_inputs && f->count < MOST_FROZEN; i++) {
        nb_dims shape;
        if (!is_short_list(graph->inputs[i], &shape))
            continue;
        for (int k = 0; k < MOST_VALUES; k++)
            f->values[f->count][k] = (int64_t)(random_bits(&random) % 3 ? random_bits(&random) % 3
                                                                        : other_number(&random, 0));
        f->samples[f->count] = (nb_onnx_sample){graph->inputs[i]->name, 0, NB_INT64, shape,
                                                .values = f->values[f->count]};
        f->count++;
    }
}

static nb_status import(nb_network *network, const uint8_t *data, size_t size) {
    nb_onnx_model model = {0};
    frozen f = {0};
    uint64_t random = nb_hash_bytes(data, size);
    if (random % 4 && nb_onnx_model_unpack(&model, data, size) == NB_OK)
        freeze_lists(model.proto->graph, random, &f);
    nb_status status = nb_network_import_onnx_memory(
        network, data, size, &(nb_onnx_options){.samples = f.samples, .sample_count = f.count});
    nb_onnx_model_release(&model);
    return status;
}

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
    if (succeeded(import(network, data, size))) {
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
