/* Tells the NaNs and infinities that a step made from those that it was given.
 *
 * The step's region is run again on the host, with a further value beside each of its own that says
 * where a value which is not finite came from. */
#include "context/debug/nonfinite_origin.h"
#include <math.h>

/* Exporters write a mask as the lowest float32, bfloat16 or float16, and sums of masks overflow. */
static const double lowest_wide = -1e38, lowest_half = -65504, masked_below = -6e4;

nb_nonfinite_origin nb_origin_of_given(double value) {
    if (isnan(value))
        return NB_GIVEN_NAN;
    return isinf(value) || value <= lowest_wide || value == lowest_half ? NB_GIVEN_INFINITY
                                                                        : NB_FINITE;
}

/* The instructions are appended by hand, since the region's pool is shared and cannot change. */
typedef struct {
    nb_region region;
    int *origins; /* the instruction that has the blame of each original one */
    int levels[NB_MADE + 1];
    bool failed;
} tracer;

static int append(tracer *t, nb_instruction instruction) {
    for (int k = 0; !t->failed && k < nb_instruction_arity(&instruction); k++)
        instruction.axes |= t->region.instructions.items[instruction.operands[k]].axes;
    if (instruction.kind == NB_ACCUMULATE)
        instruction.axes &= ~nb_region_inner_axes(&t->region);
    t->failed = t->failed || !NB_APPEND(&t->region.instructions, instruction);
    return t->failed ? 0 : (int)t->region.instructions.count - 1;
}

static nb_type type_of(const tracer *t, int value) {
    return nb_compute_type(t->region.instructions.items[value].type);
}

static int number(tracer *t, nb_type type, double value) {
    return append(t, (nb_instruction){.kind = NB_LITERAL, .type = type, .literal.real = value});
}

static int apply(tracer *t, nb_opcode code, int a, int b) {
    nb_type type = nb_opcode_compares(code) ? NB_BOOL : type_of(t, a);
    return append(t, (nb_instruction){NB_APPLY, type, code, .operands = {a, b}});
}

static int compare(tracer *t, nb_opcode code, int value, double bound) {
    return apply(t, code, value, number(t, type_of(t, value), bound));
}

static int choose(tracer *t, int condition, int yes, int no) {
    return append(
        t, (nb_instruction){NB_APPLY, NB_FLOAT32, NB_SELECT, .operands = {condition, yes, no}});
}

static int is_finite(tracer *t, int value) {
    return compare(t, NB_LESS, apply(t, NB_ABS, value, 0), INFINITY);
}

/* nb_origin_of_given, for a load. */
static int origin_of_load(tracer *t, int value) {
    int is_low = compare(t, NB_LESS_EQUAL, value, lowest_wide);
    int is_mask = apply(t, NB_OR, is_low, compare(t, NB_EQUAL, value, lowest_half));
    int infinite = t->levels[NB_GIVEN_INFINITY];
    return choose(t, is_finite(t, value), choose(t, is_mask, infinite, t->levels[NB_FINITE]),
                  choose(t, apply(t, NB_EQUAL, value, value), infinite, t->levels[NB_GIVEN_NAN]));
}

/* Of a value that is computed from others, of which `worst` is the highest blame. */
static int origin_of_result(tracer *t, int value, int worst) {
    int none = t->levels[NB_FINITE];
    return choose(t, is_finite(t, value),
                  choose(t, compare(t, NB_LESS, value, masked_below), worst, none),
                  choose(t, apply(t, NB_EQUAL, worst, none), t->levels[NB_MADE], worst));
}

static int origin_of_instruction(tracer *t, int value) {
    const nb_instruction at = t->region.instructions.items[value];
    if (!nb_type_is_float(at.type) || at.kind == NB_POSITION)
        return t->levels[NB_FINITE];
    if (at.kind == NB_LITERAL)
        return t->levels[nb_origin_of_given(at.literal.real)];
    if (at.kind == NB_LOAD)
        return origin_of_load(t, value);
    if (at.code == NB_SELECT)
        return choose(t, at.operands[0], t->origins[at.operands[1]], t->origins[at.operands[2]]);
    int worst = t->origins[at.operands[0]];
    if (at.kind == NB_ACCUMULATE) {
        worst = append(t, (nb_instruction){NB_ACCUMULATE, NB_FLOAT32, NB_MAX, .operands = {worst}});
        /* The greatest of no elements is -inf by definition. */
        worst = choose(t, compare(t, NB_LESS, worst, 0), t->levels[NB_GIVEN_INFINITY], worst);
    }
    for (int k = 1; k < nb_instruction_arity(&at); k++)
        worst = apply(t, NB_MAX, worst, t->origins[at.operands[k]]);
    return origin_of_result(t, value, worst);
}

static bool trace(tracer *t, const nb_region *original, int slot) {
    size_t count = original->instructions.count;
    t->region = *original;
    t->region.instructions.items = NULL;
    t->region.instructions.capacity = 0;
    if (!(t->origins = NB_NEW(int, count)) || !NB_RESERVE(&t->region.instructions, count))
        return false;
    memcpy(t->region.instructions.items, original->instructions.items,
           count * sizeof(nb_instruction));
    for (int level = 0; level <= NB_MADE; level++)
        t->levels[level] = number(t, NB_FLOAT32, level);
    for (int i = 0; i < (int)count; i++)
        t->origins[i] = origin_of_instruction(t, i);
    const nb_store *store = original->stores;
    while (store->slot != slot)
        store++;
    int stored =
        append(t, (nb_instruction){NB_APPLY, store->type, NB_CAST, .operands = {store->value}});
    t->region.store_count = 0;
    nb_region_store(&t->region, origin_of_result(t, stored, t->origins[store->value]), NB_FLOAT32,
                    slot, store->index);
    return !t->failed;
}

nb_status nb_trace_nonfinite(const nb_step *step, int slot, const nb_sizes *sizes,
                             void *const *slots) {
    tracer t = {0};
    nb_status status = trace(&t, &step->region, slot) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    nb_operand described[NB_MAX_SLOTS];
    memcpy(described, step->operands, (size_t)step->operand_count * sizeof *described);
    described[slot].view.type = NB_FLOAT32;
    nb_step traced = {.pool = step->pool,
                      .operand_count = step->operand_count,
                      .operands = described,
                      .region = t.region};
    if (status == NB_OK)
        status = nb_run_on_host(&traced, sizes, slots, NULL);
    nb_region_release(&t.region);
    nb_free(t.origins);
    return status;
}
