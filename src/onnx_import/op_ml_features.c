/* The operators of ai.onnx.ml that prepare features. */
#include "onnx_import/op_ml.h"
#include <inttypes.h>

/* Requires one value, or one for each feature. */
static nb_tensor *for_features(nb_onnx_node *node, nb_tensor *x, const char *name,
                               nb_onnx_kind kind) {
    nb_tensor *values = nb_ml_vector(node, name, kind);
    if (!values || !nb_onnx_check_rank(node, x, "the input", 1, NB_MAX_RANK))
        return NULL;
    nb_label text = {""};
    nb_label_append(&text, "%s needs one value, or one for each feature", name);
    if (nb_ml_length(values) > 1)
        nb_network_add_assertion(node->network, nb_onnx_extent(node, values, 0),
                                 nb_onnx_extent(node, x, nb_onnx_rank(x) - 1), text.text);
    return nb_onnx_cast(node, values, nb_tensor_type(x));
}

static nb_tensor *scaler(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    x = nb_tensor_type(x) == NB_FLOAT64 ? x : nb_onnx_cast(node, x, NB_FLOAT32);
    nb_tensor *offset = for_features(node, x, "offset", NB_ONNX_FLOATS);
    nb_tensor *scale = for_features(node, x, "scale", NB_ONNX_FLOATS);
    x = offset ? NB_ONNX_APPLY(node, SUB, x, offset) : x;
    return nb_onnx_cast(node, scale ? NB_ONNX_APPLY(node, MUL, x, scale) : x, NB_FLOAT32);
}

static nb_tensor *normalizer(nb_onnx_node *node) {
    static const nb_reduction norms[] = {NB_REDUCTION_MAX, NB_REDUCTION_L1, NB_REDUCTION_L2};
    nb_onnx_check_rank(node, node->in[0], "the input", 1, 2);
    nb_tensor *x = nb_onnx_cast(node, node->in[0], NB_FLOAT32);
    nb_tensor *norm = nb_network_add_reduce(
        node->network, x, norms[nb_onnx_choice(node, "norm", "MAX|L1|L2")], NB_DIMS(-1), true);
    nb_tensor *quotient = NB_ONNX_APPLY(node, DIV, x, norm);
    return nb_network_add_select(node->network, NB_ONNX_WITH(node, EQUAL, norm, 0), x, quotient);
}

/* Here a NaN equals a NaN. */
static nb_tensor *matches(nb_onnx_node *node, nb_tensor *x, nb_tensor *keys) {
    nb_tensor *equal = NB_ONNX_APPLY(node, EQUAL, x, keys);
    if (!nb_type_is_float(nb_tensor_type(x)))
        return equal;
    nb_tensor *is_nan = NB_ONNX_UNARY(node, IS_NAN, x);
    return NB_ONNX_APPLY(node, OR, equal,
                         NB_ONNX_APPLY(node, AND, is_nan, NB_ONNX_UNARY(node, IS_NAN, keys)));
}

/* A scalar of `type`, from the one of two attributes that suits it. */
static nb_tensor *number_of(nb_onnx_node *node, nb_type type, const char *real, double usual_real,
                            const char *whole, int64_t usual_whole) {
    double as_real = nb_onnx_float(node, real, usual_real);
    int64_t as_whole = nb_onnx_int(node, whole, usual_whole);
    if (nb_type_is_float(type))
        return nb_network_add_scalar(node->network, type, as_real);
    return nb_onnx_cast(
        node, nb_network_add_constant(node->network, NB_INT64, NB_SCALAR, &as_whole), type);
}

static nb_tensor *imputer(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    nb_type type = nb_tensor_type(x);
    bool is_real = nb_type_is_float(type);
    const char *name = is_real ? "imputed_value_floats" : "imputed_value_int64s";
    nb_tensor *values = for_features(node, x, name, is_real ? NB_ONNX_FLOATS : NB_ONNX_INTS);
    if (!values)
        return NB_ONNX_INVALID(node, "an input of %s needs %s", nb_type_name(type), name);
    nb_tensor *missing =
        number_of(node, type, "replaced_value_float", 0, "replaced_value_int64", 0);
    return nb_network_add_select(node->network, matches(node, x, missing), values, x);
}

