/* netbuild inspect */
#include "cli/commands/commands.h"
#include "cli/job/accuracy.h"
#include "cli/job/job.h"
#include "cli/output/description.h"
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN_LAYERS = 8, SHOWN_VALUE_BYTES = 200 };

/* A value may be a whole vocabulary. */
static void print_metadata(const cJSON *description) {
    const cJSON *metadata = cli_member(description, "metadata"), *entry;
    if (cJSON_GetArraySize(metadata))
        printf("Metadata\n");
    cJSON_ArrayForEach(entry, metadata) {
        char shown[SHOWN_VALUE_BYTES];
        size_t length = nb_escape(entry->valuestring, NB_ESCAPE_TEXT, shown, sizeof shown);
        printf("  %s: %s%s\n", cli_printable(entry->string), shown,
               length < sizeof shown ? "" : "... (--json has all of it)");
    }
}

static void print_ports(const cJSON *description, const char *key, const char *title) {
    printf("%s\n", title);
    CLI_EACH (port, description, key)
        printf("  %s: %s%s%s\n", cli_text_of(port, "name"), cli_tensor_text(port),
               strcmp(cli_text_of(port, "layout"), "linear") != 0 ? ", channels last" : "",
               cli_member(port, "decides_shape")    ? ", decides a shape"
               : cli_member(port, "chooses_branch") ? ", chooses a branch"
                                                    : "");
}

static void print_states(const cJSON *engine) {
    if (cli_count_of(engine, "states"))
        printf("States\n");
    CLI_EACH (state, engine, "states") {
        const cJSON *axis = cli_member(state, "growing_axis");
        printf("  %s, from %s: kept as %s, up to [%s], %s%s%s\n", cli_text_of(state, "input"),
               cli_text_of(state, "output"), cli_text_of(state, "storage_type"),
               cli_list_of(state, "capacity", ",", NB_MAX_RANK),
               cli_bytes_text(cli_number_of(state, "bytes")),
               cJSON_IsNumber(axis) ? cli_format(", grows along axis %d", axis->valueint) : "",
               cli_is_true(state, "is_updated_in_place") ? ", updated in place" : "");
    }
    CLI_EACH (update, engine, "updates")
        printf("Output %s may have the address of input %s\n", cli_text_of(update, "output"),
               cli_text_of(update, "input"));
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
    print_metadata(network);
    print_ports(network, "inputs", "Inputs");
    print_ports(network, "outputs", "Outputs");
    printf("Layers (%d)\n", cli_count_of(network, "layers"));
    int number = 0;
    CLI_EACH (layer, network, "layers")
        print_layer(layer, number++);
}

/* "1.5 MiB, 2.4e+08 operations", from a step or from a profile's totals. */
static const char *cost_text(const cJSON *counted) {
    return cli_format("%s, %.3g operations", cli_bytes_text(cli_number_of(counted, "bytes")),
                      cli_number_of(counted, "operations"));
}

static const char *launches_text(const cJSON *step) {
    const char *text = "";
    CLI_EACH (launch, step, "launches") {
        double blocks = cli_number_of(launch, "blocks");
        text = cli_join(text, ", ", cli_text_of(launch, "kernel"));
        if (blocks > 0)
            text = cli_format("%s (%.0f x %.0f threads)", text, blocks,
                              cli_number_of(launch, "threads"));
    }
    return text;
}

/* 0 for a step that was not timed. */
static double time_of(const cJSON *step) {
    return cli_member(step, "microseconds") ? cli_number_of(step, "microseconds") : 0;
}

/* `depth` counts the bodies round it. */
static void print_step(const cJSON *step, int number, const cJSON *result, int depth) {
    double time = time_of(step);
    const char *bars = "";
    for (; depth > 0; depth--)
        bars = cli_format("%s| ", bars);
    printf("%5d  %s%s -> %s%s\n", number, bars, cli_text_of(step, "operation"),
           cli_tensor_text(result), time > 0 ? cli_format("  %.1f us", time) : "");
    const char *lead = "tactic";
    CLI_EACH (tactic, step, "tactics") {
        printf("       %s  %-7s %s\n", bars, lead, cli_printable(tactic->valuestring));
        lead = "or else";
    }
    const char *launches = launches_text(step),
               *layers = cli_list_of(step, "layers", ", ", SHOWN_LAYERS);
    if (launches[0])
        printf("       %s  %-7s %s; %s\n", bars, "runs", launches, cost_text(step));
    if (layers[0])
        printf("       %s  %-7s %s\n", bars, "from", layers);
    if (cli_is_true(step, "waits"))
        printf("       %s  the host waits here\n", bars);
}

static void print_steps(const cJSON *profile) {
    const cJSON **buffers = cli_index(profile, "buffers");
    int number = 0;
    CLI_EACH (step, profile, "steps") {
        int depth = 0;
        CLI_EACH (body, profile, "bodies") {
            if (!cli_body_holds(body, number))
                continue;
            if (cli_number_of(body, "first_step") == number) {
                printf("       ");
                for (int level = 0; level < depth; level++)
                    printf("| ");
                puts(cli_body_text(body));
            }
            depth++;
        }
        print_step(step, number++, buffers[(size_t)cli_number_of(step, "writes")], depth);
    }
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
        total += time_of(step);
    printf("  %s%s\n", cli_counted(cli_count_of(profile, "steps"), "step"),
           total > 0 ? cli_format("; those that were timed took %.1f us, one by one", total) : "");
    const cJSON *totals = cli_member(profile, "totals");
    double launches = cli_number_of(totals, "launches"), waits = cli_number_of(totals, "waits");
    printf("  A run: %.0f launch%s, %s%s\n", launches, launches == 1 ? "" : "es", cost_text(totals),
           waits > 0 ? cli_format("; the host waits %.0f time%s", waits, waits == 1 ? "" : "s")
                     : "");
    print_steps(profile);
}

static void print_engine(const cJSON *engine) {
    const char *tuned_for = cli_text_of(engine, "tuned_for");
    printf("Engine for %s, with %s of weights\n", cli_mode_text(engine),
           cli_bytes_text(cli_number_of(engine, "weight_bytes")));
    if (cli_member(engine, "compute_capability"))
        printf("Planned for compute capability %.1f, with %.0f multiprocessors\n",
               cli_number_of(engine, "compute_capability"), cli_number_of(engine, "processors"));
    if (tuned_for[0])
        printf("Tuned for %s\n", tuned_for);
    if (cli_member(engine, "named_weights"))
        printf("Refittable, with %d named weights\n", cli_count_of(engine, "named_weights"));
    if (cli_is_true(engine, "has_self_test"))
        printf("Has a self-test\n");
    cli_print_accuracy(stdout, engine);
    print_metadata(engine);
    print_ports(engine, "inputs", "Inputs");
    print_ports(engine, "outputs", "Outputs");
    print_states(engine);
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
            !strstr(flag->name, "-formats") && !strstr(flag->name, "-precisions") &&
            strcmp(flag->name, "--state") != 0)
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
