/* Operators that draw random values. */
#include "onnx_import/node.h"
#include <math.h>
#include <string.h>

enum { NORMAL = 1, LIKE = 2 };

/* ---- Streams ---- */

typedef struct {
    const Nbonnx__Node *proto;
    uint64_t count;
} seeded_node;

static bool is_of(const void *item, const void *proto) {
    return ((const seeded_node *)item)->proto == proto;
}

/* A node is imported again for each iteration of a loop that is unrolled, and each call of a
 * function. Those must not draw the same values. */
static nb_random_options keyed(nb_onnx_node *node, uint64_t seed) {
    nb_table *table = &node->scope->import->seeded_nodes;
    uint64_t hash = nb_hash_mix(0, (uintptr_t)node->proto);
    seeded_node *own = nb_table_find(table, hash, is_of, node->proto);
    if (!own && (own = nb_onnx_scratch(node, 1, sizeof *own))) {
        own->proto = node->proto;
        nb_onnx_check(node, nb_table_insert(table, hash, own) ? NB_OK : NB_NO_MEMORY);
    }
    return (nb_random_options){true, .key = seed + (own ? own->count++ << 32 : 0)};
}

/* A whole number is the same key as Dropout's, which is an integer. */
static nb_random_options stream_of(nb_onnx_node *node) {
    if (!nb_onnx_attribute(node, "seed"))
        return (nb_random_options){0};
    double seed = nb_onnx_float(node, "seed", 0);
    uint64_t bits;
    memcpy(&bits, &seed, sizeof bits);
    return keyed(node, fabs(seed) < 0x1p63 && seed == floor(seed) ? (uint64_t)(int64_t)seed : bits);
}

/* From 0 to below 1. */
static nb_tensor *fractions(nb_onnx_node *node, nb_tensor *shape, nb_type type,
                            nb_random_options stream) {
    nb_tensor *low = nb_network_add_scalar(node->network, type, 0);
    return nb_network_add_random_uniform(node->network, shape, low, nb_onnx_number(node, low, 1),
                                         &stream);
}

static bool check_floats(nb_onnx_node *node, nb_type type, const char *what) {
    if (!nb_type_is_float(type))
        NB_ONNX_INVALID(node, "%s is %s, but has to be a floating-point type", what,
                        nb_type_name(type));
    return nb_onnx_ok(node);
}

static double rounded_to(nb_type type, double value) {
    double room;
    nb_scalar_store(type, &room, 0, (nb_scalar){.real = value});
    return nb_scalar_load(type, &room, 0).real;
}

static double parameter(nb_onnx_node *node, const char *name, double otherwise, nb_type type) {
    double value = nb_onnx_float(node, name, otherwise);
    if (!isfinite(rounded_to(type, value)))
        NB_ONNX_INVALID(node, "its \"%s\" is %g, which is not a finite %s", name, value,
                        nb_type_name(type));
    return rounded_to(type, value);
}

/* ---- Operators ---- */

static nb_tensor *random_fill(nb_onnx_node *node) {
    nb_network *network = node->network;
    bool is_like = node->variant & LIKE, is_normal = node->variant & NORMAL;
    nb_type type =
        nb_onnx_type_attribute(node, "dtype", is_like ? nb_tensor_type(node->in[0]) : NB_FLOAT32);
    if (!check_floats(node, type, "its result") || (!is_like && !nb_onnx_require(node, "shape")))
        return NULL;
    nb_tensor *shape = is_like ? nb_network_add_shape(network, node->in[0])
                               : nb_onnx_list(node, nb_onnx_dims(node, "shape"));
    double first = parameter(node, is_normal ? "mean" : "low", 0, type),
           second = parameter(node, is_normal ? "scale" : "high", 1, type);
    if (!nb_onnx_ok(node))
        return NULL;
    if (!is_normal && isinf(rounded_to(nb_compute_type(type), second - first)))
        return NB_ONNX_UNSUPPORTED(node, "the range from %g to %g is too long for %s", first,
                                   second, nb_type_name(type));
    nb_tensor *a = nb_network_add_scalar(network, type, first),
              *b = nb_network_add_scalar(network, type, second);
    nb_random_options stream = stream_of(node);
    return is_normal ? nb_network_add_random_normal(network, shape, a, b, &stream)
                     : nb_network_add_random_uniform(network, shape, a, b, &stream);
}

