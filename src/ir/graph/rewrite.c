/* Rewriting and copying whole graphs. None of it recurses as deep as a graph. */
#include "base/id_map.h"
#include "ir/expr/expr_internal.h"
#include "ir/expr/expr_walk.h"
#include "ir/graph/measures.h"
#include "ir/graph/ops.h"

/* Adds `draft` with each input replaced by its image. */
static nb_value add_with_images(nb_graph *graph, nb_node draft, const nb_id_map *images) {
    nb_value *inputs = NB_NEW(nb_value, (size_t)draft.input_count);
    if (!nb_graph_allocated(graph, inputs))
        return NULL;
    for (int i = 0; i < draft.input_count; i++)
        inputs[i] = nb_id_map_get(images, draft.inputs[i]->id);
    draft.inputs = inputs;
    nb_value value = nb_graph_add_pinned(graph, &draft);
    nb_free(inputs);
    return value;
}

/* A reshape is merged into later reindexings, so its name passes on to what it reads. */
static void inherit_names(nb_graph *graph, nb_value heir, nb_value old) {
    if (!heir->reshaped.name)
        heir->reshaped = old->reshaped;
    if (heir->name || !old->name)
        return;
    heir->name = old->name;
    nb_value below = nb_is_plain_reindex(heir) ? heir->inputs[0] : NULL;
    if (below && !below->constant && !below->name && !below->reshaped.name &&
        nb_is_reshape(graph, heir)) {
        below->reshaped.name = heir->name;
        below->reshaped.shape = heir->shape;
    }
}

/* A reshape that a pass has added, which comes from no layer, may be all that is stored. */
static void name_added_reshape(nb_graph *graph, nb_value node) {
    nb_value below = !node->origin && nb_is_plain_reindex(node) ? node->inputs[0] : NULL;
    if (below && below->name && !below->constant && !node->reshaped.name &&
        nb_is_reshape(graph, node)) {
        node->reshaped.name = below->name;
        node->reshaped.shape = below->shape;
    }
}

static nb_value rewrite_node(nb_graph *graph, nb_value old, const nb_id_map *images,
                             nb_rewriter rewriter, void *state) {
    bool changed = false;
    for (int i = 0; i < old->input_count; i++)
        changed |= nb_id_map_get(images, old->inputs[i]->id) != old->inputs[i];
    graph->origin = old->origin;
    nb_value node = changed ? add_with_images(graph, *old, images) : old;
    if (!node)
        return NULL;
    int uses = old->uses;
    node->uses += node == old ? 0 : uses;
    inherit_names(graph, node, old);
    name_added_reshape(graph, node);
    graph->origin = node->origin;
    graph->pin = node->pin;
    nb_value result = rewriter(graph, node, state);
    graph->pin = NB_PRECISION_DEFAULT;
    if (!result || result->type != old->type || !nb_shape_identical(&result->shape, &old->shape))
        return nb_graph_fail(graph, NB_ERROR_INTERNAL, "a pass changed the type or shape of a %s",
                             nb_node_name(old));
    result->uses += result == node ? 0 : uses;
    inherit_names(graph, result, old);
    return result;
}

nb_status nb_graph_rewrite(nb_graph *graph, nb_rewriter rewriter, void *state) {
    size_t count = graph->nodes.count;
    nb_id_map images = {0};
    bool ok = nb_graph_allocated(graph, nb_id_map_make_dense(&images, count));
    bool changed = false;
    for (size_t i = 0; ok && i < count; i++) {
        nb_value image = rewrite_node(graph, graph->nodes.items[i], &images, rewriter, state);
        ok = image && nb_id_map_set(&images, i, image);
        changed |= image != graph->nodes.items[i];
    }
    for (size_t i = 0; ok && i < graph->outputs.count; i++)
        graph->outputs.items[i].value = nb_id_map_get(&images, graph->outputs.items[i].value->id);
    for (size_t i = 0; ok && i < graph->measures.count; i++)
        graph->measures.items[i] = nb_id_map_get(&images, graph->measures.items[i]->id);
    nb_id_map_release(&images);
    graph->origin = NULL;
    return changed || graph->nodes.count > count ? nb_graph_sweep(graph) : nb_graph_status(graph);
}

