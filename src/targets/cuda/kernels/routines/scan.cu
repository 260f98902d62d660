// NB_SCAN, of [rows, length, columns]. The length is cut into tiles: one launch finds each tile's
// total, and the next starts each tile from the totals before it. A block takes a tile of a long
// row; a thread takes one of a column, or a short row whole.

MACRO_PARAMETER(OPERATION); // op_add or op_mul
PARAMETER(int, IDENTITY);   // of that
PARAMETER(int, WIDTH);      // the elements that a thread loads at once

enum Phase { TOTALS, TILES };

struct Sizes {
    Index phase, is_by_blocks, rows, length, columns, tiles;
};

INLINE T loaded(X value) {
    return (T)widen(value);
}

INLINE void scan_column(const Sizes &n, const X *x, T *y, T *totals) {
    const Index thread = thread_index();
    if (thread >= n.rows * n.tiles * n.columns)
        return;
    const Index column = thread % n.columns, tile = thread / n.columns % n.tiles;
    const Index tile_length = (n.length + n.tiles - 1) / n.tiles, first = tile * tile_length;
    const Index start = (thread / n.columns / n.tiles * n.length + first) * n.columns + column;
    const Index count = lesser(tile_length, n.length - first);
    T total = IDENTITY;
#pragma unroll 8
    for (Index earlier = n.phase == TILES ? tile : 0; earlier > 0; earlier--)
        total = OPERATION(total, totals[thread - earlier * n.columns]);
    for (Index done = 0; done < count; done += WIDTH) {
        T own[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            own[i] = done + i < count ? loaded(x[start + (done + i) * n.columns]) : IDENTITY;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            total = OPERATION(total, own[i]);
            if (n.phase == TILES && done + i < count)
                y[start + (done + i) * n.columns] = total;
        }
    }
    if (n.phase == TOTALS)
        totals[thread] = total;
}

INLINE void scan_row(const Sizes &n, const X *x, T *y, T *totals) {
    T(&warps)[WARPS] = shared_as<T[WARPS]>();
    const auto operation = [](T a, T b) { return OPERATION(a, b); };
    const Index row = blockIdx.x / n.tiles, tile = blockIdx.x % n.tiles;
    const Index first = (tile * THREADS + threadIdx.x) * WIDTH, start = row * n.length + first;
    const bool is_vector = start % WIDTH == 0 && first + WIDTH <= n.length;
    Vector<X, WIDTH> given;
    if (is_vector)
        given = load_vector<WIDTH>(x + start);
    Vector<T, WIDTH> own;
    T total = IDENTITY, all;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        if (first + i < n.length)
            total = OPERATION(total, loaded(is_vector ? given.at[i] : x[start + i]));
        own.at[i] = total;
    }
    T before = scan_block(total, (T)IDENTITY, operation, warps, all);
    if (n.phase == TOTALS) {
        if (threadIdx.x == 0)
            totals[blockIdx.x] = all;
        return;
    }

    if (tile > 0) {
        total = IDENTITY;
        for (Index i = threadIdx.x; i < tile; i += THREADS)
            total = OPERATION(total, totals[row * n.tiles + i]);
        scan_block(total, (T)IDENTITY, operation, warps, all);
        before = OPERATION(all, before);
    }
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        own.at[i] = OPERATION(before, own.at[i]);
        if (!is_vector && first + i < n.length)
            y[start + i] = own.at[i];
    }
    if (is_vector)
        store_vector(y + start, own);
}

extern "C" __global__ void __launch_bounds__(THREADS) scan(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    T *y = (T *)arguments.slots[0], *totals = (T *)arguments.workspace;
    if (n.is_by_blocks)
        scan_row(n, (const X *)arguments.slots[1], y, totals);
    else
        scan_column(n, (const X *)arguments.slots[1], y, totals);
}
