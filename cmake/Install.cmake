# What `cmake --install` puts in place. The installed files find each other by relative paths, so
# the whole can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# All that is installed, for building without the tests.
add_custom_target(netbuild_products)
add_dependencies(netbuild_products netbuild netbuild_static netbuild_command triton_netbuild)

set_target_properties(netbuild_command PROPERTIES EXPORT_NAME command)
if(NETBUILD_HAS_ONEDNN)
  cmake_path(GET ONEDNN_LIBRARY PARENT_PATH folder)
  if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set_property(TARGET netbuild netbuild_command triton_netbuild APPEND PROPERTY INSTALL_RPATH ${folder})
  endif()
endif()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/netbuild)
install(TARGETS netbuild netbuild_command EXPORT netbuild-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS netbuild_static EXPORT netbuild-static-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS triton_netbuild DESTINATION lib/triton/netbuild)
install(EXPORT netbuild-targets NAMESPACE netbuild:: DESTINATION ${config_folder})
install(EXPORT netbuild-static-targets NAMESPACE netbuild:: DESTINATION ${config_folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
# The manual links to the cookbook, so the two lie as they do in the sources.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/cookbook TYPE DOC
  PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)

# What the static library needs beside the C library: each one's name, and its folder here.
set(files ${PROTOBUF_C_LINK_LIBRARIES} ${CJSON_LINK_LIBRARIES} ${UTF8PROC_LINK_LIBRARIES}
  ${OpenMP_C_LIBRARIES})
if(NETBUILD_HAS_ONEDNN)
  list(APPEND files ${ONEDNN_LIBRARY})
endif()
if(NETBUILD_HAS_CUDA)
  list(APPEND files ${CUDA_cudart_static_LIBRARY})
endif()
list(FILTER files EXCLUDE REGEX "/libpthread\\.")
set(private_names "")
set(private_folders "")
set(private_flags "")
foreach(file ${files})
  cmake_path(GET file PARENT_PATH folder)
  string(REGEX REPLACE ".*/lib([^/.]+)\\.[^/]*$" "\\1" name "${file}")
  list(APPEND private_names ${name})
  list(APPEND private_folders ${folder})
  if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    string(REPLACE " " "\\ " folder "${folder}")
    string(APPEND private_flags "-L${folder} ")
    if(NOT file MATCHES "\\.a$")
      string(APPEND private_flags "-Wl,-rpath,${folder} ")
    endif()
  endif()
  string(APPEND private_flags "-l${name} ")
endforeach()

configure_file(${CMAKE_CURRENT_LIST_DIR}/netbuild-config.cmake.in package/netbuild-config.cmake @ONLY)
write_basic_package_version_file(package/netbuild-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${config_folder})

file(RELATIVE_PATH prefix_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH docdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_DOCDIR})
string(REGEX REPLACE "/$" "" prefix_from_pc ${prefix_from_pc})
configure_file(${CMAKE_CURRENT_LIST_DIR}/netbuild.pc.in netbuild.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/netbuild.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
