/* ROI align, for boxes of every size and place. */
#include "conformance/suite.h"
#include <float.h>
#include <math.h>

enum { ROWS = 2, COLUMNS = 3 };

typedef struct {
    nb_type type;
    nb_roi_align_options options;
} form;

/* The sum of a sample's weighted corners, or the greatest of them. */
static double sample_at(const tensor *x, nb_dims at, const double *place, bool takes_maximum) {
    double total = takes_maximum ? -INFINITY : 0;
    for (int corner = 0; corner < 4; corner++) {
        double weight = 1;
        for (int k = 0; k < 2; k++) {
            double last = (double)x->dims.d[2 + k] - 1, inside = fmin(fmax(place[k], 0), last);
            if (place[k] < -1 || place[k] > last + 1)
                return 0;
            int side = corner >> k & 1;
            at.d[2 + k] = (int64_t)fmin(floor(inside) + side, last);
            weight *= side ? inside - floor(inside) : 1 - (inside - floor(inside));
        }
        double part = weight * element(x, at);
        total = takes_maximum ? fmax(total, part) : total + part;
    }
    return total;
}

static double bin_value(const tensor *x, const double *box, nb_dims at,
                        const nb_roi_align_options *options) {
    double start[2], length[2];
    int count[2];
    for (int k = 0; k < 2; k++) {
        length[k] = (box[3 - k] - box[1 - k]) * options->scale;
        length[k] = (options->unaligned ? fmax(length[k], 1) : length[k]) / (k ? COLUMNS : ROWS);
        start[k] = box[1 - k] * options->scale - (options->unaligned ? 0 : 0.5) +
                   (double)at.d[2 + k] * length[k];
        count[k] = options->samples ? options->samples : (int)ceil(length[k]);
    }
    if (count[0] <= 0 || count[1] <= 0)
        return 0;
    double total = options->takes_maximum ? -INFINITY : 0;
    for (int down = 0; down < count[0]; down++)
        for (int across = 0; across < count[1]; across++) {
            double place[] = {start[0] + (down + 0.5) * length[0] / count[0],
                              start[1] + (across + 0.5) * length[1] / count[1]};
            double value = sample_at(x, at, place, options->takes_maximum);
            total =
                options->takes_maximum ? fmax(total, value) : total + value / (count[0] * count[1]);
        }
    return total;
}

static tensor *pooled(tensor *x, tensor *boxes, tensor *items,
                      const nb_roi_align_options *options) {
    return result_of(nb_network_add_roi_align(network(), x->handle, boxes->handle, items->handle,
                                              NB_DIMS(ROWS, COLUMNS), options),
                     x->type, NB_DIMS(boxes->dims.d[0], x->dims.d[1], ROWS, COLUMNS));
}

static void finite_boxes(const void *parameter) {
    static const double corners[][4] = {
        {1.25, 0.5, 6, 7.25},       /* inside */
        {2, 2, 2.5, 2.25},          /* within a pixel */
        {-7.25, -4.5, 24.25, 19.5}, /* past every edge */
        {-90.5, 3, 4.25, 70.25},    /* mostly outside */
        {40, 40, 50, 60},           /* wholly outside */
        {3, 3, 3, 3},               /* empty */
        {6, 7, 1.5, 2},             /* inverted */
        {1.5, 7, 6, 2},             /* inverted along one axis */
    };
    const form *f = parameter;
    tensor *x = input_between(f->type, NB_DIMS(2, 35, N0, N1), -1, 0.25);
    tensor *boxes = input_of(f->type, NB_DIMS(COUNT_OF(corners), 4), (const double *)corners);
    tensor *items =
        input_of(NB_INT64, NB_DIMS(COUNT_OF(corners)), (const double[]){0, 1, 1, 0, 1, 0, 1, 0});
    tensor *y = pooled(x, boxes, items, &f->options);
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(y->dims, i);
        const double *box = corners[at.d[0]];
        at.d[0] = (int64_t)items->values[at.d[0]];
        y->values[i] = bin_value(x, box, at, &f->options);
    }
    expect(y);
}

#define ALIGNS(name, type, ...)                                                                    \
    CONFORMS(name, .model = finite_boxes, .parameter = &(form){type, {__VA_ARGS__}},               \
             RANGES(1, 8, 9, 1, 6, 12))
