/* The launches, blocks, threads and bytes of a description, against what the emulator runs. */
#include "support/codes.h"
#include "support/tactics.h"
#include "targets/cuda/tuning.h"
#include <math.h>

enum { LAUNCH_LIMIT = 256 };

static emulator_launch launches[LAUNCH_LIMIT];
static size_t launch_count;

static void keep_launch(const emulator_launch *launch) {
    if (launch_count < LAUNCH_LIMIT)
        launches[launch_count] = *launch;
    launch_count++;
}

/* ---- Comparing ---- */

typedef struct {
    const char *kernels; /* the model has to launch each of these, which have spaces round them */
    const char *bounded; /* kernels whose bytes are only an upper bound, likewise */
    int spare;           /* the most bytes that such a launch may leave untouched */
    /* Its gathers may repeat an index, and its convolutions have taps that meet only padding. */
    bool is_random;
} wish;

typedef struct {
    wish wish;
    const cJSON *steps;
    size_t next;
    int differences;
    double bytes;
} comparison;

static bool names(const char *list, const char *kernel) {
    const char *found = list ? strstr(list, kernel) : NULL;
    for (; found; found = strstr(found + 1, kernel))
        if (found[-1] == ' ' && found[strlen(kernel)] == ' ')
            return true;
    return false;
}

static double spare_bytes(const wish *w, const cJSON *step, const char *kernel) {
    for (const cJSON *layer = member(step, "layers")->child; layer; layer = layer->next)
        if (w->is_random && (strstr(layer->valuestring, "gather") ||
                             !strcmp(member(step, "kind")->valuestring, "conv")))
            return INFINITY;
    return names(w->bounded, kernel) ? w->spare : 0;
}

static void compare_step(comparison *c, int index) {
    const cJSON *step = cJSON_GetArrayItem(c->steps, index);
    double bytes = 0;
    for (const cJSON *said = member(step, "launches")->child; said; said = said->next) {
        require(c->next < launch_count);
        const emulator_launch *ran = &launches[c->next++];
        double untouched =
            number_in(said, "bytes") - (double)(ran->bytes_read + ran->bytes_written);
        bytes += number_in(said, "bytes");
        if (!strcmp(member(said, "kernel")->valuestring, ran->name) &&
            cJSON_IsNull(member(said, "blocks")) == (ran->blocks == 0) &&
            number_in(said, "blocks") == (double)ran->blocks &&
            number_in(said, "threads") == (double)ran->threads && untouched >= 0 &&
            untouched <= spare_bytes(&c->wish, step, ran->name))
            continue;
        c->differences++;
        print_message(
            "%s: %s has %g blocks of %g and %g bytes; %s ran %d of %d, read %d and wrote %d\n",
            member(step, "operation")->valuestring, member(said, "kernel")->valuestring,
            number_in(said, "blocks"), number_in(said, "threads"), number_in(said, "bytes"),
            ran->name, (int)ran->blocks, (int)ran->threads, (int)ran->bytes_read,
            (int)ran->bytes_written);
    }
    assert_true(number_in(step, "bytes") == bytes);
    c->bytes += bytes;
}

/* Goes through the steps below `end` as a run does. Gives the first body after them. */
static const cJSON *compare_steps(comparison *c, int step, int end, const cJSON *body, bool runs) {
    while (step < end) {
        if (!body || number_in(body, "first_step") > step) {
            if (runs)
                compare_step(c, step);
            step++;
            continue;
        }
        int past = step + (int)number_in(body, "step_count");
        for (int i = 0; runs && i < number_in(body, "iterations"); i++)
            compare_steps(c, step, past, body->next, true);
        body = compare_steps(c, step, past, body->next, false);
        step = past;
    }
    return body;
}

