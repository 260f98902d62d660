/* netbuild refit */
#include "cli/commands/commands.h"
#include "cli/job/job.h"
#include "cli/output/output.h"
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    cli_options options;
    nb_engine *engine;
    nb_refitter *refitter;
    bool fixes_shapes; /* a model is imported with those that the engine has fixed */
    bool did_fix;      /* and that made a difference */
} refitting;

static cli_status list_weights(const nb_engine *engine) {
    if (nb_engine_weights_count(engine) == 0)
        cli_say("note: the engine has no named weights");
    for (int32_t i = 0; i < nb_engine_weights_count(engine); i++) {
        nb_weights_info info;
        CLI_CALL(nb_engine_get_weights_info(engine, i, &info));
        printf("%s: %s %s%s%s\n", cli_printable(info.name), nb_type_name(info.type),
               cli_dims_text(info.shape, NULL), info.why_fixed ? ", fixed since " : "",
               info.why_fixed ? info.why_fixed : "");
    }
    return CLI_OK;
}

/* ---- From arrays ---- */

static cli_status find_weights(const nb_engine *engine, const char *name, nb_weights_info *info) {
    int32_t index, count = nb_engine_weights_count(engine);
    if (nb_engine_find_weights(engine, name, &index) == NB_OK)
        return cli_check(nb_engine_get_weights_info(engine, index, info));
    const char **names = CLI_NEW(const char *, (size_t)count);
    for (index = 0; index < count; index++) {
        CLI_CALL(nb_engine_get_weights_info(engine, index, info));
        names[index] = info->name;
    }
    return CLI_FAIL("the engine has no weights named \"%s\"%s", name,
                    cli_hint(name, names, (size_t)count, "the names are"));
}

static cli_status set_from_file(const refitting *r, const char *name, const char *path) {
    nb_weights_info info;
    nb_array_format format;
    nb_array given, values = {0};
    if (find_weights(r->engine, name, &info) != CLI_OK)
        return CLI_FAIL("%s: %s", path, cli_error());
    CLI_CALL(nb_array_file_format(path, &format));
    CLI_CALL(format == NB_ARRAY_RAW
                 ? nb_array_load_raw(path, info.type, info.shape, NB_LAYOUT_LINEAR, &given)
                 : nb_array_load(path, &given));
    if (given.type == NB_UINT16 && info.type == NB_BFLOAT16) /* as inputs are read */
        given.type = NB_BFLOAT16;
    nb_status status = nb_array_convert(&given, info.type, NB_LAYOUT_LINEAR, &values);
    if (status == NB_OK)
        status =
            nb_refitter_set_named_weights(r->refitter, name, info.type, values.shape, values.data);
    cli_status result = cli_check_at(status, path);
    nb_array_release(&given);
    nb_array_release(&values);
    return result;
}

/* What is left of a file's name without its folders, and without .npy or .pb; else NULL. */
static const char *stem_of(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    return dot && (!strcmp(dot, ".npy") || !strcmp(dot, ".pb"))
               ? cli_format("%.*s", (int)(dot - name), name)
               : NULL;
}

static cli_status set_from_folder(const refitting *r, const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort), used = 0;
    if (count < 0)
        return CLI_FAIL("%s: cannot list: %s", folder, strerror(errno));
    cli_status status = CLI_OK;
    for (int i = 0; i < count; i++) {
        const char *name = stem_of(entries[i]->d_name);
        used += name != NULL;
        if (name && status == CLI_OK)
            status = set_from_file(r, name, cli_join(folder, "/", entries[i]->d_name));
        free(entries[i]);
    }
    free((void *)entries);
    return used ? status : CLI_FAIL("%s: no .npy or .pb file is in it", folder);
}

/* ---- From a model ---- */

static cli_status set_from_model(refitting *r, cli_job *job) {
    CLI_TRY(cli_job_open(job, true));
    if (!job->is_model)
        return CLI_FAIL("%s is an engine; take weights from an ONNX model or from arrays",
                        job->path);
    for (cli_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        int32_t index;
        nb_io_info io;
        if (nb_engine_find_io(r->engine, input->name, &index) != NB_OK ||
            nb_engine_get_io_info(r->engine, index, &io) != NB_OK)
            continue;
        r->did_fix |= cli_is_open(input->declared) && !cli_is_open(io.shape);
        if (input->declared.rank < 0 || (r->fixes_shapes && input->declared.rank == io.shape.rank))
            input->declared = io.shape;
    }
    CLI_TRY(cli_read_inputs(job));
    CLI_TRY(cli_job_import(job));
    return cli_check_at(nb_refitter_set_from_network(r->refitter, job->network), job->path);
}

