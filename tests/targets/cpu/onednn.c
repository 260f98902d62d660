/* The oneDNN tactic against the generated form, on seeded random problems. */
#include "targets/cpu/onednn/onednn.h"
#include "choices.h"
#include "support/test.h"
#include <math.h>
#include <pthread.h>

enum { RESULT, X, W, BIAS, RESIDUAL, SLOTS };
enum { GUARD_BYTES = 256, GUARD = 0xA5 };

/* A step whose sizes follow one symbol, which runs from 1 to 4 and is 2 at `opt`. */
typedef struct {
    uint64_t seed;
    nb_expr_pool pool;
    nb_expr symbol;
    nb_slot slots[SLOTS];
    nb_step step;
    nb_sizes opt;
    void *data[SLOTS]; /* the operands, large enough for any size */
} problem;

static nb_expr number(problem *p, int64_t value) {
    return nb_expr_number(&p->pool, value);
}

static nb_expr perhaps_dynamic(problem *p, int64_t least) {
    return one_in(&p->seed, 3) ? nb_expr_plus(&p->pool, p->symbol, least - 1) : number(p, least);
}

static void begin(problem *p, uint64_t seed, nb_step_kind kind) {
    static const nb_type types[] = {NB_FLOAT32, NB_FLOAT32, NB_FLOAT32, NB_FLOAT32,
                                    NB_FLOAT32, NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16};
    *p = (problem){.seed = seed};
    assert_ok(nb_expr_pool_init(&p->pool));
    p->symbol = nb_expr_pool_add_symbol(&p->pool, "n", 1, 4);
    p->step = (nb_step){.kind = kind, .pool = &p->pool, .slot_count = SLOTS, .slots = p->slots};
    for (int slot = 0; slot < SLOTS; slot++)
        p->slots[slot].type =
            slot == W || slot == BIAS ? p->slots[X].type : ANY_OF(&p->seed, types);
    p->slots[W].constant = !one_in(&p->seed, 3);
}

static nb_view dense(problem *p, int slot, nb_shape shape, nb_layout layout) {
    p->slots[slot].elements = nb_shape_volume(&p->pool, &shape);
    return nb_dense_view(&p->pool, slot, p->slots[slot].type, shape,
                         nb_layout_order(layout, shape.rank));
}

static size_t most_bytes(const problem *p, int slot) {
    return (size_t)nb_expr_high(&p->pool, p->slots[slot].elements) *
           nb_type_size(p->slots[slot].type);
}

static void choose_epilogue(problem *p) {
    static const nb_opcode activations[] = {NB_SIGMOID, NB_TANH,      NB_SILU,
                                            NB_GELU,    NB_GELU_TANH, NB_HARD_SWISH};
    static const double bounds[][2] = {{0, INFINITY}, {0, 6}, {-INFINITY, 0.5}, {-0.25, 0.75}};
    nb_step *step = &p->step;
    const double *range = ANY_OF(&p->seed, bounds);
    nb_epilogue *epilogue = &step->attributes.epilogue;
    *epilogue = (nb_epilogue){.low = range[0], .high = range[1]};
    epilogue->has_bias = one_in(&p->seed, 2);
    epilogue->has_residual = one_in(&p->seed, 2);
    epilogue->activation = one_in(&p->seed, 3) ? ANY_OF(&p->seed, activations) : NB_NO_OPCODE;
    epilogue->clamps = one_in(&p->seed, 3);
    bool is_conv = step->kind == NB_STEP_CONV;
    step->bias =
        dense(p, BIAS, (nb_shape){1, {step->result.shape.d[is_conv ? 1 : 2]}}, NB_LAYOUT_LINEAR);
    step->residual = dense(p, RESIDUAL, step->result.shape,
                           is_conv ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR);
}

static void complete(problem *p) {
    choose_epilogue(p);
    assert_ok(nb_step_generate(&p->step));
    assert_ok(nb_sizes_init(&p->opt, &p->pool, (int64_t[]){2}));
    for (int slot = X; slot < SLOTS; slot++) {
        nb_type type = p->slots[slot].type;
        p->data[slot] = nb_allocate_aligned(most_bytes(p, slot));
        for (size_t i = 0; i < most_bytes(p, slot) / nb_type_size(type); i++)
            nb_scalar_store(type, p->data[slot], i,
                            nb_scalar_of(type, (double)between(&p->seed, -64, 64) / 128));
    }
}

static void release(problem *p) {
    for (int slot = 0; slot < SLOTS; slot++)
        nb_free(p->data[slot]);
    nb_region_release(&p->step.region);
    nb_sizes_release(&p->opt);
    nb_expr_pool_release(&p->pool);
}

