// Matmul, and convolution as a matmul, on tensor cores:
//     Y[m][n] = the epilogue of the sum of X[m][k] * W[n][k]
// For a convolution m is an output pixel, n an output channel, and k runs over taps and then input
// channels.
//
// A block has TILE_M by TILE_N accumulators. Slices of 128 bytes along K pass through STAGES
// buffers in shared memory, and the first weights are fetched while the kernel before still runs.
// With SPLIT above 1, the blocks of a cluster share K, and each then finishes a part of TILE_M.
//
// The products come from mma.sync, or with WARPGROUPS from wgmma. Both give a thread two
// neighbours in every eight along N. W's rows are permuted on their way in so that, of every 32
// along N, those are eight neighbours, which go to memory as one vector.

// It follows factors.cuh, and an Epilogue of render_epilogue.h. Strides are in elements.
MACRO_PARAMETER(SHAPE_M);
PARAMETER(int, SHAPE_N);
PARAMETER(int, SHAPE_K);
PARAMETER(int, IN_CHANNELS); // of one group; all of K for a matmul
MACRO_PARAMETER(WINDOWED);   // whether it is a convolution, and follows window.cuh
PARAMETER(bool, TRANSPOSED); // whether that is a transposed one
MACRO_PARAMETER(X_ROW);      // the stride of m, or of an input pixel
MACRO_PARAMETER(W_ROW);      // the stride of n
MACRO_PARAMETER(X_BATCH);    // the strides of blockIdx.z: a matrix of the batch, or a group
MACRO_PARAMETER(W_BATCH);
PARAMETER(int, ACCESS); // the bytes of X or W that are known to be aligned and contiguous
MACRO_PARAMETER(ACCUMULATOR_TYPE);

PARAMETER(int, TILE_M);
PARAMETER(int, TILE_N);
PARAMETER(int, WARPS_M); // that share out a tile along M
PARAMETER(int, WARPS_N); // and along N
PARAMETER(int, STAGES);
PARAMETER(int, SPLIT);          // the blocks of a cluster, along blockIdx.y
MACRO_PARAMETER(CLUSTERED);     // whether SPLIT is above 1. This and the next need hopper.cuh.
MACRO_PARAMETER(WARPGROUPS);    // whether to use wgmma
PARAMETER(int, BLOCKS_AT_ONCE); // that have to fit a multiprocessor's registers
PARAMETER(int, STAGED_WORDS); // of shared memory for each of the epilogue's Weights, or 0 for none

constexpr int SIZE = sizeof(X_TYPE), SLICE = 128 / SIZE, CHUNK = 16 / SIZE, PIECE = ACCESS / SIZE;
constexpr int SLICES = ((SHAPE_K + SLICE - 1) / SLICE + SPLIT - 1) / SPLIT; // of one block
constexpr int STEPS = SHAPE_K >= SLICE ? 4 : (SHAPE_K * SIZE + 31) / 32; // of 32 bytes, in a slice
constexpr bool PADS = WINDOWED && HAS_ZERO_POINT;
constexpr bool ALL_RESIDENT = SLICES <= STAGES;
constexpr int AHEAD = ALL_RESIDENT ? SLICES : STAGES - 1;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128;

