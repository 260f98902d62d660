/* The loops of quantized matmuls at each width of vector, against a plain loop. An engine only ever
 * runs the widest that the CPU has. */
#include "choices.h"
#include <math.h>

/* The loops at AVX-512's width, in instructions that every CPU has. */
#define LANES 16
#define TARGET
#define BYTES_SATURATE 1
#define ADD_BYTE_PRODUCTS(sums, x, w) add_saturated(sums, x, w)

typedef uint32_t sixteen __attribute__((vector_size(4 * LANES)));

static inline __attribute__((always_inline)) sixteen add_saturated(sixteen sums, sixteen x,
                                                                   sixteen w) {
    for (int pair = 0; pair < 2 * LANES; pair++) {
        int64_t sum = 0;
        for (int shift = pair % 2 * 16, end = shift + 16; shift < end; shift += 8)
            sum += (int64_t)(uint8_t)(x[pair / 2] >> shift) * (int8_t)(w[pair / 2] >> shift);
        sums[pair / 2] += (uint32_t)(sum < INT16_MIN   ? INT16_MIN
                                     : sum > INT16_MAX ? INT16_MAX
                                                       : sum);
    }
    return sums;
}

#include "targets/cpu/quantized/share_loops.h"

enum { SEEDS = 150, GAP = 3, MOST_DEPTH = 600 };

static const float untouched = -7777;

typedef struct {
    uint64_t seed;
    nb_quantized_run run;
    const int8_t *integers; /* [depth][columns] */
    NB_VECTOR(void *) memory;
} problem;

/* Each has its exact size, so that a sanitizer sees any access past it. */
static void *room(problem *p, int64_t bytes) {
    void *memory = nb_allocate_aligned((size_t)bytes);
    require(memory && NB_APPEND(&p->memory, memory));
    return memset(memory, 0xFF, (size_t)bytes);
}

static void *numbers(problem *p, nb_type type, int64_t count, double low, double high) {
    void *values = room(p, count * (int64_t)nb_type_size(type));
    for (size_t i = 0; i < (size_t)count; i++)
        nb_scalar_store(type, values, i,
                        nb_scalar_of(type, nb_type_is_float(type)
                                               ? random_real(&p->seed, low, high)
                                               : random_int(&p->seed, (int)low, (int)high)));
    return values;
}

static double number_at(const void *values, nb_type type, int64_t index) {
    return nb_scalar_to_double(type, nb_scalar_load(type, values, (size_t)index));
}

static void begin(problem *p, uint64_t seed, nb_type type, double low, double high) {
    *p = (problem){.seed = seed};
    nb_quantized_run *run = &p->run;
    bool is_wide = one_in(&p->seed, 5);
    run->rows = between(&p->seed, 1, one_in(&p->seed, 2) ? NB_FEW_ROWS : 14);
    run->columns = between(&p->seed, 1, is_wide ? 600 : 40);
    run->depth = between(&p->seed, 1, is_wide ? 40 : MOST_DEPTH);
    run->x_type = type;
    run->x_pitch = (run->depth + GAP) * (int64_t)nb_type_size(type);
    run->x = numbers(p, type, run->rows * (run->depth + GAP) - GAP, low, high);
    run->result_pitch = run->columns + GAP;
    run->result = room(p, run->rows * run->result_pitch * 4);
    run->bias = one_in(&p->seed, 2) ? numbers(p, NB_FLOAT32, run->columns, -1, 1) : NULL;
}

/* In two shares, which part at a multiple of the widest panel. */
static void multiply_by(problem *p, void (*loops)(const nb_quantized_share *)) {
    const nb_quantized_run *run = &p->run;
    int64_t parameters = 4 * run->codes.blocks * NB_SHARE_COLUMNS + 64, tile = 4L * NB_PANEL_DEPTH;
    nb_quantized_share share = {
        run,
        {room(p, 4 * run->rows * NB_SHARE_COLUMNS), room(p, tile * NB_SHARE_COLUMNS),
         room(p, tile / 4 * NB_MOST_PANEL_COLUMNS), room(p, tile * NB_TILE_ROWS),
         room(p, 4 * nb_spread_pitch(run->depth) * NB_FEW_ROWS), room(p, parameters),
         room(p, parameters), room(p, run->w_pitch + 8 * run->codes.blocks + 64)},
        .columns = nb_smaller(run->columns, NB_MOST_PANEL_COLUMNS),
        .rows = (int)run->rows};
    for (int64_t i = 0; i < run->rows * run->result_pitch; i++)
        run->result[i] = untouched;
    loops(&share);
    share.first_column = share.columns;
    if ((share.columns = run->columns - share.first_column))
        loops(&share);
}

