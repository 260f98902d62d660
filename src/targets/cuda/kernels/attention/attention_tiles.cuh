// Attention on the matrix units, in float16, bfloat16 or TF32.
//
// Scores never leave the registers: each row keeps its largest score so far, and its accumulators
// are rescaled when that grows. Of a tile, lane 4r + c holds rows r and r + 8, and in each 8
// columns those from 2c to 2c + 1.

// It follows attention_common.cuh.
PARAMETER(int, ROWS);    // of a block
PARAMETER(int, TILES);   // of 16 rows, for each warp
PARAMETER(int, KEYS);    // that arrive in one stage, with their values
PARAMETER(int, STAGES);  // that shared memory holds
PARAMETER(int, BLOCKS);  // that have to fit a multiprocessor's registers
PARAMETER(int, COLUMNS); // of v and the result, for each block along z; the last two may overlap
PARAMETER(int, Q_PIECE); // the bytes that move at once, of q, k, v and the result
PARAMETER(int, K_PIECE);
PARAMETER(int, V_PIECE);
PARAMETER(int, Y_PIECE);

static_assert(sizeof(Element) == 2 || sizeof(Element) == 4);
static_assert(HEAD_SIZE * sizeof(Element) % Q_PIECE == 0 &&
                  HEAD_SIZE * sizeof(Element) % K_PIECE == 0 &&
                  COLUMNS * sizeof(Element) % V_PIECE == 0 &&
                  COLUMNS * sizeof(Result) % Y_PIECE == 0,
              "rows move in whole pieces");
static_assert(COLUMNS > 0 && COLUMNS <= VALUE_HEAD_SIZE);
static_assert(KEYS > 0 && KEYS % 16 == 0, "a product takes 16 keys");
static_assert(STAGES >= 2, "one stage is loaded while another is read");
static_assert(TILES > 0 && BLOCKS > 0);

constexpr int THREADS = 32 * WARPS, WARP_ROWS = 16 * TILES;
constexpr bool IS_TF32 = sizeof(Element) == 4;

// A row in shared memory is padded with zeros to what one multiplication reads. A further 16 bytes
// put neighbouring rows in different banks. The result leaves through the rows of q.
constexpr int KEY_BYTES = (HEAD_SIZE * sizeof(Element) + 31) / 32 * 32;
constexpr int VALUE_BYTES = (COLUMNS * sizeof(Element) + 31) / 32 * 32;
constexpr int COLUMN_TILES = VALUE_BYTES / sizeof(Element) / 8;
constexpr int RESULT_BYTES = COLUMN_TILES * 8 * sizeof(Result);
constexpr int Q_PITCH = (KEY_BYTES > RESULT_BYTES ? KEY_BYTES : RESULT_BYTES) + 16;
constexpr int K_PITCH = KEY_BYTES + 16, V_PITCH = VALUE_BYTES + 16;

template <int BYTES>
struct Bytes {
    typedef Vector<unsigned, BYTES / 4> Aligned;
};
template <>
struct Bytes<2> {
    typedef unsigned short Aligned;
};
typedef Bytes<Y_PIECE>::Aligned Piece;

struct Stage {
    char k[KEYS][K_PITCH], v[KEYS][V_PITCH];
    float mask[KEYS];
};

struct Tiles {
    char q[ROWS][Q_PITCH];
    Stage stages[STAGES];
};

// One tile of rows. `peak` and `total` are for a lane's two rows, the latter of its own keys only.
struct Progress {
    float peak[2], total[2], accumulators[COLUMN_TILES][4];
    Span seen[2]; // only with bounds
};

INLINE Progress start_tile(const Problem &a, const Share &share, int first_row) {
    Progress tile = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        tile.peak[half] = MINUS_INFINITY;
        if (BOUNDED)
            tile.seen[half] = keys_seen_by(a, share, first_row + threadIdx.x % 32 / 4 + 8 * half);
    }
    return tile;
}

// ---- Loading ----

template <int BYTES>
INLINE void copy_piece(char *to, const char *from, bool valid) {
    if constexpr (BYTES >= 4)
        copy_async<BYTES>(to, from, valid);
    else
        *(unsigned short *)to = valid ? *(const unsigned short *)from : 0;
}

