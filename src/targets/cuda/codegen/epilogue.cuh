// What a convolution or matmul does with its sums once the bias is added; see nb_epilogue.

INLINE float activate(float value) {
#ifdef ACTIVATION
    value = ACTIVATION(value);
#endif
#ifdef LOW_BITS
    value = larger(value, __uint_as_float(LOW_BITS));
#endif
#ifdef HIGH_BITS
    value = smaller(value, __uint_as_float(HIGH_BITS));
#endif
    return value;
}

struct alignas(16) Coding {
    float inverse, scale, zero_point;
};

// The start of the scales, in their order. They are weights, so they can be loaded at any time.
struct Codings {
    Coding result, sums, rounded_sums, residual, x;
};

INLINE Codings load_codings(const Arguments &arguments) {
    return HAS_SCALES ? *(const Codings *)SCALES_DATA : Codings();
}

INLINE const float *channel_factors(const Arguments &arguments) {
    return (const float *)((const Codings *)SCALES_DATA + 1);
}

// The value of an element, and for a code that before its scale.
template <typename T>
INLINE float centered(T element, const Coding &) {
    return widen(element);
}
INLINE float centered(signed char code, const Coding &coding) {
    return __uint_as_float(0x4B400000 + code) - (WHOLE + coding.zero_point);
}

template <typename T, int N>
INLINE void encode(Vector<T, N> &to, const float (&values)[N], const Coding &) {
#pragma unroll
    for (int i = 0; i < N; i++)
        narrow(to.at[i], values[i]);
}

template <int N>
INLINE void encode(Vector<signed char, N> &to, const float (&values)[N], const Coding &coding) {
    float codes[N + 3] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        codes[i] = fmaf(values[i], coding.inverse, WHOLE) + (coding.zero_point - WHOLE);
    unsigned words[(N + 3) / 4];
#pragma unroll
    for (int i = 0; i < N; i += 4)
        words[i / 4] =
            to_int8_pair(codes[i], codes[i + 1], to_int8_pair(codes[i + 2], codes[i + 3], 0));
    memcpy(&to, words, N);
}

template <int N>
INLINE void encode(Vector<Float8, N> &to, const float (&values)[N], const Coding &coding) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        const unsigned short pair =
            to_float8_pair(values[i] * coding.inverse, values[(i + 1) % N] * coding.inverse);
        to.at[i].bits = (unsigned char)pair;
        if (N > 1)
            to.at[(i + 1) % N].bits = (unsigned char)(pair >> 8);
    }
}

template <int N>
INLINE Vector<Y_TYPE, N> finish_values(float (&values)[N], const Vector<RESIDUAL_TYPE, N> &residual,
                                       const Codings &codings) {
#ifdef SUM_CODE_TYPE
    Vector<SUM_CODE_TYPE, N> codes;
    encode(codes, values, codings.sums);
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = centered(codes.at[i], codings.rounded_sums) * codings.rounded_sums.scale;
#endif
#pragma unroll
    for (int i = 0; i < N; i++) {
        const float addend = centered(residual.at[i], codings.residual);
        if (HAS_RESIDUAL)
            values[i] += sizeof(RESIDUAL_TYPE) == 1 ? addend * codings.residual.scale : addend;
        values[i] = activate(values[i]);
    }
    Vector<Y_TYPE, N> result;
    encode(result, values, codings.result);
    return result;
}