/* `expected` gives an element before its bias, and the error that it may have. */
static void check(const problem *p,
                  double (*expected)(const problem *, int64_t, int64_t, double *)) {
    const nb_quantized_run *run = &p->run;
    for (int64_t i = 0; i < run->rows * run->result_pitch; i++) {
        int64_t row = i / run->result_pitch, column = i % run->result_pitch;
        double allowed = 0;
        float exact = column < run->columns ? (float)expected(p, row, column, &allowed) : untouched;
        float got = run->result[i];
        exact += column < run->columns && run->bias ? run->bias[column] : 0;
        if (isfinite(exact) ? !(fabsf(got - exact) <= allowed)
                            : got != exact && !(isnan(got) && isnan(exact)))
            fail_msg("[%ld,%ld] by [,%ld] of %d bits: row %ld, column %ld is %.9g, not %.9g",
                     (long)run->rows, (long)run->depth, (long)run->columns, run->codes.bits,
                     (long)row, (long)column, got, exact);
    }
}

static void release(problem *p) {
    for (size_t i = 0; i < p->memory.count; i++)
        nb_free(p->memory.items[i]);
    nb_free((void *)p->memory.items);
}

/* Those that this CPU can run. */
static int list_loops(nb_quantized_loops *all) {
    int count = 0;
    all[count++] = (nb_quantized_loops){multiply_codes, multiply_integers, WIDTH, BYTES_SATURATE};
    all[count++] = nb_quantized_baseline;
#ifdef __x86_64__
    if (NB_HAS_AVX2)
        all[count++] = nb_quantized_avx2;
    if (NB_HAS_AVX512_BYTES)
        all[count++] = nb_quantized_avx512;
    if (NB_HAS_AVX512_BYTES && __builtin_cpu_supports("avx512vnni"))
        all[count++] = nb_quantized_vnni;
#endif
    return count;
}

/* ---- Codes ---- */

static double sum_of_codes(const problem *p, int64_t row, int64_t column, double *allowed) {
    const nb_quantized_run *run = &p->run;
    int bits = run->codes.bits;
    double sum = 0, squares = 0;
    for (int64_t k = 0; k < run->depth; k++) {
        int64_t block = column * run->codes.blocks + k / run->codes.block;
        int code = run->w[column * run->w_pitch + k * bits / 8] >> k * bits % 8 & ((1 << bits) - 1);
        double zero_point = run->codes.zero_points ? number_at(run->codes.zero_points,
                                                               run->codes.zero_point_type, block)
                                                   : run->codes.zero_point;
        double scaled = number_at(run->x + row * run->x_pitch, run->x_type, k) *
                        number_at(run->codes.scales, run->codes.scale_type, block);
        sum += scaled * (run->codes.table ? run->codes.table[code] : code - zero_point);
        squares += scaled * scaled;
    }
    *allowed = 2e-7 * (1 + 4 * fabs(sum) + 8 * sqrt(squares) * (1 << bits));
    return sum;
}

