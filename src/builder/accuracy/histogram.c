/* Each method picks how many of the lowest bins the levels cover. */
#include "builder/accuracy/histogram.h"
#include <math.h>

/* A tensor whose values are all below this would have a scale too small to multiply by another. */
#define LEAST_RANGE 0x1p-50

/* The ends that a search tries are this many bins apart. */
enum { STRIDE = 8 };

static void double_limit(nb_histogram *h) {
    for (size_t i = 0; i < NB_HISTOGRAM_BINS; i++)
        h->bins[i] = i < NB_HISTOGRAM_BINS / 2 ? h->bins[2 * i] + h->bins[2 * i + 1] : 0;
    h->limit *= 2;
}

static double peak_of(const nb_histogram *h) {
    return fmaxf(-h->low, h->high);
}

void nb_histogram_add(nb_histogram *h, const float *values, size_t count) {
    float low = h->low, high = h->high;
    size_t zeros = 0, bound = 0;
    for (size_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
        zeros += values[i] == 0;
        bound += fabsf(values[i]) < (float)-NB_ABSORBING;
    }
    h->is_unbound |= bound < count;
    if (h->is_unbound)
        return;
    h->low = low;
    h->high = high;
    h->zeros += zeros;
    if (h->limit == 0)
        h->limit = LEAST_RANGE;
    while (h->limit <= peak_of(h))
        double_limit(h);
    float to_bin = (float)(NB_HISTOGRAM_BINS / h->limit);
    for (size_t i = 0; i < count; i++)
        h->bins[(int)(fabsf(values[i]) * to_bin)]++;
    h->bins[0] -= zeros;
}

static double edge(const nb_histogram *h, size_t bins) {
    return (double)bins * h->limit / NB_HISTOGRAM_BINS;
}

/* The step between INT8 levels that cover the values up to a magnitude. */
static double step_for(const nb_histogram *h, double end) {
    return (fmin(h->high, end) + fmin(-h->low, end)) / 255;
}

static double count_in(const nb_histogram *h, size_t first, size_t end) {
    uint64_t count = 0;
    for (size_t i = first; i < end; i++)
        count += h->bins[i];
    return (double)count;
}

static size_t bins_for_percentile(const nb_histogram *h, size_t used, double percentile) {
    double spare = (count_in(h, 0, used) + (double)h->zeros) * (100 - percentile) / 100;
    while (used > 1 && (spare -= (double)h->bins[used - 1]) >= 0)
        used--;
    return used;
}

static double squared_error(const nb_histogram *h, size_t used, size_t covered) {
    double end = edge(h, covered), step = step_for(h, end), sum = 0;
    for (size_t i = 0; i < used; i++) {
        double value = edge(h, 2 * i + 1) / 2;
        double error = i >= covered       ? (value - end) * (value - end)
                       : value < step / 2 ? value * value
                                          : step * step / 12;
        sum += error * (double)h->bins[i];
    }
    return sum;
}

/* The Kullback-Leibler divergence between the covered bins, with all that saturates in the last,
 * and the same bins when each level spreads its count evenly over those of its own that have any.
 */
static double divergence(const nb_histogram *h, size_t used, size_t covered) {
    double end = edge(h, covered), beyond = count_in(h, covered, used);
    double within = count_in(h, 0, covered), sum = 0;
    size_t levels = (size_t)fmin(round(end / step_for(h, end)), (double)covered);
    for (size_t level = 0; level < levels; level++) {
        size_t first = level * covered / levels, next = (level + 1) * covered / levels, filled = 0;
        for (size_t i = first; i < next; i++)
            filled += h->bins[i] > 0 || (i == covered - 1 && beyond > 0);
        double q = fmax(count_in(h, first, next), 0.5) / within / fmax((double)filled, 1);
        for (size_t i = first; i < next; i++) {
            double p = ((double)h->bins[i] + (i == covered - 1 ? beyond : 0)) / (within + beyond);
            sum += p > 0 ? p * log(p / q) : 0;
        }
    }
    return sum;
}

static size_t bins_of_least(const nb_histogram *h, size_t used, size_t fewest,
                            double (*cost)(const nb_histogram *, size_t, size_t)) {
    size_t best = used;
    double least = cost(h, used, used);
    for (size_t covered = used; covered >= fewest + STRIDE;) {
        covered -= STRIDE;
        double found = cost(h, used, covered);
        best = found < least ? covered : best;
        least = fmin(found, least);
    }
    return best;
}

static double range_end(const nb_histogram *h, nb_type type,
                        const nb_calibration_options *options) {
    size_t used = (size_t)(peak_of(h) / edge(h, 1)) + 1, covered = used;
    if (options->method == NB_CALIBRATION_PERCENTILE)
        covered = bins_for_percentile(h, used, options->percentile);
    /* A value that repeats, as on a blank background, draws the divergence toward small ranges. */
    if (options->method == NB_CALIBRATION_ENTROPY)
        covered = bins_of_least(h, used,
                                (size_t)nb_larger((int64_t)bins_for_percentile(h, used, 99.9), 256),
                                divergence);
    /* FP8's rounding error is relative, so a smaller range does not lessen it. */
    if (options->method == NB_CALIBRATION_MSE && type == NB_INT8)
        covered = bins_of_least(h, used, STRIDE, squared_error);
    return fmin(edge(h, covered), peak_of(h));
}

nb_scale nb_histogram_scale(const nb_histogram *h, nb_type type,
                            const nb_calibration_options *options) {
    if (h->is_unbound || peak_of(h) < LEAST_RANGE)
        return (nb_scale){0};
    double end = range_end(h, type, options), below = fmin(-h->low, end),
           above = fmin(h->high, end);
    if (type != NB_INT8) /* half of its largest value: room for larger inputs costs it no digit */
        return (nb_scale){(float)(end / 224), 0};
    if (fmin(below, above) >= 0.75 * end) /* a zero point would gain too little for its cost */
        return (nb_scale){(float)(end / 127), 0};
    double step = step_for(h, end);
    return (nb_scale){(float)step, (float)(round(below / step) - 128)};
}
