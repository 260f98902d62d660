/* The NB_DFT that is an NB_FFT: Stockham's algorithm in float64, on several rows side by side. */
#include "targets/cpu/interpreter/clones.h"
#include "targets/cpu/routines/job.h"

enum { LANES = 4, MOST_RADIX = 5 };

typedef double lanes __attribute__((vector_size(LANES * sizeof(double))));

typedef struct {
    lanes real, imaginary;
} element;

void nb_cpu_fft_roots(int64_t length, double *roots) {
    for (int64_t i = 0; i < length; i++) {
        roots[2 * i] = cos(2 * M_PI * (double)i / (double)length);
        roots[2 * i + 1] = -sin(2 * M_PI * (double)i / (double)length);
    }
}

/* Results s and radix - s share their sums. `step` is the length over the radix. */
NB_INLINE void butterfly(int radix, const element *v, const double *roots, int64_t step,
                         element *to, int64_t stride) {
#pragma GCC unroll 5
    for (int s = 0; 2 * s <= radix; s++) {
        element even = v[0], odd = {{0}, {0}};
#pragma GCC unroll 5
        for (int r = 1; 2 * r <= radix; r++) {
            const double *root = roots + 2 * step * (r * s % radix);
            const element *a = &v[r], *b = &v[radix - r];
            even.real += root[0] * (a == b ? a->real : a->real + b->real);
            even.imaginary += root[0] * (a == b ? a->imaginary : a->imaginary + b->imaginary);
            if (s == 0 || 2 * s == radix || a == b)
                continue;
            odd.real -= root[1] * (a->imaginary - b->imaginary);
            odd.imaginary += root[1] * (a->real - b->real);
        }
        to[(radix - s) % radix * stride] =
            (element){even.real - odd.real, even.imaginary - odd.imaginary};
        to[s * stride] = (element){even.real + odd.real, even.imaginary + odd.imaginary};
    }
}

/* Joins each `radix` transforms of the length `done` into one. */
NB_INLINE void join(int radix, int64_t length, int64_t done, const double *roots,
                    const element *from, element *to) {
    int64_t step = length / radix, turn = step / done;
    for (int64_t first = 0; first < step; first += done)
        for (int64_t k = 0; k < done; k++) {
            element v[MOST_RADIX];
            v[0] = from[first + k];
#pragma GCC unroll 5
            for (int r = 1; r < radix; r++) {
                const element *x = &from[first + k + r * step];
                const double *root = roots + 2 * k * r * turn;
                v[r] = (element){x->real * root[0] - x->imaginary * root[1],
                                 x->real * root[1] + x->imaginary * root[0]};
            }
            butterfly(radix, v, roots, step, to + first * radix + k, done);
        }
}

NB_INLINE void load_rows(const nb_cpu_job *j, int64_t first, int count, element *to) {
    int64_t length = j->first.d[1], parts = j->first.d[2];
    const float *floats = j->inputs[0];
    const double *doubles = j->inputs[0];
    bool is_single = j->node->type == NB_FLOAT32;
    memset(to, 0, (size_t)length * sizeof *to);
    for (int lane = 0; lane < count; lane++)
        for (int64_t i = 0, at = (first + lane) * length * parts; i < length; i++, at += parts) {
            to[i].real[lane] = is_single ? floats[at] : doubles[at];
            if (parts == 2)
                to[i].imaginary[lane] = is_single ? floats[at + 1] : doubles[at + 1];
        }
}

NB_INLINE void store_rows(const nb_cpu_job *j, int64_t first, int count, const element *from) {
    int64_t bins = j->shape.d[1], known = nb_smaller(bins, j->first.d[1]);
    float *floats = j->result;
    double *doubles = j->result;
    bool is_single = j->node->type == NB_FLOAT32;
    for (int lane = 0; lane < count; lane++)
        for (int64_t i = 0, at = (first + lane) * bins * 2; i < known; i++, at += 2)
            if (is_single) {
                floats[at] = (float)from[i].real[lane];
                floats[at + 1] = (float)from[i].imaginary[lane];
            } else {
                doubles[at] = from[i].real[lane];
                doubles[at + 1] = from[i].imaginary[lane];
            }
}

NB_INLINE void nb_cpu_fft_rows_body(const nb_cpu_job *j, int64_t item, void *scratch) {
    int64_t length = j->first.d[1], first = item * LANES;
    int count = (int)nb_smaller(j->shape.d[0] - first, LANES);
    element *from = scratch, *to = from + length;
    load_rows(j, first, count, from);
    for (int64_t done = 1, radix; done < length; done *= radix) {
        int64_t left = length / done;
        radix = left % 4 == 0 ? 4 : left % 2 == 0 ? 2 : left % 3 == 0 ? 3 : 5;
        switch (radix) {
        case 2: join(2, length, done, j->roots, from, to); break;
        case 3: join(3, length, done, j->roots, from, to); break;
        case 4: join(4, length, done, j->roots, from, to); break;
        default: join(5, length, done, j->roots, from, to);
        }
        element *joined = to;
        to = from;
        from = joined;
    }
    store_rows(j, first, count, from);
}
void nb_cpu_fft_rows(const nb_cpu_job *j, int64_t item, void *scratch);
NB_CLONE(nb_cpu_fft_rows, (const nb_cpu_job *j, int64_t item, void *scratch), (j, item, scratch))

double nb_cpu_fft_scratch(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node) {
    return 2 * (double)nb_cpu_extent(pool, sizes, node->inputs[0]->shape.d[1]) * sizeof(element);
}

void nb_cpu_fft(const nb_cpu_job *j) {
    nb_cpu_for_each(j, nb_divide_up(j->shape.d[0], LANES), nb_cpu_fft_rows);
}
