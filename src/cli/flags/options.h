/* The command line. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/flags/specs.h"

/* Flags come in groups, and a command takes some of the groups. */
typedef enum cli_group {
    CLI_SAVING = 1 << 0,
    CLI_EMBEDDING = 1 << 15,
    CLI_WRITING = 1 << 1,
    CLI_TIMING = 1 << 2,
    CLI_COMPARING = 1 << 3,
    CLI_SHOWING = 1 << 4,
    CLI_JSON = 1 << 5,
    CLI_FEEDING = 1 << 6,
    CLI_SHAPING = 1 << 7,
    CLI_RANGING = 1 << 8,
    CLI_BUILDING = 1 << 9,
    CLI_LOADING = 1 << 10,
    CLI_GENERAL = 1 << 11,
    CLI_REFERENCE = 1 << 12,
    CLI_TRACING = 1 << 13
} cli_group;

/* The points of a profile. CLI_EXACT is --shapes or --values. */
typedef enum cli_point { CLI_MIN, CLI_OPT, CLI_MAX, CLI_EXACT, CLI_POINTS } cli_point;

typedef struct cli_options {
    const char **operands, **inputs, **plugins;
    size_t operand_count, input_count, plugin_count;
    bool inputs_are_in_order; /* whatever their names */
    bool wants_help, is_verbose;

    nb_target target;
    int32_t device, threads;

    bool fp16, bf16, no_tf32, allows_out_of_range;
    bool refittable, self_test;
    cli_metadata *metadata;
    size_t metadata_count;
    bool int8, fp8, no_bias_correction;
    const char *samples, *calibration, *calibration_cache;
    double percentile, max_error; /* negative unless given */
    int32_t level;                /* -1 unless given */
    int32_t compute_capability;   /* 89 for 8.9; 0 unless given */
    bool assume_fusions;
    const char *excluded_tactics, *printed_passes;
    size_t workspace_limit; /* SIZE_MAX unless given */
    cli_spec *input_formats, *output_formats, *layer_precisions, *states;
    cli_spec *shapes[CLI_POINTS], *values[CLI_POINTS];
    int32_t profile, profile_count; /* the one that shape flags go to, and how many there are */
    int32_t used_profile;           /* -1 unless given */
    uint64_t seed;
    size_t memory_limit; /* SIZE_MAX unless given */
    int32_t iteration_limit, data_bound;
    bool strict, ignore_code, no_graphs, maps_files;

    const char *engine_path, *output_folder, *timing_cache, *trace_path;
    nb_array_format output_format;
    int32_t top, iterations;
    double duration, warm_up; /* in seconds */
    double tolerance;         /* negative unless given */
    nb_target reference_target;
    nb_precision reference_precision;
    bool check_finite, json, dot, plan, times_steps;

    cli_spec *model_flags, *engine_flags; /* the names of those given that suit only such a file */
    const char *graph_flag;               /* a model's flag that does more than steer the tuning */
} cli_options;

typedef struct cli_command {
    const char *name, *operands, *summary, *details;
    size_t least_operands, most_operands;
    unsigned groups;
    cli_status (*run)(const cli_options *options);
} cli_command;

/* `words` are those after the command's name. */
cli_status cli_parse_options(const cli_command *command, char *const *words, size_t count,
                             cli_options *options);

/* The flags of some groups. */
const char **cli_flag_names(unsigned groups, size_t *count);

void cli_print_command_help(const cli_command *command);

#endif