constexpr int THREADS = 32 * WARPS_M * WARPS_N, ROWS_AT_ONCE = THREADS / 8;
constexpr int X_COPIES = (TILE_M + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
constexpr int W_COPIES = (TILE_N + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
constexpr int M_BLOCKS = TILE_M / WARPS_M / 16, N_BLOCKS = TILE_N / WARPS_N / 8;
constexpr int N_TILES = (SHAPE_N + TILE_N - 1) / TILE_N;

static_assert(sizeof(W_TYPE) == SIZE && sizeof(ACCUMULATOR_TYPE) == 4);
static_assert(SHAPE_N > 0 && SHAPE_K > 0 && Epilogue::LANES == 8);
static_assert(is_power_of_two(ACCESS) && ACCESS >= SIZE && ACCESS <= 16);
static_assert(IN_CHANNELS % PIECE == 0, "a piece lies within one tap");
static_assert(!PADS || ACCESS >= 4, "padding is stored in whole words");
static_assert(is_block_size(THREADS) && BLOCKS_AT_ONCE > 0);
static_assert(TILE_M % (16 * WARPS_M) == 0, "a warp takes whole blocks of 16 along M");
static_assert(TILE_N % (32 * WARPS_N) == 0, "W's rows are permuted within each 32");
static_assert(!WARPGROUPS || (WARPS_M % 4 == 0 && TILE_N / WARPS_N <= 256), "wgmma's shapes");
static_assert(STAGED_WORDS ? STAGED_WORDS % 4 == 0 && sizeof(Epilogue::Weights) <= 4 * STAGED_WORDS
                           : !Epilogue::PREPARES);
static_assert(AHEAD > 0, "one slice is loaded while another is multiplied");
static_assert(SPLIT <= 8 && TILE_M % SPLIT == 0 && CLUSTERED == (SPLIT > 1));
#if WINDOWED
static_assert(SHAPE_K == FILTER_HEIGHT * FILTER_WIDTH * IN_CHANNELS);
#else
static_assert(SHAPE_K == IN_CHANNELS);
#endif

// A 16-byte chunk of a row. The swizzle spreads eight rows over all banks, as wgmma expects.
INLINE char *chunk_at(char *tile, int row, int chunk) {
    return tile + row * 128 + ((chunk ^ (row & 7)) << 4);
}

INLINE void copy_piece(char *to, const X_TYPE *base, int offset, bool valid) {
    if constexpr (ACCESS >= 4)
        copy_async<ACCESS>(to, base + (valid ? offset : 0), valid);
    else
        *(X_TYPE *)to = valid ? base[offset] : Type<X_TYPE>();
}

INLINE void fill_piece(char *to, unsigned word) {
    Vector<unsigned, (ACCESS + 3) / 4> piece;
#pragma unroll
    for (unsigned &part : piece.at)
        part = word;
    store_vector((unsigned *)to, piece);
}

// Tensor cores cut a float to TF32. Half a unit added first makes that a rounding, without which
// the bias would grow with every layer.
INLINE unsigned rounded(unsigned bits) {
    if constexpr (SIZE == 4)
        return __float_as_uint(__uint_as_float(bits & 0xFF800000) * 0x1p-11f +
                               __uint_as_float(bits));
    return bits;
}

// ---- Loading. A thread copies the same chunk of several rows. ----

struct Source {
    int offset; // of the row's first element, or of the corner of its window
    int top, left;
    bool valid;
};

INLINE Source locate_row(const Arguments &arguments, int m) {
#if WINDOWED
    const unsigned line = (unsigned)m / OUT_WIDTH, image = line / OUT_HEIGHT;
    const int y = line - image * OUT_HEIGHT, x = m - line * OUT_WIDTH;
    if (TRANSPOSED)
        return {(int)image * IN_HEIGHT * IN_WIDTH * X_ROW, y + PADDING_H, x + PADDING_W,
                m < SHAPE_M};
    const int top = y * STRIDE_H - PADDING_H, left = x * STRIDE_W - PADDING_W;
    return {(((int)image * IN_HEIGHT + top) * IN_WIDTH + left) * X_ROW, top, left, m < SHAPE_M};
#else
    return {m * X_ROW, 0, 0, m < SHAPE_M};
#endif
}

// `padding` has X's zero point in every byte. It is stored after all the copies have started, since
// a copy that follows a store has to wait for it.
INLINE void load_x(const Arguments &arguments, char *tile, const Source (&sources)[X_COPIES],
                   unsigned padding, int slice) {
    const X_TYPE *base = X_DATA + (int)blockIdx.z * X_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int piece = 0; piece < CHUNK; piece += PIECE) {
        const unsigned k = slice * SLICE + chunk * CHUNK + piece;
        const bool in_k = SHAPE_K % (SLICE * SPLIT) == 0 || k < SHAPE_K;
#pragma unroll
        for (int turn = 0; turn < (PADS ? 2 : 1) * X_COPIES; turn++) {
            const int i = turn % X_COPIES, row = threadIdx.x / 8 + i * ROWS_AT_ONCE;
            bool valid = in_k && sources[i].valid;
#if WINDOWED
            const unsigned tap = k / IN_CHANNELS;
            const int dy = tap / FILTER_WIDTH * DILATION_H, dx = tap % FILTER_WIDTH * DILATION_W;
            int y = sources[i].top + dy, x = sources[i].left + dx;
            int offset = (dy * IN_WIDTH + dx) * X_ROW + (int)(k % IN_CHANNELS);
            if (TRANSPOSED) {
                y -= 2 * dy, x -= 2 * dx;
                valid = valid && y % STRIDE_H == 0 && x % STRIDE_W == 0;
                y /= STRIDE_H, x /= STRIDE_W;
                offset = (y * IN_WIDTH + x) * X_ROW + (int)(k % IN_CHANNELS);
            }
            valid = valid && (unsigned)y < (unsigned)IN_HEIGHT && (unsigned)x < (unsigned)IN_WIDTH;
#else
            const int offset = k;
#endif
            if ((TILE_M % ROWS_AT_ONCE != 0 && row >= TILE_M) || chunk >= 2 * STEPS)
                continue;
            char *to = chunk_at(tile, row, chunk) + piece * SIZE;
            if (turn < X_COPIES && (!PADS || valid))
                copy_piece(to, base, sources[i].offset + offset, valid);
            if (turn >= X_COPIES && !valid)
                fill_piece(to, padding);
        }
    }
}

INLINE void load_w(const Arguments &arguments, char *tile, int first_n, int slice) {
    const W_TYPE *base = W_DATA + (int)blockIdx.z * W_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < W_COPIES; i++) {
        const int row = threadIdx.x / 8 + i * ROWS_AT_ONCE;
        const int n = first_n + (row & ~30) + (row & 6) * 4 + (row & 24) / 4;
#pragma unroll
        for (int piece = 0; piece < CHUNK; piece += PIECE) {
            const int k = slice * SLICE + chunk * CHUNK + piece;
            const bool valid = (SHAPE_K % (SLICE * SPLIT) == 0 || k < SHAPE_K) &&
                               (SHAPE_N % TILE_N == 0 || n < SHAPE_N);
            if ((TILE_N % ROWS_AT_ONCE == 0 || row < TILE_N) && chunk < 2 * STEPS)
                copy_piece(chunk_at(tile, row, chunk) + piece * SIZE, base, n * W_ROW + k, valid);
        }
    }
}