/* ---- Problems ---- */

static void add_spatial_axis(problem *p, nb_shape *x, nb_shape *w, nb_shape *result) {
    nb_expr_pool *pool = &p->pool;
    nb_attributes *is = &p->step.attributes;
    int axis = x->rank - 2;
    int64_t taps = one_in(&p->seed, 3) ? 1 : between(&p->seed, 1, 4);
    int64_t stride = is->stride[axis] = one_in(&p->seed, 2) ? 1 : between(&p->seed, 1, 3);
    is->dilation[axis] = one_in(&p->seed, 4) ? 2 : 1;
    int64_t span = (taps - 1) * is->dilation[axis] + 1, after = between(&p->seed, 0, span / 2);
    is->padding[axis] = one_in(&p->seed, 8) ? nb_expr_mod(pool, p->symbol, number(p, 2))
                                            : number(p, between(&p->seed, 0, span / 2));
    nb_expr extent =
        perhaps_dynamic(p, span + between(&p->seed, is->transposed, axis == 1 ? 9 : 3));
    nb_expr margin = nb_expr_plus(pool, is->padding[axis], after - span);
    x->d[x->rank++] = extent;
    w->d[w->rank++] = number(p, taps);
    result->d[result->rank++] =
        is->transposed
            ? nb_expr_plus(pool, nb_expr_sub(pool, nb_expr_times(pool, extent, stride), margin),
                           between(&p->seed, -stride, -1))
            : nb_expr_plus(
                  pool, nb_expr_div(pool, nb_expr_add(pool, extent, margin), number(p, stride)), 1);
}

/* The shapes have their first two axes. */
static void complete_convolution(problem *p, nb_shape x, nb_shape w, nb_shape result) {
    nb_step *step = &p->step;
    for (int axes = one_in(&p->seed, 6) ? 3 : 2; axes > 0; axes--)
        add_spatial_axis(p, &x, &w, &result);
    step->x = dense(p, X, x, NB_LAYOUT_CHANNELS_LAST);
    step->w = dense(p, W, w, one_in(&p->seed, 2) ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST);
    step->result =
        dense(p, RESULT, result, one_in(&p->seed, 5) ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST);
    complete(p);
}

/* Wide enough to be unfolded, where that pays. */
static void make_wide_convolution(problem *p, uint64_t seed) {
    begin(p, seed, NB_STEP_CONV);
    nb_expr batch = perhaps_dynamic(p, 1), channels = number(p, 8), maps = number(p, 128);
    p->slots[W].constant = true;
    p->step.attributes = (nb_attributes){.groups = 1};
    complete_convolution(p, (nb_shape){2, {batch, channels}}, (nb_shape){2, {maps, channels}},
                         (nb_shape){2, {batch, maps}});
}

/* Padding that oneDNN's kernels do not take: wider than their unrolling, or negative. */
static void make_oddly_padded_convolution(problem *p, uint64_t seed) {
    begin(p, seed, NB_STEP_CONV);
    nb_step *step = &p->step;
    nb_expr eight = number(p, 8), batch = perhaps_dynamic(p, 1);
    nb_shape x = {4, {batch, eight}}, w = {4, {eight, eight}}, result = x;
    step->attributes = (nb_attributes){.groups = 1, .stride = {1, 1}, .dilation = {1, 1}};
    for (int axis = 2; axis < 4; axis++) {
        int64_t taps = between(&p->seed, 1, 9);
        step->attributes.padding[axis - 2] = number(p, between(&p->seed, -2, 9));
        x.d[axis] = perhaps_dynamic(p, 10);
        w.d[axis] = number(p, taps);
        result.d[axis] = nb_expr_plus(&p->pool, x.d[axis], between(&p->seed, -8, 4));
    }
    step->x = dense(p, X, x, NB_LAYOUT_CHANNELS_LAST);
    step->w = dense(p, W, w, NB_LAYOUT_LINEAR);
    step->result = dense(p, RESULT, result, NB_LAYOUT_CHANNELS_LAST);
    complete(p);
}

static void make_convolution(problem *p, uint64_t seed) {
    static const int64_t widths[] = {1, 3, 8, 16, 20, 32};
    begin(p, seed, NB_STEP_CONV);
    nb_step *step = &p->step;
    bool depthwise = one_in(&p->seed, 4);
    int64_t groups = depthwise ? ANY_OF(&p->seed, widths) : one_in(&p->seed, 4) ? 2 : 1;
    int64_t channels = depthwise ? 1 : ANY_OF(&p->seed, widths);
    nb_expr maps = number(p, groups * (depthwise ? 1 : ANY_OF(&p->seed, widths)));
    nb_expr batch = perhaps_dynamic(p, 1);
    nb_shape x = {2, {batch, number(p, groups * channels)}}, w = {2, {maps, number(p, channels)}},
             result = {2, {batch, maps}};
    step->attributes = (nb_attributes){.groups = groups, .transposed = one_in(&p->seed, 4)};
    complete_convolution(p, x, w, result);
}

