# The benchmark's own program, on the emulator. It lies beside netbuild_on_emulator, for run.py.

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()
add_executable(first_calls_emulated ${PROJECT_SOURCE_DIR}/bench/first_calls.c)
target_link_libraries(first_calls_emulated PRIVATE netbuild_emulated)
set_target_properties(first_calls_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF
  OUTPUT_NAME first_calls RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/emulator)

netbuild_add_run(bench_engine netbuild_command build ${PROJECT_SOURCE_DIR}/tests/cli/models/pair.onnx
  -o ranged.engine --target cuda --min-shapes a:1x2 --opt-shapes a:2x2 --max-shapes a:4x2)
netbuild_add_run(bench_first_calls first_calls_emulated ranged.engine)
set_tests_properties(bench_engine PROPERTIES FIXTURES_SETUP ranged_engine)
set_tests_properties(bench_first_calls PROPERTIES FIXTURES_REQUIRED ranged_engine
  PASS_REGULAR_EXPRESSION "\"new_shapes\": \\[{\"shape\": \"1x[^}]*}, {\"shape\": \"3x[^}]*}]}"
  FAIL_REGULAR_EXPRESSION "Sanitizer")
