/* Small engines to serve. */
#ifndef NB_TESTS_TRITON_ENGINES_H
#define NB_TESTS_TRITON_ENGINES_H

#include <netbuild.h>

/* NULL past the last. */
const char *engine_name(size_t index);

nb_status save_engine(const char *name, nb_target target, const char *path);

#endif
