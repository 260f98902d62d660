/* The inputs' shapes and values: from files and from flags. */
#include "cli/job/job.h"
#include <string.h>

/* ---- Shapes ---- */

const cli_spec *cli_spec_at(const cli_spec *const *given, cli_point point) {
    static const cli_point stand_ins[] = {CLI_EXACT, CLI_OPT, CLI_MAX, CLI_MIN};
    if (point == CLI_EXACT || given[point])
        return given[point];
    if (given[CLI_OPT])
        return given[CLI_OPT];
    for (size_t i = 0; i < CLI_COUNT(stand_ins); i++)
        if (given[stand_ins[i]])
            return given[stand_ins[i]];
    return NULL;
}

bool cli_is_open(nb_dims shape) {
    bool open = shape.rank < 0;
    for (int axis = 0; axis < shape.rank; axis++)
        open |= shape.d[axis] < 0;
    return open;
}

typedef struct {
    const cli_job *job;
    int32_t profile;
    bool uses_files;
} shaping;

static bool gives_shape(const shaping *s, const cli_input *input) {
    return input->is_given && (s->uses_files || !input->has_file);
}

/* The shape that a file or a flag gives this very input, or else the declared one. */
static nb_dims own_shape(const shaping *s, const cli_input *input, cli_point point,
                         bool *is_ranged) {
    const cli_spec *given[CLI_POINTS], file = {.shape = input->values.shape};
    for (int k = 0; k < CLI_POINTS; k++)
        given[k] = cli_find_spec(s->job->options->shapes[k], s->profile, input->name);
    if (gives_shape(s, input) && (point == CLI_EXACT || !given[CLI_EXACT]))
        given[CLI_EXACT] = &file;
    *is_ranged = given[CLI_MIN] || given[CLI_OPT] || given[CLI_MAX];
    const cli_spec *spec = cli_spec_at(given, point);
    return spec ? spec->shape : input->declared;
}

static bool has_axis(const cli_input *input, const char *name) {
    for (int axis = 0; axis < input->declared.rank; axis++)
        if (input->axis_names[axis] && !strcmp(input->axis_names[axis], name))
            return true;
    return false;
}

/* The extent that some input gives the axes of a name, or -1. A range counts before a file. */
static int64_t named_extent(const shaping *s, const char *name, cli_point point, bool needs_range) {
    const cli_job *job = s->job;
    cli_spec *const *shapes = job->options->shapes;
    if (needs_range && !shapes[CLI_MIN] && !shapes[CLI_OPT] && !shapes[CLI_MAX])
        return -1;
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        if (!has_axis(input, name))
            continue;
        bool is_ranged;
        nb_dims shape = own_shape(s, input, point, &is_ranged);
        for (int axis = 0; axis < shape.rank && (is_ranged || !needs_range); axis++)
            if (input->axis_names[axis] && !strcmp(input->axis_names[axis], name) &&
                shape.d[axis] >= 0)
                return shape.d[axis];
    }
    return -1;
}

/* Whether a point of an input's range is left to the other end of it. The shape that is run comes
 * first then, even if only another input gives it. */
static bool lacks_point(const shaping *s, const cli_input *input, cli_point point) {
    cli_spec *const *shapes = s->job->options->shapes;
    return !gives_shape(s, input) && !cli_find_spec(shapes[point], s->profile, input->name) &&
           !cli_find_spec(shapes[CLI_OPT], s->profile, input->name) &&
           !cli_find_spec(shapes[CLI_EXACT], s->profile, input->name);
}

static nb_dims shape_at(const shaping *s, const cli_input *input, cli_point point) {
    bool is_ranged;
    nb_dims shape = own_shape(s, input, point, &is_ranged);
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *name = input->axis_names[axis];
        int64_t ranged =
            name && !is_ranged && point != CLI_EXACT ? named_extent(s, name, point, true) : -1;
        if (name && is_ranged && point != CLI_EXACT && lacks_point(s, input, point))
            ranged = named_extent(s, name, CLI_EXACT, false);
        if (ranged >= 0)
            shape.d[axis] = ranged;
        else if (name && shape.d[axis] < 0)
            shape.d[axis] = named_extent(s, name, point, false);
    }
    return shape;
}

