// A layer norm or RMS norm between two products, as part of both:
//     Z[m][k] = (Y[m][k] - mean[m]) * factor[m] * gain[k] + shift[k]
//
// The product before it stores Y. For each group of 32 columns it also puts two moments of the
// values as stored into the workspace: their mean, and their squared deviations from that.
//
// The product after it merges those, and multiplies Y itself by packed weights, which are
// W[n][k] * gain[k] / scale[n]. With total[n] the sum of those as they were rounded, and offset[n]
// that of W[n][k] * shift[k], the product of Z and W is
//     (sum - mean[m] * total[n]) * factor[m] * scale[n] + offset[n]
// A large mean cancels there among floats, which have 13 or 16 bits more than Y was stored with.

PARAMETER(bool, CENTERS); // false for an RMS norm, whose means count as 0

constexpr int GROUP = 32;

// The workspace starts with [groups, M] of these.
struct alignas(8) Moments {
    float mean, deviations;
};

INLINE Moments *moments_at(const Arguments &arguments, int group, int m) {
    return (Moments *)arguments.workspace + group * SHAPE_M + m;
}

#if BEFORE_NORM

MACRO_PARAMETER(Y_TYPE);
MACRO_PARAMETER(Y_DATA); // dense rows

static_assert(SHAPE_N % 8 == 0 && sizeof(Y_TYPE) == 2);

// Four neighbouring lanes have the octets of a group.
INLINE float sum_of_group(float value) {
    value += __shfl_xor_sync(~0u, value, 1);
    return value + __shfl_xor_sync(~0u, value, 2);
}

// All lanes call it. An octet that lies outside the result has zeros.
INLINE void store_with_moments(const Arguments &arguments, Place place, const float (&values)[8]) {
    const bool exists = place.m < SHAPE_M && has_n(place.n);
    const int count =
        SHAPE_N % GROUP == 0 || place.n < SHAPE_N / GROUP * GROUP ? GROUP : SHAPE_N % GROUP;
    Vector<Y_TYPE, 8> stored;
    float sum = 0, deviations = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        narrow(stored.at[i], values[i]);
        sum += widen(stored.at[i]);
    }
    const float mean = CENTERS ? sum_of_group(sum) / count : 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        deviations = fmaf(widen(stored.at[i]) - mean, widen(stored.at[i]) - mean, deviations);
    deviations = sum_of_group(exists ? deviations : 0);
    if (exists)
        store_vector(Y_DATA + (place.m * SHAPE_N + place.n), stored);
    if (exists && place.n % GROUP == 0)
        *moments_at(arguments, place.n / GROUP, place.m) = {mean, deviations};
}

#else

PARAMETER(unsigned, EPSILON); // the bits of a float
MACRO_PARAMETER(COLUMN_DATA); // the vectors total, scale and offset, one after another
MACRO_PARAMETER(KEEPS_Z);     // whether it is stored too, as dense rows

enum { TOTALS, SCALES, OFFSETS, COLUMN_VECTORS };

static_assert(SHAPE_K % 8 == 0 && SIZE == 2 && OWN_M <= THREADS);

struct alignas(8) RowNorm {
    float mean, factor;
};

INLINE float *column_table() {
    return after_partial_sums() + N_OCTETS * STAGED_WORDS;
}
INLINE RowNorm *row_table() {
    return (RowNorm *)(column_table() + COLUMN_VECTORS * TILE_N);
}

// By Chan's formula for the moments of a union.
INLINE RowNorm merge_moments(const Arguments &arguments, int m) {
    Moments all = *moments_at(arguments, 0, m);
#pragma unroll
    for (int done = GROUP; done < SHAPE_K; done += GROUP) {
        const Moments next = *moments_at(arguments, done / GROUP, m);
        const float count = min(GROUP, SHAPE_K - done), share = count / (done + count);
        const float step = CENTERS ? next.mean - all.mean : 0;
        all.mean += step * share;
        all.deviations += next.deviations + step * step * (share * done);
    }
    const float factor = 1 / sqrtf(all.deviations / SHAPE_K + __uint_as_float(EPSILON));
    // Of a constant row nothing is left, and a small epsilon must not magnify the sums' rounding.
    return {all.mean, all.deviations == 0 ? 0 * factor : factor};
}

#if KEEPS_Z

MACRO_PARAMETER(Z_DATA);
MACRO_PARAMETER(HAS_GAIN);  // and then GAIN_TYPE and GAIN_DATA
MACRO_PARAMETER(HAS_SHIFT); // likewise

