/* A model's functions: finding them by name, and how far their calls expand. */
#include "base/ceilings.h"
#include "onnx_import/model.h"

typedef struct {
    size_t nodes; /* saturates just past the limit */
    int depth;
} expansion;

typedef struct {
    const Nbonnx__Function *function;
    enum { UNSEEN, OPEN, MEASURED } state;
    expansion size;
} entry;

typedef struct {
    const char *domain, *name, *overload;
} signature;

nb_status nb_onnx_nested_too_deeply(void) {
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "subgraphs and functions are nested too deeply: the limit is %d",
                   NB_MAX_ONNX_DEPTH);
}

nb_status nb_onnx_too_many_nodes(void) {
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "the model has more than the limit of %d nodes, once its loops and functions "
                   "are expanded",
                   NB_MAX_ONNX_NODES);
}

static signature signature_of(const char *domain, const char *name, const char *overload) {
    return (signature){nb_onnx_domain(domain), nb_onnx_text(name), nb_onnx_text(overload)};
}

static uint64_t hash_of(signature s) {
    return nb_hash_mix(nb_hash_mix(nb_hash_string(s.name), nb_hash_string(s.domain)),
                       nb_hash_string(s.overload));
}

static bool has_signature(const void *item, const void *key) {
    const Nbonnx__Function *function = ((const entry *)item)->function;
    signature own = signature_of(function->domain, function->name, function->overload);
    const signature *wanted = key;
    return strcmp(own.name, wanted->name) == 0 && strcmp(own.domain, wanted->domain) == 0 &&
           strcmp(own.overload, wanted->overload) == 0;
}

static entry *find(const nb_onnx_model *model, signature s) {
    return model->functions.count ? nb_table_find(&model->functions, hash_of(s), has_signature, &s)
                                  : NULL;
}

static entry *callee_of(const nb_onnx_model *model, const Nbonnx__Node *node) {
    return find(model, signature_of(node->domain, node->op_type, node->overload));
}

nb_status nb_onnx_index_functions(nb_onnx_model *model) {
    for (size_t i = 0; i < model->proto->n_functions; i++) {
        const Nbonnx__Function *function = model->proto->functions[i];
        signature s = signature_of(function->domain, function->name, function->overload);
        if (find(model, s)) /* the first counts */
            continue;
        entry *added = nb_bump_allocate(&model->heap, sizeof *added);
        if (!added || !nb_table_insert(&model->functions, hash_of(s), added))
            return NB_ERROR_OUT_OF_MEMORY;
        added->function = function;
    }
    return NB_OK;
}

const Nbonnx__Function *nb_onnx_find_function(const nb_onnx_model *model,
                                              const Nbonnx__Node *node) {
    const entry *found = callee_of(model, node);
    return found ? found->function : NULL;
}

/* ---- Expansion ---- */

static nb_status measure(const nb_onnx_model *model, Nbonnx__Node *const *nodes, size_t count,
                         int depth, expansion *size);

static nb_status measure_call(const nb_onnx_model *model, entry *callee, int depth) {
    if (callee->state == OPEN)
        return NB_DAMAGED("the function \"%s\" is recursive: it calls itself, so it is nested "
                          "without end",
                          nb_onnx_text(callee->function->name));
    if (callee->state == UNSEEN) {
        callee->state = OPEN;
        NB_TRY(measure(model, callee->function->nodes, callee->function->n_nodes, depth,
                       &callee->size));
        callee->state = MEASURED;
    }
    return depth + callee->size.depth > NB_MAX_ONNX_DEPTH ? nb_onnx_nested_too_deeply() : NB_OK;
}

static void include(expansion *outer, expansion inner) {
    outer->nodes = (size_t)nb_smaller((int64_t)(outer->nodes + inner.nodes), NB_MAX_ONNX_NODES + 1);
    outer->depth = (int)nb_larger(outer->depth, inner.depth + 1);
}

/* A subgraph counts once, though its loop may be unrolled, or its branch left out. */
static nb_status measure(const nb_onnx_model *model, Nbonnx__Node *const *nodes, size_t count,
                         int depth, expansion *size) {
    if (depth > NB_MAX_ONNX_DEPTH)
        return nb_onnx_nested_too_deeply();
    *size = (expansion){count, 0};
    for (size_t i = 0; i < count; i++) {
        entry *callee = callee_of(model, nodes[i]);
        if (callee) {
            NB_TRY(measure_call(model, callee, depth + 1));
            include(size, callee->size);
        }
        for (size_t k = 0; k < nodes[i]->n_attributes; k++) {
            const Nbonnx__Graph *graph = nodes[i]->attributes[k]->graph;
            expansion inner;
            if (!graph)
                continue;
            NB_TRY(measure(model, graph->nodes, graph->n_nodes, depth + 1, &inner));
            include(size, inner);
        }
    }
    return NB_OK;
}

nb_status nb_onnx_check_expansion(nb_onnx_model *model) {
    expansion size;
    NB_TRY(measure(model, model->proto->graph->nodes, model->proto->graph->n_nodes, 0, &size));
    return size.nodes > NB_MAX_ONNX_NODES ? nb_onnx_too_many_nodes() : NB_OK;
}