/* Transposed or not, with gaps, an offset, and a batch that is outermost, interleaved or repeated.
 */
static nb_view matrices(problem *p, int slot, nb_shape shape) {
    static const nb_order orders[] = {{{0, 1, 2}}, {{0, 2, 1}}, {{1, 0, 2}}, {{2, 0, 1}}};
    nb_order order = ANY_OF(&p->seed, orders);
    nb_shape whole = shape;
    int64_t gap = one_in(&p->seed, 3) ? between(&p->seed, 1, 5) : 0;
    whole.d[order.axis[2]] = nb_expr_plus(&p->pool, whole.d[order.axis[2]], gap);
    p->slots[slot].elements = nb_shape_volume(&p->pool, &whole);
    nb_view view = nb_dense_view(&p->pool, slot, p->slots[slot].type, whole, order);
    view.shape = shape;
    view.offset = number(p, between(&p->seed, 0, gap));
    if (one_in(&p->seed, 6))
        view.strides[0] = NB_ZERO;
    return view;
}

static void make_matmul(problem *p, uint64_t seed) {
    static const int64_t extents[] = {1, 2, 7, 16, 33, 64}, batches[] = {1, 1, 2, 3};
    begin(p, seed, NB_STEP_MATMUL);
    nb_expr d[4];
    for (int i = 0; i < 4; i++)
        d[i] = perhaps_dynamic(p, i ? ANY_OF(&p->seed, extents) : ANY_OF(&p->seed, batches));
    p->step.x = matrices(p, X, (nb_shape){3, {d[0], d[1], d[2]}});
    p->step.w = matrices(p, W, (nb_shape){3, {d[0], d[2], d[3]}});
    p->step.result = dense(p, RESULT, (nb_shape){3, {d[0], d[1], d[3]}}, NB_LAYOUT_LINEAR);
    complete(p);
}

/* ---- Running ---- */

static nb_tactic *make(nb_device *device, problem *p, const char *spec, size_t limit) {
    nb_tactic *tactic = NULL;
    nb_status status = nb_cpu_backend.make_tactic(
        device, &(nb_problem){&p->step, &p->opt, limit, 0}, spec, &tactic);
    if (status != NB_OK)
        assert_int_equal(status, NB_ERROR_UNSUPPORTED);
    return tactic;
}

static char *guarded(size_t size) {
    char *memory = nb_allocate_aligned(size + GUARD_BYTES);
    memset(memory, 0xFF, size); /* NaN in every type */
    memset(memory + size, GUARD, GUARD_BYTES);
    return memory;
}

static bool is_intact(const char *guard) {
    return guard[0] == (char)GUARD && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0;
}

/* The result, or NULL if the tactic declines the sizes or writes out of bounds. */
static void *run(const nb_tactic *tactic, const problem *p, const nb_sizes *sizes,
                 nb_status *status) {
    void *binding, *slots[SLOTS];
    *status = nb_tactic_bind(tactic, sizes, &binding);
    if (*status != NB_OK)
        return NULL;
    size_t bytes =
        (size_t)nb_evaluate(sizes, p->slots[RESULT].elements) * nb_type_size(p->slots[RESULT].type);
    char *result = guarded(bytes), *workspace = guarded(tactic->workspace);
    for (int slot = 0; slot < SLOTS; slot++)
        slots[slot] = slot == RESULT ? result : p->data[slot];
    *status = tactic->methods->launch(
        tactic,
        &(nb_launch){.sizes = sizes, .binding = binding, .slots = slots, .workspace = workspace});
    if (!is_intact(result + bytes) || !is_intact(workspace + tactic->workspace))
        *status = NB_ERROR_INTERNAL;
    nb_free(workspace);
    nb_tactic_unbind(tactic, binding);
    return result;
}

