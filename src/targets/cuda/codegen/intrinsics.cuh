// Everything that only a GPU's compiler understands. Every kernel's text starts with this file.
//
// A text has one `extern "C" __global__` function, whose one parameter is a `struct Arguments`, and
// it reaches shared memory only through shared_memory(). With NB_EMULATED, the tests' emulator
// supplies these functions and CUDA's built-in ones, and compiles the rest for the host.

struct Half {
    unsigned short bits;
};
struct BFloat {
    unsigned short bits;
};

struct Float8 { // E4M3
    unsigned char bits;
};

#define INLINE static __device__ __forceinline__

#ifndef NB_EMULATED

INLINE float widen(Half value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

INLINE Half to_half(float value) {
    Half narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    return narrow;
}

INLINE BFloat to_bfloat(float value) {
    BFloat narrow;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
#else
    unsigned bits = __float_as_uint(value);
    narrow.bits = (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
    return narrow;
}

// Two whole numbers as saturated int8s, the first in the low byte, below the low half of `rest`.
// A NaN gives 0.
INLINE unsigned to_int8_pair(float first, float second, unsigned rest) {
    asm("{\n.reg .s32 a, b;\ncvt.rni.s32.f32 a, %1;\ncvt.rni.s32.f32 b, %2;\n"
        "cvt.pack.sat.s8.s32.b32 %0, b, a, %0;\n}"
        : "+r"(rest)
        : "f"(first), "f"(second));
    return rest;
}

#if __CUDA_ARCH__ >= 890
#define HAS_FLOAT8
INLINE float widen(Float8 value) {
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)value.bits));
    return widen(Half{(unsigned short)pair});
}

// The two codes, the first in the low byte. They saturate.
INLINE unsigned short to_float8_pair(float first, float second) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
}
#endif

// These two pass on a NaN.
#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
INLINE float smaller(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
INLINE float larger(float a, float b) {
    return a > b || a != a ? a : b;
}
INLINE float smaller(float a, float b) {
    return a < b || a != a ? a : b;
}
#endif

// Within 2 units in the last place.
INLINE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The block's dynamic shared memory, aligned to 1024 bytes.
INLINE char *shared_memory() {
    extern __shared__ __align__(1024) char bytes[];
    return bytes;
}

// A kernel may start before the one ahead of it has ended. Every thread calls wait_for_inputs()
// before it touches anything but weights; let_next_start(), after that, allows the next kernel the
// same.
INLINE void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
INLINE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

#if __CUDA_ARCH__ >= 800

// Starts to copy 4, 8 or 16 aligned bytes to shared memory; zeros, and no read, unless `valid`.
template <int BYTES>
INLINE void copy_async(void *to, const void *from, bool valid) {
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                     "l"(from), "r"(valid ? 16 : 0));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                     "l"(from), "n"(BYTES), "r"(valid ? BYTES : 0));
}

// Closes a group of this thread's copies; waits until at most PENDING of its groups are unfinished.
INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;");
}
template <int PENDING>
INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#else

// On 7.5 a copy is a load and a store, so the thread waits for its bytes at once.
template <int BYTES>
INLINE void copy_async(void *to, const void *from, bool valid) {
    if constexpr (BYTES == 16)
        *(uint4 *)to = valid ? *(const uint4 *)from : uint4{};
    else if constexpr (BYTES == 8)
        *(uint2 *)to = valid ? *(const uint2 *)from : uint2{};
    else
        *(unsigned *)to = valid ? *(const unsigned *)from : 0;
}

INLINE void commit_copies() {}
template <int PENDING>
INLINE void wait_for_copies() {
    asm volatile("" ::: "memory");
}

#endif

// ldmatrix: lane 8i + r names row r, of 16 bytes, of matrix i.
INLINE void load_matrices(unsigned (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row)));
}
INLINE void load_matrices_transposed(unsigned (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row)));
}

#if __CUDA_ARCH__ >= 800

// mma.sync: sums[16x8] += a[16 x 32 bytes] * b[32 bytes x 8], in the type of the first argument.
// A float counts as TF32: the low 13 bits of its fraction are ignored.
#define MULTIPLY_TILES(Type, instruction)                                                          \
    INLINE void multiply_tiles(Type, float(&sums)[4], const unsigned(&a)[4], unsigned b0,          \
                               unsigned b1) {                                                      \
        asm volatile("mma.sync.aligned." instruction                                               \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                  \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));              \
    }
MULTIPLY_TILES(Half, "m16n8k16.row.col.f32.f16.f16.f32")
MULTIPLY_TILES(BFloat, "m16n8k16.row.col.f32.bf16.bf16.f32")
MULTIPLY_TILES(float, "m16n8k8.row.col.f32.tf32.tf32.f32")
#if __CUDA_ARCH__ >= 890
MULTIPLY_TILES(Float8, "m16n8k32.row.col.f32.e4m3.e4m3.f32")
#endif

INLINE void multiply_tiles(signed char, int (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#else

// 7.5 multiplies only float16 and int8, and 16 bytes of depth at a time. a[0] and a[1] hold the
// first 16 bytes of the upper and the lower eight rows, and a[2] and a[3] the rest.
INLINE void multiply_tiles(Half, float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
#pragma unroll
    for (int k = 0; k < 2; k++)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                     " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k ? b1 : b0));
}

INLINE void multiply_tiles(signed char, int (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm volatile(
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(i < 2 ? b0 : b1));
}

#endif
#endif
