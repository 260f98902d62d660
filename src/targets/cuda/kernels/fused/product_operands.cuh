// A product's operands under names that outlast its macros, for a kernel that has several.

typedef X_TYPE Operand;
typedef Y_TYPE Result;

INLINE const Operand *weights(const Arguments &arguments) {
    return W_DATA;
}
INLINE float bias(const Arguments &arguments, int n) {
    return HAS_BIAS ? widen(BIAS_DATA[n]) : 0;
}
INLINE Result *results(const Arguments &arguments) {
    return Y_DATA;
}
