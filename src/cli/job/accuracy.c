#include "cli/job/accuracy.h"
#include "cli/output/output.h"
#include <math.h>
#include <string.h>

enum { SHOWN_LAYERS = 4 };

/* ---- Flags ---- */

static cli_status parse_calibration(const cli_options *options, nb_calibration_options *parsed) {
    static const char *const methods[] = {"minmax", "percentile", "entropy", "mse"};
    *parsed = (nb_calibration_options){.no_bias_correction = options->no_bias_correction};
    const char *word = options->calibration;
    if (!word && options->percentile >= 0)
        word = "percentile";
    size_t index = 0;
    if (word && strcmp(word, "min-max") != 0 &&
        cli_parse_word(word, methods, CLI_COUNT(methods), &index) != CLI_OK)
        return CLI_MISUSE("--calibration: %s", cli_error());
    parsed->method =
        word ? (nb_calibration)(NB_CALIBRATION_MIN_MAX + index) : NB_CALIBRATION_DEFAULT;
    if (options->percentile < 0)
        return CLI_OK;
    if (parsed->method != NB_CALIBRATION_PERCENTILE)
        return CLI_MISUSE("--calibration-percentile goes with --calibration percentile");
    if (options->percentile == 0 || options->percentile > 100)
        return CLI_MISUSE("--calibration-percentile has to be above 0, and at most 100");
    parsed->percentile = options->percentile;
    return CLI_OK;
}

cli_status cli_check_accuracy_flags(const cli_options *options) {
    const char *given = options->calibration          ? "--calibration"
                        : options->percentile >= 0    ? "--calibration-percentile"
                        : options->calibration_cache  ? "--calibration-cache"
                        : options->no_bias_correction ? "--no-bias-correction"
                                                      : NULL;
    if (options->int8 && options->fp8)
        return CLI_MISUSE("give --int8 or --fp8, not both");
    if (given && !options->int8 && !options->fp8)
        return CLI_MISUSE("%s needs --int8 or --fp8", cli_flag(given));
    if (options->max_error == 0)
        return CLI_MISUSE("--max-error has to be above 0; %s alone gives strict float32",
                          cli_flag("--no-tf32"));
    nb_calibration_options calibration;
    return parse_calibration(options, &calibration);
}

/* ---- Building ---- */

/* As the model has them: input_K counts the frozen inputs too, and a batch that --shapes fixes is
 * still a batch. */
static cli_status set_samples(nb_builder *builder, const cli_job *job) {
    const char **names = CLI_NEW(const char *, job->input_count);
    nb_sample_folder_options layout = {
        .input_names = names, .input_count = job->input_count, .makes_batches = true};
    for (size_t i = 0; i < job->input_count; i++) {
        const cli_input *input = &job->inputs[i];
        names[i] = input->name;
        layout.makes_batches &= input->declared.rank <= 0 || input->declared.d[0] < 0;
    }
    return cli_check(nb_builder_set_sample_folder(builder, job->options->samples, &layout));
}

static cli_status configure(nb_builder *builder, const cli_job *job) {
    const cli_options *options = job->options;
    nb_type type = options->int8 ? NB_INT8 : options->fp8 ? NB_FLOAT8_E4M3FN : NB_TYPE_NONE;
    nb_calibration_options calibration;
    CLI_TRY(parse_calibration(options, &calibration));
    CLI_CALL(nb_builder_set_quantization(builder, type, &calibration));
    if (options->max_error > 0)
        CLI_CALL(nb_builder_set_max_error(builder, options->max_error));
    return set_samples(builder, job);
}

/* Calibrating can take minutes, so a path that cannot be written is refused first. */
static cli_status open_cache(nb_builder *builder, const cli_job *job, bool *is_new) {
    const cli_options *options = job->options;
    const char *path = options->calibration_cache;
    *is_new = path && options->samples && cli_is_new_file(path);
    if (!path || *is_new)
        return path ? cli_check_destination(path, job->path) : CLI_OK;
    CLI_CALL(nb_builder_load_calibration_cache(builder, path));
    if (options->samples)
        cli_say("note: the scales are those in %s; remove it to calibrate anew", path);
    return CLI_OK;
}

