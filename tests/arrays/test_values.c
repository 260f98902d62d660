/* Making, converting and comparing arrays. */
#include "support/test.h"
#include <math.h>

#define VECTOR(kind, element, ...)                                                                 \
    (&(nb_array){.type = kind,                                                                     \
                 .shape = NB_DIMS(sizeof((element[]){__VA_ARGS__}) / sizeof(element)),             \
                 .data = (element[]){__VA_ARGS__}})
#define FLOATS(...) VECTOR(NB_FLOAT32, float, __VA_ARGS__)
#define DOUBLES(...) VECTOR(NB_FLOAT64, double, __VA_ARGS__)
#define INT64S(...) VECTOR(NB_INT64, int64_t, __VA_ARGS__)
#define UINT64S(...) VECTOR(NB_UINT64, uint64_t, __VA_ARGS__)

static void assert_converts(const nb_array *from, const nb_array *expected) {
    nb_array result;
    assert_ok(nb_array_convert(from, expected->type, expected->layout, &result));
    assert_memory_equal(result.data, expected->data, nb_array_size(expected));
    nb_array_release(&result);
}

static void assert_does_not_fit(const nb_array *from, nb_type type) {
    nb_array result;
    assert_fails(nb_array_convert(from, type, NB_LAYOUT_LINEAR, &result), NB_ERROR_INVALID_ARGUMENT,
                 "cannot hold");
    assert_null(result.data);
}

static nb_comparison compared(const nb_array *actual, const nb_array *expected,
                              const nb_tolerance *tolerance) {
    nb_comparison comparison;
    assert_ok(nb_array_compare(actual, expected, tolerance, &comparison));
    return comparison;
}

static void a_new_array_is_zero(void **state) {
    (void)state;
    nb_array array;
    assert_ok(nb_array_create(NB_INT16, NB_DIMS(2, 3), NB_LAYOUT_LINEAR, &array));
    assert_int_equal(nb_array_size(&array), 12);
    assert_memory_equal(array.data, (int16_t[6]){0}, 12);
    assert_true(isnan(nb_array_get(&array, 6)) && isnan(nb_array_get(&array, -1)));
    nb_array_release(&array);
    nb_array_release(&array);
    nb_array_release(NULL);
}

static void what_is_no_array_is_refused(void **state) {
    (void)state;
    const nb_status invalid = NB_ERROR_INVALID_ARGUMENT;
    nb_array array, same = *FLOATS(1);
    float pair[2];
    assert_fails(nb_array_create((nb_type)8, NB_DIMS(1), 0, &array), invalid, "not a type");
    assert_fails(nb_array_create(NB_BOOL, NB_DIMS(-1), 0, &array), invalid, "[-1]");
    assert_fails(nb_array_create(NB_INT64, NB_DIMS(1LL << 61), 0, &array), invalid, "too large");
    assert_fails(nb_array_create(NB_BOOL, NB_DIMS(2, 2), NB_LAYOUT_CHANNELS_LAST, &array), invalid,
                 "rank of 3");
    assert_fails(nb_array_create(NB_BOOL, NB_SCALAR, 0, NULL), invalid, "NULL");
    assert_fails(nb_array_convert(&same, NB_INT8, 0, &same), invalid, "its own struct");
    assert_fails(nb_array_convert(&(nb_array){.type = NB_INT8}, NB_BOOL, 0, &array), invalid,
                 "NULL");
    assert_fails(nb_array_convert(&(nb_array){.type = NB_FLOAT32, .data = (char *)pair + 1},
                                  NB_BOOL, 0, &array),
                 invalid, "misaligned");
}

static void floats_round_to_nearest(void **state) {
    (void)state;
    assert_converts(DOUBLES(0.1, -INFINITY, 1e-60), FLOATS(0.1F, -INFINITY, 0));
    assert_converts(FLOATS(1, 2049, 65519, -0.0F),
                    VECTOR(NB_FLOAT16, uint16_t, 0x3C00, 0x6800, 0x7BFF, 0x8000));
    assert_converts(VECTOR(NB_BFLOAT16, uint16_t, 0x3FC0), FLOATS(1.5F));
    assert_does_not_fit(FLOATS(65520), NB_FLOAT16);
    assert_does_not_fit(DOUBLES(1e39), NB_FLOAT32);
}

