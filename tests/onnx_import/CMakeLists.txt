# test_onnx_cases takes a target, N to run every Nth case, and folders of cases.

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(own ${here}/ordinary ${here}/silent ${here}/variants ${here}/decoders)

netbuild_add_test(onnx_cases SOURCES test_cases.c ARGUMENTS cpu 1 ${own})
netbuild_add_test(onnx_cases_emulated EMULATED SOURCES test_cases.c ARGUMENTS cuda 5 ${here}/ordinary)
netbuild_add_run(onnx_silent_emulated test_onnx_cases_emulated cuda 1 ${here}/silent)
netbuild_add_run(onnx_decoders_emulated test_onnx_cases_emulated cuda 1 ${here}/decoders)
netbuild_add_test(onnx_importer EMULATED SOURCES test_importer.c)
foreach(program test_onnx_cases test_onnx_cases_emulated test_onnx_importer)
  target_compile_definitions(${program} PRIVATE HERE="${here}")
endforeach()
netbuild_add_test(onnx_joining EMULATED SOURCES test_joining.c)
netbuild_add_run(onnx_cases_gpu test_onnx_cases cuda 1 ${own})

# ONNX's own tests. All builds of the tree share their package and their files.
set(NETBUILD_ONNX_SUITE ${PROJECT_SOURCE_DIR}/.tools/onnx-suite CACHE PATH "Where ONNX's tests go")
set(python ${here}/with-python ${NETBUILD_ONNX_SUITE}/venv -B)
set(suite ${NETBUILD_ONNX_SUITE}/cases)
netbuild_add_run(onnx_suite_files ${python} ${here}/write_suite.py ${suite})
set_tests_properties(onnx_suite_files PROPERTIES FIXTURES_SETUP onnx_suite)

netbuild_add_run(onnx_suite test_onnx_cases cpu 1 ${suite})
netbuild_add_run(onnx_suite_sanitized test_onnx_cases_emulated cpu 1 ${suite} ${own})
netbuild_add_run(onnx_suite_emulated test_onnx_cases_emulated cuda 61 ${suite})
netbuild_add_run(onnx_schemas ${python} ${here}/test_schemas.py $<TARGET_FILE:netbuild> ${suite})
set_tests_properties(onnx_suite onnx_suite_sanitized onnx_suite_emulated onnx_schemas
  PROPERTIES FIXTURES_REQUIRED onnx_suite)
set_tests_properties(onnx_suite_sanitized PROPERTIES LABELS long)

netbuild_add_run(onnx_attention ${python} ${here}/test_attention.py $<TARGET_FILE:netbuild_command>)
netbuild_add_run(onnx_random ${python} ${here}/test_random.py $<TARGET_FILE:netbuild_command>)
set_tests_properties(onnx_random PROPERTIES FIXTURES_REQUIRED onnx_suite)
netbuild_add_run(onnx_decoders ${python} ${here}/test_decoders.py $<TARGET_FILE:netbuild_command>)
set_tests_properties(onnx_decoders PROPERTIES FIXTURES_REQUIRED onnx_suite)
netbuild_add_run(onnx_efficient_nms ${python} ${here}/test_efficient_nms.py $<TARGET_FILE:netbuild_command>)
set_tests_properties(onnx_attention onnx_efficient_nms PROPERTIES FIXTURES_REQUIRED onnx_suite)
netbuild_add_run(onnx_narrow_weights ${python} ${here}/test_narrow_weights.py $<TARGET_FILE:netbuild_command>)
set_tests_properties(onnx_narrow_weights PROPERTIES FIXTURES_REQUIRED onnx_suite)
