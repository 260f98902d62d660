// Matmul, and convolution as a matmul, on tensor cores:
//     Y[m][n] = the epilogue of the sum of X[m][k] * W[n][k]
// For a convolution m is an output pixel, n an output channel, and k runs over taps and then input
// channels.
//
// A block has TILE_M by TILE_N accumulators. Slices of 128 bytes along K pass through STAGES
// buffers in shared memory, and the first weights are fetched while the kernel before still runs.
// With SPLIT above 1, several blocks share K. In a cluster, each then finishes a part of TILE_M.
// Otherwise their Epilogue is that of gemm_parts.cuh, and gemm_total.cu finishes.
//
// Compute capability 7.5 has no cp.async, and its shared memory holds too few blocks for one to
// multiply while others wait for their loads. So a slice is loaded into registers ahead of the
// products of the one before, and stored after them. One stage then does, at a second barrier.
//
// The products come from mma.sync, or with WARPGROUPS from wgmma. Both give a thread two
// neighbours in every eight along N. W's rows are permuted on their way in so that, of every 32
// along N, those are eight neighbours, which go to memory as one vector.

// It follows gemm_tiling.cuh, gemm_loads.cuh, for codes gemm_codes.cuh, gemm_further.cuh,
// gemm_products.cuh, beside a norm gemm_norm.cuh, and gemm_finish.cuh.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    gemm(const Arguments arguments) {
    char *const stages = shared_memory();
    const Place corner = {(int)(blockIdx.x / N_TILES) * TILE_M,
                          (int)(blockIdx.x % N_TILES) * TILE_N};
    const int first_slice = SPLIT > 1 ? blockIdx.y * SLICES : 0;
    Held held = {};
    Source sources[X_COPIES];
    Fetched fetched;
#if CLUSTERED
    cluster_arrive_relaxed();
#endif
    if (!W_IS_CONSTANT)
        wait_for_inputs();
#pragma unroll
    for (int slice = 0; slice < AHEAD; slice++)
        load_w(arguments, w_target(stages + slice * STAGE_BYTES, fetched), corner.n,
               first_slice + slice);

    const unsigned padding = 0x01010101u * ((int)load_zero_point(arguments) & 255);
    if (LOADS_EARLY)
        load_weights(arguments, corner, 0, held);
#pragma unroll
    for (int i = 0; i < X_COPIES; i++)
        sources[i] = locate_rows(arguments, corner.m + row_of_copy(i));

    // An independent kernel waits only at its end. It must not read through the L1 cache till then.
    const bool waits_last =
        ACCESS == 16 && Epilogue::LOADS_ONLY_CONSTANTS && arguments.pdl_independent;
    if (!waits_last)
        wait_for_inputs();
    let_next_start();
#pragma unroll
    for (int slice = 0; slice < AHEAD; slice++) {
        load_x(arguments, x_target(stages + slice * STAGE_BYTES, fetched), sources, padding,
               first_slice + slice);
        commit_copies();
    }
    if (LOADS_EARLY)
        load_operands(arguments, corner, 0, held);
    if (STAGED_WORDS)
        stage_weights(arguments, corner.n);
#if AFTER_NORM
    prepare_norm(arguments, corner);
#endif

    Accumulators accumulators = {};
#pragma unroll 1
    for (int slice = 0, now = 0, vacant = AHEAD; slice < SLICES; slice++) {
        if (THROUGH_REGISTERS && STAGES == 1 && slice > 0)
            __syncthreads();
        if (THROUGH_REGISTERS)
            deposit(stages + now * STAGE_BYTES, fetched);
        wait_for_copies<AHEAD - 1>();
        decode_slice(arguments, stages + now * STAGE_BYTES, corner.n, first_slice + slice);
        before_barrier(stages + now * STAGE_BYTES);
        __syncthreads();
        if (WARPGROUPS)
            start_multiplying(stages + now * STAGE_BYTES, accumulators);
        if (AHEAD < SLICES && slice + AHEAD < SLICES) {
            load_w(arguments, w_target(stages + vacant * STAGE_BYTES, fetched), corner.n,
                   first_slice + slice + AHEAD);
            load_x(arguments, x_target(stages + vacant * STAGE_BYTES, fetched), sources, padding,
                   first_slice + slice + AHEAD);
        }
        commit_copies();
        if (!WARPGROUPS)
            start_multiplying(stages + now * STAGE_BYTES, accumulators);
        end_multiplying(accumulators);
        vacant = now;
        now = now + 1 == STAGES ? 0 : now + 1;
    }

    if (!LOADS_EARLY) {
        load_weights(arguments, corner, 0, held);
        load_operands(arguments, corner, 0, held);
    }
    exchange_partial_sums(arguments, accumulators, corner);
    finish(arguments, accumulators, corner, held);
    if (waits_last)
        wait_for_inputs();
}
