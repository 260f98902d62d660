/* Candidates that fail, or are wrong in ways that are easy to miss. None may end a build, or win.
 */
#include "base/table.h"
#include "emulator/cublaslt/controls.h"
#include "targets/cuda/tuning.h"
#include <math.h>

static nb_engine *build_despite(const subject *s) {
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(s, &definition);
    return build_anyhow(builder, definition);
}

/* ---- Each candidate in turn ---- */

enum { MOST_SUSPECTS = 32 };

/* The victim is the quickest, so that it would win if it passed. */
static struct {
    uint64_t suspects[MOST_SUSPECTS]; /* kernels' hashes and libraries' algorithms, as they came */
    int count, victim;
    emulator_conduct conduct;
} plot;

static emulator_alteration judge(uint64_t suspect) {
    int i = 0;
    while (i < plot.count && plot.suspects[i] != suspect)
        i++;
    if (i == plot.count && i < MOST_SUSPECTS)
        plot.suspects[plot.count++] = suspect;
    return i == plot.victim ? (emulator_alteration){plot.conduct, 0} : slow_call(0);
}

/* Of the regions, only the generated forms are candidates: they alone add up products. */
static bool is_candidate(const char *text) {
    const char *body = strstr(text, "__global__");
    return !kernel_is(text, "region") ||
           (strstr(body, "op_mul(") && strstr(text, "void *slots[4]"));
}

static emulator_alteration judge_kernel(const char *text) {
    return is_candidate(text) ? judge(nb_hash_string(text)) : (emulator_alteration){0};
}

static emulator_alteration judge_matmul(int64_t algorithm) {
    return judge(2 * (uint64_t)algorithm);
}

static emulator_alteration judge_convolution(int64_t engine) {
    return judge(2 * (uint64_t)engine + 1);
}

static void any_one_candidate_may_fail_in_any_way(void **state) {
    emulator_pose_as(NULL, 90);
    emulator_alter_kernels(judge_kernel);
    emulator_alter_library(EMULATOR_CUBLASLT, judge_matmul);
    emulator_alter_library(EMULATOR_CUDNN, judge_convolution);
    plot.victim = -1;
    build(&products);
    int candidates = count_messages(" us  ") - count_messages("as separate steps"), hits = 0;
    assert_true(count_messages(": gemm") && count_messages(": cublaslt") &&
                count_messages(": cudnn") && plot.count < MOST_SUSPECTS);
    for (plot.victim = 0; plot.victim < plot.count; plot.victim++)
        for (plot.conduct = EMULATOR_DOES_NOT_COMPILE; plot.conduct <= EMULATOR_WRITES_NOTHING;
             plot.conduct++) {
            nb_engine *engine = build_despite(&products);
            hits += count_messages("is not used");
            run_once(&products, make_context(reload(engine)), products.opt);
            test_clean_up(state);
        }
    assert_int_equal(hits, 4 * candidates);
}

static emulator_alteration no_gemm_compiles(const char *text) {
    return (emulator_alteration){.conduct = kernel_is(text, "gemm") ? EMULATOR_DOES_NOT_COMPILE
                                                                    : EMULATOR_WORKS};
}

static void an_untuned_engine_does_without_a_kernel_that_does_not_compile(void **state) {
    (void)state;
    subject untuned = products;
    untuned.level = 0;
    emulator_alter_kernels(no_gemm_compiles);
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(&untuned, &definition);
    assert_ok(nb_builder_exclude_tactics(builder, "cudnn,cublaslt"));
    nb_engine *engine = build_anyhow(builder, definition);
    assert_int_equal(count_steps(engine, "gemm"), 0);
    assert_true(count_messages("NVRTC cannot compile a gemm kernel") >= 2);
    check_engine(untuned, engine);
}

static emulator_alteration refusing(int64_t algorithm) {
    (void)algorithm;
    return (emulator_alteration){.conduct = EMULATOR_DECLINES};
}

/* The kernel that activates a vendor's result stays quick, or the vendor would tie with a gemm. */
static emulator_alteration slow_candidate(const char *text) {
    return is_candidate(text) ? slow_kernel(text) : (emulator_alteration){0};
}

