# The Python package, installed from this build's library. All builds share one environment.

if(NOT NETBUILD_INSTALL)
  return()
endif()

# Only scripts/check-wheel runs pip, so this holds its settings to python/CMakeLists.txt.
file(READ ${PROJECT_SOURCE_DIR}/pyproject.toml settings)
string(REGEX MATCH "\nbuild.targets = \\[\"([^\"]+)\"\\]" matched "${settings}")
set(built_by_pip "")
if(TARGET "${CMAKE_MATCH_1}")
  get_target_property(built_by_pip ${CMAKE_MATCH_1} MANUALLY_ADDED_DEPENDENCIES)
endif()
if(NOT netbuild IN_LIST built_by_pip OR NOT netbuild_command IN_LIST built_by_pip)
  message(FATAL_ERROR
    "build.targets in pyproject.toml has to name the target that builds the library and the command")
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(staged ${CMAKE_CURRENT_BINARY_DIR}/staged)
set(python ${here}/with-python ${PROJECT_SOURCE_DIR}/.tools/python-package -B -Werror)
set(recipes ${PROJECT_SOURCE_DIR}/cookbook/python)

# The library's own objects, with the emulator in place of CUDA. It exports the emulator's calls too.
set(emulated "")
if(NETBUILD_HAS_CUDA)
  add_library(python_emulated MODULE ${NETBUILD_PLAIN_EMULATOR}
    "$<FILTER:$<TARGET_OBJECTS:netbuild_objects>,EXCLUDE,/runtime/loader\\.c>")
  add_dependencies(python_emulated netbuild_objects cuda_emulator plain_kernels)
  set_target_properties(python_emulated PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(python_emulated PRIVATE netbuild_internal)
  set(emulated $<TARGET_FILE:python_emulated>)
endif()

netbuild_add_run(python_stage ${python} ${here}/stage.py
  ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${staged} ${emulated})
set_tests_properties(python_stage PROPERTIES FIXTURES_SETUP python_package)

# add_python_test(NAME plain|emulated SCRIPT [ARGUMENT...])
function(add_python_test name package)
  netbuild_add_run(python_${name} ${python} ${ARGN})
  set_tests_properties(python_${name} PROPERTIES FIXTURES_REQUIRED python_package)
  set_property(TEST python_${name} APPEND PROPERTY ENVIRONMENT
    PYTHONPATH=${staged}/${package} OPENBLAS_NUM_THREADS=1)
endfunction()

add_python_test(conv_relu plain ${here}/conv_relu.py ${PROJECT_SOURCE_DIR}/cookbook/digits)
foreach(name building layers running process)
  add_python_test(${name} plain ${here}/test_${name}.py)
endforeach()
set_property(TEST python_process APPEND PROPERTY ENVIRONMENT AFFINE_PLUGINS=$<TARGET_FILE:affine_plugins>)
add_python_test(manual plain ${here}/test_manual.py)
add_python_test(matmul_chain plain ${recipes}/matmul_chain.py --size 32 --rows 8 --products 9)

if(NETBUILD_HAS_CUDA)
  add_python_test(gpu emulated ${here}/test_gpu.py)
  add_python_test(manual_emulated emulated ${here}/test_manual.py gpu)
  add_python_test(matmul_chain_emulated emulated ${here}/torch_double.py ${recipes}/matmul_chain.py
    --size 32 --rows 8 --products 9 --runs 1 --level 0)
  add_python_test(stream_overlap_emulated emulated ${here}/torch_double.py ${recipes}/stream_overlap.py
    --side 4 --channels 2 --window 3 --runs 9 --level 0)
  set_tests_properties(python_matmul_chain_emulated PROPERTIES FAIL_REGULAR_EXPRESSION "on cpu")
  set_tests_properties(python_stream_overlap_emulated PROPERTIES FAIL_REGULAR_EXPRESSION "needs a GPU")
  set_tests_properties(python_manual_emulated python_matmul_chain_emulated PROPERTIES LABELS long)
endif()
