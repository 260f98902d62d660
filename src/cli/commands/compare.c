/* netbuild compare */
#include "cli/commands/commands.h"
#include "cli/commands/differences.h"
#include "cli/job/job.h"
#include "cli/output/description.h"
#include <math.h>
#include <stdio.h>
#include <string.h>

/* An error has grown if it is this many times that of every tensor before it, and of rounding. */
enum { GROWTH = 5 };

typedef struct {
    cli_options options; /* the reference's */
    cli_job *tested;
    cli_pairing pairing;
    cJSON *report;
} comparison;

/* ---- The reference's inputs ---- */

static cli_status take_input(const cli_job *tested, cli_input *input, const char *path) {
    nb_array values = {0}, usual = {0};
    for (size_t i = 0; i < tested->input_count; i++)
        if (!strcmp(tested->inputs[i].name, input->name))
            values = tested->inputs[i].values;
    for (int32_t i = 0; i < tested->io_count && tested->io[i].is_input; i++) {
        const nb_io_info *io = &tested->io[i];
        if (strcmp(io->name, input->name) != 0 || (io->decides_shape && values.type))
            continue;
        if (io->decides_shape) {
            CLI_CALL(nb_array_create(NB_INT64, io->shape, NB_LAYOUT_LINEAR, &usual));
            nb_engine_get_profile_values(tested->engine, tested->profile, io->name, NULL,
                                         usual.data, NULL, (size_t)nb_dims_volume(io->shape));
        }
        values = io->decides_shape ? usual : tested->buffers[i];
    }
    if (!values.type)
        return CLI_FAIL(
            "%s has the input \"%s\", which %s lacks; if its build froze that, repeat its --values",
            path, input->name, tested->path);
    cli_status status = cli_give_input(input, &values, tested->path);
    nb_array_release(&usual);
    return status;
}

/* ---- The report ---- */

static cli_status add_side(cJSON *report, const char *key, const cli_job *job) {
    cJSON *description, *side = cJSON_AddObjectToObject(report, key);
    CLI_TRY(cli_describe(job->engine, NULL, &description));
    const cJSON *plan = cJSON_GetArrayItem(cli_array_of(description, "profiles"), job->profile);
    cJSON_AddStringToObject(side, "file", job->path);
    cJSON_AddStringToObject(side, "mode", cli_mode_text(description));
    cJSON_AddNumberToObject(side, "steps", cli_count_of(plan, "steps"));
    cJSON_Delete(description);
    return CLI_OK;
}

static void add_figures(cJSON *item, const cli_difference *difference) {
    cJSON_AddNumberToObject(item, "relative_error", cli_relative_error(difference));
    cJSON_AddNumberToObject(item, "largest_error", difference->largest_error);
    cJSON_AddNumberToObject(item, "not_finite", (double)difference->not_finite);
    cJSON_AddBoolToObject(item, "shapes_differ", difference->shapes_differ);
}

/* The relative error that rounding alone gives a tensor, in the coarsest arithmetic of the two. */
static double rounding_of(const comparison *c) {
    const char *modes = cli_join(cli_text_of(cli_member(c->report, "tested"), "mode"), " ",
                                 cli_text_of(cli_member(c->report, "reference"), "mode"));
    if (strstr(modes, "fp8"))
        return 0x1p-5;
    if (strstr(modes, "int8"))
        return 0x1p-7;
    if (c->pairing.has_bfloat16 || strstr(modes, "bf16"))
        return 0x1p-8;
    return c->pairing.has_float16 || strstr(modes, "fp16") || strstr(modes, "tf32") ? 0x1p-11
                                                                                    : 0x1p-20;
}

