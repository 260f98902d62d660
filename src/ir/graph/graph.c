/* Owning nodes: adding, merging and failing. */
#include "ir/graph/graph.h"
#include "base/streaming.h"
#include "ir/graph/control.h"
#include "ir/graph/measures.h"
#include "ir/graph/peephole.h"
#include <inttypes.h>

/* Inspection lists a step's layers; past this many, more tell nobody anything. */
enum { MAX_ORIGINS = 512 };

nb_status nb_graph_create(nb_graph **graph) {
    *graph = NB_NEW(nb_graph, 1);
    if (*graph && nb_expr_pool_init(&(*graph)->pool) == NB_OK)
        return NB_OK;
    nb_graph_destroy(*graph);
    *graph = NULL;
    return NB_ERROR_OUT_OF_MEMORY;
}

static void destroy_node(nb_value node) {
    if (node)
        nb_blob_release(nb_node_carry(node));
    nb_free(node);
}

void nb_graph_destroy(nb_graph *graph) {
    if (!graph)
        return;
    for (size_t i = 0; i < graph->nodes.count; i++)
        destroy_node(graph->nodes.items[i]);
    nb_free(graph->nodes.items);
    nb_free(graph->inputs.items);
    nb_free(graph->outputs.items);
    nb_free(graph->guards.items);
    nb_free(graph->measures.items);
    nb_free((void *)graph->symbol_scopes.items);
    nb_free(graph->layers.items);
    nb_table_release(&graph->index);
    nb_table_release(&graph->port_names);
    nb_bump_release(&graph->bump);
    nb_expr_pool_release(&graph->pool);
    nb_free(graph);
}

nb_status nb_graph_status(nb_graph *graph) {
    nb_graph_allocated(graph, !graph->pool.failed);
    return nb_sticky_status(&graph->error);
}

nb_value nb_graph_fail(nb_graph *graph, nb_status status, const char *format, ...) {
    if (nb_graph_status(graph) != NB_OK)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    nb_set_error_list(format, arguments);
    va_end(arguments);
    nb_sticky_keep(&graph->error, status);
    return NULL;
}

const char *nb_graph_keep_string(nb_graph *graph, const char *text) {
    const char *copy = nb_bump_copy_string(&graph->bump, text);
    return nb_graph_allocated(graph, copy) ? copy : "";
}

bool nb_graph_has(const nb_graph *graph, nb_primitive primitive) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->primitive == primitive)
            return true;
    return false;
}

bool nb_graph_has_halves(const nb_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (nb_type_is_half(graph->nodes.items[i]->type))
            return true;
    return false;
}

/* ---- Ports ---- */

/* One that was taken back leaves its place behind, which then names another port or none. */
typedef struct {
    const nb_graph *graph;
    bool is_output;
    size_t index;
} port_place;

static nb_port *port_at(const port_place *place) {
    const nb_graph *graph = place->graph;
    if (place->index >= (place->is_output ? graph->outputs.count : graph->inputs.count))
        return NULL;
    return (place->is_output ? graph->outputs.items : graph->inputs.items) + place->index;
}

static bool has_name(const void *place, const void *name) {
    const nb_port *port = port_at(place);
    return port && strcmp(port->name, name) == 0;
}

nb_port *nb_graph_port(const nb_graph *graph, const char *name) {
    const port_place *place =
        nb_table_find(&graph->port_names, nb_hash_string(name), has_name, name);
    return place ? port_at(place) : NULL;
}

bool nb_graph_add_port(nb_graph *graph, nb_port port) {
    port_place *place = nb_bump_allocate(&graph->bump, sizeof *place);
    if (!place)
        return false;
    *place = (port_place){graph, port.value != NULL,
                          port.value ? graph->outputs.count : graph->inputs.count};
    return nb_table_insert(&graph->port_names, nb_hash_string(port.name), place) &&
           NB_APPEND(port.value ? &graph->outputs : &graph->inputs, port);
}

/* ---- Origins ---- */

const nb_origin *nb_origin_of_layers(nb_graph *graph, const int32_t *layers, int count) {
    size_t size = (size_t)count * sizeof *layers;
    nb_origin *origin = count ? nb_bump_allocate(&graph->bump, sizeof *origin + size) : NULL;
    if (!count || !nb_graph_allocated(graph, origin))
        return NULL;
    origin->count = count;
    memcpy(origin->layers, layers, size);
    return origin;
}

