#include "ir/step/epilogue.h"
#include "ir/step/generate.h"
#include "targets/cuda/codegen/kernel.h"
#include "targets/cuda/kernels/conv/lattice.h"
#include "targets/cuda/kernels/conv/phases.h"

static int spatial_count(const nb_step *step) {
    return step->shape.rank - 2;
}

int nb_list_phase_sets(const nb_step *transposed, nb_phase_set sets[NB_MAX_PHASE_SETS]) {
    int count = 0;
    for (int shorter = 0; shorter < 1 << spatial_count(transposed); shorter++) {
        nb_phase_set set = {0};
        bool exists = true;
        for (int axis = 0; axis < spatial_count(transposed); axis++) {
            int64_t period = nb_lattice_of(transposed, axis).stride;
            int64_t taps = nb_fixed_extent(transposed, transposed->w.shape.d[2 + axis]);
            int64_t longer = taps % period;
            set.axes[axis] = shorter >> axis & 1
                                 ? (struct nb_phase_axis){longer, period - longer, taps / period}
                                 : (struct nb_phase_axis){0, longer, taps / period + 1};
            exists = exists && set.axes[axis].count && set.axes[axis].taps;
        }
        if (exists)
            sets[count++] = set;
    }
    return count;
}

bool nb_phases_leave_gaps(const nb_step *transposed) {
    for (int axis = 0; axis < spatial_count(transposed); axis++)
        if (nb_smaller(nb_lattice_of(transposed, axis).stride,
                       nb_fixed_extent(transposed, transposed->w.shape.d[2 + axis])) <
            transposed->attributes.stride[axis])
            return true;
    return false;
}

/* ---- Output channels ---- */

typedef struct {
    nb_expr map, phases[NB_MAX_SPATIAL];
} channel_parts;

static nb_expr take_digit(nb_expr_pool *pool, nb_expr *rest, int64_t count) {
    nb_expr digit = nb_expr_mod(pool, *rest, nb_expr_number(pool, count));
    *rest = nb_expr_div(pool, *rest, nb_expr_number(pool, count));
    return digit;
}

/* A set's neighbouring channels are neighbours in the result: maps if that is channels-last, and
 * else the last axis's phases. A group's channels stay together. */
static channel_parts split_channel(const nb_step *transposed, const nb_phase_set *set,
                                   nb_expr channel) {
    nb_expr_pool *pool = transposed->pool;
    int64_t maps =
        nb_fixed_extent(transposed, transposed->w.shape.d[0]) / transposed->attributes.groups;
    int last = spatial_count(transposed) - 1;
    int before_map = nb_step_result_order(transposed).axis[last + 2] == 1 ? last : last - 1;
    channel_parts parts = {0};
    for (int axis = last; axis >= 0; axis--) {
        if (axis == before_map)
            parts.map = take_digit(pool, &channel, maps);
        parts.phases[axis] = nb_expr_plus(pool, take_digit(pool, &channel, set->axes[axis].count),
                                          set->axes[axis].first);
    }
    parts.map = nb_expr_add(pool, parts.map, nb_expr_times(pool, channel, maps));
    return parts;
}

nb_status nb_phase_set_reorder(const nb_step *transposed, const nb_phase_set *set, int operand,
                               const nb_view *to, nb_region *region) {
    nb_expr_pool *pool = transposed->pool;
    bool is_weights = operand == NB_PHASE_WEIGHTS;
    const nb_view *from = is_weights ? &transposed->w : &transposed->w_quantization.scales;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_region_over(pool, &to->shape, nb_step_library_order(transposed), region, at);
    channel_parts parts = split_channel(transposed, set, at[0]);
    nb_expr source[NB_MAX_RANK] = {parts.map, at[1]};
    for (int axis = 0; is_weights && axis < spatial_count(transposed); axis++) {
        nb_expr reversed =
            nb_expr_sub(pool, nb_expr_number(pool, set->axes[axis].taps - 1), at[2 + axis]);
        source[2 + axis] =
            nb_expr_add(pool, parts.phases[axis],
                        nb_expr_times(pool, reversed, nb_lattice_of(transposed, axis).stride));
    }
    nb_store_view(region, nb_load_view(region, nb_compute_type(from->type), from, source, NB_ONE),
                  to, at);
    return nb_region_finish(region);
}

/* ---- The step ---- */

/* Position q of the phase with first tap t is output q * stride + t * dilation - padding. Sets the
 * axis to the positions at which any of the phases has an output, and gives the first of them. */
static nb_expr describe_axis(const nb_step *transposed, nb_phase_set *set, int axis) {
    nb_expr_pool *pool = transposed->pool;
    const struct nb_phase_axis *own = &set->axes[axis];
    nb_expr stride = nb_expr_number(pool, transposed->attributes.stride[axis]);
    nb_expr padding = transposed->attributes.padding[axis];
    int64_t dilation = transposed->attributes.dilation[axis];
    int64_t spacing = nb_lattice_of(transposed, axis).dilation;
    nb_expr begin = nb_expr_div_up(
        pool, nb_expr_plus(pool, padding, -(own->first + own->count - 1) * dilation), stride);
    nb_expr reach = nb_expr_add(pool, transposed->shape.d[2 + axis], padding);
    nb_expr end = nb_expr_div_up(pool, nb_expr_plus(pool, reach, -own->first * dilation), stride);
    set->step.shape.d[2 + axis] = nb_expr_max(pool, nb_expr_sub(pool, end, begin), NB_ZERO);
    set->step.w.shape.d[2 + axis] = nb_expr_number(pool, own->taps);
    set->step.attributes.stride[axis] = 1;
    set->step.attributes.dilation[axis] = spacing;
    set->step.attributes.padding[axis] =
        nb_expr_sub(pool, nb_expr_number(pool, (own->taps - 1) * spacing), begin);
    return begin;
}

