// The host's translation unit for a kernel: the functions of intrinsics.cuh, around the
// text in the file EMULATED_TEXT. EMULATED_BOUNDS is the arguments of its __launch_bounds__.

#include "builtins.hpp"

// The text defines these types, so what needs their members comes after it.
struct Half;
struct BFloat;
struct Float8;
inline float widen(Half value);
inline Half to_half(float value);
inline BFloat to_bfloat(float value);
inline void multiply_tiles(Half, float (&sums)[4], const unsigned (&a)[4], unsigned, unsigned);
inline void multiply_tiles(BFloat, float (&sums)[4], const unsigned (&a)[4], unsigned, unsigned);

inline void multiply_tiles(Float8, float (&sums)[4], const unsigned (&a)[4], unsigned, unsigned);

inline float larger(float a, float b) {
    return a > b || a != a ? a : b;
}
inline float smaller(float a, float b) {
    return a < b || a != a ? a : b;
}

inline unsigned emulated_to_int8(float x) {
    return x != x ? 0 : (unsigned)(int)rintf(fminf(fmaxf(x, -128), 127)) & 255;
}
inline unsigned to_int8_pair(float first, float second, unsigned rest) {
    return emulated_to_int8(first) | emulated_to_int8(second) << 8 | rest << 16;
}

inline float emulated_flush(float x) {
    return __builtin_fabsf(x) < 0x1p-126F ? __builtin_copysignf(0, x) : x;
}
inline float fast_exp2(float x) {
    return emulated_flush(exp2f(x));
}
inline float fast_reciprocal(float x) {
    return emulated_flush(1 / emulated_flush(x));
}

inline char *shared_memory() {
    return emulated_shared_memory();
}
inline unsigned shared_address(const void *pointer) {
    return emulated_shared_address(pointer);
}
inline void let_next_start() {
    emulated_let_next_start();
}
inline void wait_for_inputs() {
    emulated_wait_for_inputs();
}

template <int BYTES>
void copy_async(void *to, const void *from, bool valid) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    struct __align__(BYTES) Piece {
        char bytes[BYTES];
    };
    Piece piece = {};
    if (valid)
        piece = *(const Piece *)from;
    emulated_start_copy(to, &piece, BYTES);
}
inline void commit_copies() {
    emulated_commit_copies();
}
template <int PENDING>
void wait_for_copies() {
    emulated_wait_for_copies(PENDING);
}

inline void emulated_load(emulated_operation operation, unsigned (&to)[4], const void *row) {
    emulated_lane lane = {operation, ~0U, 0, 0, 0, row};
    emulated_converge(&lane);
    __builtin_memcpy(to, lane.words, sizeof to);
}
inline void load_matrices(unsigned (&to)[4], const void *row) {
    emulated_load(EMULATED_LOAD, to, row);
}
inline void load_matrices_transposed(unsigned (&to)[4], const void *row) {
    emulated_load(EMULATED_LOAD_TRANSPOSED, to, row);
}

inline void emulated_multiply(emulated_operation operation, void *sums, const unsigned *a,
                              unsigned b0, unsigned b1) {
    emulated_lane lane = {operation, ~0U, 0, 0, 0, nullptr, {a[0], a[1], a[2], a[3], b0, b1}, sums};
    emulated_converge(&lane);
}
inline void multiply_tiles(float, float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
    emulated_multiply(EMULATED_MULTIPLY_TF32, sums, a, b0, b1);
}

inline void multiply_tiles(signed char, int (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
    emulated_multiply(EMULATED_MULTIPLY_INT8, sums, a, b0, b1);
}

// What assembly.c makes of the inline PTX outside intrinsics.cuh.
inline unsigned long long emulated_bits(float value) {
    return __float_as_uint(value);
}
template <class T>
unsigned long long emulated_bits(T value) {
    return value;
}
#define EMULATED_OUTPUT(variable)                                                                  \
    { .place = &(variable) }
#define EMULATED_INPUT(value)                                                                      \
    { .bits = emulated_bits(value) }
#define EMULATED_PTX(text, ...)                                                                    \
    do {                                                                                           \
        if constexpr (sizeof(text) > 1) {                                                          \
            static const emulated_statement *decoded;                                              \
            const emulated_operand operands[] = {{}, __VA_ARGS__};                                 \
            emulated_run_ptx(&decoded, text, operands + 1,                                         \
                             sizeof operands / sizeof *operands - 1);                              \
        }                                                                                          \
    } while (0)

#include EMULATED_TEXT

inline float widen(Half value) {
    return emulated_from_half(value.bits);
}
inline Half to_half(float value) {
    return {emulated_to_half(value)};
}
inline BFloat to_bfloat(float value) {
    return {emulated_to_bfloat(value)};
}
inline void multiply_tiles(Half, float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
    emulated_multiply(EMULATED_MULTIPLY_HALF, sums, a, b0, b1);
}
inline void multiply_tiles(BFloat, float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
    emulated_multiply(EMULATED_MULTIPLY_BFLOAT, sums, a, b0, b1);
}

inline void multiply_tiles(Float8, float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                           unsigned b1) {
    emulated_multiply(EMULATED_MULTIPLY_FLOAT8, sums, a, b0, b1);
}

static_assert(sizeof(Arguments) <= 4096, "more than a launch can pass");
constexpr long long emulated_bounds[] = {EMULATED_BOUNDS};

extern "C" __global__ const size_t emulated_argument_size = sizeof(Arguments);
extern "C" __global__ const int emulated_thread_limit = emulated_bounds[0];
extern "C" __global__ void emulated_call(void *function, const void *arguments) {
    ((void (*)(Arguments))function)(*(const Arguments *)arguments);
}
