/* Small networks for netbuild's cuDNN tactics, and ways to choose those and to see that they ran.
 */
#ifndef NB_TESTS_TARGETS_CUDNN_MODELS_H
#define NB_TESTS_TARGETS_CUDNN_MODELS_H

#include "builder/builder.h"
#include "support/description.h"
#include "support/layers.h"
#include "support/runner.h"

/* A float16 convolution with a bias, of a batch from 1 to 9, tuned for 2. It is one step, which an
 * untuned engine gives to cuDNN. With any parameter it has a ReLU too. */
extern const subject one_convolution;

/* Attention over slices of one float16 input, of a batch of 1 or 2, tuned for 2. */
extern const subject one_attention;

/* Builds at level 0 from a timing cache that gives each convolution and attention these specs, one
 * on each line. */
nb_engine *build_forced(const subject *s, const char *lines);

/* The specs that the CUDA target proposes for the model's first convolution or attention, each
 * followed by a newline. Nothing is compiled or run. */
const char *proposals(const subject *s);

/* Checks a run at this batch size, and returns how many calls of cuDNN it took. */
int64_t cudnn_calls_at(const subject *s, nb_context *context, int64_t batch);

/* Puts the emulator back as it was, as an Ada card. */
int reset_emulator(void **state);
#define FRESH(function) cmocka_unit_test_setup_teardown(function, reset_emulator, test_clean_up)

#endif
