/* Every activation of the layer API is part of the product before it. */
#include "support/description.h"
#include "support/networks.h"

typedef enum { CONVOLUTION, DEPTHWISE, MATMUL, KIND_COUNT } kind;

typedef struct {
    kind kind;
    nb_activation activation;
    nb_type type;
} layers;

/* The activation has no reference loop here, so that one which is added needs none. */
static void activated_product(const void *parameter) {
    const layers *own = parameter;
    tensor *y;
    if (own->kind == MATMUL) {
        y = dense(input(own->type, NB_DIMS(N0, 5, 16)), 16, true);
    } else {
        tensor *x = input(own->type, NB_DIMS(N0, 16, 6, N1));
        store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
        y = convolve(x, 16, NB_DIMS(3, 3), true,
                     (nb_convolution_options){.groups = own->kind == DEPTHWISE ? 16 : 1});
    }
    expect(copy_as(nb_network_add_activation(network(), y->handle, own->activation, NULL), y));
    if (own->kind != MATMUL)
        store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
}

static bool is_activation(nb_activation activation) {
    nb_network *probe = NULL;
    assert_ok(nb_network_create(&probe));
    nb_tensor *x = nb_network_add_input(probe, "x", NB_FLOAT32, NB_DIMS(1));
    bool exists = nb_network_add_activation(probe, x, activation, NULL) != NULL;
    nb_network_destroy(probe);
    return exists;
}

/* In a GPU's default precision. Strict float32 sums come from a library, and a kernel follows it.
 */
static void check_layers(layers own, int32_t capability) {
    subject s = {activated_product, &own,           NB_PRECISION_TF32, .min = {{1, 3}},
                 .opt = {{2, 4}},   .max = {{2, 5}}};
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    nb_builder *builder = make_builder(&s);
    assert_ok(nb_builder_set_target(builder, capability ? NB_TARGET_CUDA : NB_TARGET_CPU));
    assert_ok(nb_builder_set_compute_capability(builder, capability));
    add_profile(builder, definition, s.min, s.opt, s.max);
    nb_engine *engine = build_with(builder, definition);
    int steps = count_steps(engine, "");
    double launches = number_in(member(describe_plan(engine), "totals"), "launches");
    if (steps != 1 || (capability && launches != 1))
        fail_msg("activation %d after product %d in %s takes %d steps and %g launches",
                 own.activation, own.kind, nb_type_name(own.type), steps, launches);
    test_clean_up(NULL);
}

static void check_all(int32_t capability) {
    nb_activation activation = 0;
    for (; is_activation(activation); activation++)
        for (kind each = 0; each < KIND_COUNT; each++) {
            check_layers((layers){each, activation, NB_FLOAT32}, capability);
            check_layers((layers){each, activation, NB_FLOAT16}, capability);
        }
    assert_true(activation > NB_ACTIVATION_AFFINE);
}

static void each_is_one_step_on_the_cpu(void **state) {
    (void)state;
    check_all(0);
}

#ifdef NB_WITH_CUDA
static void each_is_one_launch_on_a_gpu(void **state) {
    (void)state;
    check_all(90);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_is_one_step_on_the_cpu),
#ifdef NB_WITH_CUDA
        TEST(each_is_one_launch_on_a_gpu),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
