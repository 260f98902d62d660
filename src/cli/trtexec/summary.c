/* The log and the performance summary, with the labels and the layout that scripts look for. */
#include "cli/timing/figures.h"
#include "cli/trtexec/trtexec.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SHOWN_AVERAGES = 10 }; /* at each end of the trace */

void trt_print(const char *format, ...) {
    char stamp[32] = "";
    struct tm parts;
    if (localtime_r(&(time_t){time(NULL)}, &parts))
        strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", &parts);
    va_list arguments;
    va_start(arguments, format);
    printf("[%s] [I] %s\n", stamp, cli_printable(cli_format_list(format, arguments)));
    va_end(arguments);
    fflush(stdout);
}

/* Six digits, and never an exponent, which the patterns in scripts do not expect. */
static const char *plain(double value) {
    int decimals = value > 0 ? 5 - (int)floor(log10(value)) : 0;
    return cli_format("%.*f", decimals < 0 ? 0 : decimals, value);
}

cli_status trt_print_setting(const cli_job *job, const trt_options *options) {
    bool is_gpu = nb_engine_target(job->engine) == NB_TARGET_CUDA;
    nb_device_info device;
    CLI_CALL(
        nb_target_get_device_info(nb_engine_target(job->engine), job->options->device, &device));
    trt_print("Device: %s%s", device.name, is_gpu ? "" : " (the times called GPU are the CPU's)");
    for (int32_t i = 0; i < job->io_count; i++) {
        const nb_io_info *io = &job->io[i];
        nb_dims shape;
        CLI_CALL(nb_context_get_tensor_shape(job->context, io->name, &shape));
        bool is_made_up = io->is_input && !io->decides_shape && !job->inputs[i].is_given;
        trt_print("%s %s: %s %s%s%s", io->is_input ? "Input" : "Output", io->name,
                  nb_type_name(io->type), cli_dims_text(shape, NULL),
                  io->layout == NB_LAYOUT_LINEAR ? "" : ", channels last",
                  is_made_up ? ", generated" : "");
    }
    trt_print(
        "Running profile %d on %s, %s", job->profile, cli_counted(options->pace.streams, "stream"),
        options->pace.transfers ? "with data transfers"
                                : "without data transfers (--includeDataTransfers adds them)");
    return CLI_OK;
}

static void print_average(const cli_query *queries, int32_t count) {
    double compute = 0, latency = 0, enqueue = 0;
    for (const cli_query *query = queries; query < queries + count; query++) {
        compute += query->length[CLI_COMPUTE] / count;
        latency += cli_latency(query) / count;
        enqueue += query->length[CLI_ENQUEUE] / count;
    }
    trt_print("Average on %d runs - GPU latency: %s ms - Host latency: %s ms (enqueue %s ms)",
              count, plain(compute), plain(latency), plain(enqueue));
}

static void print_averages(const cli_trace *trace, int32_t runs) {
    size_t lines = trace->count / (size_t)runs;
    if (lines > 0)
        trt_print("=== Trace details ===");
    for (size_t line = 0; line < lines; line++) {
        if (line < SHOWN_AVERAGES || line + SHOWN_AVERAGES >= lines)
            print_average(trace->queries + line * (size_t)runs, runs);
        else if (line == SHOWN_AVERAGES)
            trt_print("... and %zu more averages", lines - 2 * SHOWN_AVERAGES);
    }
}

/* CLI_STAGES stands for the latency. Returns the sum. */
static double print_figures(const char *label, cli_stage stage, const cli_trace *trace,
                            const trt_options *options) {
    size_t count = trace->count;
    double sum, *times = cli_sorted_times(trace, stage, &sum);
    const char *marks = "";
    for (size_t i = 0; i < options->percentile_count; i++)
        marks = cli_format("%s, percentile(%g%%) = %s ms", marks, options->percentiles[i],
                           plain(cli_percentile(times, count, options->percentiles[i])));
    trt_print("%s: min = %s ms, max = %s ms, mean = %s ms, median = %s ms%s", label,
              plain(times[0]), plain(times[count - 1]), plain(sum / (double)count),
              plain(cli_percentile(times, count, 50)), marks);
    free(times);
    return sum;
}

void trt_print_summary(const cli_job *job, const trt_options *options, const cli_trace *trace) {
    double rate = (double)trace->count / trace->seconds;
    int64_t batch = cli_job_batch(job);
    trt_print("Warmup completed %zu queries over %s ms", trace->warm_up_count,
              plain(1e3 * trace->warm_up_seconds));
    trt_print("Timing trace has %zu queries over %s s", trace->count, plain(trace->seconds));
    print_averages(trace, options->averaged_runs);
    trt_print("=== Performance summary ===");
    trt_print("Throughput: %s qps", plain(rate));
    trt_print("Sample Rate: %s samples/s (a query is a batch of %" PRId64 ")",
              plain(rate * (double)batch), batch);
    print_figures("Latency", CLI_STAGES, trace, options);
    print_figures("Enqueue Time", CLI_ENQUEUE, trace, options);
    print_figures("H2D Latency", CLI_H2D, trace, options);
    double compute = print_figures("GPU Compute Time", CLI_COMPUTE, trace, options);
    print_figures("D2H Latency", CLI_D2H, trace, options);
    trt_print("Total Host Walltime: %s s", plain(trace->seconds));
    trt_print("Total GPU Compute Time: %s s", plain(compute / 1e3));
    if (options->pace.streams > 1)
        cli_say("note: the streams share the device, so each run's times include the others' work");
}