// ---- Multiplying ----

typedef ACCUMULATOR_TYPE Accumulators[M_BLOCKS][N_BLOCKS][4];

// The first m of the tile that the thread's warp computes in one block of 16.
INLINE int first_m_of(int block) {
    return (block * WARPS_M + threadIdx.x / 32 % WARPS_M) * 16;
}
INLINE int first_n_of_warp() {
    return threadIdx.x / 32 / WARPS_M * N_BLOCKS * 8;
}

#if WARPGROUPS

INLINE void before_barrier(char *stage) {
#pragma unroll
    for (int i = 0; SIZE == 4 && i < X_COPIES + W_COPIES; i++) {
        const int row = threadIdx.x / 8 + (i < X_COPIES ? i : i - X_COPIES) * ROWS_AT_ONCE;
        unsigned *own =
            (unsigned *)chunk_at(stage + (i < X_COPIES ? 0 : TILE_M * 128), row, threadIdx.x % 8);
        if (row >= (i < X_COPIES ? TILE_M : TILE_N))
            continue;
        const Vector<unsigned, 4> v = load_vector<4>(own);
        store_vector<4>(own,
                        {{rounded(v.at[0]), rounded(v.at[1]), rounded(v.at[2]), rounded(v.at[3])}});
    }
    publish_tiles();
}

INLINE void start_multiplying(char *stage, Accumulators &accumulators) {
    const Bits a = describe_tile(stage + first_m_of(0) / 64 * 64 * 128);
    const Bits b = describe_tile(stage + (TILE_M + first_n_of_warp()) * 128);
    begin_products();
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int block = 0; block < M_BLOCKS; block++)
            start_product(accumulators[block], a + (block * WARPS_M * 16 * 128 + step * 32) / 16,
                          b + step * 2);
    commit_products();
}

INLINE void end_multiplying(Accumulators &accumulators) {
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < M_BLOCKS * N_BLOCKS * 4; i++)
        pin(accumulators[i / 4 / N_BLOCKS][i / 4 % N_BLOCKS][i % 4]);
}

#else

