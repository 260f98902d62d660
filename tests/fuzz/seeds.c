/* Usage: fuzz_seeds CORPUS MODEL.onnx ...
 * Writes the models' engines to CORPUS/engine, and a timing cache to CORPUS/timing_cache. */
#include "builder/builder.h"
#include "tuned.h"
#include <stdio.h>

enum { LARGEST_WEIGHTS = 8192 };

static nb_label path_of(const char *corpus, const char *target, int number) {
    nb_label path = {""};
    nb_label_append(&path, "%s/%s/seed-%d", corpus, target, number);
    return path;
}

/* With no GPU nothing is timed, so the likeliest tactics stand for a tuner's. */
static void keep_tactics(const nb_engine *engine, nb_cache *cache) {
    nb_cache all = {0};
    HOLDS(nb_plan_save_tactics(engine->plans.items[0], &all) == NB_OK);
    for (size_t i = 0; i < all.entries.count; i++)
        if (all.entries.items[i]->value)
            HOLDS(nb_cache_put(cache, all.entries.items[i]->key, all.entries.items[i]->value) ==
                  NB_OK);
    nb_cache_release(&all);
}

static void write_engine(nb_builder *builder, nb_network *network, nb_label path) {
    nb_engine *engine = nb_network_status(network) == NB_OK ? build_small(builder, network) : NULL;
    if (engine && nb_engine_target(engine) == NB_TARGET_CUDA) {
        keep_tactics(engine, &engine->cache);
        keep_tactics(engine, &builder->timings.items[0].cache);
    }
    if (engine && engine->weights.size <= LARGEST_WEIGHTS)
        HOLDS(nb_engine_save(engine, path.text) == NB_OK);
    nb_engine_destroy(engine);
    nb_network_destroy(network);
}

int main(int argc, char **argv) {
    HOLDS(argc >= 2);
    nb_builder *builder = plain_builder(NB_TARGET_CUDA, NB_PRECISION_FP16);
    write_engine(builder, tuned_network(), path_of(argv[1], "engine", 0));
    HOLDS(nb_builder_save_timing_cache(builder, path_of(argv[1], "timing_cache", 0).text) == NB_OK);
    nb_builder_destroy(builder);
    for (int i = 2; i < argc; i++) {
        nb_network *network = NULL;
        HOLDS(nb_network_create(&network) == NB_OK);
        nb_network_import_onnx(network, argv[i], NULL);
        builder = plain_builder(i % 4 ? NB_TARGET_CPU : NB_TARGET_CUDA,
                                i % 3 ? NB_PRECISION_TF32 : NB_PRECISION_FP16);
        write_engine(builder, network, path_of(argv[1], "engine", i));
        nb_builder_destroy(builder);
    }
    return 0;
}