/* A file is run in one profile only, and a saved engine is not for its self-test's sample alone. So
 * there a file settles only what the flags leave open. */
nb_dims cli_input_shape(const cli_job *job, const cli_input *input, int32_t profile,
                        cli_point point) {
    if (point != CLI_EXACT && (job->options->profile_count > 1 || job->options->self_test)) {
        nb_dims shape = shape_at(&(shaping){job, profile, false}, input, point);
        if (!cli_is_open(shape))
            return shape;
    }
    return shape_at(&(shaping){job, profile, true}, input, point);
}

static bool fits(nb_dims shape, nb_dims declared) {
    bool ok = declared.rank < 0 || shape.rank == declared.rank;
    for (int axis = 0; ok && axis < declared.rank; axis++)
        ok = declared.d[axis] < 0 || declared.d[axis] == shape.d[axis];
    return ok;
}

/* Names the two ways in which an array usually differs from what a model takes. */
static const char *shape_hint(nb_dims shape, nb_dims declared) {
    bool lacks_batch = shape.rank + 1 == declared.rank;
    if (lacks_batch) {
        memmove(shape.d + 1, shape.d, (size_t)shape.rank++ * sizeof *shape.d);
        shape.d[0] = 1;
    }
    if (fits(shape, declared))
        return "; it lacks the batch axis, which array[None] adds";
    if (shape.rank != 4 || !fits(NB_DIMS(shape.d[0], shape.d[3], shape.d[1], shape.d[2]), declared))
        return "";
    return cli_format("; its channels come last, which array%s.transpose(0, 3, 1, 2) changes",
                      lacks_batch ? "[None]" : "");
}

static cli_status check_shape(const cli_input *input, nb_dims shape, const char *giver) {
    if (fits(shape, input->declared))
        return CLI_OK;
    return CLI_FAIL("input \"%s\" has the shape %s, but %s gives %s%s", input->name,
                    cli_dims_text(input->declared, input->axis_names), giver,
                    cli_dims_text(shape, NULL),
                    giver[0] == '-' ? "" : shape_hint(shape, input->declared));
}

const char **cli_input_names(const cli_job *job) {
    const char **names = CLI_NEW(const char *, job->input_count);
    for (size_t i = 0; i < job->input_count; i++)
        names[i] = job->inputs[i].name;
    return names;
}

static cli_status check_flags(const cli_job *job, cli_point point) {
    static const char *const flags[] = {"--min-shapes", "--opt-shapes", "--max-shapes", "--shapes"};
    const cli_options *options = job->options;
    const char **names = cli_input_names(job);
    CLI_TRY(cli_check_names(options->shapes[point], names, job->input_count, "input"));
    CLI_TRY(cli_check_names(options->values[point], names, job->input_count, "input"));
    for (int32_t profile = 0; profile < options->profile_count; profile++)
        for (size_t i = 0; i < job->input_count; i++) {
            const cli_spec *spec = cli_find_spec(options->shapes[point], profile, names[i]);
            if (spec)
                CLI_TRY(check_shape(&job->inputs[i], spec->shape, cli_flag(flags[point])));
        }
    return CLI_OK;
}

/* ---- Files ---- */

cli_status cli_give_input(cli_input *input, const nb_array *array, const char *giver) {
    CLI_TRY(check_shape(input, array->shape, giver));
    if (nb_array_convert(array, input->type, NB_LAYOUT_LINEAR, &input->values) != NB_OK)
        return CLI_FAIL("%s does not suit input \"%s\": %s", giver, input->name, nb_last_error());
    input->is_given = true;
    return CLI_OK;
}

/* The profile whose --shapes and --values are those to run. */
static int32_t running_profile(const cli_job *job) {
    return job->is_model && job->options->used_profile > 0 ? job->options->used_profile : 0;
}

