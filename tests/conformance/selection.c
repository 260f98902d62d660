/* Extents that data decides. */
#include "conformance/ordering.h"
#include <math.h>

static tensor *measured(nb_tensor *handle, nb_type type, nb_dims dims) {
    tensor *y = result_of(handle, type, dims);
    y->is_measured = true;
    return y;
}

static tensor *non_zero(tensor *x) {
    int64_t count = 0;
    for (int64_t i = 0; i < x->count; i++)
        count += x->values[i] != 0;
    tensor *y = measured(nb_network_add_non_zero(network(), x->handle), NB_INT64,
                         NB_DIMS(x->dims.rank, count));
    for (int64_t i = 0, next = 0; i < x->count; i++) {
        for (int axis = 0; x->values[i] != 0 && axis < x->dims.rank; axis++)
            y->values[axis * count + next] = (double)position_of(x->dims, i).d[axis];
        next += x->values[i] != 0;
    }
    return y;
}

/* The rows of a matrix for which a vector is not zero. */
static tensor *rows_where(tensor *x, tensor *mask) {
    tensor *positions = non_zero(mask);
    int64_t width = x->dims.d[1];
    nb_tensor *vector = nb_network_add_squeeze(network(), positions->handle, NB_DIMS(0));
    tensor *y = measured(nb_network_add_gather(network(), x->handle, vector, 0), x->type,
                         NB_DIMS(positions->count, width));
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = x->values[(int64_t)positions->values[i / width] * width + i % width];
    return y;
}

static void coordinates(const void *unused) {
    (void)unused;
    expect(non_zero(input_between(NB_INT8, NB_DIMS(N0, 3, N1), -1, 1)));
}
static const subject mask = {.model = coordinates, RANGES(0, 2, 3, 0, 5, 700)};

static void non_zero_gives_coordinates(void **state) {
    (void)state;
    conform(mask);
}

/* A library call, a sort, a second measure and a bare extent all follow the first measure. */
static void chain(const void *unused) {
    (void)unused;
    tensor *rows = rows_where(input(NB_FLOAT32, NB_DIMS(N0, 8)), input(NB_BOOL, NB_DIMS(N0)));
    tensor *w = weights(NB_FLOAT32, NB_DIMS(8, 8), -1, 1);
    int64_t count = rows->dims.d[0];
    tensor *product =
        measured(nb_network_add_matrix_multiply(network(), rows->handle, w->handle, NULL),
                 NB_FLOAT32, NB_DIMS(count, 8));
    for (int64_t i = 0; i < 8 * product->count; i++)
        product->values[i / 8] +=
            rows->values[i / 64 * 8 + i % 8] * w->values[i % 8 * 8 + i / 8 % 8];
    expect(product);
    expect_top_k(rows, NB_REDUCTION_MIN, NULL, 0);
    tensor *rounded = result_of(nb_network_add_unary(network(), rows->handle, NB_UNARY_FLOOR),
                                NB_FLOAT32, rows->dims);
    for (int64_t i = 0; i < rows->count; i++)
        rounded->values[i] = floor(rows->values[i]);
    tensor *negatives = non_zero(rounded);
    tensor *shape =
        result_of(nb_network_add_shape(network(), negatives->handle), NB_INT64, NB_DIMS(2));
    shape->values[0] = 2;
    shape->values[1] = (double)negatives->dims.d[1];
    expect(shape);
}
CONFORMS(later_steps_take_the_measured_sizes, .model = chain, RANGE(0, 9, 90))

/* ---- Non-maximum suppression ---- */

/* Corners are whole numbers, in either order, so that no ratio lies near the threshold. */
bool overlap(const double *a, const double *b, double threshold) {
    double both = 1, areas[] = {1, 1};
    for (int k = 0; k < 2; k++) {
        both *= fmax(0, fmin(fmax(a[k], a[k + 2]), fmax(b[k], b[k + 2])) -
                            fmax(fmin(a[k], a[k + 2]), fmin(b[k], b[k + 2])));
        areas[0] *= fabs(a[k] - a[k + 2]);
        areas[1] *= fabs(b[k] - b[k + 2]);
    }
    return both > threshold * (areas[0] + areas[1] - both);
}