static int count_differences(const subject *s, nb_engine *engine, wish w) {
    nb_context *context = make_context(engine);
    nb_stream stream = make_stream();
    run_bind(run_create(s, s->opt, false), context);
    launch_count = 0;
    emulator_trace(keep_launch);
    nb_status status = nb_context_execute_async(context, stream);
    wait_for(stream);
    emulator_trace(NULL);
    assert_ok(status);
    require(launch_count <= LAUNCH_LIMIT);

    const cJSON *plan = describe_plan(engine);
    comparison c = {.wish = w, .steps = member(plan, "steps")};
    compare_steps(&c, 0, cJSON_GetArraySize(c.steps), member(plan, "bodies")->child, true);
    assert_int_equal(c.next, launch_count);
    assert_int_equal(number_in(member(plan, "totals"), "launches"), launch_count);
    assert_true(number_in(member(plan, "totals"), "bytes") == c.bytes);
    for (const char *word = w.kernels; word && word[1]; word = strchr(word + 1, ' ')) {
        size_t length = strcspn(word + 1, " "), i = 0;
        while (i < launch_count && (strlen(launches[i].name) != length ||
                                    strncmp(launches[i].name, word + 1, length) != 0))
            i++;
        if (i == launch_count)
            fail_msg("no %.*s was launched", (int)length, word + 1);
    }
    return c.differences;
}

static nb_engine *build_without(const subject *s, const char *families) {
    const evaluation *definition = evaluate(s->model, s->parameter, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, definition, s->min, s->opt, s->max);
    assert_ok(nb_builder_exclude_tactics(builder, families));
    return build_with(builder, definition);
}

/* Inspection with no GPU has to say the same. */
static void check(subject s, const char *excluded, wish w) {
    nb_engine *engine = build_without(&s, excluded), *inspected;
    assert_int_equal(count_differences(&s, engine, w), 0);
    const char *path = temporary_path();
    assert_ok(nb_engine_save(engine, path));
    assert_ok(nb_engine_load(path, &(nb_load_options){.inspect_only = true}, &inspected));
    keep_engine(inspected);
    const cJSON *ran = member(describe_plan(engine), "steps")->child;
    for (const cJSON *step = member(describe_plan(inspected), "steps")->child; step;
         step = step->next) {
        require(ran);
        assert_true(cJSON_Compare(member(step, "launches"), member(ran, "launches"), true));
        ran = ran->next;
    }
    assert_null(ran);
}

#define SUBJECT(...) ((subject){.min = {{1}}, .opt = {{3}}, .max = {{5}}, .model = __VA_ARGS__})
#define FP16 .precision = NB_PRECISION_FP16
#define VENDORS "cudnn,cublaslt"

/* ---- Models ---- */

static tensor *half(nb_dims dims, nb_layout layout) {
    tensor *x = input(NB_FLOAT32, dims);
    store_as(NB_FLOAT16, layout);
    return x;
}

static void expect_half(tensor *y, nb_layout layout) {
    expect(y);
    store_as(NB_FLOAT16, layout);
}

static void moves(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 24, 40));
    expect(slice(slice(x, 1, 3, 20, 4), 2, 30, 7, -2));
    expect(add(slice(x, 2, 0, 12, 1), slice(x, 2, 8, 20, 1)));
    expect(multiply(slice(x, 1, 0, 5, 1), input(NB_FLOAT32, NB_DIMS(40))));
    expect(join(slice(x, 1, 2, 4, 1), input(NB_FLOAT32, NB_DIMS(N0, 7, 40)), 1));
    expect(slice(reshape(transpose(x, NB_DIMS(0, 2, 1)), NB_DIMS(0, -1)), 1, 100, 700, 7));
    expect(softmax(slice(x, 2, 4, 36, 1), 2));
    expect(gather(weights(NB_FLOAT32, NB_DIMS(500, 8), -1, 1),
                  input_of(NB_INT64, NB_DIMS(4), (const double[]){7, 499, 0, 31}), 0));
    expect(pooling(input(NB_FLOAT32, NB_DIMS(N0, 4, 11, 12)), NB_POOLING_MAX, NB_DIMS(2, 3),
                   (nb_pooling_options){.stride = NB_DIMS(3, 2), .padding = NB_DIMS(1, 1)}));
}

static void regions_touch_only_what_they_index(void **state) {
    (void)state;
    check(SUBJECT(moves), "", (wish){.kernels = " region "});
}

