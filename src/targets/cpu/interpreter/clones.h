/* Compiles a function once for each width of vector, and calls the widest that the CPU has.
 *
 * The compilers' own target_clones would need the loader's indirect functions, which clang 14, musl
 * and ThreadSanitizer each get wrong or lack. */
#ifndef NB_TARGETS_CPU_INTERPRETER_CLONES_H
#define NB_TARGETS_CPU_INTERPRETER_CLONES_H

/* For whatever a clone calls: only inlined code gets the clone's instructions. */
#define NB_INLINE static inline __attribute__((always_inline))

/* Defines `void name parameters` from an NB_INLINE function, name_body. */
#ifdef __x86_64__
#define NB_HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define NB_HAS_AVX512_BYTES                                                                        \
    (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
#define NB_CLONE(name, parameters, arguments)                                                      \
    __attribute__((                                                                                \
        target("avx512f,avx512bw,avx512dq,avx512vl"))) static void name##_avx512 parameters {      \
        name##_body arguments;                                                                     \
    }                                                                                              \
    __attribute__((target("avx2,fma"))) static void name##_avx2 parameters {                       \
        name##_body arguments;                                                                     \
    }                                                                                              \
    __attribute__((noinline)) static void name##_baseline parameters {                             \
        name##_body arguments;                                                                     \
    }                                                                                              \
    void name parameters {                                                                         \
        if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&            \
            __builtin_cpu_supports("avx512vl"))                                                    \
            name##_avx512 arguments;                                                               \
        else if (NB_HAS_AVX2)                                                                      \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            name##_baseline arguments;                                                             \
    }
#else
#define NB_CLONE(name, parameters, arguments)                                                      \
    void name parameters {                                                                         \
        name##_body arguments;                                                                     \
    }
#endif

/* The body of a case: `statement` for each lane i. A result may be an operand, but may not overlap
 * one in any other way. */
#ifdef __clang__
#define NB_INDEPENDENT
#else
#define NB_INDEPENDENT _Pragma("GCC ivdep")
#endif
#define NB_EACH(statement)                                                                         \
    NB_INDEPENDENT for (int i = 0; i < count; i++) {                                               \
        statement;                                                                                 \
    }                                                                                              \
    break

#endif
