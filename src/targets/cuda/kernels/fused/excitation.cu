// The small end of a squeeze-and-excitation: an image's mean over its PIXELS (unless WAYS is 0, and
// the means are given), a product from IN_CHANNELS down to HIDDEN values, and one up to
// OUT_CHANNELS.
//
// A block takes one image and BLOCK_CHANNELS of its output channels. The time goes in waiting, not
// in arithmetic, so all weights are fetched while the kernel before still runs: the first product's
// to shared memory, the second's to registers. Values are rounded wherever the separate steps store
// them.

// The namespaces `squeeze` and `excite` have the two products' factors and epilogues.
PARAMETER(int, IN_CHANNELS);
PARAMETER(int, HIDDEN);
PARAMETER(int, OUT_CHANNELS);
MACRO_PARAMETER(PIXELS);
MACRO_PARAMETER(INPUT_TYPE);
MACRO_PARAMETER(INPUT_DATA); // the images, sums over parts of them, or their means
MACRO_PARAMETER(ROWS);       // of that, for each image
PARAMETER(int, THREADS);     // of a block
PARAMETER(int, BLOCK_CHANNELS);
PARAMETER(int, WAYS);  // the threads that share out the rows of a chunk of channels
PARAMETER(int, LOADS); // the rows that each has in flight

typedef squeeze::Operand Element;
typedef squeeze::Epilogue Down;
typedef excite::Epilogue Up;
constexpr int CHUNK = 16 / sizeof(Element), CHUNKS = IN_CHANNELS / CHUNK, WARPS = THREADS / 32;
constexpr int UNITS = (HIDDEN + WARPS - 1) / WARPS; // the hidden values of one warp
constexpr int PIECE =
    (HIDDEN | 16 / sizeof(excite::Operand)) & -(HIDDEN | 16 / sizeof(excite::Operand));

// With few weights in registers, a block leaves room for the kernel before it.
constexpr int HELD_WORDS = HIDDEN / PIECE * ((PIECE * sizeof(excite::Operand) + 3) / 4) +
                           UNITS * Down::WEIGHT_WORDS + Up::WEIGHT_WORDS + Up::OPERAND_WORDS;
constexpr int BLOCKS_AT_ONCE = HELD_WORDS <= 28 && THREADS >= 128 ? 1024 / THREADS : 1;

static_assert(IN_CHANNELS > 0 && IN_CHANNELS % CHUNK == 0, "pixels and weights load in chunks");
static_assert(is_block_size(THREADS) && WAYS * CHUNKS <= THREADS && HIDDEN > 0 && LOADS > 0);
static_assert(Down::LANES == 1 && Up::LANES == 1);
static_assert(BLOCK_CHANNELS <= THREADS, "a thread has one output channel");

struct Shared {
    Element weights[HIDDEN * IN_CHANNELS], means[IN_CHANNELS];
    float floats[WAYS * IN_CHANNELS + HIDDEN]; // each way's sums, then the hidden values
};

// Thread `way` of a chunk of channels adds every WAYSth row, with LOADS of them in flight.
INLINE void pool(const Arguments &arguments, const INPUT_TYPE *image, Shared &shared) {
    const int way = threadIdx.x / CHUNKS, channel = threadIdx.x % CHUNKS * CHUNK;
    Vector<float, CHUNK> sums = {};
#pragma unroll 1
    for (int first = way; way < WAYS && first < ROWS; first += LOADS * WAYS) {
        Vector<INPUT_TYPE, CHUNK> rows[LOADS] = {};
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * WAYS < ROWS)
                rows[i] = load_vector<CHUNK>(image + (first + i * WAYS) * IN_CHANNELS + channel);
#pragma unroll
        for (int i = 0; i < LOADS * CHUNK; i++)
            sums.at[i % CHUNK] += widen(rows[i / CHUNK].at[i % CHUNK]);
    }
    if (way < WAYS)
        store_vector(shared.floats + way * IN_CHANNELS + channel, sums);
    __syncthreads();
    for (int own = threadIdx.x; own < IN_CHANNELS; own += THREADS) {
        float total = 0;
#pragma unroll
        for (int i = 0; i < WAYS; i++)
            total += shared.floats[i * IN_CHANNELS + own];
        narrow(shared.means[own], total / (float)PIXELS);
    }
}

