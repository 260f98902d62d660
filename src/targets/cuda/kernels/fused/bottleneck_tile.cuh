// bottleneck.cu's parameters, its shared memory, and the loading of that.

// The namespaces `expansion`, `depthwise` and `projection` have the factors and epilogues. It
// follows the depthwise convolution's window.cuh, tf32.cuh, and hopper.cuh if CLUSTERED.
PARAMETER(int, IN_CHANNELS);
PARAMETER(int, WIDE_CHANNELS);
PARAMETER(int, OUT_CHANNELS);
PARAMETER(int, THREADS);        // of a block
PARAMETER(int, BLOCKS_AT_ONCE); // that have to fit a multiprocessor's registers
PARAMETER(int, SHARED_BYTES);
PARAMETER(int, TILE_HEIGHT);
PARAMETER(int, TILE_WIDTH);
PARAMETER(int, PATCH_HEIGHT);
PARAMETER(int, PATCH_WIDTH);
PARAMETER(int, INSIDE_HEIGHT); // the most of a span that can lie inside an image
PARAMETER(int, INSIDE_WIDTH);
PARAMETER(int, GROUPS);        // of 32 channels, in a slice. A warp keeps to one.
PARAMETER(int, STAGES);        // the slices whose weights shared memory holds
PARAMETER(int, EXPAND_BLOCKS); // of 16 pixels, that a warp expands together
PARAMETER(int, WIDE_PITCH);    // the bytes between two expanded pixels of a group
PARAMETER(int, APART);         // the pixels between two that lie in opposite halves of the banks
PARAMETER(int, WARPS_M);       // that share out the projection's pixels
PARAMETER(int, WARPS_N);       // and its channels; any further warps skip it
PARAMETER(int, SPLIT);         // the blocks of a cluster, along blockIdx.y
MACRO_PARAMETER(CLUSTERED);    // whether SPLIT is above 1

typedef expansion::Operand Element;
typedef expansion::Epilogue Expand;
typedef depthwise::Epilogue Convolve;
typedef projection::Epilogue Project;

INLINE constexpr int divide_up(int a, int b) {
    return (a + b - 1) / b;
}

constexpr int SIZE = sizeof(Element), CHUNK = 16 / SIZE, GROUP = 32, SLICE = GROUPS * GROUP;
constexpr int SLICES = divide_up(WIDE_CHANNELS, SLICE), WAYS = THREADS / 32 / GROUPS;
constexpr bool HOLDS_ALL_WEIGHTS = STAGES * SPLIT >= SLICES;
constexpr int FILTER_STAGES = STAGES + !HOLDS_ALL_WEIGHTS, TAPS = FILTER_HEIGHT * FILTER_WIDTH;

INLINE constexpr int span_height(int outputs) {
    return (outputs - 1) * STRIDE_H + (FILTER_HEIGHT - 1) * DILATION_H + 1;
}
INLINE constexpr int span_width(int outputs) {
    return (outputs - 1) * STRIDE_W + (FILTER_WIDTH - 1) * DILATION_W + 1;
}

constexpr int SPAN_HEIGHT = span_height(TILE_HEIGHT), SPAN_WIDTH = span_width(TILE_WIDTH);
constexpr int TILE_PIXELS = TILE_HEIGHT * TILE_WIDTH;
constexpr int IN_BLOCKS = divide_up(INSIDE_HEIGHT * INSIDE_WIDTH, 16);
constexpr int TILE_BLOCKS = divide_up(TILE_PIXELS, 16), OUT_BLOCKS = divide_up(OUT_CHANNELS, 16);

// A product takes two chunks at a step. An odd number of them spreads rows over all banks.
constexpr int IN_STEPS = divide_up(IN_CHANNELS, 2 * CHUNK), IN_PITCH = (2 * IN_STEPS + 1) * 16;
constexpr int SLICE_STEPS = SLICE / (2 * CHUNK), SLICE_PITCH = (2 * SLICE_STEPS + 1) * 16;