static void a_call_that_is_refused_in_a_run_gives_way_to_the_next_tactic(void **state) {
    (void)state;
    for (int is_static = 0; is_static < 2; is_static++) {
        subject s = products;
        s.min = s.opt = is_static ? s.max : s.opt;
        emulator_alter_library(EMULATOR_CUBLASLT, NULL);
        emulator_alter_library(EMULATOR_CUDNN, NULL);
        emulator_alter_kernels(slow_candidate);
        nb_engine *engine = reload(build(&s));
        assert_int_equal(count_vendors(engine), 2);
        emulator_alter_library(EMULATOR_CUBLASLT, refusing);
        emulator_alter_library(EMULATOR_CUDNN, refusing);
        nb_context *context = make_context(engine);
        run_once(&s, context, s.max);
        run_once(&s, context, s.max);
        assert_int_equal(count_messages("is not used at these shapes"), 2);
    }
}

/* ---- The device ---- */

static bool is_dead, starves;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
cudaError_t __real_cudaStreamSynchronize(cudaStream_t stream);
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t stream) {
    cudaError_t error = __real_cudaStreamSynchronize(stream);
    return is_dead ? cudaErrorIllegalAddress : error;
}

cudaError_t __real_cudaMalloc(void **memory, size_t size);
cudaError_t __wrap_cudaMalloc(void **memory, size_t size) {
    return starves && size > 1 << 20 ? cudaErrorMemoryAllocation : __real_cudaMalloc(memory, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static emulator_alteration killing(const char *text) {
    is_dead |=
        kernel_is(text, "gemm") && emulator_get_counts().launches > 0 && count_messages(" us  ");
    return (emulator_alteration){0};
}

static void a_candidate_that_kills_the_device_is_named_with_the_way_out(void **state) {
    (void)state;
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(&products, &definition);
    nb_engine *engine = NULL;
    start_log();
    emulator_alter_kernels(killing);
    nb_status status = nb_builder_build(builder, definition->network, &engine);
    is_dead = false;
    assert_fails(status, NB_ERROR_DEVICE, "tactic \"gemm");
    assert_fails(status, NB_ERROR_DEVICE, "excluded");
    assert_int_equal(nb_last_detail(), NB_DETAIL_DEVICE_LOST);
}

static void a_candidate_with_no_room_for_its_workspace_is_dropped(void **state) {
    (void)state;
    starves = true;
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(&products, &definition);
    nb_engine *engine = build_anyhow(builder, definition);
    assert_true(count_messages("cannot allocate") > 0);
    check_engine(products, engine);
    starves = false;
}

/* ---- Wrong results that are easy to miss ---- */

static void int8_matmul(const void *unused) {
    (void)unused;
    tensor *x = input(NB_INT8, NB_DIMS(8, 64)), *w = weights(NB_INT8, NB_DIMS(64, 16), -127, 127);
    tensor *operands[] = {x, w};
    for (int i = 0; i < 2; i++) {
        tensor *codes = operands[i];
        operands[i] =
            result_of(nb_network_add_dequantize(network(), codes->handle,
                                                scalar(NB_FLOAT32, 0x1p-7)->handle, NULL, NULL),
                      NB_FLOAT32, codes->dims);
        for (int64_t at = 0; at < codes->count; at++)
            operands[i]->values[at] = codes->values[at] * 0x1p-7;
    }
    expect(matrix_multiply(operands[0], operands[1], (nb_matrix_multiply_options){0}));
}

static emulator_alteration second_writes_nothing(int64_t algorithm) {
    return algorithm == LT_WHOLE ? (emulator_alteration){.conduct = EMULATOR_WRITES_NOTHING}
                                 : slow_call(algorithm);
}

/* Its sums lie in the workspace, where the candidate before it has left the right ones. */
static void writing_nothing_to_the_workspace_is_noticed(void **state) {
    (void)state;
    subject s = {.model = int8_matmul, .level = 1};
    emulator_alter_library(EMULATOR_CUBLASLT, second_writes_nothing);
    nb_engine *engine = build_despite(&s);
    assert_int_equal(count_messages("wrong result"), 1);
    check_engine(s, engine);
}

/* Column 0 has the magnitude of the parameter, and the others that of 1. */
static void uneven_matmul(const void *parameter) {
    tensor *w = weights(NB_FLOAT32, NB_DIMS(32, 16), -1, 1);
    for (int64_t row = 0; row < 32; row++)
        w->values[row * 16] *= *(const double *)parameter;
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 32));
    expect(matrix_multiply(x, constant(NB_FLOAT32, w->dims, w->values),
                           (nb_matrix_multiply_options){0}));
}

