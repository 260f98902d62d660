/* What the parts of the emulator share. One lock covers all of its state. */
#ifndef NB_TESTS_EMULATOR_RUNTIME_H
#define NB_TESTS_EMULATOR_RUNTIME_H

#include "emulator.h"
#include <cuda_runtime_api.h>

enum {
    DEVICE_LIMIT = 2,
    WARP_SIZE = 32,
    THREAD_LIMIT = 1024,
    SHARED_LIMIT = 48 * 1024,
    CLUSTER_LIMIT = 8,
    GARBAGE = 0xFF /* bytes of it are a NaN in every floating-point type */
};

/* ---- device.c ---- */

extern emulator_counts runtime_counts;
extern _Thread_local int runtime_device;

/* Holds the lock until the enclosing block ends. */
#define LOCKED() __attribute__((cleanup(runtime_unlock), unused)) int locked = runtime_lock()
int runtime_lock(void);
void runtime_unlock(const int *unused);

/* Returns `error`, keeps it for cudaGetLastError, and prints the reason unless that is NULL. */
cudaError_t runtime_refuse(cudaError_t error, const char *reason);

cudaError_t runtime_check_device(int device);

/* Refuses a call that came with this version of CUDA, such as 12080, if the driver is older. */
cudaError_t runtime_require_driver(int version);

#define RUNTIME_TRY(call)                                                                          \
    do {                                                                                           \
        cudaError_t tried = (call);                                                                \
        if (tried != cudaSuccess)                                                                  \
            return tried;                                                                          \
    } while (0)

/* Ends the process over something that would fault, hang or be undefined on a GPU. */
_Noreturn void runtime_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed, and never NULL. */
void *runtime_allocate(size_t size);
void *runtime_copy(const void *data, size_t size);

/* The start of whatever a handle points to. It is never freed, so that a stale handle shows. */
typedef struct runtime_object {
    struct runtime_object *older;
    bool destroyed;
    bool is_foreign; /* it belongs to a context other than the primary one */
    int device;
} runtime_object;

void *runtime_create_object(size_t size);
void runtime_check_object(const runtime_object *object, const char *kind);
void runtime_destroy_object(runtime_object *object, const char *kind);

/* ---- card.c ---- */

int card_capability(void);   /* 89 for 8.9 */
int card_shared_limit(void); /* what a block may opt in to */

/* ---- alterations.c, driver.c and memory.c ---- */

/* Gives a thread that has no context its GPU's primary one. Returns whether it has another. */
bool driver_use_context(void);

emulator_alteration kernel_alteration(const char *text);

/* The bytes from `address` to the end of its allocation on a device; 0 if it lies in none. */
size_t memory_room(const void *address);
const char *memory_start(const void *address); /* of that allocation, or NULL */

/* ---- trace.c ---- */

/* These go round each launch. The first tells whether it is traced. */
bool trace_begin(void);
void trace_end(emulator_launch launch);
void trace_forget(const void *address, size_t size);

/* ---- launch.c and grid.c ---- */

typedef struct kernel_code {
    runtime_object object;
    char *text, *text_path, name[32];
    void *library, *function;
    void (*call)(void *function, const void *arguments);
    size_t argument_size;
    int thread_limit, shared_limit[DEVICE_LIMIT];
} kernel_code;

typedef struct kernel_launch {
    const kernel_code *code;
    dim3 grid, block;
    size_t shared;
    dim3 cluster;
    int capability;
    bool may_start_early; /* beside the kernel that was launched before it on the same stream */
    cudaStream_t stream;
} kernel_launch;

/* Runs a kernel to its end. The first parts of its `followers` in its list may run meanwhile. */
struct work;
void grid_run(struct work *item, uint64_t followers);

/* Of a node in a graph. Its attributes stay. */
cudaError_t kernel_set_parameters(struct work *item, const struct cudaKernelNodeParams *given);

/* ---- stream.c and graph.c ---- */

typedef struct work {
    enum {
        WORK_KERNEL,
        WORK_LIBRARY,
        WORK_COPY,
        WORK_FILL,
        WORK_CALL,
        WORK_WAIT,
        WORK_RECORD
    } kind;
    void *bytes; /* its own: a kernel's arguments, or what was staged from pageable memory */
    size_t size;
    kernel_launch launch;
    struct grid *grid;    /* of a kernel that is under way */
    int64_t graph_launch; /* which one enqueued it, from 1 */
    emulator_library library;
    void (*run)(const void *bytes); /* a library's call */
    double extra_milliseconds;
    void *to;
    const void *from; /* if there are no `bytes` */
    int fill;
    cudaHostFn_t call;   /* with `to` */
    cudaStream_t stream; /* to run until `position` of its works are done */
    uint64_t position;
    cudaEvent_t event;
    bool crosses_bus; /* a copy between the host and a device */
    double enqueued_at;
    struct work *next;
} work;

typedef struct work_list {
    work *first, *last;
} work_list;

/* Appends a copy, with a copy of its bytes. */
void work_list_append(work_list *list, const work *item);
void work_list_clear(work_list *list);

struct CUgraph_st {
    runtime_object object;
    work_list works;
};

typedef struct stream_capture {
    work_list works;
    cudaStream_t origin;
    enum cudaStreamCaptureMode mode;
    const void *thread;
    bool invalidated;
} stream_capture;

struct CUstream_st {
    runtime_object object;
    struct CUstream_st *older;
    unsigned long long id;
    bool blocking; /* it takes turns with the legacy stream */
    work_list pending;
    uint64_t enqueued, done;
    double *finish_times; /* of the works that are done */
    stream_capture *capture;
};

extern cudaStream_t stream_newest;

/* The stream that a handle, NULL included, stands for. */
cudaStream_t stream_resolve(cudaStream_t handle);
cudaError_t stream_enqueue(cudaStream_t stream, const work *item);
void stream_finish_all(void);

/* Refuses what a capture cannot hold, and invalidates that capture. */
cudaError_t capture_forbid(cudaStream_t stream, const char *reason);

/* Likewise for a call, such as cudaMalloc, that capture modes count as unsafe. */
cudaError_t capture_forbid_unsafe(const char *reason);

#endif
