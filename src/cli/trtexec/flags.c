/* Reading trtexec's flags. */
#include "cli/commands/commands.h"
#include "cli/trtexec/trtexec.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>

typedef enum {
    NATIVE, /* stands for one of netbuild's */
    SET,
    CLEAR,
    DEFAULT, /* asks for what happens anyway */
    TEXT,
    MODEL,
    COUNT,
    POSITIVE,
    LEVEL,
    DURATION,
    MILLISECONDS,
    FILES,
    POOLS,
    SOURCES,
    PROFILE,
    PERCENTILES,
    VERBOSITY
} flag_kind;

typedef struct {
    const char *name, *value; /* the value's placeholder; NULL for a switch */
    flag_kind kind;
    size_t field;
    const char *native;
    const char *help; /* NULL for a second spelling */
} flag;

#define OWN(kind, field) kind, offsetof(trt_options, field), NULL
#define AS(name) NATIVE, 0, name
#define JUST(kind) kind, 0, NULL

static const flag flags[] = {
    {"--onnx", "FILE", OWN(MODEL, model_path), "the model to build"},
    {"--saveEngine", "FILE", OWN(TEXT, save_path), "write the engine"},
    {"--loadEngine", "FILE", OWN(TEXT, load_path), "load a netbuild engine rather than build"},
    {"--skipInference", NULL, OWN(SET, skips_inference), "stop there; also --buildOnly"},
    {"--buildOnly", NULL, OWN(SET, skips_inference), NULL},
    {"--timeDeserialize", NULL, OWN(SET, skips_inference), NULL},
    {"--shapes", "LIST", AS("--shapes"), "the shapes to run: a:1x3x224x224,'b:0':1x3,c:scalar"},
    {"--minShapes", "LIST", AS("--min-shapes"), "the smallest shapes that the engine takes"},
    {"--optShapes", "LIST", AS("--opt-shapes"), "the shapes to tune for, and to run by default"},
    {"--maxShapes", "LIST", AS("--max-shapes"), "the largest shapes"},
    {"--profile", "N", PROFILE, 0, "--for-profile", "the ranges that follow are profile N's"},
    {"--useProfile", "N", AS("--use-profile"), "the profile to run (default 0)"},
    {"--fp16", NULL, AS("--fp16"), "store tensors as float16"},
    {"--bf16", NULL, AS("--bf16"), "store tensors as bfloat16"},
    {"--int8", NULL, AS("--int8"), "quantize; needs --samples=DIR, --calib or Q/DQ nodes"},
    {"--fp8", NULL, AS("--fp8"), "likewise to FP8"},
    {"--best", NULL, OWN(SET, is_best), "--fp16, and --int8 if there are samples or scales"},
    {"--calib", "FILE", AS("--calibration-cache"), "reuse netbuild's scales, or save them there"},
    {"--noTF32", NULL, AS("--no-tf32"), "strict float32 on a GPU"},
    {"--layerPrecisions", "LIST", AS("--layer-precisions"), "pin layers: 'head*':fp32,conv1:fp16"},
    {"--layerOutputTypes", "LIST", AS("--layer-precisions"), NULL},
    {"--inputIOFormats", "LIST", OWN(TEXT, input_formats),
     "one for all inputs, or for each: fp16:chw,uint8:hwc"},
    {"--outputIOFormats", "LIST", OWN(TEXT, output_formats), "likewise for the outputs"},
    {"--memPoolSize", "LIST", JUST(POOLS), "a step's most scratch memory: workspace:512M"},
    {"--builderOptimizationLevel", "N", LEVEL, 0, "--optimization-level",
     "0 times no tactics, 5 the most (default 3)"},
    {"--tacticSources", "LIST", SOURCES, 0, "--exclude-tactics",
     "leave out a library's tactics: -CUDNN,-CUBLAS_LT"},
    {"--timingCacheFile", "FILE", AS("--timing-cache"), "reuse tactics, and add new ones"},
    {"--refit", NULL, AS("--refittable"), "keep the weights by name, for `netbuild refit`"},
    {"--staticPlugins", "LIBRARY", AS("--plugin"), "load netbuild plugins; may be repeated"},
    {"--plugins", "LIBRARY", AS("--plugin"), NULL},
    {"--dynamicPlugins", "LIBRARY", AS("--plugin"), NULL},
    {"--loadInputs", "LIST", OWN(FILES, input_files), "raw, .npy or .pb files: a:a.raw,b:b.npy"},
    {"--warmUp", "MS", OWN(MILLISECONDS, pace.warm_up),
     "run this long before timing (default 200)"},
    {"--duration", "SECONDS", OWN(DURATION, pace.duration),
     "time at least this long (default 3); -1 runs until stopped"},
    {"--iterations", "N", OWN(COUNT, pace.iterations),
     "time at least this many runs a stream (default 10)"},
    {"--idleTime", "MS", OWN(MILLISECONDS, pace.pause), "sleep between runs (default 0)"},
    {"--infStreams", "N", OWN(POSITIVE, pace.streams), "run N contexts at once (default 1)"},
    {"--streams", "N", OWN(POSITIVE, pace.streams), NULL},
    {"--threads", NULL, OWN(SET, pace.has_threads), "a host thread for each stream"},
    {"--includeDataTransfers", NULL, OWN(SET, pace.transfers),
     "copy inputs and outputs in each run, and time that"},
    {"--noDataTransfers", NULL, OWN(CLEAR, pace.transfers), "leave them in place (the default)"},
    {"--exposeDMA", NULL, OWN(SET, is_serial), "do not overlap a stream's runs"},
    {"--useCudaGraph", NULL, OWN(CLEAR, common.no_graphs), "launch a run as a graph (the default)"},
    {"--noCudaGraph", NULL, OWN(SET, common.no_graphs), "launch each step by itself"},
    {"--useSpinWait", NULL, OWN(CLEAR, pace.blocks), "spin until the GPU is done (the default)"},
    {"--noSpinWait", NULL, OWN(SET, pace.blocks), "sleep until then"},
    {"--avgRuns", "N", OWN(POSITIVE, averaged_runs), "average the trace over N runs (default 10)"},
    {"--percentile", "LIST", JUST(PERCENTILES), "the percentiles to report (default 90,95,99)"},
    {"--dumpOutput", NULL, OWN(SET, dumps_output), "print the last run's outputs"},
    {"--dumpProfile", NULL, OWN(SET, dumps_profile), "print each step's time"},
    {"--separateProfileRun", NULL, JUST(DEFAULT), "time the steps in runs of their own (always)"},
    {"--dumpLayerInfo", NULL, OWN(SET, dumps_layers), "print the engine's steps"},
    {"--dumpOptimizationProfile", NULL, OWN(SET, dumps_ranges), "print each profile's ranges"},
    {"--profilingVerbosity", "LEVEL", JUST(VERBOSITY),
     "layer_names_only (default), detailed or none"},
    {"--nvtxMode", "LEVEL", JUST(VERBOSITY), NULL},
    {"--exportTimes", "FILE", OWN(TEXT, times_path), "write each run's times as JSON"},
    {"--exportOutput", "FILE", OWN(TEXT, output_path), "write the last run's outputs as JSON"},
    {"--exportProfile", "FILE", OWN(TEXT, profile_path), "write each step's time as JSON"},
    {"--exportLayerInfo", "FILE", OWN(TEXT, layers_path), "write the engine's steps as JSON"},
    {"--verbose", NULL, AS("--verbose"), NULL},
    {"--help", NULL, AS("--help"), NULL},
    {"-v", NULL, AS("--verbose"), NULL},
    {"-h", NULL, AS("--help"), NULL},
};