static void layers(const void *unused) {
    (void)unused;
    nb_convolution_options same = {.padding = NB_DIMS(1, 1)};
    tensor *x = half(NB_DIMS(N0, 16, 6, 5), NB_LAYOUT_CHANNELS_LAST);
    tensor *y = relu(add(convolve(x, 16, NB_DIMS(3, 3), true, same), x));
    expect_half(convolve(y, 24, NB_DIMS(3, 3), true, same), NB_LAYOUT_LINEAR);
    tensor *rows = slice(half(NB_DIMS(N0, 96), NB_LAYOUT_LINEAR), 1, 32, 72, 1);
    expect_half(dense(relu(dense(rows, 32, true)), 16, false), NB_LAYOUT_LINEAR);
}

/* Each product reads and writes with a pitch, and the last has two results. */
static void pitches(const void *unused) {
    (void)unused;
    nb_convolution_options same = {.padding = NB_DIMS(1, 1)};
    tensor *x = slice(half(NB_DIMS(N0, 24, 4, 3), NB_LAYOUT_CHANNELS_LAST), 1, 8, 24, 1);
    tensor *first = convolve(x, 8, NB_DIMS(3, 3), true, same);
    tensor *second = add(convolve(x, 8, NB_DIMS(1, 1), true, (nb_convolution_options){0}), first);
    tensor *y = convolve(join(first, second, 1), 8, NB_DIMS(3, 3), true, same);
    expect_half(y, NB_LAYOUT_CHANNELS_LAST);
    expect_half(multiply(y, y), NB_LAYOUT_CHANNELS_LAST);
}

static void a_vendors_call_and_its_finishing_kernel_both_count(void **state) {
    (void)state;
    check(SUBJECT(layers, FP16), "gemm", (wish){.kernels = " cudnn cublaslt region "});
    check(SUBJECT(pitches, FP16), "gemm", (wish){.kernels = " cudnn cublaslt region "});
}

static void windows(const void *unused) {
    (void)unused;
    tensor *x = half(NB_DIMS(N0, 16, 9, 8), NB_LAYOUT_CHANNELS_LAST);
    tensor *image = input(NB_FLOAT32, NB_DIMS(N0, 3, 9, 8));
    tensor *planes = input(NB_FLOAT32, NB_DIMS(N0, 8, 9, 8));
    nb_convolution_options same = {.padding = NB_DIMS(1, 1)}, apart = same;
    apart.groups = 16;
    expect_half(
        convolve(x, 16, NB_DIMS(1, 1), true, (nb_convolution_options){.stride = NB_DIMS(2, 3)}),
        NB_LAYOUT_CHANNELS_LAST);
    expect_half(convolve(x, 16, NB_DIMS(3, 3), true, apart), NB_LAYOUT_CHANNELS_LAST);
    expect_half(convolve(image, 16, NB_DIMS(3, 3), true, same), NB_LAYOUT_CHANNELS_LAST);
    expect(convolve(planes, 2, NB_DIMS(3, 3), true, same));
}

static void netbuilds_own_products_count(void **state) {
    (void)state;
    emulator_pose_as(NULL, 90);
    check(SUBJECT(layers, FP16), VENDORS, (wish){.kernels = " gemm "});
    check(SUBJECT(windows, FP16), VENDORS, (wish){.kernels = " gemm depthwise planar "});
    check(SUBJECT(windows, FP16), VENDORS ",planar", (wish){.kernels = " stem "});
}

static void deep(const void *unused) {
    (void)unused;
    tensor *y = dense(half(NB_DIMS(N0, 4096), NB_LAYOUT_LINEAR), 20, true);
    expect_half(add(y, half(NB_DIMS(N0, 20), NB_LAYOUT_LINEAR)), NB_LAYOUT_LINEAR);
}

static void the_partial_sums_of_a_split_count(void **state) {
    (void)state;
    emulator_pose_as(NULL, 75);
    check(SUBJECT(deep, FP16), VENDORS, (wish){.kernels = " gemm gemm_total "});
}

static void a_generated_product_counts(void **state) {
    (void)state;
    emulator_pose_as(NULL, 75);
    check(SUBJECT(layers, FP16), VENDORS ",gemm", (wish){.kernels = " region "});
}