const nb_origin *nb_origin_union(nb_graph *graph, const nb_origin *a, const nb_origin *b) {
    if (!a || !b || a == b)
        return a ? a : b;
    int32_t layers[MAX_ORIGINS];
    int count = 0;
    for (int i = 0, j = 0; (i < a->count || j < b->count) && count < (int)NB_COUNT(layers);) {
        int32_t x = i < a->count ? a->layers[i] : INT32_MAX;
        int32_t y = j < b->count ? b->layers[j] : INT32_MAX;
        layers[count++] = x < y ? x : y;
        i += x <= y;
        j += y <= x;
    }
    bool is_new =
        count != a->count || memcmp(layers, a->layers, (size_t)count * sizeof *layers) != 0;
    return is_new ? nb_origin_of_layers(graph, layers, count) : a;
}

void nb_graph_absorb(nb_graph *graph, nb_value value) {
    if (!value)
        return;
    graph->origin = nb_origin_union(graph, graph->origin, value->origin);
    graph->pin = nb_wider_pin(graph->pin, value->pin);
}

nb_precision nb_pin_of_layers(const nb_graph *graph, nb_value node) {
    nb_precision widest = NB_PRECISION_DEFAULT;
    for (int i = 0; node->origin && i < node->origin->count; i++)
        widest = nb_wider_pin(widest, graph->layers.items[node->origin->layers[i]].pin);
    return widest;
}

void nb_graph_pin_layers(nb_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        node->pin = nb_wider_pin(node->pin, nb_pin_of_layers(graph, node));
    }
}

nb_precision nb_node_precision(const nb_graph *graph, nb_value node) {
    return node->pin ? node->pin : graph->precision;
}

/* ---- Adding nodes ---- */

static uint64_t hash_node(const nb_node *node) {
    uint64_t hash = nb_hash_bytes(&node->attributes, sizeof node->attributes);
    hash = nb_hash_mix(nb_hash_mix(hash, node->primitive), node->type);
    for (int axis = 0; axis < node->shape.rank; axis++)
        hash = nb_hash_mix(hash, (uint64_t)node->shape.d[axis]);
    for (int i = 0; i < node->input_count; i++)
        hash = nb_hash_mix(hash, (uintptr_t)node->inputs[i]);
    if (node->weights)
        return nb_hash_mix(hash, (uint64_t)node->weights);
    return node->contents ? nb_hash_mix(hash, nb_stream_hash(nb_node_read(node))) : hash;
}

/* Weights that differ have decided nothing, since any other values would be taken as different. */
static bool have_same_contents(const nb_node *a, const nb_node *b) {
    if (!nb_stream_equal(nb_node_carry(a), nb_node_carry(b)))
        return false;
    return a->weights == b->weights || (nb_node_read(a) && nb_node_read(b));
}

bool nb_node_is_like(const nb_node *a, const nb_node *b) {
    return a->primitive == b->primitive && a->type == b->type &&
           nb_shape_identical(&a->shape, &b->shape) && a->input_count == b->input_count &&
           memcmp((const char *)&a->attributes, (const char *)&b->attributes,
                  sizeof a->attributes) == 0 &&
           have_same_contents(a, b);
}

static bool same_node(const void *item, const void *key) {
    const nb_node *a = item, *b = key;
    bool same = a->input_count == b->input_count && a->weights == b->weights;
    for (int i = 0; same && i < a->input_count; i++)
        same = a->inputs[i] == b->inputs[i];
    return same && nb_node_is_like(a, b);
}

static void depend_on(const nb_expr_pool *pool, nb_value node, nb_expr e) {
    node->varying |= nb_expr_variables(pool, e);
    node->constant &= !nb_expr_at(pool, e)->symbolic;
}

static void depend_on_extents(const nb_expr_pool *pool, nb_value node, const nb_shape *shape,
                              uint32_t axes) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            depend_on(pool, node, shape->d[axis]);
}

