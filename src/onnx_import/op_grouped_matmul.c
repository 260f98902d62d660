/* GroupedMatMul, the product of a mixture of experts. A "pick" is one row's choice of one group. */
#include "onnx_import/node.h"

/* Tiles move the weights six times: two copies are read, written, and read again. So up to about
 * this many picks for each group, it is cheaper that each reads its own. */
enum { FEW_PICKS = 4 };

typedef struct {
    nb_onnx_node *node;
    nb_tensor *x, *weights;
    bool is_transposed;
    nb_tensor *groups, *rows;                 /* of each pick: int64 [picks] */
    nb_tensor *picks, *group_count, *columns; /* shape tensors */
} product;

static nb_tensor *gather(const product *p, nb_tensor *x, nb_tensor *indices) {
    return nb_network_add_gather(p->node->network, x, indices, 0);
}

static nb_tensor *sum_along(const product *p, nb_tensor *x, int axis) {
    return nb_network_add_reduce(p->node->network, x, NB_REDUCTION_SUM, NB_DIMS(axis), false);
}

static nb_tensor *sums_before(const product *p, nb_tensor *x) {
    return nb_network_add_cumulative(p->node->network, x, NB_REDUCTION_SUM, 0,
                                     &(nb_cumulative_options){.exclusive = true});
}

/* One reduction, which reads only the weights that are picked, and copies none. */
static nb_tensor *pick_by_pick(const product *p) {
    nb_onnx_node *node = p->node;
    nb_tensor *x = nb_network_add_unsqueeze(node->network, gather(p, p->x, p->rows),
                                            NB_DIMS(p->is_transposed ? 1 : 2));
    nb_tensor *weights = nb_onnx_widen(node, gather(p, p->weights, p->groups));
    nb_tensor *terms = NB_ONNX_APPLY(node, MUL, nb_onnx_widen(node, x), weights);
    return nb_onnx_cast(node, sum_along(p, terms, p->is_transposed ? 2 : 1), nb_tensor_type(p->x));
}

/* Sorts the picks by group into tiles of `height` rows, each group starting a new one. Gives each
 * pick's row among all the tiles', and sets the group of each of `count` tiles. */
static nb_tensor *assign_tiles(const product *p, nb_tensor *height, nb_tensor *count,
                               nb_tensor **owners) {
    nb_onnx_node *node = p->node;
    nb_tensor *column = nb_onnx_align(node, p->groups, 0, 2);
    nb_tensor *marks = NB_ONNX_APPLY(node, EQUAL, column, nb_onnx_count_to(node, p->group_count));
    marks = nb_onnx_cast(node, marks, NB_INT32);
    nb_tensor *sizes = nb_onnx_cast(node, sum_along(p, marks, 0), NB_INT64);
    sizes = NB_ONNX_APPLY(node, ADD, sizes, NB_ONNX_WITH(node, SUB, height, 1));
    nb_tensor *firsts = sums_before(p, NB_ONNX_APPLY(node, DIV, sizes, height));
    nb_tensor *tiles = nb_onnx_align(node, nb_onnx_count_to(node, count), 0, 2);
    nb_tensor *begun = nb_onnx_cast(node, NB_ONNX_APPLY(node, LESS_EQUAL, firsts, tiles), NB_INT64);
    *owners = NB_ONNX_WITH(node, SUB, sum_along(p, begun, 1), 1);
    nb_tensor *places =
        nb_network_add_gather_elements(node->network, sums_before(p, marks), column, 1);
    places = nb_onnx_reshape(node, nb_onnx_cast(node, places, NB_INT64), p->picks);
    return NB_ONNX_APPLY(node, ADD, NB_ONNX_APPLY(node, MUL, gather(p, firsts, p->groups), height),
                         places);
}

/* One batched matmul. With tiles as high as an even share, twice as many as there are groups hold
 * any picks, so no shape depends on them. */
