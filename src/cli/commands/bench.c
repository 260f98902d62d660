/* netbuild bench */
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "cli/output/profile.h"
#include "cli/timing/figures.h"
#include <stdio.h>
#include <stdlib.h>

static void add_figures(const cli_job *job, const cli_trace *trace, cJSON *report) {
    static const struct {
        const char *key;
        double percent;
    } marks[] = {{"median_ms", 50}, {"min_ms", 0},  {"p90_ms", 90},
                 {"p95_ms", 95},    {"p99_ms", 99}, {"max_ms", 100}};
    double count = (double)trace->count, sum, *times = cli_sorted_times(trace, CLI_COMPUTE, &sum);
    for (size_t i = 0; i < CLI_COUNT(marks); i++)
        cJSON_AddNumberToObject(report, marks[i].key,
                                cli_percentile(times, trace->count, marks[i].percent));
    cJSON_AddNumberToObject(report, "mean_ms", sum / count);
    free(times);
    if (nb_engine_target(job->engine) == NB_TARGET_CUDA) {
        times = cli_sorted_times(trace, CLI_ENQUEUE, &sum);
        cJSON_AddNumberToObject(report, "enqueue_ms", cli_percentile(times, trace->count, 50));
        free(times);
    }
    cJSON_AddNumberToObject(report, "iterations", count);
    cJSON_AddNumberToObject(report, "seconds", trace->seconds);
    cJSON_AddNumberToObject(report, "inferences_per_second", count / trace->seconds);
    cJSON_AddNumberToObject(report, "samples_per_second",
                            (double)cli_job_batch(job) * count / trace->seconds);
}

static void add_tensor(cJSON *list, const char *name, nb_type type, nb_dims shape) {
    cJSON *item = cJSON_CreateObject();
    cJSON_AddStringToObject(item, "name", name);
    cJSON_AddStringToObject(item, "type", nb_type_name(type));
    cJSON_AddStringToObject(item, "shape", cli_dims_text(shape, NULL));
    cJSON_AddItemToArray(list, item);
}

static cli_status add_setting(const cli_job *job, cJSON *report) {
    nb_target target = nb_engine_target(job->engine);
    nb_device_info device;
    CLI_CALL(nb_target_get_device_info(target, job->options->device, &device));
    cJSON_AddStringToObject(report, "target", target == NB_TARGET_CUDA ? "cuda" : "cpu");
    cJSON_AddStringToObject(report, "device", device.name);
    cJSON_AddNumberToObject(report, "profile", job->profile);
    cJSON *inputs = cJSON_AddArrayToObject(report, "inputs");
    for (int32_t i = 0; i < job->io_count && job->io[i].is_input; i++) {
        nb_dims shape;
        CLI_CALL(nb_context_get_tensor_shape(job->context, job->io[i].name, &shape));
        add_tensor(inputs, job->io[i].name, job->io[i].type, shape);
    }
    cJSON *states = cJSON_AddArrayToObject(report, "states");
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++)
        if (input->is_state)
            add_tensor(states, input->name, input->type, input->values.shape);
    return CLI_OK;
}

static void print_report(const cJSON *report) {
    printf("Device      %s (%s)\n", cli_text_of(report, "device"), cli_text_of(report, "target"));
    CLI_EACH (input, report, "inputs")
        printf("Input       %s: %s\n", cli_text_of(input, "name"), cli_tensor_text(input));
    CLI_EACH (state, report, "states")
        printf("State       %s: %s\n", cli_text_of(state, "name"), cli_tensor_text(state));
    printf("Latency     median %.4f ms, mean %.4f ms\n", cli_number_of(report, "median_ms"),
           cli_number_of(report, "mean_ms"));
    printf("            min %.4f, 90%% %.4f, 95%% %.4f, 99%% %.4f, max %.4f ms\n",
           cli_number_of(report, "min_ms"), cli_number_of(report, "p90_ms"),
           cli_number_of(report, "p95_ms"), cli_number_of(report, "p99_ms"),
           cli_number_of(report, "max_ms"));
    if (cli_member(report, "enqueue_ms"))
        printf("Enqueue     median %.4f ms on the host\n", cli_number_of(report, "enqueue_ms"));
    printf("Throughput  %.1f inferences a second (%.0f in %.2f s), %.1f samples a second\n",
           cli_number_of(report, "inferences_per_second"), cli_number_of(report, "iterations"),
           cli_number_of(report, "seconds"), cli_number_of(report, "samples_per_second"));
    if (cli_member(report, "step_times"))
        cli_print_profile(cli_member(report, "step_times"));
}

static cli_status add_step_times(const cli_job *job, cJSON *report) {
    char *text;
    CLI_TRY(cli_cut_states_back(job, job->context));
    CLI_CALL(nb_context_time_steps(job->context, &text));
    cJSON *profile = cJSON_Parse(text);
    nb_free(text);
    cJSON_AddItemToObject(report, "step_times", profile);
    return job->options->trace_path ? cli_write_trace(profile, job->options->trace_path) : CLI_OK;
}

static cli_status show(const cli_job *job, const cli_trace *trace, const void *unused) {
    const cli_options *options = job->options;
    cJSON *report = cJSON_CreateObject();
    (void)unused;
    add_figures(job, trace, report);
    cli_status status = add_setting(job, report);
    if (status == CLI_OK && (options->times_steps || options->trace_path))
        status = add_step_times(job, report);
    if (status == CLI_OK)
        (options->json ? cli_print_json : print_report)(report);
    cJSON_Delete(report);
    return status;
}

static cli_status bench(cli_job *job) {
    CLI_TRY(cli_job_prepare(job));
    CLI_TRY(cli_job_check_unfolded(job, "time"));
    /* Long batches keep the host ahead of a GPU, even if a run is short. */
    cli_pace pace = {.warm_up = job->options->warm_up,
                     .duration = job->options->duration,
                     .iterations = job->options->iterations,
                     .streams = 1,
                     .depth = CLI_MOST_SLOTS,
                     .drains = true};
    return cli_time_streams(job, &pace, show, NULL);
}

cli_status cli_bench(const cli_options *options) {
    return cli_with_job(options, options->operands[0], bench);
}
