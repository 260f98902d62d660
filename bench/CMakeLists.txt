# The benchmark's scripts look for these programs beside the command.

if(NOT NETBUILD_HAS_CUDA)
  return()
endif()
foreach(program copy_rate first_calls run_on_stream)
  add_executable(${program} ${program}.c)
  target_compile_definitions(${program} PRIVATE _POSIX_C_SOURCE=200809L)
  target_link_libraries(${program} PRIVATE netbuild_static CUDA::cudart_static)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

add_library(default_carveout OBJECT EXCLUDE_FROM_ALL default_carveout.c)
target_include_directories(default_carveout SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_options(default_carveout INTERFACE LINKER:--wrap=cudaKernelSetAttributeForDevice)

add_executable(netbuild_default_carveout EXCLUDE_FROM_ALL $<TARGET_OBJECTS:netbuild_command>)
target_link_libraries(netbuild_default_carveout PRIVATE
  default_carveout netbuild_static PkgConfig::CJSON CUDA::cudart_static m)
set_target_properties(netbuild_default_carveout PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(netbuild_default_carveout netbuild_command)
