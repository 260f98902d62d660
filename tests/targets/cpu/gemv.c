/* A few rows by large float32 weights, stored either way round. */
#include "support/description.h"
#include "support/networks.h"
#include "support/random.h"

typedef struct {
    int64_t depth, columns;
    bool is_transposed, has_epilogue;
} product;

static void multiplying(const void *parameter) {
    const product *p = parameter;
    tensor *x = slice(input(NB_FLOAT32, NB_DIMS(N0, p->depth + 8)), 1, 4, p->depth + 4, 1);
    nb_dims dims = p->is_transposed ? NB_DIMS(p->columns, p->depth) : NB_DIMS(p->depth, p->columns);
    tensor *y = matrix_multiply(x, weights(NB_FLOAT32, dims, -1, 1),
                                (nb_matrix_multiply_options){.transpose_b = p->is_transposed});
    expect(y);
    if (p->has_epilogue)
        expect(add(relu(y), input(NB_FLOAT32, NB_DIMS(N0, p->columns))));
}

static const char *first_launch(const cJSON *step) {
    return member(cJSON_GetArrayItem(member(step, "launches"), 0), "kernel")->valuestring;
}

static void check_product(uint64_t seed) {
    uint64_t random = seed;
    bool is_wide = seed % 5 == 0;
    product p = {random_int(&random, is_wide ? 64 : 256, is_wide ? 80 : 300),
                 random_int(&random, is_wide ? 4090 : 256, is_wide ? 4200 : 300), seed % 2,
                 seed / 2 % 2};
    int64_t usual = seed % 3 ? 1 + (int64_t)(seed % 4) : 5;
    subject s = {multiplying, &p, .min = {{0}}, .opt = {{usual}}, .max = {{5}}};
    nb_engine *engine = build(&s);
    const cJSON *step = cJSON_GetArrayItem(member(describe_plan(engine), "steps"), 0);
    assert_int_equal(strcmp(first_launch(step), "gemv") == 0, usual < 5);
#ifdef NB_WITH_ONEDNN
    assert_non_null(strstr(cJSON_GetArrayItem(member(step, "tactics"), 1)->valuestring, "onednn"));
#endif
    check_engine(s, engine);
}

static void few_rows_are_right_and_more_take_another_tactic(void **state) {
    (void)state;
    for_each_seed(12, check_product);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(few_rows_are_right_and_more_take_another_tactic)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