static void attending(const void *is_masked) {
    tensor *packed = half(NB_DIMS(N0, 64, 4, 16), NB_LAYOUT_LINEAR), *parts[3];
    for (int64_t i = 0; i < 3; i++)
        parts[i] = transpose(slice(packed, 2, i, i + 1, 1), NB_DIMS(0, 2, 1, 3));
    tensor *mask = is_masked ? input(NB_FLOAT32, NB_DIMS(1, 1, 1, 64)) : NULL;
    expect_half(attention(parts[0], parts[1], parts[2], (attention_form){.mask = mask}),
                NB_LAYOUT_LINEAR);
}

static void decoding(const void *rows) {
    tensor *q = input(NB_FLOAT16, NB_DIMS(1, 2, *(const int64_t *)rows, 12)),
           *k = input(NB_FLOAT16, NB_DIMS(1, 1, 530, 12));
    expect(attention(q, k, k, (attention_form){0}));
}

static void attention_counts(void **state) {
    (void)state;
    check(SUBJECT(decoding, FP16, .parameter = &(int64_t){1}), VENDORS,
          (wish){.kernels = " attention_few_rows "});
    check(SUBJECT(decoding, FP16, .parameter = &(int64_t){9}), VENDORS,
          (wish){.kernels = " attention attention_combine "});
    check(SUBJECT(attending, FP16, .parameter = ""), VENDORS, (wish){.kernels = " attention "});
    emulator_alter_kernels(slow_kernel);
    check(SUBJECT(attending, FP16, .level = 3), "attention", (wish){.kernels = " cudnn "});
}

static void expect_unchecked(nb_tensor *handle, nb_type type, nb_dims dims) {
    expect(result_of(handle, type, dims));
}

static void orders(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 2100)), *few = input(NB_FLOAT32, NB_DIMS(N0, 9));
    nb_tensor *positions;
    expect_unchecked(nb_network_add_cumulative(network(), x->handle, NB_REDUCTION_SUM, 1, NULL),
                     NB_FLOAT32, x->dims);
    expect_unchecked(nb_network_add_cumulative(network(), few->handle, NB_REDUCTION_SUM, 1, NULL),
                     NB_FLOAT32, few->dims);
    nb_network_add_top_k(network(), input(NB_FLOAT32, NB_DIMS(2, 600))->handle, NB_REDUCTION_MAX,
                         scalar(NB_INT64, 40)->handle, 1, &positions);
    expect_unchecked(positions, NB_INT64, NB_DIMS(2, 40));

    double targets[40];
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        targets[i] = (double)(i * 7 % 50);
    tensor *data = input(NB_FLOAT32, NB_DIMS(50));
    expect_unchecked(nb_network_add_scatter_elements(
                         network(), data->handle, input_of(NB_INT64, NB_DIMS(40), targets)->handle,
                         input(NB_FLOAT32, NB_DIMS(40))->handle, 0, NB_SCATTER_SUM),
                     NB_FLOAT32, data->dims);
    tensor *found = result_of(
        nb_network_add_non_zero(network(), input_between(NB_FLOAT32, NB_DIMS(9), 1, 2)->handle),
        NB_INT64, NB_DIMS(1, 9));
    found->is_measured = true;
    expect(found);
}

static void each_pass_of_a_routine_counts(void **state) {
    (void)state;
    check(SUBJECT(orders), "", (wish){.kernels = " scan sort scatter compact "});
}

static void long_rows(const void *unused) {
    (void)unused;
    nb_tensor *x = input(NB_FLOAT32, NB_DIMS(8200))->handle, *positions;
    for (int64_t k = 9; k < 8200; k += 4100) {
        nb_network_add_top_k(network(), x, NB_REDUCTION_MAX, scalar(NB_INT64, (double)k)->handle, 0,
                             &positions);
        expect_unchecked(positions, NB_INT64, NB_DIMS(k));
    }
    tensor *columns = input(NB_FLOAT32, NB_DIMS(2, 70, 20)),
           *signal = input(NB_FLOAT32, NB_DIMS(N0, 40, 2));
    expect_unchecked(
        nb_network_add_cumulative(network(), columns->handle, NB_REDUCTION_SUM, 1, NULL),
        NB_FLOAT32, columns->dims);
    expect_unchecked(nb_network_add_dft(network(), signal->handle, 1, NULL, NULL), NB_FLOAT32,
                     signal->dims);
}