enum { MOST_PROFILES = 1024, MOST_STREAMS = 1024 };

static const cli_command native = {.name = "trtexec",
                                   .groups = CLI_SHAPING | CLI_RANGING | CLI_BUILDING |
                                             CLI_EMBEDDING | CLI_LOADING | CLI_GENERAL |
                                             CLI_FEEDING};

/* The command line on its way to being netbuild's. */
typedef struct {
    trt_options *options;
    char **words;
    size_t count;
    int32_t profile_count;
    const char *excluded; /* the families that --tacticSources removes, or NULL */
    bool may_leave_dla;
} translation;

static void emit(translation *t, const char *name, const char *value) {
    t->words[t->count++] = value ? cli_format("%s=%s", name, value) : cli_format("%s", name);
}

static bool is_among(const char *name, const char *const *names, size_t count) {
    while (count > 0 && strcmp(names[count - 1], name) != 0)
        count--;
    return count > 0;
}

/* ---- Values ---- */

/* trtexec takes profiles in any order, and --for-profile only once those before it were named. */
static cli_status parse_profile(const char *text, translation *t) {
    int32_t profile;
    CLI_TRY(cli_parse_integer(text, 0, MOST_PROFILES - 1, &profile));
    for (; t->profile_count < profile; t->profile_count++)
        emit(t, "--for-profile", cli_format("%d", t->profile_count));
    emit(t, "--for-profile", text);
    return CLI_OK;
}

