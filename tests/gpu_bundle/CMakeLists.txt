# The programs that scripts/gpu-bundle packs. They are built only when it asks for them.

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()
add_executable(conv_relu_on_stream EXCLUDE_FROM_ALL ../install/conv_relu.c)
target_compile_definitions(conv_relu_on_stream PRIVATE ON_STREAM)
target_link_libraries(conv_relu_on_stream PRIVATE netbuild_static CUDA::cudart_static m)

get_directory_property(recipes DIRECTORY ${PROJECT_SOURCE_DIR}/cookbook DEFINITION recipes)
list(REMOVE_ITEM recipes classify_photo detect_objects) # they need a trained model
list(TRANSFORM recipes REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE recipe_files)

set(programs netbuild_command test_conformance conv_relu_on_stream test_engine_fixtures test_load
  copy_rate first_calls run_on_stream netbuild_default_carveout)
list(TRANSFORM programs REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE program_files)

add_custom_target(gpu_bundle
  COMMAND ${CMAKE_COMMAND} -E rm -rf bin cookbook
  COMMAND ${CMAKE_COMMAND} -E make_directory bin cookbook
  COMMAND ${CMAKE_COMMAND} -E copy ${program_files} bin
  COMMAND ${CMAKE_COMMAND} -E copy ${recipe_files} cookbook)
add_dependencies(gpu_bundle ${programs} ${recipes})
