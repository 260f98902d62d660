/* Concatenations that are assembled in place, updates in place, and steps with several results. */
#include "conformance/suite.h"
#include "support/description.h"

/* Checks the model, and the most times that one buffer is written or updated. */
static void check_writes(subject s, int writes) {
    nb_engine *engine = build(&s);
    const cJSON *plan = describe_plan(engine), *step = NULL, *operand = NULL;
    int *counts = test_memory((size_t)cJSON_GetArraySize(member(plan, "buffers")) * sizeof *counts);
    int most = 0;
    cJSON_ArrayForEach(step, member(plan, "steps")) {
        cJSON_ArrayForEach(operand, member(step, "operands")) {
            int *count = &counts[member(operand, "buffer")->valueint];
            *count += strcmp(member(operand, "access")->valuestring, "read") != 0;
            most = *count > most ? *count : most;
        }
    }
    assert_int_equal(most, writes);
    check_engine(s, engine);
}

#define WRITES(name, writes, ...)                                                                  \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        check_writes((subject){__VA_ARGS__}, writes);                                              \
    }

/* The activation keeps layers of one input from becoming one matmul. */
static tensor *layer(tensor *x, int64_t columns) {
    return relu(dense(x, columns, true));
}

static tensor *rows(int64_t count) {
    return input(NB_FLOAT32, NB_DIMS(count, 8));
}

/* ---- Concatenations ---- */

static void side_by_side(const void *widths) {
    tensor *x = rows(N0), *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = layer(x, ((const int *)widths)[i]);
    expect(layer(concatenation(parts, 3, 1), 8));
}
WRITES(products_write_their_columns, 3, side_by_side, (const int[]){8, 16, 8}, NB_PRECISION_FP16,
       RANGE(0, 3, 5))
WRITES(odd_parts_are_written_in_place, 3, side_by_side, (const int[]){1, 3, 5}, RANGE(0, 3, 5))
WRITES(parts_that_would_lose_alignment_stay_apart, 1, side_by_side, (const int[]){3, 8, 8},
       RANGE(0, 3, 5))

static void one_below_another(const void *unused) {
    (void)unused;
    tensor *top = layer(rows(N0), 8), *bottom = layer(rows(N1), 8);
    expect(join(top, bottom, 0));
}
WRITES(parts_may_be_dynamic_or_empty, 2, one_below_another, RANGES(0, 3, 5, 0, 1, 2))

static void repeated(const void *unused) {
    (void)unused;
    tensor *a = layer(rows(N0), 8), *b = layer(a, 8);
    expect(b);
    expect(concatenation((tensor *[]){a, b, a}, 3, 1));
}
WRITES(a_part_may_come_twice_or_be_an_output, 3, repeated, RANGE(0, 3, 5))

/* The inner parts interleave, and the outer pitch is no multiple of the inner one. */
static void nested(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3, 8)), *left = layer(x, 8), *right = layer(x, 8);
    expect(join(reshape(join(left, right, 2), NB_DIMS(0, 48)), layer(rows(N0), 4), 1));
}
CONFORMS(a_reshaped_concatenation_is_a_part, nested, RANGE(0, 3, 5))

static void nested_images(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 3, 1)), *parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] = relu(convolve(x, 8, NB_DIMS(1, 1), true, (nb_convolution_options){0}));
    tensor *pixels = transpose(join(parts[0], parts[1], 1), NB_DIMS(0, 2, 3, 1));
    expect(join(reshape(pixels, NB_DIMS(0, 48)), layer(rows(N0), 4), 1));
}
CONFORMS(a_flattened_image_is_a_part, nested_images, RANGE(0, 3, 5))

static void nested_rows(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3, 8));
    tensor *left = softmax(x, 2), *right = softmax(left, 2);
    expect(reduce(right, NB_REDUCTION_SUM, NB_DIMS(0), false));
    expect(join(reshape(join(left, right, 2), NB_DIMS(0, 48)), layer(rows(N0), 4), 1));
}
WRITES(parts_interleave_within_a_part, 3, nested_rows, RANGE(0, 3, 5))

static void densely_connected(const void *unused) {
    (void)unused;
    nb_convolution_options same = {.padding = NB_DIMS(1, 1)};
    tensor *x = relu(convolve(input(NB_FLOAT32, NB_DIMS(N0, 8, 3, N1)), 8, NB_DIMS(1, 1), true,
                              (nb_convolution_options){0}));
    for (int i = 0; i < 2; i++)
        x = join(x, relu(convolve(x, 8, NB_DIMS(3, 3), true, same)), 1);
    expect(convolve(x, 8, NB_DIMS(3, 3), true, same));
}
CONFORMS(each_layer_reads_all_before_it, densely_connected, .precision = NB_PRECISION_FP16,
         RANGES(1, 2, 3, 1, 4, 5))

