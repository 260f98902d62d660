# Finds what the library needs, and sets NETBUILD_HAS_CUDA and NETBUILD_HAS_ONEDNN.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)

set(NETBUILD_HAS_CUDA OFF)
if(NETBUILD_CUDA)
  if(NOT CUDAToolkit_ROOT AND NOT DEFINED ENV{CUDAToolkit_ROOT} AND EXISTS ${PROJECT_SOURCE_DIR}/.tools/cuda)
    set(CUDAToolkit_ROOT ${PROJECT_SOURCE_DIR}/.tools/cuda) # where scripts/setup puts it
  endif()
  find_package(CUDAToolkit 12.8 QUIET)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{CUDNN_HOME}/include)
  if(CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR)
    set(NETBUILD_HAS_CUDA ON)
  endif()
endif()

set(NETBUILD_HAS_ONEDNN OFF)
if(NETBUILD_ONEDNN)
  find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  find_library(ONEDNN_LIBRARY dnnl)
  if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
    set(NETBUILD_HAS_ONEDNN ON)
  endif()
endif()

message(STATUS "netbuild: CUDA ${NETBUILD_HAS_CUDA}, oneDNN ${NETBUILD_HAS_ONEDNN}")
