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
    const int m = output_pixel(arguments, patch.image, row, column);
    const bool exists = (i < ITEMS * ITEM_ROWS) & (patch.image < IMAGES) & (row < OUT_HEIGHT) &
                        (column < OUT_WIDTH); // with no branches
    return exists ? m : -1;
}

INLINE void fetch(const Arguments &arguments, int, bool weights, Held &filter) {
    if (weights)
        load_filter(arguments, threadIdx.x % TEAM * LANES, filter);
}

template <typename Put>
INLINE void produce(const Arguments &arguments, int tile, Held &filter, Put put) {
    Epilogue::prepare(filter.epilogue);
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
            const int m = max(row_of(arguments, tile, item * ITEM_ROWS + i), 0);
            float values[LANES];
            Epilogue::compute(arguments, filter.epilogue,
                              Epilogue::load_operands(arguments, 0, m, channel), 0, m, channel,
                              accumulators[i / PATCH_WIDTH][i % PATCH_WIDTH], values);
            put(item * ITEM_ROWS + i, channel, values);
        }
    }
}
