// The launches that find the first `kept` entries of each row, in order. ordering.c chooses:
//
// RANKS          A short row. A thread counts the entries ahead of its own.
// PARTS, SELECT  A block selects from a row, and sorts what it has. If rows are few and long, it
//                selects from what a block for each part of the row has selected.
// COUNT, MOVE    One digit of a stable radix sort, if more are kept than a block can sort. A block
//                counts the digits of its part, and then moves that to where all the counts say.

PARAMETER(int, TILE); // the entries that a block moves at once

enum Phase { RANKS, PARTS, SELECT, COUNT, MOVE };

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, ITEMS = TILE / THREADS;

static_assert(THREADS % DIGITS == 0 && TILE % THREADS == 0);

struct Ordering {
    Index phase, rows, length, kept, key_bits;
    Index parts; // of each row; 0 if SELECT has no PARTS before it
    Index slots; // the entries that PARTS leaves of each
    Index pass;
};

struct Selecting {
    Entry entries[CAPACITY];
    Selection selection;
};

struct Moving {
    int places[WARPS][DIGITS], starts[DIGITS], warps[WARPS];
};

// In what follows, key_at(index) gives a key of any row, and emit(row, place, entry) takes a
// result.

template <typename Keys, typename Emit>
INLINE void rank_entry(const Ordering &n, Keys key_at, Emit emit) {
    const Index thread = thread_index();
    if (thread >= n.rows * n.length)
        return;
    const Index row = thread / n.length;
    const Entry own = {key_at(thread), (Key)(thread - row * n.length)};
    int place = 0;
#pragma unroll 4
    for (int i = 0; i < (int)n.length; i++)
        place += Entry{key_at(row * n.length + i), (Key)i} < own;
    if (place < n.kept)
        emit(row, place, own);
}

template <typename Keys, typename Emit>
INLINE void select_entries(const Ordering &n, Keys key_at, Entry *partial, Emit emit) {
    Selecting &s = shared_as<Selecting>();
    const bool is_last = n.phase == SELECT, reads_parts = is_last && n.parts;
    const Index row = is_last ? blockIdx.x : blockIdx.x / n.parts;
    const Index part_length = is_last ? n.length : (n.length + n.parts - 1) / n.parts;
    const Index first = is_last ? 0 : blockIdx.x % n.parts * part_length;
    const int length =
        (int)(reads_parts ? n.parts * n.slots : greater(lesser(part_length, n.length - first), 0));
    const int most = is_last ? 1 << (32 - __clz((int)n.slots - 1)) : (int)n.slots;
    const auto source = [&](unsigned i) {
        return reads_parts ? partial[row * length + i]
                           : Entry{key_at(row * n.length + first + i), (Key)first + i};
    };
    const int count = select_first(s.selection, source, length, {0, 0}, (int)n.key_bits,
                                   (int)n.kept, most, s.entries);
    if (!is_last) {
        for (int i = threadIdx.x; i < most; i += THREADS)
            partial[blockIdx.x * n.slots + i] = i < count ? s.entries[i] : no_entry();
        return;
    }
    sort_in_block(s.entries, count);
    for (int i = threadIdx.x; i < count && i < n.kept; i += THREADS)
        emit(row, i, s.entries[i]);
}

// Sets where a part's first entry of each digit goes, from the counts of its row.
INLINE void find_starts(Moving &s, const int *counts, int parts, int part) {
    const int digit = threadIdx.x % DIGITS, group = threadIdx.x / DIGITS;
    int total = 0, before = 0, all;
#pragma unroll 16
    for (int i = group; i < parts; i += THREADS / DIGITS) {
        const int count = counts[i * DIGITS + digit];
        total += count;
        before += i < part ? count : 0;
    }
    s.places[2 * group][digit] = total;
    s.places[2 * group + 1][digit] = before;
    __syncthreads();
    total = before = 0;
    for (int i = 0; group == 0 && i < THREADS / DIGITS; i++) {
        total += s.places[2 * i][digit];
        before += s.places[2 * i + 1][digit];
    }
    before += sum_before(total, s.warps, all);
    if (group == 0)
        s.starts[digit] = before;
}

