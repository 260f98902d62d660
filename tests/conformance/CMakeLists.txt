# One suite in two programs: with the library as it ships, and with the emulator and the sanitizers.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(conformance_suite OBJECT ${sources})
target_compile_options(conformance_suite PRIVATE -O0 -g1)
target_link_libraries(conformance_suite PRIVATE test_support)

set(suite SOURCES $<TARGET_OBJECTS:conformance_suite> LIBRARIES test_support)
netbuild_add_test(conformance ${suite} ARGUMENTS cpu 3)
netbuild_add_test(conformance_sanitized EMULATED ${suite} ARGUMENTS cpu 0)
netbuild_add_run(conformance_gpu test_conformance cuda 3)

# Runs GROUPS, which has commas between them, on an emulated card that lacks the MISSING libraries.
# The runs on 9.0 are the quick ones. Together they make the kernel texts that NVRTC is then given.
function(add_emulated_run suffix card missing groups)
  string(REPLACE "," ";" arguments ${groups})
  list(GET arguments 0 first)
  string(REPLACE "." "" number ${card})
  set(name conformance_emulated_${number}_${first}${suffix})
  netbuild_add_run(${name} test_conformance_sanitized cuda 0 ${arguments})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
    NETBUILD_EMULATED_CAPABILITY=${card} NETBUILD_EMULATED_MISSING=${missing})
  if(card STREQUAL 9.0)
    set_tests_properties(${name} PROPERTIES FIXTURES_SETUP kernel_texts)
  else()
    set_tests_properties(${name} PROPERTIES LABELS long)
  endif()
endfunction()

# An untuned engine prefers a vendor's call, so the groups of products also run with no vendors.
set(products networks convolution matrices,attention transformers quantized,nans)
foreach(card 9.0 8.9 7.5)
  foreach(groups ${products} windows,padding control,choices recurrent observing,finite serving,scratch chains tactics,tuning
                 elements,precision reductions stages shapes contexts,streams,refusals,engines
                 bottlenecks squeezes codes
                 attention_spellings attention_kinds ordering selection,ranges
                 long_rows,detections,transforms compact,bits,plugins,real_extents,scaled_integers
                 rewrites,roi_align states parts epilogues data_shapes)
    add_emulated_run("" ${card} "" ${groups})
  endforeach()
  add_emulated_run(_alone ${card} cudnn,cublaslt tilings)
  add_emulated_run("" ${card} "" gemm_chains)
  add_emulated_run("" ${card} "" attention_caches)
  foreach(groups ${products})
    add_emulated_run(_alone ${card} cudnn,cublaslt ${groups})
  endforeach()
endforeach()

# Only a product's epilogue differs between the cards.
add_emulated_run("" 9.0 "" random)
foreach(card 8.9 7.5)
  add_emulated_run(_alone ${card} cudnn,cublaslt a_random_engine_is_tuned_tested_and_refitted)
endforeach()

# Two of these are enough for the quick set.
set_tests_properties(conformance_emulated_90_attention_caches PROPERTIES LABELS long FIXTURES_SETUP "")
add_emulated_run("" 9.0 "" only_filled_rows_are_read,a_window_a_cap_and_sinks_are_one_step)

# Whole networks with every fusion that the tuner proposes for them.
netbuild_add_run(conformance_emulated_tuned_networks test_conformance_sanitized cuda 3
  mobilenet_in_fp16 bert_in_fp16_answers_random_shapes)
set_tests_properties(conformance_emulated_tuned_networks PROPERTIES LABELS long)

# Random epilogues by each candidate, the vendors' among them.
add_emulated_run("" 9.0 "" tuned_epilogues)
set_tests_properties(conformance_emulated_90_tuned_epilogues PROPERTIES LABELS long FIXTURES_SETUP "")

# Products of few rows: all of their group on 9.0, and the random kernels on the other cards.
add_emulated_run("" 9.0 "" few_rows)
set_tests_properties(conformance_emulated_90_few_rows PROPERTIES LABELS long FIXTURES_SETUP "")
foreach(card 8.9 7.5)
  add_emulated_run("" ${card} "" random_layers_of_few_rows_are_right,random_codes_are_right_on_tensor_cores)
endforeach()
add_emulated_run("" 9.0 "" a_token_takes_two_launches_and_a_prompt_the_separate_steps,a_vocabulary_takes_one_step)
