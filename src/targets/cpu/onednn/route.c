/* Making a oneDNN tactic: the route by which a step reaches a quick kernel. */
#include "targets/cpu/onednn/tactic.h"

/* ---- Bridges ---- */

static nb_view buffer_of(nb_onednn_tactic *self, int index, nb_shape shape, nb_order order) {
    self->bridges[index].elements = nb_shape_volume(self->core.pool, &shape);
    return nb_dense_view(self->core.pool, NB_BRIDGE_SLOT + index, NB_FLOAT32, shape, order);
}

static nb_status ready_bridge(nb_onednn_tactic *self, int index) {
    return nb_interpreter_create(&self->bridges[index].region, self->onednn->engine.threads,
                                 &self->bridges[index].interpreter);
}

static nb_status bridge_copy(nb_onednn_tactic *self, int index, const nb_view *from,
                             const nb_view *to) {
    NB_TRY(nb_copying_region(self->core.pool, from, to, &self->bridges[index].region));
    return ready_bridge(self, index);
}

/* The copy keeps the operand's contiguous axis. */
static nb_status bridge_operand(nb_onednn_tactic *self, int index, nb_view *operand) {
    if (operand->type == NB_FLOAT32 && !self->route.copies)
        return NB_OK;
    nb_view from = *operand;
    bool is_matmul = self->core.kind == NB_STEP_MATMUL;
    if (is_matmul && index == NB_COPY_W && from.strides[0] == NB_ZERO)
        from.shape.d[0] = NB_ONE;
    bool is_linear = from.strides[1] != NB_ONE || (is_matmul && from.strides[2] == NB_ONE);
    if (!is_matmul && index == NB_COPY_X)
        is_linear = false;
    *operand = buffer_of(
        self, index, from.shape,
        nb_layout_order(is_linear ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST, from.shape.rank));
    return bridge_copy(self, index, &from, operand);
}

static nb_status bridge_windows(nb_onednn_tactic *self) {
    const nb_step *step = self->base.problem.step;
    nb_step *core = &self->core;
    nb_order order = nb_step_library_order(step);
    nb_view weights = buffer_of(self, NB_COPY_W, step->w.shape, order);
    nb_shape rows = step->result.shape, matrix = step->w.shape;
    rows.d[1] = matrix.d[1] = weights.strides[0];
    for (int axis = 2; axis < matrix.rank; axis++) {
        matrix.d[axis] = NB_ONE;
        core->attributes.stride[axis - 2] = 1;
        core->attributes.padding[axis - 2] = NB_ZERO;
    }
    core->w = buffer_of(self, NB_COPY_W, matrix, order);
    core->x = buffer_of(self, NB_COPY_X, rows, order);
    NB_TRY(bridge_copy(self, NB_COPY_W, &step->w, &weights));
    NB_TRY(nb_unfolding_region(step, &core->x, &self->bridges[NB_COPY_X].region));
    return ready_bridge(self, NB_COPY_X);
}

static nb_status bridge_padding(nb_onednn_tactic *self) {
    const nb_step *step = self->base.problem.step;
    nb_shape shape = step->x.shape;
    for (int axis = 2; axis < shape.rank; axis++) {
        nb_expr_pool *pool = step->pool;
        nb_expr last = nb_expr_times(pool, nb_expr_plus(pool, step->result.shape.d[axis], -1),
                                     step->attributes.stride[axis - 2]);
        nb_expr reach = nb_expr_times(pool, nb_expr_plus(pool, step->w.shape.d[axis], -1),
                                      step->attributes.dilation[axis - 2]);
        shape.d[axis] = nb_expr_plus(pool, nb_expr_add(pool, last, reach), 1);
        self->core.attributes.padding[axis - 2] = NB_ZERO;
    }
    self->core.x = buffer_of(self, NB_COPY_X, shape, nb_step_library_order(step));
    NB_TRY(nb_padding_region(step, &self->core.x, &self->bridges[NB_COPY_X].region));
    return ready_bridge(self, NB_COPY_X);
}

static nb_status bridge_operands(nb_onednn_tactic *self) {
    if (self->route.unfolds)
        return bridge_windows(self);
    NB_TRY(self->route.pads ? bridge_padding(self)
                            : bridge_operand(self, NB_COPY_X, &self->core.x));
    return bridge_operand(self, NB_COPY_W, &self->core.w);
}

/* oneDNN adds the bias, so that the bridge can run along the whole tensor rather than along each
 * row of channels. It gets no activation: its ReLU and its clip turn a NaN into a number. */
static nb_status bridge_result(nb_onednn_tactic *self) {
    const nb_step *step = self->base.problem.step;
    nb_step *core = &self->core;
    nb_order order = nb_step_library_order(step);
    bool in_place =
        step->result.type == NB_FLOAT32 && nb_view_is_dense(step->pool, &step->result, order);
    /* A deconvolution's post-ops are reference loops, whatever its kernel is called. */
    bool fuses = !self->route.finishes && !step->attributes.transposed;
    nb_epilogue rest = step->attributes.epilogue;
    if (fuses && rest.has_bias && step->bias.type != NB_FLOAT32) {
        core->bias = buffer_of(self, NB_COPY_BIAS, step->bias.shape, (nb_order){{0}});
        NB_TRY(bridge_copy(self, NB_COPY_BIAS, &step->bias, &core->bias));
    }
    bool adds = in_place && fuses && rest.has_residual;
    if (adds)
        NB_TRY(bridge_copy(self, NB_COPY_RESIDUAL, &step->residual, &step->result));
    core->attributes.epilogue =
        (nb_epilogue){.has_bias = fuses && rest.has_bias, .has_residual = adds};
    rest.has_bias = !fuses && rest.has_bias;
    rest.has_residual = rest.has_residual && !adds;
    if (!in_place)
        core->result = buffer_of(self, NB_FINISH, step->result.shape, order);
    if (in_place && !rest.has_bias && !rest.has_residual && !rest.activation) {
        self->clamps = rest.clamps;
        return NB_OK;
    }
    NB_TRY(nb_step_finishing_region(step, &core->result, &rest, &self->bridges[NB_FINISH].region));
    return ready_bridge(self, NB_FINISH);
}

