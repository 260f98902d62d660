/* Attention's loops at each width of vector, against a plain loop. An engine only ever runs the
 * widest that the CPU has. */
#include "support/test.h"
#include <math.h>

/* The loops at AVX-512's width, in instructions that every CPU has. */
#define LANES 16
#define TARGET
#include "targets/cpu/attention/block_loops.h"

enum { HEADS = 2, MOST_QUERIES = 19, KEYS = 107, SIZE = 21, WIDTH = 35, ROOM = 8192, PAST = 90 };

static float q[HEADS][MOST_QUERIES][SIZE], k[KEYS][SIZE], v[KEYS][WIDTH], mask[MOST_QUERIES][KEYS];

static void fill(float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = sinf((float)(i * count % 1009));
}

static double expected(int head, int query, int column) {
    double sum = 0, total = 0;
    for (int key = 0; key < KEYS && key <= query + PAST; key++) {
        double score = 0;
        for (int d = 0; d < SIZE; d++)
            score += (double)q[head][query][d] * k[key][d];
        double weight = exp(score / 4 + mask[query][key]);
        sum += weight * v[key][column];
        total += weight;
    }
    return sum / total;
}

static void check(void (*loops)(const nb_attention_block *block), int queries) {
    static float room[9][ROOM];
    float result[HEADS][MOST_QUERIES][WIDTH] = {0};
    nb_attention_run run = {
        .q = {(char *)q, NB_FLOAT32, 0, (int64_t)MOST_QUERIES * SIZE, SIZE, 1},
        .k = {(char *)k, NB_FLOAT32, 0, 0, SIZE, 1},
        .v = {(char *)v, NB_FLOAT32, 0, 0, WIDTH, 1},
        .mask = {(char *)mask, NB_FLOAT32, 0, 0, KEYS, 1},
        .result = {(char *)result, NB_FLOAT32, 0, (int64_t)MOST_QUERIES * WIDTH, WIDTH, 1},
        .group_size = HEADS,
        .rows = (int64_t)HEADS * queries,
        .keys = KEYS,
        .head_size = SIZE,
        .value_head_size = WIDTH,
        .scale = 0.25F,
        .fill = -INFINITY,
        .replaces_below = -INFINITY,
        .is_causal = true,
        .skips_future = true,
        .causal_offset = PAST};
    nb_attention_scratch scratch = {room[0], room[1], room[2], room[3], room[4],
                                    room[5], room[6], room[7], room[8]};
    loops(&(nb_attention_block){&run, scratch, .rows = HEADS * queries});
    for (int i = 0; i < HEADS * queries * WIDTH; i++) {
        int head = i / WIDTH / queries, query = i / WIDTH % queries, column = i % WIDTH;
        double exact = expected(head, query, column);
        if (!(fabs(result[head][query][column] - exact) <= 2e-6))
            fail_msg("head %d, query %d, column %d is %g, not %g", head, query, column,
                     result[head][query][column], exact);
    }
}

static void every_width_is_right(void **state) {
    (void)state;
    fill((float *)q, sizeof q / sizeof(float));
    fill((float *)k, sizeof k / sizeof(float));
    fill((float *)v, sizeof v / sizeof(float));
    fill((float *)mask, sizeof mask / sizeof(float));
    mask[1][3] = -INFINITY;
    for (int queries = 2; queries <= MOST_QUERIES; queries += MOST_QUERIES - 2) {
        check(attend, queries);
        check(nb_attend_baseline, queries);
#ifdef __x86_64__
        if (NB_HAS_AVX2)
            check(nb_attend_avx2, queries);
#endif
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_width_is_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
