// Weights that are codes, from nb_source_define_codes. See nb_weight_codes in src/ir/step/step.h.

PARAMETER(int, CODE_BITS);
PARAMETER(int, CODE_CHANNELS); // the N of the arrays
PARAMETER(int, CODE_BLOCK);
PARAMETER(int, CODE_BLOCKS); // of one channel
PARAMETER(int, ZERO_CODE);   // the zero point of all blocks, unless HAS_ZERO_POINTS
PARAMETER(bool, HAS_ZERO_POINTS);
PARAMETER(bool, HAS_TABLE);
MACRO_PARAMETER(SCALE_TYPE);
MACRO_PARAMETER(ZERO_TYPE);

constexpr unsigned CODE_MASK = (1 << CODE_BITS) - 1;

static_assert(CODE_BITS == 2 || CODE_BITS == 4 || CODE_BITS == 8);
static_assert(CODE_BLOCK % 16 == 0 && (!HAS_TABLE || CODE_BITS == 4));

// Scales and zero points are copied as whole words, but their array may end within one. Only that
// word is loaded by bytes. `offset` is a multiple of 4 within an array of T.
template <typename T>
INLINE bool is_cut_short(int offset) {
    constexpr int BYTES = CODE_CHANNELS * CODE_BLOCKS * sizeof(T);
    return BYTES % 4 && offset == BYTES / 4 * 4;
}

template <typename T>
INLINE unsigned load_last_word(const char *array) {
    constexpr int BYTES = CODE_CHANNELS * CODE_BLOCKS * sizeof(T);
    unsigned word = 0;
#pragma unroll
    for (int i = 0; i < BYTES % 4; i++)
        word |= (unsigned)(unsigned char)array[BYTES / 4 * 4 + i] << 8 * i;
    return word;
}

// (word & mask) | rest. The compiler makes two instructions of that if both are constants.
INLINE unsigned insert_bits(unsigned word, unsigned mask, unsigned rest) {
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(rest));
    return result;
}

// Code i of a word, less its zero point or through the table, before its scale. Conversions are
// slow, so the code becomes some bits of the fraction of a power of two, in which it counts ones.
INLINE float decode(unsigned word, int i, ZERO_TYPE zero_point, const float *table) {
    if constexpr (HAS_TABLE)
        return table[word >> i * CODE_BITS & CODE_MASK];
    const int shift = i * CODE_BITS / 16 * 16, place = i * CODE_BITS % 16;
    const unsigned power = (150 - place) << 23;
    const float sum = __uint_as_float(insert_bits(word >> shift, CODE_MASK << place, power));
    if constexpr (sizeof(ZERO_TYPE) == 1)
        return sum - __uint_as_float(power | (unsigned)widen(zero_point) << place);
    else
        return sum - __uint_as_float(power) - widen(zero_point);
}

// Two values in one word, the first in its low half.
template <typename T>
INLINE unsigned to_pair(float first, float second) {
    T low, high;
    narrow(low, first);
    narrow(high, second);
    return low.bits | (unsigned)high.bits << 16;
}
