/* Seeded random regions, against a plain walk over their points. All values are small whole
 * numbers, so the order of a sum makes no difference. */
#include "choices.h"
#include "ir/step/generate.h"
#include "regions.h"
#include <math.h>

enum { RESULTS = 3, FLOATS = RESULTS, HALVES, INDICES, SLOTS };
enum { ELEMENTS = 1 << 14, MOST_INSTRUCTIONS = 64, INDEX_RANGE = 5 };

static const nb_type slot_types[SLOTS] = {NB_FLOAT32, NB_FLOAT64, NB_FLOAT16,
                                          NB_FLOAT32, NB_FLOAT16, NB_INT64};

typedef struct {
    uint64_t seed;
    bool is_plain; /* it has only strides, and no reduction */
    int channels;  /* an outer axis that is only ever a stride, or -1 */
    nb_expr_pool pool;
    nb_region region;
    nb_shape shape; /* of all the axes */
    nb_expr at[NB_MAX_RANK];
    nb_sizes sizes;
    void *slots[SLOTS];
} sample;

/* ---- Making regions ---- */

static nb_expr any_number(sample *s, int64_t low, int64_t high) {
    return nb_expr_number(&s->pool, between(&s->seed, low, high));
}

/* Some of the first `axes` axes in any order, perhaps reversed, divided or wrapped. */
static nb_expr any_index(sample *s, int axes) {
    nb_expr_pool *pool = &s->pool;
    nb_expr index = NB_ZERO;
    int64_t first = s->is_plain && !one_in(&s->seed, 4) ? 0 : between(&s->seed, 0, axes - 1);
    for (int i = 0; i < axes; i++) {
        int64_t axis = (first + i) % axes, kind = between(&s->seed, 0, 11);
        nb_expr at = s->at[axis], extent = s->shape.d[axis];
        if ((s->is_plain || axis == s->channels) && (kind == 1 || kind == 2 || kind == 3))
            kind = kind == 1 ? 11 : 4;
        nb_expr tenth = nb_expr_div(pool, extent, nb_expr_number(pool, 10));
        if (kind == 0)
            at = nb_expr_sub(pool, nb_expr_plus(pool, extent, -1), at);
        else if (kind == 1)
            at = nb_expr_div(pool, at, any_number(s, 2, 3));
        else if (kind == 3 &&
                 nb_expr_high(pool, extent) % 10 == 0) /* as a reshape of a transpose */
            at = nb_expr_add(pool, nb_expr_mod(pool, at, tenth),
                             nb_expr_times(pool, nb_expr_div(pool, at, tenth), 2));
        else if (kind == 2)
            at = nb_expr_mod(pool, nb_expr_sub(pool, any_number(s, 0, 9), at), extent);
        if (kind < 10)
            index = nb_expr_add(pool, nb_expr_mul(pool, index, extent), at);
    }
    return index;
}

static nb_expr but_for_channels(sample *s, nb_expr e) {
    static const nb_expr zeros[NB_MAX_AXES];
    return s->channels < 0 ? e : nb_expr_substitute(&s->pool, e, 1U << s->channels, zeros);
}

static nb_expr any_axis(sample *s, int axes) {
    return but_for_channels(s, s->at[between(&s->seed, 0, axes - 1)]);
}

static nb_expr any_condition(sample *s, int axes) {
    nb_expr_pool *pool = &s->pool;
    nb_expr a = any_axis(s, axes), b = any_axis(s, axes);
    nb_expr line = nb_expr_add(pool, nb_expr_mul(pool, a, any_number(s, -2, 2)), b);
    switch (between(&s->seed, 0, 4)) {
    case 0: return nb_expr_less_equal(pool, a, nb_expr_plus(pool, b, 1));
    case 1: return nb_expr_equal(pool, nb_expr_mod(pool, line, any_number(s, 2, 3)), NB_ZERO);
    case 2: return nb_expr_min(pool, nb_expr_less(pool, NB_ZERO, a), any_condition(s, axes));
    default: return nb_expr_within(pool, nb_expr_plus(pool, line, -2), any_number(s, 1, 280));
    }
}

