/* The tree ensembles of ai.onnx.ml: reading their attributes into a forest. */
#include "onnx_import/forest.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    const double *values;
    int64_t count;
    bool is_wide; /* they were given as float64 */
} reals;

static reals reals_of(nb_onnx_node *node, nb_tensor *vector, const char *name) {
    size_t count = 0;
    const double *values = vector ? nb_onnx_constant(node, vector, name, NB_FLOAT64, &count) : NULL;
    return (reals){values, (int64_t)count, nb_tensor_type(vector) == NB_FLOAT64};
}

static reals tensor_named(nb_onnx_node *node, const char *name) {
    return reals_of(node, nb_ml_vector(node, name, NB_ONNX_TENSOR), name);
}

/* The floats of this name, or the tensor that stands for them. */
static nb_tensor *either_form(nb_onnx_node *node, const char *name) {
    nb_label other = {""};
    nb_label_append(&other, "%s_as_tensor", name);
    nb_tensor *list = nb_ml_vector(node, name, NB_ONNX_FLOATS);
    nb_tensor *tensor = nb_ml_vector(node, other.text, NB_ONNX_TENSOR);
    if (list && tensor)
        return NB_ONNX_INVALID(node, "it has both %s and %s", name, other.text);
    return list ? list : tensor;
}

/* The attribute whose name is in two parts. */
static const int64_t *column(nb_onnx_node *node, const char *group, const char *part,
                             int64_t needed) {
    nb_label name = {""};
    nb_label_append(&name, "%s_%s", group, part);
    size_t count = 0;
    const int64_t *values = nb_onnx_ints(node, name.text, &count);
    nb_ml_check_count(node, name.text, (int64_t)count, needed);
    return values;
}

/* NULL if it is absent. */
static const int64_t *nan_ways(nb_onnx_node *node, int64_t needed) {
    size_t count = 0;
    nb_onnx_ints(node, "nodes_missing_value_tracks_true", &count);
    return count ? column(node, "nodes", "missing_value_tracks_true", needed) : NULL;
}

static bool check_below(nb_onnx_node *node, const char *name, int64_t value, int64_t end) {
    if (value < 0 || value >= end)
        NB_ONNX_INVALID(node, "%s has %" PRId64 ", but has to be from 0 to %" PRId64, name, value,
                        end - 1);
    return value >= 0 && value < end;
}

static int64_t target_count(nb_onnx_node *node) {
    int64_t count = nb_onnx_int(node, "n_targets", 1);
    if (count < 1)
        NB_ONNX_INVALID(node, "n_targets is %" PRId64 ", but has to be positive", count);
    return count;
}

/* Float64 for comparisons, if the input or the thresholds have it. */
static nb_tensor *samples_for(nb_onnx_node *node, reals thresholds) {
    bool is_wide = thresholds.is_wide || nb_tensor_type(node->in[0]) == NB_FLOAT64;
    return nb_ml_samples(node, is_wide ? NB_FLOAT64 : NB_FLOAT32);
}

/* ---- The older two, whose nodes are named by a tree's id and their own ---- */

enum { LEAF = NB_SPLIT_MEMBER };

typedef struct {
    int64_t tree, id, position, number;
} named_node;

static int by_name(const void *first, const void *second) {
    const named_node *a = first, *b = second;
    return a->tree != b->tree ? (a->tree > b->tree) - (a->tree < b->tree)
                              : (a->id > b->id) - (a->id < b->id);
}

typedef struct {
    named_node *sorted;
    int64_t count;
} directory;

static int64_t number_of(nb_onnx_node *node, directory all, int64_t tree, int64_t id) {
    const named_node *found = bsearch(&(named_node){.tree = tree, .id = id}, all.sorted,
                                      (size_t)all.count, sizeof *found, by_name);
    if (!found)
        NB_ONNX_INVALID(node, "tree %" PRId64 " has no node %" PRId64, tree, id);
    return found ? found->number : 0;
}

static int mode_named(nb_onnx_node *node, ProtobufCBinaryData name) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    for (int mode = 0; mode <= LEAF; mode++)
        if (name.len == strlen(names[mode]) && memcmp(name.data, names[mode], name.len) == 0)
            return mode;
    NB_ONNX_UNSUPPORTED(node, "nodes_modes has \"%.*s\", which is not supported",
                        (int)nb_smaller((int64_t)name.len, 64),
                        name.data ? (const char *)name.data : "");
    return LEAF;
}