INLINE void before_barrier(char *) {}
INLINE void end_multiplying(Accumulators &) {}

INLINE void load_fragment(unsigned (&to)[4], char *tile, int row, int chunk) {
    load_matrices(to, chunk_at(tile, row, chunk));
#pragma unroll
    for (int i = 0; i < 4; i++)
        to[i] = rounded(to[i]);
}

template <typename T, typename Accumulator>
INLINE void add_product(T type, Accumulator (&accumulators)[4], const unsigned (&a)[4], unsigned b0,
                        unsigned b1) {
    multiply_tiles(type, accumulators, a, b0, b1);
}

// On Ada and on GeForce Blackwell, an FP8 mma keeps only 13 bits of its accumulators' fraction. So
// each starts from zero, and the error does not grow with K.
template <typename Accumulator>
INLINE void add_product(Float8 type, Accumulator (&accumulators)[4], const unsigned (&a)[4],
                        unsigned b0, unsigned b1) {
    Accumulator part[4] = {};
    multiply_tiles(type, part, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        accumulators[i] += part[i];
}

INLINE void start_multiplying(char *stage, Accumulators &accumulators) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        unsigned a[M_BLOCKS][4], b[4];
#pragma unroll
        for (int block = 0; block < M_BLOCKS; block++)
            load_fragment(a[block], stage, first_m_of(block) + lane % 16, 2 * step + lane / 16);
#pragma unroll
        for (int pair = 0; pair < N_BLOCKS; pair += 2) {
            load_fragment(b, stage + TILE_M * 128,
                          first_n_of_warp() + pair * 8 + lane / 16 * 8 + lane % 8,
                          2 * step + lane / 8 % 2);
#pragma unroll
            for (int block = 0; block < M_BLOCKS; block++) {
                add_product(Type<X_TYPE>(), accumulators[block][pair], a[block], b[0], b[1]);
                add_product(Type<X_TYPE>(), accumulators[block][pair + 1], a[block], b[2], b[3]);
            }
        }
    }
}

#endif

// ---- Finishing. An octet is eight neighbours along N. ----

constexpr int OWN_M = TILE_M / SPLIT, N_OCTETS = TILE_N / 8;
constexpr int HELD_OCTETS = M_BLOCKS * N_BLOCKS / 2; // in a thread's accumulators
constexpr int OCTETS = SPLIT > 1 ? (OWN_M *N_OCTETS + THREADS - 1) / THREADS
                                 : HELD_OCTETS; // that it stores

struct Place {
    int m, n;
};

INLINE Place held_octet(int i) {
    const int lane = threadIdx.x % 32, m_group = i / (N_BLOCKS / 4);
    return {first_m_of(m_group / 2) + m_group % 2 * 8 + lane / 4,
            first_n_of_warp() + i % (N_BLOCKS / 4) * 32 + lane % 4 * 8};
}

INLINE float held_accumulator(const Accumulators &accumulators, int i, int element) {
    const int m_group = i / (N_BLOCKS / 4);
    return (float)accumulators[m_group / 2][i % (N_BLOCKS / 4) * 4 + element / 2]
                              [m_group % 2 * 2 + element % 2];
}

// Where in the result the thread's octet i lies. One that it does not have lies past the last m.
INLINE Place stored_octet(const Arguments &arguments, Place corner, int i) {
    if (SPLIT == 1)
        return {corner.m + held_octet(i).m, corner.n + held_octet(i).n};
    const int octet = threadIdx.x + i * THREADS, m = octet / N_OCTETS;
    return {m < OWN_M ? corner.m + (int)blockIdx.y * OWN_M + m : SHAPE_M,
            corner.n + octet % N_OCTETS * 8};
}

INLINE bool has_n(int n) {
    return SHAPE_N % TILE_N == 0 || n < SHAPE_N;
}

// After the stages come the partial sums of a split, and then the staged weights.
INLINE float *after_stages() {
    return (float *)(shared_memory() + (ALL_RESIDENT ? SLICES : STAGES) * STAGE_BYTES);
}
INLINE Epilogue::Weights &staged_weights(int octet) {
    return *(Epilogue::Weights *)(after_stages() + (SPLIT > 1 ? TILE_M * TILE_N : 0) +
                                  octet * STAGED_WORDS);
}

