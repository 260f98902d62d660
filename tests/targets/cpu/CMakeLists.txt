netbuild_add_test(cpu_onednn SOURCES onednn.c problems.c)
netbuild_add_test(cpu_opcodes SOURCES opcodes.c)
netbuild_add_test(cpu_float_math SOURCES float_math.c)
netbuild_add_test(cpu_interpreter SOURCES interpreter.c)
netbuild_add_test(cpu_eviction SOURCES eviction.c)
netbuild_add_test(cpu_attention_widths SOURCES attention_widths.c)
# Its wide vectors pass only between functions that are inlined.
target_compile_options(test_cpu_attention_widths PRIVATE -Wno-psabi)
