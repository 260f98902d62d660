# netbuild_emulated: the whole library under the sanitizers, with the emulator in place of CUDA.

include(CheckCSourceRuns)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
# With overflow, clang also reports NULL + 0, the end of an empty vector. gcc checks overflow alone.
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  list(APPEND sanitizers -fno-sanitize=pointer-overflow)
endif()
set(kernel_sanitizers -fsanitize=address,alignment,bounds -fno-sanitize-recover=all)
set(CMAKE_REQUIRED_LINK_OPTIONS ${sanitizers})
check_c_source_runs("int main(void) { return 0; }" NETBUILD_HAS_SANITIZERS)
if(NOT NETBUILD_HAS_SANITIZERS)
  message(WARNING "netbuild: the sanitizers do not work here, so the tests run without them")
  set(sanitizers "")
  set(kernel_sanitizers "")
endif()

set(sources ${NETBUILD_SOURCES})
if(NETBUILD_HAS_CUDA)
  list(APPEND sources ${NETBUILD_CUDA_SOURCES})
  list(FILTER sources EXCLUDE REGEX "/runtime/loader\\.c$")
endif()
set(NETBUILD_EMULATED_SOURCES ${sources} PARENT_SCOPE)
set_source_files_properties(${NETBUILD_MADE_SOURCES} PROPERTIES GENERATED ON)
add_library(netbuild_emulated STATIC ${sources})
add_dependencies(netbuild_emulated netbuild_generated)
target_compile_options(netbuild_emulated PRIVATE -O0 PUBLIC -g1 ${sanitizers})
target_link_options(netbuild_emulated PUBLIC ${sanitizers})
target_link_libraries(netbuild_emulated PUBLIC netbuild_internal)
# The linter sees these sources once, in the library itself.
set_target_properties(netbuild_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
if(NOT NETBUILD_HAS_CUDA)
  return()
endif()

# A kernel's own arrays are covered by -fsanitize=bounds. Without redzones round them, optimizing a
# little costs no more time than not optimizing.
set(kernel_speed -O0)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(kernel_speed -Og --param=asan-stack=0 --param=asan-globals=0)
endif()

set(NETBUILD_KERNEL_TEXTS ${CMAKE_CURRENT_BINARY_DIR}/texts)
set(NETBUILD_KERNEL_TEXTS ${NETBUILD_KERNEL_TEXTS} PARENT_SCOPE)

# Adds the object library NAME, which compiles kernels with the flags that follow. The C compiler's
# driver does that, so that they share its sanitizer runtime.
function(add_kernel_compiler name)
  set(command ${CMAKE_C_COMPILER} -x c++ -std=c++17 -g1 -w -pipe -shared -fPIC -nostdlib
    -fvisibility=hidden -fno-exceptions -fno-rtti -fno-strict-aliasing -fno-threadsafe-statics
    -ffp-contract=off ${ARGN} -DNB_EMULATED ${CMAKE_CURRENT_SOURCE_DIR}/kernel.hpp)
  set(recipe "${command};${CMAKE_C_COMPILER_VERSION}")
  foreach(header kernel.hpp builtins.hpp calls.h assembly.c)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(MD5 ${CMAKE_CURRENT_SOURCE_DIR}/${header} hash)
    string(APPEND recipe ${hash})
  endforeach()
  string(MD5 recipe "${recipe}")
  list(JOIN command "\",\"" command)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL compiler.c)
  target_link_libraries(${name} PRIVATE netbuild_internal)
  target_compile_definitions(${name} PRIVATE EMULATOR_COMMAND="${command}"
    EMULATOR_TEXTS="${NETBUILD_KERNEL_TEXTS}" EMULATOR_CACHE="${CMAKE_CURRENT_BINARY_DIR}/code-${recipe}")
endfunction()

add_kernel_compiler(sanitized_kernels ${kernel_speed} ${kernel_sanitizers})
add_kernel_compiler(plain_kernels -O1)
set_target_properties(plain_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
# Each load and store calls a hook; see trace.c. clang leaves out copies of structs.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  add_kernel_compiler(traced_kernels -Og -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
  set_target_properties(traced_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
file(GLOB_RECURSE parts CONFIGURE_DEPENDS *.c)
list(FILTER parts EXCLUDE REGEX "/(compiler|test_[a-z_]*)\\.c$")
add_library(cuda_emulator OBJECT ${parts})
target_link_libraries(cuda_emulator PRIVATE netbuild_internal)
target_compile_options(cuda_emulator PRIVATE -O2 -g1)
# For a program that has another sanitizer.
set(NETBUILD_PLAIN_EMULATOR $<TARGET_OBJECTS:cuda_emulator> $<TARGET_OBJECTS:plain_kernels> PARENT_SCOPE)

target_sources(netbuild_emulated PRIVATE
  $<TARGET_OBJECTS:cuda_emulator> $<TARGET_OBJECTS:sanitized_kernels>)
target_compile_definitions(netbuild_emulated INTERFACE NB_TESTS_EMULATED)
# Only kernels call copies.c and ptx.c, which the linker would leave in the archive.
target_link_options(netbuild_emulated INTERFACE -rdynamic
  LINKER:--undefined=emulated_start_copy,--undefined=emulated_run_ptx)
# The folder holds only texts that today's library generates.
add_custom_command(TARGET netbuild_emulated POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${NETBUILD_KERNEL_TEXTS})

add_library(emulator_rig OBJECT test_rig.c)
target_link_libraries(emulator_rig PRIVATE test_support)
set(rig LIBRARIES emulator_rig test_support)
netbuild_add_test(emulator EMULATED SOURCES test_emulator.c ${rig})
foreach(name cards hopper planted)
  netbuild_add_test(emulator_${name} EMULATED SOURCES test_${name}.c ${rig})
endforeach()

# The command on the emulator, for trying a model with no GPU. It is built only when asked for.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${NETBUILD_SOURCE}/cli/*.c)
add_executable(netbuild_on_emulator EXCLUDE_FROM_ALL ${sources})
target_compile_definitions(netbuild_on_emulator PRIVATE CLI_WITH_CUDA)
target_link_libraries(netbuild_on_emulator PRIVATE netbuild_emulated)
set_target_properties(netbuild_on_emulator PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
