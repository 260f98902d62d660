/* Whether a network computes what a refitted engine would.
 *
 * Both graphs have the new weights and one profile's ranges, and each node gets a fingerprint of
 * all that it depends on. So names, the order of nodes, and the merging of equal ones do not count.
 */
#include "base/streaming.h"
#include "builder/builder.h"
#include "compiler/passes.h"
#include "ir/graph/check.h"
#include "layers/network.h"

typedef struct {
    const nb_graph *whole;
    size_t *ports;       /* for each of its inputs and outputs, the engine's */
    int64_t *symbols;    /* for each of its symbols, the engine's */
    int64_t *low, *high; /* their ranges in the profile */
    nb_graph *graph;     /* `whole`, in those ranges */
    bool skips_checks;
    bool *is_opaque;         /* for each layer, or NULL: only what its nodes read counts */
    uint64_t *exprs, *nodes; /* its fingerprints */
} side;

/* ---- Layers that an earlier release lowered in another way ---- */

/* The layers of one ONNX node have its name, and follow each other. */
static nb_status mark_opaque_layers(side *s, bool in_halves) {
    const nb_layer_info *layers = s->whole->layers.items;
    size_t count = s->whole->layers.count;
    if (!(s->is_opaque = NB_NEW(bool, count)))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t first = 0, end = 0; first < count; first = end) {
        bool has_changed = false, fills = false;
        for (; end < count && !strcmp(layers[end].name, layers[first].name); end++) {
            const char *kind = layers[end].kind;
            has_changed |= !strcmp(kind, "attention") || !strcmp(kind, "log_softmax") ||
                           !strcmp(kind, "roi_align") || !strcmp(kind, "nms") ||
                           !strcmp(kind, "cumulative") || !strcmp(kind, "dft") ||
                           !strcmp(kind, "kv_cache_update") ||
                           (in_halves && !strcmp(kind, "batch_normalization"));
            /* A Fourier transform was a product with a table. */
            fills |= !strcmp(kind, "fill");
            has_changed |= fills && !strcmp(kind, "matrix_multiply");
        }
        memset(s->is_opaque + first, has_changed, end - first);
    }
    return NB_OK;
}

/* A move of such a layer's result may have merged with the layer's own. */
static bool is_opaque(const side *s, nb_value node) {
    for (; s->is_opaque; node = node->inputs[0]) {
        for (int i = 0; node->origin && i < node->origin->count; i++)
            if (s->is_opaque[node->origin->layers[i]])
                return true;
        if (node->primitive != NB_REINDEX)
            break;
    }
    return false;
}

/* The greatest of each byte, which depends neither on the order of inputs nor on their repeats. */
static uint64_t of_opaque_node(const side *s, nb_value node) {
    uint64_t hash = 0;
    for (int i = 0; i < node->input_count; i++) {
        nb_value source = node->inputs[i];
        while (source->primitive == NB_REINDEX) /* which may have merged with the layer's own */
            source = source->inputs[0];
        for (uint64_t byte = 0xFF; byte && !source->constant; byte <<= 8) {
            uint64_t part = s->nodes[source->id] & byte;
            hash = part > (hash & byte) ? (hash & ~byte) | part : hash;
        }
    }
    return hash;
}

/* ---- Fingerprints ---- */

static uint64_t of_expr(const side *s, const nb_expr_node *e) {
    bool commutes = e->kind == NB_EXPR_SUM || e->kind == NB_EXPR_PRODUCT ||
                    e->kind == NB_EXPR_MIN || e->kind == NB_EXPR_MAX || e->kind == NB_EXPR_EQUAL;
    int64_t number = e->kind == NB_EXPR_SYMBOL ? s->symbols[e->number] : e->number;
    uint64_t hash = nb_hash_mix(nb_hash_mix(0, e->kind), (uint64_t)number);
    for (int i = 0; i < e->count; i++) {
        uint64_t part = nb_hash_mix(s->exprs[e->terms[i].expr], (uint64_t)e->terms[i].factor);
        hash = commutes ? hash + part : nb_hash_mix(hash, part);
    }
    return nb_hash_mix(hash, 0);
}

