/* The budget's search, on made-up errors, so that it can have thousands of layers. */
#include "builder/accuracy/search.h"
#include "fixtures.h"
#include "support/random.h"
#include <math.h>

enum { MOST = 4096 };

/* Squared errors add up, and rounding anew moves the total by a few percent. */
typedef struct {
    size_t count, trials;
    double shares[MOST];
    size_t partner[MOST]; /* a share arises only if this one is narrow too */
    double noise;
} layers;

static layers *make_layers(size_t count, double share) {
    layers *l = test_memory(sizeof *l);
    l->count = count;
    l->noise = 0.02;
    for (size_t i = 0; i < count; i++) {
        l->shares[i] = share;
        l->partner[i] = i;
    }
    return l;
}

static nb_status run_trial(void *state, const bool *wide, double *errors) {
    layers *l = state;
    double sum = 0;
    uint64_t seed = 0;
    for (size_t i = 0; i < l->count; i++) {
        sum += wide[i] || wide[l->partner[i]] ? 0 : l->shares[i];
        seed = seed * 3 + wide[i];
    }
    l->trials++;
    errors[0] = sqrt(sum * (1 + random_real(&seed, -l->noise, l->noise)));
    return NB_OK;
}

static nb_search searched(layers *l, double budget) {
    nb_search search = {l->count,
                        1,
                        budget,
                        run_trial,
                        l,
                        test_memory(l->count),
                        test_memory(sizeof(double)),
                        test_memory(l->count * sizeof(double)),
                        0};
    assert_ok(nb_search_run(&search));
    return search;
}

/* Checks the budget, the reasons and the number of trials, and returns how many are wide. */
static size_t widened_for(layers *l, double budget, const bool **wide) {
    nb_search search = searched(l, budget);
    size_t count = 0, trials = l->trials;
    for (size_t i = 0; i < l->count; i++) {
        count += search.wide[i];
        assert_true(!search.wide[i] || search.errors_if_narrow[i] > budget);
    }
    double error = 0;
    run_trial(l, search.wide, &error);
    assert_true(error == search.errors[0] && error <= budget);
    assert_in_range(trials, 1, 2 + count * (2 * (size_t)ceil(log2((double)l->count)) + 2));
    *wide = search.wide;
    l->trials = trials;
    return count;
}

static void one_trial_shows_that_nothing_has_to_widen(void **state) {
    (void)state;
    const bool *wide;
    layers *l = make_layers(100, 1e-8);
    assert_int_equal(widened_for(l, 0.01, &wide), 0);
    assert_int_equal(l->trials, 1);
}

static void one_overflow_takes_the_logarithm_of_the_layers(void **state) {
    (void)state;
    for (size_t count = 1, bits = 0; count <= MOST; count *= 4, bits += 2)
        for (size_t third = 0; third <= 3; third++) {
            const bool *wide;
            layers *l = make_layers(count, 1e-9);
            size_t culprit = (count - 1) * third / 3;
            l->shares[culprit] = INFINITY;
            assert_int_equal(widened_for(l, 0.01, &wide), 1);
            assert_true(wide[culprit]);
            assert_in_range(l->trials, 1, bits + 4);
        }
}

static void check_culprits(uint64_t seed) {
    layers *l = make_layers((size_t)random_int(&seed, 40, 1000), 1e-8);
    size_t culprits = 0;
    for (int i = random_int(&seed, 1, 8); i > 0; i--) {
        double *share = &l->shares[random_int(&seed, 0, (int)l->count - 1)];
        culprits += *share < 1e-4;
        *share = i % 2 ? INFINITY : pow(10, random_real(&seed, -3.9, 0));
    }
    const bool *wide;
    assert_int_equal(widened_for(l, 0.01, &wide), culprits);
    for (size_t i = 0; i < l->count; i++)
        assert_int_equal(wide[i], l->shares[i] > 1e-4);
}

static void overflows_and_large_errors_do_not_hide_each_other(void **state) {
    (void)state;
    for_each_seed(100, check_culprits);
}

static void an_overflow_that_takes_two_narrow_layers_widens_one(void **state) {
    (void)state;
    const bool *wide;
    layers *l = make_layers(256, 1e-9);
    l->shares[200] = INFINITY;
    l->partner[200] = 17;
    assert_int_equal(widened_for(l, 0.01, &wide), 1);
    assert_true(wide[17] || wide[200]);
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void check_spread(uint64_t seed) {
    layers *l = make_layers((size_t)random_int(&seed, 20, 300), 0);
    double total = 0, sorted[MOST];
    l->noise = 0.002;
    for (size_t i = 0; i < l->count; i++)
        total += sorted[i] = l->shares[i] = pow(10, random_real(&seed, -7, -4));
    double allowed = total * random_real(&seed, 0.2, 0.9);
    qsort(sorted, l->count, sizeof *sorted, by_size);
    size_t fewest = 0;
    while (total > allowed)
        total -= sorted[l->count - ++fewest];
    const bool *wide;
    assert_in_range(widened_for(l, sqrt(allowed), &wide), 1, fewest + fewest / 4 + 1);
}

static void spread_error_widens_hardly_more_than_the_fewest(void **state) {
    (void)state;
    for_each_seed(100, check_spread);
}

static void a_budget_out_of_reach_takes_two_trials(void **state) {
    (void)state;
    layers *l = make_layers(50, 1e-6);
    nb_search search = searched(l, -1);
    assert_int_equal(l->trials, 2);
    assert_true(search.wide[0] && search.wide[49] && search.errors[0] == 0);
}

int test_search(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_trial_shows_that_nothing_has_to_widen),
        TEST(one_overflow_takes_the_logarithm_of_the_layers),
        TEST(overflows_and_large_errors_do_not_hide_each_other),
        TEST(an_overflow_that_takes_two_narrow_layers_widens_one),
        TEST(spread_error_widens_hardly_more_than_the_fewest),
        TEST(a_budget_out_of_reach_takes_two_trials),
    };
    return cmocka_run_group_tests_name("search", tests, NULL, NULL);
}
