/* Values for the inputs that have no file. */
#include "cli/job/job.h"

void cli_note_generated_inputs(const cli_job *job) {
    const cli_input *end = job->inputs + job->input_count;
    bool resumes = false;
    for (const cli_input *input = job->inputs; input < end; input++)
        resumes |= input->is_state && input->values.type;
    for (const cli_input *input = job->inputs; input < end; input++) {
        bool is_fresh = input->is_state && !input->values.type;
        if (!input->is_given && (!is_fresh || resumes))
            cli_say("note: input \"%s\" has no file, so its values are %s", input->name,
                    is_fresh ? "a fresh state's zeros" : "generated");
    }
}

/* Pixels and floats vary, since a GPU runs faster on constant data. Other integers are 1, which
 * suits an index, a mask and a divisor. */
static float made_up(nb_type type, uint32_t random, bool takes_zeros) {
    switch (type) {
    case NB_FLOAT16:
    case NB_BFLOAT16:
    case NB_FLOAT32:
    case NB_FLOAT64: return (float)(random >> 8) * 0x1p-23F - 1;
    case NB_UINT8: return (float)(random >> 24);
    case NB_INT8: return (float)(random >> 24) - 128;
    default: return takes_zeros ? 0 : 1;
    }
}

cli_status cli_generate(const cli_input *input, nb_type type, nb_dims shape, nb_layout layout,
                        nb_array *array) {
    static uint64_t state;
    nb_array floats;
    CLI_CALL(nb_array_create(NB_FLOAT32, shape, NB_LAYOUT_LINEAR, &floats));
    for (int64_t i = 0, count = nb_dims_volume(shape); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ((float *)floats.data)[i] = made_up(type, (uint32_t)(state >> 32), input->takes_zeros);
    }
    cli_status status = cli_check(nb_array_convert(&floats, type, layout, array));
    nb_array_release(&floats);
    return status;
}

bool cli_gets_ones(const cli_input *input) {
    return !input->is_given && !input->is_state &&
           (input->type == NB_INT32 || input->type == NB_INT64);
}

/* Each such input alone, from the last, and then all of them. */
bool cli_try_zeros(cli_job *job, size_t attempt) {
    size_t count = 0;
    if (cli_error_detail() != NB_DETAIL_OUT_OF_RANGE)
        return false;
    for (size_t i = 0; i < job->input_count; i++)
        count += cli_gets_ones(&job->inputs[i]);
    if (attempt >= count + (count > 1))
        return false;
    for (size_t i = 0, left = count; i < job->input_count; i++)
        if (cli_gets_ones(&job->inputs[i]))
            job->inputs[i].takes_zeros = --left == attempt || attempt == count;
    return true;
}
