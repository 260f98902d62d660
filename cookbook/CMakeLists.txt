# Each recipe is one program, which checks its own result.

set(recipes define_network extend_model mlp_fp16)
if(NETBUILD_HAS_CUDA)
  list(APPEND recipes import_onnx plugin)
endif()

foreach(recipe ${recipes})
  add_executable(${recipe} ${recipe}.c)
  target_link_libraries(${recipe} PRIVATE netbuild m)
endforeach()
if(NETBUILD_HAS_CUDA)
  target_link_libraries(import_onnx PRIVATE CUDA::cudart_static)
  target_link_libraries(plugin PRIVATE CUDA::cudart_static)
endif()
