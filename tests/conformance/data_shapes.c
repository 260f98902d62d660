/* Shapes that data decides with no bound, in and out of loops, and the limits on them. */
#include "base/text.h"
#include "conformance/suite.h"
#include "support/description.h"

static tensor *measured(tensor *x) {
    x->is_measured = true;
    return x;
}

static tensor *whole(int64_t value) {
    return scalar(NB_INT64, (double)value);
}

/* A number that only the data tells. */
static tensor *hidden(int64_t value) {
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(2), (double[]){-1e9, (double)value});
    return cast(reduce(x, NB_REDUCTION_MAX, NB_DIMS(0), false), NB_INT64);
}

/* ---- Results ---- */

/* As a voice makes frames of its tokens, and samples of those. */
static void speaking(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 16));
    tensor *count = unsqueeze(hidden(x->dims.d[0] * 7 + 3), 0);
    tensor *times = cast(range(whole(0), squeeze(count, 0), whole(1)), NB_FLOAT32);
    tensor *mean = reduce(x, NB_REDUCTION_MEAN, NB_DIMS(0), true);
    tensor *frames = unary(multiply(unsqueeze(times, 1), dense(mean, 16, true)), NB_UNARY_SIN);
    tensor *heads = unsqueeze(unsqueeze(dense(frames, 16, true), 0), 0);
    frames = squeeze(attention(heads, heads, heads, (attention_form){0}), 0);
    tensor *y = transpose(layer_normalization(frames, 2), NB_DIMS(0, 2, 1));
    y = relu(convolve(y, 16, NB_DIMS(3), true, (nb_convolution_options){0}));
    y = deconvolution(y, weights(NB_FLOAT32, NB_DIMS(16, 8, 4), -0.3, 0.3), NULL,
                      (nb_deconvolution_options){.stride = NB_DIMS(2)});
    expect(measured(softmax(y, 2)));
    expect(reduce(y, NB_REDUCTION_MEAN, NB_DIMS(2), false));
}
CONFORMS(products_take_extents_with_no_bound, .model = speaking, RANGE(1, 2, 12),
         .least_scale = 0.1)
CONFORMS(products_with_no_bound_are_tuned_in_fp16, .model = speaking, RANGE(1, 2, 12),
         .precision = NB_PRECISION_FP16, .level = 1, .least_scale = 1)

static void convolving(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 16, 1, 1));
    tensor *count = unsqueeze(hidden(5), 0);
    x = expand(x, join(count, count, 0));
    x = convolve(x, 16, NB_DIMS(3, 3), true, (nb_convolution_options){0});
    expect(measured(unary(x, NB_UNARY_SIN)));
}

static void no_workspace_is_planned_for_a_guess(void **state) {
    (void)state;
    subject s = {convolving, RANGE(1, 2, 4)};
    nb_engine *engine = build(&s);
    assert_true(number_in(describe_plan(engine), "workspace_bytes") < (1 << 20));
    check_engine(s, engine);
}

/* A scan and a sort need workspace for as much as the data gives. */
static void ordering(const void *unused) {
    (void)unused;
    int64_t count = 3000 * input(NB_FLOAT32, NB_DIMS(N0))->count + 1;
    tensor *numbers = range(whole(0), hidden(count), whole(1));
    nb_tensor *sums =
        nb_network_add_cumulative(network(), numbers->handle, NB_REDUCTION_SUM, 0, NULL);
    tensor *y = result_of(nb_network_add_top_k(network(), sums, NB_REDUCTION_MAX,
                                               extent_of(numbers, 0)->handle, 0, NULL),
                          NB_INT64, NB_DIMS(count));
    for (int64_t i = 0; i < count; i++)
        y->values[count - 1 - i] = (double)i * (double)(i + 1) / 2;
    expect(measured(y));
}
CONFORMS(routines_take_extents_with_no_bound, .model = ordering, RANGE(0, 1, 3))

static void tabulating(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0));
    tensor *times = cast(range(whole(0), hidden(x->count + 2), whole(1)), NB_FLOAT32), *power = x;
    for (int i = 0; i < 8; i++)
        power = add(multiply(power, x), x);
    expect(measured(join(times, power, 0)));
    tensor *table = multiply(unsqueeze(unary(times, NB_UNARY_SIN), 1), unsqueeze(times, 0));
    expect(measured(reshape(table, NB_DIMS(-1))));
}

