/* Usage: test_out_of_memory [all] [TEST]
 * Small jobs that between them use all of the API, with their allocations failed in turn. */
#include "base/table.h"
#include "failing.h"
#include "limits/onnx_writer.h"
#include "support/scratch.h"

enum { CHANNELS = 8, WIDTH = 4, MOST_BATCH = 2 };

static float values[CHANNELS * CHANNELS * 3 * 3 + 1];

typedef struct job {
    nb_target target;
    const char *model; /* NULL for the network that `define` makes */
    nb_status (*configure)(nb_builder *builder);
    nb_network *network;
    nb_engine *engine;
} job;

static uint64_t mixed(uint64_t digest, const void *data, size_t size) {
    return nb_hash_mix(digest, nb_hash_bytes(data, size));
}

/* Takes over a text that a call has given. */
static nb_status digest_text(nb_status status, char *const *text, uint64_t *digest) {
    if (status == NB_OK) {
        *digest = mixed(*digest, *text, strlen(*text));
        nb_free(*text);
    }
    return status;
}

/* Takes over an engine that a call has given. */
static nb_status digest_engine(nb_status status, nb_engine *const *engine, uint64_t *digest) {
    void *bytes = NULL;
    size_t size = 0;
    stop_failing();
    assert_int_equal(*engine != NULL, status == NB_OK);
    if (status == NB_OK) {
        assert_ok(nb_engine_serialize(*engine, &bytes, &size));
        *digest = mixed(*digest, bytes, size);
    }
    nb_free(bytes);
    nb_engine_destroy(*engine);
    return status;
}

/* ---- Networks ---- */

static nb_status add_layers(nb_network *n) {
    nb_tensor *x =
        nb_network_add_input_with_names(n, "x", NB_FLOAT32, NB_DIMS(-1, CHANNELS, WIDTH, WIDTH),
                                        (const char *[]){"batch", NULL, NULL, NULL});
    nb_tensor *w =
        nb_network_add_constant(n, NB_FLOAT32, NB_DIMS(CHANNELS, CHANNELS, 3, 3), values);
    NB_TRY(w ? nb_tensor_add_name(w, "kernel") : nb_network_status(n));
    w = nb_network_add_unary(n, w, NB_UNARY_NEG);
    x = nb_network_add_convolution_nd(n, x, w, NULL, NULL);
    x = nb_network_add_shuffle(n, x, &(nb_shuffle_options){.reshape = NB_DIMS(0, -1)});
    NB_TRY(nb_network_set_metadata(n, "names", "cat,dog"));
    return nb_network_mark_output(n, nb_network_add_softmax(n, x, 1), "y");
}

static nb_status make_network(const job *j, nb_network **network) {
    NB_TRY(nb_network_create(network));
    return j->model ? nb_network_import_onnx(*network, j->model, NULL) : add_layers(*network);
}

static nb_status define(void *state, uint64_t *digest) {
    nb_network *network = NULL;
    char *text;
    nb_status status = make_network(state, &network);
    stop_failing();
    if (status == NB_OK)
        status = digest_text(nb_network_describe(network, &text), &text, digest);
    nb_network_destroy(network);
    return status;
}

static nb_status list_inputs(void *state, uint64_t *digest) {
    nb_onnx_input *inputs = NULL;
    size_t count = 0;
    nb_status status = nb_onnx_list_inputs(((const job *)state)->model, &inputs, &count);
    *digest = count;
    nb_free(inputs);
    return status;
}

/* ---- Building ---- */

static nb_dims with_extent(nb_dims shape, int64_t extent) {
    for (int axis = 0; axis < shape.rank; axis++)
        shape.d[axis] = shape.d[axis] < 0 ? extent : shape.d[axis];
    return shape;
}

static nb_status make_builder(const job *j, nb_builder **builder) {
    nb_profile *profile = NULL;
    NB_TRY(nb_builder_create(builder));
    NB_TRY(nb_builder_set_target(*builder, j->target));
    NB_TRY(nb_builder_set_threads(*builder, 1));
    NB_TRY(nb_builder_set_optimization_level(*builder, 0));
    NB_TRY(nb_builder_add_profile(*builder, &profile));
    for (int32_t i = 0; i < nb_network_input_count(j->network); i++) {
        nb_dims shape = nb_tensor_shape(nb_network_input(j->network, i));
        NB_TRY(nb_profile_set_shape(profile, nb_network_input_name(j->network, i),
                                    with_extent(shape, 1), with_extent(shape, MOST_BATCH),
                                    with_extent(shape, MOST_BATCH)));
    }
    return j->configure ? j->configure(*builder) : NB_OK;
}

