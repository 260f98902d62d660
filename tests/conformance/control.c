/* Conditionals and loops. Each is checked against the same layers written out in C's own. */
#include "conformance/suite.h"

/* A tensor of a body, whose values are of no interest. */
static tensor *inside(nb_tensor *handle, const tensor *like) {
    return result_of(handle, like->type, like->dims);
}

static void expect_like(nb_tensor *handle, const tensor *values) {
    tensor *result = inside(handle, values);
    result->values = values->values;
    expect(result);
}

static tensor *carried(tensor *initial) {
    return inside(nb_network_add_carried(network(), initial->handle), initial);
}

/* For the expected values: the layer is not used, and other shapes may have no such row. */
static tensor *row_of(tensor *x, int64_t index, int axis) {
    allow_out_of_range(true);
    tensor *row = gather(x, scalar(NB_INT64, (double)index), axis);
    allow_out_of_range(false);
    return row;
}

static tensor *total(tensor *x) {
    nb_dims axes = {x->dims.rank, {0, 1, 2, 3}};
    return reduce(x, NB_REDUCTION_SUM, axes, false);
}

static tensor *less(tensor *a, double b) {
    return elementwise(a, scalar(a->type, b), NB_ELEMENTWISE_LESS);
}

static tensor *product(tensor *a, tensor *b) {
    return matrix_multiply(a, b, (nb_matrix_multiply_options){0});
}

/* Room for the values of `count` iterations. */
static tensor *rows_like(nb_tensor *handle, const tensor *row, int64_t count) {
    nb_dims dims = {row->dims.rank + 1, {count}};
    memcpy(dims.d + 1, row->dims.d, (size_t)row->dims.rank * sizeof *dims.d);
    return result_of(handle, row->type, dims);
}

static void set_row(tensor *rows, int64_t index, const tensor *row) {
    memcpy(rows->values + index * row->count, row->values, (size_t)row->count * sizeof(double));
}

/* ---- Loops ---- */

typedef struct {
    tensor *a, *b;
} pair;

/* Each next value reads both last ones, and elsewhere than it writes. */
static pair mix(pair last, tensor *slice, tensor *matrix) {
    tensor *b = activation(add(product(last.a, matrix), slice), NB_ACTIVATION_TANH, NULL);
    return (pair){slice_by(last.b, 1, list(NB_DIMS(-1)), list(NB_DIMS(-100)), -1), b};
}

static void scanning(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N1, N0, 5));
    tensor *matrix = unary(input(NB_FLOAT32, NB_DIMS(5, 5)), NB_UNARY_SIN);
    pair values = {input(NB_FLOAT32, NB_DIMS(N1, 5)), input(NB_FLOAT32, NB_DIMS(N1, 5))};
    nb_tensor *results[4], *length = extent_of(x, 1)->handle;
    nb_tensor *number = nb_network_begin_loop(network(), &(nb_loop_options){.length = length});
    pair now = {carried(values.a), carried(values.b)};
    pair next =
        mix(now, inside(nb_network_add_iterator(network(), x->handle, 1, true), now.a), matrix);
    nb_loop_output outputs[] = {{next.a->handle, .carried = now.a->handle},
                                {next.b->handle, .carried = now.b->handle},
                                {.value = next.b->handle},
                                {number, .reverse = true}};
    assert_ok(nb_network_end_loop(network(), NULL, outputs, 4, results));

    int64_t count = x->dims.d[1];
    tensor *rows = rows_like(results[2], values.b, count);
    tensor *numbers = result_of(results[3], NB_INT64, NB_DIMS(count));
    for (int64_t i = 0; i < count; i++) {
        values = mix(values, row_of(x, count - 1 - i, 1), matrix);
        set_row(rows, i, values.b);
        numbers->values[count - 1 - i] = (double)i;
    }
    expect_like(results[0], values.a);
    expect_like(results[1], values.b);
    expect(product(rows, matrix));
    expect(numbers);
}
CONFORMS(a_loop_carries_slices_and_stacks, .model = scanning, RANGES(0, 3, 4, 1, 2, 3))
CONFORMS(a_loop_of_fixed_length_in_fp16, .model = scanning, RANGES(2, 2, 2, 4, 4, 4),
         .precision = NB_PRECISION_FP16)

static tensor *grow(tensor *x) {
    return add(multiply(x, scalar(NB_FLOAT32, 1.5)), scalar(NB_FLOAT32, 0.25));
}

