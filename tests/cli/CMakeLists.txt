# The command's tests drive a copy of it that has the sanitizers, and the emulator for a GPU.

get_target_property(sources netbuild_command SOURCES)
get_target_property(definitions netbuild_command COMPILE_DEFINITIONS)
add_executable(netbuild_command_emulated ${sources})
set_target_properties(netbuild_command_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(netbuild_command_emulated PRIVATE ${definitions})
target_compile_options(netbuild_command_emulated PRIVATE -O0)
target_link_libraries(netbuild_command_emulated PRIVATE netbuild_emulated)

foreach(name names debugging accuracy engines usage trtexec running reporting plugins mixups indices inspecting
             advice states ranges)
  netbuild_add_test(cli_${name} SOURCES test_${name}.c command.c
    ARGUMENTS $<TARGET_FILE:netbuild_command_emulated> ${PROJECT_SOURCE_DIR})
  add_dependencies(test_cli_${name} netbuild_command_emulated)
endforeach()
target_link_libraries(test_cli_names PRIVATE limits_support)
target_link_libraries(test_cli_mixups PRIVATE limits_support)
target_link_libraries(test_cli_indices PRIVATE limits_support)
target_link_libraries(test_cli_advice PRIVATE limits_support)
target_link_libraries(test_cli_ranges PRIVATE limits_support)
target_link_libraries(test_cli_states PRIVATE limits_support)

set(output ${NETBUILD_SOURCE}/cli/output)
netbuild_add_test(cli_description SOURCES test_description.c
  ${output}/description.c ${output}/report.c ${output}/text.c)

add_library(affine_plugins MODULE plugins.c)
target_include_directories(affine_plugins PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(test_cli_plugins PRIVATE PLUGIN_LIBRARY="$<TARGET_FILE:affine_plugins>")
add_dependencies(test_cli_plugins affine_plugins)
