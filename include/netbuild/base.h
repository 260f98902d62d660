/* Statuses, logging, element types, dimensions and devices. Include netbuild.h, not this file.
 *
 * Conventions of the whole API:
 * - The library never aborts, exits or prints. A failed call leaves its objects usable.
 * - Every destroy function takes NULL. Other calls refuse a NULL handle, or else give 0 or NULL.
 * - A NULL options pointer means the usual values. Initialize an options struct with zeros: its
 *   `reserved` space has to be zero, and later releases give it meanings. */
#ifndef NETBUILD_BASE_H
#define NETBUILD_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NB_VERSION_MAJOR 0
#define NB_VERSION_MINOR 1
#define NB_VERSION_PATCH 0

#ifdef __cplusplus
#define NB_API extern "C" __attribute__((visibility("default")))
#else
#define NB_API __attribute__((visibility("default")))
#endif

typedef struct nb_network nb_network;
typedef struct nb_tensor nb_tensor;
typedef struct nb_layer nb_layer;
typedef struct nb_builder nb_builder;
typedef struct nb_profile nb_profile;
typedef struct nb_engine nb_engine;
typedef struct nb_context nb_context;

/* The version of the library that is loaded, as "major.minor.patch". */
NB_API const char *nb_version(void);

/* Releases memory that a call handed to the caller. */
NB_API void nb_free(void *memory);

/* ---- Errors and logging ---- */

typedef enum nb_status {
    NB_OK = 0,
    NB_ERROR_INVALID_ARGUMENT = 1, /* a wrong value, shape, type, name or order of calls */
    NB_ERROR_UNSUPPORTED = 2,      /* valid, but netbuild does not do it */
    NB_ERROR_OUT_OF_MEMORY = 3,    /* on the host or on the device */
    NB_ERROR_IO = 4,               /* a file could not be read or written */
    NB_ERROR_INVALID_FILE = 5,     /* damaged, or not the kind of file that was expected */
    NB_ERROR_UNAVAILABLE = 6,      /* a GPU, a driver or a library is missing */
    NB_ERROR_DEVICE = 7,           /* CUDA or a vendor library reported a failure */
    NB_ERROR_CANCELLED = 8,        /* the progress callback asked to stop */
    NB_ERROR_INTERNAL = 9,         /* a fault in netbuild */
    NB_ERROR_WRONG_RESULT = 10     /* a run ended, but its values failed a check */
} nb_status;

/* "out of memory" and so on; "unknown" for a number that is no status. */
NB_API const char *nb_status_name(nb_status status);

/* Explains this thread's latest failure. Valid until the thread's next call into the library. */
NB_API const char *nb_last_error(void);

/* Tells apart failures that have one status, so that a program need not read messages, whose words
 * may change. The numbers are stable. Later releases add details, also to failures that have none
 * today, so take one that is not known as NB_DETAIL_NONE. */
typedef enum nb_detail {
    NB_DETAIL_NONE = 0,               /* the status and the message say all that is known */
    NB_DETAIL_MISSING_OPERATOR = 1,   /* nothing serves one of a model's operators */
    NB_DETAIL_MISSING_PLUGIN = 2,     /* a layer's or an engine's plugin is not registered */
    NB_DETAIL_NEEDS_FROZEN_INPUT = 3, /* the import needs an input's values or shape */
    NB_DETAIL_SHAPE_FROM_DATA = 4,    /* what has to follow from shapes depends on data */
    NB_DETAIL_NEEDS_SAMPLES = 5,      /* for calibration, or for an error budget */
    NB_DETAIL_BUDGET_MISSED = 6,      /* no choice of precisions meets the error budget */
    NB_DETAIL_STRICT_REFUSAL = 7,     /* the engine does not suit this device as it was saved */
    NB_DETAIL_NO_DEVICE = 8,          /* no GPU, driver or compiler serves the engine's target */
    NB_DETAIL_NOT_REFITTABLE = 9,     /* the engine was not built to be refitted */
    NB_DETAIL_NO_SELF_TEST = 10,      /* the engine was built without one */
    NB_DETAIL_CAPTURE_REFUSED = 11,   /* this run cannot be part of a stream's capture */
    NB_DETAIL_OUT_OF_RANGE = 12,      /* an index, a length, or an integer divisor of 0 */
    NB_DETAIL_DEVICE_LOST = 13,       /* CUDA has had a fault that lasts until the process ends */
    NB_DETAIL_MEMORY_LIMIT = 14,      /* sizes from data need more than the context allows */
    NB_DETAIL_ITERATION_LIMIT = 15    /* a loop would run for longer than the context allows */
} nb_detail;

