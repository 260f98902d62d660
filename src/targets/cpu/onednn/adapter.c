#include "targets/cpu/onednn/adapter.h"
#include "targets/cpu/cpu.h"
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#define DNNL_TRY(call)                                                                             \
    do {                                                                                           \
        dnnl_status_t answer = (call);                                                             \
        if (answer != dnnl_success)                                                                \
            return answer;                                                                         \
    } while (0)

/* ---- What differs between the versions ---- */

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout;
#define LAYOUT(owned) (owned)
#define RELEASE_LAYOUT(owned) dnnl_memory_desc_destroy(owned)
#define LAYOUT_BY_STRIDES dnnl_memory_desc_create_with_strides
#define LAYOUT_BY_TAG dnnl_memory_desc_create_with_tag
#define APPEND_SUM(list) dnnl_post_ops_append_sum(list, 1, 0, dnnl_data_type_undef)
#define APPEND_ELTWISE dnnl_post_ops_append_eltwise
enum { READS_OPERANDS = true };
#else
typedef const dnnl_memory_desc_t *layout;
#define LAYOUT(owned) (&(owned))
#define RELEASE_LAYOUT(owned) (void)(owned)
#define LAYOUT_BY_STRIDES dnnl_memory_desc_init_by_strides
#define LAYOUT_BY_TAG dnnl_memory_desc_init_by_tag
#define APPEND_SUM(list) dnnl_post_ops_append_sum(list, 1)
#define APPEND_ELTWISE(list, ...) dnnl_post_ops_append_eltwise(list, 1, __VA_ARGS__)
/* Its convolutions misread a binary post-op's tensor, and at some shapes even a vector. */
enum { READS_OPERANDS = false };
#endif

typedef struct {
    layout x, w, bias, result;
} layouts;

static dnnl_status_t create_method(dnnl_engine_t engine, const nb_onednn_call *call,
                                   const layouts *of, const_dnnl_primitive_attr_t attributes,
                                   nb_onednn_method **method) {
    bool transposed = call->operation == NB_ONEDNN_DECONVOLUTION;
    dnnl_alg_kind_t direct = transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct;
#if DNNL_VERSION_MAJOR >= 3
    if (call->operation == NB_ONEDNN_MATMUL)
        return dnnl_matmul_primitive_desc_create(method, engine, of->x, of->w, of->bias, of->result,
                                                 attributes);
    return (transposed ? dnnl_deconvolution_forward_primitive_desc_create
                       : dnnl_convolution_forward_primitive_desc_create)(
        method, engine, dnnl_forward_inference, direct, of->x, of->w, of->bias, of->result,
        call->stride, call->gap, call->before, call->after, attributes);
#else
    union {
        dnnl_matmul_desc_t matmul;
        dnnl_convolution_desc_t convolution;
    } operation;
    if (call->operation == NB_ONEDNN_MATMUL)
        DNNL_TRY(dnnl_matmul_desc_init(&operation.matmul, of->x, of->w, of->bias, of->result));
    else
        DNNL_TRY((transposed ? dnnl_dilated_deconvolution_forward_desc_init
                             : dnnl_dilated_convolution_forward_desc_init)(
            &operation.convolution, dnnl_forward_inference, direct, of->x, of->w, of->bias,
            of->result, call->stride, call->gap, call->before, call->after));
    return dnnl_primitive_desc_create(method, &operation, attributes, engine, NULL);
#endif
}

/* ---- The engine ---- */

static nb_status checked(dnnl_status_t status, const char *action) {
    if (status == dnnl_success)
        return NB_OK;
    bool declined = status == dnnl_unimplemented || status == dnnl_invalid_arguments;
    return NB_FAIL(declined                       ? NB_ERROR_UNSUPPORTED
                   : status == dnnl_out_of_memory ? NB_ERROR_OUT_OF_MEMORY
                                                  : NB_ERROR_INTERNAL,
                   "oneDNN could not %s: %s", action, dnnl_status2str(status));
}

/* oneDNN takes its thread count from the calling thread's OpenMP setting. Gives the earlier one. */
static int use_threads(int threads) {
    int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    return before;
}