static void a_small_part_of_what_has_no_bound_is_computed_once(void **state) {
    (void)state;
    subject s = {tabulating, RANGE(1, 2, 4)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "sin"), 1);
    assert_int_equal(count_steps(engine, "mul"), 2);
    assert_int_equal(count_steps(engine, "add, select"), 0);
    assert_int_equal(count_steps(engine, "sin, mul"), 0);
    check_engine(s, engine);
}

/* Iteration i takes the first i rows. */
static void collecting(const void *unused) {
    (void)unused;
    nb_network *n = network();
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3)), *start = input(NB_FLOAT32, NB_DIMS(3, 1));
    int64_t trips = x->dims.d[0];
    nb_tensor *i =
        nb_network_begin_loop(n, &(nb_loop_options){.trip_count = hidden(trips)->handle});
    nb_tensor *rows =
        nb_network_add_slice(n, x->handle, list(NB_DIMS(0))->handle,
                             nb_network_add_unsqueeze(n, i, NB_DIMS(0)), NULL, NB_DIMS(0));
    nb_tensor *parts[] = {
        nb_network_add_shuffle(n, rows, &(nb_shuffle_options){.first_transpose = NB_DIMS(1, 0)}),
        nb_network_add_varying(n, start->handle, NB_DIMS(-1))};
    nb_tensor *longer = nb_network_add_concatenation(n, parts, 2, 1), *results[4];
    assert_string_equal(nb_dims_label(nb_tensor_varying_axes(longer, NULL)).text, "[1]");
    nb_loop_output outputs[] = {{longer, .carried = parts[1]},
                                {parts[0], .axis = 1, .concatenates = true},
                                {start->handle, .axis = 1, .concatenates = true},
                                {start->handle, .axis = 1}};
    assert_ok(nb_network_end_loop(n, NULL, outputs, 4, results));
    tensor *wanted[] = {start, slice(start, 1, 0, 0, 1), slice(start, 1, 0, 0, 1), NULL};
    for (int64_t k = 0; k < trips; k++) {
        tensor *own = transpose(slice(x, 0, 0, k, 1), NB_DIMS(1, 0));
        wanted[0] = join(own, wanted[0], 1);
        wanted[1] = join(wanted[1], own, 1);
        wanted[2] = join(wanted[2], start, 1);
    }
    wanted[3] = unsqueeze(wanted[2], 2);
    for (int k = 0; k < 4; k++) {
        tensor *got = result_of(results[k], NB_FLOAT32, wanted[k]->dims);
        got->values = wanted[k]->values;
        expect(measured(got));
    }
}
CONFORMS(a_loop_carries_and_collects_what_varies, .model = collecting, RANGE(0, 4, 9))

/* ---- One engine, and many sizes ---- */

/* y is x[1] rows of x[2] halves, which are stored on the way; z counts up to x[0], in a loop.
 * A sort, if one is asked for, changes nothing. */
static void sized_by_input(const void *sorts) {
    nb_network *n = network();
    tensor *x = cast(input_of(NB_FLOAT32, NB_DIMS(3), (double[]){1, 1, 1}), NB_INT64);
    tensor *halves = fill(slice(x, 0, 1, 3, 1), scalar(NB_FLOAT32, 0.5));
    assert_ok(nb_layer_set_name(nb_tensor_layer(halves->handle), "halves"));
    nb_tensor *y = nb_network_add_cumulative(n, halves->handle, NB_REDUCTION_PRODUCT, 1, NULL), *z;
    y = nb_network_add_cumulative(n, y, NB_REDUCTION_SUM, 0, NULL);
    if (sorts)
        y = nb_network_add_top_k(n, y, NB_REDUCTION_MAX, slice(x, 0, 2, 3, 1)->handle, 1, NULL);
    nb_tensor *i = nb_network_begin_loop(n, NULL);
    assert_ok(nb_layer_set_name(nb_tensor_layer(i), "counting"));
    nb_tensor *last =
        nb_network_add_elementwise(n, i, slice(x, 0, 0, 1, 1)->handle, NB_ELEMENTWISE_EQUAL);
    assert_ok(nb_network_end_loop(n, nb_network_add_unary(n, last, NB_UNARY_NOT),
                                  &(nb_loop_output){.value = i}, 1, &z));
    expect(result_of(y, NB_FLOAT32, NB_DIMS(1, 1)));
    expect(result_of(z, NB_INT64, NB_DIMS(2)));
}