/* ---- Copying ---- */

typedef struct {
    const nb_graph *from;
    nb_graph *to;
    nb_id_map exprs, nodes;
    bool is_whole;          /* else it has no layers, and only the symbols that it mentions */
    const int32_t *numbers; /* for the weights that stay hidden, or NULL */
} copier;

static nb_value image_of(const copier *copy, nb_value node) {
    return nb_id_map_get(&copy->nodes, node->id);
}

static bool is_copied(void *state, nb_expr e) {
    return nb_id_map_get(&((const copier *)state)->exprs, (size_t)e) != NULL;
}

static nb_expr copied_expr(const copier *copy, nb_expr e) {
    return ((const nb_expr_node *)nb_id_map_get(&copy->exprs, (size_t)e))->id;
}

static bool copy_expr_node(void *state, const nb_expr_node *node) {
    copier *copy = state;
    nb_expr_pool *pool = &copy->to->pool;
    nb_term terms[NB_MAX_TERMS];
    for (int i = 0; i < node->count; i++)
        terms[i] = (nb_term){node->terms[i].factor, copied_expr(copy, node->terms[i].expr)};
    nb_expr image = node->kind == NB_EXPR_SYMBOL && !copy->is_whole
                        ? nb_expr_pool_add(pool, copy->from->pool.symbols.items[node->number])
                        : nb_expr_make(pool, node->kind, node->number, terms, node->count);
    return nb_id_map_set(&copy->exprs, (size_t)node->id, nb_expr_at(pool, image));
}

static nb_expr copy_expr(copier *copy, nb_expr e) {
    bool ok =
        nb_expr_walk(&copy->from->pool, e, &(nb_expr_visitor){is_copied, copy_expr_node}, copy);
    return nb_graph_allocated(copy->to, ok) ? copied_expr(copy, e) : NB_ZERO;
}

static void copy_exprs(copier *copy, nb_expr *exprs, int count) {
    for (int i = 0; i < count; i++)
        exprs[i] = copy_expr(copy, exprs[i]);
}

static const nb_origin *copy_origin(copier *copy, const nb_origin *origin) {
    return origin && copy->is_whole ? nb_origin_of_layers(copy->to, origin->layers, origin->count)
                                    : NULL;
}

static nb_port copy_port(copier *copy, nb_port port) {
    port.name = nb_graph_keep_string(copy->to, port.name);
    port.value = port.value ? image_of(copy, port.value) : NULL;
    copy_exprs(copy, port.shape.d, port.shape.rank);
    for (int axis = 0; axis < port.shape.rank; axis++)
        if (port.axis_names[axis])
            port.axis_names[axis] = nb_graph_keep_string(copy->to, port.axis_names[axis]);
    return port;
}

/* Whether narrower ranges leave a node in a body that never runs, where it may make no sense. */
static bool is_unreachable(copier *copy, nb_value node) {
    if (node->primitive == NB_SCOPE)
        return nb_expr_high(&copy->to->pool, copy_expr(copy, node->attributes.value)) <= 0 ||
               (node->input_count && !image_of(copy, node->inputs[0]));
    nb_value scope = node->primitive == NB_LOOP ? node->inputs[0]->scope : node->scope;
    return scope && !image_of(copy, scope);
}

