// What the kernels of routines.c share. Slot 0 is the result, then come the inputs and the
// workspace. Each names its launch's sizes in a struct of its own.

// The host also gives T, the type of the elements, by a typedef.
PARAMETER(int, THREADS); // of a block

static_assert(is_block_size(THREADS));

typedef long long Index;

template <typename Sizes>
INLINE Sizes begin_routine(const Arguments &arguments) {
    static_assert(sizeof(Sizes) <= sizeof arguments.sizes);
    wait_for_inputs();
    let_next_start();
    Sizes sizes;
    memcpy(&sizes, arguments.sizes, sizeof sizes);
    return sizes;
}

INLINE Index thread_index() {
    return (Index)blockIdx.x * THREADS + threadIdx.x;
}

INLINE Index lesser(Index a, Index b) {
    return a < b ? a : b;
}
