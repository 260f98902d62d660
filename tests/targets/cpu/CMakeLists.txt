netbuild_add_test(cpu_onednn SOURCES onednn.c)
netbuild_add_test(cpu_opcodes SOURCES opcodes.c)
netbuild_add_test(cpu_float_math SOURCES float_math.c)
netbuild_add_test(cpu_interpreter SOURCES interpreter.c)
