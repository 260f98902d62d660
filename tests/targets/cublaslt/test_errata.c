/* netbuild steers round the faults that cuBLAS's release notes list, and only where they apply. */
#include "engine/engine.h"
#include "models.h"
#include "targets/cuda/vendor/cublaslt_call.h"

enum { UNEVEN_DEPTH = 584 }; /* nine parts of 64, and 8 left over */

static void pose_as(int capability, int version) {
    emulator_pose_as(NULL, capability);
    emulator_set_version(EMULATOR_CUBLASLT, version);
}

static int splits_at(const subject *s, nb_context *context, int64_t extent) {
    assert_int_equal(algorithm_at(s, context, extent), LT_HOPPER);
    return emulator_cublaslt_record().splits;
}

static void any_depth(const void *unused) {
    (void)unused;
    expect(matrix_multiply(input(NB_FLOAT32, NB_DIMS(4, N0)), input(NB_FLOAT32, NB_DIMS(N0, 8)),
                           (nb_matrix_multiply_options){0}));
}

static void an_untuned_engine_passes_over_the_uneven_split_at_any_shape(void **state) {
    (void)state;
    subject s = {any_depth, .min = {{1}}, .opt = {{UNEVEN_DEPTH}}, .max = {{999}}};
    pose_as(90, 130700);
    nb_context *context = make_context(build(&s));
    assert_int_equal(splits_at(&s, context, UNEVEN_DEPTH), 1);
    assert_int_equal(splits_at(&s, context, 576), 9);
    assert_int_equal(splits_at(&s, context, 324), 1);
    assert_int_equal(splits_at(&s, context, 332), 5);
    pose_as(90, SOUND_VERSION);
    assert_int_equal(splits_at(&s, make_context(build(&s)), UNEVEN_DEPTH), 9);
}

static void the_tuner_is_not_offered_the_uneven_split(void **state) {
    (void)state;
    subject s = PRODUCT(1, .rows = N0, .depth = UNEVEN_DEPTH);
    pose_as(90, 130100);
    favour(LT_HOPPER);
    nb_engine *engine = build(&s);
    assert_int_equal(count_messages(": cublaslt algorithm="), 2);
    assert_int_equal(splits_at(&s, make_context(engine), 4), 1);
}

/* Makes it an engine that was saved under 13.0.0, and makes that the library's version. */
static void backdate(nb_engine *engine) {
    char *version = strstr(engine->cache_identity.text, "13.8.0");
    require(version);
    version[strlen("13.")] = '0';
    emulator_set_version(EMULATOR_CUBLASLT, 130000);
}

static void a_saved_faulty_algorithm_gives_way_to_a_sound_one(void **state) {
    (void)state;
    subject s = PRODUCT(1, .rows = N0, .depth = UNEVEN_DEPTH);
    pose_as(100, SOUND_VERSION);
    favour(LT_HOPPER);
    nb_engine *engine = build(&s);
    assert_int_equal(algorithm_at(&s, make_context(engine), 4), LT_HOPPER);
    backdate(engine);
    assert_int_equal(algorithm_at(&s, make_context(reload(engine)), 4), LT_SPLIT);
    assert_int_equal(count_messages("takes another algorithm: algorithm 66"), 1);
}

static void runs_side_by_side_on_blackwell_are_right(void **state) {
    (void)state;
    subject s = PRODUCT(0, .rows = N0, .depth = 64);
    pose_as(100, 130201);
    nb_engine *engine = build(&s);
    run *runs[2];
    nb_stream streams[2];
    nb_context *contexts[2];
    for (int i = 0; i < 2; i++) {
        streams[i] = make_stream();
        run_bind(runs[i] = run_create(&s, i ? s.max : s.opt, false),
                 contexts[i] = make_context(engine));
    }
    for (int i = 0; i < 2; i++)
        assert_ok(nb_context_execute_async(contexts[i], streams[i]));
    for (int i = 0; i < 2; i++) {
        wait_for(streams[i]);
        run_check(runs[i]);
        assert_int_equal(emulator_cublaslt_record().algorithm, LT_SPLIT);
    }
    pose_as(100, 130300);
    assert_int_equal(algorithm_at(&s, make_context(build(&s)), 4), LT_HOPPER);
}

static void an_old_library_gets_no_int8(void **state) {
    (void)state;
    subject s = PRODUCT(1, .rows = 4, .depth = 64, .codes = NB_INT8);
    nb_engine *saved = build(&s), *loaded = NULL;
    assert_int_equal(count_steps(saved, "cublaslt algorithm="), 1);
    backdate(saved);
    assert_ok(load_again(saved, false, &loaded));
    nb_engine *engines[] = {loaded, build(&s)};
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        assert_true(algorithm_at(&s, make_context(engines[i]), 4) == NO_CALL ||
                    !emulator_cublaslt_record().takes_8_bits);
}

