#include "targets/cpu/interpreter/indices.h"
#include "targets/cpu/interpreter/clones.h"

/* ---- Compiling ---- */

static int find(const nb_indices *indices, const nb_expr_node *node) {
    int found = (int)indices->formulas.count - 1;
    while (found >= 0 && indices->formulas.items[found].node != node)
        found--;
    return found;
}

int nb_indices_add(nb_indices *indices, const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    int found = find(indices, node);
    if (found >= 0)
        return found;
    int count = node->variables && node->kind != NB_EXPR_VARIABLE ? node->count : 0;
    nb_formula formula = {node, node->variables, NB_FLAT, (int)indices->terms.count, count, {0}};
    if (!NB_RESERVE(&indices->terms, indices->terms.count + (size_t)count))
        return -1;
    indices->terms.count += (size_t)count;
    for (int i = 0; i < count; i++) {
        int operand = nb_indices_add(indices, pool, node->terms[i].expr);
        if (operand < 0)
            return -1;
        indices->terms.items[formula.first + i] = (nb_term){node->terms[i].factor, operand};
    }
    return NB_APPEND(&indices->formulas, formula) ? (int)indices->formulas.count - 1 : -1;
}

void nb_indices_release(nb_indices *indices) {
    nb_free(indices->formulas.items);
    nb_free(indices->terms.items);
    *indices = (nb_indices){0};
}

int64_t nb_formula_divisor(const nb_indices *indices, const nb_formula *formula, int axis) {
    nb_expr_kind kind = formula->node->kind;
    if (!formula->count || (kind != NB_EXPR_DIVIDE && kind != NB_EXPR_MODULO))
        return 0;
    const nb_term *terms = &indices->terms.items[formula->first];
    const nb_expr_node *dividend = indices->formulas.items[terms[0].expr].node;
    const nb_expr_node *divisor = indices->formulas.items[terms[1].expr].node;
    bool fits = dividend->kind == NB_EXPR_VARIABLE && dividend->number == axis &&
                divisor->kind == NB_EXPR_NUMBER;
    return fits ? nb_larger(divisor->number, 0) : 0;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

int64_t nb_indices_period(const nb_indices *indices, int axis) {
    int64_t period = 0;
    for (size_t i = 0; i < indices->formulas.count; i++)
        period =
            common_divisor(period, nb_formula_divisor(indices, &indices->formulas.items[i], axis));
    return period;
}

static nb_course course_of_variable(const nb_region *region, int64_t variable, int axis) {
    if (variable < NB_MAX_AXES)
        return variable == axis ? NB_SLOPED : NB_FLAT;
    return region->instructions.items[variable - NB_MAX_AXES].axes >> axis & 1 ? NB_IRREGULAR
                                                                               : NB_FLAT;
}

static nb_course course_of_operation(const nb_indices *indices, const nb_formula *formula) {
    int counts[NB_IRREGULAR + 1] = {0};
    bool of_conditions = true;
    for (int i = 0; i < formula->count; i++) {
        const nb_formula *operand =
            &indices->formulas.items[indices->terms.items[formula->first + i].expr];
        counts[operand->course]++;
        of_conditions &= operand->node->low >= 0 && operand->node->high <= 1;
    }
    nb_expr_kind kind = formula->node->kind;
    if (counts[NB_FLAT] == formula->count)
        return NB_FLAT;
    int64_t divisor = nb_formula_divisor(indices, formula, indices->tile_axis);
    if (divisor && divisor % indices->width == 0)
        return kind == NB_EXPR_DIVIDE ? NB_FLAT : NB_SLOPED;
    if (counts[NB_IRREGULAR])
        return NB_IRREGULAR;
    if (counts[NB_SPAN])
        return kind == NB_EXPR_MIN && of_conditions && !counts[NB_SLOPED] ? NB_SPAN : NB_IRREGULAR;
    if (kind == NB_EXPR_SUM || (kind == NB_EXPR_PRODUCT && counts[NB_SLOPED] == 1))
        return NB_SLOPED;
    return kind == NB_EXPR_LESS ? NB_SPAN : NB_IRREGULAR;
}

void nb_indices_orient(nb_indices *indices, const nb_region *region, int axis, int width) {
    indices->tile_axis = axis;
    indices->width = width;
    for (size_t i = 0; i < indices->formulas.count; i++) {
        nb_formula *formula = &indices->formulas.items[i];
        formula->course = formula->node->kind == NB_EXPR_VARIABLE
                              ? course_of_variable(region, formula->node->number, axis)
                              : course_of_operation(indices, formula);
    }
    memset(indices->first_moved, 0, sizeof indices->first_moved);
    for (int i = (int)indices->formulas.count - 1; i > 0; i--) {
        nb_formula *formula = &indices->formulas.items[i];
        for (int moved = 0; formula->course != NB_IRREGULAR && moved < region->axis_count; moved++)
            if (formula->variables >> moved & 1) {
                formula->next_moved[moved] = indices->first_moved[moved];
                indices->first_moved[moved] = i;
            }
    }
}

/* ---- A tile at a time ---- */

/* a * b + c, wrapping. */
static int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
    return (int64_t)((uint64_t)a * (uint64_t)b + (uint64_t)c);
}