static void growing(const void *unused) {
    (void)unused;
    enum { LENGTH = 7 };
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(N0), 0.5, 1);
    nb_loop_options options = {.length = scalar(NB_INT64, LENGTH)->handle,
                               .condition = less(total(x), 9)->handle};
    nb_tensor *results[2];
    nb_network_begin_loop(network(), &options);
    tensor *now = carried(x), *next = grow(now);
    nb_loop_output outputs[] = {{next->handle, .carried = now->handle}, {.value = now->handle}};
    assert_ok(nb_network_end_loop(network(), less(total(next), 9)->handle, outputs, 2, results));

    tensor *rows = rows_like(results[1], x, LENGTH);
    for (int i = 0; i < LENGTH && total(x)->values[0] < 9; i++, x = grow(x))
        set_row(rows, i, x);
    expect_like(results[0], x);
    expect(rows);
}
CONFORMS(data_ends_a_loop, .model = growing, RANGE(0, 3, 19))

/* For each row, the inner loop adds that row as often as the data says. */
static void nested(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3)), *sum = input(NB_FLOAT32, NB_DIMS(3));
    tensor *counts = input_between(NB_INT32, NB_DIMS(N0), -1, 3);
    nb_tensor *inner, *outer;
    nb_network_begin_loop(network(), &(nb_loop_options){.trip_count = extent_of(x, 0)->handle});
    tensor *outer_sum = carried(sum);
    tensor *row = inside(nb_network_add_iterator(network(), x->handle, 0, false), sum);
    nb_tensor *count = nb_network_add_iterator(network(), counts->handle, 0, false);
    nb_network_begin_loop(network(), &(nb_loop_options){.trip_count = count});
    tensor *inner_sum = carried(outer_sum);
    nb_loop_output output = {add(inner_sum, row)->handle, .carried = inner_sum->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &inner));
    output = (nb_loop_output){grow(inside(inner, sum))->handle, .carried = outer_sum->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &outer));

    for (int64_t i = 0; i < x->dims.d[0]; i++, sum = grow(sum))
        for (int k = 0; k < (int)counts->values[i]; k++)
            sum = add(sum, row_of(x, i, 0));
    expect_like(outer, sum);
}
CONFORMS(loops_nest, .model = nested, RANGE(0, 4, 7))

/* The inner loop adds up the rows of a matrix that the outer one carries, or else slices. */
static void rows_that_move(const void *slices) {
    enum { ROWS = 3, TRIPS = 2 };
    tensor *all = input(NB_FLOAT32, NB_DIMS(TRIPS, ROWS, 8));
    tensor *x = input(NB_FLOAT32, NB_DIMS(ROWS, 8)), *start = input(NB_FLOAT32, NB_DIMS(8));
    nb_tensor *inner, *outer;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, TRIPS)->handle});
    tensor *now = carried(x);
    nb_tensor *rows =
        slices ? nb_network_add_iterator(network(), all->handle, 0, false) : now->handle;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, ROWS)->handle});
    tensor *sum = carried(start);
    tensor *row = inside(nb_network_add_iterator(network(), rows, 0, false), start);
    nb_loop_output output = {add(sum, row)->handle, .carried = sum->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &inner));
    output = (nb_loop_output){add(now, inside(inner, start))->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &outer));

    for (int trip = 0; trip < TRIPS; trip++) {
        sum = start;
        for (int i = 0; i < ROWS; i++)
            sum = add(sum, row_of(slices ? row_of(all, trip, 0) : x, i, 0));
        x = add(x, sum);
    }
    expect_like(outer, x);
}
CONFORMS(a_loop_slices_what_another_carries, .model = rows_that_move)
CONFORMS(a_loop_slices_the_slices_of_another, .model = rows_that_move, .parameter = "slices")

/* x after `count` iterations, of which `trips` has the number. */
static tensor *grown(tensor *x, tensor *trips, int64_t count) {
    nb_tensor *result;
    nb_network_begin_loop(network(), &(nb_loop_options){.trip_count = trips->handle});
    tensor *now = carried(x);
    nb_loop_output output = {grow(now)->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    while (count-- > 0)
        x = grow(x);
    tensor *last = inside(result, x);
    last->values = x->values;
    return last;
}

typedef struct {
    double trips; /* of the loop that data ends */
    bool has_more_steps;
} counting;

/* A shape counts one loop, and data the other. Both results are read after the last wait. */
static void after_two_loops(const void *parameter) {
    const counting *is = parameter;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 4)),
           *trips = input_of(NB_INT64, NB_SCALAR, &is->trips);
    tensor *first = grown(x, extent_of(x, 0), x->dims.d[0]);
    tensor *y = add(first, grown(first, trips, (int64_t)is->trips));
    expect(is->has_more_steps ? product(y, weights(NB_FLOAT32, NB_DIMS(4, 4), -1, 1)) : y);
}

