/* Where samples come from, and what is checked of each. */
#include "builder/accuracy/samples.h"
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>

static void replace_source(nb_builder *builder, nb_sample_source source) {
    nb_bump_release(&builder->accuracy.samples.bump);
    builder->accuracy.samples = source;
}

nb_status nb_builder_set_sample_callback(nb_builder *builder, nb_sample_callback callback,
                                         void *user, int64_t count) {
    NB_REQUIRE(builder);
    if (callback && (count < 1 || count > INT32_MAX))
        return NB_INVALID("the number of samples is %" PRId64 ", and has to be from 1 to %d", count,
                          INT32_MAX);
    replace_source(builder,
                   (nb_sample_source){.callback = callback, .user = user, .count = (size_t)count});
    return NB_OK;
}

static bool copy_source(nb_sample_source *source, const char *folder,
                        const nb_sample_folder_options *options) {
    char *path = nb_bump_copy_string(&source->bump, folder);
    for (size_t end = strlen(folder); path && end > 1 && path[end - 1] == '/';)
        path[--end] = '\0';
    source->folder = path;
    source->makes_batches = options->makes_batches;
    const char *const *names = options->input_names;
    size_t count = source->name_count = names ? options->input_count : 0;
    source->names = nb_bump_allocate(&source->bump, (count + 1) * sizeof(char *));
    bool ok = path && source->names;
    for (size_t i = 0; ok && i < count; i++)
        ok = (source->names[i] = nb_bump_copy_string(&source->bump, names[i]));
    return ok;
}

nb_status nb_builder_set_sample_folder(nb_builder *builder, const char *folder,
                                       const nb_sample_folder_options *options) {
    static const nb_sample_folder_options usual;
    NB_REQUIRE(builder);
    options = options ? options : &usual;
    NB_TRY(NB_CHECK_RESERVED(options));
    for (size_t i = 0; options->input_names && i < options->input_count; i++)
        NB_REQUIRE(options->input_names[i]);
    struct stat facts;
    if (folder && stat(folder, &facts) != 0)
        return NB_FAIL(NB_ERROR_IO, "%s: cannot read the samples: %s", folder, strerror(errno));
    if (folder && !S_ISDIR(facts.st_mode))
        return NB_INVALID("%s is a file; give the folder that holds the samples", folder);
    nb_sample_source source = {0};
    if (folder && !copy_source(&source, folder, options)) {
        nb_bump_release(&source.bump);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    replace_source(builder, source);
    return NB_OK;
}

nb_status nb_samples_open(nb_samples *samples, nb_builder *builder, const nb_engine *engine) {
    const nb_sample_source *source = &builder->accuracy.samples;
    *samples = (nb_samples){builder, engine, .count = source->callback ? source->count : 0,
                            .input_count = engine->graph->inputs.count};
    NB_TRY(source->folder ? nb_samples_list_folder(samples) : NB_OK);
    return source->makes_batches ? nb_samples_make_batches(samples) : NB_OK;
}

void nb_samples_release(nb_samples *samples) {
    for (size_t i = 0; samples->held && i < samples->input_count; i++)
        nb_array_release(&samples->held[i].array);
    nb_free(samples->held);
    nb_free(samples->batches.items);
    nb_free((void *)samples->paths);
    nb_bump_release(&samples->bump);
    nb_cache_release(&samples->code);
}

static const char *path_of(const nb_samples *samples, size_t sample, size_t input) {
    size_t inputs = samples->input_count;
    return samples->paths && input < inputs ? samples->paths[sample * inputs + input] : NULL;
}

static void blame_whole(const nb_samples *samples, size_t sample, size_t input) {
    const char *path = path_of(samples, sample, input);
    if (path)
        nb_prefix_error("%s", path);
    else
        nb_prefix_error("sample %zu", sample);
}

void nb_samples_blame(const nb_samples *samples, size_t sample, size_t input) {
    blame_whole(samples, samples->batches.count ? samples->batches.items[sample].sample : sample,
                input);
}

/* An infinity is let through, since a mask may hold one. */
static nb_status refuse_nan(const nb_array *array) {
    bool is_plain = array->type == NB_FLOAT32 && array->layout == NB_LAYOUT_LINEAR;
    int64_t count = nb_array_size(array) && array->data ? nb_dims_volume(array->shape) : 0;
    for (int64_t i = 0; i < count && !nb_type_is_integer(array->type); i++)
        if (isnan(is_plain ? ((const float *)array->data)[i] : nb_array_get(array, i)))
            return NB_INVALID("element %" PRId64 " is NaN, and a sample has to hold numbers", i);
    return NB_OK;
}

static nb_status adapt(nb_array given, const nb_port *port, nb_array *array) {
    if (given.type == NB_UINT16 && port->type == NB_BFLOAT16) /* NumPy's carrier for it */
        given.type = NB_BFLOAT16;
    nb_status status = refuse_nan(&given);
    if (status == NB_OK)
        status = nb_array_convert(&given, port->decides_shape ? NB_INT64 : port->type,
                                  given.shape.rank == port->shape.rank && !port->decides_shape
                                      ? port->layout
                                      : NB_LAYOUT_LINEAR,
                                  array);
    if (status != NB_OK)
        nb_prefix_error("input \"%s\"", port->name);
    return status;
}

static nb_status ask_callback(const nb_sample_source *source, size_t sample, const char *input,
                              nb_array *given) {
    nb_set_error("%s", ""); /* whatever is there afterwards comes from the callback's own calls */
    nb_status status = source->callback(source->user, (int64_t)sample, input, given);
    if (status == NB_OK)
        return NB_OK;
    return NB_FAIL(status, "sample %zu: the callback failed for input \"%s\"%s%s", sample, input,
                   nb_last_error()[0] ? ": " : "", nb_last_error());
}

nb_status nb_samples_read_whole(const nb_samples *samples, size_t sample, size_t input,
                                nb_array *array) {
    const nb_port *port = &samples->engine->graph->inputs.items[input];
    const char *path = path_of(samples, sample, input);
    nb_array given = {0};
    NB_TRY(path ? nb_array_load(path, &given)
                : ask_callback(&samples->builder->accuracy.samples, sample, port->name, &given));
    nb_status status = adapt(given, port, array);
    if (path)
        nb_array_release(&given);
    if (status != NB_OK)
        blame_whole(samples, sample, input);
    return status;
}
