/* What the parts of the double of cuDNN 9's backend API share.
 *
 * The double runs a convolution with pointwise operations after it, the gradient of one's data, and
 * attention. Only computing holds the emulator's lock, so that threads can meet in a handle as they
 * would in the real one. */
#ifndef NB_TESTS_EMULATOR_CUDNN_DOUBLE_H
#define NB_TESTS_EMULATOR_CUDNN_DOUBLE_H

#include "../libraries.h"
#include "controls.h"

enum {
    DNN_MAX_RANK = 5,
    DNN_MAX_SPATIAL = 3,
    DNN_MAX_OPERATIONS = 10,
    DNN_MAX_KNOBS = 2,
    DNN_MAX_ADDRESSES = 32,
    DNN_MAX_ATTRIBUTES = 8,
    DNN_VECTOR_BYTES = 16
};

/* ---- What finalized descriptors mean. These have no pointers and no padding, so that a plan's
 * bytes can be saved. ---- */

/* One that is absent has a rank of 0. */
typedef struct dnn_tensor {
    int64_t uid, type, alignment, is_virtual, is_by_value;
    int64_t rank, dims[DNN_MAX_RANK], strides[DNN_MAX_RANK];
} dnn_tensor;

typedef struct dnn_window {
    int64_t spatial, flips, compute_type;
    int64_t before[DNN_MAX_SPATIAL], after[DNN_MAX_SPATIAL];
    int64_t stride[DNN_MAX_SPATIAL], dilation[DNN_MAX_SPATIAL];
} dnn_window;

typedef enum dnn_kind { DNN_CONVOLUTION, DNN_POINTWISE, DNN_ATTENTION } dnn_kind;

/* The places of an operation's tensors. */
enum { DNN_Y, DNN_X, DNN_W, DNN_V, DNN_SCALE, DNN_ROLES };
enum { DNN_B = DNN_W, DNN_Q = DNN_X, DNN_K = DNN_W };

typedef struct dnn_operation {
    int64_t kind, mode;
    int64_t is_gradient; /* of a convolution: DNN_X is then dy, and DNN_Y is dx */
    double alpha, beta;
    dnn_window window;
    dnn_tensor tensors[DNN_ROLES];
} dnn_operation;

typedef struct dnn_knob {
    int64_t type, value;
} dnn_knob;

/* An operation graph fills in the operations, and each stage on the way to a plan some more. */
typedef struct dnn_plan {
    int64_t capability, mode, engine, knob_count, operation_count;
    dnn_knob knobs[DNN_MAX_KNOBS];
    dnn_operation operations[DNN_MAX_OPERATIONS];
} dnn_plan;

typedef struct dnn_pack {
    int64_t count, uids[DNN_MAX_ADDRESSES];
    void *addresses[DNN_MAX_ADDRESSES], *workspace;
} dnn_pack;

typedef struct dnn_meaning {
    bool is_finalized;
    cudnnHandle_t handle;
    union {
        dnn_tensor tensor;
        dnn_window window;
        dnn_operation operation; /* of a pointwise descriptor, only the mode */
        dnn_knob knob;
        dnn_plan plan;
        dnn_pack pack;
    };
} dnn_meaning;

/* ---- handles.c ---- */

/* Returns the status, and keeps the reason for cudnnGetLastErrorString. */
cudnnStatus_t dnn_refuse(cudnnStatus_t status, const char *reason);

#define DNN_DEMAND(condition, status)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return dnn_refuse(CUDNN_STATUS_##status, "expected " #condition);                      \
    } while (0)

#define DNN_TRY(call)                                                                              \
    do {                                                                                           \
        cudnnStatus_t tried = (call);                                                              \
        if (tried != CUDNN_STATUS_SUCCESS)                                                         \
            return tried;                                                                          \
    } while (0)

struct cudnnContext {
    runtime_object object;
    int capability;
    cudaStream_t stream;
    const void *stream_setter; /* a thread */
    _Atomic bool is_in_use;
};

/* Every use of a handle lies between these two. The first ends the process over a misuse. */
void dnn_begin_use(cudnnHandle_t handle);
void dnn_end_use(cudnnHandle_t handle);

/* What emulator_intercept_cudnn says of a call. */
cudnnStatus_t dnn_intercept(emulator_cudnn_call call);

/* Ends the process, as the real one does, unless there is a cuBLASLt for its own CUDA. */
void dnn_load_cublaslt(void);

size_t dnn_get_cudart_version(void);
void dnn_get_last_error_string(char *message, size_t room);
cudnnStatus_t dnn_create(cudnnHandle_t *handle);
cudnnStatus_t dnn_destroy(cudnnHandle_t handle);
cudnnStatus_t dnn_set_stream(cudnnHandle_t handle, cudaStream_t stream);

/* ---- descriptors.c ---- */

typedef struct dnn_attribute {
    cudnnBackendAttributeName_t name;
    int64_t count;
    void *values; /* of descriptors, a copy of each one's dnn_meaning */
} dnn_attribute;

typedef struct dnn_descriptor {
    uint64_t mark; /* that it has not been destroyed */
    cudnnBackendDescriptorType_t kind;
    dnn_attribute attributes[DNN_MAX_ATTRIBUTES];
    _Atomic bool is_executing;
    dnn_meaning is;
} dnn_descriptor;

