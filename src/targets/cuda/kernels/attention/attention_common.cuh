// What the attention kernels share; NB_ATTENTION in ir/graph/graph.h defines what they compute.
//
// A matrix is PACKED heads that read the same keys. Its rows are their queries, with the heads of
// one query next to each other. A block takes some rows of one matrix, and one part of the keys
// that those have to visit. If there are several parts, it leaves a record for each row, and
// attention_combine.cu makes the result of those.

// The views of nb_source_define_view, and Y likewise. Strides are the four of struct Strides.
MACRO_PARAMETER(Q_TYPE); // of k and v too
MACRO_PARAMETER(Q_DATA);
MACRO_PARAMETER(Q_STRIDES);
MACRO_PARAMETER(K_DATA);
MACRO_PARAMETER(K_STRIDES);
MACRO_PARAMETER(V_DATA);
MACRO_PARAMETER(V_STRIDES);
MACRO_PARAMETER(MASK_DATA);
MACRO_PARAMETER(MASK_STRIDES);

MACRO_PARAMETER(QUERY_COUNT); // of one head
MACRO_PARAMETER(PART_COUNT);
MACRO_PARAMETER(KEY_COUNT);
MACRO_PARAMETER(CAUSAL_OFFSET); // the last key that query 0 sees
PARAMETER(int, HEADS);          // of q
PARAMETER(int, GROUP);          // how many of them share one head of k and v
PARAMETER(int, PACKED);
PARAMETER(int, HEAD_SIZE); // of q and k
PARAMETER(int, VALUE_HEAD_SIZE);
PARAMETER(unsigned, SCALE_BITS); // of a float
PARAMETER(unsigned, FILL_BITS);  // of the float that a masked score becomes
PARAMETER(bool, HAS_MASK);
PARAMETER(bool, MASK_ROWS); // whether it differs from row to row
PARAMETER(bool, SELECTS);   // whether, below ABSORBING, it replaces the score
PARAMETER(unsigned, ABSORBING_BITS);
PARAMETER(bool, CAUSAL);
PARAMETER(bool, SKIPS_FUTURE); // whether keys in a row's future are sure to weigh nothing
PARAMETER(bool, ZEROES_NAN);   // these two say which rows give zeros, as in nb_zeroed_rows
PARAMETER(bool, ZEROES_MASKED);
PARAMETER(bool, SPLITS); // whether there may be more than one part
PARAMETER(int, WARPS);   // of a block

static_assert(HEADS % GROUP == 0 && GROUP % PACKED == 0 && is_block_size(32 * WARPS));
static_assert(!(ZEROES_NAN && ZEROES_MASKED));

typedef Q_TYPE Element;
typedef Y_TYPE Result;

constexpr float LOG2_E = 1.4426950408889634F;

#define SCALE __uint_as_float(SCALE_BITS)
#define FILL __uint_as_float(FILL_BITS)
#define ABSORBING __uint_as_float(ABSORBING_BITS)
#define MINUS_INFINITY __uint_as_float(0xFF800000U)

struct Strides {
    long long batch, head, row, column;
};

struct Problem {
    Result *result;
    const Element *q, *k, *v;
    const float *mask;
    float *records;
    int rows, keys, parts;
    long long causal_offset;
    Strides q_strides, k_strides, v_strides, mask_strides;
};

INLINE Problem read_problem(const Arguments &arguments) {
    return {Y_DATA,
            Q_DATA,
            K_DATA,
            V_DATA,
            MASK_DATA,
            (float *)arguments.workspace,
            QUERY_COUNT * PACKED,
            KEY_COUNT,
            PART_COUNT,
            CAUSAL_OFFSET,
            {Q_STRIDES},
            {K_STRIDES},
            {V_STRIDES},
            {MASK_STRIDES}};
}

// A record is a row's weighted values, its peak score, and the total of its weights.
constexpr int PEAK = VALUE_HEAD_SIZE, TOTAL = PEAK + 1, RECORD_SIZE = TOTAL + 1;

// One block's share: some rows of one matrix.
struct Share {
    Result *result; // these point to row 0 of the matrix
    const Element *q, *k, *v;
    const float *mask;
    float *records;
    int first_row;
};