static nb_tensor *binarizer(nb_onnx_node *node) {
    nb_type type = nb_tensor_type(node->in[0]);
    nb_tensor *x = nb_onnx_cast(node, node->in[0], nb_type_is_float(type) ? type : NB_FLOAT64);
    return nb_onnx_cast(node, NB_ONNX_WITH(node, GREATER, x, nb_onnx_float(node, "threshold", 0)),
                        type);
}

/* For each element of x, the position of the last key that it matches, or -1. */
static nb_tensor *position_among(nb_onnx_node *node, nb_tensor *x, nb_tensor *keys) {
    nb_tensor *found = matches(node, nb_network_add_unsqueeze(node->network, x, NB_DIMS(-1)), keys);
    nb_tensor *positions = nb_onnx_coordinates(node, keys, 0);
    positions =
        nb_network_add_select(node->network, found, positions, nb_onnx_number(node, positions, -1));
    return nb_network_add_reduce(node->network, positions, NB_REDUCTION_MAX, NB_DIMS(-1), false);
}

static nb_tensor *one_hot_encoder(nb_onnx_node *node) {
    nb_ml_refuse_strings(node, "cats_strings");
    nb_tensor *categories = nb_ml_vector(node, "cats_int64s", NB_ONNX_INTS);
    if (!categories)
        return NB_ONNX_INVALID(node, "the attribute \"cats_int64s\" is missing");
    nb_tensor *x = node->in[0];
    nb_tensor *at = position_among(node, nb_onnx_cast(node, x, NB_INT64), categories);
    if (nb_type_is_float(nb_tensor_type(x)))
        at = nb_network_add_select(node->network, NB_ONNX_UNARY(node, IS_NAN, x),
                                   nb_onnx_number(node, at, -1), at);
    if (!nb_onnx_int(node, "zeros", 1))
        at = nb_network_add_index_check(node->network, at, nb_onnx_extent(node, categories, 0));
    at = nb_network_add_unsqueeze(node->network, at, NB_DIMS(-1));
    return nb_onnx_cast(
        node, NB_ONNX_APPLY(node, EQUAL, at, nb_onnx_coordinates(node, categories, 0)), NB_FLOAT32);
}

/* LabelEncoder's "keys" or "values", in whichever form it has them. */
static nb_tensor *side_of(nb_onnx_node *node, const char *side) {
    static const struct {
        const char *ending;
        nb_onnx_kind kind;
    } forms[] = {{"strings", NB_ONNX_STRINGS},
                 {"tensor", NB_ONNX_TENSOR},
                 {"floats", NB_ONNX_FLOATS},
                 {"int64s", NB_ONNX_INTS}};
    for (size_t i = 0; i < NB_COUNT(forms); i++) {
        nb_label name = {""};
        nb_label_append(&name, "%s_%s", side, forms[i].ending);
        if (forms[i].kind == NB_ONNX_STRINGS)
            nb_ml_refuse_strings(node, name.text);
        nb_tensor *vector = nb_ml_vector(node, name.text, forms[i].kind);
        if (vector)
            return vector;
    }
    return NB_ONNX_INVALID(node, "it has no %s", side);
}

