/* Non-maximum suppression of many boxes, and with a fixed number of results. Corners are whole
 * numbers, or halves of those, so that no ratio lies near a threshold. */
#include "conformance/ordering.h"
#include <math.h>

static tensor *whole_numbers(nb_type type, nb_dims dims, double low, double high) {
    tensor *x = input_between(type, dims, low, high);
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = round(x->values[i]);
    return x;
}

/* Small boxes in a wide field, of which hundreds stay. */
static void crowds(const void *unused) {
    (void)unused;
    tensor *boxes = whole_numbers(NB_FLOAT32, NB_DIMS(1, N0, 4), 0, 70);
    tensor *scores = whole_numbers(NB_FLOAT32, NB_DIMS(1, 2, N0), -40, 40);
    for (int64_t i = 0; i < boxes->count; i++)
        if (i % 4 >= 2)
            boxes->values[i] = boxes->values[i - 2] + 2 + fmod(boxes->values[i], 3);
    for (int64_t i = 3; i < scores->count; i += 101)
        scores->values[i] = i % 3 == 0 ? NAN : i % 3 == 1 ? INFINITY : -INFINITY;
    expect(suppress(boxes, scores, scalar(NB_INT64, 1e6), 15));
    expect(suppress(boxes, scores, scalar(NB_INT64, 9), NAN));
}
CONFORMS(nms_takes_many_candidates_in_rounds, .model = crowds, RANGE(0, 600, 4300))

static void classes_or_none(const void *unused) {
    (void)unused;
    expect(suppress(whole_numbers(NB_FLOAT32, NB_DIMS(N0, 6, 4), 0, 9),
                    whole_numbers(NB_FLOAT32, NB_DIMS(N0, N1, 6), -9, 9), scalar(NB_INT64, 3), 0));
}
CONFORMS(nms_takes_any_number_of_images_and_classes, .model = classes_or_none,
         RANGES(0, 1, 3, 0, 1, 2))

/* ---- A fixed number of results ---- */

enum { CLASSES = 3, RESULTS = 12 };

typedef struct {
    nb_fixed_nms_options options;
    nb_type type;
    bool has_boxes_per_class;
    int64_t anchor_images; /* 0 for no anchors */
} form;

static void decode(const tensor *boxes, const tensor *anchors, bool centered, nb_dims at,
                   double *corners) {
    double box[4];
    for (int k = 0; k < 4; k++) {
        box[k] = element(boxes, boxes->dims.rank == 4 ? NB_DIMS(at.d[0], at.d[1], at.d[2], k)
                                                      : NB_DIMS(at.d[0], at.d[1], k));
        if (!anchors)
            continue;
        double own = element(anchors, NB_DIMS(at.d[0], at.d[1], k));
        double size = element(anchors, NB_DIMS(at.d[0], at.d[1], 2 + k % 2));
        box[k] = !centered ? own + box[k] : k < 2 ? own + box[k] * size : own * exp(box[k]);
    }
    for (int k = 0; k < 2; k++) {
        corners[k] = centered ? box[k] - box[k + 2] / 2 : fmin(box[k], box[k + 2]);
        corners[k + 2] = centered ? box[k] + box[k + 2] / 2 : fmax(box[k], box[k + 2]);
    }
}

static void expect_detections(tensor *boxes, tensor *scores, tensor *anchors,
                              nb_fixed_nms_options options) {
    int64_t images = scores->dims.d[0], length = scores->dims.d[1] * CLASSES;
    nb_tensor *handles[3] = {0};
    options.anchors = anchors ? anchors->handle : NULL;
    tensor *kept =
        result_of(nb_network_add_fixed_nms(network(), boxes->handle, scores->handle, RESULTS,
                                           &options, &handles[0], &handles[1], &handles[2]),
                  boxes->type, NB_DIMS(images, RESULTS, 4));
    tensor *best = result_of(handles[0], scores->type, NB_DIMS(images, RESULTS));
    tensor *classes = result_of(handles[1], NB_INT32, best->dims);
    tensor *counts = result_of(handles[2], NB_INT32, NB_DIMS(images));
    for (int64_t image = 0; image < images; image++) {
        const int64_t *order = order_of(scores->values + image * length, length, true);
        int64_t first = image * RESULTS, end = first, tried = 0;
        for (int64_t i = 0; i < length && end < first + RESULTS; i++) {
            double score = scores->values[image * length + order[i]], corners[4];
            int64_t label = order[i] % CLASSES;
            score = options.applies_sigmoid ? 1 / (1 + exp(-score)) : score;
            bool stays = score >= options.score_threshold &&
                         !(options.has_background && label == options.background_class) &&
                         ++tried <= (options.max_candidates ? options.max_candidates : 4096);
            decode(boxes, anchors, options.centered, NB_DIMS(image, order[i] / CLASSES, label),
                   corners);
            for (int64_t k = first; stays && k < end; k++)
                stays = (!options.class_agnostic && classes->values[k] != (double)label) ||
                        !overlap(kept->values + 4 * k, corners, options.iou_threshold);
            if (!stays)
                continue;
            memcpy(kept->values + 4 * end, corners, sizeof corners);
            best->values[end] = score;
            classes->values[end++] = (double)label;
        }
        counts->values[image] = (double)(end - first);
    }
    expect(kept);
    expect(best);
    expect(classes);
    expect(counts);
}

