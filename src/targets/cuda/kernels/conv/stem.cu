// A small convolution over very few channels, straight from the caller's image in either layout.
// A thread takes LANES maps of PIXELS neighbouring outputs; the weights wait in shared memory.

constexpr int DEPTH = TAP_ROWS * TAP_COLUMNS * CHANNELS;
constexpr int SPAN = (PIXELS - 1) * COLUMN_STRIDE + TAP_COLUMNS;

INLINE float pixel_at(const Arguments &arguments, int image, int channel, int y, int x) {
    if ((unsigned)y >= (unsigned)IN_ROWS || (unsigned)x >= (unsigned)IN_COLUMNS)
        return 0;
    return widen(X_DATA[X_PLANAR ? ((image * CHANNELS + channel) * IN_ROWS + y) * IN_COLUMNS + x
                                 : ((image * IN_ROWS + y) * IN_COLUMNS + x) * CHANNELS + channel]);
}

extern "C" __global__ void __launch_bounds__(THREADS) stem(const Arguments arguments) {
    float *const weights = (float *)shared_memory(); // [tap][channel][map], then the bias
    if (!W_IS_CONSTANT || HAS_BIAS != BIAS_IS_CONSTANT)
        wait_for_inputs();
    for (int i = threadIdx.x; i < (DEPTH + 1) * MAPS; i += THREADS)
        weights[i] = i < DEPTH * MAPS ? widen(W_DATA[i % MAPS * DEPTH + i / MAPS])
                     : HAS_BIAS       ? widen(BIAS_DATA[i % MAPS])
                                      : 0;
    __syncthreads();

    const unsigned across = (OUT_COLUMNS + PIXELS - 1) / PIXELS,
                   thread = blockIdx.x * THREADS + threadIdx.x;
    const unsigned patch = thread / (MAPS / LANES);
    const int map = thread % (MAPS / LANES) * LANES, first_column = patch % across * PIXELS;
    const int row = patch / across % OUT_ROWS, image = patch / across / OUT_ROWS;
    const Codings codings = load_codings(arguments);
    wait_for_inputs();
    let_next_start();
    if (image >= IMAGES)
        return;

    float sums[PIXELS][LANES];
#pragma unroll
    for (int i = 0; i < PIXELS * LANES; i++)
        sums[i / LANES][i % LANES] = weights[DEPTH * MAPS + map + i % LANES];
#pragma unroll
    for (int line = 0; line < TAP_ROWS * CHANNELS; line++) {
        const int y = line / CHANNELS, channel = line % CHANNELS;
        float span[SPAN];
#pragma unroll
        for (int x = 0; x < SPAN; x++)
            span[x] = pixel_at(arguments, image, channel, row * ROW_STRIDE - ROW_PADDING + y,
                               first_column * COLUMN_STRIDE - COLUMN_PADDING + x);
#pragma unroll
        for (int x = 0; x < TAP_COLUMNS; x++) {
            const Vector<float, LANES> tap = load_vector<LANES>(
                weights + ((y * TAP_COLUMNS + x) * CHANNELS + channel) * MAPS + map);
#pragma unroll
            for (int i = 0; i < PIXELS * LANES; i++)
                sums[i / LANES][i % LANES] +=
                    tap.at[i % LANES] * span[i / LANES * COLUMN_STRIDE + x];
        }
    }
#pragma unroll
    for (int i = 0; i < PIXELS; i++)
        if (first_column + i < OUT_COLUMNS)
            finish_pixel<MAPS>(arguments, codings, sums[i], image, row, first_column + i, map);
}
