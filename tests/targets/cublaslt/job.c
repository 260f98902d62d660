#include "job.h"
#include "base/small_types.h"
#include "base/types.h"
#include <math.h>

typedef const void *address;

static cudaDataType_t data_type(nb_type type) {
    switch (type) {
    case NB_FLOAT16: return CUDA_R_16F;
    case NB_BFLOAT16: return CUDA_R_16BF;
    case NB_FLOAT64: return CUDA_R_64F;
    case NB_INT8: return CUDA_R_8I;
    case NB_INT32: return CUDA_R_32I;
    case NB_FLOAT8_E4M3FN: return CUDA_R_8F_E4M3;
    default: return CUDA_R_32F;
    }
}

static void store(nb_type type, void *data, int64_t index, double value) {
    if (nb_type_is_compact(type))
        ((uint8_t *)data)[index] = (uint8_t)nb_compact_encode(nb_compact_format_of(type), value);
    else
        nb_scalar_store(type, data, (size_t)index, nb_scalar_of(type, value));
}

static double load(nb_type type, const void *data, int64_t index) {
    return nb_type_is_compact(type)
               ? nb_compact_decode(nb_compact_format_of(type), ((const uint8_t *)data)[index])
               : nb_scalar_to_double(type, nb_scalar_load(type, data, (size_t)index));
}

static buffer random_buffer(nb_type type, int64_t count, double **values) {
    static uint64_t state = 1;
    size_t size = (size_t)count * nb_type_size(nb_storage_type(type));
    void *bytes = test_memory(size);
    *values = test_memory((size_t)count * sizeof **values);
    for (int64_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        double value = (double)(state >> 11) * 0x1p-52 - 1;
        store(type, bytes, i, type == NB_INT8 || type == NB_INT32 ? round(127 * value) : value);
        (*values)[i] = load(type, bytes, i);
    }
    return buffer_create(true, bytes, size);
}

static wish with_defaults(wish is) {
    for (int i = 0; i < MATRICES; i++)
        is.types[i] = is.types[i] ? is.types[i] : i ? is.types[i - 1] : NB_FLOAT16;
    is.m = is.m ? is.m : 32;
    is.n = is.n ? is.n : 5;
    is.k = is.k ? is.k : 48;
    is.batch += !is.batch;
    is.alpha = is.alpha != 0 ? is.alpha : 1;
    if (!is.compute)
        is.compute = is.types[A] == NB_FLOAT64 ? CUBLAS_COMPUTE_64F
                     : is.types[A] == NB_INT8  ? CUBLAS_COMPUTE_32I
                                               : CUBLAS_COMPUTE_32F;
    return is;
}

static nb_type scale_type(const wish *is) {
    return is->compute == CUBLAS_COMPUTE_64F   ? NB_FLOAT64
           : is->compute == CUBLAS_COMPUTE_32I ? NB_INT32
                                               : NB_FLOAT32;
}

static void add_matrix(job *j, int which, int64_t rows, int64_t columns) {
    const wish *is = &j->is;
    bool is_transposed = which <= B && is->transposes[which];
    int64_t inner = is_transposed ? columns : rows, outer = is_transposed ? rows : columns;
    j->leading[which] = inner + is->padding;
    j->strides[which] = which == A && is->shares_a ? 0 : j->leading[which] * outer;
    j->memory[which] = random_buffer(
        is->types[which], j->strides[which] * (is->batch - 1) + j->leading[which] * outer,
        &j->values[which]);
    assert_status(cublasLtMatrixLayoutCreate(&j->layouts[which], data_type(is->types[which]),
                                             (uint64_t)inner, (uint64_t)outer, j->leading[which]),
                  SUCCESS);
    SET(MatrixLayout, j->layouts[which], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
        (int32_t)is->batch);
    SET(MatrixLayout, j->layouts[which], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
        j->strides[which]);
    if (is->scales[which] != 0)
        SET(MatmulDesc, j->operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER + which, address,
            buffer_create(true, &is->scales[which], sizeof(float)).address);
    if (is_transposed)
        SET(MatmulDesc, j->operation, CUBLASLT_MATMUL_DESC_TRANSA + which, int32_t, CUBLAS_OP_T);
}

static void release_job(void *object) {
    job *j = object;
    cudaStreamSynchronize(j->stream);
    cudaStreamDestroy(j->stream);
    for (int i = 0; i < MATRICES; i++)
        cublasLtMatrixLayoutDestroy(j->layouts[i]);
    cublasLtMatmulPreferenceDestroy(j->preference);
    cublasLtMatmulDescDestroy(j->operation);
    cublasLtDestroy(j->handle);
}

static void release_memory(void *memory) {
    cudaFree(memory);
}