/* A tree's root is the first of its nodes in the attributes. */
static void find_roots(nb_onnx_node *node, directory all, nb_forest *forest) {
    for (int64_t i = 0, first = 0; i < all.count; i++) {
        const named_node *own = &all.sorted[i];
        if (i && by_name(own - 1, own) == 0)
            NB_ONNX_INVALID(node, "tree %" PRId64 " has node %" PRId64 " twice", own->tree,
                            own->id);
        bool starts = !i || own[-1].tree != own->tree;
        forest->tree_count += starts;
        if (starts || own->position < first) {
            first = own->position;
            forest->roots[forest->tree_count - 1] = own->number;
        }
    }
}

static directory read_named_nodes(nb_onnx_node *node, reals thresholds, nb_forest *forest) {
    const Nbonnx__Attribute *modes = nb_onnx_read(node, "nodes_modes", NB_ONNX_STRINGS);
    int64_t count = modes ? (int64_t)modes->n_texts : 0;
    if (!count)
        NB_ONNX_INVALID(node, "the attribute \"nodes_modes\" is missing");
    const int64_t *trees = column(node, "nodes", "treeids", count);
    const int64_t *ids = column(node, "nodes", "nodeids", count);
    const int64_t *features = column(node, "nodes", "featureids", count);
    const int64_t *yes = column(node, "nodes", "truenodeids", count);
    const int64_t *no = column(node, "nodes", "falsenodeids", count), *nans = nan_ways(node, count);
    bool fits = nb_ml_check_count(node, "nodes_values", thresholds.count, count);
    directory all = {nb_ml_table(node, count, 1, sizeof *all.sorted), count};
    forest->branches = nb_ml_table(node, count, 1, sizeof *forest->branches);
    forest->roots = nb_ml_table(node, count, 1, sizeof *forest->roots);
    if (!count || !fits || !thresholds.values || !nb_onnx_ok(node))
        return (directory){0};
    for (int64_t i = 0; i < count; i++)
        forest->leaf_count += mode_named(node, modes->texts[i]) == LEAF;
    for (int64_t i = 0, leaf = 0, branch = forest->leaf_count; i < count; i++)
        all.sorted[i] = (named_node){trees[i], ids[i], i,
                                     mode_named(node, modes->texts[i]) == LEAF ? leaf++ : branch++};
    qsort(all.sorted, (size_t)count, sizeof *all.sorted, by_name);
    find_roots(node, all, forest);
    for (int64_t i = 0; i < count; i++) {
        int mode = mode_named(node, modes->texts[i]);
        if (mode != LEAF)
            forest->branches[forest->branch_count++] =
                (nb_branch){.split = (nb_split)mode,
                            .feature = features[i],
                            .threshold = thresholds.values[i],
                            .yes = number_of(node, all, trees[i], yes[i]),
                            .no = number_of(node, all, trees[i], no[i]),
                            .nan_is_yes = nans && nans[i]};
    }
    return all;
}

/* `group` is "target" or "class". A vote of a node that is no leaf never counts. */
static void read_named_votes(nb_onnx_node *node, directory all, const char *group,
                             nb_forest *forest) {
    nb_label name = {""}, ids_name = {""};
    nb_label_append(&name, "%s_weights", group);
    nb_label_append(&ids_name, "%s_ids", group);
    reals weights = reals_of(node, either_form(node, name.text), name.text);
    if (!weights.count)
        NB_ONNX_INVALID(node, "the attribute \"%s\" is missing", name.text);
    const int64_t *trees = column(node, group, "treeids", weights.count);
    const int64_t *ids = column(node, group, "nodeids", weights.count);
    const int64_t *targets = column(node, group, "ids", weights.count);
    forest->votes = nb_ml_table(node, weights.count, 1, sizeof *forest->votes);
    if (!all.sorted || !nb_onnx_ok(node))
        return;
    for (int64_t i = 0; i < weights.count; i++) {
        int64_t leaf = number_of(node, all, trees[i], ids[i]);
        if (check_below(node, ids_name.text, targets[i], forest->target_count) &&
            leaf < forest->leaf_count)
            forest->votes[forest->vote_count++] = (nb_vote){leaf, targets[i], weights.values[i]};
    }
}

/* Reads the forest, and gives the leaves that the input reaches. */
static nb_tensor *named_leaves(nb_onnx_node *node, const char *group, nb_forest *forest) {
    reals thresholds = reals_of(node, either_form(node, "nodes_values"), "nodes_values");
    read_named_votes(node, read_named_nodes(node, thresholds, forest), group, forest);
    return nb_onnx_ok(node) ? nb_forest_leaves(node, forest, samples_for(node, thresholds)) : NULL;
}

