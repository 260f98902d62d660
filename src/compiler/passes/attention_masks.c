/* The causal part of a mask becomes an attribute, and its windows and lengths become bounds, so
 * that no square is stored for them. That is done only where every row, a fully masked one too,
 * keeps the weights that the model gives it. */
#include "compiler/passes/attention_masks.h"
#include "compiler/passes/attention_bounds.h"
#include <math.h>

enum { ROW_AXIS = 2, KEY_AXIS = 3, MAX_DEPTH = 8 };

typedef struct {
    nb_graph *graph;
    nb_shape shape;
    nb_attributes *attributes;
    nb_key_bounds *bounds; /* NULL if there are to be none */
    int parts;             /* taken out so far */
} splitter;

/* A value that is `yes` where a condition holds and `no` elsewhere. */
typedef struct {
    nb_value condition; /* NULL if it is `expression` */
    nb_expr expression;
    double yes, no;
} choice;

nb_value nb_opened_map(nb_graph *graph, nb_value value) {
    if (!nb_is_plain_reindex(value) || value->inputs[0]->primitive != NB_MAP)
        return value;
    nb_node draft = *value->inputs[0];
    nb_value inputs[3];
    for (int i = 0; i < draft.input_count; i++)
        inputs[i] = nb_reindex(graph, draft.inputs[i], value->shape, value->attributes.coordinates);
    draft.shape = value->shape;
    nb_value map = nb_with_inputs(graph, &draft, inputs);
    return map ? map : value;
}

/* ---- Values that take two numbers ---- */

static double element(nb_value constant, int64_t index) {
    return nb_scalar_to_double(
        constant->type,
        nb_scalar_load(constant->type, nb_node_read(constant)->data, (size_t)index));
}

/* A constant matrix with one number up to a diagonal and another past it, read at `at`. */
static bool as_triangle(nb_expr_pool *pool, nb_value constant, const nb_expr *at, choice *result) {
    int rank = constant->shape.rank;
    int64_t volume = nb_shape_fixed_volume(pool, &constant->shape), diagonal = 0;
    if (rank < 2 || volume < 2 || nb_shape_long_axes(&constant->shape) != 3U << (rank - 2))
        return false;
    int64_t columns = nb_expr_low(pool, constant->shape.d[rank - 1]);
    *result = (choice){.yes = element(constant, 0), .no = element(constant, columns - 1)};
    while (diagonal + 1 < columns && element(constant, diagonal + 1) == result->yes)
        diagonal++;
    for (int64_t i = 0; i < volume; i++)
        if (element(constant, i) !=
            (i % columns <= i / columns + diagonal ? result->yes : result->no))
            return false;
    result->expression =
        nb_expr_less_equal(pool, at[rank - 1], nb_expr_plus(pool, at[rank - 2], diagonal));
    return true;
}

static double rounded(nb_type type, double number) {
    double bytes;
    nb_scalar_store(type, &bytes, 0, nb_scalar_of(type, number));
    return nb_scalar_to_double(type, nb_scalar_load(type, &bytes, 0));
}

/* What `map` gives where its input `position` is `number`, and any other is uniform. */
static bool apply(const nb_graph *graph, nb_value map, int position, double *number) {
    double operands[2] = {*number, *number}, result;
    if (map->input_count == 2 &&
        !nb_uniform(graph, map->inputs[1 - position], &operands[1 - position]))
        return false;
    switch (map->attributes.code) {
    case NB_CAST: result = map->type == NB_BOOL ? *number != 0 : *number; break;
    case NB_NOT: result = map->type == NB_BOOL ? *number == 0 : NAN; break;
    case NB_ADD: result = operands[0] + operands[1]; break;
    case NB_SUB: result = operands[0] - operands[1]; break;
    case NB_MUL: result = operands[0] * operands[1]; break;
    case NB_EQUAL: result = operands[0] == operands[1]; break;
    default: return false;
    }
    *number = isnan(result) ? 0 : rounded(map->type, result);
    return *number == result;
}