// Weights that would take too many registers, or need preparing, wait in shared memory.
INLINE void stage_weights(const Arguments &arguments, int first_n) {
    const int n = first_n + threadIdx.x * 8;
    if (threadIdx.x >= N_OCTETS || !has_n(n))
        return;
    Epilogue::Weights weights = Epilogue::load_weights(arguments, blockIdx.z, n);
    Epilogue::prepare(weights);
    staged_weights(threadIdx.x) = weights;
}

#if CLUSTERED

// Each block has room for all blocks' partial sums of its own part of M, in two halves of an octet.
INLINE float *partial_sums(int block, int half, int octet) {
    return after_stages() + ((block * 2 + half) * OWN_M * N_OCTETS + octet) * 4;
}

INLINE void exchange_partial_sums(const Arguments &arguments, const Accumulators &accumulators,
                                  Place corner) {
    cluster_wait(); // for the other blocks to have started
#pragma unroll
    for (int i = 0; i < 2 * HELD_OCTETS; i++) {
        const Place place = held_octet(i / 2);
        const int first = i % 2 * 4;
        if (corner.m + place.m < SHAPE_M)
            store_to_block(
                place.m / OWN_M,
                partial_sums(blockIdx.y, i % 2, place.m % OWN_M * N_OCTETS + place.n / 8),
                held_accumulator(accumulators, i / 2, first),
                held_accumulator(accumulators, i / 2, first + 1),
                held_accumulator(accumulators, i / 2, first + 2),
                held_accumulator(accumulators, i / 2, first + 3));
    }
    cluster_arrive();
    cluster_wait();
}

INLINE void total_of(const Accumulators &, int i, float (&total)[8]) {
#pragma unroll
    for (int k = 0; k < 2 * SPLIT; k++) {
        const Vector<float, 4> part =
            load_vector<4>(partial_sums(k / 2, k % 2, threadIdx.x + i * THREADS));
#pragma unroll
        for (int element = 0; element < 4; element++)
            total[k % 2 * 4 + element] =
                k < 2 ? part.at[element] : total[k % 2 * 4 + element] + part.at[element];
    }
}

#else

INLINE void exchange_partial_sums(const Arguments &, const Accumulators &, Place) {}

INLINE void total_of(const Accumulators &accumulators, int i, float (&total)[8]) {
#pragma unroll
    for (int element = 0; element < 8; element++)
        total[element] = held_accumulator(accumulators, i, element);
}

#endif

// What the epilogue loads. Where registers allow, that is loaded ahead of the products. Otherwise
// it is loaded after them, for as many octets at once as there is room for.
constexpr int WEIGHTS = SPLIT > 1 ? OCTETS : N_BLOCKS / 4; // octet i has number i % WEIGHTS
constexpr int REGISTERS = 65536 / (THREADS * BLOCKS_AT_ONCE) / 8 * 8;
constexpr int FREE_REGISTERS = (REGISTERS < 255 ? REGISTERS : 255) - 8 * HELD_OCTETS;

INLINE constexpr int words_for(int octets) {
    return (STAGED_WORDS ? 0 : (octets < WEIGHTS ? octets : WEIGHTS) * Epilogue::WEIGHT_WORDS) +
           octets * Epilogue::OPERAND_WORDS;
}
INLINE constexpr int octets_within(int words) {
    int octets = OCTETS;
    while (octets > 1 && words_for(octets) > words)
        octets = (octets + 1) / 2;
    return octets;
}

constexpr bool LOADS_EARLY = OCTETS <= 4 && words_for(OCTETS) <= FREE_REGISTERS - 32;
constexpr int AT_ONCE = octets_within(FREE_REGISTERS - 16);

struct Held {
    Epilogue::Weights weights[WEIGHTS];
    Epilogue::Operands operands[OCTETS];
};

INLINE void load_weights(const Arguments &arguments, Place corner, int first, Held &held) {
#pragma unroll
    for (int i = first; !STAGED_WORDS && i < first + AT_ONCE && i < OCTETS; i++) {
        const int n = stored_octet(arguments, corner, i).n;
        if ((i < WEIGHTS || AT_ONCE < WEIGHTS) && has_n(n))
            held.weights[i % WEIGHTS] = Epilogue::load_weights(arguments, blockIdx.z, n);
    }
}

