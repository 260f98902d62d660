/* Top-k, scatters and running totals at sizes that take each of their ways. A dynamic model also
 * runs at a random size. */
#include "conformance/ordering.h"
#include <math.h>

/* Ties, zeros of both signs, infinities and NaNs. */
static tensor *awkward(nb_type type, nb_dims dims, double levels) {
    static const double special[] = {NAN, INFINITY, -INFINITY, -0.0, -NAN};
    tensor *x = input(type, dims);
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] =
            i % 997 == 5 ? special[i / 997 % 5] : round_to(type, round(x->values[i] * levels));
    return x;
}

static void best_of_rows(const void *type) {
    tensor *x = awkward(type_in(type), NB_DIMS(2, N0), 300);
    expect_top_k(x, NB_REDUCTION_MAX, shape_input(NB_DIMS(N1)), 1);
}
CONFORMS(top_k_selects_from_parts_of_long_rows, .model = best_of_rows,
         RANGES(300, 9001, 17000, 1, 50, 300))
CONFORMS(top_k_of_halves_does_so_too, .model = best_of_rows, OF_TYPE(NB_FLOAT16),
         RANGES(200, 8500, 9000, 0, 7, 200))
CONFORMS(top_k_of_doubles_selects_or_sorts, .model = best_of_rows, OF_TYPE(NB_FLOAT64),
         RANGES(2100, 8300, 8400, 3, 9, 2100))

/* Only their positions tell most keys apart, and a better one keeps coming. */
static void hard_rows(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 8300));
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = i < 8300 ? i % 4000 != 3999 : (double)-i;
    expect_top_k(x, NB_REDUCTION_MIN, list(NB_DIMS(40)), 1);
}
CONFORMS(top_k_takes_equal_and_falling_rows, .model = hard_rows)

static void whole_rows(const void *type) {
    tensor *x = type_in(type) == NB_INT32 ? input_between(NB_INT32, NB_DIMS(N1, N0), -2e9, 2e9)
                                          : awkward(type_in(type), NB_DIMS(N1, N0), 1e3);
    expect_top_k(x, NB_REDUCTION_MIN, NULL, 1);
}
CONFORMS(a_whole_sort_of_bfloats_goes_by_digits, .model = whole_rows, OF_TYPE(NB_BFLOAT16),
         RANGES(0, 4097, 4200, 0, 2, 2))
CONFORMS(a_whole_sort_of_int32_does_so_too, .model = whole_rows, OF_TYPE(NB_INT32),
         RANGES(100, 700, 4200, 1, 1, 1))

static void many_whole_rows(const void *unused) {
    (void)unused;
    nb_device_info info = {0};
    assert_ok(nb_target_get_device_info(test_target, 0, &info));
    int64_t rows = info.processors > 64 ? info.processors / 2 : 32;
    expect_top_k(awkward(NB_FLOAT16, NB_DIMS(rows, 4100), 1e3), NB_REDUCTION_MAX, NULL, 1);
}

/* There are so many rows that each has only two parts. */
static void a_block_moves_its_part_tile_by_tile(void **state) {
    (void)state;
    const subject s = {.model = many_whole_rows};
    run_once(&s, make_context(build(&s)), s.opt);
}

/* ---- Scatters ---- */

static void sums_of_rows(const void *unused) {
    (void)unused;
    allow_out_of_range(true);
    tensor *x = cast(input(NB_FLOAT16, NB_DIMS(300, 2, 4)), NB_FLOAT32);
    tensor *updates = input(NB_FLOAT16, NB_DIMS(N0, 2, 4));
    tensor *rows = input_between(NB_INT64, NB_DIMS(N0, 1, 1), -320, 320);
    tensor *indices = expand(rows, list(NB_DIMS(1, 2, 4)));
    expect(scatter_elements(x, indices, cast(updates, NB_FLOAT32), 0, NB_SCATTER_SUM));
}

