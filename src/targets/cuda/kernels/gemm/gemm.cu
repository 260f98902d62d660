// Matmul, and convolution as a matmul, on tensor cores:
//     Y[row][column] = activate(the sum of X[row][k] * W[column][k] + bias + residual)
// For a convolution a row is an output pixel, and k runs over taps and then channels.
//
// A block computes TILE_ROWS by TILE_COLUMNS sums. Slices of 128 bytes along k pass through STAGES
// buffers in shared memory, and the first weights are fetched while the kernel before still runs.
// With SPLIT above 1, the blocks of a cluster share k, and each then finishes some of the rows.
//
// The products come from mma.sync, or with WARPGROUPS from wgmma. Both give a thread two
// neighbouring columns in every eight. W's rows are permuted on their way in so that, of every 32
// columns, those are eight in a row, which go to memory as one vector.
//
// If X and W are codes, each column's sums are multiplied by a factor before the bias is added.

constexpr int SIZE = sizeof(X_TYPE), SLICE = 128 / SIZE, CHUNK = 16 / SIZE, PIECE = ACCESS / SIZE;
constexpr int SLICES = ((DEPTH + SLICE - 1) / SLICE + SPLIT - 1) / SPLIT; // of one block
constexpr int STEPS = DEPTH >= SLICE ? 4 : (DEPTH * SIZE + 31) / 32;      // of 32 bytes, in a slice
constexpr bool PADS = WINDOWED && HAS_ZERO_POINT;
constexpr bool ALL_RESIDENT = SLICES <= STAGES;
constexpr int AHEAD = ALL_RESIDENT ? SLICES : STAGES - 1;
constexpr int STAGE_BYTES = (TILE_ROWS + TILE_COLUMNS) * 128;

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS, ROWS_AT_ONCE = THREADS / 8;
constexpr int X_COPIES = (TILE_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
constexpr int W_COPIES = (TILE_COLUMNS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
constexpr int ROW_BLOCKS = TILE_ROWS / WARPS_DOWN / 16,
              COLUMN_BLOCKS = TILE_COLUMNS / WARPS_ACROSS / 8;
constexpr int COLUMN_TILES = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;

// A 16-byte chunk of a row. The swizzle spreads eight rows over all banks, as wgmma expects.
INLINE char *chunk_at(char *tile, int row, int chunk) {
    return tile + row * 128 + ((chunk ^ (row & 7)) << 4);
}

INLINE void copy_piece(char *to, const X_TYPE *base, int offset, bool valid) {
    if constexpr (ACCESS >= 4)
        copy_async<ACCESS>(to, base + (valid ? offset : 0), valid);
    else
        *(X_TYPE *)to = valid ? base[offset] : Type<X_TYPE>();
}

INLINE void fill_piece(char *to, unsigned word) {
    Vector<unsigned, (ACCESS + 3) / 4> piece;
#pragma unroll
    for (unsigned &part : piece.at)
        part = word;
    store_vector((unsigned *)to, piece);
}

// Tensor cores cut a float to TF32. Half a unit added first makes that a rounding, without which
// the bias would grow with every layer.
INLINE unsigned rounded(unsigned bits) {
    if constexpr (SIZE == 4)
        return __float_as_uint(__uint_as_float(bits & 0xFF800000) * 0x1p-11f +
                               __uint_as_float(bits));
    return bits;
}

// ---- Loading. A thread copies the same chunk of several rows. ----

struct Source {
    int offset; // of the row's first element, or of the corner of its window
    int top, left;
    bool valid;
};

INLINE Source locate_row(const Arguments &arguments, int row) {
#if WINDOWED
    const unsigned line = (unsigned)row / OUT_COLUMNS, image = line / OUT_ROWS;
    const int y = line - image * OUT_ROWS, x = row - line * OUT_COLUMNS;
    if (TRANSPOSED)
        return {(int)image * IN_ROWS * IN_COLUMNS * X_ROW, y + ROW_PADDING, x + COLUMN_PADDING,
                row < ROWS};
    const int top = y * ROW_STRIDE - ROW_PADDING, left = x * COLUMN_STRIDE - COLUMN_PADDING;
    return {(((int)image * IN_ROWS + top) * IN_COLUMNS + left) * X_ROW, top, left, row < ROWS};
#else
    return {row * X_ROW, 0, 0, row < ROWS};
#endif
}

// `padding` has X's zero point in every byte. It is stored after all the copies have started, since
// a copy that follows a store has to wait for it.
INLINE void load_x(const Arguments &arguments, char *tile, const Source (&sources)[X_COPIES],
                   unsigned padding, int slice) {
    const X_TYPE *base = X_DATA + (int)blockIdx.z * X_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int piece = 0; piece < CHUNK; piece += PIECE) {
        const unsigned k = slice * SLICE + chunk * CHUNK + piece;
        const bool in_depth = DEPTH % (SLICE * SPLIT) == 0 || k < DEPTH;
#pragma unroll
        for (int turn = 0; turn < (PADS ? 2 : 1) * X_COPIES; turn++) {
            const int i = turn % X_COPIES, row = threadIdx.x / 8 + i * ROWS_AT_ONCE;
            bool valid = in_depth && sources[i].valid;
#if WINDOWED
            const unsigned tap = k / CHANNELS;
            const int down = tap / TAP_COLUMNS * ROW_DILATION,
                      across = tap % TAP_COLUMNS * COLUMN_DILATION;
            int y = sources[i].top + down, x = sources[i].left + across;
            int offset = (down * IN_COLUMNS + across) * X_ROW + (int)(k % CHANNELS);
            if (TRANSPOSED) {
                y -= 2 * down, x -= 2 * across;
                valid = valid && y % ROW_STRIDE == 0 && x % COLUMN_STRIDE == 0;
                y /= ROW_STRIDE, x /= COLUMN_STRIDE;
                offset = (y * IN_COLUMNS + x) * X_ROW + (int)(k % CHANNELS);
            }
            valid = valid && (unsigned)y < (unsigned)IN_ROWS && (unsigned)x < (unsigned)IN_COLUMNS;
#else
            const int offset = k;
#endif
            if ((TILE_ROWS % ROWS_AT_ONCE != 0 && row >= TILE_ROWS) || chunk >= 2 * STEPS)
                continue;
            char *to = chunk_at(tile, row, chunk) + piece * SIZE;
            if (turn < X_COPIES && (!PADS || valid))
                copy_piece(to, base, sources[i].offset + offset, valid);
            if (turn >= X_COPIES && !valid)
                fill_piece(to, padding);
        }
    }
}

INLINE void load_w(const Arguments &arguments, char *tile, int first_column, int slice) {
    const W_TYPE *base = W_DATA + (int)blockIdx.z * W_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < W_COPIES; i++) {
        const int row = threadIdx.x / 8 + i * ROWS_AT_ONCE;
        const int column = first_column + (row & ~30) + (row & 6) * 4 + (row & 24) / 4;
#pragma unroll
        for (int piece = 0; piece < CHUNK; piece += PIECE) {
            const int k = slice * SLICE + chunk * CHUNK + piece;
            const bool valid = (DEPTH % (SLICE * SPLIT) == 0 || k < DEPTH) &&
                               (COLUMNS % TILE_COLUMNS == 0 || column < COLUMNS);
            if ((TILE_COLUMNS % ROWS_AT_ONCE == 0 || row < TILE_COLUMNS) && chunk < 2 * STEPS)
                copy_piece(chunk_at(tile, row, chunk) + piece * SIZE, base, column * W_ROW + k,
                           valid);
        }
    }
}

