/* Random graphs with dynamic shapes, against plain loops. */
#include "support/description.h"
#include "support/networks.h"

static void check_fused(uint64_t seed) {
    conform(random_network(seed, false));
}

static void check_unfused(uint64_t seed) {
    conform(random_network(seed, true));
}

static void check_fixed(uint64_t seed) {
    subject s = random_network(seed, false);
    s.min = s.opt = s.max;
    conform(s);
}

static void check_narrow(uint64_t seed) {
    subject s = random_network(seed, false);
    s.precision = seed % 3 ? NB_PRECISION_FP16 : NB_PRECISION_BF16;
    conform(s);
}

enum { BUFFER_LIMIT = 512 };

typedef struct tenant {
    double start, end;
    int first, last;
} tenant;

static void check_arena(uint64_t seed) {
    subject s = random_network(seed, false);
    const cJSON *plan = describe_plan(build(&s)), *item = NULL, *read = NULL;
    tenant tenants[BUFFER_LIMIT] = {0};
    int count = 0, step = 0;
    require(cJSON_GetArraySize(member(plan, "buffers")) <= BUFFER_LIMIT);
    cJSON_ArrayForEach(item, member(plan, "buffers")) {
        tenant *t = &tenants[count++];
        if (strcmp(member(item, "kind")->valuestring, "arena") != 0)
            continue;
        t->start = number_in(item, "offset");
        t->end = t->start + number_in(item, "bytes");
        assert_true(t->end <= number_in(plan, "arena_bytes"));
    }
    cJSON_ArrayForEach(item, member(plan, "steps")) {
        tenant *written = &tenants[member(item, "writes")->valueint];
        written->first = written->last = step;
        cJSON_ArrayForEach(read, member(item, "reads")) tenants[read->valueint].last = step;
        step++;
    }
    for (const tenant *a = tenants; a < tenants + count; a++)
        for (const tenant *b = tenants; b < a; b++)
            assert_true(a->last < b->first || b->last < a->first || a->start == a->end ||
                        b->start == b->end || a->end <= b->start || b->end <= a->start);
}

static void fused_graphs_are_right(void **state) {
    (void)state;
    for_each_seed(600, check_fused);
}

static void unfused_graphs_are_right(void **state) {
    (void)state;
    for_each_seed(200, check_unfused);
}

static void graphs_of_one_shape_are_right(void **state) {
    (void)state;
    for_each_seed(300, check_fixed);
}

static void graphs_in_16_bits_are_right(void **state) {
    (void)state;
    for_each_seed(200, check_narrow);
}

static void tensors_that_are_live_together_never_overlap(void **state) {
    (void)state;
    for_each_seed(200, check_arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(fused_graphs_are_right), TEST(unfused_graphs_are_right),
                                       TEST(graphs_of_one_shape_are_right),
                                       TEST(graphs_in_16_bits_are_right),
                                       TEST(tensors_that_are_live_together_never_overlap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