static cli_status apply(const flag *given, const char *text, translation *t) {
    void *field = (char *)t->options + given->field;
    switch (given->kind) {
    case NATIVE: emit(t, given->native, given->value ? text : NULL); return CLI_OK;
    case SET:
    case CLEAR: *(bool *)field = given->kind == SET; return CLI_OK;
    case TEXT: *(const char **)field = text; return CLI_OK;
    case MODEL: *(const char **)field = trt_expand_home(text); return CLI_OK;
    case COUNT:
    case POSITIVE: return cli_parse_integer(text, given->kind == POSITIVE, INT32_MAX, field);
    case LEVEL:
        if (!trt_is_minus_one(text)) /* which asks for the default */
            emit(t, given->native, text);
        return CLI_OK;
    case DURATION:
        t->options->pace.is_endless = trt_is_minus_one(text);
        return t->options->pace.is_endless ? CLI_OK : cli_parse_number(text, field);
    case MILLISECONDS:
        CLI_TRY(cli_parse_number(text, field));
        *(double *)field /= 1e3;
        return CLI_OK;
    case FILES: return cli_parse_paths(text, (cli_spec **)field);
    case POOLS:
        CLI_TRY(trt_parse_pools(text, &text));
        if (text)
            emit(t, "--workspace", text);
        return CLI_OK;
    case SOURCES: return trt_parse_tactic_sources(text, &t->excluded);
    case PROFILE: return parse_profile(text, t);
    case PERCENTILES: return trt_parse_percentiles(text, t->options);
    case VERBOSITY: return trt_parse_verbosity(text, t->options);
    default: return CLI_OK;
    }
}

/* ---- Flags ---- */

static cli_status refuse_unknown(const char *name) {
    size_t own_count, foreign_count, count = 0;
    const char **own = cli_flag_names(~0U, &own_count);
    if (is_among(name, own, own_count))
        return CLI_MISUSE("%s is a flag of one of netbuild's commands, and not of trtexec", name);
    own = cli_flag_names(native.groups, &own_count);
    const char **foreign = trt_foreign_names(&foreign_count);
    const char **names = CLI_NEW(const char *, CLI_COUNT(flags) + own_count + foreign_count);
    for (size_t i = 0; i < CLI_COUNT(flags); i++)
        names[count++] = flags[i].name;
    for (size_t i = 0; i < own_count + foreign_count; i++)
        names[count++] = i < own_count ? own[i] : foreign[i - own_count];
    const char *nearest = cli_nearest(name, names, count);
    return CLI_MISUSE("%s is not a flag%s", name,
                      nearest ? cli_format("; did you mean %s?", nearest) : "");
}

