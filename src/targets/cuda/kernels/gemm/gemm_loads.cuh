// How gemm.cu loads a slice. A thread copies the same chunk of several rows.

// With THROUGH_REGISTERS, its chunks of the next slice wait here while this one is multiplied.
struct Fetched {
    Vector<unsigned, 4> x[X_COPIES], w[W_COPIES];
};
constexpr int FETCHED_WORDS = THROUGH_REGISTERS ? sizeof(Fetched) / 4 : 0;

// Where the loads for a stage go.
INLINE char *x_target(char *stage, Fetched &fetched) {
    return THROUGH_REGISTERS ? (char *)fetched.x : stage;
}
INLINE char *w_target(char *stage, Fetched &fetched) {
    return THROUGH_REGISTERS ? (char *)fetched.w : stage + TILE_M * 128;
}

INLINE int row_of_copy(int i) {
    return threadIdx.x / 8 + i * ROWS_AT_ONCE;
}

template <int ROWS>
INLINE bool has_copy(int i) {
    return (ROWS % ROWS_AT_ONCE == 0 || row_of_copy(i) < ROWS) && (int)threadIdx.x % 8 < 2 * STEPS;
}

// The swizzle repeats after eight rows, which the compiler does not always see. Saying so takes a
// register, and mma.sync's largest tile has none to spare.
INLINE char *place_in_tile(char *tile, int i) {
    constexpr bool SAYS_SO = ROWS_AT_ONCE % 8 == 0 && (WARPGROUPS || M_BLOCKS * N_BLOCKS < 16);
    const int rows = SAYS_SO ? i * ROWS_AT_ONCE : 0;
    return chunk_at(tile, row_of_copy(rows ? 0 : i), threadIdx.x % 8) + rows * 128;
}

INLINE char *place_of_copy(char *target, int i) {
    return THROUGH_REGISTERS ? target + 16 * i : place_in_tile(target, i);
}

INLINE void deposit(char *stage, const Fetched &fetched) {
#pragma unroll
    for (int i = 0; i < X_COPIES; i++)
        if (has_copy<TILE_M>(i))
            store_vector((unsigned *)place_in_tile(stage, i), fetched.x[i]);
#pragma unroll
    for (int i = 0; i < W_COPIES; i++)
        if (has_copy<TILE_N>(i))
            store_vector((unsigned *)place_in_tile(stage + TILE_M * 128, i), fetched.w[i]);
}

INLINE void fill_piece(char *to, unsigned word) {
    Vector<unsigned, (ACCESS + 3) / 4> piece;
#pragma unroll
    for (unsigned &part : piece.at)
        part = word;
    store_vector((unsigned *)to, piece);
}

// Unless it is `valid`, the piece becomes zeros; in registers, whole words become `padding`.
INLINE void copy_piece(char *to, const X_TYPE *base, int offset, bool valid, unsigned padding = 0) {
    if constexpr (ACCESS < 4) {
        *(X_TYPE *)to = valid ? base[offset] : Type<X_TYPE>();
    } else if constexpr (THROUGH_REGISTERS) {
        fill_piece(to, padding);
        if (valid)
            store_vector((unsigned *)to,
                         load_vector<(ACCESS + 3) / 4>((const unsigned *)(base + offset)));
    } else {
        copy_async<ACCESS>(to, base + (valid ? offset : 0), valid);
    }
}

struct Source {
    int offset; // of the row's first element, or of the corner of its window
    int top, left;
    bool valid;
    int further; // the offset of its row in the second pair's X
    int front;
};