typedef struct {
    nb_engine *engine;
    nb_context *context;
    const port *ports;
    float x[3];
    nb_array outputs[2];
} server;

static void release_outputs(void *own) {
    nb_array_release(&((server *)own)->outputs[0]);
    nb_array_release(&((server *)own)->outputs[1]);
}

static server *serve_with(int64_t bound, const void *sorts) {
    server *own = test_memory(sizeof *own);
    const evaluation *definition = evaluate(sized_by_input, sorts, (extents){{0}});
    nb_builder *builder = make_builder(&(subject){0});
    nb_profile *profile;
    assert_ok(nb_builder_add_profile(builder, &profile));
    assert_fails(nb_profile_set_data_bound(profile, -1), NB_ERROR_INVALID_ARGUMENT, "-1");
    assert_ok(nb_profile_set_data_bound(profile, bound));
    own->engine = reload(build_with(builder, definition));
    own->context = make_context(own->engine);
    own->ports = definition->ports;
    test_defer(release_outputs, own);
    assert_ok(nb_context_set_tensor_address(own->context, own->ports[0].name, own->x));
    for (int i = 0; i < 2; i++) {
        assert_ok(nb_array_create(own->ports[1 + i].type, NB_DIMS(0), NB_LAYOUT_LINEAR,
                                  &own->outputs[i]));
        assert_ok(nb_context_set_output_allocator(own->context, own->ports[1 + i].name,
                                                  nb_allocate_in_array, &own->outputs[i]));
    }
    return own;
}

static server *serve(int64_t bound) {
    return serve_with(bound, NULL);
}

static nb_status request(server *own, float last, float rows, float columns) {
    memcpy(own->x, (float[]){last, rows, columns}, sizeof own->x);
    return nb_context_execute_host(own->context);
}

static void assert_serves(server *own, int last, int rows, int columns) {
    assert_ok(request(own, (float)last, (float)rows, (float)columns));
    nb_array *y = &own->outputs[0], *z = &own->outputs[1];
    assert_ok(nb_context_get_tensor_shape(own->context, own->ports[1].name, &y->shape));
    assert_ok(nb_context_get_tensor_shape(own->context, own->ports[2].name, &z->shape));
    assert_true(y->shape.d[0] == rows && y->shape.d[1] == columns && z->shape.d[0] == last + 1);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns && column < 8; column++)
            assert_true(nb_array_get(y, row * columns + column) == (row + 1.0) / (2 << column));
    for (int i = 0; i <= last; i++)
        assert_true(nb_array_get(z, i) == i);
}

