#include "cli/commands/commands.h"
#include "cli/job/accuracy.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>

typedef enum {
    SWITCH,
    PATH,
    INPUT,
    PLUGIN,
    METADATA,
    DROPPED_KEY,
    COUNT,
    LEVEL,
    CAPABILITY,
    PROFILE,
    NUMBER,
    SIZE,
    SEED,
    TARGET,
    PRECISION,
    FILE_FORMAT,
    SHAPES,
    VALUES,
    STATES,
    FORMATS,
    PRECISIONS
} flag_kind;

typedef struct {
    const char *name, *value; /* the value's placeholder in the help; NULL for a switch */
    cli_group group;
    flag_kind kind;
    size_t field;
    const char *help;
} flag;

#define AT(field) offsetof(cli_options, field)

static const flag flags[] = {
    {"--output", "FILE", CLI_SAVING, PATH, AT(engine_path), "the engine file to write; also -o"},
    {"--metadata", "KEY=VALUE", CLI_SAVING, METADATA, AT(metadata),
     "keep this text in the engine; may be repeated"},
    {"--drop-metadata", "KEY", CLI_SAVING, DROPPED_KEY, AT(metadata),
     "leave out this key of the model's or engine's metadata"},
    {"--refittable", NULL, CLI_EMBEDDING, SWITCH, AT(refittable),
     "keep the weights by name, for `netbuild refit`"},
    {"--self-test", NULL, CLI_EMBEDDING, SWITCH, AT(self_test),
     "keep a sample and its outputs, for `netbuild verify`"},
    {"--input", "[NAME=]FILE", CLI_EMBEDDING, INPUT, AT(inputs),
     "an input of that sample (default: generated)"},
    {"--print-after", "PASSES", CLI_TRACING, PATH, AT(printed_passes),
     "print the graph or plan after these passes, or all"},
    {"--output-dir", "DIR", CLI_WRITING, PATH, AT(output_folder),
     "write output_K.npy there, creating it"},
    {"--output-format", "FORMAT", CLI_WRITING, FILE_FORMAT, AT(output_format),
     "npy (default), pb or raw"},
    {"--top", "K", CLI_WRITING, COUNT, AT(top), "print the K largest values of each row"},
    {"--check-finite", NULL, CLI_WRITING, SWITCH, AT(check_finite),
     "name the first step that makes a NaN or an infinity"},
    {"--reference-target", "cuda|cpu", CLI_REFERENCE, TARGET, AT(reference_target),
     "where the reference runs"},
    {"--reference-precision", "P", CLI_REFERENCE, PRECISION, AT(reference_precision),
     "fp32 (default), tf32, fp16 or bf16"},
    {"--tolerance", "T", CLI_REFERENCE, NUMBER, AT(tolerance),
     "fail if an output's relative L2 error is larger"},
    {"--duration", "SECONDS", CLI_TIMING, NUMBER, AT(duration),
     "time for at least this long (default 1)"},
    {"--warm-up", "SECONDS", CLI_TIMING, NUMBER, AT(warm_up),
     "run this long before timing (default 0.2)"},
    {"--iterations", "N", CLI_TIMING, COUNT, AT(iterations),
     "time at least this many runs (default 10)"},
    {"--profile", NULL, CLI_TIMING, SWITCH, AT(times_steps), "also time each step alone"},
    {"--trace", "FILE", CLI_TIMING, PATH, AT(trace_path),
     "write the steps' times as a Chrome trace"},
    {"--tolerance", "T", CLI_COMPARING, NUMBER, AT(tolerance),
     "relative error allowed (default: by precision)"},
    {"--plan", NULL, CLI_SHOWING, SWITCH, AT(plan), "build the model, and show its steps"},
    {"--dot", NULL, CLI_SHOWING, SWITCH, AT(dot), "print a graph for Graphviz"},
    {"--json", NULL, CLI_JSON, SWITCH, AT(json), "print JSON"},
    {"--input", "[NAME=]FILE", CLI_FEEDING, INPUT, AT(inputs),
     "an .npy, .pb or raw file; give one for each input"},
    {"--use-profile", "N", CLI_FEEDING, COUNT, AT(used_profile),
     "the profile to run (default: the first that fits)"},
    {"--seed", "N", CLI_FEEDING, SEED, AT(seed), "the seed of random layers (default 0)"},
    {"--memory-limit", "SIZE", CLI_FEEDING, SIZE, AT(memory_limit),
     "of tensors that data sizes with no bound (default 4G)"},
    {"--iteration-limit", "N", CLI_FEEDING, COUNT, AT(iteration_limit),
     "fail a run in which a loop goes on for longer"},
    {"--shapes", "LIST", CLI_SHAPING, SHAPES, AT(shapes[CLI_EXACT]),
     "input shapes: a:1x3x224x224,'b:0':1x128,c:scalar"},
    {"--values", "LIST", CLI_SHAPING, VALUES, AT(values[CLI_EXACT]),
     "values of inputs that decide a shape: size:2x-1"},
    {"--min-shapes", "LIST", CLI_RANGING, SHAPES, AT(shapes[CLI_MIN]),
     "the smallest shapes that the engine takes"},
    {"--opt-shapes", "LIST", CLI_RANGING, SHAPES, AT(shapes[CLI_OPT]), "the shapes to tune for"},
    {"--max-shapes", "LIST", CLI_RANGING, SHAPES, AT(shapes[CLI_MAX]), "the largest shapes"},
    {"--min-values", "LIST", CLI_RANGING, VALUES, AT(values[CLI_MIN]),
     "the smallest values that the engine takes"},
    {"--opt-values", "LIST", CLI_RANGING, VALUES, AT(values[CLI_OPT]), "the values to tune for"},
    {"--max-values", "LIST", CLI_RANGING, VALUES, AT(values[CLI_MAX]), "the largest values"},
    {"--data-bound", "N", CLI_BUILDING, COUNT, AT(data_bound),
     "plan ahead for sizes from data up to this"},
    {"--for-profile", "N", CLI_RANGING, PROFILE, AT(profile),
     "the shapes and values that follow are profile N's"},
    {"--state", "OUTPUT:INPUT", CLI_RANGING, STATES, AT(states),
     "keep it for the next run: 'present.*:past.*'"},
    {"--fp16", NULL, CLI_BUILDING, SWITCH, AT(fp16), "store tensors as float16"},
    {"--bf16", NULL, CLI_BUILDING, SWITCH, AT(bf16), "store tensors as bfloat16"},
    {"--no-tf32", NULL, CLI_BUILDING, SWITCH, AT(no_tf32), "strict float32 on a GPU"},
    {"--allow-out-of-range", NULL, CLI_BUILDING, SWITCH, AT(allows_out_of_range),
     "an index outside its table reads zeros, and is no error"},
    {"--int8", NULL, CLI_BUILDING, SWITCH, AT(int8),
     "quantize to INT8; needs samples or Q/DQ nodes"},
    {"--fp8", NULL, CLI_BUILDING, SWITCH, AT(fp8), "likewise to FP8 (E4M3)"},
    {"--samples", "DIR", CLI_BUILDING, PATH, AT(samples),
     "inputs to calibrate on, and to measure errors on"},
    {"--max-error", "E", CLI_BUILDING, NUMBER, AT(max_error),
     "widen layers until each output's error is within E"},
    {"--calibration", "METHOD", CLI_BUILDING, PATH, AT(calibration),
     "minmax, percentile, entropy or mse"},
    {"--calibration-percentile", "P", CLI_BUILDING, NUMBER, AT(percentile),
     "of the percentile method (default 99.99)"},
    {"--no-bias-correction", NULL, CLI_BUILDING, SWITCH, AT(no_bias_correction),
     "leave the biases of quantized layers as they are"},
    {"--calibration-cache", "FILE", CLI_BUILDING, PATH, AT(calibration_cache),
     "reuse the scales in this file, or save them there"},
    {"--layer-precisions", "LIST", CLI_BUILDING, PRECISIONS, AT(layer_precisions),
     "pin layers: 'head*':fp32,conv1:fp16"},
    {"--input-formats", "LIST", CLI_BUILDING, FORMATS, AT(input_formats),
     "buffer types and layouts: input:fp16:nhwc"},
    {"--output-formats", "LIST", CLI_BUILDING, FORMATS, AT(output_formats),
     "likewise; a name may be *"},
    {"--workspace", "SIZE", CLI_BUILDING, SIZE, AT(workspace_limit),
     "a step's most scratch memory (default 1G)"},
    {"--optimization-level", "N", CLI_BUILDING, LEVEL, AT(level),
     "0 times no tactics, 5 the most (default 3)"},
    {"--exclude-tactics", "LIST", CLI_BUILDING, PATH, AT(excluded_tactics),
     "leave out families of tactics: cudnn,cublaslt"},
    {"--compute-capability", "X.Y", CLI_BUILDING, CAPABILITY, AT(compute_capability),
     "plan for such a card, untuned and with no GPU: 8.9"},
    {"--assume-fusions", NULL, CLI_BUILDING, SWITCH, AT(assume_fusions),
     "with that, count the fused steps that tuning would try"},
    {"--timing-cache", "FILE", CLI_BUILDING, PATH, AT(timing_cache),
     "reuse the tactics in this file, and add new ones"},
    {"--strict", NULL, CLI_LOADING, SWITCH, AT(strict),
     "refuse an engine that was tuned elsewhere"},
    {"--ignore-code", NULL, CLI_LOADING, SWITCH, AT(ignore_code),
     "compile anew rather than trust an engine's code"},
    {"--target", "cuda|cpu", CLI_GENERAL, TARGET, AT(target),
     "default: an engine's own, or a GPU if there is one"},
    {"--device", "N", CLI_GENERAL, COUNT, AT(device), "the GPU to use (default 0)"},
    {"--threads", "N", CLI_GENERAL, COUNT, AT(threads),
     "the CPU's threads (default: one for each core)"},
    {"--map-files", NULL, CLI_GENERAL, SWITCH, AT(maps_files),
     "map engines and external data, rather than copy them"},
    {"--plugin", "LIBRARY", CLI_GENERAL, PLUGIN, AT(plugins),
     "load a shared library of plugins; may be repeated"},
    {"--verbose", NULL, CLI_GENERAL, SWITCH, AT(is_verbose),
     "show all of the library's messages; also -v"},
    {"--help", NULL, CLI_GENERAL, SWITCH, AT(wants_help), "show this text; also -h"},
};

