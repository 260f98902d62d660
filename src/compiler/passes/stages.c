/* A long reduction to few results would keep most of a target idle. It becomes two: one over each
 * part of its row, and one over those. The parts have a fixed length, so their number follows the
 * shape of a run, and the order of the sums does not change between runs.
 *
 * A variance, a softmax's sum and an argmax each need an earlier reduction of the same row. A part
 * takes its own instead, and the second stage corrects for that. So the row is read once for both.
 */
#include "compiler/passes.h"

enum { LEAST_UNMERGED = 1 << 16, MOST_DEPTH = 8 };

typedef struct {
    nb_plan *plan;
    size_t ordered; /* the nodes below this have the order that they would be stored in */
} stager;

/* How one reduction's source is cut. */
typedef struct {
    nb_graph *graph;
    nb_value reduction;
    nb_value reshape; /* beneath the source, if the cut follows the axes of that one's input */
    nb_shape whole;   /* those axes, or else the source's */
    uint32_t axes;    /* of `whole`, that the parts run over */
    nb_shape parts;   /* `whole` with the parts along one of `axes`, and then a part's own axis */
    nb_expr at[NB_MAX_RANK],
        inside;        /* where an element of `parts` lies in `whole`, and if it does */
    nb_expr part_size; /* the elements that lie inside */
    nb_shape partials; /* what the second stage reads */
    uint32_t partial_axes;
} cut;

/* ---- Choosing the cut ---- */

static nb_expr volume_of(nb_expr_pool *pool, const nb_shape *shape, uint32_t axes) {
    nb_expr volume = NB_ONE;
    for (int axis = 0; axis < shape->rank; axis++)
        volume = axes >> axis & 1 ? nb_expr_mul(pool, volume, shape->d[axis]) : volume;
    return volume;
}

static bool runs_along_memory(nb_value value, uint32_t axes) {
    for (int place = value->shape.rank; place-- > 0;)
        if (value->shape.d[value->place.order.axis[place]] != NB_ONE)
            return axes >> value->place.order.axis[place] & 1;
    return true;
}

/* A group norm merges some channels with the pixels, which hides that channels lie together. Then
 * the first stage takes the last axes of the value before that reshape, and the second the rest. */
static bool unmerge(const stager *s, cut *c) {
    nb_expr_pool *pool = &c->graph->pool;
    nb_value source = c->reduction->inputs[0], reshape = nb_reshape_beneath(c->graph, source);
    int first = __builtin_ctz(c->axes), rank = source->shape.rank;
    if (!reshape || c->axes != (nb_shape_long_axes(&source->shape) & -(1U << first)) ||
        nb_evaluate(&s->plan->opt, nb_shape_volume(pool, &source->shape)) < LEAST_UNMERGED ||
        rank + 1 > NB_MAX_RANK)
        return false;
    nb_value base = reshape->inputs[0];
    nb_expr length = volume_of(pool, &source->shape, c->axes);
    for (int axis = 1; axis < base->shape.rank; axis++) {
        uint32_t axes = nb_shape_long_axes(&base->shape) & -(1U << axis);
        nb_expr own = volume_of(pool, &base->shape, axes);
        int64_t each = nb_evaluate(&s->plan->opt, own);
        int64_t groups = each > 0 ? nb_evaluate(&s->plan->opt, length) / each : 0;
        if (!axes || groups < 2 || !nb_expr_same(pool, nb_expr_times(pool, own, groups), length) ||
            runs_along_memory(base, axes))
            continue;
        c->reshape = reshape;
        c->whole = base->shape;
        c->axes = axes;
        c->partials = (nb_shape){.rank = first + 2};
        memcpy(c->partials.d, source->shape.d, (size_t)first * sizeof(nb_expr));
        c->partials.d[first] = nb_expr_number(pool, groups);
        c->partial_axes = 3U << first;
        return true;
    }
    return false;
}

static void lay_out_parts(cut *c, nb_order order, nb_expr length, nb_expr part_length) {
    nb_expr_pool *pool = &c->graph->pool;
    nb_expr count = part_length == length ? nb_expr_min(pool, length, NB_ONE)
                                          : nb_expr_div_up(pool, length, part_length);
    int outermost = -1, own = c->whole.rank;
    c->parts = c->whole;
    c->parts.d[c->parts.rank++] = part_length;
    for (int place = own; place-- > 0;)
        if (c->axes >> order.axis[place] & 1)
            c->parts.d[outermost = (int)order.axis[place]] = NB_ONE;
    c->parts.d[outermost] = count;
    nb_shape_variables(pool, &c->parts, c->at);
    nb_expr start = nb_expr_mul(pool, c->at[outermost], part_length);
    nb_expr rest = nb_expr_add(pool, start, c->at[own]);
    c->inside = part_length == length ? NB_ONE : nb_expr_less(pool, rest, length);
    c->part_size = nb_expr_min(pool, part_length, nb_expr_sub(pool, length, start));
    c->at[own] = NB_ZERO;
    for (int place = own; place-- > 0;) {
        int axis = (int)order.axis[place];
        if (!(c->axes >> axis & 1))
            continue;
        c->at[axis] = axis == outermost ? rest : nb_expr_mod(pool, rest, c->whole.d[axis]);
        rest = nb_expr_div(pool, rest, c->whole.d[axis]);
    }
    if (c->reshape) {
        c->partials.d[c->partials.rank - 1] = count;
    } else {
        c->partials = c->parts;
        c->partials.d[own] = NB_ONE;
        c->partial_axes = c->axes;
    }
}