static nb_status build_engine(const job *j, nb_engine **engine) {
    nb_builder *builder = NULL;
    nb_status status = make_builder(j, &builder);
    if (status == NB_OK)
        status = nb_builder_build(builder, j->network, engine);
    nb_builder_destroy(builder);
    return status;
}

static nb_status build(void *state, uint64_t *digest) {
    nb_engine *engine = NULL;
    return digest_engine(build_engine(state, &engine), &engine, digest);
}

/* Timings differ from one build to the next, and so may the engine. */
static nb_status retune(void *state, uint64_t *digest) {
    const job *j = state;
    nb_builder *builder = NULL;
    nb_engine *engine = NULL;
    nb_status status = nb_builder_create(&builder);
    if (status == NB_OK)
        status = nb_builder_set_optimization_level(builder, 1);
    if (status == NB_OK)
        status = nb_builder_retune(builder, j->engine, &engine);
    *digest = (uint64_t)nb_engine_io_count(engine);
    nb_engine_destroy(engine);
    nb_builder_destroy(builder);
    return status;
}

static nb_array sample(void) {
    return (nb_array){NB_FLOAT32, .shape = NB_DIMS(1, CHANNELS, WIDTH, WIDTH), .data = values};
}

static nb_status give_sample(void *user, int64_t number, const char *input, nb_array *array) {
    (void)user, (void)number, (void)input;
    *array = sample();
    return NB_OK;
}

static nb_status with_extras(nb_builder *builder) {
    nb_array array = sample();
    NB_TRY(nb_builder_set_precision(builder, NB_PRECISION_FP16));
    NB_TRY(nb_builder_set_refittable(builder, true));
    NB_TRY(nb_builder_set_metadata(builder, "version", "1"));
    return nb_builder_set_self_test_input(builder, "x", &array);
}

static nb_status with_calibration(nb_builder *builder) {
    NB_TRY(nb_builder_set_sample_callback(builder, give_sample, NULL, 1));
    NB_TRY(nb_builder_set_max_error(builder, 0.5));
    return nb_builder_set_quantization(builder, NB_INT8,
                                       &(nb_calibration_options){.method = NB_CALIBRATION_MIN_MAX});
}

static nb_status with_calibration_cache(nb_builder *builder) {
    NB_TRY(nb_builder_load_calibration_cache(builder, "calibration.json"));
    return nb_builder_set_quantization(builder, NB_INT8, NULL);
}

static nb_status copy_timings(void *state, uint64_t *digest) {
    (void)state;
    nb_builder *builder = NULL;
    char *text;
    NB_TRY(nb_builder_create(&builder));
    nb_status status = nb_builder_load_timing_cache(builder, "timings.json");
    if (status == NB_OK)
        status = digest_text(nb_builder_serialize_timing_cache(builder, &text), &text, digest);
    nb_builder_destroy(builder);
    return status;
}

/* ---- Engines ---- */

static nb_status describe(void *state, uint64_t *digest) {
    const job *j = state;
    char *text;
    NB_TRY(digest_text(nb_network_describe(j->network, &text), &text, digest));
    return digest_text(nb_engine_describe(j->engine, &text), &text, digest);
}

static nb_status save(void *state, uint64_t *digest) {
    void *bytes = NULL;
    size_t size = 0;
    NB_TRY(nb_engine_serialize(((const job *)state)->engine, &bytes, &size));
    *digest = nb_hash_bytes(bytes, size);
    nb_free(bytes);
    return NB_OK;
}

static nb_status load(void *state, uint64_t *digest) {
    (void)state;
    nb_engine *engine = NULL;
    return digest_engine(nb_engine_load("engine", &(nb_load_options){.threads = 1}, &engine),
                         &engine, digest);
}

