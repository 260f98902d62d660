// NB_SCATTER, in place. The updates are sorted by their targets. Then, in phase -1, one of those
// for each row takes them all in their order: no atomic touches the data, and every run is the
// same. A few updates that only replace, as a decoder's do, need no sorting: that is phase -2.

PARAMETER(int, WIDTH);          // the columns that a thread takes
MACRO_PARAMETER(HAS_OPERATION); // whether updates are combined, rather than the last one taken
#if HAS_OPERATION
MACRO_PARAMETER(OPERATION);
#endif

struct Sizes {
    Ordering ordering;
    Index rows, width;
};

// A key is a row, or the number of rows if there is no such row.
INLINE void apply_updates(const Sizes &n, const Entry *order, const X *updates, T *data) {
    const Index thread = thread_index(), count = n.ordering.length, vectors = n.width / WIDTH;
    if (thread >= count * vectors)
        return;
    Index i = thread / vectors;
    const Index column = thread % vectors * WIDTH;
    Entry own = order[i];
    const Key row = own.key;
    if (row >= n.rows)
        return;
    data += row * n.width + column;
#if HAS_OPERATION
    if (i > 0 && order[i - 1].key == row)
        return;
    Vector<T, WIDTH> values = load_vector<WIDTH>(data);
    for (bool goes_on = true; goes_on;) {
        const Vector<X, WIDTH> update =
            load_vector<WIDTH>(updates + own.position * n.width + column);
        own = ++i < count ? order[i] : own;
        goes_on = i < count && own.key == row;
#pragma unroll
        for (int k = 0; k < WIDTH; k++)
            values.at[k] = OPERATION(values.at[k], (T)widen(update.at[k]));
    }
    store_vector(data, values);
#else
    if (i + 1 == count || order[i + 1].key != row)
        store_vector(data, load_vector<WIDTH>(updates + own.position * n.width + column));
#endif
}

#if !HAS_OPERATION
INLINE void replace_rows(const Sizes &n, const Index *targets, const X *updates, T *data) {
    const Index thread = thread_index(), count = n.ordering.length, vectors = n.width / WIDTH;
    if (thread >= count * vectors)
        return;
    const Index i = thread / vectors, column = thread % vectors * WIDTH, row = targets[i];
    const auto values = load_vector<WIDTH>(updates + i * n.width + column);
    bool is_last = (Bits)row < (Bits)n.rows;
    for (Index later = i + 1; later < count; later++)
        is_last &= targets[later] != row;
    if (is_last)
        store_vector(data + row * n.width + column, values);
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS, 2) scatter(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    const Index *targets = (const Index *)arguments.slots[1];
    Entry *order = (Entry *)arguments.workspace;
#if !HAS_OPERATION
    if (n.ordering.phase == -2)
        return replace_rows(n, targets, (const X *)arguments.slots[2], (T *)arguments.slots[0]);
#endif
    if (n.ordering.phase < 0)
        return apply_updates(n, order, (const X *)arguments.slots[2], (T *)arguments.slots[0]);
    put_in_order(
        n.ordering,
        [&](Index i) { return (Key)((Bits)targets[i] < (Bits)n.rows ? targets[i] : n.rows); },
        order + n.ordering.length, [&](Index, int place, const Entry &e) { order[place] = e; });
}
