netbuild_add_test(cpu_onednn SOURCES onednn.c)