static void detections(const void *parameter) {
    const form *f = parameter;
    bool scales = f->anchor_images && f->options.centered;
    tensor *boxes = whole_numbers(
        f->type, f->has_boxes_per_class ? NB_DIMS(N1, N0, CLASSES, 4) : NB_DIMS(N1, N0, 4),
        scales ? -1 : 1, scales ? 1 : 9);
    tensor *scores = whole_numbers(f->type, NB_DIMS(N1, N0, CLASSES), -9, 9);
    for (int64_t i = 4; i < scores->count; i += 31)
        scores->values[i] = i % 2 ? NAN : -INFINITY;
    tensor *anchors =
        f->anchor_images ? whole_numbers(f->type, NB_DIMS(f->anchor_images, N0, 4), 1, 5) : NULL;
    expect_detections(boxes, scores, anchors, f->options);
}

#define DETECTS(name, most, ...)                                                                   \
    CONFORMS(name, .model = detections, .parameter = &(form){__VA_ARGS__},                         \
             RANGES(0, 9, most, 0, 2, 2))
DETECTS(a_score_may_equal_its_threshold, 1500, {.iou_threshold = 0.25F, .score_threshold = 7},
        .type = NB_FLOAT32)
DETECTS(any_class_suppresses_if_asked, 1500, {.score_threshold = -20, .class_agnostic = true},
        .type = NB_FLOAT16)
DETECTS(only_the_best_candidates_count, 40,
        {.iou_threshold = 0.125F, .max_candidates = 7, .centered = true}, .type = NB_FLOAT32)
DETECTS(classes_have_boxes_and_a_background, 40,
        {.iou_threshold = 0.25F,
         .score_threshold = 0.9F,
         .has_background = true,
         .applies_sigmoid = true},
        .type = NB_FLOAT32, .has_boxes_per_class = true, .anchor_images = N1)
DETECTS(centered_boxes_scale_their_anchors, 40, {.iou_threshold = 0.2371F, .centered = true},
        .type = NB_FLOAT32, .anchor_images = 1)

/* A head gives each pixel a box and its scores. Whole numbers keep its sums exact. */
static void detector(const void *unused) {
    (void)unused;
    tensor *x = whole_numbers(NB_FLOAT32, NB_DIMS(N0, 8, 6, 5), -3, 3);
    double taps[(4 + CLASSES) * 8 * 9];
    for (size_t i = 0; i < COUNT_OF(taps); i++)
        taps[i] = (double)(i * i % 11 % 3) - 1;
    tensor *y = convolution(relu(x), constant(NB_FLOAT32, NB_DIMS(4 + CLASSES, 8, 3, 3), taps),
                            NULL, (nb_convolution_options){.padding = NB_DIMS(1, 1)});
    y = transpose(reshape(y, NB_DIMS(0, 0, 30)), NB_DIMS(0, 2, 1));
    expect_detections(slice(y, 2, 0, 4, 1), slice(y, 2, 4, 4 + CLASSES, 1), NULL,
                      (nb_fixed_nms_options){.iou_threshold = 0.5F,
                                             .score_threshold = 0.25F,
                                             .applies_sigmoid = true});
}

static void the_caller_can_capture_a_detector(void **state) {
    (void)state;
    skip_unless_cuda();
#ifdef NB_WITH_CUDA
    const subject s = {.model = detector, RANGE(1, 2, 3)};
    nb_context *context = make_context(reload(build(&s)));
    nb_stream stream = make_stream();
    run *r = run_create(&s, s.opt, false);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    run_bind(r, context);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nb_status status = nb_context_execute_async(context, stream);
    cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    assert_ok(status);
    assert_cuda(ended);
    assert_cuda(cudaDeviceSynchronize());
    assert_int_equal(*(const uint32_t *)buffer_read(r->buffers[1]), UINT32_MAX);
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    for (int round = 0; round < 2; round++) {
        assert_cuda(cudaGraphLaunch(executable, stream));
        wait_for(stream);
        run_check(r);
    }
    assert_true(r->expected->ports[4].value->values[0] > 0);
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
#endif
}

static void refuses(nb_network *n, nb_tensor *boxes, nb_tensor *scores, int32_t results,
                    nb_fixed_nms_options options, const char *words) {
    nb_tensor *count = boxes;
    assert_null(nb_network_add_fixed_nms(n, boxes, scores, results, &options, NULL, NULL, &count));
    assert_null(count);
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, words);
    nb_network_clear_error(n);
}

static void bad_detections_are_refused(void **state) {
    (void)state;
    nb_network *n = evaluate(detector, NULL, (extents){{1}})->network;
    nb_tensor *boxes = input(NB_FLOAT32, NB_DIMS(1, 5, 4))->handle,
              *scores = input(NB_FLOAT32, NB_DIMS(1, 5, 3))->handle;
    const nb_fixed_nms_options usual = {0};
    refuses(n, boxes, scores, 0, usual, "at least 1 result");
    refuses(n, boxes, scores, 9, (nb_fixed_nms_options){.iou_threshold = NAN}, "NaN");
    refuses(n, boxes, input(NB_FLOAT32, NB_DIMS(1, 3, 5))->handle, 9, usual, "differ in number");
    refuses(n, input(NB_FLOAT32, NB_DIMS(1, 5, 2, 4))->handle, scores, 9, usual,
            "differ in classes");
    refuses(n, boxes, scores, 9, (nb_fixed_nms_options){.anchors = scores}, "an anchor has");
    refuses(n, boxes, scores, 9,
            (nb_fixed_nms_options){.anchors = input(NB_FLOAT32, NB_DIMS(2, 5, 4))->handle},
            "anchors");
}

GROUP(detections, TEST(nms_takes_many_candidates_in_rounds),
      TEST(nms_takes_any_number_of_images_and_classes), TEST(a_score_may_equal_its_threshold),
      TEST(any_class_suppresses_if_asked), TEST(only_the_best_candidates_count),
      TEST(classes_have_boxes_and_a_background), TEST(centered_boxes_scale_their_anchors),
      TEST(the_caller_can_capture_a_detector), TEST(bad_detections_are_refused));
