/* netbuild bench */
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "cli/output/profile.h"
#include "cli/timing/figures.h"
#include "cli/timing/timer.h"
#include <stdio.h>
#include <string.h>

typedef struct {
    const cli_job *job;
    cli_gpu_timer *gpu; /* NULL on the CPU */
    double *latencies, *enqueues;
    size_t count, capacity;
    double seconds;
} measurement;

static double *enlarged(const double *values, size_t count, size_t capacity) {
    double *copy = CLI_NEW(double, capacity);
    return count ? memcpy(copy, values, count * sizeof *values) : copy;
}

static void record(measurement *m, cli_sample sample) {
    if (m->count == m->capacity) {
        m->capacity = 2 * m->capacity + 1024;
        m->latencies = enlarged(m->latencies, m->count, m->capacity);
        m->enqueues = enlarged(m->enqueues, m->count, m->capacity);
    }
    m->latencies[m->count] = sample.latency;
    m->enqueues[m->count++] = sample.enqueue;
}

static cli_status run_batch(measurement *m) {
    if (!m->gpu) {
        double start = cli_now();
        CLI_CALL(nb_context_execute_async(m->job->context, NULL));
        record(m, (cli_sample){.latency = 1e3 * (cli_now() - start)});
        return CLI_OK;
    }
    cli_sample samples[CLI_GPU_BATCH];
    CLI_TRY(cli_gpu_timer_run(m->gpu, samples));
    for (int i = 0; i < CLI_GPU_BATCH; i++)
        record(m, samples[i]);
    return CLI_OK;
}

/* Starts anew, and runs once at least. */
static cli_status run_for(measurement *m, double seconds, size_t iterations) {
    double start = cli_now();
    m->count = 0;
    do {
        CLI_TRY(run_batch(m));
        m->seconds = cli_now() - start;
    } while (m->seconds < seconds || m->count < iterations);
    return CLI_OK;
}

static void add_figures(measurement *m, cJSON *report) {
    static const struct {
        const char *key;
        double percent;
    } marks[] = {{"median_ms", 50}, {"min_ms", 0},  {"p90_ms", 90},
                 {"p95_ms", 95},    {"p99_ms", 99}, {"max_ms", 100}};
    cli_sort(m->latencies, m->count);
    cli_sort(m->enqueues, m->count);
    double sum = 0, count = (double)m->count;
    for (size_t i = 0; i < m->count; i++)
        sum += m->latencies[i];
    for (size_t i = 0; i < CLI_COUNT(marks); i++)
        cJSON_AddNumberToObject(report, marks[i].key,
                                cli_percentile(m->latencies, m->count, marks[i].percent));
    cJSON_AddNumberToObject(report, "mean_ms", sum / count);
    if (m->gpu)
        cJSON_AddNumberToObject(report, "enqueue_ms", cli_percentile(m->enqueues, m->count, 50));
    cJSON_AddNumberToObject(report, "iterations", count);
    cJSON_AddNumberToObject(report, "seconds", m->seconds);
    cJSON_AddNumberToObject(report, "inferences_per_second", count / m->seconds);
    cJSON_AddNumberToObject(report, "samples_per_second",
                            (double)cli_job_batch(m->job) * count / m->seconds);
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
        cJSON *input = cJSON_CreateObject();
        cJSON_AddStringToObject(input, "name", job->io[i].name);
        cJSON_AddStringToObject(input, "type", nb_type_name(job->io[i].type));
        cJSON_AddStringToObject(input, "shape", cli_dims_text(shape, NULL));
        cJSON_AddItemToArray(inputs, input);
    }
    return CLI_OK;
}

static void print_report(const cJSON *report) {
    printf("Device      %s (%s)\n", cli_text_of(report, "device"), cli_text_of(report, "target"));
    CLI_EACH (input, report, "inputs")
        printf("Input       %s: %s\n", cli_text_of(input, "name"), cli_tensor_text(input));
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
    CLI_CALL(nb_context_time_steps(job->context, &text));
    cJSON *profile = cJSON_Parse(text);
    nb_free(text);
    cJSON_AddItemToObject(report, "step_times", profile);
    return job->options->trace_path ? cli_write_trace(profile, job->options->trace_path) : CLI_OK;
}

static cli_status measure(measurement *m) {
    const cli_options *options = m->job->options;
    if (nb_engine_target(m->job->engine) == NB_TARGET_CUDA)
        CLI_TRY(cli_gpu_timer_create(m->job, &m->gpu));
    CLI_TRY(run_for(m, 0, 1)); /* the first run prepares its shape, which warms nothing up */
    if (options->warm_up > 0)
        CLI_TRY(run_for(m, options->warm_up, 1));
    CLI_TRY(run_for(m, options->duration, (size_t)options->iterations));

    cJSON *report = cJSON_CreateObject();
    add_figures(m, report);
    cli_status status = add_setting(m->job, report);
    if (status == CLI_OK && (options->times_steps || options->trace_path))
        status = add_step_times(m->job, report);
    if (status == CLI_OK)
        (options->json ? cli_print_json : print_report)(report);
    cJSON_Delete(report);
    return status;
}

static cli_status bench(cli_job *job) {
    CLI_TRY(cli_job_prepare(job));
    CLI_TRY(cli_job_check_unfolded(job, "time"));
    measurement m = {.job = job};
    cli_status status = measure(&m);
    cli_gpu_timer_destroy(m.gpu);
    return status;
}

cli_status cli_bench(const cli_options *options) {
    return cli_with_job(options, options->operands[0], bench);
}
