// Types in memory, and the scalar operations; src/ir/opcode.h says what each has to give.

typedef unsigned long long Bits;

template <typename T>
using Type = T; // so that Type<long long>() is an expression

struct Flag {
    unsigned char byte;
};

// N elements that move as one access, or as few as there can be.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
};

template <int N, typename T>
INLINE Vector<T, N> load_vector(const T *from) {
    return *(const Vector<T, N> *)from;
}

template <int N, typename T>
INLINE void store_vector(T *to, const Vector<T, N> &values) {
    *(Vector<T, N> *)to = values;
}

// widen() gives the value to compute with, and narrow() stores one.
template <typename T>
INLINE T widen(T value) {
    return value;
}
INLINE float widen(BFloat value) {
    return __uint_as_float((unsigned)value.bits << 16);
}
INLINE bool widen(Flag value) {
    return value.byte != 0;
}

template <typename To, typename From>
INLINE void narrow(To &to, From value) {
    to = (To)value;
}
INLINE void narrow(Half &to, float value) {
    to = to_half(value);
}
INLINE void narrow(BFloat &to, float value) {
    to = to_bfloat(value);
}
INLINE void narrow(Flag &to, bool value) {
    to.byte = value;
}

// ---- Indices. Division rounds down. ----

template <typename T>
INLINE T floor_divide(T a, T b) {
    return b == 0 ? 0 : b == -1 ? (T)(0 - (Bits)a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
template <typename T>
INLINE T floor_modulo(T a, T b) {
    return b == 0 ? 0 : (T)((Bits)a - (Bits)floor_divide(a, b) * (Bits)b);
}

// ---- Integers and bools ----

template <typename T>
constexpr bool is_signed = (T)-1 < (T)0;
template <typename T>
constexpr bool is_real = (T)0.5 != (T)0 && (T)0.5 != (T)1;

#define INTEGER(name, value)                                                                       \
    template <typename T>                                                                          \
    INLINE T op_##name(T a, T b = T()) {                                                           \
        return (T)(value);                                                                         \
    }
INTEGER(neg, 0 - (Bits)a)
INTEGER(abs, a < 0 ? 0 - (Bits)a : (Bits)a)
INTEGER(not, ~(Bits)a)
INTEGER(add, (Bits)a + (Bits)b)
INTEGER(sub, (Bits)a - (Bits)b)
INTEGER(mul, ((Bits)a * (Bits)b))
INTEGER(div, b == 0 ? 0 : is_signed<T> && b == (T)-1 ? 0 - (Bits)a : (Bits)(a / b))
INTEGER(rem, b == 0 || (is_signed<T> && b == (T)-1) ? 0 : a % b)
INTEGER(min, a < b ? a : b)
INTEGER(max, a > b ? a : b)
INTEGER(and, (a & b))
INTEGER(or, a | b)
INTEGER(xor, a ^ b)
INTEGER(shift_left, (Bits)b < 64 ? (Bits)a << b : 0)
INTEGER(shift_right, (Bits)b < 8 * sizeof(T) ? a >> b : a < 0 ? -1 : 0)

INLINE bool op_not(bool a) {
    return !a;
}

template <typename T>
INLINE T op_pow(T a, T b) {
    if (b < 0 && a != 1 && a != (T)-1)
        return 0;
    Bits result = 1;
    for (Bits base = (Bits)a, exponent = (Bits)b; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return (T)result;
}

// ---- Floating point ----

#define FUNCTION(name, function)                                                                   \
    INLINE float op_##name(float x) {                                                              \
        return function##f(x);                                                                     \
    }                                                                                              \
    INLINE double op_##name(double x) {                                                            \
        return function(x);                                                                        \
    }
FUNCTION(abs, fabs)
FUNCTION(floor, floor)
FUNCTION(ceil, ceil)
FUNCTION(round, rint)
FUNCTION(sqrt, sqrt)
FUNCTION(exp, exp)
FUNCTION(expm1, expm1)
FUNCTION(log, log)
FUNCTION(log1p, log1p)
FUNCTION(sin, sin)
FUNCTION(cos, cos)
FUNCTION(tan, tan)
FUNCTION(asin, asin)
FUNCTION(acos, acos)
FUNCTION(atan, atan)
FUNCTION(sinh, sinh)
FUNCTION(cosh, cosh)
FUNCTION(tanh, tanh)
FUNCTION(asinh, asinh)
FUNCTION(acosh, acosh)
FUNCTION(atanh, atanh)
FUNCTION(erf, erf)

INLINE float op_sigmoid(float x) {
    return fast_reciprocal(1 + fast_exp2(-1.4426950408889634f * x));
}
INLINE double op_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

#define FORMULA(name, value)                                                                       \
    INLINE float op_##name(float x, float y = 0) {                                                 \
        typedef float T;                                                                           \
        return (T)(value);                                                                         \
    }                                                                                              \
    INLINE double op_##name(double x, double y = 0) {                                              \
        typedef double T;                                                                          \
        return (T)(value);                                                                         \
    }
FORMULA(neg, -x)
FORMULA(add, x + y)
FORMULA(sub, x - y)
FORMULA(mul, (x * y))
FORMULA(div, x / y)
FORMULA(rem, sizeof(T) == 4 ? fmodf(x, y) : fmod((double)x, (double)y))
FORMULA(pow, sizeof(T) == 4 ? powf(x, y) : pow((double)x, (double)y))
FORMULA(silu, (x * op_sigmoid(x)))
FORMULA(gelu, (T)0.5 * x * (1 + op_erf((T)0.7071067811865476 * x)))
FORMULA(gelu_tanh, (x * op_sigmoid((T)1.5957691216057308 * x * (1 + (T)0.044715 * x * x))))
FORMULA(hard_swish, (x * (x < -3 ? 0 : x > 3 ? 1 : x * (T)(1.0 / 6) + (T)0.5)))

