/* LSTM, GRU and RNN, against their equations for one sequence and direction at a time. */
#include "conformance/suite.h"
#include "support/description.h"
#include <math.h>

enum { WIDTH = 3, HIDDEN = 4 };

typedef struct {
    nb_cell cell;
    nb_direction direction;
    bool has_all; /* biases, lengths, initial states, peepholes and a clip */
    bool variant; /* an LSTM couples its gates; a GRU resets after the state */
} form;

/* One direction's weights. */
typedef struct {
    const form *is;
    int rows;
    const double *w, *r, *bias, *peepholes;
} direction;

static const double clip = 0.9;

static double dot(const double *matrix, int row, const double *x, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += matrix[row * count + i] * x[i];
    return sum;
}

static double from_input(const direction *d, int row, const double *x) {
    return dot(d->w, row, x, WIDTH) + (d->bias ? d->bias[row] : 0);
}

static double from_state(const direction *d, int row, const double *state) {
    return dot(d->r, row, state, HIDDEN) + (d->bias ? d->bias[d->rows + row] : 0);
}

static double clipped(const direction *d, double x) {
    return d->is->has_all ? fmin(fmax(x, -clip), clip) : x;
}

static double sigmoid_gate(const direction *d, int row, const double *x, const double *state,
                           double cell) {
    double peep = d->peepholes ? d->peepholes[row] * cell : 0;
    return 1 / (1 + exp(-clipped(d, from_input(d, row, x) + from_state(d, row, state) + peep)));
}

static double tanh_gate(const direction *d, int row, const double *x, const double *state) {
    return tanh(clipped(d, from_input(d, row, x) + from_state(d, row, state)));
}

static double gru_unit(const direction *d, int unit, const double *x, const double *state) {
    double reset[HIDDEN], scaled[HIDDEN];
    for (int i = 0; i < HIDDEN; i++) {
        reset[i] = sigmoid_gate(d, HIDDEN + i, x, state, 0);
        scaled[i] = reset[i] * state[i];
    }
    int row = 2 * HIDDEN + unit;
    double past =
        d->is->variant ? reset[unit] * from_state(d, row, state) : from_state(d, row, scaled);
    double update = sigmoid_gate(d, unit, x, state, 0);
    return (1 - update) * tanh(clipped(d, from_input(d, row, x) + past)) + update * state[unit];
}

static double lstm_unit(const direction *d, int unit, const double *x, const double *state,
                        double *cell) {
    double in = sigmoid_gate(d, unit, x, state, *cell);
    double forget = d->is->variant ? 1 - in : sigmoid_gate(d, 2 * HIDDEN + unit, x, state, *cell);
    *cell = forget * *cell + in * tanh_gate(d, 3 * HIDDEN + unit, x, state);
    return sigmoid_gate(d, HIDDEN + unit, x, state, *cell) * tanh(*cell);
}

static void advance(const direction *d, const double *x, double *state, double *cell) {
    double last[HIDDEN];
    memcpy(last, state, sizeof last);
    for (int unit = 0; unit < HIDDEN; unit++)
        state[unit] = d->is->cell == NB_CELL_LSTM  ? lstm_unit(d, unit, x, last, &cell[unit])
                      : d->is->cell == NB_CELL_GRU ? gru_unit(d, unit, x, last)
                                                   : tanh_gate(d, unit, x, last);
}

typedef struct {
    tensor *x, *w, *r, *bias, *peepholes, *lengths, *initial_state, *initial_cell;
    tensor *states, *state, *cell;
} tensors;

static const double *part(const tensor *x, int64_t index) {
    return x ? x->values + index * (x->count / x->dims.d[0]) : NULL;
}

static void run_sequence(const form *is, const tensors *t, int64_t way, int64_t item) {
    direction d = {is,
                   (int)t->w->dims.d[1],
                   part(t->w, way),
                   part(t->r, way),
                   part(t->bias, way),
                   part(t->peepholes, way)};
    int64_t batch = t->x->dims.d[1], at = (way * batch + item) * HIDDEN, length = t->x->dims.d[0];
    length = t->lengths ? (int64_t)fmin(t->lengths->values[item], (double)length) : length;
    double *state = t->state->values + at, *cell = t->cell ? t->cell->values + at : NULL;
    if (t->lengths && t->lengths->values[item] == 0)
        return;
    if (t->initial_state)
        memcpy(state, t->initial_state->values + at, HIDDEN * sizeof *state);
    if (t->initial_cell && cell)
        memcpy(cell, t->initial_cell->values + at, HIDDEN * sizeof *cell);
    for (int64_t i = 0; i < length; i++) {
        int64_t time = way == 1 || is->direction == NB_DIRECTION_REVERSE ? length - 1 - i : i;
        advance(&d, t->x->values + (time * batch + item) * WIDTH, state, cell);
        memcpy(t->states->values + time * t->state->count + at, state, HIDDEN * sizeof *state);
    }
}

static tensors make_inputs(const form *is, int64_t ways) {
    bool is_lstm = is->cell == NB_CELL_LSTM;
    int64_t rows = (int64_t)HIDDEN * (is_lstm ? 4 : is->cell == NB_CELL_GRU ? 3 : 1);
    tensors t = {.x = input(NB_FLOAT32, NB_DIMS(N0, N1, WIDTH))};
    t.w = weights(NB_FLOAT32, NB_DIMS(ways, rows, WIDTH), -1, 1);
    t.r = weights(NB_FLOAT32, NB_DIMS(ways, rows, HIDDEN), -0.6, 0.6);
    if (!is->has_all)
        return t;
    t.bias = weights(NB_FLOAT32, NB_DIMS(ways, 2 * rows), -1, 1);
    t.peepholes = is_lstm ? weights(NB_FLOAT32, NB_DIMS(ways, 3L * HIDDEN), -1, 1) : NULL;
    allow_out_of_range(true); /* some lengths exceed the sequence */
    t.lengths = input_between(NB_INT32, NB_DIMS(N1), 0, 5);
    t.initial_state = input(NB_FLOAT32, NB_DIMS(ways, N1, HIDDEN));
    t.initial_cell = is_lstm ? input(NB_FLOAT32, NB_DIMS(ways, N1, HIDDEN)) : NULL;
    return t;
}