// ---- Multiplying ----

typedef SUM_TYPE Sums[ROW_BLOCKS][COLUMN_BLOCKS][4];

// The first row of the tile that the thread's warp computes in one block of 16.
INLINE int first_row_of(int block) {
    return (block * WARPS_DOWN + threadIdx.x / 32 % WARPS_DOWN) * 16;
}
INLINE int first_column_of_warp() {
    return threadIdx.x / 32 / WARPS_DOWN * COLUMN_BLOCKS * 8;
}

#if WARPGROUPS

INLINE void before_barrier(char *stage) {
#pragma unroll
    for (int i = 0; SIZE == 4 && i < X_COPIES + W_COPIES; i++) {
        const int row = threadIdx.x / 8 + (i < X_COPIES ? i : i - X_COPIES) * ROWS_AT_ONCE;
        unsigned *own = (unsigned *)chunk_at(stage + (i < X_COPIES ? 0 : TILE_ROWS * 128), row,
                                             threadIdx.x % 8);
        if (row >= (i < X_COPIES ? TILE_ROWS : TILE_COLUMNS))
            continue;
        const Vector<unsigned, 4> v = load_vector<4>(own);
        store_vector<4>(own,
                        {{rounded(v.at[0]), rounded(v.at[1]), rounded(v.at[2]), rounded(v.at[3])}});
    }
    publish_tiles();
}