/* The library has warned of such an error. One that is not finite is null. */
static void note_budget(const cJSON *report) {
    const cJSON *error = cli_member(report, "error");
    if (error && !cli_member(report, "max_error") &&
        (cJSON_IsNull(error) || error->valuedouble > 0.5))
        cli_say("note: --max-error E sets an error budget");
}

/* It is a result where the engine is one; `inspect` shows it by itself. */
static cli_status show_report(const cli_job *job) {
    const cli_options *options = job->options;
    if (options->plan || (!options->samples && !options->calibration_cache))
        return CLI_OK;
    cJSON *description;
    CLI_TRY(cli_describe(job->engine, NULL, &description));
    cli_clear_progress();
    cli_print_accuracy(options->engine_path && !options->json &&
                               !cli_is_standard_output(options->engine_path)
                           ? stdout
                           : stderr,
                       description);
    note_budget(cli_member(description, "accuracy"));
    cJSON_Delete(description);
    return CLI_OK;
}

cli_status cli_build_accurately(nb_builder *builder, cli_job *job) {
    bool is_new;
    CLI_TRY(configure(builder, job));
    CLI_TRY(open_cache(builder, job, &is_new));
    cli_status status = cli_check(nb_builder_build(builder, job->network, &job->engine));

    /* A build that misses its budget has scales too, which the next try can use. */
    nb_status saved =
        is_new ? nb_builder_save_calibration_cache(builder, job->options->calibration_cache)
               : NB_OK;
    CLI_TRY(status);
    if (saved == NB_ERROR_INVALID_ARGUMENT)
        cli_say("warning: %s", nb_last_error());
    else
        CLI_CALL(saved);
    return show_report(job);
}

/* ---- The report ---- */

static const char *error_text(const cJSON *object, const char *key) {
    double error = cli_number_of(object, key);
    return isfinite(error) ? cli_format("%.3g", error) : "not finite";
}

static const char *count_in(const cJSON *object, const char *key, const char *noun) {
    return cli_counted((int64_t)cli_number_of(object, key), noun);
}

static void print_calibration(FILE *out, const cJSON *calibration) {
    fprintf(out, "Quantized %.0f of %s to %s, calibrated by %s on %s\n",
            cli_number_of(calibration, "quantized_layers"),
            count_in(calibration, "eligible_layers", "eligible layer"),
            cli_text_of(calibration, "type"), cli_text_of(calibration, "method"),
            count_in(calibration, "samples", "sample"));
}

static void print_widened(FILE *out, const cJSON *report) {
    int count = cli_count_of(report, "widened");
    if (count == 0) {
        fprintf(out, "No layer had to be widened\n");
        return;
    }
    fprintf(out, "Widened %s in %s; with none, the error is %s\n", cli_counted(count, "layer"),
            count_in(report, "trials", "trial run"), error_text(report, "error_before"));
    CLI_EACH (item, report, "widened") {
        fprintf(out, "  %s: %s to %s", cli_list_of(item, "layers", ", ", SHOWN_LAYERS),
                cli_text_of(item, "from"),
                strcmp(cli_text_of(item, "to"), "tf32") ? cli_text_of(item, "to") : "float32");
        if (cli_member(item, "reason")) /* it was tried alone */
            fprintf(out, ", for %s; left narrow, the error is %s", cli_text_of(item, "reason"),
                    error_text(item, "error_if_narrow"));
        fputc('\n', out);
    }
}

void cli_print_accuracy(FILE *out, const cJSON *engine) {
    const cJSON *report = cli_member(engine, "accuracy"), *budget = cli_member(report, "max_error");
    if (cli_member(report, "calibration"))
        print_calibration(out, cli_member(report, "calibration"));
    if (budget)
        print_widened(out, report);
    if (!cli_member(report, "outputs"))
        return;
    fprintf(out, "Relative L2 error against FP32, the worst of %s, measured on %s%s\n",
            count_in(report, "samples", "sample"), cli_text_of(report, "measured_on"),
            budget ? cli_format("; the budget is %g", budget->valuedouble) : "");
    CLI_EACH (output, report, "outputs")
        fprintf(out, "  %s: %s\n", cli_text_of(output, "name"), error_text(output, "error"));
}
