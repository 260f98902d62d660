/* Random graphs with dynamic shapes, against plain loops. The verifier sees each of their plans. */
#include "engine/engine.h"
#include "support/description.h"
#include "support/networks.h"
#include <math.h>
#include <stdlib.h>

static void check_fused(uint64_t seed) {
    conform(random_network(seed, false));
}

static void check_unfused(uint64_t seed) {
    conform(random_network(seed, true));
}

static void check_fixed(uint64_t seed) {
    subject s = random_network(seed, false);
    s.min = s.opt = s.max;
    conform(s);
}

static void check_narrow(uint64_t seed) {
    subject s = random_network(seed, false);
    s.precision = seed % 3 ? NB_PRECISION_FP16 : NB_PRECISION_BF16;
    conform(s);
}

/* ---- Graphs that branch ---- */

static subject branching(uint64_t seed) {
    subject s = random_branching_network(seed);
    if (seed % 3 == 0)
        s.min = s.opt = s.max;
    s.precision = seed % 4 == 1    ? NB_PRECISION_FP16
                  : seed % 16 == 2 ? NB_PRECISION_BF16
                                   : NB_PRECISION_FP32;
    return s;
}

typedef enum { PARTS, SECOND_RESULTS, UPDATES_IN_PLACE, BODIES, FEATURE_COUNT } feature;

/* How many plans there were, and how many had each feature. */
static int plans, having[FEATURE_COUNT];

/* An axis of at most one element has no variable, by which two steps could be matched. */
static bool has_axis_below_one(const nb_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const nb_shape *shape = &graph->nodes.items[i]->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->d[axis] != NB_ONE && nb_expr_high(&graph->pool, shape->d[axis]) <= 1)
                return true;
    }
    return false;
}

/* Also checks that the fixed part of each epilogue has joined its product. */
static void count_features(const nb_engine *engine) {
    const nb_plan *plan = engine->plans.items[0];
    bool is_odd = has_axis_below_one(plan->graph);
    bool has[FEATURE_COUNT] = {[BODIES] = plan->spans.count > 0};
    for (const nb_step *step = plan->steps.items; step < plan->steps.items + plan->steps.count;
         step++) {
        has[SECOND_RESULTS] |= step->region.store_count > 1;
        for (int slot = 0; slot < step->operand_count; slot++) {
            assert_true(is_odd || !step->operands[slot].value->place.epilogue_end);
            nb_value whole = step->operands[slot].value->place.whole;
            if (whole && nb_step_writes(step, slot))
                has[nb_routine_updates(whole) ? UPDATES_IN_PLACE : PARTS] = true;
        }
    }
    plans++;
    for (int i = 0; i < FEATURE_COUNT; i++)
        having[i] += has[i];
}

/* Of a few seeds, any share may be chance. */
static void check_features(uint64_t count, void (*check)(uint64_t seed)) {
    plans = 0;
    memset(having, 0, sizeof having);
    for_each_seed(count, check);
    print_message(
        "of %d plans, %d have parts, %d second results, %d updates in place and %d bodies\n", plans,
        having[PARTS], having[SECOND_RESULTS], having[UPDATES_IN_PLACE], having[BODIES]);
    for (int i = 0; plans >= 100 && i < FEATURE_COUNT; i++)
        assert_true(having[i] >= plans / 5);
}

static void check_branching(uint64_t seed) {
    subject s = branching(seed);
    nb_engine *engine = build(&s);
    count_features(engine);
    check_engine(s, engine);
}

/* ---- What is shown of them ---- */

static int observed;

static bool check_observation(void *expected, const nb_observation *seen) {
    const evaluation *all = expected;
    if (!seen->name || (seen->name[0] != 't' && seen->name[0] != 'y'))
        return true;
    long number = strtol(seen->name + 1, NULL, 10);
    const tensor *x = seen->name[0] == 't' ? all->named[number] : all->ports[number].value;
    assert_string_equal(nb_dims_label(seen->values.shape).text, nb_dims_label(x->dims).text);
    for (int64_t i = 0; i < x->count; i++)
        if (!(fabs(nb_array_get(&seen->values, i) - x->values[i]) <
              1e-4 * (2 + fabs(x->values[i]))))
            fail_msg("step %d shows %s wrongly", seen->step, seen->name);
    observed++;
    return true;
}

