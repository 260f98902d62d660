// A producer for fused_gemm.cu. An item is a patch of depthwise_patch.cuh, with a row for each of
// its pixels, and each thread of a team has LANES channels.

constexpr int PATCH_SIZE = PATCH_HEIGHT * PATCH_WIDTH, TEAMS = THREADS / TEAM;

typedef Filter Held;

INLINE int row_of(const Arguments &arguments, int tile, int i) {
    const Patch patch = patch_at(arguments, tile * ITEMS + i / PATCH_SIZE);
    const int row = patch.row + i % PATCH_SIZE / PATCH_WIDTH,
              column = patch.column + i % PATCH_WIDTH;
    return i < ITEMS * PATCH_SIZE && patch.image < IMAGES && row < OUT_HEIGHT && column < OUT_WIDTH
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
        for (int i = 0; i < PATCH_SIZE; i++) {
            Vector<float, LANES> values;
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                values.at[lane] = activate(accumulators[i / PATCH_WIDTH][i % PATCH_WIDTH][lane]);
            put(item * PATCH_SIZE + i, channel, values);
        }
    }
}
