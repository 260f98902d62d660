# Sources that are made while building.

set(NETBUILD_GENERATED ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${NETBUILD_GENERATED})

# Appends to the list `sources` the C code for a protobuf schema, which may import onnx_tensor.proto.
function(netbuild_compile_schema sources schema)
  cmake_path(GET schema STEM stem)
  cmake_path(GET schema PARENT_PATH folder)
  set(outputs ${NETBUILD_GENERATED}/${stem}.pb-c.c ${NETBUILD_GENERATED}/${stem}.pb-c.h)
  add_custom_command(OUTPUT ${outputs} DEPENDS ${schema} VERBATIM
    COMMAND ${PROTOC_C} --proto_path=${folder} --proto_path=${PROJECT_SOURCE_DIR}/src/arrays
            --c_out=${NETBUILD_GENERATED} ${schema})
  set(${sources} ${${sources}} ${outputs} PARENT_SCOPE)
endfunction()

# Appends to the list `sources` a C file that holds a kernel's text as nb_source_<stem>.
function(netbuild_embed_text sources path)
  cmake_path(GET path STEM stem)
  set(output ${NETBUILD_GENERATED}/${stem}.text.c)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/EmbedText.cmake)
  add_custom_command(OUTPUT ${output} DEPENDS ${path} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DINPUT=${path} -DOUTPUT=${output} -DNAME=nb_source_${stem} -P ${script})
  set(${sources} ${${sources}} ${output} PARENT_SCOPE)
endfunction()
