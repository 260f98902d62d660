/* netbuild run */
#include "cli/commands/commands.h"
#include "cli/job/job.h"
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { SHOWN_VALUES = 10, SHOWN_ROWS = 16 };

static cli_status make_folders(const char *path) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        const char *folder = cli_format("%.*s", (int)(end - path), path);
        struct stat facts;
        int failure = mkdir(folder, 0777) == 0 ? 0 : errno;
        if (stat(folder, &facts) != 0 || !S_ISDIR(facts.st_mode))
            return CLI_FAIL("%s: cannot create the folder: %s", folder, strerror(failure));
    }
    return CLI_OK;
}

static const char *value_text(const nb_array *array, int64_t index) {
    if (array->layout == NB_LAYOUT_LINEAR && array->type == NB_INT64)
        return cli_format("%" PRId64, ((const int64_t *)array->data)[index]);
    if (array->layout == NB_LAYOUT_LINEAR && array->type == NB_UINT64)
        return cli_format("%" PRIu64, ((const uint64_t *)array->data)[index]);
    double value = nb_array_get(array, index);
    return cli_format("%.*g", value == floor(value) ? 10 : 5, value);
}

static void print_values(const nb_array *array) {
    int64_t count = nb_dims_volume(array->shape), unusual = 0;
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        double value = nb_array_get(array, i);
        if (i < SHOWN_VALUES)
            printf("%s%s", i ? " " : "  ", value_text(array, i));
        least = fmin(least, value);
        most = fmax(most, value);
        unusual += !isfinite(value);
    }
    if (count > SHOWN_VALUES)
        printf(" ...\n  from %.5g to %.5g", least, most);
    if (unusual)
        printf("; %" PRId64 " not finite", unusual);
    printf(count ? "\n" : "  empty\n");
}

/* The column that comes after `previous` by falling value and rising index, or -1. */
static int64_t next_largest(const nb_array *array, int64_t start, int64_t width, int64_t previous) {
    double limit = previous < 0 ? INFINITY : nb_array_get(array, start + previous), largest = 0;
    int64_t found = -1;
    for (int64_t column = 0; column < width; column++) {
        double value = nb_array_get(array, start + column);
        if ((value < limit || (value == limit && column > previous)) &&
            (found < 0 || value > largest)) {
            found = column;
            largest = value;
        }
    }
    return found;
}

static void print_top(const nb_array *array, int32_t top) {
    int64_t width = array->shape.d[array->shape.rank - 1],
            rows = nb_dims_volume(array->shape) / width;
    for (int64_t row = 0; row < rows && row < SHOWN_ROWS; row++) {
        printf("  row %" PRId64 ":", row);
        int64_t column = next_largest(array, row * width, width, -1);
        for (int32_t k = 0; k < top && column >= 0; k++) {
            printf("%s index %" PRId64 " (%s)", k ? "," : "", column,
                   value_text(array, row * width + column));
            column = next_largest(array, row * width, width, column);
        }
        putchar('\n');
    }
    if (rows > SHOWN_ROWS)
        printf("  and %" PRId64 " more rows\n", rows - SHOWN_ROWS);
}

static cli_status deliver(const cli_options *options, const char *name, const nb_array *array,
                          const char *kind, int number) {
    static const char *const extensions[] = {"npy", "pb", "raw"};
    const char *destination = "";
    if (options->output_folder) {
        const char *path = cli_format("%s/%s_%d.%s", options->output_folder, kind, number,
                                      extensions[options->output_format]);
        CLI_CALL(nb_array_save(array, path, options->output_format));
        destination = cli_format(" -> %s", cli_printable(path));
    }
    printf("%s: %s %s%s\n", cli_printable(name), nb_type_name(array->type),
           cli_dims_text(array->shape, NULL), destination);
    if (options->top > 0 && array->shape.rank > 0 && nb_dims_volume(array->shape) > 0)
        print_top(array, options->top);
    else
        print_values(array);
    return CLI_OK;
}

static cli_status deliver_state(const cli_job *job, const cli_input *input, int number) {
    nb_array values = {0};
    cli_status status = cli_read_state(job, input, &values);
    if (status == CLI_OK)
        status = deliver(job->options, input->name, &values, "state", number);
    nb_array_release(&values);
    return status;
}

static cli_status run(cli_job *job) {
    job->wants_only_results = true;
    CLI_TRY(cli_job_prepare(job));
    cli_note_generated_inputs(job);
    if (job->options->output_folder)
        CLI_TRY(make_folders(job->options->output_folder));
    CLI_TRY(cli_job_execute(job));
    for (int32_t i = 0, number = 0; i < job->io_count; i++)
        if (!job->io[i].is_input)
            CLI_TRY(deliver(job->options, job->io[i].name, &job->buffers[i], "output", number++));
    bool shows_states = job->options->output_folder || cli_job_first_output(job) == job->io_count;
    for (size_t i = 0, number = 0; shows_states && i < job->input_count; i++)
        if (job->inputs[i].is_state)
            CLI_TRY(deliver_state(job, &job->inputs[i], (int)number++));
    return CLI_OK;
}

cli_status cli_run(const cli_options *options) {
    return cli_with_job(options, options->operands[0], run);
}
