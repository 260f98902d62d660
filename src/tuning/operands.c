#include "tuning/operands.h"
#include "ir/step/epilogue.h"
#include <math.h>

enum { X_ZERO_POINT = 11, OTHER_ZERO_POINT = -5 };

/* The root mean square of a product's sums, if its factors lie evenly between -1 and 1. For an
 * epilogue that is not smooth, the nearest power of two. */
static double spread_of_sums(const nb_step *step, const nb_sizes *opt) {
    nb_dims w = nb_shape_evaluate(opt, &step->w.shape);
    w.d[1] = nb_step_has_codes(step) ? nb_evaluate(opt, step->x.shape.d[2]) : w.d[1];
    w.d[0] = w.d[step->kind == NB_STEP_CONV ? 0 : 2] = 1;
    double spread = sqrt(fmax((double)nb_dims_volume(w), 1)) / 3;
    return nb_epilogue_is_smooth(step) ? spread : exp2(round(log2(2 * spread)));
}

/* ---- Scales, zero points and flags ---- */

typedef struct {
    nb_device *device;
    const nb_step *step;
    const nb_sizes *opt;
    void *const *slots;
} filler;

static bool is_of_codes(const nb_step *step, int slot) {
    const nb_view *views[] = {&step->w, &step->codes.scales, &step->codes.zero_points,
                              &step->codes.table};
    for (size_t i = 0; nb_step_has_codes(step) && i < NB_COUNT(views); i++)
        if (views[i]->type && views[i]->slot == slot)
            return true;
    return false;
}

/* Copies `values` to a slot, and frees them. They are NULL if memory has run out. */
static nb_status give(const filler *f, int slot, void *values) {
    size_t size = nb_operand_bytes(&f->step->operands[slot], f->opt);
    nb_status status = values ? f->device->backend->copy(f->device, f->slots[slot], values, size)
                              : NB_ERROR_OUT_OF_MEMORY;
    nb_free(values);
    return status;
}

static nb_status fill(const filler *f, int slot, double value, bool varies) {
    const nb_operand *own = &f->step->operands[slot];
    size_t count = (size_t)nb_evaluate(f->opt, own->elements);
    nb_type type = own->view.type;
    if (!(is_of_codes(f->step, slot) || type == NB_FLOAT32) || count == 0)
        return NB_OK;
    void *values = nb_allocate(count, nb_type_size(type));
    for (size_t i = 0; values && i < count; i++)
        nb_scalar_store(
            type, values, i,
            (nb_scalar){.real = value * (varies ? 0.7 + 0.05 * (double)(i * 5 % 13) : 1)});
    return give(f, slot, values);
}

/* Random whole numbers from `least` to below that + 2^bits, times `unit`. */
static nb_status fill_randomly(const filler *f, const nb_view *view, int bits, int least,
                               double unit) {
    if (!view->type)
        return NB_OK;
    size_t count = (size_t)nb_evaluate(f->opt, f->step->operands[view->slot].elements);
    uint8_t *values = nb_allocate(count, nb_type_size(view->type));
    for (size_t i = 0; values && i < count; i++) {
        int number =
            least + (int)(nb_hash_mix(nb_hash_mix((uint64_t)view->slot, 0), i) >> (64 - bits));
        if (view->type == NB_UINT8)
            values[i] = (uint8_t)number;
        else
            nb_scalar_store(view->type, values, i, (nb_scalar){.real = number * unit});
    }
    return give(f, view->slot, values);
}

/* Zero points lie in the middle half of the codes, so that weights lie between -1.5 and 1.5. */
static nb_status fill_codes(const filler *f) {
    const nb_weight_codes *codes = &f->step->codes;
    int half = 1 << (codes->bits - 1);
    NB_TRY(fill_randomly(f, &f->step->w, 8, 0, 1));
    NB_TRY(fill_randomly(f, &codes->zero_points, codes->bits - 1, half / 2, 1));
    NB_TRY(fill_randomly(f, &codes->table, 7, -64, 0x1p-6));
    double scale = (codes->table.type ? 1.0 : 1.0 / half) / spread_of_sums(f->step, f->opt);
    return fill(f, codes->scales.slot, scale, nb_epilogue_is_smooth(f->step));
}

/* Flags that are all alike might select none of the sums. */
static nb_status fill_flags(const filler *f, int slot) {
    const nb_operand *own = &f->step->operands[slot];
    size_t count = nb_operand_bytes(own, f->opt);
    if (own->constant || own->access != NB_READ || count == 0)
        return NB_OK;
    bool *flags = NB_NEW(bool, count);
    for (size_t i = 0; flags && i < count; i++)
        flags[i] = nb_hash_mix(nb_hash_mix((uint64_t)slot, 0), i) >> 63;
    return give(f, slot, flags);
}

/* An attention's rows each see nearly all keys, as in a cache that is full. */
static nb_status fill_bounds(const filler *f) {
    const nb_operand *own = &f->step->operands[f->step->bounds.slot];
    size_t count = nb_operand_bytes(own, f->opt) / sizeof(int32_t);
    if (own->constant || count == 0)
        return NB_OK;
    int32_t *bounds = NB_NEW(int32_t, count);
    int64_t keys = nb_evaluate(f->opt, f->step->w.shape.d[2]);
    for (size_t i = 0; bounds && i < count; i++) {
        int64_t inset = nb_smaller((int64_t)(i + 1) % 5, keys / 4);
        bounds[i] = (int32_t)(i % 2 ? keys - inset : inset);
    }
    return give(f, f->step->bounds.slot, bounds);
}

