/* Matmuls and 1x1 convolutions through cuBLASLt: "cublaslt", or "cublaslt algorithm=<hex>". With
 * "codes=1" before that, it quantizes a float8 result itself.
 *
 * cuBLASLt is column-major, and adds a bias only along the rows of its result. A row-major matrix
 * is its own transpose there, so it is asked for Y^T = W^T X^T. */
#include "targets/cuda/vendor.h"
#include <stdlib.h>

enum { MOST_ALGORITHMS = 16 };

typedef const void *address;

typedef struct {
    nb_vendor_tactic vendor;
    nb_step matmul;
    bool has_algorithm; /* for the sizes that it is tuned for */
    cublasLtMatmulAlgo_t algorithm;
} matmul_tactic;

/* One set of sizes, as cuBLASLt knows it. */
typedef struct {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t w, x, residual, y;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace;
    uint32_t w_alignment, x_alignment;
} call;

static nb_status checked(cublasStatus_t result, const char *function) {
    if (result == CUBLAS_STATUS_SUCCESS)
        return NB_OK;
    bool declines = result == CUBLAS_STATUS_NOT_SUPPORTED ||
                    result == CUBLAS_STATUS_INVALID_VALUE || result == CUBLAS_STATUS_ARCH_MISMATCH;
    return NB_FAIL(declines ? NB_ERROR_UNSUPPORTED : NB_ERROR_DEVICE, "cublasLt%s failed: %s",
                   function, nb_cublaslt.GetStatusName(result));
}
#define LT(function, ...) NB_TRY(checked(nb_cublaslt.function(__VA_ARGS__), #function))
#define SET(kind, target, attribute, type, value)                                                  \
    LT(kind##SetAttribute, target, attribute, &(type){value}, sizeof(type))

static cudaDataType_t data_type(nb_type type) {
    switch (type) {
    case NB_FLOAT16: return CUDA_R_16F;
    case NB_BFLOAT16: return CUDA_R_16BF;
    case NB_FLOAT32: return CUDA_R_32F;
    case NB_INT8: return CUDA_R_8I;
    case NB_INT32: return CUDA_R_32I;
    case NB_UINT8: return CUDA_R_8F_E4M3; /* no other step that comes here has uint8 */
    default: return CUDA_R_64F;
    }
}

static bool is_transposed(const nb_view *view) {
    return view->strides[2] != NB_ONE || (view->shape.d[2] == NB_ONE && view->strides[1] == NB_ONE);
}

static nb_status describe_matrix(const nb_view *view, const nb_sizes *sizes,
                                 cublasLtMatrixLayout_t *layout) {
    nb_dims dims = nb_shape_evaluate(sizes, &view->shape);
    int minor = is_transposed(view) ? 1 : 2, major = 3 - minor;
    if (nb_dims_volume(dims) <= 0 ||
        nb_larger(dims.d[0], nb_larger(dims.d[1], dims.d[2])) > INT32_MAX)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "cuBLASLt does not take a matrix of %s",
                       nb_dims_label(dims).text);
    LT(MatrixLayoutCreate, layout, data_type(view->type), (uint64_t)dims.d[minor],
       (uint64_t)dims.d[major], nb_larger(nb_evaluate(sizes, view->strides[major]), dims.d[minor]));
    if (dims.d[0] == 1)
        return NB_OK;
    SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)dims.d[0]);
    SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
        nb_evaluate(sizes, view->strides[0]));
    return NB_OK;
}

static uint32_t alignment_of(const nb_view *view, const nb_sizes *sizes) {
    int64_t bytes =
        nb_evaluate(sizes, view->offset) * (int64_t)nb_type_size(view->type) | NB_DEVICE_ALIGNMENT;
    return (uint32_t)(bytes & -bytes);
}

static nb_status describe_arithmetic(const nb_step *step, call *made) {
    if (step->x.type == NB_FLOAT64)
        LT(MatmulDescCreate, &made->operation, CUBLAS_COMPUTE_64F, CUDA_R_64F);
    else if (step->x.type == NB_INT8)
        LT(MatmulDescCreate, &made->operation, CUBLAS_COMPUTE_32I, CUDA_R_32I);
    else if (step->x.type == NB_FLOAT32 && step->allows_tf32)
        LT(MatmulDescCreate, &made->operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F);
    else
        LT(MatmulDescCreate, &made->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (nb_step_operand_type(step) == NB_FLOAT8_E4M3FN &&
        nb_fixed_extent(step, step->x.shape.d[2]) <= NB_MAX_QUICK_FLOAT8_DEPTH)
        SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t, 1);
    return NB_OK;
}