static void find_dependence(const nb_expr_pool *pool, nb_value node) {
    bool reads_elsewhere = node->primitive == NB_REINDEX || node->primitive == NB_GATHER;
    node->varying = 0;
    node->constant = nb_node_is_routine(node)
                         ? nb_routine_folds(node)
                         : node->primitive != NB_INPUT && node->primitive != NB_SCOPE &&
                               node->primitive != NB_STATE && node->primitive != NB_SEED;
    for (int i = 0; i < node->input_count; i++) {
        node->constant &= node->inputs[i]->constant;
        if (i > 0 || !reads_elsewhere)
            node->varying |= node->inputs[i]->varying;
    }
    nb_value first = node->input_count ? node->inputs[0] : node;
    switch (node->primitive) {
    case NB_MAP:
    case NB_ENTER:
    case NB_COPY: break;
    case NB_CHECK:
    case NB_IOTA: depend_on(pool, node, node->attributes.value); break;
    case NB_REINDEX:
    case NB_GATHER:
        depend_on(pool, node, node->attributes.mask);
        depend_on_extents(pool, node, &first->shape, (uint32_t)node->attributes.axes);
        for (int axis = 0; axis < first->shape.rank; axis++)
            if (first->varying >> axis & 1)
                depend_on(pool, node, node->attributes.coordinates[axis]);
        break;
    case NB_REDUCE:
        depend_on_extents(pool, node, &first->shape, (uint32_t)node->attributes.axes);
        break;
    case NB_CONCAT:
        node->varying |= 1U << node->attributes.axis;
        for (int i = 0; i < node->input_count; i++)
            depend_on(pool, node, node->inputs[i]->shape.d[node->attributes.axis]);
        break;
    default:
        node->varying = UINT32_MAX;
        depend_on_extents(pool, node, &node->shape, UINT32_MAX);
        for (int i = 0; i < node->input_count; i++)
            depend_on_extents(pool, node, &node->inputs[i]->shape, UINT32_MAX);
    }
    node->varying &= nb_shape_long_axes(&node->shape);
}

static nb_value insert(nb_graph *graph, const nb_node *draft) {
    uint64_t hash = graph->merges ? hash_node(draft) : 0;
    /* Others may come to share what only moves elements. */
    nb_precision pin = draft->primitive == NB_REINDEX ? NB_PRECISION_DEFAULT : graph->pin;
    nb_value node = graph->merges ? nb_table_find(&graph->index, hash, same_node, draft) : NULL;
    if (node) {
        node->origin = nb_origin_union(graph, node->origin, graph->origin);
        node->pin = nb_wider_pin(node->pin, pin);
        return node;
    }
    node = nb_allocate(1, sizeof *node + (size_t)draft->input_count * sizeof(nb_value));
    if (!nb_graph_allocated(graph,
                            node && NB_RESERVE(&graph->nodes, graph->nodes.count + 1) &&
                                (!graph->merges || nb_table_insert(&graph->index, hash, node)))) {
        nb_free(node);
        return NULL;
    }
    *node = (nb_node){.primitive = draft->primitive,
                      .type = draft->type,
                      .shape.rank = draft->shape.rank,
                      .attributes = draft->attributes,
                      .contents = nb_as_contents(nb_blob_retain(nb_node_carry(draft))),
                      .weights = draft->weights,
                      .input_count = draft->input_count,
                      .inputs = (nb_value *)(node + 1),
                      .id = graph->nodes.count,
                      .origin = graph->origin,
                      .pin = pin};
    memcpy(node->shape.d, draft->shape.d, (size_t)draft->shape.rank * sizeof *node->shape.d);
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = draft->inputs[i];
    node->scope = nb_find_scope(graph, node);
    find_dependence(&graph->pool, node);
    graph->nodes.items[graph->nodes.count++] = node;
    if (node->primitive == NB_MEASURE)
        nb_note_measure(graph, node);
    return node;
}

nb_value nb_graph_add(nb_graph *graph, const nb_node *draft) {
    for (int i = 0; i < draft->input_count; i++)
        if (!draft->inputs[i])
            return nb_graph_fail(graph, NB_ERROR_INTERNAL, "an input of a node is missing");
    if (nb_graph_status(graph) != NB_OK)
        return NULL;
    nb_sticky_keep(&graph->error, nb_node_verify(graph, draft));
    if (graph->error.status != NB_OK)
        return NULL;
    const nb_origin *origin = graph->origin;
    nb_precision pin = graph->pin;
    nb_value value = nb_fold_symbolic(graph, draft);
    if (!value)
        value = nb_simplify_draft(graph, draft);
    if (!value)
        value = insert(graph, draft);
    graph->origin = origin;
    graph->pin = pin;
    return nb_graph_status(graph) == NB_OK ? value : NULL;
}

