#include "support/description.h"

static void release_json(void *json) {
    cJSON_Delete(json);
}

const cJSON *describe(const nb_engine *engine) {
    char *text = NULL;
    assert_ok(nb_engine_describe(engine, &text));
    cJSON *json = cJSON_Parse(text);
    nb_free(text);
    require(json);
    test_defer(release_json, json);
    return json;
}

const cJSON *describe_plan(const nb_engine *engine) {
    return member(describe(engine), "profiles")->child;
}

const cJSON *member(const cJSON *object, const char *name) {
    const cJSON *found = cJSON_GetObjectItemCaseSensitive(object, name);
    require(found);
    return found;
}

double number_in(const cJSON *object, const char *name) {
    return member(object, name)->valuedouble;
}

int count_steps(const nb_engine *engine, const char *words) {
    int count = 0;
    for (const cJSON *step = member(describe_plan(engine), "steps")->child; step;
         step = step->next) {
        const char *operation = member(step, "operation")->valuestring;
        count += strncmp(operation, "if ", 3) != 0 &&
                 (strstr(operation, words) ||
                  strstr(member(step, "tactics")->child->valuestring, words));
    }
    return count;
}
