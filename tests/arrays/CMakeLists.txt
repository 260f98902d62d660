netbuild_add_test(array_values EMULATED SOURCES test_values.c)
netbuild_add_test(array_files EMULATED SOURCES test_files.c)
netbuild_add_test(foreign_files EMULATED SOURCES test_foreign.c)
