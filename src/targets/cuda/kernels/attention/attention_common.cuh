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
MACRO_PARAMETER(BOUNDS_DATA);
MACRO_PARAMETER(BOUNDS_STRIDES);
MACRO_PARAMETER(SINKS_DATA);
MACRO_PARAMETER(SINKS_STRIDES);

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
PARAMETER(unsigned, CAP_BITS);   // of a float, which is 0 for none
PARAMETER(bool, BOUNDED);
PARAMETER(bool, HAS_SINKS);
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
static_assert(!(ZEROES_NAN && ZEROES_MASKED) && !(BOUNDED && CAUSAL));

typedef Q_TYPE Element;
typedef Y_TYPE Result;

constexpr float LOG2_E = 1.4426950408889634F;

// Whether the keys that a row does not see need a score other than -inf.
constexpr bool FILLS = BOUNDED ? FILL_BITS != 0xFF800000U : CAUSAL && !SKIPS_FUTURE;

#define CAP __uint_as_float(CAP_BITS)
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
    const float *mask, *sinks;
    const int *bounds;
    float *records;
    int rows, keys, parts;
    int readable; // keys; with bounds, a block lowers this to the last that it needs
    long long causal_offset;
    Strides q_strides, k_strides, v_strides, mask_strides, sinks_strides, bounds_strides;
};

INLINE Problem read_problem(const Arguments &arguments) {
    return {Y_DATA,
            Q_DATA,
            K_DATA,
            V_DATA,
            MASK_DATA,
            SINKS_DATA,
            BOUNDS_DATA,
            (float *)arguments.workspace,
            QUERY_COUNT * PACKED,
            KEY_COUNT,
            PART_COUNT,
            KEY_COUNT,
            CAUSAL_OFFSET,
            {Q_STRIDES},
            {K_STRIDES},
            {V_STRIDES},
            {MASK_STRIDES},
            {SINKS_STRIDES},
            {BOUNDS_STRIDES}};
}

// A record is a row's weighted values, its peak score, and the total of its weights.
constexpr int PEAK = VALUE_HEAD_SIZE, TOTAL = PEAK + 1, RECORD_SIZE = TOTAL + 1;

// One block's share: some rows of one matrix.
struct Share {
    Result *result; // these point to row 0 of the matrix
    const Element *q, *k, *v;
    const float *mask, *sinks;
    const int *bounds;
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
            a.sinks + batch * a.sinks_strides.batch + head * a.sinks_strides.head,
            a.bounds + batch * a.bounds_strides.batch + head * a.bounds_strides.head,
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

struct Span {
    int first, end;
};

INLINE int among_keys(const Problem &a, long long key) {
    return (int)(key < 0 ? 0 : key < a.keys ? key : a.keys);
}

// The keys that are neither in the future of `row` nor outside its bounds. Those are an input, so
// wait_for_inputs() comes first.
INLINE Span keys_seen_by(const Problem &a, const Share &share, int row) {
    if (!BOUNDED)
        return {0, CAUSAL ? among_keys(a, row / PACKED + a.causal_offset + 1) : a.keys};
    const int *bounds =
        share.bounds + row_offset(a.bounds_strides, row < a.rows ? row : a.rows - 1);
    return {among_keys(a, bounds[0]), among_keys(a, bounds[a.bounds_strides.column])};
}

INLINE bool is_outside(Span span, int key) {
    return (BOUNDED && key < span.first) || key >= span.end;
}

// The keys that any of some rows has to visit, and those that all of them see.
struct Reach {
    Span any, all;
};

INLINE Reach joined(Reach a, Reach b) {
    return {{a.any.first < b.any.first ? a.any.first : b.any.first,
             a.any.end > b.any.end ? a.any.end : b.any.end},
            {a.all.first > b.all.first ? a.all.first : b.all.first,
             a.all.end < b.all.end ? a.all.end : b.all.end}};
}

INLINE Span from_lane(Span span, int distance) {
    return {__shfl_xor_sync(~0U, span.first, distance), __shfl_xor_sync(~0U, span.end, distance)};
}

// Of COUNT rows from `first` on. The whole warp calls this. With a finite fill, a row that sees no
// key weighs all alike.
template <int COUNT>
INLINE Reach reach_of(const Problem &a, const Share &share, int first) {
    // NVRTC 13.0 crashes on a constant ?: that chooses a braced Span inside a braced Reach.
    const Span none = {a.keys, 0}, every = {0, a.keys};
    if (!BOUNDED && SKIPS_FUTURE)
        return {keys_seen_by(a, share, first + COUNT - 1), keys_seen_by(a, share, first)};
    if (!BOUNDED)
        return {every, keys_seen_by(a, share, first)};
    Reach reach = {none, every};
#pragma unroll
    for (int start = 0; start < COUNT; start += 32) {
        Span seen = keys_seen_by(a, share, first + (start + threadIdx.x % 32) % COUNT);
        reach = joined(reach, {seen.first < seen.end ? seen : FILLS ? every : none, seen});
    }
#pragma unroll
    for (int distance = COUNT > 16 ? 16 : 8; distance > 0; distance /= 2)
        reach = joined(reach, {from_lane(reach.any, distance), from_lane(reach.all, distance)});
    if (reach.any.end == 0)
        reach.any.first = 0;
    return reach;
}

// This block's part of some keys, in whole runs of RUN. The host chooses only the number of parts,
// so they are even whatever decides the keys. Some may be empty.
template <int RUN>
INLINE Span find_part(const Problem &a, Span keys) {
    if (!SPLITS)
        return keys;
    int runs = (keys.end - keys.first + RUN - 1) / RUN, each = runs / a.parts,
        longer = runs % a.parts;
    int part = blockIdx.y,
        first = keys.first + (part * each + (part < longer ? part : longer)) * RUN;
    int end = first + (each + (part < longer)) * RUN;
    return {first, end < keys.end ? end : keys.end};
}

// Rows and keys past the end read the last one.
INLINE float load_mask(const Problem &a, const Share &share, int row, int key) {
    return share.mask[row_offset(a.mask_strides, row < a.rows ? row : a.rows - 1) +
                      (key < a.keys ? key : a.keys - 1) * a.mask_strides.column];
}

// A mask of -3.4e38 absorbs the product, as it does in the model's own graph.
INLINE float masked_score(float product, float mask) {
    float factor = CAP_BITS ? CAP : SCALE;
    if (CAP_BITS)
        product = op_tanh(product * SCALE);
    if (!HAS_MASK)
        return product * factor;
    return SELECTS && mask < ABSORBING ? fmaxf(mask, FILL) : fmaf(product, factor, mask);
}

// What to subtract from a row's scores, so that -inf gives a weight of 0 rather than NaN.
INLINE float finite_peak(float peak) {
    return peak == MINUS_INFINITY ? 0.0F : peak;
}

// What a row's weighted values are divided by, if its weights add up to `total` beside `peak`.
INLINE float with_sink(const Problem &a, const Share &share, int row, float peak, float total) {
    if (!HAS_SINKS || row >= a.rows || !(total > 0.0F))
        return total;
    return total + fast_exp2((share.sinks[row_offset(a.sinks_strides, row)] - peak) * LOG2_E);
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
    Span seen = has_weights || row >= a.rows ? Span{0, 0} : keys_seen_by(a, share, row);
    int has_key = has_weights;
#pragma unroll 4
    for (int key = seen.first + threadIdx.x % LANES; key < seen.end; key += LANES)
        has_key |= !HAS_MASK || load_mask(a, share, row, key) != MINUS_INFINITY;
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        has_key |= __shfl_xor_sync(~0U, has_key, distance);
    return !has_key;
}
