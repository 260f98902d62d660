/* Follows the floating-point arithmetic that exporters do on extents, such as ceil(height / 2), as
 * ratios of integers. Only what floating point gets exactly is followed, for extents below 2^20.
 * Where rounding shows, the arithmetic is instead repeated step by step, which gives right extents,
 * but ones that the simplifier can tell little about. */
#include "ir/graph/int32.h"
#include "layers/checks.h"
#include "layers/real_steps.h"
#include <math.h>

enum { MAX_STEPS = 2048, EXACT_DENOMINATOR = 256, EXACT_IN_FLOAT32 = 1 << 24 };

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
    const nb_id_map *images; /* NULL if only constants are followed */
    int steps;
    bool repeats;         /* then each `top` is a float, as real_steps.h holds one */
    bool unwraps;         /* int32 arithmetic is guarded against wrapping */
    nb_expr is_too_large; /* for float32 to agree with the ratios */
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

static bool take_remainder(nb_expr_pool *pool, ratio a, ratio b, ratio *result) {
    nb_expr x = nb_expr_mul(pool, a.top, b.bottom), y = nb_expr_mul(pool, b.top, a.bottom);
    *result = (ratio){nb_expr_mod(pool, x, y), nb_expr_mul(pool, a.bottom, b.bottom), 1, false};
    return a.factor == 1 && b.factor == 1 && !a.is_rounded && !b.is_rounded &&
           nb_expr_low(pool, x) >= 0 && nb_expr_low(pool, y) >= 0;
}

static bool apply(follower *f, nb_opcode code, nb_type type, const ratio *of, ratio *result) {
    nb_expr_pool *pool = f->pool;
    if (f->repeats)
        return nb_real_step(pool, code, type, of[0].top, of[1].top, &result->top);
    switch (code) {
    case NB_CAST: *result = of[0]; return of[0].factor == 1 || of[0].is_rounded;
    case NB_FLOOR: *result = whole(floor_of(pool, of[0])); return true;
    case NB_CEIL: *result = whole(ceiling_of(pool, of[0])); return true;
    case NB_ROUND: *result = whole(nearest(pool, of[0])); return of[0].factor == 1;
    case NB_NEG: return combine(pool, NB_SUB, whole(NB_ZERO), of[0], result);
    case NB_MUL: return multiply(pool, of[0], of[1], result);
    case NB_DIV: return divide(pool, of[0], of[1], result);
    case NB_REM: return take_remainder(pool, of[0], of[1], result);
    case NB_ADD:
    case NB_SUB:
    case NB_MIN:
    case NB_MAX: return combine(pool, code, of[0], of[1], result);
    default: return false;
    }
}

static bool follow(follower *f, nb_value x, const nb_expr *at, ratio *result);

/* An element of an integer or bool tensor. */
static bool follow_integer(follower *f, nb_value x, const nb_expr *at, nb_expr *result) {
    if (!f->images || !nb_as_expression(f->graph, nb_id_map_get(f->images, x->id), result))
        return false;
    *result = nb_expr_substitute(f->pool, *result, UINT8_MAX, at);
    if (f->unwraps)
        *result = nb_without_wrapping(f->graph, *result);
    return true;
}

/* The host has no remainder of floats, but one of exact values is exact. */
static bool repeat_remainder(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    f->repeats = false;
    bool known = follow(f, x, at, result);
    f->repeats = true;
    return known &&
           nb_real_step(f->pool, NB_DIV, x->type,
                        nb_real_cast(f->pool, result->top, NB_INT64, x->type),
                        nb_real_cast(f->pool, result->bottom, NB_INT64, x->type), &result->top);
}

static bool follow_map(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_opcode code = (nb_opcode)x->attributes.code;
    nb_expr value = NB_ZERO;
    nb_type from = x->inputs[0]->type;
    if (code == NB_CAST && !nb_type_is_float(from)) {
        bool known = follow_integer(f, x->inputs[0], at, &value);
        *result = whole(f->repeats ? nb_real_cast(f->pool, value, from, x->type) : value);
        return known;
    }
    if (code == NB_REM && f->repeats)
        return repeat_remainder(f, x, at, result);
    ratio of[2] = {whole(NB_ZERO), whole(NB_ZERO)};
    int first = code == NB_SELECT;
    for (int i = 0; first + i < x->input_count; i++)
        if (i == 2 || !follow(f, x->inputs[first + i], at, &of[i]))
            return false;
    if (code == NB_CAST && f->repeats) {
        *result = whole(nb_real_cast(f->pool, of[0].top, from, x->type));
        return true;
    }
    if (code != NB_SELECT)
        return apply(f, code, x->type, of, result);
    if (!f->repeats || !follow_integer(f, x->inputs[0], at, &value))
        return false;
    *result = whole(nb_expr_select(f->pool, value, of[0].top, of[1].top));
    return true;
}

