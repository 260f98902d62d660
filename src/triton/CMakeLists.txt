# The back end for Triton Inference Server. It holds the whole library, so it can be copied alone.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(triton_netbuild MODULE ${sources})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(triton_netbuild PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/triton/netbuild LINK_DEPENDS ${exports})
target_include_directories(triton_netbuild PRIVATE ${NETBUILD_SOURCE})
target_compile_definitions(triton_netbuild PRIVATE _GNU_SOURCE)
# It is never unloaded, since OpenMP's threads may outlive the last model.
target_link_options(triton_netbuild PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
target_link_libraries(triton_netbuild PRIVATE netbuild_static PkgConfig::CJSON Threads::Threads m)
if(NETBUILD_HAS_CUDA)
  target_compile_definitions(triton_netbuild PRIVATE TRITON_WITH_CUDA)
  target_link_libraries(triton_netbuild PRIVATE CUDA::cudart_static)
endif()
