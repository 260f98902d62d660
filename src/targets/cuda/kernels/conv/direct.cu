// A convolution whose sums have too few channels for tensor cores: small groups, or depthwise with
// any multiplier and window. It may be transposed, and may have a third axis, the depth.
//
// A thread takes LANES output channels of COLUMNS outputs in a row. For each row of the window it
// loads the inputs of all those once. Its outputs are so spaced that their inputs meet, whatever
// the dilation; if transposed, they have the same taps, and no others are multiplied. A block's
// threads have few channels of neighbouring rows, so that they share inputs and weights in L1.

// It follows factors.cuh, window.cuh and an Epilogue of render_epilogue.h.
PARAMETER(bool, TRANSPOSED);
MACRO_PARAMETER(X_PITCH);       // the elements between two pixels
PARAMETER(int, GROUP_CHANNELS); // the input channels of one group
PARAMETER(int, GROUP_MAPS);     // and its output channels
PARAMETER(int, MAPS);
PARAMETER(bool, PACKED); // whether the weights are read as floats, [tap][channel][map]

PARAMETER(int, THREADS); // of a block
PARAMETER(int, BLOCKS_AT_ONCE);
PARAMETER(int, ACROSS); // neighbouring threads that differ only in their channels
PARAMETER(int, LANES);
PARAMETER(int, COLUMNS);
PARAMETER(int, CHANNELS_AT_ONCE); // of each of a thread's groups
PARAMETER(int, ACCESS);           // the elements of one load of X
PARAMETER(int, TAPS_AT_ONCE);     // of a row

INLINE constexpr int common_divisor(int a, int b) {
    return b ? common_divisor(b, a % b) : a;
}

// The taps that reach one output, and the inputs that they read.
struct Taps {
    int first, input; // the first tap, or one past the window if there is none, and its input
};

template <int STRIDE, int DILATION, int WINDOW>
struct Axis {
    static constexpr int COMMON = common_divisor(STRIDE, DILATION);
    static constexpr int TAP_STEP = TRANSPOSED ? STRIDE / COMMON : 1;
    static constexpr int INPUT_STEP = TRANSPOSED ? -DILATION / COMMON : DILATION;
    static constexpr int MOST_TAPS = (WINDOW + TAP_STEP - 1) / TAP_STEP;

    INLINE Taps taps_of(int output, int padding) {
        if (!TRANSPOSED)
            return {0, output * STRIDE - padding};
        Taps taps = {WINDOW, 0};
        for (int tap = 0; tap < TAP_STEP && tap < WINDOW; tap++)
            if ((output + padding - tap * DILATION) % STRIDE == 0)
                taps = {tap, (output + padding - tap * DILATION) / STRIDE};
        return taps;
    }
};

typedef Axis<STRIDE_D, DILATION_D, FILTER_DEPTH> Depth;
typedef Axis<STRIDE_H, DILATION_H, FILTER_HEIGHT> Height;
typedef Axis<STRIDE_W, DILATION_W, FILTER_WIDTH> Width;

// A thread's outputs are SPACING apart, and their windows then start SKIP of its inputs apart.
constexpr int SPACING = DILATION_W / Width::COMMON * (TRANSPOSED ? STRIDE_W : 1);
constexpr int SKIP = TRANSPOSED ? 1 : STRIDE_W / Width::COMMON;
constexpr int SPAN = (COLUMNS - 1) * SKIP + TAPS_AT_ONCE;
constexpr int OWN_GROUPS = LANES > GROUP_MAPS ? LANES / GROUP_MAPS : 1;
constexpr int HELD = OWN_GROUPS * CHANNELS_AT_ONCE; // of each input
constexpr int TAPS = FILTER_DEPTH * FILTER_HEIGHT * FILTER_WIDTH;

static_assert(is_block_size(THREADS) && Epilogue::LANES == LANES && MAPS % (LANES * ACROSS) == 0);
static_assert(GROUP_MAPS % LANES == 0 || LANES % GROUP_MAPS == 0,
              "lanes are whole groups, or in one");
static_assert(OWN_GROUPS == 1 ? GROUP_CHANNELS % HELD == 0 : CHANNELS_AT_ONCE == GROUP_CHANNELS,
              "the channels that a thread holds are neighbours");
static_assert(is_power_of_two(ACCESS) && HELD % ACCESS == 0 && COLUMNS > 0 && TAPS_AT_ONCE > 0);

INLINE Vector<float, LANES> load_weights(const Arguments &arguments, int tap, int channel,
                                         int map) {
    if constexpr (PACKED)
        return load_vector<LANES>((const float *)arguments.packed +
                                  (tap * GROUP_CHANNELS + channel) * MAPS + map);
    Vector<float, LANES> weights;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        weights.at[lane] = widen(W_DATA[((map + lane) * TAPS + tap) * GROUP_CHANNELS + channel]);
    return weights;
}

