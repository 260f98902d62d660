// NB_SCAN. A thread takes a short row whole. A long row is cut into tiles, one for each block: one
// launch finds each tile's total, and the next starts each tile from the totals before it.

MACRO_PARAMETER(OPERATION); // op_add or op_mul
PARAMETER(int, IDENTITY);   // of that
PARAMETER(int, SCAN_ITEMS); // the elements of a tile that one thread takes

static_assert(SCAN_ITEMS > 0);

enum Phase { WHOLE_ROWS, TOTALS, TILES };

struct Sizes {
    Index phase, rows, length, tiles;
};

// Gives what the threads before this one have, combined, and sets `all` to that of the block.
INLINE T scan_block(T value, T &all) {
    T *warps = (T *)shared_memory();
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int distance = 1; distance < 32; distance *= 2) {
        const T other = __shfl_up_sync(~0u, value, distance);
        value = lane >= distance ? OPERATION(other, value) : value;
    }
    const T in_warp = __shfl_up_sync(~0u, value, 1);
    if (lane == 31)
        warps[warp] = value;
    __syncthreads();
    T before = IDENTITY;
    all = IDENTITY;
    for (int i = 0; i < THREADS / 32; i++) {
        before = i == warp ? all : before;
        all = OPERATION(all, warps[i]);
    }
    __syncthreads();
    return lane ? OPERATION(before, in_warp) : before;
}

extern "C" __global__ void __launch_bounds__(THREADS) scan(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    T *y = (T *)arguments.slots[0], *totals = (T *)arguments.workspace;
    const T *x = (const T *)arguments.slots[1];
    if (n.phase == WHOLE_ROWS) {
        const Index row = thread_index();
        T total = IDENTITY;
        for (Index i = 0; row < n.rows && i < n.length; i++)
            y[row * n.length + i] = total = OPERATION(total, x[row * n.length + i]);
        return;
    }

    const Index row = blockIdx.x / n.tiles, tile = blockIdx.x % n.tiles;
    const Index start = (tile * THREADS + threadIdx.x) * SCAN_ITEMS;
    T own[SCAN_ITEMS], total = IDENTITY, all;
#pragma unroll
    for (int i = 0; i < SCAN_ITEMS; i++)
        own[i] = total =
            start + i < n.length ? OPERATION(total, x[row * n.length + start + i]) : total;
    T before = scan_block(total, all);
    if (n.phase == TOTALS) {
        if (threadIdx.x == 0)
            totals[blockIdx.x] = all;
        return;
    }

    if (tile > 0) {
        total = IDENTITY;
        for (Index i = threadIdx.x; i < tile; i += THREADS)
            total = OPERATION(total, totals[row * n.tiles + i]);
        scan_block(total, all);
        before = OPERATION(all, before);
    }
#pragma unroll
    for (int i = 0; i < SCAN_ITEMS; i++)
        if (start + i < n.length)
            y[row * n.length + start + i] = OPERATION(before, own[i]);
}