static nb_tensor *bernoulli(nb_onnx_node *node) {
    nb_type own = nb_tensor_type(node->in[0]);
    if (!check_floats(node, own, "its input"))
        return NULL;
    nb_tensor *chances = nb_onnx_widen(node, node->in[0]);
    nb_tensor *drawn = fractions(node, nb_network_add_shape(node->network, chances),
                                 nb_tensor_type(chances), stream_of(node));
    return nb_onnx_cast(node, NB_ONNX_APPLY(node, LESS, drawn, chances),
                        nb_onnx_type_attribute(node, "dtype", own));
}

/* Whole numbers in proportion to the classes' probabilities. Their running sums are exact, so a
 * class of weight 0 is never drawn. A NaN counts as -inf. */
static nb_tensor *weights_of(nb_onnx_node *node, nb_tensor *logits) {
    nb_network *network = node->network;
    nb_tensor *is_number = NB_ONNX_APPLY(node, EQUAL, logits, logits);
    logits =
        nb_network_add_select(network, is_number, logits, nb_onnx_number(node, logits, -INFINITY));
    nb_tensor *peak = nb_network_add_reduce(network, logits, NB_REDUCTION_MAX, NB_DIMS(1), true);
    nb_tensor *is_peak = NB_ONNX_APPLY(node, EQUAL, logits, peak);
    nb_tensor *powers = NB_ONNX_UNARY(node, EXP, NB_ONNX_APPLY(node, SUB, logits, peak));
    powers = nb_network_add_select(network, is_peak, nb_onnx_number(node, logits, 1), powers);
    return nb_onnx_cast(node, NB_ONNX_WITH(node, MUL, powers, 0x1p32), NB_INT64);
}

/* A sample is the number of classes whose running sum lies at or below a random mark. */
static nb_tensor *multinomial(nb_onnx_node *node) {
    nb_network *network = node->network;
    nb_tensor *x = node->in[0];
    nb_type type = nb_onnx_type_attribute(node, "dtype", NB_INT32);
    int64_t count = nb_onnx_int(node, "sample_size", 1);
    if (!nb_onnx_check_rank(node, x, "the input", 2, 2) ||
        !check_floats(node, nb_tensor_type(x), "its input"))
        return NULL;
    if (type != NB_INT32 && type != NB_INT64)
        return NB_ONNX_INVALID(node, "its dtype is %s, not int32 or int64", nb_type_name(type));
    if (count < 1)
        return NB_ONNX_INVALID(node, "its sample_size has to be at least 1");
    nb_tensor *one = nb_onnx_list(node, NB_DIMS(1));
    nb_network_add_assertion(network, NB_ONNX_APPLY(node, MIN, nb_onnx_extent(node, x, 1), one),
                             one, "there has to be a class; the number of classes and its least");
    nb_tensor *sums = nb_network_add_cumulative(network, weights_of(node, nb_onnx_widen(node, x)),
                                                NB_REDUCTION_SUM, 1, NULL);
    nb_tensor *total = nb_onnx_slice(node, sums, 1, -1, INT64_MAX);
    nb_tensor *rows = nb_onnx_extent(node, x, 0), *columns = nb_onnx_list(node, NB_DIMS(count));
    nb_tensor *marks =
        fractions(node, NB_ONNX_JOIN(node, rows, columns), NB_FLOAT64, stream_of(node));
    marks = NB_ONNX_APPLY(node, MUL, marks, nb_onnx_cast(node, total, NB_FLOAT64));
    marks = nb_onnx_cast(node, marks, NB_INT64);
    marks = NB_ONNX_APPLY(node, MIN, marks, NB_ONNX_WITH(node, SUB, total, 1));
    sums = nb_network_add_unsqueeze(network, sums, NB_DIMS(1));
    marks = nb_network_add_unsqueeze(network, marks, NB_DIMS(2));
    nb_tensor *is_below = nb_onnx_cast(node, NB_ONNX_APPLY(node, LESS_EQUAL, sums, marks), type);
    return nb_network_add_reduce(network, is_below, NB_REDUCTION_SUM, NB_DIMS(2), false);
}