static void an_error_in_a_small_or_nan_channel_is_noticed(void **state) {
    (void)state;
    static const double magnitudes[] = {1e-4, 0, NAN};
    emulator_replace_in_kernels("total_of(accumulators, i, total);",
                                "total_of(accumulators, i, total); total[0] *= !!place.n;");
    for (size_t i = 0; i < COUNT_OF(magnitudes); i++) {
        subject s = {.model = uneven_matmul,
                     .parameter = &magnitudes[i],
                     .precision = NB_PRECISION_TF32,
                     .level = 1};
        nb_engine *engine = build_despite(&s);
        assert_int_equal(count_messages("wrong result"), 2);
        assert_int_equal(count_steps(engine, "gemm"), 0);
    }
}

/* The mask hides every key from the rows before the parameter, which so become NaNs. */
static void masked_attention(const void *parameter) {
    tensor *parts[3], *mask = weights(NB_FLOAT32, NB_DIMS(1, 1, 16, 16), -1, 1);
    for (int i = 0; i < 3; i++)
        parts[i] = input(NB_FLOAT32, NB_DIMS(1, 1, 16, 16));
    for (int i = 0; i < 16 * *(const int *)parameter; i++)
        mask->values[i] = -INFINITY;
    tensor *scores = matrix_multiply(parts[0], transpose(parts[1], NB_DIMS(0, 1, 3, 2)),
                                     (nb_matrix_multiply_options){0});
    scores = add(scores, constant(NB_FLOAT32, mask->dims, mask->values));
    expect(matrix_multiply(softmax(scores, 3), parts[2], (nb_matrix_multiply_options){0}));
}

static emulator_alteration attention_writes_nothing(const char *text) {
    return kernel_is(text, "attention") ? (emulator_alteration){.conduct = EMULATOR_WRITES_NOTHING}
                                        : slow_kernel(text);
}

static void nans_in_the_reference_let_no_candidate_pass(void **state) {
    (void)state;
    static const int hidden_rows[] = {1, 16};
    emulator_alter_kernels(attention_writes_nothing);
    for (size_t i = 0; i < COUNT_OF(hidden_rows); i++) {
        subject s = {.model = masked_attention,
                     .parameter = &hidden_rows[i],
                     .precision = NB_PRECISION_FP16,
                     .level = 1};
        nb_engine *engine = build_despite(&s);
        assert_true(count_messages(i ? "no expected value is finite" : "wrong result") > 0);
        check_engine(s, engine);
    }
}

/* ---- Epilogues that may hide the sums ---- */

typedef struct {
    nb_type mask;
    double filler;
} masking;

static void masked_matmul(const void *parameter) {
    const masking *how = parameter;
    tensor *y = dense(input(NB_FLOAT32, NB_DIMS(4, 32)), 16, false);
    tensor *mask = cast(input(how->mask, y->dims), NB_BOOL);
    expect(where(mask, scalar(NB_FLOAT32, how->filler), y));
}

static void an_error_behind_a_mask_is_noticed(void **state) {
    (void)state;
    static const masking maskings[] = {{NB_BOOL, 0}, {NB_BOOL, -INFINITY}};
    emulator_replace_in_kernels("total_of(accumulators, i, total);",
                                "total_of(accumulators, i, total); total[0] += 1;");
    for (size_t i = 0; i < COUNT_OF(maskings); i++) {
        subject s = {masked_matmul, &maskings[i], .precision = NB_PRECISION_TF32, .level = 1};
        nb_engine *engine = build_despite(&s);
        assert_int_equal(count_messages("wrong result"), 2);
        check_engine(s, engine);
    }
}

/* No number that the tuner makes up is 0, so this mask hides all. */
static void a_product_that_cannot_be_checked_is_as_if_untuned(void **state) {
    (void)state;
    subject s = {masked_matmul, &(masking){NB_FLOAT32, -INFINITY}, .precision = NB_PRECISION_TF32,
                 .level = 1};
    nb_engine *engine = build(&s);
    assert_true(count_messages("no expected value is finite") > 0);
    assert_string_equal(launches_of(engine), "gemm");
    check_engine(s, engine);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {
        ALTERING(any_one_candidate_may_fail_in_any_way),
        ALTERING(an_untuned_engine_does_without_a_kernel_that_does_not_compile),
        ALTERING(a_call_that_is_refused_in_a_run_gives_way_to_the_next_tactic),
        ALTERING(a_candidate_that_kills_the_device_is_named_with_the_way_out),
        ALTERING(a_candidate_with_no_room_for_its_workspace_is_dropped),
        ALTERING(writing_nothing_to_the_workspace_is_noticed),
        ALTERING(an_error_in_a_small_or_nan_channel_is_noticed),
        ALTERING(nans_in_the_reference_let_no_candidate_pass),
        ALTERING(an_error_behind_a_mask_is_noticed),
        ALTERING(a_product_that_cannot_be_checked_is_as_if_untuned)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
