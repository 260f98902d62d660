// NB_SCATTER. The updates are sorted by their targets. Then, in pass -1, each element of the result
// looks up its own and takes them in their order: there are no atomics, and every run is the same.

MACRO_PARAMETER(HAS_OPERATION); // whether updates are combined, rather than the last one taken
#if HAS_OPERATION
MACRO_PARAMETER(OPERATION);
#endif

struct Sizes {
    Merge merge;
    Index rows, width;
};

extern "C" __global__ void __launch_bounds__(THREADS) scatter(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    const Index *targets = (const Index *)arguments.slots[2], count = n.merge.length;
    Index *order = (Index *)arguments.slots[4];
    if (n.merge.pass >= 0) {
        merge_runs(n.merge, targets, (int *)(order + count), order);
        return;
    }

    const Index thread = thread_index();
    if (thread >= n.rows * n.width)
        return;
    const Index row = thread / n.width, column = thread % n.width;
    const T *data = (const T *)arguments.slots[1], *updates = (const T *)arguments.slots[3];
#if HAS_OPERATION
    const Index wanted = row;
#else
    const Index wanted = row + 1;
#endif
    Index low = 0; // becomes the first update whose target is not below `wanted`
    for (Index high = count; low < high;) {
        const Index middle = (low + high) / 2;
        if (targets[order[middle]] < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    T value = data[thread];
#if HAS_OPERATION
    for (; low < count && targets[order[low]] == row; low++)
        value = OPERATION(value, updates[order[low] * n.width + column]);
#else
    if (low > 0 && targets[order[low - 1]] == row)
        value = updates[order[low - 1] * n.width + column];
#endif
    ((T *)arguments.slots[0])[thread] = value;
}