static bool choose_cut(stager *s, nb_value reduction, cut *c) {
    nb_graph *graph = s->plan->graph;
    nb_expr_pool *pool = &graph->pool;
    nb_value source = reduction->inputs[0];
    for (; s->ordered < graph->nodes.count; s->ordered++)
        graph->nodes.items[s->ordered]->place.order =
            nb_natural_order(graph, graph->nodes.items[s->ordered]);
    *c = (cut){graph, reduction, .whole = source->shape,
               .axes = (uint32_t)reduction->attributes.axes & nb_shape_long_axes(&source->shape)};
    nb_value laid_out = unmerge(s, c) ? c->reshape->inputs[0] : source;
    nb_expr length = volume_of(pool, &c->whole, c->axes);
    int64_t part_length = nb_abilities_of(s->plan)->part_length(
        s->plan->device, nb_evaluate(&s->plan->opt, volume_of(pool, &c->whole, ~c->axes)),
        nb_evaluate(&s->plan->opt, length), runs_along_memory(laid_out, c->axes));
    if (c->whole.rank == NB_MAX_RANK || (!part_length && !c->reshape))
        return false;
    lay_out_parts(c, laid_out->place.order, length,
                  part_length ? nb_expr_number(pool, part_length) : length);
    return true;
}

/* ---- The two stages ---- */

/* A value of the source's shape, in parts. Elements past the row's end are unspecified. */
static nb_value in_parts(const cut *c, nb_value value, int depth) {
    nb_graph *graph = c->graph;
    if (!value || !c->reshape || value->primitive != NB_MAP || depth == MOST_DEPTH ||
        nb_reshape_beneath(graph, value) != c->reshape)
        return nb_reindex_masked(graph, nb_reshape(graph, value, c->whole), c->parts, c->at,
                                 c->inside, (nb_scalar){0});
    nb_value inputs[3];
    nb_node draft = *value;
    for (int i = 0; i < value->input_count; i++)
        inputs[i] = in_parts(c, value->inputs[i], depth + 1);
    draft.shape = c->parts;
    nb_graph_absorb(graph, value);
    return nb_with_inputs(graph, &draft, inputs);
}

static nb_value first_stage(const cut *c, nb_opcode code, nb_value parts) {
    nb_graph *graph = c->graph;
    if (!parts)
        return NULL;
    nb_value nothing =
        nb_scalar_constant(graph, parts->type, nb_opcode_identity(code, parts->type));
    parts = nb_select(graph, nb_iota(graph, NB_BOOL, c->parts, c->inside), parts, nothing);
    return nb_reduce(graph, code, parts, 1U << c->whole.rank);
}

static nb_value as_partials(const cut *c, nb_value first) {
    return nb_reshape(c->graph, first, c->partials);
}

/* A value of the source's shape that is the same all along each row. */
static nb_value beside_partials(const cut *c, nb_value value) {
    nb_shape shape = c->partials;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.d[axis] = c->partial_axes >> axis & 1 ? NB_ONE : shape.d[axis];
    return nb_reshape(c->graph, nb_shrink(c->graph, value, (uint32_t)c->reduction->attributes.axes),
                      shape);
}

static nb_value second_stage(const cut *c, nb_opcode code, nb_value partials) {
    return nb_reshape(c->graph, nb_reduce(c->graph, code, partials, c->partial_axes),
                      c->reduction->shape);
}

static nb_value in_two_stages(const cut *c, nb_opcode code, nb_value x) {
    return second_stage(c, code, as_partials(c, first_stage(c, code, in_parts(c, x, 0))));
}

/* ---- Reductions that need an earlier one. Each gives NULL for any other. ---- */

/* Whether `repeated` is what this pass has made of that reduction of x, along its rows. */
static bool is_own_result(const cut *c, nb_value repeated, nb_opcode code, nb_value x) {
    return repeated == nb_broadcast(c->graph, in_two_stages(c, code, x), x->shape);
}

static bool is_own_mean(const cut *c, nb_value repeated, nb_value x) {
    nb_value mean = nb_is_plain_reindex(repeated) ? repeated->inputs[0] : repeated;
    return (nb_node_is_map(mean, NB_DIV) || nb_node_is_map(mean, NB_MUL)) &&
           mean->inputs[0] == in_two_stages(c, NB_ADD, x) && !(mean->inputs[1]->varying) &&
           repeated == nb_broadcast(c->graph, mean, x->shape);
}