/* As nb_checked_quotient makes it. */
static bool is_checked_quotient(nb_value node) {
    nb_value test = nb_node_is_map(node, NB_SELECT) ? node->inputs[0] : NULL;
    for (int i = 0; test && nb_node_is_map(test, NB_EQUAL) && i < 2; i++)
        if (test->inputs[i]->primitive == NB_CHECK &&
            test->inputs[i]->attributes.code == NB_CHECK_DIVISOR)
            return true;
    return false;
}

/* A body and what it carries have numbers that only tell them apart, so these are counted anew. */
static uint64_t of_node(const side *s, nb_value node, int64_t *numbered) {
    if (s->skips_checks && node->primitive == NB_CHECK)
        return s->nodes[node->inputs[0]->id];
    if (s->skips_checks && is_checked_quotient(node))
        return s->nodes[node->inputs[1]->id];
    if (is_opaque(s, node))
        return of_opaque_node(s, node);
    nb_attributes attributes = node->attributes;
    if (s->skips_checks && node->primitive == NB_GATHER)
        attributes.fill = (nb_scalar){0};
    if (node->primitive == NB_INPUT)
        attributes.port = (int64_t)s->ports[attributes.port];
    if (node->primitive == NB_SCOPE || node->primitive == NB_CARRIED)
        attributes.port = ++*numbered;
    if (node->primitive == NB_MEASURE)
        attributes.port = s->symbols[attributes.port];
    uint64_t hash = nb_hash_mix(nb_hash_mix(0, node->primitive), node->type);
    for (nb_expr *e = nb_attribute_exprs(&attributes);
         e < nb_attribute_exprs(&attributes) + NB_ATTRIBUTE_EXPRS; e++) {
        hash = nb_hash_mix(hash, s->exprs[*e]);
        *e = NB_ZERO;
    }
    hash = nb_hash_mix(hash, nb_hash_bytes(&attributes, sizeof attributes));
    for (int axis = 0; axis < node->shape.rank; axis++)
        hash = nb_hash_mix(hash, s->exprs[node->shape.d[axis]]);
    for (int i = 0; i < node->input_count; i++)
        hash = nb_hash_mix(hash, s->nodes[node->inputs[i]->id]);
    return node->contents ? nb_hash_mix(hash, nb_stream_hash(nb_node_carry(node))) : hash;
}

static nb_status take_fingerprints(side *s) {
    const nb_graph *graph = s->graph;
    nb_free(s->exprs);
    nb_free(s->nodes);
    s->exprs = NB_NEW(uint64_t, graph->pool.nodes.count);
    s->nodes = NB_NEW(uint64_t, graph->nodes.count);
    if (!s->exprs || !s->nodes)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < graph->pool.nodes.count; i++)
        s->exprs[i] = of_expr(s, graph->pool.nodes.items[i]);
    int64_t numbered = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        s->nodes[i] = of_node(s, graph->nodes.items[i], &numbered);
    return NB_OK;
}

/* ---- Naming a difference ---- */

static nb_label describe(const side *s, nb_value node) {
    nb_label label = {""};
    if (node->primitive == NB_INPUT) {
        nb_label_append(&label, "input \"%s\"", s->graph->inputs.items[node->attributes.port].name);
    } else if (node->origin) {
        const nb_layer_info *layer =
            &s->graph->layers.items[node->origin->layers[node->origin->count - 1]];
        nb_label_append(&label, "layer \"%.100s\" (%s)", layer->name, layer->kind);
    } else {
        nb_label_append(&label, "unnamed %s", nb_node_name(node));
    }
    return label;
}

