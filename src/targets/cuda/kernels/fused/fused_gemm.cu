// A product on tensor cores whose X never passes through memory:
//     Y[m][n] = the epilogue of the sum of X[m][k] * W[n][k]
//
// A block has `producer` compute whole rows of X into shared memory, where TILE_N whole rows of W
// lie too. So it waits for memory once, and not for each slice of K. Blocks that differ only along
// N compute the same rows. With KEEPS_X, they share out storing them.
//
// The producer provides:
//     ITEMS, ITEM_ROWS              its shares of a tile, and the rows of X in each
//     row_of(tile, i)               the row of X that is row i of a tile, or -1
//     fetch(tile, weights, held)    starts to load its weights, or else its other operands
//     produce(tile, held, put)      calls put(i, k, neighbouring values), for absent rows too.
//                                   It stores any other results of row i if put.stores_row(i).
//
// W is the left operand of mma.sync, so that TILE_M may be as small as 8. Warps may also share out
// K. Their partial sums meet in shared memory, in a fixed order.

// It follows factors.cuh, tf32.cuh, and an Epilogue of render_epilogue.h.
PARAMETER(int, SHAPE_N);
PARAMETER(int, SHAPE_K);
PARAMETER(bool, KEEPS_X); // whether another step reads X too
PARAMETER(int, THREADS);  // of a block
PARAMETER(int, TILE_M);
PARAMETER(int, TILE_N);
PARAMETER(int, WARPS_M);        // that share out a tile along M
PARAMETER(int, WARPS_N);        // along N
PARAMETER(int, WARPS_K);        // and along K; any further warps only produce and store
PARAMETER(int, BLOCKS_AT_ONCE); // that have to fit a multiprocessor's registers
PARAMETER(bool, W_FIRST);       // whether W is fetched before the wait for the inputs

constexpr int SIZE = sizeof(X_TYPE), CHUNK = 16 / SIZE, CHUNKS = SHAPE_K / CHUNK;
constexpr int QUADS = (CHUNKS + 3) / 4;     // of chunks, in a row with its padding of zeros
constexpr int PITCH = (4 * QUADS + 1) * 16; // an odd number of chunks spreads rows over all banks
constexpr int PARTIAL_PITCH = TILE_N + 4;
constexpr int N_TILES = (SHAPE_N + TILE_N - 1) / TILE_N;
constexpr int M_BLOCKS = TILE_M / WARPS_M / 8, N_BLOCKS = TILE_N / WARPS_N / 16;

static_assert(sizeof(W_TYPE) == SIZE && (SIZE == 2 || SIZE == 4));
static_assert(SHAPE_N > 0 && SHAPE_K > 0 && SHAPE_K % CHUNK == 0, "rows are whole chunks");
static_assert(is_block_size(THREADS) && 32 * WARPS_M * WARPS_N * WARPS_K <= THREADS);
static_assert(TILE_M % (8 * WARPS_M) == 0 && TILE_N % (16 * WARPS_N) == 0, "mma.sync's shape");
static_assert(producer::ITEMS * producer::ITEM_ROWS <= TILE_M);
static_assert(BLOCKS_AT_ONCE > 0);

INLINE char *w_row(int row) {
    return shared_memory() + row * PITCH;
}
INLINE char *x_row(int row) {
    return w_row(TILE_N + row);
}

// These take the place of W and X.
INLINE float *partial_sums(int part, int row) {
    return (float *)shared_memory() + (part * TILE_M + row) * PARTIAL_PITCH;
}

// ---- Loading ----

INLINE void load_w(const Arguments &arguments, int first_n) {
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < TILE_N * 4 * QUADS; i += THREADS) {
        const int row = i / (4 * QUADS), chunk = i % (4 * QUADS);
        const bool valid = (CHUNKS % 4 == 0 || chunk < CHUNKS) &&
                           (SHAPE_N % TILE_N == 0 || first_n + row < SHAPE_N);
        copy_async<16>(w_row(row) + chunk * 16,
                       W_DATA + (valid ? (first_n + row) * SHAPE_K + chunk * CHUNK : 0), valid);
    }
    commit_copies();
}

