/* Makes one matmul of several that multiply one input by constant weights, as an attention's q, k
 * and v do. Each of them becomes some columns of its result, which libraries read in place.
 *
 * One that is followed by more than a bias stays apart, since that may become its epilogue. */
#include "compiler/passes.h"
#include "ir/graph/codes.h"

typedef struct projection {
    nb_value matmul, bias; /* the bias may be NULL */
    nb_value decode;       /* of its weights, if they are codes */
    nb_precision pin;
    nb_value input;                  /* what replaces the matmul's first input */
    size_t last;                     /* the id of the addition of the bias, or else of the matmul */
    struct projection *first, *next; /* of those that it merges with */
    struct projection *latest;       /* likewise, in the first */
    int count;                       /* likewise */
} projection;

typedef struct {
    nb_bump bump;
    projection **at; /* by the ids of its matmul and of its last node */
    nb_table groups; /* the first of each */
    size_t visited;  /* the id that the node in hand had before the rewriting */
} merger;

typedef struct {
    nb_value reader;  /* any one */
    bool is_computed; /* an output, or read by something other than a reindexing or a matmul */
} readers;

static uint32_t column_axis(nb_value matmul) {
    return 1U << (matmul->shape.rank - 1);
}

/* Weights that the narrow type cannot hold would keep the others wide, or be lost among them. */
static bool is_narrowable(const nb_graph *graph, nb_value matmul, nb_value operand) {
    nb_value source = nb_underlying_constant(operand);
    return source && operand->constant && nb_weights_fit(source, nb_narrow_type(graph, matmul));
}

static bool as_projection(nb_graph *graph, nb_value node, const readers *read, projection *found) {
    if (node->primitive != NB_MATMUL || nb_compute_type(node->type) != NB_FLOAT32 ||
        node->inputs[0]->constant || node->inputs[1]->varying & (column_axis(node) / 2 - 1) ||
        !nb_expr_is_number(&graph->pool, node->shape.d[node->shape.rank - 1]))
        return false;
    nb_value decode = nb_transposed_decode(graph, node->inputs[1]);
    if (decode ? !nb_codes_fit(decode, nb_narrow_type(graph, node))
               : !is_narrowable(graph, node, node->inputs[1]))
        return false;
    *found = (projection){.matmul = node, .decode = decode, .pin = node->pin, .last = node->id};
    nb_value sum = read[node->id].reader;
    if (node->uses == 1 && sum && nb_node_is_map(sum, NB_ADD)) {
        found->bias = sum->inputs[sum->inputs[0] == node];
        found->last = sum->id;
        found->pin = nb_wider_pin(found->pin, sum->pin);
        if (found->bias->varying & ~column_axis(node) || !is_narrowable(graph, node, found->bias))
            return false;
    }
    return !read[found->last].is_computed;
}

static nb_expr depth_of(const projection *p) {
    return p->matmul->inputs[1]->shape.d[p->matmul->shape.rank - 2];
}

static bool can_merge(const void *first, const void *other) {
    const projection *a = first, *b = other;
    return a->matmul->inputs[0] == b->matmul->inputs[0] && depth_of(a) == depth_of(b) &&
           a->pin == b->pin &&
           (a->decode && b->decode ? nb_decodes_are_alike(a->decode, b->decode)
                                   : a->decode == b->decode);
}

/* One that finds its group full stays apart. */
static bool join_group(merger *m, projection found) {
    uint64_t hash = nb_hash_mix(0, found.matmul->inputs[0]->id);
    projection *first = nb_table_find(&m->groups, hash, can_merge, &found);
    if (first && first->count == NB_MAX_CONCAT)
        return true;
    projection *p = nb_bump_allocate(&m->bump, sizeof *p);
    if (!p)
        return false;
    *p = found;
    p->first = first ? first : p;
    if (first)
        first->latest->next = p;
    p->first->latest = m->at[p->matmul->id] = m->at[p->last] = p;
    p->first->count++;
    return first || nb_table_insert(&m->groups, hash, p);
}

