netbuild_add_test(expressions SOURCES test_expressions.c)
