#include "layers/interpolation.h"

enum { MAX_TAPS = 4 };

/* Along one spatial axis: the pixels around each point, and their weights. */
typedef struct {
    nb_value index[MAX_TAPS], weight[MAX_TAPS];
} neighbours;

typedef struct {
    nb_value input;
    nb_shape shape;
    int spatial, taps;
    neighbours along[NB_MAX_SPATIAL];
} sampling;

/* Component `component` of each point, as [N, 1, spatial...], in pixels of an axis of `extent`. */
static nb_value pixel_coordinates(nb_graph *graph, nb_value grid, int component, nb_expr extent,
                                  bool align_corners) {
    nb_expr_pool *pool = &graph->pool;
    int last = grid->shape.rank - 1;
    nb_value unit = nb_slice_axis(graph, grid, last, nb_expr_number(pool, component), NB_ONE);
    unit = nb_widened(graph, nb_unsqueeze(graph, nb_squeeze(graph, unit, 1U << last), 1U << 1));
    nb_value span = nb_from_expression(graph, nb_compute_type(grid->type), (nb_shape){0},
                                       nb_expr_plus(pool, extent, align_corners ? -1 : 0));
    nb_value twice = nb_mul(graph, nb_with_number(graph, NB_ADD, unit, 1), span);
    nb_value at = nb_with_number(graph, NB_MUL,
                                 nb_with_number(graph, NB_SUB, twice, align_corners ? 0 : 1), 0.5);
    return nb_with_number(graph, NB_MIN, nb_with_number(graph, NB_MAX, at, -0x1p40), 0x1p40);
}

static nb_value index_inside(nb_graph *graph, nb_value index, nb_expr extent,
                             const nb_grid_sample_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr last = nb_expr_plus(pool, extent, -1);
    if (options->border == NB_BORDER_CONSTANT)
        return index;
    if (options->border == NB_BORDER_EDGE)
        return nb_binary(graph, NB_MIN, nb_with_number(graph, NB_MAX, index, 0),
                         nb_iota(graph, NB_INT64, (nb_shape){0}, last));
    nb_expr length = options->border == NB_BORDER_WRAP
                         ? extent
                         : nb_expr_times(pool, options->align_corners ? last : extent, 2);
    nb_value period = nb_iota(graph, NB_INT64, (nb_shape){0}, length);
    nb_value phase = nb_binary(graph, NB_REM, index, period);
    phase = nb_binary(graph, NB_REM, nb_add(graph, phase, period), period);
    if (options->border == NB_BORDER_WRAP)
        return phase;
    /* The mirror stands on the outer pixels' centers, or else on their edges. */
    nb_value mirrored = nb_sub(graph, period, phase);
    return nb_binary(graph, NB_MIN, phase,
                     nb_with_number(graph, NB_SUB, mirrored, options->align_corners ? 0 : 1));
}

static neighbours neighbours_of(nb_graph *graph, nb_value at, nb_expr extent, const sampling *s,
                                const nb_grid_sample_options *options) {
    neighbours near = {0};
    nb_value base = nb_unary(graph, s->taps == 1 ? NB_ROUND : NB_FLOOR, at);
    nb_value fraction = nb_cast(graph, nb_sub(graph, at, base), s->input->type);
    for (int tap = 0; tap < s->taps; tap++) {
        int offset = tap - (s->taps - 1) / 2;
        nb_value index = nb_with_number(graph, NB_ADD, nb_cast(graph, base, NB_INT64), offset);
        near.index[tap] = index_inside(graph, index, extent, options);
        if (s->taps > 1)
            near.weight[tap] =
                nb_interpolation_weight(graph, nb_with_number(graph, NB_SUB, fraction, offset),
                                        options->interpolation, NB_USUAL_CUBIC_COEFFICIENT);
    }
    return near;
}

/* Interpolates along the axes from `axis` on, at the `indices` of the earlier ones. */
static nb_value sample(nb_graph *graph, const sampling *s, int axis, nb_value *indices) {
    if (axis == s->spatial || axis == NB_MAX_SPATIAL) {
        nb_expr at[NB_MAX_RANK] = {0};
        nb_shape_variables(&graph->pool, &s->shape, at);
        return nb_gather(graph, s->input, s->shape, at, (1U << s->shape.rank) - 4, indices);
    }
    nb_value sum = NULL;
    for (int tap = 0; tap < s->taps; tap++) {
        indices[axis] = s->along[axis].index[tap];
        nb_value part = sample(graph, s, axis + 1, indices);
        part = s->taps > 1 ? nb_mul(graph, part, s->along[axis].weight[tap]) : part;
        sum = tap ? nb_add(graph, sum, part) : part;
    }
    return sum;
}

static bool check_operands(nb_graph *graph, nb_value x, nb_value grid,
                           const nb_grid_sample_options *options) {
    int rank = x->shape.rank;
    if ((unsigned)options->interpolation > NB_INTERPOLATION_CUBIC ||
        (unsigned)options->border > NB_BORDER_WRAP)
        return NB_REFUSE(graph, "the interpolation or the border is of no known kind");
    return nb_layer_check(graph, NB_CHECK_RESERVED(options)) &&
           nb_check_rank(graph, x, "the input", 3, 2 + NB_MAX_SPATIAL) &&
           nb_check_rank(graph, grid, "the grid", rank, rank) &&
           nb_check_floats(graph, grid, "the grid") &&
           (options->interpolation == NB_INTERPOLATION_NEAREST ||
            nb_check_floats(graph, x, "the input")) &&
           nb_check_equal(graph, x->shape.d[0], grid->shape.d[0],
                          "the input and the grid differ in batch") &&
           nb_check_equal(graph, grid->shape.d[rank - 1], nb_expr_number(&graph->pool, rank - 2),
                          "the grid's points and the input differ in their number of axes");
}

static nb_value lower_grid_sample(nb_graph *graph, nb_value x, nb_value grid,
                                  const nb_grid_sample_options *options) {
    if (!check_operands(graph, x, grid, options))
        return NULL;
    sampling s = {.input = nb_widened(graph, x),
                  .shape = x->shape,
                  .spatial = x->shape.rank - 2,
                  .taps = 1 << options->interpolation};
    s.shape.d[0] = grid->shape.d[0];
    for (int axis = 0; s.input && axis < s.spatial; axis++) {
        nb_expr extent = x->shape.d[2 + axis];
        nb_value at =
            pixel_coordinates(graph, grid, s.spatial - 1 - axis, extent, options->align_corners);
        s.along[axis] = neighbours_of(graph, at, extent, &s, options);
        s.shape.d[2 + axis] = grid->shape.d[1 + axis];
    }
    nb_value indices[NB_MAX_SPATIAL] = {0};
    return nb_cast(graph, sample(graph, &s, 0, indices), x->type);
}

nb_tensor *nb_network_add_grid_sample(nb_network *network, nb_tensor *input, nb_tensor *grid,
                                      const nb_grid_sample_options *options) {
    static const nb_grid_sample_options usual = {.interpolation = NB_INTERPOLATION_LINEAR};
    nb_graph *graph = nb_layer_begin(network, "grid_sample");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value points = nb_layer_operand(network, grid, "the grid");
    return nb_layer_end(
        network,
        x && points ? lower_grid_sample(graph, x, points, options ? options : &usual) : NULL);
}
