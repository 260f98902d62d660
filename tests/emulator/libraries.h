/* What the doubles of NVIDIA's libraries share. */
#ifndef NB_TESTS_EMULATOR_LIBRARIES_H
#define NB_TESTS_EMULATOR_LIBRARIES_H

#include "runtime.h"

typedef struct library_symbol {
    const char *name;
    void (*address)(void);
} library_symbol;

#define LIBRARY_SYMBOL(name, function)                                                             \
    { #name, (void (*)(void))(function) }

/* Each ends with zeros. A library with no symbols is missing. */
extern const library_symbol nvrtc_symbols[], cublaslt_symbols[], cudnn_symbols[];

/* NULL if it is not among them. */
void *library_find(const library_symbol *library, const char *name);

/* As emulator_set_version and emulator_hide_library have left them. */
int library_version(emulator_library library);
bool library_is_missing(emulator_library library);

/* What emulator_alter_library says of a cuBLASLt algorithm or a cuDNN engine. */
emulator_alteration library_alteration(emulator_library library, int64_t algorithm);

/* Strides count elements. With an element size of 0, it has no bytes. */
typedef struct library_tensor {
    const void *address;
    size_t element_size;
    int rank;
    int64_t dims[5], strides[5];
} library_tensor;

bool library_tensors_overlap(library_tensor a, library_tensor b);

/* Has the stream, or its capture, call `run` with a copy of `size` bytes. That takes its CPU time
 * and `milliseconds` more, and counts as a launch and as a call of the library. */
cudaError_t library_enqueue(emulator_library library, cudaStream_t stream,
                            void (*run)(const void *bytes), const void *bytes, size_t size,
                            double milliseconds);

#endif