/* ---- Routes ---- */

/* While a matrix is packed it is in memory twice, so one of over 2 GiB as float32 is read where it
 * lies. */
static bool is_too_large_to_pack(const nb_step *step) {
    enum { MOST_ELEMENTS = 1 << 29 };
    return step->kind == NB_STEP_MATMUL &&
           nb_shape_fixed_volume(step->pool, &step->w.shape) > MOST_ELEMENTS;
}

static bool has_fixed_weights(const nb_step *step) {
    bool fixed = step->slots[step->w.slot].constant && !is_too_large_to_pack(step);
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

static nb_status take_route(nb_onednn_tactic *self, nb_route way, const nb_sizes *sizes) {
    const nb_step *step = self->base.problem.step;
    bool fixed = has_fixed_weights(step);
    self->route = way;
    self->core = *step;
    NB_TRY(bridge_operands(self));
    NB_TRY(bridge_result(self));
    nb_onednn_call call;
    NB_TRY(nb_onednn_describe(&self->core, sizes, way.as_convolution, &call));
    self->packs = fixed || call.operation != NB_ONEDNN_MATMUL;
    NB_TRY(nb_onednn_select_quick(self, &call, self->packs, NULL, &self->typical));
    bool is_blas = nb_onednn_is_named(self->typical, "gemm:");
    if (is_blas && way.shuns_blas)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN has no kernel for packed weights");
    /* The BLAS routine takes any strides, and gains nothing by a copy. */
    if (is_blas && call.operation == NB_ONEDNN_MATMUL && !self->bridges[NB_COPY_W].interpreter)
        self->packs = false;
    nb_onednn_tensor source = nb_onednn_tensor_of(&step->w, sizes);
    if (fixed && self->packs)
        NB_TRY(
            nb_packing_acquire(self->onednn, step->w.type, &source, self->typical, &self->packing));
    return NB_OK;
}

static bool suits(const nb_step *step, nb_route way) {
    if (step->kind == NB_STEP_MATMUL)
        return !way.pads && (!way.shuns_blas || has_fixed_weights(step));
    return !way.as_convolution && !(way.pads && step->attributes.transposed);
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
        elements *= axis == 1 ? 1 : (double)nb_expr_high(step->pool, step->result.shape.d[axis]);
    }
    return nb_expr_low(step->pool, step->w.shape.d[0]) >= LEAST_MAPS &&
           nb_expr_low(step->pool, step->w.shape.d[1]) >= LEAST_CHANNELS &&
           elements <= MOST_ELEMENTS &&
           2 * elements * sizeof(float) <= (double)self->base.problem.workspace_limit;
}

static nb_status find_route(nb_onednn_tactic *self, const nb_sizes *sizes) {
    /* The BLAS routine packs the weights in every call. Where a matmul has no other kernel, a 1x1
     * convolution has. */
    static const nb_route routes[] = {{.shuns_blas = true},
                                      {.shuns_blas = true, .as_convolution = true},
                                      {.shuns_blas = true, .pads = true},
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

static nb_status largest_sizes(const nb_expr_pool *pool, nb_sizes *sizes) {
    int64_t *symbols = NB_NEW(int64_t, pool->symbols.count);
    if (!symbols)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < pool->symbols.count; i++)
        symbols[i] = pool->symbols.items[i].high;
    nb_status status = nb_sizes_init(sizes, pool, symbols);
    nb_free(symbols);
    return status;
}

static nb_status prepare(nb_onednn_tactic *self) {
    const nb_problem *problem = &self->base.problem;
    const nb_expr_pool *pool = problem->step->pool;
    nb_status status = find_route(self, problem->opt);
    bool varies = false;
    for (size_t i = 0; i < pool->symbols.count; i++)
        varies |= pool->symbols.items[i].high != problem->opt->symbols[i];
    if (!varies || (status != NB_OK && status != NB_ERROR_UNSUPPORTED))
        return status;
    nb_sizes largest;
    NB_TRY(largest_sizes(pool, &largest));
    bool has_route = status == NB_OK;
    status = has_route ? nb_onednn_make_room(self, &largest) : find_route(self, &largest);
    nb_sizes_release(&largest);
    return has_route && status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

void nb_onednn_destroy_tactic(nb_tactic *tactic) {
    leave_route((nb_onednn_tactic *)tactic);
    nb_free(tactic);
}

nb_status nb_onednn_make_tactic(nb_cpu_device *device, const nb_problem *problem,
                                nb_tactic **tactic) {
    const nb_step *step = problem->step;
    if ((step->kind != NB_STEP_CONV && step->kind != NB_STEP_MATMUL) ||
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
