/* What a test can ask of the emulated CUDA runtime, beyond CUDA's own calls. */
#ifndef NB_TESTS_EMULATOR_EMULATOR_H
#define NB_TESTS_EMULATOR_EMULATOR_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emulator_counts {
    /* Since the process began. A launch counts when it runs. */
    int64_t compilations, launches, allocations, waits, instantiations, graph_launches;
    /* Made and not yet destroyed: allocations, streams, events, graphs and libraries. */
    int64_t live_objects, live_graphs, live_bytes;
    /* The host memory that streams have ever taken to remember when their work ended. */
    int64_t history_bytes;
} emulator_counts;

emulator_counts emulator_get_counts(void);

/* There are 2 at first, or none if CUDA_VISIBLE_DEVICES is set and empty. */
void emulator_set_device_count(int count);

/* Gives the devices another name and compute capability, such as 75. NULL takes that back. */
void emulator_pose_as(const char *name, int capability);

/* Makes libnvrtc impossible to open, as cuDNN and cuBLASLt always are. */
void emulator_hide_nvrtc(bool hidden);

/* Makes one cudaMalloc fail, after `successes` more have worked. -1 takes that back. */
void emulator_fail_allocation(int successes);

/* From now on, a kernel of this name takes `milliseconds` longer, and does nothing unless it
 * `works`. This replaces the call before it, and keeps the pointer. */
void emulator_alter_kernel(const char *name, double milliseconds, bool works);

#endif
