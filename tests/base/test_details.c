/* The detail beside a status. Those that take a GPU, samples or a run are checked where their
 * failures are. */
#include "base/status.h"
#include "support/test.h"
#include <pthread.h>

#define assert_detail(call, status, detail)                                                        \
    (assert_fails(call, status, NULL), assert_int_equal(nb_last_detail(), detail))

static nb_status miss_budget(void) {
    return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_BUDGET_MISSED, "missed");
}

static void it_belongs_to_the_latest_failure(void **state) {
    (void)state;
    nb_sticky sticky = {0};
    nb_status status = miss_budget();
    nb_prefix_error("outer");
    assert_detail(status, NB_ERROR_UNSUPPORTED, NB_DETAIL_BUDGET_MISSED);
    nb_sticky_keep(&sticky, status);
    assert_detail(nb_network_create(NULL), NB_ERROR_INVALID_ARGUMENT, NB_DETAIL_NONE);
    nb_sticky_keep(&sticky, NB_ERROR_INVALID_ARGUMENT);
    assert_detail(nb_sticky_status(&sticky), NB_ERROR_UNSUPPORTED, NB_DETAIL_BUDGET_MISSED);
    assert_string_equal(nb_last_error(), "outer: missed");
}

static void *fail_otherwise(void *found) {
    *(nb_detail *)found = nb_last_detail();
    nb_set_error("another");
    return NULL;
}

static void each_thread_has_its_own(void **state) {
    (void)state;
    pthread_t thread;
    nb_detail found = NB_DETAIL_DEVICE_LOST;
    nb_status status = miss_budget();
    assert_int_equal(pthread_create(&thread, NULL, fail_otherwise, &found), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(found, NB_DETAIL_NONE);
    assert_detail(status, NB_ERROR_UNSUPPORTED, NB_DETAIL_BUDGET_MISSED);
}

static void it_sticks_to_a_network(void **state) {
    (void)state;
    nb_network *network;
    assert_ok(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "x", NB_FLOAT32, NB_DIMS(2));
    assert_null(nb_network_add_plugin(network, "absent", &x, 1, NULL));
    assert_detail(nb_network_create(NULL), NB_ERROR_INVALID_ARGUMENT, NB_DETAIL_NONE);
    assert_detail(nb_network_mark_output(network, x, "y"), NB_ERROR_UNAVAILABLE,
                  NB_DETAIL_MISSING_PLUGIN);
    nb_network_set_error(network, NB_ERROR_UNSUPPORTED, nb_last_error());
    assert_detail(nb_network_status(network), NB_ERROR_UNSUPPORTED, NB_DETAIL_MISSING_PLUGIN);
    nb_network_set_error(network, NB_ERROR_UNSUPPORTED, "the caller's own");
    assert_detail(nb_network_status(network), NB_ERROR_UNSUPPORTED, NB_DETAIL_NONE);
    nb_network_destroy(network);
}

static void it_passes_through_the_importer(void **state) {
    static const struct {
        const char *path;
        nb_detail detail;
    } rows[] = {{MODELS "custom.onnx", NB_DETAIL_MISSING_OPERATOR},
                {MODELS "sum.onnx", NB_DETAIL_NEEDS_FROZEN_INPUT},
                {MODELS "rankless.onnx", NB_DETAIL_NONE}};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        nb_network *network;
        assert_ok(nb_network_create(&network));
        assert_detail(nb_network_import_onnx(network, rows[i].path, NULL), NB_ERROR_UNSUPPORTED,
                      rows[i].detail);
        assert_detail(nb_network_status(network), NB_ERROR_UNSUPPORTED, rows[i].detail);
        nb_network_destroy(network);
    }
}

static nb_engine *built_for(nb_target target) {
    nb_network *network;
    nb_builder *builder;
    nb_engine *engine;
    assert_ok(nb_network_create(&network));
    assert_ok(nb_network_import_onnx(network, MODELS "image.onnx", NULL));
    assert_ok(nb_builder_create(&builder));
    assert_ok(nb_builder_set_target(builder, target));
    assert_ok(nb_builder_set_optimization_level(builder, 0));
    assert_ok(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

static void an_engine_tells_what_it_lacks(void **state) {
    (void)state;
    nb_engine *engine = built_for(NB_TARGET_CPU), *loaded;
    nb_refitter *refitter;
    void *bytes;
    size_t size;
    assert_detail(nb_refitter_create(engine, &refitter), NB_ERROR_INVALID_ARGUMENT,
                  NB_DETAIL_NOT_REFITTABLE);
    assert_detail(nb_engine_run_self_test(engine, NULL, NULL), NB_ERROR_INVALID_ARGUMENT,
                  NB_DETAIL_NO_SELF_TEST);
    assert_ok(nb_engine_serialize(engine, &bytes, &size));
    assert_detail(
        nb_engine_deserialize(bytes, size, &(nb_load_options){.target = NB_TARGET_CUDA}, &loaded),
        NB_ERROR_UNAVAILABLE, NB_DETAIL_NO_DEVICE);
    assert_null(strstr(nb_last_error(), "--"));
    nb_free(bytes);
    nb_engine_destroy(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_belongs_to_the_latest_failure),
        cmocka_unit_test(each_thread_has_its_own),
        cmocka_unit_test(it_sticks_to_a_network),
        cmocka_unit_test(it_passes_through_the_importer),
        cmocka_unit_test(an_engine_tells_what_it_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