/* The share of a Dropout's elements that go, or NULL if that is known to be none. */
static nb_tensor *dropped_share(nb_onnx_node *node, nb_type type) {
    nb_tensor *ratio = node->in[1], *trains = node->in[2];
    bool is_decided = !trains || nb_tensor_is_constant(trains);
    if (is_decided && (trains ? nb_onnx_constant_number(node, trains, "training_mode") == 0
                              : nb_onnx_int(node, "is_test", 1) != 0))
        return NULL;
    if (!ratio || nb_tensor_is_constant(ratio)) {
        double known = ratio ? nb_onnx_constant_number(node, ratio, "the ratio")
                             : nb_onnx_float(node, "ratio", 0.5);
        if (!(known >= 0 && known < 1))
            return NB_ONNX_INVALID(node, "its ratio is %g, but has to be from 0 to below 1", known);
        if (known == 0 && is_decided)
            return NULL;
        ratio = nb_network_add_scalar(node->network, type, known);
    }
    ratio = nb_onnx_reshape(node, nb_onnx_cast(node, ratio, type), nb_onnx_list(node, NB_SCALAR));
    if (is_decided)
        return ratio;
    trains = nb_onnx_reshape(node, trains, nb_onnx_list(node, NB_SCALAR));
    return nb_network_add_select(node->network, trains, ratio, nb_onnx_number(node, ratio, 0));
}

static nb_tensor *dropout(nb_onnx_node *node) {
    nb_network *network = node->network;
    nb_tensor *x = node->in[0];
    nb_type own = nb_tensor_type(x), mask_type = node->opset < 10 ? own : NB_BOOL;
    nb_type wide = own == NB_FLOAT64 ? own : NB_FLOAT32;
    nb_tensor *ratio = dropped_share(node, wide);
    if (!ratio) {
        if (nb_onnx_wants(node, 1)) {
            nb_tensor *kept = nb_network_add_scalar(network, mask_type, 1);
            node->out[1].tensor =
                nb_network_add_fill(network, nb_network_add_shape(network, x), kept);
        }
        return x;
    }
    nb_random_options stream = nb_onnx_attribute(node, "seed")
                                   ? keyed(node, (uint64_t)nb_onnx_int(node, "seed", 0))
                                   : (nb_random_options){0};
    nb_tensor *drawn = fractions(node, nb_network_add_shape(network, x), wide, stream);
    nb_tensor *kept = NB_ONNX_APPLY(node, LESS_EQUAL, ratio, drawn);
    if (nb_onnx_wants(node, 1))
        node->out[1].tensor = nb_onnx_cast(node, kept, mask_type);
    nb_tensor *rest = NB_ONNX_APPLY(node, SUB, nb_onnx_number(node, ratio, 1), ratio);
    nb_tensor *scaled = NB_ONNX_APPLY(node, DIV, nb_onnx_cast(node, x, wide), rest);
    return nb_onnx_cast(
        node, nb_network_add_select(network, kept, scaled, nb_onnx_number(node, ratio, 0)), own);
}

static const nb_onnx_operator rows[] = {
    {"Bernoulli", 15, 1, 1, .parse = bernoulli},
    {"Dropout", 1, 1, 3, dropout, .needs = NB_NEEDS(1) | NB_NEEDS(2)},
    {"Multinomial", 7, 1, 1, .parse = multinomial},
    {"RandomNormal", 1, 0, 0, random_fill, .variant = NORMAL},
    {"RandomNormalLike", 1, 1, 1, random_fill, NORMAL | LIKE, .traits = NB_ONNX_READS_NO_VALUES},
    {"RandomUniform", 1, 0, 0, .parse = random_fill},
    {"RandomUniformLike", 1, 1, 1, random_fill, LIKE, .traits = NB_ONNX_READS_NO_VALUES},
};
NB_ONNX_FAMILY(random, rows);