static nb_status set_scales(const nb_codings *fused, const call *c, const float *scales) {
    SET(MatmulDesc, c->operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, address,
        scales + NB_FACTORS);
    if (fused->result)
        SET(MatmulDesc, c->operation, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, address,
            scales + NB_RESULT_SCALE + NB_INVERSE_OF_SCALE);
    return NB_OK;
}

/* Not every kernel can scale, and cuBLASLt chooses one by which scales have an address. So they get
 * one now, which nothing reads, and their real one at each launch. */
static nb_status describe_codes(const nb_step *step, const nb_epilogue *fused, const call *c) {
    static _Alignas(NB_DEVICE_ALIGNMENT) const float stand_in[NB_FACTORS + 1] = {0};
    if (fused->codes.result && fused->has_bias) /* by default it would follow the result */
        SET(MatmulDesc, c->operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, int32_t,
            data_type(step->bias.type));
    return set_scales(&fused->codes, c, stand_in);
}

static nb_status describe_call(const matmul_tactic *tactic, const nb_sizes *sizes, call *made) {
    const nb_step *step = &tactic->matmul;
    const nb_epilogue *fused = &tactic->vendor.fused;
    NB_TRY(nb_cuda_cublaslt(nb_cuda_device_of(&tactic->vendor.base), &made->handle));
    NB_TRY(describe_arithmetic(step, made));
    if (fused->codes.operands)
        NB_TRY(describe_codes(step, fused, made));
    uint32_t epilogue = (fused->has_bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                        (fused->clamps ? CUBLASLT_EPILOGUE_RELU : 0) |
                        (fused->activation ? CUBLASLT_EPILOGUE_GELU : 0);
    SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
        epilogue ? epilogue : CUBLASLT_EPILOGUE_DEFAULT);
    SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        is_transposed(&step->w) ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        is_transposed(&step->x) ? CUBLAS_OP_T : CUBLAS_OP_N);
    made->w_alignment = alignment_of(&step->w, sizes);
    made->x_alignment = alignment_of(&step->x, sizes);
    NB_TRY(describe_matrix(&step->w, sizes, &made->w));
    NB_TRY(describe_matrix(&step->x, sizes, &made->x));
    nb_view y = step->result;
    y.type = tactic->vendor.sums.type;
    y.strides[1] =
        y.shape.d[2] == NB_ONE ? NB_ZERO : y.strides[1]; /* one column is still row-major */
    NB_TRY(describe_matrix(&y, sizes, &made->y));
    /* Beside a float8 result, the residual's type, which has to be a wider one, is the bias's. */
    if (fused->codes.result)
        y.type = fused->has_bias ? step->bias.type : NB_BFLOAT16;
    return describe_matrix(&y, sizes, &made->residual);
}

static void release_call(call *made) {
    if (made->operation)
        nb_cublaslt.MatmulDescDestroy(made->operation);
    cublasLtMatrixLayout_t layouts[] = {made->w, made->x, made->residual, made->y};
    for (size_t i = 0; i < NB_COUNT(layouts); i++)
        if (layouts[i])
            nb_cublaslt.MatrixLayoutDestroy(layouts[i]);
}

static nb_status ask_with(cublasLtMatmulPreference_t preference, const call *c, size_t workspace,
                          int most, cublasLtMatmulHeuristicResult_t *found, int *count) {
    SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        workspace);
    /* The other schemes add partial sums in the result's narrow type. */
    SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
        c->w_alignment);
    SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
        c->x_alignment);
    SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
        NB_DEVICE_ALIGNMENT);
    SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
        NB_DEVICE_ALIGNMENT);
    LT(MatmulAlgoGetHeuristic, c->handle, c->operation, c->w, c->x, c->residual, c->y, preference,
       most, found, count);
    return *count ? NB_OK : NB_FAIL(NB_ERROR_UNSUPPORTED, "cuBLASLt has no algorithm");
}

static nb_status ask_heuristics(const matmul_tactic *tactic, const call *c, int most,
                                cublasLtMatmulHeuristicResult_t *found, int *count) {
    cublasLtMatmulPreference_t preference;
    LT(MatmulPreferenceCreate, &preference);
    nb_status status =
        ask_with(preference, c, nb_vendor_spare_workspace(&tactic->vendor), most, found, count);
    nb_cublaslt.MatmulPreferenceDestroy(preference);
    return status;
}

static nb_status choose_algorithm(const matmul_tactic *tactic, const nb_sizes *sizes, call *c) {
    cublasLtMatmulHeuristicResult_t found = {.algo = tactic->algorithm};
    int count;
    if (tactic->has_algorithm && nb_sizes_equal(sizes, tactic->vendor.base.problem.opt)) {
        LT(MatmulAlgoCheck, c->handle, c->operation, c->w, c->x, c->residual, c->y,
           &tactic->algorithm, &found);
        found.algo = tactic->algorithm;
    } else {
        NB_TRY(ask_heuristics(tactic, c, 1, &found, &count));
    }
    c->algorithm = found.algo;
    c->workspace = found.workspaceSize;
    return NB_OK;
}

