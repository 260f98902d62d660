// Attention in float32 arithmetic, for any strides, head size and GPU.
//
// A warp takes WARP_ROWS rows through the keys, 32 at a time, with a running softmax. Each lane
// has one key while scores are made, and every 32nd column of the result while values are added.

// It follows attention_common.cuh.
PARAMETER(int, WARP_ROWS);
PARAMETER(int, SLICE); // the elements of a row of q or k that shared memory holds

static_assert(WARP_ROWS > 0 && SLICE > 0);

constexpr int THREADS = 32 * WARPS, ROWS = WARPS * WARP_ROWS, COLUMNS = (VALUE_HEAD_SIZE + 31) / 32;

// q and k pass through here in slices of the head size.
struct Tiles {
    float q[SLICE][ROWS + 4], weights[32][ROWS + 4], k[32][SLICE + 1];
};

struct Row {
    float peak, total, accumulators[COLUMNS]; // `total` is of this lane's keys only
};

INLINE void load_slice(const Problem &a, const Share &share, Tiles &tiles, int first_key,
                       int start) {
    for (int i = threadIdx.x; i < (ROWS + 32) * SLICE; i += THREADS) {
        int line = i / SLICE, d = i % SLICE;
        int row = share.first_row + line, key = first_key + line - ROWS;
        bool inside = start + d < HEAD_SIZE;
        if (line < ROWS)
            tiles.q[d][line] = inside && row < a.rows
                                   ? widen(share.q[row_offset(a.q_strides, row) + start + d])
                                   : 0.0F;
        else
            tiles.k[line - ROWS][d] = inside && key < a.readable
                                          ? widen(share.k[key * a.k_strides.row + start + d])
                                          : 0.0F;
    }
}

// Takes each lane's score into the row, and gives that lane's weight.
INLINE float weigh(Row &row, float score) {
    float peak = fmaxf(row.peak, score);
    for (int distance = 16; distance > 0; distance /= 2)
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, distance));
    float shrink = expf(row.peak - finite_peak(peak)), weight = expf(score - finite_peak(peak));
    row.peak = peak;
    row.total = row.total * shrink + weight;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
        row.accumulators[c] *= shrink;
    return weight;
}

INLINE void attend(const Problem &a, const Share &share, Row (&rows)[WARP_ROWS], int first_key) {
    Tiles &tiles = *(Tiles *)shared_memory();
    int lane = threadIdx.x % 32, first = threadIdx.x / 32 * WARP_ROWS, key = first_key + lane;
    float products[WARP_ROWS] = {};
    for (int start = 0; start < HEAD_SIZE; start += SLICE) {
        __syncthreads();
        load_slice(a, share, tiles, first_key, start);
        __syncthreads();
#pragma unroll 8
        for (int d = 0; d < SLICE; d++)
#pragma unroll
            for (int r = 0; r < WARP_ROWS; r++)
                products[r] = fmaf(tiles.q[d][first + r], tiles.k[lane][d], products[r]);
    }
#pragma unroll
    for (int r = 0; r < WARP_ROWS; r++) {
        int row = share.first_row + first + r;
        float score = masked_score(products[r], HAS_MASK ? load_mask(a, share, row, key) : 0.0F);
        score = key >= a.readable                              ? MINUS_INFINITY
                : is_outside(keys_seen_by(a, share, row), key) ? FILL
                                                               : score;
        tiles.weights[lane][first + r] = weigh(rows[r], score);
    }
    __syncthreads();
    int count = a.readable - first_key < 32 ? a.readable - first_key : 32;
#pragma unroll 4
    for (int i = 0; i < count; i++)
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            const Element *values = share.v + (first_key + i) * a.v_strides.row;
            float value = 32 * c + lane < VALUE_HEAD_SIZE ? widen(values[32 * c + lane]) : 0.0F;
#pragma unroll
            for (int r = 0; r < WARP_ROWS; r++)
                rows[r].accumulators[c] =
                    fmaf(tiles.weights[i][first + r], value, rows[r].accumulators[c]);
        }
}

INLINE void leave_record(float *record, const Row &row, float total) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
        if (32 * c + lane < VALUE_HEAD_SIZE)
            record[32 * c + lane] = row.accumulators[c];
    if (lane == 0) {
        record[PEAK] = row.peak;
        record[TOTAL] = total;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) attention_plain(const Arguments arguments) {
    Problem a = read_problem(arguments);
    Share share = find_share<ROWS>(a);
    Row rows[WARP_ROWS] = {};
#pragma unroll
    for (int r = 0; r < WARP_ROWS; r++)
        rows[r].peak = MINUS_INFINITY;
    wait_for_inputs();
    let_next_start();
    Span visited = reach_of<ROWS>(a, share, share.first_row).any, part = find_part<32>(a, visited);
    a.readable = BOUNDED ? visited.end : a.keys;
    for (int key = part.first; key < part.end; key += 32)
        attend(a, share, rows, key);

#pragma unroll
    for (int r = 0; r < WARP_ROWS; r++) {
        int row = share.first_row + threadIdx.x / 32 * WARP_ROWS + r;
        float total = rows[r].total;
        for (int distance = 16; distance > 0; distance /= 2)
            total += __shfl_xor_sync(~0U, total, distance);
        if (SPLITS && a.parts > 1) {
            if (row < a.rows)
                leave_record(record_of(a, share, row, blockIdx.y), rows[r], total);
            continue;
        }
        bool is_zero = gives_zeros<32>(a, share, row, total);
        total = with_sink(a, share, row, rows[r].peak, total);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            int column = 32 * c + threadIdx.x % 32;
            if (row < a.rows && column < VALUE_HEAD_SIZE)
                narrow(result_of(share, row)[column],
                       is_zero ? 0.0F : rows[r].accumulators[c] / total);
        }
    }
}
