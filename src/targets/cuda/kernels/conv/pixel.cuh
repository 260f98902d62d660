// Adds the residual to some neighbouring channels of one output pixel, activates them and stores
// them.
template <int ALL_CHANNELS, int N>
INLINE void finish_pixel(const Arguments &arguments, const Codings &codings,
                         float (&accumulators)[N], int image, int row, int column,
                         int out_channel) {
    const int at = ((image * OUT_HEIGHT + row) * OUT_WIDTH + column) * ALL_CHANNELS + out_channel;
    Vector<RESIDUAL_TYPE, N> residual = {};

    if (HAS_RESIDUAL)
        residual = load_vector<N>(RESIDUAL_DATA + at);
    const Vector<Y_TYPE, N> result = finish_values(accumulators, residual, codings);
#pragma unroll
    for (int i = 0; PLANAR && i < N; i++)
        Y_DATA[((image * ALL_CHANNELS + out_channel + i) * OUT_HEIGHT + row) * OUT_WIDTH + column] =
            result.at[i];
    if (!PLANAR)
        store_vector(Y_DATA + at, result);
}
