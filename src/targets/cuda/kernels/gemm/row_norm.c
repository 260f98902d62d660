#include "targets/cuda/kernels/gemm/row_norm.h"
#include "targets/cuda/kernels/fused/chain_parts.h"

/* Each function takes an instruction, or NULL, and gives NULL unless it matches. */
typedef const nb_instruction *value;

typedef struct {
    const nb_step *step;
    int64_t width;
} matcher;

static bool is_float(value v) {
    return v->type == NB_FLOAT32 || nb_type_is_half(v->type);
}

static bool applies(value v, nb_opcode code) {
    return v && v->kind == NB_APPLY && v->code == code && is_float(v);
}

/* Looks through casts between floats, which only round. */
static value value_at(const matcher *m, int instruction) {
    value v = &m->step->region.instructions.items[instruction];
    return applies(v, NB_CAST) ? value_at(m, v->operands[0]) : is_float(v) ? v : NULL;
}

static value operand(const matcher *m, value v, nb_opcode code, int position) {
    return applies(v, code) ? value_at(m, v->operands[position]) : NULL;
}

static bool is_number(value v, double number) {
    return v && v->kind == NB_LITERAL && (float)v->literal.real == (float)number;
}

/* What `v` is the mean of. */
static value averaged(const matcher *m, value v) {
    double width = (double)m->width;
    value sum = is_number(operand(m, v, NB_DIV, 1), width) ? operand(m, v, NB_DIV, 0) : NULL;
    for (int side = 0; side < 2; side++)
        if (is_number(operand(m, v, NB_MUL, side), 1 / width))
            sum = operand(m, v, NB_MUL, 1 - side);
    return sum && sum->kind == NB_ACCUMULATE && sum->code == NB_ADD ? value_at(m, sum->operands[0])
                                                                    : NULL;
}

static value squared(const matcher *m, value v) {
    if (is_number(operand(m, v, NB_POW, 1), 2))
        return operand(m, v, NB_POW, 0);
    return operand(m, v, NB_MUL, 0) == operand(m, v, NB_MUL, 1) ? operand(m, v, NB_MUL, 0) : NULL;
}

/* The d of sqrt(mean(d * d) + epsilon). */
static value rooted(const matcher *m, value v, float *epsilon) {
    value sum = operand(m, v, NB_SQRT, 0);
    for (int side = 0; side < 2; side++) {
        value number = operand(m, sum, NB_ADD, side);
        if (number && number->kind == NB_LITERAL) {
            *epsilon = (float)number->literal.real;
            return squared(m, averaged(m, operand(m, sum, NB_ADD, 1 - side)));
        }
    }
    return NULL;
}

/* The d of d divided by that root, or multiplied by its reciprocal. */
static value standardized(const matcher *m, value v, float *epsilon) {
    value d = operand(m, v, NB_DIV, 0), root = operand(m, v, NB_DIV, 1);
    for (int side = 0; side < 2; side++)
        if (is_number(operand(m, operand(m, v, NB_MUL, side), NB_DIV, 0), 1)) {
            root = operand(m, operand(m, v, NB_MUL, side), NB_DIV, 1);
            d = operand(m, v, NB_MUL, 1 - side);
        }
    return d == rooted(m, root, epsilon) ? d : NULL;
}

static bool loads(const matcher *m, value v, const nb_expr strides[3]) {
    return v && v->kind == NB_LOAD && v->guard == NB_ONE &&
           nb_index_is(&m->step->region, v->index, strides);
}

/* The other operand, if `v` applies `code` to a constant vector; else `v` itself. */
static value without_vector(const matcher *m, value v, nb_opcode code, nb_view *vector) {
    static const nb_expr along_row[3] = {NB_ONE, NB_ZERO, NB_ZERO};
    for (int side = 0; side < 2; side++) {
        value load = operand(m, v, code, side);
        if (loads(m, load, along_row) && m->step->operands[load->slot].constant) {
            *vector = (nb_view){.slot = load->slot, .type = load->type};
            return operand(m, v, code, 1 - side);
        }
    }
    return v;
}

bool nb_step_as_row_norm(const nb_step *step, nb_row_norm *norm) {
    const nb_region *region = &step->region;
    if (step->kind != NB_STEP_REGION || region->store_count != 1 ||
        region->outer_count + 1 != region->axis_count || !nb_region_can_be_spliced(region))
        return false;
    nb_expr width = nb_extent_from_last(region, 0), lines = nb_extent_from_last(region, 1);
    const nb_expr dense[] = {NB_ONE, width, nb_expr_mul(step->pool, lines, width)};
    const matcher m = {step, nb_fixed_extent(step, width)};
    *norm = (nb_row_norm){.result = {.slot = region->stores->slot, .type = region->stores->type},
                          .rows = nb_expr_mul(step->pool, lines, nb_extent_from_last(region, 2)),
                          .width = m.width,
                          .is_kept = nb_part_is_kept(step)};
    if (m.width < 2 || !nb_index_is(region, region->stores->index, dense))
        return false;
    value scaled = without_vector(&m, value_at(&m, region->stores->value), NB_ADD, &norm->shift);
    value d = standardized(&m, without_vector(&m, scaled, NB_MUL, &norm->gain), &norm->epsilon);
    norm->centers = applies(d, NB_SUB);
    value x = norm->centers ? operand(&m, d, NB_SUB, 0) : d;
    if (!loads(&m, x, dense) || (norm->centers && averaged(&m, operand(&m, d, NB_SUB, 1)) != x))
        return false;
    norm->input = (nb_view){.slot = x->slot, .type = x->type};
    return true;
}
