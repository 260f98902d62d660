/* netbuild inspect */
#include "cli/commands/commands.h"
#include "cli/job/accuracy.h"
#include "cli/job/job.h"
#include "cli/output/description.h"
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN_LAYERS = 8 };

static void print_ports(const cJSON *description, const char *key, const char *title) {
    printf("%s\n", title);
    CLI_EACH (port, description, key)
        printf("  %s: %s%s%s\n", cli_text_of(port, "name"), cli_tensor_text(port),
               strcmp(cli_text_of(port, "layout"), "linear") != 0 ? ", channels last" : "",
               cli_member(port, "decides_shape") ? ", decides a shape" : "");
}

static void print_layer(const cJSON *layer, int number) {
    const char *results = "", *reads = cli_list_of(layer, "reads", ", ", INT_MAX);
    CLI_EACH (output, layer, "outputs")
        results = cli_join(results, ", ", cli_tensor_text(output));
    printf("%5d  %-18s %-26s %s", number, cli_text_of(layer, "kind"), results,
           cli_text_of(layer, "name"));
    if (reads[0])
        printf("  <- %s", reads);
    if (cli_member(layer, "precision"))
        printf("  pinned to %s", cli_text_of(layer, "precision"));
    CLI_EACH (name, layer, "marked_as")
        printf("  output %s", cli_printable(name->valuestring));
    putchar('\n');
}

static void print_network(const cJSON *network) {
    print_ports(network, "inputs", "Inputs");
    print_ports(network, "outputs", "Outputs");
    printf("Layers (%d)\n", cJSON_GetArraySize(cli_member(network, "layers")));
    int number = 0;
    CLI_EACH (layer, network, "layers")
        print_layer(layer, number++);
}

static void print_step(const cJSON *step, int number, const cJSON *result) {
    double time = cli_number_of(step, "microseconds");
    printf("%5d  %s -> %s%s\n", number, cli_text_of(step, "operation"), cli_tensor_text(result),
           time > 0 ? cli_format("  %.1f us", time) : "");
    const char *lead = "tactic";
    CLI_EACH (tactic, step, "tactics") {
        printf("         %-7s %s\n", lead, cli_printable(tactic->valuestring));
        lead = "or else";
    }
    const char *layers = cli_list_of(step, "layers", ", ", SHOWN_LAYERS);
    if (layers[0])
        printf("         %-7s %s\n", "from", layers);
}

static void print_profile(const cJSON *profile, int number) {
    printf("Profile %d\n", number);
    CLI_EACH (range, profile, "ranges")
        printf("  %s\n", cli_range_text(range));
    printf("  Memory: arena %s (%s live at most), workspace %s\n",
           cli_bytes_text(cli_number_of(profile, "arena_bytes")),
           cli_bytes_text(cli_number_of(profile, "peak_live_bytes")),
           cli_bytes_text(cli_number_of(profile, "workspace_bytes")));
    double total = 0;
    CLI_EACH (step, profile, "steps")
        total += cli_number_of(step, "microseconds");
    printf("  %s%s\n", cli_counted(cJSON_GetArraySize(cli_member(profile, "steps")), "step"),
           total > 0 ? cli_format("; those that were timed took %.1f us, one by one", total) : "");
    const cJSON **buffers = cli_index(profile, "buffers");
    int count = 0;
    CLI_EACH (step, profile, "steps")
        print_step(step, count++, buffers[(size_t)cli_number_of(step, "writes")]);
}

static void print_engine(const cJSON *engine) {
    const char *tuned_for = cli_text_of(engine, "tuned_for");
    printf("Engine for %s, with %s of weights\n", cli_mode_text(engine),
           cli_bytes_text(cli_number_of(engine, "weight_bytes")));
    if (tuned_for[0])
        printf("Tuned for %s\n", tuned_for);
    if (cli_member(engine, "named_weights"))
        printf("Refittable, with %d named weights\n",
               cJSON_GetArraySize(cli_member(engine, "named_weights")));
    if (cJSON_IsTrue(cli_member(engine, "has_self_test")))
        printf("Has a self-test\n");
    cli_print_accuracy(stdout, engine);
    print_ports(engine, "inputs", "Inputs");
    print_ports(engine, "outputs", "Outputs");
    int number = 0;
    CLI_EACH (profile, engine, "profiles")
        print_profile(profile, number++);
}

/* A model's layers show its shapes, formats and pins, but nothing else that a build is given. */
static void warn_of_unused(const cli_job *job) {
    const cli_options *options = job->options;
    if (!job->is_model && (options->shapes[CLI_EXACT] || options->values[CLI_EXACT]))
        cli_say("warning: %s is ignored, since %s is built already",
                options->shapes[CLI_EXACT] ? "--shapes" : "--values", job->path);
    for (const cli_spec *flag = options->model_flags; flag && job->is_model && !options->plan;
         flag = flag->next)
        if (!strstr(flag->name, "-shapes") && !strstr(flag->name, "-values") &&
            !strstr(flag->name, "-formats") && !strstr(flag->name, "-precisions"))
            cli_say("warning: %s is ignored without --plan", flag->name);
}

static cli_status inspect(cli_job *job) {
    const cli_options *options = job->options;
    CLI_TRY(cli_job_open(job, true));
    warn_of_unused(job);
    if (job->is_model) {
        CLI_TRY(cli_read_inputs(job));
        CLI_TRY(options->plan ? cli_job_build(job) : cli_job_import(job));
    }
    cJSON *description;
    CLI_TRY(cli_describe(job->engine, job->network, &description));
    if (options->json)
        cli_print_json(description);
    else if (options->dot)
        (job->engine ? cli_draw_engine : cli_draw_network)(description);
    else
        (job->engine ? print_engine : print_network)(description);
    cJSON_Delete(description);
    return CLI_OK;
}

cli_status cli_inspect(const cli_options *options) {
    return cli_with_job(options, options->operands[0], inspect);
}
