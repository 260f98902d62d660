/* trtexec's command line, which docs/tensorrt.md describes. Most of its flags are translated into
 * netbuild's own, and the rest fill in the struct below. */
#ifndef CLI_TRTEXEC_H
#define CLI_TRTEXEC_H

#include "cli/output/description.h"
#include "cli/timing/streams.h"

typedef enum trt_verbosity { TRT_NAMES_ONLY, TRT_DETAILED, TRT_NO_LAYERS } trt_verbosity;

typedef struct trt_options {
    cli_options common;
    const char *model_path, *load_path, *save_path;
    const char *input_formats, *output_formats;
    cli_spec *input_files;
    bool skips_inference, is_best;

    cli_pace pace;
    bool is_serial;
    int32_t averaged_runs;
    const double *percentiles;
    size_t percentile_count;

    trt_verbosity verbosity;
    bool dumps_output, dumps_profile, dumps_layers, dumps_ranges;
    const char *times_path, *output_path, *profile_path, *layers_path;
} trt_options;

/* ---- flags.c ---- */

cli_status trt_parse_options(char *const *words, size_t count, trt_options *options);
void trt_print_help(void);

/* trtexec's name for one of netbuild's flags, or else `name`. */
const char *trt_flag_for(const char *name);

/* ---- values.c ---- */

/* Takes no value, which is NULL, or one that says "on". */
cli_status trt_check_switch(const char *name, const char *value);

bool trt_is_minus_one(const char *text);

/* The shell leaves a ~ behind an = as it is. */
const char *trt_expand_home(const char *path);

/* Gives the workspace's size as it was written, or NULL if the list has none. */
cli_status trt_parse_pools(const char *text, const char **workspace);

/* Adds the families of tactics that the list removes to those in `excluded`, which may be NULL. */
cli_status trt_parse_tactic_sources(const char *text, const char **excluded);

cli_status trt_parse_percentiles(const char *text, trt_options *options);
cli_status trt_parse_verbosity(const char *text, trt_options *options);

/* ---- foreign.c: the flags that netbuild has no counterpart for ---- */

const char **trt_foreign_names(size_t *count);

/* Says why such a flag is ignored, or refuses it. `value` is "" if there is none. */
cli_status trt_answer_foreign(const char *name, const char *value, bool may_leave_dla);

/* ---- shapes.c ---- */

/* Each gives the flags the meaning that trtexec does, for the open model or engine of `job`. */
void trt_settle_model(const cli_job *job, trt_options *options);
cli_status trt_settle_engine(const cli_job *job, trt_options *options);

/* Fixes a dynamic batch that no flag gives at 1, with a warning. */
void trt_assume_batch(const cli_job *job, cli_options *options);

/* ---- formats.c ---- */

/* Applies --inputIOFormats or --outputIOFormats, and adds what it did to the list `named`. */
cli_status trt_set_formats(nb_network *network, const char *list, bool of_inputs, cli_spec **named);

/* ---- summary.c ---- */

/* Prints a line as trtexec's log has them. */
void trt_print(const char *format, ...) CLI_PRINTF(1);

cli_status trt_print_setting(const cli_job *job, const trt_options *options);
void trt_print_summary(const cli_job *job, const trt_options *options, const cli_trace *trace);

/* ---- exports.c: each does what the flags ask for, which may be nothing ---- */

cli_status trt_report_layers(const cli_job *job, const trt_options *options);
cli_status trt_report_times(const cli_trace *trace, const trt_options *options);
cli_status trt_report_outputs(const cli_job *job, const trt_options *options);
cli_status trt_report_profile(const cli_job *job, const trt_options *options);

#endif
