// How gemm.cu finishes its sums.

constexpr int HELD_OCTETS = M_BLOCKS * N_BLOCKS / 2; // in a thread's accumulators
constexpr int OCTETS =
    CLUSTERED ? (OWN_M * N_OCTETS + THREADS - 1) / THREADS : HELD_OCTETS; // that it stores

INLINE Place held_octet(int i) {
    const int lane = threadIdx.x % 32, m_group = i / (N_BLOCKS / 4);
    return {first_m_of(m_group / 2) + m_group % 2 * 8 + lane / 4,
            first_n_of_warp() + i % (N_BLOCKS / 4) * 32 + lane % 4 * 8};
}

INLINE float held_accumulator(const Accumulators &accumulators, int i, int element) {
    const int m_group = i / (N_BLOCKS / 4);
    return (float)accumulators[m_group / 2][i % (N_BLOCKS / 4) * 4 + element / 2]
                              [m_group % 2 * 2 + element % 2];
}

// Where in the result the thread's octet i lies. One that it does not have lies past the last m.
INLINE Place stored_octet(const Arguments &arguments, Place corner, int i) {
    if (!CLUSTERED)
        return {corner.m + held_octet(i).m, corner.n + held_octet(i).n};
    const int octet = threadIdx.x + i * THREADS, m = octet / N_OCTETS;
    return {m < OWN_M ? corner.m + (int)blockIdx.y * OWN_M + m : SHAPE_M,
            corner.n + octet % N_OCTETS * 8};
}

INLINE Epilogue::Weights &staged_weights(int octet) {
    return *(Epilogue::Weights *)(after_partial_sums() + octet * STAGED_WORDS);
}

// Weights that would take too many registers, or need preparing, wait in shared memory.
INLINE void stage_weights(const Arguments &arguments, int first_n) {
    const int n = first_n + threadIdx.x * 8;
    if (threadIdx.x >= N_OCTETS || !has_n(n))
        return;
    Epilogue::Weights weights = Epilogue::load_weights(arguments, blockIdx.z, n);
    Epilogue::prepare(weights);
    staged_weights(threadIdx.x) = weights;
}

#if CLUSTERED

// Each block has room for all blocks' partial sums of its own part of M, in two halves of an octet.
INLINE float *partial_sums(int block, int half, int octet) {
    return after_stages() + ((block * 2 + half) * OWN_M * N_OCTETS + octet) * 4;
}

INLINE void exchange_partial_sums(const Arguments &arguments, const Accumulators &accumulators,
                                  Place corner) {
    cluster_wait(); // for the other blocks to have started
#pragma unroll
    for (int i = 0; i < 2 * HELD_OCTETS; i++) {
        const Place place = held_octet(i / 2);
        const int first = i % 2 * 4;
        if (corner.m + place.m < SHAPE_M)
            store_to_block(
                place.m / OWN_M,
                partial_sums(blockIdx.y, i % 2, place.m % OWN_M * N_OCTETS + place.n / 8),
                held_accumulator(accumulators, i / 2, first),
                held_accumulator(accumulators, i / 2, first + 1),
                held_accumulator(accumulators, i / 2, first + 2),
                held_accumulator(accumulators, i / 2, first + 3));
    }
    cluster_arrive();
    cluster_wait();
}

INLINE void total_of(const Accumulators &, int i, float (&total)[8]) {
#pragma unroll
    for (int k = 0; k < 2 * CLUSTER; k++) {
        const Vector<float, 4> part =
            load_vector<4>(partial_sums(k / 2, k % 2, threadIdx.x + i * THREADS));
#pragma unroll
        for (int element = 0; element < 4; element++)
            total[k % 2 * 4 + element] =
                k < 2 ? part.at[element] : total[k % 2 * 4 + element] + part.at[element];
    }
}

#else

INLINE void exchange_partial_sums(const Arguments &, const Accumulators &, Place) {}

INLINE void total_of(const Accumulators &accumulators, int i, float (&total)[8]) {
#pragma unroll
    for (int element = 0; element < 8; element++)
        total[element] = held_accumulator(accumulators, i, element);
}

#endif

// What the epilogue loads. Where registers allow, that is loaded ahead of the products. Otherwise
// it is loaded after them, for as many octets at once as there is room for.
constexpr int WEIGHTS = CLUSTERED ? OCTETS : N_BLOCKS / 4; // octet i has number i % WEIGHTS
constexpr int REGISTERS = 65536 / (THREADS * BLOCKS_AT_ONCE) / 8 * 8;
constexpr int FREE_REGISTERS = (REGISTERS < 255 ? REGISTERS : 255) - 8 * HELD_OCTETS;

INLINE constexpr int words_for(int octets) {
    return (STAGED_WORDS ? 0 : (octets < WEIGHTS ? octets : WEIGHTS) * Epilogue::WEIGHT_WORDS) +
           octets * Epilogue::OPERAND_WORDS;
}
INLINE constexpr int octets_within(int words) {
    int octets = OCTETS;
    while (octets > 1 && words_for(octets) > words)
        octets = (octets + 1) / 2;
    return octets;
}

constexpr bool LOADS_EARLY =
    OCTETS <= 4 && words_for(OCTETS) <= FREE_REGISTERS - FETCHED_WORDS - 32;
constexpr int AT_ONCE = octets_within(FREE_REGISTERS - 16);

struct Held {
    Epilogue::Weights weights[WEIGHTS];
    Epilogue::Operands operands[OCTETS];
};

INLINE void load_weights(const Arguments &arguments, Place corner, int first, Held &held) {
#pragma unroll
    for (int i = first; !STAGED_WORDS && i < first + AT_ONCE && i < OCTETS; i++) {
        const int n = stored_octet(arguments, corner, i).n;
        if ((i < WEIGHTS || AT_ONCE < WEIGHTS) && has_n(n))
            held.weights[i % WEIGHTS] = Epilogue::load_weights(arguments, blockIdx.z, n);
    }
}

INLINE void load_operands(const Arguments &arguments, Place corner, int first, Held &held) {
#pragma unroll
    for (int i = first; i < first + AT_ONCE && i < OCTETS; i++) {
        const Place place = stored_octet(arguments, corner, i);
        if (place.m < SHAPE_M && has_n(place.n))
            held.operands[i] = Epilogue::load_operands(arguments, blockIdx.z, place.m, place.n);
    }
}

INLINE void finish(const Arguments &arguments, const Accumulators &accumulators, Place corner,
                   Held &held) {
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        if (i > 0 && i % AT_ONCE == 0) {
            load_weights(arguments, corner, i, held);
            load_operands(arguments, corner, i, held);
        }
        const Place place = stored_octet(arguments, corner, i);
        [[maybe_unused]] float values[8] = {};
        if (place.m < SHAPE_M && has_n(place.n)) {
            float total[8];
            total_of(accumulators, i, total);
#if AFTER_NORM
            apply_norm({place.m - corner.m, place.n - corner.n}, total);
#endif
            if constexpr (STAGED_WORDS > 0)
                held.weights[i % WEIGHTS] = staged_weights((unsigned)(place.n - corner.n) / 8);
#if BEFORE_NORM
            Epilogue::compute(arguments, held.weights[i % WEIGHTS], held.operands[i], blockIdx.z,
                              place.m, place.n, total, values);
#else
            Epilogue::finish(arguments, held.weights[i % WEIGHTS], held.operands[i], blockIdx.z,
                             place.m, place.n, total);
#endif
        }
#if BEFORE_NORM
        store_with_moments(arguments, place, values);
#endif
    }
}
