/* Random layers. Every target is held to the same reference, and so to the others. */
#include "conformance/suite.h"
#include "layers/network.h"
#include "support/philox.h"
#include "support/variants.h"
#include <stdlib.h>

static nb_tensor *number(nb_type type, double value) {
    return nb_network_add_scalar(network(), type, value);
}

static nb_tensor *fractions(nb_tensor *shape, const nb_random_options *options) {
    return nb_network_add_random_uniform(network(), shape, number(NB_FLOAT32, 0),
                                         number(NB_FLOAT32, 1), options);
}

static nb_tensor *shape_list(nb_dims dims) {
    return nb_network_add_list(network(), dims);
}

static void mark(nb_tensor *x, const char *name) {
    assert_ok(nb_network_mark_output(network(), x, name));
}

static nb_context *context_of(model function, const void *parameter) {
    return make_context(reload(build(&(subject){function, .parameter = parameter})));
}

/* Gives an output room on the host. */
static nb_array room_for(nb_context *context, const char *name, nb_type type) {
    nb_array values = {.type = type};
    assert_ok(nb_context_get_tensor_shape(context, name, &values.shape));
    values.data = test_memory(nb_array_size(&values) + 1);
    assert_ok(nb_context_set_tensor_address(context, name, values.data));
    return values;
}

/* The output "y" of one run. */
static nb_array drawn(nb_context *context, nb_type type) {
    nb_array values = room_for(context, "y", type);
    assert_ok(nb_context_execute_host(context));
    return values;
}

static void assert_first_uniform(const float *values, int64_t count, uint64_t seed, uint64_t turn) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] != first_uniform(seed, turn, (uint64_t)i))
            fail_msg("element %d of run %d is %.9g, not %.9g", (int)i, (int)turn, values[i],
                     first_uniform(seed, turn, (uint64_t)i));
}

/* ---- The generator ---- */

/* Random123's known answers: the key, the halves of the counter, and the first half of the block.
 */
static const uint64_t answers[4][3] = {
    {0, UINT64_MAX, 0x299f31d0a4093822},
    {0, UINT64_MAX, 0x85a308d3243f6a88},
    {0, UINT64_MAX, 0x0370734413198a2e},
    {0xe169c58d6627e8d5, 0x41c83b0e408f276d, 0x94fdccebd16cfe09}};
static const char *const operands[] = {"key", "low", "high"};

static void blocks(const void *unused) {
    (void)unused;
    nb_value of[3];
    for (int i = 0; i < 3; i++)
        of[i] = nb_network_add_input(network(), operands[i], NB_UINT64, NB_DIMS(3))->value;
    nb_graph *graph = nb_layer_begin(network(), "philox");
    mark(nb_layer_end(network(), nb_ternary(graph, NB_PHILOX, of[0], of[1], of[2])), "y");
}

static void philox_gives_its_published_vectors(void **state) {
    (void)state;
    nb_context *context = context_of(blocks, NULL);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(philox(answers[0][i], answers[1][i], answers[2][i]), answers[3][i]);
        assert_ok(nb_context_set_tensor_address(context, operands[i], answers[i]));
    }
    assert_memory_equal(drawn(context, NB_UINT64).data, answers[3], sizeof answers[3]);
}

/* ---- Runs and seeds ---- */

static void noise_like(const void *is_normal) {
    nb_tensor *shape =
        nb_network_add_shape(network(), input(NB_FLOAT32, NB_DIMS(N0, 3, N1))->handle);
    mark(is_normal ? nb_network_add_random_normal(network(), shape, number(NB_FLOAT32, 0),
                                                  number(NB_FLOAT32, 1), NULL)
                   : fractions(shape, NULL),
         "y");
}

static nb_engine *noise_engine(bool is_normal) {
    return reload(build(&(subject){noise_like, is_normal ? "" : NULL, RANGES(0, 2, 9, 1, 8, 77)}));
}

static nb_array noise_of(nb_context *context, int64_t rows, int64_t columns) {
    assert_ok(nb_context_set_input_shape(context, "x0", NB_DIMS(rows, 3, columns)));
    assert_ok(nb_context_set_tensor_address(context, "x0", test_memory(sizeof(float[9][3][77]))));
    return drawn(context, NB_FLOAT32);
}