static int any_load(sample *s, int axes) {
    nb_expr_pool *pool = &s->pool;
    nb_expr index = any_index(s, axes);
    if (!s->is_plain && one_in(&s->seed, 5)) {
        int row = nb_region_load(&s->region, NB_INT64, INDICES,
                                 but_for_channels(s, any_index(s, axes)), NB_ONE);
        nb_expr value =
            nb_expr_variable(pool, NB_MAX_AXES + row, nb_expr_number(pool, INDEX_RANGE));
        index = nb_expr_add(pool, index, nb_expr_times(pool, value, 7));
    } else if (!s->is_plain && one_in(&s->seed, 8)) {
        index = nb_expr_select(pool, any_condition(s, axes), index, any_index(s, axes));
    }
    int slot = one_in(&s->seed, 4) ? HALVES : FLOATS;
    return nb_region_load(&s->region, slot_types[slot], slot, index,
                          !s->is_plain && one_in(&s->seed, 3) ? any_condition(s, axes) : NB_ONE);
}

static int combined(sample *s, int a, int b, int axes) {
    static const nb_opcode codes[] = {NB_ADD, NB_SUB, NB_MAX};
    if (s->is_plain || !one_in(&s->seed, 3))
        return nb_region_apply(&s->region, ANY_OF(&s->seed, codes), NB_FLOAT32, a, b, 0);
    int condition = nb_region_position(&s->region, NB_BOOL, any_condition(s, axes));
    return nb_region_apply(&s->region, NB_SELECT, NB_FLOAT32, condition, a, b);
}

static int any_value(sample *s, int axes) {
    int value = any_load(s, axes);
    if (one_in(&s->seed, 2))
        return value;
    int other = one_in(&s->seed, 3)
                    ? nb_region_literal(&s->region, NB_FLOAT32, (nb_scalar){.real = 2})
                    : any_load(s, axes);
    return combined(s, value, other, axes);
}

static void add_axes(sample *s, int outer, int inner) {
    static const int64_t extents[] = {1, 2, 3, 7, 20, 70, 256, 300};
    int64_t room = ELEMENTS - 7 * INDEX_RANGE;
    for (int axis = 0; axis < outer + inner; axis++) {
        int64_t extent = nb_smaller(room, ANY_OF(&s->seed, extents));
        room /= extent;
        s->shape.d[s->shape.rank++] = nb_expr_number(&s->pool, extent);
        s->at[axis] = nb_region_add_axis(&s->region, s->shape.d[axis], axis >= outer);
    }
}

/* Dense, or with a gap after each row if there is room for that. */
static nb_expr any_place(sample *s, const nb_shape *stored) {
    nb_layout layout =
        stored->rank > 2 && one_in(&s->seed, 3) ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR;
    nb_order order = nb_layout_order(layout, stored->rank);
    nb_shape whole = *stored;
    nb_expr *row = &whole.d[order.axis[stored->rank - 1]];
    *row = nb_expr_plus(&s->pool, *row, one_in(&s->seed, 2) ? 0 : 3);
    bool fits = nb_shape_fixed_volume(&s->pool, &whole) <= ELEMENTS;
    return nb_dense_address(&s->pool, fits ? &whole : stored, order, s->at);
}

/* The first result may be read too, as where a library has left its sums; another may then be just
 * what that held. */
static void add_stores(sample *s, int value, const nb_shape *stored) {
    nb_region *region = &s->region;
    nb_expr place = any_place(s, stored);
    int earlier =
        one_in(&s->seed, 3) ? nb_region_load(region, NB_FLOAT32, 0, place, NB_ONE) : value;
    if (earlier != value)
        value = combined(s, earlier, value, stored->rank);
    nb_region_store(region, value, NB_FLOAT32, 0, place);
    for (int slot = 1; slot < RESULTS && one_in(&s->seed, 2); slot++) {
        int own = one_in(&s->seed, 2)
                      ? earlier
                      : combined(s, value, any_value(s, stored->rank), stored->rank);
        nb_region_store(region, own, slot_types[slot], slot, any_place(s, stored));
    }
}

