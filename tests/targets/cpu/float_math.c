/* The vector code for elementary functions of a float, against the C library's doubles. */
#include "support/test.h"
#include "targets/cpu/interpreter/loops.h"
#include <float.h>
#include <math.h>

/* A prime, so that the sample meets every pattern of last bits. */
enum { SPACING = 1021 };

typedef struct {
    nb_opcode code;
    double (*exact)(double);
    double allowed; /* units in the last place */
} function;

static double error_of(float got, double exact) {
    float rounded = (float)exact;
    if (isnan(exact) || isnan(got))
        return isnan(exact) && isnan(got) ? 0 : INFINITY;
    if (!signbit(got) != !signbit(exact))
        return INFINITY;
    if (isinf(rounded) || isinf(got) || exact == 0)
        return got == rounded ? 0 : INFINITY;
    return fabs(got - exact) / fmax(ldexp(FLT_EPSILON, ilogb(exact)), FLT_TRUE_MIN);
}

static void check_lanes(const function *f, const float *x, int count) {
    float got[NB_TILE];
    nb_lanes_apply(got, f->code, NB_FLOAT32, (const void *[]){x, x, x}, count);
    for (int i = 0; i < count; i++)
        if (!(error_of(got[i], f->exact(x[i])) <= f->allowed))
            fail_msg("%s(%a) gives %a, not %a", nb_opcode_name(f->code), x[i], got[i],
                     f->exact(x[i]));
}

static void is_accurate_over_all_floats(void **state) {
    static const float edges[] = {0,   FLT_TRUE_MIN, FLT_MIN,  1,         0.99999994F, 1.0000001F,
                                  4,   10,           87.34F,   88.72283F, 88.72284F,   103.97F,
                                  104, FLT_MAX,      INFINITY, NAN};
    float x[NB_TILE];
    for (int i = 0; i < NB_TILE; i++)
        x[i] = edges[(size_t)i / 2 % COUNT_OF(edges)] * (i % 2 ? -1.0F : 1.0F);
    check_lanes(*state, x, NB_TILE);
    check_lanes(*state, x, 1);
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
        for (int i = 0; i < NB_TILE; i++, bits += SPACING)
            x[i] = nb_float_from_bits((uint32_t)bits);
        check_lanes(*state, x, NB_TILE);
    }
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void gelu_is_close_in_proportion_to_its_operand(void **state) {
    (void)state;
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
        float x[NB_TILE], got[NB_TILE];
        for (int i = 0; i < NB_TILE; i++, bits += SPACING)
            x[i] = nb_float_from_bits((uint32_t)bits);
        nb_lanes_apply(got, NB_GELU, NB_FLOAT32, (const void *[]){x, x, x}, NB_TILE);
        for (int i = 0; i < NB_TILE; i++) {
            double own = x[i], exact = own / 2 * erfc(-own / sqrt(2));
            double allowed = fabs(own) > 6 ? 1e-8 : 2e-7 * fabs(own) + FLT_TRUE_MIN;
            if (isnan(own) ? !isnan(got[i]) : isfinite(own) && !(fabs(got[i] - exact) <= allowed))
                fail_msg("gelu(%a) gives %a, not %a", own, got[i], exact);
        }
    }
}

/* Each float16 survives the trip, and the point midway to the next rounds to the even one. */
static void float16_converts_exactly(void **state) {
    (void)state;
    for (int first = 0; first < 1 << 16; first += NB_TILE) {
        uint16_t halves[NB_TILE], back[NB_TILE], rounded[NB_TILE];
        float wide[NB_TILE], midway[NB_TILE];
        for (int i = 0; i < NB_TILE; i++) {
            halves[i] = (uint16_t)(first + i);
            midway[i] = (nb_float_from_half(halves[i]) + nb_float_from_half(halves[i] + 1)) / 2;
        }
        nb_lanes_load(wide, NB_FLOAT16, halves, 0, 1, NB_TILE);
        nb_lanes_store(wide, NB_FLOAT16, back, 0, 1, NB_TILE);
        nb_lanes_store(midway, NB_FLOAT16, rounded, 0, 1, NB_TILE);
        for (int i = 0; i < NB_TILE; i++) {
            int magnitude = halves[i] & 0x7FFF;
            assert_int_equal(isnan(wide[i]) != 0, magnitude > 0x7C00);
            assert_true(magnitude > 0x7C00 ? (back[i] & 0x7FFF) > 0x7C00 : back[i] == halves[i]);
            assert_true(magnitude >= 0x7BFF || rounded[i] == halves[i] + halves[i] % 2);
        }
    }
}

int main(void) {
    static function functions[] = {{NB_EXP, exp, 2},
                                   {NB_LOG, log, 2},
                                   {NB_TANH, tanh, 4},
                                   {NB_ERF, erf, 3},
                                   {NB_SIGMOID, sigmoid, 4}};
    struct CMUnitTest tests[COUNT_OF(functions) + 2] = {
        cmocka_unit_test(float16_converts_exactly),
        cmocka_unit_test(gelu_is_close_in_proportion_to_its_operand)};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        tests[i + 2] =
            (struct CMUnitTest){nb_opcode_name(functions[i].code), is_accurate_over_all_floats,
                                .initial_state = &functions[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
