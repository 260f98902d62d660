# The installed package, as a user's build sees it. check.sh has a function for each test.

if(NOT NETBUILD_INSTALL OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(prefix "${CMAKE_CURRENT_BINARY_DIR}/prefix")
set(checks shared static headers symbols command find_package)
set(environment CC=${CMAKE_C_COMPILER} CMAKE=${CMAKE_COMMAND} CPACK=${CMAKE_CPACK_COMMAND}
  BUILD=${PROJECT_BINARY_DIR} PREFIX=${prefix} LIBDIR=${CMAKE_INSTALL_LIBDIR} OMP_WAIT_POLICY=passive)
# conda's oneDNN brings a newer C++ library than the system's, which a C++ program then has to use.
get_filename_component(folder "${ONEDNN_LIBRARY}" DIRECTORY)
if(NETBUILD_HAS_ONEDNN AND EXISTS ${folder}/libstdc++.so)
  list(APPEND environment "LDFLAGS=-L${folder} -Wl,-rpath,${folder}")
endif()
if(NETBUILD_HAS_CUDA)
  list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
  list(APPEND checks on_stream)
  list(APPEND environment CUDA_INCLUDE=${cuda_include} CUDA_LIB=${CUDAToolkit_LIBRARY_DIR})

  add_executable(conv_relu_emulated conv_relu.c)
  target_compile_definitions(conv_relu_emulated PRIVATE ON_STREAM)
  target_link_libraries(conv_relu_emulated PRIVATE netbuild_emulated)
  add_test(NAME conv_relu_emulated COMMAND conv_relu_emulated)

  netbuild_add_test(cuda_off_the_path SOURCES test_off_the_path.c)
endif()

foreach(check package ${checks} tarball deb fetch_content)
  add_test(NAME install_${check} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${check})
  set_tests_properties(install_${check} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
endforeach()
list(TRANSFORM checks PREPEND install_)
set_tests_properties(install_package PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(${checks} PROPERTIES FIXTURES_REQUIRED installed)
set_tests_properties(install_tarball install_deb install_fetch_content PROPERTIES LABELS long)
# No other test may find the package while it is installed.
set_tests_properties(install_deb PROPERTIES RUN_SERIAL ON)
set_tests_properties(install_fetch_content PROPERTIES PROCESSORS 2)
