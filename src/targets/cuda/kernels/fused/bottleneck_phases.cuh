// What bottleneck.cu does with one slice of the expanded channels. It follows bottleneck_tile.cuh.

// ---- Multiplying ----

INLINE void load_operand(unsigned (&to)[4], const char *row) {
    load_matrices(to, row);
#pragma unroll
    for (int i = 0; SIZE == 4 && i < 4; i++)
        to[i] = __float_as_uint(for_tf32(__uint_as_float(to[i])));
}

// Adds the products of the first `m_count` blocks of 16 pixels and `n_count` of 16 channels.
// `pixel` is the row of the first block that this lane names to ldmatrix.
template <int STEPS, int PITCH, int M, int N>
INLINE void multiply(float (&sums)[M][2 * N][4], const char *pixel, int m_count,
                     const char *weights, int n_count) {
    const int lane = threadIdx.x % 32;
    pixel += lane / 16 * 16;
    weights += (lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
#pragma unroll 2
    for (int step = 0; step < STEPS; step++) {
        unsigned x[M][4], w[4];
#pragma unroll
        for (int m = 0; m < M; m++)
            load_operand(x[m], pixel + (m < m_count ? m : 0) * 16 * PITCH + step * 32);
#pragma unroll
        for (int n = 0; n < N; n++) {
            load_operand(w, weights + (n < n_count ? n : 0) * 16 * PITCH + step * 32);
#pragma unroll
            for (int i = 0; i < 2 * M; i++)
                multiply_tiles(Element(), sums[i / 2][2 * n + i % 2], x[i / 2], w[i % 2 * 2],
                               w[i % 2 * 2 + 1]);
        }
    }
}

template <int N>
INLINE Vector<Element, N> narrowed(const float (&values)[N]) {
    Vector<Element, N> elements;
#pragma unroll
    for (int i = 0; i < N; i++)
        narrow(elements.at[i], values[i]);
    return elements;
}

// ---- 1. Expanding ----

// Two rows of a product that are stored together get pixels that are APART.
INLINE int pixel_in_row(unsigned row) {
    return row / (2 * APART) * 2 * APART + row % 2 * APART + row / 2 % APART;
}

// A thread's first of `lanes` channels in a turn. For absent ones it gives some that exist.
INLINE int own_channel(int turn, int lanes) {
    const int channel = slice_of(turn) + own_group() * GROUP + threadIdx.x * lanes % GROUP;
    return channel < WIDE_CHANNELS ? channel : 0;
}

INLINE void expand(const Arguments &arguments, Shared &shared, Tile tile, int turn,
                   Expand::Weights &epilogue) {
    const int lane = threadIdx.x % 32, channel = own_channel(turn, 8);
    float start[8];
    Expand::prepare(epilogue);
    Expand::start(epilogue, start);
#pragma unroll 1
    for (int first = own_way() * EXPAND_BLOCKS; first < IN_BLOCKS; first += WAYS * EXPAND_BLOCKS) {
        const int count = IN_BLOCKS % EXPAND_BLOCKS ? IN_BLOCKS - first : EXPAND_BLOCKS;
        const int row = 16 * first + pixel_in_row(lane / 4);
        int places[2 * EXPAND_BLOCKS];
#pragma unroll
        for (int i = 0; i < 2 * EXPAND_BLOCKS; i++)
            places[i] = i / 2 < count ? shared.places[row + 8 * i] : -1;
        float sums[EXPAND_BLOCKS][4][4];
#pragma unroll
        for (int i = 0; i < EXPAND_BLOCKS * 16; i++)
            sums[i / 16][i / 4 % 4][i % 4] = start[i / 4 % 4 * 2 + i % 2];
        multiply<IN_STEPS, IN_PITCH, EXPAND_BLOCKS, 2>(
            sums, shared.inputs[16 * first + pixel_in_row(lane % 16)], count,
            shared.expansion_weights[turn % STAGES][own_group() * GROUP], 2);
#pragma unroll
        for (int i = 0; i < 2 * EXPAND_BLOCKS; i++) {
            if (places[i] < 0)
                continue;
            const int m = input_at(arguments, tile, row + 8 * i).m;
            float own[8], values[8];
#pragma unroll
            for (int k = 0; k < 8; k++)
                own[k] = sums[i / 2][k / 2][i % 2 * 2 + k % 2];
            Expand::compute(arguments, epilogue, Expand::load_operands(arguments, 0, m, channel), 0,
                            m, channel, own, values);
            store_vector((Element *)shared.expanded[own_group()][places[i]] + lane % 4 * 8,
                         narrowed(values));
        }
    }
}

// ---- 2. Convolving. Half a warp has a group's channels of one patch. ----

constexpr int PATCHES_ACROSS = TILE_WIDTH / PATCH_WIDTH, PATCH_PIXELS = PATCH_HEIGHT * PATCH_WIDTH;
constexpr int PATCHES = TILE_PIXELS / PATCH_PIXELS;

// Each input is loaded once, and added to all outputs that it lies under.
INLINE void convolve_patch(const char *corner, const float (&filter)[2][TAPS],
                           float (&sums)[PATCH_PIXELS][2]) {
#pragma unroll
    for (int y = 0; y < span_height(PATCH_HEIGHT); y++) {
        Vector<Element, 2> inputs[span_width(PATCH_WIDTH)];
#pragma unroll
        for (int x = 0; x < span_width(PATCH_WIDTH); x++)
            inputs[x] =
                load_vector<2>((const Element *)(corner + (y * SPAN_WIDTH + x) * WIDE_PITCH));
#pragma unroll
        for (int i = 0; i < FILTER_WIDTH * PATCH_PIXELS * 2; i++) {
            const int lane = i % 2, pixel = i / 2 % PATCH_PIXELS, tap = i / 2 / PATCH_PIXELS;
            const int down = y - pixel / PATCH_WIDTH * STRIDE_H;
            if (down >= 0 && down % DILATION_H == 0 && down / DILATION_H < FILTER_HEIGHT)
                sums[pixel][lane] +=
                    widen(inputs[pixel % PATCH_WIDTH * STRIDE_W + tap * DILATION_W].at[lane]) *
                    filter[lane][down / DILATION_H * FILTER_WIDTH + tap];
        }
    }
}

INLINE void convolve(const Arguments &arguments, Shared &shared, Tile tile, int turn,
                     Convolve::Weights &epilogue) {
    const int in_group = threadIdx.x % 16 * 2, in_slice = own_group() * GROUP + in_group;
    const int channel = own_channel(turn, 2);
    float filter[2][TAPS];
#pragma unroll
    for (int i = 0; i < 2 * TAPS; i += 2) {
        const Vector<Element, 2> two =
            load_vector<2>(shared.filters[turn % FILTER_STAGES] + in_slice * TAPS + i);
        filter[i / TAPS][i % TAPS] = widen(two.at[0]);
        filter[(i + 1) / TAPS][(i + 1) % TAPS] = widen(two.at[1]);
    }
    Convolve::prepare(epilogue);
#pragma unroll 1
    for (unsigned patch = 2 * own_way() + threadIdx.x / 16 % 2; patch < PATCHES;
         patch += 2 * WAYS) {
        const int top = patch / PATCHES_ACROSS * PATCH_HEIGHT,
                  left = patch % PATCHES_ACROSS * PATCH_WIDTH;
        float sums[PATCH_PIXELS][2];
#pragma unroll
        for (int i = 0; i < PATCH_PIXELS; i++)
            Convolve::start(epilogue, sums[i]);
        convolve_patch(shared.expanded[own_group()][top * STRIDE_H * SPAN_WIDTH + left * STRIDE_W] +
                           in_group * SIZE,
                       filter, sums);
#pragma unroll
        for (int i = 0; i < PATCH_PIXELS; i++) {
            const int row = top + i / PATCH_WIDTH, column = left + i % PATCH_WIDTH;
            const int m = max(output_at(arguments, tile, row, column), 0);
            float values[2];
            Convolve::compute(arguments, epilogue,
                              Convolve::load_operands(arguments, 0, m, channel), 0, m, channel,
                              sums[i], values);
            // An absent channel may be a NaN by now, which weights of 0 would pass on.
            store_vector((Element *)shared.convolved[row * TILE_WIDTH + column] + in_slice,
                         is_wide_channel(slice_of(turn) + in_slice) ? narrowed(values)
                                                                    : Vector<Element, 2>{});
        }
    }
}

// ---- 3. Projecting ----

constexpr int OWN_M = divide_up(TILE_BLOCKS, WARPS_M), OWN_N = divide_up(OUT_BLOCKS, WARPS_N);
typedef float Accumulators[OWN_M][2 * OWN_N][4];

struct Share {
    int m, n; // a warp's first blocks of 16 pixels and of 16 channels
    bool exists;
};

INLINE Share own_share() {
    const int warp = threadIdx.x / 32, m = warp % WARPS_M * OWN_M, n = warp / WARPS_M * OWN_N;
    return {m, n, m < TILE_BLOCKS && n < OUT_BLOCKS};
}

INLINE void project(Shared &shared, int turn, Accumulators &accumulators) {
    const Share own = own_share();
    if (own.exists)
        multiply<SLICE_STEPS, SLICE_PITCH, OWN_M, OWN_N>(
            accumulators, shared.convolved[16 * own.m + threadIdx.x % 16],
            TILE_BLOCKS % OWN_M ? TILE_BLOCKS - own.m : OWN_M,
            shared.projection_weights[turn % STAGES][16 * own.n],
            OUT_BLOCKS % OWN_N ? OUT_BLOCKS - own.n : OWN_N);
}