static void integers_convert_exactly_or_not_at_all(void **state) {
    (void)state;
    assert_converts(INT64S(INT32_MIN, INT32_MAX), VECTOR(NB_INT32, int32_t, INT32_MIN, INT32_MAX));
    assert_converts(UINT64S(INT64_MAX - 1), INT64S(INT64_MAX - 1));
    assert_converts(FLOATS(0, 255), VECTOR(NB_UINT8, uint8_t, 0, 255));
    assert_converts(INT64S(0, 1), VECTOR(NB_BOOL, uint8_t, 0, 1));
    assert_converts(DOUBLES(-0x1p63), INT64S(INT64_MIN));
    assert_does_not_fit(INT64S(1LL << 31), NB_INT32);
    assert_does_not_fit(INT64S(-1), NB_UINT64);
    assert_does_not_fit(INT64S(2), NB_BOOL);
    assert_does_not_fit(UINT64S(UINT64_MAX), NB_INT64);
    assert_does_not_fit(FLOATS(0.5F), NB_INT32);
    assert_does_not_fit(FLOATS(NAN), NB_INT32);
    assert_does_not_fit(DOUBLES(0x1p63), NB_INT64);
    assert_does_not_fit(DOUBLES(0x1p64), NB_UINT64);
}

static void channels_move_innermost_and_back(void **state) {
    (void)state;
    nb_array planar = *FLOATS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
    nb_array packed = *INT64S(0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11);
    planar.shape = packed.shape = NB_DIMS(2, 3, 1, 2);
    packed.layout = NB_LAYOUT_CHANNELS_LAST;
    assert_converts(&planar, &packed);
    assert_converts(&packed, &planar);
    assert_true(nb_array_get(&packed, 7) == 7);
    assert_int_equal(compared(&packed, &planar, NULL).mismatches, 0);
}

static void each_part_of_a_tolerance_counts(void **state) {
    (void)state;
    const nb_array *actual = FLOATS(0.5F, 4.25F, -3e38F), *expected = FLOATS(0, 4, -3e38F);
    nb_comparison strict = compared(actual, expected, &(nb_tolerance){0});
    assert_true(strict.mismatches == 2 && strict.first_mismatch == 0 &&
                strict.largest_error == 0.5);
    assert_int_equal(compared(actual, expected, &(nb_tolerance){.absolute = 0.3}).mismatches, 1);
    assert_int_equal(compared(actual, expected, &(nb_tolerance){.relative = 0.1}).mismatches, 1);
    /* The typical size leaves the mask out, and is the root of 8. */
    assert_int_equal(compared(actual, expected, &(nb_tolerance){.scaled = 0.17}).mismatches, 1);
    assert_int_equal(compared(actual, expected, &(nb_tolerance){.scaled = 0.18}).first_mismatch,
                     -1);
}

static void only_its_like_matches_a_nan_or_an_infinity(void **state) {
    (void)state;
    assert_int_equal(compared(FLOATS(NAN, INFINITY), DOUBLES(NAN, INFINITY), NULL).mismatches, 0);
    nb_comparison found =
        compared(FLOATS(NAN, 1, 3e38F, -INFINITY), FLOATS(1, NAN, INFINITY, INFINITY), NULL);
    assert_true(found.mismatches == 4 && isinf(found.largest_error));
}

static void integers_agree_only_if_equal(void **state) {
    (void)state;
    assert_int_equal(compared(INT64S(INT64_MAX, 7), INT64S(INT64_MAX - 1, 7), NULL).mismatches, 1);
    assert_int_equal(compared(INT64S(-1), UINT64S(UINT64_MAX), NULL).mismatches, 1);
}

static void a_comparison_needs_equal_shapes(void **state) {
    (void)state;
    nb_comparison comparison;
    assert_fails(nb_array_compare(FLOATS(1), FLOATS(1, 2), NULL, &comparison),
                 NB_ERROR_INVALID_ARGUMENT, "[1], but [2]");
    assert_fails(
        nb_array_compare(FLOATS(1), FLOATS(1), &(nb_tolerance){.scaled = NAN}, &comparison),
        NB_ERROR_INVALID_ARGUMENT, "tolerance");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_array_is_zero),
        cmocka_unit_test(what_is_no_array_is_refused),
        cmocka_unit_test(floats_round_to_nearest),
        cmocka_unit_test(integers_convert_exactly_or_not_at_all),
        cmocka_unit_test(channels_move_innermost_and_back),
        cmocka_unit_test(each_part_of_a_tolerance_counts),
        cmocka_unit_test(only_its_like_matches_a_nan_or_an_infinity),
        cmocka_unit_test(integers_agree_only_if_equal),
        cmocka_unit_test(a_comparison_needs_equal_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
