#include "tuning/operands.h"
#include <math.h>

enum { X_ZERO_POINT = 11, OTHER_ZERO_POINT = -5 };

static bool is_product(const nb_step *step) {
    return step->kind == NB_STEP_MATMUL || step->kind == NB_STEP_CONV;
}

static int channel_axis_of_weights(const nb_step *step) {
    return step->kind == NB_STEP_CONV ? 0 : 2;
}

/* The root mean square of a product's sums, if its operands lie evenly between -1 and 1. */
static double spread_of_sums(const nb_step *step, const nb_sizes *opt) {
    nb_dims w = nb_shape_evaluate(opt, &step->w.shape);
    w.d[0] = w.d[channel_axis_of_weights(step)] = 1;
    return sqrt(fmax((double)nb_dims_volume(w), 1)) / 3;
}

/* ---- Scales ---- */

static void set_group(float *group, int64_t quantized, double scale, int zero_point) {
    group[NB_INVERSE_OF_SCALE] = (float)(1 / scale);
    group[NB_SCALE] = (float)scale;
    group[NB_ZERO_POINT] = quantized == NB_INT8 ? (float)zero_point : 0;
}

/* A channel's offset is the sum of its weights, times the negative of x's zero point. */
static nb_status find_offsets(nb_device *device, const nb_step *step, const nb_sizes *opt,
                              const void *weights, float *offsets) {
    size_t size = (size_t)nb_evaluate(opt, step->slots[step->w.slot].elements);
    int8_t *quantized = NB_NEW(int8_t, size);
    nb_status status = quantized ? device->backend->copy(device, quantized, weights, size)
                                 : NB_ERROR_OUT_OF_MEMORY;
    nb_dims w = nb_shape_evaluate(opt, &step->w.shape), at = {0};
    int64_t strides[NB_MAX_RANK] = {0}, index = nb_evaluate(opt, step->w.offset);
    for (int axis = 0; axis < w.rank; axis++)
        strides[axis] = nb_evaluate(opt, step->w.strides[axis]);
    if (step->kind == NB_STEP_MATMUL)
        w.d[0] = 1; /* such weights are the same for the whole batch */
    for (int64_t left = status == NB_OK ? nb_dims_volume(w) : 0; left > 0; left--) {
        offsets[at.d[channel_axis_of_weights(step)]] += quantized[index];
        for (int axis = w.rank - 1; axis >= 0; axis--) {
            index += strides[axis];
            if (++at.d[axis] < w.d[axis])
                break;
            index -= strides[axis] * w.d[axis];
            at.d[axis] = 0;
        }
    }
    for (int64_t channel = 0; channel < w.d[channel_axis_of_weights(step)]; channel++)
        offsets[channel] *= -X_ZERO_POINT;
    nb_free(quantized);
    return status;
}

static nb_status write_scales(nb_device *device, const nb_step *step, const nb_sizes *opt,
                              void *const *slots) {
    const nb_quantization *quantized = &step->attributes.epilogue.quantized;
    size_t count = (size_t)nb_evaluate(opt, step->scales.shape.d[0]);
    int64_t channels = nb_evaluate(opt, step->w.shape.d[channel_axis_of_weights(step)]);
    float *scales = NB_NEW(float, count);
    if (!scales)
        return NB_ERROR_OUT_OF_MEMORY;
    double unit = nb_chore_scale((nb_type)quantized->operands);
    set_group(scales + NB_RESULT_SCALE, quantized->result, NB_TRIAL_SCALE, OTHER_ZERO_POINT);
    set_group(scales + NB_SUM_SCALE, quantized->sums, NB_TRIAL_SCALE, OTHER_ZERO_POINT);
    set_group(scales + NB_ROUNDED_SUM_SCALE, quantized->sums, NB_TRIAL_SCALE, OTHER_ZERO_POINT);
    set_group(scales + NB_RESIDUAL_SCALE, quantized->residual,
              nb_chore_scale((nb_type)quantized->residual), OTHER_ZERO_POINT);
    set_group(scales + NB_X_SCALE, quantized->operands, unit,
              quantized->has_zero_point ? X_ZERO_POINT : 0);
    for (int64_t channel = 0; quantized->operands && channel < channels; channel++) {
        double variation = quantized->has_one_factor ? 1 : 0.7 + 0.05 * (double)(channel * 5 % 13);
        scales[NB_FACTORS + channel] = (float)(variation * unit * unit / spread_of_sums(step, opt));
    }
    nb_status status =
        quantized->has_zero_point
            ? find_offsets(device, step, opt, slots[step->w.slot], scales + NB_FACTORS + channels)
            : NB_OK;
    if (status == NB_OK)
        status = device->backend->copy(
            device, (float *)slots[step->scales.slot] + nb_evaluate(opt, step->scales.offset),
            scales, count * sizeof *scales);
    nb_free(scales);
    return status;
}

/* ---- All operands ---- */

/* False for a constant that has to keep its values, such as a mask or a table of indices. */
static bool choose_spread(const nb_step *parts, int part_count, int slot, const nb_sizes *opt,
                          nb_spread *spread) {
    const nb_slot *own = &parts->slots[slot];
    *spread = (nb_spread){0, 1};
    for (const nb_step *part = parts; part < parts + part_count; part++) {
        const nb_epilogue *epilogue = &part->attributes.epilogue;
        if (part->kind == NB_STEP_REGION)
            continue;
        if (part->kind == NB_STEP_ATTENTION)
            return slot != part->mask.slot || !own->constant;
        if (slot == part->w.slot && slot != part->x.slot && !epilogue->quantized.operands)
            spread->divisor = nb_larger(llround(spread_of_sums(part, opt)), 1);
        if (slot == part->w.slot || slot == part->x.slot ||
            (epilogue->has_bias && slot == part->bias.slot) ||
            (epilogue->has_residual && slot == part->residual.slot) ||
            (nb_epilogue_has_scales(epilogue) && slot == part->scales.slot))
            return true;
    }
    if (own->constant) /* a region may divide by it, or take its root */
        *spread = (nb_spread){3, 4};
    return !own->constant || nb_type_is_float(own->type);
}

nb_status nb_make_operands(nb_chores *chores, const nb_plan *plan, const nb_step *step,
                           nb_scratch memory[NB_MAX_SLOTS], void **slots) {
    const nb_step *parts = step->part_count ? step->parts : step;
    int part_count = step->part_count ? step->part_count : 1;
    for (int i = 0; i < step->slot_count; i++) {
        const nb_slot *slot = &step->slots[i];
        int64_t count = nb_evaluate(&plan->opt, slot->elements);
        bool is_result = nb_step_writes(step, i);
        nb_spread spread = {0, 1};
        slots[i] = plan->buffers.items[slot->buffer].address;
        if (!is_result && !choose_spread(parts, part_count, i, &plan->opt, &spread))
            continue;
        NB_TRY(nb_chores_reserve(chores, &memory[i], (size_t)count * nb_type_size(slot->type)));
        slots[i] = memory[i].address;
        if (!is_result)
            NB_TRY(
                nb_chores_randomize(chores, slots[i], slot->type, count, (int64_t)i << 24, spread));
    }
    NB_TRY(chores->device->backend->wait(chores->queue));
    for (const nb_step *part = parts; part < parts + part_count; part++)
        if (is_product(part) && nb_epilogue_has_scales(&part->attributes.epilogue))
            NB_TRY(write_scales(chores->device, part, &plan->opt, slots));
    return NB_OK;
}
