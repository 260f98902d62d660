#include "cli/job/self_test.h"
#include <string.h>

/* Whether the engine will read the input from a buffer, and not as values or as a constant. */
static bool has_buffer(const cli_job *job, const cli_input *input, bool *is_frozen) {
    *is_frozen = false;
    if (!job->is_model)
        return input->is_state || !job->io[input - job->inputs].decides_shape;
    for (int32_t i = 0; i < nb_network_input_count(job->network); i++)
        if (strcmp(nb_network_input_name(job->network, i), input->name) == 0)
            return !nb_network_input_decides_shape(job->network, i) &&
                   !nb_network_input_chooses_branch(job->network, i);
    *is_frozen = true;
    return false;
}

/* What the other inputs' files leave open is as in the first profile's `opt`. */
static cli_status sample_shape(const cli_job *job, const cli_input *input, nb_dims *shape) {
    nb_dims opt = cli_input_shape(job, input, 0, CLI_OPT);
    if (!job->is_model)
        CLI_CALL(nb_engine_get_profile_shape(job->engine, 0, input->name, NULL, &opt, NULL));
    *shape = cli_input_shape(job, input, 0, CLI_EXACT);
    *shape = shape->rank < 0 ? opt : *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->d[axis] = shape->d[axis] < 0 ? opt.d[axis] : shape->d[axis];
    return CLI_OK;
}

static cli_status set_made_up(nb_builder *builder, const cli_job *job, const cli_input *input) {
    nb_array values = {.type = input->type};
    CLI_TRY(sample_shape(job, input, &values.shape));
    cli_apply_format(job->options->input_formats, input->name, values.shape.rank, &values.type,
                     &values.layout);
    CLI_TRY(cli_generate(input, values.type, values.shape, NB_LAYOUT_LINEAR, &values));
    cli_status status = cli_check(nb_builder_set_self_test_input(builder, input->name, &values));
    nb_array_release(&values);
    return status;
}

cli_status cli_set_self_test(nb_builder *builder, const cli_job *job) {
    if (!job->options->self_test)
        return CLI_OK;
    CLI_CALL(nb_builder_set_self_test(builder, true));
    if (job->options->samples && job->options->input_count == 0)
        return CLI_OK; /* the builder takes the first of them */
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        bool is_frozen, is_buffer = has_buffer(job, input, &is_frozen);
        if (input->is_given && !is_frozen)
            CLI_CALL(nb_builder_set_self_test_input(builder, input->name, &input->values));
        else if (is_buffer)
            CLI_TRY(set_made_up(builder, job, input));
    }
    return CLI_OK;
}

static cli_status run(cli_job *job, const char **summary) {
    CLI_TRY(cli_job_open(job, false));
    if (job->is_model)
        return CLI_FAIL("it is a model; give the folder of its case, or an engine that was built "
                        "with --self-test");
    nb_self_test_options options = {.use_tolerance = job->options->tolerance >= 0,
                                    .tolerance = job->options->tolerance};
    nb_self_test_result result;
    CLI_CALL(nb_engine_run_self_test(job->engine, &options, &result));
    *summary = cli_format("on %s the largest error is %.3g (tolerance %g)",
                          nb_engine_target(job->engine) == NB_TARGET_CPU ? "the CPU" : "CUDA",
                          result.largest_error, result.tolerance);
    return CLI_OK;
}

cli_status cli_run_self_test(const cli_options *options, const char *path, const char **summary) {
    cli_job job = {.options = options, .path = path};
    *summary = NULL;
    cli_status status = run(&job, summary);
    cli_job_close(&job);
    return status;
}