/* Goes back from two nodes that differ, for as long as like nodes only pass a difference on. */
static nb_status refuse_nodes(const side *own, nb_value a, const side *theirs, nb_value b) {
    while (a->primitive == b->primitive && a->attributes.code == b->attributes.code &&
           a->input_count == b->input_count) {
        int i = 0;
        while (i < a->input_count &&
               own->nodes[a->inputs[i]->id] == theirs->nodes[b->inputs[i]->id])
            i++;
        if (i == a->input_count)
            break;
        a = a->inputs[i];
        b = b->inputs[i];
    }
    nb_label given = describe(theirs, b), built = describe(own, a);
    return NB_INVALID("the network's %s differs from the engine's %s%s; a refit changes only named "
                      "weights, so build a new engine",
                      given.text, built.text,
                      strcmp(given.text, built.text) != 0
                          ? ""
                          : ", by its operator or attributes, by which extents were fixed, or by "
                            "the release of netbuild");
}

static nb_status compare_outputs(side *own, side *theirs) {
    NB_TRY(take_fingerprints(own));
    NB_TRY(take_fingerprints(theirs));
    for (size_t i = theirs->graph->inputs.count; i < nb_port_count(theirs->graph); i++) {
        nb_value a = nb_port_at(own->graph, theirs->ports[i])->value,
                 b = nb_port_at(theirs->graph, i)->value;
        if (own->nodes[a->id] != theirs->nodes[b->id])
            return refuse_nodes(own, a, theirs, b);
    }
    return NB_OK;
}

/* What was lowered for fixed extents has numbers where the other graph has yet to fold them. */
static nb_status compare_graphs(side *own, side *theirs) {
    nb_sticky first = {0};
    nb_sticky_keep(&first, compare_outputs(own, theirs));
    if (first.status != NB_ERROR_INVALID_ARGUMENT)
        return first.status;
    NB_TRY(nb_simplify(own->graph, NULL));
    NB_TRY(nb_simplify(theirs->graph, NULL));
    nb_status status = compare_outputs(own, theirs);
    return status == NB_ERROR_INVALID_ARGUMENT ? nb_sticky_status(&first) : status;
}

/* ---- Ports and symbols ---- */

static bool has_ports_named_alike(const nb_graph *own, const nb_graph *theirs, bool outputs) {
    bool alike = true;
    for (size_t i = 0; alike && i < nb_port_count(theirs); i++) {
        const nb_port *port = nb_port_at(theirs, i), *other = nb_graph_port(own, port->name);
        alike = (port->value != NULL) != outputs || (other && (other->value != NULL) == outputs);
    }
    return alike;
}

/* By name; or in order, if an exporter has named any of them anew. */
static nb_status match_ports(const nb_graph *own, const nb_graph *theirs, size_t *ports) {
    if (own->inputs.count != theirs->inputs.count || own->outputs.count != theirs->outputs.count)
        return NB_INVALID("the network has %zu inputs and %zu outputs, but the engine %zu and %zu; "
                          "freeze the inputs that its build froze, or build a new engine",
                          theirs->inputs.count, theirs->outputs.count, own->inputs.count,
                          own->outputs.count);
    bool by_name[] = {has_ports_named_alike(own, theirs, false),
                      has_ports_named_alike(own, theirs, true)};
    for (size_t i = 0; i < nb_port_count(theirs); i++) {
        ports[i] = i;
        if (by_name[i >= theirs->inputs.count])
            NB_TRY(nb_port_find(own, nb_port_at(theirs, i)->name, &ports[i]));
    }
    return NB_OK;
}

static void take_symbol(side *theirs, int64_t symbol, int64_t own, int64_t low, int64_t high) {
    theirs->symbols[symbol] = own;
    theirs->low[symbol] = low;
    theirs->high[symbol] = high;
}

