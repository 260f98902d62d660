/* Runs the command through the shell, in a scratch folder that has a link to tests/cli/models as
 * `models`, one to cookbook/digits as `digits`, and one to tests/builder as `builder`. There is no
 * GPU until a test asks for one. */
#ifndef NB_TESTS_CLI_COMMAND_H
#define NB_TESTS_CLI_COMMAND_H

#include "support/scratch.h"
#include <cjson/cJSON.h>

/* Takes the command's path and the project's from the test program's arguments. */
void use_command(int argc, char **argv);

int set_up(void **state);
#define COMMAND_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, leave_scratch)

/* These skip the test in a build with no CUDA. */
void require_cuda(void);
void use_emulated_gpu(void);

/* What the last command wrote. */
extern char output[], errors[];

void run_command(int status, const char *arguments, const char *words, const char *file, int line);

/* A success prints `words`, if they are not NULL, on standard output; a failure, on standard error.
 */
#define assert_runs(arguments, words) run_command(0, arguments, words, __FILE__, __LINE__)
#define assert_refuses(arguments, words) run_command(1, arguments, words, __FILE__, __LINE__)
#define assert_misused(arguments, words) run_command(2, arguments, words, __FILE__, __LINE__)

void check_holds(const char *text, const char *words, const char *file, int line);
#define assert_holds(text, words) check_holds(text, words, __FILE__, __LINE__)

/* The last command's output, which has to be JSON and nothing else. */
cJSON *output_as_json(void);

#define ARRAY(kind, element, dims, ...)                                                            \
    (&(nb_array){.type = kind, .shape = dims, .data = (element[]){__VA_ARGS__}})
#define FLOATS(dims, ...)                                                                          \
    (&(nb_array){.type = NB_FLOAT32, .shape = dims, .data = (float[]){__VA_ARGS__}})

/* Writes the format that the name's extension says. */
void save(const char *path, const nb_array *array);
void assert_file_is(const char *path, const nb_array *expected);

#endif
