/* Gathering new weights, and making an engine with them. */
#include "netbuild/refit.h"
#include "builder/builder.h"
#include "compiler/passes.h"
#include "context/debug/self_test.h"
#include "layers/network.h"
#include "netbuild/metadata.h"

struct nb_refitter {
    nb_engine *engine;
    nb_blob **values;      /* for each of the engine's weights; NULL where none were set */
    nb_metadata inherited; /* from the latest network */
    nb_metadata changes;   /* the caller's own */
};

nb_status nb_refitter_create(nb_engine *engine, nb_refitter **refitter) {
    NB_REQUIRE(refitter);
    *refitter = NULL;
    NB_REQUIRE(engine);
    NB_TRY(nb_engine_check_refittable(engine));
    nb_blob **values = NB_NEW(nb_blob *, engine->refit_graph.weights.count);
    if (!values || !(*refitter = NB_NEW(nb_refitter, 1))) {
        nb_free((void *)values);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    atomic_fetch_add(&engine->references, 1);
    **refitter = (nb_refitter){.engine = engine, .values = values};
    return NB_OK;
}

static void release_values(const nb_engine *engine, nb_blob **values) {
    for (size_t i = 0; values && i < engine->refit_graph.weights.count; i++)
        nb_blob_release(values[i]);
    nb_free((void *)values);
}

void nb_refitter_destroy(nb_refitter *refitter) {
    if (!refitter)
        return;
    release_values(refitter->engine, refitter->values);
    nb_metadata_release(&refitter->inherited);
    nb_metadata_release(&refitter->changes);
    nb_engine_destroy(refitter->engine);
    nb_free(refitter);
}

/* ---- Metadata ---- */

nb_status nb_refitter_set_metadata(nb_refitter *refitter, const char *key, const char *value) {
    NB_REQUIRE(refitter);
    return nb_metadata_set(&refitter->changes, key, value, false);
}

/* Other keys were set, or left out, on purpose when the engine was made. */
static nb_status inherit_metadata(const nb_engine *engine, const nb_network *network,
                                  nb_metadata *inherited) {
    for (size_t i = 0; i < engine->metadata.entries.count; i++) {
        const nb_metadata_entry *own = engine->metadata.entries.items[i],
                                *given = nb_metadata_find(&network->metadata, own->key);
        if (own->is_from_network && given)
            NB_TRY(nb_metadata_set(inherited, given->key, given->value, true));
    }
    return NB_OK;
}

static nb_status update_metadata(const nb_refitter *refitter, nb_engine *engine) {
    nb_metadata updated = {0};
    nb_status status =
        nb_metadata_merge(&refitter->engine->metadata, &refitter->inherited, &updated);
    if (status == NB_OK)
        status = nb_metadata_merge(&updated, &refitter->changes, &engine->metadata);
    nb_metadata_release(&updated);
    return status;
}

/* ---- Values ---- */

static nb_status refuse_fixed(const nb_named_weights *weights) {
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "the weights \"%s\" cannot be refitted, since %s; build a new engine",
                   weights->name, nb_refit_blocker_reason(weights->refit_blocker));
}

static nb_status check_values(const nb_named_weights *weights, nb_type type, nb_dims shape,
                              const void *values) {
    NB_TRY(nb_dims_check(shape, "the shape", 0));
    if (type != weights->type || shape.rank != weights->shape.rank ||
        memcmp(shape.d, weights->shape.d, (size_t)shape.rank * sizeof *shape.d) != 0)
        return NB_INVALID("the weights \"%s\" are %s%s, not %s%s", weights->name,
                          nb_type_name(weights->type), nb_dims_label(weights->shape).text,
                          nb_type_name(type), nb_dims_label(shape).text);
    size_t size = nb_named_weights_size(weights);
    if (size && !values)
        return NB_INVALID("the values for \"%s\" are NULL", weights->name);
    return weights->refit_blocker && nb_hash_bytes(values, size) != weights->checksum
               ? refuse_fixed(weights)
               : NB_OK;
}

nb_status nb_refitter_set_named_weights(nb_refitter *refitter, const char *name, nb_type type,
                                        nb_dims shape, const void *values) {
    NB_REQUIRE(refitter);
    int32_t index;
    NB_TRY(nb_engine_find_weights(refitter->engine, name, &index));
    const nb_named_weights *weights = &refitter->engine->refit_graph.weights.items[index];
    if (weights->refit_blocker == NB_FIXED_AS_AMBIGUOUS)
        return refuse_fixed(weights);
    NB_TRY(check_values(weights, type, shape, values));
    nb_blob *copy = nb_blob_copy(values, nb_named_weights_size(weights));
    if (!copy)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_blob_release(refitter->values[index]);
    refitter->values[index] = copy;
    return NB_OK;
}

nb_status nb_refitter_get_named_weights(const nb_refitter *refitter, const char *name, void *values,
                                        size_t size) {
    NB_REQUIRE(refitter);
    NB_REQUIRE(values);
    int32_t index;
    NB_TRY(nb_engine_find_weights(refitter->engine, name, &index));
    const nb_named_weights *weights = &refitter->engine->refit_graph.weights.items[index];
    if (weights->refit_blocker)
        return refuse_fixed(weights);
    const nb_blob *known =
        refitter->values[index] ? refitter->values[index] : nb_node_carry(weights->node);
    if (size != known->size)
        return NB_INVALID("the weights \"%s\" have %zu bytes, not %zu", name, known->size, size);
    if (size)
        memcpy(values, known->data, size);
    return NB_OK;
}

