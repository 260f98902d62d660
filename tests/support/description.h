/* Reading what nb_engine_describe says. */
#ifndef NB_TESTS_SUPPORT_DESCRIPTION_H
#define NB_TESTS_SUPPORT_DESCRIPTION_H

#include "support/model.h"
#include <cJSON.h>

/* These last to the end of the test. */
const cJSON *describe(const nb_engine *engine);
const cJSON *describe_plan(const nb_engine *engine); /* of the first profile */

/* Both fail the test if there is no such member. */
const cJSON *member(const cJSON *object, const char *name);
double number_in(const cJSON *object, const char *name);

/* The steps whose operation or first tactic holds these words; "" counts them all. A conditional
 * chain counts in place of its steps. */
int count_steps(const nb_engine *engine, const char *words);

#endif
