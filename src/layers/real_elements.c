/* Follows the floating-point arithmetic that exporters do on extents, such as ceil(height / 2), as
 * ratios of integers. Only what floating point gets exactly is followed, for extents below 2^24.
 * Where rounding shows, float32 arithmetic is instead repeated step by step, which gives right
 * extents, but ones that the simplifier can tell little about. */
#include "layers/checks.h"
#include <math.h>

enum { MAX_STEPS = 512, EXACT_DENOMINATOR = 256 };

/* top / bottom * factor. A value that floating point has rounded can be made an integer, but any
 * further arithmetic would carry its error. */
typedef struct {
    nb_expr top, bottom; /* bottom > 0 */
    float factor;
    bool is_rounded;
} ratio;

typedef struct {
    nb_graph *graph;
    nb_expr_pool *pool;
    const nb_id_map *images;
    int steps;
    bool repeats; /* then each `top` is a float32, as nb_expr_real holds one */
} follower;

static ratio whole(nb_expr value) {
    return (ratio){value, NB_ONE, 1, false};
}

static bool of_number(nb_expr_pool *pool, nb_type type, double value, ratio *result) {
    int64_t bottom = 1;
    while (bottom <= EXACT_DENOMINATOR && value * (double)bottom != floor(value * (double)bottom))
        bottom *= 2;
    if (bottom > EXACT_DENOMINATOR)
        *result = (ratio){NB_ONE, NB_ONE, (float)value, false};
    else if (fabs(value) < 0x1p32)
        *result = (ratio){nb_expr_number(pool, (int64_t)(value * (double)bottom)),
                          nb_expr_number(pool, bottom), 1, false};
    return fabs(value) < 0x1p32 && (bottom <= EXACT_DENOMINATOR || type == NB_FLOAT32);
}

static nb_expr floor_of(nb_expr_pool *pool, ratio x) {
    return x.factor == 1 ? nb_expr_div(pool, x.top, x.bottom)
                         : nb_expr_scale(pool, x.top, x.factor);
}

static nb_expr ceiling_of(nb_expr_pool *pool, ratio x) {
    if (x.factor == 1)
        return nb_expr_div_up(pool, x.top, x.bottom);
    return nb_expr_times(pool, nb_expr_scale(pool, x.top, -x.factor), -1);
}

static nb_expr truncated(nb_expr_pool *pool, ratio x) {
    nb_expr down = floor_of(pool, x);
    return nb_expr_select(pool, nb_expr_less(pool, down, NB_ZERO), ceiling_of(pool, x), down);
}

/* To the nearest, and from halfway to the even one. */
static nb_expr nearest(nb_expr_pool *pool, ratio x) {
    nb_expr top = nb_expr_add(pool, nb_expr_times(pool, x.top, 2), x.bottom);
    nb_expr bottom = nb_expr_times(pool, x.bottom, 2), up = nb_expr_div(pool, top, bottom);
    nb_expr is_tie = nb_expr_equal(pool, nb_expr_mod(pool, top, bottom), NB_ZERO);
    return nb_expr_sub(pool, up,
                       nb_expr_min(pool, is_tie, nb_expr_mod(pool, up, nb_expr_number(pool, 2))));
}

static bool multiply(nb_expr_pool *pool, ratio a, ratio b, ratio *result) {
    bool is_scaled = a.factor != 1 || b.factor != 1;
    *result = (ratio){nb_expr_mul(pool, a.top, b.top), nb_expr_mul(pool, a.bottom, b.bottom),
                      a.factor * b.factor, is_scaled};
    return !a.is_rounded && !b.is_rounded &&
           (!is_scaled || (result->bottom == NB_ONE && (a.factor == 1 || b.factor == 1)));
}

static bool divide(nb_expr_pool *pool, ratio a, ratio b, ratio *result) {
    int64_t sign = nb_expr_high(pool, b.top) < 0 ? -1 : 1;
    ratio inverse = {nb_expr_times(pool, b.bottom, sign), nb_expr_times(pool, b.top, sign),
                     b.factor, b.is_rounded};
    int64_t least = nb_expr_low(pool, inverse.bottom);
    if (b.factor != 1 || least < 0 || inverse.bottom == NB_ZERO ||
        !multiply(pool, a, inverse, result))
        return false;
    result->is_rounded |= !nb_expr_is_number(pool, inverse.bottom) || (least & (least - 1)) != 0;
    return true;
}

