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

struct Patch {
    int image, row, column; // of its first output. The image is past the last if there is no patch.
};

INLINE Patch patch_at(const Arguments &arguments, unsigned index) {
    const unsigned across = (OUT_COLUMNS + PATCH_COLUMNS - 1) / PATCH_COLUMNS;
    const unsigned down = (OUT_ROWS + PATCH_ROWS - 1) / PATCH_ROWS;
    return {(int)(index / across / down), (int)(index / across % down) * PATCH_ROWS,
            (int)(index % across) * PATCH_COLUMNS};
}

// The weights are [channel][tap], so these vectors run across both.
struct Filter {
    Vector<W_TYPE, LANES> weights[TAPS];
    Vector<BIAS_TYPE, LANES> bias;
    Vector<float, LANES> factors;
    Codings codings;
};

INLINE void load_filter(const Arguments &arguments, int channel, Filter &filter) {
#pragma unroll
    for (int i = 0; i < TAPS; i++)
        filter.weights[i] = load_vector<LANES>(W_DATA + channel * TAPS + i * LANES);
    filter.bias = {};
    if (HAS_BIAS)
        filter.bias = load_vector<LANES>(BIAS_DATA + channel);
    if (HAS_FACTORS)
        filter.factors = load_vector<LANES>(channel_factors(arguments) + channel);
    filter.codings = load_codings(arguments);
}

// The sums include the bias.
INLINE void convolve_patch(const Arguments &arguments, const Filter &filter, Patch patch,
                           int channel, float (&sums)[PATCH_ROWS][PATCH_COLUMNS][LANES]) {
#pragma unroll
    for (int i = 0; i < PATCH_ROWS * PATCH_COLUMNS * LANES; i++)
        sums[i / LANES / PATCH_COLUMNS][i / LANES % PATCH_COLUMNS][i % LANES] =
            HAS_FACTORS ? 0 : widen(filter.bias.at[i % LANES]);
    const int top = patch.row * ROW_STRIDE - ROW_PADDING,
              left = patch.column * COLUMN_STRIDE - COLUMN_PADDING;
    const int corner = ((patch.image * IN_ROWS + top) * IN_COLUMNS + left) * CHANNELS + channel;
    Vector<X_TYPE, LANES> padding = {};
#if HAS_ZERO_POINT
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        padding.at[lane] = (X_TYPE)filter.codings.x.zero_point;
#endif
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
                            filter.codings.x) *
                        centered(filter.weights[at / LANES].at[at % LANES], Coding());
            }
        }
    }
#pragma unroll
    for (int i = 0; HAS_FACTORS && i < PATCH_ROWS * PATCH_COLUMNS * LANES; i++) {
        float &sum = sums[i / LANES / PATCH_COLUMNS][i / LANES % PATCH_COLUMNS][i % LANES];
        sum = sum * filter.factors.at[i % LANES] + widen(filter.bias.at[i % LANES]);
    }
}