static void parts_digits_and_columns_count(void **state) {
    (void)state;
    check(SUBJECT(long_rows), "", (wish){.kernels = " sort scan fft "});
}

static void boxes(const void *unused) {
    (void)unused;
    tensor *corners =
        input_of(NB_FLOAT32, NB_DIMS(1, 2, 4), (const double[]){0, 0, 2, 2, 5, 5, 6, 6});
    tensor *scores = input_of(NB_FLOAT32, NB_DIMS(1, 1, 2), (const double[]){0.5, 0.75});
    nb_nms_options options = {.iou_threshold = scalar(NB_FLOAT32, 0.5)->handle};
    tensor *kept =
        result_of(nb_network_add_nms(network(), corners->handle, scores->handle, &options),
                  NB_INT64, NB_DIMS(2, 3));
    kept->is_measured = true;
    expect(kept);
    scores = input_of(NB_FLOAT32, NB_DIMS(1, 2, 2), (const double[]){0.5, 0.75, 1, 2});
    kept = result_of(nb_network_add_nms(network(), corners->handle, scores->handle, &options),
                     NB_INT64, NB_DIMS(4, 3));
    kept->is_measured = true;
    expect(kept);
    tensor *whole = input_of(NB_FLOAT32, NB_DIMS(1, 4), (const double[]){0, 0, 4, 4});
    expect_unchecked(
        nb_network_add_roi_align(network(), input(NB_FLOAT32, NB_DIMS(1, 2, 4, 4))->handle,
                                 whole->handle, list(NB_DIMS(0))->handle, NB_DIMS(2, 2), NULL),
        NB_FLOAT32, NB_DIMS(1, 2, 2, 2));
}

static void routines_on_boxes_count(void **state) {
    (void)state;
    check(SUBJECT(boxes), "", (wish){.kernels = " suppress roi_align "});
}

static void thin_and_transposed(const void *unused) {
    (void)unused;
    tensor *x = half(NB_DIMS(N0, 16, 4, 4), NB_LAYOUT_CHANNELS_LAST);
    nb_convolution_options grouped = {.padding = NB_DIMS(1, 1), .groups = 4};
    nb_deconvolution_options spread = {.stride = NB_DIMS(3, 2), .padding = NB_DIMS(0, 1)};
    x = convolve(x, 16, NB_DIMS(3, 3), true, grouped);
    expect_half(
        deconvolution(x, weights(NB_FLOAT32, NB_DIMS(16, 8, 2, 5), -0.2, 0.2), NULL, spread),
        NB_LAYOUT_CHANNELS_LAST);
}

static void each_set_of_phases_counts_and_so_do_packed_weights(void **state) {
    (void)state;
    check(SUBJECT(thin_and_transposed, FP16), VENDORS, (wish){.kernels = " direct region gemm "});
}

static void looping(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8));
    nb_tensor *results[2];
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 4)->handle});
    tensor *now = result_of(nb_network_add_carried(network(), x->handle), NB_FLOAT32, x->dims);
    tensor *next = add(now, now);
    nb_loop_output outputs[] = {{.value = next->handle, .carried = now->handle},
                                {.value = next->handle}};
    assert_ok(nb_network_end_loop(network(), NULL, outputs, 2, results));
    expect_unchecked(results[1], NB_FLOAT32, NB_DIMS(4, x->dims.d[0], 8));
}

static void a_loop_counts_for_each_iteration(void **state) {
    (void)state;
    check(SUBJECT(looping), "", (wish){.kernels = " region "});
}

static tensor *dequantized(tensor *whole, nb_type type, double scale) {
    nb_tensor *q = nb_network_add_cast(network(), whole->handle, type);
    return result_of(
        nb_network_add_dequantize(network(), q, scalar(NB_FLOAT32, scale)->handle, NULL, NULL),
        NB_FLOAT32, whole->dims);
}