tensor *suppress(tensor *boxes, tensor *scores, tensor *limit, double least_score) {
    const double threshold = 0.25;
    int64_t classes = scores->dims.d[1], length = scores->dims.d[2], count = 0;
    double *rows = test_memory(3 * (size_t)scores->count * sizeof *rows);
    for (int64_t row = 0; row < scores->dims.d[0] * classes; row++) {
        int64_t sample = row / classes, first = count;
        const double *own = scores->values + row * length,
                     *box = boxes->values + sample * length * 4;
        const int64_t *order = order_of(own, length, true);
        for (int64_t i = 0; i < length && (double)(count - first) < limit->values[0]; i++) {
            bool stays = isnan(least_score) || own[order[i]] > least_score;
            for (int64_t k = first; stays && k < count; k++)
                stays = !overlap(box + 4 * order[i], box + 4 * (int64_t)rows[3 * k + 2], threshold);
            const double found[] = {(double)sample, (double)(row % classes), (double)order[i]};
            if (stays)
                memcpy(rows + 3 * count++, found, sizeof found);
        }
    }
    nb_nms_options options = {
        .max_per_class = limit->handle,
        .iou_threshold = scalar(NB_FLOAT32, threshold)->handle,
        .score_threshold = isnan(least_score) ? NULL : scalar(NB_FLOAT32, least_score)->handle};
    tensor *y = measured(nb_network_add_nms(network(), boxes->handle, scores->handle, &options),
                         NB_INT64, NB_DIMS(count, 3));
    memcpy(y->values, rows, (size_t)y->count * sizeof *rows);
    return y;
}

static void detections(const void *unused) {
    (void)unused;
    tensor *boxes = input_between(NB_FLOAT32, NB_DIMS(2, N0, 4), 0, 12);
    tensor *scores = input(NB_FLOAT32, NB_DIMS(2, 2, N0));
    for (int64_t i = 0; i < boxes->count; i++)
        boxes->values[i] = round(boxes->values[i]);
    for (int64_t i = 0; i < scores->count; i++)
        scores->values[i] = round(scores->values[i] * 16);
    expect(suppress(boxes, scores, scalar(NB_INT64, 4), 0));
    expect(suppress(boxes, scores, input_of(NB_INT64, NB_DIMS(1), (const double[]){1000}), -13));
}
CONFORMS(nms_keeps_the_best_of_overlapping_boxes, .model = detections, RANGE(0, 20, 330))

/* ---- Unique ---- */

static void distinct_rows(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_INT32, NB_DIMS(N0, 2), -1, 2);
    int64_t length = x->dims.d[0], count = 0;
    int64_t *first = test_memory((size_t)length * sizeof *first);
    nb_tensor *handles[3] = {0};
    nb_tensor *handle = nb_network_add_unique(network(), x->handle, 0, false, &handles[0],
                                              &handles[1], &handles[2]);
    tensor *inverse = result_of(handles[1], NB_INT64, NB_DIMS(length));
    for (int64_t i = 0; i < length; i++) {
        int64_t k = 0;
        while (k < count && (x->values[2 * first[k]] != x->values[2 * i] ||
                             x->values[2 * first[k] + 1] != x->values[2 * i + 1]))
            k++;
        if (k == count)
            first[count++] = i;
        inverse->values[i] = (double)k;
    }
    tensor *y = measured(handle, NB_INT32, NB_DIMS(count, 2));
    tensor *indices = measured(handles[0], NB_INT64, NB_DIMS(count));
    tensor *counts = measured(handles[2], NB_INT64, NB_DIMS(count));
    for (int64_t i = 0; i < length; i++) {
        int64_t k = (int64_t)inverse->values[i];
        memcpy(y->values + 2 * k, x->values + 2 * i, 2 * sizeof *x->values);
        indices->values[k] = (double)first[k];
        counts->values[k]++;
    }
    expect(y);
    expect(indices);
    expect(inverse);
    expect(counts);
}
CONFORMS(unique_finds_rows_as_they_first_occur, .model = distinct_rows, RANGE(0, 9, 50))

