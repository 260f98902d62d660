/* Engines on other GPUs, on none, and on the other target. The emulator poses as each GPU. */
#include "emulator/emulator.h"
#include "engine/engine.h"
#include "support/description.h"
#include "support/variants.h"
#include <stdio.h>
#include <stdlib.h>

static void product(const void *unused) {
    (void)unused;
    expect(relu(dense(input(NB_FLOAT32, NB_DIMS(N0, 32)), 16, true)));
}

static const subject base = {
    .model = product, .precision = NB_PRECISION_FP16, .min = {{1}}, .opt = {{4}}, .max = {{8}}};

static int set_up(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    emulator_set_device_count(2);
    emulator_pose_as(NULL, 0);
    return 0;
}

static const char *saved(const nb_engine *engine) {
    const char *path = temporary_path();
    assert_ok(nb_engine_save(engine, path));
    return path;
}

static nb_engine *loaded(const char *path, nb_load_options options) {
    nb_engine *engine = NULL;
    assert_ok(nb_engine_load(path, &options, &engine));
    return keep_engine(engine);
}

static nb_status load_strictly(const char *path, nb_target target) {
    nb_engine *engine = NULL;
    nb_status status =
        nb_engine_load(path, &(nb_load_options){.target = target, .strict = true}, &engine);
    nb_engine_destroy(engine);
    return status;
}

static void check(const subject *s, nb_engine *engine) {
    run_once(s, make_context(engine), s->max);
    assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
}

static nb_engine *retuned(const nb_engine *old, int level) {
    nb_builder *builder = make_builder(&(subject){.level = level});
    nb_engine *engine = NULL;
    assert_ok(nb_builder_set_target(builder, NB_TARGET_DEFAULT));
    assert_ok(nb_builder_retune(builder, old, &engine));
    return keep_engine(engine);
}

static void another_gpu_runs_it_and_tunes_it_again(void **state) {
    (void)state;
    subject first = variant_of(base, 0), second = variant_of(base, 1);
    const char *path = saved(build_refittable(&first));
    emulator_pose_as("Older GPU", 75);
    assert_fails(load_strictly(path, 0), NB_ERROR_UNSUPPORTED, "but this is Older GPU");
    assert_int_equal(nb_last_detail(), NB_DETAIL_STRICT_REFUSAL);
    nb_engine *moved = loaded(path, (nb_load_options){0});
    assert_int_equal(count_messages("runs untuned"), 1);
    check(&first, moved);

    emulator_pose_as("Sister GPU", 89);
    assert_int_equal(count_messages(" us  "), 0);
    nb_engine *tuned = retuned(loaded(path, (nb_load_options){.inspect_only = true}), 1);
    assert_true(count_messages(" us  ") > 0);
    int64_t compilations = emulator_get_counts().compilations;
    tuned = reload(tuned);
    assert_string_equal(member(describe(tuned), "precision")->valuestring, "fp16");
    check(&first, tuned);
    check(&second, reload(refit_to(tuned, &second)));
    assert_int_equal(emulator_get_counts().compilations, compilations);
}

static void other_library_versions_run_it_untuned(void **state) {
    (void)state;
    nb_engine *engine = build_refittable(&base);
    engine->cache_identity = (nb_label){"Emulated GPU (cuDNN 9.1.0, cuBLASLt 12.4.5)"};
    const char *path = saved(engine);
    assert_fails(load_strictly(path, 0), NB_ERROR_UNSUPPORTED, "cuDNN 9.1.0");
    check(&base, loaded(path, (nb_load_options){0}));
    assert_int_equal(count_messages("runs untuned"), 1);
}

static void one_built_with_no_gpu_runs_on_the_cpu_and_on_a_gpu(void **state) {
    (void)state;
    emulator_set_device_count(0);
    nb_engine *untuned = build_refittable(&base), *engine = NULL;
    const char *path = saved(untuned);
    nb_builder *builder = make_builder(&base);
    assert_ok(nb_builder_set_target(builder, NB_TARGET_DEFAULT));
    assert_fails(nb_builder_retune(builder, untuned, &engine), NB_ERROR_UNAVAILABLE, "nothing to");
    assert_fails(nb_engine_run_self_test(untuned, NULL, NULL), NB_ERROR_UNAVAILABLE, "CUDA");
    assert_fails(load_strictly(path, NB_TARGET_CPU), NB_ERROR_UNSUPPORTED, "other target");

    test_target = NB_TARGET_CPU;
    nb_engine *on_cpu = loaded(path, (nb_load_options){.target = NB_TARGET_CPU});
    check(&base, on_cpu);
    assert_true(are_same_engine(on_cpu, untuned));

    test_target = NB_TARGET_CUDA;
    emulator_set_device_count(2);
    check(&base, loaded(path, (nb_load_options){0}));
    check(&base, reload(retuned(on_cpu, 0)));
}