static void unbind(const nb_tactic *tactic, void *binding) {
    (void)tactic;
    release_call(binding);
    nb_free(binding);
}

static nb_status bind(const nb_tactic *base, const nb_sizes *sizes, void **binding) {
    const matmul_tactic *tactic = (const matmul_tactic *)base;
    call *made = NB_NEW(call, 1);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = describe_call(tactic, sizes, made);
    if (status == NB_OK)
        status = choose_algorithm(tactic, sizes, made);
    if (status == NB_OK)
        *binding = made;
    else
        unbind(base, made);
    return status;
}

/* 0 or 1, in the type that cuBLASLt scales by. */
static const void *number(const nb_step *step, int64_t value) {
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    static const int32_t integers[] = {0, 1};
    return step->x.type == NB_FLOAT64 ? (const void *)&doubles[value]
           : step->x.type == NB_INT8  ? (const void *)&integers[value]
                                      : &singles[value];
}

static nb_status set_addresses(const nb_vendor_tactic *tactic, const nb_launch *now) {
    const nb_step *step = tactic->base.problem.step;
    const call *c = now->binding;
    if (tactic->fused.has_bias)
        SET(MatmulDesc, c->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, address,
            nb_vendor_address(tactic, &step->bias, now));
    return tactic->fused.codes.operands
               ? set_scales(&tactic->fused.codes, c, nb_vendor_address(tactic, &step->scales, now))
               : NB_OK;
}

static nb_status launch(const nb_tactic *base, const nb_launch *now) {
    const nb_vendor_tactic *tactic = (const nb_vendor_tactic *)base;
    const nb_step *step = base->problem.step;
    const call *c = now->binding;
    int64_t adds = tactic->fused.has_residual;
    void *y = nb_vendor_address(tactic, &tactic->sums, now);
    const void *residual = adds ? nb_vendor_address(tactic, &step->residual, now)
                           : tactic->fused.codes.result ? NULL
                                                        : y;
    NB_TRY(set_addresses(tactic, now));
    LT(Matmul, c->handle, c->operation, number(step, 1), nb_vendor_address(tactic, &step->w, now),
       c->w, nb_vendor_address(tactic, &step->x, now), c->x, number(step, adds), residual,
       c->residual, y, c->y, &c->algorithm,
       c->workspace ? (char *)now->workspace + tactic->sums_size : NULL, c->workspace, now->stream);
    return nb_kernel_launch(nb_cuda_device_of(base), &tactic->finish, now);
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    return nb_kernel_save(&((const nb_vendor_tactic *)tactic)->finish, cache);
}

static void destroy(nb_tactic *tactic) {
    nb_kernel_call_release(&((nb_vendor_tactic *)tactic)->finish);
    nb_free(tactic);
}

/* The type that cuBLASLt writes, unless it quantizes. Of codes, it can scale only float8 ones, and
 * only by one factor; with no factor, their sums would overflow 16 bits. */
static nb_type type_of_sums(const nb_step *step) {
    const nb_epilogue *all = &step->is.epilogue;
    if (!all->codes.operands)
        return step->result.type == NB_FLOAT32 ? NB_FLOAT32 : step->x.type;
    if (all->codes.operands == NB_INT8)
        return NB_INT32;
    if (!all->codes.has_one_factor)
        return NB_FLOAT32;
    return !all->codes.result ? step->result.type : all->has_bias ? step->bias.type : NB_FLOAT32;
}

static nb_epilogue what_it_fuses(const nb_step *step, nb_type sums) {
    const nb_epilogue plain = nb_vendor_plain_epilogue(step), *all = &plain;
    const nb_codings *codes = &step->is.epilogue.codes;
    nb_epilogue fused = {0};
    if (codes->operands == NB_FLOAT8_E4M3FN && codes->has_one_factor)
        fused.codes.operands = codes->operands;
    if (fused.codes.operands ? !nb_type_is_half(sums) || (all->has_bias && step->bias.type != sums)
                             : sums != step->x.type)
        return fused;
    fused.has_bias = all->has_bias;
    fused.has_residual = all->has_residual && step->residual.type == sums;
    if (fused.has_residual != all->has_residual)
        return fused;
    /* Its GELU is the tanh form, which differs from the exact one by less than 16 bits resolve. */
    if (all->activation == NB_GELU_TANH || (all->activation == NB_GELU && nb_type_is_half(sums)))
        fused.activation = all->activation;
    fused.clamps = nb_epilogue_is_relu(all);
    return fused;
}

