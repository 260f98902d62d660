// The parameters of gemv.cu, and what follows from them.

// It follows an Epilogue of render_epilogue.h, and with HAS_CODES codes.cuh.
MACRO_PARAMETER(SHAPE_M);
PARAMETER(int, SHAPE_N); // of the result
PARAMETER(int, SHAPE_K);
MACRO_PARAMETER(X_TYPE);
MACRO_PARAMETER(X_DATA);
MACRO_PARAMETER(HAS_CODES); // otherwise the weights have X's type
PARAMETER(int, W_BITS);     // of one weight
PARAMETER(int, W_PITCH);    // the bytes from one channel to the next
MACRO_PARAMETER(FIRST_W);   // the members of a Matrix
// Whether each result has two sums. The second is of channel n + SECOND_START of SECOND_W.
PARAMETER(bool, PAIRED);
MACRO_PARAMETER(SECOND_W);
PARAMETER(int, SECOND_START);

PARAMETER(int, ROWS); // of X, that a block takes
PARAMETER(int, TILE); // the channels that it sums at a time; if PAIRED, half of them of each matrix
PARAMETER(int, WARPS);
PARAMETER(int, STAGES);
PARAMETER(int, BLOCKS_AT_ONCE); // that have to fit a multiprocessor's registers
MACRO_PARAMETER(USES_MMA);
PARAMETER(int, STAGE_BYTES);
PARAMETER(int, X_PITCH); // the bytes of a row of X in shared memory

constexpr int THREADS = 32 * WARPS, X_SIZE = sizeof(X_TYPE);
constexpr int COLUMNS = PAIRED ? TILE / 2 : TILE, TILES = (SHAPE_N + COLUMNS - 1) / COLUMNS;

// The weights in a word, in a chunk of 16 bytes, and in a slice of 128.
constexpr int WORD = 32 / W_BITS, CHUNK = 4 * WORD, SLICE = 8 * CHUNK;
constexpr int SLICES = (SHAPE_K + SLICE - 1) / SLICE;
constexpr int TURNS = (SLICES + WARPS - 1) / WARPS; // a warp's slices of one tile
constexpr int PADDED_K = (SHAPE_K + 2 * CHUNK - 1) / (2 * CHUNK) * (2 * CHUNK);

static_assert(SHAPE_N > 0 && SHAPE_K > 0 && Epilogue::LANES == 1);
static_assert(W_PITCH % 16 == 0 && (HAS_CODES || SHAPE_K % CHUNK == 0));
static_assert(TILE == 16 || (!PAIRED && (TILE == 8 || TILE == 4)));
static_assert(is_block_size(THREADS) && is_power_of_two(WARPS) && STAGES > 0);
static_assert(is_power_of_two(ROWS) && ROWS <= 8 && ROWS * COLUMNS <= THREADS);
static_assert(STAGE_BYTES % 16 == 0 && STAGE_BYTES >= TILE * 128);
static_assert(X_PITCH % 16 == 0 && X_PITCH >= PADDED_K * X_SIZE);
static_assert(!USES_MMA || X_SIZE == 2);

struct Matrix {
    const char *elements, *scales, *zero_points;
    const float *table;
};

// A tile's lines are its channels. From the ninth on, those of a pair are the second matrix's.
INLINE Matrix matrix_of(const Arguments &arguments, int line) {
    return PAIRED && line >= 8 ? Matrix{SECOND_W} : Matrix{FIRST_W};
}

// Past the last it gives the last again, which spares the branches.
INLINE int channel_of(int tile, int line) {
    const int n = tile * COLUMNS + line % COLUMNS;
    return (SHAPE_N % COLUMNS ? min(n, SHAPE_N - 1) : n) + (PAIRED && line >= 8 ? SECOND_START : 0);
}

INLINE bool has_slice(int slice) {
    return SLICES % WARPS == 0 || slice < SLICES;
}

INLINE bool has_k(int k) {
    return SHAPE_K % SLICE == 0 || k < SHAPE_K;
}

// Shared memory has the warps' sums of two tiles, two tables, the rows of X, and the warps' stages.
constexpr int TABLES_START = 2 * WARPS * ROWS * 16 * 4, X_START = TABLES_START + 128;
constexpr int STAGES_START = (X_START + ROWS * X_PITCH + 127) / 128 * 128;

INLINE float *sums_of(int parity, int warp, int m) {
    return (float *)shared_memory() + ((parity * WARPS + warp) * ROWS + m) * 16;
}

INLINE float *table_of(int line) {
    return (float *)(shared_memory() + TABLES_START) + (PAIRED && line >= 8 ? 16 : 0);
}

INLINE X_TYPE *row_of_x(int m) {
    return (X_TYPE *)(shared_memory() + X_START + m * X_PITCH);
}

INLINE char *stage_at(int stage) {
    return shared_memory() + STAGES_START + (threadIdx.x / 32 * STAGES + stage) * STAGE_BYTES;
}

// The swizzle spreads eight lines over all banks.
INLINE char *chunk_at(char *stage, int line, int chunk) {
    return stage + line * 128 + ((chunk ^ (line & 7)) << 4);
}
