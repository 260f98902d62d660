// NB_NMS. A block takes one class of one image. For each box that is kept, its threads share the
// later ones out and strike those that it overlaps.

static_assert(is_power_of_two(THREADS), "combine() pairs threads by the bits of their numbers");

struct Sizes {
    Index classes, length;
};

extern "C" __global__ void __launch_bounds__(THREADS) nms(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    unsigned char *kept = (unsigned char *)arguments.slots[0] + blockIdx.x * n.length;
    const float *boxes = (const float *)arguments.slots[1] + blockIdx.x / n.classes * n.length * 4;
    const Index *order = (const Index *)arguments.slots[2] + blockIdx.x * n.length;
    const float threshold = *(const float *)arguments.slots[3];

    Index end[1] = {0}; // of the candidates
    for (Index i = threadIdx.x; i < n.length; i += THREADS) {
        const bool is_candidate = order[i] >= 0 && order[i] < n.length;
        kept[i] = is_candidate;
        end[0] = is_candidate ? i + 1 : end[0];
    }
    combine<THREADS, 1>(end, [](Index a, Index b) { return a > b ? a : b; });

    // Between two barriers, threads read up to the next box that is kept, and write only after it.
    Index i = 0;
    for (Index room = *(const Index *)arguments.slots[4]; room > 0 && i < end[0]; i++) {
        if (!kept[i])
            continue;
        room--;
        const Box box = load_vector<4>(boxes + 4 * order[i]);
        for (Index k = i + 1 + threadIdx.x; room > 0 && k < end[0]; k += THREADS)
            if (kept[k] && overlaps(box, load_vector<4>(boxes + 4 * order[k]), threshold))
                kept[k] = 0;
        __syncthreads();
    }
    for (i += threadIdx.x; i < end[0]; i += THREADS)
        kept[i] = 0;
}