static void make_region(sample *s) {
    nb_region *region = &s->region;
    s->is_plain = one_in(&s->seed, 3);
    int outer = (int)between(&s->seed, 1, 3),
        all = outer + (s->is_plain ? 0 : (int)between(&s->seed, 0, 2));
    s->channels = outer > 1 && one_in(&s->seed, 2) ? (int)between(&s->seed, 0, outer - 1) : -1;
    *region = (nb_region){.pool = &s->pool};
    add_axes(s, outer, all - outer);
    int value = any_value(s, all);
    nb_shape stored = s->shape;
    if (all > outer) { /* as in a softmax, the second reduction and the store use the first */
        int peak = nb_region_accumulate(region, NB_MAX, NB_FLOAT32, value);
        int lowered = combined(s, value, peak, all);
        int sum = nb_region_accumulate(region, NB_ADD, NB_FLOAT32, lowered);
        stored.rank = one_in(&s->seed, 2) ? outer : all;
        value = combined(s, sum, stored.rank == all ? lowered : any_value(s, outer), stored.rank);
    }
    add_stores(s, value, &stored);
    assert_ok(nb_region_finish(region));
}

/* ---- The plain walk ---- */

typedef struct {
    const sample *sample;
    int64_t variables[NB_MAX_AXES + MOST_INSTRUCTIONS];
    double values[MOST_INSTRUCTIONS];
} walker;

static double applied(nb_opcode code, double a, double b, double c) {
    return code == NB_ADD   ? a + b
           : code == NB_SUB ? a - b
           : code == NB_MAX ? fmax(a, b)
           : a != 0         ? b
                            : c;
}

static int64_t here(const walker *w, nb_expr e) {
    return nb_evaluate_at(&w->sample->sizes, e, w->variables);
}

static double value_of(walker *w, int last) {
    for (int i = 0; i <= last; i++) {
        const nb_instruction *at = &w->sample->region.instructions.items[i];
        double *value = &w->values[i];
        if (at->kind == NB_LOAD && here(w, at->guard))
            *value =
                nb_scalar_to_double(at->type, nb_scalar_load(at->type, w->sample->slots[at->slot],
                                                             (size_t)here(w, at->index)));
        else if (at->kind == NB_LOAD || at->kind == NB_LITERAL)
            *value = at->literal.real;
        else if (at->kind == NB_POSITION)
            *value = (double)here(w, at->index);
        else if (at->kind == NB_APPLY)
            *value = applied(at->code, w->values[at->operands[0]], w->values[at->operands[1]],
                             w->values[at->operands[2]]);
        w->variables[NB_MAX_AXES + i] = at->type == NB_INT64 ? (int64_t)*value : 0;
    }
    return w->values[last];
}

static bool next_point(walker *w, int first, int end) {
    for (int axis = end - 1; axis >= first; axis--) {
        if (++w->variables[axis] < here(w, w->sample->region.extents[axis]))
            return true;
        w->variables[axis] = 0;
    }
    return false;
}

static void walk(const sample *s, int64_t results[RESULTS][ELEMENTS]) {
    const nb_region *region = &s->region;
    walker w = {.sample = s};
    assert_in_range(region->instructions.count, 1, MOST_INSTRUCTIONS);
    do {
        for (size_t i = 0; i < region->instructions.count; i++) {
            const nb_instruction *at = &region->instructions.items[i];
            if (at->kind != NB_ACCUMULATE)
                continue;
            w.values[i] = at->code == NB_MAX ? -INFINITY : 0;
            do
                w.values[i] = applied(at->code, w.values[i], value_of(&w, at->operands[0]), 0);
            while (next_point(&w, region->outer_count, region->axis_count));
        }
        do
            for (const nb_store *at = region->stores; at < region->stores + region->store_count;
                 at++)
                nb_scalar_store(at->type, results[at->slot], (size_t)here(&w, at->index),
                                nb_scalar_of(at->type, value_of(&w, at->value)));
        while (nb_region_stores_inner(region) &&
               next_point(&w, region->outer_count, region->axis_count));
    } while (next_point(&w, 0, region->outer_count));
}

/* ---- Tests ---- */

