netbuild_add_test(expressions SOURCES test_expressions.c)
netbuild_add_test(nodes SOURCES test_nodes.c LIBRARIES test_support)
netbuild_add_test(signatures SOURCES test_signatures.c)
