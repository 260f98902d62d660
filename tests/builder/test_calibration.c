/* Which function a calibrated engine computes, where its Q/DQ pairs lie, and its cache. */
#include "builder/accuracy/histogram.h"
#include "fixtures.h"
#include "ir/graph/quantize.h"
#include <math.h>

enum { ROWS = 64, DEPTH = 32, COLUMNS = 16 };

static void quantize_to(fixture *f, nb_type type, nb_calibration method, bool corrects) {
    nb_calibration_options options = {.method = method, .no_bias_correction = !corrects};
    assert_ok(nb_builder_set_quantization(f->builder, type, &options));
}

static const cJSON *cache_of(const fixture *f) {
    char *text = NULL;
    assert_ok(nb_builder_serialize_calibration_cache(f->builder, &text));
    return parsed(text);
}

/* ---- Values ---- */

static double nearest_e4m3(double value) {
    double step = ldexp(1, (int)fmax(logb(value), -6) - 3);
    return nearbyint(value / step) * step;
}

static double largest_of(const float *values, int count, int stride) {
    double largest = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, fabsf(values[(ptrdiff_t)i * stride]));
    return largest;
}

/* relu(x) w, whose columns differ much in size, against the definition in plain loops. */
static void check_matmul(nb_type type) {
    fixture *f = begin(NB_DIMS(ROWS, DEPTH));
    float *w = random_floats(f, NB_DIMS(DEPTH, COLUMNS), 1).data, *x = f->samples[0].data;
    for (int i = 0; i < DEPTH * COLUMNS; i++)
        w[i] *= (float)(1 + i % COLUMNS);
    nb_tensor *weights =
        nb_network_add_constant(f->network, NB_FLOAT32, NB_DIMS(DEPTH, COLUMNS), w);
    end_with(f, nb_network_add_matrix_multiply(f->network, rectified(f, f->x), weights, NULL));
    ((float *)f->samples[2].data)[5] = 1.5F;
    quantize_to(f, type, NB_CALIBRATION_MIN_MAX, false);
    nb_array actual = run_on(built(f), &f->samples[0]);

    nb_array expected = random_floats(f, actual.shape, 0);
    double (*nearest)(double) = type == NB_INT8 ? nearbyint : nearest_e4m3;
    double step = type == NB_INT8 ? 1.5 / 255 : 1.5 / 224;
    for (int column = 0; column < COLUMNS; column++) {
        double scale = type == NB_INT8 ? largest_of(w + column, DEPTH, COLUMNS) / 127
                                       : largest_of(w, DEPTH * COLUMNS, 1) / 448;
        for (int i = 0; i < ROWS * DEPTH; i++)
            ((float *)expected.data)[i / DEPTH * COLUMNS + column] +=
                (float)(nearest(fmaxf(x[i], 0) / step) * step *
                        nearest(w[i % DEPTH * COLUMNS + column] / scale) * scale);
    }
    assert_true(distance(&actual, &expected) < 1e-5);
    const cJSON *input = member(member(cache_of(f), "layers")->child, "input");
    assert_int_equal((int)number_in(input, "zero_point"), type == NB_INT8 ? -128 : 0);
}

static void a_matmul_computes_what_its_scales_say(void **state) {
    (void)state;
    check_matmul(NB_INT8);
    check_matmul(NB_FLOAT8_E4M3FN);
}

static double range_by(const nb_histogram *histogram, nb_calibration method, double percentile) {
    nb_calibration_options options = {.method = method, .percentile = percentile};
    return 255.0 * nb_histogram_scale(histogram, NB_INT8, &options).scale;
}

/* An exponential distribution, whose 99th percentile is ln 100, and later one far outlier. */
static void each_method_picks_its_range(void **state) {
    (void)state;
    enum { COUNT = 400000 };
    nb_histogram *histogram = test_memory(sizeof *histogram);
    float *values = test_memory(COUNT * sizeof *values);
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)-log((i + 0.5) / COUNT);
    nb_histogram_add(histogram, values, COUNT);
    nb_histogram_add(histogram, &(float){60}, 1);
    assert_float_equal(range_by(histogram, NB_CALIBRATION_MIN_MAX, 0), 60, 1e-4);
    assert_float_equal(range_by(histogram, NB_CALIBRATION_PERCENTILE, 100), 60, 1e-4);
    assert_float_equal(range_by(histogram, NB_CALIBRATION_PERCENTILE, 99), log(100), 0.02);
    assert_float_equal(range_by(histogram, NB_CALIBRATION_ENTROPY, 0), 11, 4);
    /* The least of COUNT (t / 255)^2 / 12 + (60 - t)^2. */
    assert_float_equal(range_by(histogram, NB_CALIBRATION_MSE, 0),
                       60 / (1 + COUNT / (12.0 * 255 * 255)), 2);
    nb_histogram_add(histogram, &(float){-INFINITY}, 1);
    assert_true(range_by(histogram, NB_CALIBRATION_MIN_MAX, 0) == 0);
}

