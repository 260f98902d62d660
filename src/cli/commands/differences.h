/* Pairing the tensors that two runs store, and measuring how far they differ. */
#ifndef CLI_DIFFERENCES_H
#define CLI_DIFFERENCES_H

#include "cli/output/report.h"

/* Sums over one tensor, or over all its iterations. Empty when zeroed. */
typedef struct cli_difference {
    double squared_error, squared_reference, largest_error;
    int64_t not_finite; /* elements that differ, and are NaN or infinite on either side */
    bool shapes_differ;
} cli_difference;

void cli_add_difference(const nb_array *tested, const nb_array *reference, cli_difference *sums);

/* The L2 norm of the error over that of the reference; infinite where no number can say it. */
double cli_relative_error(const cli_difference *sums);

/* A tensor that the reference stored. The rest is filled in if the tested run stores it too. */
typedef struct cli_pair {
    const char *key;
    int32_t reference_step;
    struct cli_kept *first, *last, *unmet; /* the reference's values, one for each iteration */

    int32_t step; /* -1 until it is met */
    const char *name, *operation, **layers;
    int32_t layer_count;
    nb_type type;
    nb_dims shape;
    int64_t runs;
    cli_difference difference;
    struct cli_pair *next; /* in the order of the tested run */
} cli_pair;

/* Empty when zeroed. */
typedef struct cli_pairing {
    void *tree;
    cli_pair *first, *last;
    bool has_float16, has_bfloat16;
    const char *failure;
} cli_pairing;

/* The observers of the two runs, in their order. */
bool cli_keep_reference(void *pairing, const nb_observation *tensor);
bool cli_meet_reference(void *pairing, const nb_observation *tensor);

void cli_release_pairing(cli_pairing *pairing);

#endif
