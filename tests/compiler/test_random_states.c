/* Random graphs whose outputs feed their inputs, over several runs, against plain loops. */
#include "support/random.h"
#include "support/stateful.h"

/* A tensor is [2, N0, length, 8], for one of three lengths: 4, N1, or N1 + 2. */
typedef enum length { FIXED, PAST, PRESENT, LENGTH_COUNT } length;

enum { MOST_VALUES = 32, MOST_STATES = 3 };

typedef struct {
    uint64_t random;
    tensor *values[LENGTH_COUNT][MOST_VALUES];
    int counts[LENGTH_COUNT];
} drawing;

static int draw(drawing *d, int count) {
    return random_int(&d->random, 0, count - 1);
}

static tensor *any(drawing *d, length kind) {
    return d->values[kind][draw(d, d->counts[kind])];
}

static tensor *note(drawing *d, length kind, tensor *x) {
    return d->values[kind][d->counts[kind]++] = x;
}

static tensor *two_rows(drawing *d) {
    return slice(any(d, FIXED), 2, 1, 3, 1);
}

/* Of whole rows, or of single elements; two updates may meet. */
static tensor *scattered(drawing *d, tensor *x) {
    tensor *updates = two_rows(d);
    nb_scatter_mode mode = draw(d, 3) ? NB_SCATTER_REPLACE : NB_SCATTER_MAX;
    tensor *indices = input_between(NB_INT64, NB_DIMS(2, N0, 2, draw(d, 2) ? 1 : 8), -2, 1);
    return scatter_elements(x, expand(indices, shape_of(updates)), updates, 2, mode);
}

static tensor *changed(drawing *d, length kind, tensor *x) {
    switch (draw(d, 6)) {
    case 0: return activation(x, NB_ACTIVATION_TANH, NULL);
    case 1: return activation(subtract(x, any(d, kind)), NB_ACTIVATION_TANH, NULL);
    case 2: return activation(dense(x, 8, draw(d, 2)), NB_ACTIVATION_SIGMOID, NULL);
    case 3: return slice(x, 3, -1, INT64_MIN, -1);
    case 4: return kind == PAST ? relu(x) : scattered(d, x);
    default: {
        length other = d->counts[PRESENT] ? (length)draw(d, LENGTH_COUNT) : FIXED;
        tensor *sums = reduce(any(d, other), NB_REDUCTION_SUM, NB_DIMS(2), true);
        return multiply(x, activation(sums, NB_ACTIVATION_SIGMOID, NULL));
    }
    }
}

static int state_count(uint64_t seed) {
    return 1 + (int)(seed % MOST_STATES);
}

static void random_model(const void *parameter) {
    drawing d = {.random = *(const uint64_t *)parameter};
    int count = state_count(d.random);
    length kinds[MOST_STATES];
    tensor *next[MOST_STATES];
    for (int i = 0; i < count; i++) {
        kinds[i] = draw(&d, 2) ? FIXED : PAST;
        next[i] = kept(NB_FLOAT32, NB_DIMS(2, N0, kinds[i] == FIXED ? 4 : N1, 8));
    }
    note(&d, FIXED, input(NB_FLOAT32, NB_DIMS(2, N0, 4, 8)));
    for (int i = 0; i < count; i++)
        if (kinds[i] == PAST || draw(&d, 2))
            note(&d, kinds[i], next[i]);
    for (int turn = 0; turn < 3 * count; turn++) {
        int i = turn % count;
        if (kinds[i] == PAST) {
            next[i] = draw(&d, 8) ? next[i] : changed(&d, PAST, next[i]);
            next[i] = draw(&d, 8) ? join(next[i], two_rows(&d), 2) : join(two_rows(&d), next[i], 2);
            note(&d, kinds[i] = PRESENT, next[i]);
        } else if (draw(&d, 2)) {
            next[i] = draw(&d, 2)   ? scattered(&d, next[i])
                      : draw(&d, 3) ? changed(&d, kinds[i], next[i])
                                    : any(&d, kinds[i]);
            if (draw(&d, 2))
                note(&d, kinds[i], next[i]);
        }
        note(&d, FIXED, changed(&d, FIXED, any(&d, FIXED)));
    }
    expect(d.values[FIXED][d.counts[FIXED] - 1]);
    expect(any(&d, d.counts[PAST] ? (length)draw(&d, LENGTH_COUNT) : FIXED));
    for (int i = 0; i < count; i++)
        expect(next[i]);
}

static int states, in_place;

static subject subject_of(const uint64_t *seed) {
    int64_t least = *seed % 5 ? 1 : 2, most = *seed % 5 ? 3 : 2;
    return (subject){random_model,
                     seed,
                     *seed % 4 ? NB_PRECISION_FP32 : NB_PRECISION_FP16,
                     .min = {{least, 0}},
                     .opt = {{2, 2}},
                     .max = {{most, 7}},
                     .least_scale = 1};
}

static void check_runs(uint64_t seed) {
    sequence *q = start_sequence(subject_of(&seed), state_count(seed));
    for (int past = 0; past <= 4; past += 2)
        advance(q, (extents){{2, past}});
    for (int i = 0; i < q->state_count; i++, states++) {
        nb_state_info info;
        assert_ok(nb_engine_get_state_info(q->engine, i, &info));
        in_place += info.is_updated_in_place;
    }
}

static void random_states_are_right(void **state) {
    (void)state;
    for_each_seed(100, check_runs);
    print_message("%d of %d states are updated in place\n", in_place, states);
    assert_true(states < 100 || (in_place > states / 5 && in_place < states * 4 / 5));
}

#ifdef NB_WITH_CUDA
static void check_plan(uint64_t seed) {
    subject s = subject_of(&seed);
    const evaluation *definition = define_with_states(&s, state_count(seed));
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_target(builder, NB_TARGET_CUDA));
    assert_ok(nb_builder_set_compute_capability(builder, 90));
    assert_ok(nb_builder_assume_fusions(builder, seed % 2));
    assert_int_equal(nb_engine_state_count(build_with(builder, definition)), state_count(seed));
}

static void random_states_get_sound_plans_for_a_gpu(void **state) {
    (void)state;
    for_each_seed(100, check_plan);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(random_states_are_right),
#ifdef NB_WITH_CUDA
        TEST(random_states_get_sound_plans_for_a_gpu),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
