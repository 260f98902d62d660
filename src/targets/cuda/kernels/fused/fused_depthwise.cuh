// A producer for fused_gemm.cu. An item is a patch of depthwise_patch.cuh, with a row for each of
// its pixels, and each thread of a team has LANES channels.

PARAMETER(int, THREADS); // of a block
PARAMETER(int, TEAM);    // the threads that compute one item
PARAMETER(int, PASSES);  // the items of each team
PARAMETER(int, ITEMS);   // of a tile

constexpr int ITEM_ROWS = PATCH_HEIGHT * PATCH_WIDTH, TEAMS = THREADS / TEAM;

static_assert(TEAM * LANES == CHANNELS && TEAMS > 0 && ITEMS == TEAMS * PASSES);

typedef Filter Held;

INLINE int row_of(const Arguments &arguments, int tile, int i) {
    const Patch patch = patch_at(arguments, tile * ITEMS + i / ITEM_ROWS);
    const int row = patch.row + i % ITEM_ROWS / PATCH_WIDTH,
              column = patch.column + i % PATCH_WIDTH;
    return i < ITEMS * ITEM_ROWS && patch.image < IMAGES && row < OUT_HEIGHT && column < OUT_WIDTH
               ? (patch.image * OUT_HEIGHT + row) * OUT_WIDTH + column
               : -1;
}

INLINE void fetch(const Arguments &arguments, int, bool weights, Held &filter) {
    if (weights)
        load_filter(arguments, threadIdx.x % TEAM * LANES, filter);
}

template <typename Put>
INLINE void produce(const Arguments &arguments, int tile, const Held &filter, Put put) {
    const int channel = threadIdx.x % TEAM * LANES;
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass++) {
        const int item = threadIdx.x / TEAM + pass * TEAMS;
        const Patch patch = patch_at(arguments, tile * ITEMS + item);
        if (threadIdx.x >= TEAMS * TEAM || patch.image >= IMAGES)
            return;
        float accumulators[PATCH_HEIGHT][PATCH_WIDTH][LANES];
        convolve_patch(arguments, filter, patch, channel, accumulators);
#pragma unroll
        for (int i = 0; i < ITEM_ROWS; i++) {
            Vector<float, LANES> values;
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                values.at[lane] = activate(accumulators[i / PATCH_WIDTH][i % PATCH_WIDTH][lane]);
            put(item * ITEM_ROWS + i, channel, values);
        }
    }
}
