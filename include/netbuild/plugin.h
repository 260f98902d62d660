/* Plugins: layers whose code is the caller's. Include netbuild.h. docs/operators.md is the guide.
 *
 * A plugin's outputs depend on nothing but its inputs and parameters: equal layers may be merged,
 * and one whose outputs nothing reads is dropped. Its callbacks return NULL, or else the reason for
 * a failure, which is copied at once. They need nothing from libnetbuild, so a library of plugins
 * does not link with it. */
#ifndef NETBUILD_PLUGIN_H
#define NETBUILD_PLUGIN_H

#include "base.h"

/* The most inputs of a plugin layer, and the most outputs. */
#define NB_MAX_PLUGIN_TENSORS 16

/* A named setting of one layer, which the engine file keeps. Text is an NB_UINT8 vector. What a
 * callback is given is aligned to its type, and followed by a zero byte. */
typedef struct nb_parameter {
    const char *name;
    nb_type type;
    nb_dims shape;
    const void *values; /* row-major */
} nb_parameter;

typedef struct nb_parameters {
    const nb_parameter *items;
    size_t count;
} nb_parameters;

/* NULL if there is none of this name and type. */
static inline const nb_parameter *nb_parameters_find(nb_parameters parameters, const char *name,
                                                     nb_type type) {
    for (size_t i = 0; i < parameters.count; i++)
        if (parameters.items[i].type == type &&
            __builtin_strcmp(parameters.items[i].name, name) == 0)
            return &parameters.items[i];
    return NULL;
}

/* ---- Shape inference ---- */

/* An integer that may depend on the network's dynamic extents. It is valid during one call of
 * `infer`. One that is initialized with zeros is the number 0. */
typedef struct nb_expression {
    int32_t id;
} nb_expression;

typedef enum nb_expression_operation {
    NB_EXPRESSION_ADD = 0,
    NB_EXPRESSION_SUB = 1,
    NB_EXPRESSION_MUL = 2,
    NB_EXPRESSION_FLOOR_DIV = 3, /* these three need a divisor above 0 */
    NB_EXPRESSION_CEIL_DIV = 4,
    NB_EXPRESSION_MOD = 5,
    NB_EXPRESSION_MIN = 6,
    NB_EXPRESSION_MAX = 7,
    NB_EXPRESSION_EQUAL = 8, /* the rest give 1 or 0 */
    NB_EXPRESSION_LESS = 9,
    NB_EXPRESSION_LESS_EQUAL = 10
} nb_expression_operation;

typedef struct nb_symbolic_tensor {
    nb_type type;
    int32_t rank;
    nb_expression d[NB_MAX_RANK];
} nb_symbolic_tensor;

/* What `infer` works with. A function here that is misused fails the layer once `infer` returns. */
typedef struct nb_inference nb_inference;
struct nb_inference {
    void *user;
    nb_parameters parameters;
    int32_t input_count, output_count;
    const nb_symbolic_tensor *inputs;

    /* To be filled in; they start as zeros. */
    nb_symbolic_tensor *outputs;
    nb_expression workspace; /* the bytes of scratch memory that a run needs */

    nb_expression (*number)(nb_inference *self, int64_t value);
    nb_expression (*apply)(nb_inference *self, nb_expression a, nb_expression_operation operation,
                           nb_expression b);
    /* Whether the expression is one number whatever the shapes are; if so gives it. */
    bool (*is_number)(nb_inference *self, nb_expression expression, int64_t *value);
    /* Requires a comparison to hold. What cannot be decided now is checked when a context's shapes
     * are set. A failure reads "<message>: <a> and <b>". */
    void (*expect)(nb_inference *self, nb_expression a, nb_expression_operation comparison,
                   nb_expression b, const char *message);
    uint64_t reserved[8];
};

/* ---- Running ---- */

/* Row-major in the target's memory, and aligned to NB_DEVICE_ALIGNMENT on CUDA. An input must not
 * be written. The address of a tensor with no elements means nothing. */
typedef struct nb_plugin_tensor {
    nb_type type;
    nb_dims shape;
    void *data;
    size_t size; /* in bytes */
} nb_plugin_tensor;

typedef struct nb_plugin_call {
    void *user;
    void *state; /* from `create`, else NULL */
    nb_parameters parameters;
    int32_t input_count, output_count;
    const nb_plugin_tensor *inputs, *outputs;
    void *workspace; /* aligned to 64 bytes, and not kept between runs */
    uint64_t reserved[8];
} nb_plugin_call;

/* `infer` and at least one of `enqueue` and `compute` are needed; other functions may be NULL.
 * Contexts call `enqueue` and `compute` from their own threads, perhaps at once. */
typedef struct nb_plugin {
    const char *name; /* "domain.Operator", or "Operator" alone, serves that ONNX operator */
    int32_t version;  /* default 1; for ONNX, the first opset of the domain that it serves */
    void *user;

    /* Called when a layer is added, and again whenever an engine is built or loaded. */
    const char *(*infer)(nb_inference *inference);

    /* The CUDA form. The stream is usually being captured into a graph that is then replayed, so
     * this must only enqueue work: the same work for the same shapes and addresses. */
    const char *(*enqueue)(const nb_plugin_call *call, nb_stream stream);
    bool synchronizes; /* `enqueue` cannot be captured, so engines call it in every run */

    /* The CPU form. */
    const char *(*compute)(const nb_plugin_call *call);

    /* State that lasts as long as an engine, shared by its contexts. Its device is current. */
    const char *(*create)(void *user, nb_parameters parameters, nb_target target, void **state);
    void (*destroy)(void *user, void *state);
    uint64_t reserved[16];
} nb_plugin;

/* ---- Registering and using ---- */

/* Copies the struct and its name, for the rest of the process. Any thread may call it. Registering
 * the same plugin again does nothing; another one of that name and version is refused. */
NB_API nb_status nb_register_plugin(const nb_plugin *plugin);

/* Loads a shared library for good, which runs its code, and registers its plugins. The path names
 * a file, and is not searched for. No model or engine file ever causes a library to be loaded. */
NB_API nb_status nb_load_plugins(const char *path);

/* What such a library defines: its plugin at `index`, from 0 on, or NULL past the last. */
NB_API const nb_plugin *nb_get_plugin(int32_t index);

typedef struct nb_plugin_options {
    int32_t version;          /* take the latest that is no later than this; default: the latest */
    nb_parameters parameters; /* copied */
    int32_t output_count;     /* default 1 */
    nb_tensor **outputs;      /* if not NULL, receives all of them */
    uint64_t reserved[8];
} nb_plugin_options;

/* Adds a layer of a registered plugin, and gives its first output. No tensor may be of a compact
 * type. An engine that has the layer loads only where that version of the plugin is registered. */
NB_API nb_tensor *nb_network_add_plugin(nb_network *network, const char *name,
                                        nb_tensor *const *inputs, int32_t input_count,
                                        const nb_plugin_options *options);

#endif
