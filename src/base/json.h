/* Writing JSON with cJSON, checked once at the end. */
#ifndef NB_BASE_JSON_H
#define NB_BASE_JSON_H

#include "base/memory.h"
#include <cjson/cJSON.h>

typedef struct nb_json {
    cJSON *root;
    bool failed;
} nb_json;

/* Starts a document that is an object. */
nb_json nb_json_begin(void);

/* Each adds to an object under `key`, or to an array if that is NULL, and returns what it added.
 * Bytes that are no UTF-8 become U+FFFD. */
cJSON *nb_json_object(nb_json *json, cJSON *parent, const char *key);
cJSON *nb_json_array(nb_json *json, cJSON *parent, const char *key);
cJSON *nb_json_string(nb_json *json, cJSON *parent, const char *key, const char *value);
cJSON *nb_json_number(nb_json *json, cJSON *parent, const char *key, double value);
cJSON *nb_json_bool(nb_json *json, cJSON *parent, const char *key, bool value);
cJSON *nb_json_dims(nb_json *json, cJSON *parent, const char *key, nb_dims dims);

/* Whether `written` is what nb_json_string makes of `value`. */
bool nb_json_spells(const char *written, const char *value);

/* Ends the document. The caller releases the text with nb_free. */
nb_status nb_json_end(nb_json *json, char **text);

/* `root` is NULL for a text that is not JSON; only running out of memory is a failure. `end`, which
 * may be NULL, gets where the parser stopped. */
nb_status nb_json_parse(const char *text, size_t size, cJSON **root, const char **end);

#endif
