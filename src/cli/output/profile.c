#include "cli/output/profile.h"
#include "cli/output/output.h"

void cli_print_profile(const cJSON *profile) {
    printf("\nStep        us  share     GB/s   GFLOP/s\n");
    CLI_EACH (step, profile, "steps") {
        printf("%4.0f %9.2f %5.1f%% %8.1f %9.1f  %s\n", cli_number_of(step, "step"),
               cli_number_of(step, "microseconds"), 100 * cli_number_of(step, "share"),
               cli_number_of(step, "gigabytes_per_second"), cli_number_of(step, "gigaflops"),
               cli_text_of(step, "operation"));
        printf("%42s%s; from %s\n", "", cli_text_of(step, "tactic"),
               cli_list_of(step, "layers", ", ", 4));
    }
    printf(" all %9.2f, with each step timed alone\n", cli_number_of(profile, "microseconds"));
}

cli_status cli_write_trace(const cJSON *profile, const char *path) {
    cJSON *trace = cJSON_CreateObject(), *events = cJSON_AddArrayToObject(trace, "traceEvents");
    double start = 0;
    CLI_EACH (step, profile, "steps") {
        cJSON *event = cJSON_CreateObject();
        cJSON_AddStringToObject(event, "name", cli_text_of(step, "operation"));
        cJSON_AddStringToObject(event, "ph", "X");
        cJSON_AddNumberToObject(event, "pid", 0);
        cJSON_AddNumberToObject(event, "tid", 0);
        cJSON_AddNumberToObject(event, "ts", start);
        cJSON_AddNumberToObject(event, "dur", cli_number_of(step, "microseconds"));
        cJSON_AddItemToObject(event, "args", cJSON_Duplicate(step, true));
        cJSON_AddItemToArray(events, event);
        start += cli_number_of(step, "microseconds");
    }
    cli_status status = cli_save_json(trace, path);
    cJSON_Delete(trace);
    return status;
}