static void random_regions_match_a_plain_walk(void **state) {
    (void)state;
    static int64_t buffers[SLOTS][ELEMENTS];
    static int64_t wanted[RESULTS][ELEMENTS];
    uint64_t data_seed = 0;
    for (int slot = FLOATS; slot < SLOTS; slot++)
        for (size_t i = 0; i < ELEMENTS; i++) {
            int64_t value = between(&data_seed, slot == INDICES ? 0 : -9, INDEX_RANGE - 1);
            nb_scalar_store(slot_types[slot], buffers[slot], i,
                            nb_scalar_of(slot_types[slot], (double)value));
        }
    seeds range = random_seeds(2000);
    int with_channels = 0, split = 0;
    for (int seed = (int)range.first; seed < (int)range.end; seed++) {
        sample s = {.seed = (uint64_t)seed};
        for (int slot = 0; slot < SLOTS; slot++)
            s.slots[slot] = buffers[slot];
        assert_ok(nb_expr_pool_init(&s.pool));
        make_region(&s);
        assert_ok(nb_sizes_init(&s.sizes, &s.pool, (int64_t[]){0}));
        memset(wanted, 0xFF, sizeof wanted);
        memcpy(wanted[0], buffers[FLOATS], sizeof wanted[0]);
        memcpy(buffers, wanted, sizeof wanted);
        walk(&s, wanted);
        /* A layout has to be right at other extents than those that it was chosen for. */
        static const double guesses[] = {1, 4, 128};
        double typical[NB_MAX_AXES] = {0};
        for (int axis = 0; seed % 4 == 0 && axis < s.region.axis_count; axis++)
            typical[axis] = ANY_OF(&s.seed, guesses);
        manner taken = interpret_within(&s.region, 1 + seed % 3, typical, s.slots, NULL);
        with_channels += taken.has_channels;
        split += taken.is_split;
        if (memcmp(buffers, wanted, sizeof wanted) != 0) {
            nb_text text = {0};
            nb_region_print(&s.region, &text);
            fail_msg("seed %d gives a wrong result:\n%s", seed, nb_text_string(&text));
        }
        nb_sizes_release(&s.sizes);
        nb_region_release(&s.region);
        nb_expr_pool_release(&s.pool);
    }
    assert_true(with_channels >= (int)(range.end - range.first) / 50);
    assert_true(split >= (int)(range.end - range.first) / 200);
}

static void an_empty_reduction_gives_its_identity(void **state) {
    (void)state;
    nb_expr_pool pool;
    assert_ok(nb_expr_pool_init(&pool));
    nb_region region = {.pool = &pool, .store_count = 1, .stores[0].type = NB_FLOAT32};
    region.stores[0].index = nb_region_add_axis(&region, nb_expr_number(&pool, 2), false);
    int value =
        nb_region_load(&region, NB_FLOAT32, 1, nb_region_add_axis(&region, NB_ZERO, true), NB_ONE);
    region.stores[0].value = nb_region_accumulate(&region, NB_MUL, NB_FLOAT32, value);
    assert_ok(nb_region_finish(&region));
    float result[2] = {0};
    interpret(&region, 1, (void *[]){result, NULL});
    assert_true(result[0] == 1 && result[1] == 1);
    nb_region_release(&region);
    nb_expr_pool_release(&pool);
}

/* A float may be stored as any floating-point type. */
static void a_copy_converts_between_float_types(void **state) {
    (void)state;
    static const nb_type floats[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32, NB_FLOAT64};
    for (size_t pair = 0; pair < 16; pair++) {
        nb_expr_pool pool;
        assert_ok(nb_expr_pool_init(&pool));
        double source[20], result[20];
        nb_shape shape = {1, {nb_expr_number(&pool, COUNT_OF(source))}};
        nb_view from = nb_dense_view(&pool, 1, floats[pair / 4], shape, (nb_order){{0}});
        nb_view to = nb_dense_view(&pool, 0, floats[pair % 4], shape, (nb_order){{0}});
        for (size_t i = 0; i < COUNT_OF(source); i++)
            nb_scalar_store(from.type, source, i, (nb_scalar){.real = (double)i / 4});
        nb_region region;
        assert_ok(nb_copying_region(&pool, &from, &to, &region));
        interpret(&region, 1, (void *[]){result, source});
        for (size_t i = 0; i < COUNT_OF(source); i++)
            assert_true(nb_scalar_load(to.type, result, i).real == (double)i / 4);
        nb_region_release(&region);
        nb_expr_pool_release(&pool);
    }
}

