/* Random fills. An element is a function of a Philox block of its own, whose counter is its
 * position and the run's number. The key is the sum of the context's seed, the layer's stream and
 * the iterations of the loops around it, each of the last scrambled. */
#include "layers/bodies.h"

/* The finalizer of SplitMix64: one to one, and 0 for 0. */
static uint64_t scrambled(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

/* What is scrambled for a key, a loop's depth or a second block is no layer's number. */
static const uint64_t far = 0x9E3779B97F4A7C15;

static nb_value word(nb_graph *graph, uint64_t value) {
    return nb_scalar_constant(graph, NB_UINT64, (nb_scalar){.integer = (int64_t)value});
}

typedef struct {
    nb_graph *graph;
    nb_value key, positions, run;
} stream;

static stream open_stream(nb_network *network, nb_shape shape, const nb_random_options *options) {
    nb_graph *graph = network->graph;
    nb_value both = nb_seed(graph), parts[2];
    both = both ? nb_layer_admit(network, both, "the seed") : NULL;
    for (int i = 0; i < 2; i++)
        parts[i] = nb_reindex(graph, both, (nb_shape){0}, (nb_expr[]){i ? NB_ONE : NB_ZERO});
    uint64_t own = options->has_key ? scrambled(options->key + far) : network->random_streams;
    nb_value key = nb_add(graph, parts[0], word(graph, scrambled(own)));
    uint64_t depth = 0;
    for (const nb_body *body = network->body; body; body = body->outer)
        if (body->kind == NB_BODY_LOOP)
            key = nb_add(graph, key,
                         nb_mul(graph, nb_cast(graph, body->iteration, NB_UINT64),
                                word(graph, scrambled(far + ++depth) | 1)));
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &shape, at);
    nb_expr position =
        nb_dense_address(&graph->pool, &shape, nb_layout_order(NB_LAYOUT_LINEAR, shape.rank), at);
    return (stream){graph, key, nb_from_expression(graph, NB_UINT64, shape, position), parts[1]};
}

static nb_value draw(const stream *s) {
    return nb_ternary(s->graph, NB_PHILOX, s->key, s->positions, s->run);
}

/* `count` bits from bit `first` on, as a fraction from 0 to below 1. */
static nb_value fraction(nb_graph *graph, nb_value bits, int first, int count, nb_type type) {
    uint64_t values = (uint64_t)1 << count;
    bits = nb_binary(graph, NB_SHIFT_RIGHT, bits, word(graph, (uint64_t)first));
    bits = nb_binary(graph, NB_AND, bits, word(graph, values - 1));
    bits = nb_cast(graph, bits, count <= 32 ? NB_UINT32 : NB_UINT64);
    return nb_with_number(graph, NB_MUL, nb_cast(graph, bits, type), 1 / (double)values);
}

static nb_value lower_uniform(stream s, nb_value low, nb_value high) {
    nb_graph *graph = s.graph;
    nb_value start = nb_widened(graph, low), length = nb_sub(graph, nb_widened(graph, high), start);
    nb_value share = low->type == NB_FLOAT64 ? fraction(graph, draw(&s), 11, 53, NB_FLOAT64)
                                             : fraction(graph, draw(&s), 8, 24, NB_FLOAT32);
    nb_value x = nb_cast(graph, nb_add(graph, nb_mul(graph, share, length), start), low->type);
    /* Rounding may have reached the end. */
    return nb_select(graph, nb_binary(graph, NB_EQUAL, x, high), low, x);
}

/* Box and Muller's transform. The logarithm's operand lies above 0, and is at most 1. */
static nb_value lower_normal(stream s, nb_value mean, nb_value deviation) {
    nb_graph *graph = s.graph;
    nb_type type = nb_compute_type(mean->type);
    nb_value bits = draw(&s), share, turns;
    if (type == NB_FLOAT64) {
        share = nb_with_number(graph, NB_ADD, fraction(graph, bits, 11, 53, type), 0x1p-54);
        s.key = nb_add(graph, s.key, word(graph, scrambled(far)));
        turns = fraction(graph, draw(&s), 11, 53, type);
    } else {
        share = nb_with_number(graph, NB_ADD, fraction(graph, bits, 0, 32, type), 0x1p-33);
        turns = fraction(graph, bits, 40, 24, type);
    }
    nb_value radius =
        nb_unary(graph, NB_SQRT, nb_with_number(graph, NB_MUL, nb_unary(graph, NB_LOG, share), -2));
    nb_value angle = nb_with_number(graph, NB_MUL, turns, 6.283185307179586);
    nb_value x = nb_mul(graph, radius, nb_unary(graph, NB_COS, angle));
    x = nb_add(graph, nb_mul(graph, x, nb_widened(graph, deviation)), nb_widened(graph, mean));
    return nb_cast(graph, x, mean->type);
}

typedef struct {
    const char *kind, *parameters[2];
    nb_value (*lower)(stream s, nb_value first, nb_value second);
} distribution;

static nb_tensor *add_random(nb_network *network, const distribution *d, nb_tensor *shape,
                             nb_tensor *const *parameters, const nb_random_options *options) {
    nb_graph *graph = nb_layer_begin(network, d->kind);
    nb_random_options given = options ? *options : (nb_random_options){0};
    nb_value entries = nb_layer_operand(network, shape, "the shape"), values[2];
    nb_shape extents = {0};
    bool ok = entries && nb_layer_check(graph, NB_CHECK_RESERVED(&given)) &&
              nb_check_list(graph, entries, "the shape", &extents) &&
              nb_check_shape(graph, &extents);
    for (int i = 0; ok && i < 2; i++) {
        values[i] = nb_layer_operand(network, parameters[i], d->parameters[i]);
        ok = values[i] && nb_check_floats(graph, values[i], d->parameters[i]) &&
             (values[i] = nb_broadcast_to(graph, values[i], d->parameters[i], extents));
    }
    if (!ok || !nb_check_same_type(graph, values[0], values[1]))
        return nb_layer_end(network, NULL);
    nb_tensor *result = nb_layer_end(
        network, d->lower(open_stream(network, extents, &given), values[0], values[1]));
    network->random_streams += result && !given.has_key;
    return result;
}

nb_tensor *nb_network_add_random_uniform(nb_network *network, nb_tensor *shape, nb_tensor *low,
                                         nb_tensor *high, const nb_random_options *options) {
    static const distribution uniform = {
        "random_uniform", {"the lower bound", "the upper bound"}, lower_uniform};
    return add_random(network, &uniform, shape, (nb_tensor *[]){low, high}, options);
}

nb_tensor *nb_network_add_random_normal(nb_network *network, nb_tensor *shape, nb_tensor *mean,
                                        nb_tensor *deviation, const nb_random_options *options) {
    static const distribution normal = {
        "random_normal", {"the mean", "the deviation"}, lower_normal};
    return add_random(network, &normal, shape, (nb_tensor *[]){mean, deviation}, options);
}
