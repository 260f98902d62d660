#include "fixtures.h"
#include "support/random.h"
#include <math.h>

static void release_fixture(void *object) {
    fixture *f = object;
    nb_builder_destroy(f->builder);
    nb_network_destroy(f->network);
}

static void release_engine(void *engine) {
    nb_engine_destroy(engine);
}

static void release_json(void *json) {
    cJSON_Delete(json);
}

static nb_status give_sample(void *user, int64_t sample, const char *input, nb_array *array) {
    (void)input;
    *array = ((const fixture *)user)->samples[sample];
    return NB_OK;
}

fixture *begin_empty(void) {
    fixture *f = test_memory(sizeof *f);
    test_defer(release_fixture, f);
    assert_ok(nb_network_create(&f->network));
    assert_ok(nb_builder_create(&f->builder));
    assert_ok(nb_builder_set_target(f->builder, NB_TARGET_CPU));
    assert_ok(nb_builder_set_threads(f->builder, 1));
    return f;
}

fixture *begin(nb_dims shape) {
    fixture *f = begin_empty();
    f->x = nb_network_add_input(f->network, "x", NB_FLOAT32, shape);
    for (int i = 0; i < SAMPLE_COUNT; i++)
        f->samples[i] = random_floats(f, shape, 1);
    assert_ok(nb_builder_set_sample_callback(f->builder, give_sample, f, SAMPLE_COUNT));
    return f;
}

nb_array random_floats(fixture *f, nb_dims shape, double size) {
    int64_t count = nb_dims_volume(shape);
    float *values = test_memory((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)random_real(&f->seed, -size, size);
    return (nb_array){.type = NB_FLOAT32, .shape = shape, .data = values};
}

nb_tensor *random_weights(fixture *f, nb_dims shape, double size) {
    return nb_network_add_constant(f->network, NB_FLOAT32, shape,
                                   random_floats(f, shape, size).data);
}

static nb_tensor *named(nb_tensor *y, const char *name) {
    assert_ok(nb_layer_set_name(nb_tensor_layer(y), name));
    return y;
}

nb_tensor *multiplied(fixture *f, const char *name, nb_tensor *x, int64_t columns, double gain) {
    nb_dims shape = nb_tensor_shape(x);
    int64_t depth = shape.d[shape.rank - 1];
    nb_tensor *w = random_weights(f, NB_DIMS(depth, columns), gain * sqrt(3.0 / (double)depth));
    return named(nb_network_add_matrix_multiply(f->network, x, w, NULL), name);
}

nb_tensor *convolved(fixture *f, const char *name, nb_tensor *x, int64_t maps, int64_t groups) {
    int64_t channels = nb_tensor_shape(x).d[1] / groups;
    nb_tensor *w = random_weights(f, NB_DIMS(maps, channels, 3, 3), sqrt(0.5 / (double)channels));
    nb_convolution_options options = {.padding = NB_DIMS(1, 1), .groups = groups};
    return named(nb_network_add_convolution_nd(f->network, x, w,
                                               random_weights(f, NB_DIMS(maps), 0.1), &options),
                 name);
}

nb_tensor *rectified(fixture *f, nb_tensor *x) {
    return nb_network_add_activation(f->network, x, NB_ACTIVATION_RELU, NULL);
}

nb_tensor *combined(fixture *f, nb_tensor *a, nb_tensor *b, nb_elementwise_operation operation) {
    return nb_network_add_elementwise(f->network, a, b, operation);
}

void end_with(fixture *f, nb_tensor *y) {
    assert_ok(nb_network_mark_output(f->network, y, "y"));
}

nb_engine *built(fixture *f) {
    nb_engine *engine = NULL;
    assert_ok(nb_builder_build(f->builder, f->network, &engine));
    test_defer(release_engine, engine);
    return engine;
}

nb_status try_to_build(fixture *f) {
    nb_engine *engine = NULL;
    nb_status status = nb_builder_build(f->builder, f->network, &engine);
    assert_true((status == NB_OK) == (engine != NULL));
    test_defer(release_engine, engine);
    return status;
}

nb_engine *built_exactly(const fixture *f) {
    fixture exact = {.network = f->network, .builder = begin_empty()->builder};
    assert_ok(nb_builder_set_precision(exact.builder, NB_PRECISION_FP32));
    return built(&exact);
}

nb_array run_on(nb_engine *engine, const nb_array *input) {
    nb_io_info in, out;
    nb_context *context = NULL;
    assert_ok(nb_engine_get_io_info(engine, 0, &in));
    assert_ok(nb_engine_get_io_info(engine, 1, &out));
    nb_array result = {.type = NB_FLOAT32, .shape = out.shape};
    result.data = test_memory(nb_array_size(&result));
    assert_ok(nb_context_create(engine, NULL, &context));
    assert_ok(nb_context_set_tensor_address(context, in.name, input->data));
    assert_ok(nb_context_set_tensor_address(context, out.name, result.data));
    assert_ok(nb_context_execute_host(context));
    nb_context_destroy(context);
    return result;
}

double distance(const nb_array *actual, const nb_array *expected) {
    double error = 0, size = 0;
    for (int64_t i = 0; i < nb_dims_volume(expected->shape); i++) {
        error += pow(nb_array_get(actual, i) - nb_array_get(expected, i), 2);
        size += pow(nb_array_get(expected, i), 2);
    }
    return isnan(error) ? INFINITY : sqrt(error / size);
}

double worst_distance(const fixture *f, nb_engine *engine) {
    nb_engine *exact = built_exactly(f);
    double worst = 0;
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        nb_array actual = run_on(engine, &f->samples[i]), expected = run_on(exact, &f->samples[i]);
        worst = fmax(worst, distance(&actual, &expected));
    }
    return worst;
}

const cJSON *parsed(char *text) {
    cJSON *json = cJSON_Parse(text);
    nb_free(text);
    require(json);
    test_defer(release_json, json);
    return json;
}

const cJSON *latest_report(const fixture *f) {
    char *text = NULL;
    assert_ok(nb_builder_describe_accuracy(f->builder, &text));
    return parsed(text);
}

const char *text_in(const cJSON *object, const char *name) {
    const char *text = member(object, name)->valuestring;
    require(text);
    return text;
}

int main(void) {
    return test_search() + test_samples() + test_calibration() + test_budget();
}
