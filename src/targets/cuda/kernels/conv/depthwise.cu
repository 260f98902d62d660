// Depthwise convolution: each thread computes one patch of depthwise_patch.cuh, and stores it.

PARAMETER(int, THREADS); // of a block

static_assert(is_block_size(THREADS));

extern "C" __global__ void __launch_bounds__(THREADS) depthwise(const Arguments arguments) {
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x;
    const int channel = thread % (CHANNELS / LANES) * LANES;
    const Patch patch = patch_at(arguments, thread / (CHANNELS / LANES));
    if (patch.image >= IMAGES)
        return;

    if (!W_IS_CONSTANT)
        wait_for_inputs();
    Filter filter;
    load_filter(arguments, channel, filter);
    wait_for_inputs();
    let_next_start();

    float accumulators[PATCH_HEIGHT][PATCH_WIDTH][LANES];
    convolve_patch(arguments, filter, patch, channel, accumulators);
    Epilogue::prepare(filter.epilogue);
#pragma unroll
    for (int i = 0; i < PATCH_HEIGHT * PATCH_WIDTH; i++) {
        const int row = patch.row + i / PATCH_WIDTH, column = patch.column + i % PATCH_WIDTH;
        if (row >= OUT_HEIGHT || column >= OUT_WIDTH)
            continue;
        const int m = output_pixel(arguments, patch.image, row, column);
        Epilogue::finish(arguments, filter.epilogue,
                         Epilogue::load_operands(arguments, 0, m, channel), 0, m, channel,
                         accumulators[i / PATCH_WIDTH][i % PATCH_WIDTH]);
    }
}
