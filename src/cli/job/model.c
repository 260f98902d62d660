/* From an ONNX file and the flags to a network, and on to an engine. */
#include "cli/job/accuracy.h"
#include "cli/job/job.h"
#include "cli/job/self_test.h"
#include "cli/output/output.h"
#include <string.h>

/* ---- Formats ---- */

bool cli_is_float(nb_type type) {
    return type == NB_FLOAT32 || type == NB_FLOAT16 || type == NB_BFLOAT16 || type == NB_FLOAT64;
}

/* A pattern leaves alone what it cannot mean: token ids stay integers, and logits linear. */
void cli_apply_format(const cli_spec *formats, const char *name, int32_t rank, nb_type *type,
                      nb_layout *layout) {
    const cli_spec *spec = cli_find_spec(formats, 0, name);
    if (!spec)
        return;
    bool is_exact = strcmp(spec->name, name) == 0;
    if (spec->type &&
        (is_exact || (cli_is_float(spec->type) == cli_is_float(*type) && *type != NB_BOOL)))
        *type = spec->type;
    if (is_exact || rank >= 3)
        *layout = spec->layout;
}

static cli_status set_formats(nb_network *network, const cli_spec *formats, bool of_inputs) {
    int32_t count = of_inputs ? nb_network_input_count(network) : nb_network_output_count(network);
    const char **names = CLI_NEW(const char *, (size_t)count);
    for (int32_t i = 0; i < count; i++) {
        const nb_tensor *tensor =
            of_inputs ? nb_network_input(network, i) : nb_network_output(network, i);
        nb_type type = nb_tensor_type(tensor);
        nb_layout layout = NB_LAYOUT_LINEAR;
        names[i] =
            of_inputs ? nb_network_input_name(network, i) : nb_network_output_name(network, i);
        cli_apply_format(formats, names[i], nb_tensor_shape(tensor).rank, &type, &layout);
        CLI_CALL(nb_network_set_io_format(network, names[i], type, layout));
    }
    return cli_check_names(formats, names, (size_t)count, of_inputs ? "input" : "output");
}

/* ---- Importing ---- */

/* An item of --shapes with a guess at each open extent: a batch of one, of a modest size. */
static const char *example_shape(const cli_input *input, nb_dims shape) {
    if (shape.rank < 0)
        shape = NB_DIMS(1, 3, 224, 224);
    int channels = shape.rank == 4 && shape.d[3] > 0 && shape.d[3] <= 4 ? 3 : 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool is_image = shape.rank == 4 && axis > 0;
        if (shape.d[axis] < 0)
            shape.d[axis] = axis == 0 ? 1 : !is_image ? 128 : axis == channels ? 3 : 224;
    }
    return cli_join(cli_spec_name(input->name), ":", cli_extents_text(shape));
}

static cli_status check_shapes_are_given(const cli_job *job, int32_t profile) {
    enum { MOST_LISTED = 256 };
    const char *open = "", *example = "";
    int listed = 0;
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        nb_dims shape = cli_input_shape(job, input, profile, CLI_OPT);
        if (!cli_is_open(shape))
            continue;
        if (++listed > MOST_LISTED)
            break;
        open = cli_join(open, ", and ",
                        cli_format("input \"%s\" has the dynamic shape %s", input->name,
                                   cli_dims_text(input->declared, input->axis_names)));
        example = cli_join(example, ",", example_shape(input, shape));
    }
    if (!open[0])
        return CLI_OK;
    return CLI_FAIL("%s%s\nGive the shapes, as in --shapes %s\n"
                    "or their range, with %s, %s and %s.",
                    job->options->profile_count > 1 ? cli_format("profile %d: ", profile) : "",
                    open, cli_shell_word(example), cli_flag("--min-shapes"),
                    cli_flag("--opt-shapes"), cli_flag("--max-shapes"));
}