/* Whether all that is left of the epilogue is to quantize a matmul of float8 to float8. */
static bool can_quantize(const nb_step *step, const nb_epilogue *fused) {
    const nb_epilogue *all = &step->is.epilogue;
    return fused->codes.operands && all->codes.result == NB_FLOAT8_E4M3FN && !all->codes.sums &&
           !all->has_residual && fused->has_bias == all->has_bias &&
           fused->activation == all->activation && fused->clamps == all->clamps;
}

static bool parse_algorithm(const char *spec, matmul_tactic *tactic) {
    const char *digits = strstr(spec, " algorithm=");
    tactic->has_algorithm = digits != NULL;
    for (size_t i = 0; digits && i < NB_COUNT(tactic->algorithm.data); i++) {
        char *end;
        digits = strpbrk(digits, "=,");
        tactic->algorithm.data[i] = digits ? strtoull(digits + 1, &end, 16) : 0;
        digits = digits ? end : NULL;
    }
    return digits || !tactic->has_algorithm;
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {bind, unbind, launch, save, destroy};
    const nb_step *step = problem->step;
    matmul_tactic *made = nb_tactic_create(sizeof *made, &methods, &device->base, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->vendor.base.reach = NB_REACH_SOME;
    nb_type sums = type_of_sums(step);
    nb_epilogue fused = what_it_fuses(step, sums);
    bool applies = device->has_cublaslt &&
                   (nb_type_is_float(step->x.type) || step->is.epilogue.codes.operands) &&
                   nb_step_as_matmul(step, &made->matmul) && parse_algorithm(spec, made);
    if (nb_spec_number(spec, "codes", 0)) {
        applies = applies && can_quantize(step, &fused);
        fused.codes.result = NB_FLOAT8_E4M3FN;
        sums = step->result.type;
    }
    nb_status status =
        applies ? nb_vendor_tactic_init(&made->vendor, sums, &fused) : NB_DECLINE(spec);
    if (status == NB_OK)
        *tactic = &made->vendor.base;
    else
        destroy(&made->vendor.base);
    return status;
}

static nb_status ready(nb_tactic *base, const nb_cache *cache) {
    (void)cache;
    const nb_vendor_tactic *tactic = (const nb_vendor_tactic *)base;
    void *binding;
    NB_TRY(bind(base, base->problem.opt, &binding));
    size_t needed = ((const call *)binding)->workspace,
           spare =
               nb_step_is_fixed(base->problem.step) && ((const matmul_tactic *)base)->has_algorithm
                   ? 0
                   : nb_vendor_spare_workspace(tactic);
    base->workspace += needed > spare ? needed : spare;
    unbind(base, binding);
    return NB_OK;
}

static nb_status propose_algorithms(const matmul_tactic *tactic, int most, nb_specs *specs) {
    cublasLtMatmulHeuristicResult_t found[MOST_ALGORITHMS];
    int count = 0;
    call c = {0};
    nb_status status = describe_call(tactic, tactic->vendor.base.problem.opt, &c);
    if (status == NB_OK)
        status = ask_heuristics(tactic, &c, most, found, &count);
    release_call(&c);
    for (int i = 0; status == NB_OK && i < count; i++) {
        nb_label spec = tactic->vendor.base.spec;
        nb_label_append(&spec, " algorithm");
        for (size_t k = 0; k < NB_COUNT(found[i].algo.data); k++)
            nb_label_append(&spec, "%c%llx", k ? ',' : '=',
                            (unsigned long long)found[i].algo.data[k]);
        status = nb_specs_add(specs, "%s", spec.text);
    }
    return status;
}

static nb_status propose_form(nb_cuda_device *device, const nb_problem *problem, const char *form,
                              nb_specs *specs) {
    nb_tactic *tactic;
    nb_status status = make(device, problem, form, &tactic);
    if (status == NB_OK) {
        status =
            problem->level
                ? propose_algorithms((matmul_tactic *)tactic,
                                     (int)nb_smaller(MOST_ALGORITHMS, 1 << problem->level), specs)
                : nb_specs_add(specs, "%s", form);
        destroy(tactic);
    }
    return status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

/* For codes it is taken only once the tuner has checked it. */
static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    if (problem->step->is.epilogue.codes.operands && problem->level == 0)
        return NB_OK;
    NB_TRY(propose_form(device, problem, "cublaslt codes=1", specs));
    return propose_form(device, problem, "cublaslt", specs);
}

const nb_cuda_family nb_cublaslt_family = {"cublaslt", propose, make, ready};
