/* Optimization profiles. */
#include "builder/builder.h"
#include "ir/graph/routines.h"
#include <inttypes.h>

static void release(nb_input_range *input) {
    nb_free(input->name);
    nb_free(input->points);
}

void nb_profile_destroy(nb_profile *profile) {
    for (size_t i = 0; profile && i < profile->inputs.count; i++)
        release(&profile->inputs.items[i]);
    if (profile) {
        nb_free(profile->inputs.items);
        nb_table_release(&profile->positions);
    }
    nb_free(profile);
}

typedef struct {
    const nb_profile *profile;
    const nb_input_range *input;
} replacement;

static bool is_replaced(const void *position, const void *key) {
    const replacement *by = key;
    const nb_input_range *earlier = &by->profile->inputs.items[(size_t)position - 1];
    return earlier->is_values == by->input->is_values &&
           strcmp(earlier->name, by->input->name) == 0;
}

static nb_status set_range(nb_profile *profile, const char *name, bool is_values, size_t count,
                           const int64_t *min, const int64_t *opt, const int64_t *max) {
    int64_t least = is_values ? INT32_MIN : 0;
    for (size_t i = 0; i < count; i++)
        if (min[i] < least || min[i] > opt[i] || opt[i] > max[i] || max[i] > INT32_MAX)
            return NB_INVALID(
                "input \"%s\": %s %zu has min %" PRId64 ", opt %" PRId64 " and max %" PRId64
                ", but they have to be in that order, from %" PRId64 " to %d",
                name, is_values ? "value" : "axis", i, min[i], opt[i], max[i], least, INT32_MAX);
    nb_input_range input = {nb_copy_string(name), is_values, count, NB_NEW(int64_t, 3 * count)};
    if (!input.name || !input.points || !NB_RESERVE(&profile->inputs, profile->inputs.count + 1)) {
        release(&input);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    memcpy(input.points, min, count * sizeof *min);
    memcpy(input.points + count, opt, count * sizeof *opt);
    memcpy(input.points + 2 * count, max, count * sizeof *max);
    uint64_t hash = nb_hash_mix(nb_hash_string(name), is_values);
    size_t position = (size_t)nb_table_find(&profile->positions, hash, is_replaced,
                                            &(replacement){profile, &input});
    if (position) {
        release(&profile->inputs.items[position - 1]);
    } else if (nb_table_insert(&profile->positions, hash, (void *)(profile->inputs.count + 1))) {
        position = ++profile->inputs.count;
    } else {
        release(&input);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    profile->inputs.items[position - 1] = input;
    return NB_OK;
}

nb_status nb_profile_set_shape(nb_profile *profile, const char *input, nb_dims min, nb_dims opt,
                               nb_dims max) {
    NB_REQUIRE(profile);
    NB_REQUIRE(input);
    NB_TRY(nb_dims_check(min, "the minimum", INT64_MIN));
    if (opt.rank != min.rank || max.rank != min.rank)
        return NB_INVALID("input \"%s\": min %s, opt %s and max %s differ in rank", input,
                          nb_dims_label(min).text, nb_dims_label(opt).text,
                          nb_dims_label(max).text);
    return set_range(profile, input, false, (size_t)min.rank, min.d, opt.d, max.d);
}

nb_status nb_profile_set_values(nb_profile *profile, const char *input, const int64_t *min,
                                const int64_t *opt, const int64_t *max, size_t count) {
    NB_REQUIRE(profile);
    NB_REQUIRE(input);
    NB_REQUIRE(min);
    NB_REQUIRE(opt);
    NB_REQUIRE(max);
    return set_range(profile, input, true, count, min, opt, max);
}

nb_status nb_profile_set_data_bound(nb_profile *profile, int64_t most) {
    NB_REQUIRE(profile);
    if (most < 0 || most > INT32_MAX)
        return NB_INVALID("the bound on sizes from data is %" PRId64
                          ", but goes from 1 to %d, or is 0 for none",
                          most, INT32_MAX);
    profile->data_bound = most;
    return NB_OK;
}

/* How much an input's range counts for a symbol that others have too. */
typedef enum { NEVER_READ, SOMETIMES_READ, ALWAYS_READ } weight;

static weight weight_of(const nb_graph *graph, size_t index, const nb_profile_bounds *range) {
    if (!graph->inputs.items[index].branch.chooser)
        return ALWAYS_READ;
    return nb_input_is_read(graph, index, range->min) || nb_input_is_read(graph, index, range->max)
               ? SOMETIMES_READ
               : NEVER_READ;
}

/* `givers` has, for each symbol, 1 + the input that gave its range. Inputs of branches may differ:
 * the symbol then has all their ranges, and the `opt` of one that is read there. */
static nb_status give(const nb_graph *graph, size_t index, size_t symbol, const int64_t *points,
                      nb_profile_bounds *range, size_t *givers) {
    int64_t min = points[0], opt = points[1], max = points[2];
    weight own = weight_of(graph, index, range);
    weight other = givers[symbol] ? weight_of(graph, givers[symbol] - 1, range) : NEVER_READ;
    bool is_rival = givers[symbol] && own == other;
    if (own < other)
        return NB_OK;
    if (is_rival && own == ALWAYS_READ &&
        (range->min[symbol] != min || range->opt[symbol] != opt || range->max[symbol] != max))
        return NB_INVALID("inputs \"%s\" and \"%s\" give different ranges for the dimension "
                          "\"%s\", which they share; give both one range, or the axes different "
                          "names, as an import with `ranges` does",
                          graph->inputs.items[givers[symbol] - 1].name,
                          graph->inputs.items[index].name, graph->pool.symbols.items[symbol].name);
    givers[symbol] = index + 1;
    range->min[symbol] = is_rival ? nb_smaller(range->min[symbol], min) : min;
    range->max[symbol] = is_rival ? nb_larger(range->max[symbol], max) : max;
    if (!is_rival || nb_input_is_read(graph, index, range->opt))
        range->opt[symbol] = opt;
    return NB_OK;
}

static nb_status apply(const nb_graph *graph, const nb_input_range *given, nb_profile_bounds *range,
                       size_t *givers) {
    size_t index;
    NB_TRY(nb_port_find(graph, given->name, &index));
    const nb_port *port = nb_port_at(graph, index);
    nb_label shape = nb_shape_label(&graph->pool, &port->shape);
    if (port->value)
        return NB_INVALID("\"%s\" is an output, and only inputs have ranges", port->name);
    if (given->is_values)
        NB_TRY(nb_port_check_values(graph, port, given->count));
    else if (given->count != (size_t)port->shape.rank)
        return NB_INVALID("input \"%s\" has the shape %s, but its range has rank %zu", port->name,
                          shape.text, given->count);
    for (size_t i = 0; i < given->count; i++) {
        int64_t min = given->points[i], opt = given->points[given->count + i],
                max = given->points[2 * given->count + i];
        int64_t symbol = given->is_values ? (int64_t)(port->first_symbol + i)
                                          : nb_input_symbol(graph, port, (int)i);
        if (symbol < 0 && (min != max || min != nb_expr_low(&graph->pool, port->shape.d[i])))
            return NB_INVALID("input \"%s\" has the shape %s, so axis %zu cannot go from %" PRId64
                              " to %" PRId64,
                              port->name, shape.text, i, min, max);
        if (given->is_values && port->chooses_branch && (min < 0 || max > 1))
            return NB_INVALID("input \"%s\" is a bool, so it cannot go from %" PRId64
                              " to %" PRId64,
                              port->name, min, max);
        if (symbol >= 0)
            NB_TRY(give(graph, index, (size_t)symbol, (int64_t[]){min, opt, max}, range, givers));
    }
    return NB_OK;
}

static nb_status check_covered(const nb_graph *graph, const nb_port *port, const size_t *givers) {
    if (port->decides_shape && nb_shape_fixed_volume(&graph->pool, &port->shape) > 0 &&
        !givers[port->first_symbol])
        return NB_INVALID(
            "input \"%s\" decides a shape, so its values need a range; see nb_profile_set_values",
            port->name);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        int64_t symbol = nb_input_symbol(graph, port, axis);
        if (symbol >= 0 && !givers[symbol])
            return NB_INVALID("input \"%s\" has the dynamic shape %s, so it needs a range; see "
                              "nb_profile_set_shape",
                              port->name, nb_shape_label(&graph->pool, &port->shape).text);
    }
    return NB_OK;
}

/* Gives each measured symbol the most that it can be between `low` and `high`, and the least. */
static nb_status bound_measures(const nb_graph *graph, const int64_t *low, const int64_t *high,
                                int64_t limit, int64_t from, int64_t *least, int64_t *most) {
    nb_bounds bounds;
    NB_TRY(nb_bounds_init_limited(&bounds, graph, low, high, limit, from));
    for (size_t i = 0; i < graph->measures.count; i++) {
        int64_t symbol = graph->measures.items[i]->attributes.port;
        least[symbol] = bounds.symbols[symbol].low;
        most[symbol] = bounds.symbols[symbol].high;
    }
    nb_bounds_release(&bounds);
    return NB_OK;
}

static nb_status find_largest_measured(const nb_graph *graph, const int64_t *point, double *most) {
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &graph->pool, point));
    *most = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const nb_shape *shape = &graph->nodes.items[i]->shape;
        double volume = nb_shape_stage(&graph->pool, shape) > 0;
        for (int axis = 0; axis < shape->rank; axis++)
            volume *= (double)nb_evaluate(&sizes, shape->d[axis]);
        *most = volume > *most ? volume : *most;
    }
    nb_sizes_release(&sizes);
    return NB_OK;
}

