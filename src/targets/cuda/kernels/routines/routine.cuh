// What the routines' kernels share. Slot 0 is the result, then come the inputs and the workspace.
// Each names its launch's sizes in a struct of its own.

// The host also gives three types by typedefs: T to compute in, X of the input that has the
// elements, as it is stored, and Y of the result.
PARAMETER(int, THREADS);      // of a block
PARAMETER(int, SHARED_BYTES); // likewise

static_assert(is_block_size(THREADS));

constexpr int WARPS = THREADS / 32;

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

template <typename Shared>
INLINE Shared &shared_as() {
    static_assert(sizeof(Shared) <= SHARED_BYTES);
    return *(Shared *)shared_memory();
}

INLINE Index thread_index() {
    return (Index)blockIdx.x * THREADS + threadIdx.x;
}

INLINE Index lesser(Index a, Index b) {
    return a < b ? a : b;
}

INLINE Index greater(Index a, Index b) {
    return a > b ? a : b;
}

INLINE unsigned lanes_before() {
    return (1u << threadIdx.x % 32) - 1;
}

// Gives what the threads before this one have, combined, and sets `all` to that of the block.
// `warps` is shared memory.
template <typename Value, typename Operation>
INLINE Value scan_block(Value value, Value identity, Operation operation, Value (&warps)[WARPS],
                        Value &all) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int distance = 1; distance < 32; distance *= 2) {
        const Value other = __shfl_up_sync(~0u, value, distance);
        value = lane >= distance ? operation(other, value) : value;
    }
    const Value in_warp = __shfl_up_sync(~0u, value, 1);
    if (lane == 31)
        warps[warp] = value;
    __syncthreads();
    Value before = identity;
    all = identity;
    for (int i = 0; i < WARPS; i++) {
        before = i == warp ? all : before;
        all = operation(all, warps[i]);
    }
    __syncthreads();
    return lane ? operation(before, in_warp) : before;
}

template <typename Value>
INLINE Value sum_before(Value value, Value (&warps)[WARPS], Value &all) {
    return scan_block(
        value, Value(0), [](Value a, Value b) { return a + b; }, warps, all);
}