nb_label nb_onednn_version(void) {
    const dnnl_version_t *version = dnnl_version();
    nb_label label = {""};
    nb_label_append(&label, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
    return label;
}

nb_status nb_onednn_engine_init(nb_onednn_engine *engine, int threads) {
    *engine = (nb_onednn_engine){.threads = threads};
    return checked(dnnl_engine_create(&engine->handle, dnnl_cpu, 0), "start");
}

void nb_onednn_engine_release(nb_onednn_engine *engine) {
    if (engine->handle)
        dnnl_engine_destroy(engine->handle);
}

/* ---- Methods ---- */

/* What selecting a method makes along the way. Empty when zeroed. */
typedef struct {
    dnnl_memory_desc_t x, w, bias, result, channels;
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
} request;

static void release_request(request *r) {
    RELEASE_LAYOUT(r->x);
    RELEASE_LAYOUT(r->w);
    RELEASE_LAYOUT(r->bias);
    RELEASE_LAYOUT(r->result);
    RELEASE_LAYOUT(r->channels);
    dnnl_post_ops_destroy(r->post_ops);
    dnnl_primitive_attr_destroy(r->attributes);
}

static dnnl_status_t describe(const nb_onednn_tensor *tensor, dnnl_memory_desc_t *owned) {
    return LAYOUT_BY_STRIDES(owned, (int)tensor->rank, tensor->dims, dnnl_f32, tensor->strides);
}

static layout layout_of(const nb_onednn_method *method, dnnl_query_t what) {
    return dnnl_primitive_desc_query_md(method, what, 0);
}

/* The rank of the result, and only its channels. */
static nb_onednn_tensor channel_vector(const nb_onednn_call *call) {
    int64_t rank = call->result.rank, own = call->operation == NB_ONEDNN_MATMUL ? rank - 1 : 1;
    nb_onednn_tensor vector = {.rank = rank};
    for (int64_t axis = 0; axis < rank; axis++) {
        vector.dims[axis] = axis == own ? call->result.dims[own] : 1;
        vector.strides[axis] = axis < own ? call->result.dims[own] : 1;
    }
    return vector;
}

/* Its ReLU, minimum and maximum are left out, since they turn a NaN into a number. So are
 * its tanh and the GELU from that, which take several times as long as the interpreter's. */
static const dnnl_alg_kind_t functions[NB_OPCODE_END] = {
    [NB_ABS] = dnnl_eltwise_abs,
    [NB_SIGMOID] = dnnl_eltwise_logistic,
    [NB_SILU] = dnnl_eltwise_swish,
    [NB_GELU] = dnnl_eltwise_gelu_erf,
    [NB_HARD_SWISH] = dnnl_eltwise_hardswish,
};
static const dnnl_alg_kind_t binaries[NB_OPCODE_END] = {[NB_ADD] = dnnl_binary_add,
                                                        [NB_SUB] = dnnl_binary_sub,
                                                        [NB_MUL] = dnnl_binary_mul,
                                                        [NB_DIV] = dnnl_binary_div};

bool nb_onednn_has_post_op(nb_onednn_post_kind kind, nb_opcode code) {
    if (nb_post_op_has_operand(kind))
        return READS_OPERANDS && binaries[code];
    return kind != NB_POST_FUNCTION || functions[code];
}

static dnnl_status_t append_post_op(request *r, const nb_onednn_post_op *op) {
    dnnl_post_ops_t list = r->post_ops;
    switch (op->kind) {
    case NB_POST_SUM: return APPEND_SUM(list);
    case NB_POST_FUNCTION:
        if (op->code == NB_HARD_SWISH)
            return APPEND_ELTWISE(list, functions[op->code], 1.0F / 6, 0.5F);
        return APPEND_ELTWISE(list, functions[op->code], op->code == NB_SILU ? 1 : 0, 0);
    case NB_POST_LEAKY_RELU: return APPEND_ELTWISE(list, dnnl_eltwise_relu, op->alpha, 0);
    case NB_POST_LINEAR: return APPEND_ELTWISE(list, dnnl_eltwise_linear, op->alpha, op->beta);
    case NB_POST_CLIP: return APPEND_ELTWISE(list, dnnl_eltwise_clip, op->alpha, op->beta);
    case NB_POST_BY_CHANNEL:
        return dnnl_post_ops_append_binary(list, binaries[op->code], LAYOUT(r->channels));
    default: return dnnl_post_ops_append_binary(list, binaries[op->code], LAYOUT(r->result));
    }
}

static dnnl_status_t set_attributes(request *r, const nb_onednn_post_op *post_ops, int count) {
    DNNL_TRY(dnnl_primitive_attr_create(&r->attributes));
    DNNL_TRY(dnnl_primitive_attr_set_scratchpad_mode(r->attributes, dnnl_scratchpad_mode_user));
    DNNL_TRY(dnnl_post_ops_create(&r->post_ops));
    for (int i = 0; i < count; i++)
        DNNL_TRY(append_post_op(r, &post_ops[i]));
    return dnnl_primitive_attr_set_post_ops(r->attributes, r->post_ops);
}

static dnnl_status_t select_for_call(dnnl_engine_t engine, const nb_onednn_call *call, bool packs,
                                     const nb_onednn_method *model, request *r,
                                     nb_onednn_method **method) {
    DNNL_TRY(describe(&call->x, &r->x));
    DNNL_TRY(describe(&call->result, &r->result));
    DNNL_TRY(
        packs ? LAYOUT_BY_TAG(&r->w, (int)call->w.rank, call->w.dims, dnnl_f32, dnnl_format_tag_any)
              : describe(&call->w, &r->w));
    if (call->has_bias)
        DNNL_TRY(describe(&call->bias, &r->bias));
    nb_onednn_tensor channels = channel_vector(call);
    DNNL_TRY(describe(&channels, &r->channels));
    DNNL_TRY(set_attributes(r, call->post_ops, call->post_op_count));
    layouts all = {LAYOUT(r->x), model ? layout_of(model, dnnl_query_weights_md) : LAYOUT(r->w),
                   call->has_bias ? LAYOUT(r->bias) : NULL, LAYOUT(r->result)};
    return create_method(engine, call, &all, r->attributes, method);
}

nb_status nb_onednn_select(const nb_onednn_engine *engine, const nb_onednn_call *call, bool packs,
                           const nb_onednn_method *model, nb_onednn_method **method) {
    request r = {0};
    *method = NULL;
    int before = use_threads(engine->threads);
    dnnl_status_t status = select_for_call(engine->handle, call, packs, model, &r, method);
    use_threads(before);
    release_request(&r);
    return checked(status, "find a kernel");
}

nb_status nb_onednn_select_packing(const nb_onednn_engine *engine, const nb_onednn_tensor *weights,
                                   const nb_onednn_method *reader, nb_onednn_method **method) {
    request r = {0};
    *method = NULL;
    int before = use_threads(engine->threads);
    dnnl_status_t status = describe(weights, &r.w);
    if (status == dnnl_success)
        status = set_attributes(&r, NULL, 0);
    if (status == dnnl_success)
        status = dnnl_reorder_primitive_desc_create(method, LAYOUT(r.w), engine->handle,
                                                    layout_of(reader, dnnl_query_weights_md),
                                                    engine->handle, r.attributes);
    use_threads(before);
    release_request(&r);
    return checked(status, "pack weights");
}

nb_status nb_onednn_method_copy(const nb_onednn_method *method, nb_onednn_method **copy) {
    return checked(dnnl_primitive_desc_clone(copy, method), "copy a kernel");
}

void nb_onednn_method_destroy(nb_onednn_method *method) {
    if (method)
        dnnl_primitive_desc_destroy(method);
}

const char *nb_onednn_method_name(const nb_onednn_method *method) {
    const char *name = "";
    dnnl_primitive_desc_query(method, dnnl_query_impl_info_str, 0, (void *)&name);
    return name;
}

size_t nb_onednn_scratch_size(const nb_onednn_method *method) {
    return dnnl_memory_desc_get_size(layout_of(method, dnnl_query_scratchpad_md));
}

size_t nb_onednn_weights_size(const nb_onednn_method *method) {
    return dnnl_memory_desc_get_size(layout_of(method, dnnl_query_weights_md));
}

bool nb_onednn_same_weights(const nb_onednn_method *a, const nb_onednn_method *b) {
    return dnnl_memory_desc_equal(layout_of(a, dnnl_query_weights_md),
                                  layout_of(b, dnnl_query_weights_md));
}

/* ---- Kernels ---- */

struct nb_onednn_kernel {
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
    int threads, count;
    dnnl_exec_arg_t arguments[sizeof(nb_onednn_addresses) / sizeof(void *)];
};

static int operand_argument(int post_op) {
    return DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_op) | DNNL_ARG_SRC_1;
}

