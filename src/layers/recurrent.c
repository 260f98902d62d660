/* LSTM, GRU and RNN: one matmul projects all steps of the input, and one loop then runs both
 * directions side by side. States are [directions, batch, hidden]. */
#include "layers/bodies.h"
#include "layers/ranges.h"

static const struct {
    int gates, activation_count;
    nb_gate_activation usual[3];
} cells[] = {
    [NB_CELL_RNN] = {1, 1, {{NB_ACTIVATION_TANH, NULL}}},
    [NB_CELL_GRU] = {3, 2, {{NB_ACTIVATION_SIGMOID, NULL}, {NB_ACTIVATION_TANH, NULL}}},
    [NB_CELL_LSTM] = {4,
                      3,
                      {{NB_ACTIVATION_SIGMOID, NULL},
                       {NB_ACTIVATION_TANH, NULL},
                       {NB_ACTIVATION_TANH, NULL}}},
};

typedef struct {
    nb_network *network;
    nb_graph *graph;
    nb_expr_pool *pool;
    nb_cell cell;
    nb_recurrent_options is;
    nb_type type;
    nb_expr steps, directions, batch, hidden, rows; /* rows = gates * hidden */
    nb_value recurrence;                            /* [directions, hidden, rows] */
    nb_value state_bias, peepholes;                 /* [directions, 1, ...], or NULL */
} layer;

typedef struct {
    nb_value state, cell;
} memory;

/* A weight or a state, in the type of the arithmetic; NULL if it is not given. */
static nb_value argument(layer *l, nb_tensor *tensor, const char *what, nb_shape shape) {
    nb_value x = nb_layer_optional(l->network, tensor, what);
    if (!x || !nb_check_rank(l->graph, x, what, shape.rank, shape.rank))
        return NULL;
    if (x->type != l->type)
        return NB_REFUSE(l->graph, "%s is %s, but the input is %s", what, nb_type_name(x->type),
                         nb_type_name(l->type));
    nb_label text = {""};
    nb_label_append(&text, "%s is %s, but has to be %s", what,
                    nb_shape_label(l->pool, &x->shape).text, nb_shape_label(l->pool, &shape).text);
    for (int axis = 0; axis < shape.rank; axis++)
        nb_check_equal(l->graph, x->shape.d[axis], shape.d[axis], text.text);
    return nb_widened(l->graph, nb_with_shape(l->graph, x, shape, text.text));
}

/* `count` gates from the `first` on, along the last of three axes. */
static nb_value gates_of(const layer *l, nb_value x, int first, int count) {
    return nb_slice_axis(l->graph, x, 2, nb_expr_times(l->pool, l->hidden, first),
                         nb_expr_times(l->pool, l->hidden, count));
}

static nb_value plus(const layer *l, nb_value x, nb_value optional) {
    return optional ? nb_add(l->graph, x, optional) : x;
}

/* ---- Cells ---- */

static nb_value activate(const layer *l, nb_value x, int which) {
    const nb_gate_activation *given = l->is.activations;
    const nb_gate_activation *first = &(given ? given : cells[l->cell].usual)[which];
    nb_value y = x ? nb_activate(l->graph, x, first->activation, first->options) : NULL;
    if (!y || !given || l->is.direction != NB_DIRECTION_BOTH)
        return y;
    const nb_gate_activation *second = first + cells[l->cell].activation_count;
    if (second->activation == first->activation && second->options == first->options)
        return y;
    nb_value is_reverse =
        nb_iota(l->graph, NB_BOOL, x->shape, nb_expr_variable(l->pool, 0, l->directions));
    return nb_select(l->graph, is_reverse,
                     nb_activate(l->graph, x, second->activation, second->options), y);
}

static nb_value gate(const layer *l, nb_value sum, int which) {
    if (l->is.clip > 0)
        sum = nb_with_number(l->graph, NB_MIN, nb_with_number(l->graph, NB_MAX, sum, -l->is.clip),
                             l->is.clip);
    return activate(l, sum, which);
}

static nb_value sum_for(const layer *l, nb_value x, nb_value recurrent, int index) {
    return nb_add(l->graph, gates_of(l, x, index, 1), gates_of(l, recurrent, index, 1));
}

static nb_value complement(const layer *l, nb_value x) {
    return nb_sub(l->graph, nb_full_like(l->graph, x, 1), x);
}

