// Adds the residual to some neighbouring maps of one output pixel, activates them and stores them.
template <int ALL_MAPS, int N>
INLINE void finish_pixel(const Arguments &arguments, const Codings &codings, float (&sums)[N],
                         int image, int row, int column, int map) {
    const int at = ((image * OUT_ROWS + row) * OUT_COLUMNS + column) * ALL_MAPS + map;
    Vector<RESIDUAL_TYPE, N> residual = {};

    if (HAS_RESIDUAL)
        residual = load_vector<N>(RESIDUAL_DATA + at);
    const Vector<Y_TYPE, N> result = finish_values(sums, residual, codings);
#pragma unroll
    for (int i = 0; PLANAR && i < N; i++)
        Y_DATA[((image * ALL_MAPS + map + i) * OUT_ROWS + row) * OUT_COLUMNS + column] =
            result.at[i];
    if (!PLANAR)
        store_vector(Y_DATA + at, result);
}
