/* Which of the chains that share steps are taken, and taking them with nothing timed. */
#include "tuning/chains.h" /* first, since its parameters would shadow the tests' `port` */

#include "support/description.h"
#include "support/networks.h"

typedef struct {
    size_t first;
    int count;
    double gain; /* 0 if it lost to its steps, and negative if it is undecided */
    uint64_t key;
} entry;

static nb_chains chains_of(const entry *entries, size_t count) {
    nb_chains chains = {0};
    for (const entry *e = entries; e < entries + count; e++) {
        nb_chain chain = {e->first,
                          {.operands = NB_NEW(nb_operand, 1),
                           .parts = NB_NEW(nb_step, (size_t)e->count),
                           .part_count = e->count},
                          .gain = e->gain,
                          .key = e->key};
        if (e->gain >= 0)
            nb_label_append(&chain.spec, "%s", e->gain > 0 ? "kernel" : NB_SEPARATE);
        require(NB_APPEND(&chains, chain));
    }
    return chains;
}

/* Gives the steps of those that are taken, such as "0-2 3-4". */
static nb_label choose(const entry *entries, size_t count) {
    nb_chains chains = chains_of(entries, count);
    assert_ok(nb_chains_choose(&(nb_plan){.steps.count = 9}, &chains));
    nb_label taken = {""};
    for (const nb_chain *own = chains.items; own < chains.items + chains.count; own++)
        if (nb_chain_is_taken(own))
            nb_label_append(&taken, "%s%zu-%zu", taken.text[0] ? " " : "", own->first,
                            nb_chain_end(own) - 1);
    nb_chains_release(&chains);
    return taken;
}

#define CHOSEN(...)                                                                                \
    choose((const entry[]){__VA_ARGS__}, COUNT_OF(((const entry[]){__VA_ARGS__}))).text

static void the_greatest_gain_together_is_taken(void **state) {
    (void)state;
    assert_string_equal(CHOSEN({0, 3, 5, 1}, {0, 2, 2, 2}, {2, 2, 2, 3}), "0-2");
    assert_string_equal(CHOSEN({0, 3, 3, 1}, {0, 2, 2, 2}, {2, 2, 2, 3}), "0-1 2-3");
    assert_string_equal(CHOSEN({0, 3, 0, 1}, {1, 2, 1, 2}), "1-2");
    assert_string_equal(CHOSEN({0, 2, 1, 1}, {1, 2, 4, 2}, {2, 2, 1, 3}), "1-2");
}

static void one_problem_has_one_verdict(void **state) {
    (void)state;
    assert_string_equal(CHOSEN({0, 2, 1, 7}, {1, 2, 1, 7}, {2, 2, 1, 7}, {5, 2, 1, 7}),
                        "0-1 2-3 5-6");
}

static void what_yields_to_a_cached_chain_is_timed_nowhere(void **state) {
    (void)state;
    const entry entries[] = {{0, 2, -1, 7}, {1, 2, 1, 8}, {4, 2, -1, 7}, {6, 2, -1, 9}};
    nb_chains chains = chains_of(entries, COUNT_OF(entries));
    nb_chains_drop_overlaps(&chains);
    assert_int_equal(chains.count, 2);
    assert_int_equal(chains.items[0].key, 8);
    assert_int_equal(chains.items[1].key, 9);
    nb_chains_release(&chains);
}

static void assumed_fusions_are_counted_and_never_run(void **state) {
    (void)state;
    const subject s = {reduced_mobilenet, .precision = NB_PRECISION_FP16, .min = {{1}},
                       .opt = {{1}}, .max = {{1}}};
    const evaluation *definition = evaluate(s.model, NULL, s.max);
    nb_builder *builder = make_builder(&s);
    nb_engine *engine = NULL;
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_assume_fusions(builder, true));
    assert_fails(nb_builder_build(builder, definition->network, &engine), NB_ERROR_INVALID_ARGUMENT,
                 "compute capability");
    assert_ok(nb_builder_set_compute_capability(builder, 90));
    engine = build_with(builder, definition);
    assert_true(count_steps(engine, "; then ") > 0);
    const char *path = temporary_path();
    assert_ok(nb_engine_save(engine, path));
    assert_ok(nb_engine_load(path, NULL, &engine));
    assert_int_equal(count_steps(keep_engine(engine), "; then "), 0);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {TEST(the_greatest_gain_together_is_taken),
                                       TEST(one_problem_has_one_verdict),
                                       TEST(what_yields_to_a_cached_chain_is_timed_nowhere),
                                       TEST(assumed_fusions_are_counted_and_never_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
