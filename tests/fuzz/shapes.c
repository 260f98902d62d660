/* The values of the command's flags: shapes, lists of values, formats, precisions and sizes. */
#include "cli/flags/specs.h"
#include "cli/output/text.c" /* NOLINT(bugprone-suspicious-include): to release its blocks */
#include "fuzz.h"

static void check_list(cli_status status, const cli_spec *list) {
    static const char *const names[] = {"x", "input:0", "attention_mask"};
    HOLDS(status == CLI_OK ? list != NULL : cli_error()[0] != '\0');
    for (const cli_spec *spec = list; spec; spec = spec->next) {
        HOLDS(spec->shape.rank >= 0 && spec->shape.rank <= NB_MAX_RANK);
        for (int axis = 0; axis < spec->shape.rank; axis++)
            HOLDS(spec->shape.d[axis] >= 0);
        HOLDS(cli_find_spec(list, 0, spec->name));
        HOLDS(!strchr(cli_printable(cli_spec_name(spec->name)), '\033'));
    }
    cli_check_names(list, names, CLI_COUNT(names), "input");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = memcpy(CLI_NEW(char, size + 1), data, size);
    cli_spec *lists[4] = {0};
    cli_status statuses[] = {
        cli_parse_shapes(text, 0, &lists[0]), cli_parse_values(text, 0, &lists[1]),
        cli_parse_formats(text, &lists[2]), cli_parse_precisions(text, &lists[3])};
    for (size_t i = 0; i < CLI_COUNT(lists); i++)
        check_list(statuses[i], lists[i]);
    cli_parse_size(text, &(size_t){0});
    cli_parse_number(text, &(double){0});
    cli_parse_integer(text, 0, INT32_MAX, &(int32_t){0});
    cli_set_error("%s", ""); /* the newest block is the error, which has to stay */
    while (blocks->next) {
        struct block *block = blocks->next;
        blocks->next = block->next;
        free(block);
    }
    return 0;
}
