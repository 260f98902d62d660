// Selecting and sorting in one block. An entry is a key and its position, so no two are equal, and
// the order in which atomics gather them has no effect.

// The host gives Key, an unsigned type, by a typedef.
PARAMETER(int, CAPACITY); // the entries that a block sorts in shared memory

static_assert(is_power_of_two(CAPACITY));

struct alignas(2 * sizeof(Key)) Entry {
    Key key, position;
};

constexpr Key LAST_POSITION = 0x7FFFFFFF;

// It comes after all others, and is never selected.
INLINE Entry no_entry() {
    return {~Key(0), LAST_POSITION + 1};
}

INLINE bool operator<(const Entry &a, const Entry &b) {
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// ---- Keys are in the order of their values. A NaN is the greatest, and both zeros are equal. ----

template <typename Value>
INLINE Key key_of(Value value, bool descends) {
    constexpr Key SIGN = Key(1) << (8 * sizeof value - 1), ALL = SIGN | (SIGN - 1);
    Key bits = 0;
    memcpy(&bits, &value, sizeof value);
    const auto wide = widen(value);
    if constexpr (is_real<decltype(widen(value))>)
        bits = wide != wide ? ALL : bits > SIGN ? ALL - bits : bits | SIGN;
    else
        bits ^= SIGN;
    return descends ? ALL - bits : bits;
}

// ---- Selecting ----

constexpr int BIN_BITS = 11, BINS = 1 << BIN_BITS, POSITION_BITS = 31;

struct Selection {
    int bins[BINS], warps[WARPS];
    int bin, before, through, count;
};

// Several loads are in flight before the first of them is used.
template <typename Source, typename Visitor>
INLINE void for_each_entry(Source source, int length, Visitor visit) {
    constexpr unsigned AT_ONCE = 32 / sizeof(Key);
    for (unsigned first = threadIdx.x; first < length; first += AT_ONCE * THREADS) {
        Entry own[AT_ONCE];
#pragma unroll
        for (unsigned i = 0; i < AT_ONCE; i++)
            own[i] = first + i * THREADS < length ? source(first + i * THREADS) : no_entry();
#pragma unroll
        for (unsigned i = 0; i < AT_ONCE; i++)
            visit(own[i]);
    }
}

// Sets `bin` to that of the entry with this rank, from 1, and `before` and `through` to the entries
// up to that bin. False if there are not so many.
INLINE bool find_bin(Selection &s, int rank) {
    constexpr int SHARE = BINS / THREADS;
    const int *own = s.bins + threadIdx.x * SHARE;
    int sum = 0, all;
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        sum += own[i];
    int before = sum_before(sum, s.warps, all);
#pragma unroll
    for (int i = 0; i < SHARE; before += own[i++])
        if (before < rank && rank <= before + own[i]) {
            s.bin = threadIdx.x * SHARE + i;
            s.before = before;
            s.through = before + own[i];
        }
    __syncthreads();
    return all >= rank;
}

// Puts the first entries from `start` on into `chosen`, in no order: from `least` to `most` of
// them, or all if there are fewer. Gives how many. Each pass fixes further leading bits of the last
// one.
template <typename Source>
INLINE int select_first(Selection &s, Source source, int length, Entry start, int key_bits,
                        int least, int most, Entry *chosen) {
    Entry low = {0, 0}, high = {~Key(0), LAST_POSITION};
    for (int before = 0, through = length, open_bits = key_bits + POSITION_BITS; through > most;) {
        const bool in_key = open_bits > POSITION_BITS;
        const int shift = max(open_bits - (in_key ? POSITION_BITS : 0) - BIN_BITS, 0);
        for (int i = threadIdx.x; i < BINS; i += THREADS)
            s.bins[i] = 0;
        __syncthreads();
        const Entry from = low < start ? start : low;
        for_each_entry(source, length, [&](const Entry &e) {
            if (!(e < from) && !(high < e))
                atomicAdd(&s.bins[((in_key ? e.key : e.position) >> shift) % BINS], 1);
        });
        __syncthreads();
        if (!find_bin(s, least - before))
            break;
        const Key fixed = (Key)s.bin << shift, open = (Key(1) << shift) - 1;
        low = {low.key | (in_key ? fixed : 0), low.position | (in_key ? 0 : fixed)};
        high = {low.key | (in_key ? open : 0), in_key ? LAST_POSITION : low.position | open};
        through = before + s.through;
        before += s.before;
        open_bits = shift + (in_key ? POSITION_BITS : 0);
        __syncthreads();
    }
    if (threadIdx.x == 0)
        s.count = 0;
    __syncthreads();
    for_each_entry(source, length, [&](const Entry &e) {
        if (!(e < start) && !(high < e))
            chosen[atomicAdd(&s.count, 1)] = e;
    });
    __syncthreads();
    const int count = s.count;
    __syncthreads();
    return count;
}

// ---- Sorting ----

// A bitonic network whose comparisons all run one way, so it needs no padding. The pairs of a warp
// stay within its own 64 entries for as long as they are at most 32 apart.
INLINE void sort_in_block(Entry *entries, int count) {
    for (int span = 2; span < 2 * count; span *= 2)
        for (int distance = span / 2; distance > 0; distance /= 2) {
            for (int pair = threadIdx.x;; pair += THREADS) {
                const int i = 2 * pair - (pair & (distance - 1));
                const int k = i ^ (2 * distance == span ? span - 1 : distance);
                if (i >= count)
                    break;
                if (k < count && entries[k] < entries[i]) {
                    const Entry later = entries[i];
                    entries[i] = entries[k];
                    entries[k] = later;
                }
            }
            if (distance > 32 || (distance == 1 && span > 32))
                __syncthreads();
            else if (threadIdx.x / 32 * 64 < count)
                __syncwarp();
        }
    __syncthreads();
}