// Input i is the one at column `left` + i steps, from the channel that `row` points to.
INLINE void load_span(const Arguments &arguments, const X_TYPE *row, int left,
                      float (&span)[SPAN][HELD]) {
    constexpr int STEP = TRANSPOSED ? -Width::INPUT_STEP : Width::INPUT_STEP;
    Packed<X_TYPE, ACCESS> words[SPAN][HELD / ACCESS] = {};
#pragma unroll
    for (int i = 0; i < SPAN * HELD / ACCESS; i++) {
        const int column = left + i / (HELD / ACCESS) * STEP, part = i % (HELD / ACCESS);
        if ((unsigned)column < (unsigned)IN_WIDTH)
            load_packed<0, ACCESS>(words[i / (HELD / ACCESS)][part],
                                   row + (column * X_PITCH + part * ACCESS));
    }
#pragma unroll
    for (int i = 0; i < SPAN * HELD / ACCESS; i++) {
        float values[ACCESS];
        unpack<X_TYPE>(values, words[i / (HELD / ACCESS)][i % (HELD / ACCESS)]);
#pragma unroll
        for (int k = 0; k < ACCESS; k++)
            span[i / (HELD / ACCESS)][i % (HELD / ACCESS) * ACCESS + k] = values[k];
    }
}

// Adds one row of the window, whose taps start at number `row_tap`.
INLINE void add_row(const Arguments &arguments, const X_TYPE *row, int row_tap, Taps taps, int map,
                    float (&accumulators)[COLUMNS][LANES]) {
    constexpr int PIECES = (Width::MOST_TAPS + TAPS_AT_ONCE - 1) / TAPS_AT_ONCE;
#pragma unroll 1
    for (int turn = 0; turn < PIECES * (GROUP_CHANNELS / CHANNELS_AT_ONCE); turn++) {
        const int done = turn % PIECES * TAPS_AT_ONCE, channel = turn / PIECES * CHANNELS_AT_ONCE;
        float span[SPAN][HELD];
        load_span(arguments, row + channel,
                  taps.input + (done + (TRANSPOSED ? TAPS_AT_ONCE - 1 : 0)) * Width::INPUT_STEP,
                  span);
#pragma unroll
        for (int k = 0; k < TAPS_AT_ONCE * CHANNELS_AT_ONCE; k++) {
            const int step = k / CHANNELS_AT_ONCE, own = k % CHANNELS_AT_ONCE;
            const int tap = taps.first + (done + step) * Width::TAP_STEP;
            if (PIECES * TAPS_AT_ONCE * Width::TAP_STEP != FILTER_WIDTH && tap >= FILTER_WIDTH)
                continue;
            const Vector<float, LANES> weights =
                load_weights(arguments, row_tap + tap, channel + own, map);
            const int first = TRANSPOSED ? TAPS_AT_ONCE - 1 - step : step;
#pragma unroll
            for (int i = 0; i < COLUMNS * LANES; i++)
                accumulators[i / LANES][i % LANES] +=
                    weights.at[i % LANES] *
                    span[first + i / LANES * SKIP][i % LANES / GROUP_MAPS * CHANNELS_AT_ONCE + own];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    direct(const Arguments arguments) {
    constexpr unsigned SLICES = MAPS / LANES / ACROSS;
    const unsigned runs = (OUT_WIDTH + SPACING * COLUMNS - 1) / (SPACING * COLUMNS) * SPACING;
    const unsigned thread = blockIdx.x / SLICES * THREADS + threadIdx.x, patch = thread / ACROSS;
    const unsigned run = patch / OUT_HEIGHT % runs, plane = patch / OUT_HEIGHT / runs;
    const int map = (blockIdx.x % SLICES * ACROSS + thread % ACROSS) * LANES;
    const int row = patch % OUT_HEIGHT, column = run / SPACING * SPACING * COLUMNS + run % SPACING;
    const int image = plane / OUT_DEPTH;
    if (image >= IMAGES)
        return;
    const Taps depths = Depth::taps_of(plane % OUT_DEPTH, PADDING_D),
               rows = Height::taps_of(row, PADDING_H), columns = Width::taps_of(column, PADDING_W);
    Epilogue::Weights epilogue = Epilogue::load_weights(arguments, 0, map);
    wait_for_inputs();
    let_next_start();

    float accumulators[COLUMNS][LANES];
#pragma unroll
    for (int i = 0; i < COLUMNS; i++)
        Epilogue::start(epilogue, accumulators[i]);
    const X_TYPE *const channels = X_DATA + map / GROUP_MAPS * GROUP_CHANNELS;
#pragma unroll 1
    for (int i = 0; i < Depth::MOST_TAPS * Height::MOST_TAPS; i++) {
        const int deep = i / Height::MOST_TAPS, down = i % Height::MOST_TAPS;
        const int tap_z = depths.first + deep * Depth::TAP_STEP,
                  tap_y = rows.first + down * Height::TAP_STEP;
        const int z = depths.input + deep * Depth::INPUT_STEP,
                  y = rows.input + down * Height::INPUT_STEP;
        if (tap_z < FILTER_DEPTH && tap_y < FILTER_HEIGHT && columns.first < FILTER_WIDTH &&
            (unsigned)z < (unsigned)IN_DEPTH && (unsigned)y < (unsigned)IN_HEIGHT)
            add_row(arguments,
                    channels + ((image * IN_DEPTH + z) * IN_HEIGHT + y) * IN_WIDTH * X_PITCH,
                    (tap_z * FILTER_HEIGHT + tap_y) * FILTER_WIDTH, columns, map, accumulators);
    }

    Epilogue::prepare(epilogue);
#pragma unroll
    for (int i = 0; i < COLUMNS; i++) {
        if (column + i * SPACING >= OUT_WIDTH)
            continue;
        const int m = output_pixel(arguments, plane, row, column + i * SPACING);
        Epilogue::finish(arguments, epilogue, Epilogue::load_operands(arguments, 0, m, map), 0, m,
                         map, accumulators[i]);
    }
}
