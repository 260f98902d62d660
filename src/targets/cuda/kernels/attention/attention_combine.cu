// Makes an attention's result of the records that the parts of its keys have left.
//
// A warp takes 32 columns of one row, and adds the parts in their order.

// It follows attention_common.cuh.
MACRO_PARAMETER(MATRIX_COUNT);

constexpr int COLUMN_RUNS = (VALUE_HEAD_SIZE + 31) / 32;

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attention_combine(const Arguments arguments) {
    const Problem a = read_problem(arguments);
    unsigned warp = blockIdx.x * WARPS + threadIdx.x / 32, matrix = warp / COLUMN_RUNS / a.rows;
    int lane = threadIdx.x % 32, row = warp / COLUMN_RUNS % a.rows;
    int column = warp % COLUMN_RUNS * 32 + lane;
    wait_for_inputs();
    let_next_start();
    if (matrix >= MATRIX_COUNT)
        return;
    Share share = share_of(a, matrix, row);
    float peak = MINUS_INFINITY, total = 0, sum = 0;
    for (int part = lane; part < a.parts; part += 32)
        peak = fmaxf(peak, record_of(a, share, row, part)[PEAK]);
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, distance));
#pragma unroll 16
    for (int part = 0; part < a.parts; part++) {
        const float *record = record_of(a, share, row, part);
        float weight = fast_exp2((record[PEAK] - finite_peak(peak)) * LOG2_E);
        total = fmaf(weight, record[TOTAL], total);
        sum = fmaf(weight, record[column < VALUE_HEAD_SIZE ? column : 0], sum);
    }
    bool is_zero = gives_zeros<32>(a, share, row, total);
    total = with_sink(a, share, row, peak, total);
    if (column < VALUE_HEAD_SIZE)
        narrow(result_of(share, row)[column], is_zero ? 0.0F : sum / total);
}