INLINE void pad_x() {
    for (int row = threadIdx.x; row < TILE_M; row += THREADS)
#pragma unroll
        for (int chunk = CHUNKS; chunk < 4 * QUADS; chunk++)
            store_vector<4>((unsigned *)(x_row(row) + chunk * 16), {});
}

struct Putter {
    const Arguments &arguments;
    int tile, n_tile;

    __device__ __forceinline__ bool stores_row(int i) const { return i % N_TILES == n_tile; }

    template <int N>
    __device__ __forceinline__ void operator()(int i, int k, const float (&values)[N]) const {
        Vector<X_TYPE, N> exact, operand;
#pragma unroll
        for (int lane = 0; lane < N; lane++) {
            narrow(exact.at[lane], values[lane]);
            narrow(operand.at[lane], SIZE == 4 ? for_tf32(values[lane]) : values[lane]);
        }
        store_vector((X_TYPE *)x_row(i) + k, operand);
        if (KEEPS_X && stores_row(i) && producer::row_of(arguments, tile, i) >= 0)
            store_vector(X_DATA + producer::row_of(arguments, tile, i) * SHAPE_K + k, exact);
    }
};

// ---- Multiplying ----

typedef float Accumulators[N_BLOCKS][M_BLOCKS][4];

struct Warp {
    int m, n, part; // the first of its share of the tile; its share of K
};

INLINE Warp own_warp() {
    const int warp = threadIdx.x / 32;
    return {warp % WARPS_M * M_BLOCKS * 8, warp / WARPS_M % WARPS_N * N_BLOCKS * 16,
            warp / (WARPS_M * WARPS_N)};
}

INLINE void multiply(Warp warp, Accumulators &accumulators) {
    const int lane = threadIdx.x % 32;
#pragma unroll 2
    for (int quad = warp.part; quad < QUADS; quad += WARPS_K) {
        unsigned x[M_BLOCKS][4], w[4];
#pragma unroll
        for (int m_block = 0; m_block < M_BLOCKS; m_block++)
            load_matrices(x[m_block],
                          x_row(warp.m + m_block * 8 + lane % 8) + quad * 64 + lane / 8 * 16);
#pragma unroll
        for (int i = 0; i < 2 * N_BLOCKS; i++) {
            const int half = i / N_BLOCKS, n_block = i % N_BLOCKS;
            load_matrices(w, w_row(warp.n + n_block * 16 + lane % 16) + quad * 64 + half * 32 +
                                 lane / 16 * 16);
#pragma unroll
            for (int word = 0; SIZE == 4 && word < 4; word++)
                w[word] = __float_as_uint(for_tf32(__uint_as_float(w[word])));
#pragma unroll
            for (int m_block = 0; m_block < M_BLOCKS; m_block++)
                multiply_tiles(X_TYPE(), accumulators[n_block][m_block], w, x[m_block][2 * half],
                               x[m_block][2 * half + 1]);
        }
    }
}

INLINE void store_partial_sums(Warp warp, const Accumulators &accumulators) {
    const int lane = threadIdx.x % 32;
    float *corner = partial_sums(warp.part, warp.m + lane % 4 * 2) + warp.n + lane / 4;
#pragma unroll
    for (int i = 0; i < N_BLOCKS * M_BLOCKS * 4; i++) {
        const int n_block = i / 4 / M_BLOCKS, m_block = i / 4 % M_BLOCKS;
        corner[(m_block * 8 + i % 2) * PARTIAL_PITCH + n_block * 16 + i % 4 / 2 * 8] =
            accumulators[n_block][m_block][i % 4];
    }
}

// ---- Finishing. A thread has the same WIDTH neighbours along N for several m. ----

constexpr int WIDTH = Epilogue::LANES;
constexpr int THREADS_N = TILE_N / WIDTH, THREADS_M = THREADS / THREADS_N;
static_assert(WIDTH <= 4 && SHAPE_N % WIDTH == 0, "partial sums load as one vector");
static_assert(THREADS_N <= THREADS, "a block stores a whole row of its tile at once");
constexpr int OWN_M = (TILE_M + THREADS_M - 1) / THREADS_M;

