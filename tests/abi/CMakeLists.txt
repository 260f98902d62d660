# install_symbols shows that the libraries define what the headers declare.

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  netbuild_add_run(abi ${PROJECT_SOURCE_DIR}/scripts/abi.py)
endif()
netbuild_add_run(abi_check python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_check.py)
set_tests_properties(abi_check PROPERTIES LABELS long)
