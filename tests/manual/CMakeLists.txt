# The manual's links, and its code against the package that install_package puts in place.

netbuild_add_run(manual_links python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_links.py)
if(NOT NETBUILD_INSTALL OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(environment CC=${CMAKE_C_COMPILER} PREFIX=${PROJECT_BINARY_DIR}/tests/install/prefix
  LIBDIR=${CMAKE_INSTALL_LIBDIR} DOCDIR=${CMAKE_INSTALL_DOCDIR}
  INTERNAL_INCLUDES=${NETBUILD_SOURCE}:${NETBUILD_GENERATED})
if(NETBUILD_HAS_CUDA)
  list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
  list(APPEND environment CUDA_INCLUDE=${cuda_include})
endif()
netbuild_add_run(manual_code python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_code.py --verbose)
set_property(TEST manual_code APPEND PROPERTY ENVIRONMENT ${environment})
set_tests_properties(manual_code PROPERTIES FIXTURES_REQUIRED installed)