INLINE void start_multiplying(char *stage, Sums &sums) {
    const Bits a = describe_tile(stage + first_row_of(0) / 64 * 64 * 128);
    const Bits b = describe_tile(stage + (TILE_ROWS + first_column_of_warp()) * 128);
    begin_products();
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++)
            start_product(sums[block], a + (block * WARPS_DOWN * 16 * 128 + step * 32) / 16,
                          b + step * 2);
    commit_products();
}

INLINE void end_multiplying(Sums &sums) {
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * COLUMN_BLOCKS * 4; i++)
        pin(sums[i / 4 / COLUMN_BLOCKS][i / 4 % COLUMN_BLOCKS][i % 4]);
}

#else

INLINE void before_barrier(char *) {}
INLINE void end_multiplying(Sums &) {}

INLINE void load_fragment(unsigned (&to)[4], char *tile, int row, int chunk) {
    load_matrices(to, chunk_at(tile, row, chunk));
#pragma unroll
    for (int i = 0; i < 4; i++)
        to[i] = rounded(to[i]);
}

template <typename T, typename Sum>
INLINE void add_product(T type, Sum (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    multiply_tiles(type, sums, a, b0, b1);
}

// On Ada and on GeForce Blackwell, an FP8 mma keeps only 13 bits of its sums' fraction. So each
// starts from zero, and the error does not grow with the depth.
template <typename Sum>
INLINE void add_product(Float8 type, Sum (&sums)[4], const unsigned (&a)[4], unsigned b0,
                        unsigned b1) {
    Sum part[4] = {};
    multiply_tiles(type, part, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        sums[i] += part[i];
}

INLINE void start_multiplying(char *stage, Sums &sums) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        unsigned a[ROW_BLOCKS][4], b[4];
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++)
            load_fragment(a[block], stage, first_row_of(block) + lane % 16, 2 * step + lane / 16);
#pragma unroll
        for (int pair = 0; pair < COLUMN_BLOCKS; pair += 2) {
            load_fragment(b, stage + TILE_ROWS * 128,
                          first_column_of_warp() + pair * 8 + lane / 16 * 8 + lane % 8,
                          2 * step + lane / 8 % 2);
#pragma unroll
            for (int block = 0; block < ROW_BLOCKS; block++) {
                add_product(Type<X_TYPE>(), sums[block][pair], a[block], b[0], b[1]);
                add_product(Type<X_TYPE>(), sums[block][pair + 1], a[block], b[2], b[3]);
            }
        }
    }
}

#endif

// ---- Finishing. An octet is eight neighbouring columns of one row. ----

constexpr int OWN_ROWS = TILE_ROWS / SPLIT, OCTETS_ACROSS = TILE_COLUMNS / 8;
constexpr int HELD_OCTETS = ROW_BLOCKS * COLUMN_BLOCKS / 2; // whose sums a thread computes
constexpr int OCTETS = SPLIT > 1 ? (OWN_ROWS *OCTETS_ACROSS + THREADS - 1) / THREADS
                                 : HELD_OCTETS; // that it stores

