/* The regions that bridge the gap between a step and the call of oneDNN that does its sums. */
#include "ir/step/generate.h"
#include "targets/cpu/onednn/tactic.h"

enum { LINE_ELEMENTS = 16 };

nb_view nb_bridge_buffer(nb_onednn_tactic *self, nb_shape shape, nb_order order) {
    nb_expr_pool *pool = self->core.pool;
    nb_view view = nb_dense_view(pool, NB_WORKSPACE_SLOT, NB_FLOAT32, shape, order);
    nb_expr lines = nb_expr_div_up(pool, self->buffered, nb_expr_number(pool, LINE_ELEMENTS));
    view.offset = nb_expr_times(pool, lines, LINE_ELEMENTS);
    self->buffered = nb_expr_add(pool, view.offset, nb_shape_volume(pool, &shape));
    return view;
}

static nb_view weights_buffer(nb_onednn_tactic *self, nb_shape shape, nb_order order) {
    self->copied = nb_shape_volume(self->core.pool, &shape);
    return nb_dense_view(self->core.pool, NB_PACKED_SLOT, NB_FLOAT32, shape, order);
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

/* ---- The factors ---- */

/* A convolution's kernel takes only a dense image. Any other copy keeps the contiguous axis. */
static nb_status bridge_factor(nb_onednn_tactic *self, int index, nb_view *factor) {
    bool is_matmul = self->core.kind == NB_STEP_MATMUL;
    bool is_image = index == NB_COPY_X && (!is_matmul || self->route.as_convolution);
    nb_view from = *factor;
    bool is_linear = from.strides[1] != NB_ONE || (is_matmul && from.strides[2] == NB_ONE);
    nb_order order = is_image
                         ? nb_step_library_order(&self->core)
                         : nb_layout_order(is_linear ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST,
                                           from.shape.rank);
    if (from.type == NB_FLOAT32 && !self->route.copies &&
        (!is_image || nb_view_is_dense(self->core.pool, &from, order)))
        return NB_OK;
    if (is_matmul && index == NB_COPY_W && from.strides[0] == NB_ZERO)
        from.shape.d[0] = NB_ONE;
    *factor = (index == NB_COPY_W ? weights_buffer : nb_bridge_buffer)(self, from.shape, order);
    return bridge_copy(self, index, &from, factor);
}

static nb_status bridge_windows(nb_onednn_tactic *self) {
    const nb_step *step = self->base.problem.step;
    nb_step *core = &self->core;
    nb_order order = nb_step_library_order(step);
    nb_view weights = weights_buffer(self, step->w.shape, order);
    nb_shape rows = step->shape, matrix = step->w.shape;
    rows.d[1] = matrix.d[1] = weights.strides[0];
    for (int axis = 2; axis < matrix.rank; axis++) {
        matrix.d[axis] = NB_ONE;
        core->attributes.stride[axis - 2] = 1;
        core->attributes.padding[axis - 2] = NB_ZERO;
    }
    core->w = weights_buffer(self, matrix, order);
    core->x = nb_bridge_buffer(self, rows, order);
    NB_TRY(bridge_copy(self, NB_COPY_W, &step->w, &weights));
    NB_TRY(nb_unfolding_region(step, &core->x, &self->bridges[NB_COPY_X].region));
    return ready_bridge(self, NB_COPY_X);
}

static nb_status bridge_padding(nb_onednn_tactic *self) {
    const nb_step *step = self->base.problem.step;
    nb_shape shape = step->x.shape;
    for (int axis = 2; axis < shape.rank; axis++) {
        nb_expr_pool *pool = step->pool;
        nb_expr last = nb_expr_times(pool, nb_expr_plus(pool, step->shape.d[axis], -1),
                                     step->attributes.stride[axis - 2]);
        nb_expr reach = nb_expr_times(pool, nb_expr_plus(pool, step->w.shape.d[axis], -1),
                                      step->attributes.dilation[axis - 2]);
        shape.d[axis] = nb_expr_plus(pool, nb_expr_add(pool, last, reach), 1);
        self->core.attributes.padding[axis - 2] = NB_ZERO;
    }
    self->core.x = nb_bridge_buffer(self, shape, nb_step_library_order(step));
    NB_TRY(nb_padding_region(step, &self->core.x, &self->bridges[NB_COPY_X].region));
    return ready_bridge(self, NB_COPY_X);
}

nb_status nb_bridge_factors(nb_onednn_tactic *self) {
    if (self->route.unfolds)
        return bridge_windows(self);
    NB_TRY(self->route.pads ? bridge_padding(self) : bridge_factor(self, NB_COPY_X, &self->core.x));
    return bridge_factor(self, NB_COPY_W, &self->core.w);
}

/* ---- The epilogue ---- */

bool nb_needs_finishing(const nb_onednn_tactic *self, int direct, int post_ops) {
    const nb_step *step = self->base.problem.step;
    int value = self->post_ops.values[post_ops];
    float low, high;
    return nb_without_done_store(step, direct, value).epilogue.store_count > 0 &&
           (direct < 0 || self->route.pitches ||
            !nb_epilogue_only_bounds(step, value, &low, &high));
}

nb_status nb_bridge_epilogue(nb_onednn_tactic *self, int direct) {
    const nb_step *step = self->base.problem.step;
    nb_post_ops *ops = &self->post_ops;
    if (ops->bias.type && ops->bias.type != NB_FLOAT32) {
        nb_view narrow = ops->bias;
        ops->bias = nb_bridge_buffer(self, narrow.shape, (nb_order){{0}});
        NB_TRY(bridge_copy(self, NB_COPY_BIAS, &narrow, &ops->bias));
    }
    if (ops->count && ops->items[0].kind == NB_POST_SUM)
        NB_TRY(bridge_copy(self, NB_COPY_RESIDUAL, &ops->operands[0], &self->result));
    int value = ops->values[ops->count];
    nb_step rest = nb_without_done_store(step, direct, value);
    if (!nb_needs_finishing(self, direct, ops->count)) {
        self->clamps = rest.epilogue.store_count &&
                       nb_epilogue_only_bounds(step, value, &self->low, &self->high);
        return NB_OK;
    }
    NB_TRY(nb_finishing_region(&rest, value, &self->result, &self->bridges[NB_FINISH].region));
    return ready_bridge(self, NB_FINISH);
}
