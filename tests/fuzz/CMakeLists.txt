# With NETBUILD_FUZZ, which scripts/fuzz sets, each target is linked with libFuzzer. Otherwise it
# replays what fuzzing has found, under the sanitizers.

set(sources_of_shapes ${NETBUILD_SOURCE}/cli/flags/specs.c ${NETBUILD_SOURCE}/cli/output/report.c)
# Tracing comparisons helps with text, and would halve the speed of the rest. So the library is built
# without it, and the parsers of text are compiled again as part of their targets.
if(NETBUILD_FUZZ)
  set(sources_of_npy ${NETBUILD_SOURCE}/arrays/npy.c)
endif()

add_library(fuzz_common OBJECT fuzz.c)
add_dependencies(fuzz_common netbuild_generated)
target_include_directories(fuzz_common PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_common PUBLIC netbuild_internal)
if(NOT NETBUILD_FUZZ)
  target_compile_options(fuzz_common PUBLIC -O0)
endif()

foreach(name onnx engine timing_cache npy shapes)
  add_executable(fuzz_${name} ${name}.c ${sources_of_${name}})
  if(NETBUILD_FUZZ)
    target_sources(fuzz_${name} PRIVATE mutate.c)
    target_compile_definitions(fuzz_${name} PRIVATE FUZZING)
    target_compile_options(fuzz_${name} PRIVATE -fsanitize-coverage=trace-cmp)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_common netbuild_unsealed)
    continue()
  endif()
  target_sources(fuzz_${name} PRIVATE replay.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_common netbuild_emulated)
  file(GLOB findings CONFIGURE_DEPENDS findings/${name}/*)
  if(findings)
    netbuild_add_run(fuzz_findings_${name} fuzz_${name} ${findings})
    set_property(TEST fuzz_findings_${name} APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=)
  else()
    set_target_properties(fuzz_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()

add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.c)
target_link_libraries(fuzz_seeds PRIVATE fuzz_common netbuild_unsealed)

if(NOT NETBUILD_FUZZ)
  # A fixed seed, so that a failure comes from a change and repeats.
  netbuild_add_run(fuzz_briefly ${PROJECT_SOURCE_DIR}/scripts/fuzz --seconds 6 -- -seed=1)
  set_tests_properties(fuzz_briefly PROPERTIES LABELS long TIMEOUT 1800 FIXTURES_REQUIRED onnx_suite)
endif()
