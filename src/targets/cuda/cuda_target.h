/* What the files of the CUDA target share. */
#ifndef NB_TARGETS_CUDA_TARGET_H
#define NB_TARGETS_CUDA_TARGET_H

#include "targets/cuda/runtime/libraries.h"
#include "targets/target.h"
#include <pthread.h>
#include <stdatomic.h>

typedef struct nb_kernel nb_kernel;
typedef struct nb_primary_context nb_primary_context;

enum { NB_MAX_CUDNN_HANDLES = 16 };

/* No two threads may use a cuDNN handle at once. A plan refers to the one that it was made with,
 * though any can run it, so none is destroyed before the device closes. */
typedef struct nb_cudnn_pool {
    cudnnHandle_t idle[NB_MAX_CUDNN_HANDLES];
    int idle_count, count;
    pthread_cond_t has_idle;
    atomic_bool has_warned; /* that cuDNN does not work at all */
} nb_cudnn_pool;

typedef struct nb_fault_pool {
    pthread_mutex_t lock;
    NB_VECTOR(void *) pages;
    NB_VECTOR(nb_fault *) idle;
} nb_fault_pool;

typedef struct nb_cuda_device {
    nb_device base;
    int architecture;    /* 90 for 9.0 */
    size_t shared_limit; /* the most shared memory that a block can have */
    bool has_pdl;        /* by programmatic dependent launch */
    nb_primary_context *primary;
    nb_fault_pool faults;
    cudaStream_t copy_stream;

    NB_VECTOR(nb_kernel *) kernels; /* each text once, until the device closes */
    nb_table kernel_index;
    NB_VECTOR(nb_kernel *) requests; /* those of each tactic, in the order of their making */

    nb_families excluded;
    bool has_cudnn, has_cublaslt; /* an offline device assumes both */
    pthread_mutex_t vendor_lock;  /* guards the two below */
    nb_cudnn_pool cudnn;
    cublasLtHandle_t cublaslt;
} nb_cuda_device;

static inline nb_cuda_device *nb_cuda_device_of(const nb_tactic *tactic) {
    return (nb_cuda_device *)tactic->device;
}

/* Hopper's quickest products of float8 keep sums with fewer bits than a float32 has. Up to this
 * depth, that error is far below that of the quantization. */
enum { NB_MAX_QUICK_FLOAT8_DEPTH = 4096 };

/* Turns the runtime's result into a status and a message. */
nb_status nb_cuda_check(cudaError_t error, const char *call);
#define NB_CUDA(function, ...) nb_cuda_check(function(__VA_ARGS__), #function)

/* ---- The driver's contexts: driver.c ---- */

nb_status nb_cuda_retain_context(nb_cuda_device *device);
void nb_cuda_release_context(nb_cuda_device *device);

/* Refuses a stream of another GPU or context. To find out, it may record `event` there. */
nb_status nb_cuda_check_stream(const nb_cuda_device *device, nb_stream stream, cudaEvent_t event);

/* ---- The vendors' libraries: handles.c ---- */

/* Opens those that there are, and names them in the device's identity and description. */
void nb_cuda_find_libraries(nb_cuda_device *device);

/* Creating a cuDNN handle takes milliseconds and device memory, and may break a capture. So while
 * serving, a thread rather waits for another's, which is soon free. */
typedef enum nb_cudnn_use { NB_CUDNN_BUILDING, NB_CUDNN_SERVING } nb_cudnn_use;

/* A handle for this thread alone, which must return it before it takes another. */
nb_status nb_cuda_take_cudnn(nb_cuda_device *device, nb_cudnn_use use, cudnnHandle_t *handle);
void nb_cuda_return_cudnn(nb_cuda_device *device, cudnnHandle_t handle);

/* The one that all threads share, made on first use. */
nb_status nb_cuda_cublaslt(nb_cuda_device *device, cublasLtHandle_t *handle);

/* The first creates none yet. */
void nb_cuda_init_handles(nb_cuda_device *device);
void nb_cuda_destroy_handles(nb_cuda_device *device);

/* ---- Families of tactics. backend.c lists them. ---- */

