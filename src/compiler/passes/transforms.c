/* Makes each Fourier transform of what a target runs, once the profile has bounded its length.
 *
 * A short one is a product with a table. One whose length has no prime factor above 5 is an NB_FFT,
 * or two rounds of those if it is too long for one. Any other, and one whose length is not fixed,
 * is a convolution of such a length, by Bluestein's algorithm. The last axis of every value here
 * holds a real part, and perhaps an imaginary one. */
#include "compiler/passes.h"
#include "ir/graph/routines.h"
#include <math.h>

/* The longest that a table beats: an NB_FFT, and Bluestein's algorithm. */
enum { SHORT = 32, SHORT_IF_ROUGH = 512, LONGEST = 1 << 29, MOST_TABULATED = 1 << 23 };

static bool is_smooth(int64_t length) {
    for (int64_t factor = 2; factor <= 5; factor++)
        while (length > 1 && length % factor == 0)
            length /= factor;
    return length == 1;
}

/* ---- Complex numbers ---- */

static nb_value integer(nb_graph *graph, nb_expr value) {
    return nb_iota(graph, NB_INT64, (nb_shape){0}, value);
}

/* The coordinates along an axis that has `later` ones of extent 1 after it. */
static nb_value counting(nb_graph *graph, nb_expr extent, int later) {
    nb_shape shape = {1 + later, {extent}};
    for (int axis = 1; axis <= later; axis++)
        shape.d[axis] = NB_ONE;
    return nb_iota(graph, NB_INT64, shape, nb_expr_variable(&graph->pool, 0, extent));
}

/* A quarter of a turn, either way round. Its cosine is not quite 0, which gives a real signal's
 * first bin an imaginary part of 1e-16 times the real one. That sign decides whether an exported
 * atan2 makes pi or -pi of a negative bin, and vocoders feed that phase to further layers. It is pi
 * in PyTorch; ONNX Runtime computes an exact 0, and so -pi, where the period is a power of 2. */
static double quarter_turn(const nb_expr_pool *pool, nb_expr period) {
    return __builtin_popcountll((uint64_t)nb_expr_high(pool, period)) == 1 ? 0.25 : -0.75;
}

/* exp(-2 pi i turns / period), times i where `quarters` is 1. Those two are int64, and have a last
 * axis of 1. */
static nb_value roots(nb_graph *graph, nb_type type, nb_value turns, nb_expr period,
                      nb_value quarters) {
    nb_value whole = integer(graph, period),
             part = counting(graph, nb_expr_number(&graph->pool, 2), 0);
    nb_value share =
        nb_div(graph, nb_cast(graph, nb_binary(graph, NB_REM, turns, whole), NB_FLOAT64),
               nb_cast(graph, whole, NB_FLOAT64));
    part = nb_cast(graph, quarters ? nb_sub(graph, part, quarters) : part, NB_FLOAT64);
    share = nb_add(graph, share,
                   nb_with_number(graph, NB_MUL, part, quarter_turn(&graph->pool, period)));
    nb_value table = nb_cast(
        graph, nb_unary(graph, NB_COS, nb_with_number(graph, NB_MUL, share, 2 * M_PI)), type);
    int64_t size =
        table && table->constant ? nb_shape_fixed_volume(&graph->pool, &table->shape) : -1;
    return size >= 0 && size <= MOST_TABULATED ? nb_computed_constant(graph, table, type) : table;
}

/* b has both parts. */
static nb_value times(nb_graph *graph, nb_value a, nb_value b) {
    if (!a || !b || a->shape.d[a->shape.rank - 1] == NB_ONE)
        return nb_mul(graph, a, b);
    int last = b->shape.rank - 1;
    nb_value signs = nb_cast(graph, counting(graph, b->shape.d[last], 0), a->type);
    signs = nb_with_number(graph, NB_SUB, nb_add(graph, signs, signs), 1);
    nb_value turned = nb_mul(graph, nb_reverse(graph, a, a->shape.rank - 1), signs);
    return nb_add(graph, nb_mul(graph, a, nb_slice_axis(graph, b, last, NB_ZERO, NB_ONE)),
                  nb_mul(graph, turned, nb_slice_axis(graph, b, last, NB_ONE, NB_ONE)));
}

/* ---- The forms. Each takes x [rows, length, parts], and gives [rows, bins, 2]. ---- */

static nb_value by_table(nb_graph *graph, nb_value x, nb_expr bins) {
    nb_expr_pool *pool = &graph->pool;
    const nb_expr *d = x->shape.d;
    nb_value turns = nb_mul(graph, counting(graph, d[1], 3), counting(graph, bins, 1));
    nb_value table = roots(graph, x->type, turns, d[1], counting(graph, d[2], 2));
    nb_expr depth = nb_expr_mul(pool, d[1], d[2]);
    nb_value y =
        nb_matmul(graph, nb_reshape(graph, x, (nb_shape){2, {d[0], depth}}),
                  nb_reshape(graph, table, (nb_shape){2, {depth, nb_expr_times(pool, bins, 2)}}));
    return nb_reshape(graph, y, (nb_shape){3, {d[0], bins, nb_expr_number(pool, 2)}});
}

static nb_value by_fft(nb_graph *graph, nb_value x, nb_expr bins);