/* The repeats are replayed, also after the memory has moved. */
static void memory_grows_with_the_data(void **state) {
    (void)state;
    server *own = serve(0);
    static const int sizes[][3] = {{2, 3, 4}, {2, 3, 4}, {2, 3, 4}, {70, 40, 30},
                                   {2, 3, 4}, {0, 0, 5}, {2, 3, 4}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_serves(own, sizes[i][0], sizes[i][1], sizes[i][2]);
}

static void *count_allocation(void *count, int32_t device, size_t size) {
    (void)device;
    void *memory = NULL;
    ++*(int *)count;
#ifdef NB_WITH_CUDA
    assert_cuda(cudaMalloc(&memory, size));
#endif
    return size ? memory : NULL;
}

static void free_allocation(void *count, int32_t device, void *memory) {
    (void)count, (void)device, (void)memory;
#ifdef NB_WITH_CUDA
    assert_cuda(cudaFree(memory));
#endif
}

static void a_context_keeps_its_room(void **state) {
    (void)state;
    skip_unless_cuda();
    static int count;
    assert_ok(nb_set_device_allocator(
        &(nb_device_allocator){count_allocation, free_allocation, .user = &count}));
    server *own = serve(0);
    assert_ok(nb_set_device_allocator(NULL));
    int cold = count;
    assert_serves(own, 9, 20, 30);
    int warm = count;
    assert_serves(own, 3, 30, 20);
    assert_serves(own, 9, 7, 7);
    assert_true(warm > cold && count == warm);
}

static void a_bad_size_fails_its_run_alone(void **state) {
    (void)state;
    server *own = serve(0);
    assert_fails(request(own, 0, -3, 4), NB_ERROR_INVALID_ARGUMENT,
                 "layer \"halves\": an extent is negative");
    assert_non_null(strstr(nb_last_error(), "-3"));
    assert_serves(own, 1, 2, 3);
    assert_fails(request(own, 0, 1e12F, 4), NB_ERROR_INVALID_ARGUMENT,
                 "layer \"halves\": data gives a size of 999999995904");
    assert_fails(request(own, 0, 2e9F, 2e9F), NB_ERROR_OUT_OF_MEMORY, "[2000000000,2000000000]");
    assert_fails(request(own, 0, 4e4F, 4e4F), NB_ERROR_OUT_OF_MEMORY, "memory limit is 4294967296");
    assert_int_equal(nb_last_detail(), NB_DETAIL_MEMORY_LIMIT);
    assert_non_null(
        strstr(nb_last_error(), "layer \"halves\": data gives a tensor the shape [40000,40000]"));
    assert_serves(own, 1, 2, 3);
}

/* Room that an earlier run has left does not count against a later one. */
static void the_memory_limit_is_for_each_run(void **state) {
    (void)state;
    server *own = serve(0);
    assert_ok(nb_context_set_memory_limit(own->context, 4000));
    for (int round = 0; round < 2; round++) {
        assert_serves(own, 0, 12, 12);
        assert_serves(own, 120, 1, 1);
        assert_fails(request(own, 0, 30, 30), NB_ERROR_OUT_OF_MEMORY, "limit is 4000");
    }
    assert_fails(request(own, -1, 1, 1), NB_ERROR_OUT_OF_MEMORY, "limit is 4000");
    assert_ok(nb_context_set_memory_limit(own->context, 1 << 20));
    assert_serves(own, 0, 30, 30);
}

/* At the least limit that serves both, a sort's operands move to make room for its workspace. */
static void kept_room_gives_way_to_a_workspace(void **state) {
    (void)state;
    server *own = serve_with(0, "sorts");
    size_t enough = 1 << 25;
    for (size_t less = enough / 2; less >= 4096; less /= 2) {
        assert_ok(nb_context_set_memory_limit(own->context, enough - less));
        if (request(own, 0, 4000, 2) == NB_OK && request(own, 0, 1, 4000) == NB_OK)
            enough -= less;
    }
    assert_ok(nb_context_set_memory_limit(own->context, enough));
    assert_serves(own, 0, 4000, 2);
    assert_serves(own, 0, 1, 4000);
}

/* Its room would be 40 GB. */
static void a_huge_bound_is_not_planned_for(void **state) {
    (void)state;
    server *own = serve(100000);
    nb_dims shape;
    assert_ok(nb_context_get_max_shape(own->context, own->ports[1].name, &shape));
    assert_string_equal(nb_dims_label(shape).text, "[100000,100000]");
    assert_true(nb_engine_profile_memory_size(own->engine, 0) < 1 << 24);
    assert_serves(own, 1, 20, 30);
    assert_fails(request(own, 0, 4e4F, 4e4F), NB_ERROR_OUT_OF_MEMORY, "memory limit");
}

static void a_limit_stops_a_loop_with_no_end(void **state) {
    (void)state;
    server *own = serve(0);
    assert_fails(nb_context_set_iteration_limit(own->context, -1), NB_ERROR_INVALID_ARGUMENT,
                 "negative");
    assert_ok(nb_context_set_iteration_limit(own->context, 5));
    assert_fails(request(own, -1, 1, 1), NB_ERROR_CANCELLED,
                 "layer \"counting\": the loop has reached the context's limit of 5");
    assert_int_equal(nb_last_detail(), NB_DETAIL_ITERATION_LIMIT);
    assert_serves(own, 4, 1, 1);
    assert_fails(request(own, 5, 1, 1), NB_ERROR_CANCELLED, "limit of 5");
}

static void an_output_with_no_bound_takes_no_address(void **state) {
    (void)state;
    server *own = serve(0);
    const char *name = own->ports[1].name;
    nb_dims shape;
    assert_ok(nb_context_get_max_shape(own->context, name, &shape));
    assert_string_equal(nb_dims_label(shape).text, nb_dims_label(NB_DIMS(-1, -1)).text);
    assert_fails(nb_context_get_tensor_size(own->context, name, &(size_t){0}), NB_ERROR_UNSUPPORTED,
                 "no bound");
    assert_ok(nb_context_set_tensor_address(own->context, name, test_memory(64)));
    assert_fails(request(own, 0, 1, 1), NB_ERROR_INVALID_ARGUMENT,
                 "nb_context_set_output_allocator");
}

/* With a limit of nothing, any tensor that was not planned would fail the run. */
static void a_declared_bound_is_planned_ahead(void **state) {
    (void)state;
    server *own = serve(10);
    nb_dims shape;
    assert_ok(nb_context_set_memory_limit(own->context, 0));
    assert_ok(nb_context_get_max_shape(own->context, own->ports[1].name, &shape));
    assert_string_equal(nb_dims_label(shape).text, "[10,10]");
    assert_serves(own, 9, 10, 10);
    assert_fails(request(own, 0, 11, 1), NB_ERROR_INVALID_ARGUMENT,
                 "a size of 11, but the engine takes -10 to 10");
    assert_fails(request(own, 10, 1, 1), NB_ERROR_INVALID_ARGUMENT, "more than 10 iterations");
    assert_serves(own, 0, 3, 2);
}

/* ---- What the network itself says ---- */

static void clamping(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3)), *start = unsqueeze(hidden(1), 0);
    tensor *large = input_of(NB_FLOAT32, NB_DIMS(1), (double[]){1e12});
    tensor *few = elementwise(large, scalar(NB_FLOAT32, 5.5), NB_ELEMENTWISE_MIN);
    tensor *shape = join(cast(few, NB_INT64), list(NB_DIMS(2)), 0);
    expect(measured(fill(shape, scalar(NB_FLOAT32, 1))));
    expect(measured(slice_by(x, 0, start, cast(large, NB_INT64), 1)));
}

