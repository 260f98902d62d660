// How gemm.cu multiplies a slice. It follows tf32.cuh.

INLINE unsigned rounded(unsigned bits) {
    return SIZE == 4 ? __float_as_uint(for_tf32(__uint_as_float(bits))) : bits;
}

typedef ACCUMULATOR_TYPE Accumulators[M_BLOCKS][N_BLOCKS][4];

// The first m of the tile that the thread's warp computes in one block of 16.
INLINE int first_m_of(int block) {
    return (block * WARPS_M + threadIdx.x / 32 % WARPS_M) * 16;
}
INLINE int first_n_of_warp() {
    return threadIdx.x / 32 / WARPS_M * N_BLOCKS * 8;
}

#if WARPGROUPS

INLINE void before_barrier(char *stage) {
#pragma unroll
    for (int i = 0; SIZE == 4 && i < X_COPIES + W_COPIES; i++) {
        const int row = threadIdx.x / 8 + (i < X_COPIES ? i : i - X_COPIES) * ROWS_AT_ONCE;
        unsigned *own =
            (unsigned *)chunk_at(stage + (i < X_COPIES ? 0 : TILE_M * 128), row, threadIdx.x % 8);
        if (row >= (i < X_COPIES ? TILE_M : TILE_N))
            continue;
        const Vector<unsigned, 4> v = load_vector<4>(own);
        store_vector<4>(own,
                        {{rounded(v.at[0]), rounded(v.at[1]), rounded(v.at[2]), rounded(v.at[3])}});
    }
    publish_tiles();
}

INLINE void start_multiplying(char *stage, Accumulators &accumulators) {
    const Bits a = describe_tile(stage + first_m_of(0) / 64 * 64 * 128);
    const Bits b = describe_tile(stage + (TILE_M + first_n_of_warp()) * 128);
    begin_products();
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int block = 0; block < M_BLOCKS; block++)
            start_product(accumulators[block], a + (block * WARPS_M * 16 * 128 + step * 32) / 16,
                          b + step * 2);
    commit_products();
}

INLINE void end_multiplying(Accumulators &accumulators) {
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < M_BLOCKS * N_BLOCKS * 4; i++)
        pin(accumulators[i / 4 / N_BLOCKS][i / 4 % N_BLOCKS][i % 4]);
}

#else

INLINE void before_barrier(char *) {}
INLINE void end_multiplying(Accumulators &) {}

INLINE void load_fragment(unsigned (&to)[4], char *tile, int row, int chunk) {
    load_matrices(to, chunk_at(tile, row, chunk));
#pragma unroll
    for (int i = 0; i < 4; i++)
        to[i] = rounded(to[i]);
}

template <typename T, typename Accumulator>
INLINE void add_product(T type, Accumulator (&accumulators)[4], const unsigned (&a)[4], unsigned b0,
                        unsigned b1) {
    multiply_tiles(type, accumulators, a, b0, b1);
}

// On Ada and on GeForce Blackwell, an FP8 mma keeps only 13 bits of its accumulators' fraction. So
// each starts from zero, and the error does not grow with K.
template <typename Accumulator>
INLINE void add_product(Float8 type, Accumulator (&accumulators)[4], const unsigned (&a)[4],
                        unsigned b0, unsigned b1) {
    Accumulator part[4] = {};
    multiply_tiles(type, part, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        accumulators[i] += part[i];
}

INLINE void start_multiplying(char *stage, Accumulators &accumulators) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        unsigned a[M_BLOCKS][4], b[4];
#pragma unroll
        for (int block = 0; block < M_BLOCKS; block++)
            load_fragment(a[block], stage, first_m_of(block) + lane % 16, 2 * step + lane / 16);
#pragma unroll
        for (int pair = 0; pair < N_BLOCKS; pair += 2) {
            load_fragment(b, stage + TILE_M * 128,
                          first_n_of_warp() + pair * 8 + lane / 16 * 8 + lane % 8,
                          2 * step + lane / 8 % 2);
#pragma unroll
            for (int block = 0; block < M_BLOCKS; block++) {
                add_product(Type<X_TYPE>(), accumulators[block][pair], a[block], b[0], b[1]);
                add_product(Type<X_TYPE>(), accumulators[block][pair + 1], a[block], b[2], b[3]);
            }
        }
    }
}

#endif
