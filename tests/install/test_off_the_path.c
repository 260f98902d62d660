/* CUDA's libraries work from a folder that the dynamic linker does not search, which is where
 * scripts/setup puts them. */
#include "support/test.h"
#include "targets/cuda/runtime/libraries.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

static void nvrtc_finds_its_builtins(void **state) {
    (void)state;
    nvrtcProgram program;
    assert_ok(nb_open_nvrtc());
    assert_int_equal(nb_nvrtc.CreateProgram(&program, "__global__ void k() {}", "k", 0, NULL, NULL),
                     NVRTC_SUCCESS);
    assert_int_equal(nb_nvrtc.CompileProgram(program, 0, NULL), NVRTC_SUCCESS);
    nb_nvrtc.DestroyProgram(&program);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(nvrtc_finds_its_builtins)};
    if (argc > 1)
        return cmocka_run_group_tests(tests, NULL, NULL);

    /* Starts again, under a linker that ignores its cache and the environment's folders. */
    Dl_info linker;
    if (dladdr((void *)getauxval(AT_BASE), &linker))
        execl(linker.dli_fname, linker.dli_fname, "--inhibit-cache", "--library-path", "", argv[0],
              "again", NULL);
    perror("cannot start the dynamic linker");
    return EXIT_FAILURE;
}
