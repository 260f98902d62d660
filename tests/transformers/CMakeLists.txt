set(here ${CMAKE_CURRENT_SOURCE_DIR})

netbuild_add_test(transformer_models EMULATED SOURCES test_models.c LIBRARIES test_support
                  ARGUMENTS ${here}/models)
netbuild_add_test(transformer_shapes EMULATED SOURCES test_shapes.c LIBRARIES test_support)

netbuild_add_run(minilm ${here}/with-python ${CMAKE_CURRENT_BINARY_DIR}/venv
                 ${here}/test_minilm.py $<TARGET_FILE:netbuild_command>)
