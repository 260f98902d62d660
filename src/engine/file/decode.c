/* Rebuilding a graph from protobuf through the same constructors, and checks, as any other. */
#include "base/ceilings.h"
#include "engine.pb-c.h"
#include "engine/file/format.h"
#include "ir/graph/ops.h"
#include "ir/graph/routines.h"

enum { MAX_OPERANDS = 64 };

typedef struct {
    const Nbfile__Engine *file;
    nb_graph *graph;
    nb_blob *weights;
    nb_expr *exprs;
    nb_value *nodes;
    nb_weights_policy policy;
    size_t expr_count, node_count; /* decoded so far */
} decoder;

static void check(decoder *d, bool ok, const char *what) {
    if (!ok)
        nb_graph_fail(d->graph, NB_ERROR_INVALID_FILE, "%s is not valid", what);
}

static bool is_sound(decoder *d) {
    return nb_graph_status(d->graph) == NB_OK;
}

static nb_expr decode_expr(decoder *d, uint32_t position) {
    check(d, position < d->expr_count, "a reference to an expression");
    return position < d->expr_count ? d->exprs[position] : NB_ZERO;
}

static int decode_exprs(decoder *d, const uint32_t *positions, size_t count, size_t most,
                        nb_expr *exprs) {
    check(d, count <= most, "the length of a list");
    for (size_t i = 0; i < count && i < most; i++)
        exprs[i] = decode_expr(d, positions[i]);
    return (int)(count < most ? count : most);
}

static nb_value decode_reference(decoder *d, uint32_t position) {
    check(d, position < d->node_count, "a reference to a node");
    return position < d->node_count ? d->nodes[position] : NULL;
}

static nb_expr decode_expression(decoder *d, const Nbfile__Expression *message) {
    nb_expr_kind kind = (nb_expr_kind)message->kind;
    int arity = nb_expr_arity(kind);
    size_t count = message->n_operands;
    check(
        d,
        message->kind < NB_EXPR_KIND_COUNT && count == message->n_factors &&
            count <= MAX_OPERANDS && (arity < 0 || (size_t)arity == count) &&
            (kind != NB_EXPR_SYMBOL || (uint64_t)message->number < d->graph->pool.symbols.count) &&
            (kind != NB_EXPR_VARIABLE || (uint64_t)message->number < NB_MAX_RANK),
        "an expression");
    nb_term terms[MAX_OPERANDS] = {{0}};
    for (size_t i = 0; i < count && is_sound(d); i++)
        terms[i] = (nb_term){message->factors[i], decode_expr(d, message->operands[i])};
    check(d, kind != NB_EXPR_VARIABLE || !nb_expr_variables(&d->graph->pool, terms[0].expr),
          "an extent");
    nb_expr_pool *pool = &d->graph->pool;
    nb_expr e =
        is_sound(d) ? nb_expr_make(pool, kind, message->number, terms, (int)count) : NB_ZERO;
    check(d, nb_expr_at(pool, e)->size <= NB_MAX_INDEX_SIZE, "the size of an expression");
    return e;
}

static nb_attributes decode_attributes(decoder *d, const Nbfile__Node *message) {
    nb_attributes attributes = {.port = message->port,
                                .code = message->code,
                                .axis = message->axis,
                                .axes = message->axes,
                                .fill.integer = message->fill,
                                .groups = message->groups,
                                .transposed = message->transposed != 0,
                                .mask = decode_expr(d, message->mask),
                                .value = decode_expr(d, message->value)};
    decode_exprs(d, message->coordinates, message->n_coordinates, NB_MAX_RANK,
                 attributes.coordinates);
    decode_exprs(d, message->padding, message->n_padding, NB_MAX_SPATIAL, attributes.padding);
    for (size_t axis = 0; axis < NB_MAX_SPATIAL; axis++) {
        attributes.stride[axis] = axis < message->n_stride ? message->stride[axis] : 0;
        attributes.dilation[axis] = axis < message->n_dilation ? message->dilation[axis] : 0;
    }
    return attributes;
}