static cli_status parse_choice(flag_kind kind, const char *text, void *field) {
    static const char *const targets[] = {"cpu", "cuda", "gpu"}, *const formats[] = {"npy", "pb",
                                                                                     "raw"};
    size_t index;
    if (kind == TARGET) {
        CLI_TRY(cli_parse_word(text, targets, CLI_COUNT(targets), &index));
        *(nb_target *)field = index == 0 ? NB_TARGET_CPU : NB_TARGET_CUDA;
    } else {
        CLI_TRY(cli_parse_word(text, formats, CLI_COUNT(formats), &index));
        *(nb_array_format *)field = (nb_array_format)index;
    }
    return CLI_OK;
}

/* A profile is an earlier one or the next, so that none is left out. */
static cli_status parse_profile(const char *text, cli_options *options) {
    CLI_TRY(cli_parse_integer(text, 0, options->profile_count, &options->profile));
    options->profile_count += options->profile == options->profile_count;
    return CLI_OK;
}

static cli_status apply(const flag *given, const char *text, cli_options *options) {
    void *field = (char *)options + given->field;
    switch (given->kind) {
    case SWITCH: *(bool *)field = true; return CLI_OK;
    case PATH: *(const char **)field = text; return CLI_OK;
    case INPUT: options->inputs[options->input_count++] = text; return CLI_OK;
    case PLUGIN: options->plugins[options->plugin_count++] = text; return CLI_OK;
    case METADATA: return cli_parse_metadata(text, &options->metadata[options->metadata_count++]);
    case DROPPED_KEY: options->metadata[options->metadata_count++].key = text; return CLI_OK;
    case COUNT: return cli_parse_integer(text, 0, INT32_MAX, field);
    case LEVEL: return cli_parse_integer(text, 0, 5, field);
    case CAPABILITY: return cli_parse_capability(text, field);
    case PROFILE: return parse_profile(text, options);
    case NUMBER: return cli_parse_number(text, field);
    case SIZE: return cli_parse_size(text, field);
    case SEED: return cli_parse_seed(text, field);
    case SHAPES: return cli_parse_shapes(text, options->profile, (cli_spec **)field);
    case VALUES: return cli_parse_values(text, options->profile, (cli_spec **)field);
    case STATES: return cli_parse_states(text, (cli_spec **)field);
    case PRECISION: return cli_parse_precision(text, field);
    case FORMATS: return cli_parse_formats(text, (cli_spec **)field);
    case PRECISIONS: return cli_parse_precisions(text, (cli_spec **)field);
    default: return parse_choice(given->kind, text, field);
    }
}

