/* The --dump and --export flags. The JSON has trtexec's keys, with a step for each "layer". */
#include "cli/output/output.h"
#include "cli/timing/figures.h"
#include "cli/trtexec/trtexec.h"
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PROFILED_RUNS = 10, SHOWN_LAYERS = 4 };

/* Layers' names are not unique to a step, so its number is part of its name. */
static const char *step_name(const cJSON *step, int number, int most_layers) {
    const char *layers = cli_list_of(step, "layers", " + ", most_layers);
    return cli_format("%s (step %d)", layers[0] ? layers : cli_text_of(step, "operation"), number);
}

/* ---- Times and outputs, which can be too many for a tree of cJSON's ---- */

cli_status trt_report_times(const cli_trace *trace, const trt_options *options) {
    static const char *const stages[] = {"Enq", "H2d", "Compute", "D2h"};
    FILE *file;
    if (!options->times_path)
        return CLI_OK;
    CLI_TRY(cli_create_file(options->times_path, &file));
    for (const cli_query *q = trace->queries; q < trace->queries + trace->count; q++) {
        fputs(q == trace->queries ? "[\n{" : ",\n{", file);
        for (int stage = 0; stage < CLI_STAGES; stage++)
            fprintf(file, "\"start%sMs\": %.6f, \"end%sMs\": %.6f, ", stages[stage],
                    q->start[stage], stages[stage], q->start[stage] + q->length[stage]);
        fprintf(file, "\"h2dMs\": %.6f, \"computeMs\": %.6f, \"d2hMs\": %.6f, \"latencyMs\": %.6f}",
                q->length[CLI_H2D], q->length[CLI_COMPUTE], q->length[CLI_D2H], cli_latency(q));
    }
    fputs("\n]\n", file);
    return cli_close_file(options->times_path, file);
}

/* With enough digits to give the same value back. JSON has no NaN or infinity. */
static cli_status write_values(FILE *file, const nb_array *array, bool as_json) {
    bool is_long = array->type == NB_INT64 || array->type == NB_UINT64;
    int digits =
        array->type == NB_FLOAT64 || array->type == NB_INT32 || array->type == NB_UINT32 ? 17 : 9;
    nb_array linear;
    CLI_CALL(nb_array_convert(array, array->type, NB_LAYOUT_LINEAR, &linear));
    for (int64_t i = 0, count = nb_dims_volume(array->shape); i < count; i++) {
        double value = nb_array_get(&linear, i);
        fputs(i == 0 ? "" : as_json ? ", " : " ", file);
        if (is_long && value < 0)
            fprintf(file, "%" PRId64, ((const int64_t *)linear.data)[i]);
        else if (is_long)
            fprintf(file, "%" PRIu64, ((const uint64_t *)linear.data)[i]);
        else if (as_json && !isfinite(value))
            fputs("null", file);
        else
            fprintf(file, "%.*g", digits, value);
    }
    nb_array_release(&linear);
    return CLI_OK;
}

static cli_status write_outputs(const cli_job *job, FILE *file) {
    const char *lead = "[";
    for (int32_t i = cli_job_first_output(job); i < job->io_count; i++, lead = ",") {
        cJSON *name = cJSON_CreateString(job->io[i].name);
        char *quoted = cJSON_PrintUnformatted(name);
        fprintf(file, "%s\n{\"name\": %s, \"dimensions\": \"%s\", \"values\": [", lead,
                cli_safe_json(quoted), cli_extents_text(job->buffers[i].shape));
        cJSON_free(quoted);
        cJSON_Delete(name);
        CLI_TRY(write_values(file, &job->buffers[i], true));
        fputs("]}", file);
    }
    fputs("\n]\n", file);
    return CLI_OK;
}

cli_status trt_report_outputs(const cli_job *job, const trt_options *options) {
    if (options->dumps_output)
        trt_print("Output Tensors:");
    for (int32_t i = cli_job_first_output(job); options->dumps_output && i < job->io_count; i++) {
        trt_print("%s: (%s)", job->io[i].name, cli_extents_text(job->buffers[i].shape));
        CLI_TRY(write_values(stdout, &job->buffers[i], false));
        putchar('\n');
    }
    FILE *file;
    if (!options->output_path)
        return CLI_OK;
    CLI_TRY(cli_create_file(options->output_path, &file));
    cli_status status = write_outputs(job, file);
    CLI_TRY(cli_close_file(options->output_path, file));
    return status;
}

