/* Reading the JSON of nb_engine_describe and nb_network_describe, and printing JSON. */
#ifndef CLI_DESCRIPTION_H
#define CLI_DESCRIPTION_H

#include "cli/output/report.h"
#include <cjson/cJSON.h>

/* Describes the engine if there is one, else the network. Release it with cJSON_Delete. */
cli_status cli_describe(const nb_engine *engine, const nb_network *network, cJSON **description);

/* "cuda, fp16, 54 steps, ..." */
cli_status cli_summarize_engine(const nb_engine *engine, const char **summary);

/* For a member that may be absent, which gives NULL. */
const cJSON *cli_member(const cJSON *object, const char *key);

/* If the member is absent or of another type, these and all below say so and end the program, since
 * what would be printed is wrong. Null gives "" or NaN. Text comes back printable. */
const char *cli_text_of(const cJSON *object, const char *key);
double cli_number_of(const cJSON *object, const char *key);
bool cli_is_true(const cJSON *object, const char *key);
const cJSON *cli_array_of(const cJSON *object, const char *key);
int cli_count_of(const cJSON *object, const char *key); /* the items of an array */

#define CLI_EACH(item, object, key)                                                                \
    for (const cJSON *item = cJSON_GetArrayItem(cli_array_of(object, key), 0); item;               \
         item = (item)->next)

/* The strings or numbers of an array: at most `most`, and then a count of the rest. */
const char *cli_list_of(const cJSON *object, const char *key, const char *separator, int most);

/* "float32 [1,3,224,224]", from an object with a type and a shape. */
const char *cli_tensor_text(const cJSON *tensor);

/* "ids: [1,1] to [8,512], tuned for [8,128]", from one of a profile's ranges. */
const char *cli_range_text(const cJSON *range);

/* "loop of 8 iterations", from one of a profile's bodies. */
const char *cli_body_text(const cJSON *body);
bool cli_body_holds(const cJSON *body, int step);

/* "cuda, fp16", from an engine's description. */
const char *cli_mode_text(const cJSON *engine);

/* The items of an array, which cJSON only links, for access by index. */
const cJSON **cli_index(const cJSON *object, const char *key);

cJSON *cli_add_object(cJSON *array);

void cli_print_json(const cJSON *document);

/* dot.c */
void cli_draw_network(const cJSON *network);
void cli_draw_engine(const cJSON *engine);

#endif