static bool is_less_in(nb_index a, nb_index b, int64_t lane) {
    return multiply_add(a.slope, lane, a.start) < multiply_add(b.slope, lane, b.start);
}

/* Two lines cross at most once, so bisection finds where. */
static nb_index span_of_less(nb_index a, nb_index b) {
    int64_t low = 0, high = NB_TILE - 1;
    bool at_first = is_less_in(a, b, low);
    if (at_first == is_less_in(a, b, high))
        return (nb_index){.first = 0, .end = at_first ? NB_TILE : 0};
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(is_less_in(a, b, middle) == at_first ? &low : &high) = middle;
    }
    return (nb_index){.first = at_first ? 0 : high, .end = at_first ? high : NB_TILE};
}

nb_index nb_cursor_span(const nb_cursor *cursor, int formula) {
    nb_index value = cursor->values[formula];
    if (cursor->indices->formulas.items[formula].course == NB_SPAN)
        return value;
    return (nb_index){.first = 0, .end = value.start ? NB_TILE : 0};
}

static nb_index span_of(const nb_cursor *cursor, nb_expr_kind kind, const nb_term *terms) {
    if (kind == NB_EXPR_LESS)
        return span_of_less(cursor->values[terms[0].expr], cursor->values[terms[1].expr]);
    nb_index a = nb_cursor_span(cursor, terms[0].expr), b = nb_cursor_span(cursor, terms[1].expr);
    return (nb_index){.first = nb_larger(a.first, b.first), .end = nb_smaller(a.end, b.end)};
}

static nb_index variable_of(const nb_cursor *cursor, const nb_formula *formula) {
    int64_t variable = formula->node->number;
    if (variable < NB_MAX_AXES)
        return (nb_index){.start = cursor->at[variable], .slope = formula->course == NB_SLOPED};
    const int64_t *data = cursor->lanes ? cursor->lanes[variable - NB_MAX_AXES].data : NULL;
    return (nb_index){.start = data ? *data : 0};
}

NB_INLINE nb_index work_out(const nb_cursor *cursor, const nb_formula *formula) {
    nb_expr_kind kind = formula->node->kind;
    if (kind == NB_EXPR_VARIABLE)
        return variable_of(cursor, formula);
    const nb_term *terms = &cursor->indices->terms.items[formula->first];
    const nb_index *values = cursor->values;
    if (formula->course == NB_SPAN)
        return span_of(cursor, kind, terms);
    nb_index total = {.start = kind == NB_EXPR_SUM ? formula->node->number : 1};
    int64_t first = values[terms[0].expr].start;
    switch (kind) {
    case NB_EXPR_SUM:
        for (int i = 0; i < formula->count; i++) {
            total.start = multiply_add(values[terms[i].expr].start, terms[i].factor, total.start);
            total.slope = multiply_add(values[terms[i].expr].slope, terms[i].factor, total.slope);
        }
        return total;
    case NB_EXPR_PRODUCT:
        for (int i = 0; i < formula->count; i++) {
            nb_index next = values[terms[i].expr];
            total.slope =
                multiply_add(total.slope, next.start, multiply_add(total.start, next.slope, 0));
            total.start = multiply_add(total.start, next.start, 0);
        }
        return total;
    case NB_EXPR_SELECT: return values[terms[first ? 1 : 2].expr];
    case NB_EXPR_LESS: return (nb_index){.start = first < values[terms[1].expr].start};
    case NB_EXPR_MIN: return (nb_index){.start = nb_smaller(first, values[terms[1].expr].start)};
    default: /* of these, only a remainder of the tile's axis can be sloped */
        return (nb_index){.start = nb_expr_apply(kind, first, values[terms[1].expr].start),
                          .slope = formula->course == NB_SLOPED};
    }
}

