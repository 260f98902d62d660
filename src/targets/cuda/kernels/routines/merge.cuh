// One pass of a stable merge sort of positions, which merges each `ways` runs of `width` into one.
// A thread finds its element's place by a binary search in each other run. Only the first `kept` of
// a run are stored, so a top-k gets cheaper with each pass.

PARAMETER(bool, DESCENDS); // whether the greatest key comes first

struct Merge {
    Index pass, width, ways, rows, length, kept;
};

// A NaN is greater than any number.
template <typename Key>
INLINE bool is_ahead(Key a, Key b) {
    const Key low = DESCENDS ? b : a, high = DESCENDS ? a : b;
    return low < high || (high != high && low == low);
}

// `scratch` has room for two lists of all positions. The last pass writes `result`.
template <typename Key>
INLINE void merge_runs(const Merge &n, const Key *keys, int *scratch, Index *result) {
    const Index thread = thread_index(), all = n.rows * n.length;
    if (thread >= all)
        return;
    const Index row = thread / n.length, at = thread % n.length, span = n.width * n.ways;
    const Index own_run = at - at % n.width, first = at - at % span;
    Index place = at - own_run;
    if (place >= n.kept)
        return;
    keys += row * n.length;
    const int *from = scratch + (n.pass + 1) % 2 * all + row * n.length;
    const Index position = n.pass ? from[at] : at, end = lesser(first + span, n.length);
    const Key key = keys[position];
    for (Index run = first; run < end && place < n.kept; run += n.width) {
        Index low = 0, high = run == own_run ? 0 : lesser(lesser(n.width, n.kept), end - run);
        while (low < high) {
            const Index middle = (low + high) / 2;
            const Key other = keys[n.pass ? from[run + middle] : run];
            if (run < own_run ? !is_ahead(key, other) : is_ahead(other, key))
                low = middle + 1;
            else
                high = middle;
        }
        place += low;
    }
    if (place >= n.kept)
        return;
    if (span >= n.length)
        result[row * n.kept + place] = position;
    else
        scratch[n.pass % 2 * all + row * n.length + first + place] = (int)position;
}
