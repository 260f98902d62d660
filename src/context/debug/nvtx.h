/* Named ranges for NVIDIA's profilers. They cost next to nothing when none is attached. */
#ifndef NB_CONTEXT_DEBUG_NVTX_H
#define NB_CONTEXT_DEBUG_NVTX_H

void nb_nvtx_begin(const char *name);
void nb_nvtx_end(void);

#endif
