// Attention on the matrix units, in float16, bfloat16 or TF32, for heads of whole 16-byte pieces.
//
// Scores never leave the registers: each row keeps its largest score so far, and its accumulators
// are rescaled when that grows. Of a tile, lane 4r + c holds rows r and r + 8, and in each 8
// columns those from 2c to 2c + 1.

// It follows attention_common.cuh.
PARAMETER(int, TILES);  // of 16 rows, for each warp
PARAMETER(int, KEYS);   // that arrive in one stage, with their values
PARAMETER(int, STAGES); // that shared memory holds
PARAMETER(int, BLOCKS); // that have to fit a multiprocessor's registers

static_assert(sizeof(Element) == 2 || sizeof(Element) == 4);
static_assert(HEAD_SIZE * sizeof(Element) % 16 == 0 && VALUE_HEAD_SIZE * sizeof(Element) % 16 == 0,
              "rows load in whole pieces");
static_assert(VALUE_HEAD_SIZE * sizeof(Result) % 16 == 0, "rows are stored in whole pieces");
static_assert(KEYS > 0 && KEYS % 16 == 0, "a product takes 16 keys");
static_assert(STAGES >= 2, "one stage is loaded while another is read");
static_assert(TILES > 0 && BLOCKS > 0);

constexpr int THREADS = 32 * WARPS, WARP_ROWS = 16 * TILES, ROWS = WARPS * WARP_ROWS;
constexpr bool IS_TF32 = sizeof(Element) == 4;
constexpr float LOG2_E = 1.4426950408889634F;

// A row in shared memory is padded with zeros to what one multiplication reads. A further 16 bytes
// put neighbouring rows in different banks. The result leaves through the rows of q.
constexpr int KEY_BYTES = (HEAD_SIZE * sizeof(Element) + 31) / 32 * 32;
constexpr int VALUE_BYTES = (VALUE_HEAD_SIZE * sizeof(Element) + 31) / 32 * 32;
constexpr int COLUMN_TILES = VALUE_BYTES / sizeof(Element) / 8;
constexpr int RESULT_BYTES = COLUMN_TILES * 8 * sizeof(Result);
constexpr int Q_PITCH = (KEY_BYTES > RESULT_BYTES ? KEY_BYTES : RESULT_BYTES) + 16;
constexpr int K_PITCH = KEY_BYTES + 16, V_PITCH = VALUE_BYTES + 16;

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
};

// ---- Loading ----

// Starts to copy COUNT rows of LENGTH elements, from row `first`; those from `end` on are zeros.
template <int COUNT, int LENGTH, int PITCH>
INLINE void copy_rows(char (&to)[COUNT][PITCH], const Element *from, long long stride, int first,
                      int end) {
    constexpr int USED = LENGTH * sizeof(Element) / 16, PIECES = (USED + 1) / 2 * 2;
#pragma unroll
    for (int start = 0; start < COUNT * PIECES; start += THREADS) {
        unsigned i = start + threadIdx.x;
        int row = THREADS % PIECES ? i / PIECES : start / PIECES + threadIdx.x / PIECES;
        int piece = (THREADS % PIECES ? i : threadIdx.x) % PIECES;
        bool valid = first + row < end && piece < USED;
        const char *source = (const char *)(from + (first + row) * stride) + 16 * piece;
        if (start + THREADS <= COUNT * PIECES || row < COUNT)
            copy_async<16>(&to[row][16 * piece], valid ? source : (const char *)from, valid);
    }
}

