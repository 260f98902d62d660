# What can be proved of the CUDA target with no GPU, beyond the conformance suite.

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()

netbuild_add_test(cuda_runtime EMULATED SOURCES test_runtime.c LIBRARIES test_support)
foreach(name chains choices candidates driver packing tilings vendor_epilogues shapes_of_runs
  chain_choice)
  netbuild_add_test(cuda_${name} EMULATED SOURCES test_${name}.c LIBRARIES test_support)
endforeach()
target_link_options(test_cuda_candidates PRIVATE
  LINKER:--wrap=cudaStreamSynchronize,--wrap=cudaMalloc)

netbuild_add_run(cuda_keys_locale localedef -i de_DE -f ISO-8859-1 ./de_DE)
netbuild_add_test(cuda_keys EMULATED SOURCES test_keys.c LIBRARIES test_support
  ARGUMENTS ${CMAKE_CURRENT_SOURCE_DIR}/format_1 ${CMAKE_CURRENT_BINARY_DIR})
set_tests_properties(cuda_keys_locale PROPERTIES FIXTURES_SETUP comma_locale)
set_tests_properties(cuda_keys PROPERTIES FIXTURES_REQUIRED comma_locale)

netbuild_add_test(cuda_first_format EMULATED SOURCES test_first_format.c LIBRARIES test_support
  ARGUMENTS ${CMAKE_CURRENT_SOURCE_DIR}/format_1)

netbuild_add_test(cuda_offline SOURCES test_offline.c LIBRARIES test_support
  ARGUMENTS ${CMAKE_CURRENT_SOURCE_DIR}/h100.json ${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so)

netbuild_add_test(cuda_nvrtc SOURCES test_nvrtc.c LIBRARIES test_support
  ARGUMENTS ${NETBUILD_KERNEL_TEXTS})
set_tests_properties(cuda_nvrtc PROPERTIES FIXTURES_REQUIRED kernel_texts PROCESSORS 2)

netbuild_add_run(cuda_nvrtc_all test_cuda_nvrtc ${NETBUILD_KERNEL_TEXTS} all)
set_tests_properties(cuda_nvrtc_all PROPERTIES
  FIXTURES_REQUIRED kernel_texts PROCESSORS 2 LABELS long TIMEOUT 1800)