static nb_value step_gru(const layer *l, nb_value x, nb_value state) {
    nb_graph *graph = l->graph;
    nb_value recurrent = nb_matmul(graph, state, l->recurrence);
    nb_value update = gate(l, sum_for(l, x, recurrent, 0), 0);
    nb_value reset = gate(l, sum_for(l, x, recurrent, 1), 0);
    nb_value past = nb_mul(graph, reset, plus(l, gates_of(l, recurrent, 2, 1), l->state_bias));
    nb_value fresh = gate(l, nb_add(graph, gates_of(l, x, 2, 1), past), 1);
    return nb_add(graph, nb_mul(graph, complement(l, update), fresh), nb_mul(graph, update, state));
}

/* The reset gate comes before the second product. One tensor holds 1 - update, and beside that the
 * reset state, so each product's epilogue does all that follows it. */
static nb_value step_gru_in_turn(const layer *l, nb_value x, nb_value state) {
    nb_graph *graph = l->graph;
    nb_value recurrent = nb_matmul(graph, state, gates_of(l, l->recurrence, 0, 2));
    nb_value gates = gate(l, nb_add(graph, gates_of(l, x, 0, 2), recurrent), 0);
    if (!gates)
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(l->pool, &gates->shape, at);
    nb_expr is_reset = nb_expr_less_equal(l->pool, l->hidden, at[2]);
    at[2] = nb_expr_sub(l->pool, at[2], l->hidden);
    nb_value beside = nb_reindex_masked(graph, state, gates->shape, at, is_reset, (nb_scalar){0});
    nb_value both = nb_select(graph, nb_iota(graph, NB_BOOL, gates->shape, is_reset),
                              nb_mul(graph, gates, beside), complement(l, gates));
    nb_value past = nb_matmul(graph, gates_of(l, both, 1, 1), gates_of(l, l->recurrence, 2, 1));
    nb_value fresh = gate(l, nb_add(graph, gates_of(l, x, 2, 1), past), 1);
    nb_value share = gates_of(l, both, 0, 1);
    return nb_add(graph, nb_mul(graph, share, fresh), nb_mul(graph, complement(l, share), state));
}

static nb_value lstm_gate(const layer *l, nb_value x, nb_value recurrent, int index,
                          nb_value cell) {
    nb_value peep = nb_mul(l->graph, gates_of(l, l->peepholes, index, 1), cell);
    return gate(l, plus(l, sum_for(l, x, recurrent, index), peep), 0);
}

static memory step_lstm(const layer *l, nb_value x, memory last) {
    enum { INPUT, OUTPUT, FORGET, CELL };
    nb_graph *graph = l->graph;
    nb_value recurrent = nb_matmul(graph, last.state, l->recurrence);
    nb_value input = lstm_gate(l, x, recurrent, INPUT, last.cell);
    nb_value forget =
        l->is.couples_gates ? complement(l, input) : lstm_gate(l, x, recurrent, FORGET, last.cell);
    nb_value cell = nb_add(graph, nb_mul(graph, forget, last.cell),
                           nb_mul(graph, input, gate(l, sum_for(l, x, recurrent, CELL), 1)));
    return (memory){nb_mul(graph, lstm_gate(l, x, recurrent, OUTPUT, cell), activate(l, cell, 2)),
                    cell};
}

static memory step(const layer *l, nb_value x, memory last) {
    if (l->cell == NB_CELL_LSTM)
        return step_lstm(l, x, last);
    if (l->cell == NB_CELL_GRU)
        return (memory){(l->is.resets_after_state ? step_gru : step_gru_in_turn)(l, x, last.state),
                        NULL};
    nb_value recurrent = nb_matmul(l->graph, last.state, l->recurrence);
    return (memory){gate(l, nb_add(l->graph, x, recurrent), 0), NULL};
}

/* ---- Time ---- */

/* Turns [steps, directions, ...] from the order of time into that of iterations, or back. */
static nb_value in_other_order(const layer *l, nb_value x) {
    if (!x)
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(l->pool, &x->shape, at);
    nb_expr is_reverse = l->is.direction == NB_DIRECTION_REVERSE ? NB_ONE : at[1];
    nb_expr from_end = nb_expr_sub(l->pool, nb_expr_plus(l->pool, l->steps, -1), at[0]);
    at[0] = nb_expr_select(l->pool, is_reverse, from_end, at[0]);
    return nb_reindex(l->graph, x, x->shape, at);
}

