netbuild_add_test(run_allocations EMULATED SOURCES test_allocations.c LIBRARIES test_support)
target_link_options(test_run_allocations PRIVATE
  LINKER:--wrap=nb_allocate,--wrap=nb_allocate_aligned,--wrap=nb_reserve)

netbuild_add_test(context_caches EMULATED SOURCES test_caches.c LIBRARIES test_support)

# Many threads at once: as shipped, on the emulator, and under ThreadSanitizer.
set(model ${PROJECT_SOURCE_DIR}/tests/builder/overflow/model.onnx)
add_library(test_crew OBJECT crew.c)
target_compile_options(test_crew PRIVATE -O1)
target_link_libraries(test_crew PRIVATE test_support)
set(crew $<TARGET_OBJECTS:test_crew> LIBRARIES test_support)

netbuild_add_test(threads EMULATED SOURCES test_threads.c ${crew} ARGUMENTS cpu ${model})
netbuild_add_run(threads_emulated test_threads cuda ${model})
netbuild_add_test(load SOURCES test_load.c ${crew} ARGUMENTS cpu 2000)
netbuild_add_run(load_full test_load cpu 100000)
netbuild_add_run(load_gpu test_load cuda 100000)
netbuild_add_test(load_emulated EMULATED SOURCES test_load.c ${crew} ARGUMENTS cuda 2000)
set_tests_properties(load_full load_gpu load_emulated threads_emulated PROPERTIES LABELS long)

netbuild_add_test(fork SOURCES test_fork.c ARGUMENTS cpu)
if(NETBUILD_HAS_CUDA)
  netbuild_add_test(fork_emulated EMULATED SOURCES test_fork.c ARGUMENTS cuda)
endif()

# The rest is built only by the tests that need it.
if(NOT CMAKE_C_COMPILER_ID STREQUAL GNU OR NOT NETBUILD_HAS_SANITIZERS)
  netbuild_add_run(thread_sanitizer sh -c "echo 'skipped: it needs gcc and its sanitizers' && exit 77")
  set_tests_properties(thread_sanitizer PROPERTIES LABELS long)
  return()
endif()

set_source_files_properties(${NETBUILD_MADE_SOURCES} PROPERTIES GENERATED ON)
add_library(netbuild_raced STATIC EXCLUDE_FROM_ALL ${NETBUILD_EMULATED_SOURCES})
add_dependencies(netbuild_raced netbuild_generated)
target_compile_options(netbuild_raced PRIVATE -O0 PUBLIC -g1 -fsanitize=thread)
target_link_options(netbuild_raced PUBLIC -fsanitize=thread -rdynamic LINKER:--wrap=GOMP_parallel)
target_link_libraries(netbuild_raced PUBLIC netbuild_internal)
add_library(test_sanitizer OBJECT EXCLUDE_FROM_ALL sanitizer.c)
if(NETBUILD_HAS_CUDA)
  target_sources(netbuild_raced PRIVATE ${NETBUILD_PLAIN_EMULATOR})
  target_compile_definitions(netbuild_raced INTERFACE NB_TESTS_EMULATED)
endif()
foreach(name threads load)
  add_executable(raced_${name} EXCLUDE_FROM_ALL test_${name}.c crew.c $<TARGET_OBJECTS:test_sanitizer>)
  target_link_libraries(raced_${name} PRIVATE test_support netbuild_raced PkgConfig::CMOCKA)
endforeach()
set_target_properties(netbuild_raced raced_threads raced_load PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

netbuild_add_run(thread_sanitizer_build
  ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target raced_threads raced_load)
set_tests_properties(thread_sanitizer_build PROPERTIES LABELS long FIXTURES_SETUP raced RUN_SERIAL ON)
foreach(target cpu cuda)
  set(name thread_sanitizer_${target})
  netbuild_add_run(${name}_threads raced_threads ${target} ${model})
  netbuild_add_run(${name}_load raced_load ${target} 1000)
  netbuild_add_run(${name}_sees_a_race raced_threads ${target} ${model} race)
  set_tests_properties(${name}_sees_a_race PROPERTIES PASS_REGULAR_EXPRESSION "global 'unguarded'")
  set_tests_properties(${name}_threads ${name}_load ${name}_sees_a_race PROPERTIES
    LABELS long FIXTURES_REQUIRED raced)
endforeach()
