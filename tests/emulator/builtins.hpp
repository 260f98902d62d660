// What NVRTC declares without any header. Standard headers would double the time of a compilation.

#define __CUDA_ARCH__ 890
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef decltype(sizeof 0) size_t;

struct uint3 {
    unsigned x, y, z;
};
typedef uint3 dim3;
constexpr int warpSize = 32;

#define EMULATED_VECTORS(T, name)                                                                  \
    struct __align__(8) name##2 {                                                                  \
        T x, y;                                                                                    \
    };                                                                                             \
    struct __align__(16) name##4 {                                                                 \
        T x, y, z, w;                                                                              \
    };                                                                                             \
    inline name##2 make_##name##2(T x, T y) {                                                      \
        return {x, y};                                                                             \
    }                                                                                              \
    inline name##4 make_##name##4(T x, T y, T z, T w) {                                            \
        return {x, y, z, w};                                                                       \
    }
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(unsigned, uint)

// The executable exports these.
#pragma GCC visibility push(default)
extern "C" {
#include "calls.h"
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

#define EMULATED_UNARY(name)                                                                       \
    float name##f(float);                                                                          \
    double name(double);                                                                           \
    extern "C++" inline float name(float x) {                                                      \
        return name##f(x);                                                                         \
    }
#define EMULATED_BINARY(name)                                                                      \
    float name##f(float, float);                                                                   \
    double name(double, double);                                                                   \
    extern "C++" inline float name(float x, float y) {                                             \
        return name##f(x, y);                                                                      \
    }
// clang-format off
EMULATED_UNARY(exp) EMULATED_UNARY(exp2) EMULATED_UNARY(expm1) EMULATED_UNARY(log)
EMULATED_UNARY(log2) EMULATED_UNARY(log10) EMULATED_UNARY(log1p) EMULATED_UNARY(sqrt)
EMULATED_UNARY(cbrt) EMULATED_UNARY(sin) EMULATED_UNARY(cos) EMULATED_UNARY(tan)
EMULATED_UNARY(asin) EMULATED_UNARY(acos) EMULATED_UNARY(atan) EMULATED_UNARY(sinh)
EMULATED_UNARY(cosh) EMULATED_UNARY(tanh) EMULATED_UNARY(asinh) EMULATED_UNARY(acosh)
EMULATED_UNARY(atanh) EMULATED_UNARY(erf) EMULATED_UNARY(erfc) EMULATED_UNARY(fabs)
EMULATED_UNARY(floor) EMULATED_UNARY(ceil) EMULATED_UNARY(trunc) EMULATED_UNARY(round)
EMULATED_UNARY(rint) EMULATED_UNARY(nearbyint)
EMULATED_BINARY(pow) EMULATED_BINARY(fmod) EMULATED_BINARY(atan2) EMULATED_BINARY(copysign)
EMULATED_BINARY(fmin) EMULATED_BINARY(fmax) EMULATED_BINARY(hypot)
float fmaf(float, float, float);
double fma(double, double, double);
int abs(int);
long long llabs(long long);
void *memcpy(void *, const void *, size_t);
int printf(const char *, ...);
}
#pragma GCC visibility pop

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline void sincospi(double x, double *s, double *c) { *s = sin(x * 3.141592653589793); *c = cos(x * 3.141592653589793); }
inline void sincospif(float x, float *s, float *c) { *s = sin(x * 3.141592653589793); *c = cos(x * 3.141592653589793); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// As in CUDA, a NaN loses to a number.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return a < b || b != b ? a : b; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return a > b || b != b ? a : b; }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// One thread runs at a time.
template <class T> T __ldg(const T *address) { return *address; }
template <class T> T __ldcg(const T *address) { return *address; }
template <class T, class U> T atomicAdd(T *to, U value) { T old = *to; *to += value; return old; }
inline void __threadfence() {}
inline void __syncthreads() { emulated_barrier(); }
// clang-format on

inline void __syncwarp(unsigned mask = ~0U) {
    emulated_lane lane = {EMULATED_SYNC, mask};
    emulated_converge(&lane);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    emulated_lane lane = {EMULATED_BALLOT, mask, 0, predicate != 0};
    emulated_converge(&lane);
    return lane.result;
}

inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}

inline int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    static_assert(sizeof value <= 8);
    int first = emulated_lane_index() & -width;
    emulated_lane lane = {EMULATED_SHUFFLE, mask, first + (source & (width - 1))};
    __builtin_memcpy(&lane.value, &value, sizeof value);
    emulated_converge(&lane);
    __builtin_memcpy(&value, &lane.result, sizeof value);
    return value;
}

// A lane of a later group of `width` cannot be read; the caller then gets its own value.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
    int own = emulated_lane_index(), source = own ^ (flipped & 31);
    return __shfl_sync(mask, value, source > (own | (width - 1)) ? own : source);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
    int own = emulated_lane_index();
    return __shfl_sync(mask, value, own % width + distance < width ? own + distance : own);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
    int own = emulated_lane_index();
    return __shfl_sync(mask, value, own % width >= distance ? own - distance : own);
}