static cli_status set_from_import(refitting *r, const char *path, bool fixes_shapes) {
    cli_job job = {.options = &r->options, .path = path, .refitted = r->engine};
    r->fixes_shapes = fixes_shapes;
    cli_status status = set_from_model(r, &job);
    cli_job_close(&job);
    return status;
}

/* Fixed extents lower to other nodes than open ones do, and the build may have had either. */
static cli_status set_from_either_import(refitting *r, const char *path) {
    r->did_fix = false;
    cli_status status = set_from_import(r, path, true);
    if (status != CLI_FAILED || !r->did_fix)
        return status;
    const char *reason = cli_error();
    return set_from_import(r, path, false) == CLI_OK ? CLI_OK : CLI_FAIL("%s", reason);
}

/* Either part of NAME=FILE may hold an = too. */
static cli_status set_from_pair(const refitting *r, const char *pair) {
    const char *equals = strchr(pair, '=');
    int32_t index;
    for (const char *at = equals; at; at = strchr(at + 1, '='))
        if (nb_engine_find_weights(r->engine, cli_format("%.*s", (int)(at - pair), pair), &index) ==
            NB_OK)
            equals = at;
    return set_from_file(r, cli_format("%.*s", (int)(equals - pair), pair), equals + 1);
}

static cli_status set_from(refitting *r, const char *source) {
    struct stat facts;
    bool exists = stat(source, &facts) == 0;
    if (!exists && strchr(source, '='))
        return set_from_pair(r, source);
    if (exists && S_ISDIR(facts.st_mode))
        return set_from_folder(r, source);
    return stem_of(source) ? set_from_file(r, stem_of(source), source)
                           : set_from_either_import(r, source);
}

/* ---- The command ---- */

static cli_status refit_and_save(refitting *r, double start) {
    for (size_t i = 1; i < r->options.operand_count; i++)
        CLI_TRY(set_from(r, r->options.operands[i]));
    for (size_t i = 0; i < r->options.metadata_count; i++)
        CLI_CALL(nb_refitter_set_metadata(r->refitter, r->options.metadata[i].key,
                                          r->options.metadata[i].value));
    nb_engine *engine;
    CLI_CALL(nb_refitter_refit(r->refitter, &engine));
    cli_status status = cli_save_engine(engine, r->options.engine_path, "Refitted", start);
    nb_engine_destroy(engine);
    return status;
}

static cli_status refit(refitting *r, cli_job *job) {
    double start = cli_now();
    int32_t gpus;
    bool only_lists = r->options.operand_count == 1;
    /* With no GPU, a CUDA engine keeps the tactics and code that it has. */
    bool has_device = r->options.target == NB_TARGET_CPU ||
                      nb_target_get_device_count(NB_TARGET_CUDA, &gpus) == NB_OK;
    CLI_TRY(cli_job_open(job, only_lists || !has_device));
    if (job->is_model)
        return CLI_FAIL("%s is a model; build an engine from it with --refittable", job->path);
    r->engine = job->engine;
    CLI_TRY(cli_check_at(nb_refitter_create(job->engine, &r->refitter), job->path));
    return only_lists ? list_weights(job->engine) : refit_and_save(r, start);
}

cli_status cli_refit(const cli_options *options) {
    if (options->operand_count > 1 && !options->engine_path)
        return CLI_MISUSE("refit needs the file to write: -o FILE");
    if (options->operand_count == 1 && (options->engine_path || options->metadata_count))
        return CLI_MISUSE("refit needs weights: a model, a folder of arrays, or NAME=FILE");
    refitting r = {.options = *options};
    cli_job job = {.options = &r.options, .path = options->operands[0]};
    cli_status status = refit(&r, &job);
    cli_job_close(&job);
    nb_refitter_destroy(r.refitter);
    return status;
}