nb_value nb_graph_add_pinned(nb_graph *graph, const nb_node *draft) {
    nb_precision around = graph->pin;
    graph->pin = draft->pin;
    nb_value value = nb_graph_add(graph, draft);
    graph->pin = around;
    if (value && value->primitive == NB_REINDEX && draft->primitive == NB_REINDEX &&
        value != draft->inputs[0])
        value->pin = nb_wider_pin(value->pin, draft->pin);
    return value;
}

/* ---- Guards ---- */

void nb_graph_guard(nb_graph *graph, nb_expr condition, nb_expr left, nb_expr right,
                    const char *text) {
    if (condition == NB_ONE)
        return;
    nb_guard guard = {condition,
                      left,
                      right,
                      nb_graph_keep_string(graph, text),
                      graph->origin ? graph->origin->layers[0] : -1,
                      0,
                      false};
    nb_graph_allocated(graph, NB_APPEND(&graph->guards, guard));
}

bool nb_graph_require(nb_graph *graph, nb_expr condition, nb_expr left, nb_expr right,
                      const char *text) {
    if (condition == NB_ZERO)
        nb_graph_fail(graph, NB_ERROR_INVALID_ARGUMENT, "%s: %s and %s", text,
                      nb_expr_label(&graph->pool, left).text,
                      nb_expr_label(&graph->pool, right).text);
    else
        nb_graph_guard(graph, condition, left, right, text);
    return nb_graph_status(graph) == NB_OK;
}

const nb_guard *nb_graph_broken_guard(const nb_graph *graph, const nb_sizes *sizes, int32_t scope) {
    for (size_t i = 0; i < graph->guards.count; i++) {
        const nb_guard *guard = &graph->guards.items[i];
        if (guard->scope == scope && !nb_evaluate(sizes, guard->condition))
            return guard;
    }
    return NULL;
}

nb_status nb_guard_failure(const nb_graph *graph, const nb_guard *guard, const nb_sizes *sizes) {
    if (guard->left == NB_ZERO && guard->right == NB_ZERO)
        nb_set_error("%s", guard->text);
    else
        nb_set_error("%s: %" PRId64 " and %" PRId64, guard->text, nb_evaluate(sizes, guard->left),
                     nb_evaluate(sizes, guard->right));
    if (guard->is_of_values)
        nb_set_detail(NB_DETAIL_OUT_OF_RANGE);
    if (guard->layer >= 0)
        nb_prefix_error("layer \"%s\"", graph->layers.items[guard->layer].name);
    return NB_ERROR_INVALID_ARGUMENT;
}

nb_status nb_graph_check_guards(const nb_graph *graph, const nb_sizes *sizes, int32_t stage) {
    for (size_t i = 0; i < graph->guards.count; i++) {
        const nb_guard *guard = &graph->guards.items[i];
        if (!guard->scope && nb_expr_at(&graph->pool, guard->condition)->stage == stage &&
            !nb_evaluate(sizes, guard->condition))
            return nb_guard_failure(graph, guard, sizes);
    }
    return NB_OK;
}

/* ---- Sweeping ---- */

nb_status nb_graph_sweep(nb_graph *graph) {
    NB_TRY(nb_graph_status(graph));
    nb_values order = {0};
    NB_TRY(nb_graph_walk_outputs(graph, &order));
    graph->symbol_scopes.count = 0;
    for (size_t i = 0; i < graph->measures.count; i++)
        nb_note_measure(graph, graph->measures.items[i]);
    for (size_t i = 0; i < order.count; i++)
        graph->nodes.items[order.items[i]->id] = NULL;
    for (size_t i = 0; i < graph->nodes.count; i++)
        destroy_node(graph->nodes.items[i]);
    if (graph->index.count)
        memset(graph->index.slots, 0, graph->index.capacity * sizeof *graph->index.slots);
    graph->index.count = 0;
    graph->nodes.count = order.count;
    for (size_t i = 0; i < order.count; i++) {
        nb_value node = graph->nodes.items[i] = order.items[i];
        node->id = i;
        node->uses = 0;
        for (int k = 0; k < node->input_count; k++)
            node->inputs[k]->uses++;
        nb_graph_allocated(graph, nb_table_insert(&graph->index, hash_node(node), node));
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].value->uses++;
    nb_free(order.items);
    graph->merges = true;
    return nb_graph_status(graph);
}
