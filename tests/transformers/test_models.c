/* test_models FOLDER
 *
 * Exported transformers: their CUDA plans, and their outputs against ONNX Runtime's on both
 * targets. make_models.py writes the folder. */
#include "base/text.h"
#include "support/description.h"
#include "support/runner.h"
#include <stdio.h>

enum { BLOCKS = 2, DATA_SETS = 2 };

typedef struct exported {
    const char *name, *attention; /* words in the operation of each attention step */
    int block_steps;
    bool is_one_node; /* attention is, so no node is a softmax */
} exported;

/* Llama adds a rotation of q and one of k, and a gate. */
static const exported models[] = {
    {"bert_script", "key mask", 7, false},
    {"bert_dynamo", "key mask", 7, false},
    {"eager_bert_script", "key mask", 7, false},
    {"eager_bert_dynamo", "key mask", 7, false},
    {"vit_script", "attention", 7, false},
    {"vit_dynamo", "attention", 7, false},
    {"llama_script", "key mask, causal", 10, false},
    {"llama_dynamo", "key mask, causal", 10, false},
    {"left_padded_llama_dynamo", "key mask, causal", 10, true},
};

static const char *folder;

static const char *path_of(const exported *m, const char *file) {
    size_t size = strlen(folder) + sizeof(nb_label);
    char *path = test_memory(size);
    (void)snprintf(path, size, "%s/%s/%s", folder, m->name, file);
    return path;
}

static void release_network(void *object) {
    nb_network_destroy(object);
}

static void release_array(void *array) {
    nb_array_release(array);
}

static nb_engine *build_model(const exported *m, nb_target target, nb_precision precision,
                              bool is_fixed) {
    evaluation definition = {0};
    nb_profile *profile = NULL;
    test_target = target;
    assert_ok(nb_network_create(&definition.network));
    test_defer(release_network, definition.network);
    assert_ok(nb_network_import_onnx(definition.network, path_of(m, "model.onnx"), NULL));
    nb_builder *builder = make_builder(&(subject){.precision = precision});
    assert_ok(nb_builder_add_profile(builder, &profile));
    nb_dims min = nb_tensor_shape(nb_network_input(definition.network, 0)), max = min;
    for (int axis = 0; axis < min.rank; axis++)
        if (min.d[axis] < 0) {
            max.d[axis] = axis == 0 ? 3 : is_fixed ? 9 : 70;
            min.d[axis] = is_fixed ? max.d[axis] : 1;
        }
    assert_ok(
        nb_profile_set_shape(profile, nb_network_input_name(definition.network, 0), min, max, max));
    return build_with(builder, &definition);
}

static nb_array *load_tensor(const exported *m, int set, const char *kind, int index) {
    nb_label file = {""};
    nb_label_append(&file, "test_data_set_%d/%s_%d.pb", set, kind, index);
    nb_array *array = test_memory(sizeof *array);
    assert_ok(nb_array_load(path_of(m, file.text), array));
    test_defer(release_array, array);
    return array;
}

static void check_outputs(const exported *m, nb_engine *engine, int data_sets, double error) {
    nb_context *context = make_context(reload(engine));
    for (int set = 0; set < data_sets; set++) {
        for (int i = 0; i < nb_engine_io_count(engine) - 1; i++) {
            nb_io_info io;
            const nb_array *given = load_tensor(m, set, "input", i);
            assert_ok(nb_engine_get_io_info(engine, i, &io));
            assert_ok(nb_context_set_input_shape(context, io.name, given->shape));
            assert_ok(nb_context_set_tensor_address(context, io.name, given->data));
        }
        const nb_array *expected = load_tensor(m, set, "output", 0);
        nb_array output = {.type = NB_FLOAT32, .data = test_memory(nb_array_size(expected))};
        assert_ok(nb_context_get_tensor_shape(context, "output", &output.shape));
        require(nb_array_size(&output) == nb_array_size(expected));
        assert_ok(nb_context_set_tensor_address(context, "output", output.data));
        assert_ok(nb_context_execute_host(context));
        nb_comparison found;
        assert_ok(nb_array_compare(&output, expected,
                                   &(nb_tolerance){.relative = error, .scaled = error}, &found));
        if (found.mismatches)
            fail_msg("data set %d is off by %g", set, found.largest_error);
    }
}

#ifdef NB_WITH_CUDA
static int count_layers(const cJSON *step, const char *words) {
    int count = 0;
    for (const cJSON *layer = member(step, "layers")->child; layer; layer = layer->next)
        count += strstr(layer->valuestring, words) != NULL;
    return count;
}

/* From one attention step to the next is one whole block. */
static void check_plan(const exported *m, const nb_engine *engine) {
    int blocks = 0, steps = 0;
    for (const cJSON *step = member(describe_plan(engine), "steps")->child; step;
         step = step->next) {
        bool attends = !strcmp(member(step, "kind")->valuestring, "attention");
        blocks += attends;
        steps += blocks == 1;
        assert_int_equal(count_layers(step, "Softmax") + count_layers(step, "softmax"),
                         attends && !m->is_one_node);
        if (blocks > 0)
            assert_string_not_equal(member(step, "operation")->valuestring, "copy");
    }
    assert_int_equal(blocks, BLOCKS);
    assert_int_equal(count_steps(engine, m->attention), BLOCKS);
    assert_int_equal(steps, m->block_steps);
}
#endif

static void fuses_and_agrees(void **state) {
    const exported *m = *state;
    check_outputs(m, build_model(m, NB_TARGET_CPU, NB_PRECISION_FP32, false), DATA_SETS, 2e-5);
    check_outputs(m, build_model(m, NB_TARGET_CPU, NB_PRECISION_FP16, false), DATA_SETS, 2e-2);
#ifdef NB_WITH_CUDA
    const nb_precision precisions[] = {NB_PRECISION_FP32, NB_PRECISION_FP16};
    for (size_t i = 0; i < COUNT_OF(precisions); i++) {
        nb_engine *engine = build_model(m, NB_TARGET_CUDA, precisions[i], false);
        check_plan(m, engine);
        check_outputs(m, engine, DATA_SETS, precisions[i] == NB_PRECISION_FP32 ? 2e-5 : 2e-2);
    }
    /* At one small shape, ranges and masks are tables rather than expressions. */
    nb_engine *fixed = build_model(m, NB_TARGET_CUDA, NB_PRECISION_FP16, true);
    check_plan(m, fixed);
    check_outputs(m, fixed, 1, 2e-2);
#endif
}

int main(int argc, char **argv) {
    struct CMUnitTest tests[COUNT_OF(models)];
    folder = argc > 1 ? argv[1] : "models";
    for (size_t i = 0; i < COUNT_OF(models); i++)
        tests[i] = (struct CMUnitTest){models[i].name, fuses_and_agrees, NULL, test_clean_up,
                                       (void *)&models[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