/* The detail of the failure that nb_last_error explains, and valid for as long. */
NB_API nb_detail nb_last_detail(void);

typedef enum nb_severity { NB_LOG_WARNING = 1, NB_LOG_INFO = 2, NB_LOG_VERBOSE = 3 } nb_severity;

/* May be called from any thread, though from one at a time. It must not call the library. */
typedef void (*nb_logger)(void *user, nb_severity severity, const char *message);

/* Sends the process's messages up to `level` to `logger`. NULL, the default, drops them. */
NB_API void nb_set_logger(nb_logger logger, void *user, nb_severity level);

/* Names come from files and may hold any bytes. Escaping keeps them from commanding a terminal, or
 * from breaking a log's lines or a JSON text. Line breaks and the marks that turn the direction of
 * a line count as control characters. */
typedef enum nb_escaping {
    NB_ESCAPE_TEXT = 0, /* as in messages: control characters, and what is no UTF-8, become \xNN */
    NB_ESCAPE_UTF8 = 1, /* each byte that is no UTF-8 becomes U+FFFD */
    NB_ESCAPE_JSON = 2  /* for a JSON text: that, and \uNNNN for controls from U+007F on */
} nb_escaping;

/* Writes as many whole characters as fit `room` bytes, and a terminator unless that is 0. Returns
 * the length of the whole result, as snprintf does. Escaping a result again changes nothing. */
NB_API size_t nb_escape(const char *text, nb_escaping escaping, char *result, size_t room);

/* ---- Files ---- */

typedef enum nb_file_kind {
    NB_FILE_OTHER = 0,
    NB_FILE_MODEL = 1,  /* an ONNX model */
    NB_FILE_ENGINE = 2, /* named .engine, .plan or .trt if its bytes do not tell */
    NB_FILE_ARRAY = 3,  /* an .npy file, or one that is named .pb */
    NB_FILE_WEIGHTS = 4 /* named .data, _data or .safetensors */
} nb_file_kind;

/* Says what a file is meant to be, by its first bytes or else by its name. It checks nothing: a
 * damaged or foreign file is explained by the call that reads it. */
NB_API nb_status nb_identify_file(const char *path, nb_file_kind *kind);

/* ---- Types and dimensions ---- */

/* The numbers are those of ONNX. A bool takes one byte, which holds 0 or 1.
 *
 * Those from NB_FLOAT8_E4M3FN on are the compact types, which are for storage: layers can cast,
 * quantize, move and pick them, but not compute with them. Elements of 6, 4 and 2 bits are packed
 * in row-major order, from the low bits of each byte up. */
typedef enum nb_type {
    NB_TYPE_NONE = 0,
    NB_FLOAT32 = 1,
    NB_UINT8 = 2,
    NB_INT8 = 3,
    NB_UINT16 = 4,
    NB_INT16 = 5,
    NB_INT32 = 6,
    NB_INT64 = 7,
    NB_BOOL = 9,
    NB_FLOAT16 = 10,
    NB_FLOAT64 = 11,
    NB_UINT32 = 12,
    NB_UINT64 = 13,
    NB_BFLOAT16 = 16,
    NB_FLOAT8_E4M3FN = 17,
    NB_FLOAT8_E4M3FNUZ = 18,
    NB_FLOAT8_E5M2 = 19,
    NB_FLOAT8_E5M2FNUZ = 20,
    NB_UINT4 = 21,
    NB_INT4 = 22,
    NB_FLOAT4_E2M1 = 23,
    NB_FLOAT8_E8M0 = 24,
    NB_UINT2 = 25,
    NB_INT2 = 26,
    NB_FLOAT6_E2M3 = 27,
    NB_FLOAT6_E3M2 = 28
} nb_type;

/* "float32", "int64" and so on; "unknown" for a number that is no type. */
NB_API const char *nb_type_name(nb_type type);

/* The bytes of one element, rounded up; its bits; and the bytes of `count` elements. Each is 0 for
 * a number that is no type. */