/* The finite check must raise no alarm at the gaps between an output's parts, which hold NaNs. */
static void check_observed(uint64_t seed) {
    subject s = random_branching_network(seed);
    nb_engine *engine = build(&s);
    nb_context *context = make_context_with(engine, (nb_context_options){.check_finite = true});
    run *r = run_create(&s, s.max, true);
    assert_ok(nb_context_set_observer(context, check_observation, (void *)r->expected));
    run_bind(r, context);
    assert_ok(nb_context_execute_host(context));
    run_check(r);
}

/* ---- Arenas ---- */

typedef struct tenant {
    double start, end;
    int first, last; /* steps, counted from 1 */
} tenant;

/* From the description alone. Loops only lengthen lives. */
static void check_arena(const nb_engine *engine) {
    const cJSON *plan = describe_plan(engine), *item = NULL, *operand = NULL;
    tenant *tenants =
        test_memory((size_t)cJSON_GetArraySize(member(plan, "buffers")) * sizeof *tenants);
    int count = 0, step = 0;
    cJSON_ArrayForEach(item, member(plan, "buffers")) {
        tenant *t = &tenants[count++];
        if (strcmp(member(item, "kind")->valuestring, "arena") != 0)
            continue;
        t->start = number_in(item, "offset");
        t->end = t->start + number_in(item, "bytes");
        assert_true(t->end <= number_in(plan, "arena_bytes"));
    }
    cJSON_ArrayForEach(item, member(plan, "steps")) {
        step++;
        cJSON_ArrayForEach(operand, member(item, "operands")) {
            tenant *t = &tenants[member(operand, "buffer")->valueint];
            t->first = t->first ? t->first : step;
            t->last = step;
        }
    }
    for (const tenant *a = tenants; a < tenants + count; a++)
        for (const tenant *b = tenants; b < a; b++)
            assert_true(a->last < b->first || b->last < a->first || a->start == a->end ||
                        b->start == b->end || a->end <= b->start || b->end <= a->start);
}

static void check_arenas(uint64_t seed) {
    subject s = seed % 2 ? random_network(seed, false) : branching(seed / 2);
    check_arena(build(&s));
}

/* ---- The tests ---- */

static void fused_graphs_are_right(void **state) {
    (void)state;
    for_each_seed(600, check_fused);
}

static void unfused_graphs_are_right(void **state) {
    (void)state;
    for_each_seed(200, check_unfused);
}

static void graphs_of_one_shape_are_right(void **state) {
    (void)state;
    for_each_seed(300, check_fixed);
}

static void graphs_in_16_bits_are_right(void **state) {
    (void)state;
    for_each_seed(200, check_narrow);
}

static void graphs_that_branch_are_right(void **state) {
    (void)state;
    check_features(300, check_branching);
}

static void parts_and_second_results_are_shown_as_they_are(void **state) {
    (void)state;
    for_each_seed(100, check_observed);
    assert_true(observed > 0);
}

static void tensors_that_are_live_together_never_overlap(void **state) {
    (void)state;
    for_each_seed(200, check_arenas);
}

#ifdef NB_WITH_CUDA
static void plan_for_a_gpu(uint64_t seed) {
    static const int32_t cards[] = {90, 89, 75};
    subject s = branching(seed);
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    nb_builder *builder = make_builder(&s);
    assert_ok(nb_builder_set_target(builder, NB_TARGET_CUDA));
    assert_ok(nb_builder_set_compute_capability(builder, cards[seed / 3 % COUNT_OF(cards)]));
    add_profile(builder, definition, s.min, s.opt, s.max);
    nb_engine *engine = build_with(builder, definition);
    count_features(engine);
    check_arena(engine);
}

static void graphs_that_branch_get_sound_plans_for_a_gpu(void **state) {
    (void)state;
    check_features(200, plan_for_a_gpu);
}
#endif

/* test_random_graphs [TEST] */
int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {TEST(fused_graphs_are_right),
                                       TEST(unfused_graphs_are_right),
                                       TEST(graphs_of_one_shape_are_right),
                                       TEST(graphs_in_16_bits_are_right),
                                       TEST(graphs_that_branch_are_right),
                                       TEST(parts_and_second_results_are_shown_as_they_are),
#ifdef NB_WITH_CUDA
                                       TEST(graphs_that_branch_get_sound_plans_for_a_gpu),
#endif
                                       TEST(tensors_that_are_live_together_never_overlap)};
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
