// How gemm.cu loads weights that are codes. It follows codes.cuh and gemm_loads.cuh.
//
// The codes, the scale and the zero point of a chunk are copied into the chunk's own 16 bytes. Once
// they are there, the same thread replaces them with the weights.

MACRO_PARAMETER(SCALE_DATA);
MACRO_PARAMETER(ZERO_DATA);  // unless HAS_ZERO_POINTS, any address
MACRO_PARAMETER(TABLE_DATA); // likewise, unless HAS_TABLE

constexpr int WORD_CODES = 32 / CODE_BITS, CODE_WORDS = CHUNK > WORD_CODES ? 2 : 1;
constexpr int SCALE_WORD = 2, ZERO_WORD = 3;

static_assert(!WINDOWED && !FURTHER_K && CODE_CHANNELS == SHAPE_N);

INLINE int channel_of_copy(int first_n, int i) {
    const int n = first_n + permuted(row_of_copy(i));
    return SHAPE_N % TILE_N ? min(n, SHAPE_N - 1) : n;
}

INLINE unsigned k_of_chunk(int slice) {
    return slice * SLICE + threadIdx.x % 8 * CHUNK;
}

// Unless they are `valid`, the words become zeros. A scale of zero makes any code so.
template <int WORDS>
INLINE void copy_words(char *to, const char *from, int offset, bool valid) {
    if constexpr (THROUGH_REGISTERS)
        store_vector((unsigned *)to, valid ? load_vector<WORDS>((const unsigned *)(from + offset))
                                           : Vector<unsigned, WORDS>{});
    else
        copy_async<4 * WORDS>(to, from + (valid ? offset : 0), valid);
}

template <typename T>
INLINE void copy_word_with(char *to, const T *array, int index, bool valid) {
    const int offset = index * (int)sizeof(T) & -4;
    if (valid && is_cut_short<T>(offset))
        *(unsigned *)to = load_last_word<T>((const char *)array);
    else
        copy_words<1>(to, (const char *)array, offset, valid);
}

template <typename T>
INLINE T element_of(unsigned word, int index) {
    const unsigned bits = word >> (index * sizeof(T) % 4 * 8);
    T element;
    memcpy(&element, &bits, sizeof element);
    return element;
}

INLINE void load_first_w(const Arguments &arguments, char *target, int first_n, int slice) {
    const unsigned k = k_of_chunk(slice);
    const bool valid = SLICES_ARE_FULL || k < SHAPE_K;
#pragma unroll
    for (int i = 0; i < W_COPIES; i++) {
        if (!has_copy<TILE_N>(i))
            continue;
        const int n = channel_of_copy(first_n, i), block = n * CODE_BLOCKS + k / CODE_BLOCK;
        char *to = place_of_copy(target, i);
        copy_words<CODE_WORDS>(to, (const char *)W_DATA, n * W_ROW + k / WORD_CODES * 4, valid);
        copy_word_with(to + 4 * SCALE_WORD, SCALE_DATA, block, valid);
        if constexpr (HAS_ZERO_POINTS)
            copy_word_with(to + 4 * ZERO_WORD, (const ZERO_TYPE *)ZERO_DATA, block, valid);
    }
}

INLINE void decode_slice(const Arguments &arguments, char *stage, int first_n, int slice) {
    const unsigned k = k_of_chunk(slice);
#pragma unroll
    for (int i = 0; i < W_COPIES; i++) {
        if (!has_copy<TILE_N>(i))
            continue;
        char *own = place_in_tile(stage + TILE_M * 128, i);
        const Vector<unsigned, 4> words = load_vector<4>((const unsigned *)own);
        const int block = channel_of_copy(first_n, i) * CODE_BLOCKS + k / CODE_BLOCK;
        const float scale = widen(element_of<SCALE_TYPE>(words.at[SCALE_WORD], block));
        const ZERO_TYPE zero_point = element_of<ZERO_TYPE>(
            HAS_ZERO_POINTS ? words.at[ZERO_WORD] : ZERO_CODE * 0x01010101u, block);
        const int shift = CHUNK < WORD_CODES ? k % WORD_CODES * CODE_BITS : 0;
        Vector<X_TYPE, CHUNK> weights;
#pragma unroll
        for (int j = 0; j < CHUNK; j++)
            narrow(weights.at[j], scale * decode(words.at[j / WORD_CODES] >> shift, j % WORD_CODES,
                                                 zero_point, (const float *)TABLE_DATA));
        store_vector((X_TYPE *)own, weights);
    }
}
