/* Reading the sections that an engine can run without. Its graph has been read already. */
#include "engine.pb-c.h"
#include "engine/file/format.h"

#define NOT_VALID(what) NB_FAIL(NB_ERROR_INVALID_FILE, "%s is not valid", what)

static nb_status decode_cache(nb_engine *engine, const void *message, nb_blob *weights) {
    (void)weights;
    const Nbfile__Cache *file = message;
    nb_label_append(&engine->cache_identity, "%s", file->identity);
    for (size_t i = 0; i < file->n_entries; i++)
        NB_TRY(nb_cache_put_copy(&engine->cache, file->entries[i]->key,
                                 file->entries[i]->value.data, file->entries[i]->value.len));
    return NB_OK;
}

/* Whether they are a shape whose size in bytes cannot overflow. */
static bool decode_dims(const int64_t *extents, size_t count, nb_dims *dims) {
    if (count > NB_MAX_RANK)
        return false;
    for (*dims = (nb_dims){0}; (size_t)dims->rank < count; dims->rank++)
        if ((dims->d[dims->rank] = extents[dims->rank]) < 0)
            return false;
    return (uint64_t)nb_dims_volume(*dims) <= INT64_MAX / 16;
}

/* ---- The originals ---- */

/* So that the profiles, and the buffers of a self-test, suit both. */
static bool have_one_interface(const nb_graph *a, const nb_graph *b) {
    bool same = a->pool.symbols.count == b->pool.symbols.count &&
                a->inputs.count == b->inputs.count && a->outputs.count == b->outputs.count;
    for (size_t i = 0; same && i < a->pool.symbols.count; i++) {
        const nb_symbol *x = &a->pool.symbols.items[i], *y = &b->pool.symbols.items[i];
        same = x->low == y->low && x->high == y->high && x->is_measured == y->is_measured;
    }
    for (size_t i = 0; same && i < nb_port_count(a); i++) {
        const nb_port *x = nb_port_at(a, i), *y = nb_port_at(b, i);
        same = x->type == y->type && x->layout == y->layout && x->decides_shape == y->decides_shape;
    }
    return same;
}

static nb_status decode_original_graph(ProtobufCBinaryData bytes, nb_blob *weights,
                                       nb_graph **graph) {
    nb_engine *holder = nb_engine_create();
    if (!holder)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = nb_decode_graph(holder, &(nb_blob){.data = bytes.data, .size = bytes.len},
                                       weights, NB_WEIGHTS_HIDDEN);
    *graph = holder->graph;
    holder->graph = NULL;
    nb_engine_destroy(holder);
    return status;
}

static nb_status decode_refit_graph(nb_engine *engine, const void *message, nb_blob *weights) {
    const Nbfile__Originals *file = message;
    nb_refit_graph *refit_graph = &engine->refit_graph;
    refit_graph->lowering = file->lowering;
    NB_TRY(decode_original_graph(file->graph, weights, &refit_graph->graph));
    if (!have_one_interface(engine->graph, refit_graph->graph))
        return NOT_VALID("the graph for refitting");
    for (size_t i = 0; i < file->n_weights; i++) {
        const Nbfile__NamedWeights *item = file->weights[i];
        nb_named_weights named = {.name = nb_graph_keep_string(refit_graph->graph, item->name),
                                  .type = (nb_type)item->type,
                                  .refit_blocker = (nb_refit_blocker)item->refit_blocker,
                                  .checksum = item->checksum};
        if (!nb_type_size(named.type) || !decode_dims(item->shape, item->n_shape, &named.shape))
            return NOT_VALID("the list of named weights");
        nb_graph_allocated(refit_graph->graph, NB_APPEND(&refit_graph->weights, named));
    }
    NB_TRY(nb_graph_status(refit_graph->graph));
    nb_status status = nb_refit_graph_link(refit_graph);
    return status == NB_ERROR_INVALID_ARGUMENT ? NB_ERROR_INVALID_FILE : status;
}

/* ---- The self-test ---- */

static nb_status decode_self_test(nb_engine *engine, const void *message, nb_blob *weights) {
    const Nbfile__SelfTest *file = message;
    if (file->n_tensors != nb_port_count(engine->graph) ||
        file->profile >= engine->profiles.count || !(file->tolerance >= 0))
        return NOT_VALID("the self-test");
    engine->self_test.profile = (int32_t)file->profile;
    engine->self_test.tolerance = file->tolerance;
    for (size_t i = 0; i < file->n_tensors; i++) {
        const Nbfile__Tensor *item = file->tensors[i];
        nb_dims shape;
        bool ok = decode_dims(item->shape, item->n_shape, &shape);
        size_t size = ok ? nb_type_bytes(nb_kept_type(nb_port_at(engine->graph, i)),
                                         (size_t)nb_dims_volume(shape))
                         : 0;
        if (!ok || item->weights_offset > weights->size ||
            size > weights->size - item->weights_offset ||
            ((uintptr_t)weights->data + item->weights_offset) % NB_FILE_ALIGNMENT)
            return NOT_VALID("a tensor of the self-test");
        NB_TRY(nb_self_test_add(&engine->self_test, shape,
                                nb_blob_slice(weights, item->weights_offset, size)));
    }
    return NB_OK;
}

nb_status nb_decode_optional(nb_engine *engine, nb_blob *const *sections) {
    static const struct {
        nb_section_kind kind;
        const ProtobufCMessageDescriptor *message;
        nb_status (*decode)(nb_engine *engine, const void *message, nb_blob *weights);
    } readers[] = {{NB_SECTION_CACHE, &nbfile__cache__descriptor, decode_cache},
                   {NB_SECTION_ORIGINALS, &nbfile__originals__descriptor, decode_refit_graph},
                   {NB_SECTION_SELF_TEST, &nbfile__self_test__descriptor, decode_self_test}};
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < NB_COUNT(readers); i++) {
        if (!sections[readers[i].kind])
            continue;
        nb_bump bump = {0};
        void *message;
        status = nb_section_unpack(sections[readers[i].kind], readers[i].message, &bump, &message);
        if (status == NB_OK)
            status = readers[i].decode(engine, message, sections[NB_SECTION_WEIGHTS]);
        nb_bump_release(&bump);
    }
    return status;
}