static void a_minimum_or_a_slice_is_a_bound(void **state) {
    (void)state;
    subject s = {clamping, RANGE(1, 2, 4)};
    nb_engine *engine = build(&s);
    const evaluation *definition = evaluate(clamping, NULL, s.opt);
    static const char *const bounds[] = {"[6,2]", "[4,3]"};
    for (int i = 0; i < 2; i++) {
        nb_dims most;
        assert_ok(nb_engine_get_profile_shape(engine, 0, definition->ports[3 + i].name, NULL, NULL,
                                              &most));
        assert_string_equal(nb_dims_label(most).text, bounds[i]);
    }
    check_engine(s, engine);
}

GROUP(data_shapes, TEST(products_take_extents_with_no_bound),
      TEST(products_with_no_bound_are_tuned_in_fp16), TEST(routines_take_extents_with_no_bound),
      TEST(a_small_part_of_what_has_no_bound_is_computed_once),
      TEST(no_workspace_is_planned_for_a_guess), TEST(a_loop_carries_and_collects_what_varies),
      TEST(memory_grows_with_the_data), TEST(a_context_keeps_its_room),
      TEST(a_bad_size_fails_its_run_alone), TEST(the_memory_limit_is_for_each_run),
      TEST(kept_room_gives_way_to_a_workspace), TEST(a_huge_bound_is_not_planned_for),
      TEST(a_limit_stops_a_loop_with_no_end), TEST(an_output_with_no_bound_takes_no_address),
      TEST(a_declared_bound_is_planned_ahead), TEST(a_minimum_or_a_slice_is_a_bound));
