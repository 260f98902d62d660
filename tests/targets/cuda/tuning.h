/* What the tests of the tuner and of its keys share. */
#ifndef NB_TESTS_TARGETS_CUDA_TUNING_H
#define NB_TESTS_TARGETS_CUDA_TUNING_H

#include "base/text.h"
#include "emulator/emulator.h"
#include "support/description.h"
#include "support/variants.h"

/* Milliseconds, beside which real times do not count. */
#define LONG_TIME 1e4

static inline void convolution_then_matmul(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 4, 4));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    x = relu(convolve(x, 32, NB_DIMS(3, 3), true, (nb_convolution_options){0}));
    expect(dense(transpose(x, NB_DIMS(0, 2, 3, 1)), 16, true));
    store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
}

static const subject products = {.model = convolution_then_matmul,
                                 .min = {{1}},
                                 .opt = {{2}},
                                 .max = {{3}},
                                 .precision = NB_PRECISION_FP16,
                                 .level = 1};

static inline int count_vendors(const nb_engine *engine) {
    return count_steps(engine, "cudnn") + count_steps(engine, "cublaslt");
}

/* The names of what a run launches, with spaces between them. */
static inline const char *launches_of(const nb_engine *engine) {
    nb_label *names = test_memory(sizeof *names);
    for (const cJSON *step = member(describe_plan(engine), "steps")->child; step; step = step->next)
        for (const cJSON *launch = member(step, "launches")->child; launch; launch = launch->next)
            nb_label_append(names, "%s%s", names->text[0] ? " " : "",
                            member(launch, "kernel")->valuestring);
    return names->text;
}

/* Whether a kernel's text defines the function of this name. */
static inline bool kernel_is(const char *text, const char *name) {
    const char *end = strstr(text, "__global__");
    end = end ? strstr(end, "(const Arguments") : NULL;
    return end && !strncmp(end - strlen(name), name, strlen(name)) &&
           *(end - strlen(name) - 1) == ' ';
}

static inline emulator_alteration slow_call(int64_t algorithm) {
    (void)algorithm;
    return (emulator_alteration){.milliseconds = LONG_TIME};
}

static inline emulator_alteration slow_kernel(const char *text) {
    (void)text;
    return (emulator_alteration){.milliseconds = LONG_TIME};
}

/* Every kernel is slow, and one that sums a quantized product far more so. */
static inline emulator_alteration slow_own_sums(const char *text) {
    const char *body = strstr(text, "__global__");
    bool sums =
        !kernel_is(text, "region") || (strstr(body, "op_dequantize") && strstr(body, "for ("));
    return (emulator_alteration){.milliseconds = (sums ? 100 : 1) * LONG_TIME};
}

static inline int restore_emulator(void **state) {
    emulator_alter_kernels(NULL);
    emulator_replace_in_kernels(NULL, NULL);
    emulator_alter_library(EMULATOR_CUBLASLT, NULL);
    emulator_alter_library(EMULATOR_CUDNN, NULL);
    test_clean_up(state);
    emulator_pose_as(NULL, 0);
    return emulator_get_counts().live_objects != 0;
}

#define ALTERING(function) cmocka_unit_test_teardown(function, restore_emulator)

/* Unlike build_with, it lets the tuner warn of a tactic that is wrong or fails. */
static inline nb_engine *build_anyhow(nb_builder *builder, const evaluation *definition) {
    nb_engine *engine = NULL;
    start_log();
    assert_ok(nb_builder_build(builder, definition->network, &engine));
    return keep_engine(engine);
}

static inline void release_text(void *memory) {
    nb_free(memory);
}

static inline const char *timings_of(const nb_builder *builder) {
    char *text = NULL;
    assert_ok(nb_builder_serialize_timing_cache(builder, &text));
    test_defer(release_text, text);
    return text;
}

#endif
