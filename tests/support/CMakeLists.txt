# Models with reference loops, and what builds and checks them. Any test may link test_support.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(test_support PRIVATE -O1 -g1)
target_link_libraries(test_support PUBLIC netbuild_internal PkgConfig::CMOCKA)
