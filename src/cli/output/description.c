#include "cli/output/description.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cli_status cli_describe(const nb_engine *engine, const nb_network *network, cJSON **description) {
    char *text;
    CLI_CALL(engine ? nb_engine_describe(engine, &text) : nb_network_describe(network, &text));
    *description = cJSON_Parse(text);
    nb_free(text);
    return *description ? CLI_OK : CLI_FAIL("the library's description is not valid JSON");
}

cli_status cli_summarize_engine(const nb_engine *engine, const char **summary) {
    cJSON *description;
    CLI_TRY(cli_describe(engine, NULL, &description));
    const cJSON *profile = cJSON_GetArrayItem(cli_array_of(description, "profiles"), 0);
    *summary = cli_format("%s, %s, %s of weights, %s for each context", cli_mode_text(description),
                          cli_counted(cli_count_of(profile, "steps"), "step"),
                          cli_bytes_text(cli_number_of(description, "weight_bytes")),
                          cli_bytes_text((double)nb_engine_context_memory_size(engine)));
    cJSON_Delete(description);
    return CLI_OK;
}

const cJSON *cli_member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const cJSON *required(const cJSON *object, const char *key, int types, const char *noun) {
    const cJSON *member = cli_member(object, key);
    if (member && member->type & types)
        return member;
    cli_say(
        "the description has no %s \"%s\": the engine's file is damaged, or netbuild has a fault",
        noun, key);
    exit(CLI_FAILED);
}

const char *cli_text_of(const cJSON *object, const char *key) {
    const char *text = required(object, key, cJSON_String | cJSON_NULL, "text")->valuestring;
    return text ? cli_printable(text) : "";
}

double cli_number_of(const cJSON *object, const char *key) {
    return cJSON_GetNumberValue(required(object, key, cJSON_Number | cJSON_NULL, "number"));
}

bool cli_is_true(const cJSON *object, const char *key) {
    return cJSON_IsTrue(required(object, key, cJSON_True | cJSON_False, "truth value"));
}

const cJSON *cli_array_of(const cJSON *object, const char *key) {
    return required(object, key, cJSON_Array, "list");
}

int cli_count_of(const cJSON *object, const char *key) {
    return cJSON_GetArraySize(cli_array_of(object, key));
}

const char *cli_list_of(const cJSON *object, const char *key, const char *separator, int most) {
    const char *list = "";
    int count = 0;
    CLI_EACH (item, object, key) {
        if (++count <= most)
            list = cli_join(list, separator,
                            item->valuestring ? cli_printable(item->valuestring)
                                              : cli_format("%.0f", item->valuedouble));
    }
    return count > most ? cli_join(list, separator, cli_format("and %d more", count - most)) : list;
}

const char *cli_tensor_text(const cJSON *tensor) {
    return cli_join(cli_text_of(tensor, "type"), " ", cli_text_of(tensor, "shape"));
}

const char *cli_range_text(const cJSON *range) {
    const char *min = cli_list_of(range, "min", ",", INT_MAX),
               *max = cli_list_of(range, "max", ",", INT_MAX);
    const char *text = cli_format("%s: [%s]", cli_text_of(range, "input"), min);
    return strcmp(min, max) == 0 ? text
                                 : cli_format("%s to [%s], tuned for [%s]", text, max,
                                              cli_list_of(range, "opt", ",", INT_MAX));
}

const char *cli_body_text(const cJSON *body) {
    bool waits = cli_is_true(body, "waits");
    double count = cli_number_of(body, "iterations");
    if (strcmp(cli_text_of(body, "kind"), "branch") == 0)
        return waits       ? "branch; the host waits for its condition"
               : count > 0 ? "branch, which these shapes take"
                           : "branch, which these shapes skip";
    const char *iterations =
        cJSON_IsNull(cli_member(body, "iterations"))
            ? ""
            : cli_format(" of %s%s", waits ? "at most " : "", cli_counted((int)count, "iteration"));
    return cli_format("loop%s%s", iterations,
                      waits ? "; the host waits for its condition each time" : "");
}

bool cli_body_holds(const cJSON *body, int step) {
    double first = cli_number_of(body, "first_step");
    return step >= first && step < first + cli_number_of(body, "step_count");
}

const char *cli_mode_text(const cJSON *engine) {
    const char *mode =
        cli_join(cli_text_of(engine, "target"), ", ", cli_text_of(engine, "precision"));
    const cJSON *calibration = cli_member(cli_member(engine, "accuracy"), "calibration");
    mode = strcmp(mode, "cpu, tf32") == 0 ? "cpu, fp32" : mode; /* only a GPU has TF32 */
    return calibration && cli_number_of(calibration, "quantized_layers") > 0
               ? cli_join(mode, " and ", cli_text_of(calibration, "type"))
               : mode;
}

const cJSON **cli_index(const cJSON *object, const char *key) {
    const cJSON **items = CLI_NEW(const cJSON *, (size_t)cli_count_of(object, key));
    size_t count = 0;
    CLI_EACH (item, object, key)
        items[count++] = item;
    return items;
}

cJSON *cli_add_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

void cli_print_json(const cJSON *document) {
    char *text = cJSON_Print(document);
    puts(cli_safe_json(text));
    cJSON_free(text);
}
