/* netbuild build */
#include "commands.h"
#include "description.h"
#include "job.h"
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Building can take minutes, so a path that cannot be written is refused first. */
static cli_status check_destination(const char *path, const char *model_path) {
    struct stat file, model;
    if (stat(path, &file) != 0) {
        if (access(dirname(cli_format("%s", path)), W_OK) != 0)
            return CLI_FAIL("%s: cannot write: %s", path, strerror(errno));
        return CLI_OK;
    }
    if (S_ISDIR(file.st_mode))
        return CLI_FAIL("%s is a folder; give -o the name of a file", path);
    if (stat(model_path, &model) == 0 && model.st_dev == file.st_dev && model.st_ino == file.st_ino)
        return CLI_FAIL("%s is the model itself; give -o another name", path);
    return CLI_OK;
}

static cli_status print_summary(const nb_engine *engine, const char *path, double seconds) {
    cJSON *description;
    CLI_TRY(cli_describe(engine, NULL, &description));
    const cJSON *profile = cJSON_GetArrayItem(cli_member(description, "profiles"), 0);
    printf("Built %s in %.1f s: %s, %s, %s of weights, %s for each context\n", cli_printable(path),
           seconds, cli_mode_text(description),
           cli_counted(cJSON_GetArraySize(cli_member(profile, "steps")), "step"),
           cli_bytes_text(cli_number_of(description, "weight_bytes")),
           cli_bytes_text((double)nb_engine_context_memory_size(engine)));
    cJSON_Delete(description);
    return CLI_OK;
}

static cli_status build(cli_job *job) {
    const char *path = job->options->engine_path;
    double start = cli_now();
    CLI_TRY(check_destination(path, job->path));
    CLI_TRY(cli_job_open(job, true));
    if (!job->is_model)
        return CLI_FAIL("%s is an engine already; build takes an ONNX model", job->path);
    CLI_TRY(cli_read_inputs(job));
    CLI_TRY(cli_job_build(job));
    CLI_CALL(nb_engine_save(job->engine, path));
    return print_summary(job->engine, path, cli_now() - start);
}

cli_status cli_build(const cli_options *options) {
    if (!options->engine_path)
        return CLI_MISUSE("build needs the file to write: -o FILE");
    return cli_with_job(options, options->operands[0], build);
}