/* As a damaged engine file might have it. */
static void strides_that_leave_their_slots_read_zeros_and_write_nothing(void **state) {
    (void)state;
    enum { COUNT = 4096, READABLE = 3000, WRITABLE = 4000 };
    static float source[COUNT], result[COUNT];
    nb_expr_pool pool;
    nb_region region;
    assert_ok(nb_expr_pool_init(&pool));
    nb_shape shape = {1, {nb_expr_number(&pool, COUNT)}};
    nb_view from = nb_dense_view(&pool, 1, NB_FLOAT32, shape, (nb_order){{0}}), to = from;
    to.slot = 0;
    assert_ok(nb_copying_region(&pool, &from, &to, &region));
    const size_t limits[][2] = {{COUNT, READABLE}, {WRITABLE, COUNT}};
    for (size_t k = 0; k < COUNT_OF(limits); k++) {
        for (size_t i = 0; i < COUNT; i++) {
            source[i] = 1;
            result[i] = 2;
        }
        interpret_within(&region, 1, NULL, (void *[]){result, source},
                         (size_t[]){limits[k][0] * sizeof(float), limits[k][1] * sizeof(float)});
        for (size_t i = 0; i < COUNT; i++)
            assert_int_equal((int)result[i], i >= limits[k][0] ? 2 : i < limits[k][1]);
    }
    nb_region_release(&region);
    nb_expr_pool_release(&pool);
}

/* As in deformable attention: each head of each query sums weighted rows that data chooses. The
 * heads and their channels are one axis. The table's and the result's last rows lie outside their
 * slots. */
static void heads_gather_their_channels_as_vectors(void **state) {
    (void)state;
    enum { QUERIES = 300, HEADS = 3, DEPTH = 20, TAPS = 4, ROWS = 9, WIDTH = HEADS * DEPTH };
    static float result[QUERIES][WIDTH], table[ROWS][WIDTH], weights[QUERIES][HEADS][TAPS];
    static int64_t rows[QUERIES][HEADS][TAPS];
    uint64_t seed = 0;
    for (int i = 0; i < ROWS * WIDTH; i++)
        table[i / WIDTH][i % WIDTH] = (float)between(&seed, -9, 9);
    for (int i = 0; i < QUERIES * HEADS; i++)
        for (int tap = 0; tap < TAPS; tap++) {
            weights[i / HEADS][i % HEADS][tap] = (float)between(&seed, -9, 9);
            rows[i / HEADS][i % HEADS][tap] = between(&seed, 0, ROWS - 1);
        }
    nb_expr_pool pool;
    assert_ok(nb_expr_pool_init(&pool));
    nb_region region = {.pool = &pool};
    nb_expr query = nb_region_add_axis(&region, nb_expr_number(&pool, QUERIES), false);
    nb_expr column = nb_region_add_axis(&region, nb_expr_number(&pool, WIDTH), false);
    nb_expr head = nb_expr_div(&pool, column, nb_expr_number(&pool, DEPTH));
    head = nb_expr_add(&pool, nb_expr_times(&pool, query, HEADS), head);
    nb_expr at = nb_expr_add(&pool, nb_expr_times(&pool, head, TAPS),
                             nb_region_add_axis(&region, nb_expr_number(&pool, TAPS), true));
    nb_expr row =
        nb_expr_variable(&pool, NB_MAX_AXES + nb_region_load(&region, NB_INT64, 3, at, NB_ONE),
                         nb_expr_number(&pool, ROWS));
    int value =
        nb_region_load(&region, NB_FLOAT32, 1,
                       nb_expr_add(&pool, nb_expr_times(&pool, row, WIDTH), column), NB_ONE);
    int weight = nb_region_load(&region, NB_FLOAT32, 2, at, NB_ONE);
    value = nb_region_apply(&region, NB_MUL, NB_FLOAT32, value, weight, 0);
    nb_region_store(&region, nb_region_accumulate(&region, NB_ADD, NB_FLOAT32, value), NB_FLOAT32,
                    0, nb_expr_add(&pool, nb_expr_times(&pool, query, WIDTH), column));
    assert_ok(nb_region_finish(&region));
    size_t room[] = {sizeof result - sizeof *result, sizeof table - sizeof *table, sizeof weights,
                     sizeof rows};
    manner taken =
        interpret_within(&region, 2, NULL, (void *[]){result, table, weights, rows}, room);
    assert_true(taken.has_channels && taken.is_split);
    for (int q = 0; q < QUERIES; q++)
        for (int c = 0; c < WIDTH; c++) {
            float sum = 0;
            for (int tap = 0; q < QUERIES - 1 && tap < TAPS; tap++)
                if (rows[q][c / DEPTH][tap] < ROWS - 1)
                    sum += weights[q][c / DEPTH][tap] * table[rows[q][c / DEPTH][tap]][c];
            assert_true(result[q][c] == sum);
        }
    nb_region_release(&region);
    nb_expr_pool_release(&pool);
}