/* --threads is a switch of trtexec's, and with a number it is netbuild's own. */
static const flag *find_flag(const char *name, const char *value) {
    if (strcmp(name, "--threads") == 0 && value && isdigit((unsigned char)value[0]))
        return NULL;
    for (const flag *item = flags; item < flags + CLI_COUNT(flags); item++)
        if (strcmp(item->name, name) == 0)
            return item;
    return NULL;
}

/* Scripts pass empty variables, and trtexec takes an empty list or optional file for none. */
static bool may_be_empty(const flag *given) {
    static const char *const needed[] = {"--onnx", "--saveEngine", "--loadEngine"};
    static const char *const kinds[] = {"LIST", "LEVEL", "FILE"};
    return is_among(given->value, kinds, CLI_COUNT(kinds)) &&
           !is_among(given->name, needed, CLI_COUNT(needed));
}

static cli_status translate_known(const flag *given, const char *value, translation *t) {
    if (!given->value) {
        CLI_TRY(trt_check_switch(given->name, value));
    } else if (value && !value[0] && may_be_empty(given)) {
        cli_say("note: %s is ignored: its value is empty", given->name);
        return CLI_OK;
    } else if (!value || !value[0]) {
        return CLI_MISUSE("%s needs a value: %s=%s", given->name, given->name, given->value);
    }
    return apply(given, value ? value : "", t) == CLI_OK
               ? CLI_OK
               : CLI_MISUSE("%s: %s", given->name, cli_error());
}

/* It may come after the flag whose answer it changes. */
static cli_status find_fallback(char *const *words, size_t count, translation *t) {
    static const char name[] = "--allowGPUFallback";
    for (size_t at = 0; at < count; at++) {
        const char *end = strchrnul(words[at], '=');
        if (end - words[at] != sizeof name - 1 || strncmp(words[at], name, sizeof name - 1) != 0)
            continue;
        CLI_TRY(trt_check_switch(name, *end ? end + 1 : NULL));
        t->may_leave_dla = true;
    }
    return CLI_OK;
}

static cli_status translate_flag(char *const *words, size_t count, size_t *at, translation *t) {
    const char *word = words[*at], *equals = strchrnul(word, '=');
    const char *name = cli_format("%.*s", (int)(equals - word), word);
    const char *value = *equals ? equals + 1 : NULL;
    const char *next =
        *at + 1 < count && strncmp(words[*at + 1], "--", 2) != 0 ? words[*at + 1] : NULL;
    const flag *given = find_flag(name, value ? value : next);
    if (given)
        return translate_known(given, given->value && !value && next ? words[++*at] : value, t);
    size_t known;
    const char **names = cli_flag_names(native.groups, &known);
    if (is_among(name, names, known)) {
        emit(t, word, NULL);
        return CLI_OK;
    }
    names = trt_foreign_names(&known);
    if (!is_among(name, names, known))
        return refuse_unknown(name);
    return trt_answer_foreign(name, value ? value : next ? words[++*at] : "", t->may_leave_dla);
}

static bool has_emitted(const translation *t, const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < t->count; i++)
        if (!strncmp(t->words[i], name, length) && strchr("=", t->words[i][length]))
            return true;
    return false;
}

static void keep_one_of(translation *t, const char *kept, const char *dropped, int bits) {
    if (!has_emitted(t, kept) || !has_emitted(t, dropped))
        return;
    cli_say("note: %s is ignored: a build has one %d-bit type, and %s comes first", dropped, bits,
            kept);
    size_t count = 0;
    for (size_t i = 0; i < t->count; i++)
        if (strcmp(t->words[i], dropped) != 0)
            t->words[count++] = t->words[i];
    t->count = count;
}

/* trtexec's precisions are permissions, so any of them may come together. */
static void settle_precisions(translation *t) {
    if (t->options->is_best && !t->options->load_path) {
        bool has_scales = has_emitted(t, "--samples") || has_emitted(t, "--calibration-cache");
        emit(t, "--fp16", NULL);
        if (!has_scales)
            cli_say("note: --best is FP16, and what the model's Q/DQ nodes say; with "
                    "--samples=DIR it quantizes a float model too");
        else if (!has_emitted(t, "--fp8"))
            emit(t, "--int8", NULL);
    }
    keep_one_of(t, "--fp16", "--bf16", 16);
    keep_one_of(t, "--int8", "--fp8", 8);
}

