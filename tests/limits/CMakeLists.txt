add_library(limits_support STATIC child.c onnx_writer.c)
target_include_directories(limits_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(limits_support PRIVATE -O1)
target_link_libraries(limits_support PUBLIC netbuild_internal PkgConfig::CMOCKA)

netbuild_add_test(large_graphs SOURCES test_large_graphs.c large_graphs.c LIBRARIES limits_support
  ARGUMENTS stack)
netbuild_add_run(large_graphs_deep test_large_graphs stack cheap_unary,polynomial,moves 20000)
netbuild_add_run(large_graphs_scaling test_large_graphs scaling
  elementwise,moves,constant_chain,wide_concat,ports,skips,parts,nested_parts)
set_tests_properties(large_graphs_deep large_graphs_scaling PROPERTIES LABELS long TIMEOUT 1800)
set_tests_properties(large_graphs_scaling PROPERTIES RUN_SERIAL ON)

netbuild_add_test(ceilings SOURCES test_ceilings.c LIBRARIES limits_support)
# Each thread would take a share of the capped address space.
set_property(TEST ceilings APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=1)

netbuild_add_test(large_weights SOURCES test_large_weights.c LIBRARIES limits_support)
set_tests_properties(large_weights PROPERTIES LABELS long RUN_SERIAL ON)

netbuild_add_test(peak_memory SOURCES test_peak_memory.c LIBRARIES limits_support)
set_tests_properties(peak_memory PROPERTIES LABELS long)
