// A convolution to very few maps, straight from planar (NCHW) input. It is bound by reading that.
// A thread takes PATCH_ROWS by LANES outputs of every map, over one in SPLIT of the channels.

constexpr int SPAN_ROWS = (PATCH_ROWS - 1) * ROW_STRIDE + (TAP_ROWS - 1) * ROW_DILATION + 1;
constexpr int SPAN_COLUMNS = (LANES - 1) * COLUMN_STRIDE + (TAP_COLUMNS - 1) * COLUMN_DILATION + 1;
constexpr int ITEMS = THREADS / SPLIT;

// A row of the span. From ALIGNED_FROM on, if that is not negative, whole vectors are aligned.
INLINE void load_span(const Arguments &arguments, const X_TYPE *row, bool valid, int left,
                      float (&span)[SPAN_COLUMNS]) {
#pragma unroll
    for (int x = 0; x < SPAN_COLUMNS; x++) {
        const int first = x - (x + LANES - ALIGNED_FROM) % LANES;
        const bool in_vector = ALIGNED_FROM >= 0 && first >= 0 && first + LANES <= SPAN_COLUMNS;
        const bool inside = valid && (unsigned)(left + x) < (unsigned)IN_COLUMNS;
        if (!in_vector) {
            span[x] = inside ? widen(row[left + x]) : 0;
        } else if (x == first) {
            const Vector<X_TYPE, LANES> got =
                inside ? load_vector<LANES>(row + left + x) : Vector<X_TYPE, LANES>{};
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                span[x + lane] = widen(got.at[lane]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) planar(const Arguments arguments) {
    const unsigned across = (OUT_COLUMNS + LANES - 1) / LANES,
                   down = (OUT_ROWS + PATCH_ROWS - 1) / PATCH_ROWS;
    const unsigned item = blockIdx.x * ITEMS + threadIdx.x % ITEMS;
    const int first_column = item % across * LANES, first_row = item / across % down * PATCH_ROWS;
    const int image = item / across / down, part = threadIdx.x / ITEMS;
    const int top = first_row * ROW_STRIDE - ROW_PADDING,
              left = first_column * COLUMN_STRIDE - COLUMN_PADDING;
    float sums[MAPS * PATCH_ROWS * LANES] = {};
    wait_for_inputs();
    let_next_start();

    for (int channel = part; channel < CHANNELS && image < IMAGES; channel += SPLIT) {
        float spans[SPAN_ROWS][SPAN_COLUMNS];
#pragma unroll
        for (int y = 0; y < SPAN_ROWS; y++) {
            const bool valid = (unsigned)(top + y) < (unsigned)IN_ROWS;
            load_span(arguments,
                      X_DATA + ((image * CHANNELS + channel) * IN_ROWS + (valid ? top + y : 0)) *
                                   IN_COLUMNS,
                      valid, left, spans[y]);
        }
#pragma unroll
        for (int tap = 0; tap < MAPS * TAP_ROWS * TAP_COLUMNS; tap++) {
            const float weight = widen(W_DATA[tap * CHANNELS + channel]);
            const int map = tap / TAP_COLUMNS / TAP_ROWS;
            const int y = tap / TAP_COLUMNS % TAP_ROWS * ROW_DILATION,
                      x = tap % TAP_COLUMNS * COLUMN_DILATION;
#pragma unroll
            for (int i = 0; i < PATCH_ROWS * LANES; i++)
                sums[map * PATCH_ROWS * LANES + i] +=
                    weight * spans[y + i / LANES * ROW_STRIDE][x + i % LANES * COLUMN_STRIDE];
        }
    }
    combine<SPLIT, ITEMS>(sums, [](float a, float b) { return a + b; });
    const Codings codings = load_codings(arguments);

#pragma unroll
    for (int i = 0; i < MAPS * PATCH_ROWS * LANES; i++) {
        const int map = i / LANES / PATCH_ROWS, row = first_row + i / LANES % PATCH_ROWS,
                  column = first_column + i % LANES;
        if (i / LANES % SPLIT != part || image >= IMAGES || row >= OUT_ROWS ||
            column >= OUT_COLUMNS)
            continue;
        float sum[] = {sums[i] + (HAS_BIAS ? widen(BIAS_DATA[map]) : 0)};
        finish_pixel<MAPS>(arguments, codings, sum, image, row, column, map);
    }
}
