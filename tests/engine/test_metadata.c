/* The user's keys and values, from a model, a network, a builder or a refitter into an engine. */
#include "base/text.h"
#include "limits/onnx_writer.h"
#include "support/description.h"
#include "support/variants.h"

/* "key=value;" for each entry. */
static void check_metadata(const nb_engine *engine, const char *expected) {
    nb_label found = {""};
    for (int32_t i = 0; i < nb_engine_metadata_count(engine); i++) {
        const char *key = nb_engine_metadata_key(engine, i);
        nb_label_append(&found, "%s=%s;", key, nb_engine_get_metadata(engine, key));
    }
    assert_string_equal(found.text, expected);
}

static void release_network(void *network) {
    nb_network_destroy(network);
}

/* `file` has its metadata already. */
static nb_network *import(message file) {
    message graph = {0};
    nb_network *network;
    add_input(&graph, NB_FLOAT32, "2", "x");
    add_constant(&graph, NB_FLOAT32, NB_DIMS(2), (const float[]){3, 4}, "w");
    ADD_NODE(&graph, "Mul x w > y");
    add_output(&graph, "y");
    put_graph(&file, graph);
    assert_ok(nb_network_create(&network));
    test_defer(release_network, network);
    assert_ok(nb_network_import_onnx_memory(network, file.items, file.count, NULL));
    nb_free(file.items);
    return network;
}

static nb_network *model_with(const char *names, const char *version) {
    message file = {0};
    put_metadata(&file, "names", names);
    put_metadata(&file, "version", version);
    put_metadata(&file, "path", "/private");
    return import(file);
}

static nb_engine *build_from(nb_builder *builder, const nb_network *network) {
    nb_engine *engine;
    assert_ok(nb_builder_build(builder, network, &engine));
    return keep_engine(engine);
}

static nb_builder *new_builder(void) {
    return make_builder(&(subject){0});
}

static void a_models_metadata_carries_over_and_the_builder_has_the_last_word(void **state) {
    (void)state;
    nb_network *network = model_with("{0: 'cat'}", "8.3");
    nb_builder *builder = new_builder();
    check_metadata(reload(build_from(builder, network)),
                   "names={0: 'cat'};version=8.3;path=/private;");
    assert_ok(nb_builder_set_metadata(builder, "note", "first"));
    assert_ok(nb_builder_set_metadata(builder, "note", ""));
    assert_ok(nb_builder_set_metadata(builder, "version", "1"));
    assert_ok(nb_builder_set_metadata(builder, "path", NULL));
    assert_ok(nb_builder_set_metadata(builder, "absent", NULL));
    nb_engine *engine = reload(build_from(builder, network)), *tuned;
    check_metadata(engine, "names={0: 'cat'};version=1;note=;");
    assert_null(nb_engine_get_metadata(engine, "path"));
    const cJSON *described = cJSON_GetObjectItem(describe(engine), "metadata");
    assert_int_equal(cJSON_GetArraySize(described), 3);
    assert_string_equal(cJSON_GetObjectItem(described, "version")->valuestring, "1");

    builder = new_builder();
    assert_ok(nb_builder_set_metadata(builder, "note", "tuned"));
    assert_ok(nb_builder_retune(builder, engine, &tuned));
    check_metadata(keep_engine(tuned), "names={0: 'cat'};version=1;note=tuned;");
}

static void a_refit_takes_only_what_came_from_the_model(void **state) {
    (void)state;
    nb_builder *builder = new_builder();
    assert_ok(nb_builder_set_refittable(builder, true));
    assert_ok(nb_builder_set_metadata(builder, "version", "1"));
    assert_ok(nb_builder_set_metadata(builder, "path", NULL));
    nb_engine *old = reload(build_from(builder, model_with("cat", "8.3")));
    nb_refitter *refitter = make_refitter(old);
    check_metadata(finish_refit(refitter), "names=cat;version=1;");
    assert_ok(nb_refitter_set_from_network(refitter, model_with("dog", "8.4")));
    check_metadata(finish_refit(refitter), "names=dog;version=1;");
    assert_ok(nb_refitter_set_metadata(refitter, "version", "2"));
    assert_ok(nb_refitter_set_from_network(refitter, import((message){0})));
    check_metadata(reload(finish_refit(refitter)), "names=cat;version=2;");
    check_metadata(old, "names=cat;version=1;");
}

static void a_value_may_be_long_and_need_not_be_utf8(void **state) {
    (void)state;
    enum { SIZE = 1 << 20 };
    char *value = memset(test_memory(SIZE + 1), 0xFF, SIZE);
    value[SIZE] = '\0';
    nb_engine *engine = reload(build_from(new_builder(), model_with(value, "\n")));
    assert_string_equal(nb_engine_get_metadata(engine, "names"), value);
    const cJSON *described = cJSON_GetObjectItem(describe(engine), "metadata");
    assert_int_equal(strlen(cJSON_GetObjectItem(described, "names")->valuestring), 3 * SIZE);
}

static void what_an_engine_cannot_hold_is_left_out_with_a_warning(void **state) {
    (void)state;
    message file = {0}, binary = {0}, bare = {0};
    put_metadata(&file, "twice", "1");
    put_metadata(&file, "", "no key");
    put_text(&binary, 1, "binary");
    put_bytes(&binary, 2, "a\0b", 3);
    put_message(&file, MODEL_METADATA, binary);
    put_text(&bare, 1, "bare");
    put_message(&file, MODEL_METADATA, bare);
    put_metadata(&file, "twice", "2");
    start_log();
    nb_network *network = import(file);
    assert_int_equal(count_messages("\"binary\" is left out"), 1);
    assert_int_equal(count_messages("its key is empty"), 1);
    check_metadata(build_from(new_builder(), network), "twice=2;bare=;");
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    nb_builder *builder = new_builder();
    nb_network *network = import((message){0});
    assert_fails(nb_builder_set_metadata(builder, "", "a"), NB_ERROR_INVALID_ARGUMENT, "empty");
    assert_fails(nb_network_set_metadata(network, NULL, "a"), NB_ERROR_INVALID_ARGUMENT, "key");
    assert_fails(nb_builder_set_metadata(NULL, "a", "a"), NB_ERROR_INVALID_ARGUMENT, "builder");
    assert_fails(nb_network_set_metadata(NULL, "a", "a"), NB_ERROR_INVALID_ARGUMENT, "network");
    assert_fails(nb_refitter_set_metadata(NULL, "a", "a"), NB_ERROR_INVALID_ARGUMENT, "refitter");
    nb_engine *engine = build_from(builder, network);
    assert_true(nb_engine_metadata_count(engine) == 0 && nb_engine_metadata_count(NULL) == 0);
    assert_true(!nb_engine_metadata_key(engine, 0) && !nb_engine_metadata_key(engine, -1));
    assert_true(!nb_engine_get_metadata(engine, NULL) && !nb_engine_get_metadata(NULL, "a"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_models_metadata_carries_over_and_the_builder_has_the_last_word),
        TEST(a_refit_takes_only_what_came_from_the_model),
        TEST(a_value_may_be_long_and_need_not_be_utf8),
        TEST(what_an_engine_cannot_hold_is_left_out_with_a_warning),
        TEST(bad_arguments_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