const char **cli_flag_names(unsigned groups, size_t *count) {
    const char **names = CLI_NEW(const char *, CLI_COUNT(flags));
    *count = 0;
    for (size_t i = 0; i < CLI_COUNT(flags); i++)
        if (flags[i].group & groups)
            names[(*count)++] = flags[i].name;
    return names;
}

static cli_status find_flag(const cli_command *command, const char *name, const flag **found) {
    static const char *const letters[][2] = {
        {"-o", "--output"}, {"-v", "--verbose"}, {"-h", "--help"}};
    for (size_t i = 0; i < CLI_COUNT(letters); i++)
        name = strcmp(name, letters[i][0]) == 0 ? letters[i][1] : name;
    bool exists = false;
    for (size_t i = 0; i < CLI_COUNT(flags); i++) {
        bool is_named = strcmp(flags[i].name, name) == 0;
        exists |= is_named;
        *found = &flags[i];
        if (is_named && (flags[i].group & command->groups))
            return CLI_OK;
    }
    size_t count;
    const char **taken = cli_flag_names(command->groups, &count);
    const char *nearest = cli_nearest(name, taken, count);
    const char *hint = exists ? NULL : cli_hint_for_trtexec(name);
    if (!hint)
        hint = nearest ? cli_format("; did you mean %s?", nearest) : "";
    return CLI_MISUSE("%s is not a flag%s%s%s", name, exists ? " of " : "",
                      exists ? command->name : "", hint);
}