INLINE void load_operands(const Arguments &arguments, Place corner, int first, Held &held) {
#pragma unroll
    for (int i = first; i < first + AT_ONCE && i < OCTETS; i++) {
        const Place place = stored_octet(arguments, corner, i);
        if (place.m < SHAPE_M && has_n(place.n))
            held.operands[i] = Epilogue::load_operands(arguments, blockIdx.z, place.m, place.n);
    }
}

INLINE void finish(const Arguments &arguments, const Accumulators &accumulators, Place corner,
                   Held &held) {
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        if (i > 0 && i % AT_ONCE == 0) {
            load_weights(arguments, corner, i, held);
            load_operands(arguments, corner, i, held);
        }
        const Place place = stored_octet(arguments, corner, i);
        if (place.m >= SHAPE_M || !has_n(place.n))
            continue;
        float total[8];
        total_of(accumulators, i, total);
        if constexpr (STAGED_WORDS > 0)
            held.weights[i % WEIGHTS] = staged_weights((unsigned)(place.n - corner.n) / 8);
        Epilogue::finish(arguments, held.weights[i % WEIGHTS], held.operands[i], blockIdx.z,
                         place.m, place.n, total);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    gemm(const Arguments arguments) {
    char *const stages = shared_memory();
    const Place corner = {(int)(blockIdx.x / N_TILES) * TILE_M,
                          (int)(blockIdx.x % N_TILES) * TILE_N};
    const int first_slice = SPLIT > 1 ? blockIdx.y * SLICES : 0;
    Held held = {};
    Source sources[X_COPIES];
#if CLUSTERED
    cluster_arrive_relaxed();
#endif
    if (!W_IS_CONSTANT)
        wait_for_inputs();
#pragma unroll
    for (int slice = 0; slice < AHEAD; slice++)
        load_w(arguments, stages + slice * STAGE_BYTES + TILE_M * 128, corner.n,
               first_slice + slice);

    const unsigned padding = 0x01010101u * ((int)load_zero_point(arguments) & 255);
    if (LOADS_EARLY)
        load_weights(arguments, corner, 0, held);
#pragma unroll
    for (int i = 0; i < X_COPIES; i++)
        sources[i] = locate_row(arguments, corner.m + threadIdx.x / 8 + i * ROWS_AT_ONCE);

    // An independent kernel waits only at its end. It must not read through the L1 cache till then.
    const bool waits_last =
        ACCESS == 16 && Epilogue::LOADS_ONLY_CONSTANTS && arguments.pdl_independent;
    if (!waits_last)
        wait_for_inputs();
    let_next_start();
#pragma unroll
    for (int slice = 0; slice < AHEAD; slice++) {
        load_x(arguments, stages + slice * STAGE_BYTES, sources, padding, first_slice + slice);
        commit_copies();
    }
    if (LOADS_EARLY)
        load_operands(arguments, corner, 0, held);
    if (STAGED_WORDS)
        stage_weights(arguments, corner.n);

    Accumulators accumulators = {};
#pragma unroll 1
    for (int slice = 0, now = 0, vacant = AHEAD; slice < SLICES; slice++) {
        wait_for_copies<AHEAD - 1>();
        before_barrier(stages + now * STAGE_BYTES);
        __syncthreads();
        if (WARPGROUPS)
            start_multiplying(stages + now * STAGE_BYTES, accumulators);
        if (!ALL_RESIDENT && slice + AHEAD < SLICES) {
            load_w(arguments, stages + vacant * STAGE_BYTES + TILE_M * 128, corner.n,
                   first_slice + slice + AHEAD);
            load_x(arguments, stages + vacant * STAGE_BYTES, sources, padding,
                   first_slice + slice + AHEAD);
        }
        commit_copies();
        if (!WARPGROUPS)
            start_multiplying(stages + now * STAGE_BYTES, accumulators);
        end_multiplying(accumulators);
        vacant = now;
        now = now + 1 == STAGES ? 0 : now + 1;
    }

    if (!LOADS_EARLY) {
        load_weights(arguments, corner, 0, held);
        load_operands(arguments, corner, 0, held);
    }
    exchange_partial_sums(arguments, accumulators, corner);
    finish(arguments, accumulators, corner, held);
    if (waits_last)
        wait_for_inputs();
}
