// The NB_DFT that is an NB_FFT: Stockham's algorithm, in shared memory. A block takes whole rows.

PARAMETER(int, LENGTH);
PARAMETER(int, ROWS);  // of a block
PARAMETER(int, PARTS); // of an element of the input

struct Sizes {
    Index rows, bins;
};

struct alignas(2 * sizeof(T)) Complex {
    T real, imaginary;
};

struct Shared {
    Complex roots[LENGTH], values[2][ROWS * LENGTH];
};

// exp(-2 pi i turns / LENGTH)
INLINE Complex root(int turns) {
    const T halves = (T)(2 * (2 * turns > LENGTH ? LENGTH - turns : -turns)) / LENGTH;
    Complex found;
    if constexpr (sizeof(T) == sizeof(float))
        sincospif(halves, (float *)&found.imaginary, (float *)&found.real);
    else
        sincospi(halves, (double *)&found.imaginary, (double *)&found.real);
    return found;
}

// Results s and RADIX - s share their sums.
template <int RADIX>
INLINE void butterfly(const Complex (&v)[RADIX], const Complex *roots, Complex *to, int stride) {
#pragma unroll
    for (int s = 0; 2 * s <= RADIX; s++) {
        Complex even = v[0], odd = {0, 0};
#pragma unroll
        for (int r = 1; 2 * r <= RADIX; r++) {
            const Complex w = roots[r * s % RADIX * (LENGTH / RADIX)];
            const Complex a = v[r], b = 2 * r == RADIX ? Complex{0, 0} : v[RADIX - r];
            even.real += w.real * (a.real + b.real);
            even.imaginary += w.real * (a.imaginary + b.imaginary);
            if (s == 0 || 2 * s == RADIX || 2 * r == RADIX)
                continue;
            odd.real -= w.imaginary * (a.imaginary - b.imaginary);
            odd.imaginary += w.imaginary * (a.real - b.real);
        }
        to[s * stride] = {even.real + odd.real, even.imaginary + odd.imaginary};
        if (s != 0 && 2 * s != RADIX)
            to[(RADIX - s) * stride] = {even.real - odd.real, even.imaginary - odd.imaginary};
    }
}

// Joins the transforms of the length DONE, a few at a time, until they are whole. Gives where.
template <int DONE>
INLINE const Complex *join(const Complex *roots, int rows, Complex *from, Complex *to) {
    __syncthreads();
    if constexpr (DONE == LENGTH) {
        return from;
    } else {
        constexpr int LEFT = LENGTH / DONE;
        constexpr int RADIX = LEFT % 5 == 0 ? 5 : LEFT % 3 == 0 ? 3 : LEFT % 4 == 0 ? 4 : 2;
        constexpr int STEP = LENGTH / RADIX;
        static_assert(LEFT % RADIX == 0, "no prime factor is above 5");
        for (int i = threadIdx.x; i < rows * STEP; i += THREADS) {
            const int start = i / STEP * LENGTH, j = i % STEP, k = j % DONE;
            Complex v[RADIX];
#pragma unroll
            for (int r = 0; r < RADIX; r++) {
                const Complex x = v[r] = from[start + j + r * STEP],
                              w = roots[k * r * (STEP / DONE)];
                if (r > 0 && DONE > 1)
                    v[r] = {x.real * w.real - x.imaginary * w.imaginary,
                            x.real * w.imaginary + x.imaginary * w.real};
            }
            butterfly(v, roots, to + start + (j - k) * RADIX + k, DONE);
        }
        return join<DONE * RADIX>(roots, rows, to, from);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) fft(const Arguments arguments) {
    const Sizes n = begin_routine<Sizes>(arguments);
    Shared &s = shared_as<Shared>();
    const Index first = (Index)blockIdx.x * ROWS;
    const int rows = (int)lesser(n.rows - first, ROWS), bins = (int)lesser(n.bins, LENGTH);
    const T *x = (const T *)arguments.slots[1] + first * LENGTH * PARTS;
#pragma unroll 8
    for (int i = threadIdx.x; i < rows * LENGTH; i += THREADS) {
        const Vector<T, PARTS> given = load_vector<PARTS>(x + i * PARTS);
        s.values[0][i] = {given.at[0], PARTS == 2 ? given.at[PARTS - 1] : 0};
    }
    for (int i = threadIdx.x; i < LENGTH; i += THREADS)
        s.roots[i] = root(i);
    const Complex *whole = join<1>(s.roots, rows, s.values[0], s.values[1]);
    Complex *y = (Complex *)arguments.slots[0] + first * n.bins;
    for (int i = threadIdx.x; i < rows * bins; i += THREADS)
        y[i] = whole[i / bins * LENGTH + i % bins];
}
