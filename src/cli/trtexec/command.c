/* netbuild --onnx=... or --loadEngine=...: build or load, then time. */
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "cli/trtexec/trtexec.h"
#include <string.h>

/* Building can take minutes, so files that cannot be read or written are refused first. */
static cli_status check_files(const trt_options *options, const char *source) {
    const char *written[] = {options->save_path, options->times_path, options->output_path,
                             options->profile_path, options->layers_path};
    nb_array_format format;
    for (size_t i = 0; i < CLI_COUNT(written); i++) {
        if (written[i])
            CLI_TRY(cli_check_destination(written[i], source));
        for (const cli_spec *file = options->input_files; written[i] && file; file = file->next)
            CLI_TRY(cli_check_destination(written[i], file->path));
    }
    CLI_TRY(cli_check_results(&options->common, written, CLI_COUNT(written)));
    for (const cli_spec *file = options->input_files; file; file = file->next)
        CLI_CALL(nb_array_file_format(file->path, &format));
    return CLI_OK;
}

static cli_status build(cli_job *job, trt_options *options) {
    cli_options *common = &options->common;
    double start = cli_now();
    CLI_TRY(cli_job_open(job, true));
    if (!job->is_model)
        return CLI_FAIL("%s is an engine; give it with --loadEngine", job->path);
    trt_settle_model(job, options);
    size_t file_count = common->input_count;
    if (!common->self_test) /* the engine is for any inputs, not for the files */
        common->input_count = 0;
    CLI_TRY(cli_read_inputs(job));
    common->input_count = file_count;
    trt_assume_batch(job, common);
    CLI_TRY(cli_job_import(job));
    CLI_TRY(trt_set_formats(job->network, options->input_formats, true, &common->input_formats));
    CLI_TRY(trt_set_formats(job->network, options->output_formats, false, &common->output_formats));
    CLI_TRY(cli_job_build(job));
    trt_print("Engine built in %.3f sec.", cli_now() - start);
    if (options->save_path) {
        CLI_CALL(nb_engine_save(job->engine, options->save_path));
        trt_print("Engine saved as %s", options->save_path);
    }
    return cli_job_turn_to_engine(job);
}

static cli_status load(cli_job *job, trt_options *options) {
    cli_options *common = &options->common;
    const char *ignored = options->model_path       ? "--onnx"
                          : options->input_formats  ? "--inputIOFormats"
                          : options->output_formats ? "--outputIOFormats"
                          : options->is_best        ? "--best"
                                                    : NULL;
    double start = cli_now();
    job->expects_engine = true;
    cli_move_specs(&common->model_flags, "--opt-shapes", NULL); /* these say what to run */
    cli_move_specs(&common->model_flags, "--for-profile", NULL);
    if (common->refittable)
        cli_add_name(&common->model_flags, "--refittable");
    CLI_TRY(cli_job_open(job, false));
    if (job->is_model)
        return CLI_FAIL("%s is an ONNX model; give it with --onnx", job->path);
    if (ignored)
        cli_say("warning: %s is ignored, since %s is built already", ignored, job->path);
    trt_print("Engine deserialized in %.3f sec.", cli_now() - start);
    int32_t count = nb_engine_profile_count(job->engine);
    if (common->used_profile >= count)
        return CLI_FAIL("--useProfile is %d, but %s has %s", common->used_profile, job->path,
                        cli_counted(count, "profile"));
    return CLI_OK;
}

static cli_status report(const cli_job *job, const cli_trace *trace, const void *user) {
    const trt_options *options = user;
    trt_print_summary(job, options, trace);
    CLI_TRY(trt_report_times(trace, options));
    CLI_TRY(trt_report_outputs(job, options));
    return trt_report_profile(job, options);
}

static cli_status run(cli_job *job, trt_options *options) {
    CLI_TRY(check_files(options, job->path));
    CLI_TRY(options->load_path ? load(job, options) : build(job, options));
    const char *summary;
    CLI_TRY(cli_summarize_engine(job->engine, &summary));
    trt_print("Engine: %s", summary);
    CLI_TRY(trt_report_layers(job, options));
    if (options->skips_inference) {
        if (options->times_path || options->output_path || options->profile_path ||
            options->dumps_output || options->dumps_profile)
            cli_say("warning: inference is skipped, so no times or outputs are reported");
        return CLI_OK;
    }
    CLI_TRY(trt_settle_engine(job, options));
    CLI_TRY(cli_read_inputs(job));
    CLI_TRY(cli_job_bind(job));
    CLI_TRY(trt_print_setting(job, options));
    if (options->pace.is_endless)
        cli_say(
            "note: --duration=-1 runs until it is stopped, as with Ctrl-C, and reports nothing");
    return cli_time_streams(job, &options->pace, report, options);
}

cli_status cli_trtexec(char *const *words, size_t count) {
    trt_options options;
    cli_spell_flags(trt_flag_for);
    CLI_TRY(trt_parse_options(words, count, &options));
    if (options.common.wants_help) {
        trt_print_help();
        return CLI_OK;
    }
    cli_job job = {.options = &options.common,
                   .path = options.load_path ? options.load_path : options.model_path};
    cli_status status = cli_start(&options.common);
    if (status == CLI_OK)
        status = run(&job, &options);
    cli_job_close(&job);
    printf("&&&& %s netbuild %s\n", status == CLI_OK ? "PASSED" : "FAILED", nb_version());
    return status;
}