static void shared_operand(const void *unused) {
    (void)unused;
    expect(matrix_multiply(input(NB_FLOAT32, NB_DIMS(4, 8)), input(NB_FLOAT32, NB_DIMS(N0, 8, 4)),
                           (nb_matrix_multiply_options){0}));
}

static void a_batch_shares_no_operand_where_that_is_overread(void **state) {
    (void)state;
    subject s = {shared_operand, .min = {{1}}, .opt = {{1}}, .max = {{3}}};
    pose_as(120, 130100);
    nb_context *context = make_context(build(&s));
    assert_int_equal(algorithm_at(&s, context, 1), LT_WHOLE);
    assert_int_equal(algorithm_at(&s, context, 3), NO_CALL);
    pose_as(89, 130100);
    assert_int_equal(algorithm_at(&s, make_context(build(&s)), 3), LT_WHOLE);
}

static void a_new_shape_does_not_end_the_callers_capture(void **state) {
    (void)state;
    subject s = PRODUCT(0, .rows = N0, .depth = 64);
    pose_as(89, 130501);
    nb_context *context = make_context(build(&s));
    run *r = run_create(&s, s.max, false);
    cudaStream_t blocking;
    cudaGraph_t graph;
    cudaGraphExec_t launchable;
    assert_cuda(cudaStreamCreate(&blocking));
    assert_cuda(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal));
    run_bind(r, context);
    assert_ok(nb_context_execute_async(context, blocking));
    assert_cuda(cudaStreamEndCapture(blocking, &graph));
    assert_cuda(cudaGetLastError());
    assert_cuda(cudaGraphInstantiate(&launchable, graph, 0));
    assert_cuda(cudaGraphLaunch(launchable, blocking));
    wait_for(blocking);
    run_check(r);
    assert_cuda(cudaGraphExecDestroy(launchable));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(blocking));
    assert_int_equal(algorithm_at(&s, context, 8), LT_SPLIT);
}

/* The fault is named from version `first` to just below `mended`. */
static void assert_spans(nb_lt_problem p, const char *number, int first, int mended) {
    const int versions[] = {first - 1, first, mended - 1, mended};
    for (size_t i = !first; i < COUNT_OF(versions); i++) {
        p.version = versions[i];
        const char *fault = nb_lt_known_fault(&p, LT_HOPPER, 1);
        assert_int_equal(fault && strstr(fault, number), i == 1 || i == 2);
    }
}

static nb_lt_problem problem_of(int architecture, nb_type operands, int64_t rows) {
    nb_lt_matrix w = {64, 64, 64, 0, 2, 16}, x = {64, rows, 64, 64 * rows, 2, 16};
    return (nb_lt_problem){0, architecture, operands, .sizes = {1, 64, {w, x, x, x}}};
}

static void faults_beyond_the_emulators_sizes_are_known_too(void **state) {
    (void)state;
    assert_spans(problem_of(89, NB_INT8, 65537), "5541380", 130002, 130200);
    assert_spans(problem_of(120, NB_FLOAT8_E4M3FN, 8), "5846563", 0, 130300);
    nb_lt_problem wide = problem_of(90, NB_FLOAT16, 2), vector = problem_of(120, NB_FLOAT16, 1);
    wide.version = 130100;
    wide.sizes.matrices[NB_LT_X].leading = (1 << 30) - 1;
    assert_null(nb_lt_known_fault(&wide, LT_HOPPER, 1));
    wide.sizes.matrices[NB_LT_X].leading++;
    assert_null(nb_lt_known_fault(&wide, LT_WHOLE, 1));
    assert_spans(wide, "CUB-9572", 120603, 130300);
    vector.version = 130600;
    vector.sizes.matrices[NB_LT_Y].rows = 3145681;
    assert_null(nb_lt_known_fault(&vector, LT_WHOLE, 1));
    vector.has_residual = true;
    assert_spans(vector, "CUB-10445", 130600, 130700);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LT_TEST(an_untuned_engine_passes_over_the_uneven_split_at_any_shape),
        LT_TEST(the_tuner_is_not_offered_the_uneven_split),
        LT_TEST(a_saved_faulty_algorithm_gives_way_to_a_sound_one),
        LT_TEST(runs_side_by_side_on_blackwell_are_right),
        LT_TEST(an_old_library_gets_no_int8),
        LT_TEST(a_batch_shares_no_operand_where_that_is_overread),
        LT_TEST(a_new_shape_does_not_end_the_callers_capture),
        LT_TEST(faults_beyond_the_emulators_sizes_are_known_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