static void add_tensors(const comparison *c) {
    cJSON *tensors = cJSON_AddArrayToObject(c->report, "tensors");
    double worst = rounding_of(c);
    int first_growth = -1, count = 0;
    for (const cli_pair *pair = c->pairing.first; pair; pair = pair->next, count++) {
        cJSON *item = cli_add_object(tensors);
        double error = cli_relative_error(&pair->difference);
        cJSON_AddNumberToObject(item, "step", pair->step);
        cJSON_AddNumberToObject(item, "reference_step", pair->reference_step);
        cJSON_AddItemToObject(item, "name",
                              pair->name ? cJSON_CreateString(pair->name) : cJSON_CreateNull());
        cJSON_AddStringToObject(item, "operation", pair->operation);
        cJSON_AddItemToObject(item, "layers",
                              cJSON_CreateStringArray(pair->layers, pair->layer_count));
        cJSON_AddStringToObject(item, "type", nb_type_name(pair->type));
        cJSON_AddStringToObject(item, "shape", cli_dims_text(pair->shape, NULL));
        cJSON_AddNumberToObject(item, "runs", (double)pair->runs);
        add_figures(item, &pair->difference);
        cJSON_AddBoolToObject(item, "grows", error > GROWTH * worst);
        first_growth = first_growth < 0 && error > GROWTH * worst ? count : first_growth;
        worst = fmax(worst, error);
    }
    cJSON_AddItemToObject(c->report, "first_growth",
                          first_growth < 0 ? cJSON_CreateNull() : cJSON_CreateNumber(first_growth));
}

/* An output's buffer, or the state that it has left, which is read into `state`. NULL if the job
 * has no such output. */
static cli_status find_output(const cli_job *job, const char *name, nb_array *state,
                              const nb_array **found) {
    *found = NULL;
    for (int32_t i = cli_job_first_output(job); i < job->io_count; i++)
        if (!strcmp(job->io[i].name, name))
            *found = &job->buffers[i];
    for (const cli_input *input = job->inputs; input < job->inputs + job->input_count; input++)
        if (input->is_state && !strcmp(input->fed_by, name)) {
            *found = state;
            return cli_read_state(job, input, state);
        }
    return CLI_OK;
}

static cli_status add_output(const cli_job *const *jobs, const char *name, nb_array *states,
                             cJSON *outputs) {
    const nb_array *found[2];
    for (int i = 0; i < 2; i++)
        CLI_TRY(find_output(jobs[i], name, &states[i], &found[i]));
    if (!found[0] || !found[1])
        return CLI_OK;
    /* An empty output leaves a state as it was, so the two need not agree. */
    if (!states[0].type != !states[1].type && !nb_dims_volume(found[states[0].type ? 1 : 0]->shape))
        return CLI_OK;
    cli_difference difference = {0};
    cli_add_difference(found[0], found[1], &difference);
    cJSON *item = cli_add_object(outputs);
    cJSON_AddStringToObject(item, "name", name);
    add_figures(item, &difference);
    return CLI_OK;
}

static cli_status add_outputs(const comparison *c, const cli_job *reference) {
    const cli_job *tested = c->tested;
    const char **names = CLI_NEW(const char *, (size_t)tested->io_count + tested->input_count);
    size_t count = 0;
    for (int32_t i = cli_job_first_output(tested); i < tested->io_count; i++)
        names[count++] = tested->io[i].name;
    for (size_t i = 0; i < tested->input_count; i++)
        if (tested->inputs[i].is_state)
            names[count++] = tested->inputs[i].fed_by;
    cJSON *outputs = cJSON_AddArrayToObject(c->report, "outputs");
    for (size_t i = 0; i < count; i++) {
        nb_array states[2] = {{0}};
        cli_status status =
            add_output((const cli_job *[]){tested, reference}, names[i], states, outputs);
        nb_array_release(&states[0]);
        nb_array_release(&states[1]);
        CLI_TRY(status);
    }
    return outputs->child ? CLI_OK
                          : CLI_FAIL("%s and %s have no output of the same name", c->tested->path,
                                     reference->path);
}