struct Shared {
    char inputs[16 * IN_BLOCKS][IN_PITCH];
    char expansion_weights[STAGES][SLICE][IN_PITCH];
    char expanded[GROUPS][SPAN_HEIGHT * SPAN_WIDTH][WIDE_PITCH];
    Element filters[FILTER_STAGES][SLICE * TAPS];
    char convolved[16 * TILE_BLOCKS][SLICE_PITCH];
    char projection_weights[STAGES][16 * OUT_BLOCKS][SLICE_PITCH];
    short places[16 * IN_BLOCKS]; // of each input in the span, or -1
};

// In the end these take the place of all that: each block's sums for this block's pixels.
constexpr int OWN_PIXELS = divide_up(TILE_PIXELS, SPLIT);
typedef float PartialSums[SPLIT][OWN_PIXELS][16 * (OUT_BLOCKS | 1)];

static_assert(is_block_size(THREADS) && THREADS == 32 * GROUPS * WAYS && BLOCKS_AT_ONCE > 0);
static_assert(IN_CHANNELS % CHUNK == 0 && WIDE_CHANNELS % 8 == 0, "rows are whole chunks");
static_assert(TILE_HEIGHT % PATCH_HEIGHT == 0 && TILE_WIDTH % PATCH_WIDTH == 0);
static_assert(SPAN_HEIGHT * SPAN_WIDTH < 1 << 15 && WIDE_PITCH % 16 == 0 && 4 % APART == 0);
static_assert(Expand::LANES == 8 && Convolve::LANES == 2 && OUT_CHANNELS % Project::LANES == 0);
static_assert(32 * WARPS_M * WARPS_N <= THREADS && STAGES > 0);
static_assert(SPLIT <= 8 && SPLIT <= SLICES && CLUSTERED == (SPLIT > 1));
static_assert(sizeof(Shared) <= SHARED_BYTES && sizeof(PartialSums) <= SHARED_BYTES);

struct Tile {
    int image, row, column; // of its first output
    int top, left;          // of its span, which may start in the padding
};

INLINE Tile own_tile(const Arguments &arguments) {
    const unsigned across = divide_up(OUT_WIDTH, TILE_WIDTH),
                   down = divide_up(OUT_HEIGHT, TILE_HEIGHT);
    const int row = blockIdx.x / across % down * TILE_HEIGHT,
              column = blockIdx.x % across * TILE_WIDTH;
    return {(int)(blockIdx.x / across / down), row, column, row * STRIDE_H - PADDING_H,
            column * STRIDE_W - PADDING_W};
}

// The m of the last two epilogues, or -1.
INLINE int output_at(const Arguments &arguments, Tile tile, int row, int column) {
    const bool exists = (tile.row + row < OUT_HEIGHT) & (tile.column + column < OUT_WIDTH);
    return exists ? output_pixel(arguments, tile.image, tile.row + row, tile.column + column) : -1;
}

struct Input {
    int m, place; // in all images; in the span, or -1 if there is no such input
};

INLINE Input input_at(const Arguments &arguments, Tile tile, unsigned i) {
    const int y = max(tile.top, 0) + (int)(i / INSIDE_WIDTH),
              x = max(tile.left, 0) + (int)(i % INSIDE_WIDTH);
    const bool exists =
        (y < min(IN_HEIGHT, tile.top + SPAN_HEIGHT)) & (x < min(IN_WIDTH, tile.left + SPAN_WIDTH));
    return {(tile.image * IN_HEIGHT + y) * IN_WIDTH + x,
            exists ? (y - tile.top) * SPAN_WIDTH + x - tile.left : -1};
}

// The first channel of the slice that this block takes in a turn.
INLINE int slice_of(int turn) {
    return (turn * SPLIT + (CLUSTERED ? blockIdx.y : 0)) * SLICE;
}

INLINE bool is_wide_channel(int channel) {
    return WIDE_CHANNELS % SLICE == 0 || channel < WIDE_CHANNELS;
}

INLINE bool is_input_channel(int channel) {
    return IN_CHANNELS % (2 * CHUNK) == 0 || channel < IN_CHANNELS;
}

INLINE int own_group() {
    return threadIdx.x / 32 % GROUPS;
}
INLINE int own_way() {
    return threadIdx.x / 32 / GROUPS;
}

// ---- Loading. What is absent becomes zeros. ----

