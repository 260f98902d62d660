// NB_COMPACT.

struct Sizes {
    Index length, count;
};

extern "C" __global__ void __launch_bounds__(THREADS) compact(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    const Index *running = (const Index *)arguments.slots[1], i = thread_index();
    if (i < n.length && running[i] != (i ? running[i - 1] : 0) && running[i] > 0 &&
        running[i] <= n.count)
        ((Index *)arguments.slots[0])[running[i] - 1] = i;
}