NB_API size_t nb_type_size(nb_type type);
NB_API int32_t nb_type_bits(nb_type type);
NB_API size_t nb_type_bytes(nb_type type, size_t count);

/* How an input or output lies in memory. Its shape is stated in the network's order either way. */
typedef enum nb_layout {
    NB_LAYOUT_LINEAR = 0,       /* row-major: NCHW for an image */
    NB_LAYOUT_CHANNELS_LAST = 1 /* axis 1 is innermost: NHWC for an image */
} nb_layout;

typedef enum nb_precision {
    NB_PRECISION_DEFAULT = 0, /* for a builder, TF32; for a layer, what the builder says */
    NB_PRECISION_FP32 = 1,    /* strict float32 */
    NB_PRECISION_TF32 = 2,    /* float32 tensors; a GPU's matrix units keep 10 bits of fraction */
    NB_PRECISION_FP16 = 3,    /* tensors between kernels are float16; arithmetic is float32 */
    NB_PRECISION_BF16 = 4     /* likewise with bfloat16 */
} nb_precision;

#define NB_MAX_RANK 8

/* A shape, in which -1 is an extent not known until run time; also any short list of integers. */
typedef struct nb_dims {
    int32_t rank;
    int64_t d[NB_MAX_RANK];
} nb_dims;

/* NB_DIMS(1, 3, 224, 224) is an nb_dims of rank 4, and NB_SCALAR one of rank 0. */
#ifdef __cplusplus
template <typename... Extents>
inline nb_dims nb_make_dims(Extents... extents) {
    return nb_dims{static_cast<int32_t>(sizeof...(extents)), {static_cast<int64_t>(extents)...}};
}
#define NB_DIMS(...) nb_make_dims(__VA_ARGS__)
#define NB_SCALAR nb_make_dims()
#else
#define NB_DIMS(...)                                                                               \
    ((nb_dims){(int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define NB_SCALAR ((nb_dims){0, {0}})
#endif

/* The number of elements, or -1 if an extent is unknown or the product passes INT64_MAX. */
NB_API int64_t nb_dims_volume(nb_dims dims);

/* ---- Devices ---- */

typedef enum nb_target {
    NB_TARGET_DEFAULT = 0, /* building: CUDA if there is a GPU, else the CPU; loading: as built */
    NB_TARGET_CPU = 1,
    NB_TARGET_CUDA = 2
} nb_target;

/* The same types as cudaStream_t and cudaEvent_t. */
typedef struct CUstream_st *nb_stream;
typedef struct CUevent_st *nb_event;

/* On CUDA, the addresses given to nb_context_execute_async are multiples of this. */
#define NB_DEVICE_ALIGNMENT 16

/* Scratch memory, and what a device allocator gives, start at a multiple of this. */
#define NB_MEMORY_ALIGNMENT 256

/* Stands for the calling thread's current CUDA device. */
#define NB_CURRENT_DEVICE (-1)

typedef struct nb_device_info {
    char name[256];
    char libraries[256];        /* the vendor libraries found, with their versions */
    uint64_t memory;            /* in bytes */
    int32_t processors;         /* a GPU's multiprocessors, or the CPU's threads */
    int32_t compute_capability; /* 90 for 9.0; 0 for the CPU */
    uint64_t reserved[16];
} nb_device_info;

/* Fails with NB_ERROR_UNAVAILABLE, and the reason, if the target cannot run here. */
NB_API nb_status nb_target_get_device_count(nb_target target, int32_t *count);
NB_API nb_status nb_target_get_device_info(nb_target target, int32_t device, nb_device_info *info);

/* Takes the place of cudaMalloc and cudaFree. Both functions may be called from several threads at
 * once, with `device` as the current GPU, and must not call the library. */
typedef struct nb_device_allocator {
    /* Returns NULL if there is no room. Any stream has to be able to use the memory at once. */
    void *(*allocate)(void *user, int32_t device, size_t size);
    /* The library's work on the memory has ended. */
    void (*release)(void *user, int32_t device, void *memory);
    void *user;
    uint64_t reserved[8];
} nb_device_allocator;

/* Copies the allocator of the CUDA engines that are made from now on, and of their contexts. An
 * engine keeps the one that it began with, so `user` has to outlive both. NULL, the default, means
 * cudaMalloc. A builder or a load may name another. */
NB_API nb_status nb_set_device_allocator(const nb_device_allocator *allocator);

#endif
