#include "context/debug/self_test.h"
#include "context/context.h"
#include "netbuild/context.h"
#include "netbuild/self_test.h"
#include "netbuild/state.h"
#include <inttypes.h>
#include <math.h>

static nb_array as_array(const nb_port *port, const nb_kept_tensor *tensor) {
    return (nb_array){.type = nb_kept_type(port),
                      .layout = port->layout,
                      .shape = tensor->shape,
                      .data = tensor->values->data};
}

/* ---- Running ---- */

static nb_status bind_input(nb_context *context, const nb_port *port, const nb_kept_tensor *given) {
    if (port->decides_shape)
        return nb_context_set_input_values(context, port->name, given->values->data,
                                           given->values->size / sizeof(int64_t));
    if (port->partner)
        return nb_context_write_state(context, port->name, given->shape, given->values->data);
    NB_TRY(nb_context_set_input_shape(context, port->name, given->shape));
    return nb_context_set_tensor_address(context, port->name, given->values->data);
}

static nb_status read_state(nb_context *context, const nb_port *input, nb_array *values) {
    nb_dims shape;
    NB_TRY(nb_context_get_tensor_shape(context, input->name, &shape));
    NB_TRY(nb_array_create(input->type, shape, NB_LAYOUT_LINEAR, values));
    return nb_context_read_state(context, input->name, values->data, nb_array_size(values));
}

static nb_status run_in(nb_context *context, const nb_graph *graph, const nb_self_test *sample,
                        nb_array *outputs) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        NB_TRY(bind_input(context, &graph->inputs.items[i], &sample->tensors.items[i]));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const nb_port *port = &graph->outputs.items[i];
        if (!port->partner)
            NB_TRY(nb_context_receive_in_array(context, port, &outputs[i]));
    }
    NB_TRY(nb_context_execute_host(context));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const nb_port *port = &graph->outputs.items[i];
        NB_TRY(port->partner
                   ? read_state(context, &graph->inputs.items[port->partner - 1], &outputs[i])
                   : nb_context_get_tensor_shape(context, port->name, &outputs[i].shape));
    }
    return NB_OK;
}

typedef nb_status (*output_reader)(nb_engine *engine, const nb_array *outputs, void *state);

/* Runs the sample of `engine` on `runner`, which has the same graph, and hands on the outputs. */
static nb_status run_sample(nb_engine *engine, nb_engine *runner, output_reader read, void *state) {
    size_t count = engine->graph->outputs.count;
    nb_array *outputs = NB_NEW(nb_array, count);
    nb_context *context = NULL;
    nb_context_options options = {.profile = engine->self_test.profile};
    nb_status status =
        outputs ? nb_context_create(runner, &options, &context) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        status = run_in(context, engine->graph, &engine->self_test, outputs);
    nb_context_destroy(context);
    if (status == NB_OK)
        status = read(engine, outputs, state);
    for (size_t i = 0; outputs && i < count; i++)
        nb_array_release(&outputs[i]);
    nb_free(outputs);
    return status;
}

/* ---- Recording ---- */

static nb_status keep_outputs(nb_engine *engine, const nb_array *outputs, void *unused) {
    (void)unused;
    for (size_t i = 0; i < engine->graph->outputs.count; i++) {
        const nb_array *output = &outputs[i];
        for (int64_t at = 0, count = nb_dims_volume(output->shape); at < count; at++)
            if (isnan(nb_array_get(output, at)))
                return NB_FAIL(NB_ERROR_WRONG_RESULT,
                               "the sample makes element %" PRId64 " of output \"%s\" a NaN", at,
                               engine->graph->outputs.items[i].name);
        NB_TRY(nb_self_test_add(&engine->self_test, output->shape,
                                nb_blob_copy(output->data, nb_array_size(output))));
    }
    return NB_OK;
}