INLINE float op_min(float a, float b) {
    return smaller(a, b);
}
INLINE float op_max(float a, float b) {
    return larger(a, b);
}
INLINE double op_min(double a, double b) {
    return a < b || a != a ? a : b;
}
INLINE double op_max(double a, double b) {
    return a > b || a != a ? a : b;
}

INLINE int op_to_bits(float x) {
    return (int)__float_as_uint(x);
}
INLINE long long op_to_bits(double x) {
    return __double_as_longlong(x);
}
INLINE float op_from_bits(int bits) {
    return __uint_as_float((unsigned)bits);
}
INLINE double op_from_bits(long long bits) {
    return __longlong_as_double(bits);
}

// ---- Codes of 8 bits. Conversions to and from integers are slow, so additions stand in. ----

// Adding this rounds a float to a whole number, which its low bits then hold.
constexpr float WHOLE = 0x1.8p23f;

INLINE float value_of(signed char code) {
    return __uint_as_float(0x4B400000 + code) - WHOLE;
}

#ifndef HAS_FLOAT8
INLINE float widen(Float8 value) {
    const float wide =
        widen(Half{(unsigned short)((value.bits & 128) << 8 | (value.bits & 127) << 7)});
    return (value.bits & 127) == 127 ? __uint_as_float(0x7FC00000) : 256 * wide;
}

INLINE unsigned to_float8(float x) {
    const unsigned bits = __float_as_uint(fminf(fabsf(x), 448));
    const unsigned code = bits < 121u << 23
                              ? __float_as_uint(__uint_as_float(bits) * 512 + WHOLE) & 15
                              : (bits - (120u << 23) + 0x7FFFF + (bits >> 20 & 1)) >> 20;
    return x != x ? 127 : code | (__float_as_uint(x) >> 24 & 128);
}

INLINE unsigned short to_float8_pair(float first, float second) {
    return (unsigned short)(to_float8(first) | to_float8(second) << 8);
}
#endif

INLINE float value_of(Float8 code) {
    return widen(code);
}

INLINE signed char op_quantize(float x, float scale, float zero_point) {
    return (signed char)to_int8_pair(x / scale + WHOLE + (zero_point - WHOLE), 0, 0);
}
INLINE float op_dequantize(signed char code, float scale, float zero_point) {
    return (value_of(code) - zero_point) * scale;
}
INLINE unsigned char op_quantize_e4m3(float x, float scale, float zero_point) {
    return (unsigned char)to_float8_pair(zero_point == 0 ? x / scale : x / scale + zero_point, 0);
}
INLINE float op_dequantize_e4m3(unsigned char code, float scale, float zero_point) {
    return (value_of(Float8{code}) - zero_point) * scale;
}

// ---- Any type ----

template <typename T>
INLINE bool op_equal(T a, T b) {
    return a == b;
}
template <typename T>
INLINE bool op_less(T a, T b) {
    return a < b;
}
template <typename T>
INLINE bool op_less_equal(T a, T b) {
    return a <= b;
}
template <typename T>
INLINE T op_select(bool condition, T yes, T no) {
    return condition ? yes : no;
}

// The first argument only names the type in memory to cast to.
template <typename To, typename From>
INLINE To op_cast(To, From x) {
    if constexpr (is_real<To> || !is_real<From>)
        return (To)x;
    else if constexpr (sizeof(To) == 8 && !is_signed<To>)
        return x >= (From)0x1p64 ? ~(Bits)0 : x > 0 ? (Bits)x : 0;
    else
        return (To)(x >= (From)0x1p63   ? 0x7FFFFFFFFFFFFFFFLL
                    : x > (From)-0x1p63 ? (long long)x
                    : x < 0             ? -0x7FFFFFFFFFFFFFFFLL - 1
                                        : 0);
}
template <typename From>
INLINE float op_cast(Half, From x) {
    return widen(to_half((float)x));
}
template <typename From>
INLINE float op_cast(BFloat, From x) {
    return widen(to_bfloat((float)x));
}
template <typename From>
INLINE bool op_cast(Flag, From x) {
    return x != 0;
}

// Combines the values of SPLIT threads that lie STRIDE apart, and gives each the result. Every
// thread of the block calls it. Across warps it needs N values of shared memory for each thread.
template <int SPLIT, int STRIDE, int N, typename T, typename Operation>
INLINE void combine(T (&values)[N], Operation operation) {
    typedef decltype(T() + 0) Word;
    constexpr int END = SPLIT * STRIDE, FIRST = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
    for (int distance = STRIDE; distance < END && distance < 32; distance *= 2)
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = operation(values[i], (T)__shfl_xor_sync(~0u, (Word)values[i], distance));
    if constexpr (END > FIRST) {
        T *shared = (T *)shared_memory();
        const int first = threadIdx.x & ~(END - FIRST);
#pragma unroll
        for (int i = 0; i < N; i++)
            shared[i * blockDim.x + threadIdx.x] = values[i];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++) {
            values[i] = shared[i * blockDim.x + first];
#pragma unroll 8
            for (int distance = FIRST; distance < END; distance += FIRST)
                values[i] = operation(values[i], shared[i * blockDim.x + first + distance]);
        }
        __syncthreads();
    }
}