/* ---- Another network's values ---- */

/* Of several constants with one name, the nth stands for the nth. */
static const nb_named_weights *counterpart(const nb_refit_graph *own, const nb_refit_graph *theirs,
                                           const nb_named_weights *weights) {
    if (weights->refit_blocker != NB_FIXED_AS_AMBIGUOUS)
        return nb_refit_graph_find(theirs, weights->name);
    size_t earlier = 0;
    for (const nb_named_weights *other = own->weights.items; other < weights; other++)
        earlier += strcmp(other->name, weights->name) == 0;
    for (size_t i = 0; i < theirs->weights.count; i++)
        if (strcmp(theirs->weights.items[i].name, weights->name) == 0 && earlier-- == 0)
            return &theirs->weights.items[i];
    return NULL;
}

/* An exporter stores equal weights once, and makes the others copies of them. */
static nb_status take_copy(const nb_network *network, const nb_named_weights *weights,
                           nb_blob **values) {
    const nb_tensor *tensor = nb_network_find_tensor(network, weights->name);
    if (!nb_tensor_is_constant(tensor))
        return weights->refit_blocker
                   ? NB_OK
                   : NB_INVALID("the network has no weights named \"%s\"", weights->name);
    nb_dims shape = nb_tensor_shape(tensor);
    *values = nb_blob_create(nb_type_bytes(nb_tensor_type(tensor), (size_t)nb_dims_volume(shape)));
    if (!*values)
        return NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(nb_tensor_get_values(tensor, (*values)->data, (*values)->size));
    return check_values(weights, nb_tensor_type(tensor), shape, (*values)->data);
}

static nb_status take_all(const nb_refit_graph *own, const nb_network *network,
                          nb_refit_graph *theirs, nb_blob **values) {
    NB_TRY(nb_list_named_weights(network, theirs));
    for (size_t i = 0; i < theirs->weights.count; i++)
        if (!nb_refit_graph_find(own, theirs->weights.items[i].name))
            return NB_INVALID("the engine has no weights named \"%s\", so it was built from "
                              "another graph, or from a file that stored equal weights once",
                              theirs->weights.items[i].name);
    for (size_t i = 0; i < own->weights.count; i++) {
        const nb_named_weights *weights = &own->weights.items[i],
                               *given = counterpart(own, theirs, weights);
        if (!given) {
            NB_TRY(take_copy(network, weights, &values[i]));
            continue;
        }
        if (given->refit_blocker == NB_FIXED_AS_AMBIGUOUS && !weights->refit_blocker)
            return refuse_fixed(given);
        NB_TRY(check_values(weights, given->type, given->shape, nb_node_carry(given->node)->data));
        values[i] = nb_blob_retain(nb_node_carry(given->node));
    }
    return NB_OK;
}

nb_status nb_refitter_set_from_network(nb_refitter *refitter, const nb_network *network) {
    NB_REQUIRE(refitter);
    NB_TRY(nb_network_status(network));
    const nb_refit_graph *own = &refitter->engine->refit_graph;
    nb_refit_graph theirs = {0};
    nb_blob **values = NB_NEW(nb_blob *, own->weights.count);
    nb_status status = values ? take_all(own, network, &theirs, values) : NB_ERROR_OUT_OF_MEMORY;
    nb_refit_graph_release(&theirs);
    if (status == NB_OK)
        status = nb_check_same_graph(refitter->engine, values, network);
    nb_metadata inherited = {0};
    if (status == NB_OK)
        status = inherit_metadata(refitter->engine, network, &inherited);
    release_values(refitter->engine, status == NB_OK ? refitter->values : values);
    nb_metadata_release(status == NB_OK ? &refitter->inherited : &inherited);
    if (status == NB_OK) {
        refitter->values = values;
        refitter->inherited = inherited;
    }
    return status;
}

/* ---- The new engine ---- */

static nb_status update_self_test(const nb_engine *old, nb_engine *engine) {
    if (old->self_test.tensors.count == 0)
        return NB_OK;
    NB_TRY(nb_self_test_copy(&old->self_test, old->graph->inputs.count, &engine->self_test));
    nb_status status = nb_self_test_record(engine);
    if (status == NB_OK || status == NB_ERROR_OUT_OF_MEMORY || status == NB_ERROR_DEVICE)
        return status;
    nb_log(NB_LOG_WARNING, "the refitted engine has no self-test, since %s", nb_last_error());
    nb_self_test_release(&engine->self_test);
    return NB_OK;
}

static nb_status refit(const nb_refitter *refitter, nb_engine **made) {
    const nb_engine *old = refitter->engine;
    NB_TRY(nb_engine_create_like(old, made));
    nb_engine *engine = *made;
    NB_TRY(update_metadata(refitter, engine));
    NB_TRY(nb_refit_graph_copy(&old->refit_graph, refitter->values, &engine->refit_graph));
    NB_TRY(nb_graph_clone(engine->refit_graph.graph, NULL, NULL, &engine->graph));
    NB_TRY(nb_simplify(engine->graph, NULL));
    NB_TRY(nb_apply_precisions(engine->graph, NULL));
    NB_TRY(nb_engine_plan_like(old, engine));
    return update_self_test(old, engine);
}

nb_status nb_refitter_refit(const nb_refitter *refitter, nb_engine **engine) {
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(refitter);
    nb_engine *made = NULL;
    nb_status status = refit(refitter, &made);
    if (status == NB_OK)
        *engine = made;
    else
        nb_engine_destroy(made);
    return status;
}
