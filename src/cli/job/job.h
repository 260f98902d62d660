/* A model or an engine on its way to being run. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "cli/flags/options.h"

typedef struct cli_input {
    const char *name;
    nb_type type;     /* the model's, or that of the engine's buffer */
    nb_dims declared; /* of rank -1 if the model states none */
    const char *axis_names[NB_MAX_RANK];
    bool is_given;        /* by a file or --values, into `values` */
    bool has_file;        /* which gave the values, rather than a flag */
    bool takes_zeros;     /* if its integers are generated */
    bool is_state;        /* which starts from `values`, whether those are given or made up */
    int32_t growing_axis; /* of a state, or -1 */
    const char *fed_by;   /* a state's output */
    nb_array values;
} cli_input;

typedef struct cli_job {
    const cli_options *options;
    const char *path;
    bool is_model, expects_engine; /* the second, for a file that seems to be neither */
    bool wants_only_results;       /* so any input may be frozen, whatever that folds away */
    const char *folding_input;     /* a frozen float input, if all outputs have become constants */
    nb_onnx_input *listed;
    cli_input *inputs; /* a model's, frozen ones included, or an engine's and then its states */
    size_t input_count;
    const nb_engine *refitted; /* whose profiles a model is imported for, in place of the flags' */
    nb_network *network;
    nb_engine *engine, *old_engine; /* the second, if the first was tuned again from it */
    nb_context *context;
    int32_t profile, io_count;
    nb_io_info *io;
    nb_array *buffers;  /* in host memory, for each of `io` */
    bool *is_unbounded; /* likewise: an output whose buffer each run replaces */
} cli_job;

/* ---- job.c ---- */

/* Calls `work` with a job that is not open yet, and releases all that it has afterwards. */
cli_status cli_with_job(const cli_options *options, const char *path,
                        cli_status (*work)(cli_job *));

/* The latter alone, for work that needs more than the job. Start one with options and a path. */
void cli_job_close(cli_job *job);

/* Lists a model's inputs, or loads an engine and lists its inputs. */
cli_status cli_job_open(cli_job *job, bool inspect_only);

/* Goes all the way to a context with its shapes set and its host buffers filled and bound. */
cli_status cli_job_prepare(cli_job *job);

/* The same for an open job whose inputs have their values. */
cli_status cli_job_finish(cli_job *job);

/* The last part of that, for a job that has its engine and has read its inputs. */
cli_status cli_job_bind(cli_job *job);

/* Goes on from a built model as if its engine had been loaded. */
cli_status cli_job_turn_to_engine(cli_job *job);

/* An input's shape in the job's profile. What the files and flags leave open is as in its `opt`. */
cli_status cli_running_shape(const cli_job *job, const cli_input *input, nb_dims *shape);

/* One more context with the same profile, shapes and states. Destroy it after a failure too. */
cli_status cli_job_add_context(const cli_job *job, nb_context **context);

/* Gives a context host memory for one of `io`. */
cli_status cli_bind_array(const cli_job *job, nb_context *context, int32_t index, nb_array *array);

/* Runs once, and gives each output's buffer the shape that it then has. */
cli_status cli_job_execute(cli_job *job);

int32_t cli_job_first_output(const cli_job *job); /* among `io` */

/* The samples in one run of a bound job: axis 0 of its first input that has two axes or more. */
int64_t cli_job_batch(const cli_job *job);

/* ---- states.c ---- */

cli_status cli_declare_states(const cli_job *job); /* in the network, as --state says */

/* Ahead of a model's build, that is any input that --state matches. */
bool cli_may_be_state(const cli_job *job, const cli_input *input);

/* Marks the inputs that are states of the engine, and appends those that the job lacks. */
cli_status cli_list_states(cli_job *job);

/* Gives values to those that have no file, unless they are to start fresh. */
cli_status cli_make_up_states(const cli_job *job);

/* Gives a context those states and its seed; or only the states' lengths again, which costs no time
 * on the target. */
cli_status cli_start_states(const cli_job *job, nb_context *context);
cli_status cli_cut_states_back(const cli_job *job, nb_context *context);

/* Release `values` after a failure too. */
cli_status cli_read_state(const cli_job *job, const cli_input *input, nb_array *values);

/* ---- placing.c ---- */

/* Fills `paths` with each input's file, or NULL. */
cli_status cli_place_files(const cli_job *job, const char **paths);

/* ---- inputs.c ---- */

const char **cli_input_names(const cli_job *job);

/* Whether the rank or an extent is not known. */
bool cli_is_open(nb_dims shape);

/* Reads the files and --values, and checks the names and shapes that the flags give. */
cli_status cli_read_inputs(cli_job *job);

/* An input's shape at a point of a profile, as far as the file and the flags settle it. */
nb_dims cli_input_shape(const cli_job *job, const cli_input *input, int32_t profile,
                        cli_point point);

/* Of the items given for each point, the one that stands for `point`; NULL if there is none. */
const cli_spec *cli_spec_at(const cli_spec *const *given, cli_point point);

/* Gives an input `array`, in the input's own type. `giver` is for messages. */
cli_status cli_give_input(cli_input *input, const nb_array *array, const char *giver);

/* ---- made_up.c ---- */

void cli_note_generated_inputs(const cli_job *job);

/* Makes up values: the same ones every time. */
cli_status cli_generate(const cli_input *input, nb_type type, nb_dims shape, nb_layout layout,
                        nb_array *array);

/* Whether an input may be an index, and is generated. */
bool cli_gets_ones(const cli_input *input);

/* A 1 lies outside a table of one row, such as RoBERTa's token types. If the latest error is of an
 * index, this gives some of those inputs zeros. False once there is no such attempt. */
bool cli_try_zeros(cli_job *job, size_t attempt);

/* ---- model.c ---- */

cli_status cli_job_import(cli_job *job);

/* Refuses a `folding_input`, which leaves nothing for the `action` to do. */
cli_status cli_job_check_unfolded(const cli_job *job, const char *action);
cli_status cli_job_build(cli_job *job); /* imports first, if need be; tunes an engine again */

bool cli_is_float(nb_type type);

/* Changes a type and layout as --input-formats or --output-formats, in `formats`, say. */
void cli_apply_format(const cli_spec *formats, const char *name, int32_t rank, nb_type *type,
                      nb_layout *layout);

#endif
