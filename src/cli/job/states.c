/* An engine's states: declaring them, and giving a context those that its runs start from. */
#include "cli/job/job.h"
#include <string.h>

cli_status cli_declare_states(const cli_job *job) {
    for (const cli_spec *pair = job->options->states; pair; pair = pair->next)
        CLI_TRY(cli_check_at(nb_network_declare_state(job->network, pair->name, pair->path),
                             "--state"));
    return CLI_OK;
}

bool cli_may_be_state(const cli_job *job, const cli_input *input) {
    for (const cli_spec *pair = job->options->states; job->is_model && pair; pair = pair->next)
        if (cli_find_spec(&(cli_spec){.name = pair->path}, 0, input->name))
            return true;
    return input->is_state;
}

/* Its extents are left open, for the context to check. */
static cli_input input_of(const nb_state_info *state) {
    cli_input input = {.name = state->input, .type = state->type, .declared = state->capacity};
    for (int axis = 0; axis < input.declared.rank; axis++) {
        input.declared.d[axis] = -1;
        input.axis_names[axis] = state->axis_names[axis];
    }
    return input;
}

cli_status cli_list_states(cli_job *job) {
    for (int32_t i = 0; i < nb_engine_state_count(job->engine); i++) {
        nb_state_info state;
        CLI_CALL(nb_engine_get_state_info(job->engine, i, &state));
        cli_input *input = job->inputs, *end = input + job->input_count;
        while (input < end && strcmp(input->name, state.input) != 0)
            input++;
        if (input == end)
            job->inputs[job->input_count++] = input_of(&state);
        input->is_state = true;
        input->fed_by = state.output;
        input->growing_axis = state.growing_axis;
    }
    return CLI_OK;
}

static bool starts_fresh(const cli_job *job, const cli_input *input) {
    int32_t profile = job->is_model ? job->profile : 0;
    return job->wants_only_results && !input->is_given &&
           !cli_find_spec(job->options->shapes[CLI_EXACT], profile, input->name);
}

static cli_status make_up(const cli_job *job, cli_input *input) {
    nb_dims shape;
    CLI_TRY(cli_running_shape(job, input, &shape));
    nb_array_release(&input->values);
    return cli_generate(input, input->type, shape, NB_LAYOUT_LINEAR, &input->values);
}

cli_status cli_make_up_states(const cli_job *job) {
    for (cli_input *input = job->inputs; input < job->inputs + job->input_count; input++)
        if (input->is_state && !input->is_given && !starts_fresh(job, input))
            CLI_TRY(make_up(job, input));
    return CLI_OK;
}

cli_status cli_start_states(const cli_job *job, nb_context *context) {
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++)
        if (input->is_state)
            CLI_CALL(starts_fresh(job, input)
                         ? nb_context_reset_state(context, input->name)
                         : nb_context_write_state(context, input->name, input->values.shape,
                                                  input->values.data));
    return cli_check(nb_context_set_seed(context, job->options->seed));
}

cli_status cli_cut_states_back(const cli_job *job, nb_context *context) {
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        if (!input->is_state || input->growing_axis < 0)
            continue;
        nb_dims shape;
        int64_t start = input->values.shape.d[input->growing_axis];
        CLI_CALL(nb_context_get_tensor_shape(context, input->name, &shape));
        if (shape.d[input->growing_axis] > start)
            CLI_CALL(nb_context_truncate_state(context, input->name, start));
    }
    return CLI_OK;
}

cli_status cli_read_state(const cli_job *job, const cli_input *input, nb_array *values) {
    nb_dims shape;
    CLI_CALL(nb_context_get_tensor_shape(job->context, input->name, &shape));
    CLI_CALL(nb_array_create(input->type, shape, NB_LAYOUT_LINEAR, values));
    return cli_check(
        nb_context_read_state(job->context, input->name, values->data, nb_array_size(values)));
}