static nb_tensor *based_scores(nb_onnx_node *node, const nb_forest *forest, nb_tensor *leaves,
                               nb_aggregate aggregate, nb_tensor *base) {
    nb_type type = nb_tensor_type(node->in[0]) == NB_FLOAT64 ? NB_FLOAT64 : NB_FLOAT32;
    if (!leaves ||
        (base && !nb_ml_check_count(node, "base_values", nb_ml_length(base), forest->target_count)))
        return NULL;
    nb_tensor *scores = nb_forest_scores(node, forest, leaves, aggregate, type);
    return nb_onnx_add_bias(node, scores, base ? nb_onnx_cast(node, base, type) : NULL);
}

static nb_tensor *regressor(nb_onnx_node *node) {
    static const nb_aggregate kinds[] = {NB_AGGREGATE_SUM, NB_AGGREGATE_AVERAGE, NB_AGGREGATE_MIN,
                                         NB_AGGREGATE_MAX};
    nb_aggregate kind = kinds[nb_onnx_choice(node, "aggregate_function", "SUM|AVERAGE|MIN|MAX")];
    nb_forest forest = {.target_count = target_count(node)};
    nb_tensor *leaves = named_leaves(node, "target", &forest);
    nb_tensor *y = based_scores(node, &forest, leaves, kind, either_form(node, "base_values"));
    return nb_onnx_cast(node, nb_ml_transformed(node, y, nb_ml_post_transform(node)), NB_FLOAT32);
}

/* Converters give two classes one score, the second's, under the first's id. It is a probability
 * if no weight is negative and no transform makes one. */
static nb_tensor *classifier(nb_onnx_node *node) {
    nb_tensor *labels = nb_ml_labels(node, "classlabels_int64s"), *label = NULL;
    nb_tensor *base = either_form(node, "base_values");
    nb_ml_transform transform = nb_ml_post_transform(node);
    nb_forest forest = {.target_count = nb_ml_length(labels)};
    nb_tensor *leaves = named_leaves(node, "class", &forest);
    bool has_one_score = forest.target_count == 2, any_negative = false;
    for (int64_t i = 0; i < forest.vote_count; i++) {
        has_one_score &= forest.votes[i].target == 0;
        any_negative |= forest.votes[i].weight < 0;
    }
    forest.target_count -= has_one_score;
    nb_tensor *scores = based_scores(node, &forest, leaves, NB_AGGREGATE_SUM, base);
    if (!scores)
        return NULL;
    if (has_one_score) {
        bool is_probability = !any_negative && transform == NB_ML_NONE;
        label = nb_ml_label_above(node, labels, scores, is_probability ? 0.5 : 0);
        scores = nb_ml_both_scores(node, scores, is_probability, transform);
    } else {
        nb_tensor *ranked = scores;
        if (!base && any_negative && forest.target_count > 2) { /* a class with no vote is out */
            nb_tensor *voted = nb_forest_voted(node, &forest, leaves);
            ranked = nb_network_add_select(node->network, voted, scores,
                                           nb_onnx_number(node, scores, -INFINITY));
        }
        label = nb_ml_best_label(node, labels, ranked);
        scores = nb_ml_transformed(node, scores, transform);
    }
    node->out[1].tensor = nb_onnx_cast(node, scores, NB_FLOAT32);
    return label;
}

/* ---- TreeEnsemble, whose branches and leaves are named by their positions ---- */