/* A routine takes no strides, so only the part that is dense can be its operand where it lies. */
static void read_by_routines(const void *axis) {
    tensor *a = layer(rows(4), 8), *b = layer(a, 8);
    tensor *indices = input_between(NB_INT32, NB_DIMS(4, 1), 0, 5);
    expect(scatter_nd(rows(6), indices, b, NB_SCATTER_SUM));
    expect(join(a, b, *(const int *)axis));
}
WRITES(a_routine_reads_a_dense_part, 2, .model = read_by_routines, (const int[]){0})
WRITES(a_routine_reads_no_part_with_gaps, 2, .model = read_by_routines, (const int[]){1})

/* The whole's extent follows from the shapes, but where its middle starts is known only once that
 * has been computed and measured. */
static void cut_where_data_says(const void *unused) {
    (void)unused;
    tensor *x = rows(6), *middle = layer(rows(2), 8);
    tensor *signs = input_of(NB_FLOAT32, NB_DIMS(4), (const double[]){1, -1, 1, 1});
    tensor *peak = reduce(middle, NB_REDUCTION_MAX, NB_DIMS(0, 1), false);
    tensor *mask = relu(multiply(signs, add(peak, scalar(NB_FLOAT32, 1))));
    tensor *found =
        result_of(nb_network_add_non_zero(network(), mask->handle), NB_INT64, NB_DIMS(1, 3));
    tensor *cut = extent_of(found, 1);
    tensor *top = layer(slice_by(x, 0, list(NB_DIMS(0)), cut, 1), 8);
    tensor *bottom = layer(slice_by(x, 0, cut, list(NB_DIMS(6)), 1), 8);
    tensor *whole = layer(concatenation((tensor *[]){top, middle, bottom}, 3, 0), 8);
    whole->is_measured = true;
    expect(whole);
}
CONFORMS(no_part_is_written_before_its_place_is_known, .model = cut_where_data_says)

/* ---- Updates ---- */

static tensor *updated(tensor *x) {
    tensor *indices = input_between(NB_INT32, NB_DIMS(N0, 1), 0, 5);
    return scatter_nd(x, indices, rows(N0), NB_SCATTER_SUM);
}

static void updates_in_a_row(const void *unused) {
    (void)unused;
    expect(updated(updated(updated(layer(rows(6), 8)))));
}
WRITES(a_row_of_updates_shares_one_buffer, 4, updates_in_a_row, RANGE(0, 2, 9))

static void old_values_read_later(const void *unused) {
    (void)unused;
    tensor *first = layer(rows(6), 8), *second = updated(first), *third = updated(second);
    expect(multiply(subtract(third, first), second));
}
WRITES(what_is_read_again_is_not_updated_in_place, 2, old_values_read_later, RANGE(0, 2, 9))

static void joined_then_updated(const void *reads_again) {
    tensor *top = layer(rows(4), 8), *bottom = layer(rows(2), 8);
    tensor *whole = updated(join(top, bottom, 0));
    expect(reads_again ? add(slice(whole, 0, 0, 4, 1), top) : whole);
}
WRITES(a_concatenation_is_updated_where_it_is_assembled, 3, joined_then_updated, RANGE(0, 2, 9))
WRITES(an_update_spares_a_part_that_is_read_again, 3, joined_then_updated, "", RANGE(0, 2, 9))

static void updated_then_joined(const void *unused) {
    (void)unused;
    tensor *top = layer(rows(N1), 8);
    expect(join(top, updated(layer(rows(6), 8)), 0));
}
WRITES(an_updated_value_is_a_part, 3, updated_then_joined, RANGES(0, 2, 9, 0, 1, 3))

/* The runs of one context would add up if the weights were written to. */
static void updated_weights(const void *unused) {
    (void)unused;
    expect(updated(weights(NB_FLOAT32, NB_DIMS(6, 8), -1, 1)));
    expect(updated(rows(6)));
}
WRITES(weights_and_inputs_are_copied_first, 2, updated_weights, RANGE(0, 2, 9))

