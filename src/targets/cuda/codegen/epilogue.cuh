// What a region calls when it runs inside a product's kernel; see render_flat.h.

// N elements as whole words. Elements that were loaded as such would each take a register, and
// taking them apart would wait for one load before the next one starts.
template <typename T, int N>
using Packed = Vector<unsigned, (sizeof(T) * N + 3) / 4>;

// Loads WIDTH aligned elements, which become those from FIRST on.
template <int FIRST, int WIDTH, typename T, int WORDS>
INLINE void load_packed(Vector<unsigned, WORDS> &to, const T *from) {
    constexpr int BYTES = WIDTH * sizeof(T);
    if constexpr (BYTES >= 4) {
        store_vector(to.at + FIRST * sizeof(T) / 4, load_vector<BYTES / 4>((const unsigned *)from));
    } else {
        const Vector<T, WIDTH> got = load_vector<WIDTH>(from);
        memcpy((char *)&to + FIRST * sizeof(T), &got, BYTES);
    }
}

template <typename T, typename Value, int N>
INLINE void unpack(Value (&values)[N], const Packed<T, N> &packed) {
    Vector<T, N> elements;
    memcpy(&elements, &packed, sizeof elements);
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = widen(elements.at[i]);
}

// ---- Quantized values, with a scale that is a constant and a zero point that is whole ----

// An element less its zero point, before its scale.
template <typename T>
INLINE float centered(T element, float) {
    return widen(element);
}
INLINE float centered(signed char element, float zero_point) {
    return __uint_as_float(0x4B400000 + element) - (WHOLE + zero_point);
}

// To int8.
template <int N>
INLINE void quantize(signed char (&to)[N], const float (&values)[N], float inverse_scale,
                     float zero_point) {
    float wholes[N + 3] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        wholes[i] = fmaf(values[i], inverse_scale, WHOLE) + (zero_point - WHOLE);
    unsigned words[(N + 3) / 4];
#pragma unroll
    for (int i = 0; i < N; i += 4)
        words[i / 4] =
            to_int8_pair(wholes[i], wholes[i + 1], to_int8_pair(wholes[i + 2], wholes[i + 3], 0));
    memcpy(to, words, N);
}

// To the bits of float8.
template <int N>
INLINE void quantize(unsigned char (&to)[N], const float (&values)[N], float inverse_scale,
                     float zero_point) {
    const float addend = zero_point == 0 ? -0.0f : zero_point; // a zero keeps its sign
    unsigned short pairs[(N + 1) / 2];
#pragma unroll
    for (int i = 0; i < N; i += 2)
        pairs[i / 2] = to_float8_pair(fmaf(values[i], inverse_scale, addend),
                                      fmaf(values[(i + 1) % N], inverse_scale, addend));
    memcpy(to, pairs, N);
}
