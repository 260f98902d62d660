/* The values that a tensor takes on the samples, and the scale that each method makes of them. */
#ifndef NB_BUILDER_ACCURACY_HISTOGRAM_H
#define NB_BUILDER_ACCURACY_HISTOGRAM_H

#include "builder/accuracy/calibration.h"

enum { NB_HISTOGRAM_BINS = 4096 };

/* Empty when zeroed. The bins' width doubles as need be, so the order of the values is no matter.
 */
typedef struct nb_histogram {
    float low, high;                  /* the extremes, or 0 if that lies beyond them */
    bool is_unbound;                  /* a value was not finite, or stands for an infinity */
    double limit;                     /* a power of two above every magnitude; 0 while all are 0 */
    uint64_t zeros;                   /* which any scale holds exactly, and the bins leave out */
    uint64_t bins[NB_HISTOGRAM_BINS]; /* of magnitudes from 0 to `limit` */
} nb_histogram;

void nb_histogram_add(nb_histogram *histogram, const float *values, size_t count);

/* A scale of 0 if the values give no range. `options` leave no default open. */
nb_scale nb_histogram_scale(const nb_histogram *histogram, nb_type type,
                            const nb_calibration_options *options);

#endif
