netbuild_add_test(plans SOURCES test_plans.c LIBRARIES test_support)
netbuild_add_test(random_graphs SOURCES test_random_graphs.c LIBRARIES test_support)