/* What a loop that never runs leaves of a value: the initial one, or zeros. */
static nb_value left_unchanged(copier *copy, const nb_node *draft) {
    nb_value held = draft->inputs[0];
    if (held->primitive != NB_CARRIED)
        return nb_broadcast(copy->to, nb_scalar_constant(copy->to, draft->type, (nb_scalar){0}),
                            draft->shape);
    nb_value initial = image_of(copy, held->inputs[0]);
    if (draft->primitive == NB_EXIT || !(initial = nb_flattened(copy->to, initial)))
        return initial;
    nb_expr at = nb_expr_variable(&copy->to->pool, 0, draft->shape.d[0]);
    return nb_reindex_masked(copy->to, initial, draft->shape, &at,
                             nb_expr_less(&copy->to->pool, at, initial->shape.d[0]),
                             (nb_scalar){0});
}

/* The measure of such a loop gives 0, where it always did. */
static nb_value measure_of_nothing(copier *copy, nb_node draft) {
    nb_value inputs[] = {nb_scalar_constant(copy->to, NB_INT64, (nb_scalar){0}),
                         draft.scope ? image_of(copy, draft.scope) : NULL};
    draft.attributes.code = NB_MEASURE_DATA;
    draft.attributes.value = NB_ZERO;
    draft.input_count = draft.scope ? 2 : 1;
    draft.inputs = inputs;
    return nb_graph_add(copy->to, &draft);
}

static nb_value copy_node(copier *copy, const nb_node *draft) {
    if (draft->primitive == NB_MEASURE && !image_of(copy, draft->inputs[0]))
        return measure_of_nothing(copy, *draft);
    bool leaves = draft->primitive == NB_EXIT || draft->primitive == NB_REMAINS;
    return leaves && !image_of(copy, draft->inputs[1])
               ? left_unchanged(copy, draft)
               : add_with_images(copy->to, *draft, &copy->nodes);
}

static nb_status copy_nodes(copier *copy, const nb_values *order) {
    for (size_t i = 0; i < order->count; i++) {
        if (is_unreachable(copy, order->items[i]))
            continue;
        nb_node draft = *order->items[i];
        draft.type = nb_storage_type(draft.type);
        if (copy->from->weights_policy == NB_WEIGHTS_WATCHED)
            draft.pin = nb_pin_of_layers(copy->from, order->items[i]);
        draft.pin = copy->is_whole ? draft.pin : NB_PRECISION_DEFAULT;
        if (!copy->is_whole)
            draft.contents = nb_as_contents(nb_node_read(order->items[i]));
        draft.weights = copy->numbers ? copy->numbers[draft.weights] : 0;
        copy_exprs(copy, draft.shape.d, draft.shape.rank);
        copy_exprs(copy, nb_attribute_exprs(&draft.attributes), NB_ATTRIBUTE_EXPRS);
        copy->to->origin = copy_origin(copy, draft.origin);
        nb_value image = copy_node(copy, &draft);
        nb_graph_allocated(copy->to, !image || nb_id_map_set(&copy->nodes, draft.id, image));
        if (image && !image->name && draft.name && copy->is_whole)
            image->name = nb_graph_keep_string(copy->to, draft.name);
        NB_TRY(nb_graph_status(copy->to));
    }
    copy->to->origin = NULL;
    return NB_OK;
}

static nb_status begin_copy(copier *copy, const int64_t *low, const int64_t *high) {
    const nb_expr_pool *pool = &copy->from->pool;
    NB_TRY(nb_graph_create(&copy->to));
    copy->to->merges = true;
    copy->to->weights_policy = copy->numbers ? NB_WEIGHTS_HIDDEN : NB_WEIGHTS_PLAIN;
    if (!copy->is_whole)
        return NB_OK;
    if (!nb_id_map_make_dense(&copy->exprs, pool->nodes.count) ||
        !nb_id_map_make_dense(&copy->nodes, copy->from->nodes.count))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < pool->symbols.count; i++) {
        nb_symbol symbol = pool->symbols.items[i];
        symbol.low = low ? low[i] : symbol.low;
        symbol.high = high ? high[i] : symbol.high;
        nb_expr_pool_add(&copy->to->pool, symbol);
    }
    return nb_graph_status(copy->to);
}

