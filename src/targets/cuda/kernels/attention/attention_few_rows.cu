// Attention on the matrix units where a matrix has at most 16 rows, as in decoding.
//
// Every warp has all rows, and 16 keys of each stage, so a block waits for memory once for many
// keys. The warps then add up what they have found. The blocks of a cluster do likewise, each for
// some of the rows, and need no further kernel. All sums run in a fixed order.

// It follows attention_tiles.cuh and, for a cluster, hopper.cuh.
MACRO_PARAMETER(CLUSTER);  // the blocks that the parts of the keys are; 1 for no cluster
PARAMETER(int, MOST_ROWS); // of a matrix

static_assert(ROWS == 16 && TILES == 1 && KEYS == 16 * WARPS && COLUMNS == VALUE_HEAD_SIZE);
static_assert(MOST_ROWS > 0 && MOST_ROWS <= ROWS);

// A row's weighted values, its peak and its total, in pieces that move at once.
struct Partial {
    Vector<float, 4> sums[2 * COLUMN_TILES], weights;
};

// A lane has four columns, and LANES neighbours have the same row.
constexpr int QUADS = (VALUE_HEAD_SIZE + 3) / 4, LANES = QUADS <= 8 ? 8 : QUADS <= 16 ? 16 : 32;
constexpr int ROW_LANES = (QUADS + LANES - 1) / LANES * LANES;

struct Shared {
    union {
        Tiles tiles;
        Partial of_warps[MOST_ROWS][WARPS];
    };
    // Row r goes to block r % CLUSTER, which may still be reading its tiles.
    Partial of_blocks[(MOST_ROWS + CLUSTER - 1) / CLUSTER][CLUSTER];
};

struct Quad {
    float sums[4], peak, total;
};

// The kernel before this one may yet write some of the cache, but L2 is coherent.
INLINE void prefetch_part(const Problem &a, const Share &share, Span part) {
#ifndef NB_EMULATED
    constexpr int LINE = 128 / sizeof(Element);
    for (int i = threadIdx.x; i < 2 * STAGES * KEYS && part.first + i / 2 < part.end;
         i += THREADS) {
        int key = part.first + i / 2;
        const Element *row =
            i % 2 ? share.v + key * a.v_strides.row : share.k + key * a.k_strides.row;
        for (int d = 0; d < (i % 2 ? VALUE_HEAD_SIZE : HEAD_SIZE); d += LINE)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(row + d));
    }
#endif
}

INLINE void take_part(Progress (&tiles)[1], const Problem &a, const Share &share, Tiles &shared,
                      Span part) {
    int at = threadIdx.x / 32 * 16;
    copy_rows<ROWS, HEAD_SIZE, Q_PIECE, PACKED>(shared.q, share.q, a.q_strides, 0, a.rows);
#pragma unroll 1
    for (int i = 0; i < STAGES; i++)
        copy_stage(a, share, shared.stages[i], part.first + i * KEYS, part.end);
#pragma unroll 1
    for (int i = 0, key = part.first; key < part.end; i++, key += KEYS) {
        Stage &stage = shared.stages[i % STAGES];
        wait_for_copies<STAGES - 1>();
        __syncthreads();
        if (key + at < part.end)
            attend<16, true>(tiles, a, share, shared.q, stage, at, 0, key);
        __syncthreads();
        copy_stage(a, share, stage, key + STAGES * KEYS, part.end);
    }
}

INLINE void leave_partials(const Progress &tile, const Problem &a, Shared &shared) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < (MOST_ROWS + 7) / 8; half++) {
        float total = row_total(tile, half);
        if (8 * half + lane / 4 >= a.rows)
            continue;
        Partial &to = shared.of_warps[8 * half + lane / 4][threadIdx.x / 32];
#pragma unroll
        for (int c = 0; c < COLUMN_TILES; c++) {
            const float *pair = &tile.accumulators[c][2 * half];
            store_vector((float *)to.sums + 8 * c + lane % 4 * 2,
                         Vector<float, 2>{{pair[0], pair[1]}});
        }
        if (lane % 4 == 0)
            to.weights = {{row_peak(tile, half), total, 0.0F, 0.0F}};
    }
}