static cli_status check_whole(const trt_options *options) {
    if (!options->model_path && !options->load_path)
        return CLI_MISUSE("give a model with --onnx=FILE, or an engine with --loadEngine=FILE");
    if (options->load_path && options->save_path)
        return CLI_MISUSE("give --loadEngine or --saveEngine, not both");
    if (options->load_path && options->model_path && options->common.refittable)
        return CLI_MISUSE("to give an engine a model's weights, use `netbuild refit`");
    if (options->pace.streams > MOST_STREAMS)
        return CLI_MISUSE("--infStreams is at most %d", MOST_STREAMS);
    if (!options->load_path && options->common.used_profile >= options->common.profile_count)
        return CLI_MISUSE("--useProfile is %d, but the flags give %s", options->common.used_profile,
                          cli_counted(options->common.profile_count, "profile"));
    return CLI_OK;
}

cli_status trt_parse_options(char *const *words, size_t count, trt_options *options) {
    static const double percentiles[] = {90, 95, 99};
    *options =
        (trt_options){.pace = {.warm_up = 0.2, .duration = 3, .iterations = 10, .streams = 1},
                      .averaged_runs = 10,
                      .percentiles = percentiles,
                      .percentile_count = CLI_COUNT(percentiles)};
    translation t = {.options = options, .words = CLI_NEW(char *, count + MOST_PROFILES + 3)};
    CLI_TRY(find_fallback(words, count, &t));
    emit(&t, "--use-profile", "0");
    for (size_t at = 0; at < count; at++) {
        if (words[at][0] == '-' && !isdigit((unsigned char)words[at][1]))
            CLI_TRY(translate_flag(words, count, &at, &t));
        else
            emit(&t, words[at], NULL); /* the value of one of netbuild's flags */
    }
    settle_precisions(&t);
    options->pace.depth = options->is_serial ? 1 : 2;
    bool excludes_too = has_emitted(&t, "--exclude-tactics");
    if (t.excluded && !excludes_too)
        emit(&t, "--exclude-tactics", t.excluded);
    bool no_graphs = options->common.no_graphs;
    CLI_TRY(cli_parse_options(&native, t.words, t.count, &options->common));
    options->common.no_graphs = no_graphs;
    if (t.excluded && excludes_too && options->common.excluded_tactics)
        options->common.excluded_tactics =
            cli_join(options->common.excluded_tactics, ",", t.excluded);
    return options->common.wants_help ? CLI_OK : check_whole(options);
}

/* ---- Telling of them ---- */

const char *trt_flag_for(const char *name) {
    for (const flag *item = flags; item < flags + CLI_COUNT(flags); item++)
        if (item->native && item->help && strcmp(item->native, name) == 0)
            return item->name;
    return name;
}

const char *cli_hint_for_trtexec(const char *name) {
    const flag *found = find_flag(name, NULL);
    if (!found)
        return NULL;
    return found->native ? cli_format("; did you mean %s?", found->native)
                         : "; trtexec's flags take no command, as in `netbuild --onnx=FILE`";
}

void trt_print_help(void) {
    puts("Usage: netbuild --onnx=MODEL|--loadEngine=ENGINE [flags]\n\n"
         "Build or load an engine and time it, with the flags of TensorRT's trtexec.\n"
         "Its other flags get a note, or are refused if results would differ without them.\n"
         "The flags of `netbuild build` work here too, such as --target and --samples.\n\n"
         "Flags:");
    for (const flag *item = flags; item < flags + CLI_COUNT(flags); item++)
        if (item->help)
            printf("  %-30s%s\n", item->value ? cli_join(item->name, "=", item->value) : item->name,
                   item->help);
}
