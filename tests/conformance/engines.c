/* Refitting, tuning again and the self-test, on each target. tests/engine has the details. */
#include "conformance/suite.h"
#include "support/variants.h"

static void a_refit_times_nothing_and_leaves_the_old_engine_whole(void **state) {
    (void)state;
    subject first = variant_of(small_network, 0), second = variant_of(small_network, 1);
    nb_engine *old = reload(build_refittable(&first));
    nb_context *context = make_context(old);
    int timed = count_messages(" us  ");
    nb_engine *engine = reload(refit_to(old, &second));
    assert_int_equal(count_messages(" us  "), timed);
    assert_int_equal(count_messages("run untuned"), 0);
    run_once(&second, make_context(engine), second.max);
    run_once(&first, context, first.max);
    assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
}

static void an_engine_of_the_cpu_is_tuned_for_the_target_and_passes_its_self_test(void **state) {
    (void)state;
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(&small_network, &definition);
    assert_ok(nb_builder_set_target(builder, NB_TARGET_CPU));
    add_self_test(builder, definition);
    nb_engine *engine = NULL;
    assert_ok(nb_builder_retune(make_builder(&small_network),
                                reload(build_with(builder, definition)), &engine));
    engine = reload(keep_engine(engine));
    assert_int_equal(nb_engine_target(engine), test_target);
    assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
    run_once(&small_network, make_context(engine), small_network.min);
}

GROUP(engines, TEST(a_refit_times_nothing_and_leaves_the_old_engine_whole),
      TEST(an_engine_of_the_cpu_is_tuned_for_the_target_and_passes_its_self_test));