/* ---- The profile ---- */

typedef struct {
    const char *name, *short_name; /* NULL for a step that never ran */
    double times[PROFILED_RUNS], sum;
} step_times;

static cli_status profile_once(const cli_job *job, int run, step_times *steps) {
    char *text;
    CLI_CALL(nb_context_time_steps(job->context, &text));
    cJSON *profile = cJSON_Parse(text);
    nb_free(text);
    CLI_EACH (step, profile, "steps") {
        int number = (int)cli_number_of(step, "step");
        if (!steps[number].name) {
            steps[number].name = step_name(step, number, INT_MAX);
            steps[number].short_name = step_name(step, number, SHOWN_LAYERS);
        }
        steps[number].times[run] = cli_number_of(step, "microseconds") / 1e3;
        steps[number].sum += steps[number].times[run];
    }
    cJSON_Delete(profile);
    return CLI_OK;
}

static cli_status report_steps(step_times *steps, size_t count, int runs,
                               const trt_options *options) {
    double total = 0, medians = 0;
    for (size_t i = 0; i < count; i++)
        total += steps[i].sum;
    cJSON *list = cJSON_CreateArray();
    cJSON_AddNumberToObject(cli_add_object(list), "count", runs);
    if (options->dumps_profile) {
        trt_print("=== Profile (%d iterations ) ===", runs);
        trt_print("%12s %12s %12s %9s   Layer", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
    }
    for (step_times *step = steps; step < steps + count; step++) {
        if (!step->name)
            continue;
        cli_sort(step->times, (size_t)runs);
        double median = cli_percentile(step->times, (size_t)runs, 50);
        double share = total > 0 ? 100 * step->sum / total : 0;
        medians += median;
        cJSON *item = cli_add_object(list);
        cJSON_AddStringToObject(item, "name", step->name);
        cJSON_AddNumberToObject(item, "timeMs", step->sum);
        cJSON_AddNumberToObject(item, "averageMs", step->sum / runs);
        cJSON_AddNumberToObject(item, "medianMs", median);
        cJSON_AddNumberToObject(item, "percentage", share);
        if (options->dumps_profile)
            trt_print("%12.2f %12.4f %12.4f %9.1f   %s", step->sum, step->sum / runs, median, share,
                      step->short_name);
    }
    if (options->dumps_profile)
        trt_print("%12.2f %12.4f %12.4f %9.1f   Total", total, total / runs, medians, 100.0);
    cli_status status = options->profile_path ? cli_save_json(list, options->profile_path) : CLI_OK;
    cJSON_Delete(list);
    return status;
}

cli_status trt_report_profile(const cli_job *job, const trt_options *options) {
    if (!options->dumps_profile && !options->profile_path)
        return CLI_OK;
    cJSON *engine;
    CLI_TRY(cli_describe(job->engine, NULL, &engine));
    const cJSON *profile = cli_index(engine, "profiles")[job->profile];
    size_t count = (size_t)cli_count_of(profile, "steps");
    cJSON_Delete(engine);
    step_times *steps = CLI_NEW(step_times, count);
    int runs = options->pace.iterations < PROFILED_RUNS ? options->pace.iterations : PROFILED_RUNS;
    for (int run = 0; run < runs; run++)
        CLI_TRY(profile_once(job, run, steps));
    return report_steps(steps, count, runs, options);
}

/* ---- The layers ---- */

/* Gives the tensor as text too. Weights are no tensors of trtexec's. */
static const char *add_tensor(cJSON *list, const cJSON *const *buffers, int index) {
    const cJSON *buffer = buffers[index];
    if (strcmp(cli_text_of(buffer, "kind"), "weights") == 0)
        return "";
    cJSON *item = cli_add_object(list);
    cJSON_AddStringToObject(item, "Name",
                            cli_member(buffer, "name") ? cli_text_of(buffer, "name")
                                                       : cli_format("buffer %d", index));
    cJSON *dimensions = cJSON_AddArrayToObject(item, "Dimensions");
    int depth = 0; /* a dynamic extent is an expression, which may have commas in brackets */
    for (const char *c = cli_text_of(buffer, "shape"); c[0] && c[1] && c[2]; c++) {
        depth += (*c == '(') - (*c == ')');
        if (depth > 0 || (*c != '[' && *c != ','))
            continue;
        char *end;
        double extent = (double)strtoll(c + 1, &end, 10);
        cJSON_AddItemToArray(dimensions,
                             cJSON_CreateNumber(*end == ',' || *end == ']' ? extent : -1));
    }
    cJSON_AddStringToObject(item, "Format/Datatype", cli_text_of(buffer, "type"));
    return cli_tensor_text(buffer);
}

static void add_step(cJSON *layers, const cJSON *step, int number, const cJSON *const *buffers,
                     const trt_options *options) {
    const char *name = step_name(step, number, INT_MAX), *inputs = "";
    if (options->verbosity == TRT_NAMES_ONLY) {
        cJSON_AddItemToArray(layers, cJSON_CreateString(name));
        if (options->dumps_layers)
            trt_print("%s", name);
        return;
    }
    cJSON *item = cli_add_object(layers);
    cJSON_AddStringToObject(item, "Name", name);
    cJSON_AddStringToObject(item, "LayerType", cli_text_of(step, "kind"));
    cJSON *read_list = cJSON_AddArrayToObject(item, "Inputs");
    CLI_EACH (read, step, "reads") {
        const char *text = add_tensor(read_list, buffers, read->valueint);
        inputs = text[0] ? cli_join(inputs, ", ", text) : inputs;
    }
    const char *output = add_tensor(cJSON_AddArrayToObject(item, "Outputs"), buffers,
                                    (int)cli_number_of(step, "writes"));
    const cJSON *tactic = cJSON_GetArrayItem(cli_array_of(step, "tactics"), 0);
    cJSON_AddStringToObject(item, "TacticName", tactic ? tactic->valuestring : "");
    cJSON_AddStringToObject(item, "Metadata", cli_text_of(step, "operation"));
    if (options->dumps_layers)
        trt_print("%s: %s; %s -> %s; tactic %s", name, cli_text_of(step, "operation"), inputs,
                  output, cli_text_of(item, "TacticName"));
}

static void print_ranges(const cJSON *engine) {
    int number = 0;
    CLI_EACH (profile, engine, "profiles") {
        CLI_EACH (range, profile, "ranges")
            trt_print("Model input %s (profile %d): min=%s, opt=%s, max=%s",
                      cli_text_of(range, "input"), number, cli_list_of(range, "min", "x", INT_MAX),
                      cli_list_of(range, "opt", "x", INT_MAX),
                      cli_list_of(range, "max", "x", INT_MAX));
        number++;
    }
}

cli_status trt_report_layers(const cli_job *job, const trt_options *options) {
    if (!options->dumps_ranges && !options->dumps_layers && !options->layers_path)
        return CLI_OK;
    cJSON *engine;
    CLI_TRY(cli_describe(job->engine, NULL, &engine));
    if (options->dumps_ranges)
        print_ranges(engine);
    if (options->dumps_layers)
        trt_print("Layer Information:");
    const cJSON *profile = cli_index(engine, "profiles")[options->common.used_profile];
    const cJSON **buffers = cli_index(profile, "buffers");
    cJSON *report = cJSON_CreateObject(), *layers = cJSON_AddArrayToObject(report, "Layers");
    int number = 0;
    CLI_EACH (step, profile, "steps")
        if (options->verbosity != TRT_NO_LAYERS)
            add_step(layers, step, number++, buffers, options);
    cJSON *bindings = cJSON_AddArrayToObject(report, "Bindings");
    for (int32_t i = 0; i < job->io_count; i++)
        cJSON_AddItemToArray(bindings, cJSON_CreateString(job->io[i].name));
    cli_status status = options->layers_path ? cli_save_json(report, options->layers_path) : CLI_OK;
    cJSON_Delete(report);
    cJSON_Delete(engine);
    return status;
}
