netbuild_add_test(base EMULATED SOURCES test_base.c)
netbuild_add_test(base_escape EMULATED SOURCES test_escape.c)