// Closes one group of copies, even if the stage lies past `end`.
INLINE void copy_stage(const Problem &a, const Share &share, Stage &stage, int first, int end) {
    if (first < end) {
        copy_rows<KEYS, HEAD_SIZE>(stage.k, share.k, a.k_strides.row, first, a.keys);
        copy_rows<KEYS, VALUE_HEAD_SIZE>(stage.v, share.v, a.v_strides.row, first, a.keys);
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
constexpr bool SCALES_LATE = !HAS_MASK && (!CAUSAL || SKIPS_FUTURE);

// Turns products into scores. Only at an EDGE can keys lie in the future or past the end.
template <int COUNT, bool EDGE>
INLINE void apply_mask(float (&scores)[COUNT / 8][4], const Problem &a, const Share &share,
                       const float *key_mask, int first_row, int first_key) {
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
        if (EDGE && key >= keys_seen_by(a, row))
            score = SKIPS_FUTURE || key >= a.keys ? MINUS_INFINITY : FILL;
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
        apply_mask<COUNT, EDGE>(scores[t], a, share, stage.mask + at, first_row + 16 * t,
                                first_key + at);
        weigh<COUNT>(scores[t], tiles[t]);
    }
    if constexpr (IS_TF32)
        add_wide_values<COUNT>(0.0F, tiles, scores, stage, at);
    else
        add_narrow_values<COUNT>(Element(), tiles, scores, stage, at);
}

// ---- The whole ----

// Passes a warp's result through its own `rows` of shared memory, to store 16 bytes at a time.
INLINE void store_rows(const Progress (&tiles)[TILES], const Problem &a, const Share &share,
                       char (*rows)[Q_PITCH], int first_row) {
    constexpr int PIECES = VALUE_HEAD_SIZE * sizeof(Result) / 16;
    int lane = threadIdx.x % 32;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
        float total = tiles[i / 2].total[i % 2];
        total += __shfl_xor_sync(~0U, total, 1);
        total += __shfl_xor_sync(~0U, total, 2);
        float inverse = fast_reciprocal(total);
        bool is_zero = gives_zeros<4>(a, share, first_row + 8 * i + lane / 4, total);
#pragma unroll
        for (int c = 0; c < COLUMN_TILES; c++) {
            const float *accumulators = &tiles[i / 2].accumulators[c][i % 2 * 2];
            Vector<Result, 2> pair;
            narrow(pair.at[0], is_zero ? 0.0F : accumulators[0] * inverse);
            narrow(pair.at[1], is_zero ? 0.0F : accumulators[1] * inverse);
            store_vector((Result *)rows[8 * i + lane / 4] + 8 * c + lane % 4 * 2, pair);
        }
    }
    __syncwarp();
#pragma unroll
    for (int start = 0; start < WARP_ROWS * PIECES; start += 32) {
        int row = (start + lane) / PIECES, piece = (start + lane) % PIECES;
        Result *to = share.result + (long long)(first_row + row) * HEADS * VALUE_HEAD_SIZE;
        if (row < WARP_ROWS && first_row + row < a.rows)
            store_vector((unsigned *)to + 4 * piece,
                         load_vector<4>((const unsigned *)rows[row] + 4 * piece));
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) attention(const Arguments arguments) {
    const Problem a = read_problem(arguments);
    Tiles &shared = *(Tiles *)shared_memory();
    Share share = find_share<ROWS>(a);
    char(*q)[Q_PITCH] = shared.q + threadIdx.x / 32 * WARP_ROWS;
    int first_row = share.first_row + threadIdx.x / 32 * WARP_ROWS;
    int end = keys_to_visit(a, share.first_row + ROWS), open_end = keys_seen_by(a, first_row);
    int own_end = first_row < a.rows ? keys_to_visit(a, first_row + WARP_ROWS) : 0;
    Progress tiles[TILES] = {};
#pragma unroll
    for (int t = 0; t < TILES; t++)
        tiles[t].peak[0] = tiles[t].peak[1] = MINUS_INFINITY;

    wait_for_inputs();
    let_next_start();
    if (end > 0)
        copy_rows<ROWS, HEAD_SIZE>(shared.q, share.q, a.q_strides.row, share.first_row, a.rows);
#pragma unroll 1
    for (int i = 0; i < STAGES - 1; i++)
        copy_stage(a, share, shared.stages[i], i * KEYS, end);
#pragma unroll 1
    for (int i = 0, key = 0; key < end; i++, key += KEYS) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        copy_stage(a, share, shared.stages[(i + STAGES - 1) % STAGES], key + (STAGES - 1) * KEYS,
                   end);
        const Stage &stage = shared.stages[i % STAGES];
        if (key + KEYS <= open_end && own_end > 0) {
            attend<KEYS, false>(tiles, a, share, q, stage, 0, first_row, key);
            continue;
        }
#pragma unroll 1
        for (int at = 0; at < KEYS && key + at < own_end; at += 16)
            attend<16, true>(tiles, a, share, q, stage, at, first_row, key);
    }
    if (first_row < a.rows)
        store_rows(tiles, a, share, q, first_row);
}
