// A small convolution over very few channels, straight from the caller's image in either layout.
// A thread takes LANES output channels of PIXELS neighbouring pixels; the weights wait in shared
// memory.

// It follows factors.cuh, window.cuh and an Epilogue of render_epilogue.h.
PARAMETER(int, IN_CHANNELS);
PARAMETER(int, OUT_CHANNELS);
PARAMETER(bool, X_PLANAR); // whether the image is NCHW
MACRO_PARAMETER(X_PITCH);  // if not, the elements between two pixels
PARAMETER(int, THREADS);   // of a block
PARAMETER(int, LANES);
PARAMETER(int, PIXELS);

static_assert(DILATION_H == 1 && DILATION_W == 1);
static_assert(is_power_of_two(LANES) && OUT_CHANNELS % LANES == 0, "lanes load as one vector");
static_assert(is_block_size(THREADS) && IN_CHANNELS > 0 && PIXELS > 0 && Epilogue::LANES == LANES);

constexpr int SHAPE_K = FILTER_HEIGHT * FILTER_WIDTH * IN_CHANNELS;
constexpr int SPAN = (PIXELS - 1) * STRIDE_W + FILTER_WIDTH;

INLINE float pixel_at(const Arguments &arguments, int image, int channel, int y, int x) {
    if ((unsigned)y >= (unsigned)IN_HEIGHT || (unsigned)x >= (unsigned)IN_WIDTH)
        return 0;
    return widen(X_DATA[X_PLANAR ? ((image * IN_CHANNELS + channel) * IN_HEIGHT + y) * IN_WIDTH + x
                                 : ((image * IN_HEIGHT + y) * IN_WIDTH + x) * X_PITCH + channel]);
}

extern "C" __global__ void __launch_bounds__(THREADS) stem(const Arguments arguments) {
    float *const weights = (float *)shared_memory(); // [tap][in][out channel]
    if (!W_IS_CONSTANT)
        wait_for_inputs();
    for (int i = threadIdx.x; i < SHAPE_K * OUT_CHANNELS; i += THREADS)
        weights[i] = widen(W_DATA[i % OUT_CHANNELS * SHAPE_K + i / OUT_CHANNELS]);
    __syncthreads();

    const unsigned patches_w = (OUT_WIDTH + PIXELS - 1) / PIXELS,
                   thread = blockIdx.x * THREADS + threadIdx.x;
    const unsigned patch = thread / (OUT_CHANNELS / LANES);
    const int out_channel = thread % (OUT_CHANNELS / LANES) * LANES,
              first_column = patch % patches_w * PIXELS;
    const int row = patch / patches_w % OUT_HEIGHT, image = patch / patches_w / OUT_HEIGHT;
    Epilogue::Weights epilogue = Epilogue::load_weights(arguments, 0, out_channel);
    wait_for_inputs();
    let_next_start();
    if (image >= IMAGES)
        return;

    float accumulators[PIXELS][LANES];
#pragma unroll
    for (int i = 0; i < PIXELS; i++)
        Epilogue::start(epilogue, accumulators[i]);
#pragma unroll
    for (int line = 0; line < FILTER_HEIGHT * IN_CHANNELS; line++) {
        const int y = line / IN_CHANNELS, channel = line % IN_CHANNELS;
        float span[SPAN];
#pragma unroll
        for (int x = 0; x < SPAN; x++)
            span[x] = pixel_at(arguments, image, channel, row * STRIDE_H - PADDING_H + y,
                               first_column * STRIDE_W - PADDING_W + x);
#pragma unroll
        for (int x = 0; x < FILTER_WIDTH; x++) {
            const Vector<float, LANES> tap = load_vector<LANES>(
                weights + ((y * FILTER_WIDTH + x) * IN_CHANNELS + channel) * OUT_CHANNELS +
                out_channel);
#pragma unroll
            for (int i = 0; i < PIXELS * LANES; i++)
                accumulators[i / LANES][i % LANES] +=
                    tap.at[i % LANES] * span[i / LANES * STRIDE_W + x];
        }
    }
    Epilogue::prepare(epilogue);
#pragma unroll
    for (int i = 0; i < PIXELS; i++) {
        const int m = output_pixel(arguments, image, row, first_column + i);
        if (first_column + i < OUT_WIDTH)
            Epilogue::finish(arguments, epilogue,
                             Epilogue::load_operands(arguments, 0, m, out_channel), 0, m,
                             out_channel, accumulators[i]);
    }
}
