// A matmul of few rows, at the speed at which memory delivers its weights:
//     Y[m][n] = the epilogue of the sum of X[m][k] * W[n][k]
// X may be a norm that the kernel computes. With PAIRED, the epilogue joins two such sums, as a
// gated MLP does.
//
// A block holds ROWS rows of X in shared memory, and takes every gridDim.y-th tile of channels. Its
// warps share out the slices of K. Each copies its own slices into its own STAGES buffers, so it
// waits for no other until a tile's sums are added, in the order of the warps. The copies run ahead
// across tiles, and the first fill all buffers while the kernel before still runs.
//
// Further rows are further blocks along x. Those read the same weights at about the same time, and
// so mostly from the L2 cache.

// It follows gemv_tiling.cuh, gemv_loads.cuh, gemv_rows.cuh and gemv_products.cuh.

// The result of each tile that a thread finishes.
struct Place {
    int m, n;
    bool exists;
};

INLINE Place place_in(int tile, int first_m, int rows) {
    const int m = threadIdx.x / COLUMNS, n = tile * COLUMNS + threadIdx.x % COLUMNS;
    return {first_m + m, n, m < rows && n < SHAPE_N};
}

INLINE void finish(const Arguments &arguments, Epilogue::Weights weights,
                   const Epilogue::Operands &operands, Place place, int parity) {
    float totals[1 + PAIRED] = {};
#pragma unroll
    for (int warp = 0; warp < WARPS && warp < SLICES; warp++)
#pragma unroll
        for (int half = 0; half < 1 + PAIRED; half++)
            totals[half] +=
                sums_of(parity, warp, threadIdx.x / COLUMNS)[threadIdx.x % COLUMNS + 8 * half];
    Epilogue::prepare(weights);
    Epilogue::finish(arguments, weights, operands, 0, place.m, place.n, totals);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    gemv(const Arguments arguments) {
    const int first_m = blockIdx.x * ROWS, rows = ROWS == 1 ? 1 : min(SHAPE_M - first_m, ROWS);
    Place place = place_in(blockIdx.y, first_m, rows);
    Epilogue::Weights weights = {};
    Epilogue::Operands operands = {};
    if (place.exists)
        weights = Epilogue::load_weights(arguments, 0, place.n);
    const RowWeights row_weights = load_row_weights(arguments);
#if HAS_CODES
    if (HAS_TABLE && threadIdx.x < 16 * (1 + PAIRED))
        table_of(0)[threadIdx.x] = matrix_of(arguments, threadIdx.x / 2).table[threadIdx.x % 16];
#endif
    Cursor next = {(int)blockIdx.y, 0};
#pragma unroll 1
    for (int stage = 0; stage < STAGES; stage++)
        fetch_next(arguments, stage_at(stage), next);
    pad_rows(rows);

    wait_for_inputs();
    let_next_start();
    if (place.exists)
        operands = Epilogue::load_operands(arguments, 0, place.m, place.n);
    produce_rows(arguments, row_weights, first_m, rows);
    __syncthreads();

#pragma unroll 1
    for (int tile = blockIdx.y, stage = 0, parity = 0; tile < TILES; parity ^= 1) {
        Sums sums = {};
#pragma unroll 1
        for (int slice = threadIdx.x / 32, turn = 0; turn < TURNS; turn++, slice += WARPS) {
            wait_for_copies<STAGES - 1>();
            __syncwarp();
            if (has_slice(slice))
                multiply_slice(stage_at(stage), tile, slice, rows, sums);
            __syncwarp();
            fetch_next(arguments, stage_at(stage), next);
            stage = stage + 1 < STAGES ? stage + 1 : 0;
        }
        publish(sums, parity);
        __syncthreads();
        if (place.exists)
            finish(arguments, weights, operands, place, parity);
        place = place_in(tile += gridDim.y, first_m, rows);
        if (place.exists) {
            weights = Epilogue::load_weights(arguments, 0, place.n);
            operands = Epilogue::load_operands(arguments, 0, place.m, place.n);
        }
    }
}
