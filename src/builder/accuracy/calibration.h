/* Quantizing a float graph: where, with which scales, and the file that keeps those. */
#ifndef NB_BUILDER_ACCURACY_CALIBRATION_H
#define NB_BUILDER_ACCURACY_CALIBRATION_H

#include "builder/accuracy/samples.h"

/* A convolution or matmul that is worth quantizing. */
typedef struct nb_quantization_candidate {
    nb_value call;
    nb_value biased;   /* the addition of its bias, or else the call */
    nb_value sum;      /* of `biased` and a residual, for a convolution; or NULL */
    nb_value residual; /* that sum's other input */
} nb_quantization_candidate;

typedef NB_VECTOR(nb_quantization_candidate) nb_quantization_candidates;

/* A scale of 0 leaves the tensor in floats. */
typedef struct nb_scale {
    float scale, zero_point;
} nb_scale;

typedef struct nb_candidate_scales {
    nb_scale input, residual;
    float *correction; /* to add to each channel; may be NULL */
} nb_candidate_scales;

typedef struct nb_scales {
    nb_type type;
    nb_calibration_options options; /* with no default left open */
    size_t sample_count;
    uint64_t model;
    const nb_graph *graph;
    nb_quantization_candidates
        candidates; /* of `graph`; each copy of it has the same ones in the same order */
    nb_candidate_scales *of_candidate;
    nb_bump bump;
} nb_scales;

/* ---- sites.c ---- */

/* They do not depend on pins. */
nb_status nb_find_quantization_candidates(const nb_graph *graph,
                                          nb_quantization_candidates *candidates);

/* Whether a site has a scale and no pin. */
bool nb_candidate_is_quantized(const nb_quantization_candidate *candidate,
                               const nb_candidate_scales *scales);

int nb_channel_axis(nb_value call);
size_t nb_channel_count(const nb_graph *graph, nb_value call);

/* The name of a node's first layer. */
const char *nb_first_layer_name(const nb_graph *graph, nb_value node);

/* ---- insertion.c ---- */

/* A call's input or weights, quantized and dequantized. Constants have to be folded afterwards. */
nb_value nb_rounded_tensor(nb_graph *graph, nb_value x, nb_scale scale, nb_type type);
nb_value nb_rounded_weights(nb_graph *graph, nb_value call, nb_type type);

/* Quantizes the sites of a copy of the scales' graph, but for those that are `left_wide`. */
nb_status nb_insert_qdq(nb_graph *graph, const nb_scales *scales, const bool *left_wide);

/* ---- calibration.c ---- */

/* With no scales yet. The caller releases them after a failure too. */
nb_status nb_scales_init(nb_scales *scales, const nb_graph *graph, nb_type type,
                         const nb_calibration_options *options);
void nb_scales_release(nb_scales *scales);

nb_status nb_calibrate(nb_samples *samples, nb_scales *scales);

/* ---- calibration_cache.c ---- */

/* "int8" or "fp8". */
const char *nb_quantized_type_name(nb_type type);

/* NULL for a number that is no method. */
const char *nb_calibration_name(nb_calibration method);

/* Tells networks apart by their weights, whatever their shapes, pins and formats. */
nb_status nb_weights_fingerprint(const nb_graph *graph, uint64_t *sum);

/* Takes the scales from the given cache, or refuses it. */
nb_status nb_scales_read(nb_scales *scales, const nb_accuracy *accuracy);
nb_status nb_scales_write(const nb_scales *scales, char **text);

/* Adds the type, the method and the number of samples to an object. */
void nb_scales_describe(const nb_scales *scales, nb_json *json, cJSON *object);

#endif