// Starts to copy COUNT rows of LENGTH elements, from row `first`; those from `end` on are zeros.
// Small pieces are many, and their addresses would not all fit the registers.
template <int COUNT, int LENGTH, int PIECE, int ALIKE, int PITCH>
INLINE void copy_rows(char (&to)[COUNT][PITCH], const Element *from, const Strides &strides,
                      int first, int end) {
    constexpr int USED = LENGTH * sizeof(Element) / PIECE;
    constexpr int PIECES = (USED * PIECE + 31) / 32 * 32 / PIECE;
    constexpr int UNROLLED = PIECE == 16 ? (COUNT * PIECES + THREADS - 1) / THREADS : 4;
#pragma unroll UNROLLED
    for (int start = 0; start < COUNT * PIECES; start += THREADS) {
        unsigned i = start + threadIdx.x;
        int row = THREADS % PIECES ? i / PIECES : start / PIECES + threadIdx.x / PIECES;
        int piece = (THREADS % PIECES ? i : threadIdx.x) % PIECES;
        bool valid = first + row < end && piece < USED;
        const char *source =
            (const char *)(from + row_offset<ALIKE>(strides, first + row)) + PIECE * piece;
        if (start + THREADS <= COUNT * PIECES || row < COUNT)
            copy_piece<PIECE>(&to[row][PIECE * piece], valid ? source : (const char *)from, valid);
    }
}

INLINE int first_column() {
    int start = COLUMNS < VALUE_HEAD_SIZE ? blockIdx.z * COLUMNS : 0;
    return start < VALUE_HEAD_SIZE - COLUMNS ? start : VALUE_HEAD_SIZE - COLUMNS;
}

// Closes one group of copies, even if the stage lies past `end`.
INLINE void copy_stage(const Problem &a, const Share &share, Stage &stage, int first, int end) {
    if (first < end) {
        copy_rows<KEYS, HEAD_SIZE, K_PIECE, 1>(stage.k, share.k, a.k_strides, first, a.readable);
        copy_rows<KEYS, COLUMNS, V_PIECE, 1>(stage.v, share.v + first_column(), a.v_strides, first,
                                             a.readable);
        for (int i = threadIdx.x; HAS_MASK && !MASK_ROWS && i < KEYS; i += THREADS) {
            bool valid = first + i < a.keys;
            copy_async<4>(&stage.mask[i],
                          share.mask + (valid ? first + i : 0) * a.mask_strides.column, valid);
        }
    }
    commit_copies();
}

// The matrix units cut a float short, so this adds half of the last place that they keep.
INLINE unsigned rounded_tf32(float value) {
    float power = __uint_as_float(__float_as_uint(value) & 0xFF800000U);
    return __float_as_uint(fmaf(power, 1.0F / 2048, value));
}

INLINE void load_operand(unsigned (&to)[4], const void *row) {
    load_matrices(to, row);
#pragma unroll
    for (int i = 0; IS_TF32 && i < 4; i++)
        to[i] = rounded_tf32(__uint_as_float(to[i]));
}

// ---- COUNT keys, from key `at` of a stage ----

template <int COUNT>
INLINE void multiply_keys(float (&scores)[TILES][COUNT / 8][4], const char (*q)[Q_PITCH],
                          const Stage &stage, int at) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int byte = 0; byte < KEY_BYTES; byte += 32) {
        unsigned rows[TILES][4], keys[4];
#pragma unroll
        for (int t = 0; t < TILES; t++)
            load_operand(rows[t], &q[16 * t + lane % 16][byte + lane / 16 * 16]);
#pragma unroll
        for (int j = 0; j < COUNT / 8; j += 2) {
            load_operand(keys,
                         &stage.k[at + 8 * j + lane / 16 * 8 + lane % 8][byte + lane / 8 % 2 * 16]);
#pragma unroll
            for (int t = 0; t < TILES; t++) {
                multiply_tiles(Element(), scores[t][j], rows[t], keys[0], keys[1]);
                multiply_tiles(Element(), scores[t][j + 1], rows[t], keys[2], keys[3]);
            }
        }
    }
}

// With nothing to add or fill in, the scale is applied along with log2(e). Otherwise scores may be
// so large that only their differences can be multiplied by that.
constexpr bool SCALES_LATE = !HAS_MASK && !FILLS && !CAP_BITS;

// Turns products into scores. Only at an EDGE can keys be unseen or past the end.
template <int COUNT, bool EDGE>
INLINE void apply_mask(float (&scores)[COUNT / 8][4], const Problem &a, const Share &share,
                       const Progress &tile, const float *key_mask, int first_row, int first_key) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++) {
        int row = first_row + lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        int key = first_key + column;
        float &score = scores[i / 4][i % 4];
        if (!SCALES_LATE)
            score = masked_score(score, MASK_ROWS  ? load_mask(a, share, row, key)
                                        : HAS_MASK ? key_mask[column]
                                                   : 0.0F);
        if (EDGE && is_outside(BOUNDED ? tile.seen[i / 2 % 2] : keys_seen_by(a, share, row), key))
            score = !FILLS || key >= a.readable ? MINUS_INFINITY : FILL;
    }
}

