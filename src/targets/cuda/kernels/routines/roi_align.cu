// NB_ROI_ALIGN. A thread takes one bin of one channel. It visits only the samples near the image,
// so no box costs more than one that covers it.

MACRO_PARAMETER(OPERATION); // that combines samples: op_add or op_max

struct Sizes {
    Index images, height, width, boxes, channels, rows, columns, takes_maximum;
};

// A bin along one axis of the image. Its samples from `first` on may be near that.
struct Bin {
    T corner, length, count, first;
    Index visited, extent;
};

// The two pixels around a sample.
struct Taps {
    Index index[2];
    T weight[2];
};

INLINE Bin bin_at(T start, T length, Index bins, Index position, Index extent) {
    Bin b = {0, length / (T)bins, 0, 0, 0, extent};
    b.corner = start + (T)position * b.length;
    b.count = op_ceil(b.length);
    const T step = b.length / b.count;
    b.first = op_max(op_floor((-1 - b.corner) / step) - 1, (T)0);
    const T left = op_min(op_ceil(((T)extent - b.corner) / step) + 1, b.count) - b.first;
    // Samples are over half a pixel apart, whatever rounding has made of that. A NaN visits none.
    if (b.count > 0 && left > 0 && extent > 0)
        b.visited = (Index)op_min(left, 2 * (T)extent + 8);
    return b;
}

// A sample more than a pixel outside the image is 0; a nearer one is the edge's value.
INLINE bool find_taps(const Bin &b, Index sample, Taps &found) {
    const T at = b.corner + (b.first + (T)sample + (T)0.5) * b.length / b.count;
    if (!(at >= -1 && at <= (T)b.extent))
        return false;
    const Index low = lesser(at > 0 ? (Index)at : 0, b.extent - 1);
    const T fraction = at > 0 && low < b.extent - 1 ? at - (T)low : 0;
    found = {{low, lesser(low + 1, b.extent - 1)}, {1 - fraction, fraction}};
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS) roi_align(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    const Index i = thread_index(), bins = n.rows * n.columns;
    if (i >= n.boxes * n.channels * bins)
        return;
    const Index region = i / bins / n.channels, channel = i / bins % n.channels;
    const T *box = (const T *)arguments.slots[2] + 4 * region;
    const Index item = ((const Index *)arguments.slots[3])[region];
    const Bin rows = bin_at(box[1], box[3], n.rows, i % bins / n.columns, n.height);
    const Bin columns = bin_at(box[0], box[2], n.columns, i % n.columns, n.width);

    T total = 0;
    Index taken = 0;
    for (Index y = 0; item >= 0 && item < n.images && y < rows.visited; y++) {
        const T *plane =
            (const T *)arguments.slots[1] + (item * n.channels + channel) * n.height * n.width;
        Taps down, across;
        if (!find_taps(rows, y, down))
            continue;
        for (Index x = 0; x < columns.visited; x++) {
            if (!find_taps(columns, x, across))
                continue;
#pragma unroll
            for (int corner = 0; corner < 4; corner++) {
                const T part = down.weight[corner / 2] * across.weight[corner % 2] *
                               plane[down.index[corner / 2] * n.width + across.index[corner % 2]];
                total = taken || corner ? OPERATION(total, part) : part;
            }
            taken++;
        }
    }
    const T count = rows.count * columns.count;
    if (rows.length != rows.length || columns.length != columns.length)
        total = rows.length + columns.length;
    else if (taken && !n.takes_maximum)
        total /= count;
    else if ((T)taken < count)
        total = op_max(total, (T)0);
    ((T *)arguments.slots[0])[i] = total;
}
