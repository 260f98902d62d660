/* Plugin layers. test.rotate stacks two matrices and moves their rows on by a parameter; its second
 * output is the first half of the first matrix. It only copies, so it needs no kernel. */
#include "conformance/suite.h"

static int live_states, runs;

static const char *infer(nb_inference *in) {
    if (in->input_count != 2 || !nb_parameters_find(in->parameters, "shift", NB_INT64))
        return "it needs two matrices and a shift";
    const nb_symbolic_tensor *a = &in->inputs[0], *b = &in->inputs[1];
    in->expect(in, a->d[1], NB_EXPRESSION_EQUAL, b->d[1], "the widths differ");
    in->outputs[0] = in->outputs[1] = *a;
    in->outputs[0].d[0] = in->apply(in, a->d[0], NB_EXPRESSION_ADD, b->d[0]);
    in->outputs[1].d[0] = in->apply(in, a->d[0], NB_EXPRESSION_CEIL_DIV, in->number(in, 2));
    nb_expression row = in->apply(in, a->d[1], NB_EXPRESSION_MUL, in->number(in, sizeof(float)));
    in->workspace = in->apply(in, in->outputs[0].d[0], NB_EXPRESSION_MUL, row);
    return NULL;
}

static const char *create(void *user, nb_parameters parameters, nb_target target, void **state) {
    (void)user;
    *state = (void *)nb_parameters_find(parameters, "shift", NB_INT64)->values;
    live_states++;
    return target == test_target ? NULL : "wrong target";
}

static void destroy(void *user, void *state) {
    (void)user, (void)state;
    live_states--;
}

static void copy(void *to, const void *from, size_t size, nb_stream stream) {
#ifdef NB_WITH_CUDA
    if (test_target == NB_TARGET_CUDA && size)
        assert_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream));
#endif
    if (test_target == NB_TARGET_CPU && size && !stream)
        memcpy(to, from, size);
}

static const char *enqueue(const nb_plugin_call *call, nb_stream stream) {
    const nb_plugin_tensor *a = &call->inputs[0], *b = &call->inputs[1], *y = call->outputs;
    if (*(const int64_t *)call->state < 0)
        return "the shift is negative";
    size_t moved =
        y->size / (size_t)y->shape.d[0] * (size_t)(*(const int64_t *)call->state % y->shape.d[0]);
    char *both = call->workspace;
    copy(both, a->data, a->size, stream);
    copy(both + a->size, b->data, b->size, stream);
    copy(y[1].data, a->data, y[1].size, stream);
    copy(y->data, both + y->size - moved, moved, stream);
    copy((char *)y->data + moved, both, y->size - moved, stream);
    runs++;
    return NULL;
}

static const char *compute(const nb_plugin_call *call) {
    return enqueue(call, NULL);
}

/* Version 2 is the same, but is called in every run. */
static nb_plugin rotate_plugin(int32_t version) {
    return (nb_plugin){"test.rotate",      version,
                       .infer = infer,     .enqueue = enqueue,
                       .compute = compute, .synchronizes = version == 2,
                       .create = create,   .destroy = destroy};
}

static nb_tensor *add_rotate(int32_t version, nb_tensor *a, nb_tensor *b, int64_t shift,
                             nb_tensor **outputs) {
    nb_plugin plugin = rotate_plugin(version);
    assert_ok(nb_register_plugin(&plugin));
    nb_parameter parameter = {"shift", NB_INT64, NB_SCALAR, &shift};
    nb_plugin_options options = {version, {&parameter, 1}, .output_count = 2, .outputs = outputs};
    return nb_network_add_plugin(network(), plugin.name, (nb_tensor *[]){a, b}, 2, &options);
}