/* Whether the engine has to take other values of an input than the given ones. */
static bool values_vary(const cli_options *options, const char *name) {
    bool vary = options->profile_count > 1 && cli_find_spec(options->values[CLI_EXACT], 0, name);
    for (int32_t profile = 0; profile < options->profile_count; profile++)
        for (int point = CLI_MIN; point <= CLI_MAX; point++)
            vary |= cli_find_spec(options->values[point], profile, name) != NULL;
    return vary;
}

static bool has_fixed_shape(const cli_job *job, const cli_input *input) {
    nb_dims min = cli_input_shape(job, input, 0, CLI_MIN),
            max = cli_input_shape(job, input, 0, CLI_MAX);
    return job->options->profile_count == 1 && !cli_is_open(min) && min.rank == max.rank &&
           memcmp(min.d, max.d, (size_t)min.rank * sizeof *min.d) == 0;
}

/* A frozen input takes all that is computed from it out of the engine. So a file that holds data,
 * rather than a few settings, is never frozen by a command that times or checks the engine. */
static nb_freezing freezing_of(const cli_job *job, const cli_input *input) {
    enum { MOST_EXTENTS = 64 };
    bool may_be_a_shape = !cli_is_float(input->type) && input->values.shape.rank <= 1 &&
                          nb_dims_volume(input->values.shape) <= MOST_EXTENTS;
    return job->wants_only_results || !input->has_file || may_be_a_shape ? NB_FREEZE_IF_NEEDED
                                                                         : NB_FREEZE_IF_SETTING;
}

/* Tells the importer all that is settled, since some models import only with fixed shapes. */
static cli_status make_samples(const cli_job *job, nb_onnx_options *importing) {
    const cli_input *end = job->inputs + job->input_count;
    nb_onnx_sample *samples = CLI_NEW(nb_onnx_sample, job->input_count);
    *importing = (nb_onnx_options){.samples = samples,
                                   .use_sample_shapes = job->options->profile_count == 1,
                                   .map_external_data = job->options->maps_files};
    for (const cli_input *input = job->inputs; input < end; input++)
        if (input->declared.rank < 0 && !has_fixed_shape(job, input))
            importing->use_sample_shapes = false; /* this sample is to give only a rank */
    for (const cli_input *input = job->inputs; input < end; input++) {
        nb_dims shape = cli_input_shape(job, input, 0, CLI_OPT);
        if (shape.rank < 0)
            return check_shapes_are_given(job, 0);
        if (cli_is_open(shape) || (importing->use_sample_shapes && !has_fixed_shape(job, input)))
            continue;
        if (input->declared.rank >= 0 && cli_may_be_state(job, input))
            continue; /* its extents may change from run to run, and its values do */
        /* The file of a build is a self-test's sample, which must not change the engine. */
        bool has_values = input->is_given && !values_vary(job->options, input->name) &&
                          !(input->has_file && job->options->self_test);
        samples[importing->sample_count++] =
            (nb_onnx_sample){.name = input->name,
                             .type = input->type,
                             .shape = has_values ? input->values.shape : shape,
                             .values = has_values ? input->values.data : NULL,
                             .freezing = freezing_of(job, input)};
    }
    return CLI_OK;
}

/* False if the flags leave it open, or if it is one that the builder will refuse. */
static bool find_range(const cli_job *job, const cli_input *input, int32_t profile,
                       nb_shape_range *range) {
    *range = (nb_shape_range){.name = input->name};
    if (job->refitted)
        return nb_engine_get_profile_shape(job->refitted, profile, input->name, &range->min,
                                           &range->opt, &range->max) == NB_OK &&
               range->min.rank == input->declared.rank;
    range->min = cli_input_shape(job, input, profile, CLI_MIN);
    range->opt = cli_input_shape(job, input, profile, CLI_OPT);
    range->max = cli_input_shape(job, input, profile, CLI_MAX);
    int rank = cli_input_shape(job, input, 0, CLI_OPT).rank;
    bool ok = !cli_is_open(range->min) && range->min.rank == rank && range->opt.rank == rank &&
              range->max.rank == rank;
    for (int axis = 0; ok && axis < rank; axis++)
        ok = range->min.d[axis] <= range->opt.d[axis] && range->opt.d[axis] <= range->max.d[axis] &&
             range->max.d[axis] <= INT32_MAX;
    return ok;
}

