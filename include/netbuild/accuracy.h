/* Low precision with evidence: samples, calibration and the error budget. Include netbuild.h.
 *
 * A builder that has samples measures each engine that it builds against the same network in strict
 * float32. An output's error is |output - reference| / |reference| in the L2 norm, on the sample
 * where that is largest. If a CUDA engine is built with no GPU, the CPU calibrates and measures. */
#ifndef NETBUILD_ACCURACY_H
#define NETBUILD_ACCURACY_H

#include "arrays.h"

/* ---- Samples ----
 *
 * A sample is a value for each input, at shapes that one of the profiles takes. Values are
 * converted to the type and layout of the input's buffer, as by nb_array_convert. A build refuses a
 * sample that lacks an input, has a wrong shape or holds a NaN. Either call below replaces the
 * builder's samples, and NULL removes them. */

/* Fills in `array`, which is zeroed, over the caller's own memory. That is copied before the next
 * call. A build asks for each sample several times, on the building thread, and has to get the same
 * values each time. Any status but NB_OK fails the build with it. */
typedef nb_status (*nb_sample_callback)(void *user, int64_t sample, const char *input,
                                        nb_array *array);

/* The samples are numbered from 0 to below `count`. */
NB_API nb_status nb_builder_set_sample_callback(nb_builder *builder, nb_sample_callback callback,
                                                void *user, int64_t count);

typedef struct nb_sample_folder_options {
    /* The inputs in the order that input_K counts them; default: the network's. Files of one that
     * the network lacks, as it lacks a frozen one, are ignored. */
    const char *const *input_names;
    size_t input_count;
    /* Axis 0 of each input is the batch. Samples whose batch no profile takes are then joined and
     * cut into that of the first profile's `opt`; the last is filled up with earlier rows. */
    bool makes_batches;
    uint64_t reserved[7];
} nb_sample_folder_options;

/* The .npy and .pb files in `folder` and in the folders directly in it, except for output_*. For a
 * network of one input, each is a sample. For more, a sample is a folder of NAME.npy or input_K.pb,
 * or the files NAME_X.npy, X_NAME.npy or NAME/X.npy that share an X. They are read during a build.
 */
NB_API nb_status nb_builder_set_sample_folder(nb_builder *builder, const char *folder,
                                              const nb_sample_folder_options *options);

/* ---- Calibration ---- */

/* How the range of a tensor's quantized values is chosen. Values beyond it saturate. */
typedef enum nb_calibration {
    NB_CALIBRATION_DEFAULT = 0,    /* MSE for INT8, MIN_MAX for FP8 */
    NB_CALIBRATION_MIN_MAX = 1,    /* it holds every value of the samples */
    NB_CALIBRATION_PERCENTILE = 2, /* it holds `percentile` percent of them */
    NB_CALIBRATION_ENTROPY = 3,    /* their histogram loses the least information */
    NB_CALIBRATION_MSE = 4         /* rounding and saturation give the least squared error */
} nb_calibration;

typedef struct nb_calibration_options {
    nb_calibration method;
    bool no_bias_correction; /* do not move each channel's mean error into its bias */
    double percentile;       /* above 0, and at most 100; default: 99.99 */
    uint64_t reserved[16];
} nb_calibration_options;

/* Quantizes convolutions and matmuls to NB_INT8 or NB_FLOAT8_E4M3FN; NB_TYPE_NONE, the default,
 * quantizes none. Pinned layers keep their pins, and the rest have the builder's precision. A build
 * then needs samples or a calibration cache, unless the network has quantize or dequantize layers
 * of its own: such a network is built as it is. */
NB_API nb_status nb_builder_set_quantization(nb_builder *builder, nb_type type,
                                             const nb_calibration_options *options);

/* The scales of the latest build, as JSON; release the text with nb_free. These fail if that build
 * had none. */
NB_API nb_status nb_builder_save_calibration_cache(const nb_builder *builder, const char *path);
NB_API nb_status nb_builder_serialize_calibration_cache(const nb_builder *builder, char **text);

/* Later builds take these scales and do not calibrate, whatever their shapes and target. A damaged
 * cache fails here, with NB_ERROR_INVALID_FILE. One of another model, type or method fails the
 * build. A NULL `text` removes the cache. */
NB_API nb_status nb_builder_load_calibration_cache(nb_builder *builder, const char *path);
NB_API nb_status nb_builder_set_calibration_cache(nb_builder *builder, const char *text,
                                                  size_t size);

/* ---- The error budget ---- */

/* A build widens as few layers as it needs to keep each output's error within `max_error`: a
 * quantized layer to the builder's precision, and any layer to FP32. It never changes a pin. If the
 * budget cannot be met, it fails with NB_ERROR_UNSUPPORTED and says what came closest. It needs
 * samples. 0, the default, is no budget. */
NB_API nb_status nb_builder_set_max_error(nb_builder *builder, double max_error);

/* What the latest build quantized, measured and widened, as JSON; also if it missed its budget. An
 * engine's description has the same under "accuracy". Fails if that build had neither samples nor
 * scales. Release the text with nb_free. */
NB_API nb_status nb_builder_describe_accuracy(const nb_builder *builder, char **json);

#endif