typedef struct nb_cuda_family {
    const char *name; /* the first word of its specs */
    nb_status (*propose)(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs);
    nb_status (*make)(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic);
    /* Slow work but for compiling kernels, or NULL. It runs on any thread, beside other tactics'.
     * NB_ERROR_UNSUPPORTED or NB_ERROR_DEVICE makes the tactic unusable. */
    nb_status (*ready)(nb_tactic *tactic, const nb_cache *cache);
} nb_cuda_family;

extern const nb_cuda_family nb_generated_family, nb_depthwise_family, nb_planar_family,
    nb_stem_family, nb_gemm_family, nb_cublaslt_family, nb_cudnn_conv_family, nb_attention_family,
    nb_cudnn_attention_family, nb_widened_family, nb_excitation_family, nb_fused_gemm_family;
extern const nb_cuda_family nb_bottleneck_family, nb_squeeze_family;
extern const nb_cuda_family nb_direct_family, nb_phases_family, nb_gemv_family;

/* What a family proposes only if netbuild has no other kernel of its own but the generated one. */
typedef nb_status nb_cuda_last_resort(nb_cuda_device *device, const nb_problem *problem,
                                      nb_specs *specs);
nb_cuda_last_resort nb_cublaslt_last_resort, nb_cudnn_conv_last_resort, nb_direct_last_resort,
    nb_gemv_last_resort;

/* Does its family's `ready`. */
nb_status nb_cuda_ready_tactic(nb_tactic *tactic, const nb_cache *cache);

#define NB_DECLINE(spec) NB_FAIL(NB_ERROR_UNSUPPORTED, "tactic \"%s\" does not apply", spec)

/* ---- The backend's functions; see target.h ---- */

extern const nb_abilities nb_cuda_abilities;

/* Refuses a child of a process that had started CUDA. */
nb_status nb_cuda_check_process(void);
nb_status nb_cuda_count_devices(int *count);
nb_status nb_cuda_open(const nb_device_options *options, nb_device **device);
void nb_cuda_close(nb_device *device);
nb_status nb_cuda_allocate(nb_device *device, size_t size, void **memory);
void nb_cuda_release(nb_device *device, void *memory);
nb_status nb_cuda_copy(nb_device *device, void *to, const void *from, size_t size);
nb_status nb_cuda_copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                            size_t size, size_t rows, nb_stream stream);
nb_status nb_cuda_fill(void *memory, int byte, size_t size, nb_stream stream);
nb_status nb_cuda_check_address(nb_device *device, const void *address);
nb_status nb_cuda_enter(nb_device *device, int *previous);
void nb_cuda_leave(nb_device *device, int previous);

nb_status nb_cuda_take_fault(nb_device *device, nb_fault **fault);
void nb_cuda_return_fault(nb_device *device, nb_fault *fault);
void nb_cuda_release_faults(nb_fault_pool *pool, bool is_entered);

nb_status nb_cuda_create_queue(nb_device *device, nb_queue **queue);
void nb_cuda_destroy_queue(nb_queue *queue);
void nb_cuda_keep_launches(nb_queue *queue, bool keeps);
nb_status nb_cuda_launch_step(const nb_tactic *tactic, const nb_launch *launch);
nb_status nb_cuda_record(nb_queue *queue, nb_enqueuer enqueue, void *state,
                         nb_recording **recording, bool *is_current);
nb_status nb_cuda_submit(nb_queue *queue, nb_enqueuer enqueue, void *state,
                         nb_recording **recording, bool *is_current, nb_stream stream);
nb_status nb_cuda_submit_stepwise(nb_queue *queue, nb_enqueuer enqueue, void *state,
                                  nb_stream stream);
nb_status nb_cuda_read(void *to, const void *from, size_t size, nb_stream stream);
nb_status nb_cuda_is_captured(nb_stream stream, bool *is_captured);
nb_status nb_cuda_record_event(nb_event event, nb_stream stream);
void nb_cuda_destroy_recording(nb_recording *recording);
nb_stream nb_cuda_own_stream(nb_queue *queue);
nb_status nb_cuda_wait(nb_queue *queue);
nb_status nb_cuda_time(nb_queue *queue, nb_enqueuer enqueue, void *state, double to_beat,
                       double *microseconds);

#endif