INLINE Share share_of(const Problem &a, unsigned matrix, int first_row) {
    long long batch = matrix / (HEADS / PACKED), head = matrix % (HEADS / PACKED) * PACKED;
    return {a.result + (batch * (a.rows / PACKED) * HEADS + head) * VALUE_HEAD_SIZE,
            a.q + batch * a.q_strides.batch + head * a.q_strides.head,
            a.k + batch * a.k_strides.batch + head / GROUP * a.k_strides.head,
            a.v + batch * a.v_strides.batch + head / GROUP * a.v_strides.head,
            a.mask + batch * a.mask_strides.batch + head * a.mask_strides.head,
            a.records + (long long)matrix * a.rows * a.parts * RECORD_SIZE,
            first_row};
}

// Neighbouring blocks read the same keys. The last rows go first, since causal ones take longest.
template <int ROWS>
INLINE Share find_share(const Problem &a) {
    unsigned blocks = ((unsigned)a.rows + ROWS - 1) / ROWS;
    return share_of(a, blockIdx.x / blocks, (int)(blocks - 1 - blockIdx.x % blocks) * ROWS);
}

// Where a row starts, if each ALIKE neighbours are the heads of one query.
template <int ALIKE = PACKED>
INLINE long long row_offset(const Strides &strides, int row) {
    return row / ALIKE * strides.row + row % ALIKE * strides.head;
}

INLINE Result *result_of(const Share &share, int row) {
    return share.result + row_offset({0, VALUE_HEAD_SIZE, HEADS * VALUE_HEAD_SIZE, 1}, row);
}

INLINE float *record_of(const Problem &a, const Share &share, int row, int part) {
    return share.records + ((long long)row * a.parts + part) * RECORD_SIZE;
}

// The number of keys that are not in the future of `row`.
INLINE int keys_seen_by(const Problem &a, int row) {
    long long count = CAUSAL ? row / PACKED + a.causal_offset + 1 : a.keys;
    return (int)(count < 0 ? 0 : count < a.keys ? count : a.keys);
}

// The number of keys that the rows below `end` have to visit.
INLINE int keys_to_visit(const Problem &a, int end) {
    return SKIPS_FUTURE ? keys_seen_by(a, end - 1) : a.keys;
}

struct Span {
    int first, end;
};

// This block's part of the first `count` keys, in whole runs of RUN. The host chooses only the
// number of parts, so they are even whatever decides `count`. Some may be empty.
template <int RUN>
INLINE Span find_part(const Problem &a, int count) {
    if (!SPLITS)
        return {0, count};
    int runs = (count + RUN - 1) / RUN, each = runs / a.parts, longer = runs % a.parts;
    int part = blockIdx.y, first = (part * each + (part < longer ? part : longer)) * RUN;
    int end = first + (each + (part < longer)) * RUN;
    return {first, end < count ? end : count};
}

// Rows and keys past the end read the last one.
INLINE float load_mask(const Problem &a, const Share &share, int row, int key) {
    return share.mask[row_offset(a.mask_strides, row < a.rows ? row : a.rows - 1) +
                      (key < a.keys ? key : a.keys - 1) * a.mask_strides.column];
}

// A mask of -3.4e38 absorbs the product, as it does in the model's own graph.
INLINE float masked_score(float product, float mask) {
    if (!HAS_MASK)
        return product * SCALE;
    return SELECTS && mask < ABSORBING ? fmaxf(mask, FILL) : fmaf(product, SCALE, mask);
}

// What to subtract from a row's scores, so that -inf gives a weight of 0 rather than NaN.
INLINE float finite_peak(float peak) {
    return peak == MINUS_INFINITY ? 0.0F : peak;
}

// Whether a row whose weights add up to `total` gives zeros rather than its quotients. The whole
// warp calls this, and LANES neighbours have one row.
//
// An infinity or a NaN in q or k leaves a row without weights too, and must not turn into zeros. So
// such a row, and no other, reads its mask again.
template <int LANES>
INLINE bool gives_zeros(const Problem &a, const Share &share, int row, float total) {
    bool has_weights = total > 0.0F;
    if (!ZEROES_MASKED)
        return a.keys == 0 || (ZEROES_NAN && !has_weights);
    int end = has_weights || row >= a.rows ? 0 : keys_seen_by(a, row), has_key = has_weights;
#pragma unroll 4
    for (int key = threadIdx.x % LANES; key < end; key += LANES)
        has_key |= !HAS_MASK || load_mask(a, share, row, key) != MINUS_INFINITY;
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        has_key |= __shfl_xor_sync(~0U, has_key, distance);
    return !has_key;
}
