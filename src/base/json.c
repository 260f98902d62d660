#include "base/json.h"

nb_json nb_json_begin(void) {
    return (nb_json){.root = cJSON_CreateObject()};
}

static cJSON *add(nb_json *json, cJSON *parent, const char *key, cJSON *item) {
    if (key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item))
        return item;
    cJSON_Delete(item);
    json->failed = true;
    return NULL;
}

cJSON *nb_json_object(nb_json *json, cJSON *parent, const char *key) {
    return add(json, parent, key, cJSON_CreateObject());
}

cJSON *nb_json_array(nb_json *json, cJSON *parent, const char *key) {
    return add(json, parent, key, cJSON_CreateArray());
}

cJSON *nb_json_string(nb_json *json, cJSON *parent, const char *key, const char *value) {
    return add(json, parent, key, cJSON_CreateString(value));
}

cJSON *nb_json_number(nb_json *json, cJSON *parent, const char *key, double value) {
    return add(json, parent, key, cJSON_CreateNumber(value));
}

cJSON *nb_json_bool(nb_json *json, cJSON *parent, const char *key, bool value) {
    return add(json, parent, key, cJSON_CreateBool(value));
}

cJSON *nb_json_dims(nb_json *json, cJSON *parent, const char *key, nb_dims dims) {
    cJSON *array = nb_json_array(json, parent, key);
    for (int axis = 0; axis < dims.rank; axis++)
        nb_json_number(json, array, NULL, (double)dims.d[axis]);
    return array;
}

nb_status nb_json_end(nb_json *json, char **text) {
    char *printed = json->failed ? NULL : cJSON_Print(json->root);
    *text = printed ? nb_copy_string(printed) : NULL;
    cJSON_free(printed);
    cJSON_Delete(json->root);
    return *text ? NB_OK : NB_NO_MEMORY;
}
