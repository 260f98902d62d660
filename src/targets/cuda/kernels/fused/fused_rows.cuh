// A producer for fused_gemm.cu. An item is one row of a region, and each thread of a team has every
// TEAMth chunk of it. All of a thread's loads are in flight together, ahead of any arithmetic.

// It follows a struct Row, which has what render_flat.h lists, and also
//     compute(arguments, weights[TRIPS], operands[TRIPS], m, ks[TRIPS], has_trips[TRIPS], stores,
//             values[TRIPS][LANES])
// which the threads of a team call together. If `stores`, it stores the region's other results.
MACRO_PARAMETER(SHAPE_M);
PARAMETER(int, SHAPE_K);
PARAMETER(int, THREADS); // of a block
PARAMETER(int, TEAM);    // the threads that compute one item
PARAMETER(int, PASSES);  // the items of each team
PARAMETER(int, ITEMS);   // of a tile

constexpr int CHUNK = Row::LANES, TRIPS = Row::TRIPS, TEAMS = THREADS / TEAM, ITEM_ROWS = 1;

static_assert(SHAPE_K % CHUNK == 0 && TEAMS > 0 && ITEMS == TEAMS * PASSES);
static_assert(TRIPS == (SHAPE_K / CHUNK + TEAM - 1) / TEAM && !Row::PREPARES);
static_assert(!Row::REDUCES || (is_power_of_two(TEAM) && TEAM <= 32), "a team reduces by shuffles");

struct Held {
    Row::Weights weights[TRIPS];
    Row::Operands operands[PASSES][TRIPS];
};

INLINE int row_of(const Arguments &arguments, int tile, int i) {
    return i < ITEMS && tile * ITEMS + i < SHAPE_M ? tile * ITEMS + i : -1;
}

INLINE int k_of(int trip) {
    return (threadIdx.x % TEAM + trip * TEAM) * CHUNK;
}

INLINE bool has_trip(int trip) {
    return SHAPE_K % (TEAM * CHUNK) == 0 || k_of(trip) < SHAPE_K;
}

// Past the last m or k it loads the last again, which spares the branches.
INLINE void fetch(const Arguments &arguments, int tile, bool weights, Held &held) {
#pragma unroll
    for (int i = 0; i < (weights ? 1 : PASSES) * TRIPS; i++) {
        const int pass = i / TRIPS, trip = i % TRIPS;
        const int m = min(tile * ITEMS + (int)threadIdx.x / TEAM + pass * TEAMS, SHAPE_M - 1);
        const int k = has_trip(trip) ? k_of(trip) : SHAPE_K - CHUNK;
        if (weights)
            held.weights[trip] = Row::load_weights(arguments, 0, k);
        else
            held.operands[pass][trip] = Row::load_operands(arguments, 0, m, k);
    }
}

template <typename Put>
INLINE void produce(const Arguments &arguments, int tile, const Held &held, Put put) {
    int ks[TRIPS];
    bool has_trips[TRIPS];
#pragma unroll
    for (int trip = 0; trip < TRIPS; trip++) {
        ks[trip] = k_of(trip);
        has_trips[trip] = has_trip(trip);
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const int item = threadIdx.x / TEAM + pass * TEAMS, m = tile * ITEMS + item;
        const bool has_item = threadIdx.x < TEAMS * TEAM;
        float values[TRIPS][CHUNK];
        Row::compute(arguments, held.weights, held.operands[pass], min(m, SHAPE_M - 1), ks,
                     has_trips, has_item && m < SHAPE_M && put.stores_row(item), values);
#pragma unroll
        for (int trip = 0; trip < TRIPS; trip++)
            if (has_item && has_trips[trip])
                put(item, ks[trip], values[trip]);
    }
}
