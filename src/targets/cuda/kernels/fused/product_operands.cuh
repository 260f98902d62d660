// A product's factors under names that outlast its macros, for a kernel that has several.

typedef X_TYPE Operand;

INLINE const Operand *weights(const Arguments &arguments) {
    return W_DATA;
}

INLINE const Operand *inputs(const Arguments &arguments) {
    return X_DATA;
}
