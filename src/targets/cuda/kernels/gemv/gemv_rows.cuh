// How gemv.cu gets its rows of X into shared memory: by copying them, or by computing a norm.

MACRO_PARAMETER(HAS_NORM);

constexpr int X_CHUNK = 16 / X_SIZE;
typedef Vector<X_TYPE, X_CHUNK> Chunk;

// For mma.sync, a word of codes is decoded into pairs of one from each of its halves. X takes the
// same order.
INLINE constexpr int place_of(int k) {
    return USES_MMA ? k / WORD * WORD + k % (WORD / 2) * 2 + k % WORD / (WORD / 2) : k;
}

INLINE void put_chunk(int m, int k, const Chunk &chunk) {
    Chunk ordered;
#pragma unroll
    for (int i = 0; i < X_CHUNK; i++)
        if (USES_MMA && WORD > X_CHUNK)
            row_of_x(m)[place_of(k + i)] = chunk.at[i];
        else
            ordered.at[place_of(i)] = chunk.at[i];
    if (!USES_MMA || WORD <= X_CHUNK)
        store_vector(row_of_x(m) + k, ordered);
}

// The weights past K may be any codes, so they have to meet zeros.
INLINE void pad_rows(int rows) {
    constexpr int FIRST = (SHAPE_K + X_CHUNK - 1) / X_CHUNK, COUNT = PADDED_K / X_CHUNK - FIRST;
    if constexpr (COUNT > 0)
        for (int i = threadIdx.x; i < rows * COUNT; i += THREADS)
            put_chunk(i / COUNT, (FIRST + i % COUNT) * X_CHUNK, {});
}

#if HAS_NORM

// It follows the Row of fused_rows.cuh. Every block computes the norm, and the first stores what
// else needs of it.
PARAMETER(int, TEAM);     // the threads that compute one row
PARAMETER(bool, KEEPS_X); // whether X is wanted in memory too, as dense rows

constexpr int TEAMS = THREADS / TEAM, TRIPS = Row::TRIPS;

static_assert(Row::LANES == X_CHUNK && SHAPE_K % X_CHUNK == 0 && !Row::PREPARES);
static_assert(is_power_of_two(TEAM) && TEAMS > 0 && TRIPS * TEAM * X_CHUNK >= SHAPE_K);
static_assert(TABLES_START >= 4 * THREADS, "a team's reductions borrow the place of the sums");

struct RowWeights {
    Row::Weights at[TRIPS];
};

INLINE bool has_trip(int trip) {
    return SHAPE_K % (TEAM * X_CHUNK) == 0 ||
           (int)(threadIdx.x % TEAM + trip * TEAM) * X_CHUNK < SHAPE_K;
}

INLINE int k_of(int trip) {
    return has_trip(trip) ? (threadIdx.x % TEAM + trip * TEAM) * X_CHUNK : 0;
}

INLINE RowWeights load_row_weights(const Arguments &arguments) {
    RowWeights weights;
#pragma unroll
    for (int trip = 0; trip < TRIPS; trip++)
        weights.at[trip] = Row::load_weights(arguments, 0, k_of(trip));
    return weights;
}

INLINE void load_row(const Arguments &arguments, int m, Row::Operands (&operands)[TRIPS]) {
#pragma unroll
    for (int trip = 0; trip < TRIPS; trip++)
        operands[trip] = Row::load_operands(arguments, 0, m, k_of(trip));
}

INLINE void compute_row(const Arguments &arguments, const RowWeights &weights,
                        const Row::Operands (&operands)[TRIPS], int first_m, int m, int rows) {
    int ks[TRIPS];
    bool has_trips[TRIPS];
#pragma unroll
    for (int trip = 0; trip < TRIPS; trip++) {
        ks[trip] = k_of(trip);
        has_trips[trip] = has_trip(trip);
    }
    const bool stores = m < rows && blockIdx.y == 0;
    float values[TRIPS][X_CHUNK];
    Row::compute(arguments, weights.at, operands, first_m + min(m, rows - 1), ks, has_trips, stores,
                 values);
#pragma unroll
    for (int trip = 0; trip < TRIPS; trip++) {
        Chunk chunk;
#pragma unroll
        for (int i = 0; i < X_CHUNK; i++)
            narrow(chunk.at[i], values[trip][i]);
        if (m < rows && has_trips[trip])
            put_chunk(m, ks[trip], chunk);
        if (KEEPS_X && stores && has_trips[trip])
            store_vector(X_DATA + (first_m + m) * SHAPE_K + ks[trip], chunk);
    }
}

// A team loads its next row while it computes one.
INLINE void produce_rows(const Arguments &arguments, const RowWeights &weights, int first_m,
                         int rows) {
    const int team = threadIdx.x / TEAM;
    Row::Operands next[TRIPS];
    load_row(arguments, first_m + min(team, rows - 1), next);
#pragma unroll 1
    for (int done = 0; done < rows; done += TEAMS) {
        Row::Operands operands[TRIPS];
#pragma unroll
        for (int trip = 0; trip < TRIPS; trip++)
            operands[trip] = next[trip];
        if (TEAMS < ROWS && done + TEAMS < rows)
            load_row(arguments, first_m + min(done + TEAMS + team, rows - 1), next);
        compute_row(arguments, weights, operands, first_m, done + team, rows);
    }
}

#else

MACRO_PARAMETER(X_ROW);        // the stride of m
PARAMETER(bool, X_IS_ALIGNED); // whether its rows are whole chunks of 16 aligned bytes

struct RowWeights {};

INLINE RowWeights load_row_weights(const Arguments &) {
    return {};
}

INLINE Chunk load_chunk(const X_TYPE *row, int k) {
    if constexpr (X_IS_ALIGNED)
        return load_vector<X_CHUNK>(row + k);
    Chunk chunk = {};
#pragma unroll
    for (int i = 0; i < X_CHUNK; i++)
        if (k + i < SHAPE_K)
            chunk.at[i] = row[k + i];
    return chunk;
}

INLINE void produce_rows(const Arguments &arguments, const RowWeights &, int first_m, int rows) {
    constexpr unsigned CHUNKS = (SHAPE_K + X_CHUNK - 1) / X_CHUNK;
    constexpr int EACH = (ROWS * CHUNKS + THREADS - 1) / THREADS, MOST = X_IS_ALIGNED ? 4 : 1;
    constexpr int AT_ONCE = EACH < MOST ? EACH : MOST;
    const unsigned count = rows * CHUNKS;
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < count; first += AT_ONCE * THREADS) {
        Chunk chunks[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const unsigned at = min(first + i * THREADS, count - 1);
            chunks[i] =
                load_chunk(X_DATA + (first_m + (int)(at / CHUNKS)) * X_ROW, at % CHUNKS * X_CHUNK);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (const unsigned at = first + i * THREADS; at < count)
                put_chunk(at / CHUNKS, at % CHUNKS * X_CHUNK, chunks[i]);
    }
}

#endif