/* Adding an exact value to a rounded quotient cannot move it across an integer. */
static bool combine(nb_expr_pool *pool, nb_opcode code, ratio a, ratio b, ratio *result) {
    nb_expr x = nb_expr_mul(pool, a.top, b.bottom), y = nb_expr_mul(pool, b.top, a.bottom);
    nb_expr top = code == NB_ADD   ? nb_expr_add(pool, x, y)
                  : code == NB_SUB ? nb_expr_sub(pool, x, y)
                  : code == NB_MIN ? nb_expr_min(pool, x, y)
                                   : nb_expr_max(pool, x, y);
    *result = (ratio){top, nb_expr_mul(pool, a.bottom, b.bottom), 1, a.is_rounded || b.is_rounded};
    return a.factor == 1 && b.factor == 1 && !(a.is_rounded && b.is_rounded);
}

static nb_expr rounded_real(nb_expr_pool *pool, nb_expr x, int64_t direction) {
    nb_expr down =
        nb_expr_real(pool, NB_EXPR_REAL_FLOOR, nb_expr_times(pool, x, -direction), NB_ZERO);
    return nb_expr_times(pool, down, -direction);
}

static nb_expr truncated_real(nb_expr_pool *pool, nb_expr x) {
    return nb_expr_select(pool, nb_expr_less(pool, x, NB_ZERO), rounded_real(pool, x, 1),
                          rounded_real(pool, x, -1));
}

static bool repeat(nb_expr_pool *pool, nb_opcode code, nb_expr a, nb_expr b, nb_expr *result) {
    switch (code) {
    case NB_CAST: *result = a; return true;
    case NB_FLOOR:
    case NB_CEIL:
        *result = nb_expr_real(pool, NB_EXPR_TO_REAL,
                               rounded_real(pool, a, code == NB_CEIL ? 1 : -1), NB_ZERO);
        return true;
    case NB_NEG: *result = nb_expr_times(pool, a, -1); return true;
    case NB_ADD: *result = nb_expr_real(pool, NB_EXPR_REAL_SUM, a, b); return true;
    case NB_SUB: return repeat(pool, NB_ADD, a, nb_expr_times(pool, b, -1), result);
    case NB_MUL: *result = nb_expr_real(pool, NB_EXPR_REAL_PRODUCT, a, b); return true;
    case NB_DIV: *result = nb_expr_real(pool, NB_EXPR_REAL_QUOTIENT, a, b); return true;
    case NB_MIN: *result = nb_expr_min(pool, a, b); return true;
    case NB_MAX: *result = nb_expr_max(pool, a, b); return true;
    default: return false;
    }
}

static bool follow(follower *f, nb_value x, const nb_expr *at, ratio *result);

static bool follow_map(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_expr_pool *pool = f->pool;
    nb_opcode code = (nb_opcode)x->attributes.code;
    nb_expr value = NB_ZERO;
    if (code == NB_CAST && !nb_type_is_float(x->inputs[0]->type)) {
        bool known = nb_as_expression(f->graph, nb_id_map_get(f->images, x->inputs[0]->id), &value);
        *result = whole(nb_expr_substitute(pool, value, UINT8_MAX, at));
        if (f->repeats)
            result->top = nb_expr_real(pool, NB_EXPR_TO_REAL, result->top, NB_ZERO);
        return known;
    }
    ratio of[2] = {whole(NB_ZERO), whole(NB_ZERO)};
    for (int i = 0; i < x->input_count; i++)
        if (i == 2 || !follow(f, x->inputs[i], at, &of[i]))
            return false;
    if (f->repeats)
        return repeat(pool, code, of[0].top, of[1].top, &result->top);
    switch (code) {
    case NB_CAST: *result = of[0]; return of[0].factor == 1 || of[0].is_rounded;
    case NB_FLOOR: *result = whole(floor_of(pool, of[0])); return true;
    case NB_CEIL: *result = whole(ceiling_of(pool, of[0])); return true;
    case NB_ROUND: *result = whole(nearest(pool, of[0])); return of[0].factor == 1;
    case NB_NEG: return combine(pool, NB_SUB, whole(NB_ZERO), of[0], result);
    case NB_MUL: return multiply(pool, of[0], of[1], result);
    case NB_DIV: return divide(pool, of[0], of[1], result);
    case NB_ADD:
    case NB_SUB:
    case NB_MIN:
    case NB_MAX: return combine(pool, code, of[0], of[1], result);
    default: return false;
    }
}