static nb_tensor *label_encoder(nb_onnx_node *node) {
    nb_ml_refuse_strings(node, "classes_strings");
    nb_tensor *x = node->in[0], *keys = side_of(node, "keys"), *values = side_of(node, "values");
    if (!keys || !values ||
        !nb_ml_check_count(node, "its list of values", nb_ml_length(values), nb_ml_length(keys)))
        return NULL;
    nb_type type = nb_tensor_type(x), key_type = nb_tensor_type(keys);
    if (nb_type_is_float(type) != nb_type_is_float(key_type))
        return NB_ONNX_INVALID(node, "the input is %s, but its keys are %s", nb_type_name(type),
                               nb_type_name(key_type));
    type = nb_type_size(type) > nb_type_size(key_type) ? type : key_type;
    nb_tensor *usual =
        number_of(node, nb_tensor_type(values), "default_float", -0.0, "default_int64", -1);
    nb_tensor *given = nb_ml_vector(node, "default_tensor", NB_ONNX_TENSOR);
    if (given && !nb_ml_check_count(node, "default_tensor", nb_ml_length(given), 1))
        return NULL;
    given = given ? given : nb_network_add_unsqueeze(node->network, usual, NB_DIMS(0));
    x = nb_onnx_cast(node, x, type);
    nb_tensor *at = position_among(node, x, nb_onnx_cast(node, keys, type));
    values = NB_ONNX_JOIN(node, values, given);
    return nb_ml_pinned(node, nb_network_add_gather(node->network, values, at, 0));
}

static nb_tensor *array_feature_extractor(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    if (!nb_onnx_check_rank(node, x, "the input", 1, NB_MAX_RANK))
        return NULL;
    x = nb_onnx_rank(x) == 1 ? nb_network_add_unsqueeze(node->network, x, NB_DIMS(0)) : x;
    nb_tensor *at = nb_onnx_reshape(
        node, node->in[1], nb_onnx_volume(node, node->in[1], 0, nb_onnx_rank(node->in[1])));
    at =
        nb_network_add_index_check(node->network, at, nb_onnx_extent(node, x, nb_onnx_rank(x) - 1));
    return nb_ml_pinned(node, nb_network_add_gather(node->network, x, at, -1));
}

/* Each input is cut, or padded with zeros, to its stated width. */
static nb_tensor *feature_vectorizer(nb_onnx_node *node) {
    size_t count = 0;
    const int64_t *widths = nb_onnx_ints(node, "inputdimensions", &count);
    if (!nb_ml_check_count(node, "inputdimensions", (int64_t)count, node->input_count))
        return NULL;
    nb_tensor **parts = (nb_tensor **)nb_onnx_scratch(node, count, sizeof(nb_tensor *));
    for (size_t i = 0; parts && i < count; i++) {
        nb_tensor *x = node->in[i], *width = nb_onnx_list(node, NB_DIMS(widths[i]));
        if (widths[i] < 0)
            return NB_ONNX_INVALID(node, "inputdimensions has a width of %" PRId64, widths[i]);
        nb_onnx_check_rank(node, x, "an input", 1, NB_MAX_RANK);
        x = nb_onnx_flatten(node, nb_onnx_cast(node, x, NB_FLOAT32), nb_onnx_rank(x) > 1);
        nb_tensor *missing = NB_ONNX_APPLY(node, SUB, width, nb_onnx_extent(node, x, 1));
        parts[i] = nb_network_add_padding(node->network, x, nb_onnx_list(node, NB_DIMS(0)), missing,
                                          &(nb_padding_options){.axes = NB_DIMS(1)});
    }
    return parts ? nb_network_add_concatenation(node->network, parts, node->input_count, 1) : NULL;
}

static const nb_onnx_operator rows[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, 2, 2, .parse = array_feature_extractor},
    {"ai.onnx.ml.Binarizer", 1, 1, 1, .parse = binarizer},
    {"ai.onnx.ml.FeatureVectorizer", 1, 1, NB_ONNX_ANY_NUMBER, .parse = feature_vectorizer},
    {"ai.onnx.ml.Imputer", 1, 1, 1, .parse = imputer},
    {"ai.onnx.ml.LabelEncoder", 1, 1, 1, .parse = label_encoder},
    {"ai.onnx.ml.Normalizer", 1, 1, 1, .parse = normalizer},
    {"ai.onnx.ml.OneHotEncoder", 1, 1, 1, .parse = one_hot_encoder},
    {"ai.onnx.ml.Scaler", 1, 1, 1, .parse = scaler},
};
NB_ONNX_FAMILY(ml_features, rows);