static nb_status fill_factor(const filler *f, const nb_view *factor, const nb_quantization *own) {
    bool is_x = factor == &f->step->x;
    double scale = nb_chore_scale(factor->type) / (is_x ? 1 : spread_of_sums(f->step, f->opt));
    if (own->scales.type)
        NB_TRY(fill(f, own->scales.slot, scale, !is_x && nb_epilogue_is_smooth(f->step)));
    return own->zero_points.type
               ? fill(f, own->zero_points.slot, is_x ? X_ZERO_POINT : OTHER_ZERO_POINT, false)
               : NB_OK;
}

static nb_status fill_parameters(const filler *f) {
    if (nb_step_has_codes(f->step))
        NB_TRY(fill_codes(f));
    NB_TRY(fill_factor(f, &f->step->x, &f->step->x_quantization));
    NB_TRY(fill_factor(f, &f->step->w, &f->step->w_quantization));
    const nb_instruction *all = f->step->epilogue.instructions.items;
    for (const nb_instruction *at = all; at < all + f->step->epilogue.instructions.count; at++) {
        if (at->kind == NB_LOAD && at->type == NB_BOOL)
            NB_TRY(fill_flags(f, at->slot));
        if (!nb_opcode_quantizes(at->code) && !nb_opcode_dequantizes(at->code))
            continue;
        const nb_instruction *value = &all[at->operands[0]], *scale = &all[at->operands[1]],
                             *zero_point = &all[at->operands[2]];
        bool is_given = nb_opcode_dequantizes(at->code) && value->kind == NB_LOAD;
        if (scale->kind == NB_LOAD)
            NB_TRY(fill(f, scale->slot,
                        is_given ? nb_chore_scale(f->step->operands[value->slot].view.type)
                                 : NB_TRIAL_SCALE,
                        false));
        if (zero_point->kind == NB_LOAD)
            NB_TRY(fill(f, zero_point->slot,
                        at->code == NB_QUANTIZE || at->code == NB_DEQUANTIZE ? OTHER_ZERO_POINT : 0,
                        false));
    }
    return NB_OK;
}

/* ---- All operands ---- */

/* Whether a product takes the slot as a factor, or adds it before anything else. */
static bool is_term(const nb_step *step, int slot) {
    nb_links links = nb_epilogue_links(step);
    for (const nb_link *link = links.items; link < links.items + links.count; link++)
        if (link->code == NB_ADD && link->view.type && link->view.slot == slot)
            return true;
    return slot == step->x.slot || slot == step->w.slot;
}

/* False for a constant that has to keep its values, such as a mask or a table of indices. */
static bool choose_spread(const nb_step *parts, int part_count, int slot, const nb_sizes *opt,
                          nb_spread *spread) {
    const nb_operand *own = &parts->operands[slot];
    *spread = (nb_spread){0, 1, false};
    for (const nb_step *part = parts; part < parts + part_count; part++) {
        if (part->kind == NB_STEP_ATTENTION)
            return !own->constant ||
                   (own->view.type != NB_INT32 && (!part->mask.type || slot != part->mask.slot));
        if (is_of_codes(part, slot))
            return true;
        if (part->kind == NB_STEP_REGION || !is_term(part, slot))
            continue;
        spread->is_coarse = !nb_epilogue_is_smooth(part);
        if (slot == part->w.slot && slot != part->x.slot && !part->w_quantization.scales.type)
            spread->divisor = nb_larger(llround(spread_of_sums(part, opt)), 1);
        return true;
    }
    if (own->constant) /* a region may divide by it, or take its root */
        *spread = (nb_spread){3, 4, false};
    return !own->constant || nb_type_is_float(own->view.type);
}

nb_status nb_make_operands(nb_chores *chores, const nb_plan *plan, const nb_step *step,
                           nb_scratch memory[NB_MAX_SLOTS], void **slots) {
    const nb_step *parts = step->part_count ? step->parts : step;
    int part_count = step->part_count ? step->part_count : 1;
    for (int i = 0; i < step->operand_count; i++) {
        const nb_operand *own = &step->operands[i];
        nb_spread spread;
        if (own->buffer == NB_NO_BUFFER)
            continue;
        slots[i] = plan->buffers.items[own->buffer].address;
        if (own->access == NB_READ && !choose_spread(parts, part_count, i, &plan->opt, &spread))
            continue;
        NB_TRY(nb_chores_reserve(chores, &memory[i], nb_operand_bytes(own, &plan->opt)));
        slots[i] = memory[i].address;
        if (own->access == NB_READ)
            NB_TRY(nb_chores_randomize(chores, slots[i], own->view.type,
                                       nb_evaluate(&plan->opt, own->elements), (int64_t)i << 24,
                                       spread));
    }
    NB_TRY(chores->device->backend->wait(chores->queue));
    if (step->bounds.type)
        NB_TRY(fill_bounds(&(filler){chores->device, step, &plan->opt, slots}));
    for (const nb_step *part = parts; part < parts + part_count; part++)
        if (nb_step_is_product(part))
            NB_TRY(fill_parameters(&(filler){chores->device, part, &plan->opt, slots}));
    return NB_OK;
}