// Turns scores into weights, relative to each row's new peak.
template <int COUNT>
INLINE void weigh(float (&scores)[COUNT / 8][4], Progress &tile) {
    const float factor = SCALES_LATE ? SCALE * LOG2_E : LOG2_E;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float peak = tile.peak[half];
#pragma unroll
        for (int j = 0; j < COUNT / 8; j++)
            peak = fmaxf(peak, fmaxf(scores[j][2 * half], scores[j][2 * half + 1]));
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 1));
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 2));
        float base = finite_peak(peak), shrink = fast_exp2((tile.peak[half] - base) * factor);
        tile.peak[half] = peak;
        tile.total[half] *= shrink;
#pragma unroll
        for (int i = 0; i < COUNT / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = fast_exp2((score - base) * factor);
            tile.total[half] += score;
        }
#pragma unroll
        for (int i = 0; i < 2 * COLUMN_TILES; i++)
            tile.accumulators[i / 2][2 * half + i % 2] *= shrink;
    }
}

template <typename Narrow>
INLINE unsigned pack_pair(Narrow low, float first, float second) {
    Narrow high;
    narrow(low, first);
    narrow(high, second);
    return low.bits | (unsigned)high.bits << 16;
}

// Weights are laid out as the first operand of a 16-bit multiplication already.
template <int COUNT, typename Narrow>
INLINE void add_narrow_values(Narrow type, Progress (&tiles)[TILES],
                              const float (&weights)[TILES][COUNT / 8][4], const Stage &stage,
                              int at) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < COUNT / 8; j += 2) {
        unsigned rows[TILES][4], values[4];
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++) {
            const float *pair = &weights[i / 4][j + i / 2 % 2][i % 2 * 2];
            rows[i / 4][i % 4] = pack_pair(type, pair[0], pair[1]);
        }
#pragma unroll
        for (int c = 0; c < COLUMN_TILES; c += 2) {
            load_matrices_transposed(values,
                                     &stage.v[at + 8 * j + lane % 16][16 * c + lane / 16 * 16]);
#pragma unroll
            for (int t = 0; t < TILES; t++) {
                multiply_tiles(type, tiles[t].accumulators[c], rows[t], values[0], values[1]);
                multiply_tiles(type, tiles[t].accumulators[c + 1], rows[t], values[2], values[3]);
            }
        }
    }
}

// In TF32 a lane supplies terms c and c + 4 of each 8. Keys 2c and 2c + 1 stand in for those.
template <int COUNT>
INLINE void add_wide_values(float type, Progress (&tiles)[TILES],
                            const float (&weights)[TILES][COUNT / 8][4], const Stage &stage,
                            int at) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < COUNT / 8; j++) {
        unsigned rows[TILES][4];
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++)
            rows[i / 4][i % 4] = rounded_tf32(weights[i / 4][j][i % 2 * 2 + i / 2 % 2]);
        const float *even = (const float *)stage.v[at + 8 * j + lane % 4 * 2] + lane / 4;
#pragma unroll
        for (int c = 0; c < COLUMN_TILES; c++) {
            unsigned first = rounded_tf32(even[8 * c]);
            unsigned second = rounded_tf32(even[8 * c + V_PITCH / 4]);
#pragma unroll
            for (int t = 0; t < TILES; t++)
                multiply_tiles(type, tiles[t].accumulators[c], rows[t], first, second);
        }
    }
}

template <int COUNT, bool EDGE>
INLINE void attend(Progress (&tiles)[TILES], const Problem &a, const Share &share,
                   const char (*q)[Q_PITCH], const Stage &stage, int at, int first_row,
                   int first_key) {
    float scores[TILES][COUNT / 8][4] = {};
    multiply_keys<COUNT>(scores, q, stage, at);
#pragma unroll
    for (int t = 0; t < TILES; t++) {
        apply_mask<COUNT, EDGE>(scores[t], a, share, tiles[t], stage.mask + at, first_row + 16 * t,
                                first_key + at);
        weigh<COUNT>(scores[t], tiles[t]);
    }
    if constexpr (IS_TF32)
        add_wide_values<COUNT>(0.0F, tiles, scores, stage, at);
    else
        add_narrow_values<COUNT>(Element(), tiles, scores, stage, at);
}

INLINE float row_peak(const Progress &tile, int half) {
    return tile.peak[half] * (SCALES_LATE ? SCALE : 1.0F);
}

INLINE float row_total(const Progress &tile, int half) {
    float total = tile.total[half];
    total += __shfl_xor_sync(~0U, total, 1);
    return total + __shfl_xor_sync(~0U, total, 2);
}