job *job_create(wish is) {
    job *j = test_memory(sizeof *j);
    j->is = is = with_defaults(is);
    assert_cuda(cudaStreamCreate(&j->stream));
    assert_status(cublasLtCreate(&j->handle), SUCCESS);
    assert_status(cublasLtMatmulDescCreate(&j->operation, is.compute, data_type(scale_type(&is))),
                  SUCCESS);
    assert_status(cublasLtMatmulPreferenceCreate(&j->preference), SUCCESS);
    SET(MatmulPreference, j->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        1 << 30);
    add_matrix(j, A, is.m, is.k);
    add_matrix(j, B, is.k, is.n);
    add_matrix(j, C, is.m, is.n);
    add_matrix(j, D, is.m, is.n);
    SET(MatmulDesc, j->operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t, (int8_t)is.is_fast);
    if (is.epilogue)
        SET(MatmulDesc, j->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, is.epilogue);
    if (is.bias_type)
        SET(MatmulDesc, j->operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, int32_t,
            data_type(is.bias_type));
    if (is.epilogue & CUBLASLT_EPILOGUE_BIAS)
        SET(MatmulDesc, j->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, address,
            random_buffer(is.bias_type ? is.bias_type : is.types[D], is.m, &j->bias).address);
    test_defer(release_job, j);
    assert_cuda(cudaDeviceSynchronize());
    return j;
}

cublasStatus_t job_ask(job *j) {
    return cublasLtMatmulAlgoGetHeuristic(j->handle, j->operation, j->layouts[A], j->layouts[B],
                                          j->layouts[C], j->layouts[D], j->preference,
                                          COUNT_OF(j->found), j->found, &j->count);
}

int32_t job_config(const job *j, int index, cublasLtMatmulAlgoConfigAttributes_t attribute) {
    int32_t value = -1;
    assert_status(cublasLtMatmulAlgoConfigGetAttribute(&j->found[index].algo, attribute, &value,
                                                       sizeof value, NULL),
                  SUCCESS);
    return value;
}

job *job_choose(job *j, int id) {
    assert_status(job_ask(j), SUCCESS);
    int index = 0;
    while (index < j->count && job_config(j, index, CUBLASLT_ALGO_CONFIG_ID) != id)
        index++;
    require(index < j->count);
    j->found[0] = j->found[index];
    j->workspace_size = j->found[0].workspaceSize;
    assert_cuda(cudaMalloc((void **)&j->workspace, j->workspace_size));
    test_defer(release_memory, j->workspace);
    return j;
}

cublasStatus_t job_launch(const job *j) {
    double alpha = 0, beta = 0; /* room for any scale type */
    store(scale_type(&j->is), &alpha, 0, j->is.alpha);
    store(scale_type(&j->is), &beta, 0, j->is.beta);
    return cublasLtMatmul(j->handle, j->operation, &alpha, j->memory[A].address, j->layouts[A],
                          j->memory[B].address, j->layouts[B], &beta, j->memory[C].address,
                          j->layouts[C], j->memory[D].address, j->layouts[D], &j->found[0].algo,
                          j->workspace, j->workspace_size, j->stream);
}

static int64_t place(const job *j, int which, int64_t item, int64_t row, int64_t column) {
    bool is_transposed = which <= B && j->is.transposes[which];
    return item * j->strides[which] +
           (is_transposed ? column + row * j->leading[which] : row + column * j->leading[which]);
}

static double scale_of(const job *j, int which) {
    return j->is.scales[which] != 0 ? j->is.scales[which] : 1;
}

static double expected(const job *j, int64_t item, int64_t row, int64_t column) {
    double y = 0, rounded = 0;
    for (int64_t k = 0; k < j->is.k; k++)
        y += j->values[A][place(j, A, item, row, k)] * j->values[B][place(j, B, item, k, column)];
    y = j->is.alpha * scale_of(j, A) * scale_of(j, B) * y +
        j->is.beta * j->values[C][place(j, C, item, row, column)] + (j->bias ? j->bias[row] : 0);
    if (j->is.epilogue & CUBLASLT_EPILOGUE_RELU)
        y = fmax(y, 0);
    if (j->is.epilogue & CUBLASLT_EPILOGUE_GELU)
        y /= 1 + exp(-2 * sqrt(2 / M_PI) * (y + 0.044715 * pow(y, 3)));
    store(j->is.types[D], &rounded, 0, y * scale_of(j, D));
    return load(j->is.types[D], &rounded, 0);
}

double job_error(const job *j) {
    assert_cuda(cudaStreamSynchronize(j->stream));
    const void *result = buffer_read(j->memory[D]);
    double error = 0, largest = 0;
    for (int64_t item = 0; item < j->is.batch; item++)
        for (int64_t column = 0; column < j->is.n; column++)
            for (int64_t row = 0; row < j->leading[D]; row++) {
                int64_t at = place(j, D, item, row, column);
                double wanted = row < j->is.m ? expected(j, item, row, column) : j->values[D][at];
                double distance = fabs(load(j->is.types[D], result, at) - wanted);
                error = isnan(distance) ? INFINITY : fmax(error, distance);
                largest = fmax(largest, fabs(wanted));
            }
    return error / largest;
}
