/* Failing the library's allocations in turn: its own, cJSON's, and CUDA's memory and handles. The
 * program has to be linked with the --wrap options in CMakeLists.txt. */
#ifndef NB_TESTS_ENGINE_FAILING_H
#define NB_TESTS_ENGINE_FAILING_H

#include "support/test.h"

/* Leaves nothing behind, and may hash what it has made into `digest`. */
typedef nb_status (*attempt)(void *state, uint64_t *digest);

/* With `all`, each allocation fails in turn; else only the first that each line of code makes. */
void start_failing(bool all);

/* After a failure the action has to say NB_ERROR_OUT_OF_MEMORY, or give its usual digest. The
 * sanitizers and the emulator report what leaks or breaks. */
void fail_in_turn(const char *name, attempt action, void *state);

/* Between these nothing fails, so that an attempt can prepare, or check what it has made. */
void stop_failing(void);
void resume_failing(void);

#endif