static bool as_choice(nb_graph *graph, nb_value value, int depth, choice *result) {
    value = nb_opened_map(graph, value);
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &value->shape, at);
    if (value->primitive == NB_CONSTANT && as_triangle(&graph->pool, value, at, result))
        return true;
    if (nb_is_plain_reindex(value) && value->inputs[0]->primitive == NB_CONSTANT &&
        as_triangle(&graph->pool, value->inputs[0], value->attributes.coordinates, result))
        return true;
    for (int i = 0; value->primitive == NB_MAP && value->input_count < 3 && depth < MAX_DEPTH &&
                    i < value->input_count;
         i++)
        if (apply(graph, value, i, &(double){0}) &&
            as_choice(graph, value->inputs[i], depth + 1, result) &&
            apply(graph, value, i, &result->yes) && apply(graph, value, i, &result->no))
            return true;
    if (value->type == NB_BOOL) {
        bool is_iota = value->primitive == NB_IOTA;
        *result = (choice){is_iota ? NULL : value, value->attributes.value, 1, 0};
        return true;
    }
    if (value->primitive == NB_REINDEX) {
        *result = (choice){.expression = value->attributes.mask,
                           .no = nb_scalar_to_double(value->type, value->attributes.fill)};
        return nb_uniform(graph, value->inputs[0], &result->yes);
    }
    if (!nb_node_is_map(value, NB_SELECT))
        return false;
    *result = (choice){.condition = value->inputs[0]};
    return nb_uniform(graph, value->inputs[1], &result->yes) &&
           nb_uniform(graph, value->inputs[2], &result->no);
}

/* ---- Taking those parts out. Each function gives what is left. ---- */

static nb_expr split_expression(splitter *s, nb_expr keeps) {
    nb_expr_pool *pool = &s->graph->pool;
    const nb_expr_node *node = nb_expr_at(pool, keeps);
    const nb_expr_node *opposite = nb_expr_at(pool, nb_expr_not(pool, keeps));
    if (node->kind == NB_EXPR_MIN || opposite->kind == NB_EXPR_MAX) {
        nb_expr parts[2];
        for (int i = 0; i < 2; i++)
            parts[i] = split_expression(s, node->kind == NB_EXPR_MIN
                                               ? node->terms[i].expr
                                               : nb_expr_not(pool, opposite->terms[i].expr));
        return nb_expr_min(pool, parts[0], parts[1]);
    }
    nb_expr margin; /* not negative where it keeps */
    if (node->kind == NB_EXPR_LESS)
        margin =
            nb_expr_plus(pool, nb_expr_sub(pool, node->terms[1].expr, node->terms[0].expr), -1);
    else if (opposite->kind == NB_EXPR_LESS)
        margin = nb_expr_sub(pool, opposite->terms[0].expr, opposite->terms[1].expr);
    else
        return keeps;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &s->shape, at);
    nb_expr offset = nb_expr_add(pool, margin, nb_expr_sub(pool, at[KEY_AXIS], at[ROW_AXIS]));
    if (nb_expr_variables(pool, offset)) {
        if (!s->bounds || !nb_bound_by_margin(s->bounds, margin))
            return keeps;
        s->parts++;
        return NB_ONE;
    }
    s->attributes->value =
        s->attributes->causal ? nb_expr_min(pool, s->attributes->value, offset) : offset;
    s->attributes->causal = 1;
    s->parts++;
    return NB_ONE;
}

static nb_value split_condition(splitter *s, nb_value condition, bool keeps_when, int depth);

/* The result is true where it keeps. */
static nb_value split_choice(splitter *s, const choice *chosen, bool keeps_when, int depth) {
    if (chosen->condition)
        return split_condition(s, chosen->condition, keeps_when, depth + 1);
    nb_expr keeps =
        keeps_when ? chosen->expression : nb_expr_not(&s->graph->pool, chosen->expression);
    return nb_iota(s->graph, NB_BOOL, s->shape, split_expression(s, keeps));
}

