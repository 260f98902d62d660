/* Opening a model or an engine, and binding a context to host buffers. */
#include "cli/job/job.h"
#include <string.h>

static void add_input(cli_job *job, const char *name, nb_type type, nb_dims shape,
                      const char *const *axis_names) {
    cli_input *input = &job->inputs[job->input_count++];
    *input = (cli_input){.name = name, .type = type, .declared = shape};
    for (int axis = 0; axis < shape.rank; axis++)
        input->axis_names[axis] = axis_names[axis];
}

static cli_status list_io(cli_job *job) {
    job->io_count = nb_engine_io_count(job->engine);
    job->io = CLI_NEW(nb_io_info, (size_t)job->io_count);
    job->buffers = CLI_NEW(nb_array, (size_t)job->io_count);
    for (int32_t i = 0; i < job->io_count; i++) {
        CLI_CALL(nb_engine_get_io_info(job->engine, i, &job->io[i]));
        job->io[i].decides_shape |= job->io[i].chooses_branch; /* with values, nothing waits */
    }
    return CLI_OK;
}

static cli_status list_engine_inputs(cli_job *job) {
    CLI_TRY(list_io(job));
    job->inputs = CLI_NEW(cli_input, (size_t)(job->io_count + nb_engine_state_count(job->engine)));
    for (const nb_io_info *io = job->io; io < job->io + job->io_count && io->is_input; io++)
        add_input(job, io->name, io->type, io->shape, io->axis_names);
    return cli_list_states(job);
}

static void release_inputs(cli_job *job) {
    for (; job->input_count > 0; job->input_count--)
        nb_array_release(&job->inputs[job->input_count - 1].values);
}

cli_status cli_job_turn_to_engine(cli_job *job) {
    release_inputs(job);
    job->is_model = false;
    return list_engine_inputs(job);
}

static void warn_of_ignored(const cli_job *job, const cli_spec *flags, const char *reason) {
    for (; flags; flags = flags->next)
        cli_say("warning: %s is ignored, since %s is %s", cli_flag(flags->name), job->path, reason);
}

static cli_status open_model(cli_job *job) {
    size_t count = 0;
    warn_of_ignored(job, job->options->engine_flags, "a model");
    CLI_CALL(nb_onnx_list_inputs(job->path, &job->listed, &count));
    job->inputs = CLI_NEW(cli_input, count);
    for (const nb_onnx_input *input = job->listed; job->input_count < count; input++)
        add_input(job, input->name, input->type, input->shape, input->axis_names);
    return CLI_OK;
}

static cli_status open_engine(cli_job *job, bool inspect_only) {
    const cli_options *options = job->options;
    nb_load_options loading = {.target = options->target,
                               .use_device = options->device != NB_CURRENT_DEVICE,
                               .device = options->device,
                               .threads = options->threads,
                               .strict = options->strict,
                               .ignore_code = options->ignore_code,
                               .inspect_only = inspect_only,
                               .map_file = options->maps_files};
    CLI_CALL(nb_engine_load(job->path, &loading, &job->engine));
    if (!options->engine_path)
        warn_of_ignored(job, options->model_flags, "built already");
    return list_engine_inputs(job);
}

cli_status cli_job_open(cli_job *job, bool inspect_only) {
    nb_file_kind kind; /* a damaged or foreign file goes to a reader too, which explains it */
    CLI_CALL(nb_identify_file(job->path, &kind));
    job->is_model = kind == NB_FILE_MODEL || (kind != NB_FILE_ENGINE && !job->expects_engine);
    return job->is_model ? open_model(job) : open_engine(job, inspect_only);
}

/* ---- Binding ---- */

static cli_input *input_named(const cli_job *job, const char *name) {
    cli_input *input = job->inputs;
    while (strcmp(input->name, name) != 0)
        input++;
    return input;
}

cli_status cli_running_shape(const cli_job *job, const cli_input *input, nb_dims *shape) {
    nb_dims given = cli_input_shape(job, input, job->is_model ? job->profile : 0, CLI_EXACT);
    CLI_CALL(
        nb_engine_get_profile_shape(job->engine, job->profile, input->name, NULL, shape, NULL));
    for (int axis = 0; axis < given.rank; axis++)
        shape->d[axis] = given.d[axis] < 0 ? shape->d[axis] : given.d[axis];
    return CLI_OK;
}