static void indices_that_repeat_scatter_rows(void **state) {
    (void)state;
    const subject s = {.model = sums_of_rows, RANGE(0, 150, 4300)};
    nb_engine *engine = build(&s);
    char *text = NULL;
    assert_ok(nb_engine_describe(engine, &text));
    test_defer(nb_free, text);
    assert_non_null(strstr(text, "scatter to float32[300,8]"));
    check_engine(s, engine);
}

/* Rows lie inside an outer axis, are narrower than the data's, or repeat along only a part. */
static void odd_rows(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 5, 3, N0)), *wide = input(NB_FLOAT32, NB_DIMS(5, 6));
    tensor *updates = input(NB_FLOAT32, NB_DIMS(2, 7, 3, N0));
    tensor *rows = input_between(NB_INT32, NB_DIMS(2, 7, 3, 1), -5, 4);
    nb_tensor *shape = nb_network_add_shape(network(), updates->handle);
    tensor *indices =
        result_of(nb_network_add_expand(network(), rows->handle, shape), NB_INT32, updates->dims);
    for (int64_t i = 0; i < indices->count; i++)
        indices->values[i] = element(rows, position_of(indices->dims, i));
    expect(scatter_elements(x, indices, updates, 1, NB_SCATTER_REPLACE));
    for (int64_t width = 3; width <= 4; width++)
        expect(scatter_elements(
            wide, expand(input_between(NB_INT64, NB_DIMS(9, 1), 0, 4), list(NB_DIMS(9, width))),
            input(NB_FLOAT32, NB_DIMS(9, width)), 0, NB_SCATTER_REPLACE));
}
CONFORMS(rows_may_be_any_part_of_the_data, .model = odd_rows, RANGE(0, 3, 5))

static tensor *updated_cache(tensor *updates) {
    return scatter_nd(cast(input(NB_FLOAT16, NB_DIMS(3, 9, 8)), NB_FLOAT32),
                      input_between(NB_INT64, NB_DIMS(N0, 2), 0, 2), updates, NB_SCATTER_REPLACE);
}

/* The last is also read as float32, which has to keep what float16 cannot hold. */
static void caches(const void *unused) {
    (void)unused;
    expect(updated_cache(cast(input(NB_FLOAT16, NB_DIMS(N0, 8)), NB_FLOAT32)));
    expect(cast(updated_cache(input(NB_FLOAT32, NB_DIMS(N0, 8))), NB_FLOAT16));
    tensor *cache = updated_cache(input_between(NB_FLOAT32, NB_DIMS(N0, 8), 1e5, 2e5));
    expect(cache);
    expect(cast(cache, NB_FLOAT16));
}
CONFORMS(a_cache_of_halves_is_updated_as_it_is, .model = caches, RANGE(0, 2, 12))

/* ---- Running totals ---- */

static void columns(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(2, N0, N1), 0.99, 1.01);
    expect(cumulative(x, NB_REDUCTION_SUM, 1, (nb_cumulative_options){0}));
    expect(cumulative(input(NB_INT16, NB_DIMS(N0, 4, 5)), NB_REDUCTION_SUM, 0,
                      (nb_cumulative_options){true, true, {0}}));
}
CONFORMS(columns_are_scanned_where_they_lie, .model = columns, RANGES(0, 70, 141, 0, 1, 270))
CONFORMS(one_column_is_scanned_as_a_row, .model = columns, RANGES(2100, 2100, 2100, 1, 1, 3))

GROUP(long_rows, TEST(top_k_selects_from_parts_of_long_rows), TEST(top_k_of_halves_does_so_too),
      TEST(top_k_of_doubles_selects_or_sorts), TEST(top_k_takes_equal_and_falling_rows),
      TEST(a_whole_sort_of_bfloats_goes_by_digits), TEST(a_whole_sort_of_int32_does_so_too),
      TEST(a_block_moves_its_part_tile_by_tile), TEST(indices_that_repeat_scatter_rows),
      TEST(rows_may_be_any_part_of_the_data), TEST(a_cache_of_halves_is_updated_as_it_is),
      TEST(columns_are_scanned_where_they_lie), TEST(one_column_is_scanned_as_a_row));
