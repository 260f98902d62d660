#include "builder/builder.h"
#include "tuning/chains.h"

#include "conformance/fusing.h" /* last: the suite has a type `port`, which those would shadow */
#include "support/description.h"
#include <math.h>

static void release_plan(void *plan) {
    nb_plan_destroy(plan);
}

static void release_device(void *device) {
    ((nb_device *)device)->backend->close(device);
}

typedef struct {
    const nb_plan *plan;
    nb_device *device;
    const forced *wish;
    nb_cache *cache;
} entering;

/* A family's name alone stands for its first proposal, and is no spec if it makes none. */
static nb_label resolve(nb_device *device, const nb_problem *problem, const char *wish) {
    nb_label spec = {""};
    nb_specs proposed = {0};
    if (strchr(wish, ' '))
        nb_label_append(&spec, "%s", wish);
    else
        assert_ok(device->backend->propose(device, problem, &proposed));
    for (size_t i = proposed.count; i-- > 0;)
        spec = nb_spec_is(proposed.items[i].text, wish) ? proposed.items[i] : spec;
    nb_free(proposed.items);
    return spec;
}

static nb_status enter_chain(void *state, nb_chain *chain) {
    const entering *e = state;
    for (size_t i = 0; i < COUNT_OF(e->wish->specs) && e->wish->specs[i]; i++) {
        nb_tactic *tactic = NULL;
        nb_problem problem = {&chain->step, &e->plan->opt, SIZE_MAX, 1, &e->plan->largest};
        nb_label spec = resolve(e->device, &problem, e->wish->specs[i]);
        if (e->device->backend->make_tactic(e->device, &problem, spec.text, &tactic) != NB_OK)
            continue;
        nb_tactic_destroy(tactic);
        return nb_save_spec(e->cache, nb_plan_key(e->plan, &chain->step).text, spec.text);
    }
    return NB_OK;
}

nb_engine *conform_fused(subject s, forced wish) {
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_optimization_level(builder, 0));
    assert_ok(nb_builder_set_target(builder, NB_TARGET_CPU));
    nb_engine *engine = build_with(builder, definition);
    if (test_target == NB_TARGET_CUDA) {
        const nb_backend *backend = NULL;
        nb_device *device = NULL;
        nb_plan *plan = NULL;
        nb_cache *cache = NULL;
        assert_ok(nb_backend_find(test_target, &backend));
        assert_ok(backend->open(&builder->device, &device));
        test_defer(release_device, device);
        assert_ok(nb_plan_create(engine->graph, engine->states, engine->profiles.items, device,
                                 NULL, &plan));
        test_defer(release_plan, plan);
        nb_engine settings = {.device = device, .workspace_limit = builder->workspace_limit};
        assert_ok(nb_timings_for(builder, &settings, &cache));
        assert_ok(nb_chains_visit(plan, enter_chain, &(entering){plan, device, &wish, cache}));
        assert_ok(nb_builder_set_target(builder, test_target));
        engine = build_with(builder, definition);
        bool multiplies = compute_capability() >= 80 || s.precision == NB_PRECISION_FP16;
        assert_int_equal(count_steps(engine, "; then "),
                         wish.count - (multiplies ? 0 : wish.on_tensor_cores));
        if (wish.steps)
            assert_int_equal(count_steps(engine, ""), wish.steps);
    }
    check_engine(s, engine);
    return engine;
}

tensor *spoilt_image(nb_dims dims) {
    int64_t count = nb_dims_volume(dims);
    double *values = test_memory((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)(i * 7 % 17 - 8) / 8;
    values[0] = NAN;
    values[count - 1] = INFINITY;
    values[count - dims.d[3]] = -INFINITY;
    tensor *x = input_of(NB_FLOAT32, dims, values);
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    return x;
}
