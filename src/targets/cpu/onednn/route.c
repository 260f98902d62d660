/* Making a oneDNN tactic: the route by which a step reaches a quick kernel. */
#include "targets/cpu/onednn/tactic.h"

/* While a matrix is packed it is in memory twice, so one of over 2 GiB as float32 is read where it
 * lies. */
static bool is_too_large_to_pack(const nb_step *step) {
    enum { MOST_ELEMENTS = 1 << 29 };
    return step->kind == NB_STEP_MATMUL &&
           nb_shape_fixed_volume(step->pool, &step->w.shape) > MOST_ELEMENTS;
}

static bool has_fixed_weights(const nb_step *step) {
    bool fixed = step->operands[step->w.slot].constant && !is_too_large_to_pack(step);
    for (int axis = 0; axis < step->w.shape.rank; axis++)
        fixed = fixed && nb_expr_is_number(step->pool, step->w.shape.d[axis]) &&
                nb_expr_is_number(step->pool, step->w.strides[axis]);
    return fixed && nb_expr_is_number(step->pool, step->w.offset);
}

static void leave_route(nb_onednn_tactic *self) {
    for (int i = 0; i < NB_BRIDGE_COUNT; i++) {
        nb_interpreter_destroy(self->bridges[i].interpreter);
        nb_region_release(&self->bridges[i].region);
    }
    nb_packing_release(self->packing);
    nb_onednn_method_destroy(self->typical);
    *self = (nb_onednn_tactic){.base = self->base, .onednn = self->onednn};
}

static nb_status select_typical(const nb_onednn_tactic *self, const nb_sizes *sizes,
                                nb_onednn_method **method) {
    nb_onednn_call call;
    NB_TRY(nb_onednn_call_of(self, sizes, &call));
    return nb_onednn_select_quick(self, &call, self->packs, NULL, method);
}

static bool calls_matmul(const nb_onednn_tactic *self) {
    return self->core.kind == NB_STEP_MATMUL && !self->route.as_convolution;
}

/* The BLAS routine does all but a sum in a slow loop of its own. A matmul's kernel is slowed by a
 * function all along K, and by far more than a pass of the interpreter takes. */
static bool stays_quick(const nb_onednn_tactic *self, nb_onednn_post_kind kind) {
    if (nb_onednn_is_named(self->typical, "gemm:"))
        return kind == NB_POST_SUM;
    return !calls_matmul(self) || kind == NB_POST_SUM || nb_post_op_has_operand(kind);
}

/* Of the `found` post-ops, takes the most that leave the kernel as it is. A sum needs a copy, which
 * pays only if it saves a pass. */
static nb_status add_post_ops(nb_onednn_tactic *self, int found, int direct,
                              const nb_sizes *sizes) {
    nb_post_ops *ops = &self->post_ops;
    while (NB_TRUSTS_POST_OPS && ops->count < found &&
           stays_quick(self, ops->items[ops->count].kind))
        ops->count++;
    bool sums = ops->count && ops->items[0].kind == NB_POST_SUM;
    for (; ops->count > 0 && !(sums && nb_needs_finishing(self, direct, ops->count));
         ops->count--) {
        nb_onednn_method *method = NULL;
        nb_status status = select_typical(self, sizes, &method);
        if (status != NB_ERROR_UNSUPPORTED)
            NB_TRY(status);
        if (method && nb_onednn_is_same_kernel(method, self->typical)) {
            nb_onednn_method_destroy(self->typical);
            self->typical = method;
            return NB_OK;
        }
        nb_onednn_method_destroy(method);
    }
    ops->count = 0;
    return NB_OK;
}

/* As where a 1x1 convolution widens an image: the factors are far less to read than the result. */
static bool gains_by_screening(const nb_onednn_tactic *self, const nb_sizes *sizes) {
    return NB_TRUSTS_POST_OPS && self->clamps && self->post_ops.count == 0 &&
           !self->core.attributes.transposed && stays_quick(self, NB_POST_CLIP) &&
           nb_onednn_volume(&self->core.x, sizes) + nb_onednn_volume(&self->core.w, sizes) <=
               nb_onednn_volume(&self->result, sizes) / 2;
}

/* Finds the kernel, and shares the epilogue out between it and the interpreter. */
static nb_status choose_kernel(nb_onednn_tactic *self, const nb_sizes *sizes) {
    const nb_step *step = self->base.problem.step;
    nb_route way = self->route;
    int direct = nb_find_direct_store(step, way.pitches, &self->result);
    if (direct < 0)
        self->result = nb_bridge_buffer(self, step->shape, nb_step_library_order(step));
    /* A deconvolution's post-ops are reference loops, whatever its kernel is called. */
    if (!way.finishes && !step->attributes.transposed)
        NB_TRY(nb_find_post_ops(self->onednn, step, !way.pitches, &self->post_ops));
    int found = self->post_ops.count;
    self->post_ops.count = 0;
    NB_TRY(select_typical(self, sizes, &self->typical));
    if (way.shuns_blas && nb_onednn_is_named(self->typical, "gemm:"))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN has no kernel for packed weights");
    NB_TRY(add_post_ops(self, found, direct, sizes));
    NB_TRY(nb_bridge_epilogue(self, direct));
    self->screens = gains_by_screening(self, sizes);
    return NB_OK;
}