static void each_run_draws_anew_and_a_seed_starts_again(void **state) {
    (void)state;
    static const int64_t sizes[][2] = {{2, 8}, {2, 8}, {2, 8}, {9, 77}, {0, 5}, {1, 1}, {2, 8}};
    static const uint64_t seeds[] = {0, 0xFEDCBA9876543210, 0};
    nb_engine *engine = noise_engine(false);
    nb_context *context = make_context(engine), *other = make_context(engine);
    assert_int_equal(nb_engine_io_count(engine), 2);
    assert_int_equal(nb_engine_state_count(engine), 0);
    for (size_t s = 0; s < COUNT_OF(seeds); s++) {
        if (s > 0)
            assert_ok(nb_context_set_seed(context, seeds[s]));
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            nb_array y = noise_of(context, sizes[i][0], sizes[i][1]);
            assert_first_uniform(y.data, nb_dims_volume(y.shape), seeds[s], i);
        }
        assert_first_uniform(noise_of(other, 1, 4).data, 12, 0, s);
    }
    assert_fails(nb_context_reset_state(context, NULL), NB_ERROR_INVALID_ARGUMENT, "has no state");
    assert_fails(nb_context_set_seed(NULL, 1), NB_ERROR_INVALID_ARGUMENT, "context");
}

static void normal_values_follow_the_reference(void **state) {
    (void)state;
    nb_context *context = make_context(noise_engine(true));
    assert_ok(nb_context_set_seed(context, 7));
    for (uint64_t turn = 0; turn < 2; turn++) {
        nb_array y = noise_of(context, 9, 77);
        for (int64_t i = 0; i < nb_dims_volume(y.shape); i++)
            assert_true(fabs(nb_array_get(&y, i) - first_normal(7, turn, (uint64_t)i)) < 1e-5);
    }
}

enum { FEW = 40 };

static void few_fractions(const void *unused) {
    (void)unused;
    mark(fractions(shape_list(NB_DIMS(FEW)), NULL), "y");
}

static void assert_buffer_has_run(const buffer *y, uint64_t seed, uint64_t turn) {
    assert_first_uniform(buffer_read(*y), FEW, seed, turn);
}

static void timing_the_steps_is_no_run(void **state) {
    (void)state;
    nb_context *context = context_of(few_fractions, NULL);
    buffer y = buffer_create(test_target == NB_TARGET_CUDA, NULL, sizeof(float[FEW]));
    char *json;
    assert_ok(nb_context_set_tensor_address(context, "y", y.address));
    assert_ok(nb_context_time_steps(context, &json));
    nb_free(json);
    nb_stream stream = make_stream();
    assert_ok(nb_context_execute_async(context, stream));
    wait_for(stream);
    assert_buffer_has_run(&y, 0, 0);
}

static void the_callers_graph_draws_anew(void **state) {
    (void)state;
    skip_unless_cuda();
#ifdef NB_WITH_CUDA
    nb_context *context = context_of(few_fractions, NULL);
    buffer y = buffer_create(true, NULL, sizeof(float[FEW]));
    nb_stream stream = make_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    assert_ok(nb_context_set_tensor_address(context, "y", y.address));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_ok(nb_context_execute_async(context, stream));
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    for (uint64_t i = 0; i < 6; i++) {
        if (i == 3)
            assert_ok(nb_context_set_seed(context, 1));
        assert_cuda(cudaGraphLaunch(executable, stream));
        wait_for(stream);
        assert_buffer_has_run(&y, i / 3, i % 3);
    }
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
#endif
}

/* The state is a sum of all that was drawn. */
static void random_walk(const void *unused) {
    (void)unused;
    nb_tensor *before = nb_network_add_input(network(), "before", NB_FLOAT32, NB_DIMS(FEW));
    nb_tensor *step = fractions(shape_list(NB_DIMS(FEW)), NULL);
    mark(step, "y");
    mark(nb_network_add_elementwise(network(), before, step, NB_ELEMENTWISE_ADD), "after");
    assert_ok(nb_network_declare_state(network(), "after", "before"));
}

static void the_callers_states_are_apart_from_the_seed(void **state) {
    (void)state;
    nb_engine *engine = reload(build(&(subject){.model = random_walk}));
    nb_context *context = make_context(engine);
    assert_int_equal(nb_engine_state_count(engine), 1);
    assert_int_equal(nb_engine_io_count(engine), 1);
    drawn(context, NB_FLOAT32);
    assert_ok(nb_context_reset_state(context, NULL));
    const float *second = drawn(context, NB_FLOAT32).data;
    assert_first_uniform(second, FEW, 0, 1);
    assert_ok(nb_context_set_seed(context, 5));
    const float *third = drawn(context, NB_FLOAT32).data;
    assert_first_uniform(third, FEW, 5, 0);
    float sums[FEW];
    assert_ok(nb_context_read_state(context, "before", sums, sizeof sums));
    for (int i = 0; i < FEW; i++)
        assert_true(sums[i] == second[i] + third[i]);
}

