/* test_cuda_keys FOLDER LOCALES
 *
 * What saved tactics and code are found by. FOLDER has an engine and a timing cache that the
 * release of format version 1 wrote, and that are never written again. LOCALES has de_DE. */
#include "base/text.h"
#include "targets/cuda/tuning.h"
#include <locale.h>
#include <stdlib.h>

static const char *folder;

static nb_label path_of(const char *name) {
    nb_label path = {""};
    nb_label_append(&path, "%s/%s", folder, name);
    return path;
}

/* A norm and a matmul as one kernel, a matmul that is clipped to "bound", and a convolution. With
 * no tuning, nothing would be fused and `gemm` would run the three products. */
static void assert_has_the_saved_tactics(const nb_engine *engine) {
    assert_int_equal(count_steps(engine, "fused_gemm threads=128 passes=1 columns=16"), 1);
    assert_int_equal(count_steps(engine, "gemm"), 1);
    assert_ok(nb_engine_run_self_test((nb_engine *)engine, NULL, NULL));
}

static void the_first_formats_tactics_are_found_and_get_todays_keys(void **state) {
    (void)state;
    nb_engine *loaded = NULL, *rebuilt = NULL;
    assert_ok(
        nb_engine_load(path_of("model.engine").text, &(nb_load_options){.strict = true}, &loaded));
    assert_has_the_saved_tactics(keep_engine(loaded));
    assert_has_the_saved_tactics(reload(loaded));

    nb_refitter *refitter = make_refitter(loaded);
    assert_ok(
        nb_refitter_set_named_weights(refitter, "bound", NB_FLOAT32, NB_SCALAR, &(float){0.25F}));
    assert_has_the_saved_tactics(reload(finish_refit(refitter)));

    nb_builder *builder = make_builder(&(subject){.level = 1});
    assert_ok(nb_builder_load_timing_cache(builder, path_of("timings.json").text));
    start_log();
    assert_ok(nb_builder_retune(builder, loaded, &rebuilt));
    assert_has_the_saved_tactics(keep_engine(rebuilt));
    assert_int_equal(count_messages(" us  "), 0);

    /* Once a release has written these, another value needs a migration. */
    const char *timings = timings_of(builder);
    assert_non_null(strstr(timings, "\"matmul 5e52a0564580d624\""));
    assert_non_null(strstr(timings, "\"conv c227256f107430a2\""));
}

typedef struct spelling {
    const char *axis;
    float bound;
    int64_t columns;
} spelling;

static void release_network(void *network) {
    nb_network_destroy(network);
}

/* Returns how many candidates were timed. */
static int build_clipped_matmul(nb_builder *builder, spelling how, nb_engine **engine) {
    static const float zeros[32 * 32];
    nb_network *network = NULL;
    assert_ok(nb_network_create(&network));
    test_defer(release_network, network);
    nb_tensor *x = nb_network_add_input_with_names(network, "x", NB_FLOAT32, NB_DIMS(-1, 32),
                                                   (const char *[]){how.axis, NULL});
    nb_tensor *y = nb_network_add_matrix_multiply(
        network, x, nb_network_add_constant(network, NB_FLOAT32, NB_DIMS(32, how.columns), zeros),
        NULL);
    y = nb_network_add_elementwise(
        network, y, nb_network_add_constant(network, NB_FLOAT32, NB_SCALAR, &how.bound),
        NB_ELEMENTWISE_MIN);
    assert_ok(nb_network_mark_output(network, y, "y"));
    start_log();
    assert_ok(nb_builder_build(builder, network, engine));
    keep_engine(*engine);
    return count_messages(" us  ");
}

static void names_scalars_and_the_locale_are_no_part_of_a_key(void **state) {
    (void)state;
    nb_builder *builder = make_builder(&(subject){.precision = NB_PRECISION_TF32, .level = 1});
    nb_profile *profile = NULL;
    nb_engine *first = NULL, *other = NULL;
    assert_ok(nb_builder_add_profile(builder, &profile));
    assert_ok(nb_profile_set_shape(profile, "x", NB_DIMS(1, 32), NB_DIMS(2, 32), NB_DIMS(8, 32)));
    assert_true(build_clipped_matmul(builder, (spelling){"batch", 0.5F, 32}, &first) > 0);
    assert_int_equal(build_clipped_matmul(builder, (spelling){"rows", 0.75F, 32}, &other), 0);
    assert_true(build_clipped_matmul(builder, (spelling){"batch", 0.5F, 16}, &other) > 0);

    assert_non_null(setlocale(LC_ALL, "de_DE"));
    assert_string_equal(localeconv()->decimal_point, ",");
    int64_t compilations = emulator_get_counts().compilations;
    reload(first);
    assert_int_equal(emulator_get_counts().compilations, compilations);
    const char *timings = timings_of(builder);
    assert_ok(nb_builder_merge_timing_cache(builder, timings, strlen(timings)));
    assert_int_equal(build_clipped_matmul(builder, (spelling){"batch", 0.5F, 32}, &other), 0);
    assert_true(are_same_engine(first, other));
    assert_non_null(setlocale(LC_ALL, "C"));
}

/* The problems differ in a scalar alone, so they have one key. */
static void two_clips(const void *unused) {
    (void)unused;
    for (int i = 1; i <= 2; i++)
        expect(elementwise(dense(input(NB_FLOAT32, NB_DIMS(4, 32)), 32, false),
                           scalar(NB_FLOAT32, 0.25 * i), NB_ELEMENTWISE_MIN));
}

static void problems_with_one_key_are_timed_once_and_load_with_no_compiling(void **state) {
    (void)state;
    subject s = {.model = two_clips, .precision = NB_PRECISION_TF32, .level = 1};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "clip"), 2);
    assert_int_equal(count_messages(": generated\n"), 1);
    int64_t compilations = emulator_get_counts().compilations;
    check_engine(s, engine);
    assert_int_equal(emulator_get_counts().compilations, compilations);
}

static int texts_seen;

static emulator_alteration expect_no_comment(const char *text) {
    texts_seen++;
    assert_null(strstr(text, "//"));
    assert_null(strstr(text, "/*"));
    return (emulator_alteration){0};
}

static void comments_are_no_part_of_a_kernels_text(void **state) {
    (void)state;
    emulator_alter_kernels(expect_no_comment);
    build(&(subject){.model = reduced_bert,
                     .precision = NB_PRECISION_FP16,
                     .min = {{1, 8}},
                     .opt = {{1, 8}},
                     .max = {{1, 8}}});
    assert_true(texts_seen > 0);
}

int main(int argc, char **argv) {
    if (argc != 3 || setenv("LOCPATH", argv[2], 1) != 0)
        return 2;
    folder = argv[1];
    test_target = NB_TARGET_CUDA;
    emulator_hide_library(EMULATOR_CUBLASLT, true); /* as when the files were written */
    emulator_hide_library(EMULATOR_CUDNN, true);
    const struct CMUnitTest tests[] = {
        ALTERING(the_first_formats_tactics_are_found_and_get_todays_keys),
        ALTERING(names_scalars_and_the_locale_are_no_part_of_a_key),
        ALTERING(problems_with_one_key_are_timed_once_and_load_with_no_compiling),
        ALTERING(comments_are_no_part_of_a_kernels_text)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
