/* Named ranges for NVIDIA's profilers. They cost a branch when none is attached. */
#ifndef NB_CONTEXT_RANGES_H
#define NB_CONTEXT_RANGES_H

#if defined(NB_WITH_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define NB_RANGE_BEGIN(name) nvtxRangePushA(name)
#define NB_RANGE_END() nvtxRangePop()
#else
#define NB_RANGE_BEGIN(name) (void)(name)
#define NB_RANGE_END() (void)0
#endif

#endif
