// An inverted bottleneck: a 1x1 expansion, a depthwise convolution and a 1x1 projection. Neither
// wide tensor between them passes through memory.
//
// A block has a tile of one image's outputs, and keeps the inputs under it in shared memory. For
// each slice of the expanded channels in turn, it
//
//  1. expands the pixels of the tile's span, on tensor cores, so a halo is computed by two blocks;
//  2. convolves those, with a thread for two channels of a patch of the tile;
//  3. adds their projection to sums that stay in registers.
//
// Only pixels inside the image are expanded. The others stay the zeros of the padding. Values are
// rounded wherever the separate steps store them. With SPLIT above 1, the blocks of a cluster share
// out the slices, and then each adds up some pixels' sums, in a fixed order.

// It follows bottleneck_tile.cuh and bottleneck_phases.cuh.

// ---- Finishing. A thread has the same WIDTH channels of several pixels. ----

constexpr int WIDTH = Project::LANES, THREADS_N = OUT_CHANNELS / WIDTH;
constexpr int THREADS_M = THREADS / THREADS_N, ROUNDS = divide_up(OWN_PIXELS, THREADS_M);
constexpr bool HOLDS_OPERANDS = ROUNDS * Project::OPERAND_WORDS <= 32;
static_assert(WIDTH <= 4 && THREADS_M > 0);

INLINE void meet() {
#if CLUSTERED
    cluster_arrive();
    cluster_wait();
#else
    __syncthreads();
#endif
}

INLINE void hand_over(PartialSums &partial_sums, const Accumulators &accumulators) {
    const Share own = own_share();
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * OWN_M * OWN_N; i++) {
        const int half = i / OWN_N % 2, m = i / OWN_N / 2, n = i % OWN_N;
        const unsigned pixel = 16 * (own.m + m) + 8 * half + lane / 4;
        if (pixel >= TILE_PIXELS || own.n + n >= OUT_BLOCKS)
            continue;
        const float *low = accumulators[m][2 * n] + 2 * half,
                    *high = accumulators[m][2 * n + 1] + 2 * half;
        const int channel = 16 * (own.n + n) + lane % 4 * 4;
#if CLUSTERED
        store_to_block(pixel / OWN_PIXELS, partial_sums[blockIdx.y][pixel % OWN_PIXELS] + channel,
                       low[0], low[1], high[0], high[1]);
#else
        store_vector<4>(partial_sums[0][pixel] + channel, {{low[0], low[1], high[0], high[1]}});
#endif
    }
}

INLINE int output_of_round(const Arguments &arguments, Tile tile, int round) {
    const unsigned own = threadIdx.x / THREADS_N + round * THREADS_M;
    const unsigned pixel = (CLUSTERED ? blockIdx.y : 0) * OWN_PIXELS + own;
    return threadIdx.x < THREADS_M * THREADS_N && own < OWN_PIXELS && pixel < TILE_PIXELS
               ? output_at(arguments, tile, pixel / TILE_WIDTH, pixel % TILE_WIDTH)
               : -1;
}

INLINE void finish(const Arguments &arguments, Tile tile, const Accumulators &accumulators) {
    PartialSums &partial_sums = *(PartialSums *)shared_memory();
    const int n = threadIdx.x % THREADS_N * WIDTH;
    Project::Weights epilogue = Project::load_weights(arguments, 0, n);
    meet();
    hand_over(partial_sums, accumulators);
    Project::Operands operands[ROUNDS];
#pragma unroll
    for (int i = 0; HOLDS_OPERANDS && i < ROUNDS; i++)
        operands[i] =
            Project::load_operands(arguments, 0, max(output_of_round(arguments, tile, i), 0), n);
    meet();
    Project::prepare(epilogue);
#pragma unroll
    for (int i = 0; i < ROUNDS; i++) {
        const int m = output_of_round(arguments, tile, i);
        if (m < 0)
            continue;
        if (!HOLDS_OPERANDS)
            operands[i] = Project::load_operands(arguments, 0, m, n);
        float total[WIDTH];
#pragma unroll
        for (int block = 0; block < SPLIT; block++) {
            const Vector<float, WIDTH> part = load_vector<WIDTH>(
                partial_sums[block][threadIdx.x / THREADS_N + i * THREADS_M] + n);
#pragma unroll
            for (int k = 0; k < WIDTH; k++)
                total[k] = block ? total[k] + part.at[k] : part.at[k];
        }
        Project::finish(arguments, epilogue, operands[i], 0, m, n, total);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    bottleneck(const Arguments arguments) {
    Shared &shared = *(Shared *)shared_memory();
    const Tile tile = own_tile(arguments);
#pragma unroll 1
    for (int turn = 0; turn < STAGES; turn++) {
        load_expansion_and_filters(arguments, shared, turn);
        load_projection(arguments, shared, turn);
    }
    Expand::Weights after_expanding = Expand::load_weights(arguments, 0, own_channel(0, 8));
    lay_out_span(arguments, shared, tile);
    wait_for_inputs();
    let_next_start();
    load_inputs(arguments, shared, tile);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();

    Accumulators accumulators = {};
#pragma unroll 1
    for (int turn = 0; slice_of(turn) < WIDE_CHANNELS; turn++) {
        Convolve::Weights after_convolving =
            Convolve::load_weights(arguments, 0, own_channel(turn, 2));
        expand(arguments, shared, tile, turn, after_expanding);
        __syncthreads(); // so this turn's expansion has ended, and the last turn's projection
        if (!HOLDS_ALL_WEIGHTS) {
            load_expansion_and_filters(arguments, shared, turn + STAGES);
            if (turn > 0)
                load_projection(arguments, shared, turn - 1 + STAGES);
            commit_copies();
        }
        after_expanding = Expand::load_weights(arguments, 0, own_channel(turn + 1, 8));
        convolve(arguments, shared, tile, turn, after_convolving);
        if (!HOLDS_ALL_WEIGHTS)
            wait_for_copies<STAGES - 1>();
        __syncthreads();
        project(shared, turn, accumulators);
    }
    finish(arguments, tile, accumulators);
}