static nb_status refit(void *state, uint64_t *digest) {
    nb_refitter *refitter = NULL;
    nb_engine *engine = NULL;
    NB_TRY(nb_refitter_create(((job *)state)->engine, &refitter));
    nb_status status = nb_refitter_set_from_network(refitter, ((job *)state)->network);
    if (status == NB_OK)
        status = nb_refitter_set_named_weights(refitter, "kernel", NB_FLOAT32,
                                               NB_DIMS(CHANNELS, CHANNELS, 3, 3), values + 1);
    if (status == NB_OK)
        status = nb_refitter_set_metadata(refitter, "version", "2");
    if (status == NB_OK)
        status = nb_refitter_refit(refitter, &engine);
    nb_refitter_destroy(refitter);
    return digest_engine(status, &engine, digest);
}

static nb_status self_test(void *state, uint64_t *digest) {
    (void)digest;
    return nb_engine_run_self_test(((job *)state)->engine, NULL, NULL);
}

/* ---- Running ---- */

enum { MOST_PORTS = 8, MOST_BYTES = 4096 };
static _Alignas(8) char buffers[MOST_PORTS][MOST_BYTES];

static nb_status bind_and_run(const nb_engine *engine, nb_context *context) {
    require(nb_engine_io_count(engine) <= MOST_PORTS);
    memset(buffers, 0, sizeof buffers);
    for (int32_t i = 0; i < nb_engine_io_count(engine); i++) {
        nb_io_info port;
        NB_TRY(nb_engine_get_io_info(engine, i, &port));
        nb_dims shape = with_extent(port.shape, MOST_BATCH);
        NB_TRY(port.is_input ? nb_context_set_input_shape(context, port.name, shape)
                             : nb_context_get_max_shape(context, port.name, &shape));
        require(nb_type_bytes(port.type, (size_t)nb_dims_volume(shape)) <= MOST_BYTES);
        if (port.is_input && port.type == NB_FLOAT32)
            memcpy(buffers[i], values, sizeof values);
        NB_TRY(nb_context_set_tensor_address(context, port.name, buffers[i]));
    }
    return nb_context_execute_host(context);
}

static bool observe(void *digest, const nb_observation *tensor) {
    *(uint64_t *)digest = mixed(*(uint64_t *)digest, tensor->values.data, 1);
    return true;
}

/* The context has to work after the failure. */
static nb_status run_with(const job *j, bool looks_inside, uint64_t *digest) {
    nb_context *context = NULL;
    uint64_t seen = 0;
    NB_TRY(nb_context_create(j->engine, &(nb_context_options){.check_finite = looks_inside},
                             &context));
    nb_status status = nb_context_set_observer(context, looks_inside ? observe : NULL, &seen);
    if (status == NB_OK)
        status = bind_and_run(j->engine, context);
    stop_failing();
    if (status != NB_OK) {
        assert_fails(status, NB_ERROR_OUT_OF_MEMORY, "memory");
        seen = 0;
        assert_ok(nb_context_set_seed(context, 0)); /* the failed run may have counted */
        assert_ok(nb_context_set_observer(context, looks_inside ? observe : NULL, &seen));
        assert_ok(bind_and_run(j->engine, context));
    }
    *digest = mixed(seen, buffers, sizeof buffers);
    nb_context_destroy(context);
    return NB_OK;
}

static nb_status run(void *state, uint64_t *digest) {
    return run_with(state, false, digest);
}

static nb_status run_observed(void *state, uint64_t *digest) {
    return run_with(state, true, digest);
}

/* An engine makes some of what it runs with on its first run, such as packed weights. */
static nb_status run_first(void *state, uint64_t *digest) {
    job fresh = {0};
    stop_failing();
    assert_ok(nb_engine_load("engine", &(nb_load_options){.threads = 1}, &fresh.engine));
    resume_failing();
    nb_status status = run(&fresh, digest);
    nb_engine_destroy(fresh.engine);
    (void)state;
    return status;
}