/* As in a decoder's mask, either of two axes may be the long one. */
static void tiles_lie_along_the_axis_that_is_long_in_the_run(void **state) {
    (void)state;
    enum { LONG = 500, MOST = 1 << 16 };
    static float result[LONG], terms[LONG];
    nb_expr_pool pool;
    assert_ok(nb_expr_pool_init(&pool));
    nb_region region = {.pool = &pool};
    nb_expr row = nb_region_add_axis(&region, nb_expr_pool_add_symbol(&pool, "m", 1, MOST), false);
    nb_expr columns = nb_expr_pool_add_symbol(&pool, "n", 1, MOST);
    nb_expr column = nb_region_add_axis(&region, columns, false);
    int sum = nb_region_apply(&region, NB_ADD, NB_FLOAT32,
                              nb_region_load(&region, NB_FLOAT32, 1, row, NB_ONE),
                              nb_region_load(&region, NB_FLOAT32, 1, column, NB_ONE), 0);
    nb_region_store(&region, sum, NB_FLOAT32, 0,
                    nb_expr_add(&pool, nb_expr_mul(&pool, row, columns), column));
    assert_ok(nb_region_finish(&region));
    nb_interpreter *interpreter;
    assert_ok(nb_interpreter_create(&region, 1, &interpreter));
    assert_ok(nb_interpreter_add_variants(interpreter, &region));
    void *workspace = nb_allocate_aligned(nb_interpreter_workspace(interpreter));
    assert_non_null(workspace);
    for (int axis = 0; axis < 2; axis++) {
        nb_sizes sizes;
        assert_ok(nb_sizes_init(&sizes, &pool, (int64_t[]){axis ? 1 : LONG, axis ? LONG : 1}));
        assert_int_equal(nb_interpreter_for(interpreter, &sizes)->indices.tile_axis, axis);
        for (int i = 0; i < LONG; i++)
            terms[i] = (float)(i + axis);
        nb_launch launch = {
            .sizes = &sizes, .slots = (void *[]){result, terms}, .workspace = workspace};
        nb_interpreter_run(interpreter, &launch,
                           (size_t[NB_MAX_SLOTS]){sizeof result, sizeof terms});
        for (int i = 0; i < LONG; i++)
            assert_true(result[i] == terms[i] + terms[0]);
        nb_sizes_release(&sizes);
    }
    nb_free(workspace);
    nb_interpreter_destroy(interpreter);
    nb_region_release(&region);
    nb_expr_pool_release(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_regions_match_a_plain_walk),
        cmocka_unit_test(an_empty_reduction_gives_its_identity),
        cmocka_unit_test(a_copy_converts_between_float_types),
        cmocka_unit_test(strides_that_leave_their_slots_read_zeros_and_write_nothing),
        cmocka_unit_test(heads_gather_their_channels_as_vectors),
        cmocka_unit_test(tiles_lie_along_the_axis_that_is_long_in_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