/* Likewise. */
static nb_value split_condition(splitter *s, nb_value condition, bool keeps_when, int depth) {
    nb_value map = nb_opened_map(s->graph, condition);
    choice chosen;
    if (depth < MAX_DEPTH && nb_node_is_map(map, keeps_when ? NB_AND : NB_OR)) {
        nb_value first = split_condition(s, map->inputs[0], keeps_when, depth + 1);
        return nb_binary(s->graph, NB_AND, first,
                         split_condition(s, map->inputs[1], keeps_when, depth + 1));
    }
    if (depth < MAX_DEPTH && as_choice(s->graph, map, 0, &chosen) && chosen.condition != map &&
        chosen.yes != chosen.no)
        return split_choice(s, &chosen, keeps_when == (chosen.yes != 0), depth);
    if (!s->bounds || !nb_bound_by_comparison(s->bounds, map, keeps_when))
        return keeps_when ? condition : nb_unary(s->graph, NB_NOT, condition);
    s->parts++;
    return nb_iota(s->graph, NB_BOOL, s->shape, NB_ONE);
}

static nb_value number(const splitter *s, double value) {
    return nb_broadcast(s->graph,
                        nb_scalar_constant(s->graph, NB_FLOAT32, nb_scalar_of(NB_FLOAT32, value)),
                        s->shape);
}

/* `is_all` says that nothing else is done to the scores. Then `fill` can stand for a finite number,
 * as it cannot where something may be added to that. */
static nb_value split_addend(splitter *s, nb_value addend, bool is_all, int depth) {
    nb_graph *graph = s->graph;
    nb_value map = nb_opened_map(graph, addend), rest = NULL;
    int known = s->parts;
    choice chosen;
    if (as_choice(graph, map, 0, &chosen) && (chosen.yes == 0) != (chosen.no == 0)) {
        double fill = chosen.yes + chosen.no;
        if (fill == -INFINITY || (is_all && fill < NB_ABSORBING))
            rest = nb_select(graph, split_choice(s, &chosen, chosen.yes == 0, 0), number(s, 0),
                             number(s, -INFINITY));
        if (s->parts > known)
            s->attributes->fill.real = fill;
    } else if (depth < MAX_DEPTH / 2 && nb_node_is_map(map, NB_ADD)) {
        rest = split_addend(s, map->inputs[0], false, depth + 1);
        rest = nb_add(graph, rest, split_addend(s, map->inputs[1], false, depth + 1));
    }
    return s->parts > known ? rest : nb_cast(graph, addend, NB_FLOAT32);
}

/* ---- Combining ---- */

static bool fills_finitely(const nb_masking *masking) {
    return masking->value->type == NB_BOOL && masking->fill != -INFINITY;
}

/* `mask`, followed by one more masking. `may_split` is false if a later one may overwrite -inf. */
static nb_value combine(splitter *s, nb_value mask, const nb_masking *masking, bool is_all,
                        bool may_split) {
    nb_graph *graph = s->graph;
    graph->origin = masking->value->origin;
    nb_value value = nb_reshape(graph, masking->value, s->shape);
    if (!value)
        return NULL;
    if (value->type != NB_BOOL) {
        value = may_split && masking->factor > 0
                    ? split_addend(s, value, is_all && masking->factor == 1, 0)
                    : nb_cast(graph, value, NB_FLOAT32);
        return nb_add(graph, mask, nb_with_number(graph, NB_MUL, value, masking->factor));
    }
    double fill = rounded(NB_FLOAT32, masking->fill * masking->factor);
    if (is_all || (may_split && fill == -INFINITY)) {
        s->attributes->fill.real = fill;
        nb_value keeps = split_condition(s, value, masking->keeps_when, 0);
        double everywhere;
        if (!nb_uniform(graph, keeps, &everywhere) || everywhere == 0)
            s->attributes->code = NB_SELECT;
        return nb_select(graph, keeps, mask, number(s, -INFINITY));
    }
    if (!(fill < NB_ABSORBING))
        return NULL;
    s->attributes->code = NB_SELECT;
    return masking->keeps_when ? nb_select(graph, value, mask, number(s, fill))
                               : nb_select(graph, value, number(s, fill), mask);
}