/* Whether each of the first steps lies within its sequence, as [steps, directions, batch, 1]; NULL
 * if there are no lengths. */
static nb_value find_valid(const layer *l, nb_value lengths, nb_expr steps) {
    nb_graph *graph = l->graph;
    nb_shape shape = {4, {steps, l->directions, l->batch, NB_ONE}};
    if (!lengths)
        return NULL;
    lengths = nb_along_axis(graph, lengths, "the lengths", shape, 2);
    nb_value time = nb_iota(graph, NB_INT64, shape, nb_expr_variable(l->pool, 0, steps));
    return nb_binary(graph, NB_LESS, time, lengths);
}

/* The input's share of each gate, as [steps, directions, batch, rows]. It takes all of the bias
 * but what a GRU's reset gate has to scale. */
static nb_value project(layer *l, nb_value x, nb_value weights, nb_value bias) {
    nb_graph *graph = l->graph;
    nb_expr all = nb_expr_mul(l->pool, l->directions, l->rows);
    weights = nb_reshape(graph, weights, (nb_shape){2, {all, x->shape.d[2]}});
    nb_value sums =
        nb_matmul(graph, nb_widened(graph, x), nb_transpose(graph, weights, (int[]){1, 0}));
    if (bias) {
        int gates = cells[l->cell].gates;
        bias = nb_unsqueeze(graph, bias, 1U << 1);
        nb_value second = gates_of(l, bias, gates, gates);
        if (l->cell == NB_CELL_GRU && l->is.resets_after_state) {
            l->state_bias = gates_of(l, second, 2, 1);
            nb_value parts[] = {gates_of(l, second, 0, 2), nb_full_like(graph, l->state_bias, 0)};
            second = nb_concat(graph, parts, 2, 2);
        }
        bias = nb_add(graph, gates_of(l, bias, 0, gates), second);
        sums = nb_add(graph, sums, nb_reshape(graph, bias, (nb_shape){1, {all}}));
    }
    sums = nb_reshape(graph, sums, (nb_shape){4, {l->steps, l->batch, l->directions, l->rows}});
    return nb_transpose(graph, sums, (int[]){0, 2, 1, 3});
}

static nb_value carry(layer *l, nb_tensor *initial, const char *what, nb_value scope) {
    nb_shape shape = {3, {l->directions, l->batch, l->hidden}};
    nb_value zero = nb_scalar_constant(l->graph, nb_compute_type(l->type), (nb_scalar){0});
    return nb_body_carry(
        l->graph, initial ? argument(l, initial, what, shape) : nb_broadcast(l->graph, zero, shape),
        scope);
}

static nb_value zeros_unless(nb_graph *graph, nb_value optional, nb_value x) {
    return optional ? nb_select(graph, optional, x, nb_full_like(graph, x, 0)) : x;
}

/* Gives the states of all steps, and leaves the last ones in `last`. */
static nb_value run(layer *l, nb_value projected, memory *last) {
    nb_graph *graph = l->graph;
    nb_value lengths = nb_layer_optional(l->network, l->is.lengths, "the lengths");
    lengths = nb_within_range(l->network, lengths, NB_CHECK_LENGTH, l->steps);
    nb_value valid = find_valid(l, lengths, l->steps);
    const nb_body *body = nb_body_create(l->network, NB_BODY_LOOP, l->network->body, l->steps);
    if (!body)
        return NULL;
    nb_value time =
        nb_body_carry(graph, nb_scalar_constant(graph, NB_INT64, (nb_scalar){0}), body->scope);
    memory now = {carry(l, l->is.initial_state, "the initial state", body->scope), NULL};
    if (l->cell == NB_CELL_LSTM)
        now.cell = carry(l, l->is.initial_cell, "the initial cell", body->scope);
    memory next = step(l, nb_slice_at(graph, in_other_order(l, projected), 0, time), now);
    if (valid) {
        nb_value counts = nb_slice_at(graph, in_other_order(l, valid), 0, time);
        next.state = nb_select(graph, counts, next.state, now.state);
        next.cell = nb_select(graph, counts, next.cell, now.cell);
    }
    nb_value stack = nb_stack(graph, next.state, body->scope);
    nb_value link = nb_next(graph, next.state, now.state, stack);
    link = now.cell ? nb_next(graph, next.cell, now.cell, link) : link;
    link = nb_next(graph, nb_with_number(graph, NB_ADD, time, 1), time, link);
    nb_value loop = nb_close_scope(graph, link, NULL);
    nb_value started = nb_squeeze(graph, find_valid(l, lengths, NB_ONE), 1);
    *last = (memory){zeros_unless(graph, started, nb_exit(graph, now.state, loop)),
                     zeros_unless(graph, started, nb_exit(graph, now.cell, loop))};
    return zeros_unless(graph, valid,
                        in_other_order(l, nb_stacked_result(graph, stack, loop,
                                                            stack ? stack->shape.d[0] : NB_ZERO)));
}

