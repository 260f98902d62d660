// A product on tensor cores whose X never passes through memory:
//     Y[row][column] = activate(the sum of X[row][k] * W[column][k] + bias + residual)
//
// A block has `producer` compute whole rows of X into shared memory, where TILE_COLUMNS whole rows
// of W lie too. So it waits for memory once, and not for each slice of the depth. Blocks that
// differ only in their columns compute the same rows. With KEEPS_X, they share out storing them.
//
// The producer has TEAM threads compute each of a tile's ITEMS, in PASSES. It provides:
//     row_of(tile, i)               the row of X that is row i of a tile, or -1
//     fetch(tile, weights, held)    starts to load its weights, or else its other operands
//     produce(tile, held, put)      calls put(i, k, neighbouring values), for absent rows too
//
// W is the left operand of mma.sync, so that a tile may have as few as 8 rows. Warps may also share
// out the depth. Their sums meet in shared memory, in a fixed order.

constexpr int SIZE = sizeof(X_TYPE), CHUNK = 16 / SIZE, CHUNKS = DEPTH / CHUNK;
constexpr int QUADS = (CHUNKS + 3) / 4;     // of chunks, in a row with its padding of zeros
constexpr int PITCH = (4 * QUADS + 1) * 16; // an odd number of chunks spreads rows over all banks
constexpr int SUM_PITCH = TILE_COLUMNS + 4;
constexpr int COLUMN_TILES = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
constexpr int ROW_BLOCKS = TILE_ROWS / WARPS_DOWN / 8,
              COLUMN_BLOCKS = TILE_COLUMNS / WARPS_ACROSS / 16;

INLINE char *w_row(int row) {
    return shared_memory() + row * PITCH;
}
INLINE char *x_row(int row) {
    return w_row(TILE_COLUMNS + row);
}

// These take the place of W and X.
INLINE float *sum_row(int part, int row) {
    return (float *)shared_memory() + (part * TILE_ROWS + row) * SUM_PITCH;
}

// Tensor cores cut a float to TF32, and half a unit added first makes that a rounding.
INLINE float for_tf32(float value) {
    return __uint_as_float(__float_as_uint(value) & 0xFF800000) * 0x1p-11f + value;
}

// ---- Loading ----

INLINE void load_w(const Arguments &arguments, int first_column) {
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < TILE_COLUMNS * 4 * QUADS; i += THREADS) {
        const int row = i / (4 * QUADS), chunk = i % (4 * QUADS);
        const bool valid = (CHUNKS % 4 == 0 || chunk < CHUNKS) &&
                           (COLUMNS % TILE_COLUMNS == 0 || first_column + row < COLUMNS);
        copy_async<16>(w_row(row) + chunk * 16,
                       W_DATA + (valid ? (first_column + row) * DEPTH + chunk * CHUNK : 0), valid);
    }
    commit_copies();
}

INLINE void pad_x() {
    for (int row = threadIdx.x; row < TILE_ROWS; row += THREADS)
#pragma unroll
        for (int chunk = CHUNKS; chunk < 4 * QUADS; chunk++)
            store_vector<4>((unsigned *)(x_row(row) + chunk * 16), {});
}

struct Putter {
    const Arguments &arguments;
    int tile, column_tile;

    template <int N>
    __device__ __forceinline__ void operator()(int i, int k, const Vector<float, N> &values) const {
        Vector<X_TYPE, N> exact, operand;
#pragma unroll
        for (int lane = 0; lane < N; lane++) {
            narrow(exact.at[lane], values.at[lane]);
            narrow(operand.at[lane], SIZE == 4 ? for_tf32(values.at[lane]) : values.at[lane]);
        }
        store_vector((X_TYPE *)x_row(i) + k, operand);
        if (KEEPS_X && i % COLUMN_TILES == column_tile && producer::row_of(arguments, tile, i) >= 0)
            store_vector(X_DATA + producer::row_of(arguments, tile, i) * DEPTH + k, exact);
    }
};

// ---- Multiplying ----

typedef float Sums[COLUMN_BLOCKS][ROW_BLOCKS][4];

struct Warp {
    int row, column, part; // the first of its share of the tile; its share of the depth
};

INLINE Warp own_warp() {
    const int warp = threadIdx.x / 32;
    return {warp % WARPS_DOWN * ROW_BLOCKS * 8,
            warp / WARPS_DOWN % WARPS_ACROSS * COLUMN_BLOCKS * 16,
            warp / (WARPS_DOWN * WARPS_ACROSS)};
}

INLINE void multiply(Warp warp, Sums &sums) {
    const int lane = threadIdx.x % 32;
#pragma unroll 2
    for (int quad = warp.part; quad < QUADS; quad += WARPS_DEEP) {
        unsigned x[ROW_BLOCKS][4], w[4];
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++)
            load_matrices(x[block],
                          x_row(warp.row + block * 8 + lane % 8) + quad * 64 + lane / 8 * 16);
#pragma unroll
        for (int i = 0; i < 2 * COLUMN_BLOCKS; i++) {
            const int half = i / COLUMN_BLOCKS, column = i % COLUMN_BLOCKS;
            load_matrices(w, w_row(warp.column + column * 16 + lane % 16) + quad * 64 + half * 32 +
                                 lane / 16 * 16);
#pragma unroll
            for (int word = 0; SIZE == 4 && word < 4; word++)
                w[word] = __float_as_uint(for_tf32(__uint_as_float(w[word])));
#pragma unroll
            for (int block = 0; block < ROW_BLOCKS; block++)
                multiply_tiles(X_TYPE(), sums[column][block], w, x[block][2 * half],
                               x[block][2 * half + 1]);
        }
    }
}

