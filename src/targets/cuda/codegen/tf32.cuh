// Tensor cores cut a float to TF32. Half a unit added first makes that a rounding, without which
// the bias would grow with every layer.
INLINE float for_tf32(float value) {
    return __uint_as_float(__float_as_uint(value) & 0xFF800000) * 0x1p-11f + value;
}
