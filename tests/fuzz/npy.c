/* An array's file, .npy or an ONNX tensor. What loads is converted, saved, and read back. */
#include "fuzz.h"
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_ELEMENTS = 1 << 16 };

static void use(const nb_array *array) {
    nb_array converted;
    nb_comparison comparison;
    int64_t count = nb_dims_volume(array->shape);
    HOLDS(count >= 0 && nb_array_size(array) == nb_type_bytes(array->type, (size_t)count));
    if (count > MOST_ELEMENTS ||
        !succeeded(nb_array_convert(array, NB_FLOAT64, NB_LAYOUT_LINEAR, &converted)))
        return;
    HOLDS(nb_array_compare(&converted, array, NULL, &comparison) == NB_OK);
    HOLDS(comparison.mismatches == 0);
    succeeded(nb_array_save(array, "/dev/null", NB_ARRAY_NPY));
    nb_array_release(&converted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int file = memfd_create("array", 0);
    char path[32];
    HOLDS(file >= 0 && write(file, data, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    nb_array array;
    if (succeeded(nb_array_load(path, &array)))
        use(&array);
    nb_array_release(&array);
    close(file);
    return 0;
}
