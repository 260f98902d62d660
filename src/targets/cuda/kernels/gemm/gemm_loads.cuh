// How gemm.cu loads a slice. A thread copies the same chunk of several rows.

INLINE void copy_piece(char *to, const X_TYPE *base, int offset, bool valid) {
    if constexpr (ACCESS >= 4)
        copy_async<ACCESS>(to, base + (valid ? offset : 0), valid);
    else
        *(X_TYPE *)to = valid ? base[offset] : Type<X_TYPE>();
}

INLINE void fill_piece(char *to, unsigned word) {
    Vector<unsigned, (ACCESS + 3) / 4> piece;
#pragma unroll
    for (unsigned &part : piece.at)
        part = word;
    store_vector((unsigned *)to, piece);
}

struct Source {
    int offset; // of the row's first element, or of the corner of its window
    int top, left;
    bool valid;
};

INLINE Source locate_row(const Arguments &arguments, int m) {
#if WINDOWED
    const unsigned line = (unsigned)m / OUT_WIDTH, image = line / OUT_HEIGHT;
    const int y = line - image * OUT_HEIGHT, x = m - line * OUT_WIDTH;
    if (TRANSPOSED)
        return {(int)image * IN_HEIGHT * IN_WIDTH * X_ROW, y + PADDING_H, x + PADDING_W,
                m < SHAPE_M};
    const int top = y * STRIDE_H - PADDING_H, left = x * STRIDE_W - PADDING_W;
    return {(((int)image * IN_HEIGHT + top) * IN_WIDTH + left) * X_ROW, top, left, m < SHAPE_M};
#else
    return {m * X_ROW, 0, 0, m < SHAPE_M};
#endif
}

// `padding` has X's zero point in every byte. It is stored after all the copies have started, since
// a copy that follows a store has to wait for it.
INLINE void load_x(const Arguments &arguments, char *tile, const Source (&sources)[X_COPIES],
                   unsigned padding, int slice) {
    const X_TYPE *base = X_DATA + (int)blockIdx.z * X_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int piece = 0; piece < CHUNK; piece += PIECE) {
        const unsigned k = slice * SLICE + chunk * CHUNK + piece;
        const bool in_k = SHAPE_K % (SLICE * SPLIT) == 0 || k < SHAPE_K;
#pragma unroll
        for (int turn = 0; turn < (PADS ? 2 : 1) * X_COPIES; turn++) {
            const int i = turn % X_COPIES, row = threadIdx.x / 8 + i * ROWS_AT_ONCE;
            bool valid = in_k && sources[i].valid;
#if WINDOWED
            const unsigned tap = k / IN_CHANNELS;
            const int dy = tap / FILTER_WIDTH * DILATION_H, dx = tap % FILTER_WIDTH * DILATION_W;
            int y = sources[i].top + dy, x = sources[i].left + dx;
            int offset = (dy * IN_WIDTH + dx) * X_ROW + (int)(k % IN_CHANNELS);
            if (TRANSPOSED) {
                y -= 2 * dy, x -= 2 * dx;
                valid = valid && y % STRIDE_H == 0 && x % STRIDE_W == 0;
                y /= STRIDE_H, x /= STRIDE_W;
                offset = (y * IN_WIDTH + x) * X_ROW + (int)(k % IN_CHANNELS);
            }
            valid = valid && (unsigned)y < (unsigned)IN_HEIGHT && (unsigned)x < (unsigned)IN_WIDTH;
#else
            const int offset = k;
#endif
            if ((TILE_M % ROWS_AT_ONCE != 0 && row >= TILE_M) || chunk >= 2 * STEPS)
                continue;
            char *to = chunk_at(tile, row, chunk) + piece * SIZE;
            if (turn < X_COPIES && (!PADS || valid))
                copy_piece(to, base, sources[i].offset + offset, valid);
            if (turn >= X_COPIES && !valid)
                fill_piece(to, padding);
        }
    }
}

INLINE void load_w(const Arguments &arguments, char *tile, int first_n, int slice) {
    const W_TYPE *base = W_DATA + (int)blockIdx.z * W_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < W_COPIES; i++) {
        const int row = threadIdx.x / 8 + i * ROWS_AT_ONCE;
        const int n = first_n + (row & ~30) + (row & 6) * 4 + (row & 24) / 4;
#pragma unroll
        for (int piece = 0; piece < CHUNK; piece += PIECE) {
            const int k = slice * SLICE + chunk * CHUNK + piece;
            const bool valid = (SHAPE_K % (SLICE * SPLIT) == 0 || k < SHAPE_K) &&
                               (SHAPE_N % TILE_N == 0 || n < SHAPE_N);
            if ((TILE_N % ROWS_AT_ONCE == 0 || row < TILE_N) && chunk < 2 * STEPS)
                copy_piece(chunk_at(tile, row, chunk) + piece * SIZE, base, n * W_ROW + k, valid);
        }
    }
}