static void make_codes(problem *p, uint64_t seed) {
    static const nb_type types[] = {NB_FLOAT32, NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16};
    static const int64_t blocks[] = {16, 32, 32, 48, 64, 128, 384, 608};
    static const double odd[] = {NAN, INFINITY, -INFINITY, 1e33};
    begin(p, seed, types[seed % COUNT_OF(types)], -1, 1);
    nb_quantized_run *run = &p->run;
    int bits = run->codes.bits = 2 << between(&p->seed, 0, 2), most = (1 << bits) - 1;
    run->w_pitch = nb_divide_up(run->depth * bits, 8L * NB_RUN_BYTES) * NB_RUN_BYTES;
    run->w = numbers(p, NB_UINT8, run->columns * run->w_pitch, 0, 255);
    run->codes.block = ANY_OF(&p->seed, blocks);
    run->codes.blocks = nb_divide_up(run->depth, run->codes.block);
    int64_t count = run->columns * run->codes.blocks;
    run->codes.scale_type = ANY_OF(&p->seed, types);
    run->codes.scales = numbers(p, run->codes.scale_type, count, -1, 1);
    run->codes.zero_point_type = one_in(&p->seed, 2) ? NB_UINT8 : run->codes.scale_type;
    if (bits == 4 && one_in(&p->seed, 3))
        run->codes.table = numbers(p, NB_FLOAT32, 16, -1, 1);
    else if (one_in(&p->seed, 2))
        run->codes.zero_points = numbers(p, run->codes.zero_point_type, count, 0, most);
    else
        run->codes.zero_point = (int)between(&p->seed, 0, most);
    if (one_in(&p->seed, 6))
        nb_scalar_store(run->x_type, (void *)run->x, (size_t)between(&p->seed, 0, run->depth - 1),
                        nb_scalar_of(run->x_type, ANY_OF(&p->seed, odd)));
}

static void codes_are_right_at_every_width(void **state) {
    (void)state;
    nb_quantized_loops all[5];
    int count = list_loops(all);
    for (seeds s = random_seeds(SEEDS); s.first < s.end; s.first++) {
        problem p;
        make_codes(&p, s.first);
        for (int i = 0; i < count && all[i].multiply_codes; i++) {
            multiply_by(&p, all[i].multiply_codes);
            check(&p, sum_of_codes);
        }
        release(&p);
    }
}

/* ---- Integers ---- */

static double sum_of_integers(const problem *p, int64_t row, int64_t column, double *allowed) {
    const nb_quantized_run *run = &p->run;
    double sum = 0;
    for (int64_t k = 0; k < run->depth; k++)
        sum += (number_at(run->x + row * run->x_pitch, NB_INT8, k) -
                nb_float_at(run->integers.x_zero_points, row)) *
               (number_at(p->integers, NB_INT8, k * run->columns + column) -
                nb_float_at(run->integers.w_zero_points, column));
    *allowed = 0;
    return (float)sum *
           (nb_float_at(run->integers.x_scales, row) * nb_float_at(run->integers.w_scales, column));
}

static nb_strided_floats draw_parameters(problem *p, int64_t count, bool are_zero_points) {
    int64_t stride = one_in(&p->seed, 2);
    float *values = numbers(p, NB_FLOAT32, stride ? count : 1, -128.5, 127.5);
    for (int64_t i = 0; are_zero_points && i < (stride ? count : 1); i++)
        values[i] = rintf(values[i]);
    return (nb_strided_floats){are_zero_points && one_in(&p->seed, 3) ? NULL : values, stride};
}

/* The weights lie on either side of where pairs of products begin to saturate. */
static void integers_are_exact_at_every_width(void **state) {
    static const double ranges[][2] = {{-128, 127}, {-64, 64}, {-69, 69}, {-80, 80},
                                       {64, 64},    {64, 65},  {-65, -64}};
    (void)state;
    nb_quantized_loops all[5];
    int count = list_loops(all);
    for (seeds s = random_seeds(SEEDS / 2); s.first < s.end; s.first++) {
        problem p;
        nb_quantized_run *run = &p.run;
        const double *range = ranges[s.first % COUNT_OF(ranges)];
        begin(&p, s.first, NB_INT8, s.first % 2 ? -128 : 126, 127);
        p.integers = numbers(&p, NB_INT8, run->depth * run->columns, range[0], range[1]);
        run->integers.x_scales = draw_parameters(&p, run->rows, false);
        run->integers.x_zero_points = draw_parameters(&p, run->rows, true);
        run->integers.w_scales = draw_parameters(&p, run->columns, false);
        run->integers.w_zero_points = draw_parameters(&p, run->columns, true);
        for (const nb_quantized_loops *own = all; own < all + count; own++) {
            void *packed = room(&p, nb_divide_up(run->columns, own->width) *
                                        nb_integer_panel_size(run->depth, own->width));
            nb_pack_integers(packed, p.integers, run->depth, run->columns, run->columns, 1, own);
            run->w = packed;
            multiply_by(&p, own->multiply_integers);
            check(&p, sum_of_integers);
        }
        release(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(codes_are_right_at_every_width),
                                       cmocka_unit_test(integers_are_exact_at_every_width)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