ALIGNS(each_box_has_its_own_number_of_samples, NB_FLOAT32, .scale = 1)
ALIGNS(the_greatest_sample_may_lie_outside, NB_FLOAT64, .scale = 1, .takes_maximum = true)
ALIGNS(unaligned_boxes_are_a_pixel_at_least, NB_FLOAT16, .scale = 0.5, .unaligned = true)
ALIGNS(boxes_take_a_given_number_of_samples, NB_FLOAT32, .scale = 1, .samples = 2)

/* Between two convolutions, so that it reads and writes channels-last, and 16 bits where it may. */
static void head(const void *parameter) {
    static const double corners[][4] = {{1.25, 0.5, 6, 7.25}, {-3, -4.5, 14.25, 9.5}, {6, 7, 1, 2}};
    const nb_roi_align_options *options = parameter;
    const nb_convolution_options plain = {0};
    tensor *x = convolve(input(NB_FLOAT32, NB_DIMS(1, 8, N0, 7)), options->samples ? 24 : 12,
                         NB_DIMS(1, 1), false, plain);
    tensor *y = pooled(x, input_of(NB_FLOAT32, NB_DIMS(3, 4), (const double *)corners),
                       input_between(NB_INT64, NB_DIMS(3), 0, 0), options);
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(y->dims, i);
        const double *box = corners[at.d[0]];
        at.d[0] = 0;
        y->values[i] = bin_value(x, box, at, options);
    }
    expect(convolve(y, 8, NB_DIMS(1, 1), false, plain));
}
CONFORMS(a_head_in_fp16_reads_and_writes_vectors, .model = head, .precision = NB_PRECISION_FP16,
         .parameter = &(nb_roi_align_options){.scale = 1, .samples = 2}, RANGE(1, 8, 9))
CONFORMS(a_head_takes_the_greatest_of_its_samples, .model = head,
         .parameter = &(nb_roi_align_options){.scale = 1, .takes_maximum = true}, RANGE(1, 8, 9))

/* The image is nothing beside these boxes. */
static void endless_boxes(const void *samples) {
    static const double corners[][4] = {
        {NAN, 0, 4, 4},
        {0, 0, 4, NAN},
        {0, 0, 1e9, 1e9},
        {-1e9, -1e9, 1e9, 1e9},
        {-FLT_MAX, -FLT_MAX, FLT_MAX, FLT_MAX},
        {0, 0, INFINITY, 4},
        {-INFINITY, -INFINITY, INFINITY, INFINITY},
        {INFINITY, INFINITY, INFINITY, INFINITY},
        {INFINITY, 0, -INFINITY, 4},
    };
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 2, 5, 6));
    int64_t count = samples ? 4 : COUNT_OF(corners);
    tensor *boxes = input_of(NB_FLOAT32, NB_DIMS(count, 4), (const double *)corners);
    tensor *items = input_between(NB_INT64, NB_DIMS(count), 0, 0);
    tensor *y = pooled(x, boxes, items, &(nb_roi_align_options){.samples = samples ? 2 : 0});
    for (int64_t i = 0; position_of(y->dims, i).d[0] < 2; i++)
        y->values[i] = NAN;
    expect(y);
}
CONFORMS(endless_boxes_give_zeros_and_only_a_nan_gives_nan, .model = endless_boxes,
         .least_scale = 1)
CONFORMS(huge_boxes_do_so_with_given_samples_too, .model = endless_boxes, .parameter = "given",
         .least_scale = 1)

static void no_boxes(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 2, 0, 6));
    expect(pooled(x, input_between(NB_FLOAT32, NB_DIMS(N0, 4), -3, 3),
                  input_between(NB_INT64, NB_DIMS(N0), 0, 0), NULL));
}
CONFORMS(there_may_be_no_boxes_and_no_pixels, .model = no_boxes, RANGE(0, 9, 20))

GROUP(roi_align, TEST(each_box_has_its_own_number_of_samples),
      TEST(the_greatest_sample_may_lie_outside), TEST(unaligned_boxes_are_a_pixel_at_least),
      TEST(boxes_take_a_given_number_of_samples), TEST(a_head_in_fp16_reads_and_writes_vectors),
      TEST(a_head_takes_the_greatest_of_its_samples),
      TEST(endless_boxes_give_zeros_and_only_a_nan_gives_nan),
      TEST(huge_boxes_do_so_with_given_samples_too), TEST(there_may_be_no_boxes_and_no_pixels));