static tensor *rotate(int32_t version, tensor *a, tensor *b, int64_t shift, tensor **half) {
    nb_tensor *outputs[2];
    add_rotate(version, a->handle, b->handle, shift, outputs);
    int64_t width = a->dims.d[1];
    tensor *y = result_of(outputs[0], NB_FLOAT32, NB_DIMS(a->dims.d[0] + b->dims.d[0], width));
    for (int64_t i = 0; shift >= 0 && i < y->count; i++)
        y->values[(i + shift * width) % y->count] =
            i < a->count ? a->values[i] : b->values[i - a->count];
    *half = result_of(outputs[1], NB_FLOAT32, NB_DIMS((a->dims.d[0] + 1) / 2, width));
    memcpy((*half)->values, a->values, (size_t)(*half)->count * sizeof(double));
    return y;
}

/* Both outputs read, only the first, and only the second; operands of every origin. */
static void three_rotations(const void *version) {
    int32_t v = version ? *(const int32_t *)version : 1;
    tensor *a = input(NB_FLOAT32, NB_DIMS(N0, 5)), *b = input(NB_FLOAT32, NB_DIMS(N1, 5)), *half;
    tensor *table = weights(NB_FLOAT32, NB_DIMS(3, 5), -1, 1);
    tensor *y = rotate(v, relu(a), b, 1, &half);
    expect(y);
    expect(relu(rotate(v, half, table, 2, &half)));
    rotate(v, y, y, 3, &half);
    expect(half);
}
CONFORMS(plugins_infer_dynamic_shapes, .model = three_rotations, RANGES(1, 4, 9, 0, 3, 6))
CONFORMS(plugins_keep_float32_under_fp16, .model = three_rotations, .precision = NB_PRECISION_FP16,
         RANGES(4, 4, 4, 3, 3, 3))

static void only_a_plugin_that_synchronizes_is_called_in_every_run(void **state) {
    (void)state;
    for (int32_t version = 1; version <= 2; version++) {
        subject s = {three_rotations, &version, RANGES(4, 4, 4, 3, 3, 3)};
        nb_context *context = make_context(build(&s));
        run *r = run_create(&s, s.opt, true);
        run_bind(r, context);
        runs = 0;
        assert_ok(nb_context_execute_host(context));
        assert_ok(nb_context_execute_host(context));
        run_check(r);
        assert_int_equal(runs, version == 1 && test_target == NB_TARGET_CUDA ? 3 : 6);
    }
    assert_int_equal(live_states, 6);
    test_clean_up(NULL);
    assert_int_equal(live_states, 0);
}

static void failing_rotation(const void *unused) {
    (void)unused;
    tensor *half, *a = input(NB_FLOAT32, NB_DIMS(2, N0)), *b = input(NB_FLOAT32, NB_DIMS(2, N1));
    expect(rotate(1, a, b, -1, &half));
}

static void a_plugins_conditions_and_failures_reach_the_caller(void **state) {
    (void)state;
    subject s = {failing_rotation, RANGES(1, 3, 4, 1, 3, 4)};
    nb_context *context = make_context(reload(build(&s)));
    run_bind(run_create(&s, s.opt, true), context);
    assert_fails(nb_context_execute_host(context),
                 test_target == NB_TARGET_CPU ? NB_ERROR_INVALID_ARGUMENT : NB_ERROR_DEVICE,
                 "plugin \"test.rotate\": the shift is negative");
    assert_ok(nb_context_set_input_shape(context, "x0", NB_DIMS(2, 4)));
    assert_fails(nb_context_prepare(context), NB_ERROR_INVALID_ARGUMENT,
                 "the widths differ: 4 and 3");

    nb_engine *engine;
    nb_builder *builder = make_builder(&s);
    const evaluation *definition = evaluate(s.model, NULL, s.opt);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_workspace_limit(builder, 16));
    assert_fails(nb_builder_build(builder, definition->network, &engine), NB_ERROR_INVALID_ARGUMENT,
                 "but the limit is 16");
}

