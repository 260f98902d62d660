# Each recipe as a user runs it, and again on the emulated GPU.

function(add_recipe_test recipe)
  if(NOT TARGET ${recipe})
    return()
  endif()
  add_test(NAME cookbook_${recipe} COMMAND ${recipe} ${ARGN})
  set_tests_properties(cookbook_${recipe} PROPERTIES SKIP_REGULAR_EXPRESSION "needs a GPU")
  if(NETBUILD_HAS_CUDA)
    add_executable(${recipe}_emulated ${PROJECT_SOURCE_DIR}/cookbook/${recipe}.c)
    target_link_libraries(${recipe}_emulated PRIVATE netbuild_emulated)
    set_target_properties(${recipe}_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    add_test(NAME cookbook_${recipe}_emulated COMMAND ${recipe}_emulated ${ARGN})
    set_tests_properties(cookbook_${recipe}_emulated PROPERTIES
      FAIL_REGULAR_EXPRESSION "needs a GPU;on the CPU")
  endif()
endfunction()

add_recipe_test(define_network)
add_recipe_test(mlp_fp16 8 32 3)
add_recipe_test(import_onnx ${PROJECT_SOURCE_DIR}/cookbook/digits/model.onnx)
add_recipe_test(plugin)
# Emulating this one would only tune import_onnx's model a second time.
add_test(NAME cookbook_extend_model COMMAND extend_model model.onnx sample.npy
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/cookbook/digits)
