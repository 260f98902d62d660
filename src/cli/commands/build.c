/* netbuild build */
#include "cli/commands/commands.h"
#include "cli/job/job.h"
#include "cli/output/output.h"

static cli_status check_retuning(const cli_job *job) {
    const cli_options *options = job->options;
    const char *flag = options->graph_flag;
    if (!flag && !options->self_test && (options->shapes[CLI_EXACT] || options->values[CLI_EXACT]))
        flag = options->shapes[CLI_EXACT] ? "--shapes" : "--values";
    return flag ? CLI_FAIL(
                      "%s is an engine already, which can be tuned again, but %s needs its model",
                      job->path, flag)
                : CLI_OK;
}

static cli_status build(cli_job *job) {
    const char *path = job->options->engine_path;
    double start = cli_now();
    CLI_TRY(cli_job_open(job, true));
    CLI_TRY(job->is_model ? cli_check_destination(path, job->path) : check_retuning(job));
    CLI_TRY(cli_read_inputs(job));
    CLI_TRY(cli_job_build(job));
    return cli_save_engine(job->engine, path, job->is_model ? "Built" : "Tuned", start);
}

cli_status cli_build(const cli_options *options) {
    if (!options->engine_path)
        return CLI_MISUSE("build needs the file to write: -o FILE");
    if (options->input_count && !options->self_test)
        return CLI_MISUSE("--input gives build the sample of a self-test; add --self-test");
    return cli_with_job(options, options->operands[0], build);
}
