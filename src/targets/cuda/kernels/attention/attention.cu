// Attention on the matrix units. Each warp takes rows of its own through all keys.

// It follows attention_tiles.cuh.
static_assert(ROWS == WARPS * WARP_ROWS);

INLINE void leave_records(const Progress (&tiles)[TILES], const Problem &a, const Share &share,
                          int first_row) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
        const Progress &tile = tiles[i / 2];
        float total = row_total(tile, i % 2);
        int row = first_row + 8 * i + lane / 4;
        if (row >= a.rows)
            continue;
        float *record = record_of(a, share, row, blockIdx.y);
#pragma unroll
        for (int c = 0; c < 2 * COLUMN_TILES; c++) {
            int column = c / 2 * 8 + lane % 4 * 2 + c % 2;
            if (column < COLUMNS)
                record[first_column() + column] = tile.accumulators[c / 2][i % 2 * 2 + c % 2];
        }
        if (lane % 4 == 0 && blockIdx.z == 0) {
            record[PEAK] = row_peak(tile, i % 2);
            record[TOTAL] = total;
        }
    }
}

// Passes a warp's result through its own `rows` of shared memory, to store whole pieces.
INLINE void store_rows(const Progress (&tiles)[TILES], const Problem &a, const Share &share,
                       char (*rows)[Q_PITCH], int first_row) {
    constexpr int PIECES = COLUMNS * sizeof(Result) / Y_PIECE;
    constexpr int UNROLLED = Y_PIECE == 16 ? (WARP_ROWS * PIECES + 31) / 32 : 4;
    int lane = threadIdx.x % 32;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
        int row = first_row + 8 * i + lane / 4;
        float total = row_total(tiles[i / 2], i % 2);
        float inverse =
            fast_reciprocal(with_sink(a, share, row, row_peak(tiles[i / 2], i % 2), total));
        bool is_zero = gives_zeros<4>(a, share, row, total);
#pragma unroll
        for (int c = 0; c < COLUMN_TILES; c++) {
            const float *accumulators = &tiles[i / 2].accumulators[c][i % 2 * 2];
            Vector<Result, 2> pair;
            narrow(pair.at[0], is_zero ? 0.0F : accumulators[0] * inverse);
            narrow(pair.at[1], is_zero ? 0.0F : accumulators[1] * inverse);
            store_vector((Result *)rows[8 * i + lane / 4] + 8 * c + lane % 4 * 2, pair);
        }
    }
    __syncwarp();
#pragma unroll UNROLLED
    for (int start = 0; start < WARP_ROWS * PIECES; start += 32) {
        int row = (start + lane) / PIECES, piece = (start + lane) % PIECES;
        Piece *to = (Piece *)(result_of(share, first_row + row) + first_column());
        if (row < WARP_ROWS && first_row + row < a.rows)
            to[piece] = ((const Piece *)rows[row])[piece];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) attention(const Arguments arguments) {
    Problem a = read_problem(arguments);
    Tiles &shared = *(Tiles *)shared_memory();
    Share share = find_share<ROWS>(a);
    char(*q)[Q_PITCH] = shared.q + threadIdx.x / 32 * WARP_ROWS;
    int first_row = share.first_row + threadIdx.x / 32 * WARP_ROWS;
    if (BOUNDED)
        wait_for_inputs();
    Span visited = reach_of<ROWS>(a, share, share.first_row).any,
         part = find_part<KEYS>(a, visited);
    Reach own = reach_of<WARP_ROWS>(a, share, first_row);
    int end = part.end, own_end = first_row < a.rows ? own.any.end : 0;
    a.readable = BOUNDED ? visited.end : a.keys;
    Progress tiles[TILES];
#pragma unroll
    for (int t = 0; t < TILES; t++)
        tiles[t] = start_tile(a, share, first_row + 16 * t);

    if (!BOUNDED)
        wait_for_inputs();
    let_next_start();
    if (end > part.first)
        copy_rows<ROWS, HEAD_SIZE, Q_PIECE, PACKED>(shared.q, share.q, a.q_strides, share.first_row,
                                                    a.rows);
#pragma unroll 1
    for (int i = 0; i < STAGES - 1; i++)
        copy_stage(a, share, shared.stages[i], part.first + i * KEYS, end);
#pragma unroll 1
    for (int i = 0, key = part.first; key < end; i++, key += KEYS) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        copy_stage(a, share, shared.stages[(i + STAGES - 1) % STAGES], key + (STAGES - 1) * KEYS,
                   end);
        const Stage &stage = shared.stages[i % STAGES];
        if ((!BOUNDED || key >= own.all.first) && key + KEYS <= own.all.end && own_end > 0) {
            attend<KEYS, false>(tiles, a, share, q, stage, 0, first_row, key);
            continue;
        }
#pragma unroll 1
        for (int at = 0; at < KEYS && key + at < own_end; at += 16)
            if (!BOUNDED || key + at + 16 > own.any.first)
                attend<16, true>(tiles, a, share, q, stage, at, first_row, key);
    }
    if (first_row >= a.rows)
        return;
    if (SPLITS && a.parts > 1)
        leave_records(tiles, a, share, first_row);
    else
        store_rows(tiles, a, share, q, first_row);
}