static cli_status set_shape(const cli_job *job, const cli_input *input) {
    nb_dims shape;
    CLI_TRY(cli_running_shape(job, input, &shape));
    return cli_check(nb_context_set_input_shape(job->context, input->name, shape));
}

static cli_status set_values(const cli_job *job, const cli_input *input, nb_dims shape) {
    nb_array values;
    CLI_CALL(input->is_given ? nb_array_convert(&input->values, NB_INT64, NB_LAYOUT_LINEAR, &values)
                             : nb_array_create(NB_INT64, shape, NB_LAYOUT_LINEAR, &values));
    size_t count = (size_t)nb_dims_volume(values.shape);
    nb_status status = NB_OK;
    if (!input->is_given)
        status = nb_engine_get_profile_values(job->engine, job->profile, input->name, NULL,
                                              values.data, NULL, count);
    if (status == NB_OK)
        status = nb_context_set_input_values(job->context, input->name, values.data, count);
    cli_status result = cli_check(status);
    nb_array_release(&values);
    return result;
}

static cli_status try_profile(cli_job *job, int32_t profile) {
    job->profile = profile;
    CLI_CALL(nb_context_set_profile(job->context, profile));
    for (const nb_io_info *io = job->io; io < job->io + job->io_count && io->is_input; io++) {
        const cli_input *input = input_named(job, io->name);
        CLI_TRY(io->decides_shape ? set_values(job, input, io->shape) : set_shape(job, input));
    }
    return CLI_OK;
}

/* The ranges of states, and of the inputs of a branch, are checked only with all other shapes. */
static cli_status try_with_states(cli_job *job, int32_t profile) {
    nb_dims shape;
    CLI_TRY(try_profile(job, profile));
    CLI_TRY(cli_make_up_states(job));
    CLI_TRY(cli_start_states(job, job->context));
    const nb_io_info *last = job->io + job->io_count - 1;
    return job->io_count ? cli_check(nb_context_get_max_shape(job->context, last->name, &shape))
                         : CLI_OK;
}

static cli_status choose_profile(cli_job *job) {
    int32_t count = nb_engine_profile_count(job->engine);
    if (job->options->used_profile >= 0 || count == 1)
        return try_with_states(job,
                               job->options->used_profile >= 0 ? job->options->used_profile : 0);
    const char **reasons = CLI_NEW(const char *, (size_t)count);
    for (int32_t profile = 0; profile < count; profile++) {
        if (try_with_states(job, profile) == CLI_OK)
            return CLI_OK;
        reasons[profile] = cli_error();
    }
    cli_set_error("no profile takes these inputs");
    for (int32_t profile = 0; profile < count; profile++)
        cli_set_error("%s\n  %s", cli_error(), reasons[profile]);
    return CLI_FAILED;
}

static cli_status make_buffer(const cli_job *job, const nb_io_info *io, nb_array *buffer) {
    nb_dims shape;
    CLI_CALL(nb_context_get_max_shape(job->context, io->name, &shape));
    int64_t most = nb_dims_volume(shape); /* data seldom comes near a bound that high */
    bool grows = !io->is_input && (most < 0 || (io->depends_on_data && most > INT32_MAX));
    job->is_unbounded[io - job->io] = grows;
    for (int axis = 0; grows && axis < shape.rank; axis++)
        shape.d[axis] = 0;
    if (!io->is_input)
        return cli_check(nb_array_create(io->type, shape, io->layout, buffer));
    const cli_input *input = input_named(job, io->name);
    if (!input->is_given)
        return cli_generate(input, io->type, shape, io->layout, buffer);
    if (nb_array_convert(&input->values, io->type, io->layout, buffer) != NB_OK)
        return CLI_FAIL("input \"%s\": %s", io->name, nb_last_error());
    return CLI_OK;
}

cli_status cli_job_prepare(cli_job *job) {
    CLI_TRY(cli_job_open(job, false));
    CLI_TRY(cli_read_inputs(job));
    return cli_job_finish(job);
}

