// What a convolution or matmul does with a sum once its bias and residual are added.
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
