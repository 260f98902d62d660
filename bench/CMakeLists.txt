# run.py looks for this program beside the command.

if(NETBUILD_HAS_CUDA)
  add_executable(first_calls first_calls.c)
  target_compile_definitions(first_calls PRIVATE _POSIX_C_SOURCE=200809L)
  target_link_libraries(first_calls PRIVATE netbuild_static CUDA::cudart_static)
  set_target_properties(first_calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
