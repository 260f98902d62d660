// The parameters of gemm.cu, and what follows from them.

// It follows factors.cuh, and an Epilogue of render_epilogue.h. Strides are in elements.
MACRO_PARAMETER(SHAPE_M);
PARAMETER(int, SHAPE_N);
PARAMETER(int, SHAPE_K);
PARAMETER(int, IN_CHANNELS); // of one group; all of K for a matmul
MACRO_PARAMETER(WINDOWED);   // whether it is a convolution, and follows window.cuh
MACRO_PARAMETER(X_ROW);      // the stride of m, or of an input pixel
MACRO_PARAMETER(W_ROW);      // the stride of n
MACRO_PARAMETER(X_BATCH);    // the strides of blockIdx.z: a matrix of the batch, or a group
MACRO_PARAMETER(W_BATCH);
PARAMETER(int, ACCESS); // the bytes of X or W that are known to be aligned and contiguous
MACRO_PARAMETER(ACCUMULATOR_TYPE);
MACRO_PARAMETER(HAS_CODES);   // whether W is bytes of codes; see gemm_codes.cuh
MACRO_PARAMETER(FURTHER_K);   // the depth of a second pair of factors, or 0; see gemm_further.cuh
MACRO_PARAMETER(BEFORE_NORM); // whether its result is a norm's input; see gemm_norm.cuh
MACRO_PARAMETER(AFTER_NORM);  // whether X is, and stands for that norm's result

PARAMETER(int, TILE_M);
PARAMETER(int, TILE_N);
PARAMETER(int, WARPS_M); // that share out a tile along M
PARAMETER(int, WARPS_N); // and along N
PARAMETER(int, STAGES);
PARAMETER(bool, THROUGH_REGISTERS); // whether slices come that way, for want of cp.async
PARAMETER(int, SPLIT);              // the blocks that share K, along blockIdx.y
MACRO_PARAMETER(CLUSTERED);     // whether those are a cluster. This and the next need hopper.cuh.
MACRO_PARAMETER(WARPGROUPS);    // whether to use wgmma
PARAMETER(int, BLOCKS_AT_ONCE); // that have to fit a multiprocessor's registers
PARAMETER(int, STAGED_WORDS); // of shared memory for each of the epilogue's Weights, or 0 for none

constexpr int SIZE = sizeof(X_TYPE), SLICE = 128 / SIZE, CHUNK = 16 / SIZE, PIECE = ACCESS / SIZE;
constexpr int FIRST_SLICES = (SHAPE_K + SLICE - 1) / SLICE; // of X and W
constexpr int ALL_SLICES = FIRST_SLICES + (FURTHER_K + SLICE - 1) / SLICE;
constexpr int SLICES = (ALL_SLICES + SPLIT - 1) / SPLIT;              // of one block
constexpr int STEPS = ALL_SLICES > 1 ? 4 : (SHAPE_K *SIZE + 31) / 32; // of 32 bytes, in a slice
constexpr bool SLICES_ARE_FULL = SLICES * SPLIT * SLICE == SHAPE_K + FURTHER_K;
constexpr bool PADS = WINDOWED && HAS_ZERO_POINT;
constexpr bool ALL_RESIDENT = SLICES <= STAGES;
constexpr int AHEAD = THROUGH_REGISTERS ? 1 : ALL_RESIDENT ? SLICES : STAGES - 1;
constexpr int CLUSTER = CLUSTERED ? SPLIT : 1;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128;

constexpr int THREADS = 32 * WARPS_M * WARPS_N, ROWS_AT_ONCE = THREADS / 8;
constexpr int X_COPIES = (TILE_M + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
constexpr int W_COPIES = (TILE_N + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
constexpr int M_BLOCKS = TILE_M / WARPS_M / 16, N_BLOCKS = TILE_N / WARPS_N / 8;
constexpr int N_TILES = (SHAPE_N + TILE_N - 1) / TILE_N;
constexpr int OWN_M = TILE_M / CLUSTER; // the rows that a block finishes
constexpr int N_OCTETS = TILE_N / 8;    // an octet is eight neighbours along N

static_assert((HAS_CODES || sizeof(W_TYPE) == SIZE) && sizeof(ACCUMULATOR_TYPE) == 4);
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
static_assert(SPLIT <= 8 && TILE_M % CLUSTER == 0 && CLUSTERED == (CLUSTER > 1));
static_assert(!THROUGH_REGISTERS || !WARPGROUPS);
#if WINDOWED
static_assert(SHAPE_K == FILTER_DEPTH * FILTER_HEIGHT * FILTER_WIDTH * IN_CHANNELS);
#else
static_assert(SHAPE_K == IN_CHANNELS);
#endif

// A 16-byte chunk of a row. The swizzle spreads eight rows over all banks, as wgmma expects.
INLINE char *chunk_at(char *tile, int row, int chunk) {
    return tile + row * 128 + ((chunk ^ (row & 7)) << 4);
}

struct Place {
    int m, n;
};

INLINE bool has_n(int n) {
    return SHAPE_N % TILE_N == 0 || n < SHAPE_N;
}

// After the stages come the partial sums of a cluster, the staged weights, and a norm's tables.
INLINE float *after_stages() {
    return (float *)(shared_memory() + (ALL_RESIDENT ? SLICES : STAGES) * STAGE_BYTES);
}
INLINE float *after_partial_sums() {
    return after_stages() + (CLUSTERED ? TILE_M * TILE_N : 0);
}