/* Over a part of n elements with a mean of m, sum (x - mean)^2 = sum (x - m)^2 + n (m - mean)^2. */
static nb_value squared_deviations(const cut *c, nb_value source) {
    nb_graph *graph = c->graph;
    if (!nb_node_is_map(source, NB_MUL) || source->inputs[0] != source->inputs[1] ||
        !nb_node_is_map(source->inputs[0], NB_SUB))
        return NULL;
    nb_value x = source->inputs[0]->inputs[0], mean = source->inputs[0]->inputs[1];
    if (!is_own_mean(c, mean, x))
        return NULL;
    nb_value parts = in_parts(c, x, 0), sums = first_stage(c, NB_ADD, parts);
    if (!sums)
        return NULL;
    nb_value sizes = nb_cast(graph, nb_iota(graph, NB_INT64, sums->shape, c->part_size), x->type);
    nb_value means = nb_div(graph, sums, sizes), within = nb_sub(graph, parts, means);
    nb_value squares = first_stage(c, NB_ADD, nb_mul(graph, within, within));
    nb_value between = nb_sub(graph, as_partials(c, means), beside_partials(c, mean));
    between = nb_mul(graph, nb_mul(graph, between, between), as_partials(c, sizes));
    return second_stage(c, NB_ADD, nb_add(graph, as_partials(c, squares), between));
}

/* Over a part whose peak is m, sum exp(x - peak) = exp(m - peak) sum exp(x - m). */
static nb_value sum_of_powers(const cut *c, nb_value source) {
    nb_graph *graph = c->graph;
    if (!nb_node_is_map(source, NB_EXP) || !nb_node_is_map(source->inputs[0], NB_SUB))
        return NULL;
    nb_value x = source->inputs[0]->inputs[0], peak = source->inputs[0]->inputs[1];
    if (!is_own_result(c, peak, NB_MAX, x))
        return NULL;
    nb_value parts = in_parts(c, x, 0), peaks = first_stage(c, NB_MAX, parts);
    /* A part that is all -inf has to give 0, and no NaN. */
    nb_value finite = nb_with_number(graph, NB_MAX, peaks, -nb_type_limit(x->type));
    nb_value sums = first_stage(c, NB_ADD, nb_unary(graph, NB_EXP, nb_sub(graph, parts, finite)));
    nb_value factors =
        nb_unary(graph, NB_EXP, nb_sub(graph, as_partials(c, peaks), beside_partials(c, peak)));
    return second_stage(c, NB_ADD, nb_mul(graph, as_partials(c, sums), factors));
}

/* The position of a row's extreme is one of those that the parts with that extreme find. */
static nb_value position_of_extreme(const cut *c, nb_opcode code, nb_value source) {
    nb_graph *graph = c->graph;
    if (!nb_node_is_map(source, NB_SELECT) ||
        source->inputs[2]->varying & c->reduction->attributes.axes)
        return NULL;
    nb_value found = source->inputs[0], otherwise = source->inputs[2];
    nb_value equal = nb_node_is_map(found, NB_OR) ? found->inputs[0] : found;
    if (!nb_node_is_map(equal, NB_EQUAL))
        return NULL;
    nb_value x = equal->inputs[0], extreme = equal->inputs[1];
    if (found != nb_is_extreme(graph, x, extreme) || x->type == NB_BOOL)
        return NULL;
    nb_opcode kind = is_own_result(c, extreme, NB_MAX, x) ? NB_MAX : NB_MIN;
    if (!is_own_result(c, extreme, kind, x))
        return NULL;
    nb_value parts = in_parts(c, x, 0), extremes = first_stage(c, kind, parts);
    nb_value positions =
        first_stage(c, code,
                    nb_select(graph, nb_is_extreme(graph, parts, extremes),
                              in_parts(c, source->inputs[1], 0), in_parts(c, otherwise, 0)));
    found = nb_is_extreme(graph, as_partials(c, extremes), beside_partials(c, extreme));
    return second_stage(
        c, code, nb_select(graph, found, as_partials(c, positions), beside_partials(c, otherwise)));
}

static nb_value stage_reduction(nb_graph *graph, nb_value node, void *state) {
    cut c;
    if (node->primitive != NB_REDUCE || node->constant || !choose_cut(state, node, &c))
        return node;
    nb_opcode code = (nb_opcode)node->attributes.code;
    nb_value source = node->inputs[0], staged = NULL;
    if (nb_type_is_half(node->type) && (code == NB_ADD || code == NB_MUL))
        return nb_cast(graph, in_two_stages(&c, code, nb_cast(graph, source, NB_FLOAT32)),
                       node->type);
    if (code == NB_MIN || code == NB_MAX)
        staged = position_of_extreme(&c, code, source);
    else if (code == NB_ADD && nb_type_is_float(node->type))
        staged = nb_node_is_map(source, NB_EXP) ? sum_of_powers(&c, source)
                                                : squared_deviations(&c, source);
    return staged ? staged : in_two_stages(&c, code, source);
}

nb_status nb_stage_reductions(nb_plan *plan) {
    return nb_graph_rewrite(plan->graph, stage_reduction, &(stager){plan, 0});
}
