/* test_cuda_first_format FOLDER
 *
 * Steps that have grown since format version 1 find the tactics that it saved. The release of that
 * version tuned FOLDER's engines on the emulator, and they are never written again. floats.engine
 * has a batch from 1 to 3, through a block that splits and joins channels, convolutions of one
 * axis, a masked attention and a gate. quantized.engine has int8 convolutions with zero points and
 * a residual, and float8 matmuls. token.engine has 1 to 16 rows, tuned for 1, through two matmuls
 * with a norm between them. */
#include "engine/engine.h" /* first, since its parameters would shadow the tests' `port` */

#include "targets/cuda/tuning.h"
#include "tuning/tactics.h"

static const char *folder;

/* Loading strictly fails if any step has no saved tactic that applies. */
static nb_engine *load(const char *name, nb_load_options options) {
    nb_label path = {""};
    nb_engine *engine = NULL;
    nb_label_append(&path, "%s/%s.engine", folder, name);
    assert_ok(nb_engine_load(path.text, &options, &engine));
    return keep_engine(engine);
}

static void pitches_longer_epilogues_and_second_results_keep_their_tactics(void **state) {
    (void)state;
    nb_engine *engine = load("floats", (nb_load_options){.strict = true});
    assert_int_equal(count_steps(engine, "gemm"), 9);
    assert_int_equal(count_steps(engine, "attention warps=2 tiles=1 keys=128 stages=2"), 1);
    assert_true(count_steps(engine, "") < 21); /* as many as it had */
    assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
}

static void quantized_products_keep_their_tactics(void **state) {
    (void)state;
    nb_engine *engine = load("quantized", (nb_load_options){.strict = true});
    assert_int_equal(count_steps(engine, "gemm"), 3); /* untuned, it would run the fourth too */
    assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
}

/* `gemv` would take both, with nothing timed. The engine keeps to its tactics once it is saved
 * anew. */
static void no_chain_is_trusted_over_a_saved_tactic(void **state) {
    (void)state;
    for (int strict = 0; strict < 2; strict++) {
        start_log();
        nb_engine *engine = load("token", (nb_load_options){.strict = strict});
        assert_int_equal(count_steps(engine, "gemv"), 0);
        assert_int_equal(count_steps(reload(engine), "gemv"), 0);
        assert_int_equal(count_messages("untuned"), 0);
        assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
    }
}

/* The first tactic of the one step that finds these lines under a key. */
static nb_label first_found(const nb_plan *plan, const char *key, const char *lines) {
    nb_cache known = {0};
    nb_label first = {""};
    int finders = 0;
    assert_ok(nb_cache_put_copy(&known, key, lines, strlen(lines)));
    for (const nb_step *step = plan->steps.items; step < plan->steps.items + plan->steps.count;
         step++) {
        nb_specs specs = {0};
        assert_ok(nb_step_has_choices(step) ? nb_recall_specs(&known, plan, step, &specs) : NB_OK);
        finders += specs.count > 0;
        first = specs.count ? specs.items[0] : first;
        nb_free(specs.items);
    }
    nb_cache_release(&known);
    assert_int_equal(finders, 1);
    return first;
}

static void a_saved_cudnn_engine_gets_a_pitch_only_for_want_of_another_kernel(void **state) {
    (void)state;
    const nb_plan *plan = load("floats", (nb_load_options){.inspect_only = true})->plans.items[0];
    const char *dense = "tactics dd96c663ced3aef0 conv", *pitched = "tactics 182153bae85f777c conv";
    assert_string_equal(first_found(plan, dense, "cudnn\ngemm\n").text, "cudnn");
    assert_string_equal(first_found(plan, pitched, "cudnn\ngemm\n").text, "gemm");
    assert_string_equal(first_found(plan, pitched, "cudnn\ngenerated\n").text, "cudnn");
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    folder = argv[1];
    test_target = NB_TARGET_CUDA;
    emulator_hide_library(EMULATOR_CUBLASLT, true); /* as when the files were written */
    emulator_hide_library(EMULATOR_CUDNN, true);
    const struct CMUnitTest tests[] = {
        ALTERING(pitches_longer_epilogues_and_second_results_keep_their_tactics),
        ALTERING(quantized_products_keep_their_tactics),
        ALTERING(no_chain_is_trusted_over_a_saved_tactic),
        ALTERING(a_saved_cudnn_engine_gets_a_pitch_only_for_want_of_another_kernel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
