/* Threads for a test. cmocka's assertions work only on the main one, so the others note a failure
 * and return. */
#ifndef NB_TESTS_CONTEXT_CREW_H
#define NB_TESTS_CONTEXT_CREW_H

#include "support/networks.h"

enum { CREW_SIZE = 8 };

/* Calls `work` on each of CREW_SIZE threads at once, and fails the test if one has failed. */
void run_crew(bool (*work)(int member, void *state), void *state);

/* Both return whether all is well. */
bool crew_holds(bool condition, const char *text, int line);
bool crew_ok(nb_status status, int line);

#define HOLDS(condition) crew_holds(condition, #condition, __LINE__)
#define OK(call) crew_ok(call, __LINE__)

/* small_network, with more shapes than a context keeps. */
extern const subject wide_range;
enum { SHAPE_COUNT = 6 * 11 };

/* Inputs and expected outputs, for each of those shapes. They last to the end of the test. */
run **make_requests(void);

/* A context with its own stream, and its own buffers in the target's memory. */
typedef struct server {
    nb_context *context;
    nb_stream stream;
    bool on_gpu;
    void *input, *output;
} server;

/* The engine's GPU has to be the thread's current one. Close it after a failure too. */
bool server_open(server *self, nb_engine *engine, nb_context_options options);
void server_close(server *self);

/* Runs a request, and checks its output. */
bool serve(const server *self, const run *request);

/* Reads "cpu" or "cuda" into test_target. Gives 0, or the program's exit status. */
int choose_target(const char *word);

#endif