/* ---- The context ---- */

static void assert_dims(nb_dims actual, nb_dims expected) {
    assert_int_equal(actual.rank, expected.rank);
    assert_memory_equal(actual.d, expected.d, (size_t)actual.rank * sizeof *actual.d);
}

static void an_output_is_bounded_ahead_and_known_afterwards(void **state) {
    (void)state;
    nb_engine *engine = reload(build(&mask));
    nb_context *context = make_context(engine);
    nb_io_info info;
    assert_ok(nb_engine_get_io_info(engine, 1, &info));
    assert_true(info.depends_on_data);
    run *r = run_create(&mask, mask.opt, false);
    const tensor *expected = r->expected->ports[1].value;
    run_bind(r, context);
    nb_dims shape;
    assert_ok(nb_context_get_tensor_shape(context, "y1", &shape));
    assert_dims(shape, NB_DIMS(3, -1));
    assert_ok(nb_context_get_max_shape(context, "y1", &shape));
    assert_dims(shape, NB_DIMS(3, 30));
    size_t size = 0;
    assert_ok(nb_context_get_tensor_size(context, "y1", &size));
    assert_int_equal(size, sizeof(int64_t) * 3 * 30);

    r->buffers[1] = buffer_create(r->buffers[1].on_gpu, NULL, size);
    assert_ok(nb_context_set_tensor_address(context, "y1", r->buffers[1].address));
    nb_stream stream = make_stream();
    assert_ok(nb_context_execute_async(context, stream));
    assert_ok(nb_context_get_tensor_shape(context, "y1", &shape));
    assert_dims(shape, expected->dims);
    wait_for(stream);
    run_check(r);

    assert_ok(nb_context_set_input_shape(context, "x0", NB_DIMS(1, 3, 1)));
    assert_ok(nb_context_get_tensor_shape(context, "y1", &shape));
    assert_dims(shape, NB_DIMS(3, -1));
}

/* There are more different counts than a context keeps sizes for. */
static void runs_on_several_streams_stay_in_order(void **state) {
    (void)state;
    enum { RUN_COUNT = 48 };
    nb_context *context = make_context(build(&mask));
    nb_stream streams[] = {make_stream(), make_stream()};
    run *runs[RUN_COUNT];
    for (int i = 0; i < RUN_COUNT; i++)
        runs[i] = run_create(&mask, (extents){{1, i < 8 ? 20 : i}}, false);
    for (int i = 0; i < RUN_COUNT; i++) {
        run_bind(runs[i], context);
        assert_ok(nb_context_execute_async(context, streams[i % 2]));
    }
    wait_for(streams[(RUN_COUNT - 1) % 2]);
    for (int i = 0; i < RUN_COUNT; i++)
        run_check(runs[i]);
}

static void *give_nothing(void *user, const char *name, size_t size) {
    (void)user, (void)name, (void)size;
    return NULL;
}

static void a_failed_allocator_fails_only_its_run(void **state) {
    (void)state;
    nb_context *context = make_context(build(&mask));
    nb_stream stream = make_stream();
    run_bind(run_create(&mask, mask.opt, false), context);
    assert_fails(nb_context_set_output_allocator(context, "x0", give_nothing, NULL),
                 NB_ERROR_INVALID_ARGUMENT, "is an input");
    assert_ok(nb_context_set_output_allocator(context, "y1", give_nothing, NULL));
    assert_fails(nb_context_execute_async(context, stream), NB_ERROR_OUT_OF_MEMORY, "\"y1\"");
    assert_ok(nb_context_set_output_allocator(context, "y1", NULL, NULL));
    assert_fails(nb_context_execute_async(context, stream), NB_ERROR_INVALID_ARGUMENT,
                 "no address");
    run_once(&mask, context, mask.opt);
}

