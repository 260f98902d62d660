set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(bench ${PROJECT_SOURCE_DIR}/bench)

foreach(part runner turns table)
  netbuild_add_run(bench_${part} python3 -B ${here}/test_${part}.py)
  set_property(TEST bench_${part} APPEND PROPERTY ENVIRONMENT PYTHONPATH=${bench})
endforeach()

if(NETBUILD_HAS_ONEDNN)
  netbuild_add_run(bench_cpu ${here}/with-python ${CMAKE_CURRENT_BINARY_DIR}/venv -B ${here}/test_cpu.py)
  set_tests_properties(bench_cpu PROPERTIES LABELS long RESOURCE_LOCK bench_venv)
  set_property(TEST bench_cpu APPEND PROPERTY ENVIRONMENT NETBUILD=$<TARGET_FILE:netbuild_command>)
endif()

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()

# The benchmark's own programs, on the emulator. They lie beside netbuild_on_emulator.
set(emulator ${PROJECT_BINARY_DIR}/tests/emulator)
foreach(program copy_rate first_calls run_on_stream)
  add_executable(${program}_emulated ${bench}/${program}.c)
  target_link_libraries(${program}_emulated PRIVATE netbuild_emulated)
  set_target_properties(${program}_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF
    OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${emulator})
endforeach()
add_executable(default_carveout_emulated $<TARGET_OBJECTS:netbuild_on_emulator>)
target_link_libraries(default_carveout_emulated PRIVATE default_carveout netbuild_emulated)
set_target_properties(default_carveout_emulated PROPERTIES
  OUTPUT_NAME netbuild_default_carveout RUNTIME_OUTPUT_DIRECTORY ${emulator})
add_dependencies(default_carveout_emulated netbuild_on_emulator)

netbuild_add_run(bench_engine netbuild_command build ${PROJECT_SOURCE_DIR}/tests/cli/models/pair.onnx
  -o ranged.engine --target cuda --min-shapes a:1x2 --opt-shapes a:2x2 --max-shapes a:4x2)
netbuild_add_run(bench_first_calls first_calls_emulated ranged.engine)
set_tests_properties(bench_engine PROPERTIES FIXTURES_SETUP ranged_engine)
set_tests_properties(bench_first_calls PROPERTIES FIXTURES_REQUIRED ranged_engine
  PASS_REGULAR_EXPRESSION "\"new_shapes\": \\[{\"shape\": \"1x[^}]*}, {\"shape\": \"3x[^}]*}]}"
  FAIL_REGULAR_EXPRESSION "Sanitizer")

netbuild_add_run(bench_rehearsal ${here}/with-python ${CMAKE_CURRENT_BINARY_DIR}/venv -B
  ${here}/test_rehearsal.py)
set_tests_properties(bench_rehearsal PROPERTIES LABELS long RESOURCE_LOCK bench_venv TIMEOUT 1200)
set_property(TEST bench_rehearsal APPEND PROPERTY ENVIRONMENT PYTHONPATH=${bench}
  EMULATED_RECIPE=$<TARGET_FILE:generate_tokens_emulated>
  EMULATED_PROGRAMS=${emulator} EMULATED_CONFORMANCE=$<TARGET_FILE:test_conformance_sanitized>)
