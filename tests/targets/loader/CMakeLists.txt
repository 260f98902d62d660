# The search for CUDA's libraries, as part of a program and of a shared library.

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()
add_library(loader_library MODULE ${NETBUILD_SOURCE}/targets/cuda/runtime/loader.c)
set_target_properties(loader_library PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_executable(loader_probe probe.c)
foreach(target loader_library loader_probe)
  target_link_libraries(${target} PRIVATE netbuild_unsealed netbuild_internal)
endforeach()
add_dependencies(loader_probe loader_library)
netbuild_add_run(cuda_loader python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_loader.py
  ${CMAKE_C_COMPILER} $<TARGET_FILE:loader_probe> $<TARGET_FILE:loader_library>)
