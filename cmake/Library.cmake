# libnetbuild, shared and static.

set(NETBUILD_SOURCE ${PROJECT_SOURCE_DIR}/src)

# NETBUILD_SOURCES is all of the library but the CUDA target, which is NETBUILD_CUDA_SOURCES.
file(GLOB_RECURSE NETBUILD_SOURCES CONFIGURE_DEPENDS RELATIVE ${NETBUILD_SOURCE} ${NETBUILD_SOURCE}/*.c)
list(FILTER NETBUILD_SOURCES EXCLUDE REGEX "^(cli|triton|targets/cuda)/")
if(NOT NETBUILD_HAS_ONEDNN)
  list(FILTER NETBUILD_SOURCES EXCLUDE REGEX "^targets/cpu/onednn/")
endif()
list(TRANSFORM NETBUILD_SOURCES PREPEND ${NETBUILD_SOURCE}/)
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS ${NETBUILD_SOURCE}/*.proto)
foreach(schema ${schemas})
  netbuild_compile_schema(NETBUILD_MADE_SOURCES ${schema})
endforeach()
list(APPEND NETBUILD_SOURCES ${NETBUILD_MADE_SOURCES})

file(GLOB_RECURSE NETBUILD_CUDA_SOURCES CONFIGURE_DEPENDS ${NETBUILD_SOURCE}/targets/cuda/*.c)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${NETBUILD_SOURCE}/targets/cuda/*.cu ${NETBUILD_SOURCE}/targets/cuda/*.cuh)
foreach(kernel ${kernels})
  netbuild_embed_text(NETBUILD_CUDA_SOURCES ${kernel})
  list(GET NETBUILD_CUDA_SOURCES -1 text)
  list(APPEND NETBUILD_MADE_SOURCES ${text})
endforeach()

# Any other target that compiles these sources depends on this one.
add_custom_target(netbuild_generated DEPENDS ${NETBUILD_MADE_SOURCES})

# How to compile against the library's insides, and what they link with, the CUDA runtime aside.
add_library(netbuild_internal INTERFACE)
target_include_directories(netbuild_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${NETBUILD_SOURCE})
target_include_directories(netbuild_internal SYSTEM INTERFACE ${NETBUILD_GENERATED} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(netbuild_internal INTERFACE _GNU_SOURCE)
target_link_libraries(netbuild_internal INTERFACE
  PkgConfig::PROTOBUF_C PkgConfig::CJSON PkgConfig::UTF8PROC
  OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)
if(NETBUILD_HAS_ONEDNN)
  target_compile_definitions(netbuild_internal INTERFACE NB_WITH_ONEDNN)
  target_include_directories(netbuild_internal SYSTEM INTERFACE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(netbuild_internal INTERFACE ${ONEDNN_LIBRARY})
endif()
if(NETBUILD_HAS_CUDA)
  target_compile_definitions(netbuild_internal INTERFACE NB_WITH_CUDA NB_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  target_include_directories(netbuild_internal SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
endif()

add_library(netbuild_objects OBJECT ${NETBUILD_SOURCES} $<$<BOOL:${NETBUILD_HAS_CUDA}>:${NETBUILD_CUDA_SOURCES}>)
add_dependencies(netbuild_objects netbuild_generated)
set_target_properties(netbuild_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_compile_options(netbuild_objects PRIVATE -Wmissing-prototypes -fno-math-errno -fno-trapping-math)
# Where every processor has FMA, clang would fuse arithmetic whose roundings decide a size.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(netbuild_objects PRIVATE -ffp-contract=off)
endif()
target_link_libraries(netbuild_objects PRIVATE netbuild_internal)
# Sealing, below, needs machine code.
set_target_properties(netbuild_objects PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
if(CMAKE_C_FLAGS MATCHES -flto)
  target_compile_options(netbuild_objects PRIVATE -fno-lto)
endif()

# The soname's number is not the version's: it changes only if the ABI breaks, and that is frozen.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
add_library(netbuild SHARED $<TARGET_OBJECTS:netbuild_objects>)
set_target_properties(netbuild PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
target_link_options(netbuild PRIVATE -Wl,--version-script=${exports})
# clang leaves a sanitizer's runtime to the program.
if(NOT CMAKE_C_FLAGS MATCHES -fsanitize)
  target_link_options(netbuild PRIVATE LINKER:--no-undefined)
endif()

# An archive cannot hide the names that its members share. So the static library is sealed: it has
# one member, in which only the public API is global.
set(sealed ${PROJECT_BINARY_DIR}/netbuild$<CONFIG>.o)
add_custom_command(OUTPUT ${sealed} DEPENDS netbuild_objects $<TARGET_OBJECTS:netbuild_objects>
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -Wl,-d,--force-group-allocation -o ${sealed}
          $<TARGET_OBJECTS:netbuild_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=nb_* ${sealed}
  COMMENT "Sealing the static library" COMMAND_EXPAND_LISTS VERBATIM)
add_library(netbuild_static STATIC ${sealed})
set_target_properties(netbuild_static PROPERTIES OUTPUT_NAME netbuild LINKER_LANGUAGE C)

# For tests that call the library's insides.
add_library(netbuild_unsealed STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:netbuild_objects>)

foreach(library netbuild netbuild_static netbuild_unsealed)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:netbuild_internal>
    $<BUILD_INTERFACE:$<$<BOOL:${NETBUILD_HAS_CUDA}>:CUDA::cudart_static>>)
endforeach()
add_library(netbuild::netbuild ALIAS netbuild)
add_library(netbuild::netbuild_static ALIAS netbuild_static)
