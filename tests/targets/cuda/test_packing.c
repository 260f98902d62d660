/* Weights that tactics pack: each step has its own, for each of its tactics, until a refit. */
#include "emulator/cublaslt/controls.h"
#include "support/tactics.h"
#include "targets/cuda/tuning.h"

enum { DEPTH = 32, COLUMNS = 16, STEPS = 2 };

/* One scale, or one for each column. */
static tensor *dequantized(tensor *q, tensor *scales, double zero_point) {
    nb_tensor *given = zero_point != 0 ? scalar(NB_INT8, zero_point)->handle : NULL;
    tensor *y = result_of(nb_network_add_dequantize(network(), q->handle, scales->handle, given,
                                                    &(nb_quantization_options){.axis = -1}),
                          NB_FLOAT32, q->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = (q->values[i] - zero_point) * scales->values[i % scales->count];
    return y;
}

/* The steps differ only in their weights, scales and zero points, and so share their tactics. */
static void alike_products(const void *unused) {
    (void)unused;
    for (int i = 1; i <= STEPS; i++) {
        tensor *x =
            dequantized(input(NB_INT8, NB_DIMS(N0, DEPTH)), scalar(NB_FLOAT32, 0.25 * i), 7 * i);
        tensor *w = dequantized(weights(NB_INT8, NB_DIMS(DEPTH, COLUMNS), -99, 99),
                                weights(NB_FLOAT32, NB_DIMS(COLUMNS), 0.01, 0.03), 0);
        expect(matrix_multiply(x, w, (nb_matrix_multiply_options){0}));
    }
}

static const subject alike = {alike_products, .min = {{1}}, .opt = {{4}}, .max = {{8}}};

static int64_t weight_bytes(const nb_engine *engine) {
    return (int64_t)number_in(describe(engine), "weight_bytes");
}

static void widened_weights_are_packed_once_and_counted(void **state) {
    (void)state;
    nb_engine *plain = reload_with_tactic(build(&alike), "generated");
    nb_engine *engine = reload_with_tactic(build(&alike), "widened cublaslt\ngenerated");
    assert_string_equal(launches_of(engine), "region cublaslt region region cublaslt region");
    assert_int_equal(weight_bytes(engine) - weight_bytes(plain),
                     STEPS * sizeof(uint16_t[DEPTH][COLUMNS]));
    check_engine(alike, engine);
}

static void run_at(const subject *s, nb_context *context, int64_t rows, bool takes_8_bits) {
    int64_t before = emulator_get_counts().library_calls[EMULATOR_CUBLASLT];
    run_once(s, context, (extents){{rows}});
    assert_int_equal(emulator_get_counts().library_calls[EMULATOR_CUBLASLT] - before, STEPS);
    assert_int_equal(emulator_cublaslt_record().takes_8_bits, takes_8_bits);
}

/* cuBLASLt takes int8 only at `opt`, with packed offsets; elsewhere it gets the packed float16. */
static void check_both_tactics(const subject *s, nb_engine *engine) {
    nb_context *context = make_context(reload(engine));
    run_at(s, context, s->opt.n[0], true);
    run_at(s, context, s->max.n[0], false);
}

static void a_fallback_has_its_own_packed_weights_and_a_refit_packs_anew(void **state) {
    (void)state;
    emulator_alter_kernels(slow_own_sums);
    subject first = variant_of(alike, 1), second = variant_of(alike, 2);
    first.level = 1;
    nb_engine *engine = build_refittable(&first);
    check_both_tactics(&first, engine);
    nb_engine *refitted = refit_to(engine, &second);
    run_at(&second, make_context(refitted), second.opt.n[0], true);
    check_both_tactics(&second, refitted);
    run_at(&first, make_context(engine), first.max.n[0], false);
}

/* Neither factor is constant. */
static void product_of_inputs(const void *unused) {
    (void)unused;
    tensor *x = dequantized(input(NB_INT8, NB_DIMS(N0, 2, DEPTH)), scalar(NB_FLOAT32, 0.25), 0);
    tensor *w =
        dequantized(input(NB_INT8, NB_DIMS(N0, COLUMNS, DEPTH)), scalar(NB_FLOAT32, 0.5), 0);
    expect(matrix_multiply(x, w, (nb_matrix_multiply_options){.transpose_b = true}));
}

static void a_factor_that_is_no_weights_is_widened_in_every_run(void **state) {
    (void)state;
    subject s = alike;
    s.model = product_of_inputs;
    nb_engine *engine = reload_with_tactic(build(&s), "widened cublaslt\ngenerated");
    assert_string_equal(launches_of(engine), "region region cublaslt region");
    check_engine(s, engine);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {
        ALTERING(widened_weights_are_packed_once_and_counted),
        ALTERING(a_fallback_has_its_own_packed_weights_and_a_refit_packs_anew),
        ALTERING(a_factor_that_is_no_weights_is_widened_in_every_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
