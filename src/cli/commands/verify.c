/* netbuild verify */
#include "cli/commands/commands.h"
#include "cli/job/self_test.h"
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    cli_options options;
    const char **expected;
    size_t expected_count;
} data_set;

typedef struct {
    const cli_options *options;
    int passed, failed;
} tally;

static double tolerance_for(const cli_job *job, nb_type type) {
    const cli_options *options = job->options;
    if (options->tolerance >= 0)
        return options->tolerance;
    bool is_tf32 = !options->no_tf32 && nb_engine_target(job->engine) == NB_TARGET_CUDA;
    bool is_calibrated =
        (options->int8 || options->fp8) && (options->samples || options->calibration_cache);
    double of_precision = is_calibrated   ? 2e-1
                          : options->bf16 ? 1e-1
                          : options->fp16 ? 4e-2
                          : is_tf32       ? 1e-2
                                          : 1e-3;
    return fmax(of_precision, type == NB_BFLOAT16 ? 2e-2 : type == NB_FLOAT16 ? 4e-3 : 0);
}

static cli_status compare(const cli_job *job, const nb_array *actual, nb_array *expected) {
    if (actual->type == NB_BFLOAT16 && expected->type == NB_UINT16) /* as inputs are read */
        expected->type = NB_BFLOAT16;
    if (actual->type != expected->type && !job->options->output_formats)
        return CLI_FAIL("the type is %s, but %s was expected", nb_type_name(actual->type),
                        nb_type_name(expected->type));
    double allowed = tolerance_for(job, actual->type);
    nb_tolerance tolerance = {
        .absolute = allowed > 0 ? 1e-7 : 0, .relative = allowed, .scaled = allowed};
    nb_comparison found;
    CLI_CALL(nb_array_compare(actual, expected, &tolerance, &found));
    if (found.mismatches == 0)
        return CLI_OK;
    return CLI_FAIL("%" PRId64 " of %" PRId64
                    " values differ, by up to %.3g (tolerance %g); element %" PRId64
                    " is %.7g, but %.7g was expected",
                    found.mismatches, nb_dims_volume(actual->shape), found.largest_error, allowed,
                    found.first_mismatch, nb_array_get(actual, found.first_mismatch),
                    nb_array_get(expected, found.first_mismatch));
}

static cli_status run_data_set(const data_set *set, cli_job *job) {
    CLI_TRY(cli_job_prepare(job));
    if (set->options.input_count != job->input_count)
        return CLI_FAIL("it has %s, but the model takes %zu",
                        cli_counted((int64_t)set->options.input_count, "input"), job->input_count);
    CLI_TRY(cli_job_check_unfolded(job, "verify"));
    int32_t first = 0;
    while (job->io[first].is_input)
        first++;
    if (set->expected_count != (size_t)(job->io_count - first))
        return CLI_FAIL("it has %s, but the model gives %d",
                        cli_counted((int64_t)set->expected_count, "output"), job->io_count - first);
    CLI_TRY(cli_job_execute(job));
    for (int32_t i = first; i < job->io_count; i++) {
        nb_array expected;
        CLI_CALL(nb_array_load(set->expected[i - first], &expected));
        cli_status status = compare(job, &job->buffers[i], &expected);
        nb_array_release(&expected);
        if (status != CLI_OK)
            return CLI_FAIL("output \"%s\": %s", job->io[i].name, cli_error());
    }
    return CLI_OK;
}

/* <prefix>_0.pb, <prefix>_1.pb and so on; an .npy file may stand for each. */
static const char *numbered_file(const char *folder, const char *prefix, size_t number) {
    const char *onnx = cli_format("%s/%s_%zu.pb", folder, prefix, number);
    const char *npy = cli_format("%s/%s_%zu.npy", folder, prefix, number);
    return access(onnx, F_OK) == 0 ? onnx : access(npy, F_OK) == 0 ? npy : NULL;
}

static const char **numbered_files(const char *folder, const char *prefix, size_t *count) {
    for (*count = 0; numbered_file(folder, prefix, *count);)
        ++*count;
    const char **paths = CLI_NEW(const char *, *count);
    for (size_t i = 0; i < *count; i++)
        paths[i] = numbered_file(folder, prefix, i);
    return paths;
}