static nb_status take_route(nb_onednn_tactic *self, nb_route way, const nb_sizes *sizes) {
    const nb_step *step = self->base.problem.step;
    bool fixed = has_fixed_weights(step);
    self->route = way;
    self->core = *step;
    self->packs = fixed || !calls_matmul(self);
    NB_TRY(nb_bridge_factors(self));
    NB_TRY(choose_kernel(self, sizes));
    /* The BLAS routine takes any strides, and gains nothing by a copy. */
    if (calls_matmul(self) && nb_onednn_is_named(self->typical, "gemm:") &&
        !self->bridges[NB_COPY_W].interpreter)
        self->packs = false;
    nb_onednn_tensor source = nb_onednn_tensor_of(&step->w, sizes);
    if (fixed && self->packs)
        NB_TRY(
            nb_packing_acquire(self->onednn, step->w.type, &source, self->typical, &self->packing));
    return NB_OK;
}

static bool suits(const nb_step *step, nb_route way) {
    nb_view view;
    if (step->kind == NB_STEP_CONV)
        return !way.as_convolution && !way.pitches && !(way.pads && step->attributes.transposed);
    if (way.pitches && (nb_find_direct_store(step, false, &view) >= 0 ||
                        nb_find_direct_store(step, true, &view) < 0))
        return false;
    return !way.pads && (!way.shuns_blas || has_fixed_weights(step));
}

static nb_status try_route(nb_onednn_tactic *self, nb_route way, const nb_sizes *sizes) {
    leave_route(self);
    NB_TRY(take_route(self, way, sizes));
    return nb_onednn_make_room(self, sizes);
}

/* oneDNN 2's direct kernel for AVX2 is far slower on channels-last images than its 1x1 kernel, by
 * more than the copy costs where many maps read it. */
static bool gains_by_unfolding(const nb_onednn_tactic *self) {
    enum { LEAST_MAPS = 128, LEAST_CHANNELS = 8, MOST_ELEMENTS = 16 << 20 };
    const nb_step *step = self->base.problem.step;
    if (step->kind != NB_STEP_CONV || step->attributes.transposed || step->attributes.groups > 1 ||
        !has_fixed_weights(step) || strcmp(nb_onednn_method_name(self->typical), "jit:avx2") != 0)
        return false;
    double elements = 1;
    for (int axis = 0; axis < step->w.shape.rank; axis++) {
        elements *= axis == 0 ? 1 : (double)nb_expr_high(step->pool, step->w.shape.d[axis]);
        elements *= axis == 1 ? 1 : (double)nb_expr_high(step->pool, step->shape.d[axis]);
    }
    return nb_expr_low(step->pool, step->w.shape.d[0]) >= LEAST_MAPS &&
           nb_expr_low(step->pool, step->w.shape.d[1]) >= LEAST_CHANNELS &&
           elements <= MOST_ELEMENTS &&
           2 * elements * sizeof(float) <= (double)self->base.problem.workspace_limit;
}

static nb_status find_route(nb_onednn_tactic *self, const nb_sizes *sizes) {
    /* The BLAS routine packs the weights in every call. Where a matmul has no other kernel, a 1x1
     * convolution has. */
    static const nb_route routes[] = {{.shuns_blas = true, .pitches = true},
                                      {.shuns_blas = true},
                                      {.shuns_blas = true, .as_convolution = true},
                                      {.shuns_blas = true, .pads = true},
                                      {.pitches = true},
                                      {0},
                                      {.pads = true},
                                      {.finishes = true},
                                      {.finishes = true, .copies = true}};
    nb_status status = NB_ERROR_UNSUPPORTED;
    for (size_t i = 0; status == NB_ERROR_UNSUPPORTED && i < NB_COUNT(routes); i++) {
        if (suits(self->base.problem.step, routes[i]))
            status = try_route(self, routes[i], sizes);
    }
    if (status != NB_OK || !gains_by_unfolding(self))
        return status;
    nb_route direct = self->route;
    status = try_route(self, (nb_route){.unfolds = true, .shuns_blas = true}, sizes);
    return status == NB_ERROR_UNSUPPORTED ? try_route(self, direct, sizes) : status;
}

static nb_status prepare(nb_onednn_tactic *self) {
    const nb_problem *problem = &self->base.problem;
    nb_status status = find_route(self, problem->opt);
    if (nb_sizes_equal(problem->opt, problem->largest) ||
        (status != NB_OK && status != NB_ERROR_UNSUPPORTED))
        return status;
    bool has_route = status == NB_OK;
    status = has_route ? nb_onednn_make_room(self, problem->largest)
                       : find_route(self, problem->largest);
    return has_route && status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

void nb_onednn_destroy_tactic(nb_tactic *tactic) {
    leave_route((nb_onednn_tactic *)tactic);
    nb_free(tactic);
}

nb_status nb_onednn_make_tactic(nb_cpu_device *device, const nb_problem *problem,
                                nb_tactic **tactic) {
    const nb_step *step = problem->step;
    if (!nb_step_is_product(step) || nb_step_is_quantized(step) || nb_step_has_codes(step) ||
        nb_compute_type(step->x.type) != NB_FLOAT32)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN does not do %s", nb_step_label(step).text);
    NB_TRY(nb_onednn_open(device));
    nb_onednn_tactic *made =
        nb_tactic_create(sizeof *made, &nb_onednn_methods, &device->base, problem, NB_ONEDNN);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->base.reach = NB_REACH_SOME;
    made->onednn = device->onednn;
    nb_status status = prepare(made);
    if (status != NB_OK) {
        nb_onednn_destroy_tactic(&made->base);
        return status;
    }
    nb_label_append(&made->base.spec, " %s%s", nb_onednn_method_name(made->typical),
                    made->route.unfolds ? " unfolded"
                    : made->route.pads  ? " padded"
                                        : "");
    *tactic = &made->base;
    return NB_OK;
}
