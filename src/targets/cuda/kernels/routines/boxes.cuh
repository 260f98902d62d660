// Boxes, as their lower and upper corners.

typedef Vector<float, 4> Box;

INLINE float shared_length(const Box &a, const Box &b, int axis) {
    return (a.at[axis + 2] < b.at[axis + 2] ? a.at[axis + 2] : b.at[axis + 2]) -
           (a.at[axis] > b.at[axis] ? a.at[axis] : b.at[axis]);
}

// No product is fused into a sum: a ratio at the threshold would move.
INLINE float area(const Box &box) {
    return __fmul_rn(box.at[2] - box.at[0], box.at[3] - box.at[1]);
}

INLINE bool overlaps(const Box &a, const Box &b, float threshold) {
    const float height = shared_length(a, b, 0), width = shared_length(a, b, 1);
    const float both = __fmul_rn(height, width);
    return height > 0 && width > 0 && both / (area(a) + area(b) - both) > threshold;
}
