// Adds the partial sums of gemm.cu in the order of K, and applies the epilogue. A thread has one
// octet. It follows gemm_parts.cuh, and an Epilogue of render_epilogue.h.

PARAMETER(int, THREADS);

static_assert(is_block_size(THREADS) && Epilogue::LANES == 8);

extern "C" __global__ void __launch_bounds__(THREADS) gemm_total(const Arguments arguments) {
    const unsigned octet = blockIdx.x * THREADS + threadIdx.x;
    const int batch = blockIdx.z, m = octet / ROW_OCTETS, n = octet % ROW_OCTETS * 8;
    Epilogue::Weights weights = Epilogue::load_weights(arguments, batch, n);
    wait_for_inputs();
    let_next_start();
    if (m >= SHAPE_M)
        return;
    const Epilogue::Operands operands = Epilogue::load_operands(arguments, batch, m, n);
    float total[8];
#pragma unroll
    for (int k = 0; k < 2 * PARTS; k++) {
        const Vector<float, 4> part =
            load_vector<4>(part_at(arguments, batch, k / 2, m, n + k % 2 * 4));
#pragma unroll
        for (int i = 0; i < 4; i++)
            total[k % 2 * 4 + i] = k < 2 ? part.at[i] : total[k % 2 * 4 + i] + part.at[i];
    }
    Epilogue::prepare(weights);
    Epilogue::finish(arguments, weights, operands, batch, m, n, total);
}
