// NB_SORT.

extern "C" __global__ void __launch_bounds__(THREADS) sort(const Arguments arguments) {
    merge_runs(begin_routine<Merge>(arguments), (const T *)arguments.slots[1],
               (int *)arguments.workspace, (Index *)arguments.slots[0]);
}