/* Transforms x [rows, a, b, parts] along a, and gives [rows, b, a, 2]. */
static nb_value of_columns(nb_graph *graph, nb_value x) {
    if (!(x = nb_transpose(graph, x, (const int[]){0, 2, 1, 3})))
        return NULL;
    nb_shape shape = x->shape;
    nb_shape rows = {3,
                     {nb_expr_mul(&graph->pool, shape.d[0], shape.d[1]), shape.d[2], shape.d[3]}};
    shape.d[3] = nb_expr_number(&graph->pool, 2);
    return nb_reshape(graph, by_fft(graph, nb_reshape(graph, x, rows), shape.d[2]), shape);
}

static nb_value by_fft(nb_graph *graph, nb_value x, nb_expr bins) {
    if (!x)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    const nb_expr *d = x->shape.d;
    nb_shape shape = {3, {d[0], bins, nb_expr_number(pool, 2)}};
    int64_t length = nb_expr_low(pool, d[1]),
            most = NB_MAX_FFT_BYTES / 2 / (int64_t)nb_type_size(x->type);
    if (length <= most)
        return nb_graph_add(graph, &(nb_node){.primitive = NB_DFT,
                                              .type = x->type,
                                              .shape = shape,
                                              .attributes.variant = NB_FFT,
                                              .input_count = 1,
                                              .inputs = &x});
    int64_t first = nb_smaller(most, (int64_t)sqrt((double)length));
    while (length % first != 0)
        first--;
    nb_expr a = nb_expr_number(pool, first), b = nb_expr_number(pool, length / first);
    nb_value y = of_columns(graph, nb_reshape(graph, x, (nb_shape){4, {d[0], a, b, d[2]}}));
    nb_value turns = nb_mul(graph, counting(graph, b, 2), counting(graph, a, 1));
    y = of_columns(graph, times(graph, y, roots(graph, x->type, turns, d[1], NULL)));
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    return nb_reindex(
        graph, y, shape,
        (nb_expr[]){at[0], nb_expr_mod(pool, at[1], a), nb_expr_div(pool, at[1], a), at[2]});
}

/* 2 j k = j j + k k - (k - j) (k - j), so with c[j] = exp(-pi i j j / length), the transform is c
 * times the convolution of x c with the conjugate of c. */
static nb_value by_convolution(nb_graph *graph, nb_value x, nb_expr bins) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr length = x->shape.d[1], two = nb_expr_number(pool, 2), at[NB_MAX_RANK] = {0};
    int64_t room = nb_expr_high(pool, length) +
                   nb_smaller(nb_expr_high(pool, bins), nb_expr_high(pool, length)) - 1;
    while (!is_smooth(room))
        room++;
    nb_expr period = nb_expr_number(pool, room), twice = nb_expr_times(pool, length, 2);
    nb_value j = counting(graph, length, 1);
    nb_value chirp = roots(graph, x->type, nb_mul(graph, j, j), twice, NULL);
    nb_shape shape = {3, {x->shape.d[0], period, two}};
    nb_shape_variables(pool, &shape, at);
    nb_value signal = nb_reindex_masked(graph, times(graph, x, chirp), shape, at,
                                        nb_expr_less(pool, at[1], length), (nb_scalar){0});

    j = counting(graph, period, 1);
    j = nb_select(graph, nb_binary(graph, NB_LESS, j, integer(graph, bins)), j,
                  nb_sub(graph, j, integer(graph, period)));
    nb_value filter =
        roots(graph, x->type, nb_unary(graph, NB_NEG, nb_mul(graph, j, j)), twice, NULL);
    filter = nb_unsqueeze(graph, nb_with_number(graph, NB_DIV, filter, (double)room), 1);
    nb_value y = by_fft(
        graph, times(graph, by_fft(graph, signal, period), by_fft(graph, filter, period)), period);
    shape.d[1] = bins;
    nb_shape_variables(pool, &shape, at);
    at[1] = nb_expr_mod(pool, nb_expr_sub(pool, period, at[1]), period);
    return times(graph, nb_reindex(graph, y, shape, at),
                 nb_slice_axis(graph, chirp, 0, NB_ZERO, bins));
}

static nb_value factor(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    if (node->primitive != NB_DFT)
        return node;
    nb_value x = node->inputs[0];
    nb_expr bins = node->shape.d[1];
    int64_t most = nb_expr_high(&graph->pool, x->shape.d[1]);
    bool is_fixed = nb_expr_is_number(&graph->pool, x->shape.d[1]);
    if (most > LONGEST)
        return nb_graph_fail(graph, NB_ERROR_UNSUPPORTED,
                             "layer \"%s\": a Fourier transform can be longer than %d; %s",
                             nb_origin_name(graph, node->origin), LONGEST,
                             nb_advice_on_bound(&graph->pool, x->shape.d[1]));
    if (most <= (is_fixed && !is_smooth(most) ? SHORT_IF_ROUGH : SHORT))
        return by_table(graph, x, bins);
    return is_fixed && is_smooth(most) ? by_fft(graph, x, bins) : by_convolution(graph, x, bins);
}

nb_status nb_factor_transforms(nb_graph *graph) {
    return nb_graph_has(graph, NB_DFT) ? nb_graph_rewrite(graph, factor, NULL)
                                       : nb_graph_status(graph);
}
