/* Writes NAME.engine for each of the tests' engines into the working directory. */
#include "triton/engines.h"
#include <stdio.h>

int main(void) {
    for (size_t i = 0; engine_name(i); i++) {
        char path[64];
        snprintf(path, sizeof path, "%s.engine", engine_name(i));
        if (save_engine(engine_name(i), NB_TARGET_CPU, path) != NB_OK)
            return fprintf(stderr, "%s: %s\n", path, nb_last_error()), 1;
    }
}