/* The operands are multiples of 1/128, so the sums are exact and only activations can differ. */
static bool agree(const problem *p, const nb_sizes *sizes, const void *got, const void *wanted) {
    nb_type type = p->slots[RESULT].type;
    double step = type == NB_FLOAT16 ? 0x1p-10 : type == NB_BFLOAT16 ? 0x1p-7 : 0;
    for (size_t i = 0; i < (size_t)nb_evaluate(sizes, p->slots[RESULT].elements); i++) {
        double a = nb_scalar_load(type, got, i).real, b = nb_scalar_load(type, wanted, i).real;
        if (!(fabs(a - b) <= 1e-5 * (1 + fabs(b)) + step * fabs(b)))
            return false;
    }
    return true;
}

/* NB_ERROR_INTERNAL for a wrong result. */
static nb_status compare(const nb_tactic *tactic, const nb_tactic *generated, const problem *p,
                         int64_t symbol) {
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &p->pool, &symbol));
    nb_status status;
    void *got = run(tactic, p, &sizes, &status);
    void *wanted = status == NB_OK ? run(generated, p, &sizes, &status) : NULL;
    if (status == NB_OK && !agree(p, &sizes, got, wanted))
        status = NB_ERROR_INTERNAL;
    nb_free(got);
    nb_free(wanted);
    nb_sizes_release(&sizes);
    return status;
}

static void check_random(nb_device *device, void (*make_problem)(problem *, uint64_t), int count,
                         int least_percent) {
    int taken = 0, wrong = 0;
    seeds range = random_seeds((uint64_t)count);
    for (int seed = (int)range.first; seed < (int)range.end; seed++) {
        problem p;
        make_problem(&p, (uint64_t)seed);
        nb_tactic *tactic = make(device, &p, NB_ONEDNN, SIZE_MAX);
        nb_tactic *generated = make(device, &p, NB_GENERATED, SIZE_MAX);
        for (int64_t symbol = 1; tactic && symbol <= 4; symbol *= 2) {
            nb_status status = compare(tactic, generated, &p, symbol);
            taken += status == NB_OK;
            if (status == NB_OK || (status == NB_ERROR_UNSUPPORTED && symbol != 2))
                continue;
            print_error("seed %d, n = %d: \"%s\" fails %s\n", seed, (int)symbol, tactic->spec.text,
                        nb_step_label(&p.step).text);
            wrong++;
        }
        nb_tactic_destroy(tactic);
        nb_tactic_destroy(generated);
        release(&p);
    }
    assert_int_equal(wrong, 0);
    assert_in_range(100 * (uint64_t)taken / (3 * (range.end - range.first)), least_percent, 100);
}

/* ---- Tests ---- */

static void convolutions_match_the_generated_form(void **device) {
    check_random(*device, make_convolution, 200, 75);
}

static void wide_convolutions_match_the_generated_form(void **device) {
    check_random(*device, make_wide_convolution, 30, 95);
}

static void any_padding_reaches_a_quick_kernel(void **device) {
    check_random(*device, make_oddly_padded_convolution, 30, 95);
}

static void matmuls_match_the_generated_form(void **device) {
    check_random(*device, make_matmul, 400, 95);
}

#ifdef NB_WITH_ONEDNN
/* A matmul whose batch is n, or else 1, at the size where n is 1. */
static void check_matmul_rank(bool batch_varies, int64_t rank) {
    problem p;
    nb_sizes one;
    nb_onednn_call call;
    begin(&p, 0, NB_STEP_MATMUL);
    nb_expr batch = batch_varies ? p.symbol : NB_ONE, wide = number(&p, 16);
    p.step.x = dense(&p, X, (nb_shape){3, {batch, p.symbol, wide}}, NB_LAYOUT_LINEAR);
    p.step.w = dense(&p, W, (nb_shape){3, {batch, wide, wide}}, NB_LAYOUT_LINEAR);
    p.step.result = dense(&p, RESULT, p.step.x.shape, NB_LAYOUT_LINEAR);
    complete(&p);
    assert_ok(nb_sizes_init(&one, &p.pool, (int64_t[]){1}));
    assert_ok(nb_onednn_describe(&p.step, &one, false, &call));
    const nb_onednn_tensor *tensors[] = {&call.x, &call.w, &call.bias, &call.result};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        assert_int_equal(tensors[i]->rank, rank);
    nb_sizes_release(&one);
    release(&p);
}

/* Only then does oneDNN 2 block the weights. All sizes have to get one rank, to share them. */
static void a_matmul_that_never_has_a_batch_has_rank_2(void **device) {
    (void)device;
    check_matmul_rank(false, 2);
    check_matmul_rank(true, 3);
}
#endif