/* Sets `opt` for the symbols whose bounds are `from` or more: large enough to tell tactics apart,
 * but with no tensor that a card would have no room for. Gives the elements of the largest. */
static nb_status choose_usual(const nb_graph *graph, int64_t bound, int64_t from,
                              nb_profile_bounds *range, double *largest) {
    enum { USUAL = 256, SHRINKING = 4, MANY_ELEMENTS = 1 << 27 };
    *largest = MANY_ELEMENTS;
    for (int64_t size = bound ? nb_smaller(bound, USUAL) : USUAL; size && *largest >= MANY_ELEMENTS;
         size /= SHRINKING) {
        NB_TRY(bound_measures(graph, range->opt, range->opt, size, from, range->min, range->opt));
        NB_TRY(find_largest_measured(graph, range->opt, largest));
    }
    return NB_OK;
}

/* A plan is tuned for the bounds, unless there are none, or no memory is planned for them. */
static nb_status range_measures(const nb_graph *graph, int64_t bound, nb_profile_bounds *range) {
    double largest;
    if (bound) {
        NB_TRY(bound_measures(graph, range->opt, range->opt, bound, NB_NO_BOUND, range->min,
                              range->opt));
        NB_TRY(find_largest_measured(graph, range->opt, &largest));
    } else {
        NB_TRY(choose_usual(graph, 0, NB_NO_BOUND, range, &largest));
    }
    if (largest >= (double)NB_LEAST_UNBOUNDED)
        NB_TRY(choose_usual(graph, bound, 0, range, &largest));
    return bound_measures(graph, range->min, range->max, bound ? bound : INT64_MAX, NB_NO_BOUND,
                          range->min, range->max);
}

