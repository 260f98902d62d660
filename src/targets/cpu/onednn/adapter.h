/* The part of oneDNN that the CPU target uses, the same for its versions 2 and 3. All is float32.
 *
 * Whatever oneDNN cannot do, or calls invalid, is NB_ERROR_UNSUPPORTED. */
#ifndef NB_TARGETS_CPU_ONEDNN_ADAPTER_H
#define NB_TARGETS_CPU_ONEDNN_ADAPTER_H

#include "ir/graph/graph.h"

/* The length of all of its arrays of extents. */
enum { NB_ONEDNN_AXES = 12 };

typedef struct nb_onednn_engine {
    struct dnnl_engine *handle;
    int threads;
} nb_onednn_engine;

/* Entries past the rank are 0, and there is no padding: these compare as bytes. */
typedef struct nb_onednn_tensor {
    int64_t rank, dims[NB_ONEDNN_AXES], strides[NB_ONEDNN_AXES];
} nb_onednn_tensor;

typedef enum nb_onednn_operation {
    NB_ONEDNN_MATMUL,
    NB_ONEDNN_CONVOLUTION,
    NB_ONEDNN_DECONVOLUTION
} nb_onednn_operation;

typedef enum nb_onednn_post_kind {
    NB_POST_SUM,        /* adds what the result held beforehand */
    NB_POST_FUNCTION,   /* `code` */
    NB_POST_LEAKY_RELU, /* with the slope `alpha` */
    NB_POST_LINEAR,     /* times `alpha`, plus `beta` */
    NB_POST_CLIP,       /* from `alpha` to `beta`. It turns a NaN into a number. */
    NB_POST_BY_CHANNEL, /* `code`, with a dense vector over the output channels */
    NB_POST_BY_ELEMENT  /* `code`, with a tensor that lies as the result does, and is dense */
} nb_onednn_post_kind;

static inline bool nb_post_op_has_operand(nb_onednn_post_kind kind) {
    return kind == NB_POST_BY_CHANNEL || kind == NB_POST_BY_ELEMENT;
}

/* What a kernel does to each value before it stores it. */
typedef struct nb_onednn_post_op {
    nb_onednn_post_kind kind;
    nb_opcode code;
    float alpha, beta;
} nb_onednn_post_op;

enum { NB_MAX_POST_OPS = 8 };

/* One operation at fixed sizes. */
typedef struct nb_onednn_call {
    nb_onednn_operation operation;
    nb_onednn_tensor x, w, bias, result;
    int64_t stride[NB_ONEDNN_AXES], gap[NB_ONEDNN_AXES]; /* a gap is the dilation less 1 */
    int64_t before[NB_ONEDNN_AXES], after[NB_ONEDNN_AXES];
    bool has_bias;
    int post_op_count;
    nb_onednn_post_op post_ops[NB_MAX_POST_OPS];
} nb_onednn_call;

/* The implementation that oneDNN picked for a call. It is immutable, and holds no code. */
typedef struct dnnl_primitive_desc nb_onednn_method;

/* A method made ready to run, by one thread at a time. */
typedef struct nb_onednn_kernel nb_onednn_kernel;

/* A packing kernel reads `x` and writes `result`. */
typedef struct nb_onednn_addresses {
    void *x, *w, *bias, *result, *scratch;
    void *operands[NB_MAX_POST_OPS]; /* of the post-ops that have one */
} nb_onednn_addresses;

nb_status nb_onednn_engine_init(nb_onednn_engine *engine, int threads);
void nb_onednn_engine_release(nb_onednn_engine *engine);

/* Whether there is such a post-op. A function may still treat a NaN in a way of its own. */
bool nb_onednn_has_post_op(nb_onednn_post_kind kind, nb_opcode code);

/* The method reads the weights as the call has them, unless it `packs`: then in the layout that
 * `model` reads them in, or in the one that it likes best if that is NULL. */
nb_status nb_onednn_select(const nb_onednn_engine *engine, const nb_onednn_call *call, bool packs,
                           const nb_onednn_method *model, nb_onednn_method **method);

/* The method that copies `weights` into the layout that `reader` wants. */
nb_status nb_onednn_select_packing(const nb_onednn_engine *engine, const nb_onednn_tensor *weights,
                                   const nb_onednn_method *reader, nb_onednn_method **method);

nb_status nb_onednn_method_copy(const nb_onednn_method *method, nb_onednn_method **copy);
void nb_onednn_method_destroy(nb_onednn_method *method);

const char *nb_onednn_method_name(const nb_onednn_method *method); /* "jit_1x1:avx2" */
size_t nb_onednn_scratch_size(const nb_onednn_method *method);
size_t nb_onednn_weights_size(const nb_onednn_method *method);
bool nb_onednn_same_weights(const nb_onednn_method *a, const nb_onednn_method *b);

/* `call` is the method's, or NULL if that packs. */
nb_status nb_onednn_kernel_create(const nb_onednn_engine *engine, const nb_onednn_method *method,
                                  const nb_onednn_call *call, nb_onednn_kernel **kernel);
void nb_onednn_kernel_destroy(nb_onednn_kernel *kernel);
nb_status nb_onednn_kernel_run(nb_onednn_kernel *kernel, const nb_onednn_addresses *addresses);

#endif
