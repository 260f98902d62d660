/* The limits on what a file may ask for, which docs/deployment.md states. */
#ifndef NB_BASE_CEILINGS_H
#define NB_BASE_CEILINGS_H

enum {
    NB_MAX_ONNX_NODES = 1 << 20, /* once functions and loops are expanded */
    NB_MAX_ONNX_DEPTH = 48,      /* of subgraphs and calls */
    NB_MAX_LAYERS = 1 << 21,
    NB_MAX_INDEX_SIZE = 1 << 12 /* the `size` of an expression in a node */
};

/* A constant that is computed may take this many bytes, and so many more for each that it is
 * computed from; likewise for scalar operations. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
enum { NB_FREE_CONSTANT_BYTES = 1 << 22, NB_FREE_CONSTANT_WORK = 1 << 22 };
#else
enum { NB_FREE_CONSTANT_BYTES = 1 << 30, NB_FREE_CONSTANT_WORK = 1 << 30 };
#endif
enum { NB_CONSTANT_BYTES_PER_BYTE = 64, NB_CONSTANT_WORK_PER_BYTE = 1 << 12 };

#endif
