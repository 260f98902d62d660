# One suite in two programs: with the library as it ships, and with the emulator and the sanitizers.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(conformance_suite OBJECT ${sources})
target_compile_options(conformance_suite PRIVATE -O0 -g1)
target_link_libraries(conformance_suite PRIVATE test_support)

set(suite SOURCES $<TARGET_OBJECTS:conformance_suite> LIBRARIES test_support)
netbuild_add_test(conformance ${suite} ARGUMENTS cpu 3)
netbuild_add_test(conformance_sanitized EMULATED ${suite} ARGUMENTS cpu 0)
netbuild_add_run(conformance_gpu test_conformance cuda 3)

# Groups run side by side. Together they make the kernel texts that NVRTC is then given.
foreach(groups control recurrent observing,finite serving,scratch chains
               tactics,tuning networks convolution matrices,attention elements,precision reductions shapes
               contexts,streams,refusals,engines attention_spellings transformers ordering selection quantized compact,plugins,real_extents)
  string(REPLACE "," ";" arguments ${groups})
  list(GET arguments 0 name)
  netbuild_add_run(conformance_emulated_${name} test_conformance_sanitized cuda 0 ${arguments})
  set_tests_properties(conformance_emulated_${name} PROPERTIES FIXTURES_SETUP kernel_texts)
endforeach()

# Whole networks with every fusion that the tuner proposes for them.
netbuild_add_run(conformance_emulated_tuned_networks test_conformance_sanitized cuda 3
  mobilenet_in_fp16 bert_in_fp16_answers_random_shapes)
set_tests_properties(conformance_emulated_tuned_networks PROPERTIES LABELS long)
