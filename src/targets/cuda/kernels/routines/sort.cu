// NB_SORT.

struct Sizes {
    Ordering ordering;
    Index descends;
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) sort(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    const X *x = (const X *)arguments.slots[1];
    Index *positions = (Index *)arguments.slots[0];
    put_in_order(
        n.ordering, [&](Index i) { return key_of(x[i], n.descends); }, (Entry *)arguments.workspace,
        [&](Index row, int place, const Entry &e) {
            positions[row * n.ordering.kept + place] = e.position;
        });
}
