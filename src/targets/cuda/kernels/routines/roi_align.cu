// NB_ROI_ALIGN, of channels-last images. A thread takes one bin of a vector of channels. Where a
// box decides the number of samples, only those near the image are visited, so no box costs more
// than one that covers it.

PARAMETER(int, WIDTH);      // the channels of a vector
MACRO_PARAMETER(OPERATION); // that combines samples: op_add or op_max

struct Sizes {
    Index images, height, width, boxes, channels, rows, columns, takes_maximum, samples;
    Index is_planar; // whether the result is row-major, rather than channels-last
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

INLINE Bin bin_at(T start, T length, Index bins, Index position, Index extent, Index samples) {
    Bin b = {0, length / (T)bins, 0, 0, 0, extent};
    b.corner = start + (T)position * b.length;
    if (samples) {
        b.count = (T)samples;
        b.visited = extent > 0 ? samples : 0;
        return b;
    }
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
    const Index i = thread_index(), bins = n.rows * n.columns, vectors = n.channels / WIDTH;
    if (i >= n.boxes * bins * vectors)
        return;
    const Index region = i / vectors / bins, channel = i % vectors * WIDTH;
    const int bin = (int)(i / vectors % bins), across_bins = (int)n.columns;
    const T *box = (const T *)arguments.slots[2] + 4 * region;
    const Index item = ((const Index *)arguments.slots[3])[region];
    const Bin rows = bin_at(box[1], box[3], n.rows, bin / across_bins, n.height, n.samples);
    const Bin columns = bin_at(box[0], box[2], n.columns, bin % across_bins, n.width, n.samples);

    T totals[WIDTH] = {};
    Index taken = 0;
    for (Index y = 0; item >= 0 && item < n.images && y < rows.visited; y++) {
        const X *image =
            (const X *)arguments.slots[1] + item * n.height * n.width * n.channels + channel;
        Taps down, across;
        if (!find_taps(rows, y, down))
            continue;
        for (Index x = 0; x < columns.visited; x++) {
            if (!find_taps(columns, x, across))
                continue;
#pragma unroll
            for (int corner = 0; corner < 4; corner++) {
                const T weight = down.weight[corner / 2] * across.weight[corner % 2];
                const Vector<X, WIDTH> pixel = load_vector<WIDTH>(
                    image +
                    (down.index[corner / 2] * n.width + across.index[corner % 2]) * n.channels);
#pragma unroll
                for (int c = 0; c < WIDTH; c++) {
                    const T part = weight * widen(pixel.at[c]);
                    totals[c] = taken || corner ? OPERATION(totals[c], part) : part;
                }
            }
            taken++;
        }
    }

    const T count = rows.count * columns.count;
    Vector<Y, WIDTH> results;
#pragma unroll
    for (int c = 0; c < WIDTH; c++) {
        if (rows.length != rows.length || columns.length != columns.length)
            totals[c] = rows.length + columns.length;
        else if (taken && !n.takes_maximum)
            totals[c] /= count;
        else if ((T)taken < count)
            totals[c] = op_max(totals[c], (T)0);
        narrow(results.at[c], totals[c]);
    }
    Y *y = (Y *)arguments.slots[0];
    if (!n.is_planar)
        return store_vector(y + i * WIDTH, results);
#pragma unroll
    for (int c = 0; c < WIDTH; c++)
        y[(region * n.channels + channel + c) * bins + bin] = results.at[c];
}
