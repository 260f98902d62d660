// Depthwise convolution, channels-last. A thread takes LANES channels of a patch of PATCH_ROWS by
// PATCH_COLUMNS outputs, keeps their weights in registers, and loads each input of the patch once.

constexpr int TAPS = TAP_ROWS * TAP_COLUMNS;
constexpr int SPAN_ROWS = (PATCH_ROWS - 1) * ROW_STRIDE + (TAP_ROWS - 1) * ROW_DILATION + 1;
constexpr int SPAN_COLUMNS =
    (PATCH_COLUMNS - 1) * COLUMN_STRIDE + (TAP_COLUMNS - 1) * COLUMN_DILATION + 1;

// The tap through which output `place` of a patch reads input `offset` of its span, or -1.
INLINE constexpr int tap_at(int offset, int place, int stride, int dilation, int taps) {
    const int distance = offset - place * stride;
    return distance >= 0 && distance % dilation == 0 && distance / dilation < taps
               ? distance / dilation
               : -1;
}

extern "C" __global__ void __launch_bounds__(THREADS) depthwise(const Arguments arguments) {
    const unsigned across = (OUT_COLUMNS + PATCH_COLUMNS - 1) / PATCH_COLUMNS;
    const unsigned down = (OUT_ROWS + PATCH_ROWS - 1) / PATCH_ROWS;
    unsigned rest = blockIdx.x * THREADS + threadIdx.x;
    const int channel = rest % (CHANNELS / LANES) * LANES;
    rest /= CHANNELS / LANES;
    const int first_column = rest % across * PATCH_COLUMNS;
    rest /= across;
    const int first_row = rest % down * PATCH_ROWS, image = rest / down;
    if (image >= IMAGES)
        return;

    if (!W_IS_CONSTANT || HAS_BIAS != BIAS_IS_CONSTANT)
        wait_for_inputs();
    // The weights are [channel][tap], so these vectors run across both.
    Vector<W_TYPE, LANES> weights[TAPS];
    Vector<BIAS_TYPE, LANES> bias = {};
    Vector<float, LANES> factors = {};
    Vector<X_TYPE, LANES> padding = {};
    const Codings codings = load_codings(arguments);
#pragma unroll
    for (int i = 0; i < TAPS; i++)
        weights[i] = load_vector<LANES>(W_DATA + channel * TAPS + i * LANES);
    if (HAS_BIAS)
        bias = load_vector<LANES>(BIAS_DATA + channel);
    if (HAS_FACTORS)
        factors = load_vector<LANES>(channel_factors(arguments) + channel);
#if HAS_ZERO_POINT
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        padding.at[lane] = (X_TYPE)codings.x.zero_point;
#endif
    float sums[PATCH_ROWS][PATCH_COLUMNS][LANES];
#pragma unroll
    for (int i = 0; i < PATCH_ROWS * PATCH_COLUMNS * LANES; i++)
        sums[i / LANES / PATCH_COLUMNS][i / LANES % PATCH_COLUMNS][i % LANES] =
            HAS_FACTORS ? 0 : widen(bias.at[i % LANES]);
    wait_for_inputs();
    let_next_start();

    const int top = first_row * ROW_STRIDE - ROW_PADDING,
              left = first_column * COLUMN_STRIDE - COLUMN_PADDING;
    const int corner = ((image * IN_ROWS + top) * IN_COLUMNS + left) * CHANNELS + channel;
#pragma unroll
    for (int y = 0; y < SPAN_ROWS; y++) {
        Vector<X_TYPE, LANES> inputs[SPAN_COLUMNS];
#pragma unroll
        for (int x = 0; x < SPAN_COLUMNS; x++) {
            inputs[x] = padding;
            if ((unsigned)(top + y) < (unsigned)IN_ROWS &&
                (unsigned)(left + x) < (unsigned)IN_COLUMNS)
                inputs[x] = load_vector<LANES>(X_DATA + corner + (y * IN_COLUMNS + x) * CHANNELS);
        }
#pragma unroll
        for (int i = 0; i < PATCH_ROWS * PATCH_COLUMNS * TAP_COLUMNS; i++) {
            const int row = i / TAP_COLUMNS / PATCH_COLUMNS,
                      column = i / TAP_COLUMNS % PATCH_COLUMNS;
            const int tap_row = tap_at(y, row, ROW_STRIDE, ROW_DILATION, TAP_ROWS),
                      tap_column = i % TAP_COLUMNS;
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) {
                const int at = lane * TAPS + tap_row * TAP_COLUMNS + tap_column;
                if (tap_row >= 0)
                    sums[row][column][lane] +=
                        centered(
                            inputs[column * COLUMN_STRIDE + tap_column * COLUMN_DILATION].at[lane],
                            codings.x) *
                        centered(weights[at / LANES].at[at % LANES], Coding());
            }
        }
    }

#pragma unroll
    for (int i = 0; i < PATCH_ROWS * PATCH_COLUMNS; i++) {
        const int row = first_row + i / PATCH_COLUMNS, column = first_column + i % PATCH_COLUMNS;
        float(&pixel)[LANES] = sums[i / PATCH_COLUMNS][i % PATCH_COLUMNS];
#pragma unroll
        for (int lane = 0; HAS_FACTORS && lane < LANES; lane++)
            pixel[lane] = pixel[lane] * factors.at[lane] + widen(bias.at[lane]);
        if (row < OUT_ROWS && column < OUT_COLUMNS)
            finish_pixel<CHANNELS>(arguments, codings, pixel, image, row, column, channel);
    }
}
