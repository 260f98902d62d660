# The netbuild command. It is linked statically, so it runs from wherever it is copied.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(netbuild_command ${sources})
set_target_properties(netbuild_command PROPERTIES
  OUTPUT_NAME netbuild RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(netbuild_command PRIVATE ${NETBUILD_SOURCE})
target_compile_definitions(netbuild_command PRIVATE _GNU_SOURCE)
target_link_libraries(netbuild_command PRIVATE netbuild_static PkgConfig::CJSON m)
if(NETBUILD_HAS_CUDA)
  target_compile_definitions(netbuild_command PRIVATE CLI_WITH_CUDA)
  target_link_libraries(netbuild_command PRIVATE CUDA::cudart_static)
endif()
add_executable(netbuild::command ALIAS netbuild_command)