static nb_status apply_all(const nb_profile *profile, bool values, const nb_graph *graph,
                           nb_profile_bounds *range, size_t *givers) {
    for (size_t i = 0; profile && i < profile->inputs.count; i++)
        if (profile->inputs.items[i].is_values == values)
            NB_TRY(apply(graph, &profile->inputs.items[i], range, givers));
    return NB_OK;
}

/* The inputs that choose a branch and have no range take both values. At `opt` they are true, but
 * for those that have a bit in `*falses`, from which their bits are shifted out. */
static void choose_branches(const nb_graph *graph, unsigned *falses, nb_profile_bounds *range,
                            size_t *givers) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        size_t symbol = graph->inputs.items[i].first_symbol;
        if (!graph->inputs.items[i].chooses_branch || givers[symbol])
            continue;
        givers[symbol] = i + 1;
        range->min[symbol] = 0;
        range->opt[symbol] = !(*falses & 1);
        range->max[symbol] = 1;
        *falses >>= 1;
    }
}

static nb_status resolve(const nb_profile *profile, const nb_graph *graph, unsigned *falses,
                         nb_profile_bounds *range) {
    size_t *givers = NB_NEW(size_t, graph->pool.symbols.count);
    nb_status status =
        givers ? apply_all(profile, true, graph, range, givers) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK) {
        choose_branches(graph, falses, range, givers);
        status = apply_all(profile, false, graph, range, givers);
    }
    for (size_t i = 0; status == NB_OK && i < graph->inputs.count; i++)
        status = check_covered(graph, &graph->inputs.items[i], givers);
    nb_free(givers);
    NB_TRY(status);
    return graph->measures.count ? range_measures(graph, profile ? profile->data_bound : 0, range)
                                 : NB_OK;
}

static nb_status runs_at_opt(const nb_graph *graph, const nb_profile_bounds *range, bool *runs) {
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &graph->pool, range->opt));
    *runs = !nb_graph_broken_guard(graph, &sizes, 0);
    nb_sizes_release(&sizes);
    return NB_OK;
}

/* The shapes of `opt` may suit only some branches. If they suit none, the plan will say why. */
nb_status nb_profile_resolve(const nb_profile *profile, const nb_graph *graph,
                             nb_profile_bounds *range) {
    enum { MOST_ATTEMPTS = 256 };
    for (unsigned attempt = 0, left = 0; !left && attempt < MOST_ATTEMPTS; attempt++) {
        bool runs = false;
        left = attempt;
        NB_TRY(resolve(profile, graph, &left, range));
        NB_TRY(runs_at_opt(graph, range, &runs));
        if (runs)
            return NB_OK;
    }
    return resolve(profile, graph, &(unsigned){0}, range);
}