/* ---- Streams ---- */

enum { ROW = 512 };

/* For independent rows, the correlation has a deviation of 1 / sqrt(ROW). */
static void assert_rows_are_independent(const float *rows, size_t count) {
    for (const float *a = rows; a < rows + count * ROW; a += ROW)
        for (const float *b = rows; b < a; b += ROW) {
            double sum = 0;
            for (int i = 0; i < ROW; i++)
                sum += 12 * (a[i] - 0.5) * (b[i] - 0.5);
            if (fabs(sum) > 4.5 * sqrt(ROW))
                fail_msg("rows %d and %d have a correlation of %g", (int)(b - rows) / ROW,
                         (int)(a - rows) / ROW, sum / ROW);
        }
}

/* Ten in one concatenation are more than one kernel holds. */
static void many_layers(const void *unused) {
    (void)unused;
    static const int keys[] = {0, -1, 1, -1, -1, 2, -1, -1, 3, 0};
    nb_tensor *parts[COUNT_OF(keys)];
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        parts[i] = fractions(shape_list(NB_DIMS(ROW)),
                             &(nb_random_options){keys[i] >= 0, .key = (uint64_t)keys[i]});
    mark(nb_network_add_concatenation(network(), parts, COUNT_OF(parts), 0), "y");
}

static void layers_share_a_stream_only_by_their_key(void **state) {
    (void)state;
    const float(*rows)[ROW] = drawn(context_of(many_layers, NULL), NB_FLOAT32).data;
    assert_rows_are_independent(rows[0], 9);
    assert_memory_equal(rows[0], rows[9], sizeof *rows);
    assert_first_uniform(rows[1], ROW, 0, 0);
}

static nb_tensor *stacked(nb_tensor *row) {
    nb_tensor *result;
    assert_ok(nb_network_end_loop(network(), NULL, &(nb_loop_output){.value = row}, 1, &result));
    return result;
}

/* Nothing but the draw tells the iterations apart. A draw also chooses a branch, always the first.
 */
static void nested_loops(const void *unused) {
    (void)unused;
    nb_loop_options thrice = {.length = number(NB_INT64, 3)};
    nb_network_begin_loop(network(), &thrice);
    nb_network_begin_loop(network(), &thrice);
    nb_tensor *chance = fractions(shape_list(NB_SCALAR), NULL), *row;
    assert_ok(nb_network_begin_if(
        network(),
        nb_network_add_elementwise(network(), chance, number(NB_FLOAT32, 1), NB_ELEMENTWISE_LESS)));
    nb_tensor *yes = fractions(shape_list(NB_DIMS(ROW)), NULL);
    assert_ok(nb_network_begin_else(network(), &yes, 1));
    nb_tensor *no = nb_network_add_fill(network(), shape_list(NB_DIMS(ROW)), number(NB_FLOAT32, 0));
    assert_ok(nb_network_end_if(network(), &no, 1, &row));
    mark(stacked(stacked(row)), "y");
}

static void each_iteration_draws_anew(void **state) {
    (void)state;
    nb_context *context = context_of(nested_loops, NULL);
    float(*runs)[9][ROW] = test_memory(2 * sizeof *runs);
    for (int i = 0; i < 2; i++)
        memcpy(runs[i], drawn(context, NB_FLOAT32).data, sizeof *runs);
    assert_rows_are_independent((const float *)runs, 18);
}

/* ---- Distributions ---- */

enum { MANY = 1 << 15 };

typedef struct {
    nb_type type;
    bool is_normal;
} distribution;

