/* A refittable engine's named weights. */
#include "engine/engine.h"
#include "netbuild/refit.h"

void nb_refit_graph_release(nb_refit_graph *refit_graph) {
    nb_graph_destroy(refit_graph->graph);
    nb_free(refit_graph->weights.items);
    nb_table_release(&refit_graph->index);
    *refit_graph = (nb_refit_graph){0};
}

const char *nb_refit_blocker_reason(nb_refit_blocker refit_blocker) {
    switch (refit_blocker) {
    case NB_NOT_FIXED: return NULL;
    case NB_FIXED_AS_UNUSED: return "no output depends on them";
    case NB_FIXED_AS_AMBIGUOUS: return "several constants have that name";
    default: return "their values shaped the graph, as those of a shape, an index or a setting do";
    }
}

static bool has_name(const void *weights, const void *name) {
    return strcmp(((const nb_named_weights *)weights)->name, name) == 0;
}

const nb_named_weights *nb_refit_graph_find(const nb_refit_graph *refit_graph, const char *name) {
    return nb_table_find(&refit_graph->index, nb_hash_string(name), has_name, name);
}

static bool take_node(nb_refit_graph *refit_graph, nb_value node) {
    if ((size_t)node->weights > refit_graph->weights.count)
        return false;
    nb_named_weights *weights = &refit_graph->weights.items[node->weights - 1];
    bool agrees = !weights->node && !weights->refit_blocker &&
                  node->type == nb_storage_type(weights->type) &&
                  nb_node_size(node) == nb_named_weights_size(weights);
    weights->node = node;
    return agrees;
}

nb_status nb_refit_graph_link(nb_refit_graph *refit_graph) {
    const nb_graph *graph = refit_graph->graph;
    for (size_t i = 0; i < refit_graph->weights.count; i++)
        refit_graph->weights.items[i].node = NULL;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->weights && !take_node(refit_graph, graph->nodes.items[i]))
            return NB_INVALID("a constant does not agree with the list of named weights");
    for (size_t i = 0; i < refit_graph->weights.count; i++) {
        nb_named_weights *weights = &refit_graph->weights.items[i];
        if (!weights->refit_blocker && !weights->node)
            weights->refit_blocker = NB_FIXED_AS_UNUSED;
        if (!nb_refit_graph_find(refit_graph, weights->name) &&
            !nb_table_insert(&refit_graph->index, nb_hash_string(weights->name), weights))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    return NB_OK;
}

nb_status nb_refit_graph_copy(const nb_refit_graph *from, nb_blob *const *values,
                              nb_refit_graph *to) {
    size_t count = from->weights.count;
    to->lowering = from->lowering;
    int32_t *numbers = NB_NEW(int32_t, count + 1);
    for (size_t i = 0; numbers && i <= count; i++)
        numbers[i] = (int32_t)i;
    nb_status status =
        numbers ? nb_graph_clone_hiding(from->graph, numbers, &to->graph) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(numbers);
    NB_TRY(status);
    for (size_t i = 0; i < count; i++) {
        nb_named_weights weights = from->weights.items[i];
        weights.name = nb_graph_keep_string(to->graph, weights.name);
        nb_graph_allocated(to->graph, NB_APPEND(&to->weights, weights));
    }
    NB_TRY(nb_graph_status(to->graph));
    NB_TRY(nb_refit_graph_link(to));
    for (size_t i = 0; values && i < count; i++) {
        nb_value node = to->weights.items[i].node;
        if (node && values[i]) {
            nb_blob_release(nb_node_carry(node));
            node->contents = nb_as_contents(nb_blob_retain(values[i]));
        }
    }
    return NB_OK;
}

bool nb_engine_is_refittable(const nb_engine *engine) {
    return engine && engine->refit_graph.graph;
}

int32_t nb_engine_weights_count(const nb_engine *engine) {
    return engine ? (int32_t)engine->refit_graph.weights.count : 0;
}

nb_status nb_engine_check_refittable(const nb_engine *engine) {
    return engine->refit_graph.graph
               ? NB_OK
               : NB_FAIL_WITH(
                     NB_ERROR_INVALID_ARGUMENT, NB_DETAIL_NOT_REFITTABLE,
                     "the engine is not refittable; build it as such (nb_builder_set_refittable)");
}

nb_status nb_engine_get_weights_info(const nb_engine *engine, int32_t index,
                                     nb_weights_info *info) {
    NB_REQUIRE(engine);
    NB_REQUIRE(info);
    NB_TRY(nb_engine_check_refittable(engine));
    if (index < 0 || index >= nb_engine_weights_count(engine))
        return NB_INVALID("there are no weights %d: the engine has %d, numbered from 0", index,
                          nb_engine_weights_count(engine));
    const nb_named_weights *weights = &engine->refit_graph.weights.items[index];
    *info = (nb_weights_info){.name = weights->name,
                              .type = weights->type,
                              .shape = weights->shape,
                              .why_fixed = nb_refit_blocker_reason(weights->refit_blocker)};
    return NB_OK;
}

nb_status nb_engine_find_weights(const nb_engine *engine, const char *name, int32_t *index) {
    NB_REQUIRE(engine);
    NB_REQUIRE(name);
    NB_REQUIRE(index);
    NB_TRY(nb_engine_check_refittable(engine));
    const nb_named_weights *found = nb_refit_graph_find(&engine->refit_graph, name);
    if (!found)
        return NB_INVALID("the engine has no weights named \"%s\"", name);
    *index = (int32_t)(found - engine->refit_graph.weights.items);
    return NB_OK;
}
