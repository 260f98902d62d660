#include "tuning/tolerance.h"
#include "ir/step/epilogue.h"
#include "tuning/operands.h"
#include <math.h>

static bool is_quantized(nb_type type) {
    return type == NB_INT8 || type == NB_FLOAT8_E4M3FN;
}

/* The type to which an epilogue rounds a value that it goes on with, or NB_TYPE_NONE. */
static nb_type rounding_of(const nb_step *step) {
    const nb_instruction *all = step->epilogue.instructions.items;
    for (size_t i = 0; i < step->epilogue.instructions.count; i++)
        if (nb_opcode_dequantizes(all[i].code) && nb_opcode_quantizes(all[all[i].operands[0]].code))
            return all[i].code == NB_DEQUANTIZE ? NB_INT8 : NB_FLOAT8_E4M3FN;
    return NB_TYPE_NONE;
}

static bool writes_type(const nb_step *step, nb_type type) {
    bool writes = step->kind == NB_STEP_ATTENTION && step->operands[0].view.type == type;
    for (int i = 0; i < step->region.store_count; i++)
        writes |= step->operands[step->region.stores[i].slot].view.type == type;
    return writes;
}

/* One result may be computed from another, as that was stored. */
static double tolerance_of_step(const nb_step *step) {
    if (rounding_of(step) == NB_FLOAT8_E4M3FN)
        return 0.15;
    if (step->x.type == NB_BFLOAT16 || writes_type(step, NB_BFLOAT16))
        return 4e-2;
    return step->x.type == NB_FLOAT16 || writes_type(step, NB_FLOAT16) || step->allows_tf32 ||
                   step->x.type == NB_FLOAT8_E4M3FN || writes_type(step, NB_INT8) ||
                   writes_type(step, NB_FLOAT8_E4M3FN) || rounding_of(step)
               ? 1e-2
               : 1e-4;
}

double nb_tolerance(const nb_step *step) {
    double loosest = 0;
    for (int i = 0; i < step->part_count; i++) {
        /* A value between two quantized ones may take either, and a later part passes that on. */
        const nb_step *part = &step->parts[i];
        double flipped = writes_type(part, NB_FLOAT8_E4M3FN)               ? 0.15
                         : writes_type(part, NB_INT8) || rounding_of(part) ? 5e-2
                                                                           : 0;
        loosest = fmax(loosest, fmax(flipped, tolerance_of_step(part)));
    }
    return step->part_count ? loosest : tolerance_of_step(step);
}

double nb_relative_error(const nb_step *step, int slot, nb_comparison found) {
    const double steepest = 1.5; /* of the activations: hard swish */
    nb_type type = step->operands[slot].view.type;
    /* What a value of 1 is in the comparison. */
    double unit = is_quantized(type) ? nb_chore_scale(type) / NB_TRIAL_SCALE : 1;
    double low = -INFINITY, high = INFINITY, slope = 1;
    bool is_smooth = nb_step_is_product(step) && nb_epilogue_is_smooth(step);
    nb_links links = is_smooth ? nb_epilogue_links(step) : (nb_links){0};
    for (const nb_link *link = links.items; link < links.items + links.count; link++) {
        low = link->code == NB_MAX && link->is_number ? fmax(low, link->number) : low;
        high = link->code == NB_MIN && link->is_number ? fmin(high, link->number) : high;
        slope *= nb_opcode_is_activation(link->code) ? steepest : 1;
    }
    double slack = NB_TRIAL_SCALE * ((type == NB_INT8) + (rounding_of(step) == NB_INT8) * slope);
    /* A product's few results may all be small by chance, though its terms are not. */
    double range = fmin(1, high - low), least = is_smooth && range > 0 ? unit * range / 2 : 1e-30;
    return (found.difference - unit * slack) / fmax(found.magnitude, least);
}