static bool follow_constant(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_expr position =
        nb_dense_address(f->pool, &x->shape, nb_layout_order(NB_LAYOUT_LINEAR, x->shape.rank), at);
    int64_t index = nb_expr_low(f->pool, position);
    if (!nb_expr_is_number(f->pool, position) || index < 0 ||
        index >= nb_shape_fixed_volume(f->pool, &x->shape))
        return false;
    x = nb_computed(f->graph, x);
    if (!x || !x->contents)
        return false;
    double value = nb_scalar_load(x->type, nb_node_read(x)->data, (size_t)index).real;
    if (f->repeats)
        *result = whole(nb_expr_real_number(f->pool, (float)value));
    return f->repeats || of_number(f->pool, x->type, value, result);
}

static bool follow_concat(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_expr inner[NB_MAX_RANK];
    memcpy(inner, at, sizeof inner);
    nb_expr *position = &inner[x->attributes.axis];
    for (int i = 0; i < x->input_count; i++) {
        nb_expr extent = x->inputs[i]->shape.d[x->attributes.axis];
        nb_expr is_here = nb_expr_less(f->pool, *position, extent);
        if (is_here != NB_ZERO)
            return is_here == NB_ONE && follow(f, x->inputs[i], inner, result);
        *position = nb_expr_sub(f->pool, *position, extent);
    }
    return false;
}

/* The element of x at `at`, which has NB_MAX_RANK entries and no variables. */
static bool follow(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    if (++f->steps > MAX_STEPS || (x->type != NB_FLOAT32 && (x->type != NB_FLOAT64 || f->repeats)))
        return false;
    if (nb_is_plain_reindex(x)) {
        nb_expr inner[NB_MAX_RANK] = {0};
        for (int axis = 0; axis < x->inputs[0]->shape.rank; axis++)
            inner[axis] =
                nb_expr_substitute(f->pool, x->attributes.coordinates[axis], UINT8_MAX, at);
        return follow(f, x->inputs[0], inner, result);
    }
    if (x->constant)
        return follow_constant(f, x, at, result);
    if (x->primitive == NB_CONCAT)
        return follow_concat(f, x, at, result);
    if (nb_node_is_map(x, NB_POW) && x->inputs[1]->constant) { /* a square is a product */
        nb_value exponent = nb_computed(f->graph, nb_shrink(f->graph, x->inputs[1], UINT8_MAX));
        x = nb_binary(f->graph, NB_POW, x->inputs[0], exponent);
        return x && !nb_node_is_map(x, NB_POW) && follow(f, x, at, result);
    }
    return x->primitive == NB_MAP && follow_map(f, x, at, result);
}

nb_value nb_follow_reals(nb_graph *graph, nb_value cast, const nb_id_map *images) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr elements[NB_MAX_ELEMENTS] = {0};
    for (int64_t i = 0; i < nb_shape_fixed_volume(pool, &cast->shape); i++) {
        nb_expr at[NB_MAX_RANK] = {0};
        int64_t rest = i;
        for (int axis = cast->shape.rank - 1; axis >= 0; axis--) {
            int64_t extent = nb_larger(nb_expr_low(pool, cast->shape.d[axis]), 1);
            at[axis] = nb_expr_number(pool, rest % extent);
            rest /= extent;
        }
        ratio value = whole(NB_ZERO);
        if (follow(&(follower){graph, pool, images, 0, false}, cast->inputs[0], at, &value))
            elements[i] = truncated(pool, value);
        else if (follow(&(follower){graph, pool, images, 0, true}, cast->inputs[0], at, &value))
            elements[i] = truncated_real(pool, value.top);
        else
            return NULL;
    }
    return nb_from_elements(graph, cast->type, cast->shape, elements);
}