/* A 3x3 convolution of 16 channels over n images, with fixed weights. */
static void make_plain(problem *p, nb_type type) {
    begin(p, 0, NB_STEP_CONV);
    for (int slot = 0; slot < SLOTS; slot++)
        p->slots[slot] = (nb_slot){.type = type, .constant = slot == W};
    nb_expr wide = number(p, 16), three = number(p, 3);
    nb_shape image = {4, {p->symbol, wide, wide, wide}};
    p->step.attributes = (nb_attributes){
        .groups = 1, .stride = {1, 1}, .dilation = {1, 1}, .padding = {NB_ONE, NB_ONE}};
    p->step.x = dense(p, X, image, NB_LAYOUT_CHANNELS_LAST);
    p->step.w = dense(p, W, (nb_shape){4, {wide, wide, three, three}}, NB_LAYOUT_LINEAR);
    p->step.result = dense(p, RESULT, image, NB_LAYOUT_CHANNELS_LAST);
    complete(p);
}

/* Once packed, the originals are not read again: not at other sizes, nor by another tactic. */
static void fixed_weights_are_packed_once(void **device) {
    problem p;
    make_plain(&p, NB_FLOAT32);
    nb_tactic *first = make(*device, &p, NB_ONEDNN, SIZE_MAX);
    nb_tactic *second = make(*device, &p, NB_ONEDNN, SIZE_MAX);
    nb_sizes one;
    nb_status status;
    assert_ok(nb_sizes_init(&one, &p.pool, (int64_t[]){1}));
    void *before = run(first, &p, &p.opt, &status);
    assert_ok(status);
    memset(p.data[W], 0xFF, most_bytes(&p, W));
    void *after = run(second, &p, &one, &status);
    assert_ok(status);
    assert_true(agree(&p, &one, after, before));
    nb_free(before);
    nb_free(after);
    nb_sizes_release(&one);
    nb_tactic_destroy(first);
    nb_tactic_destroy(second);
    release(&p);
}

static void sizes_past_the_workspace_limit_are_declined(void **device) {
    problem p;
    make_plain(&p, NB_FLOAT16);
    assert_null(make(*device, &p, NB_ONEDNN, 1024));
    nb_tactic *roomy = make(*device, &p, NB_ONEDNN, SIZE_MAX);
    nb_tactic *tight = make(*device, &p, NB_ONEDNN, roomy->workspace - 1);
    assert_in_range(tight->workspace, 1, roomy->workspace - 1);
    assert_ok(compare(tight, roomy, &p, 2));
    assert_int_equal(compare(tight, roomy, &p, 4), NB_ERROR_UNSUPPORTED);
    nb_tactic_destroy(roomy);
    nb_tactic_destroy(tight);
    release(&p);
}

typedef struct {
    const problem *problem;
    const nb_tactic *tactic, *generated;
    nb_status status;
    pthread_t thread;
} worker;

static void *work(void *state) {
    worker *w = state;
    for (int i = 0; w->status == NB_OK && i < 8; i++)
        w->status = compare(w->tactic, w->generated, w->problem, 1 + i % 4);
    return NULL;
}

static void threads_share_a_tactic(void **device) {
    problem p;
    make_plain(&p, NB_FLOAT16);
    nb_tactic *tactic = make(*device, &p, NB_ONEDNN, SIZE_MAX);
    nb_tactic *generated = make(*device, &p, NB_GENERATED, SIZE_MAX);
    worker workers[4];
    for (size_t i = 0; i < NB_COUNT(workers); i++) {
        workers[i] = (worker){&p, tactic, generated, .status = NB_OK};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < NB_COUNT(workers); i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < NB_COUNT(workers); i++)
        assert_ok(workers[i].status);
    nb_tactic_destroy(tactic);
    nb_tactic_destroy(generated);
    release(&p);
}

static int open_device(void **device) {
    return nb_cpu_backend.open(&(nb_device_options){.threads = 3}, (nb_device **)device) != NB_OK;
}

static int close_device(void **device) {
    nb_cpu_backend.close(*device);
    return 0;
}

int main(void) {
#ifndef NB_WITH_ONEDNN
    print_message("skipped: netbuild was compiled without oneDNN\n");
    return EXIT_SKIPPED;
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_match_the_generated_form),
        cmocka_unit_test(wide_convolutions_match_the_generated_form),
        cmocka_unit_test(any_padding_reaches_a_quick_kernel),
        cmocka_unit_test(matmuls_match_the_generated_form),
#ifdef NB_WITH_ONEDNN
        cmocka_unit_test(a_matmul_that_never_has_a_batch_has_rank_2),
#endif
        cmocka_unit_test(fixed_weights_are_packed_once),
        cmocka_unit_test(sizes_past_the_workspace_limit_are_declined),
        cmocka_unit_test(threads_share_a_tactic),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
