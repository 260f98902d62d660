/* Timing single inferences of a prepared job. */
#ifndef CLI_TIMER_H
#define CLI_TIMER_H

#include "cli/job/job.h"

/* In milliseconds. */
typedef struct cli_sample {
    double latency;
    double enqueue; /* the host's time in nb_context_execute_async */
} cli_sample;

/* On a GPU this many runs are enqueued before the host waits, so that it keeps ahead. */
enum { CLI_GPU_BATCH = 16 };

typedef struct cli_gpu_timer cli_gpu_timer;

/* Moves the job's buffers to its GPU. Destroy the timer after a failure too. */
cli_status cli_gpu_timer_create(const cli_job *job, cli_gpu_timer **timer);
void cli_gpu_timer_destroy(cli_gpu_timer *timer);

/* Gives CLI_GPU_BATCH samples, each between two CUDA events. */
cli_status cli_gpu_timer_run(cli_gpu_timer *timer, cli_sample *samples);

#endif