/* Returns whether some extent of an input that stays dynamic has one value in a profile. */
static bool make_ranges(const cli_job *job, nb_onnx_options *importing) {
    int32_t profiles =
        job->refitted ? nb_engine_profile_count(job->refitted) : job->options->profile_count;
    nb_shape_range *ranges = CLI_NEW(nb_shape_range, job->input_count * (size_t)profiles);
    bool may_fix = false;
    importing->ranges = ranges;
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        bool ok = true;
        for (int32_t profile = 0; ok && profile < profiles; profile++)
            ok = find_range(job, input, profile, &ranges[profile]);
        if (!ok)
            continue;
        nb_dims stated = job->listed[input - job->inputs].shape; /* a refit narrows `declared` */
        for (int axis = 0; axis < ranges->min.rank; axis++)
            may_fix |= ranges->min.d[axis] == ranges->max.d[axis] &&
                       (stated.rank < 0 || stated.d[axis] < 0) &&
                       !(importing->use_sample_shapes && has_fixed_shape(job, input));
        ranges += profiles;
        importing->range_count += (size_t)profiles;
    }
    return may_fix;
}

static nb_status import_once(cli_job *job, const nb_onnx_options *importing) {
    nb_network_destroy(job->network);
    job->network = NULL;
    nb_status status = nb_network_create(&job->network);
    if (status == NB_OK)
        status = nb_network_allow_out_of_range(job->network, job->options->allows_out_of_range);
    return status == NB_OK ? nb_network_import_onnx(job->network, job->path, importing) : status;
}

/* The engine's inputs keep the model's dynamic axes, unless some operator needs a number. */
static nb_status import_with_ranges(cli_job *job, nb_onnx_options importing) {
    bool may_fix = make_ranges(job, &importing);
    importing.keep_extents_dynamic = true;
    nb_status status = import_once(job, &importing);
    importing.keep_extents_dynamic = false;
    return may_fix && (status == NB_ERROR_UNSUPPORTED || status == NB_ERROR_INVALID_ARGUMENT)
               ? import_once(job, &importing)
               : status;
}

static void find_folding_input(cli_job *job) {
    bool is_folded = true;
    for (int32_t i = 0; i < nb_network_output_count(job->network); i++)
        is_folded &= nb_tensor_is_constant(nb_network_output(job->network, i));
    for (size_t i = 0; is_folded && !job->folding_input && i < job->input_count; i++)
        if (cli_is_float(job->inputs[i].type) &&
            nb_tensor_is_constant(nb_network_find_tensor(job->network, job->inputs[i].name)))
            job->folding_input = job->inputs[i].name;
}

cli_status cli_job_check_unfolded(const cli_job *job, const char *action) {
    if (!job->folding_input)
        return CLI_OK;
    return CLI_FAIL("%s: input \"%s\" has to be frozen, and the outputs are then constants, which "
                    "leaves nothing to %s",
                    job->path, job->folding_input, action);
}

static cli_status check_import(const cli_job *job, nb_status status) {
    nb_detail detail = status == NB_OK ? NB_DETAIL_NONE : nb_last_detail();
    if (detail != NB_DETAIL_NEEDS_FROZEN_INPUT && detail != NB_DETAIL_SHAPE_FROM_DATA)
        return cli_check(status);
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++)
        if (freezing_of(job, input) == NB_FREEZE_IF_SETTING)
            return CLI_FAIL("%s\nOnly `netbuild run` freezes an input that holds data, since all "
                            "that is computed from it then leaves the engine.",
                            nb_last_error());
    return cli_check(status);
}

