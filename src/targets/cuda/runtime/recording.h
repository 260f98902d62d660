/* Capturing a run as a CUDA graph, and updating that. */
#ifndef NB_TARGETS_CUDA_RUNTIME_RECORDING_H
#define NB_TARGETS_CUDA_RUNTIME_RECORDING_H

#include "targets/cuda/cuda_target.h"

typedef struct nb_recorded_run {
    nb_enqueuer enqueue;
    void *state;
    nb_stream stream; /* to capture */
    int repeats;
    bool keeps_launches; /* see nb_backend.keep_launches */
} nb_recorded_run;

/* Makes `*recording` if it is NULL, and else reuses what it can of it. */
nb_status nb_cuda_record_run(const nb_recorded_run *run, nb_recording **recording,
                             bool *is_recorded);

nb_status nb_cuda_replay(void *recording, nb_stream stream); /* an nb_enqueuer */
nb_status nb_cuda_upload(const nb_recording *recording, nb_stream stream);

/* Launches a kernel whose one argument is `count` words, or updates its node. */
nb_status nb_cuda_launch_kernel(const cudaLaunchConfig_t *config, const void *kernel,
                                int64_t *words, size_t count);

#endif
