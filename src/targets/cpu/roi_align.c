/* The image is channels-last, so a sample's places and weights serve a vector of channels. Only the
 * samples near the image are visited, so no box costs more than one that covers it. */
#include "targets/cpu/roi_align.h"
#include "targets/cpu/interpreter/clones.h"
#include "targets/cpu/interpreter/loops.h"
#include <math.h>

enum { CHANNELS_AT_ONCE = NB_TILE, BINS_AT_ONCE = 8 };

typedef struct {
    nb_dims shape, image;
    bool is_single, takes_maximum;
    const void *pixels, *boxes;
    const int64_t *items;
    void *result;
    int64_t samples;
} job;

/* A bin along one axis of the image. Its samples from `first` on may be near that. */
typedef struct {
    double corner, length, count, first;
    int64_t visited, extent;
} bin;

/* The two pixels around a sample. */
typedef struct {
    int64_t index[2];
    double weight[2];
} taps;

static double load(const job *j, const void *values, int64_t index) {
    return j->is_single ? ((const float *)values)[index] : ((const double *)values)[index];
}

/* Places are worked out in the tensors' type, since a rounding decides which samples count. */
static double rounded(const job *j, double x) {
    return j->is_single ? (float)x : x;
}

static bin bin_at(const job *j, int64_t box, int axis, int64_t position) {
    int64_t column = 4 * box + 3 - axis;
    bin b = {.length = rounded(j, load(j, j->boxes, column + 2) / (double)j->shape.d[axis]),
             .extent = j->image.d[axis]};
    b.corner = rounded(j, load(j, j->boxes, column) + rounded(j, (double)position * b.length));
    b.count = j->samples ? (double)j->samples : ceil(b.length);
    b.visited = b.extent ? j->samples : 0;
    if (j->samples || !(b.count > 0 && isfinite(b.corner) && isfinite(b.count)) || b.extent == 0)
        return b;
    double step = b.length / b.count, extent = (double)b.extent;
    b.first = fmax(floor((-1 - b.corner) / step) - 1, 0);
    double end = fmin(ceil((extent - b.corner) / step) + 1, b.count);
    /* Samples are over half a pixel apart, whatever rounding has made of those two. */
    b.visited = (int64_t)fmin(fmax(end - b.first, 0), 2 * extent + 8);
    return b;
}

/* A sample more than a pixel outside the image is 0; a nearer one is the edge's value. */
static bool find_taps(const job *j, const bin *b, int64_t sample, taps *found) {
    double offset = rounded(j, (b->first + (double)sample + 0.5) * b->length);
    double at = rounded(j, b->corner + rounded(j, offset / b->count));
    if (!(at >= -1 && at <= (double)b->extent))
        return false;
    int64_t low = nb_smaller((int64_t)at * (at > 0), b->extent - 1);
    double fraction = at > 0 && low < b->extent - 1 ? at - (double)low : 0;
    *found = (taps){{low, nb_smaller(low + 1, b->extent - 1)}, {1 - fraction, fraction}};
    return true;
}

/* The four pixels around a sample, from the first channel that is wanted. */
typedef struct {
    int64_t index[4];
    double weight[4];
} corners;

#define GREATER(x, y) ((((x) > (y)) | ((x) != (x))) ? (x) : (y))
#define SUM(x, y) ((x) + (y))
#define TAKE_SAMPLE(Real, COMBINED)                                                                \
    const Real *pixels = j->pixels, *a = pixels + at->index[0], *b = pixels + at->index[1],        \
               *c = pixels + at->index[2], *d = pixels + at->index[3];                             \
    Real wa = (Real)at->weight[0], wb = (Real)at->weight[1], wc = (Real)at->weight[2],             \
         wd = (Real)at->weight[3];                                                                 \
    NB_INDEPENDENT for (int i = 0; i < channels; i++) {                                            \
        Real upper = COMBINED(wa * a[i], wb * b[i]), lower = COMBINED(wc * c[i], wd * d[i]);       \
        double sample = COMBINED(upper, lower), total = totals[i];                                 \
        totals[i] = COMBINED(total, sample);                                                       \
    }

/* The totals are doubles, since a bin may have a sample for every pixel of the image. */
NB_INLINE void take_sample_body(const job *j, const corners *at, int channels, double *totals) {
    if (j->is_single && j->takes_maximum) {
        TAKE_SAMPLE(float, GREATER)
    } else if (j->is_single) {
        TAKE_SAMPLE(float, SUM)
    } else if (j->takes_maximum) {
        TAKE_SAMPLE(double, GREATER)
    } else {
        TAKE_SAMPLE(double, SUM)
    }
}