static void a_refit_away_from_the_gpu_keeps_its_tuning(void **state) {
    (void)state;
    subject first = variant_of(base, 0), second = variant_of(base, 1);
    const char *path = saved(build_refittable(&first));
    int64_t compilations = emulator_get_counts().compilations;
    emulator_set_device_count(0);
    nb_engine *offline = refit_to(loaded(path, (nb_load_options){.inspect_only = true}), &second);
    nb_engine *on_cpu = refit_to(loaded(path, (nb_load_options){.target = NB_TARGET_CPU}), &second);
    emulator_set_device_count(2);
    check(&second, reload(offline));
    check(&second, reload(on_cpu));
    assert_int_equal(emulator_get_counts().compilations, compilations);
}

static void a_refit_stays_on_its_device(void **state) {
    (void)state;
    subject s = variant_of(base, 0);
    nb_engine *old =
        loaded(saved(build_refittable(&s)), (nb_load_options){.use_device = true, .device = 1});
    assert_int_equal(refit_to(old, &s)->device->ordinal, 1);
}

static void a_step_that_the_cache_lacks_runs_untuned_with_a_warning(void **state) {
    (void)state;
    nb_engine *engine = build_refittable(&base);
    nb_cache_release(&engine->cache);
    const char *path = saved(engine);
    assert_fails(load_strictly(path, 0), NB_ERROR_UNSUPPORTED, "strict");
    check(&base, loaded(path, (nb_load_options){0}));
    assert_int_equal(count_messages("no tactics for 1 of its"), 1);
}

enum { ROWS = 1 << 14, COLUMNS = 64, TABLE_BYTES = ROWS * COLUMNS * sizeof(float) };

static void look_up(const void *unused) {
    (void)unused;
    nb_tensor *table = nb_network_add_constant(network(), NB_FLOAT32, NB_DIMS(ROWS, COLUMNS),
                                               test_memory(TABLE_BYTES));
    nb_tensor *rows = input_between(NB_INT64, NB_DIMS(2), 0, 9)->handle;
    assert_ok(nb_tensor_add_name(table, "table"));
    assert_ok(
        nb_network_mark_output(network(), nb_network_add_gather(network(), table, rows, 0), "y"));
}

/* Whether /proc/self/maps has the address inside a mapping of the file. */
static bool is_mapped_from(const void *address, const char *path) {
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps);
    char line[4608], *end;
    bool found = false;
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, strrchr(path, '/')) && strtoul(line, &end, 16) <= (uintptr_t)address &&
                (uintptr_t)address < strtoul(end + 1, NULL, 16);
    (void)fclose(maps);
    return found;
}

static const nb_buffer *table_of(const nb_engine *engine) {
    const nb_buffer *found = engine->plans.items[0]->buffers.items;
    while (found->kind != NB_BUFFER_WEIGHTS)
        found++;
    assert_int_equal(found->size, TABLE_BYTES);
    return found;
}

static void weights_are_read_from_the_mapped_file(void **state) {
    (void)state;
    const char *path = saved(build_refittable(&(subject){.model = look_up}));
    nb_engine *on_cpu = loaded(path, (nb_load_options){.target = NB_TARGET_CPU, .map_file = true});
    assert_true(is_mapped_from(table_of(on_cpu)->address, path));

    int64_t before = emulator_get_counts().live_bytes;
    nb_engine *on_gpu = loaded(path, (nb_load_options){.map_file = true});
    assert_in_range(emulator_get_counts().live_bytes - before, TABLE_BYTES, TABLE_BYTES + 4096);
    const void *source = nb_node_carry(table_of(on_gpu)->node)->data;
    assert_true(is_mapped_from(source, path));
    assert_ptr_equal(nb_node_carry(on_gpu->refit_graph.weights.items[0].node)->data, source);
}

#define ON_GPU(function) cmocka_unit_test_setup_teardown(function, set_up, test_clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_GPU(another_gpu_runs_it_and_tunes_it_again),
        ON_GPU(other_library_versions_run_it_untuned),
        ON_GPU(one_built_with_no_gpu_runs_on_the_cpu_and_on_a_gpu),
        ON_GPU(a_refit_away_from_the_gpu_keeps_its_tuning),
        ON_GPU(a_refit_stays_on_its_device),
        ON_GPU(a_step_that_the_cache_lacks_runs_untuned_with_a_warning),
        ON_GPU(weights_are_read_from_the_mapped_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
