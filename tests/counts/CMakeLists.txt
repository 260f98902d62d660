# What an engine's description says that a run does.

netbuild_add_test(counts_keys SOURCES test_keys.c ../engine/fixture_plugin.c LIBRARIES test_support
  ARGUMENTS ${PROJECT_SOURCE_DIR}/docs/debugging.md ${PROJECT_SOURCE_DIR}/tests/engine/fixtures/2)
netbuild_add_test(counts_values SOURCES test_values.c ../engine/fixture_plugin.c LIBRARIES test_support)

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()

# Its own compiler of kernels takes the place of the one in the library.
if(TARGET traced_kernels)
  netbuild_add_test(counts_traced EMULATED SOURCES test_traced.c hooks.c $<TARGET_OBJECTS:traced_kernels>
    LIBRARIES test_support)
  set_tests_properties(counts_traced PROPERTIES LABELS long)
endif()

# These two share their models, which are large.
set(models ${CMAKE_CURRENT_BINARY_DIR}/models)
set(python ${PROJECT_SOURCE_DIR}/tests/bench/with-python ${PROJECT_BINARY_DIR}/tests/bench/venv -B)
set(flags --netbuild $<TARGET_FILE:netbuild_command> --models ${models})
netbuild_add_run(counts_committed ${python} ${PROJECT_SOURCE_DIR}/bench/counts.py ${flags})
netbuild_add_run(counts_rules ${python} ${PROJECT_SOURCE_DIR}/bench/rules.py ${flags})
add_test(NAME counts_models_removed COMMAND ${CMAKE_COMMAND} -E rm -rf ${models})
set_tests_properties(counts_committed counts_rules PROPERTIES LABELS long RESOURCE_LOCK bench_venv
  FIXTURES_REQUIRED counted_models)
set_tests_properties(counts_models_removed PROPERTIES LABELS long FIXTURES_CLEANUP counted_models)

netbuild_add_run(counts_comparison python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_comparison.py)
netbuild_add_run(counts_rules_alone python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_rules.py)
set_property(TEST counts_comparison counts_rules_alone APPEND PROPERTY ENVIRONMENT
  PYTHONPATH=${PROJECT_SOURCE_DIR}/bench)
