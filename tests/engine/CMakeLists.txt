netbuild_add_test(engine_files EMULATED SOURCES test_files.c LIBRARIES test_support)

netbuild_add_test(out_of_memory EMULATED SOURCES test_out_of_memory.c LIBRARIES test_support)
target_compile_definitions(test_out_of_memory PRIVATE
  ONNX_CASES="${PROJECT_SOURCE_DIR}/tests/onnx_import")
target_link_options(test_out_of_memory PRIVATE
  LINKER:--wrap=nb_allocate,--wrap=nb_allocate_aligned,--wrap=nb_reserve,--wrap=nb_heap_allocate)
