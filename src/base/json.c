#include "base/json.h"
#include <errno.h>
#include <string.h>

/* NULL if memory has run out. */
static char *escaped_copy(const char *text, nb_escaping escaping) {
    size_t size = nb_escape(text, escaping, NULL, 0) + 1;
    char *copy = nb_allocate(size, 1);
    if (copy)
        nb_escape(text, escaping, copy, size);
    return copy;
}

/* Gives `text` if it is UTF-8, and else a repaired copy, which is also left in `copy`. */
static const char *as_utf8(const char *text, char **copy) {
    *copy = NULL;
    if (!text || nb_escape(text, NB_ESCAPE_UTF8, NULL, 0) == strlen(text))
        return text;
    return *copy = escaped_copy(text, NB_ESCAPE_UTF8);
}

nb_json nb_json_begin(void) {
    return (nb_json){.root = cJSON_CreateObject()};
}

static cJSON *add(nb_json *json, cJSON *parent, const char *key, cJSON *item) {
    char *copy;
    bool ok = key ? cJSON_AddItemToObject(parent, as_utf8(key, &copy), item)
                  : cJSON_AddItemToArray(parent, item);
    nb_free(key ? copy : NULL);
    if (ok)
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
    char *copy;
    const char *text = as_utf8(value, &copy);
    cJSON *item = text ? cJSON_CreateString(text) : NULL;
    nb_free(copy);
    return add(json, parent, key, item);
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

bool nb_json_spells(const char *written, const char *value) {
    char escaped[NB_MESSAGE_SIZE];
    return strcmp(written, value) == 0 ||
           (nb_escape(value, NB_ESCAPE_UTF8, escaped, sizeof escaped) < sizeof escaped &&
            strcmp(written, escaped) == 0);
}

nb_status nb_json_end(nb_json *json, char **text) {
    char *printed = json->failed ? NULL : cJSON_Print(json->root);
    *text = printed ? escaped_copy(printed, NB_ESCAPE_JSON) : NULL;
    cJSON_free(printed);
    cJSON_Delete(json->root);
    return *text ? NB_OK : NB_NO_MEMORY;
}

nb_status nb_json_parse(const char *text, size_t size, cJSON **root, const char **end) {
    errno = 0; /* cJSON gives no reason for a failure, but malloc does */
    *root = cJSON_ParseWithLengthOpts(text, size, end, false);
    return !*root && errno == ENOMEM ? NB_NO_MEMORY : NB_OK;
}