static nb_status make_cpu_twin(const nb_engine *engine, nb_engine **twin) {
    NB_TRY(nb_engine_create_like(engine, twin));
    NB_TRY(nb_graph_clone(engine->graph, NULL, NULL, &(*twin)->graph));
    NB_TRY(nb_cpu_backend.open(&(nb_device_options){.threads = engine->threads}, &(*twin)->device));
    return nb_engine_make_plans(*twin, &(nb_tuning){.workspace_limit = engine->workspace_limit});
}

nb_status nb_self_test_record(nb_engine *engine) {
    nb_engine *twin = NULL;
    engine->self_test.tolerance = nb_self_test_tolerance(engine->graph);
    nb_status status = engine->device->offline ? make_cpu_twin(engine, &twin) : NB_OK;
    if (status == NB_OK)
        status = run_sample(engine, twin ? twin : engine, keep_outputs, NULL);
    nb_engine_destroy(twin);
    return status;
}

/* ---- Checking ---- */

static bool is_real(nb_type type) {
    return nb_type_is_float(nb_expanded_type(type));
}

static nb_status judge_output(const nb_array *actual, const nb_array *expected,
                              nb_self_test_result *found) {
    double allowed = found->tolerance;
    int64_t count = nb_dims_volume(expected->shape);
    nb_tolerance tolerance = {
        .absolute = allowed > 0 ? 1e-7 : 0, .relative = allowed, .scaled = allowed};
    nb_comparison compared = {.mismatches = count, .largest_error = INFINITY};
    bool same_shape = nb_array_compare(actual, expected, &tolerance, &compared) == NB_OK;
    found->mismatches = compared.mismatches;
    found->largest_error = compared.largest_error;
    if (!same_shape)
        return NB_ERROR_WRONG_RESULT;
    if ((double)compared.mismatches <= (is_real(expected->type) ? 0 : allowed * (double)count))
        return NB_OK;
    return NB_FAIL(NB_ERROR_WRONG_RESULT,
                   "%" PRId64 " of %" PRId64 " values differ, by up to %.3g (tolerance %g); "
                   "element %" PRId64 " is %.7g, but %.7g was expected",
                   compared.mismatches, count, compared.largest_error, allowed,
                   compared.first_mismatch, nb_array_get(actual, compared.first_mismatch),
                   nb_array_get(expected, compared.first_mismatch));
}

static nb_status judge(nb_engine *engine, const nb_array *outputs, void *state) {
    const nb_graph *graph = engine->graph;
    nb_self_test_result *worst = state;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const nb_port *port = &graph->outputs.items[i];
        nb_array expected =
            as_array(port, &engine->self_test.tensors.items[graph->inputs.count + i]);
        nb_self_test_result found = {.tolerance = worst->tolerance, .output = port->name};
        nb_status status = judge_output(&outputs[i], &expected, &found);
        if (status != NB_OK || i == 0 || found.largest_error > worst->largest_error)
            *worst = found;
        if (status != NB_OK) {
            nb_prefix_error("the self-test fails on %s: output \"%s\"",
                            engine->device->identity.text, port->name);
            return status;
        }
    }
    return NB_OK;
}

nb_status nb_engine_run_self_test(nb_engine *engine, const nb_self_test_options *options,
                                  nb_self_test_result *result) {
    nb_self_test_result unwanted;
    result = result ? result : &unwanted;
    *result = (nb_self_test_result){0};
    NB_REQUIRE(engine);
    nb_self_test_options given = options ? *options : (nb_self_test_options){0};
    NB_TRY(NB_CHECK_RESERVED(&given));
    if (given.use_tolerance && !(given.tolerance >= 0))
        return NB_INVALID("a tolerance has to be a number that is not negative");
    if (!nb_engine_has_self_test(engine))
        return NB_FAIL_WITH(
            NB_ERROR_INVALID_ARGUMENT, NB_DETAIL_NO_SELF_TEST,
            "the engine has no self-test; build it with one (nb_builder_set_self_test_input)");
    result->tolerance = given.use_tolerance ? given.tolerance : engine->self_test.tolerance;
    return run_sample(engine, engine, judge, result);
}
