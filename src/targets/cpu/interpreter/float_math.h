/* Elementary functions of a float, with no branches or calls, so that loops of them vectorize.
 *
 * Each is within 4 units in the last place, and treats NaNs, infinities, signed zeros and subnormal
 * numbers as the C library does. The polynomials are minimax fits, but for the logarithm's series.
 */
#ifndef NB_TARGETS_CPU_INTERPRETER_FLOAT_MATH_H
#define NB_TARGETS_CPU_INTERPRETER_FLOAT_MATH_H

#include "base/types.h"
#include "targets/cpu/interpreter/clones.h"
#include <math.h>

/* The first has so few digits that its product with an exponent is exact. */
#define NB_LN2_HIGH 0.693359375F
#define NB_LN2_LOW (-2.12194440e-4F)

/* Picks on the bits: a compiler may turn a conditional expression into a branch. */
NB_INLINE float nb_pick(bool condition, float yes, float no) {
    uint32_t mask = -(uint32_t)condition;
    return nb_float_from_bits((nb_float_bits(yes) & mask) | (nb_float_bits(no) & ~mask));
}

NB_INLINE float nb_power_of_two(int32_t exponent) {
    return nb_float_from_bits(((uint32_t)exponent + 127) << 23);
}

/* exp(x) is 2^exponent * (1 + the result). */
NB_INLINE float nb_reduce_exp(float x, int32_t *exponent) {
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the last bits */
    float shifted = x * 1.44269504F + rounder, n = shifted - rounder;
    float r = x - n * NB_LN2_HIGH - n * NB_LN2_LOW, r2 = r * r;
    *exponent = (int32_t)(nb_float_bits(shifted) - nb_float_bits(rounder));
    float high = (0.00139464787F * r + 0.00836660154F) * r + 0.0416662805F;
    return r + r2 * (high * r2 + (0.166665435F * r + 0.5F));
}

/* Where the result is plainly 0 it is not reached by underflow, which some CPUs are slow at. */
NB_INLINE float nb_exp_float(float x) {
    bool vanishes = x < -104;
    int32_t n;
    float fraction = 1 + nb_reduce_exp(nb_pick(vanishes, 0, nb_pick(x > 89, 89, x)), &n);
    return nb_pick(vanishes, 0, fraction * nb_power_of_two(n >> 1) * nb_power_of_two(n - (n >> 1)));
}

NB_INLINE float nb_sigmoid_float(float x) {
    float small = nb_exp_float(-fabsf(x));
    return nb_pick(x < 0, small, 1) / (1 + small);
}

NB_INLINE float nb_tanh_float(float x) {
    int32_t n;
    float size = fabsf(x), rest = nb_reduce_exp(2 * nb_pick(size > 10, 10, size), &n);
    float scale = nb_power_of_two(n), less_one = scale * rest + (scale - 1);
    return copysignf(less_one / (less_one + 2), x);
}

NB_INLINE float nb_erf_float(float x) {
    float size = fabsf(x), s = x * x, t = nb_pick(size > 4, 4, size) - 1;
    float near = (-0.000566015311F * s + 0.00492478907F) * s - 0.0267177075F;
    near = ((near * s + 0.112804115F) * s - 0.376123548F) * s + 0.128379121F;
    float log_rest = (-0.00110497477F * t + 0.00891652331F) * t - 0.0409407988F;
    log_rest = ((log_rest * t - 0.843251586F) * t - 2.63895631F) * t - 1.84960568F;
    int32_t n;
    float rest = 1 + nb_reduce_exp(log_rest, &n);
    return copysignf(nb_pick(size < 1, size + size * near, 1 - rest * nb_power_of_two(n)), x);
}

/* The normal distribution function, within 2e-7 rather than some units in the last place, at half
 * the cost of erf. The tail is 2^polynomial. Terms are paired, since long chains would stall. */
NB_INLINE float nb_normal_float(float x) {
    const float rounder = 0x1.8p23F + 126;
    float t = fabsf(x), t2 = t * t;
    float high = (8.8583974e-06F * t - 5.76969728e-05F) * t - 0.000406980331F;
    float low = (0.00736312515F * t - 0.0526666068F) * t2 - (0.459164324F * t + 1.15110884F);
    float exponent = high * (t2 * t2 * t) + low * t, shifted = exponent + rounder;
    float r = exponent - (shifted - rounder), r2 = r * r;
    float rest = (0.00132647388F * r + 0.00967151668F) * r2 + (0.0555073375F * r + 0.24022242F);
    float tail =
        (rest * r2 + (0.693146978F * r + 1)) * nb_float_from_bits(nb_float_bits(shifted) << 23);
    tail = nb_pick(t > 6, 0, tail);
    return nb_pick(x < 0, tail, 1 - tail);
}

/* x is 2^n * (1 + f) with 1 + f near 1, and log(1 + f) is 2 atanh(s) with s = f / (2 + f). */
NB_INLINE float nb_log_float(float x) {
    const uint32_t root_half = 0x3F3504F3;
    bool is_tiny = x < 0x1p-126F;
    uint32_t bits = nb_float_bits(x * nb_pick(is_tiny, 0x1p23F, 1)) - root_half;
    float n = (float)((int32_t)bits >> 23) - nb_pick(is_tiny, 23, 0);
    float f = nb_float_from_bits((bits & 0x7FFFFF) + root_half) - 1, s = f / (2 + f), z = s * s;
    float tail = z * (((2.0F / 9 * z + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3);
    float result = n * NB_LN2_HIGH + (f - (s * (f - tail) - n * NB_LN2_LOW));
    return nb_pick(x > 0, nb_pick(x < INFINITY, result, x), nb_pick(x == 0, -INFINITY, NAN));
}

#endif
