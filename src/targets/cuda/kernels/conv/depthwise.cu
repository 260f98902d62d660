// Depthwise convolution: each thread computes one patch of depthwise_patch.cuh, and stores it.

extern "C" __global__ void __launch_bounds__(THREADS) depthwise(const Arguments arguments) {
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x;
    const int channel = thread % (CHANNELS / LANES) * LANES;
    const Patch patch = patch_at(arguments, thread / (CHANNELS / LANES));
    if (patch.image >= IMAGES)
        return;

    if (!W_IS_CONSTANT || HAS_BIAS != BIAS_IS_CONSTANT)
        wait_for_inputs();
    Filter filter;
    load_filter(arguments, channel, filter);
    wait_for_inputs();
    let_next_start();

    float sums[PATCH_ROWS][PATCH_COLUMNS][LANES];
    convolve_patch(arguments, filter, patch, channel, sums);
#pragma unroll
    for (int i = 0; i < PATCH_ROWS * PATCH_COLUMNS; i++) {
        const int row = patch.row + i / PATCH_COLUMNS, column = patch.column + i % PATCH_COLUMNS;
        if (row < OUT_ROWS && column < OUT_COLUMNS)
            finish_pixel<CHANNELS>(arguments, filter.codings,
                                   sums[i / PATCH_COLUMNS][i % PATCH_COLUMNS], patch.image, row,
                                   column, channel);
    }
}