cli_status cli_job_import(cli_job *job) {
    const cli_options *options = job->options;
    nb_onnx_options importing;
    CLI_TRY(make_samples(job, &importing));
    CLI_TRY(check_import(job, import_with_ranges(job, importing)));
    find_folding_input(job);
    CLI_TRY(set_formats(job->network, options->input_formats, true));
    CLI_TRY(set_formats(job->network, options->output_formats, false));
    CLI_TRY(cli_declare_states(job));
    for (int is_exact = 0; is_exact < 2; is_exact++) /* a name counts before a pattern */
        for (const cli_spec *pin = options->layer_precisions; pin; pin = pin->next)
            if (is_exact == (strchr(pin->name, '*') == NULL))
                CLI_CALL(nb_network_set_layer_precision(job->network, pin->name, pin->precision));
    return CLI_OK;
}

/* ---- Profiles ---- */

/* An item of --values with as many as the input holds. */
static const char *example_values(const cli_job *job, const cli_input *input, int32_t profile) {
    const char *values = "";
    for (int64_t i = 0; i < nb_dims_volume(cli_input_shape(job, input, profile, CLI_OPT)); i++)
        values = cli_join(values, "x", cli_format("%d", 2 + (int)(i % 2)));
    return cli_shell_word(cli_join(cli_spec_name(input->name), ":", values));
}

static cli_status set_value_range(const cli_job *job, const cli_input *input, int32_t index,
                                  bool is_optional, nb_profile *profile) {
    const cli_spec *given[CLI_POINTS];
    for (int point = 0; point < CLI_POINTS; point++)
        given[point] = cli_find_spec(job->options->values[point], index, input->name);
    const cli_spec *min = cli_spec_at(given, CLI_MIN), *opt = cli_spec_at(given, CLI_OPT),
                   *max = cli_spec_at(given, CLI_MAX);
    if (!opt && is_optional)
        return CLI_OK;
    if (!opt)
        return CLI_FAIL("the values of input \"%s\" decide a shape\nGive them, as in --values %s\n"
                        "or their range, with --min-values, --opt-values and --max-values.",
                        input->name, example_values(job, input, index));
    if (min->reals || opt->reals || max->reals)
        return CLI_FAIL("input \"%s\": a range of values takes only integers", input->name);
    if (min->value_count != opt->value_count || max->value_count != opt->value_count)
        return CLI_FAIL("input \"%s\": min, opt and max differ in their number of values",
                        input->name);
    return cli_check(nb_profile_set_values(profile, input->name, min->values, opt->values,
                                           max->values, opt->value_count));
}

static cli_status add_profile(const cli_job *job, nb_builder *builder, int32_t index) {
    nb_profile *profile;
    CLI_CALL(nb_builder_add_profile(builder, &profile));
    CLI_CALL(nb_profile_set_data_bound(profile, job->options->data_bound));
    int32_t place = -1; /* the network has the inputs in the same order */
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        const char *next = nb_network_input_name(job->network, place + 1);
        if (!next || strcmp(next, input->name) != 0) /* it was frozen */
            continue;
        place++;
        CLI_CALL(nb_profile_set_shape(profile, input->name,
                                      cli_input_shape(job, input, index, CLI_MIN),
                                      cli_input_shape(job, input, index, CLI_OPT),
                                      cli_input_shape(job, input, index, CLI_MAX)));
        bool is_optional = nb_network_input_chooses_branch(job->network, place);
        if (is_optional || nb_network_input_decides_shape(job->network, place))
            CLI_TRY(set_value_range(job, input, index, is_optional, profile));
        else if (values_vary(job->options, input->name) ||
                 (input->is_given && !input->has_file && job->options->engine_path))
            cli_say("warning: input \"%s\" decides no shape, so the engine takes any values",
                    input->name);
    }
    return CLI_OK;
}

/* ---- Building ---- */

/* The library has escaped the model's names. */
static void print_pass(void *stream, const char *pass, const char *text) {
    cli_clear_progress();
    fprintf(stream, "---- after %s ----\n%s\n", pass, text);
    fflush(stream); /* what a later pass does wrong must not lose it */
}