/* Takes a flag, and its value from behind an = or from the next word. */
static cli_status parse_flag(const cli_command *command, char *const *words, size_t count,
                             size_t *at, const flag **found, cli_options *options) {
    const char *word = words[*at], *equals = strchrnul(word, '=');
    const char *value = *equals ? equals + 1 : NULL;
    CLI_TRY(find_flag(command, cli_format("%.*s", (int)(equals - word), word), found));
    const flag *given = *found;
    if (!given->value && value)
        return CLI_MISUSE("%s takes no value", given->name);
    if (given->value && !value && *at + 1 < count && strncmp(words[*at + 1], "--", 2) != 0)
        value = words[++*at];
    if (given->value && (!value || !value[0]))
        return CLI_MISUSE("%s needs a value: %s %s", given->name, given->name, given->value);
    while ((given->kind == SHAPES || given->kind == VALUES) && *at + 1 < count &&
           cli_continues_shapes(value, words[*at + 1]))
        value = cli_join(value, " ", words[++*at]);
    if (apply(given, value, options) != CLI_OK)
        return CLI_MISUSE("%s: %s", cli_flag(given->name), cli_error());
    if (given->group & (CLI_RANGING | CLI_BUILDING))
        cli_add_name(&options->model_flags, given->name);
    if (given->group & (CLI_RANGING | CLI_BUILDING) && given->field != AT(level) &&
        given->field != AT(workspace_limit) && given->field != AT(timing_cache) &&
        given->field != AT(excluded_tactics) && given->field != AT(compute_capability) &&
        given->field != AT(assume_fusions))
        options->graph_flag = given->name;
    if (given->group & CLI_LOADING)
        cli_add_name(&options->engine_flags, given->name);
    return CLI_OK;
}

