/* Weights are kept once on a device, by their bytes. */
#include "engine/weights.h"
#include "ir/graph/ops.h"
#include "support/model.h"

static void loads_colliding_weights(nb_target target) {
    static const float values[3][2] = {{1, 2}, {1, 3}, {1, 2}};
    const nb_backend *backend;
    nb_device *device;
    nb_plan plan = {0};
    nb_weights weights = {0};
    int previous = 0;
    assert_ok(nb_backend_find(target, &backend));
    assert_ok(backend->open(&(nb_device_options){0}, &device));
    assert_ok(nb_device_enter(device, &previous));
    assert_ok(nb_graph_create(&plan.graph));
    for (size_t i = 0; i < NB_COUNT(values); i++) {
        nb_blob *blob = nb_blob_copy(values[i], sizeof values[i]);
        blob->hash = 1;
        nb_value node = nb_constant(plan.graph, NB_FLOAT32,
                                    nb_shape_from_dims(&plan.graph->pool, NB_DIMS(2)), blob);
        nb_blob_release(blob);
        assert_true(NB_APPEND(&plan.buffers, ((nb_buffer){NB_BUFFER_WEIGHTS, .node = node})));
    }
    assert_ok(nb_weights_load(&weights, device, &plan));
    assert_ptr_not_equal(plan.buffers.items[0].address, plan.buffers.items[1].address);
    assert_ptr_equal(plan.buffers.items[0].address, plan.buffers.items[2].address);
    assert_int_equal(weights.size, 2 * sizeof values[0]);
    nb_weights_release(&weights, device);
    nb_free(plan.buffers.items);
    nb_graph_destroy(plan.graph);
    nb_device_leave(device, previous);
    backend->close(device);
}

static void weights_with_one_hash_stay_apart_unless_they_are_equal(void **state) {
    (void)state;
    loads_colliding_weights(NB_TARGET_CPU);
#ifdef NB_WITH_CUDA
    loads_colliding_weights(NB_TARGET_CUDA);
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(weights_with_one_hash_stay_apart_unless_they_are_equal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