/* Refuses NULL and another kind, and ends the process over a descriptor that was destroyed. */
cudnnStatus_t dnn_check_kind(const dnn_descriptor *descriptor, cudnnBackendDescriptorType_t kind);

/* An attribute as it was set. One that was not has no values. */
dnn_attribute dnn_given(const dnn_descriptor *descriptor, cudnnBackendAttributeName_t name);
#define DNN_GIVEN(descriptor, name) dnn_given(descriptor, CUDNN_ATTR_##name)
#define DNN_VALUE(descriptor, name, type, otherwise)                                               \
    (DNN_GIVEN(descriptor, name).count ? *(type *)DNN_GIVEN(descriptor, name).values : (otherwise))

/* The meaning of the descriptor that an attribute names; NULL unless that was finalized. */
const dnn_meaning *dnn_linked(const dnn_descriptor *descriptor, cudnnBackendAttributeName_t name);
#define DNN_LINKED(descriptor, name) dnn_linked(descriptor, CUDNN_ATTR_##name)

/* The caller's side of cudnnBackendGetAttribute. */
typedef struct dnn_question {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t room, *count;
    void *values;
} dnn_question;

/* For descriptors, `values` are meanings, which go into those of `kind` that the caller made. */
cudnnStatus_t dnn_answer(const dnn_question *question, int64_t count, const void *values);

cudnnStatus_t dnn_create_descriptor(cudnnBackendDescriptorType_t kind, dnn_descriptor **made);
cudnnStatus_t dnn_destroy_descriptor(dnn_descriptor *descriptor);
cudnnStatus_t dnn_set_attribute(dnn_descriptor *descriptor, cudnnBackendAttributeName_t name,
                                cudnnBackendAttributeType_t type, int64_t count,
                                const void *values);
cudnnStatus_t dnn_get_attribute(dnn_descriptor *descriptor, cudnnBackendAttributeName_t name,
                                cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                                void *values);
cudnnStatus_t dnn_finalize(dnn_descriptor *descriptor);

/* ---- operations.c. Each kind of descriptor has a function that checks it and fills in `is`. ----
 */

typedef cudnnStatus_t dnn_finalizer(dnn_descriptor *self);
dnn_finalizer dnn_finalize_tensor, dnn_finalize_window, dnn_finalize_function,
    dnn_finalize_convolution, dnn_finalize_gradient, dnn_finalize_pointwise, dnn_finalize_attention,
    dnn_finalize_graph;

int64_t dnn_element_size(const dnn_tensor *tensor);
int64_t dnn_volume(const dnn_tensor *tensor);

/* ---- engines.c ---- */

typedef enum dnn_staging { DNN_NO_WORKSPACE, DNN_STAGES_X, DNN_STAGES_W } dnn_staging;

typedef struct dnn_engine {
    int64_t number;
    int form, traits;
    dnn_staging staging; /* the operand that it copies into its workspace, as float32 */
    int knob_count;
    dnn_knob knobs[DNN_MAX_KNOBS]; /* each with its largest value */
} dnn_engine;

enum {
    DNN_COMPILED = 1 << 0,      /* when a plan is made */
    DNN_TENSOR_CORES = 1 << 1,  /* so it rounds float32 operands to TF32 */
    DNN_HALF_SUMS = 1 << 2,     /* it keeps its sums in float16 */
    DNN_CHANNELS_LAST = 1 << 3, /* it takes no other layout */
    DNN_WHOLE_VECTORS = 1 << 4, /* channels and addresses are multiples of 16 bytes */
    DNN_EVEN_PADDING = 1 << 5,  /* as much after as before */
    DNN_ONLY_16_BITS = 1 << 6,
    DNN_ONLY_HOPPER = 1 << 7,
    DNN_IN_MODE_A = 1 << 8,
    DNN_IN_FALLBACK = 1 << 9
};

/* The plan's engine, or NULL if its graph has none of that number. */
const dnn_engine *dnn_engine_of(const dnn_plan *plan);
int64_t dnn_workspace_size(const dnn_plan *plan);

dnn_finalizer dnn_finalize_heuristics, dnn_finalize_engine, dnn_finalize_knob,
    dnn_finalize_configuration;

/* What heuristics, engines, knobs and configurations tell. */
cudnnStatus_t dnn_tell_of_engines(const dnn_meaning *is, const dnn_question *question);

/* ---- plans.c ---- */

dnn_finalizer dnn_finalize_plan, dnn_finalize_pack;
cudnnStatus_t dnn_tell_of_plan(const dnn_meaning *is, const dnn_question *question);
cudnnStatus_t dnn_execute(cudnnHandle_t handle, dnn_descriptor *plan, dnn_descriptor *pack);

/* ---- compute.c ---- */

typedef struct dnn_launch {
    dnn_plan plan;
    void *addresses[DNN_MAX_OPERATIONS][DNN_ROLES], *workspace;
    uint64_t values[DNN_MAX_OPERATIONS][DNN_ROLES]; /* the bytes of those passed by value */
    bool hides_nans;
} dnn_launch;

/* 0 for a mode that the double lacks. */
int dnn_operand_count(int64_t mode);

void dnn_compute(const void *launch);

#endif
