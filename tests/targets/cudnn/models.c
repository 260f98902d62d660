#include "models.h"
#include "emulator/cudnn/controls.h"
#include "emulator/emulator.h"

static void biased_convolution(const void *has_relu) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 4, 3));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    tensor *y =
        convolve(x, 8, NB_DIMS(3, 3), true, (nb_convolution_options){.padding = NB_DIMS(1, 1)});
    expect(has_relu ? relu(y) : y);
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
}

const subject one_convolution = {.model = biased_convolution,
                                 .precision = NB_PRECISION_FP16,
                                 .min = {{1}},
                                 .opt = {{2}},
                                 .max = {{9}}};

static void packed_attention(const void *unused) {
    (void)unused;
    tensor *packed = input(NB_FLOAT16, NB_DIMS(N0, 64, 6, 8)), *parts[3];
    for (int64_t i = 0; i < 3; i++)
        parts[i] = transpose(slice(packed, 2, 2 * i, 2 * i + 2, 1), NB_DIMS(0, 2, 1, 3));
    tensor *heads = attention(parts[0], parts[1], parts[2], (attention_form){.scale = 2});
    expect(transpose(heads, NB_DIMS(0, 2, 1, 3)));
}

const subject one_attention = {.model = packed_attention,
                               .precision = NB_PRECISION_FP16,
                               .min = {{1}},
                               .opt = {{2}},
                               .max = {{2}}};

static void release_plan(void *plan) {
    nb_plan_destroy(plan);
}

static void close_device(void *device) {
    nb_cuda_backend.close(device);
}

/* A model's steps for the GPU, before any has a tactic. */
typedef struct draft {
    const evaluation *definition;
    nb_builder *builder;
    nb_device *device;
    nb_plan *plan;
} draft;

static draft draft_of(const subject *s) {
    draft d = {evaluate(s->model, s->parameter, s->max), make_builder(s), NULL, NULL};
    add_profile(d.builder, d.definition, s->min, s->opt, s->max);
    assert_ok(nb_builder_set_optimization_level(d.builder, 0));
    assert_ok(nb_builder_set_target(d.builder, NB_TARGET_CPU));
    const nb_engine *portable = build_with(d.builder, d.definition);
    assert_ok(nb_builder_set_target(d.builder, NB_TARGET_CUDA));
    assert_ok(nb_cuda_backend.open(&d.builder->device, &d.device));
    test_defer(close_device, d.device);
    assert_ok(nb_plan_create(portable->graph, portable->states, portable->profiles.items, d.device,
                             NULL, &d.plan));
    test_defer(release_plan, d.plan);
    return d;
}

static bool is_for_cudnn(const nb_step *step) {
    return step->kind == NB_STEP_CONV || step->kind == NB_STEP_ATTENTION;
}

nb_engine *build_forced(const subject *s, const char *lines) {
    draft d = draft_of(s);
    nb_cache *cache = NULL;
    nb_engine settings = {.device = d.device, .workspace_limit = d.builder->workspace_limit};
    assert_ok(nb_timings_for(d.builder, &settings, &cache));
    for (size_t i = 0; i < d.plan->steps.count; i++)
        if (is_for_cudnn(&d.plan->steps.items[i]))
            assert_ok(nb_cache_put_copy(cache, nb_plan_key(d.plan, &d.plan->steps.items[i]).text,
                                        lines, strlen(lines)));
    return build_with(d.builder, d.definition);
}

const char *proposals(const subject *s) {
    draft d = draft_of(s);
    size_t i = 0;
    while (i < d.plan->steps.count && !is_for_cudnn(&d.plan->steps.items[i]))
        i++;
    require(i < d.plan->steps.count);
    nb_specs specs = {0};
    nb_problem problem = {.step = &d.plan->steps.items[i],
                          .opt = &d.plan->opt,
                          .workspace_limit = SIZE_MAX,
                          .level = s->level};
    assert_ok(nb_cuda_backend.propose(d.device, &problem, &specs));
    char *lines = test_memory((specs.count + 1) * sizeof *specs.items), *end = lines;
    for (size_t k = 0; k < specs.count; k++)
        end = stpcpy(stpcpy(end, specs.items[k].text), "\n");
    nb_free(specs.items);
    return lines;
}

int64_t cudnn_calls_at(const subject *s, nb_context *context, int64_t batch) {
    int64_t before = emulator_get_counts().library_calls[EMULATOR_CUDNN];
    run_once(s, context, (extents){{batch}});
    return emulator_get_counts().library_calls[EMULATOR_CUDNN] - before;
}

int reset_emulator(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    emulator_pose_as(NULL, 89);
    emulator_set_version(EMULATOR_CUDNN, 91900);
    emulator_alter_library(EMULATOR_CUDNN, NULL);
    emulator_alter_kernels(NULL);
    emulator_intercept_cudnn(NULL);
    return 0;
}