void nb_cursor_update(nb_cursor *cursor, uint32_t variables) {
    const nb_formula *formulas = cursor->indices->formulas.items;
    if (variables < NB_DATA_VARIABLES && variables && !(variables & (variables - 1))) {
        int axis = __builtin_ctz(variables);
        for (int i = cursor->indices->first_moved[axis]; i; i = formulas[i].next_moved[axis])
            cursor->values[i] = work_out(cursor, &formulas[i]);
        return;
    }
    for (size_t i = 0, count = cursor->indices->formulas.count; i < count; i++)
        if (formulas[i].variables & variables && formulas[i].course != NB_IRREGULAR)
            cursor->values[i] = work_out(cursor, &formulas[i]);
}

void nb_cursor_start(nb_cursor *cursor, const nb_sizes *sizes) {
    for (size_t i = 0; i < cursor->indices->formulas.count; i++) {
        const nb_expr_node *node = cursor->indices->formulas.items[i].node;
        if (!node->variables)
            cursor->values[i] =
                (nb_index){.start = sizes ? nb_evaluate(sizes, node->id) : node->high};
    }
    nb_cursor_update(cursor, UINT32_MAX);
}

/* ---- A lane at a time ---- */

/* A line over a fixed divisor, as a reshape or a resize gives, needs no division in each lane.
 * Gives NULL for any other formula. */
static const int64_t *divide_line(const nb_cursor *cursor, const nb_formula *formula, int count) {
    nb_expr_kind kind = formula->node->kind;
    const nb_term *terms = &cursor->indices->terms.items[formula->first];
    const nb_formula *formulas = cursor->indices->formulas.items;
    if ((kind != NB_EXPR_DIVIDE && kind != NB_EXPR_MODULO) ||
        formulas[terms[0].expr].course != NB_SLOPED || formulas[terms[1].expr].course != NB_FLAT)
        return NULL;
    nb_index line = cursor->values[terms[0].expr];
    int64_t divisor = cursor->values[terms[1].expr].start;
    if (divisor <= 0 || divisor > INT64_MAX / 2)
        return NULL;
    nb_division *last = &cursor->divisions[kind == NB_EXPR_MODULO];
    int64_t *lanes = last->lanes;
    if (last->divisor == divisor && last->count >= count && last->line.start == line.start &&
        last->line.slope == line.slope)
        return lanes;
    last->line = line;
    last->divisor = divisor;
    last->count = count;
    int64_t quotient = nb_expr_apply(NB_EXPR_DIVIDE, line.start, divisor);
    int64_t rest = nb_expr_apply(NB_EXPR_MODULO, line.start, divisor);
    int64_t quotient_step = nb_expr_apply(NB_EXPR_DIVIDE, line.slope, divisor);
    int64_t rest_step = nb_expr_apply(NB_EXPR_MODULO, line.slope, divisor);
    for (int i = 0; i < count; i++) {
        lanes[i] = kind == NB_EXPR_DIVIDE ? quotient : rest;
        bool carries = rest + rest_step >= divisor;
        rest += rest_step - (carries ? divisor : 0);
        quotient = (int64_t)((uint64_t)quotient + (uint64_t)quotient_step + carries);
    }
    return lanes;
}

/* An irregular formula's lanes if they lie somewhere as they are, else NULL. */
static const int64_t *ready_lanes(const nb_cursor *cursor, const nb_formula *formula, int count) {
    if (formula->node->kind != NB_EXPR_VARIABLE)
        return divide_line(cursor, formula, count);
    const nb_lanes *data = &cursor->lanes[formula->node->number - NB_MAX_AXES];
    return data->alike ? NULL : data->data;
}

static void fill_line(nb_index line, int count, int64_t *lanes) {
    for (int i = 0; i < count; i++)
        lanes[i] = multiply_add(i, line.slope, line.start);
}

/* The flat and sloped terms make one line together. */
static void sum_lanes(const nb_cursor *cursor, const nb_formula *formula, int count,
                      int64_t *lanes) {
    const nb_formula *formulas = cursor->indices->formulas.items;
    const nb_term *terms = &cursor->indices->terms.items[formula->first];
    nb_index line = {.start = formula->node->number};
    for (const nb_term *term = terms; term < terms + formula->count; term++)
        if (formulas[term->expr].course <= NB_SLOPED) {
            line.start = multiply_add(cursor->values[term->expr].start, term->factor, line.start);
            line.slope = multiply_add(cursor->values[term->expr].slope, term->factor, line.slope);
        }
    fill_line(line, count, lanes);
    for (const nb_term *term = terms; term < terms + formula->count; term++) {
        const nb_formula *own = &formulas[term->expr];
        if (own->course <= NB_SLOPED)
            continue;
        int64_t spare[NB_TILE];
        const int64_t *operand = own->course == NB_SPAN ? NULL : ready_lanes(cursor, own, count);
        if (!operand) {
            nb_cursor_lanes(cursor, term->expr, count, spare);
            operand = spare;
        }
        for (int64_t i = 0, factor = term->factor; i < count; i++)
            lanes[i] = multiply_add(operand[i], factor, lanes[i]);
    }
}

