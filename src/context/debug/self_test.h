/* Running the sample of an engine's self-test. */
#ifndef NB_CONTEXT_DEBUG_SELF_TEST_H
#define NB_CONTEXT_DEBUG_SELF_TEST_H

#include "engine/engine.h"

/* Completes an engine's self-test, which has only inputs so far. An output with a NaN, which would
 * test nothing, gives NB_ERROR_WRONG_RESULT. */
nb_status nb_self_test_record(nb_engine *engine);

#endif