static void many_values(const void *parameter) {
    const distribution *d = parameter;
    mark((d->is_normal ? nb_network_add_random_normal : nb_network_add_random_uniform)(
             network(), shape_list(NB_DIMS(MANY)), number(d->type, -1), number(d->type, 2), NULL),
         "y");
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Kolmogorov and Smirnov's test at a level of 0.001, with room for a step of the type. */
static void check_distribution(distribution d) {
    nb_array y = drawn(context_of(many_values, &d), d.type);
    double *shares = test_memory(MANY * sizeof *shares), distance = 0;
    for (int i = 0; i < MANY; i++) {
        double x = nb_array_get(&y, i);
        assert_true(d.is_normal ? isfinite(x) : x >= -1 && x < 2);
        shares[i] = d.is_normal ? erfc(-(x + 1) / 2 / sqrt(2)) / 2 : (x + 1) / 3;
    }
    qsort(shares, MANY, sizeof *shares, ascending);
    for (int i = 0; i < MANY; i++)
        distance = fmax(distance, fabs(shares[i] - (i + 0.5) / MANY));
    if (distance > 1.95 / sqrt(MANY) + (d.type == NB_BFLOAT16 ? 0x1p-7 / 3 : 0))
        fail_msg("%s values are %g from their distribution", nb_type_name(d.type), distance);
}

static void values_have_their_distribution_in_every_type(void **state) {
    (void)state;
    static const nb_type types[] = {NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16, NB_FLOAT64};
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++)
        check_distribution((distribution){types[i / 2], i % 2});
}

/* ---- With the rest of the builder ---- */

/* The noise has a mean for each element, and is that of a context's first run. */
static void noisy_product(const void *unused) {
    (void)unused;
    tensor *mean = dense(input(NB_FLOAT32, NB_DIMS(N0, 32)), 16, true);
    tensor *y = result_of(
        nb_network_add_random_normal(network(), nb_network_add_shape(network(), mean->handle),
                                     mean->handle, number(NB_FLOAT32, 2), NULL),
        NB_FLOAT32, mean->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = mean->values[i] + 2 * first_normal(0, 0, (uint64_t)i);
    expect(dense(y, 8, true));
}

static void a_random_engine_is_tuned_tested_and_refitted(void **state) {
    (void)state;
    subject s = {noisy_product, .precision = NB_PRECISION_FP16, .level = 1, RANGE(1, 24, 40)};
    subject first = variant_of(s, 0), second = variant_of(s, 1);
    nb_engine *engine = reload(build_refittable(&first));
    for (int i = 0; i < 2; i++)
        assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
    run_once(&first, make_context(engine), s.max);
    nb_engine *refitted = refit_to(engine, &second);
    assert_ok(nb_engine_run_self_test(refitted, NULL, NULL));
    run_once(&second, make_context(refitted), s.min);
}

static void assert_refused(const nb_tensor *result, const char *words) {
    assert_null(result);
    assert_fails(nb_network_status(network()), NB_ERROR_INVALID_ARGUMENT, words);
    nb_network_clear_error(network());
}

static void refused_then_drawn(const void *unused) {
    nb_tensor *shape = shape_list(NB_DIMS(2, 3)), *one = number(NB_FLOAT32, 1);
    nb_tensor *whole = number(NB_INT32, 1), *half = number(NB_FLOAT16, 1);
    nb_tensor *wide = nb_network_add_fill(network(), shape_list(NB_DIMS(4)), one);
    assert_refused(nb_network_add_random_uniform(network(), shape, whole, whole, NULL),
                   "the lower bound is int32");
    assert_refused(nb_network_add_random_uniform(network(), shape, one, half, NULL), "float16");
    assert_refused(nb_network_add_random_normal(network(), shape, one, NULL, NULL),
                   "the deviation is NULL");
    assert_refused(nb_network_add_random_normal(network(), shape, wide, one, NULL), "4");
    assert_refused(fractions(shape_list(NB_DIMS(-2)), NULL), "negative");
    assert_refused(fractions(shape, &(nb_random_options){.reserved = {1}}), "reserved");
    few_fractions(unused);
    assert_false(nb_tensor_is_constant(nb_network_output(network(), 0)));
}

static void a_refused_layer_takes_no_stream(void **state) {
    (void)state;
    assert_first_uniform(drawn(context_of(refused_then_drawn, NULL), NB_FLOAT32).data, FEW, 0, 0);
}

GROUP(random, TEST(philox_gives_its_published_vectors),
      TEST(each_run_draws_anew_and_a_seed_starts_again), TEST(normal_values_follow_the_reference),
      TEST(timing_the_steps_is_no_run), TEST(the_callers_graph_draws_anew),
      TEST(the_callers_states_are_apart_from_the_seed),
      TEST(layers_share_a_stream_only_by_their_key), TEST(each_iteration_draws_anew),
      TEST(values_have_their_distribution_in_every_type),
      TEST(a_random_engine_is_tuned_tested_and_refitted), TEST(a_refused_layer_takes_no_stream));
