// How a warp of gemv.cu multiplies a slice. Lane 4g + t has word t of each chunk of lines g and
// g + 8, as ldmatrix deals them out.

constexpr int HALVES = TILE == 16 ? 2 : 1; // of those two lines, the ones that there are

INLINE int own_line(int half) {
    return (threadIdx.x % 32 / 4 + 8 * half) % TILE;
}

// ---- What the words stand for ----

#if HAS_CODES

struct Decoder {
    const SCALE_TYPE *scales[2];
    const ZERO_TYPE *zero_points[2];
    int first_k;

    // Of weight k of the slice, among those of the window.
    __device__ int block_of(int k) const {
        if (GROUP == SLICE)
            return 0;
        if (GROUP == CODE_BLOCK && SHAPE_K % SLICE == 0)
            return (unsigned)k / GROUP;
        return (unsigned)min(first_k + k, SHAPE_K - 1) / CODE_BLOCK -
               (unsigned)first_k / CODE_BLOCK;
    }

    __device__ float scale(int half, int k) const { return widen(scales[half][block_of(k)]); }

    __device__ ZERO_TYPE zero_point(int half, int k) const {
        if constexpr (HAS_ZERO_POINTS)
            return zero_points[half][block_of(k)];
        ZERO_TYPE code;
        narrow(code, (float)ZERO_CODE);
        return code;
    }
};

INLINE Decoder decoder_for(const char *stage, int tile, int slice) {
    Decoder decoder;
    decoder.first_k = slice * SLICE;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        decoder.scales[half] = Scales::find(stage, tile, own_line(half), slice);
        decoder.zero_points[half] = ZeroPoints::find(stage, tile, own_line(half), slice);
    }
    return decoder;
}

// The place in the slice of a weight that has the block of this lane's word.
INLINE int own_k(int chunk) {
    return chunk * CHUNK + (GROUP < CHUNK ? threadIdx.x % 4 * WORD : 0);
}

#else

struct Decoder {};

INLINE Decoder decoder_for(const char *, int, int) {
    return {};
}

#endif

#if USES_MMA

// The lines are mma.sync's M, and the rows of X its N. So the lane has the sums of rows 2t and
// 2t + 1, for each of its lines.
typedef float Sums[4];

INLINE const X_TYPE *own_x(int slice, int rows) {
    return row_of_x(min((int)threadIdx.x % 32 / 4, rows - 1)) + slice * SLICE +
           threadIdx.x % 4 * WORD;
}

#if HAS_CODES

constexpr int PAIRS = WORD / 2;

// What decode needs to know of a 16-bit type, and a + b for both halves of a word.
INLINE constexpr int fraction_bits(Half) {
    return 10;
}
INLINE constexpr int fraction_bits(BFloat) {
    return 7;
}

template <typename T>
INLINE unsigned add_pairs(unsigned a, unsigned b) {
    unsigned sum;
    if constexpr (fraction_bits(T()) == 10)
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3C003C00u), "r"(b));
    else
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3F803F80u), "r"(b));
    return sum;
}

// Codes i and i + PAIRS, as `decode` gives them. Whole numbers that the type's fraction has room
// for are exact, and take two instructions for both.
INLINE unsigned decode_pair(unsigned word, int i, ZERO_TYPE zero_point, const float *table) {
    constexpr int FRACTION = fraction_bits(X_TYPE()), BIAS = FRACTION == 10 ? 15 : 127;
    if constexpr (HAS_TABLE || sizeof(ZERO_TYPE) > 1 || CODE_BITS > FRACTION) {
        return to_pair<X_TYPE>(decode(word, i, zero_point, table),
                               decode(word, i + PAIRS, zero_point, table));
    } else {
        constexpr int ROOM = FRACTION / 4 * 4, BOTH = 0x10001;
        const int shift = i * CODE_BITS / ROOM * ROOM, place = i * CODE_BITS % ROOM;
        const unsigned power = (BIAS + FRACTION - place) * BOTH << FRACTION;
        return add_pairs<X_TYPE>(insert_bits(word >> shift, CODE_MASK * BOTH << place, power),
                                 (unsigned)widen(zero_point) * (BOTH << place) +
                                     (power | 0x80008000));
    }
}

// A scale multiplies the float32 sums of its weights in the chunk. Where the chunk has several,
// the lanes take turns, and the others give zeros for X.
INLINE void multiply_chunk(const Decoder &decoder, const unsigned *words, const X_TYPE *x,
                           int chunk, Sums &sums) {
    constexpr int SHARES = GROUP < CHUNK ? CHUNK / GROUP : 1;
    unsigned a[2][PAIRS];
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; i++) {
        const int half = i / PAIRS % HALVES;
        a[i / PAIRS][i % PAIRS] = decode_pair(
            words[half], i % PAIRS, decoder.zero_point(half, own_k(chunk)), table_of(8 * half));
    }
    const Vector<unsigned, PAIRS> b = load_vector<PAIRS>((const unsigned *)(x + chunk * CHUNK));
