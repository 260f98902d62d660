/* What the fuzz targets share. A target ends the process when it sees a fault. */
#ifndef NB_TESTS_FUZZ_FUZZ_H
#define NB_TESTS_FUZZ_FUZZ_H

#include "base/memory.h"
#include <netbuild.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* Whether the call succeeded. A failure has to have a message, and not be netbuild's own fault. */
bool succeeded(nb_status status);

#define HOLDS(condition) ((condition) ? (void)0 : report_fault(#condition))
_Noreturn void report_fault(const char *what);

/* A number near `old`, a small one, or one at the edge of a type. */
uint64_t other_number(uint64_t *random, uint64_t old);

/* Builds with a small range for all that is dynamic. NULL if the network is refused. */
nb_engine *build_small(nb_builder *builder, const nb_network *network);

/* A builder that times nothing and starts no threads. */
nb_builder *plain_builder(nb_target target, nb_precision precision);

/* Describes the engine and, if it is for the CPU, runs each profile that is little work. */
void exercise(nb_engine *engine);

#endif
