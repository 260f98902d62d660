// The partial sums of a split that has no cluster. The workspace holds them as floats, in the shape
// [batch, PARTS, M, N], with N padded to whole octets.

MACRO_PARAMETER(SHAPE_M);
PARAMETER(int, PARTS);
PARAMETER(int, ROW_OCTETS);

INLINE float *part_at(const Arguments &arguments, int batch, int part, int m, int n) {
    return (float *)arguments.workspace +
           (((long long)batch * PARTS + part) * SHAPE_M + m) * (8 * ROW_OCTETS) + n;
}

// What gemm.cu has for an Epilogue: it only stores a block's sums.
struct PartStore {
    static constexpr int LANES = 8, WEIGHT_WORDS = 0, OPERAND_WORDS = 0;
    // The kernel before may still be using the workspace, so this one cannot run beside it.
    static constexpr bool LOADS_ONLY_CONSTANTS = false, PREPARES = false;
    struct Weights {};
    struct Operands {};

    INLINE Weights load_weights(const Arguments &, int, int) { return {}; }
    INLINE Operands load_operands(const Arguments &, int, int, int) { return {}; }
    INLINE void prepare(Weights &) {}
    INLINE void finish(const Arguments &arguments, const Weights &, const Operands &, int batch,
                       int m, int n, const float (&sums)[8]) {
        float *to = part_at(arguments, batch, blockIdx.y, m, n);
        store_vector<4>(to, {{sums[0], sums[1], sums[2], sums[3]}});
        store_vector<4>(to + 4, {{sums[4], sums[5], sums[6], sums[7]}});
    }
};