/* Adds to `at` the coordinates of the element at a row-major position in a fixed shape. */
static void locate(nb_expr_pool *pool, const nb_shape *shape, int64_t position, nb_expr *at) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t extent = nb_larger(nb_expr_low(pool, shape->d[axis]), 1);
        at[axis] = nb_expr_plus(pool, at[axis], position % extent);
        position /= extent;
    }
}

/* In row-major order. A product of extents soon has more digits than float32. */
static bool follow_reduction(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_opcode code = (nb_opcode)x->attributes.code;
    nb_shape reduced = x->inputs[0]->shape;
    for (int axis = 0; axis < reduced.rank; axis++)
        if (!(x->attributes.axes >> axis & 1))
            reduced.d[axis] = NB_ONE;
    int64_t count = nb_shape_fixed_volume(f->pool, &reduced);
    if (count < 1 || count > NB_MAX_ELEMENTS ||
        (code == NB_MUL && x->type == NB_FLOAT32 && !f->repeats))
        return false;
    for (int64_t i = 0; i < count; i++) {
        nb_expr inner[NB_MAX_RANK];
        memcpy(inner, at, sizeof inner);
        locate(f->pool, &reduced, i, inner);
        ratio of[2] = {*result, whole(NB_ZERO)};
        if (!follow(f, x->inputs[0], inner, i ? &of[1] : result) ||
            (i && !apply(f, code, x->type, of, result)))
            return false;
    }
    return true;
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
        *result = whole(nb_real_of_number(f->pool, x->type, value));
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

static bool follow_reindex(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_expr mask = nb_expr_substitute(f->pool, x->attributes.mask, UINT8_MAX, at);
    nb_expr inner[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < x->inputs[0]->shape.rank; axis++)
        inner[axis] = nb_expr_substitute(f->pool, x->attributes.coordinates[axis], UINT8_MAX, at);
    if (mask == NB_ONE)
        return follow(f, x->inputs[0], inner, result);
    if (!f->repeats || (mask != NB_ZERO && !follow(f, x->inputs[0], inner, result)))
        return false;
    nb_expr fill = nb_real_of_number(f->pool, x->type, x->attributes.fill.real);
    *result = whole(nb_expr_select(f->pool, mask, result->top, fill));
    return true;
}

/* What a branch that shapes choose has left in its stack's one row. */
static bool follow_branch(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    nb_value stack = x->inputs[0], loop = x->inputs[1];
    if (!f->repeats || stack->primitive != NB_STACK || loop->input_count > 1)
        return false;
    nb_value row = stack->inputs[0];
    nb_expr runs = stack->scope->attributes.value, inner[NB_MAX_RANK] = {0};
    int64_t position = nb_expr_low(f->pool, at[1]);
    if (nb_expr_high(f->pool, runs) > 1 || at[0] != NB_ZERO || !nb_expr_is_number(f->pool, at[1]) ||
        position < 0 || position >= nb_shape_fixed_volume(f->pool, &row->shape))
        return false;
    locate(f->pool, &row->shape, position, inner);
    if (!follow(f, row, inner, result))
        return false;
    result->top = nb_expr_select(f->pool, runs, result->top, NB_ZERO);
    return true;
}

static bool follow_node(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    if (nb_is_plain_reindex(x) || (x->primitive == NB_REINDEX && !x->constant))
        return follow_reindex(f, x, at, result);
    if (x->constant)
        return follow_constant(f, x, at, result);
    if (x->primitive == NB_ENTER)
        return follow(f, x->inputs[0], at, result);
    if (x->primitive == NB_EXIT)
        return follow_branch(f, x, at, result);
    if (x->primitive == NB_CONCAT)
        return follow_concat(f, x, at, result);
    if (x->primitive == NB_REDUCE)
        return follow_reduction(f, x, at, result);
    if (nb_node_is_map(x, NB_POW) && x->inputs[1]->constant) { /* a square or a square root */
        nb_value exponent = nb_computed(f->graph, nb_shrink(f->graph, x->inputs[1], UINT8_MAX));
        double power = 0;
        x = exponent && nb_uniform(f->graph, exponent, &power) && power == 0.5
                ? nb_unary(f->graph, NB_SQRT, x->inputs[0])
                : nb_binary(f->graph, NB_POW, x->inputs[0], exponent);
        return x && !nb_node_is_map(x, NB_POW) && follow(f, x, at, result);
    }
    return x->primitive == NB_MAP && follow_map(f, x, at, result);
}

/* Up to 16 times an extent is taken to fit, so that ceil(height / 2) stays simple. An area or
 * samples * rate soon does not. */
static void check_digits(follower *f, nb_expr top) {
    nb_expr_pool *pool = f->pool;
    const int64_t most = (int64_t)16 * INT32_MAX;
    if (nb_expr_low(pool, top) >= -most && nb_expr_high(pool, top) <= most)
        return;
    nb_expr size = nb_expr_max(pool, top, nb_expr_times(pool, top, -1));
    f->is_too_large = nb_expr_max(pool, f->is_too_large,
                                  nb_expr_less(pool, nb_expr_number(pool, EXACT_IN_FLOAT32), size));
}

/* The element of x at `at`, which has NB_MAX_RANK entries and no variables. */
static bool follow(follower *f, nb_value x, const nb_expr *at, ratio *result) {
    bool is_followed =
        x->type == NB_FLOAT32 || x->type == NB_FLOAT64 || (f->repeats && nb_type_is_half(x->type));
    if (++f->steps > MAX_STEPS || !is_followed || !follow_node(f, x, at, result))
        return false;
    if (x->type == NB_FLOAT32 && !f->repeats)
        check_digits(f, result->top);
    return true;
}

static bool follow_element(follower *f, nb_value x, int64_t position, ratio *result) {
    nb_expr at[NB_MAX_RANK] = {0};
    f->pool = &f->graph->pool;
    f->steps = 0;
    f->is_too_large = NB_ZERO;
    locate(f->pool, &x->shape, position, at);
    *result = whole(NB_ZERO);
    return follow(f, x, at, result);
}

/* Where the extents decide whether the ratio holds, a profile's ranges mostly settle that. */
static bool follow_cast(follower f, nb_value cast, int64_t position, nb_expr *result) {
    nb_value x = cast->inputs[0];
    ratio value;
    nb_expr rounding_shows = NB_ONE;
    if (cast->type != NB_BOOL && follow_element(&f, x, position, &value)) {
        *result = truncated(f.pool, value);
        rounding_shows = f.is_too_large;
        if (rounding_shows == NB_ZERO || nb_expr_is_number(f.pool, *result))
            return true;
    }
    f.repeats = true;
    if (!follow_element(&f, x, position, &value))
        return false;
    *result = nb_expr_select(f.pool, rounding_shows,
                             nb_real_cast(f.pool, value.top, x->type, cast->type), *result);
    return true;
}

static bool follow_comparison(follower f, nb_value node, int64_t position, nb_expr *result) {
    nb_expr_pool *pool = &f.graph->pool;
    ratio a, b;
    f.repeats = true;
    if (!follow_element(&f, node->inputs[0], position, &a) ||
        !follow_element(&f, node->inputs[1], position, &b))
        return false;
    *result = nb_node_is_map(node, NB_LESS)    ? nb_expr_less(pool, a.top, b.top)
              : nb_node_is_map(node, NB_EQUAL) ? nb_expr_equal(pool, a.top, b.top)
                                               : nb_expr_less_equal(pool, a.top, b.top);
    return true;
}

nb_value nb_follow_reals(nb_graph *graph, nb_value node, const nb_id_map *images) {
    int64_t count = nb_shape_fixed_volume(&graph->pool, &node->shape);
    bool casts = nb_node_is_map(node, NB_CAST) &&
                 (node->type == NB_INT64 || node->type == NB_INT32 || node->type == NB_BOOL);
    bool compares = nb_node_is_map(node, NB_LESS) || nb_node_is_map(node, NB_LESS_EQUAL) ||
                    nb_node_is_map(node, NB_EQUAL);
    if (count < 0 || count > NB_MAX_ELEMENTS || !(casts || compares) ||
        !nb_type_is_float(node->inputs[0]->type))
        return NULL;
    nb_expr elements[NB_MAX_ELEMENTS] = {0};
    follower f = {.graph = graph, .images = images};
    for (int64_t i = 0; i < count; i++)
        if (!(casts ? follow_cast(f, node, i, &elements[i])
                    : follow_comparison(f, node, i, &elements[i])))
            return NULL;
    return nb_from_elements(graph, node->type, node->shape, elements);
}

bool nb_follow_real(nb_graph *graph, nb_value x, int64_t position, const nb_id_map *images,
                    nb_expr *real) {
    nb_expr_pool *pool = &graph->pool;
    follower f = {.graph = graph, .images = images, .unwraps = true};
    ratio value;
    /* 2 * height / height is a number. */
    if (follow_element(&f, x, position, &value) && value.factor == 1 &&
        nb_expr_mod(pool, value.top, value.bottom) == NB_ZERO) {
        *real = nb_expr_real(pool, NB_EXPR_TO_REAL, nb_expr_div(pool, value.top, value.bottom),
                             NB_ZERO);
        return true;
    }
    f.repeats = true;
    bool known = follow_element(&f, x, position, &value);
    *real = value.top;
    return known;
}