static dnnl_status_t add_argument(nb_onednn_kernel *kernel, dnnl_engine_t engine,
                                  const nb_onednn_method *method, int argument) {
    layout described = dnnl_primitive_desc_query_md(method, dnnl_query_exec_arg_md, argument);
    dnnl_exec_arg_t *next = &kernel->arguments[kernel->count];
    next->arg = argument;
    DNNL_TRY(dnnl_memory_create(&next->memory, described, engine, DNNL_MEMORY_NONE));
    kernel->count++;
    return dnnl_success;
}

static dnnl_status_t prepare(nb_onednn_kernel *kernel, dnnl_engine_t engine,
                             const nb_onednn_method *method, const nb_onednn_call *call) {
    const struct {
        int argument;
        bool is_used;
    } all[] = {
        {DNNL_ARG_SRC, true},
        {DNNL_ARG_DST, true},
        {DNNL_ARG_WEIGHTS, call != NULL},
        {DNNL_ARG_BIAS, call && call->has_bias},
        {DNNL_ARG_SCRATCHPAD, nb_onednn_scratch_size(method) > 0},
    };
    for (size_t i = 0; i < NB_COUNT(all); i++)
        if (all[i].is_used)
            DNNL_TRY(add_argument(kernel, engine, method, all[i].argument));
    for (int i = 0; call && i < call->post_op_count; i++)
        if (nb_post_op_has_operand(call->post_ops[i].kind))
            DNNL_TRY(add_argument(kernel, engine, method, operand_argument(i)));
    DNNL_TRY(dnnl_stream_create(&kernel->stream, engine, dnnl_stream_default_flags));
    return dnnl_primitive_create(&kernel->primitive, method);
}

