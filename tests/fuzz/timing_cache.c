/* A timing cache whose checksum is made right: merged, written again, and used for a build. */
#include "builder/timing_cache.c" /* NOLINT(bugprone-suspicious-include): for checksum_of */
#include "tuned.h"

static void merge_and_use(const char *text, size_t size) {
    nb_builder *builder = plain_builder(NB_TARGET_CUDA, NB_PRECISION_FP16);
    char *written = NULL;
    if (succeeded(nb_builder_merge_timing_cache(builder, text, size)) &&
        succeeded(nb_builder_serialize_timing_cache(builder, &written))) {
        HOLDS(nb_builder_merge_timing_cache(builder, written, strlen(written)) == NB_OK);
        if (strstr(written, "conv ")) {
            nb_network *network = tuned_network();
            nb_engine_destroy(build_small(builder, network));
            nb_network_destroy(network);
        }
    }
    nb_free(written);
    nb_builder_destroy(builder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cJSON *root = cJSON_ParseWithLength((const char *)data, size);
    char *sealed = NULL;
    if (cJSON_IsString(member(root, "checksum")) &&
        cJSON_SetValuestring((cJSON *)member(root, "checksum"),
                             checksum_of(member(root, "sections")).text))
        sealed = cJSON_PrintUnformatted(root);
    merge_and_use(sealed ? sealed : (const char *)data, sealed ? strlen(sealed) : size);
    cJSON_free(sealed);
    cJSON_Delete(root);
    return 0;
}
