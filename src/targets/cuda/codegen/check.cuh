// Reporting an index that is out of range; see nb_fault. The record lies in the host's memory, so
// it is touched only when something is wrong, and by one store, so that no two reports mix.
INLINE long long report(const Arguments &arguments, int number, long long value, long long highest,
                        bool is_wrong) {
    if (!is_wrong)
        return value;
    if (arguments.fault && !((volatile unsigned *)arguments.fault)[2]) {
        const long long count = highest < 0 ? 0 : highest < 0xFFFFFFFF ? highest + 1 : 0xFFFFFFFF;
        store_vector<2>(arguments.fault, {{value, (long long)((Bits)count << 32) |
                                                      arguments.first_check + number + 1}});
    }
    return highest + 1;
}