/* Inputs with a large mean turn the weights' rounding into a bias. */
static void bias_correction_removes_the_mean_error(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(ROWS, DEPTH));
    nb_tensor *x = combined(f, f->x, random_weights(f, NB_DIMS(1, DEPTH), 4), NB_ELEMENTWISE_ADD);
    end_with(f, multiplied(f, "dense", x, COLUMNS, 1));
    quantize_to(f, NB_INT8, NB_CALIBRATION_MIN_MAX, false);
    double plain = worst_distance(f, built(f));
    quantize_to(f, NB_INT8, NB_CALIBRATION_MIN_MAX, true);
    assert_true(worst_distance(f, built(f)) < 0.85 * plain);
}

static void a_row_that_saturates_does_not_become_a_bias(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(ROWS, DEPTH));
    end_with(f, multiplied(f, "dense", f->x, COLUMNS, 1));
    for (int i = 0; i < SAMPLE_COUNT; i++)
        ((float *)f->samples[i].data)[0] = 100;
    nb_calibration_options options = {.method = NB_CALIBRATION_PERCENTILE, .percentile = 99.9};
    assert_ok(nb_builder_set_quantization(f->builder, NB_INT8, &options));
    nb_array ordinary = random_floats(f, f->samples[0].shape, 1);
    nb_array actual = run_on(built(f), &ordinary), expected = run_on(built_exactly(f), &ordinary);
    assert_true(distance(&actual, &expected) < 0.01);
}

/* ---- Places ---- */

/* A stem, a pool, a block with a shortcut convolution and one without, and a depthwise layer. */
static fixture *resnet(uint64_t seed) {
    fixture *f = begin(NB_DIMS(1, 3, 8, 8));
    f->seed = seed;
    nb_tensor *x = rectified(f, convolved(f, "stem", f->x, 8, 1));
    x = nb_network_add_pooling_nd(f->network, x, NB_POOLING_MAX, NB_DIMS(2, 2),
                                  &(nb_pooling_options){.stride = NB_DIMS(2, 2)});
    nb_tensor *y = convolved(f, "b", rectified(f, convolved(f, "a", x, 16, 1)), 16, 1);
    x = rectified(f, combined(f, y, convolved(f, "shortcut", x, 16, 1), NB_ELEMENTWISE_ADD));
    y = convolved(f, "d", rectified(f, convolved(f, "c", x, 16, 1)), 16, 1);
    x = rectified(f, combined(f, x, y, NB_ELEMENTWISE_ADD));
    end_with(f, convolved(f, "depthwise", x, 16, 16));
    quantize_to(f, NB_INT8, NB_CALIBRATION_DEFAULT, true);
    return f;
}

/* The first letter of the name of each call whose operands are both dequantized. */
static const char *quantized_calls(const nb_engine *engine) {
    const nb_graph *graph = engine->graph;
    char *letters = test_memory(graph->nodes.count), *end = letters;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        int coded = 0;
        for (int k = 0; nb_node_is_library(node) && k < 2; k++) {
            nb_value x = node->inputs[k];
            while (x->primitive == NB_REINDEX || nb_node_is_map(x, NB_CAST))
                x = x->inputs[0];
            coded += nb_dequantizes_from(x) != NB_TYPE_NONE;
        }
        if (coded == 2)
            *end++ = nb_first_layer_name(graph, node)[0];
    }
    return letters;
}

static int count_quantizations(const nb_engine *engine) {
    int count = 0;
    for (size_t i = 0; i < engine->graph->nodes.count; i++)
        count += nb_quantizes_to(engine->graph->nodes.items[i]) != NB_TYPE_NONE;
    return count;
}

static void a_resnet_has_one_pair_for_each_tensor(void **state) {
    (void)state;
    fixture *f = resnet(1);
    assert_ok(nb_builder_set_precision(f->builder, NB_PRECISION_FP16));
    nb_engine *engine = built(f);
    assert_string_equal(quantized_calls(engine), "abscd");
    /* Either side of the pool, and the results of a, the shortcut, the first block and c. */
    assert_int_equal(count_quantizations(engine), 6);
    for (size_t i = 0; i < engine->graph->nodes.count; i++) {
        nb_value node = engine->graph->nodes.items[i];
        if (nb_dequantizes_from(node) && !node->constant)
            assert_false(nb_node_is_library(node->inputs[0]->inputs[0]));
        if (nb_node_is_map(node, NB_ADD) && !node->inputs[1]->constant)
            assert_true(!nb_dequantizes_from(node->inputs[0]) !=
                        !nb_dequantizes_from(node->inputs[1]));
    }
    double error = worst_distance(f, engine);
    assert_true(error > 2e-3 && error < 0.03);
    assert_float_equal(number_in(latest_report(f), "error"), error, 1e-6);
    assert_int_equal(number_in(member(latest_report(f), "calibration"), "quantized_layers"), 5);
}

