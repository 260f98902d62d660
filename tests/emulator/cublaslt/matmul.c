/* cublasLtMatmul. What the real one can tell from its arguments is refused. Memory that is not
 * there, or that it would overwrite while reading it, ends the process when the work runs. */
#include "double.h"
#include <stdio.h>
#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256 };

lt_record lt_calls;

lt_record emulator_cublaslt_record(void) {
    LOCKED();
    return lt_calls;
}

typedef struct {
    const char *name;
    const void *start;
    size_t size;             /* 0 if the call does not touch it */
    const lt_layout *layout; /* of a matrix */
} range;

static range range_of(const lt_call *call, int matrix) {
    static const char *const names[] = {"matrix A", "matrix B", "matrix C", "matrix D"};
    const lt_layout *layout = &call->problem.layouts[matrix];
    int64_t elements = (layout->batch - 1) * layout->stride +
                       ((int64_t)layout->columns - 1) * layout->leading + (int64_t)layout->rows;
    return (range){
        names[matrix], call->addresses[matrix],
        matrix == LT_C && call->beta == 0 ? 0 : (size_t)elements * lt_type_size(layout->type),
        layout};
}

static range range_of_bias(const lt_problem *p) {
    size_t elements = (size_t)((p->batch - 1) * p->operation.bias_stride + p->m);
    return (range){"bias", p->operation.bias,
                   p->operation.epilogue & CUBLASLT_EPILOGUE_BIAS
                       ? elements * lt_type_size((uint32_t)p->operation.bias_type)
                       : 0,
                   NULL};
}

static void check_is_there(range memory) {
    struct cudaPointerAttributes found;
    if (memory.size <= memory_room(memory.start) ||
        (cudaPointerGetAttributes(&found, memory.start) == cudaSuccess &&
         found.type == cudaMemoryTypeHost))
        return;
    runtime_fault("cuBLASLt's %s takes %zu bytes, and the device has %zu there", memory.name,
                  memory.size, memory_room(memory.start));
}

static library_tensor tensor_of(range memory) {
    const lt_layout *l = memory.layout;
    if (!l || !memory.size)
        return (library_tensor){memory.start, .element_size = memory.size};
    return (library_tensor){memory.start,
                            lt_type_size(l->type),
                            3,
                            {l->batch, (int64_t)l->columns, (int64_t)l->rows},
                            {l->stride, l->leading, 1}};
}

static void check_are_apart(range written, range other) {
    if (library_tensors_overlap(tensor_of(written), tensor_of(other)))
        runtime_fault("cuBLASLt's %s overlaps its %s", written.name, other.name);
}

static void check_memory(const lt_call *call) {
    const lt_problem *p = &call->problem;
    range workspace = {"workspace", call->workspace, call->workspace_size, NULL};
    range d = range_of(call, LT_D);
    range read[2 * LT_MATRICES] = {range_of(call, LT_A), range_of(call, LT_B), range_of(call, LT_C),
                                   range_of_bias(p)};
    for (int i = 0; i < LT_MATRICES; i++)
        if (p->operation.scales[i])
            read[LT_MATRICES + i] = (range){"scale", p->operation.scales[i], sizeof(float), NULL};
    check_is_there(workspace);
    check_is_there(d);
    check_are_apart(workspace, d);
    for (int i = 0; i < 2 * LT_MATRICES; i++) {
        check_is_there(read[i]);
        check_are_apart(workspace, read[i]);
        if (i != LT_C || read[i].start != d.start)
            check_are_apart(d, read[i]);
    }
    if (lt_reads_out_of_bounds(p))
        runtime_fault("this cuBLASLt reads beyond a matrix that a batch shares");
}

static void run_idly(const void *bytes) {
    const lt_call *call = bytes;
    check_memory(call);
    lt_calls.algorithm = call->algorithm.id;
    lt_calls.splits = call->algorithm.splits;
    lt_calls.takes_8_bits = lt_type_size(call->problem.layouts[LT_A].type) == 1;
}

/* All of the workspace is the library's to overwrite, whatever it needs of it. */
static void run(const void *bytes) {
    const lt_call *call = bytes;
    run_idly(call);
    if (call->workspace_size)
        memset(call->workspace, GARBAGE, call->workspace_size);
    lt_compute(call, lt_terms_added(call));
    trace_forget(call->workspace, call->workspace_size);
}

static cublasStatus_t check_arguments(const lt_call *call) {
    const lt_problem *p = &call->problem;
    const lt_layout *c = &p->layouts[LT_C], *d = &p->layouts[LT_D];
    const void *const *at = call->addresses;
    if (!at[LT_A] || !at[LT_B] || !at[LT_D] || (!at[LT_C] && call->beta != 0) ||
        (p->operation.epilogue & CUBLASLT_EPILOGUE_BIAS && !p->operation.bias) ||
        (at[LT_C] == at[LT_D] &&
         (c->type != d->type || c->leading != d->leading || c->stride != d->stride)))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (call->workspace_size < lt_workspace(p, &call->algorithm) ||
        (call->workspace_size && !call->workspace) ||
        (uintptr_t)call->workspace % WORKSPACE_ALIGNMENT)
        return CUBLAS_STATUS_INVALID_VALUE;
    for (int i = 0; i < LT_MATRICES; i++)
        if ((uintptr_t)at[i] % lt_alignment(&call->algorithm, i))
            return CUBLAS_STATUS_NOT_SUPPORTED;
    bool only_0_or_1 =
        (call->alpha == 0 || call->alpha == 1) && (call->beta == 0 || call->beta == 1);
    return (p->operation.scale == CUDA_R_32I && !only_0_or_1) || lt_launch_is_refused(p)
               ? CUBLAS_STATUS_NOT_SUPPORTED
               : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t enqueue(lt_call *call, const void *alpha, const void *beta,
                              const cublasLtMatmulAlgo_t *algorithm, cudaStream_t stream) {
    if (!alpha || !beta)
        return CUBLAS_STATUS_INVALID_VALUE;
    call->alpha = lt_load((uint32_t)call->problem.operation.scale, alpha, 0);
    call->beta = lt_load((uint32_t)call->problem.operation.scale, beta, 0);
    LT_TRY(lt_choose(&call->problem, algorithm, call->workspace_size, &call->algorithm));
    LT_TRY(check_arguments(call));
    emulator_alteration told = library_alteration(EMULATOR_CUBLASLT, call->algorithm.id);
    call->hides_nans = told.conduct == EMULATOR_HIDES_NANS;
    if (told.conduct == EMULATOR_DECLINES)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return told.conduct == EMULATOR_FAILS ||
                   library_enqueue(EMULATOR_CUBLASLT, stream,
                                   told.conduct == EMULATOR_WRITES_NOTHING ? run_idly : run, call,
                                   sizeof *call, told.milliseconds) != cudaSuccess
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    LOCKED();
    lt_call call = {
        .addresses = {A, B, C, D}, .workspace = workspace, .workspace_size = workspaceSizeInBytes};
    cublasStatus_t status =
        lt_read_problem(lightHandle, computeDesc,
                        (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &call.problem);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = enqueue(&call, alpha, beta, algo, stream);
    if (status != CUBLAS_STATUS_SUCCESS) {
        lt_calls.refusals++;
        (void)fprintf(stderr, "emulator: cublasLtMatmul: %s\n", cublasLtGetStatusName(status));
    }
    return status;
}