INLINE int unit_of(int i) {
    return threadIdx.x / 32 + i * WARPS;
}

INLINE void multiply_down(const Arguments &arguments, Shared &shared,
                          Down::Weights (&epilogues)[UNITS]) {
    float accumulators[UNITS] = {};
#pragma unroll
    for (int first = 0; first < IN_CHANNELS; first += 32 * CHUNK) {
        const int k = first + threadIdx.x % 32 * CHUNK;
        if (k >= IN_CHANNELS)
            continue;
        const Vector<Element, CHUNK> means = load_vector<CHUNK>(shared.means + k);
#pragma unroll
        for (int i = 0; i < UNITS; i++) {
            const Vector<Element, CHUNK> weights =
                load_vector<CHUNK>(shared.weights + min(unit_of(i), HIDDEN - 1) * IN_CHANNELS + k);
#pragma unroll
            for (int lane = 0; lane < CHUNK; lane++)
                accumulators[i] += widen(means.at[lane]) * widen(weights.at[lane]);
        }
    }
    combine<32, 1>(accumulators, [](float a, float b) { return a + b; });
#pragma unroll
    for (int i = 0; i < UNITS; i++) {
        const int unit = min(unit_of(i), HIDDEN - 1);
        const float sum[] = {accumulators[i]};
        float exact[1];
        Down::prepare(epilogues[i]);
        Down::compute(arguments, epilogues[i], Down::load_operands(arguments, 0, blockIdx.x, unit),
                      0, blockIdx.x, unit, sum, exact);
        excite::Operand value;
        narrow(value, exact[0]);
        if (threadIdx.x % 32 == 0 && unit_of(i) < HIDDEN)
            shared.floats[WAYS * IN_CHANNELS + unit_of(i)] = widen(value);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    excitation(const Arguments arguments) {
    Shared &shared = *(Shared *)shared_memory();
    for (int i = threadIdx.x * CHUNK; i < HIDDEN * IN_CHANNELS; i += THREADS * CHUNK)
        copy_async<16>(shared.weights + i, squeeze::weights(arguments) + i, true);
    commit_copies();
    Down::Weights down[UNITS];
#pragma unroll
    for (int i = 0; i < UNITS; i++)
        down[i] = Down::load_weights(arguments, 0, min(unit_of(i), HIDDEN - 1));
    const int wanted = blockIdx.y * BLOCK_CHANNELS + threadIdx.x,
              out_channel = min(wanted, OUT_CHANNELS - 1);
    Vector<excite::Operand, PIECE> weights[HIDDEN / PIECE];
#pragma unroll
    for (int i = 0; i < HIDDEN / PIECE; i++)
        weights[i] =
            load_vector<PIECE>(excite::weights(arguments) + out_channel * HIDDEN + i * PIECE);
    Up::Weights up = Up::load_weights(arguments, 0, out_channel);
    wait_for_inputs();
    let_next_start();
    const Up::Operands operands = Up::load_operands(arguments, 0, blockIdx.x, out_channel);

    const INPUT_TYPE *input = INPUT_DATA + (int)blockIdx.x * ROWS * IN_CHANNELS;
    if (WAYS)
        pool(arguments, input, shared);
    for (int k = threadIdx.x * CHUNK; !WAYS && k < IN_CHANNELS; k += THREADS * CHUNK)
        store_vector(shared.means + k, load_vector<CHUNK>((const Element *)input + k));
    wait_for_copies<0>();
    __syncthreads();
    multiply_down(arguments, shared, down);
    __syncthreads();

    float accumulators[2] = {};
#pragma unroll
    for (int i = 0; i < HIDDEN; i++)
        accumulators[i % 2] +=
            shared.floats[WAYS * IN_CHANNELS + i] * widen(weights[i / PIECE].at[i % PIECE]);
    const float sum[] = {accumulators[0] + accumulators[1]};
    Up::prepare(up);
    if (threadIdx.x < BLOCK_CHANNELS && wanted < OUT_CHANNELS)
        Up::finish(arguments, up, operands, 0, blockIdx.x, out_channel, sum);
}