/* The names of a folder's entries, with numbers in them in order. */
static cli_status list_folder(const char *folder, const char ***names, size_t *count) {
    struct dirent **entries;
    int found = scandir(folder, &entries, NULL, versionsort);
    if (found < 0)
        return CLI_FAIL("%s: cannot open: %s", folder, strerror(errno));
    *names = CLI_NEW(const char *, (size_t)found);
    *count = 0;
    for (int i = 0; i < found; i++) {
        if (entries[i]->d_name[0] != '.')
            (*names)[(*count)++] = cli_format("%s", entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return CLI_OK;
}

static cli_status run_case(const cli_options *options, const char *folder, const char *const *names,
                           size_t count) {
    static const char prefix[] = "test_data_set_";
    bool has_data = false;
    for (size_t i = 0; i < count; i++) {
        if (strncmp(names[i], prefix, sizeof prefix - 1) != 0)
            continue;
        const char *data = cli_join(folder, "/", names[i]);
        data_set set = {.options = *options};
        set.options.inputs = numbered_files(data, "input", &set.options.input_count);
        set.options.inputs_are_in_order = true;
        set.expected = numbered_files(data, "output", &set.expected_count);
        cli_job job = {.options = &set.options, .path = cli_join(folder, "/", "model.onnx")};
        cli_status status = run_data_set(&set, &job);
        cli_job_close(&job);
        if (status != CLI_OK)
            return CLI_FAIL("%s: %s", names[i], cli_error());
        has_data = true;
    }
    return has_data ? CLI_OK : CLI_FAIL("it has no folder %s0", prefix);
}

static bool is_case(const char *folder) {
    return access(cli_join(folder, "/", "model.onnx"), F_OK) == 0;
}

static void count_outcome(tally *counts, const char *path, bool passed, const char *remark) {
    const char *start = cli_format("%s: ", path);
    if (remark && strncmp(remark, start, strlen(start)) == 0)
        remark += strlen(start);
    char *lines = remark ? cli_format("%s", remark) : NULL;
    printf("%s %s", passed ? "PASS" : "FAIL", cli_printable(path));
    for (const char *lead = ": "; lines; lead = "\n  ")
        printf("%s%s", lead, cli_printable(strsep(&lines, "\n")));
    putchar('\n');
    fflush(stdout);
    ++*(passed ? &counts->passed : &counts->failed);
}

static bool is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

/* Links are followed to cases only, so the search ends. */
static cli_status visit(const char *folder, tally *counts) {
    const char **names = NULL;
    size_t count = 0;
    CLI_TRY(list_folder(folder, &names, &count));
    if (is_case(folder)) {
        bool passed = run_case(counts->options, folder, names, count) == CLI_OK;
        count_outcome(counts, folder, passed, passed ? NULL : cli_error());
        return CLI_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const char *path = cli_join(folder, folder[strlen(folder) - 1] == '/' ? "" : "/", names[i]);
        struct stat facts;
        if (is_case(path) || (lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode)))
            CLI_TRY(visit(path, counts));
    }
    return CLI_OK;
}

cli_status cli_verify(const cli_options *given) {
    cli_options options = *given;
    int32_t gpus;
    bool has_cases = false;
    for (size_t i = 0; i < options.operand_count; i++)
        has_cases |= !is_file(options.operands[i]);
    if (has_cases && options.target == NB_TARGET_DEFAULT &&
        nb_target_get_device_count(NB_TARGET_CUDA, &gpus) != NB_OK) {
        cli_say("warning: verifying on the CPU, since CUDA is not available: %s", nb_last_error());
        options.target = NB_TARGET_CPU; /* or each case would say so */
    }
    tally counts = {.options = &options};
    for (size_t i = 0; i < options.operand_count; i++) {
        if (is_file(options.operands[i])) { /* it moves to the CPU only when it is told to */
            const char *summary = NULL;
            bool passed = cli_run_self_test(given, options.operands[i], &summary) == CLI_OK;
            count_outcome(&counts, options.operands[i], passed, passed ? summary : cli_error());
            continue;
        }
        int before = counts.passed + counts.failed;
        CLI_TRY(visit(options.operands[i], &counts));
        if (counts.passed + counts.failed == before)
            return CLI_FAIL("%s: no model.onnx is in it or below it", options.operands[i]);
    }
    printf("%d of %d passed\n", counts.passed, counts.passed + counts.failed);
    return counts.failed ? CLI_FAIL("%s failed", cli_counted(counts.failed, "case")) : CLI_OK;
}