static int by_value(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Makes branch `at` a binary search among sorted members, with further branches after the last. */
static void search_members(nb_forest *forest, int64_t at, nb_branch test, const double *members,
                           int64_t count) {
    nb_branch *branch = &forest->branches[at];
    *branch = test;
    branch->split = count > 1 ? NB_SPLIT_LESS_EQUAL : NB_SPLIT_EQUAL;
    branch->threshold = count ? members[(count - 1) / 2] : NAN;
    if (count < 2)
        return;
    int64_t lower = (count + 1) / 2, first = forest->branch_count;
    forest->branch_count += 2;
    branch->yes = forest->leaf_count + first;
    branch->no = branch->yes + 1;
    search_members(forest, first, test, members, lower);
    search_members(forest, first + 1, test, members + lower, count - lower);
}

/* The sets come in the order of their branches, and a NaN ends each. */
static void read_members(nb_onnx_node *node, reals members, nb_forest *forest) {
    double *sorted = nb_ml_table(node, members.count, 1, sizeof *sorted);
    int64_t end = 0;
    for (int64_t i = 0, count = forest->branch_count; sorted && i < count; i++) {
        if (forest->branches[i].split != NB_SPLIT_MEMBER)
            continue;
        if (end >= members.count) {
            NB_ONNX_INVALID(node, "membership_values has fewer sets than nodes_modes needs");
            return;
        }
        int64_t size = 0;
        for (; end < members.count && !isnan(members.values[end]); end++)
            sorted[size++] = members.values[end];
        end++;
        qsort(sorted, (size_t)size, sizeof *sorted, by_value);
        search_members(forest, i, forest->branches[i], sorted, size);
    }
    if (end < members.count)
        NB_ONNX_INVALID(node, "membership_values has more sets than nodes_modes needs");
}

static int64_t child(nb_onnx_node *node, const nb_forest *forest, const char *name, int64_t id,
                     bool is_leaf) {
    if (!check_below(node, name, id, is_leaf ? forest->leaf_count : forest->branch_count))
        return 0;
    return is_leaf ? id : forest->leaf_count + id;
}

static void read_branches(nb_onnx_node *node, reals thresholds, nb_forest *forest) {
    reals modes = tensor_named(node, "nodes_modes");
    reals members = tensor_named(node, "membership_values");
    int64_t count = forest->branch_count = thresholds.count;
    const int64_t *features = column(node, "nodes", "featureids", count);
    const int64_t *yes = column(node, "nodes", "truenodeids", count);
    const int64_t *no = column(node, "nodes", "falsenodeids", count), *nans = nan_ways(node, count);
    const int64_t *yes_is_leaf = column(node, "nodes", "trueleafs", count);
    const int64_t *no_is_leaf = column(node, "nodes", "falseleafs", count);
    forest->branches = nb_ml_table(node, count + 2 * members.count, 1, sizeof *forest->branches);
    if (!nb_ml_check_count(node, "nodes_modes", modes.count, count) || !nb_onnx_ok(node))
        return;
    for (int64_t i = 0; i < count; i++) {
        if (!(modes.values[i] >= 0 && modes.values[i] <= NB_SPLIT_MEMBER)) {
            NB_ONNX_INVALID(node, "nodes_modes has %g, which is no mode", modes.values[i]);
            return;
        }
        forest->branches[i] =
            (nb_branch){.split = (nb_split)modes.values[i],
                        .feature = features[i],
                        .threshold = thresholds.values[i],
                        .yes = child(node, forest, "nodes_truenodeids", yes[i], yes_is_leaf[i]),
                        .no = child(node, forest, "nodes_falsenodeids", no[i], no_is_leaf[i]),
                        .nan_is_yes = nans && nans[i]};
    }
    size_t trees = 0;
    const int64_t *roots = nb_onnx_ints(node, "tree_roots", &trees);
    forest->roots = nb_ml_table(node, (int64_t)trees, 1, sizeof *forest->roots);
    if (!trees)
        NB_ONNX_INVALID(node, "the attribute \"tree_roots\" is missing");
    for (size_t i = 0; forest->roots && i < trees; i++)
        forest->roots[forest->tree_count++] = child(node, forest, "tree_roots", roots[i], false);
    read_members(node, members, forest);
}

static nb_tensor *ensemble(nb_onnx_node *node) {
    int64_t aggregate = nb_onnx_int(node, "aggregate_function", NB_AGGREGATE_SUM);
    int64_t transform = nb_onnx_int(node, "post_transform", NB_ML_NONE);
    check_below(node, "aggregate_function", aggregate, NB_AGGREGATE_MAX + 1);
    check_below(node, "post_transform", transform, NB_ML_PROBIT + 1);
    reals weights = tensor_named(node, "leaf_weights"), splits = tensor_named(node, "nodes_splits");
    nb_forest forest = {.leaf_count = weights.count, .target_count = target_count(node)};
    const int64_t *targets = column(node, "leaf", "targetids", weights.count);
    forest.votes = nb_ml_table(node, weights.count, 1, sizeof *forest.votes);
    for (int64_t i = 0; i < weights.count && nb_onnx_ok(node); i++)
        if (check_below(node, "leaf_targetids", targets[i], forest.target_count))
            forest.votes[forest.vote_count++] = (nb_vote){i, targets[i], weights.values[i]};
    read_branches(node, splits, &forest);
    if (!nb_onnx_ok(node))
        return NULL;
    nb_tensor *leaves = nb_forest_leaves(node, &forest, samples_for(node, splits));
    nb_tensor *y = based_scores(node, &forest, leaves, (nb_aggregate)aggregate, NULL);
    return nb_onnx_cast(node, nb_ml_transformed(node, y, (nb_ml_transform)transform),
                        nb_tensor_type(node->in[0]));
}

static const nb_onnx_operator rows[] = {
    {"ai.onnx.ml.TreeEnsemble", 1, 1, 1, .parse = ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", 1, 1, 1, .parse = classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", 1, 1, 1, .parse = regressor},
};
NB_ONNX_FAMILY(ml_trees, rows);