static void take_sample(const job *j, const corners *at, int channels, double *totals);
NB_CLONE(take_sample, (const job *j, const corners *at, int channels, double *totals),
         (j, at, channels, totals))

static corners corners_of(const job *j, int64_t start, const taps *down, const taps *across) {
    corners found;
    for (int corner = 0; corner < 4; corner++) {
        int64_t pixel = down->index[corner / 2] * j->image.d[3] + across->index[corner % 2];
        found.index[corner] = start + pixel * j->image.d[1];
        found.weight[corner] = down->weight[corner / 2] * across->weight[corner % 2];
    }
    return found;
}

/* `start` is where the channels of the image's first pixel lie, or -1 if there is no such image.
 * Gives what the totals have to be multiplied by. */
static double pool_bin(const job *j, int64_t start, int channels, const bin *rows,
                       const bin *columns, double *totals) {
    double taken = 0, count = rows->count * columns->count;
    double identity = j->takes_maximum ? -INFINITY : 0;
    nb_lanes_fill(totals, NB_FLOAT64, &identity, channels);
    for (int64_t y = 0; start >= 0 && y < rows->visited; y++) {
        taps down, across;
        if (!find_taps(j, rows, y, &down))
            continue;
        for (int64_t x = 0; x < columns->visited; x++)
            if (find_taps(j, columns, x, &across)) {
                corners at = corners_of(j, start, &down, &across);
                take_sample(j, &at, channels, totals);
                taken++;
            }
    }
    bool is_nan = isnan(rows->length) || isnan(columns->length);
    if (is_nan || taken == 0) {
        nb_lanes_fill(totals, NB_FLOAT64, &(double){is_nan ? NAN : 0}, channels);
        return 1;
    }
    for (int c = 0; j->takes_maximum && taken < count && c < channels; c++)
        totals[c] = totals[c] < 0 ? 0 : totals[c];
    return j->takes_maximum ? 1 : 1 / count;
}

/* Neighbouring bins go together, since each channel of the result has them side by side. */
static void pool_bins(const job *j, int64_t box, int64_t first_bin, int64_t first_channel) {
    const int64_t *d = j->shape.d, *image = j->image.d, item = j->items[box], area = d[2] * d[3];
    int64_t start =
        item >= 0 && item < image[0] ? item * image[2] * image[3] * d[1] + first_channel : -1;
    int channels = (int)nb_smaller(d[1] - first_channel, CHANNELS_AT_ONCE);
    int bins = (int)nb_smaller(area - first_bin, BINS_AT_ONCE);
    double totals[BINS_AT_ONCE][CHANNELS_AT_ONCE], factors[BINS_AT_ONCE];
    for (int i = 0; i < bins; i++) {
        bin rows = bin_at(j, box, 2, (first_bin + i) / d[3]);
        bin columns = bin_at(j, box, 3, (first_bin + i) % d[3]);
        factors[i] = pool_bin(j, start, channels, &rows, &columns, totals[i]);
    }
    int64_t at = (box * d[1] + first_channel) * area + first_bin;
    for (int c = 0; c < channels; c++, at += area) {
        for (int i = 0; j->is_single && i < bins; i++)
            ((float *)j->result)[at + i] = (float)(totals[i][c] * factors[i]);
        for (int i = 0; !j->is_single && i < bins; i++)
            ((double *)j->result)[at + i] = totals[i][c] * factors[i];
    }
}

void nb_cpu_roi_align(nb_value node, nb_dims shape, nb_dims image, void *result,
                      void *const *inputs, int64_t samples, int threads) {
    job j = {shape,
             image,
             node->type == NB_FLOAT32,
             node->attributes.code == NB_MAX,
             inputs[0],
             inputs[1],
             inputs[2],
             result,
             samples};
    int64_t parts = nb_divide_up(shape.d[2] * shape.d[3], BINS_AT_ONCE), items = shape.d[0] * parts;
    /* If there are boxes enough, no two threads write into one. */
#pragma omp parallel for schedule(dynamic, shape.d[0] >= 4 * (int64_t)threads ? parts : 1)         \
    num_threads(threads) if (threads > 1)
    for (int64_t i = 0; i < items; i++)
        for (int64_t channel = 0; channel < shape.d[1]; channel += CHANNELS_AT_ONCE)
            pool_bins(&j, i / parts, i % parts * BINS_AT_ONCE, channel);
}
