/* Building a model and checking its runs. What these return lasts to the end of the test. */
#ifndef NB_TESTS_SUPPORT_RUNNER_H
#define NB_TESTS_SUPPORT_RUNNER_H

#include "support/buffer.h"

/* The program's own, for all of its tests: the CPU and level 0 unless it changes them. */
extern nb_target test_target;
extern int test_level;

typedef struct subject {
    model model;
    const void *parameter;
    nb_precision precision; /* default: strict FP32 */
    int level;              /* the least optimization level */
    extents min, opt, max;
    double least_scale; /* errors are judged against no smaller a magnitude than this */
} subject;

/* Builds, saves and loads the model, and checks it at `opt`, `min`, `max` and between them. */
void conform(subject s);

/* ---- The parts of that ---- */

nb_builder *make_builder(const subject *s);
void add_profile(nb_builder *builder, const evaluation *definition, extents min, extents opt,
                 extents max);

/* Fails if the builder reports a tactic with a wrong result. */
nb_engine *build_with(nb_builder *builder, const evaluation *definition);
nb_engine *build(const subject *s);
nb_engine *keep_engine(nb_engine *engine);

/* All that conform() does after building. */
void check_engine(subject s, nb_engine *built);

/* Through a file, strictly. */
nb_engine *reload(const nb_engine *engine);
const char *temporary_path(void);

nb_context *make_context(nb_engine *engine);
nb_context *make_context_with(nb_engine *engine, nb_context_options options);

/* Skips the test, and says why, on any other target. */
void skip_unless_cuda(void);

/* A stream that does not wait for the legacy one; NULL on the CPU. */
nb_stream make_stream(void);
void wait_for(nb_stream stream);

/* New inputs, room for the outputs, and what these should become. */
typedef struct run {
    subject subject;
    const evaluation *expected;
    buffer buffers[PORT_LIMIT];
} run;

run *run_create(const subject *s, extents sizes, bool on_host);

/* Sets the shapes and addresses, and checks the outputs' shapes. */
void run_bind(const run *r, nb_context *context);

/* Checks the outputs, the guards, and that the inputs are unchanged. */
void run_check(const run *r);
void run_check_outputs(const run *r);

/* All three, with nb_context_execute_async between. */
void run_once(const subject *s, nb_context *context, extents sizes);

/* How many of the messages logged since the last build began hold these words. */
int count_messages(const char *words);
void start_log(void); /* as build_with() does */

#endif