/* A node mentions only symbols that were measured before it, and measures come in order. */
static void check_stage(decoder *d, nb_node *draft) {
    const nb_graph *graph = d->graph;
    size_t count = graph->measures.count;
    int64_t stage = count ? graph->measures.items[count - 1]->attributes.port + 1 : 0;
    bool ok = nb_shape_stage(&graph->pool, &draft->shape) <= stage &&
              (draft->primitive != NB_MEASURE || draft->attributes.port >= stage);
    for (int i = 0; i < NB_ATTRIBUTE_EXPRS; i++)
        ok = ok &&
             nb_expr_at(&graph->pool, nb_attribute_exprs(&draft->attributes)[i])->stage <= stage;
    check(d, ok, "the order of the nodes");
}

static nb_value decode_node(decoder *d, const Nbfile__Node *message) {
    nb_graph *graph = d->graph;
    nb_value inputs[NB_MAX_CONCAT];
    nb_node draft = {.primitive = (nb_primitive)message->primitive,
                     .type = (nb_type)message->type,
                     .attributes = decode_attributes(d, message),
                     .weights = message->weights,
                     .inputs = inputs};
    draft.shape.rank =
        decode_exprs(d, message->shape, message->n_shape, NB_MAX_RANK, draft.shape.d);
    check(d,
          message->primitive < NB_COPY && !nb_type_is_compact(draft.type) &&
              message->n_inputs <= NB_COUNT(inputs),
          "a node");
    check(d, !draft.weights || (draft.primitive == NB_CONSTANT && d->policy == NB_WEIGHTS_HIDDEN),
          "a node's number as named weights");
    for (; (size_t)draft.input_count < message->n_inputs && is_sound(d); draft.input_count++)
        inputs[draft.input_count] = decode_reference(d, message->inputs[draft.input_count]);
    for (size_t i = 0; i < message->n_layers; i++)
        check(d,
              message->layers[i] < graph->layers.count &&
                  (!i || message->layers[i] > message->layers[i - 1]),
              "a node's list of layers");
    graph->origin =
        nb_origin_of_layers(graph, (const int32_t *)message->layers, (int)message->n_layers);
    size_t available = d->weights->size;
    check(d,
          message->weights_offset <= available &&
              message->weights_size <= available - message->weights_offset,
          "the place of a constant");
    if ((draft.primitive == NB_CONSTANT || draft.primitive == NB_PLUGIN) && is_sound(d)) {
        draft.contents = nb_as_contents(
            nb_blob_slice(d->weights, message->weights_offset, message->weights_size));
        nb_graph_allocated(graph, draft.contents);
    }
    draft.pin = (nb_precision)message->pin;
    check(d, nb_precision_name(draft.pin), "a node's precision");
    nb_value node = nb_graph_add_pinned(graph, &draft);
    nb_blob_release(nb_node_carry(&draft));
    check_stage(d, &draft);
    if (node && !node->name && message->name[0])
        node->name = nb_graph_keep_string(graph, message->name);
    if (node && node->primitive == NB_MEASURE)
        nb_graph_allocated(graph, NB_APPEND(&graph->measures, node));
    if (node && node->primitive == NB_INPUT) {
        const nb_port *port = &graph->inputs.items[node->attributes.port];
        check(d, node->type == nb_storage_type(port->type) && !port->decides_shape, "an input");
    }
    return node;
}