/* Which half of its buffer a carried value ends in depends on the number of iterations. */
static void a_run_does_not_depend_on_the_counts_of_earlier_ones(void **state) {
    (void)state;
    static const int runs[][2] = {{3, 2}, {3, 2}, {3, 2}, {3, 1}, {3, 1}, {2, 2}, {3, 2}, {3, 0}};
    for (int more = 0; more < 2; more++) {
        counting is = {1, more};
        const subject s = {after_two_loops, &is, RANGE(1, 3, 3)};
        nb_context *context = make_context(build(&s));
        for (size_t i = 0; i < COUNT_OF(runs); i++) {
            is.trips = runs[i][1];
            run *r = run_create(&s, (extents){{runs[i][0]}}, true);
            run_bind(r, context);
            assert_ok(nb_context_execute_host(context));
            run_check(r);
        }
    }
}

/* ---- Conditionals ---- */

/* The first branch needs 6 rows, and gives another shape than the second. */
static void by_shape(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 4)), *y = weights(NB_FLOAT32, NB_DIMS(3, 6), -1, 1);
    tensor *has_six = elementwise(extent_of(x, 0), list(NB_DIMS(6)), NB_ELEMENTWISE_EQUAL);
    nb_tensor *result;
    nb_network_begin_if(network(), has_six->handle);
    nb_tensor *yes = nb_network_add_matrix_multiply(network(), y->handle, x->handle, NULL);
    nb_network_begin_else(network(), &yes, 1);
    tensor *no = softmax(x, 1);
    assert_ok(nb_network_end_if(network(), &no->handle, 1, &result));

    tensor *same = x->dims.d[0] == 6 ? constant(NB_FLOAT32, x->dims, x->values) : NULL;
    expect_like(result, same ? product(y, same) : no);
}
CONFORMS(shapes_choose_a_branch, .model = by_shape, RANGE(0, 6, 9))
CONFORMS(a_branch_need_not_fit_the_usual_shape, .model = by_shape, RANGE(2, 4, 6), .level = 1)
CONFORMS(a_profile_can_rule_out_a_branch, .model = by_shape, RANGE(3, 3, 3))

static tensor *branching(tensor *state, tensor *row, tensor *matrix) {
    tensor *is_negative = less(total(row), 0);
    nb_tensor *result;
    nb_network_begin_if(network(), is_negative->handle);
    tensor *yes = product(add(state, row), matrix);
    nb_network_begin_else(network(), &yes->handle, 1);
    assert_ok(nb_network_end_if(network(), &row->handle, 1, &result));
    tensor *chosen = inside(result, row);
    chosen->values = is_negative->values[0] != 0 ? yes->values : row->values;
    return add(chosen, state);
}

static void by_data(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 2, 3)), *state = input(NB_FLOAT32, NB_DIMS(2, 3));
    tensor *matrix = weights(NB_FLOAT32, NB_DIMS(3, 3), -1, 1);
    nb_tensor *result;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = extent_of(x, 0)->handle});
    tensor *now = carried(state);
    tensor *row = inside(nb_network_add_iterator(network(), x->handle, 0, false), state);
    nb_loop_output output = {branching(now, row, matrix)->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));

    for (int64_t i = 0; i < x->dims.d[0]; i++)
        state = branching(state, row_of(x, i, 0), matrix);
    expect_like(result, state);
}
CONFORMS(data_chooses_a_branch_in_each_iteration, .model = by_data, RANGE(1, 5, 8))

/* The branch that the first input chooses needs an even extent. */
static void with_a_guard(const void *takes_branch) {
    tensor *flag = input_of(NB_BOOL, NB_SCALAR, takes_branch), *x = input(NB_FLOAT32, NB_DIMS(N0));
    nb_tensor *result;
    nb_network_begin_if(network(), flag->handle);
    assert_ok(nb_network_name_next_layers(network(), "pairs"));
    nb_tensor *pairs = nb_network_add_shuffle(network(), x->handle,
                                              &(nb_shuffle_options){.reshape = NB_DIMS(2, -1)});
    nb_tensor *yes =
        nb_network_add_reduce(network(), pairs, NB_REDUCTION_MAX, NB_DIMS(0, 1), false);
    nb_network_begin_else(network(), &yes, 1);
    tensor *no = total(x);
    assert_ok(nb_network_end_if(network(), &no->handle, 1, &result));
    expect_like(result, flag->values[0] != 0 ? reduce(x, NB_REDUCTION_MAX, NB_DIMS(0), false) : no);
}

