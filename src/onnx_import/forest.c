#include "onnx_import/forest.h"
#include <inttypes.h>
#include <math.h>

/* Deeper trees are walked by a loop, so many levels in each iteration at most. */
enum { MOST_UNROLLED_LEVELS = 16 };

/* The most branches on any path. It takes a branch once all that lead to it are taken. */
static int64_t depth_of(nb_onnx_node *node, const nb_forest *forest) {
    int64_t count = forest->branch_count, taken = 0, ready = 0, depth = 0;
    int64_t *parents = nb_ml_table(node, count, 3, sizeof *parents);
    if (!parents)
        return 0;
    int64_t *above = parents + count, *queue = above + count;
    for (int64_t i = 0; i < 2 * count; i++) {
        const nb_branch *branch = &forest->branches[i / 2];
        int64_t child = (i % 2 ? branch->yes : branch->no) - forest->leaf_count;
        if (child >= 0)
            parents[child]++;
    }
    for (int64_t i = 0; i < count; i++)
        if (!parents[i])
            queue[ready++] = i;
    for (; taken < ready; taken++) {
        const nb_branch *branch = &forest->branches[queue[taken]];
        depth = above[queue[taken]] + 1; /* the queue is in the order of levels */
        for (int side = 0; side < 2; side++) {
            int64_t child = (side ? branch->yes : branch->no) - forest->leaf_count;
            if (child >= 0 && --parents[child] == 0) {
                above[child] = depth;
                queue[ready++] = child;
            }
        }
    }
    if (taken < count)
        NB_ONNX_INVALID(node, "nodes_truenodeids and nodes_falsenodeids lead in a circle");
    return depth;
}

/* ---- Walking ---- */

/* Every split asks whether a feature lies from `low` to `high`. A leaf leads to itself. */
enum { OUTSIDE, INSIDE, NOT_A_NUMBER, WAYS };

typedef struct {
    nb_tensor *features, *next; /* [nodes] and [nodes * WAYS] */
    nb_tensor *low, *high;      /* NULL if all are infinite */
    bool nan_has_own_way;
} tables;

static void describe(const nb_branch *branch, double *low, double *high, int32_t *next) {
    nb_split split = branch->split;
    bool is_inverted =
        split == NB_SPLIT_UNEQUAL ||
        ((split == NB_SPLIT_LESS || split == NB_SPLIT_GREATER) && !isnan(branch->threshold));
    if (split != NB_SPLIT_LESS_EQUAL && split != NB_SPLIT_GREATER)
        *low = branch->threshold;
    if (split != NB_SPLIT_GREATER_EQUAL && split != NB_SPLIT_LESS)
        *high = branch->threshold;
    next[INSIDE] = (int32_t)(is_inverted ? branch->no : branch->yes);
    next[OUTSIDE] = (int32_t)(is_inverted ? branch->yes : branch->no);
    next[NOT_A_NUMBER] =
        (int32_t)(branch->nan_is_yes || split == NB_SPLIT_UNEQUAL ? branch->yes : branch->no);
}

static nb_tensor *constant_as(nb_onnx_node *node, const double *values, nb_dims shape,
                              nb_type type) {
    size_t count = (size_t)nb_dims_volume(shape);
    float *narrow = type == NB_FLOAT32 ? nb_onnx_scratch(node, count + 1, sizeof *narrow) : NULL;
    for (size_t i = 0; narrow && i < count; i++)
        narrow[i] = (float)values[i];
    return narrow ? nb_network_add_constant(node->network, type, shape, narrow)
                  : nb_network_add_constant(node->network, NB_FLOAT64, shape, values);
}

