/* An engine's sections as protobuf. */
#include "engine.pb-c.h"
#include "engine/file/format.h"
#include "ir/expr/expr_walk.h"

typedef struct {
    const nb_graph *graph;
    nb_bump *bump;
    uint32_t *positions; /* 1 + each expression's in the file, or 0 */
    NB_VECTOR(Nbfile__Expression *) expressions;
    nb_weights_section *weights;
    bool failed;
} encoder;

static void *allocate(encoder *e, size_t count, size_t size) {
    void *memory = e->failed ? NULL : nb_bump_allocate(e->bump, count * size + 1);
    e->failed = !memory;
    return memory;
}

/* Makes `list` an array of `count` initialized messages, unless memory runs out. */
static size_t allocate_messages(encoder *e, void *list, size_t count,
                                const ProtobufCMessageDescriptor *kind) {
    void **pointers = allocate(e, count, sizeof(void *));
    char *messages = allocate(e, count, kind->sizeof_message);
    if (!pointers || !messages)
        return 0;
    for (size_t i = 0; i < count; i++)
        protobuf_c_message_init(kind, pointers[i] = messages + i * kind->sizeof_message);
    memcpy(list, (const void *)&pointers, sizeof pointers);
    return count;
}

#define MESSAGES(e, parent, field, count, kind)                                                    \
    ((parent)->n_##field =                                                                         \
         allocate_messages(e, &(parent)->field, count, &nbfile__##kind##__descriptor))

/* Sets a repeated field of numbers to `count` zeros, or to none if memory runs out. */
#define NUMBERS(e, parent, field, count)                                                           \
    ((parent)->field = allocate(e, (size_t)(count), sizeof *(parent)->field),                      \
     (parent)->n_##field = (parent)->field ? (size_t)(count) : 0)

typedef struct {
    const nb_blob *blob;
    uint64_t offset;
} placed_blob;

static bool lies_alike(const void *placed, const void *key) {
    const nb_blob *a = ((const placed_blob *)placed)->blob, *b = key;
    return a->data == b->data && a->size == b->size;
}

/* Gives the blob's offset in the weights section. */
static uint64_t place(encoder *e, const nb_blob *blob) {
    nb_weights_section *section = e->weights;
    uint64_t hash = nb_hash_mix(0, (uintptr_t)blob->data);
    placed_blob *placed = nb_table_find(&section->placed, hash, lies_alike, blob);
    if (placed)
        return placed->offset;
    if (blob->size == 0 || !(placed = allocate(e, 1, sizeof *placed)))
        return 0;
    *placed = (placed_blob){blob, section->size};
    e->failed = !nb_table_insert(&section->placed, hash, placed) ||
                !nb_pieces_add_aligned(&section->pieces, &section->size, blob->data, blob->size);
    return placed->offset;
}

static bool is_encoded(void *state, nb_expr expr) {
    return ((const encoder *)state)->positions[expr] != 0;
}

static bool encode_expr_node(void *state, const nb_expr_node *node) {
    encoder *e = state;
    Nbfile__Expression *message = allocate(e, 1, sizeof *message);
    if (!message)
        return false;
    nbfile__expression__init(message);
    message->kind = node->kind;
    message->number = node->number;
    NUMBERS(e, message, operands, node->count);
    NUMBERS(e, message, factors, node->count);
    for (size_t i = 0; i < message->n_factors; i++) {
        message->operands[i] = e->positions[node->terms[i].expr] - 1;
        message->factors[i] = node->terms[i].factor;
    }
    e->positions[node->id] = (uint32_t)e->expressions.count + 1;
    return NB_APPEND(&e->expressions, message);
}

static uint32_t encode_expr(encoder *e, nb_expr expr) {
    e->failed |=
        !nb_expr_walk(&e->graph->pool, expr, &(nb_expr_visitor){is_encoded, encode_expr_node}, e);
    return e->failed ? 0 : e->positions[expr] - 1;
}

static size_t encode_exprs(encoder *e, const nb_expr *exprs, int count, uint32_t **list) {
    *list = allocate(e, (size_t)count, sizeof **list);
    for (int i = 0; *list && i < count; i++)
        (*list)[i] = encode_expr(e, exprs[i]);
    return *list ? (size_t)count : 0;
}

static void encode_attributes(encoder *e, nb_value node, Nbfile__Node *message) {
    nb_attributes *attributes = &node->attributes;
    int spatial = node->primitive == NB_CONV ? node->shape.rank - 2 : 0;
    bool has_coordinates = node->primitive == NB_REINDEX || node->primitive == NB_GATHER;
    message->port = attributes->port;
    message->code = attributes->code;
    message->axis = attributes->axis;
    message->axes = attributes->axes;
    message->fill = attributes->fill.integer;
    message->groups = attributes->groups;
    message->transposed = attributes->transposed;
    message->n_stride = message->n_dilation = (size_t)spatial;
    message->stride = attributes->stride;
    message->dilation = attributes->dilation;
    message->n_padding = encode_exprs(e, attributes->padding, spatial, &message->padding);
    message->n_coordinates =
        encode_exprs(e, attributes->coordinates, has_coordinates ? node->inputs[0]->shape.rank : 0,
                     &message->coordinates);
    message->mask = encode_expr(e, attributes->mask);
    message->value = encode_expr(e, attributes->value);
}

static void encode_node(encoder *e, nb_value node, Nbfile__Node *message) {
    message->primitive = node->primitive;
    message->type = node->type;
    message->n_shape = encode_exprs(e, node->shape.d, node->shape.rank, &message->shape);
    NUMBERS(e, message, inputs, node->input_count);
    for (size_t i = 0; i < message->n_inputs; i++)
        message->inputs[i] = (uint32_t)node->inputs[i]->id;
    if (node->name)
        message->name = (char *)node->name;
    if (node->origin) {
        message->n_layers = (size_t)node->origin->count;
        message->layers = (uint32_t *)node->origin->layers;
    }
    if (node->contents) {
        message->weights_offset = place(e, nb_node_carry(node));
        message->weights_size = nb_node_size(node);
    }
    message->weights = node->weights;
    message->pin = node->pin;
    encode_attributes(e, node, message);
}

static void encode_port(encoder *e, const nb_port *port, Nbfile__Port *message) {
    message->name = (char *)port->name;
    message->type = port->type;
    message->layout = port->layout;
    if (nb_port_shape(port) == &port->shape)
        message->n_shape = encode_exprs(e, port->shape.d, port->shape.rank, &message->shape);
    if (port->value) {
        message->node = (uint32_t)port->value->id;
        message->feeds = (uint32_t)port->partner;
        return;
    }
    NUMBERS(e, message, axis_names, port->shape.rank);
    for (size_t axis = 0; axis < message->n_axis_names; axis++)
        message->axis_names[axis] = (char *)(port->axis_names[axis] ? port->axis_names[axis] : "");
    message->chooses_branch = port->chooses_branch;
    message->branch = (int32_t)port->branch.chooser * (port->branch.value ? 1 : -1);
    message->decides_shape = port->decides_shape;
    message->first_symbol = (uint32_t)port->first_symbol;
}

static void encode_lists(encoder *e, Nbfile__Engine *file) {
    const nb_graph *graph = e->graph;
    for (size_t i = 0, n = MESSAGES(e, file, symbols, graph->pool.symbols.count, symbol); i < n;
         i++) {
        file->symbols[i]->name = (char *)graph->pool.symbols.items[i].name;
        file->symbols[i]->low = graph->pool.symbols.items[i].low;
        file->symbols[i]->high = graph->pool.symbols.items[i].high;
        file->symbols[i]->is_measured = graph->pool.symbols.items[i].is_measured;
    }
    for (size_t i = 0, n = MESSAGES(e, file, layers, graph->layers.count, layer); i < n; i++) {
        file->layers[i]->name = (char *)graph->layers.items[i].name;
        file->layers[i]->kind = (char *)graph->layers.items[i].kind;
        file->layers[i]->pin = graph->layers.items[i].pin;
    }
    for (size_t i = 0, n = MESSAGES(e, file, inputs, graph->inputs.count, port); i < n; i++)
        encode_port(e, &graph->inputs.items[i], file->inputs[i]);
    for (size_t i = 0, n = MESSAGES(e, file, nodes, graph->nodes.count, node); i < n; i++)
        encode_node(e, graph->nodes.items[i], file->nodes[i]);
    for (size_t i = 0, n = MESSAGES(e, file, outputs, graph->outputs.count, port); i < n; i++)
        encode_port(e, &graph->outputs.items[i], file->outputs[i]);
    for (size_t i = 0, n = MESSAGES(e, file, guards, graph->guards.count, guard); i < n; i++) {
        const nb_guard *guard = &graph->guards.items[i];
        file->guards[i]->condition = encode_expr(e, guard->condition);
        file->guards[i]->left = encode_expr(e, guard->left);
        file->guards[i]->right = encode_expr(e, guard->right);
        file->guards[i]->text = (char *)guard->text;
        file->guards[i]->layer = guard->layer;
        file->guards[i]->scope = guard->scope;
        file->guards[i]->is_of_values = guard->is_of_values;
    }
}

static void encode_metadata(encoder *e, const nb_metadata *metadata, Nbfile__Engine *file) {
    for (size_t i = 0, n = MESSAGES(e, file, metadata, metadata->entries.count, metadata); i < n;
         i++) {
        const nb_metadata_entry *entry = metadata->entries.items[i];
        file->metadata[i]->key = entry->key;
        file->metadata[i]->value = entry->value;
        file->metadata[i]->is_from_network = entry->is_from_network;
    }
}

static nb_status pack(encoder *e, const ProtobufCMessage *message, nb_bytes *bytes) {
    uint8_t *data = e->failed ? NULL : allocate(e, protobuf_c_message_get_packed_size(message), 1);
    if (!data)
        return NB_NO_MEMORY;
    *bytes = (nb_bytes){data, protobuf_c_message_pack(message, data)};
    return NB_OK;
}

static nb_status encode_graph(encoder e, const nb_engine *engine, const nb_graph *graph,
                              nb_bytes *bytes) {
    e.graph = graph;
    e.positions = allocate(&e, graph->pool.nodes.count, sizeof *e.positions);
    if (!e.positions)
        return NB_ERROR_OUT_OF_MEMORY;
    Nbfile__Engine file = NBFILE__ENGINE__INIT;
    file.target = engine->built_for;
    file.precision = graph->precision;
    file.workspace_limit = engine->workspace_limit;
    file.compute_capability = (uint32_t)engine->card.capability;
    file.processors = (uint32_t)engine->card.processors;
    file.shared_limit = (uint32_t)engine->card.shared_limit;
    nb_label excluded = nb_families_names(engine->excluded);
    file.excluded_tactics = excluded.text;
    if (engine->accuracy && graph == engine->graph)
        file.accuracy = engine->accuracy;
    if (graph == engine->graph)
        encode_metadata(&e, &engine->metadata, &file);
    encode_expr(&e, NB_ZERO);
    encode_expr(&e, NB_ONE);
    encode_lists(&e, &file);
    for (size_t i = 0, n = MESSAGES(&e, &file, profiles, engine->profiles.count, profile); i < n;
         i++) {
        Nbfile__Profile *profile = file.profiles[i];
        profile->n_min = profile->n_opt = profile->n_max = engine->graph->pool.symbols.count;
        profile->min = engine->profiles.items[i].min;
        profile->opt = engine->profiles.items[i].opt;
        profile->max = engine->profiles.items[i].max;
    }
    file.n_expressions = e.expressions.count;
    file.expressions = e.expressions.items;
    nb_status status = pack(&e, &file.base, bytes);
    nb_free((void *)e.expressions.items);
    return status;
}

static nb_status encode_cache(encoder e, const nb_engine *engine, nb_bytes *cache) {
    Nbfile__Cache file = NBFILE__CACHE__INIT;
    file.identity = (char *)engine->cache_identity.text;
    for (size_t i = 0, n = MESSAGES(&e, &file, entries, engine->cache.entries.count, cache_entry);
         i < n; i++) {
        const nb_cache_entry *entry = engine->cache.entries.items[i];
        file.entries[i]->key = entry->key;
        file.entries[i]->value = (ProtobufCBinaryData){entry->value->size, entry->value->data};
    }
    return pack(&e, &file.base, cache);
}

static nb_status encode_refit_graph(encoder e, const nb_engine *engine, nb_bytes *bytes) {
    const nb_refit_graph *refit_graph = &engine->refit_graph;
    nb_bytes graph;
    NB_TRY(encode_graph(e, engine, refit_graph->graph, &graph));
    Nbfile__Originals file = NBFILE__ORIGINALS__INIT;
    file.graph = (ProtobufCBinaryData){graph.size, (uint8_t *)graph.data};
    file.lowering = refit_graph->lowering;
    for (size_t i = 0, n = MESSAGES(&e, &file, weights, refit_graph->weights.count, named_weights);
         i < n; i++) {
        nb_named_weights *weights = &refit_graph->weights.items[i];
        file.weights[i]->name = (char *)weights->name;
        file.weights[i]->type = weights->type;
        file.weights[i]->n_shape = (size_t)weights->shape.rank;
        file.weights[i]->shape = weights->shape.d;
        file.weights[i]->refit_blocker = weights->refit_blocker;
        file.weights[i]->checksum = weights->checksum;
    }
    return pack(&e, &file.base, bytes);
}

static nb_status encode_self_test(encoder e, const nb_self_test *test, nb_bytes *bytes) {
    Nbfile__SelfTest file = NBFILE__SELF_TEST__INIT;
    file.profile = (uint32_t)test->profile;
    file.tolerance = test->tolerance;
    for (size_t i = 0, n = MESSAGES(&e, &file, tensors, test->tensors.count, tensor); i < n; i++) {
        nb_kept_tensor *tensor = &test->tensors.items[i];
        file.tensors[i]->n_shape = (size_t)tensor->shape.rank;
        file.tensors[i]->shape = tensor->shape.d;
        file.tensors[i]->weights_offset = place(&e, tensor->values);
    }
    return pack(&e, &file.base, bytes);
}

nb_status nb_encode_sections(const nb_engine *engine, nb_bump *bump, nb_bytes *sections,
                             nb_weights_section *weights) {
    encoder e = {.bump = bump, .weights = weights};
    NB_TRY(encode_graph(e, engine, engine->graph, &sections[NB_SECTION_GRAPH]));
    NB_TRY(encode_cache(e, engine, &sections[NB_SECTION_CACHE]));
    if (engine->refit_graph.graph)
        NB_TRY(encode_refit_graph(e, engine, &sections[NB_SECTION_ORIGINALS]));
    return engine->self_test.tensors.count
               ? encode_self_test(e, &engine->self_test, &sections[NB_SECTION_SELF_TEST])
               : NB_OK;
}