template <int COUNT>
INLINE Quad add_up(const Partial (&partials)[COUNT], int quad) {
    Quad all = {{}, MINUS_INFINITY, 0.0F};
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        all.peak = fmaxf(all.peak, partials[i].weights.at[0]);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        Vector<float, 4> sums = partials[i].sums[quad < QUADS ? quad : 0];
        float weight = fast_exp2((partials[i].weights.at[0] - finite_peak(all.peak)) * LOG2_E);
        all.total = fmaf(weight, partials[i].weights.at[1], all.total);
#pragma unroll
        for (int c = 0; c < 4; c++)
            all.sums[c] = fmaf(weight, sums.at[c], all.sums[c]);
    }
    return all;
}

// The whole warp calls this, also for rows and columns that do not exist.
INLINE void store_quad(const Problem &a, const Share &share, int row, int quad, const Quad &all) {
    bool is_zero = gives_zeros<LANES>(a, share, row, all.total);
    float inverse = fast_reciprocal(with_sink(a, share, row, all.peak, all.total));
#pragma unroll
    for (int c = 0; c < 4; c++)
        if (row < a.rows && 4 * quad + c < VALUE_HEAD_SIZE)
            narrow(result_of(share, row)[4 * quad + c], is_zero ? 0.0F : all.sums[c] * inverse);
}

// To the block or the kernel that adds up the parts.
INLINE void pass_on(const Problem &a, const Share &share, Shared &shared, int row, int quad,
                    const Quad &own) {
#if CLUSTER > 1
    Partial &to = shared.of_blocks[row / CLUSTER][blockIdx.y];
    store_to_block(row % CLUSTER, &to.sums[quad], own.sums[0], own.sums[1], own.sums[2],
                   own.sums[3]);
    if (quad == 0)
        store_to_block(row % CLUSTER, &to.weights, own.peak, own.total, 0.0F, 0.0F);
#else
    float *record = record_of(a, share, row, blockIdx.y);
#pragma unroll
    for (int c = 0; c < 4; c++)
        if (4 * quad + c < VALUE_HEAD_SIZE)
            record[4 * quad + c] = own.sums[c];
    if (quad == 0) {
        record[PEAK] = own.peak;
        record[TOTAL] = own.total;
    }
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attention_few_rows(const Arguments arguments) {
    Problem a = read_problem(arguments);
    Shared &shared = *(Shared *)shared_memory();
    Share share = share_of(a, blockIdx.x, 0);
    if (BOUNDED)
        wait_for_inputs();
    Span visited = reach_of<ROWS>(a, share, 0).any, part = find_part<KEYS>(a, visited);
    Progress tiles[] = {start_tile(a, share, 0)};
    a.readable = BOUNDED ? visited.end : a.keys;
    if (!BOUNDED) {
        prefetch_part(a, share, part);
        wait_for_inputs();
    }
    let_next_start();

    // A cluster leaves a single stage to its first block, which then waits for no other.
    bool is_alone = CLUSTER > 1 ? visited.end - visited.first <= KEYS : !SPLITS || a.parts == 1;
    if (is_alone && blockIdx.y > 0)
        return;
#if CLUSTER > 1
    if (!is_alone)
        cluster_arrive_relaxed();
#endif
    if (part.first < part.end)
        take_part(tiles, a, share, shared.tiles, part);
    leave_partials(tiles[0], a, shared);
    __syncthreads();
#if CLUSTER > 1
    if (!is_alone)
        cluster_wait(); // for the other blocks to have started
#endif
    for (int i = threadIdx.x; i / 32 * 32 < a.rows * ROW_LANES; i += THREADS) {
        int row = i / ROW_LANES, quad = i % ROW_LANES;
        Quad own = add_up(shared.of_warps[row < a.rows ? row : 0], quad);
        if (is_alone)
            store_quad(a, share, row, quad, own);
        else if (row < a.rows && quad < QUADS)
            pass_on(a, share, shared, row, quad, own);
    }
#if CLUSTER > 1
    if (is_alone)
        return;
    cluster_arrive();
    cluster_wait();
    int rows = (a.rows + CLUSTER - 1 - (int)blockIdx.y) / CLUSTER;
    for (int i = threadIdx.x; i / 32 * 32 < rows * ROW_LANES; i += THREADS) {
        int own = i / ROW_LANES, quad = i % ROW_LANES;
        store_quad(a, share, own * CLUSTER + blockIdx.y, quad,
                   add_up(shared.of_blocks[own < rows ? own : 0], quad));
    }
#endif
}