nb_status nb_onednn_kernel_create(const nb_onednn_engine *engine, const nb_onednn_method *method,
                                  const nb_onednn_call *call, nb_onednn_kernel **kernel) {
    *kernel = NB_NEW(nb_onednn_kernel, 1);
    if (!*kernel)
        return NB_ERROR_OUT_OF_MEMORY;
    (*kernel)->threads = engine->threads;
    int before = use_threads(engine->threads);
    dnnl_status_t status = prepare(*kernel, engine->handle, method, call);
    use_threads(before);
    if (status != dnnl_success) {
        nb_onednn_kernel_destroy(*kernel);
        *kernel = NULL;
    }
    return checked(status, "make a kernel");
}

void nb_onednn_kernel_destroy(nb_onednn_kernel *kernel) {
    if (!kernel)
        return;
    for (int i = 0; i < kernel->count; i++)
        dnnl_memory_destroy(kernel->arguments[i].memory);
    dnnl_primitive_destroy(kernel->primitive);
    dnnl_stream_destroy(kernel->stream);
    nb_free(kernel);
}

static void *address_of(const nb_onednn_addresses *addresses, int argument) {
    for (int i = 0; i < NB_MAX_POST_OPS; i++)
        if (argument == operand_argument(i))
            return addresses->operands[i];
    switch (argument) {
    case DNNL_ARG_SRC: return addresses->x;
    case DNNL_ARG_WEIGHTS: return addresses->w;
    case DNNL_ARG_BIAS: return addresses->bias;
    case DNNL_ARG_DST: return addresses->result;
    default: return addresses->scratch;
    }
}

static dnnl_status_t execute(nb_onednn_kernel *kernel, const nb_onednn_addresses *addresses) {
    for (int i = 0; i < kernel->count; i++)
        DNNL_TRY(dnnl_memory_set_data_handle(kernel->arguments[i].memory,
                                             address_of(addresses, kernel->arguments[i].arg)));
    DNNL_TRY(dnnl_primitive_execute(kernel->primitive, kernel->stream, kernel->count,
                                    kernel->arguments));
    return dnnl_stream_wait(kernel->stream);
}

nb_status nb_onednn_kernel_run(nb_onednn_kernel *kernel, const nb_onednn_addresses *addresses) {
    int before = use_threads(kernel->threads);
    dnnl_status_t status = execute(kernel, addresses);
    use_threads(before);
    return checked(status, "run a kernel");
}
