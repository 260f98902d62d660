/* A builder's sample for the self-test, and embedding it. */
#include "context/debug/self_test.h"
#include "builder/accuracy/samples.h"
#include "netbuild/self_test.h"

static nb_sample_input *find_input(const nb_builder *builder, const char *name) {
    for (size_t i = 0; i < builder->self_test_inputs.count; i++)
        if (strcmp(builder->self_test_inputs.items[i].name, name) == 0)
            return &builder->self_test_inputs.items[i];
    return NULL;
}

static void release(nb_sample_input *input) {
    nb_free(input->name);
    nb_array_release(&input->values);
}

nb_status nb_builder_set_self_test(nb_builder *builder, bool has_self_test) {
    NB_REQUIRE(builder);
    builder->has_self_test = has_self_test;
    if (has_self_test)
        return NB_OK;
    for (size_t i = 0; i < builder->self_test_inputs.count; i++)
        release(&builder->self_test_inputs.items[i]);
    nb_free(builder->self_test_inputs.items);
    memset(&builder->self_test_inputs, 0, sizeof builder->self_test_inputs);
    return NB_OK;
}

nb_status nb_builder_set_self_test_input(nb_builder *builder, const char *name,
                                         const nb_array *values) {
    NB_REQUIRE(builder);
    NB_REQUIRE(name);
    NB_REQUIRE(values);
    nb_sample_input input = {0}, *earlier = find_input(builder, name);
    NB_TRY(nb_array_convert(values, values->type, values->layout, &input.values));
    input.name = nb_copy_string(name);
    if (!input.name || (!earlier && !NB_APPEND(&builder->self_test_inputs, input))) {
        release(&input);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    if (earlier) {
        release(earlier);
        *earlier = input;
    }
    builder->has_self_test = true;
    return NB_OK;
}

static nb_status read_input(const nb_samples *samples, const nb_engine *engine, size_t index,
                            nb_array *values) {
    if (samples->count)
        return nb_samples_read(samples, 0, index, values);
    const nb_port *port = &engine->graph->inputs.items[index];
    const nb_sample_input *given = find_input(samples->builder, port->name);
    if (!given && port->decides_shape) {
        int64_t *opt = engine->profiles.items[engine->self_test.profile].opt;
        nb_array usual = {.type = NB_INT64,
                          .shape = nb_input_dims(engine->graph, port, opt),
                          .data = opt + port->first_symbol};
        return nb_array_convert(&usual, NB_INT64, NB_LAYOUT_LINEAR, values);
    }
    if (!given && port->partner)
        return nb_array_create(port->type,
                               nb_input_dims(engine->graph, port,
                                             engine->profiles.items[engine->self_test.profile].opt),
                               NB_LAYOUT_LINEAR, values);
    if (!given)
        return NB_INVALID("the sample lacks input \"%s\"; see nb_builder_set_self_test_input",
                          port->name);
    nb_status status = nb_array_convert(&given->values, nb_kept_type(port), port->layout, values);
    if (status != NB_OK)
        nb_prefix_error("input \"%s\"", port->name);
    return status;
}

static nb_status embed_in_profile(const nb_samples *samples, nb_engine *engine, size_t profile) {
    nb_self_test_release(&engine->self_test);
    engine->self_test.profile = (int32_t)profile;
    for (size_t i = 0; i < engine->graph->inputs.count; i++) {
        nb_array values;
        NB_TRY(read_input(samples, engine, i, &values));
        NB_TRY(nb_self_test_add(
            &engine->self_test, values.shape,
            nb_blob_borrow(values.data, nb_array_size(&values), nb_free, values.data)));
    }
    return nb_self_test_record(engine);
}

static nb_status embed(nb_builder *builder, nb_samples *samples, nb_engine *engine) {
    const nb_graph *graph = engine->graph;
    for (size_t i = 0; i < builder->self_test_inputs.count; i++) {
        size_t index;
        NB_TRY(nb_port_find(graph, builder->self_test_inputs.items[i].name, &index));
        if (index >= graph->inputs.count)
            return NB_INVALID("\"%s\" is an output, and the sample has only inputs",
                              nb_port_at(graph, index)->name);
    }
    if (builder->self_test_inputs.count == 0)
        NB_TRY(nb_samples_open(samples, builder, engine));
    nb_status status = NB_ERROR_INVALID_ARGUMENT;
    for (size_t i = 0; status == NB_ERROR_INVALID_ARGUMENT && i < engine->profiles.count; i++)
        status = embed_in_profile(samples, engine, i);
    return status == NB_ERROR_WRONG_RESULT
               ? NB_INVALID("%s; give it inputs like real ones", nb_last_error())
               : status;
}

nb_status nb_embed_self_test(nb_builder *builder, nb_engine *engine) {
    if (!builder->has_self_test)
        return NB_OK;
    nb_samples samples = {.builder = builder};
    nb_status status = embed(builder, &samples, engine);
    nb_samples_release(&samples);
    if (status != NB_OK)
        nb_prefix_error("the self-test");
    return status;
}