static const char *error_text(const cJSON *item) {
    if (cli_is_true(item, "shapes_differ"))
        return "other shape";
    double count = cli_number_of(item, "not_finite");
    return count > 0 ? cli_format("%.0f not finite", count)
                     : cli_format("%.2e", cli_number_of(item, "relative_error"));
}

static const char *title_of(const cJSON *tensor) {
    const char *name = cli_text_of(tensor, "name");
    const cJSON *layers = cli_array_of(tensor, "layers");
    const cJSON *last = cJSON_GetArrayItem(layers, cJSON_GetArraySize(layers) - 1);
    return name[0] || !last ? name : cli_format("(in %s)", cli_printable(last->valuestring));
}

static void print_side(const char *heading, const cJSON *side) {
    printf("%-11s%s (%s, %s)\n", heading, cli_text_of(side, "file"), cli_text_of(side, "mode"),
           cli_counted((int64_t)cli_number_of(side, "steps"), "step"));
}

static void print_report(const cJSON *report) {
    print_side("Tested:", cli_member(report, "tested"));
    print_side("Reference:", cli_member(report, "reference"));
    printf("\n  Step     Relative L2    Largest  Tensor\n");
    CLI_EACH (tensor, report, "tensors")
        printf("%c %4.0f %15s %10.2e  %s: %s\n", cli_is_true(tensor, "grows") ? '>' : ' ',
               cli_number_of(tensor, "step"), error_text(tensor),
               cli_number_of(tensor, "largest_error"), title_of(tensor), cli_tensor_text(tensor));
    putchar('\n');
    CLI_EACH (output, report, "outputs")
        printf("Output %s: %s\n", cli_text_of(output, "name"), error_text(output));
    const cJSON *first = cli_member(report, "first_growth");
    if (cJSON_IsNull(first)) {
        printf("No step makes the error %d times that of rounding and of the steps before it.\n",
               GROWTH);
        return;
    }
    first = cJSON_GetArrayItem(cli_array_of(report, "tensors"), first->valueint);
    printf("The error first grows at step %.0f (%s), from %s.\n", cli_number_of(first, "step"),
           cli_text_of(first, "operation"), cli_list_of(first, "layers", ", ", 16));
}

static cli_status check_tolerance(const cJSON *report, double tolerance) {
    CLI_EACH (output, report, "outputs")
        if (tolerance >= 0 && cli_number_of(output, "relative_error") > tolerance)
            return CLI_FAIL("output \"%s\" is outside the tolerance of %g: %s",
                            cli_text_of(output, "name"), tolerance, error_text(output));
    return CLI_OK;
}

/* ---- The two runs ---- */

static cli_status observe(cli_job *job, nb_observer observer, cli_pairing *pairing) {
    CLI_CALL(nb_context_set_observer(job->context, observer, pairing));
    cli_status status = cli_job_execute(job);
    return pairing->failure ? CLI_FAIL("%s", pairing->failure) : status;
}

static cli_status prepare_reference(comparison *c, cli_job *reference) {
    const cli_options *options = c->tested->options;
    CLI_TRY(cli_job_open(reference, false));
    if (reference->is_model && !c->options.target)
        c->options.target = nb_engine_target(c->tested->engine);
    if (!reference->is_model && options->reference_precision)
        cli_say("warning: --reference-precision is ignored, since %s is built already",
                reference->path);
    CLI_TRY(cli_read_inputs(reference));
    for (size_t i = 0; i < reference->input_count; i++)
        if (!reference->inputs[i].is_given)
            CLI_TRY(take_input(c->tested, &reference->inputs[i], reference->path));
    return cli_job_finish(reference);
}

static const char *flag_of_reference(const char *name) {
    return strcmp(name, "--target") == 0 ? "--reference-target" : name;
}

