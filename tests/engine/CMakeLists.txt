netbuild_add_test(engine_files EMULATED SOURCES test_files.c LIBRARIES test_support)

netbuild_add_test(engine_damage SOURCES test_damage.c LIBRARIES test_support)
netbuild_add_test(engine_damage_sanitized EMULATED SOURCES test_damage.c LIBRARIES test_support)

netbuild_add_test(out_of_memory EMULATED SOURCES test_out_of_memory.c failing.c
  LIBRARIES limits_support)
netbuild_add_run(out_of_memory_all test_out_of_memory all)
set_tests_properties(engine_damage_sanitized out_of_memory_all PROPERTIES LABELS long TIMEOUT 1800)
target_compile_definitions(test_out_of_memory PRIVATE
  ONNX_CASES="${PROJECT_SOURCE_DIR}/tests/onnx_import")
foreach(name nb_allocate nb_allocate_aligned nb_copy_string nb_reserve nb_heap_allocate
             nb_heap_copy_string cudaMalloc cudaStreamCreateWithFlags cudaEventCreateWithFlags
             cudaGraphInstantiate)
  target_link_options(test_out_of_memory PRIVATE LINKER:--wrap=${name})
endforeach()