static bool find_projections(merger *m, nb_graph *graph, readers *read) {
    for (size_t i = 0; i < graph->outputs.count; i++)
        read[graph->outputs.items[i].value->id].is_computed = true;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        for (int k = 0; k < node->input_count; k++) {
            read[node->inputs[k]->id].reader = node;
            read[node->inputs[k]->id].is_computed |=
                node->primitive != NB_REINDEX && node->primitive != NB_MATMUL;
        }
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        projection found;
        if (!node->input_count || node->inputs[0]->uses < 2 ||
            !as_projection(graph, node, read, &found))
            continue;
        if (!join_group(m, found))
            return false;
    }
    return true;
}

/* The last `kept` axes of a constant that varies along no other. */
static nb_value last_axes(nb_graph *graph, nb_value x, int kept) {
    nb_shape shape = {.rank = kept};
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 0, from = x->shape.rank - kept; axis < kept; axis++, from++) {
        shape.d[axis] = x->shape.d[from];
        at[from] = nb_expr_variable(&graph->pool, axis, shape.d[axis]);
    }
    return nb_reindex(graph, x, shape, at);
}

/* Each of a group builds the same merged matmul, which the graph then holds once. */
static nb_value columns_of(nb_graph *graph, const projection *own) {
    nb_expr_pool *pool = &graph->pool;
    int axis = own->matmul->shape.rank - 1, count = 0;
    nb_value weights[NB_MAX_CONCAT], biases[NB_MAX_CONCAT];
    nb_expr start = NB_ZERO;
    bool has_bias = false, is_member = false;
    const nb_origin *origin = NULL;
    for (const projection *p = own->first; p; p = p->next) {
        is_member |= p == own;
        start = is_member ? start : nb_expr_add(pool, start, p->matmul->shape.d[axis]);
        has_bias |= p->bias != NULL;
        origin = nb_origin_union(graph, origin, p->matmul->origin);
        weights[count] = p->decode ? p->decode : last_axes(graph, p->matmul->inputs[1], 2);
        nb_value bias = p->bias ? p->bias : nb_full_like(graph, p->matmul, 0);
        biases[count++] = bias ? last_axes(graph, bias, 1) : NULL;
    }
    if (count < 2)
        return NULL;
    const nb_origin *own_origin = graph->origin;
    graph->origin = origin;
    graph->pin = own->pin;
    nb_value joined =
        own->decode ? nb_transpose(graph, nb_join_decodes(graph, weights, count), (int[]){1, 0})
                    : nb_concat(graph, weights, count, 1);
    nb_value all = nb_matmul(graph, own->input, joined);
    graph->origin = own_origin;
    if (has_bias)
        all = nb_add(graph, all, nb_concat(graph, biases, count, 0));
    graph->origin = NULL;
    return nb_slice_axis(graph, all, axis, start, own->matmul->shape.d[axis]);
}

static nb_value merge(nb_graph *graph, nb_value node, void *state) {
    merger *m = state;
    size_t id = m->visited++;
    projection *p = m->at[id];
    if (p && p->matmul->id == id && node->primitive == NB_MATMUL)
        p->input = node->inputs[0];
    nb_value columns = p && p->last == id && p->input ? columns_of(graph, p) : NULL;
    return columns && nb_shape_identical(&columns->shape, &node->shape) ? columns : node;
}

nb_status nb_merge_projections(nb_graph *graph) {
    merger m = {.at = NB_NEW(projection *, graph->nodes.count)};
    readers *read = NB_NEW(readers, graph->nodes.count);
    nb_status status = m.at && read && find_projections(&m, graph, read)
                           ? nb_graph_rewrite(graph, merge, &m)
                           : NB_ERROR_OUT_OF_MEMORY;
    nb_free(read);
    nb_free((void *)m.at);
    nb_table_release(&m.groups);
    nb_bump_release(&m.bump);
    return status;
}