static bool make_tables(nb_onnx_node *node, const nb_forest *forest, nb_tensor *x, tables *made) {
    int64_t count = forest->leaf_count + forest->branch_count, last_feature = 0;
    int32_t *features = nb_ml_table(node, count, 1 + WAYS, sizeof *features);
    double *low = nb_ml_table(node, count, 2, sizeof *low);
    if (!features || !low)
        return false;
    int32_t *next = features + count;
    double *high = low + count;
    bool has_low = false, has_high = false;
    for (int64_t i = 0; i < count; i++) {
        int32_t *ways = &next[i * WAYS];
        low[i] = -INFINITY;
        high[i] = INFINITY;
        ways[OUTSIDE] = ways[INSIDE] = ways[NOT_A_NUMBER] = (int32_t)i;
        if (i < forest->leaf_count)
            continue;
        const nb_branch *branch = &forest->branches[i - forest->leaf_count];
        if (branch->feature < 0 || branch->feature >= INT32_MAX)
            return NB_ONNX_INVALID(node, "nodes_featureids has %" PRId64, branch->feature) != NULL;
        describe(branch, &low[i], &high[i], ways);
        features[i] = (int32_t)branch->feature;
        last_feature = nb_larger(last_feature, branch->feature);
        has_low |= low[i] != -INFINITY;
        has_high |= high[i] != INFINITY;
        made->nan_has_own_way |= ways[NOT_A_NUMBER] != ways[OUTSIDE];
    }
    nb_tensor *width = nb_onnx_extent(node, x, 1);
    nb_network_add_assertion(node->network,
                             NB_ONNX_WITH(node, MAX, width, (double)last_feature + 1), width,
                             "nodes_featureids needs more features than the input has");
    nb_type type = nb_tensor_type(x);
    made->features = nb_network_add_constant(node->network, NB_INT32, NB_DIMS(count), features);
    made->next = nb_network_add_constant(node->network, NB_INT32, NB_DIMS(count * WAYS), next);
    made->low = has_low ? constant_as(node, low, NB_DIMS(count), type) : NULL;
    made->high = has_high || !has_low ? constant_as(node, high, NB_DIMS(count), type) : NULL;
    return nb_onnx_ok(node);
}

static nb_tensor *looked_up(nb_onnx_node *node, nb_tensor *table, nb_tensor *at) {
    return nb_ml_pinned(node, nb_network_add_gather(node->network, table, at, 0));
}

static nb_tensor *step_down(nb_onnx_node *node, const tables *of, nb_tensor *x, nb_tensor *at) {
    nb_network *network = node->network;
    nb_tensor *value =
        nb_network_add_gather_elements(network, x, looked_up(node, of->features, at), 1);
    nb_tensor *above =
        of->low ? NB_ONNX_APPLY(node, GREATER_EQUAL, value, looked_up(node, of->low, at)) : NULL;
    nb_tensor *below =
        of->high ? NB_ONNX_APPLY(node, LESS_EQUAL, value, looked_up(node, of->high, at)) : NULL;
    nb_tensor *inside = !above ? below : !below ? above : NB_ONNX_APPLY(node, AND, above, below);
    nb_tensor *way = nb_onnx_cast(node, inside, NB_INT32);
    if (of->nan_has_own_way) {
        nb_tensor *is_nan = NB_ONNX_UNARY(node, IS_NAN, value);
        way = nb_network_add_select(network, is_nan, nb_onnx_number(node, way, NOT_A_NUMBER), way);
    }
    return looked_up(node, of->next,
                     NB_ONNX_APPLY(node, ADD, NB_ONNX_WITH(node, MUL, at, WAYS), way));
}

