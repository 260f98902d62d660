// A second pair of factors for gemm.cu, whose slices follow the first pair's, so that two products
// are one sum. It is a matmul, or a 1x1 convolution with any stride.

#if FURTHER_K
MACRO_PARAMETER(FURTHER_X_DATA);
MACRO_PARAMETER(FURTHER_W_DATA); // a constant
MACRO_PARAMETER(FURTHER_W_ROW);
// M as [images, FURTHER_HEIGHT, FURTHER_WIDTH], and the strides of X along those.
MACRO_PARAMETER(FURTHER_HEIGHT);
MACRO_PARAMETER(FURTHER_WIDTH);
MACRO_PARAMETER(FURTHER_IMAGE);
MACRO_PARAMETER(FURTHER_LINE);
MACRO_PARAMETER(FURTHER_PIXEL);

static_assert(FURTHER_K % PIECE == 0 && !PADS);

INLINE void load_further_x(const Arguments &arguments, char *target,
                           const Source (&sources)[X_COPIES], int slice) {
#pragma unroll
    for (int piece = 0; piece < CHUNK; piece += PIECE) {
        const int k = slice * SLICE + threadIdx.x % 8 * CHUNK + piece;
#pragma unroll
        for (int i = 0; i < X_COPIES; i++)
            if (has_copy<TILE_M>(i))
                copy_piece(place_of_copy(target, i) + piece * SIZE, FURTHER_X_DATA,
                           sources[i].further + k,
                           sources[i].valid && (SLICES_ARE_FULL || k < FURTHER_K));
    }
}
#endif

INLINE Source locate_rows(const Arguments &arguments, int m) {
    Source source = locate_row(arguments, m);
#if FURTHER_K
    const unsigned pixel = source.valid ? m : 0, line = pixel / FURTHER_WIDTH,
                   image = line / FURTHER_HEIGHT;
    source.further = image * FURTHER_IMAGE + (line - image * FURTHER_HEIGHT) * FURTHER_LINE +
                     (pixel - line * FURTHER_WIDTH) * FURTHER_PIXEL;
#endif
    return source;
}

INLINE void load_x(const Arguments &arguments, char *target, const Source (&sources)[X_COPIES],
                   unsigned padding, int slice) {
#if FURTHER_K
    if (slice >= FIRST_SLICES)
        return load_further_x(arguments, target, sources, slice - FIRST_SLICES);
#endif
    load_first_x(arguments, target, sources, padding, slice);
}

INLINE void load_w(const Arguments &arguments, char *target, int first_n, int slice) {
#if FURTHER_K
    if (slice >= FIRST_SLICES)
        return load_columns<FURTHER_K>(target, FURTHER_W_DATA, FURTHER_W_ROW, first_n,
                                       slice - FIRST_SLICES);
#endif
    load_first_w(arguments, target, first_n, slice);
}
