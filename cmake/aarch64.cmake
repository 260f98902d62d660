# A toolchain file: builds for aarch64 Linux with Debian's cross compiler, and runs tests under qemu.
# NETBUILD_ARM_ROOT is the folder into which the arm64 libraries were unpacked, as by scripts/test-arm.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)

get_filename_component(NETBUILD_ARM_ROOT ${CMAKE_CURRENT_LIST_DIR}/../.tools/aarch64 ABSOLUTE CACHE)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES NETBUILD_ARM_ROOT)
set(arm_libraries ${NETBUILD_ARM_ROOT}/usr/lib/aarch64-linux-gnu)

set(CMAKE_FIND_ROOT_PATH ${NETBUILD_ARM_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${arm_libraries}/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${NETBUILD_ARM_ROOT})

# With -L, CMake takes the folder for one of the system's, and records it in no program.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L\"${arm_libraries}\" -Wl,-rpath-link,\"${arm_libraries}\"")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${NETBUILD_ARM_ROOT})
