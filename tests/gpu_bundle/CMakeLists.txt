# The programs that scripts/gpu-bundle packs. They are built only when it asks for them.

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()
add_executable(conv_relu_on_stream EXCLUDE_FROM_ALL ../install/conv_relu.c)
target_compile_definitions(conv_relu_on_stream PRIVATE ON_STREAM)
target_link_libraries(conv_relu_on_stream PRIVATE netbuild_static CUDA::cudart_static m)

add_custom_target(gpu_bundle
  COMMAND ${CMAKE_COMMAND} -E rm -rf bin
  COMMAND ${CMAKE_COMMAND} -E make_directory bin
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:netbuild_command> $<TARGET_FILE:test_conformance>
          $<TARGET_FILE:conv_relu_on_stream> bin)
add_dependencies(gpu_bundle netbuild_command test_conformance conv_relu_on_stream)
