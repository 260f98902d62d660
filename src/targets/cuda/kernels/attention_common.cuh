// What both attention kernels share; NB_ATTENTION in ir/graph.h defines what they compute.
//
// The text ahead of this one defines the types Element and Result, and:
//   HEADS, GROUP          the heads of q, and how many of them share one head of k and v
//   DEPTH, VALUE_DEPTH    the head size of q and k, and that of v
//   SCALE, FILL           floats
//   HAS_MASK, MASK_ROWS   whether there is a mask, and whether it differs from row to row
//   CAUSAL, SKIPS_FUTURE  the second says that keys in a row's future are sure to weigh nothing
//   ZEROES_NAN

struct Strides {
    long long batch, head, row;
};

struct Arguments {
    Result *result;
    const Element *q, *k, *v;
    const float *mask;
    long long rows, keys, causal_offset;
    Strides q_strides, k_strides, v_strides, mask_strides;
    long long mask_key_stride;
};

#define MINUS_INFINITY __uint_as_float(0xFF800000U)

// One block's share: some rows of one head.
struct Share {
    Result *result; // these point to row 0 of the head
    const Element *q, *k, *v;
    const float *mask;
    int first_row;
};

// Neighbouring blocks read the same keys. The last rows go first, since causal ones take longest.
template <int ROWS>
INLINE Share find_share(const Arguments &a) {
    unsigned blocks = ((unsigned)a.rows + ROWS - 1) / ROWS, matrix = blockIdx.x / blocks;
    long long batch = matrix / HEADS, head = matrix % HEADS;
    return {a.result + (batch * a.rows * HEADS + head) * VALUE_DEPTH,
            a.q + batch * a.q_strides.batch + head * a.q_strides.head,
            a.k + batch * a.k_strides.batch + head / GROUP * a.k_strides.head,
            a.v + batch * a.v_strides.batch + head / GROUP * a.v_strides.head,
            a.mask + batch * a.mask_strides.batch + head * a.mask_strides.head,
            (int)(blocks - 1 - blockIdx.x % blocks) * ROWS};
}

// The number of keys that are not in the future of `row`.
INLINE int keys_seen_by(const Arguments &a, int row) {
    long long count = CAUSAL ? row + a.causal_offset + 1 : a.keys;
    return (int)(count < 0 ? 0 : count < a.keys ? count : a.keys);
}

// The number of keys that the rows below `end` have to visit.
INLINE int keys_to_visit(const Arguments &a, int end) {
    return SKIPS_FUTURE ? keys_seen_by(a, end - 1) : (int)a.keys;
}

// Rows and keys past the end read the last one.
INLINE float load_mask(const Arguments &a, const Share &share, int row, int key) {
    return share.mask[(row < a.rows ? row : a.rows - 1) * a.mask_strides.row +
                      (key < a.keys ? key : a.keys - 1) * a.mask_key_stride];
}

// A mask of -3.4e38 absorbs the product, as it does in the model's own graph.
INLINE float masked_score(float product, float mask) {
    if (!HAS_MASK)
        return product * SCALE;
    return FILL != MINUS_INFINITY && mask == MINUS_INFINITY ? FILL : fmaf(product, SCALE, mask);
}

// What to subtract from a row's scores, so that -inf gives a weight of 0 rather than NaN.
INLINE float finite_peak(float peak) {
    return peak == MINUS_INFINITY ? 0.0F : peak;
}

// Whether a row whose weights add up to `total` gives zeros rather than its quotients.
INLINE bool gives_zeros(const Arguments &a, float total) {
    return a.keys == 0 || (ZEROES_NAN && !(total > 0.0F));
}

INLINE void assign(float &to, float value) {
    to = value;
}
INLINE void assign(Half &to, float value) {
    to = to_half(value);
}
INLINE void assign(BFloat &to, float value) {
    to = to_bfloat(value);
}