static void recurrent(const void *parameter) {
    const form *is = parameter;
    int64_t ways = is->direction == NB_DIRECTION_BOTH ? 2 : 1;
    tensors t = make_inputs(is, ways);
    nb_tensor *state = NULL, *cell = NULL;
    nb_recurrent_options options = {is->direction,
                                    handle_of(t.bias),
                                    handle_of(t.lengths),
                                    handle_of(t.initial_state),
                                    handle_of(t.initial_cell),
                                    handle_of(t.peepholes),
                                    .clip = is->has_all ? clip : 0,
                                    .couples_gates = is->variant && is->cell == NB_CELL_LSTM,
                                    .resets_after_state = is->variant && is->cell == NB_CELL_GRU,
                                    .last_state = &state,
                                    .last_cell = is->cell == NB_CELL_LSTM ? &cell : NULL};
    nb_tensor *states = nb_network_add_recurrent(network(), t.x->handle, is->cell, t.w->handle,
                                                 t.r->handle, &options);
    int64_t batch = t.x->dims.d[1];
    t.states = result_of(states, NB_FLOAT32, NB_DIMS(t.x->dims.d[0], ways, batch, HIDDEN));
    t.state = result_of(state, NB_FLOAT32, NB_DIMS(ways, batch, HIDDEN));
    t.cell = cell ? result_of(cell, NB_FLOAT32, t.state->dims) : NULL;
    for (int64_t i = 0; i < ways * batch; i++)
        run_sequence(is, &t, i / batch, i % batch);
    expect(t.states);
    expect(t.state);
    if (t.cell)
        expect(t.cell);
}

#define RECURRENT(name, precision_, ...)                                                           \
    CONFORMS(name, .model = recurrent, .parameter = &(const form){__VA_ARGS__},                    \
             .precision = (precision_), RANGES(0, 4, 7, 1, 3, 4))

RECURRENT(an_lstm_in_both_directions, NB_PRECISION_FP32, NB_CELL_LSTM, NB_DIRECTION_BOTH, true,
          false)
RECURRENT(a_coupled_lstm_in_fp16, NB_PRECISION_FP16, NB_CELL_LSTM, NB_DIRECTION_FORWARD, false,
          true)
RECURRENT(a_gru_in_reverse, NB_PRECISION_FP32, NB_CELL_GRU, NB_DIRECTION_REVERSE, true, false)
RECURRENT(a_gru_that_resets_late, NB_PRECISION_TF32, NB_CELL_GRU, NB_DIRECTION_BOTH, true, true)
RECURRENT(a_plain_rnn, NB_PRECISION_FP32, NB_CELL_RNN, NB_DIRECTION_FORWARD, false, false)

static void wide_layer(const void *parameter) {
    static const int64_t gates[] = {[NB_CELL_RNN] = 1, [NB_CELL_GRU] = 3, [NB_CELL_LSTM] = 4};
    const form *is = parameter;
    int64_t ways = is->direction == NB_DIRECTION_BOTH ? 2 : 1, rows = 32 * gates[is->cell];
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N1, 32));
    nb_tensor *state = NULL;
    nb_recurrent_options options = {is->direction,
                                    weights(NB_FLOAT32, NB_DIMS(ways, 2 * rows), -1, 1)->handle,
                                    is->has_all ? input(NB_INT32, NB_DIMS(N1))->handle : NULL,
                                    .resets_after_state = is->variant, .last_state = &state};
    nb_tensor *states = nb_network_add_recurrent(
        network(), x->handle, is->cell, weights(NB_FLOAT32, NB_DIMS(ways, rows, 32), -1, 1)->handle,
        weights(NB_FLOAT32, NB_DIMS(ways, rows, 32), -1, 1)->handle, &options);
    expect(result_of(states, NB_FLOAT32, NB_DIMS(x->dims.d[0], ways, x->dims.d[1], 32)));
    expect(result_of(state, NB_FLOAT32, NB_DIMS(ways, x->dims.d[1], 32)));
}

static void a_time_step_is_at_most_two_steps(void **state) {
    (void)state;
    static const form forms[] = {{NB_CELL_LSTM, NB_DIRECTION_BOTH, true, false},
                                 {NB_CELL_GRU, NB_DIRECTION_BOTH, true, true},
                                 {NB_CELL_GRU, NB_DIRECTION_FORWARD, false, false},
                                 {NB_CELL_GRU, NB_DIRECTION_BOTH, true, false},
                                 {NB_CELL_RNN, NB_DIRECTION_REVERSE, false, false}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const subject s = {wide_layer, &forms[i], NB_PRECISION_FP16, RANGES(1, 9, 20, 1, 2, 4)};
        const cJSON *loop = cJSON_GetArrayItem(member(describe_plan(build(&s)), "bodies"), 0);
        assert_in_range(number_in(loop, "step_count"), 1, 2);
    }
}

GROUP(recurrent, TEST(a_time_step_is_at_most_two_steps), TEST(an_lstm_in_both_directions),
      TEST(a_coupled_lstm_in_fp16), TEST(a_gru_in_reverse), TEST(a_gru_that_resets_late),
      TEST(a_plain_rnn));
