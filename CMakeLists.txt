cmake_minimum_required(VERSION 3.22)

file(STRINGS include/netbuild/base.h version REGEX "^#define NB_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(netbuild VERSION ${version} LANGUAGES C
        DESCRIPTION "Builds and runs neural-network inference engines on CUDA and the CPU")

option(NETBUILD_CUDA "Build the CUDA target, if the toolkit and cuDNN's headers are found" ON)
option(NETBUILD_ONEDNN "Use oneDNN on the CPU, if it is found" ON)
option(NETBUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NETBUILD_INSTALL "Install the libraries, the headers and the command" ${PROJECT_IS_TOP_LEVEL})
option(NETBUILD_WERROR "Treat compiler warnings as errors" OFF)

# These settings end with this folder, so a project that includes netbuild keeps its own.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wpedantic $<$<BOOL:${NETBUILD_WERROR}>:-Werror>)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
elseif(NOT CMAKE_C_FLAGS MATCHES "(^| )-O")
  # The CPU target's loops rely on the vectorizer.
  add_compile_options($<$<CONFIG:>:-O3>)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Generate.cmake)
include(cmake/Library.cmake)
add_subdirectory(src/cli)
add_subdirectory(src/triton)

if(NETBUILD_INSTALL)
  include(cmake/Install.cmake)
  add_subdirectory(python)
elseif(NOT PROJECT_IS_TOP_LEVEL)
  # Only what the including project uses is built.
  set_target_properties(netbuild_objects netbuild netbuild_static netbuild_command triton_netbuild
    PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
if(NETBUILD_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Packages.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL OR NETBUILD_TESTS)
  add_subdirectory(bench)
  add_subdirectory(cookbook)
endif()
if(NETBUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