static nb_status end_copy(copier *copy, nb_status status, nb_graph **result) {
    if (status == NB_OK)
        status = nb_graph_sweep(copy->to);
    nb_id_map_release(&copy->exprs);
    nb_id_map_release(&copy->nodes);
    if (status != NB_OK)
        nb_graph_destroy(copy->to);
    *result = status == NB_OK ? copy->to : NULL;
    return status;
}

static nb_status copy_interface(copier *copy) {
    const nb_graph *from = copy->from;
    nb_graph *to = copy->to;
    to->precision = from->precision;
    for (size_t i = 0; i < from->layers.count; i++) {
        nb_layer_info layer = from->layers.items[i];
        layer.name = nb_graph_keep_string(to, layer.name);
        layer.kind = nb_graph_keep_string(to, layer.kind);
        nb_graph_allocated(to, NB_APPEND(&to->layers, layer));
    }
    for (size_t i = 0; i < from->inputs.count; i++)
        nb_graph_allocated(to, nb_graph_add_port(to, copy_port(copy, from->inputs.items[i])));
    for (size_t i = 0; i < from->guards.count; i++) {
        nb_guard guard = from->guards.items[i];
        guard.condition = copy_expr(copy, guard.condition);
        if (guard.condition == NB_ONE)
            continue;
        guard.left = copy_expr(copy, guard.left);
        guard.right = copy_expr(copy, guard.right);
        guard.text = nb_graph_keep_string(to, guard.text);
        nb_graph_allocated(to, NB_APPEND(&to->guards, guard));
    }
    return nb_graph_status(to);
}

static nb_status clone_whole(const nb_graph *graph, const int64_t *low, const int64_t *high,
                             const int32_t *numbers, nb_graph **clone) {
    copier copy = {.from = graph, .is_whole = true, .numbers = numbers};
    nb_values order = {0};
    nb_status status = begin_copy(&copy, low, high);
    if (status == NB_OK)
        status = copy_interface(&copy);
    if (status == NB_OK)
        status = nb_graph_walk_outputs(graph, &order);
    if (status == NB_OK)
        status = copy_nodes(&copy, &order);
    for (size_t i = 0; status == NB_OK && i < graph->outputs.count; i++)
        nb_graph_allocated(copy.to,
                           nb_graph_add_port(copy.to, copy_port(&copy, graph->outputs.items[i])));
    for (size_t i = 0; status == NB_OK && i < graph->measures.count; i++) {
        nb_value measure = image_of(&copy, graph->measures.items[i]);
        nb_graph_allocated(copy.to, !measure || NB_APPEND(&copy.to->measures, measure));
    }
    nb_free(order.items);
    return end_copy(&copy, status, clone);
}

nb_status nb_graph_clone(const nb_graph *graph, const int64_t *low, const int64_t *high,
                         nb_graph **clone) {
    return clone_whole(graph, low, high, NULL, clone);
}

nb_status nb_graph_clone_hiding(const nb_graph *graph, const int32_t *numbers, nb_graph **clone) {
    return clone_whole(graph, NULL, NULL, numbers, clone);
}

nb_status nb_graph_extract(const nb_graph *graph, nb_value value, nb_graph **part) {
    copier copy = {.from = graph};
    nb_values order = {0};
    nb_status status = begin_copy(&copy, NULL, NULL);
    if (status == NB_OK)
        status = nb_graph_walk(value, &order);
    if (status == NB_OK)
        status = copy_nodes(&copy, &order);
    if (status == NB_OK) {
        nb_port port = {.name = "", .value = value, .type = value->type, .shape = value->shape};
        nb_graph_allocated(copy.to, nb_graph_add_port(copy.to, copy_port(&copy, port)));
        copy.to->precision = NB_PRECISION_FP32;
    }
    nb_free(order.items);
    return end_copy(&copy, status, part);
}