static void pinned_layers_are_not_quantized(void **state) {
    (void)state;
    fixture *f = resnet(1);
    assert_ok(nb_network_set_layer_precision(f->network, "b", NB_PRECISION_FP32));
    assert_ok(nb_network_set_layer_precision(f->network, "c", NB_PRECISION_FP16));
    assert_string_equal(quantized_calls(built(f)), "asd");
}

static void a_transformer_keeps_its_attention_and_its_stream_in_floats(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(2, 8, DEPTH));
    nb_tensor *q = multiplied(f, "q", f->x, DEPTH, 1), *k = multiplied(f, "k", f->x, DEPTH, 1);
    nb_tensor *scores = nb_network_add_matrix_multiply(
        f->network, q, k, &(nb_matrix_multiply_options){.transpose_b = true});
    nb_tensor *mixed =
        nb_network_add_matrix_multiply(f->network, nb_network_add_softmax(f->network, scores, -1),
                                       multiplied(f, "v", f->x, DEPTH, 1), NULL);
    nb_tensor *stream =
        combined(f, multiplied(f, "out", mixed, DEPTH, 1), f->x, NB_ELEMENTWISE_ADD);
    end_with(f, multiplied(f, "tiny", stream, 2, 1));
    quantize_to(f, NB_FLOAT8_E4M3FN, NB_CALIBRATION_DEFAULT, true);
    nb_engine *engine = built(f);
    assert_string_equal(quantized_calls(engine), "qo"); /* q, k and v are one matmul */
    assert_int_equal(count_quantizations(engine), 2);
    assert_true(worst_distance(f, engine) < 0.15);
}

static void a_network_of_float16_is_calibrated_too(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(ROWS, DEPTH));
    nb_network *n = f->network;
    nb_tensor *w =
        nb_network_add_cast(n, random_weights(f, NB_DIMS(DEPTH, COLUMNS), 1), NB_FLOAT16);
    nb_tensor *y =
        nb_network_add_matrix_multiply(n, nb_network_add_cast(n, f->x, NB_FLOAT16), w, NULL);
    end_with(f, nb_network_add_cast(n, y, NB_FLOAT32));
    quantize_to(f, NB_INT8, NB_CALIBRATION_DEFAULT, true);
    nb_engine *engine = built(f);
    assert_string_equal(quantized_calls(engine), "m");
    assert_true(worst_distance(f, engine) < 0.01);
}

static void weights_of_4_bits_are_calibrated_as_floats(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(ROWS, DEPTH));
    nb_network *n = f->network;
    nb_tensor *scale = nb_network_add_scalar(n, NB_FLOAT32, 0.125);
    nb_tensor *codes =
        nb_network_add_quantize(n, random_weights(f, NB_DIMS(DEPTH, COLUMNS), 1), scale, NULL,
                                &(nb_quantization_options){.type = NB_INT4});
    end_with(f, nb_network_add_matrix_multiply(
                    n, f->x, nb_network_add_dequantize(n, codes, scale, NULL, NULL), NULL));
    assert_int_equal(count_steps(built(f), "4-bit"), 1);
    quantize_to(f, NB_INT8, NB_CALIBRATION_DEFAULT, true);
    nb_engine *engine = built(f);
    assert_string_equal(quantized_calls(engine), "m");
    assert_true(worst_distance(f, engine) < 0.01);
}

static void scales_come_from_samples_or_from_the_network(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(ROWS, DEPTH));
    end_with(f, multiplied(f, "dense", f->x, COLUMNS, 1));
    assert_fails(nb_builder_set_quantization(f->builder, NB_INT4, NULL), NB_ERROR_UNSUPPORTED,
                 "int4");
    quantize_to(f, NB_INT8, NB_CALIBRATION_DEFAULT, true);
    assert_ok(nb_builder_set_refittable(f->builder, true));
    assert_fails(try_to_build(f), NB_ERROR_UNSUPPORTED, "refittable");
    assert_ok(nb_builder_set_refittable(f->builder, false));
    assert_ok(nb_builder_set_sample_callback(f->builder, NULL, NULL, 0));
    assert_fails(try_to_build(f), NB_ERROR_INVALID_ARGUMENT, "give samples (nb_builder_set");

    nb_tensor *scale = nb_network_add_constant(f->network, NB_FLOAT32, NB_SCALAR, &(float){0.01F});
    nb_tensor *codes = nb_network_add_quantize(f->network, f->x, scale, NULL, NULL);
    assert_ok(nb_network_mark_output(f->network, codes, "codes"));
    assert_string_equal(quantized_calls(built(f)), "");
}

