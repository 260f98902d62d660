netbuild_add_test(engine_files EMULATED SOURCES test_files.c LIBRARIES test_support)
foreach(name later_formats refit self_test weights)
  netbuild_add_test(engine_${name} EMULATED SOURCES test_${name}.c LIBRARIES test_support)
endforeach()
netbuild_add_test(engine_metadata SOURCES test_metadata.c LIBRARIES test_support limits_support)
netbuild_add_test(engine_lending SOURCES test_lending.c LIBRARIES test_support)
if(NETBUILD_HAS_CUDA)
  netbuild_add_test(engine_portability EMULATED SOURCES test_portability.c LIBRARIES test_support)
endif()

netbuild_add_test(engine_saving SOURCES test_saving.c LIBRARIES test_support)
target_link_options(test_engine_saving PRIVATE LINKER:--wrap=write,--wrap=openat,--wrap=linkat)

netbuild_add_test(engine_owning SOURCES test_owning.c LIBRARIES limits_support)
target_link_options(test_engine_owning PRIVATE LINKER:--wrap=pread,--wrap=sendfile)

netbuild_add_test(engine_damage SOURCES test_damage.c LIBRARIES test_support)
netbuild_add_test(engine_damage_sanitized EMULATED SOURCES test_damage.c LIBRARIES test_support)

netbuild_add_test(out_of_memory EMULATED SOURCES test_out_of_memory.c failing.c
  LIBRARIES limits_support)
netbuild_add_run(out_of_memory_all test_out_of_memory all)
set_tests_properties(engine_damage_sanitized out_of_memory_all PROPERTIES LABELS long TIMEOUT 1800)
target_compile_definitions(test_out_of_memory PRIVATE
  ONNX_CASES="${PROJECT_SOURCE_DIR}/tests/onnx_import")
foreach(name nb_allocate nb_allocate_aligned nb_copy_string nb_reserve nb_bump_allocate
             nb_bump_copy_string cudaMalloc cudaStreamCreateWithFlags cudaEventCreateWithFlags
             cudaGraphInstantiate)
  target_link_options(test_out_of_memory PRIVATE LINKER:--wrap=${name})
endforeach()

# The fixtures: engines that every later release has to run.
set(fixtures ${CMAKE_CURRENT_SOURCE_DIR}/fixtures)
netbuild_add_test(engine_fixtures SOURCES test_fixtures.c fixture_plugin.c ARGUMENTS cpu ${fixtures})
netbuild_add_test(engine_fixture_coverage SOURCES test_fixture_coverage.c ARGUMENTS ${fixtures})
netbuild_add_run(engine_fixtures_gpu test_engine_fixtures cuda ${fixtures})
if(NETBUILD_HAS_CUDA)
  netbuild_add_test(engine_fixtures_emulated EMULATED SOURCES test_fixtures.c fixture_plugin.c
    ARGUMENTS cuda ${fixtures} tuned plugin)
  netbuild_add_run(engine_fixtures_all_emulated test_engine_fixtures_emulated cuda ${fixtures})
  set_tests_properties(engine_fixtures_all_emulated PROPERTIES LABELS long)

  add_executable(fixture_writer EXCLUDE_FROM_ALL write_fixtures.c fixture_models.c fixture_decoder.c
    fixture_plugin.c)
  target_compile_options(fixture_writer PRIVATE -O0)
  target_link_libraries(fixture_writer PRIVATE test_support netbuild_emulated)
  add_custom_target(write_fixtures COMMAND fixture_writer ${fixtures})
endif()
