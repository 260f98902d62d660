/* netbuild build */
#include "commands.h"
#include "description.h"
#include "job.h"
#include "output.h"

static cli_status build(cli_job *job) {
    const char *path = job->options->engine_path;
    double start = cli_now();
    CLI_TRY(cli_check_destination(path, job->path));
    CLI_TRY(cli_job_open(job, true));
    if (!job->is_model)
        return CLI_FAIL("%s is an engine already; build takes an ONNX model", job->path);
    CLI_TRY(cli_read_inputs(job));
    CLI_TRY(cli_job_build(job));
    CLI_CALL(nb_engine_save(job->engine, path));
    const char *summary;
    CLI_TRY(cli_summarize_engine(job->engine, &summary));
    printf("Built %s in %.1f s: %s\n", cli_printable(path), cli_now() - start, summary);
    return CLI_OK;
}

cli_status cli_build(const cli_options *options) {
    if (!options->engine_path)
        return CLI_MISUSE("build needs the file to write: -o FILE");
    return cli_with_job(options, options->operands[0], build);
}
