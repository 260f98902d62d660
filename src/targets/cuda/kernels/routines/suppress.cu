// NB_SUPPRESS, in three launches:
//
// THRESHOLD  A block gathers the scores that count in one part of a list.
// SUPPRESS   A block takes a list. It selects and sorts its best candidates, and tests each against
//            the boxes that are kept, in as many rounds as it takes to keep enough.
// PACK       A block moves what a list has kept to its place. A list that has a row to itself needs
//            no launch for that. If rows have no lists, a block gives each its count.

PARAMETER(int, MOST_PARTS);
MACRO_PARAMETER(HAS_OPERATION); // whether there is a threshold
#if HAS_OPERATION
MACRO_PARAMETER(OPERATION); // of that and a score
#endif

static_assert(MOST_PARTS <= THREADS && is_power_of_two(MOST_PARTS));

enum Phase { THRESHOLD, SUPPRESS, PACK };

struct Sizes {
    Index phase, lists, image_lists, row_lists, row_length;
    Index length, classes, box_classes, keeps_classes_apart, candidates, parts;
};

struct Shared {
    Box boxes[THREADS];
    Entry entries[CAPACITY];
    Selection selection;
    Index sums[WARPS];
    int labels[THREADS], starts[MOST_PARTS];
    unsigned kept_lanes[WARPS];
};

// A block's list, and its share of the workspace.
struct List {
    Index index, part_length;
    int share;
    const float *boxes;
    Entry *candidates;
    int *part_counts, *kept, *kept_counts; // the last are of all lists
};

INLINE List list_of(const Sizes &n, const Arguments &arguments) {
    const Index index = n.phase == THRESHOLD ? blockIdx.x / n.parts : blockIdx.x;
    const Index share = lesser((n.row_length - 1) / n.row_lists, n.length);
    const Index boxes = n.classes ? n.length / n.classes * n.box_classes : 0;
    Entry *candidates = (Entry *)arguments.workspace;
    int *counts = (int *)(candidates + n.lists * n.length);
    return {index,
            (n.length + n.parts - 1) / n.parts,
            (int)share,
            (const float *)arguments.slots[1] + index / n.image_lists * boxes * 4,
            candidates + index * n.length,
            counts + n.lists + index * n.parts,
            counts + n.lists * (1 + n.parts) + index * share,
            counts};
}

INLINE void gather_candidates(const Sizes &n, const List &list, const Arguments &arguments) {
    int &count = shared_as<Shared>().selection.count;
    const Index part = blockIdx.x % n.parts, first = lesser(part * list.part_length, n.length);
    const X *scores = (const X *)arguments.slots[2] + list.index * n.length + first;
#if HAS_OPERATION
    const float least = *(const float *)arguments.slots[5];
#endif
    const auto source = [&](unsigned i) {
        const float score = widen(scores[i]);
#if HAS_OPERATION
        if (!OPERATION(least, score))
            return no_entry();
#endif
        return Entry{key_of(score, true), (Key)first + i};
    };
    if (threadIdx.x == 0)
        count = 0;
    __syncthreads();
    for_each_entry(source, (int)lesser(list.part_length, n.length - first), [&](const Entry &e) {
        if (e.position <= LAST_POSITION)
            list.candidates[first + atomicAdd(&count, 1)] = e;
    });
    __syncthreads();
    if (threadIdx.x == 0)
        list.part_counts[part] = count;
}

struct Candidate {
    Box box;
    int label;
};

INLINE Candidate candidate_at(const Sizes &n, const List &list, unsigned position) {
    const unsigned classes = (unsigned)n.classes;
    const Index box = n.box_classes == 1 ? position / classes : position;
    return {load_vector<4>(list.boxes + 4 * box),
            n.keeps_classes_apart ? (int)(position % classes) : 0};
}

// The lanes that keep their boxes. A lane's `rivals` are the earlier ones that overlap it.
INLINE unsigned settle_warp(bool stands, unsigned rivals) {
    unsigned kept = 0;
    for (unsigned open = __ballot_sync(~0u, stands); open;) {
        const unsigned unrivalled = open & __ballot_sync(~0u, !(rivals & open));
        kept |= unrivalled;
        open &= ~unrivalled & __ballot_sync(~0u, !(rivals & unrivalled));
    }
    return kept;
}