/* Gives its input's shape, with the type and the first extent that `user` says. */
static const char *infer_as_told(nb_inference *in) {
    const nb_symbolic_tensor *told = in->user;
    in->outputs[0] = in->inputs[0];
    in->outputs[0].type = told->type;
    in->outputs[0].d[0] = told->d[0].id ? told->d[0] : in->inputs[0].d[0];
    return NULL;
}

static nb_symbolic_tensor told;

static nb_tensor *add_fickle(nb_tensor *x, nb_symbolic_tensor answer) {
    told = answer;
    assert_ok(nb_register_plugin(&(nb_plugin){"test.fickle", 3, &told, .infer = infer_as_told,
                                              .enqueue = enqueue, .compute = compute}));
    return nb_network_add_plugin(network(), "test.fickle", &x, 1, NULL);
}

static void refused(nb_tensor *result, nb_status status, const char *words) {
    assert_null(result);
    assert_fails(nb_network_status(network()), status, words);
    nb_network_clear_error(network());
}

static void with_bad_plugin_layers(const void *unused) {
    (void)unused;
    const nb_status invalid = NB_ERROR_INVALID_ARGUMENT;
    nb_network *n = network();
    nb_tensor *x = input(NB_FLOAT32, NB_DIMS(2, 3))->handle, *outputs[2] = {x, x};
    refused(add_rotate(1, x, weights(NB_FLOAT32, NB_DIMS(2, 4), 0, 1)->handle, 0, outputs), invalid,
            "the widths differ: 3 and 4");
    assert_null(outputs[1]);
    refused(nb_network_add_plugin(n, "test.rotate", &x, 1, NULL), invalid, "needs two matrices");
    refused(nb_network_add_plugin(n, "test.rotate", &x, 17, NULL), invalid, "up to 16");
    refused(nb_network_add_plugin(n, "absent", &x, 1, NULL), NB_ERROR_UNAVAILABLE, "\"absent\"");
    refused(add_fickle(x, (nb_symbolic_tensor){0}), invalid, "valid type");
    refused(add_fickle(x, (nb_symbolic_tensor){NB_INT8, .d = {{-5}}}), invalid, "an expression");
    refused(add_fickle(x, (nb_symbolic_tensor){.type = NB_INT4}), invalid, "storage only");
    refused(nb_network_add_plugin(n, "test.fickle", &x, 1, &(nb_plugin_options){.version = 2}),
            NB_ERROR_UNAVAILABLE, "later than 2");
    nb_parameter empty = {"p", NB_INT8, NB_DIMS(2), NULL};
    refused(nb_network_add_plugin(n, "test.fickle", &x, 1,
                                  &(nb_plugin_options){.parameters = {&empty, 1}}),
            invalid, "\"p\" are NULL");
    expect(result_of(add_fickle(x, (nb_symbolic_tensor){.type = NB_INT8}), NB_INT8, NB_DIMS(2, 3)));
}

static void bad_plugins_are_refused(void **state) {
    (void)state;
    nb_engine *engine = build(&(subject){.model = with_bad_plugin_layers}), *loaded;
    const char *path = temporary_path();
    assert_ok(nb_engine_save(engine, path));
    told.type = NB_INT64;
    assert_fails(nb_engine_load(path, NULL, &loaded), NB_ERROR_INVALID_ARGUMENT, "differs from");

    nb_plugin other = rotate_plugin(1);
    other.compute = NULL;
    assert_fails(nb_register_plugin(&other), NB_ERROR_INVALID_ARGUMENT, "registered already");
    other.enqueue = NULL;
    assert_fails(nb_register_plugin(&other), NB_ERROR_INVALID_ARGUMENT, "`enqueue` or `compute`");
}

GROUP(plugins, TEST(plugins_infer_dynamic_shapes), TEST(plugins_keep_float32_under_fp16),
      TEST(only_a_plugin_that_synchronizes_is_called_in_every_run),
      TEST(a_plugins_conditions_and_failures_reach_the_caller), TEST(bad_plugins_are_refused));