static nb_value combine_all(splitter *s, const nb_maskings *maskings) {
    nb_attributes *attributes = s->attributes;
    attributes->fill.real = -INFINITY;
    nb_value mask = number(s, 0);
    for (int i = 0; mask && i < maskings->count; i++) {
        bool may_split = true;
        for (int later = i + 1; later < maskings->count; later++)
            may_split &= !fills_finitely(&maskings->items[later]);
        mask = combine(s, mask, &maskings->items[i], maskings->count == 1, may_split);
    }
    if (attributes->fill.real != -INFINITY)
        attributes->code = NB_SELECT;
    return mask;
}

/* Bounds are of use only if the keys outside them are sure to weigh nothing. */
nb_value nb_combine_maskings(nb_graph *graph, const nb_maskings *maskings, nb_shape shape,
                             nb_attributes *attributes, nb_value *bounds) {
    nb_key_bounds found = {.graph = graph, .shape = shape};
    nb_attributes bounded = *attributes;
    nb_value mask = combine_all(&(splitter){graph, shape, &bounded, &found, 0}, maskings);
    double fill = bounded.fill.real, rest;
    bool skips =
        fill == -INFINITY || (fill < NB_ABSORBING && nb_uniform(graph, mask, &rest) && rest == 0);
    *bounds = NULL;
    if ((found.first || found.end) &&
        (!skips || nb_expr_high(&graph->pool, shape.d[KEY_AXIS]) > INT32_MAX))
        return combine_all(&(splitter){graph, shape, attributes, NULL, 0}, maskings);
    *attributes = bounded;
    *bounds = nb_bounds_input(&found, attributes);
    return mask;
}

/* ---- Rows with no key ---- */

static bool is_minus_infinity(const nb_graph *graph, nb_value value) {
    double number;
    return nb_uniform(graph, value, &number) && number == -INFINITY;
}

/* Whether `probe` is what the first `count` maskings make of scores that are all 0 or 1. They may
 * be an addend, and then selections of -inf. */
static bool is_masked_alike(const nb_graph *graph, nb_value probe, const nb_masking *maskings,
                            int count) {
    if (count == 0) {
        probe = nb_is_plain_reindex(probe) ? probe->inputs[0] : probe;
        return nb_node_is_map(probe, NB_CAST) && probe->inputs[0]->type == NB_BOOL;
    }
    const nb_masking *last = &maskings[count - 1];
    if (last->value->type == NB_BOOL)
        return last->keeps_when && last->fill == -INFINITY && nb_node_is_map(probe, NB_SELECT) &&
               probe->inputs[0] == last->value && is_minus_infinity(graph, probe->inputs[2]) &&
               is_masked_alike(graph, probe->inputs[1], maskings, count - 1);
    return count == 1 && last->factor == 1 &&
           (probe == last->value ||
            (nb_node_is_map(probe, NB_ADD) && probe->inputs[1] == last->value &&
             is_masked_alike(graph, probe->inputs[0], maskings, 0)));
}

bool nb_marks_masked_rows(nb_graph *graph, nb_value marks, const nb_maskings *maskings) {
    nb_value test = nb_is_plain_reindex(marks) ? marks->inputs[0] : marks;
    if (!nb_node_is_map(test, NB_EQUAL) || !is_minus_infinity(graph, test->inputs[1]) ||
        nb_broadcast(graph, test, marks->shape) != marks)
        return false;
    nb_value peaks = test->inputs[0];
    if (peaks->primitive != NB_REDUCE || peaks->attributes.code != NB_MAX ||
        peaks->attributes.axes != 1U << (peaks->shape.rank - 1))
        return false;
    nb_value probe = nb_broadcast(graph, peaks->inputs[0], marks->shape);
    return probe && is_masked_alike(graph, probe, maskings->items, maskings->count);
}
