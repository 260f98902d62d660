#include "ir/step/step.h"

static void release_regions(nb_step *step) {
    nb_region_release(&step->region);
    nb_region_release(&step->epilogue);
}

void nb_step_release(nb_step *step) {
    release_regions(step);
    for (; step->part_count; step->part_count--)
        release_regions(&step->parts[step->part_count - 1]);
    nb_free(step->parts);
    nb_free(step->operands);
    step->parts = NULL;
    step->operands = NULL;
}

/* ---- Operands ---- */

bool nb_steps_contend_for_state(const nb_step *a, const nb_step *b) {
    for (const nb_operand *own = a->operands; own < a->operands + a->operand_count; own++)
        for (int slot = 0; nb_node_holds_state(own->value) && slot < b->operand_count; slot++)
            if (own->buffer == b->operands[slot].buffer &&
                (own->access | b->operands[slot].access) & NB_WRITE)
                return true;
    return false;
}

bool nb_step_is_idle(const nb_step *step, const nb_sizes *sizes) {
    if (nb_evaluate(sizes, step->idle_if))
        return true;
    for (int slot = 0; slot < step->operand_count; slot++)
        if (nb_step_writes(step, slot) && nb_evaluate(sizes, step->operands[slot].elements) != 0)
            return false;
    return true;
}

int nb_step_input_slot(const nb_step *step, int input) {
    return input + (step->operands[0].access != NB_UPDATE);
}

int nb_step_result_number(const nb_step *step, int slot) {
    if (step->kind == NB_STEP_ROUTINE)
        return slot ? (int)step->operands[slot].value->attributes.port : 0;
    int number = 0;
    while (slot-- > 0)
        number += nb_step_writes(step, slot);
    return number;
}

int nb_step_result_slot(const nb_step *step, int result) {
    for (int slot = 0; slot < step->operand_count; slot++)
        if (nb_step_writes(step, slot) && nb_step_result_number(step, slot) == result)
            return slot;
    return -1;
}

uint64_t nb_operand_moves(const nb_operand *operand, const int64_t *iterations) {
    const nb_motion *motion = &operand->motion;
    if (motion->bytes == NB_ZERO && !motion->period)
        return 0;
    uint64_t moves =
        (uint64_t)(iterations ? iterations[motion->span] : 0) + (uint64_t)motion->ahead;
    return motion->period ? moves % (uint64_t)motion->period : moves;
}

bool nb_step_is_unbounded(const nb_step *step) {
    for (int slot = 0; slot < step->operand_count; slot++)
        if (nb_expr_is_unbounded(step->pool, step->operands[slot].elements))
            return true;
    return false;
}

int64_t nb_operand_offset(const nb_operand *operand, const nb_sizes *sizes,
                          const int64_t *iterations) {
    return (int64_t)((uint64_t)nb_evaluate(sizes, operand->start) *
                         nb_type_size(operand->view.type) +
                     nb_operand_moves(operand, iterations) *
                         (uint64_t)nb_evaluate(sizes, operand->motion.bytes));
}

int nb_step_views(const nb_step *step, nb_view *views[NB_STEP_VIEWS]) {
    const nb_view *all[NB_STEP_VIEWS] = {&step->x,
                                         &step->w,
                                         &step->v,
                                         &step->mask,
                                         &step->bounds,
                                         &step->sinks,
                                         &step->x_quantization.scales,
                                         &step->x_quantization.zero_points,
                                         &step->w_quantization.scales,
                                         &step->w_quantization.zero_points,
                                         &step->codes.scales,
                                         &step->codes.zero_points,
                                         &step->codes.table};
    int count = 0;
    for (int i = 0; i < NB_STEP_VIEWS; i++)
        if (all[i]->type)
            views[count++] = (nb_view *)all[i];
    return count;
}

