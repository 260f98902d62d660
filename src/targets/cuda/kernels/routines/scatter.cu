// NB_SCATTER, in place. The updates are sorted by their targets. Then, in pass -1, one of those
// for each row takes them all in their order: there are no atomics, and every run is the same.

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
    const Index *targets = (const Index *)arguments.slots[1], count = n.merge.length;
    Index *order = (Index *)arguments.workspace;
    if (n.merge.pass >= 0) {
        merge_runs(n.merge, targets, (int *)(order + count), order);
        return;
    }

    const Index thread = thread_index();
    if (thread >= count * n.width)
        return;
    Index i = thread / n.width;
    const Index row = targets[order[i]], column = thread % n.width;
    if (row < 0 || row >= n.rows)
        return;
    T *element = (T *)arguments.slots[0] + row * n.width + column;
    const T *updates = (const T *)arguments.slots[2];
#if HAS_OPERATION
    if (i > 0 && targets[order[i - 1]] == row)
        return;
    T value = *element;
    for (; i < count && targets[order[i]] == row; i++)
        value = OPERATION(value, updates[order[i] * n.width + column]);
    *element = value;
#else
    if (i + 1 == count || targets[order[i + 1]] != row)
        *element = updates[order[i] * n.width + column];
#endif
}
