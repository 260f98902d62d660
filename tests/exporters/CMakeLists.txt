netbuild_add_test(exporter_faults SOURCES faults.c)