static cli_status load_raw(const cli_job *job, const cli_input *input, const char *path,
                           const nb_array *buffer, nb_array *array) {
    nb_dims shape = cli_input_shape(job, input, running_profile(job), CLI_EXACT);
    int open = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        open += shape.d[axis] < 0;
    if (shape.rank < 0 || open > 1)
        return CLI_FAIL("%s is neither .npy nor .pb, so it has no shape; give that of input \"%s\" "
                        "with --shapes",
                        path, input->name);
    if (nb_array_load_raw(path, buffer->type, shape, buffer->layout, array) != NB_OK)
        return CLI_FAIL(
            "input \"%s\": %s (a file that is neither .npy nor .pb is read as raw values)",
            input->name, nb_last_error());
    return CLI_OK;
}

static cli_status read_file(const cli_job *job, cli_input *input, const char *path) {
    nb_array buffer = {.type = input->type}, array = {0};
    if (job->is_model)
        cli_apply_format(job->options->input_formats, input->name, input->declared.rank,
                         &buffer.type, &buffer.layout);
    else if (!input->is_state)
        buffer.layout = job->io[input - job->inputs].layout;
    nb_array_format format;
    CLI_CALL(nb_array_file_format(path, &format));
    CLI_TRY(format == NB_ARRAY_RAW ? load_raw(job, input, path, &buffer, &array)
                                   : cli_check(nb_array_load(path, &array)));

    /* NumPy has no bfloat16, and uint16 is its usual carrier. */
    bool are_bits = array.type == NB_UINT16 && buffer.type == NB_BFLOAT16;
    nb_type found = array.type;
    array.type = are_bits ? NB_BFLOAT16 : found;
    cli_status status = cli_give_input(input, &array, path);
    nb_array_release(&array);
    if (status == CLI_OK && found != buffer.type)
        cli_say("note: %s holds %s, which is %s %s for input \"%s\"", path, nb_type_name(found),
                are_bits ? "taken as the bits of" : "converted to", nb_type_name(buffer.type),
                input->name);
    CLI_TRY(status);
    input->has_file = true;

    const cli_spec *spec =
        cli_find_spec(job->options->shapes[CLI_EXACT], running_profile(job), input->name);
    if (spec && !fits(input->values.shape, spec->shape))
        return CLI_FAIL("input \"%s\": %s has the shape %s, but --shapes gives %s", input->name,
                        path, cli_dims_text(input->values.shape, NULL),
                        cli_dims_text(spec->shape, NULL));
    return CLI_OK;
}

static cli_status read_values(const cli_job *job, cli_input *input) {
    const cli_spec *spec =
        cli_find_spec(job->options->values[CLI_EXACT], running_profile(job), input->name);
    if (!spec)
        return CLI_OK;
    if (input->is_given)
        return CLI_MISUSE("input \"%s\" has both a file and --values", input->name);
    nb_dims shape = cli_input_shape(job, input, running_profile(job), CLI_EXACT);
    int64_t count = (int64_t)spec->value_count;
    nb_array array = {.type = spec->reals ? NB_FLOAT64 : NB_INT64,
                      .shape = nb_dims_volume(shape) == count ? shape : NB_DIMS(count),
                      .data = spec->reals ? (void *)spec->reals : (void *)spec->values};
    return cli_give_input(input, &array, "--values");
}

cli_status cli_read_inputs(cli_job *job) {
    for (int point = job->is_model ? CLI_MIN : CLI_EXACT; point < CLI_POINTS; point++)
        CLI_TRY(check_flags(job, (cli_point)point));
    const char **paths = CLI_NEW(const char *, job->input_count);
    CLI_TRY(cli_place_files(job, paths));
    for (size_t i = 0; i < job->input_count; i++) {
        if (paths[i])
            CLI_TRY(read_file(job, &job->inputs[i], paths[i]));
        CLI_TRY(read_values(job, &job->inputs[i]));
    }
    return CLI_OK;
}
