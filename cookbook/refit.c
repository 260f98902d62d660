/* Gives an engine other weights without building it again, as a server does with a new checkpoint.
 *
 * The scale and the shift after the matmul are folded into its weights when the engine is built. A
 * refit takes them as they were defined, and folds them again. It runs on any target. */
#include "recipe.h"

enum { INPUTS = 8, OUTPUTS = 4 };

typedef struct {
    nb_array matrix, scale, shift;
} checkpoint;

static checkpoint made_up_checkpoint(void) {
    return (checkpoint){random_array(NB_DIMS(INPUTS, OUTPUTS), 1),
                        random_array(NB_DIMS(OUTPUTS), 2), random_array(NB_DIMS(OUTPUTS), 1)};
}

/* Only constants with a name can be refitted. Those of an ONNX model have theirs already. */
static nb_tensor *add_weights(nb_network *network, const char *name, const nb_array *values) {
    nb_tensor *tensor = nb_network_add_constant(network, values->type, values->shape, values->data);
    CHECK(nb_layer_set_name(nb_tensor_layer(tensor), name));
    return tensor;
}

static nb_engine *build(const checkpoint *weights, const nb_array *sample) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "x", NB_FLOAT32, sample->shape);
    x = nb_network_add_matrix_multiply(network, x, add_weights(network, "matrix", &weights->matrix),
                                       NULL);
    x = nb_network_add_elementwise(network, x, add_weights(network, "scale", &weights->scale),
                                   NB_ELEMENTWISE_MUL);
    x = nb_network_add_elementwise(network, x, add_weights(network, "shift", &weights->shift),
                                   NB_ELEMENTWISE_ADD);
    CHECK(nb_network_mark_output(network, x, "y"));

    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_optimization_level(builder, 0));
    CHECK(nb_builder_set_refittable(builder, true));
    CHECK(nb_builder_set_self_test_input(builder, "x", sample));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

static void set_weights(nb_refitter *refitter, const char *name, const nb_array *values) {
    CHECK(nb_refitter_set_named_weights(refitter, name, values->type, values->shape, values->data));
}

/* Weights that are not set stay as they are. nb_refitter_set_from_network takes all of them from
 * another network, such as an imported ONNX model. */
static nb_engine *refit(nb_engine *old, const checkpoint *weights) {
    nb_refitter *refitter;
    nb_engine *engine;
    CHECK(nb_refitter_create(old, &refitter));
    set_weights(refitter, "matrix", &weights->matrix);
    set_weights(refitter, "scale", &weights->scale);
    set_weights(refitter, "shift", &weights->shift);
    CHECK(nb_refitter_refit(refitter, &engine));
    nb_refitter_destroy(refitter);
    return engine;
}

static void check_engine(const char *what, nb_engine *engine, const checkpoint *weights,
                         const nb_array *x) {
    float y[OUTPUTS];
    double expected[OUTPUTS] = {0};
    for (int j = 0; j < OUTPUTS; j++) {
        for (int i = 0; i < INPUTS; i++)
            expected[j] += nb_array_get(x, i) * nb_array_get(&weights->matrix, i * OUTPUTS + j);
        expected[j] =
            expected[j] * nb_array_get(&weights->scale, j) + nb_array_get(&weights->shift, j);
    }
    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_tensor_address(context, "x", x->data));
    CHECK(nb_context_set_tensor_address(context, "y", y));
    CHECK(nb_context_execute_host(context));
    nb_context_destroy(context);
    require_close(what, &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(OUTPUTS), .data = y},
                  &(nb_array){.type = NB_FLOAT64, .shape = NB_DIMS(OUTPUTS), .data = expected},
                  1e-2);
}

static void release(checkpoint *weights) {
    nb_array_release(&weights->matrix);
    nb_array_release(&weights->scale);
    nb_array_release(&weights->shift);
}

int main(void) {
    checkpoint first = made_up_checkpoint(), second = made_up_checkpoint();
    nb_array x = random_array(NB_DIMS(1, INPUTS), 1);
    nb_engine *old = build(&first, &x);
    for (int32_t i = 0; i < nb_engine_weights_count(old); i++) {
        nb_weights_info info;
        CHECK(nb_engine_get_weights_info(old, i, &info));
        printf("%s: %d values of %s\n", info.name, (int)nb_dims_volume(info.shape),
               nb_type_name(info.type));
    }

    /* The new engine can be saved, and refitted in turn. The old one serves until it is destroyed.
     */
    nb_engine *engine = refit(old, &second);
    CHECK(nb_engine_run_self_test(engine, NULL, NULL));
    check_engine("The new engine", engine, &second, &x);
    check_engine("The old engine", old, &first, &x);

    nb_engine_destroy(old);
    nb_engine_destroy(engine);
    nb_array_release(&x);
    release(&first);
    release(&second);
    return 0;
}