void nb_step_renumber(nb_step *step, const int *numbers) {
    nb_view *views[NB_STEP_VIEWS];
    for (int i = nb_step_views(step, views); i-- > 0;)
        views[i]->slot = numbers[views[i]->slot];
    nb_region_renumber(&step->region, numbers);
    nb_region_renumber(&step->epilogue, numbers);
}

/* ---- Products ---- */

nb_order nb_step_library_order(const nb_step *step) {
    return nb_layout_order(step->kind == NB_STEP_CONV ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR,
                           step->shape.rank);
}

bool nb_step_reads_planar(const nb_step *step) {
    nb_expr pitch;
    return step->kind == NB_STEP_CONV &&
           !nb_view_has_pitch(step->pool, &step->x, nb_step_library_order(step), &pitch);
}

static nb_shape shape_as_rows(nb_expr_pool *pool, nb_shape shape) {
    nb_expr channels = shape.d[1];
    shape.d[1] = NB_ONE;
    return (nb_shape){3, {NB_ONE, nb_shape_volume(pool, &shape), channels}};
}

bool nb_step_as_rows(const nb_step *step, const nb_view *view, nb_view *rows) {
    nb_expr pitch;
    if (step->kind != NB_STEP_CONV) {
        *rows = *view;
        return true;
    }
    if (!nb_view_has_pitch(step->pool, view, nb_step_library_order(step), &pitch))
        return false;
    nb_shape shape = shape_as_rows(step->pool, view->shape);
    *rows = (nb_view){view->slot,
                      view->type,
                      shape,
                      view->offset,
                      {nb_expr_mul(step->pool, shape.d[1], pitch), pitch, NB_ONE}};
    return true;
}

/* A view over [N, K, 1, ...] as one over [1, K, N]. */
static nb_view as_weights(nb_expr_pool *pool, const nb_view *view) {
    if (!view->type)
        return *view;
    nb_shape shape = {3, {NB_ONE, view->shape.d[1], view->shape.d[0]}};
    nb_view weights = nb_dense_view(pool, view->slot, view->type, shape, (nb_order){{0, 2, 1}});
    weights.offset = view->offset;
    weights.strides[1] = shape.d[1] == NB_ONE ? weights.strides[1] : view->strides[1];
    weights.strides[2] = shape.d[2] == NB_ONE ? weights.strides[2] : view->strides[0];
    return weights;
}

static bool is_pointwise(const nb_step *step) {
    const nb_quantization *x = &step->x_quantization;
    bool ok = step->attributes.groups == 1 && !step->w_quantization.block &&
              !nb_shape_long_axes(&x->scales.shape) && !nb_shape_long_axes(&x->zero_points.shape) &&
              nb_view_is_dense(step->pool, &step->w, nb_step_library_order(step));
    for (int axis = 2; axis < step->shape.rank; axis++)
        ok = ok && step->w.shape.d[axis] == NB_ONE && step->attributes.stride[axis - 2] == 1 &&
             step->attributes.padding[axis - 2] == NB_ZERO &&
             nb_expr_same(step->pool, step->x.shape.d[axis], step->shape.d[axis]);
    return ok;
}

bool nb_step_as_matmul(const nb_step *step, nb_step *matmul) {
    nb_expr_pool *pool = step->pool;
    *matmul = *step;
    matmul->region = matmul->epilogue = (nb_region){0};
    if (step->kind != NB_STEP_CONV)
        return step->kind == NB_STEP_MATMUL;
    if (!is_pointwise(step) || !nb_step_as_rows(step, &step->x, &matmul->x))
        return false;
    matmul->kind = NB_STEP_MATMUL;
    matmul->shape = shape_as_rows(pool, step->shape);
    nb_view *others[] = {&matmul->w, &matmul->x_quantization.scales,
                         &matmul->x_quantization.zero_points, &matmul->w_quantization.scales,
                         &matmul->w_quantization.zero_points};
    for (size_t i = 0; i < NB_COUNT(others); i++)
        *others[i] = as_weights(pool, others[i]);
    return true;
}