struct Place {
    int row, column;
};

INLINE Place held_octet(int i) {
    const int lane = threadIdx.x % 32, rows = i / (COLUMN_BLOCKS / 4);
    return {first_row_of(rows / 2) + rows % 2 * 8 + lane / 4,
            first_column_of_warp() + i % (COLUMN_BLOCKS / 4) * 32 + lane % 4 * 8};
}

INLINE float held_sum(const Sums &sums, int i, int element) {
    const int rows = i / (COLUMN_BLOCKS / 4);
    return (
        float)sums[rows / 2][i % (COLUMN_BLOCKS / 4) * 4 + element / 2][rows % 2 * 2 + element % 2];
}

// Where in the result the thread's octet i lies. One that it does not have lies past the last row.
INLINE Place stored_octet(const Arguments &arguments, Place corner, int i) {
    if (SPLIT == 1)
        return {corner.row + held_octet(i).row, corner.column + held_octet(i).column};
    const int octet = threadIdx.x + i * THREADS, row = octet / OCTETS_ACROSS;
    return {row < OWN_ROWS ? corner.row + (int)blockIdx.y * OWN_ROWS + row : ROWS,
            corner.column + octet % OCTETS_ACROSS * 8};
}

INLINE bool has_column(int column) {
    return COLUMNS % TILE_COLUMNS == 0 || column < COLUMNS;
}

// An octet as whole words. Elements that were loaded as such would each take a register, and
// taking them apart would wait for one load before the next one starts.
template <typename T>
using Packed = Vector<unsigned, 2 * sizeof(T)>;

template <typename T>
INLINE Vector<T, 8> unpacked(const Packed<T> &packed) {
    Vector<T, 8> octet;
    memcpy(&octet, &packed, sizeof octet);
    return octet;
}

// ALIGNED columns, of 8 at the most, are known to be aligned and to exist together.
template <typename T>
INLINE Packed<T> load_octet(const T *base, int offset, int column, bool valid) {
    constexpr int WORDS = ALIGNED * sizeof(T) / 4;
    Packed<T> octet = {};
#pragma unroll
    for (int i = 0; i < 8; i += ALIGNED) {
        if (!valid || !has_column(column + i))
            continue;
        const T *from = base + offset + column + i;
        if constexpr (WORDS > 0)
            store_vector(octet.at + i / ALIGNED * WORDS,
                         load_vector<WORDS>((const unsigned *)from));
        else
            memcpy((T *)&octet + i, from, ALIGNED * sizeof(T));
    }
    return octet;
}

INLINE void store_octet(const Arguments &arguments, Place place, const Vector<Y_TYPE, 8> &octet) {
#if PLANAR
    const int pixels = OUT_ROWS * OUT_COLUMNS, image = place.row / pixels;
    const int first =
        (image * Y_ROW + (int)blockIdx.z * Y_BATCH + place.column - image) * pixels + place.row;
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (has_column(place.column + i))
            Y_DATA[first + i * pixels] = octet.at[i];
#else
#pragma unroll
    for (int i = 0; i < 8; i += ALIGNED)
        if (has_column(place.column + i))
            store_vector(Y_DATA + (int)blockIdx.z * Y_BATCH + place.row * Y_ROW + place.column + i,
                         load_vector<ALIGNED>(octet.at + i));
#endif
}

// After the stages come the partial sums of a split, and then the columns' factors and shifts.
INLINE float *after_stages() {
    return (float *)(shared_memory() + (ALL_RESIDENT ? SLICES : STAGES) * STAGE_BYTES);
}
INLINE float *column_factors() {
    return after_stages() + (SPLIT > 1 ? TILE_ROWS * TILE_COLUMNS : 0);
}