INLINE void store_sums(Warp warp, const Sums &sums) {
    const int lane = threadIdx.x % 32;
    float *corner = sum_row(warp.part, warp.row + lane % 4 * 2) + warp.column + lane / 4;
#pragma unroll
    for (int i = 0; i < COLUMN_BLOCKS * ROW_BLOCKS * 4; i++) {
        const int column = i / 4 / ROW_BLOCKS, block = i / 4 % ROW_BLOCKS;
        corner[(block * 8 + i % 2) * SUM_PITCH + column * 16 + i % 4 / 2 * 8] =
            sums[column][block][i % 4];
    }
}

// ---- Finishing. A thread has the same WIDTH columns of several rows. ----

constexpr int WIDTH = (COLUMNS | 4) & -(COLUMNS | 4);
constexpr int ACROSS = TILE_COLUMNS / WIDTH, DOWN = THREADS / ACROSS;
constexpr int OWN_ROWS = (TILE_ROWS + DOWN - 1) / DOWN;

struct Outputs {
    int places[OWN_ROWS]; // in Y, or -1
    Vector<BIAS_TYPE, WIDTH> bias;
    Vector<RESIDUAL_TYPE, WIDTH> residuals[OWN_ROWS];
};

INLINE void prepare_outputs(const Arguments &arguments, int tile, int first_column, Outputs &own) {
    const int column = first_column + threadIdx.x % ACROSS * WIDTH;
    const bool has_columns = threadIdx.x < DOWN * ACROSS && column < COLUMNS;
    if (HAS_BIAS)
        own.bias = load_vector<WIDTH>(BIAS_DATA + (has_columns ? column : 0));
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
        const int row = producer::row_of(arguments, tile, threadIdx.x / ACROSS + i * DOWN);
        own.places[i] = has_columns && row >= 0 ? row * COLUMNS + column : -1;
        if (HAS_RESIDUAL)
            own.residuals[i] = load_vector<WIDTH>(RESIDUAL_DATA + max(own.places[i], 0));
    }
}

INLINE void finish(const Arguments &arguments, const Outputs &own) {
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
        if (own.places[i] < 0)
            continue;
        Vector<float, WIDTH> total;
        Vector<Y_TYPE, WIDTH> result;
#pragma unroll
        for (int part = 0; part < WARPS_DEEP; part++) {
            const Vector<float, WIDTH> sums = load_vector<WIDTH>(
                sum_row(part, threadIdx.x / ACROSS + i * DOWN) + threadIdx.x % ACROSS * WIDTH);
#pragma unroll
            for (int k = 0; k < WIDTH; k++)
                total.at[k] = part ? total.at[k] + sums.at[k] : sums.at[k];
        }
#pragma unroll
        for (int k = 0; k < WIDTH; k++) {
            if (HAS_BIAS)
                total.at[k] += widen(own.bias.at[k]);
            if (HAS_RESIDUAL)
                total.at[k] += widen(own.residuals[i].at[k]);
            narrow(result.at[k], activate(total.at[k]));
        }
        store_vector(Y_DATA + own.places[i], result);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    fused_gemm(const Arguments arguments) {
    constexpr bool PREPARES_EARLY = OWN_ROWS <= 2; // registers allow it
    const int tile = blockIdx.x / COLUMN_TILES, column_tile = blockIdx.x % COLUMN_TILES;
    producer::Held held;
    Outputs outputs;
    producer::fetch(arguments, tile, true, held);
    // A block that cannot start beside the kernel before it fetches its rows first, and works on
    // them while W arrives.
    if (W_FIRST)
        load_w(arguments, column_tile * TILE_COLUMNS);
    pad_x();
    wait_for_inputs();
    let_next_start();

    producer::fetch(arguments, tile, false, held);
    if (!W_FIRST)
        load_w(arguments, column_tile * TILE_COLUMNS);
    if (PREPARES_EARLY)
        prepare_outputs(arguments, tile, column_tile * TILE_COLUMNS, outputs);
    producer::produce(arguments, tile, held, Putter{arguments, tile, column_tile});
    if (!PREPARES_EARLY)
        prepare_outputs(arguments, tile, column_tile * TILE_COLUMNS, outputs);
    wait_for_copies<0>();
    __syncthreads();

    const Warp warp = own_warp();
    Sums sums = {};
    if (warp.part < WARPS_DEEP)
        multiply(warp, sums);
    __syncthreads();
    if (warp.part < WARPS_DEEP)
        store_sums(warp, sums);
    __syncthreads();
    finish(arguments, outputs);
}
