netbuild_add_test(base EMULATED SOURCES test_base.c)