/* ---- The cache ---- */

static nb_status use_cache(fixture *f, const cJSON *cache) {
    char *text = cJSON_PrintUnformatted(cache);
    nb_status status = nb_builder_set_calibration_cache(f->builder, text, strlen(text));
    cJSON_free(text);
    return status;
}

static void a_cache_gives_the_same_engine_and_suits_no_other(void **state) {
    (void)state;
    fixture *first = resnet(1), *again = resnet(1), *other = resnet(2);
    nb_array expected = run_on(built(first), &first->samples[0]);
    const cJSON *cache = cache_of(first);
    assert_ok(nb_builder_set_sample_callback(again->builder, NULL, NULL, 0));
    assert_ok(use_cache(again, cache));
    nb_array actual = run_on(built(again), &first->samples[0]);
    assert_memory_equal(actual.data, expected.data, nb_array_size(&expected));
    assert_true(cJSON_Compare(cache_of(again), cache, true));

    quantize_to(again, NB_INT8, NB_CALIBRATION_ENTROPY, true);
    assert_fails(try_to_build(again), NB_ERROR_INVALID_ARGUMENT, "made by the mse method");
    quantize_to(again, NB_FLOAT8_E4M3FN, NB_CALIBRATION_DEFAULT, true);
    assert_fails(try_to_build(again), NB_ERROR_INVALID_ARGUMENT, "for int8, not for fp8");
    assert_ok(use_cache(other, cache));
    assert_fails(try_to_build(other), NB_ERROR_INVALID_ARGUMENT, "is for another model");

    cJSON *layer = member(cache, "layers")->child;
    cJSON_DeleteItemFromObject(layer, "input");
    assert_ok(use_cache(first, cache));
    assert_string_equal(quantized_calls(built(first)), "bscd");
    cJSON_SetValuestring((cJSON *)member(layer, "name"), "z");
    assert_ok(use_cache(first, cache));
    assert_fails(try_to_build(first), NB_ERROR_INVALID_ARGUMENT, "no layer \"a\" of 16 channels");
}

static void a_damaged_cache_is_refused(void **state) {
    (void)state;
#define HEAD "{\"netbuild_calibration_cache\":1,\"type\":\"int8\",\"method\":\"mse\",\"samples\":1,"
#define LAYER HEAD "\"layers\":[{\"name\":\"a\",\"channels\":2,"
    static const char *const texts[] = {
        "",
        HEAD,
        HEAD "\"layers\":3}",
        HEAD "\"layers\":[[]]}",
        LAYER "\"input\":{\"scale\":-1,\"zero_point\":0}}]}",
        LAYER "\"input\":{\"scale\":1,\"zero_point\":128}}]}",
        LAYER "\"residual\":{\"scale\":1e99,\"zero_point\":0}}]}",
        LAYER "\"bias_correction\":[1,2,3]}]}",
        LAYER "\"bias_correction\":[1,null]}]}",
    };
    static const char whole[] = LAYER "\"bias_correction\":[1,2]}]}";
    static const char later[] = "{\"netbuild_calibration_cache\":2}";
    nb_builder *builder = begin_empty()->builder;
    assert_ok(nb_builder_set_calibration_cache(builder, whole, strlen(whole)));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_fails(nb_builder_set_calibration_cache(builder, texts[i], strlen(texts[i])),
                     NB_ERROR_INVALID_FILE, "damaged");
    assert_fails(nb_builder_set_calibration_cache(builder, later, strlen(later)),
                 NB_ERROR_UNSUPPORTED, "format 2");
}

int test_calibration(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_matmul_computes_what_its_scales_say),
        TEST(each_method_picks_its_range),
        TEST(bias_correction_removes_the_mean_error),
        TEST(a_row_that_saturates_does_not_become_a_bias),
        TEST(a_resnet_has_one_pair_for_each_tensor),
        TEST(pinned_layers_are_not_quantized),
        TEST(a_transformer_keeps_its_attention_and_its_stream_in_floats),
        TEST(a_network_of_float16_is_calibrated_too),
        TEST(weights_of_4_bits_are_calibrated_as_floats),
        TEST(scales_come_from_samples_or_from_the_network),
        TEST(a_cache_gives_the_same_engine_and_suits_no_other),
        TEST(a_damaged_cache_is_refused),
    };
    return cmocka_run_group_tests_name("calibration", tests, NULL, NULL);
}