/* The mask has N0 elements that are not zero. */
static void best_three(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(8, 2)), *flags = input(NB_BOOL, NB_DIMS(8));
    int64_t wanted = input(NB_BOOL, NB_DIMS(N0))->count;
    for (int64_t i = 0; i < flags->count; i++)
        flags->values[i] = i < wanted;
    tensor *rows = rows_where(x, flags);
    rows->is_measured = false;
    if (wanted >= 3)
        expect_top_k(rows, NB_REDUCTION_MAX, list(NB_DIMS(3)), 0);
}

static void a_guard_waits_for_its_extent(void **state) {
    (void)state;
    const subject s = {.model = best_three, RANGE(0, 5, 8)};
    nb_context *context = make_context(reload(build(&s)));
    run_once(&s, context, s.opt);
    run_bind(run_create(&s, (extents){{2}}, false), context);
    assert_fails(nb_context_execute_async(context, make_stream()), NB_ERROR_INVALID_ARGUMENT,
                 "k is larger than the axis; they are: 3 and 2");
    run_once(&s, context, (extents){{3}});
}

static void nothing_to_measure(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(4, 2));
    non_zero(x);
    tensor *rows = rows_where(x, constant(NB_BOOL, NB_DIMS(4), (const double[]){0, 1, 1, 0}));
    rows->is_measured = false;
    expect(rows);
}

/* Also checks a run. */
static int waits_of(model function) {
    const subject s = {.model = function};
    nb_engine *engine = reload(build(&s));
    run_once(&s, make_context(engine), s.opt);
    char *text = NULL;
    assert_ok(nb_engine_describe(engine, &text));
    test_defer(nb_free, text);
    int count = 0;
    for (const char *at = strstr(text, "\"measure"); at; at = strstr(at + 1, "\"measure"))
        count++;
    return count;
}

static void unused_and_constant_extents_cost_no_wait(void **state) {
    (void)state;
    assert_int_equal(waits_of(nothing_to_measure), 0);
}

static void one_mask_twice(const void *unused) {
    (void)unused;
    tensor *flags = input(NB_BOOL, NB_DIMS(9));
    expect(rows_where(input(NB_FLOAT32, NB_DIMS(9, 2)), flags));
    expect(rows_where(input(NB_FLOAT32, NB_DIMS(9, 2)), flags));
    expect(rows_where(input(NB_FLOAT32, NB_DIMS(9, 2)), input(NB_BOOL, NB_DIMS(9))));
}

static void equal_masks_share_a_wait(void **state) {
    (void)state;
    assert_int_equal(waits_of(one_mask_twice), 2);
}

static void a_capture_is_refused(void **state) {
    (void)state;
    if (test_target != NB_TARGET_CUDA) {
        print_message("only CUDA has streams\n");
        skip();
    }
#ifdef NB_WITH_CUDA
    nb_context *context = make_context(build(&mask));
    nb_stream stream = make_stream();
    run_bind(run_create(&mask, mask.opt, false), context);
    cudaGraph_t graph = NULL;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nb_status status = nb_context_execute_async(context, stream);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_fails(status, NB_ERROR_UNSUPPORTED, "being captured");
    assert_int_equal(nb_last_detail(), NB_DETAIL_CAPTURE_REFUSED);
    run_once(&mask, context, mask.opt);
#endif
}

GROUP(selection, TEST(non_zero_gives_coordinates), TEST(later_steps_take_the_measured_sizes),
      TEST(nms_keeps_the_best_of_overlapping_boxes), TEST(unique_finds_rows_as_they_first_occur),
      TEST(an_output_is_bounded_ahead_and_known_afterwards),
      TEST(runs_on_several_streams_stay_in_order), TEST(a_failed_allocator_fails_only_its_run),
      TEST(a_guard_waits_for_its_extent), TEST(unused_and_constant_extents_cost_no_wait),
      TEST(equal_masks_share_a_wait), TEST(a_capture_is_refused));
