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

/* `givers` has, for each symbol, the input that gave its range. */
static nb_status apply(const nb_graph *graph, const nb_input_range *given, nb_profile_bounds *range,
                       const char **givers) {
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
        if (symbol < 0)
            continue;
        if (givers[symbol] &&
            (range->min[symbol] != min || range->opt[symbol] != opt || range->max[symbol] != max))
            return NB_INVALID("inputs \"%s\" and \"%s\" give different ranges for the dimension "
                              "\"%s\", which they share",
                              givers[symbol], port->name, graph->pool.symbols.items[symbol].name);
        givers[symbol] = port->name;
        range->min[symbol] = min;
        range->opt[symbol] = opt;
        range->max[symbol] = max;
    }
    return NB_OK;
}

static nb_status check_covered(const nb_graph *graph, const nb_port *port,
                               const char *const *givers) {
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

/* Sets each measured symbol in `point` to the most that it can be between `low` and `high`. */
static nb_status bound_measures(const nb_graph *graph, const int64_t *low, const int64_t *high,
                                int64_t *point) {
    if (graph->measures.count == 0)
        return NB_OK;
    nb_bounds bounds;
    NB_TRY(nb_bounds_init(&bounds, graph, low, high));
    for (size_t i = 0; i < graph->measures.count; i++) {
        int64_t symbol = graph->measures.items[i]->attributes.port;
        point[symbol] = bounds.symbols[symbol].high;
    }
    nb_bounds_release(&bounds);
    return NB_OK;
}

nb_status nb_profile_resolve(const nb_profile *profile, const nb_graph *graph,
                             nb_profile_bounds *range) {
    const char **givers = NB_NEW(const char *, graph->pool.symbols.count);
    nb_status status = givers ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && profile && i < profile->inputs.count; i++)
        status = apply(graph, &profile->inputs.items[i], range, givers);
    for (size_t i = 0; status == NB_OK && i < graph->inputs.count; i++)
        status = check_covered(graph, &graph->inputs.items[i], givers);
    nb_free((void *)givers);
    NB_TRY(status);
    NB_TRY(bound_measures(graph, range->opt, range->opt, range->opt));
    return bound_measures(graph, range->min, range->max, range->max);
}