static cli_status compare_with(comparison *c, cli_job *reference) {
    cli_spell_flags(flag_of_reference);
    cli_status status = prepare_reference(c, reference);
    cli_spell_flags(NULL);
    if (status != CLI_OK || observe(reference, cli_keep_reference, &c->pairing) != CLI_OK)
        return CLI_FAIL("the reference: %s", cli_error());
    CLI_TRY(observe(c->tested, cli_meet_reference, &c->pairing));
    CLI_TRY(add_side(c->report, "tested", c->tested));
    CLI_TRY(add_side(c->report, "reference", reference));
    add_tensors(c);
    CLI_TRY(add_outputs(c, reference));
    (c->tested->options->json ? cli_print_json : print_report)(c->report);
    return check_tolerance(c->report, c->tested->options->tolerance);
}

/* None of the flags that change a model's values reach the reference. */
static cli_status set_reference_options(const cli_job *tested, cli_options *own) {
    const cli_options *given = tested->options;
    CLI_TRY(cli_parse_options(&(cli_command){0}, NULL, 0, own));
    bool is_same_engine = !tested->is_model && given->operand_count == 1;
    own->target = given->reference_target ? given->reference_target
                  : is_same_engine        ? NB_TARGET_CPU
                                          : given->target;
    if (is_same_engine && own->target == nb_engine_target(tested->engine))
        return CLI_MISUSE(
            "%s would be compared with itself; name its model, or another engine, after it",
            tested->path);
    own->device = own->target == NB_TARGET_CPU ? NB_CURRENT_DEVICE : given->device;
    own->threads = given->threads;
    own->seed = given->seed;
    own->memory_limit = given->memory_limit;
    own->iteration_limit = given->iteration_limit;
    own->data_bound = given->data_bound;
    own->level = given->level;
    own->workspace_limit = given->workspace_limit;
    own->excluded_tactics = given->excluded_tactics;
    own->ignore_code = given->ignore_code;
    own->maps_files = given->maps_files;
    own->allows_out_of_range = given->allows_out_of_range;
    own->fp16 = given->reference_precision == NB_PRECISION_FP16;
    own->bf16 = given->reference_precision == NB_PRECISION_BF16;
    own->no_tf32 = given->reference_precision != NB_PRECISION_TF32;
    return CLI_OK;
}

/* Takes the --values of inputs that were frozen in an engine, which its model still has. */
static cli_spec *take_frozen_values(const cli_job *tested, cli_options *options) {
    cli_spec *frozen = NULL;
    if (tested->is_model || options->operand_count == 1)
        return NULL;
    for (cli_spec **link = &options->values[CLI_EXACT]; *link;) {
        cli_spec *spec = *link;
        int32_t index;
        if (strchr(spec->name, '*') ||
            nb_engine_find_io(tested->engine, spec->name, &index) == NB_OK) {
            link = &spec->next;
            continue;
        }
        *link = spec->next;
        spec->next = frozen;
        frozen = spec;
    }
    return frozen;
}

static cli_status compare(cli_job *tested, cli_options *options) {
    comparison c = {.tested = tested};
    CLI_TRY(cli_job_open(tested, false));
    cli_spec *frozen = take_frozen_values(tested, options);
    CLI_TRY(cli_read_inputs(tested));
    CLI_TRY(cli_job_finish(tested));
    CLI_TRY(cli_job_check_unfolded(tested, "compare"));
    CLI_TRY(set_reference_options(tested, &c.options));
    c.options.values[CLI_EXACT] = frozen;
    cli_note_generated_inputs(tested);
    c.report = cJSON_CreateObject();
    cli_job reference = {.options = &c.options,
                         .path = options->operands[options->operand_count - 1]};
    cli_status status = compare_with(&c, &reference);
    cli_job_close(&reference);
    cli_release_pairing(&c.pairing);
    cJSON_Delete(c.report);
    return status;
}

cli_status cli_compare(const cli_options *options) {
    cli_options own = *options;
    cli_job tested = {.options = &own, .path = options->operands[0]};
    cli_status status = compare(&tested, &own);
    cli_job_close(&tested);
    return status;
}
