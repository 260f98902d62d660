// A convolution to very few output channels, straight from planar (NCHW) input. It is bound by
// reading that. A thread takes PATCH_HEIGHT by LANES pixels of every output channel, over one in
// SPLIT of the input channels.

// It follows factors.cuh, window.cuh and an Epilogue of render_epilogue.h.
PARAMETER(int, IN_CHANNELS);
PARAMETER(int, OUT_CHANNELS);
PARAMETER(int, THREADS); // of a block
PARAMETER(int, PATCH_HEIGHT);
PARAMETER(int, LANES);
PARAMETER(int, SPLIT);
PARAMETER(int, ALIGNED_FROM); // where in a span's row the aligned vectors start, or -1 for nowhere

static_assert(IN_CHANNELS > 0 && OUT_CHANNELS > 0 && PATCH_HEIGHT > 0 && Epilogue::LANES == 1);
static_assert(is_block_size(THREADS) && is_power_of_two(THREADS) && is_power_of_two(SPLIT),
              "combine() pairs threads by the bits of their numbers");
static_assert(SPLIT <= THREADS / 32, "a warp's threads have the same channels");
static_assert(is_power_of_two(LANES) && ALIGNED_FROM >= -1 && ALIGNED_FROM < LANES);

constexpr int SPAN_HEIGHT = (PATCH_HEIGHT - 1) * STRIDE_H + (FILTER_HEIGHT - 1) * DILATION_H + 1;
constexpr int SPAN_WIDTH = (LANES - 1) * STRIDE_W + (FILTER_WIDTH - 1) * DILATION_W + 1;
constexpr int ITEMS = THREADS / SPLIT;

// A row of the span.
INLINE void load_span(const Arguments &arguments, const X_TYPE *row, bool valid, int left,
                      float (&span)[SPAN_WIDTH]) {
#pragma unroll
    for (int x = 0; x < SPAN_WIDTH; x++) {
        const int first = x - (x + LANES - ALIGNED_FROM) % LANES;
        const bool in_vector = ALIGNED_FROM >= 0 && first >= 0 && first + LANES <= SPAN_WIDTH;
        const bool inside = valid && (unsigned)(left + x) < (unsigned)IN_WIDTH;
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
    const unsigned patches_w = (OUT_WIDTH + LANES - 1) / LANES,
                   patches_h = (OUT_HEIGHT + PATCH_HEIGHT - 1) / PATCH_HEIGHT;
    const unsigned item = blockIdx.x * ITEMS + threadIdx.x % ITEMS;
    const int first_column = item % patches_w * LANES,
              first_row = item / patches_w % patches_h * PATCH_HEIGHT;
    const int image = item / patches_w / patches_h, part = threadIdx.x / ITEMS;
    const int top = first_row * STRIDE_H - PADDING_H, left = first_column * STRIDE_W - PADDING_W;
    float accumulators[OUT_CHANNELS * PATCH_HEIGHT * LANES] = {};
    wait_for_inputs();
    let_next_start();

    for (int channel = part; channel < IN_CHANNELS && image < IMAGES; channel += SPLIT) {
        float spans[SPAN_HEIGHT][SPAN_WIDTH];
#pragma unroll
        for (int y = 0; y < SPAN_HEIGHT; y++) {
            const bool valid = (unsigned)(top + y) < (unsigned)IN_HEIGHT;
            load_span(arguments,
                      X_DATA +
                          ((image * IN_CHANNELS + channel) * IN_HEIGHT + (valid ? top + y : 0)) *
                              IN_WIDTH,
                      valid, left, spans[y]);
        }
#pragma unroll
        for (int tap = 0; tap < OUT_CHANNELS * FILTER_HEIGHT * FILTER_WIDTH; tap++) {
            const float weight = widen(W_DATA[tap * IN_CHANNELS + channel]);
            const int out_channel = tap / FILTER_WIDTH / FILTER_HEIGHT;
            const int y = tap / FILTER_WIDTH % FILTER_HEIGHT * DILATION_H,
                      x = tap % FILTER_WIDTH * DILATION_W;
#pragma unroll
            for (int i = 0; i < PATCH_HEIGHT * LANES; i++)
                accumulators[out_channel * PATCH_HEIGHT * LANES + i] +=
                    weight * spans[y + i / LANES * STRIDE_H][x + i % LANES * STRIDE_W];
        }
    }
    combine<SPLIT, ITEMS>(accumulators, [](float a, float b) { return a + b; });
    Epilogue::Weights epilogues[OUT_CHANNELS];
#pragma unroll
    for (int i = 0; i < OUT_CHANNELS; i++) {
        epilogues[i] = Epilogue::load_weights(arguments, 0, i);
        Epilogue::prepare(epilogues[i]);
    }

#pragma unroll
    for (int i = 0; i < OUT_CHANNELS * PATCH_HEIGHT * LANES; i++) {
        const int out_channel = i / LANES / PATCH_HEIGHT,
                  row = first_row + i / LANES % PATCH_HEIGHT, column = first_column + i % LANES;
        if (i / LANES % SPLIT != part || image >= IMAGES || row >= OUT_HEIGHT ||
            column >= OUT_WIDTH)
            continue;
        const int m = output_pixel(arguments, image, row, column);
        const float accumulator[] = {accumulators[i]};
        Epilogue::finish(arguments, epilogues[out_channel],
                         Epilogue::load_operands(arguments, 0, m, out_channel), 0, m, out_channel,
                         accumulator);
    }
}
