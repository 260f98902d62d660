#include "netbuild/self_test.h"
#include "engine/engine.h"
#include "ir/graph/quantize.h"
#include <math.h>

nb_status nb_self_test_add(nb_self_test *test, nb_dims shape, nb_blob *values) {
    if (values && NB_APPEND(&test->tensors, (nb_kept_tensor){shape, values}))
        return NB_OK;
    nb_blob_release(values);
    return NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_self_test_copy(const nb_self_test *from, size_t count, nb_self_test *to) {
    to->profile = from->profile;
    to->tolerance = from->tolerance;
    for (size_t i = 0; i < count; i++)
        NB_TRY(nb_self_test_add(to, from->tensors.items[i].shape,
                                nb_blob_retain(from->tensors.items[i].values)));
    return NB_OK;
}

void nb_self_test_release(nb_self_test *test) {
    for (size_t i = 0; i < test->tensors.count; i++)
        nb_blob_release(test->tensors.items[i].values);
    nb_free(test->tensors.items);
    *test = (nb_self_test){0};
}

static double tolerance_of(const nb_graph *graph, nb_value node) {
    if (node->constant || !(nb_type_is_float(node->type) || nb_quantizes_to(node)))
        return 0;
    if (nb_node_is_map(node, NB_ROUND) ||
        nb_quantizes_to(node)) /* a quantized value may land on the next code */
        return 2e-1;
    nb_precision precision = nb_node_precision(graph, node);
    if (node->type == NB_BFLOAT16 || precision == NB_PRECISION_BF16)
        return 1e-1;
    if (node->type == NB_FLOAT16 || precision == NB_PRECISION_FP16)
        return 4e-2;
    return precision == NB_PRECISION_TF32 && nb_node_is_library(node) ? 1e-2 : 1e-3;
}

double nb_self_test_tolerance(const nb_graph *graph) {
    double tolerance = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        tolerance = fmax(tolerance, tolerance_of(graph, graph->nodes.items[i]));
    return tolerance;
}

bool nb_engine_has_self_test(const nb_engine *engine) {
    return engine && engine->self_test.tensors.count > 0;
}