static nb_port decode_port(decoder *d, const Nbfile__Port *message, bool is_input) {
    const nb_expr_pool *pool = &d->graph->pool;
    nb_port port = {
        .name = nb_graph_keep_string(d->graph, message->name),
        .value = is_input ? NULL : decode_reference(d, message->node),
        .type = (nb_type)message->type,
        .layout = (nb_layout)message->layout,
        .branch = {is_input ? (size_t)nb_larger(message->branch, -(int64_t)message->branch) : 0,
                   message->branch > 0},
        .chooses_branch = is_input && message->chooses_branch,
        .decides_shape = is_input && message->decides_shape,
        .first_symbol = message->first_symbol};
    port.shape.rank = decode_exprs(d, message->shape, message->n_shape, NB_MAX_RANK, port.shape.d);
    bool ok =
        !nb_graph_port(d->graph, message->name) && nb_type_size(port.type) &&
        message->layout <= NB_LAYOUT_CHANNELS_LAST &&
        (!port.value || (port.value->type == nb_storage_type(port.type) && !port.value->scope));
    for (size_t axis = 0; axis < (size_t)port.shape.rank; axis++) {
        const nb_expr_node *extent = nb_expr_at(pool, port.shape.d[axis]);
        ok = ok && (is_input ? extent->count == 0 && extent->low >= 0 : !extent->variables);
        if (axis < message->n_axis_names && message->axis_names[axis][0])
            port.axis_names[axis] = nb_graph_keep_string(d->graph, message->axis_names[axis]);
    }
    uint64_t values = port.decides_shape ? (uint64_t)nb_shape_fixed_volume(pool, &port.shape) : 0;
    size_t chooser = port.branch.chooser;
    ok = ok && (!port.chooses_branch || values == 1) &&
         (!chooser || (!port.decides_shape && chooser <= d->file->n_inputs &&
                       d->file->inputs[chooser - 1]->chooses_branch));
    check(d, ok && values <= NB_MAX_ELEMENTS && port.first_symbol + values <= pool->symbols.count,
          "an input or output");
    if (is_input || !message->feeds)
        return port;
    check(d,
          message->feeds <= d->graph->inputs.count &&
              !d->graph->inputs.items[message->feeds - 1].partner,
          "a state");
    if (is_sound(d)) {
        port.partner = message->feeds;
        d->graph->inputs.items[message->feeds - 1].partner = d->graph->outputs.count + 1;
    }
    return port;
}

static void decode_lists(decoder *d) {
    const Nbfile__Engine *file = d->file;
    nb_graph *graph = d->graph;
    for (size_t i = 0; i < file->n_symbols; i++) {
        const Nbfile__Symbol *symbol = file->symbols[i];
        check(d,
              symbol->low >= INT32_MIN && symbol->low < symbol->high && symbol->high <= INT32_MAX,
              "a symbol");
        nb_expr_pool_add(&graph->pool,
                         (nb_symbol){symbol->name, symbol->low, symbol->high, symbol->is_measured});
    }
    for (; d->expr_count < file->n_expressions && is_sound(d); d->expr_count++)
        d->exprs[d->expr_count] = decode_expression(d, file->expressions[d->expr_count]);
    for (size_t i = 0; i < file->n_layers; i++) {
        const Nbfile__Layer *layer = file->layers[i];
        nb_layer_info source = {nb_graph_keep_string(graph, layer->name),
                                nb_graph_keep_string(graph, layer->kind), (nb_precision)layer->pin};
        check(d, nb_precision_name(source.pin), "a layer's precision");
        nb_graph_allocated(graph, NB_APPEND(&graph->layers, source));
    }
    for (size_t i = 0; i < file->n_inputs && is_sound(d); i++)
        nb_graph_allocated(graph, nb_graph_add_port(graph, decode_port(d, file->inputs[i], true)));
    bool has_pins = false; /* in format version 1, only layers have them */
    for (; d->node_count < file->n_nodes && is_sound(d); d->node_count++) {
        d->nodes[d->node_count] = decode_node(d, file->nodes[d->node_count]);
        has_pins |= file->nodes[d->node_count]->pin != 0;
    }
    if (!has_pins && is_sound(d))
        nb_graph_pin_layers(graph);
    for (size_t i = 0; i < file->n_outputs && is_sound(d); i++)
        nb_graph_allocated(graph,
                           nb_graph_add_port(graph, decode_port(d, file->outputs[i], false)));
    for (size_t i = 0; i < file->n_guards && is_sound(d); i++) {
        const Nbfile__Guard *message = file->guards[i];
        nb_guard guard = {decode_expr(d, message->condition),
                          decode_expr(d, message->left),
                          decode_expr(d, message->right),
                          nb_graph_keep_string(graph, message->text),
                          message->layer,
                          message->scope,
                          message->is_of_values};
        check(d, guard.layer < (int64_t)graph->layers.count, "a guard");
        nb_graph_allocated(graph, NB_APPEND(&graph->guards, guard));
    }
}

