// A depthwise convolution that also adds up its results, for their mean over each image.
//
// A block takes TEAM * LANES channels of one part of an image: WAYS * PASSES patches. It leaves its
// sums in the workspace, as float[image][part][channel], for the next kernel to add up. They are of
// the results as stored, and their order is fixed.

// It follows depthwise_patch.cuh, whose Epilogue has `compute`.
MACRO_PARAMETER(Y_TYPE);
MACRO_PARAMETER(Y_DATA);
PARAMETER(bool, KEEPS_Y); // whether anything but the mean reads the results
MACRO_PARAMETER(PATCHES); // of an image
MACRO_PARAMETER(PARTS);   // likewise
PARAMETER(int, THREADS);  // of a block
PARAMETER(int, TEAM);     // the threads of one patch
PARAMETER(int, WAYS);     // the teams of a block
PARAMETER(int, PASSES);   // the patches of each team

constexpr int SLICE = TEAM * LANES, SLICES = CHANNELS / SLICE;

static_assert(is_block_size(THREADS) && TEAM * WAYS <= THREADS && CHANNELS % SLICE == 0);
static_assert(WAYS > 0 && PASSES > 0 && W_IS_CONSTANT);

INLINE void finish_patch(const Arguments &arguments, const Filter &filter, Patch patch, int channel,
                         Vector<float, LANES> &sums) {
    float accumulators[PATCH_HEIGHT][PATCH_WIDTH][LANES];
    convolve_patch(arguments, filter, patch, channel, accumulators);
#pragma unroll
    for (int i = 0; i < PATCH_HEIGHT * PATCH_WIDTH; i++) {
        const int row = patch.row + i / PATCH_WIDTH, column = patch.column + i % PATCH_WIDTH;
        if (row >= OUT_HEIGHT || column >= OUT_WIDTH)
            continue;
        const int m = output_pixel(arguments, patch.image, row, column);
        float values[LANES];
        Epilogue::compute(arguments, filter.epilogue,
                          Epilogue::load_operands(arguments, 0, m, channel), 0, m, channel,
                          accumulators[i / PATCH_WIDTH][i % PATCH_WIDTH], values);
        Vector<Y_TYPE, LANES> results;
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            narrow(results.at[lane], values[lane]);
            sums.at[lane] += widen(results.at[lane]);
        }
        if (KEEPS_Y)
            store_vector(Y_DATA + m * CHANNELS + channel, results);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) squeeze(const Arguments arguments) {
    const unsigned row_of_sums = blockIdx.x / SLICES, way = threadIdx.x / TEAM;
    const int image = row_of_sums / PARTS, part = row_of_sums % PARTS;
    const int slice = blockIdx.x % SLICES * SLICE, channel = slice + threadIdx.x % TEAM * LANES;
    Filter filter;
    load_filter(arguments, channel, filter);
    wait_for_inputs();
    let_next_start();

    Epilogue::prepare(filter.epilogue);
    Vector<float, LANES> sums = {};
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass++) {
        const int patch = (part * PASSES + pass) * WAYS + way;
        if (way < WAYS && patch < PATCHES)
            finish_patch(arguments, filter, patch_at(arguments, image * PATCHES + patch), channel,
                         sums);
    }
    float *shared = (float *)shared_memory();
    if (way < WAYS)
        store_vector(shared + threadIdx.x * LANES, sums);
    __syncthreads();
    for (int own = threadIdx.x; own < SLICE; own += THREADS) {
        float total = 0;
#pragma unroll
        for (int i = 0; i < WAYS; i++)
            total += shared[i * SLICE + own];
        ((float *)arguments.workspace)[row_of_sums * CHANNELS + slice + own] = total;
    }
}
