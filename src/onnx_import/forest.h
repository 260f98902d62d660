/* Decision trees as tables, and the layers that walk them. Each sample holds one node of each tree
 * and steps down a level at a time, so the work follows the depth and not the number of nodes. */
#ifndef NB_ONNX_IMPORT_FOREST_H
#define NB_ONNX_IMPORT_FOREST_H

#include "onnx_import/op_ml.h"

/* In the order of TreeEnsemble's numbers, like the next. */
typedef enum nb_split {
    NB_SPLIT_LESS_EQUAL,
    NB_SPLIT_LESS,
    NB_SPLIT_GREATER_EQUAL,
    NB_SPLIT_GREATER,
    NB_SPLIT_EQUAL,
    NB_SPLIT_UNEQUAL,
    NB_SPLIT_MEMBER
} nb_split;

typedef enum nb_aggregate {
    NB_AGGREGATE_AVERAGE,
    NB_AGGREGATE_SUM,
    NB_AGGREGATE_MIN,
    NB_AGGREGATE_MAX
} nb_aggregate;

typedef struct nb_branch {
    nb_split split; /* any but NB_SPLIT_MEMBER */
    int64_t feature;
    double threshold;
    int64_t yes, no;
    bool nan_is_yes;
} nb_branch;

typedef struct nb_vote {
    int64_t leaf, target;
    double weight;
} nb_vote;

/* A node's number is its leaf's, or `leaf_count` more than its branch's. All numbers of nodes,
 * leaves and targets have to be in range. */
typedef struct nb_forest {
    int64_t leaf_count, branch_count, tree_count, vote_count, target_count;
    nb_branch *branches;
    int64_t *roots;
    nb_vote *votes;
} nb_forest;

/* [samples, trees]: the leaves that the rows of x reach. Fails on a cycle or a missing feature. */
nb_tensor *nb_forest_leaves(nb_onnx_node *node, const nb_forest *forest, nb_tensor *x);

/* [samples, targets]: the weights of those leaves, put together. A target with no vote gets 0. */
nb_tensor *nb_forest_scores(nb_onnx_node *node, const nb_forest *forest, nb_tensor *leaves,
                            nb_aggregate aggregate, nb_type type);

/* Bools [samples, targets]: whether any of those leaves has a vote for the target. */
nb_tensor *nb_forest_voted(nb_onnx_node *node, const nb_forest *forest, nb_tensor *leaves);

#endif
