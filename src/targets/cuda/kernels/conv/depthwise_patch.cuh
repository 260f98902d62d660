// Depthwise convolution, channels-last. A thread takes LANES channels of a patch of PATCH_HEIGHT by
// PATCH_WIDTH outputs, keeps their weights in registers, and loads each input of the patch once.

// It follows factors.cuh, window.cuh and an Epilogue of render_epilogue.h.
MACRO_PARAMETER(X_PITCH); // the elements between two pixels
PARAMETER(int, CHANNELS);
PARAMETER(int, LANES);
PARAMETER(int, PATCH_HEIGHT);
PARAMETER(int, PATCH_WIDTH);

static_assert(is_power_of_two(LANES) && LANES * sizeof(X_TYPE) <= 16, "lanes load as one vector");
static_assert(CHANNELS % LANES == 0 && Epilogue::LANES == LANES);
static_assert(PATCH_HEIGHT > 0 && PATCH_WIDTH > 0);

constexpr int TAPS = FILTER_HEIGHT * FILTER_WIDTH;
constexpr int SPAN_HEIGHT = (PATCH_HEIGHT - 1) * STRIDE_H + (FILTER_HEIGHT - 1) * DILATION_H + 1;
constexpr int SPAN_WIDTH = (PATCH_WIDTH - 1) * STRIDE_W + (FILTER_WIDTH - 1) * DILATION_W + 1;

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
    const unsigned patches_w = (OUT_WIDTH + PATCH_WIDTH - 1) / PATCH_WIDTH;
    const unsigned patches_h = (OUT_HEIGHT + PATCH_HEIGHT - 1) / PATCH_HEIGHT;
    return {(int)(index / patches_w / patches_h),
            (int)(index / patches_w % patches_h) * PATCH_HEIGHT,
            (int)(index % patches_w) * PATCH_WIDTH};
}

// The weights are [channel][tap], so these vectors run across both.
struct Filter {
    Vector<W_TYPE, LANES> weights[TAPS];
    Epilogue::Weights epilogue;
    float zero_point;
};

INLINE void load_filter(const Arguments &arguments, int channel, Filter &filter) {
#pragma unroll
    for (int i = 0; i < TAPS; i++)
        filter.weights[i] = load_vector<LANES>(W_DATA + channel * TAPS + i * LANES);
    filter.epilogue = Epilogue::load_weights(arguments, 0, channel);
    filter.zero_point = load_zero_point(arguments);
}

INLINE void convolve_patch(const Arguments &arguments, const Filter &filter, Patch patch,
                           int channel, float (&accumulators)[PATCH_HEIGHT][PATCH_WIDTH][LANES]) {
#pragma unroll
    for (int i = 0; i < PATCH_HEIGHT * PATCH_WIDTH; i++)
        Epilogue::start(filter.epilogue, accumulators[i / PATCH_WIDTH][i % PATCH_WIDTH]);
    const int top = patch.row * STRIDE_H - PADDING_H, left = patch.column * STRIDE_W - PADDING_W;
    const int corner = ((patch.image * IN_HEIGHT + top) * IN_WIDTH + left) * X_PITCH + channel;
    Vector<X_TYPE, LANES> padding = {};
#if HAS_ZERO_POINT
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        padding.at[lane] = (X_TYPE)filter.zero_point;
#endif
#pragma unroll
    for (int y = 0; y < SPAN_HEIGHT; y++) {
        Vector<X_TYPE, LANES> inputs[SPAN_WIDTH];
#pragma unroll
        for (int x = 0; x < SPAN_WIDTH; x++) {
            inputs[x] = padding;
            if ((unsigned)(top + y) < (unsigned)IN_HEIGHT &&
                (unsigned)(left + x) < (unsigned)IN_WIDTH)
                inputs[x] = load_vector<LANES>(X_DATA + corner + (y * IN_WIDTH + x) * X_PITCH);
        }
#pragma unroll
        for (int i = 0; i < PATCH_HEIGHT * PATCH_WIDTH * FILTER_WIDTH; i++) {
            const int row = i / FILTER_WIDTH / PATCH_WIDTH, column = i / FILTER_WIDTH % PATCH_WIDTH;
            const int tap_row = tap_at(y, row, STRIDE_H, DILATION_H, FILTER_HEIGHT),
                      tap_column = i % FILTER_WIDTH;
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) {
                const int at = lane * TAPS + tap_row * FILTER_WIDTH + tap_column;
                if (tap_row >= 0)
                    accumulators[row][column][lane] +=
                        centered(inputs[column * STRIDE_W + tap_column * DILATION_W].at[lane],
                                 filter.zero_point) *
                        centered(filter.weights[at / LANES].at[at % LANES], 0);
            }
        }
    }
}