static void combine(nb_expr_kind kind, int64_t *lanes, const int64_t *operand, int count) {
    const void *operands[] = {lanes, operand, operand};
    static const nb_opcode opcodes[NB_EXPR_KIND_COUNT] = {[NB_EXPR_PRODUCT] = NB_MUL,
                                                          [NB_EXPR_MIN] = NB_MIN,
                                                          [NB_EXPR_MAX] = NB_MAX,
                                                          [NB_EXPR_LESS] = NB_LESS,
                                                          [NB_EXPR_EQUAL] = NB_EQUAL};
    if (opcodes[kind])
        nb_lanes_apply(lanes, opcodes[kind], NB_INT64, operands, count);
    else
        for (int i = 0; i < count; i++)
            lanes[i] = nb_expr_apply(kind, lanes[i], operand[i]);
}

static void irregular_lanes(const nb_cursor *cursor, const nb_formula *formula, int count,
                            int64_t *lanes) {
    nb_expr_kind kind = formula->node->kind;
    const nb_term *terms = &cursor->indices->terms.items[formula->first];
    nb_course first = cursor->indices->formulas.items[terms[0].expr].course;
    if (kind == NB_EXPR_SELECT && (first == NB_FLAT || first == NB_SPAN)) {
        nb_index span = nb_cursor_span(cursor, terms[0].expr);
        bool is_none = span.first >= nb_smaller(span.end, count);
        if (is_none || (span.first == 0 && span.end >= count)) {
            nb_cursor_lanes(cursor, terms[is_none ? 2 : 1].expr, count, lanes);
            return;
        }
    }
    int64_t operand[NB_TILE];
    nb_cursor_lanes(cursor, terms[0].expr, count, lanes);
    if (kind == NB_EXPR_SELECT) {
        int64_t otherwise[NB_TILE];
        nb_cursor_lanes(cursor, terms[1].expr, count, operand);
        nb_cursor_lanes(cursor, terms[2].expr, count, otherwise);
        nb_lanes_apply(lanes, NB_SELECT, NB_INT64, (const void *[]){lanes, operand, otherwise},
                       count);
        return;
    }
    for (int k = 1; k < formula->count; k++) {
        nb_cursor_lanes(cursor, terms[k].expr, count, operand);
        combine(kind, lanes, operand, count);
    }
}

void nb_cursor_lanes(const nb_cursor *cursor, int formula, int count, int64_t *lanes) {
    const nb_formula *at = &cursor->indices->formulas.items[formula];
    const nb_index *value = &cursor->values[formula];
    const int64_t *ready = at->course == NB_IRREGULAR ? ready_lanes(cursor, at, count) : NULL;
    if (at->course == NB_SPAN) {
        memset(lanes, 0, (size_t)count * sizeof *lanes);
        for (int64_t i = value->first, end = nb_smaller(value->end, count); i < end; i++)
            lanes[i] = 1;
    } else if (at->course != NB_IRREGULAR) {
        fill_line(*value, count, lanes);
    } else if (ready) {
        memcpy(lanes, ready, (size_t)count * sizeof *lanes);
    } else if (at->node->kind == NB_EXPR_VARIABLE) {
        nb_lanes_fill(lanes, NB_INT64, cursor->lanes[at->node->number - NB_MAX_AXES].data, count);
    } else {
        (at->node->kind == NB_EXPR_SUM ? sum_lanes : irregular_lanes)(cursor, at, count, lanes);
    }
}

void nb_cursor_guarded(const nb_cursor *cursor, int formula, int guard, int count, int64_t *lanes) {
    nb_course course = cursor->indices->formulas.items[guard].course;
    nb_cursor_lanes(cursor, formula, count, lanes);
    if (course == NB_FLAT || course == NB_SPAN) {
        nb_index span = nb_cursor_span(cursor, guard);
        for (int64_t i = 0, end = nb_smaller(span.first, count); i < end; i++)
            lanes[i] = -1;
        for (int64_t i = span.end; i < count; i++)
            lanes[i] = -1;
        return;
    }
    int64_t holds[NB_TILE];
    nb_cursor_lanes(cursor, guard, count, holds);
    for (int i = 0; i < count; i++)
        lanes[i] = holds[i] ? lanes[i] : -1;
}
