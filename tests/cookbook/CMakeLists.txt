# Each recipe as a user runs it, and again on the emulated GPU.

set(digits ${PROJECT_SOURCE_DIR}/cookbook/digits)

function(add_emulated_recipe recipe)
  add_executable(${recipe}_emulated ${PROJECT_SOURCE_DIR}/cookbook/${recipe}.c)
  target_compile_options(${recipe}_emulated PRIVATE -O0)
  target_link_libraries(${recipe}_emulated PRIVATE netbuild_emulated recipe_needs)
  set_target_properties(${recipe}_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# add_recipe_test(RECIPE [ARGUMENT...]) registers cookbook_RECIPE and cookbook_RECIPE_emulated.
function(add_recipe_test recipe)
  if(NOT TARGET ${recipe})
    return()
  endif()
  netbuild_add_run(cookbook_${recipe} ${recipe} ${ARGN})
  set_tests_properties(cookbook_${recipe} PROPERTIES SKIP_REGULAR_EXPRESSION "needs a GPU")
  if(NETBUILD_HAS_CUDA)
    add_emulated_recipe(${recipe})
    netbuild_add_run(cookbook_${recipe}_emulated ${recipe}_emulated ${ARGN})
    set_tests_properties(cookbook_${recipe}_emulated PROPERTIES
      FAIL_REGULAR_EXPRESSION "needs? a GPU;on the CPU")
  endif()
endfunction()

add_recipe_test(cuda_graph)
add_recipe_test(define_network)
add_recipe_test(imagenet_benchmark --size 16 --level 0 --iterations 1 --repeats 1)
add_recipe_test(import_onnx --level 0 ${digits}/model.onnx)
add_recipe_test(matmul_chain --size 32 --rows 8 --products 9 --runs 2 --level 0)
add_recipe_test(mlp_fp16 --batch 8 --width 32 --layers 3 --runs 2 --level 0)
add_recipe_test(plugin)
add_recipe_test(refit)
add_recipe_test(stream_overlap --shrink 32 --warm-up 3 --runs 9 --level 0)
# Emulating this one would only compile import_onnx's kernels a second time.
netbuild_add_run(cookbook_extend_model extend_model ${digits}/model.onnx ${digits}/sample.npy)
netbuild_add_run(cookbook_calibrate_int8 calibrate_int8 ${digits}/model.onnx ${digits}/sample.npy)

# ONNX Runtime gave the tokens of the two small decoders.
set(decoders ${CMAKE_CURRENT_SOURCE_DIR}/decoders)
set(generators generate_tokens)
if(NETBUILD_HAS_CUDA)
  add_emulated_recipe(generate_tokens)
  list(APPEND generators generate_tokens_emulated)
endif()
file(STRINGS ${decoders}/tokens.txt lines)
foreach(line ${lines})
  string(REPLACE : ";" line ${line})
  list(POP_FRONT line exporter tokens)
  foreach(program ${generators})
    netbuild_add_run(cookbook_${program}_${exporter} ${program} --tokens 12 --precision fp32 --level 0
      ${decoders}/${exporter}.onnx 9 8 7 6 5)
    set_tests_properties(cookbook_${program}_${exporter} PROPERTIES
      PASS_REGULAR_EXPRESSION "(^|\n)${tokens}\n[0-9.]+ tokens a second" FAIL_REGULAR_EXPRESSION Sanitizer)
  endforeach()
  if(NETBUILD_HAS_CUDA)
    set_tests_properties(cookbook_generate_tokens_emulated_${exporter} PROPERTIES LABELS long)
  endif()
endforeach()

netbuild_add_run(cookbook_generate_tokens_refuses generate_tokens
  ${PROJECT_SOURCE_DIR}/tests/cli/format_1/log_softmax.engine 1)
set_tests_properties(cookbook_generate_tokens_refuses PROPERTIES
  PASS_REGULAR_EXPRESSION "x: this recipe has no values for that input")

set(detect python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_detect_objects.py)
netbuild_add_run(cookbook_detect_objects ${detect} $<TARGET_FILE:detect_objects> cpu)
if(NETBUILD_HAS_CUDA)
  add_emulated_recipe(detect_objects)
  netbuild_add_run(cookbook_detect_objects_emulated ${detect} $<TARGET_FILE:detect_objects_emulated> cuda)
  set_tests_properties(cookbook_detect_objects_emulated PROPERTIES LABELS long)
endif()

set(serve python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_serve_engine.py)
netbuild_add_run(cookbook_serve_engine
  ${serve} $<TARGET_FILE:serve_engine> $<TARGET_FILE:netbuild_command> cpu)

if(NETBUILD_HAS_CUDA)
  add_emulated_recipe(serve_engine)
  netbuild_add_run(cookbook_serve_engine_emulated
    ${serve} $<TARGET_FILE:serve_engine_emulated> $<TARGET_FILE:netbuild_command> cuda)
  set_tests_properties(cookbook_imagenet_benchmark_emulated PROPERTIES LABELS long)
  # On the emulator's clock, the second case takes over twice as long if its stages do not overlap.
  set_property(TEST cookbook_stream_overlap_emulated APPEND PROPERTY
    FAIL_REGULAR_EXPRESSION "pipeline takes (1\\.[4-9]|[2-9])")
endif()

# The other models, each with the number of parameters that timm's has.
foreach(model resnet34:21797672 resnet50:25557032 mobilenet_v1:4231976 mobilenet_v2:3504872)
  string(REPLACE : ";" model ${model})
  list(POP_FRONT model name parameters)
  netbuild_add_run(imagenet_${name} imagenet_benchmark --model ${name} --size 32 --iterations 1)
  set_tests_properties(imagenet_${name} PROPERTIES LABELS long FAIL_REGULAR_EXPRESSION disagree
    PASS_REGULAR_EXPRESSION "with ${parameters} parameters.*against float64")
endforeach()

if(TARGET classify_photo)
  set(test ${CMAKE_CURRENT_SOURCE_DIR}/test_classify_photo.py $<TARGET_FILE:classify_photo>)
  netbuild_add_run(cookbook_classify_photo python3 ${test} MadeUp)
  netbuild_add_run(photographs ${CMAKE_CURRENT_SOURCE_DIR}/with-python
                   ${CMAKE_CURRENT_BINARY_DIR}/venv ${test} Photographs)
  set_tests_properties(photographs PROPERTIES LABELS long)
endif()
