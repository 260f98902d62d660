/* 16-bit floats, tables, texts and sizes. */
#include "base/table.h"
#include "base/text.h"
#include "base/types.h"
#include "support/test.h"
#include <math.h>

typedef struct format {
    int fraction_bits, bias;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} format;

static const format formats[] = {{10, 15, nb_float_from_half, nb_half_from_float},
                                 {7, 127, nb_float_from_bfloat, nb_bfloat_from_float}};

static int infinity_of(const format *f) {
    return (2 * f->bias + 1) << f->fraction_bits;
}

/* By IEEE 754's definition. Infinity's bits give the power of two that would come next. */
static double value_of(const format *f, int bits) {
    int exponent = bits >> f->fraction_bits, one = 1 << f->fraction_bits;
    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - f->bias - f->fraction_bits);
}

static void every_16_bit_float_widens_exactly(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
        for (int bits = 0; bits < 0x10000; bits++) {
            int magnitude = bits & 0x7FFF;
            float wide = f->widen((uint16_t)bits);
            assert_int_equal(signbit(wide) != 0, bits >> 15);
            if (magnitude > infinity_of(f)) {
                assert_true(isnan(wide) && isnan(f->widen(f->narrow(wide))));
                continue;
            }
            assert_true(fabsf(wide) ==
                        (magnitude < infinity_of(f) ? value_of(f, magnitude) : INFINITY));
            assert_int_equal(f->narrow(wide), bits);
        }
    }
}

static void narrowing_rounds_to_nearest_even(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
        for (int bits = 0; bits < infinity_of(f); bits++) {
            float middle = (float)((value_of(f, bits) + value_of(f, bits + 1)) / 2);
            assert_int_equal(f->narrow(nextafterf(middle, 0)), bits);
            assert_int_equal(f->narrow(middle), bits + bits % 2);
            assert_int_equal(f->narrow(-nextafterf(middle, INFINITY)), 0x8000 | (bits + 1));
        }
        assert_true(isnan(f->widen(f->narrow(nb_float_from_bits(0x7F800001)))));
    }
}

static void scalars_saturate_to_their_type(void **state) {
    (void)state;
    assert_int_equal(nb_scalar_of(NB_INT8, -300).integer, -128);
    assert_int_equal(nb_scalar_of(NB_UINT8, -1).integer, 0);
    assert_int_equal(nb_scalar_of(NB_INT32, -2.9).integer, -2);
    assert_int_equal(nb_scalar_of(NB_INT64, INFINITY).integer, INT64_MAX);
    assert_int_equal(nb_scalar_of(NB_UINT64, 1e30).integer, UINT64_MAX);
}

static void a_volume_never_overflows(void **state) {
    (void)state;
    assert_int_equal(nb_dims_volume(NB_SCALAR), 1);
    assert_int_equal(nb_dims_volume(NB_DIMS(2, -1)), -1);
    assert_int_equal(nb_dims_volume(NB_DIMS(INT32_MAX, INT32_MAX, 4)), -1);
    assert_int_equal(nb_dims_volume(NB_DIMS(INT64_MAX, 0)), 0);
    assert_null(nb_allocate_aligned(SIZE_MAX - 3));
}

static bool same_int(const void *item, const void *key) {
    return *(const int *)item == *(const int *)key;
}

static void a_table_finds_items_whose_hashes_collide(void **state) {
    (void)state;
    static int items[1000];
    nb_table table = {0};
    for (int i = 0; i < 1000; i++) {
        items[i] = i;
        assert_null(nb_table_find(&table, (uint64_t)i % 7, same_int, &i));
        assert_true(nb_table_insert(&table, (uint64_t)i % 7, &items[i]));
    }
    for (int i = 0; i < 1000; i++)
        assert_ptr_equal(nb_table_find(&table, (uint64_t)i % 7, same_int, &i), &items[i]);
    nb_table_release(&table);
}

static void a_text_grows_and_a_label_stops(void **state) {
    (void)state;
    nb_text text = {0};
    nb_label label = {""};
    for (int i = 0; i < 1000; i++) {
        nb_text_append(&text, "%03d", i);
        nb_label_append(&label, "%03d", i);
    }
    assert_string_equal(nb_text_string(&text) + 2994, "998999");
    assert_int_equal(strlen(label.text), sizeof label.text - 1);
    assert_memory_equal(label.text, text.chars, 200);
    nb_text_release(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_16_bit_float_widens_exactly),
                                       cmocka_unit_test(narrowing_rounds_to_nearest_even),
                                       cmocka_unit_test(scalars_saturate_to_their_type),
                                       cmocka_unit_test(a_volume_never_overflows),
                                       cmocka_unit_test(a_table_finds_items_whose_hashes_collide),
                                       cmocka_unit_test(a_text_grows_and_a_label_stops)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