static cli_status trace_passes(nb_builder *builder, const cli_options *options) {
    FILE *stream = cli_is_standard_output(options->engine_path) ? stderr : stdout;
    return cli_check_at(
        nb_builder_set_pass_callback(builder, options->printed_passes, print_pass, stream),
        "--print-after");
}

static cli_status configure(nb_builder *builder, const cli_options *options) {
    nb_precision precision = options->fp16      ? NB_PRECISION_FP16
                             : options->bf16    ? NB_PRECISION_BF16
                             : options->no_tf32 ? NB_PRECISION_FP32
                                                : NB_PRECISION_DEFAULT;
    CLI_CALL(nb_builder_set_target(builder, options->target));
    CLI_CALL(nb_builder_set_device(builder, options->device));
    CLI_CALL(nb_builder_set_compute_capability(builder, options->compute_capability));
    CLI_CALL(nb_builder_assume_fusions(builder, options->assume_fusions));
    CLI_CALL(nb_builder_set_threads(builder, options->threads));
    CLI_CALL(nb_builder_set_precision(builder, precision));
    CLI_CALL(nb_builder_set_refittable(builder, options->refittable));
    for (size_t i = 0; i < options->metadata_count; i++)
        CLI_CALL(
            nb_builder_set_metadata(builder, options->metadata[i].key, options->metadata[i].value));
    if (options->level >= 0)
        CLI_CALL(nb_builder_set_optimization_level(builder, options->level));
    if (options->workspace_limit != SIZE_MAX)
        CLI_CALL(nb_builder_set_workspace_limit(builder, options->workspace_limit));
    if (options->excluded_tactics)
        CLI_CALL(nb_builder_exclude_tactics(builder, options->excluded_tactics));
    if (options->printed_passes)
        CLI_TRY(trace_passes(builder, options));
    return cli_check(nb_builder_set_progress_callback(builder, cli_show_progress, NULL));
}

/* The job's lists of inputs and outputs point into the old engine, so it keeps that too. */
static cli_status retune(nb_builder *builder, cli_job *job) {
    job->old_engine = job->engine;
    return cli_check(nb_builder_retune(builder, job->old_engine, &job->engine));
}

static cli_status build_with(nb_builder *builder, cli_job *job) {
    CLI_TRY(configure(builder, job->options));
    for (int32_t profile = 0; job->is_model && profile < job->options->profile_count; profile++)
        CLI_TRY(add_profile(job, builder, profile));
    CLI_TRY(cli_set_self_test(builder, job));
    const char *cache = job->options->timing_cache;
    bool is_new = cache && cli_is_new_file(cache);
    if (is_new)
        CLI_TRY(cli_check_destination(cache, NULL));
    bool is_ignored = cache && !is_new && nb_builder_load_timing_cache(builder, cache) != NB_OK;
    if (is_ignored)
        cli_say("warning: %s; it is ignored and left as it is", nb_last_error());
    CLI_TRY(job->is_model ? cli_build_accurately(builder, job) : retune(builder, job));
    return cache && !is_ignored ? cli_check(nb_builder_save_timing_cache(builder, cache)) : CLI_OK;
}

static cli_status build_once(cli_job *job) {
    nb_builder *builder;
    CLI_CALL(nb_builder_create(&builder));
    cli_status status = build_with(builder, job);
    cli_clear_progress();
    nb_builder_destroy(builder);
    return status;
}

cli_status cli_job_build(cli_job *job) {
    if (job->is_model && !job->network) /* a fault in the model comes before a missing flag */
        CLI_TRY(cli_job_import(job));
    if (job->is_model && nb_network_output_count(job->network) == 0)
        return CLI_FAIL("%s: the model has no output", job->path);
    for (int32_t profile = 0; job->is_model && profile < job->options->profile_count; profile++)
        CLI_TRY(check_shapes_are_given(job, profile));

    cli_status status = build_once(job);
    for (size_t attempt = 0;
         status != CLI_OK && job->options->self_test && cli_try_zeros(job, attempt); attempt++)
        status = build_once(job);
    nb_network_destroy(job->network);
    job->network = NULL;
    return status;
}
