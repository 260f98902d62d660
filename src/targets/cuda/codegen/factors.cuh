// The factors of a convolution or matmul, from nb_source_define_factors.

MACRO_PARAMETER(X_TYPE);
MACRO_PARAMETER(X_DATA);
MACRO_PARAMETER(W_TYPE);
MACRO_PARAMETER(W_DATA);
PARAMETER(bool, W_IS_CONSTANT);
MACRO_PARAMETER(HAS_ZERO_POINT); // whether X is quantized with one, which is then a constant
#if HAS_ZERO_POINT
MACRO_PARAMETER(ZERO_POINT_DATA);
#endif

INLINE float load_zero_point(const Arguments &arguments) {
#if HAS_ZERO_POINT
    return *ZERO_POINT_DATA;
#else
    return 0;
#endif
}