static const char *hint_for_extra(const cli_command *command, const cli_options *options,
                                  const char *word) {
    if (!strncmp(word, "\u2013", 3) || !strncmp(word, "\u2014", 3))
        return "; it starts with a dash of print, and a flag with two hyphens";
    if (options->times_steps && isdigit((unsigned char)word[0]))
        return "; --profile times the steps, and --use-profile N chooses a profile";
    if (command->groups & CLI_SAVING && !options->engine_path)
        return "; the file to write follows -o";
    if (command->groups & CLI_FEEDING)
        return command->most_operands ? "; an input's file follows --input"
                                      : "; a model follows --onnx=, and an engine --loadEngine=";
    return "";
}

static cli_status check_whole(const cli_command *command, const cli_options *options) {
    if (options->operand_count < command->least_operands)
        return CLI_MISUSE("%s needs %s", command->name, command->operands);
    if (options->operand_count > command->most_operands) {
        const char *extra = options->operands[command->most_operands];
        return CLI_MISUSE("%s does not expect \"%s\"%s", command->name, extra,
                          hint_for_extra(command, options, extra));
    }
    if (options->output_format != NB_ARRAY_NPY && !options->output_folder)
        return CLI_MISUSE("--output-format needs --output-dir");
    if (options->fp16 && options->bf16)
        return CLI_MISUSE("give --fp16 or --bf16, not both; %s can mix them",
                          cli_flag("--layer-precisions"));
    if (options->json && options->dot)
        return CLI_MISUSE("give --json or --dot, not both");
    return cli_check_accuracy_flags(options);
}

cli_status cli_parse_options(const cli_command *command, char *const *words, size_t count,
                             cli_options *options) {
    *options = (cli_options){.operands = CLI_NEW(const char *, count),
                             .inputs = CLI_NEW(const char *, count),
                             .plugins = CLI_NEW(const char *, count),
                             .metadata = CLI_NEW(cli_metadata, count),
                             .device = NB_CURRENT_DEVICE,
                             .level = -1,
                             .percentile = -1,
                             .max_error = -1,
                             .workspace_limit = SIZE_MAX,
                             .memory_limit = SIZE_MAX,
                             .profile_count = 1,
                             .used_profile = -1,
                             .iterations = 10,
                             .duration = 1,
                             .warm_up = 0.2,
                             .tolerance = -1};
    const flag *last = NULL;
    bool has_flags = true;
    for (size_t at = 0; at < count && !options->wants_help; at++) {
        if (has_flags && strcmp(words[at], "--") == 0)
            has_flags = false;
        else if (has_flags && words[at][0] == '-' && words[at][1])
            CLI_TRY(parse_flag(command, words, count, &at, &last, options));
        else if (last && last->kind == INPUT && options->operand_count > 0)
            CLI_TRY(apply(last, words[at], options));
        else
            options->operands[options->operand_count++] = words[at];
    }
    return options->wants_help ? CLI_OK : check_whole(command, options);
}

static const char *heading(cli_group group) {
    switch (group) {
    case CLI_SHAPING:
    case CLI_RANGING: return "Shapes";
    case CLI_BUILDING: return "Building a model";
    case CLI_LOADING: return "Loading an engine";
    case CLI_GENERAL: return "General";
    default: return "Flags";
    }
}

void cli_print_command_help(const cli_command *command) {
    printf("Usage: netbuild %s\n\n%s.\n%s",
           cli_join(cli_join(command->name, command->operands[0] ? " " : "", command->operands),
                    " ", "[flags]"),
           command->summary, command->details);
    const char *shown = "";
    for (const flag *item = flags; item < flags + CLI_COUNT(flags); item++) {
        if (!(item->group & command->groups))
            continue;
        if (strcmp(shown, heading(item->group)) != 0)
            printf("\n%s:\n", heading(item->group));
        shown = heading(item->group);
        printf("  %-28s%s\n", item->value ? cli_join(item->name, " ", item->value) : item->name,
               item->help);
    }
}
