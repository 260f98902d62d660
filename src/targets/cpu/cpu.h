/* What the files of the CPU target share. */
#ifndef NB_TARGETS_CPU_H
#define NB_TARGETS_CPU_H

#include "targets/target.h"

/* A region made ready for the tile interpreter. It borrows the region. */
typedef struct nb_interpreter nb_interpreter;

nb_status nb_interpreter_create(const nb_region *region, int threads, nb_interpreter **interpreter);
void nb_interpreter_destroy(nb_interpreter *interpreter);

/* The bytes of workspace that a run needs. */
size_t nb_interpreter_workspace(const nb_interpreter *interpreter);

void nb_interpreter_run(const nb_interpreter *interpreter, const nb_sizes *sizes,
                        void *const *slots, void *workspace);

#endif