INLINE Source locate_row(const Arguments &arguments, int m) {
#if WINDOWED
    const unsigned line = (unsigned)m / OUT_WIDTH, plane = line / OUT_HEIGHT,
                   image = plane / OUT_DEPTH;
    const int z = plane - image * OUT_DEPTH, y = line - plane * OUT_HEIGHT,
              x = m - line * OUT_WIDTH;
    const int front = z * STRIDE_D - PADDING_D, top = y * STRIDE_H - PADDING_H,
              left = x * STRIDE_W - PADDING_W;
    const int corner = (((int)image * IN_DEPTH + front) * IN_HEIGHT + top) * IN_WIDTH + left;
    return {corner * X_ROW, top, left, m < SHAPE_M, 0, front};
#else
    return {m * X_ROW, 0, 0, m < SHAPE_M};
#endif
}

// `padding` has X's zero point in every byte. In shared memory it is stored after all the copies
// have started, since a copy that follows a store has to wait for it.
INLINE void load_first_x(const Arguments &arguments, char *target,
                         const Source (&sources)[X_COPIES], unsigned padding, int slice) {
    constexpr bool PADS_LAST = PADS && !THROUGH_REGISTERS;
    const X_TYPE *base = X_DATA + (int)blockIdx.z * X_BATCH;
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int piece = 0; piece < CHUNK; piece += PIECE) {
        const unsigned k = slice * SLICE + chunk * CHUNK + piece;
        const bool in_k = SLICES_ARE_FULL || k < SHAPE_K;
#pragma unroll
        for (int turn = 0; turn < (PADS_LAST ? 2 : 1) * X_COPIES; turn++) {
            const int i = turn % X_COPIES;
            bool valid = in_k && sources[i].valid;
#if WINDOWED
            const unsigned tap = k / IN_CHANNELS;
            const unsigned deep = HAS_DEPTH ? tap / (FILTER_HEIGHT * FILTER_WIDTH) : 0;
            const int dz = deep * DILATION_D,
                      dy = (tap / FILTER_WIDTH - deep * FILTER_HEIGHT) * DILATION_H,
                      dx = tap % FILTER_WIDTH * DILATION_W;
            const int y = sources[i].top + dy, x = sources[i].left + dx;
            const int offset =
                ((dz * IN_HEIGHT + dy) * IN_WIDTH + dx) * X_ROW + (int)(k % IN_CHANNELS);
            valid = valid && (!HAS_DEPTH || (unsigned)(sources[i].front + dz) < (unsigned)IN_DEPTH);
            valid = valid && (unsigned)y < (unsigned)IN_HEIGHT && (unsigned)x < (unsigned)IN_WIDTH;
#else
            const int offset = k;
#endif
            if (!has_copy<TILE_M>(i))
                continue;
            char *to = place_of_copy(target, i) + piece * SIZE;
            if (turn < X_COPIES && (!PADS_LAST || valid))
                copy_piece(to, base, sources[i].offset + offset, valid, PADS ? padding : 0);
            if (turn >= X_COPIES && !valid)
                fill_piece(to, padding);
        }
    }
}

// The channel of the tile that a row of W holds.
INLINE int permuted(int row) {
    return (row & ~30) + (row & 6) * 4 + (row & 24) / 4;
}

#if !HAS_CODES

template <int DEPTH>
INLINE void load_columns(char *target, const W_TYPE *base, int stride, int first_n, int slice) {
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < W_COPIES; i++) {
        const int n = first_n + permuted(row_of_copy(i));
#pragma unroll
        for (int piece = 0; piece < CHUNK; piece += PIECE) {
            const int k = slice * SLICE + chunk * CHUNK + piece;
            const bool valid =
                (SLICES_ARE_FULL || k < DEPTH) && (SHAPE_N % TILE_N == 0 || n < SHAPE_N);
            if (has_copy<TILE_N>(i))
                copy_piece(place_of_copy(target, i) + piece * SIZE, base, n * stride + k, valid);
        }
    }
}

INLINE void load_first_w(const Arguments &arguments, char *target, int first_n, int slice) {
    load_columns<SHAPE_K>(target, W_DATA + (int)blockIdx.z * W_BATCH, W_ROW, first_n, slice);
}

INLINE void decode_slice(const Arguments &, char *, int, int) {}

#endif