/* Each iteration has to find what was computed ahead of the loop as it was. */
static void updated_in_a_loop(const void *unused) {
    (void)unused;
    tensor *table = layer(rows(6), 8), *x = rows(6);
    tensor *indices = input_between(NB_INT32, NB_DIMS(6, 1), 0, 5);
    nb_tensor *handle;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 3)->handle});
    tensor *now = copy_as(nb_network_add_carried(network(), x->handle), x);
    tensor *next = scatter_nd(table, indices, now, NB_SCATTER_SUM);
    nb_loop_output output = {next->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &handle));
    for (int i = 1; i < 3; i++)
        next = scatter_nd(table, indices, copy_as(x->handle, next), NB_SCATTER_SUM);
    expect(copy_as(handle, next));
}
WRITES(a_loop_updates_a_copy_of_what_lies_outside, 2, .model = updated_in_a_loop)

/* ---- Several results ---- */

/* The difference is 0 only if the step goes on with the value as it was stored. */
static void rounded_for_all(const void *unused) {
    (void)unused;
    tensor *y = dense(input(NB_FLOAT16, NB_DIMS(N0, 8)), 8, true);
    tensor *wide = multiply(cast(y, NB_FLOAT32), scalar(NB_FLOAT32, 4096));
    expect(y);
    expect(wide);
}

static void a_second_result_comes_from_the_first_as_stored(void **state) {
    (void)state;
    subject s = {rounded_for_all, RANGE(1, 3, 5)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, ""), 1);
    nb_context *context = make_context(engine);
    run *r = run_create(&s, s.max, true);
    run_bind(r, context);
    assert_ok(nb_context_execute_host(context));
    nb_array first = {.type = NB_FLOAT16, .shape = NB_DIMS(5, 8), .data = r->buffers[1].address};
    for (int i = 0; i < 5 * 8; i++)
        assert_true(((const float *)r->buffers[2].address)[i] == 4096 * nb_array_get(&first, i));
}

/* 1e6 times the sums is beyond float16. */
static void pinned_gain(const void *unused) {
    (void)unused;
    tensor *y = activation(dense(rows(N0), 8, true), NB_ACTIVATION_SIGMOID, NULL);
    tensor *large = multiply(y, input_between(NB_FLOAT32, NB_DIMS(N0, 8), 1e6, 2e6));
    tensor *whole = join(large, y, 1);
    tensor *sums = matrix_multiply(whole, weights(NB_FLOAT32, NB_DIMS(16, 8), 0, 1),
                                   (nb_matrix_multiply_options){0});
    const tensor *pinned[] = {large, whole, sums};
    for (size_t i = 0; i < COUNT_OF(pinned); i++)
        assert_ok(nb_layer_set_precision(nb_tensor_layer(pinned[i]->handle), NB_PRECISION_FP32));
    expect(sums);
    expect(layer(y, 8));
}
CONFORMS(a_pin_holds_in_an_epilogue_and_a_part, pinned_gain, .precision = NB_PRECISION_FP16,
         RANGE(1, 3, 5))

static void check_random_graph(uint64_t seed) {
    subject s = random_branching_network(seed);
    s.precision = seed % 2 ? NB_PRECISION_FP16 : NB_PRECISION_FP32;
    conform(s);
}

static void random_graphs_that_branch_are_right(void **state) {
    (void)state;
    for_each_seed(2, check_random_graph);
}

GROUP(parts, TEST(products_write_their_columns), TEST(odd_parts_are_written_in_place),
      TEST(parts_that_would_lose_alignment_stay_apart), TEST(parts_may_be_dynamic_or_empty),
      TEST(a_part_may_come_twice_or_be_an_output), TEST(a_reshaped_concatenation_is_a_part),
      TEST(a_flattened_image_is_a_part), TEST(parts_interleave_within_a_part),
      TEST(each_layer_reads_all_before_it), TEST(a_routine_reads_a_dense_part),
      TEST(a_routine_reads_no_part_with_gaps), TEST(no_part_is_written_before_its_place_is_known),
      TEST(a_row_of_updates_shares_one_buffer), TEST(what_is_read_again_is_not_updated_in_place),
      TEST(a_concatenation_is_updated_where_it_is_assembled),
      TEST(an_update_spares_a_part_that_is_read_again), TEST(an_updated_value_is_a_part),
      TEST(weights_and_inputs_are_copied_first), TEST(a_loop_updates_a_copy_of_what_lies_outside),
      TEST(a_second_result_comes_from_the_first_as_stored),
      TEST(a_pin_holds_in_an_epilogue_and_a_part), TEST(random_graphs_that_branch_are_right));
