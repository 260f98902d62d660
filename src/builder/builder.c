/* A builder's life and settings. */
#include "builder/builder.h"
#include "netbuild/metadata.h"
#include "netbuild/self_test.h"

nb_status nb_builder_create(nb_builder **builder) {
    NB_REQUIRE(builder);
    *builder = NB_NEW(nb_builder, 1);
    if (!*builder)
        return NB_ERROR_OUT_OF_MEMORY;
    **builder = (nb_builder){.device.device = NB_CURRENT_DEVICE,
                             .precision = NB_PRECISION_TF32,
                             .workspace_limit = (size_t)1 << 30,
                             .level = 3};
    return NB_OK;
}

void nb_builder_destroy(nb_builder *builder) {
    if (!builder)
        return;
    for (size_t i = 0; i < builder->profiles.count; i++)
        nb_profile_destroy(builder->profiles.items[i]);
    nb_free((void *)builder->profiles.items);
    nb_builder_set_self_test(builder, false);
    nb_metadata_release(&builder->metadata);
    nb_timings_release(&builder->timings);
    nb_accuracy_release(&builder->accuracy);
    nb_free(builder);
}

nb_status nb_builder_set_target(nb_builder *builder, nb_target target) {
    NB_REQUIRE(builder);
    const nb_backend *backend;
    if (target != NB_TARGET_DEFAULT)
        NB_TRY(nb_backend_find(target, &backend));
    builder->target = target;
    return NB_OK;
}

nb_status nb_builder_set_device(nb_builder *builder, int32_t device) {
    NB_REQUIRE(builder);
    if (device < NB_CURRENT_DEVICE)
        return NB_INVALID("there is no device %d: devices are numbered from 0", device);
    builder->device.device = device;
    return NB_OK;
}

nb_status nb_builder_set_device_allocator(nb_builder *builder,
                                          const nb_device_allocator *allocator) {
    NB_REQUIRE(builder);
    return nb_copy_device_allocator(allocator, &builder->device.allocator);
}

nb_status nb_builder_set_compute_capability(nb_builder *builder, int32_t capability) {
    NB_REQUIRE(builder);
    nb_card card = {0};
    if (capability) {
        const nb_backend *backend;
        NB_TRY(nb_card_find(capability, &card));
        NB_TRY(nb_backend_find(NB_TARGET_CUDA, &backend));
    }
    builder->card = card;
    return NB_OK;
}

nb_status nb_builder_assume_fusions(nb_builder *builder, bool assumes) {
    NB_REQUIRE(builder);
    builder->assumes_fusions = assumes;
    return NB_OK;
}

nb_status nb_builder_set_threads(nb_builder *builder, int32_t threads) {
    NB_REQUIRE(builder);
    if (threads < 0)
        return NB_INVALID("the number of threads is %d, and cannot be negative", threads);
    builder->device.threads = threads;
    return NB_OK;
}

nb_status nb_builder_set_precision(nb_builder *builder, nb_precision precision) {
    NB_REQUIRE(builder);
    if (!nb_precision_name(precision))
        return NB_INVALID("%d is not a precision", (int)precision);
    builder->precision = precision ? precision : NB_PRECISION_TF32;
    return NB_OK;
}

nb_status nb_builder_set_workspace_limit(nb_builder *builder, size_t bytes) {
    NB_REQUIRE(builder);
    builder->workspace_limit = bytes;
    builder->has_workspace_limit = true;
    return NB_OK;
}

nb_status nb_builder_set_optimization_level(nb_builder *builder, int32_t level) {
    NB_REQUIRE(builder);
    if (level < 0 || level > 5)
        return NB_INVALID("the optimization level is %d, but levels go from 0 to 5", level);
    builder->level = level;
    return NB_OK;
}

nb_status nb_builder_exclude_tactics(nb_builder *builder, const char *families) {
    NB_REQUIRE(builder);
    NB_REQUIRE(families);
    nb_families excluded;
    NB_TRY(nb_families_parse(families, &excluded));
    builder->device.excluded = excluded;
    builder->has_exclusions = true;
    return NB_OK;
}

nb_status nb_builder_set_progress_callback(nb_builder *builder, nb_progress_callback callback,
                                           void *user) {
    NB_REQUIRE(builder);
    builder->progress = (nb_progress){callback, user};
    return NB_OK;
}

nb_status nb_builder_set_metadata(nb_builder *builder, const char *key, const char *value) {
    NB_REQUIRE(builder);
    return nb_metadata_set(&builder->metadata, key, value, false);
}

nb_status nb_builder_add_profile(nb_builder *builder, nb_profile **profile) {
    NB_REQUIRE(builder);
    NB_REQUIRE(profile);
    *profile = NB_NEW(nb_profile, 1);
    if (*profile && NB_APPEND(&builder->profiles, *profile))
        return NB_OK;
    nb_free(*profile);
    *profile = NULL;
    return NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_builder_set_pass_callback(nb_builder *builder, const char *passes,
                                       nb_pass_callback callback, void *user) {
    NB_REQUIRE(builder);
    nb_tracing tracing = {0, callback, user};
    if (callback) {
        NB_REQUIRE(passes);
        NB_TRY(nb_passes_parse(passes, &tracing.passes));
    }
    builder->tracing = tracing;
    return NB_OK;
}
