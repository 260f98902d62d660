# Each recipe is one program, which checks its own result.

# What recipes may use beside netbuild and the CUDA runtime.
add_library(recipe_needs INTERFACE)
target_compile_definitions(recipe_needs INTERFACE _POSIX_C_SOURCE=200809L)
target_link_libraries(recipe_needs INTERFACE PkgConfig::CJSON Threads::Threads m)

set(recipes calibrate_int8 define_network detect_objects extend_model generate_tokens
  imagenet_benchmark import_onnx matmul_chain mlp_fp16 plugin refit serve_engine)
if(NETBUILD_HAS_CUDA)
  list(APPEND recipes cuda_graph stream_overlap)
else()
  target_compile_definitions(recipe_needs INTERFACE WITHOUT_CUDA)
endif()
pkg_check_modules(STB QUIET IMPORTED_TARGET stb)
if(STB_FOUND)
  list(APPEND recipes classify_photo)
else()
  message(STATUS "netbuild: there is no stb_image, so the recipe classify_photo is left out")
endif()

foreach(recipe ${recipes})
  add_executable(${recipe} ${recipe}.c)
  target_link_libraries(${recipe} PRIVATE
    netbuild recipe_needs $<$<BOOL:${NETBUILD_HAS_CUDA}>:CUDA::cudart_static>)
endforeach()
if(STB_FOUND)
  target_link_libraries(classify_photo PRIVATE PkgConfig::STB)
endif()
