/* A thread takes some channels of one box, which share their samples' places and weights. Only the
 * samples near the image are visited, so no box costs more than one that covers it. */
#include "targets/cpu/roi_align.h"
#include <math.h>

enum { CHANNELS_AT_ONCE = 32 };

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

static void take_sample(const job *j, int64_t plane, int channels, const taps *down,
                        const taps *across, double *totals) {
    int64_t width = j->image.d[3], area = j->image.d[2] * width;
    for (int corner = 0; corner < 4; corner++) {
        int64_t at = plane * area + down->index[corner / 2] * width + across->index[corner % 2];
        double weight = down->weight[corner / 2] * across->weight[corner % 2];
        for (int c = 0; c < channels; c++) {
            double part = weight * load(j, j->pixels, at + c * area);
            totals[c] = !j->takes_maximum                 ? totals[c] + part
                        : part > totals[c] || isnan(part) ? part
                                                          : totals[c];
        }
    }
}

/* `plane` counts the images' channels, and is negative if there is no such image. */
static void pool_bin(const job *j, int64_t plane, int channels, const bin *rows, const bin *columns,
                     double *totals) {
    double taken = 0, count = rows->count * columns->count;
    for (int c = 0; c < channels; c++)
        totals[c] = j->takes_maximum ? -INFINITY : 0;
    for (int64_t y = 0; plane >= 0 && y < rows->visited; y++) {
        taps down, across;
        if (!find_taps(j, rows, y, &down))
            continue;
        for (int64_t x = 0; x < columns->visited; x++)
            if (find_taps(j, columns, x, &across)) {
                take_sample(j, plane, channels, &down, &across, totals);
                taken++;
            }
    }
    for (int c = 0; c < channels; c++)
        if (isnan(rows->length) || isnan(columns->length))
            totals[c] = NAN;
        else if (taken == 0 || (j->takes_maximum && taken < count && totals[c] < 0))
            totals[c] = 0;
        else if (!j->takes_maximum)
            totals[c] /= count;
}

static void pool_box(const job *j, int64_t box, int64_t first_channel) {
    const int64_t *d = j->shape.d, item = j->items[box];
    int64_t plane = item >= 0 && item < j->image.d[0] ? item * d[1] + first_channel : -1;
    int channels = (int)nb_smaller(d[1] - first_channel, CHANNELS_AT_ONCE);
    for (int64_t row = 0; row < d[2]; row++) {
        bin rows = bin_at(j, box, 2, row);
        for (int64_t column = 0; column < d[3]; column++) {
            bin columns = bin_at(j, box, 3, column);
            double totals[CHANNELS_AT_ONCE];
            pool_bin(j, plane, channels, &rows, &columns, totals);
            for (int c = 0; c < channels; c++) {
                int64_t at = ((box * d[1] + first_channel + c) * d[2] + row) * d[3] + column;
                if (j->is_single)
                    ((float *)j->result)[at] = (float)totals[c];
                else
                    ((double *)j->result)[at] = totals[c];
            }
        }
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
    int64_t parts = nb_divide_up(shape.d[1], CHANNELS_AT_ONCE);
#pragma omp parallel for schedule(static, 1) num_threads(threads) if (threads > 1)
    for (int64_t i = 0; i < shape.d[0] * parts; i++)
        pool_box(&j, i / parts, i % parts * CHANNELS_AT_ONCE);
}