static void only_the_guards_of_the_branch_taken_apply(void **state) {
    (void)state;
    subject taken = {with_a_guard, (const double[]){1}, RANGE(1, 3, 8)}, skipped = taken;
    skipped.parameter = (const double[]){0};
    nb_context *context = make_context(reload(build(&taken)));
    run_once(&skipped, context, (extents){{5}});
    run_bind(run_create(&taken, (extents){{5}}, true), context);
    assert_fails(nb_context_execute_host(context), NB_ERROR_INVALID_ARGUMENT, "pairs");
    run_once(&taken, context, (extents){{6}});
}

/* ---- Refusals ---- */

static void assert_refused(nb_status expected, const char *words) {
    assert_fails(nb_network_status(network()), expected, words);
    nb_network_clear_error(network());
}

static void with_bad_loops(const void *unused) {
    (void)unused;
    nb_network *n = network();
    tensor *x = input(NB_FLOAT32, NB_DIMS(3));
    nb_tensor *result, *done = less(total(x), -100)->handle;
    assert_null(nb_network_add_carried(n, x->handle));
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "none is open");
    nb_network_begin_loop(n, NULL);
    tensor *now = carried(x);
    nb_network_end_loop(n, done, &(nb_loop_output){join(now, x, 0)->handle, .carried = now->handle},
                        1, &result);
    assert_refused(NB_ERROR_UNSUPPORTED, "[3] and [6]");
    nb_network_end_loop(
        n, done, &(nb_loop_output){.value = nb_network_add_non_zero(n, now->handle)}, 1, &result);
    assert_refused(NB_ERROR_UNSUPPORTED, "may differ between iterations");
    nb_network_end_loop(
        n, done, &(nb_loop_output){now->handle, .reverse = true, .concatenates = true}, 1, &result);
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "cannot be reversed");
    nb_network_end_loop(n, done, &(nb_loop_output){now->handle, .carried = x->handle}, 1, &result);
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "does not carry");
    nb_loop_output output = {grow(now)->handle, .carried = now->handle};
    nb_network_end_loop(n, NULL, &output, 1, &result);
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "neither a trip count nor a condition");
    assert_ok(nb_network_end_loop(n, done, &output, 1, &result));
    assert_null(nb_network_add_softmax(n, now->handle, 0));
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "has ended");
    assert_fails(nb_network_mark_output(n, now->handle, "z"), NB_ERROR_INVALID_ARGUMENT, "results");
    expect_like(result, grow(x));
}
CONFORMS(a_refused_end_leaves_the_loop_open, .model = with_bad_loops)

static void with_bad_conditionals(const void *unused) {
    (void)unused;
    nb_network *n = network();
    tensor *x = input(NB_FLOAT32, NB_DIMS(3));
    nb_tensor *result;
    nb_network_begin_if(n, total(x)->handle);
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "bool");
    assert_ok(nb_network_begin_if(n, less(total(x), 100)->handle));
    nb_network_end_if(n, &x->handle, 1, &result);
    assert_refused(NB_ERROR_INVALID_ARGUMENT, "the first branch of a conditional is open");
    assert_ok(nb_network_begin_else(n, &x->handle, 1));
    nb_network_end_if(n, &total(x)->handle, 1, &result);
    assert_refused(NB_ERROR_UNSUPPORTED, "rank");
    assert_ok(nb_network_end_if(n, &grow(x)->handle, 1, &result));
    expect_like(result, x);
}
CONFORMS(a_refused_end_leaves_the_branch_open, .model = with_bad_conditionals)

GROUP(control, TEST(a_loop_carries_slices_and_stacks), TEST(a_loop_of_fixed_length_in_fp16),
      TEST(data_ends_a_loop), TEST(loops_nest), TEST(a_loop_slices_what_another_carries),
      TEST(a_loop_slices_the_slices_of_another),
      TEST(a_run_does_not_depend_on_the_counts_of_earlier_ones), TEST(shapes_choose_a_branch),
      TEST(a_branch_need_not_fit_the_usual_shape), TEST(a_profile_can_rule_out_a_branch),
      TEST(data_chooses_a_branch_in_each_iteration),
      TEST(only_the_guards_of_the_branch_taken_apply), TEST(a_refused_end_leaves_the_loop_open),
      TEST(a_refused_end_leaves_the_branch_open));