// A shift is all that is added to a sum after its factor: the offset, and the bias.
INLINE void stage_factors(const Arguments &arguments, int first_column) {

#pragma unroll
    for (int first = 0; first < TILE_COLUMNS; first += THREADS) {
        const int i = first + threadIdx.x;
        if (i >= TILE_COLUMNS || !has_column(first_column + i))
            break;
        const int channel = blockIdx.z * BIAS_BATCH + first_column + i;
        const float *factor = channel_factors(arguments) + channel;
        column_factors()[i] = *factor;
        column_factors()[TILE_COLUMNS + i] = (HAS_ZERO_POINT ? factor[ALL_COLUMNS] * *factor : 0) +
                                             (HAS_BIAS ? widen(BIAS_DATA[channel]) : 0);
    }
}

#if SPLIT > 1

// Each block has room for all blocks' sums of its own rows, in two halves of an octet.
INLINE float *partial_sums(int block, int half, int octet) {
    return after_stages() + ((block * 2 + half) * OWN_ROWS * OCTETS_ACROSS + octet) * 4;
}

INLINE void exchange_sums(const Arguments &arguments, const Sums &sums, Place corner) {
    cluster_wait(); // for the other blocks to have started
#pragma unroll
    for (int i = 0; i < 2 * HELD_OCTETS; i++) {
        const Place place = held_octet(i / 2);
        const int first = i % 2 * 4;
        if (corner.row + place.row < ROWS)
            store_to_block(place.row / OWN_ROWS,
                           partial_sums(blockIdx.y, i % 2,
                                        place.row % OWN_ROWS * OCTETS_ACROSS + place.column / 8),
                           held_sum(sums, i / 2, first), held_sum(sums, i / 2, first + 1),
                           held_sum(sums, i / 2, first + 2), held_sum(sums, i / 2, first + 3));
    }
    cluster_arrive();
    cluster_wait();
}

INLINE void total_of(const Sums &, int i, float (&total)[8]) {
#pragma unroll
    for (int k = 0; k < 2 * SPLIT; k++) {
        const Vector<float, 4> part =
            load_vector<4>(partial_sums(k / 2, k % 2, threadIdx.x + i * THREADS));
#pragma unroll
        for (int element = 0; element < 4; element++)
            total[k % 2 * 4 + element] =
                k < 2 ? part.at[element] : total[k % 2 * 4 + element] + part.at[element];
    }
}

#else

INLINE void exchange_sums(const Arguments &, const Sums &, Place) {}

INLINE void total_of(const Sums &sums, int i, float (&total)[8]) {
#pragma unroll
    for (int element = 0; element < 8; element++)
        total[element] = held_sum(sums, i, element);
}

#endif

// The bias and the residual. Where registers allow, they are loaded ahead of the products.
struct Addends {
    static constexpr int BIASES = SPLIT > 1 ? OCTETS : COLUMN_BLOCKS / 4;
    static constexpr bool EARLY = OCTETS <= 4;
    Packed<BIAS_TYPE> bias[BIASES];
    Packed<RESIDUAL_TYPE> residual[OCTETS];
};

INLINE void load_bias(const Arguments &arguments, Place corner, Addends &addends) {
#pragma unroll
    for (int i = 0; HAS_BIAS && !HAS_FACTORS && i < Addends::BIASES; i++)
        addends.bias[i] = load_octet(BIAS_DATA, blockIdx.z * BIAS_BATCH,
                                     stored_octet(arguments, corner, i).column, true);
}

INLINE void load_residual(const Arguments &arguments, Place corner, Addends &addends) {
#pragma unroll
    for (int i = 0; HAS_RESIDUAL && i < OCTETS; i++) {
        const Place place = stored_octet(arguments, corner, i);
        addends.residual[i] = load_octet(RESIDUAL_DATA, blockIdx.z * Y_BATCH + place.row * Y_ROW,
                                         place.column, place.row < ROWS);
    }
}

