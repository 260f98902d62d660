/* Where trtexec's shapes and input files mean something other than netbuild's own flags. */
#include "cli/trtexec/trtexec.h"
#include <string.h>

/* What is to be run belongs to one profile, wherever it stands among the flags. */
static void assign_to_profile(cli_options *options, int32_t profile) {
    for (cli_spec *item = options->shapes[CLI_EXACT]; item; item = item->next)
        item->profile = profile;
    for (cli_spec *item = options->values[CLI_EXACT]; item; item = item->next)
        item->profile = profile;
}

/* For an input that decides a shape, trtexec's "shape" is its values. They are told apart by being
 * as many as the input has elements, and not its shape. */
static bool has_values_as_shape(const cli_options *options, const cli_input *input) {
    int64_t count = nb_dims_volume(input->declared);
    if ((input->type != NB_INT64 && input->type != NB_INT32) || input->declared.rank > 1)
        return false;
    for (int point = 0; point < CLI_POINTS; point++)
        for (const cli_spec *item = options->shapes[point]; item; item = item->next)
            if (!strcmp(item->name, input->name) && (int64_t)item->value_count == count &&
                (input->declared.rank == 0 || count != 1 || item->values[0] != 1))
                return true;
    return false;
}

static void move_to_values(cli_options *options, const char *name) {
    for (int point = 0; point < CLI_POINTS; point++)
        cli_move_specs(&options->shapes[point], name, &options->values[point]);
}

/* trtexec takes 1 for every extent that is left open. That is a fair guess only at a batch. */
void trt_assume_batch(const cli_job *job, cli_options *options) {
    if (options->profile_count > 1)
        return;
    const char *names = "", *example = "";
    cli_spec *assumed = NULL;
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        nb_dims shape = cli_input_shape(job, input, 0, CLI_OPT);
        if (shape.rank >= 0 && nb_dims_volume(shape) >= 0)
            continue;
        shape.d[0] = shape.d[0] < 0 ? 1 : shape.d[0];
        if (shape.rank < 0 || nb_dims_volume(shape) < 0)
            return;
        cli_append_spec(&assumed, (cli_spec){.name = input->name, .shape = shape});
        names = cli_join(names, ", ", cli_format("\"%s\"", input->name));
        shape.d[0] = 8;
        example = cli_join(example, ",",
                           cli_join(cli_spec_name(input->name), ":", cli_extents_text(shape)));
    }
    if (assumed)
        cli_say("warning: the dynamic batch of %s is fixed at 1\nFor another, give it as in "
                "--shapes=%s\nor its range, with --minShapes, --optShapes and --maxShapes.",
                names, cli_shell_word(example));
    for (; assumed; assumed = assumed->next)
        cli_append_spec(&options->shapes[CLI_EXACT], *assumed);
}

void trt_settle_model(const cli_job *job, trt_options *options) {
    cli_options *common = &options->common;
    assign_to_profile(common, common->used_profile);
    for (size_t i = 0; i < job->input_count; i++)
        if (has_values_as_shape(common, &job->inputs[i]))
            move_to_values(common, job->inputs[i].name);
}

/* ---- Engines ---- */

/* A raw file has to be of the size of the shape that is run, which is the profile's `opt` by
 * default. */
static cli_status fix_shape(const cli_job *job, const cli_input *input, cli_options *options) {
    nb_dims shape = cli_input_shape(job, input, 0, CLI_EXACT), opt;
    CLI_CALL(nb_engine_get_profile_shape(job->engine, options->used_profile, input->name, NULL,
                                         &opt, NULL));
    for (int axis = 0; axis < shape.rank; axis++)
        shape.d[axis] = shape.d[axis] < 0 ? opt.d[axis] : shape.d[axis];
    cli_append_spec(&options->shapes[CLI_EXACT], (cli_spec){.name = input->name, .shape = shape});
    return CLI_OK;
}

static cli_status place_files(const cli_job *job, trt_options *options) {
    cli_options *common = &options->common;
    const char **names = CLI_NEW(const char *, job->input_count);
    const char **files = CLI_NEW(const char *, common->input_count + job->input_count);
    memcpy((void *)files, (const void *)common->inputs, common->input_count * sizeof *files);
    common->inputs = files;
    for (size_t i = 0; i < job->input_count; i++) {
        names[i] = job->inputs[i].name;
        const cli_spec *file = cli_find_spec(options->input_files, 0, names[i]);
        if (!file)
            continue;
        files[common->input_count++] = cli_format("%s=%s", names[i], file->path);
        nb_array_format format;
        CLI_CALL(nb_array_file_format(file->path, &format));
        if (format == NB_ARRAY_RAW)
            CLI_TRY(fix_shape(job, &job->inputs[i], common));
    }
    return cli_check_names(options->input_files, names, job->input_count, "input");
}

/* With a loaded engine, --optShapes gives the shapes to run that --shapes does not. */
static void run_opt_shapes(cli_options *options) {
    cli_spec *shapes = NULL;
    for (const cli_spec *item = options->shapes[CLI_OPT]; item; item = item->next)
        if (item->profile == options->used_profile)
            cli_append_spec(&shapes, *item);
    for (const cli_spec *item = options->shapes[CLI_EXACT]; item; item = item->next)
        cli_append_spec(&shapes, *item);
    options->shapes[CLI_EXACT] = shapes;
}

cli_status trt_settle_engine(const cli_job *job, trt_options *options) {
    cli_options *common = &options->common;
    if (options->load_path)
        run_opt_shapes(common);
    for (int point = CLI_MIN; point <= CLI_MAX; point++)
        common->shapes[point] = common->values[point] = NULL;
    assign_to_profile(common, 0);
    for (size_t i = 0; i < job->input_count && !job->inputs[i].is_state; i++)
        if (job->io[i].decides_shape && !job->io[i].chooses_branch &&
            has_values_as_shape(common, &job->inputs[i]))
            move_to_values(common, job->inputs[i].name);
    for (cli_spec *item = common->values[CLI_EXACT]; item && !options->load_path;
         item = item->next) {
        int32_t index;
        if (!strchr(item->name, '*') && nb_engine_find_io(job->engine, item->name, &index) != NB_OK)
            cli_move_specs(&common->values[CLI_EXACT], item->name, NULL); /* it was frozen */
    }
    return place_files(job, options);
}