/* Whether an output exists. Where whole vectors do or do not, it says so in a way that shows it. */
static nb_expr is_within(const nb_step *transposed, int axis, nb_expr position) {
    nb_expr_pool *pool = transposed->pool;
    nb_expr extent = transposed->shape.d[2 + axis];
    int64_t width = 8;
    while (transposed->attributes.stride[axis] % width ||
           !nb_expr_is_multiple(pool, extent, width) ||
           !nb_expr_is_multiple(pool, transposed->attributes.padding[axis], width))
        width /= 2;
    nb_expr divisor = nb_expr_number(pool, width);
    return nb_expr_within(pool, nb_expr_div(pool, position, divisor),
                          nb_expr_div(pool, extent, divisor));
}

/* The transposed step's, at the outputs that the set's sums are. */
static nb_status describe_epilogue(const nb_step *transposed, nb_phase_set *set,
                                   const nb_expr *begins) {
    nb_expr_pool *pool = transposed->pool;
    const nb_attributes *window = &transposed->attributes;
    nb_region *epilogue = &set->step.epilogue;
    nb_expr at[NB_MAX_AXES] = {0}, inside = NB_ONE;
    nb_shape_variables(pool, &set->step.shape, at);
    channel_parts parts = split_channel(transposed, set, at[1]);
    at[1] = parts.map;
    for (int axis = 0; axis < spatial_count(transposed); axis++) {
        nb_expr start = nb_expr_times(pool, nb_expr_add(pool, at[2 + axis], begins[axis]),
                                      window->stride[axis]);
        nb_expr shift =
            nb_expr_sub(pool, nb_expr_times(pool, parts.phases[axis], window->dilation[axis]),
                        window->padding[axis]);
        at[2 + axis] = nb_expr_add(pool, start, shift);
        inside = nb_expr_min(pool, inside, is_within(transposed, axis, at[2 + axis]));
    }
    nb_epilogue_begin(&set->step, epilogue);
    nb_splice splice = nb_splice_begin(&transposed->epilogue, at, NULL);
    splice.values[0] = 0;
    for (int i = 0; i < (int)transposed->epilogue.instructions.count && !pool->failed; i++) {
        const nb_instruction *load = &transposed->epilogue.instructions.items[i];
        if (load->kind != NB_LOAD || !(load->axes >> 2))
            continue;
        nb_expr index = nb_expr_substitute(pool, load->index, UINT8_MAX, at);
        nb_expr guard = nb_expr_substitute(pool, load->guard, UINT8_MAX, at);
        splice.values[i] =
            nb_region_load(epilogue, load->type, load->slot, nb_expr_recombine(pool, index),
                           nb_expr_min(pool, guard, inside));
    }
    for (int i = 0; i < transposed->epilogue.store_count; i++) {
        nb_splice_store(&splice, epilogue, i);
        epilogue->stores[i].guard = inside;
    }
    return nb_region_find_axes(epilogue);
}

/* Gives a view of the set's step a row for each of its channels, in an operand of its own. */
static void add_operand(nb_phase_set *set, nb_view *view) {
    nb_step *step = &set->step;
    nb_operand *own = &step->operands[step->operand_count];
    *own = step->operands[view->slot];
    view->shape.d[0] = step->shape.d[1];
    *view = own->view = nb_dense_view(step->pool, step->operand_count++, view->type, view->shape,
                                      nb_step_library_order(step));
    own->elements = nb_shape_volume(step->pool, &view->shape);
    set->own_count++;
}

nb_status nb_phase_set_describe(const nb_step *transposed, nb_phase_set *set) {
    nb_step *step = &set->step;
    size_t count = (size_t)transposed->operand_count;
    *step = *transposed;
    step->region = step->epilogue = (nb_region){0};
    step->attributes.transposed = false;
    if (!(step->operands = NB_NEW(nb_operand, count + NB_PHASE_OPERANDS)))
        return NB_ERROR_OUT_OF_MEMORY;
    memcpy(step->operands, transposed->operands, count * sizeof *step->operands);
    nb_expr begins[NB_MAX_SPATIAL] = {0};
    for (int axis = 0; axis < spatial_count(transposed); axis++) {
        begins[axis] = describe_axis(transposed, set, axis);
        step->shape.d[1] = nb_expr_times(step->pool, step->shape.d[1], set->axes[axis].count);
    }
    add_operand(set, &step->w);
    if (nb_shape_long_axes(&step->w_quantization.scales.shape))
        add_operand(set, &step->w_quantization.scales);
    return describe_epilogue(transposed, set, begins);
}