static nb_status use_arrays(void *path, uint64_t *digest) {
    nb_array given = sample(), loaded = {0}, converted = {0};
    nb_status status =
        nb_array_save(&given, path, strstr(path, ".npy") ? NB_ARRAY_NPY : NB_ARRAY_ONNX);
    if (status == NB_OK)
        status = nb_array_load(path, &loaded);
    if (status == NB_OK)
        status = nb_array_convert(&loaded, NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST, &converted);
    *digest = status == NB_OK ? nb_hash_bytes(converted.data, nb_array_size(&converted)) : 0;
    nb_array_release(&loaded);
    nb_array_release(&converted);
    return status;
}

/* ---- The tests ---- */

#define FAIL_IN_TURN(action, state) fail_in_turn(#action, action, state)

static void begin(job *j) {
#ifndef NB_WITH_CUDA
    if (j->target == NB_TARGET_CUDA) {
        print_message("netbuild was built without CUDA\n");
        skip();
    }
#endif
    assert_ok(make_network(j, &j->network));
    assert_ok(build_engine(j, &j->engine));
    assert_ok(nb_engine_save(j->engine, "engine"));
}

static void end(job *j) {
    nb_engine_destroy(j->engine);
    nb_network_destroy(j->network);
}

static void check_life(job j) {
    begin(&j);
    FAIL_IN_TURN(build, &j);
    FAIL_IN_TURN(describe, &j);
    FAIL_IN_TURN(save, &j);
    FAIL_IN_TURN(load, &j);
    FAIL_IN_TURN(run_first, &j);
    FAIL_IN_TURN(run_observed, &j);
    end(&j);
}

static void importing(void **state) {
    (void)state;
    FAIL_IN_TURN(define, &(job){0});
    static const char *const models[] = {ONNX_CASES "/ordinary/external_data/model.onnx",
                                         ONNX_CASES "/ordinary/if_from_squeeze/model.onnx",
                                         ONNX_CASES "/variants/functions/model.onnx"};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        FAIL_IN_TURN(define, &(job){.model = models[i]});
    FAIL_IN_TURN(list_inputs, &(job){.model = models[0]});
    FAIL_IN_TURN(use_arrays, "array.npy");
    FAIL_IN_TURN(use_arrays, "array.pb");
}

static void on_the_cpu(void **state) {
    (void)state;
    check_life((job){.target = NB_TARGET_CPU});
}

static void on_cuda(void **state) {
    (void)state;
    check_life((job){.target = NB_TARGET_CUDA});
}

/* A loop, routines, and an extent that data decides. */
static void with_control_flow(void **state) {
    (void)state;
    message model = {0}, graph = {0}, body = {0}, loop = make_node("Loop trips _ x > sum");
    add_input(&body, NB_INT64, "", "iteration");
    add_input(&body, NB_BOOL, "", "goes_on");
    add_input(&body, NB_FLOAT32, "4", "before");
    ADD_NODE(&body, "Add before x > after");
    add_output(&body, "goes_on");
    add_output(&body, "after");
    put_subgraph(&loop, "body", body);
    put_message(&graph, GRAPH_NODE, loop);
    add_input(&graph, NB_FLOAT32, "4", "x");
    add_constant(&graph, NB_INT64, NB_SCALAR, &(int64_t){33}, "trips");
    ADD_NODE(&graph, "NonZero sum > y");
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file("model.onnx", model.items, model.count);
    nb_free(model.items);
    FAIL_IN_TURN(define, &(job){.model = "model.onnx"});
    check_life((job){.target = NB_TARGET_CPU, .model = "model.onnx"});
}

static void with_random_values(void **state) {
    (void)state;
    message model = {0}, graph = {0};
    add_input(&graph, NB_FLOAT32, "4", "x");
    add_constant(&graph, NB_FLOAT32, NB_SCALAR, &(float){0.5F}, "ratio");
    add_constant(&graph, NB_BOOL, NB_SCALAR, &(bool){true}, "trains");
    ADD_NODE(&graph, "Dropout x ratio trains > y seed=3");
    put_metadata(&model, "names", "cat,dog");
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file("model.onnx", model.items, model.count);
    nb_free(model.items);
    FAIL_IN_TURN(define, &(job){.model = "model.onnx"});
    check_life((job){.target = NB_TARGET_CPU, .model = "model.onnx"});
}

static void ignore_pass(void *user, const char *pass, const char *text) {
    (void)user, (void)pass, (void)text;
}

