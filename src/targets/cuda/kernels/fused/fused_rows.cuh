// A producer for fused_gemm.cu. An item is one row of a region, and each thread of a team has every
// TEAMth chunk of it. All of a thread's loads are in flight together, ahead of any arithmetic.

MACRO_PARAMETER(SHAPE_M);
PARAMETER(int, SHAPE_K);
PARAMETER(bool, HAS_GROUPS); // whether the region has an axis outside its rows
MACRO_PARAMETER(GROUP_ROWS); // the rows at each place along that
PARAMETER(int, CHUNK);       // the elements of X in 16 bytes
PARAMETER(int, THREADS);     // of a block
PARAMETER(int, TEAM);        // the threads that compute one item
PARAMETER(int, PASSES);      // the items of each team
PARAMETER(int, ITEMS);       // of a tile

// The region's loads, each as WITH(instruction, type, slot, offset, the stride of a row, that of a
// group, the passes in which it differs, whether it is weights).
MACRO_PARAMETER(OPERANDS(WITH));
MACRO_PARAMETER(INSTRUCTIONS); // in terms of the macros below; i counts a thread's values
MACRO_PARAMETER(RESULT);       // the value of X that they give

constexpr int TEAMS = THREADS / TEAM, TRIPS = (SHAPE_K / CHUNK + TEAM - 1) / TEAM;
constexpr int VALUES = TRIPS * CHUNK, ITEM_ROWS = 1;

static_assert(SHAPE_K % CHUNK == 0 && TEAMS > 0 && ITEMS == TEAMS * PASSES);

struct Held {
#define DECLARE(id, T, slot, offset, row_stride, group_stride, passes, constant)                   \
    static constexpr int PASSES##id = passes;                                                      \
    Vector<T, CHUNK> operand##id[passes][TRIPS];
    OPERANDS(DECLARE)
#undef DECLARE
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
template <typename T, int N>
INLINE void load_rows(const Arguments &arguments, int tile, const T *base, int row_stride,
                      int group_stride, Vector<T, CHUNK> (&to)[N][TRIPS]) {
#pragma unroll
    for (int pass = 0; pass < N; pass++) {
        const unsigned row =
            min(tile * ITEMS + (int)threadIdx.x / TEAM + pass * TEAMS, SHAPE_M - 1);
        const int group = HAS_GROUPS ? row / GROUP_ROWS : 0;
        const T *start = base + group * group_stride + ((int)row - group * GROUP_ROWS) * row_stride;
#pragma unroll
        for (int trip = 0; trip < TRIPS; trip++)
            to[pass][trip] =
                load_vector<CHUNK>(start + (has_trip(trip) ? k_of(trip) : SHAPE_K - CHUNK));
    }
}

INLINE void fetch(const Arguments &arguments, int tile, bool weights, Held &held) {
#define FETCH(id, T, slot, offset, row_stride, group_stride, passes, constant)                     \
    if (weights == constant)                                                                       \
        load_rows(arguments, tile, (const T *)arguments.slots[slot] + offset, row_stride,          \
                  group_stride, held.operand##id);
    OPERANDS(FETCH)
#undef FETCH
}

#define FOR_VALUES _Pragma("unroll") for (int i = 0; i < VALUES; i++)
#define ONCE(id, value) const float v##id = value;
#define EACH(id, value)                                                                            \
    float v##id[VALUES];                                                                           \
    FOR_VALUES v##id[i] = value;
#define LOAD(id) EACH(id, widen(held.operand##id[pass % Held::PASSES##id][i / CHUNK].at[i % CHUNK]))
#define REDUCE(id, operation, identity, value)                                                     \
    static_assert(is_power_of_two(TEAM) && TEAM <= 32, "a team reduces by shuffles");              \
    float total##id[1] = {identity};                                                               \
    FOR_VALUES if (has_trip(i / CHUNK)) total##id[0] = operation(total##id[0], value);             \
    combine<TEAM, 1>(total##id, [](float a, float b) { return operation(a, b); });                 \
    ONCE(id, total##id[0])

template <typename Put>
INLINE void produce(const Arguments &, int, const Held &held, Put put) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        INSTRUCTIONS
        Vector<float, CHUNK> results[TRIPS];
        FOR_VALUES results[i / CHUNK].at[i % CHUNK] = RESULT;
#pragma unroll
        for (int trip = 0; trip < TRIPS; trip++)
            if (threadIdx.x < TEAMS * TEAM && has_trip(trip))
                put(threadIdx.x / TEAM + pass * TEAMS, k_of(trip), results[trip]);
    }
}

#undef FOR_VALUES
#undef ONCE
#undef EACH
#undef LOAD
#undef REDUCE