// How many entries of this digit the warp has had before this lane's. A negative digit is none.
INLINE int rank_in_warp(int (&counts)[DIGITS], int digit) {
    unsigned peers = __ballot_sync(~0u, digit >= 0);
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        const unsigned set = __ballot_sync(~0u, digit >> bit & 1);
        peers &= digit >> bit & 1 ? set : ~set;
    }
    const int rank = digit >= 0 ? counts[digit] + __popc(peers & lanes_before()) : 0;
    __syncwarp();
    if (digit >= 0 && peers >> threadIdx.x % 32 == 1)
        counts[digit] = rank + 1;
    __syncwarp();
    return rank;
}

// The workspace has two lists of all entries, and then the counts of each part.
template <typename Keys, typename Emit>
INLINE void sort_by_digit(const Ordering &n, Keys key_at, Entry *workspace, Emit emit) {
    Moving &s = shared_as<Moving>();
    const Index row = blockIdx.x / n.parts, part = blockIdx.x % n.parts, all = n.rows * n.length;
    const Index part_length = (n.length + n.parts - 1) / n.parts,
                first = lesser(part * part_length, n.length);
    const int length = (int)lesser(part_length, n.length - first), shift = (int)n.pass * DIGIT_BITS;
    const Entry *from = workspace + (n.pass + 1) % 2 * all + row * n.length + first;
    int *counts = (int *)(workspace + 2 * all) + row * n.parts * DIGITS;
    const auto source = [&](unsigned i) {
        return n.pass ? from[i] : Entry{key_at(row * n.length + first + i), (Key)first + i};
    };
    const auto digit_of = [&](const Entry &e) {
        return e.position > LAST_POSITION ? -1 : (int)((e.key >> shift) % DIGITS);
    };
    if (n.phase == COUNT) {
        if (threadIdx.x < DIGITS)
            s.starts[threadIdx.x] = 0;
        __syncthreads();
        for_each_entry(source, length, [&](const Entry &e) {
            if (digit_of(e) >= 0)
                atomicAdd(&s.starts[digit_of(e)], 1);
        });
        __syncthreads();
        if (threadIdx.x < DIGITS)
            counts[part * DIGITS + threadIdx.x] = s.starts[threadIdx.x];
        return;
    }

    find_starts(s, counts, (int)n.parts, (int)part);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (unsigned done = 0; done < length; done += TILE) {
        Entry own[ITEMS];
        int ranks[ITEMS];
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            const unsigned at = done + (warp * ITEMS + i) * 32 + lane;
            own[i] = at < length ? source(at) : no_entry();
        }
        for (int digit = lane; digit < DIGITS; digit += 32)
            s.places[warp][digit] = 0;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            ranks[i] = rank_in_warp(s.places[warp], digit_of(own[i]));
        __syncthreads();
        if (threadIdx.x < DIGITS) {
            int place = s.starts[threadIdx.x];
#pragma unroll
            for (int i = 0; i < WARPS; i++) {
                const int count = s.places[i][threadIdx.x];
                s.places[i][threadIdx.x] = place;
                place += count;
            }
            s.starts[threadIdx.x] = place;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (digit_of(own[i]) < 0)
                continue;
            const int place = s.places[warp][digit_of(own[i])] + ranks[i];
            if (shift + DIGIT_BITS < n.key_bits)
                workspace[n.pass % 2 * all + row * n.length + place] = own[i];
            else if (place < n.kept)
                emit(row, place, own[i]);
        }
        __syncwarp();
    }
}

template <typename Keys, typename Emit>
INLINE void put_in_order(const Ordering &n, Keys key_at, Entry *workspace, Emit emit) {
    if (n.phase == RANKS)
        rank_entry(n, key_at, emit);
    else if (n.phase == PARTS || n.phase == SELECT)
        select_entries(n, key_at, workspace, emit);
    else
        sort_by_digit(n, key_at, workspace, emit);
}