// mma.sync gives a thread two of every eight columns. With weights in this order, those of
// NEIGHBOURS / 2 products are neighbouring channels.
template <int NEIGHBOURS>
INLINE int channel_in_row(unsigned row) {
    constexpr unsigned RUN = 4 * NEIGHBOURS;
    return row / RUN * RUN + row % 8 / 2 * NEIGHBOURS + row % RUN / 8 * 2 + row % 2;
}

// Shares out ROWS rows of CHUNKS chunks, and calls visit(row, first element). A thread keeps to
// its place in a row, and the rounds are constants, so that each takes few instructions.
template <int ROWS, int CHUNKS, typename Visit>
INLINE void for_own_chunks(Visit visit) {
    constexpr int ACROSS = CHUNKS < THREADS ? CHUNKS : THREADS, DOWN = THREADS / ACROSS;
    constexpr int ROUNDS = divide_up(CHUNKS, ACROSS);
#pragma unroll 8
    for (int i = 0; i < divide_up(ROWS, DOWN) * ROUNDS; i++) {
        const int row = threadIdx.x / ACROSS + i / ROUNDS * DOWN,
                  chunk = threadIdx.x % ACROSS + i % ROUNDS * ACROSS;
        if ((THREADS % ACROSS == 0 || threadIdx.x < DOWN * ACROSS) &&
            ((i / ROUNDS + 1) * DOWN <= ROWS || row < ROWS) &&
            (CHUNKS % ACROSS == 0 || chunk < CHUNKS))
            visit(row, chunk * CHUNK);
    }
}

INLINE void load_expansion_and_filters(const Arguments &arguments, Shared &shared, int turn) {
    const int first = slice_of(turn);
    if (first >= WIDE_CHANNELS)
        return;
    for_own_chunks<SLICE, 2 * IN_STEPS>([&](int row, int k) {
        const int channel = first + channel_in_row<8>(row);
        const bool valid = is_input_channel(k) && is_wide_channel(channel);
        copy_async<16>(shared.expansion_weights[turn % STAGES][row] + k * SIZE,
                       expansion::weights(arguments) + (valid ? channel * IN_CHANNELS + k : 0),
                       valid);
    });
    for_own_chunks<1, SLICE * TAPS / CHUNK>([&](int, int i) {
        const bool valid = WIDE_CHANNELS % SLICE == 0 || first * TAPS + i < WIDE_CHANNELS * TAPS;
        copy_async<16>(shared.filters[turn % FILTER_STAGES] + i,
                       depthwise::weights(arguments) + (valid ? first * TAPS + i : 0), valid);
    });
}

INLINE void load_projection(const Arguments &arguments, Shared &shared, int turn) {
    const int first = slice_of(turn);
    if (first >= WIDE_CHANNELS)
        return;
    for_own_chunks<16 * OUT_BLOCKS, 2 * SLICE_STEPS>([&](int row, int k) {
        const int n = channel_in_row<4>(row);
        const bool valid =
            (OUT_CHANNELS % 16 == 0 || n < OUT_CHANNELS) && is_wide_channel(first + k);
        copy_async<16>(shared.projection_weights[turn % STAGES][row] + k * SIZE,
                       projection::weights(arguments) + (valid ? n * WIDE_CHANNELS + first + k : 0),
                       valid);
    });
}

INLINE void lay_out_span(const Arguments &arguments, Shared &shared, Tile tile) {
    for_own_chunks<16 * IN_BLOCKS, 1>(
        [&](int row, int) { shared.places[row] = (short)input_at(arguments, tile, row).place; });
    if (tile.top < 0 || tile.top + SPAN_HEIGHT > IN_HEIGHT || tile.left < 0 ||
        tile.left + SPAN_WIDTH > IN_WIDTH)
        for_own_chunks<sizeof shared.expanded / 16, 1>(
            [&](int chunk, int) { store_vector<4>((unsigned *)shared.expanded + 4 * chunk, {}); });
}

INLINE void load_inputs(const Arguments &arguments, Shared &shared, Tile tile) {
    for_own_chunks<16 * IN_BLOCKS, 2 * IN_STEPS>([&](int row, int k) {
        const Input input = input_at(arguments, tile, row);
        const bool valid = is_input_channel(k) && input.place >= 0;
        copy_async<16>(shared.inputs[row] + k * SIZE,
                       expansion::inputs(arguments) + (valid ? input.m * IN_CHANNELS + k : 0),
                       valid);
    });
}
