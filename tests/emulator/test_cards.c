/* Each emulated card has its own limits and instructions. */
#include "test_rig.h"
#include <stdlib.h>

static int forget_the_card(void **state) {
    (void)state;
    emulator_pose_as(NULL, 0);
    return unsetenv("NETBUILD_EMULATED_CAPABILITY");
}

static void assert_card(const char *name, int capability, int kibibytes, int threads) {
    struct cudaDeviceProp card;
    assert_cuda(cudaGetDeviceProperties(&card, 0));
    assert_string_equal(card.name, name);
    assert_int_equal(10 * card.major + card.minor, capability);
    assert_int_equal(card.sharedMemPerBlockOptin, kibibytes * 1024);
    assert_int_equal(card.maxThreadsPerMultiProcessor, threads);
    rig self;
    prepare(&self, "data[t] += 1;");
    for (int excess = 0; excess < 2; excess++)
        assert_int_equal(cudaKernelSetAttributeForDevice(
                             self.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kibibytes * 1024 + excess, 0),
                         excess ? cudaErrorInvalidValue : cudaSuccess);
    cudaError_t needs_hopper = capability < 90 ? cudaErrorInvalidValue : cudaSuccess;
    self.starts_early = true;
    assert_int_equal(launch(&self, 1, 0, NULL), needs_hopper);
    self.starts_early = false;
    self.blocks = self.cluster = 8;
    assert_int_equal(launch(&self, 1, 0, NULL), needs_hopper);
    finish(&self);
}

static void ask_for_the_card(const void *setting) {
    struct cudaDeviceProp card;
    setenv("NETBUILD_EMULATED_CAPABILITY", setting, 1);
    assert_cuda(cudaGetDeviceProperties(&card, 0));
}

static void the_environment_chooses_the_card(void **state) {
    (void)state;
    assert_card("Emulated GPU", 89, 99, 1536);
    ask_for_the_card("7.5");
    assert_card("Emulated Turing GPU", 75, 64, 1024);
    ask_for_the_card("9.0");
    assert_card("Emulated Hopper GPU", 90, 227, 2048);
    assert_ends_with(ask_for_the_card, "90", "is \"90\"; it has to be 7.5, 8.9 or 9.0");
}

static void a_test_chooses_any_card(void **state) {
    (void)state;
    ask_for_the_card("7.5");
    emulator_pose_as(NULL, 90);
    assert_card("Emulated Hopper GPU", 90, 227, 2048);
    emulator_pose_as("Newer GPU", 121);
    assert_card("Newer GPU", 121, 99, 1536);
}

static void an_instruction_that_the_card_lacks_faults(void **state) {
    (void)state;
    static const struct {
        int has, lacks;
        const char *words;
    } cases[] = {{80, 75, "TF32 needs compute capability 8.0"},
                 {80, 75, "BF16 needs compute capability 8.0"},
                 {89, 86, "FP8 needs compute capability 8.9"},
                 {121, 89, "cluster.arrive.relaxed.aligned needs compute capability 9.0"},
                 {90, 89, "wgmma.fence.sync.aligned needs compute capability 9.0"},
                 {90, 121, "wgmma is only in compute capability 9.0"}};
    rig self;
    prepare(&self, "unsigned a[4] = {}; float sums[4] = {};\n"
                   "if (mode == 0) multiply_tiles(0.0f, sums, a, 0, 0);\n"
                   "if (mode == 1) multiply_tiles(BFloat(), sums, a, 0, 0);\n"
                   "if (mode == 2) multiply_tiles(Float8(), sums, a, 0, 0);\n"
                   "if (mode == 3) asm volatile(\"barrier.cluster.arrive.relaxed.aligned;\");\n"
                   "if (mode >= 4) asm volatile(\"wgmma.fence.sync.aligned;\");");
    for (self.mode = 0; self.mode < (int)COUNT_OF(cases); self.mode++) {
        emulator_pose_as(NULL, cases[self.mode].lacks);
        assert_launch_faults(&self, 128, 512, cases[self.mode].words);
        emulator_pose_as(NULL, cases[self.mode].has);
        assert_launch_faults(&self, 128, 512, NULL);
    }
    finish(&self);
}

static void turing_copies_at_once_and_multiplies_float16_and_int8(void **state) {
    (void)state;
    rig self;
    emulator_pose_as(NULL, 75);
    run_probe(&self,
              "unsigned halves = 0x3C003C00, a[4] = {halves, halves, halves, halves};\n"
              "unsigned bytes = 0x02020202, b[4] = {bytes, bytes, bytes, bytes};\n"
              "float sums[4] = {};\n"
              "int wholes[4] = {};\n"
              "copy_async<4>(shared + t, data + 100, true);\n"
              "multiply_tiles(Half(), sums, a, halves, halves);\n"
              "multiply_tiles((signed char)0, wholes, b, bytes, bytes);\n"
              "data[0] = shared[t], data[1] = sums[3], data[2] = wholes[3];",
              32);
    assert_int_equal(self.host[0], 100);
    assert_int_equal(self.host[1], 16);
    assert_int_equal(self.host[2], 128);
}

/* Adds 32 ones to 2^13 + 1 and to 2^14 + 1, of which only the first fits 13 bits of fraction. */
static void float8_sums_are_short_where_the_hardware_has_them_so(void **state) {
    (void)state;
    static const int capabilities[] = {89, 90, 120};
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
        rig self;
        emulator_pose_as(NULL, capabilities[i]);
        run_probe(&self,
                  "#if __CUDA_ARCH__ >= 890\n"
                  "unsigned ones = 0x38383838, a[4] = {ones, ones, ones, ones};\n"
                  "float sums[4] = {8193, 16385};\n"
                  "multiply_tiles(Float8(), sums, a, ones, ones);\n"
                  "data[0] = sums[0], data[1] = sums[1];\n#endif",
                  32);
        assert_int_equal(self.host[0], 8225);
        assert_int_equal(self.host[1], capabilities[i] == 90 ? 16417 : 16416);
    }
}

#define CARD_TEST(function) cmocka_unit_test_setup(function, forget_the_card)

int main(void) {
    const struct CMUnitTest tests[] = {
        CARD_TEST(the_environment_chooses_the_card), CARD_TEST(a_test_chooses_any_card),
        CARD_TEST(an_instruction_that_the_card_lacks_faults),
        CARD_TEST(turing_copies_at_once_and_multiplies_float16_and_int8),
        CARD_TEST(float8_sums_are_short_where_the_hardware_has_them_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