nb_tensor *nb_forest_leaves(nb_onnx_node *node, const nb_forest *forest, nb_tensor *x) {
    nb_network *network = node->network;
    int64_t depth = depth_of(node, forest);
    tables of = {0};
    if (!nb_onnx_ok(node) || !make_tables(node, forest, x, &of))
        return NULL;
    nb_tensor *at =
        nb_network_add_constant(network, NB_INT64, NB_DIMS(forest->tree_count), forest->roots);
    nb_tensor *samples = nb_onnx_extent(node, x, 0);
    nb_tensor *shape = NB_ONNX_JOIN(node, samples, nb_onnx_extent(node, at, 0));
    at = nb_network_add_expand(network, nb_onnx_cast(node, at, NB_INT32), shape);
    int64_t turns = nb_larger((depth + MOST_UNROLLED_LEVELS - 1) / MOST_UNROLLED_LEVELS, 1);
    nb_loop_output output = {0};
    if (turns > 1) {
        nb_network_begin_loop(network,
                              &(nb_loop_options){.length = nb_onnx_list(node, NB_DIMS(turns))});
        at = output.carried = nb_network_add_carried(network, at);
    }
    for (int64_t done = 0; done < depth; done += turns)
        at = step_down(node, &of, x, at);
    output.value = at;
    if (turns > 1)
        nb_network_end_loop(network, NULL, &output, 1, &at);
    return nb_onnx_ok(node) ? at : NULL;
}

/* ---- Votes ---- */

nb_tensor *nb_forest_voted(nb_onnx_node *node, const nb_forest *forest, nb_tensor *leaves) {
    nb_dims shape = NB_DIMS(forest->leaf_count, forest->target_count);
    uint8_t *table = nb_ml_table(node, shape.d[0], shape.d[1], sizeof *table);
    if (!table)
        return NULL;
    for (int64_t i = 0; i < forest->vote_count; i++)
        table[forest->votes[i].leaf * forest->target_count + forest->votes[i].target] = 1;
    nb_tensor *votes =
        looked_up(node, nb_network_add_constant(node->network, NB_UINT8, shape, table), leaves);
    votes = nb_network_add_reduce(node->network, votes, NB_REDUCTION_MAX, NB_DIMS(1), false);
    return nb_onnx_cast(node, votes, NB_BOOL);
}

nb_tensor *nb_forest_scores(nb_onnx_node *node, const nb_forest *forest, nb_tensor *leaves,
                            nb_aggregate aggregate, nb_type type) {
    static const struct {
        nb_reduction reduction;
        double neutral;
    } kinds[] = {[NB_AGGREGATE_AVERAGE] = {NB_REDUCTION_MEAN, 0},
                 [NB_AGGREGATE_SUM] = {NB_REDUCTION_SUM, 0},
                 [NB_AGGREGATE_MIN] = {NB_REDUCTION_MIN, INFINITY},
                 [NB_AGGREGATE_MAX] = {NB_REDUCTION_MAX, -INFINITY}};
    nb_dims shape = NB_DIMS(forest->leaf_count, forest->target_count);
    double *table = nb_ml_table(node, shape.d[0], shape.d[1], sizeof *table);
    if (!table)
        return NULL;
    for (int64_t i = 0; i < shape.d[0] * shape.d[1]; i++)
        table[i] = kinds[aggregate].neutral;
    for (int64_t i = 0; i < forest->vote_count; i++) {
        const nb_vote *vote = &forest->votes[i];
        double *entry = &table[vote->leaf * forest->target_count + vote->target];
        *entry = aggregate == NB_AGGREGATE_MIN   ? fmin(*entry, vote->weight)
                 : aggregate == NB_AGGREGATE_MAX ? fmax(*entry, vote->weight)
                                                 : *entry + vote->weight;
    }
    nb_tensor *weights = looked_up(node, constant_as(node, table, shape, type), leaves);
    /* Float64 adds equal votes exactly, so classes that tie do so in any order of the sum. */
    bool adds = kinds[aggregate].neutral == 0;
    weights = nb_onnx_cast(node, weights, adds ? NB_FLOAT64 : type);
    nb_tensor *scores = nb_network_add_reduce(node->network, weights, kinds[aggregate].reduction,
                                              NB_DIMS(1), false);
    if (adds)
        return nb_onnx_cast(node, scores, type);
    nb_tensor *voted = nb_forest_voted(node, forest, leaves);
    return nb_network_add_select(node->network, voted, scores, nb_onnx_number(node, scores, 0));
}