static nb_status decode_profile(decoder *d, const Nbfile__Profile *message, nb_engine *engine) {
    size_t count = d->graph->pool.symbols.count;
    nb_profile_bounds *range;
    NB_TRY(nb_engine_add_profile(engine, count, &range));
    bool ok = message->n_min == count && message->n_opt == count && message->n_max == count;
    for (size_t i = 0; ok && i < count; i++) {
        const nb_symbol *symbol = &d->graph->pool.symbols.items[i];
        range->min[i] = message->min[i];
        range->opt[i] = message->opt[i];
        range->max[i] = message->max[i];
        bool has_min = !symbol->is_measured || range->min[i] != INT64_MIN;
        bool has_max = !symbol->is_measured || range->max[i] != INT64_MAX;
        ok = symbol->low <= (has_min ? range->min : range->opt)[i] &&
             range->min[i] <= range->opt[i] && range->opt[i] <= range->max[i] &&
             (has_max ? range->max : range->opt)[i] <= symbol->high;
    }
    check(d, ok, "a profile");
    return nb_graph_status(d->graph);
}

static nb_card decode_card(decoder *d) {
    enum { MOST = 1 << 12, LEAST_SHARED = 48 << 10, MOST_SHARED = 1 << 24 };
    const Nbfile__Engine *file = d->file;
    if (!file->compute_capability)
        return (nb_card){0};
    check(d,
          file->compute_capability <= MOST && file->processors && file->processors <= MOST &&
              file->shared_limit >= LEAST_SHARED && file->shared_limit <= MOST_SHARED,
          "the GPU");
    return (nb_card){(int)file->compute_capability, (int)file->processors, (int)file->shared_limit};
}

static nb_status decode_engine(decoder *d, nb_engine *engine) {
    const Nbfile__Engine *file = d->file;
    NB_TRY(nb_graph_create(&engine->graph));
    d->graph = engine->graph;
    d->graph->weights_policy = d->policy;
    d->graph->precision = (nb_precision)file->precision;
    engine->built_for = (nb_target)file->target;
    engine->workspace_limit = file->workspace_limit;
    engine->card = decode_card(d);
    /* One that this release does not know, it does not use either. */
    (void)nb_families_parse(file->excluded_tactics, &engine->excluded);
    if (file->accuracy[0] && !(engine->accuracy = nb_copy_string(file->accuracy)))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < file->n_metadata; i++)
        NB_TRY(nb_metadata_set(&engine->metadata, file->metadata[i]->key, file->metadata[i]->value,
                               file->metadata[i]->is_from_network));
    check(d, file->target == NB_TARGET_CPU || file->target == NB_TARGET_CUDA, "the target");
    check(d, file->precision && nb_precision_name(d->graph->precision), "the precision");
    check(d, file->n_profiles && file->n_outputs, "the number of profiles or outputs");
    decode_lists(d);
    NB_TRY(nb_graph_sweep(d->graph));
    for (size_t i = 0; i < file->n_profiles; i++)
        NB_TRY(decode_profile(d, file->profiles[i], engine));
    return NB_OK;
}

nb_status nb_decode_graph(nb_engine *engine, const nb_blob *graph, nb_blob *weights,
                          nb_weights_policy policy) {
    nb_bump bump = {0};
    void *message;
    nb_status status = nb_section_unpack(graph, &nbfile__engine__descriptor, &bump, &message);
    if (status == NB_OK) {
        decoder d = {.file = message, .weights = weights, .policy = policy};
        d.exprs = nb_bump_allocate(&bump, (d.file->n_expressions + 1) * sizeof(nb_expr));
        d.nodes = nb_bump_allocate(&bump, (d.file->n_nodes + 1) * sizeof(nb_value));
        status = d.exprs && d.nodes ? decode_engine(&d, engine) : NB_ERROR_OUT_OF_MEMORY;
    }
    nb_bump_release(&bump);
    return status == NB_ERROR_INVALID_ARGUMENT ? NB_ERROR_INVALID_FILE : status;
}