// The blocks that finish the same rows share out their octets of Z.
constexpr int ROW_OCTETS = SHAPE_K / 8, SHARERS = N_TILES * THREADS;
constexpr int TRIPS = (OWN_M * ROW_OCTETS + SHARERS - 1) / SHARERS;

struct Octet {
    int row, k; // the row is among the block's own, or -1 if there is no such octet
    Packed<X_TYPE, 8> y;
#if HAS_GAIN
    Packed<GAIN_TYPE, 8> gains;
#endif
#if HAS_SHIFT
    Packed<SHIFT_TYPE, 8> shifts;
#endif
};

INLINE Octet load_octet(const Arguments &arguments, int first_m, int trip) {
    const unsigned number = trip * SHARERS + blockIdx.x % N_TILES * THREADS + threadIdx.x;
    Octet octet = {(int)(number / ROW_OCTETS), (int)(number % ROW_OCTETS * 8)};
    if (octet.row >= OWN_M || first_m + octet.row >= SHAPE_M)
        return {-1};
    load_packed<0, 8>(octet.y, X_DATA + ((first_m + octet.row) * SHAPE_K + octet.k));
#if HAS_GAIN
    load_packed<0, 8>(octet.gains, GAIN_DATA + octet.k);
#endif
#if HAS_SHIFT
    load_packed<0, 8>(octet.shifts, SHIFT_DATA + octet.k);
#endif
    return octet;
}

INLINE void store_octet(const Arguments &arguments, int first_m, const Octet &octet) {
    if (octet.row < 0)
        return;
    const RowNorm norm = row_table()[octet.row];
    float y[8], gains[8], shifts[8];
    unpack<X_TYPE>(y, octet.y);
#if HAS_GAIN
    unpack<GAIN_TYPE>(gains, octet.gains);
#endif
#if HAS_SHIFT
    unpack<SHIFT_TYPE>(shifts, octet.shifts);
#endif
    Vector<X_TYPE, 8> z;
#pragma unroll
    for (int i = 0; i < 8; i++)
        narrow(z.at[i], (y[i] - norm.mean) * norm.factor * (HAS_GAIN ? gains[i] : 1) +
                            (HAS_SHIFT ? shifts[i] : -0.0f));
    store_vector(Z_DATA + ((first_m + octet.row) * SHAPE_K + octet.k), z);
}

#endif

// Fills the tables, while the first slices are under way. A barrier has to follow.
INLINE void prepare_norm(const Arguments &arguments, Place corner) {
    constexpr int ENTRIES = COLUMN_VECTORS * TILE_N, TURNS = (ENTRIES + THREADS - 1) / THREADS;
    const int first_m = corner.m + (CLUSTERED ? blockIdx.y * OWN_M : 0);
    float entries[TURNS];
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int i = threadIdx.x + turn * THREADS, n = corner.n + i % TILE_N;
        entries[turn] = i < ENTRIES && has_n(n) ? COLUMN_DATA[i / TILE_N * SHAPE_N + n] : 0;
    }
#if KEEPS_Z
    Octet octet = load_octet(arguments, first_m, 0);
#endif
    if (threadIdx.x < OWN_M && first_m + (int)threadIdx.x < SHAPE_M)
        row_table()[threadIdx.x] = merge_moments(arguments, first_m + threadIdx.x);
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
        if (threadIdx.x + turn * THREADS < ENTRIES)
            column_table()[threadIdx.x + turn * THREADS] = entries[turn];
#if KEEPS_Z
    __syncthreads();
#pragma unroll 1
    for (int trip = 1; trip < TRIPS; trip++) {
        const Octet next = load_octet(arguments, first_m, trip);
        store_octet(arguments, first_m, octet);
        octet = next;
    }
    store_octet(arguments, first_m, octet);
#endif
}

// `place` is within the tile.
INLINE void apply_norm(Place place, float (&sums)[8]) {
    const RowNorm norm = row_table()[(unsigned)place.m % OWN_M];
    const float *column = column_table() + place.n;
    const Vector<float, 8> totals = load_vector<8>(column + TOTALS * TILE_N),
                           scales = load_vector<8>(column + SCALES * TILE_N),
                           offsets = load_vector<8>(column + OFFSETS * TILE_N);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const float centered = CENTERS ? fmaf(-norm.mean, totals.at[i], sums[i]) : sums[i];
        sums[i] = fmaf(centered * norm.factor, scales.at[i], offsets.at[i]);
    }
}

#endif