static nb_status match_input(const side *own, side *theirs, size_t index) {
    const nb_port *a = nb_port_at(own->whole, theirs->ports[index]),
                  *b = nb_port_at(theirs->whole, index);
    nb_dims low = nb_input_dims(own->whole, a, own->low),
            high = nb_input_dims(own->whole, a, own->high);
    bool fits = a->shape.rank == b->shape.rank && a->decides_shape == b->decides_shape;
    for (int axis = 0; fits && axis < b->shape.rank; axis++) {
        int64_t symbol = nb_input_symbol(theirs->whole, b, axis);
        if (symbol >= 0)
            take_symbol(theirs, symbol, nb_input_symbol(own->whole, a, axis), low.d[axis],
                        high.d[axis]);
        else
            fits = low.d[axis] == high.d[axis] &&
                   low.d[axis] == nb_expr_low(&theirs->whole->pool, b->shape.d[axis]);
    }
    if (!fits)
        return NB_INVALID(
            "input \"%s\" has the shape %s%s, but the engine's has %s%s; build a new engine",
            b->name, nb_shape_label(&theirs->whole->pool, &b->shape).text,
            b->decides_shape ? " and decides a shape" : "",
            nb_shape_label(&own->whole->pool, &a->shape).text,
            a->decides_shape ? " and decides a shape" : "");
    for (size_t i = 0; b->decides_shape && i < (size_t)nb_dims_volume(low); i++)
        take_symbol(theirs, (int64_t)(b->first_symbol + i), (int64_t)(a->first_symbol + i),
                    own->low[a->first_symbol + i], own->high[a->first_symbol + i]);
    return NB_OK;
}

static nb_status compare_in_profile(side *own, side *theirs, const nb_profile_bounds *range) {
    const nb_graph *a = own->whole, *b = theirs->whole;
    for (size_t i = 0; i < a->pool.symbols.count; i++)
        if (!a->pool.symbols.items[i].is_measured)
            take_symbol(own, (int64_t)i, (int64_t)i, range->min[i], range->max[i]);
    for (size_t i = 0; i < a->measures.count && i < b->measures.count; i++)
        theirs->symbols[b->measures.items[i]->attributes.port] =
            a->measures.items[i]->attributes.port;
    for (size_t i = 0; i < b->inputs.count; i++)
        NB_TRY(match_input(own, theirs, i));
    side *both[] = {own, theirs};
    for (size_t i = 0; i < NB_COUNT(both); i++) {
        nb_graph_destroy(both[i]->graph);
        NB_TRY(nb_graph_clone(both[i]->whole, both[i]->low, both[i]->high, &both[i]->graph));
    }
    return compare_graphs(own, theirs);
}

/* ---- The whole ---- */

static nb_status begin_side(side *s, const nb_graph *whole) {
    size_t count = whole->pool.symbols.count;
    *s = (side){.whole = whole,
                .ports = NB_NEW(size_t, nb_port_count(whole)),
                .symbols = NB_NEW(int64_t, 3 * count)};
    if (!s->ports || !s->symbols)
        return NB_ERROR_OUT_OF_MEMORY;
    s->low = s->symbols + count;
    s->high = s->low + count;
    for (size_t i = 0; i < nb_port_count(whole); i++)
        s->ports[i] = i;
    for (size_t i = 0; i < count; i++)
        take_symbol(s, (int64_t)i, (int64_t)i, whole->pool.symbols.items[i].low,
                    whole->pool.symbols.items[i].high);
    return NB_OK;
}

static void release_side(side *s) {
    nb_graph_destroy(s->graph);
    nb_free(s->ports);
    nb_free(s->is_opaque);
    nb_free(s->symbols);
    nb_free(s->exprs);
    nb_free(s->nodes);
}

static nb_status compare_in_profiles(const nb_engine *engine, side *own, side *theirs) {
    for (size_t i = 0; i < engine->profiles.count; i++)
        NB_TRY(compare_in_profile(own, theirs, &engine->profiles.items[i]));
    return NB_OK;
}

