# The Triton back end: on the emulator with a double of the server, and in the real server, which
# `scripts/setup --ci` installs.

if(NETBUILD_HAS_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS ${NETBUILD_SOURCE}/triton/*.c)
  add_library(triton_emulated OBJECT ${sources})
  target_compile_definitions(triton_emulated PRIVATE TRITON_WITH_CUDA)
  target_compile_options(triton_emulated PRIVATE -O0)
  target_link_libraries(triton_emulated PRIVATE netbuild_emulated)
  set_target_properties(triton_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  netbuild_add_test(triton_emulated EMULATED SOURCES test_emulated.c double.c engines.c
    LIBRARIES triton_emulated)
  target_link_options(test_triton_emulated PRIVATE
    LINKER:--wrap=cudaMemcpyAsync,--wrap=nb_context_set_profile)
endif()

add_executable(triton_write_engines write_engines.c engines.c)
target_include_directories(triton_write_engines PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(triton_write_engines PRIVATE netbuild)

set(environment PYTHONPATH=${PROJECT_SOURCE_DIR}/.tools/triton:${PROJECT_SOURCE_DIR}/tests/manual
  BACKEND=$<TARGET_FILE:triton_netbuild> WRITE_ENGINES=$<TARGET_FILE:triton_write_engines>
  COMMAND=$<TARGET_FILE:netbuild_command> PLUGINS=$<TARGET_FILE:affine_plugins>
  PREFIX=${PROJECT_BINARY_DIR}/tests/install/prefix LIBDIR=${CMAKE_INSTALL_LIBDIR})
set(names serving load)
if(NETBUILD_INSTALL AND PROJECT_IS_TOP_LEVEL)
  list(APPEND names page)
endif()
foreach(name ${names})
  netbuild_add_run(triton_${name} python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py --verbose)
  set_property(TEST triton_${name} APPEND PROPERTY ENVIRONMENT ${environment})
  set_tests_properties(triton_${name} PROPERTIES LABELS long)
endforeach()
if(page IN_LIST names)
  set_tests_properties(triton_page PROPERTIES FIXTURES_REQUIRED installed)
endif()