static void quantized(const void *parameter) {
    nb_type type = *(const nb_type *)parameter;
    expect(matrix_multiply(dequantized(input(NB_INT8, NB_DIMS(N0, 64)), type, 0.25),
                           dequantized(weights(NB_INT8, NB_DIMS(64, 32), -9, 9), type, 0.5),
                           (nb_matrix_multiply_options){0}));
}

/* The kernel reads a packed factor for each channel, in place of the two scales. */
static void quantized_products_count(void **state) {
    (void)state;
    subject s = SUBJECT(quantized, .parameter = &(nb_type){NB_INT8});
    check(s, VENDORS, (wish){.kernels = " gemm "});
    s.min = s.max = s.opt; /* so that one tactic of a vendor serves all of the profile */
    nb_engine *engine = reload_with_tactic(build(&s), "widened cublaslt");
    assert_int_equal(count_differences(&s, engine, (wish){.kernels = " region cublaslt "}), 0);
    assert_int_equal(launch_count, 3);

    s.level = 1;
    emulator_alter_kernels(slow_own_sums);
    check(s, "gemm,widened", (wish){.kernels = " cublaslt region "});
    s.parameter = &(nb_type){NB_FLOAT8_E4M3FN};
    check(s, "gemm,widened", (wish){.kernels = " cublaslt "});
}

static void chained(const void *unused) {
    (void)unused;
    tensor *normalized = layer_normalization(half(NB_DIMS(N0, 16), NB_LAYOUT_LINEAR), 1);
    expect_half(dense(normalized, 32, true), NB_LAYOUT_LINEAR);
    expect(reduce(normalized, NB_REDUCTION_SUM, NB_DIMS(0), false));
    tensor *means = reduce(half(NB_DIMS(N0, 16, 3, 3), NB_LAYOUT_CHANNELS_LAST), NB_REDUCTION_MEAN,
                           NB_DIMS(2, 3), false);
    expect_half(dense(relu(dense(means, 8, true)), 16, true), NB_LAYOUT_LINEAR);
}

static void convolutions_chained(const void *unused) {
    (void)unused;
    const nb_convolution_options dense_one = {0}, each = {.padding = NB_DIMS(1, 1), .groups = 16};
    tensor *x = half(NB_DIMS(N0, 8, 3, 5), NB_LAYOUT_CHANNELS_LAST);
    x = convolve(convolve(x, 16, NB_DIMS(1, 1), true, dense_one), 16, NB_DIMS(3, 3), true, each);
    x = convolve(convolve(x, 16, NB_DIMS(1, 1), true, dense_one), 16, NB_DIMS(3, 3), true, each);
    tensor *means = reduce(x, NB_REDUCTION_MEAN, NB_DIMS(2, 3), false);
    expect_half(dense(relu(dense(means, 8, true)), 16, true), NB_LAYOUT_LINEAR);
}

static emulator_alteration slow_unless_fused(const char *text) {
    return kernel_is(text, "fused_gemm") || kernel_is(text, "excitation") ||
                   kernel_is(text, "bottleneck") || kernel_is(text, "squeeze")
               ? (emulator_alteration){0}
               : slow_kernel(text);
}

static void a_chain_leaves_out_what_stays_on_the_chip(void **state) {
    (void)state;
    emulator_alter_kernels(slow_unless_fused);
    check(SUBJECT(chained, FP16, .level = 1), VENDORS ",gemm",
          (wish){.kernels = " fused_gemm excitation "});
    check(SUBJECT(convolutions_chained, FP16, .level = 1), VENDORS ",gemm,fused_gemm",
          (wish){.kernels = " bottleneck squeeze excitation "});
}

static void products_chained(const void *unused) {
    (void)unused;
    tensor *z = layer_normalization(dense(half(NB_DIMS(N0, 16), NB_LAYOUT_LINEAR), 40, true), 1);
    expect_half(add(dense(relu(dense(z, 24, true)), 40, true), z), NB_LAYOUT_LINEAR);
    const nb_convolution_options halving = {.stride = NB_DIMS(2, 2)};
    tensor *x = half(NB_DIMS(N0, 16, 5, 4), NB_LAYOUT_CHANNELS_LAST);
    tensor *inner = half(NB_DIMS(N0, 8, 3, 2), NB_LAYOUT_CHANNELS_LAST);
    expect_half(add(convolve(inner, 24, NB_DIMS(1, 1), true, (nb_convolution_options){0}),
                    convolve(x, 24, NB_DIMS(1, 1), true, halving)),
                NB_LAYOUT_CHANNELS_LAST);
}