/* An earlier release took such a bool for data, and lowered its branches in another way. */
static const nb_port *new_chooser(const side *own, const side *theirs) {
    for (size_t i = 0; i < theirs->whole->inputs.count; i++) {
        const nb_port *port = nb_port_at(own->whole, theirs->ports[i]);
        if (theirs->whole->inputs.items[i].chooses_branch && !port->decides_shape)
            return port;
    }
    return NULL;
}

/* The name of a QLinearConv or QLinearMatMul, or NULL. Today's share nodes with the layers around
 * them, so they cannot be left out of a comparison alone. */
static const char *requantized_product(const nb_graph *graph) {
    const char *product = NULL;
    for (size_t i = 0; i < graph->layers.count; i++) {
        const nb_layer_info *layer = &graph->layers.items[i];
        if (!strcmp(layer->kind, "convolution") || !strcmp(layer->kind, "matrix_multiply"))
            product = layer->name;
        if (product && !strcmp(layer->kind, "quantize") && !strcmp(layer->name, product))
            return product;
    }
    return NULL;
}

static nb_status compare(const nb_engine *engine, side *own, const nb_network *network,
                         nb_graph *adapted, side *theirs) {
    NB_TRY(begin_side(theirs, adapted));
    NB_TRY(match_ports(own->whole, adapted, theirs->ports));
    if (engine->refit_graph.lowering != NB_LOWERING && new_chooser(own, theirs)) {
        nb_log(NB_LOG_WARNING,
               "the engine is of an earlier release, and input \"%s\" chooses a branch, so its "
               "layers stay as they are, and were not compared",
               new_chooser(own, theirs)->name);
        return NB_OK;
    }
    /* An engine of format 1 checks no index, and a refit leaves it so. */
    own->skips_checks = theirs->skips_checks = !nb_graph_has(own->whole, NB_CHECK);
    /* The types of the caller's buffers are the engine's business. */
    for (size_t i = 0; i < nb_port_count(adapted); i++)
        if (!nb_port_at(adapted, i)->decides_shape)
            nb_port_at(adapted, i)->type = nb_port_at(own->whole, theirs->ports[i])->type;
    NB_TRY(nb_adapt_to_ports(adapted, network));
    adapted->precision = own->whole->precision;
    nb_status status = compare_in_profiles(engine, own, theirs);
    if (status != NB_ERROR_INVALID_ARGUMENT || engine->refit_graph.lowering == NB_LOWERING)
        return status;
    if (requantized_product(own->whole)) {
        nb_log(
            NB_LOG_WARNING,
            "the engine is of an earlier release, and \"%s\" is a QLinear product, so its layers "
            "stay as they are, and were not compared",
            requantized_product(own->whole));
        return NB_OK;
    }
    bool in_halves = nb_graph_has_halves(own->whole);
    NB_TRY(mark_opaque_layers(own, in_halves));
    NB_TRY(mark_opaque_layers(theirs, in_halves));
    NB_TRY(compare_in_profiles(engine, own, theirs));
    nb_log(NB_LOG_WARNING,
           "the engine is of an earlier release, so its attention, log-softmax, ROI align, NMS, "
           "cumulative, DFT, KV-cache and 16-bit batch normalization layers stay as they are, and "
           "their attributes were not compared");
    return NB_OK;
}

nb_status nb_check_same_graph(const nb_engine *engine, nb_blob *const *values,
                              const nb_network *network) {
    nb_refit_graph refitted = {0};
    nb_graph *adapted = NULL;
    side own = {0}, theirs = {0};
    nb_status status = nb_refit_graph_copy(&engine->refit_graph, values, &refitted);
    if (status == NB_OK)
        status = begin_side(&own, refitted.graph);
    if (status == NB_OK)
        status = nb_graph_clone(network->graph, NULL, NULL, &adapted);
    if (status == NB_OK)
        status = compare(engine, &own, network, adapted, &theirs);
    release_side(&own);
    release_side(&theirs);
    nb_graph_destroy(adapted);
    nb_refit_graph_release(&refitted);
    return status;
}
