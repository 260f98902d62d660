// The window of a convolution with two or three spatial axes, from nb_source_define_window.

MACRO_PARAMETER(IMAGES);
MACRO_PARAMETER(IN_HEIGHT);
MACRO_PARAMETER(IN_WIDTH);
MACRO_PARAMETER(OUT_HEIGHT);
MACRO_PARAMETER(OUT_WIDTH);
MACRO_PARAMETER(PADDING_H); // above the image
MACRO_PARAMETER(PADDING_W); // left of it
PARAMETER(int, FILTER_HEIGHT);
PARAMETER(int, FILTER_WIDTH);
PARAMETER(int, STRIDE_H);
PARAMETER(int, STRIDE_W);
PARAMETER(int, DILATION_H);
PARAMETER(int, DILATION_W);

PARAMETER(bool, HAS_DEPTH); // a third axis, before the height. If not, these are of one plane.
MACRO_PARAMETER(IN_DEPTH);
MACRO_PARAMETER(OUT_DEPTH);
MACRO_PARAMETER(PADDING_D);
PARAMETER(int, FILTER_DEPTH);
PARAMETER(int, STRIDE_D);
PARAMETER(int, DILATION_D);

static_assert(FILTER_HEIGHT > 0 && FILTER_WIDTH > 0);
static_assert(STRIDE_H > 0 && STRIDE_W > 0 && DILATION_H > 0 && DILATION_W > 0);

// The m of an epilogue.
INLINE int output_pixel(const Arguments &arguments, int image, int row, int column) {
    return (image * OUT_HEIGHT + row) * OUT_WIDTH + column;
}