// Gives each of the next `count` candidates to a thread, and returns how many are kept after those.
// The warps settle theirs in turn.
INLINE int try_candidates(const Sizes &n, const List &list, const Entry *entries, int count,
                          float threshold, int kept_count, int room) {
    Shared &s = shared_as<Shared>();
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    bool stands = threadIdx.x < count;
    const unsigned position = entries[stands ? threadIdx.x : 0].position;
    const Candidate own = candidate_at(n, list, position);
    const auto show = [&](const Candidate &c) {
        s.boxes[threadIdx.x] = c.box;
        s.labels[threadIdx.x] = c.label;
    };
    const auto is_rival = [&](int i) {
        return s.labels[i] == own.label && overlaps(s.boxes[i], own.box, threshold);
    };
    for (int first = 0; first < kept_count; first += THREADS) {
        const int shown = min(kept_count - first, THREADS);
        if (threadIdx.x < shown)
            show(candidate_at(n, list, list.kept[first + threadIdx.x]));
        __syncthreads();
        for (int i = 0; stands && i < shown; i++)
            stands = !is_rival(i);
        __syncthreads();
    }
    show(own);
    __syncthreads();
    unsigned rivals = 0;
    for (int i = 0; stands && i < lane; i++)
        rivals |= (unsigned)is_rival(warp * 32 + i) << i;
    for (int turn = 0; turn * 32 < count && kept_count < room; turn++) {
        if (warp == turn) {
            const unsigned kept = settle_warp(stands, rivals);
            const int place = kept_count + __popc(kept & lanes_before());
            if (kept >> lane & 1 && place < room)
                list.kept[place] = position;
            if (lane == 0)
                s.kept_lanes[turn] = kept;
        }
        __syncthreads();
        kept_count += __popc(s.kept_lanes[turn]);
        for (unsigned kept = s.kept_lanes[turn]; warp > turn && stands && kept; kept &= kept - 1)
            stands = !is_rival(turn * 32 + __ffs(kept) - 1);
    }
    __syncthreads();
    return min(kept_count, room);
}

INLINE int suppress_list(const Sizes &n, const List &list, const Arguments &arguments) {
    Shared &s = shared_as<Shared>();
    int length;
    const int start = sum_before(threadIdx.x < n.parts ? list.part_counts[threadIdx.x] : 0,
                                 s.selection.warps, length);
    if (threadIdx.x < MOST_PARTS)
        s.starts[threadIdx.x] = start;
    __syncthreads();
    const auto source = [&](unsigned i) {
        int part = 0;
#pragma unroll
        for (int step = MOST_PARTS / 2; step > 0; step /= 2)
            part += s.starts[part + step] <= i ? step : 0;
        return list.candidates[part * list.part_length + (i - s.starts[part])];
    };

    const float threshold = *(const float *)arguments.slots[3];
    const int room = (int)greater(lesser(*(const Index *)arguments.slots[4], list.share), 0);
    int kept_count = 0;
    Entry next = {0, 0};
    for (int left = (int)greater(lesser(n.candidates, length), 0); left > 0 && kept_count < room;) {
        // The first round is short, in case few boxes overlap.
        const int most = kept_count == 0 && room <= CAPACITY / 8 ? CAPACITY / 4 : CAPACITY;
        const int chosen =
            select_first(s.selection, source, length, next, 32, most / 2, most, s.entries);
        sort_in_block(s.entries, chosen);
        const int count = min(chosen, left);
        next = {s.entries[count - 1].key, s.entries[count - 1].position + 1};
        for (int first = 0; first < count && kept_count < room; first += THREADS)
            kept_count = try_candidates(n, list, s.entries + first, min(count - first, THREADS),
                                        threshold, kept_count, room);
        left -= count;
    }
    return kept_count;
}

// `before` are kept by the earlier lists of its row.
INLINE void pack(const Sizes &n, const List &list, int count, Index before, Index *rows) {
    const Index member = list.index % n.row_lists;
    Index *row = rows + list.index / n.row_lists * n.row_length;
    for (int i = threadIdx.x; i < count; i += THREADS)
        row[1 + before + i] = member * n.length + list.kept[i];
    if (member == n.row_lists - 1 && threadIdx.x == 0)
        row[0] = before + count;
}

extern "C" __global__ void __launch_bounds__(THREADS) suppress(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    Index *rows = (Index *)arguments.slots[0];
    if (n.row_lists == 0) {
        if (threadIdx.x == 0)
            rows[blockIdx.x * n.row_length] = 0;
        return;
    }
    const List list = list_of(n, arguments);
    if (n.phase == THRESHOLD) {
        gather_candidates(n, list, arguments);
    } else if (n.phase == SUPPRESS) {
        const int count = suppress_list(n, list, arguments);
        if (n.row_lists == 1)
            pack(n, list, count, 0, rows);
        else if (threadIdx.x == 0)
            list.kept_counts[list.index] = count;
    } else {
        const Index member = list.index % n.row_lists;
        Index earlier = 0, before;
        for (Index i = threadIdx.x; i < member; i += THREADS)
            earlier += list.kept_counts[list.index - member + i];
        sum_before(earlier, shared_as<Shared>().sums, before);
        pack(n, list, list.kept_counts[list.index], before, rows);
    }
}
