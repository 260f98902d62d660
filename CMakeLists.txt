cmake_minimum_required(VERSION 3.22)
project(netbuild VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Builds and runs neural-network inference engines on CUDA and the CPU")

option(NETBUILD_CUDA "Build the CUDA target, if the toolkit and cuDNN's headers are found" ON)
option(NETBUILD_ONEDNN "Use oneDNN on the CPU, if it is found" ON)
option(NETBUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NETBUILD_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wpedantic $<$<BOOL:${NETBUILD_WERROR}>:-Werror>)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Generate.cmake)
include(cmake/Library.cmake)

# Each of these folders that is present adds its own programs.
foreach(folder src/cli cookbook)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
if(NETBUILD_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
