/* Tries oneDNN's functions before they are trusted. It promises nothing of NaNs and infinities, and
 * its code differs from version to version and from processor to processor. */
#include "targets/cpu/interpreter/loops.h"
#include "targets/cpu/onednn/onednn.h"
#include <float.h>
#include <math.h>

/* Each is tried with both signs. */
static const float sizes[] = {NAN, INFINITY, FLT_MAX, 1e30F, 1e10F, 1000,  100,    20,
                              8,   4,        3,       1,     0.25F, 1e-4F, 1e-20F, 0};

enum { COUNT = 2 * NB_COUNT(sizes) };

/* A 1x1 convolution of zeros by zeros, whose sums are its bias. */
static nb_status run(const nb_onednn_engine *engine, const nb_onednn_post_op *op,
                     nb_onednn_addresses addresses) {
    const nb_onednn_tensor image = {4, {1, COUNT, 1, 1}, {COUNT, 1, COUNT, COUNT}};
    const nb_onednn_call call = {NB_ONEDNN_CONVOLUTION,
                                 .x = image,
                                 .w = {4, {COUNT, COUNT, 1, 1}, {COUNT, 1, 1, 1}},
                                 .bias = {1, {COUNT}, {1}},
                                 .result = image,
                                 .stride = {1, 1},
                                 .has_bias = true,
                                 .post_op_count = 1,
                                 .post_ops = {*op}};
    nb_onednn_method *method;
    nb_onednn_kernel *kernel = NULL;
    NB_TRY(nb_onednn_select(engine, &call, true, NULL, &method));
    addresses.x = addresses.w = nb_allocate_aligned(nb_onednn_weights_size(method));
    addresses.scratch = nb_allocate_aligned(nb_onednn_scratch_size(method));
    nb_status status = NB_ERROR_OUT_OF_MEMORY;
    if (addresses.w && addresses.scratch) {
        memset(addresses.w, 0, nb_onednn_weights_size(method));
        status = nb_onednn_kernel_create(engine, method, &call, &kernel);
    }
    if (status == NB_OK)
        status = nb_onednn_kernel_run(kernel, &addresses);
    nb_onednn_kernel_destroy(kernel);
    nb_free(addresses.w);
    nb_free(addresses.scratch);
    nb_onednn_method_destroy(method);
    return status;
}

static bool agrees(float x, float got, float wanted) {
    if (!isfinite(wanted))
        return isnan(wanted) ? isnan(got) : got == wanted;
    return fabsf(got - wanted) <= 1e-6F * (fabsf(wanted) + fminf(fabsf(x), 1));
}

static nb_status try_out(const nb_onednn_engine *engine, const nb_onednn_post_op *op,
                         bool *passes) {
    float x[COUNT], got[COUNT], wanted[COUNT];
    for (int i = 0; i < COUNT; i++) {
        x[i] = i % 2 ? -sizes[i / 2] : sizes[i / 2];
        wanted[i] = x[i] < 0 ? x[i] * op->alpha : x[i];
    }
    if (op->kind == NB_POST_FUNCTION)
        nb_lanes_apply(wanted, op->code, NB_FLOAT32, (const void *[]){x, x, x}, COUNT);
    nb_status status = run(engine, op, (nb_onednn_addresses){.bias = x, .result = got});
    *passes = status == NB_OK;
    for (int i = 0; *passes && i < COUNT; i++)
        *passes = agrees(x[i], got[i], wanted[i]);
    return status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

nb_status nb_onednn_is_faithful(nb_onednn *onednn, const nb_onednn_post_op *op, bool *is_faithful) {
    int8_t *verdict = &onednn->verdicts[op->code];
    if (!*verdict) {
        NB_TRY(try_out(&onednn->engine, op, is_faithful));
        *verdict = *is_faithful ? 1 : -1;
    }
    *is_faithful = *verdict > 0;
    return NB_OK;
}