static nb_tensor *tile_by_tile(const product *p) {
    nb_onnx_node *node = p->node;
    nb_network *network = node->network;
    nb_tensor *divisor = NB_ONNX_WITH(node, MAX, p->group_count, 1), *owners = NULL;
    nb_tensor *height = NB_ONNX_APPLY(node, DIV, NB_ONNX_WITH(node, SUB, p->picks, 1), divisor);
    height = NB_ONNX_WITH(node, ADD, NB_ONNX_WITH(node, MAX, height, 0), 1);
    nb_tensor *count = NB_ONNX_WITH(node, MUL, p->group_count, 2);
    nb_tensor *places = assign_tiles(p, height, count, &owners);
    nb_tensor *total = NB_ONNX_APPLY(node, MUL, count, height);
    nb_tensor *sources = nb_network_add_fill(network, total, nb_onnx_number(node, places, 0));
    sources =
        nb_network_add_scatter_elements(network, sources, places, p->rows, 0, NB_SCATTER_REPLACE);
    nb_tensor *x =
        gather(p, p->x, nb_onnx_reshape(node, sources, NB_ONNX_JOIN(node, count, height)));
    nb_tensor *y = nb_network_add_matrix_multiply(
        network, x, gather(p, p->weights, owners),
        &(nb_matrix_multiply_options){.transpose_b = p->is_transposed});
    return gather(p, nb_onnx_reshape(node, y, NB_ONNX_JOIN(node, total, p->columns)), places);
}

/* The result is [picks, columns]. */
static void multiply(const void *context, bool are_few, nb_tensor **results) {
    *results = are_few ? pick_by_pick(context) : tile_by_tile(context);
}

static nb_tensor *grouped_matmul(nb_onnx_node *node) {
    nb_network *network = node->network;
    product p = {node, node->in[0], node->in[1],
                 .is_transposed = nb_onnx_int(node, "transB", 0) != 0};
    nb_tensor *indices = node->in[2], *bias = node->in[3];
    nb_onnx_check_rank(node, p.x, "the input", 2, 2);
    nb_onnx_check_rank(node, p.weights, "the tensor of weights", 3, 3);
    nb_onnx_check_rank(node, indices, "the tensor of groups", 2, 2);
    if (nb_tensor_type(p.x) != nb_tensor_type(p.weights))
        return NB_ONNX_INVALID(node, "the input and the weights differ in type");
    nb_network_add_assertion(network, nb_onnx_extent(node, p.x, 1),
                             nb_onnx_extent(node, p.weights, p.is_transposed ? 2 : 1),
                             "the input and the weights differ in K");
    nb_tensor *shape =
        NB_ONNX_JOIN(node, nb_onnx_extent(node, p.x, 0), nb_onnx_extent(node, indices, 1));
    nb_onnx_check_shape(node, indices, "the tensor of groups", shape);
    p.picks = nb_onnx_volume(node, indices, 0, 2);
    p.group_count = nb_onnx_extent(node, p.weights, 0);
    p.columns = nb_onnx_extent(node, p.weights, p.is_transposed ? 1 : 2);
    p.groups =
        nb_network_add_index_check(network, nb_onnx_reshape(node, indices, p.picks), p.group_count);
    p.rows = nb_network_add_expand(network, nb_onnx_coordinates(node, indices, 0), shape);
    p.rows = nb_onnx_reshape(node, p.rows, p.picks);
    nb_tensor *few = NB_ONNX_WITH(node, MUL, p.group_count, FEW_PICKS), *y = NULL;
    nb_onnx_either(node, NB_ONNX_APPLY(node, LESS_EQUAL, p.picks, few), multiply, &p, &y, 1);
    if (bias) {
        nb_onnx_check_shape(node, bias, "the bias", NB_ONNX_JOIN(node, p.group_count, p.columns));
        y = NB_ONNX_APPLY(node, ADD, y, gather(&p, bias, p.groups));
    }
    return nb_onnx_reshape(node, y, NB_ONNX_JOIN(node, shape, p.columns));
}

static const nb_onnx_operator rows[] = {{"GroupedMatMul", 29, 3, 4, .parse = grouped_matmul}};
NB_ONNX_FAMILY(grouped_matmul, rows);