static nb_status with_printing(nb_builder *builder) {
    return nb_builder_set_pass_callback(builder, "placement,memory", ignore_pass, NULL);
}

/* A concatenation of products, one with a second result, that is then updated in place. */
static void with_parts(void **state) {
    (void)state;
    message model = {0}, graph = {0};
    add_input(&graph, NB_FLOAT32, "2,4", "x");
    add_constant(&graph, NB_FLOAT32, NB_DIMS(4, 4), values, "w");
    add_constant(&graph, NB_INT64, NB_DIMS(2, 1), (int64_t[]){3, 0}, "at");
    ADD_NODE(&graph, "MatMul x w > a");
    ADD_NODE(&graph, "Sin a > b");
    ADD_NODE(&graph, "MatMul a w > c");
    ADD_NODE(&graph, "Concat b c > d axis=0");
    ADD_NODE(&graph, "ScatterND d at x > y");
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file("model.onnx", model.items, model.count);
    nb_free(model.items);
    check_life((job){NB_TARGET_CPU, "model.onnx", .configure = with_printing});
}

static void with_narrow_weights(void **state) {
    (void)state;
    static const char *const models[] = {ONNX_CASES "/decoders/matmul_bnb4/model.onnx",
                                         ONNX_CASES "/decoders/fused_dynamic_int8/model.onnx"};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        job j = {NB_TARGET_CPU, .model = models[i]};
        FAIL_IN_TURN(define, &j);
        begin(&j);
        FAIL_IN_TURN(build, &j);
        FAIL_IN_TURN(run_first, &j);
        end(&j);
    }
}

static void refitting_and_self_testing(void **state) {
    (void)state;
    job j = {.target = NB_TARGET_CPU, .configure = with_extras};
    begin(&j);
    FAIL_IN_TURN(build, &j);
    FAIL_IN_TURN(save, &j);
    FAIL_IN_TURN(load, &j);
    FAIL_IN_TURN(refit, &j);
    FAIL_IN_TURN(self_test, &j);
    end(&j);
}

static void calibrating(void **state) {
    (void)state;
    job j = {.target = NB_TARGET_CPU, .configure = with_calibration};
    nb_builder *builder = NULL;
    nb_engine *engine = NULL;
    begin(&j);
    FAIL_IN_TURN(build, &j);
    FAIL_IN_TURN(describe, &j);
    assert_ok(make_builder(&j, &builder));
    assert_ok(nb_builder_build(builder, j.network, &engine));
    assert_ok(nb_builder_save_calibration_cache(builder, "calibration.json"));
    nb_engine_destroy(engine);
    nb_builder_destroy(builder);
    j.configure = with_calibration_cache;
    FAIL_IN_TURN(build, &j);
    end(&j);
}

static void tuning(void **state) {
    (void)state;
    job j = {.target = NB_TARGET_CUDA};
    nb_builder *builder = NULL;
    nb_engine *engine = NULL;
    begin(&j);
    FAIL_IN_TURN(retune, &j);
    assert_ok(make_builder(&j, &builder));
    assert_ok(nb_builder_build(builder, j.network, &engine));
    assert_ok(nb_builder_save_timing_cache(builder, "timings.json"));
    nb_engine_destroy(engine);
    nb_builder_destroy(builder);
    FAIL_IN_TURN(copy_timings, &j);
    end(&j);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(int argc, char **argv) {
    bool all = argc > 1 && strcmp(argv[1], "all") == 0;
    if (argc > 1 + all)
        cmocka_set_test_filter(argv[1 + all]);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)(i * 7 % 11) / 8 - 0.5F;
    start_failing(all);
    const struct CMUnitTest tests[] = {IN_SCRATCH(importing),
                                       IN_SCRATCH(on_the_cpu),
                                       IN_SCRATCH(on_cuda),
                                       IN_SCRATCH(with_control_flow),
                                       IN_SCRATCH(with_random_values),
                                       IN_SCRATCH(with_parts),
                                       IN_SCRATCH(refitting_and_self_testing),
                                       IN_SCRATCH(calibrating),
                                       IN_SCRATCH(tuning),
                                       IN_SCRATCH(with_narrow_weights)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