#pragma unroll
    for (int share = 0; share < SHARES; share++) {
        const bool is_own = SHARES == 1 || threadIdx.x % 4 * SHARES / 4 == share;
        Sums part = {};
#pragma unroll
        for (int i = 0; i < PAIRS; i += 2)
            multiply_tiles(X_TYPE(), part, {a[0][i], a[1][i], a[0][i + 1], a[1][i + 1]},
                           is_own ? b.at[i] : 0, is_own ? b.at[i + 1] : 0);
#pragma unroll
        for (int i = 0; i < 2 * HALVES; i++)
            if (i % 2 < ROWS)
                sums[i] += part[i] * decoder.scale(i / 2, chunk * CHUNK + share * GROUP);
    }
}

INLINE void multiply_chunks(const Decoder &decoder, const unsigned (&words)[4], const X_TYPE *x,
                            int chunk, int, Sums &sums) {
    multiply_chunk(decoder, words, x, chunk, sums);
    multiply_chunk(decoder, words + 2, x, chunk + 1, sums);
}

#else

INLINE void multiply_chunks(const Decoder &, const unsigned (&words)[4], const X_TYPE *x, int chunk,
                            int, Sums &sums) {
    multiply_tiles(X_TYPE(), sums, words, *(const unsigned *)(x + chunk * CHUNK),
                   *(const unsigned *)(x + (chunk + 1) * CHUNK));
}

#endif

INLINE void publish(const Sums &sums, int parity) {
#pragma unroll
    for (int i = 0; i < 2 * HALVES; i++)
        if (const int m = threadIdx.x % 4 * 2 + i % 2; i % 2 < ROWS && m < ROWS)
            sums_of(parity, threadIdx.x / 32, m)[threadIdx.x % 32 / 4 + i / 2 * 8] = sums[i];
}

#else

// Each lane sums its own words, for all rows.
typedef float Sums[ROWS][HALVES];

INLINE const X_TYPE *own_x(int slice, int) {
    return row_of_x(0) + slice * SLICE + threadIdx.x % 4 * WORD;
}

INLINE void multiply_chunk(const Decoder &decoder, const unsigned *words, const X_TYPE *x,
                           int chunk, int rows, Sums &sums) {
    float weights[HALVES][WORD];
#pragma unroll
    for (int half = 0; half < HALVES; half++) {
#if HAS_CODES
#pragma unroll
        for (int i = 0; i < WORD; i++)
            weights[half][i] =
                decode(words[half], i, decoder.zero_point(half, own_k(chunk)), table_of(8 * half));
#else
        unpack<X_TYPE>(weights[half], {{words[half]}});
#endif
    }
#pragma unroll
    for (int m = 0; m < ROWS; m++) {
        if (HAS_CODES && m > 0 && m >= rows) // otherwise a branch would cost more than it spares
            break;
        const Vector<X_TYPE, WORD> own =
            load_vector<WORD>(x + m * (X_PITCH / X_SIZE) + chunk * CHUNK);
#pragma unroll
        for (int half = 0; half < HALVES; half++) {
            float sum = HAS_CODES ? 0 : sums[m][half];
#pragma unroll
            for (int i = 0; i < WORD; i++)
                sum = fmaf(weights[half][i], widen(own.at[i]), sum);
#if HAS_CODES
            sum = fmaf(sum, decoder.scale(half, own_k(chunk)), sums[m][half]);
#endif
            sums[m][half] = sum;
        }
    }
}

INLINE void multiply_chunks(const Decoder &decoder, const unsigned (&words)[4], const X_TYPE *x,
                            int chunk, int rows, Sums &sums) {
    multiply_chunk(decoder, words, x, chunk, rows, sums);
    multiply_chunk(decoder, words + 2, x, chunk + 1, rows, sums);
}

INLINE void publish(const Sums &sums, int parity) {
#pragma unroll
    for (int i = 0; i < ROWS * HALVES; i++) {
        float sum = sums[i / HALVES][i % HALVES];
        sum += __shfl_xor_sync(~0u, sum, 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
        if (threadIdx.x % 4 == 0)
            sums_of(parity, threadIdx.x / 32, i / HALVES)[threadIdx.x % 32 / 4 + i % HALVES * 8] =
                sum;
    }
}

#endif

INLINE void multiply_slice(char *stage, int tile, int slice, int rows, Sums &sums) {
    const Decoder decoder = decoder_for(stage, tile, slice);
    const X_TYPE *x = own_x(slice, rows);
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
        if (chunk > 0 && !has_k(slice * SLICE + chunk * CHUNK))
            break;
        unsigned words[4];
        load_matrices(words, chunk_at(stage, lane % TILE, chunk + lane / 16));
        multiply_chunks(decoder, words, x, chunk, rows, sums);
    }
}
