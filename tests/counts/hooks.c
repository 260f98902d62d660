/* What a kernel that was compiled with -fsanitize=thread calls. No sanitizer's runtime is linked:
 * these only tell the emulator of each load and store. */
#include "emulator/emulator.h"

#pragma GCC visibility push(default)
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

#define HOOK(name, parameters, ...)                                                                \
    void name parameters;                                                                          \
    void name parameters {                                                                         \
        __VA_ARGS__;                                                                               \
    }
#define HOOKS(size)                                                                                \
    HOOK(__tsan_read##size, (void *at), emulator_touch(at, size, false))                           \
    HOOK(__tsan_write##size, (void *at), emulator_touch(at, size, true))

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK(__tsan_read_range, (void *at, size_t size), emulator_touch(at, size, false))
HOOK(__tsan_write_range, (void *at, size_t size), emulator_touch(at, size, true))
HOOK(__tsan_init, (void), (void)0)

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#pragma GCC visibility pop