cli_status cli_job_finish(cli_job *job) {
    if (job->is_model) {
        CLI_TRY(cli_job_build(job));
        CLI_TRY(list_io(job));
        CLI_TRY(cli_list_states(job));
    }
    return cli_job_bind(job);
}

static cli_status create_context(const cli_job *job, nb_context **context) {
    nb_context_options options = {.no_graphs = job->options->no_graphs,
                                  .check_finite = job->options->check_finite};
    CLI_CALL(nb_context_create(job->engine, &options, context));
    if (job->options->memory_limit != SIZE_MAX)
        CLI_CALL(nb_context_set_memory_limit(*context, job->options->memory_limit));
    return cli_check(nb_context_set_iteration_limit(*context, job->options->iteration_limit));
}

cli_status cli_bind_array(const cli_job *job, nb_context *context, int32_t index, nb_array *array) {
    const char *name = job->io[index].name;
    return cli_check(
        job->is_unbounded[index]
            ? nb_context_set_output_allocator(context, name, nb_allocate_in_array, array)
            : nb_context_set_tensor_address(context, name, array->data));
}

cli_status cli_job_add_context(const cli_job *job, nb_context **context) {
    CLI_TRY(create_context(job, context));
    cli_job other = *job;
    other.context = *context;
    CLI_TRY(try_profile(&other, job->profile));
    return cli_start_states(job, *context);
}

static cli_status bind_buffers(cli_job *job) {
    job->is_unbounded = CLI_NEW(bool, (size_t)job->io_count);
    for (int32_t i = 0; i < job->io_count; i++) {
        if (job->io[i].decides_shape)
            continue;
        nb_array_release(&job->buffers[i]);
        CLI_TRY(make_buffer(job, &job->io[i], &job->buffers[i]));
        CLI_TRY(cli_bind_array(job, job->context, i, &job->buffers[i]));
    }
    return CLI_OK;
}

/* A failure here is left for the run that counts to report. */
static cli_status settle_generated_indices(cli_job *job) {
    bool has_any = false;
    for (size_t i = 0; i < job->input_count; i++)
        has_any |= cli_gets_ones(&job->inputs[i]);
    for (size_t attempt = 0;
         has_any && cli_check(nb_context_execute_host(job->context)) != CLI_OK &&
         cli_try_zeros(job, attempt);
         attempt++) {
        CLI_TRY(cli_start_states(job, job->context));
        CLI_TRY(bind_buffers(job));
    }
    return has_any ? cli_start_states(job, job->context) : CLI_OK;
}

cli_status cli_job_bind(cli_job *job) {
    CLI_TRY(create_context(job, &job->context));
    CLI_TRY(choose_profile(job));
    CLI_TRY(bind_buffers(job));
    return settle_generated_indices(job);
}

cli_status cli_job_execute(cli_job *job) {
    CLI_CALL(nb_context_execute_host(job->context));
    for (int32_t i = 0; i < job->io_count; i++)
        if (job->io[i].depends_on_data)
            CLI_CALL(
                nb_context_get_tensor_shape(job->context, job->io[i].name, &job->buffers[i].shape));
    return CLI_OK;
}

int32_t cli_job_first_output(const cli_job *job) {
    int32_t first = 0;
    while (first < job->io_count && job->io[first].is_input)
        first++;
    return first;
}

int64_t cli_job_batch(const cli_job *job) {
    for (int32_t i = 0; i < job->io_count && job->io[i].is_input; i++)
        if (job->buffers[i].shape.rank > 1)
            return job->buffers[i].shape.d[0];
    return 1;
}

void cli_job_close(cli_job *job) {
    nb_context_destroy(job->context);
    for (int32_t i = 0; i < job->io_count; i++)
        nb_array_release(&job->buffers[i]);
    release_inputs(job);
    nb_engine_destroy(job->engine);
    nb_engine_destroy(job->old_engine);
    nb_network_destroy(job->network);
    nb_free(job->listed);
}

cli_status cli_with_job(const cli_options *options, const char *path,
                        cli_status (*work)(cli_job *)) {
    cli_job job = {.options = options, .path = path};
    cli_status status = work(&job);
    cli_job_close(&job);
    return status;
}