INLINE void finish(const Arguments &arguments, const Sums &sums, Place corner,
                   const Addends &addends, const Codings &codings) {
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        const Place place = stored_octet(arguments, corner, i);
        if (place.row >= ROWS || !has_column(place.column))
            continue;
        float total[8];
        total_of(sums, i, total);
#if HAS_FACTORS
        const float *own = column_factors() + place.column - corner.column;
        const Vector<float, 8> factors = load_vector<8>(own),
                               shifts = load_vector<8>(own + TILE_COLUMNS);
#pragma unroll
        for (int element = 0; element < 8; element++)
            total[element] = total[element] * factors.at[element] + shifts.at[element];
#else
        const Vector<BIAS_TYPE, 8> bias = unpacked<BIAS_TYPE>(addends.bias[i % Addends::BIASES]);
#pragma unroll
        for (int element = 0; HAS_BIAS && element < 8; element++)
            total[element] += widen(bias.at[element]);
#endif
        store_octet(arguments, place,
                    finish_values(total, unpacked<RESIDUAL_TYPE>(addends.residual[i]), codings));
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    gemm(const Arguments arguments) {
    char *const stages = shared_memory();
    const Place corner = {(int)(blockIdx.x / COLUMN_TILES) * TILE_ROWS,
                          (int)(blockIdx.x % COLUMN_TILES) * TILE_COLUMNS};
    const int first_slice = SPLIT > 1 ? blockIdx.y * SLICES : 0;
    Addends addends = {};
    Source sources[X_COPIES];
#if SPLIT > 1
    cluster_arrive_relaxed();
#endif
    if (!W_IS_CONSTANT || HAS_BIAS != BIAS_IS_CONSTANT)
        wait_for_inputs();
#pragma unroll
    for (int slice = 0; slice < AHEAD; slice++)
        load_w(arguments, stages + slice * STAGE_BYTES + TILE_ROWS * 128, corner.column,
               first_slice + slice);

    const unsigned padding = 0x01010101u * ((int)load_codings(arguments).x.zero_point & 255);
    Codings codings = Addends::EARLY ? load_codings(arguments) : Codings();
    if (Addends::EARLY)
        load_bias(arguments, corner, addends);
#pragma unroll
    for (int i = 0; i < X_COPIES; i++)
        sources[i] = locate_row(arguments, corner.row + threadIdx.x / 8 + i * ROWS_AT_ONCE);

    // An independent kernel waits only at its end. It must not read through the L1 cache till then.
    const bool waits_last = ACCESS == 16 && !HAS_RESIDUAL && arguments.pdl_independent;
    if (!waits_last)
        wait_for_inputs();
    let_next_start();
#pragma unroll
    for (int slice = 0; slice < AHEAD; slice++) {
        load_x(arguments, stages + slice * STAGE_BYTES, sources, padding, first_slice + slice);
        commit_copies();
    }
    if (Addends::EARLY)
        load_residual(arguments, corner, addends);
    if (HAS_FACTORS)
        stage_factors(arguments, corner.column);

    Sums sums = {};
#pragma unroll 1
    for (int slice = 0, now = 0, vacant = AHEAD; slice < SLICES; slice++) {
        wait_for_copies<AHEAD - 1>();
        before_barrier(stages + now * STAGE_BYTES);
        __syncthreads();
        if (WARPGROUPS)
            start_multiplying(stages + now * STAGE_BYTES, sums);
        if (!ALL_RESIDENT && slice + AHEAD < SLICES) {
            load_w(arguments, stages + vacant * STAGE_BYTES + TILE_ROWS * 128, corner.column,
                   first_slice + slice + AHEAD);
            load_x(arguments, stages + vacant * STAGE_BYTES, sources, padding,
                   first_slice + slice + AHEAD);
        }
        commit_copies();
        if (!WARPGROUPS)
            start_multiplying(stages + now * STAGE_BYTES, sums);
        end_multiplying(sums);
        vacant = now;
        now = now + 1 == STAGES ? 0 : now + 1;
    }

    if (!Addends::EARLY) {
        codings = load_codings(arguments);
        load_bias(arguments, corner, addends);
        load_residual(arguments, corner, addends);
    }
    exchange_sums(arguments, sums, corner);
    finish(arguments, sums, corner, addends, codings);
    if (waits_last)
        wait_for_inputs();
}
