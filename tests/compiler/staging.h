/* Running the compiler's passes one at a time, for a target that the test describes. */
#ifndef NB_TESTS_COMPILER_STAGING_H
#define NB_TESTS_COMPILER_STAGING_H

#include "builder/builder.h"
#include "compiler/passes.h"
#include "support/networks.h"

/* The CPU, but with 8 channels at a time, and products of any quantized factors.
 * It proposes no tactics, so each step runs in its generated form. */
const nb_backend *able_backend(void);

/* A plan that has only the model's graph. It lasts to the end of the test. */
nb_plan *stage(const subject *s);

/* The first pass that is for a profile makes the graph that of the subject's. */
void run_pass(nb_plan *plan, const subject *s, const char *name);

/* Runs those whose names have spaces between them. */
void run_passes(nb_plan *plan, const subject *s, const char *names);

/* A graph's outputs as expressions, such as "add(x, ~c)", or the steps once there are any.
 *
 * An input is x, a constant c, and ~ is a reindexing. A type other than float32 follows a name, as
 * in cast16. So does a call's rank, and * for a value in an epilogue. Brackets give the type in
 * which a computed value is stored. Steps have the labels of their operations, but no shapes, and
 * the offset of their first result in the arena. Braces enclose a body. */
const char *outline(const nb_plan *plan);

#endif
