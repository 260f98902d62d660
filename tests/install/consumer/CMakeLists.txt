# A user's project: a C and a C++ program, from an installed netbuild or from NETBUILD_URL.

cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

# Sets `result` to the settings that netbuild has to leave alone.
function(get_settings result)
  get_directory_property(options COMPILE_OPTIONS)
  set(${result} "${options},${CMAKE_BUILD_TYPE},${CMAKE_C_STANDARD},${CMAKE_CXX_FLAGS},\
${CMAKE_POSITION_INDEPENDENT_CODE},${CMAKE_EXPORT_COMPILE_COMMANDS},${BUILD_SHARED_LIBS}" PARENT_SCOPE)
endfunction()

get_settings(before)
if(NETBUILD_URL)
  include(FetchContent)
  FetchContent_Declare(netbuild GIT_REPOSITORY ${NETBUILD_URL} GIT_TAG main)
  FetchContent_MakeAvailable(netbuild)
else()
  find_package(netbuild ${WANTED_VERSION} REQUIRED COMPONENTS ${WANTED_COMPONENTS})
  find_package(netbuild REQUIRED) # as a second part of a large project would
endif()
get_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "netbuild changed the settings from ${before} to ${after}")
endif()

enable_language(C)
foreach(library netbuild netbuild_static)
  add_executable(c_${library} conv_relu.c)
  add_executable(cpp_${library} scale.cpp)
  target_link_libraries(c_${library} PRIVATE netbuild::${library} m)
  target_link_libraries(cpp_${library} PRIVATE netbuild::${library})
endforeach()

add_custom_target(engine COMMAND netbuild::command build model.onnx --shapes image:1x1x8x8
  -o ${PROJECT_BINARY_DIR}/digits.engine WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