// Operands that take no more registers than the sums are loaded ahead of the products.
constexpr bool HOLDS_OPERANDS = OWN_M * Epilogue::OPERAND_WORDS <= (OWN_M > 2 ? OWN_M * WIDTH : 16);

struct Outputs {
    int n, m[OWN_M]; // the latter are -1 where the thread has none
    Epilogue::Weights weights;
    Epilogue::Operands operands[OWN_M];
};

INLINE bool has_n(int n) {
    return (THREADS % THREADS_N == 0 || threadIdx.x < THREADS_M * THREADS_N) &&
           (SHAPE_N % TILE_N == 0 || n < SHAPE_N);
}

INLINE void load_weights(const Arguments &arguments, int n, Outputs &own) {
    own.n = has_n(n) ? n : 0;
    own.weights = Epilogue::load_weights(arguments, 0, own.n);
}

INLINE void locate_outputs(const Arguments &arguments, int tile, int n, Outputs &own) {
#pragma unroll
    for (int i = 0; i < OWN_M; i++) {
        const int m = producer::row_of(arguments, tile, threadIdx.x / THREADS_N + i * THREADS_M);
        own.m[i] = has_n(n) ? m : -1;
        if (HOLDS_OPERANDS)
            own.operands[i] = Epilogue::load_operands(arguments, 0, max(m, 0), own.n);
    }
}

INLINE void finish(const Arguments &arguments, Outputs &own) {
    Epilogue::prepare(own.weights);
#pragma unroll
    for (int i = 0; i < OWN_M; i++) {
        if (own.m[i] < 0)
            continue;
        if (!HOLDS_OPERANDS)
            own.operands[i] = Epilogue::load_operands(arguments, 0, own.m[i], own.n);
        float total[WIDTH];
#pragma unroll
        for (int part = 0; part < WARPS_K; part++) {
            const Vector<float, WIDTH> partial =
                load_vector<WIDTH>(partial_sums(part, threadIdx.x / THREADS_N + i * THREADS_M) +
                                   threadIdx.x % THREADS_N * WIDTH);
#pragma unroll
            for (int k = 0; k < WIDTH; k++)
                total[k] = part ? total[k] + partial.at[k] : partial.at[k];
        }
        Epilogue::finish(arguments, own.weights, own.operands[i], 0, own.m[i], own.n, total);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    fused_gemm(const Arguments arguments) {
    constexpr bool LOADS_EARLY = OWN_M <= 2; // registers allow it
    constexpr bool LOCATES_EARLY = LOADS_EARLY && HOLDS_OPERANDS && Epilogue::OPERAND_WORDS > 0;
    const int tile = blockIdx.x / N_TILES, n_tile = blockIdx.x % N_TILES;
    producer::Held held;
    Outputs outputs;
    producer::fetch(arguments, tile, true, held);
    // A block that cannot start beside the kernel before it fetches its rows first, and works on
    // them while W arrives.
    if (W_FIRST)
        load_w(arguments, n_tile * TILE_N);
    pad_x();
    wait_for_inputs();
    let_next_start();

    producer::fetch(arguments, tile, false, held);
    if (!W_FIRST)
        load_w(arguments, n_tile * TILE_N);
    const int n = n_tile * TILE_N + threadIdx.x % THREADS_N * WIDTH;
    if (LOADS_EARLY)
        load_weights(arguments, n, outputs);
    if (LOCATES_EARLY)
        locate_outputs(arguments, tile, n, outputs);
    producer::produce(arguments, tile, held, Putter{arguments, tile, n_tile});
    if (!LOADS_EARLY)
        load_weights(arguments, n, outputs);
    if (!LOCATES_EARLY)
        locate_outputs(arguments, tile, n, outputs);
    wait_for_copies<0>();
    __syncthreads();

    const Warp warp = own_warp();
    Accumulators accumulators = {};
    if (warp.part < WARPS_K)
        multiply(warp, accumulators);
    __syncthreads();
    if (warp.part < WARPS_K)
        store_partial_sums(warp, accumulators);
    __syncthreads();
    finish(arguments, outputs);
}