/* ---- The layer ---- */

static bool check_options(const layer *l) {
    const nb_recurrent_options *is = &l->is;
    if ((size_t)l->cell >= NB_COUNT(cells))
        NB_REFUSE(l->graph, "%d is not a kind of cell", (int)l->cell);
    if ((unsigned)is->direction > NB_DIRECTION_BOTH)
        NB_REFUSE(l->graph, "%d is not a direction", (int)is->direction);
    if (!(is->clip >= 0))
        NB_REFUSE(l->graph, "the clip is %g, but has to be positive", is->clip);
    if (l->cell != NB_CELL_LSTM &&
        (is->initial_cell || is->last_cell || is->peepholes || is->couples_gates))
        NB_REFUSE(l->graph, "only an LSTM has a cell, peepholes or coupled gates");
    if (l->cell != NB_CELL_GRU && is->resets_after_state)
        NB_REFUSE(l->graph, "only a GRU has a reset gate");
    return nb_layer_check(l->graph, NB_CHECK_RESERVED(is));
}

static nb_value lower_recurrent(layer *l, nb_value x, nb_tensor *weights, nb_tensor *recurrence,
                                memory *last) {
    nb_graph *graph = l->graph;
    if (!weights || !recurrence)
        return NB_REFUSE(graph, "the weights or the recurrence are NULL");
    if (recurrence->network != l->network)
        return NB_REFUSE(graph, "the recurrence belongs to another network");
    if (!check_options(l) || !nb_check_floats(graph, x, "the input") ||
        !nb_check_rank(graph, x, "the input", 3, 3))
        return NULL;
    l->pool = &graph->pool;
    l->type = x->type;
    l->steps = x->shape.d[0];
    l->batch = x->shape.d[1];
    l->directions = nb_expr_number(l->pool, l->is.direction == NB_DIRECTION_BOTH ? 2 : 1);
    l->hidden = recurrence->value->shape.d[2];
    l->rows = nb_expr_times(l->pool, l->hidden, cells[l->cell].gates);
    nb_expr directions = l->directions;
    l->recurrence = nb_transpose(
        graph,
        argument(l, recurrence, "the recurrence", (nb_shape){3, {directions, l->rows, l->hidden}}),
        (int[]){0, 2, 1});
    nb_shape peepholes = {2, {directions, nb_expr_times(l->pool, l->hidden, 3)}};
    l->peepholes =
        nb_unsqueeze(graph, argument(l, l->is.peepholes, "the peepholes", peepholes), 1U << 1);
    nb_value kernel =
        argument(l, weights, "the weights", (nb_shape){3, {directions, l->rows, x->shape.d[2]}});
    nb_value bias = argument(l, l->is.bias, "the bias",
                             (nb_shape){2, {directions, nb_expr_times(l->pool, l->rows, 2)}});
    return nb_cast(graph, run(l, project(l, x, kernel, bias), last), l->type);
}

nb_tensor *nb_network_add_recurrent(nb_network *network, nb_tensor *input, nb_cell cell,
                                    nb_tensor *weights, nb_tensor *recurrence,
                                    const nb_recurrent_options *options) {
    layer l = {network, nb_layer_begin(network, "recurrent"), .cell = cell,
               .is = options ? *options : (nb_recurrent_options){0}};
    memory last = {0};
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value states = x ? lower_recurrent(&l, x, weights, recurrence, &last) : NULL;
    nb_tensor *state =
        states ? nb_layer_output(network, nb_cast(l.graph, last.state, l.type)) : NULL;
    nb_tensor *held = states ? nb_layer_output(network, nb_cast(l.graph, last.cell, l.type)) : NULL;
    nb_tensor *result = nb_layer_end(network, states);
    if (l.is.last_state)
        *l.is.last_state = result ? state : NULL;
    if (l.is.last_cell)
        *l.is.last_cell = result ? held : NULL;
    return result;
}
