/* Faults planted in the text of netbuild's own kernel for Hopper. The emulator has to catch each:
 * by a message of its own, or by giving a wrong result. */
#include "support/description.h"
#include "support/networks.h"
#include "support/tactics.h"
#include "targets/cuda/kernels/gemm/gemm.h"
#include "test_rig.h"

typedef struct fault {
    const char *right, *wrong, *words;
    bool side_by_side;
} fault;

static const char wrong_result[] = ", not ";

/* A kernel that narrows the input comes before the product. */
static void product(const void *unused) {
    (void)unused;
    expect(dense(input(NB_FLOAT32, NB_DIMS(70, 512)), 64, true));
}

/* The second does not need the first, so it waits only at its end. */
static void two_products(const void *unused) {
    (void)unused;
    for (int i = 0; i < 2; i++) {
        tensor *x = input(NB_FLOAT32, NB_DIMS(70, 512));
        store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
        expect(dense(x, 64, true));
    }
}

/* Each block of a cluster has four slices, so one of its stages is used twice. */
static void check_product(const void *parameter) {
    const fault *planted = parameter;
    const subject s = {.model = planted->side_by_side ? two_products : product,
                       .precision = NB_PRECISION_FP16};
    nb_engine *engine = build(&s);
    emulator_replace_in_kernels(planted->right, planted->wrong);
    engine = reload_with_tactic(engine,
                                "gemm rows=64 columns=64 down=4 across=1 stages=3 split=2 wgmma=1");
    assert_int_equal(count_steps(engine, ""), 2);
    assert_int_equal(count_steps(engine, "split=2 wgmma=1"), 1 + planted->side_by_side);
    run_once(&s, make_context(engine), s.opt);
}

/* In a process of its own, as those with faults are: OpenMP does not survive a fork. */
static void the_kernel_is_right_as_it_stands(void **state) {
    (void)state;
    assert_ends_with(check_product, &(fault){0}, NULL);
    assert_ends_with(check_product, &(fault){.side_by_side = true}, NULL);
}

static void assert_caught(fault planted) {
    if (!strstr(nb_source_gemm, planted.right) && !strstr(nb_source_gemm_products, planted.right) &&
        !strstr(nb_source_gemm_finish, planted.right) && !strstr(nb_source_hopper, planted.right))
        fail_msg("the kernel's text has no \"%s\"", planted.right);
    assert_ends_with(check_product, &planted, planted.words);
}

#define CAUGHT(name, ...)                                                                          \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        assert_caught((fault){.right = __VA_ARGS__});                                              \
    }

CAUGHT(a_wrong_stride_in_a_descriptor, "(1024 >> 4) << 32", "(512 >> 4) << 32", wrong_result)
CAUGHT(a_wrong_swizzle_in_a_descriptor, "(Bits)1 << 62", "(Bits)2 << 62", wrong_result)
CAUGHT(a_wrong_start_in_a_descriptor, "b + step * 2", "b + step", wrong_result)
CAUGHT(a_missing_proxy_fence, "publish_tiles();", "", "no fence.proxy.async")
#define DECODE                                                                                     \
    "        decode_slice(arguments, stages + now * STAGE_BYTES, corner.n, first_slice + "         \
    "slice);\n        "
CAUGHT(a_proxy_fence_before_the_copies_land,
       "wait_for_copies<AHEAD - 1>();\n" DECODE "before_barrier(stages + now * STAGE_BYTES);",
       "before_barrier(stages + now * STAGE_BYTES);\n" DECODE "wait_for_copies<AHEAD - 1>();",
       "no fence.proxy.async")
CAUGHT(a_missing_wgmma_fence, "begin_products();", "", "no wgmma.fence")
CAUGHT(a_missing_commit_of_products, "commit_products();", "", "no wait for a wgmma")
CAUGHT(a_missing_wait_for_products, "wait_for_products<0>();", "", "no wait for a wgmma")
CAUGHT(a_wait_that_leaves_a_product_under_way, "wait_for_products<0>();", "wait_for_products<1>();",
       "written before the wait for a wgmma")
CAUGHT(a_missing_wait_for_the_cluster_to_start, "Place corner) {\n    cluster_wait();",
       "Place corner) {", "may not have started")
CAUGHT(a_missing_cluster_barrier_after_the_stores, "cluster_arrive();\n    cluster_wait();", "",
       "exit")
CAUGHT(a_cluster_barrier_that_releases_nothing, "arrive.release", "arrive.relaxed",
       "another block's store to it may be under way")
CAUGHT(a_read_before_the_wait_for_inputs, "arguments.pdl_independent", "true", wrong_result)
CAUGHT(a_missing_wait_at_the_end_of_a_kernel_beside_another, "if (waits_last)\n", "if (false)\n",
       "no thread called wait_for_inputs", .side_by_side = true)

int main(void) {
    test_target = NB_TARGET_CUDA;
    emulator_pose_as(NULL, 90);
    emulator_hide_library(EMULATOR_CUBLASLT, true);
    emulator_hide_library(EMULATOR_CUDNN, true);
    const struct CMUnitTest tests[] = {TEST(the_kernel_is_right_as_it_stands),
                                       TEST(a_wrong_stride_in_a_descriptor),
                                       TEST(a_wrong_swizzle_in_a_descriptor),
                                       TEST(a_wrong_start_in_a_descriptor),
                                       TEST(a_missing_proxy_fence),
                                       TEST(a_proxy_fence_before_the_copies_land),
                                       TEST(a_missing_wgmma_fence),
                                       TEST(a_missing_commit_of_products),
                                       TEST(a_missing_wait_for_products),
                                       TEST(a_wait_that_leaves_a_product_under_way),
                                       TEST(a_missing_wait_for_the_cluster_to_start),
                                       TEST(a_missing_cluster_barrier_after_the_stores),
                                       TEST(a_cluster_barrier_that_releases_nothing),
                                       TEST(a_read_before_the_wait_for_inputs),
                                       TEST(a_missing_wait_at_the_end_of_a_kernel_beside_another)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