static emulator_alteration slow_unless_joined(const char *text) {
    return strstr(text, "_NORM 1\n") || strstr(text, "#define FURTHER_HEIGHT")
               ? (emulator_alteration){0}
               : slow_kernel(text);
}

static void the_chains_of_gemm_count(void **state) {
    (void)state;
    emulator_alter_kernels(slow_unless_joined);
    check(SUBJECT(products_chained, FP16, .level = 1), VENDORS ",fused_gemm,excitation",
          (wish){.kernels = " gemm "});
    assert_int_equal(launch_count, 2 + 1 + 1);
}

static void gated_layer(const void *unused) {
    (void)unused;
    code_format format = {NB_UINT4, 32, .zero_points = WHOLE_ZERO_POINTS};
    tensor *x = rms_normalization(half(NB_DIMS(N0, 96), NB_LAYOUT_LINEAR)), *y[2];
    for (int i = 0; i < 2; i++)
        y[i] = matrix_multiply(x, dequantized_weights(format, 96, 19),
                               (nb_matrix_multiply_options){0});
    expect_half(multiply(relu(y[0]), y[1]), NB_LAYOUT_LINEAR);
}

static void codes_count_as_they_are_stored(void **state) {
    (void)state;
    check(SUBJECT(gated_layer, FP16), "", (wish){.kernels = " gemv "});
    assert_int_equal(launch_count, 1);
    check(SUBJECT(gated_layer, FP16), "gemv", (wish){.kernels = " gemm "});
}

static void check_random_graph(uint64_t seed) {
    check(random_network(seed, false), "", (wish){.is_random = true});
}

static void random_graphs_count(void **state) {
    (void)state;
    for_each_seed(16, check_random_graph);
}

/* A gather of one row four times is counted as four rows. */
static void repeating(const void *unused) {
    (void)unused;
    expect(gather(weights(NB_FLOAT32, NB_DIMS(500, 8), -1, 1),
                  input_of(NB_INT64, NB_DIMS(4), (const double[]){7, 7, 7, 7}), 0));
}

static void a_count_that_is_off_shows(void **state) {
    (void)state;
    subject s = SUBJECT(repeating);
    nb_engine *engine = build(&s);
    assert_int_equal(
        count_differences(&s, engine, (wish){.bounded = " region ", .spare = 3 * 32 - 1}), 1);
    assert_int_equal(count_differences(&s, engine, (wish){.bounded = " region ", .spare = 3 * 32}),
                     0);
    s = SUBJECT(layers, FP16);
    engine = build(&s);
    s.opt = s.max; /* the description is still of `opt` */
    int differences = count_differences(&s, engine, (wish){0});
    assert_int_equal(differences, launch_count);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {ALTERING(regions_touch_only_what_they_index),
                                       ALTERING(a_vendors_call_and_its_finishing_kernel_both_count),
                                       ALTERING(netbuilds_own_products_count),
                                       ALTERING(the_partial_sums_of_a_split_count),
                                       ALTERING(each_set_of_phases_counts_and_so_do_packed_weights),
                                       ALTERING(a_generated_product_counts),
                                       ALTERING(attention_counts),
                                       ALTERING(each_pass_of_a_routine_counts),
                                       ALTERING(parts_digits_and_columns_count),
                                       ALTERING(routines_on_boxes_count),
                                       ALTERING(a_loop_counts_for_each_iteration),
                                       ALTERING(quantized_products_count),
                                       ALTERING(a_chain_leaves_out_what_stays_on_the_chip),
                                       ALTERING(the_chains_of_gemm_count),
                                       ALTERING(codes_count_as_they_are_stored),
                                       ALTERING(random_graphs_count),
                                       ALTERING(a_count_that_is_off_shows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
