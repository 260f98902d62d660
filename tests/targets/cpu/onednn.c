/* The oneDNN tactic against the generated form, on seeded random problems. */
#include "problems.h"
#include "support/random.h"
#include "support/test.h"
#include "targets/cpu/clamp.h"
#include "targets/cpu/onednn/tactic.h"
#include <math.h>
#include <pthread.h>

enum { GUARD_BYTES = 256, GUARD = 0xA5 };

/* ---- Running ---- */

static nb_tactic *make(nb_device *device, problem *p, const char *spec, size_t limit) {
    nb_tactic *tactic = NULL;
    nb_status status = nb_cpu_backend.make_tactic(
        device, &(nb_problem){&p->step, &p->opt, limit, 0, &p->largest}, spec, &tactic);
    if (status != NB_OK)
        assert_int_equal(status, NB_ERROR_UNSUPPORTED);
    return tactic;
}

static nb_tactic *make_onednn(nb_device *device, problem *p) {
    nb_tactic *tactic = make(device, p, NB_ONEDNN, SIZE_MAX);
    require(tactic);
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

typedef struct {
    char *data[X];
} results;

static void release_results(results *all) {
    for (int slot = 0; slot < X; slot++)
        nb_free(all->data[slot]);
}

/* NB_ERROR_INTERNAL if the tactic writes out of bounds. */
static nb_status run(const nb_tactic *tactic, const problem *p, const nb_sizes *sizes,
                     results *all) {
    void *binding, *slots[SLOTS];
    NB_TRY(nb_tactic_bind(tactic, sizes, &binding));
    char *workspace = guarded(tactic->workspace);
    memcpy(slots, p->data, sizeof slots);
    for (int slot = 0; slot < X; slot++)
        slots[slot] = all->data[slot] = guarded(nb_operand_bytes(&p->slots[slot], sizes));
    nb_status status = tactic->methods->launch(
        tactic,
        &(nb_launch){.sizes = sizes, .binding = binding, .slots = slots, .workspace = workspace});
    bool ok = is_intact(workspace + tactic->workspace);
    for (int slot = 0; slot < X; slot++)
        ok &= is_intact(all->data[slot] + nb_operand_bytes(&p->slots[slot], sizes));
    nb_free(workspace);
    nb_tactic_unbind(tactic, binding);
    return ok ? status : NB_ERROR_INTERNAL;
}

/* The operands are multiples of 1/128, so the sums are exact and only activations can differ. The
 * gaps of a pitched result are compared too, and so have to stay NaNs. */
static bool agree(const problem *p, const nb_sizes *sizes, const results *got,
                  const results *wanted) {
    for (int slot = 0; slot < X; slot++) {
        nb_type type = p->slots[slot].view.type;
        double step = type == NB_FLOAT16 ? 0x1p-10 : type == NB_BFLOAT16 ? 0x1p-7 : 0;
        for (size_t i = 0; i < (size_t)nb_evaluate(sizes, p->slots[slot].elements); i++) {
            double a = nb_scalar_to_double(type, nb_scalar_load(type, got->data[slot], i));
            double b = nb_scalar_to_double(type, nb_scalar_load(type, wanted->data[slot], i));
            double most = type == NB_INT8 ? 1 : 1e-5 * (1 + fabs(b)) + step * fabs(b);
            if (!(isnan(b) ? isnan(a) : isinf(b) ? a == b : fabs(a - b) <= most))
                return false;
        }
    }
    return true;
}

/* NB_ERROR_INTERNAL for a wrong result. */
static nb_status compare(const nb_tactic *tactic, const nb_tactic *generated, const problem *p,
                         int64_t symbol) {
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &p->pool, &symbol));
    results got = {0}, wanted = {0};
    nb_status status = run(tactic, p, &sizes, &got);
    if (status == NB_OK)
        status = run(generated, p, &sizes, &wanted);
    if (status == NB_OK && !agree(p, &sizes, &got, &wanted))
        status = NB_ERROR_INTERNAL;
    release_results(&got);
    release_results(&wanted);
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
    make_batched_matmul(&p, batch_varies, DENSE);
    assert_ok(nb_sizes_init(&one, &p.pool, (int64_t[]){1}));
    assert_ok(nb_onednn_describe(&p.step, &p.slots[RESULT].view, &one, false, &call));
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

/* ---- How an epilogue is shared out ---- */

typedef enum { NO_REST, CLAMP, IN_PLACE, FROM_WORKSPACE } rest;

static rest rest_of(const nb_onednn_tactic *tactic) {
    if (!tactic->bridges[NB_FINISH].interpreter)
        return tactic->clamps ? CLAMP : NO_REST;
    return tactic->result.slot == NB_WORKSPACE_SLOT ? FROM_WORKSPACE : IN_PLACE;
}

typedef struct {
    int post_ops;
    rest rest;
} share;

/* Checks the results too, among which are a NaN and what follows from both infinities. */
static share share_out(nb_device *device, int taps, const recipe *epilogue) {
    problem p;
    make_plain(&p, taps, NB_FLOAT32, epilogue);
    nb_tactic *tactic = make_onednn(device, &p);
    nb_tactic *generated = make(device, &p, NB_GENERATED, SIZE_MAX);
    for (int64_t symbol = 1; symbol <= 4; symbol++)
        assert_ok(compare(tactic, generated, &p, symbol));
    const nb_onednn_tactic *own = (const nb_onednn_tactic *)tactic;
    assert_int_equal(own->post_ops.bias.type, NB_FLOAT32);
    for (int i = 0; !taps && !own->route.as_convolution && i < own->post_ops.count; i++)
        assert_int_not_equal(own->post_ops.items[i].kind, NB_POST_FUNCTION);
    share found = {own->post_ops.count, rest_of(own)};
    nb_tactic_destroy(tactic);
    nb_tactic_destroy(generated);
    release(&p);
    return found;
}

/* For a 1x1 convolution and a 3x3 one. What a matmul takes depends on the kernel that it gets. */
static void check_share(nb_device *device, const recipe *epilogue, share wanted) {
    static const int taps[] = {1, 3};
    share_out(device, 0, epilogue);
    for (size_t i = 0; i < COUNT_OF(taps); i++) {
        share got = share_out(device, taps[i], epilogue);
        if (NB_TRUSTS_POST_OPS ? got.post_ops != wanted.post_ops || got.rest != wanted.rest
                               : got.post_ops != 0)
            fail_msg("moves %d, %d, %d with %d taps: %d post-ops and rest %d", epilogue->moves[1],
                     epilogue->moves[2], epilogue->moves[3], taps[i], got.post_ops, got.rest);
    }
}

static void each_post_op_leaves_no_rest(void **device) {
    static const move moves[] = {ADD_RESIDUAL, HALVE,      FROM_ONE, LESS_ONE,
                                 NEGATE,       LEAKY_RELU, ABS,      SILU};
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        check_share(*device, &(recipe){{ADD_BIAS, moves[i]}, {DENSE}}, (share){1, NO_REST});
    check_share(*device, &(recipe){{ADD_BIAS, ADD_RESIDUAL, SILU, HALVE, LEAKY_RELU}, {DENSE}},
                (share){4, NO_REST});
}

static nb_label kernel_of_a_convolution(nb_device *device) {
    problem p;
    make_plain(&p, 1, NB_FLOAT32, &(recipe){{END}, {DENSE}});
    nb_tactic *tactic = make_onednn(device, &p);
    nb_label spec = tactic->spec;
    nb_tactic_destroy(tactic);
    release(&p);
    return spec;
}

/* On AVX2 all pass, in both versions. Other processors have other code. */
static void a_function_is_a_post_op_if_it_passes_its_trial(void **device) {
    static const struct {
        move move;
        nb_opcode code;
    } functions[] = {{GELU, NB_GELU}, {HARD_SWISH, NB_HARD_SWISH}, {SIGMOID, NB_SIGMOID}};
    nb_cpu_device *own = *device;
    assert_ok(nb_onednn_open(own));
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        nb_onednn_post_op op = {.kind = NB_POST_FUNCTION, .code = functions[i].code};
        bool passes;
        assert_ok(nb_onednn_is_faithful(own->onednn, &op, &passes));
        assert_true(passes || !strstr(kernel_of_a_convolution(*device).text, "avx2"));
        check_share(*device, &(recipe){{ADD_BIAS, functions[i].move}, {DENSE}},
                    passes ? (share){1, NO_REST} : (share){0, IN_PLACE});
    }
}

static void only_onednn_3_reads_further_operands(void **device) {
    static const move moves[] = {ADD_RESIDUAL, GATE, TIMES_GAIN, OVER_GAIN, LESS_GAIN};
    bool reads = nb_onednn_has_post_op(NB_POST_BY_CHANNEL, NB_MUL);
    assert_int_equal(reads, strncmp(nb_onednn_version().text, "oneDNN 2.", 9) != 0);
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        check_share(*device, &(recipe){{ADD_BIAS, SILU, moves[i]}, {DENSE}},
                    reads ? (share){2, NO_REST} : (share){1, IN_PLACE});
}

static void the_interpreter_does_the_rest(void **device) {
    static const struct {
        recipe epilogue;
        share wanted;
    } cases[] = {
        {{{ADD_BIAS}, {DENSE}}, {0, NO_REST}},
        {{{ADD_BIAS, RELU}, {DENSE}}, {0, CLAMP}},
        {{{ADD_BIAS, CAP, RELU}, {DENSE}}, {0, CLAMP}},
        {{{ADD_BIAS, ADD_RESIDUAL, RELU, CAP}, {DENSE}}, {1, CLAMP}},
        {{{ADD_BIAS, RELU, TIMES_GAIN}, {DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, HALVE, LESS_ONE}, {DENSE}}, {1, IN_PLACE}},
        {{{ADD_BIAS, TANH}, {DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, GELU_TANH}, {DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, ZERO_SLOPE}, {DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, FROM_RESIDUAL}, {DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, SILU, SQUARE}, {DENSE}}, {1, IN_PLACE}},
        {{{ADD_BIAS, ROUND_TO_HALF, SILU}, {DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, SILU}, {PLANAR}}, {1, FROM_WORKSPACE}},
        {{{ADD_BIAS, SILU}, {PITCHED}}, {1, FROM_WORKSPACE}},
        {{{ADD_BIAS, SILU}, {NARROW}}, {1, FROM_WORKSPACE}},
        {{{ADD_BIAS, RELU}, {QUANTIZED}}, {0, FROM_WORKSPACE}},
        {{{ADD_BIAS, KEEP, LEAKY_RELU}, {DENSE, DENSE}}, {0, IN_PLACE}},
        {{{ADD_BIAS, KEEP, RELU}, {DENSE, NARROW}}, {0, IN_PLACE}},
        {{{ADD_BIAS, SILU, KEEP}, {PITCHED, DENSE}}, {1, IN_PLACE}},
        {{{ADD_BIAS, KEEP, RELU}, {NARROW, PLANAR}}, {0, FROM_WORKSPACE}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_share(*device, &cases[i].epilogue, cases[i].wanted);
}

static void a_matmul_writes_a_pitched_result_where_it_lies(void **device) {
    problem p;
    make_batched_matmul(&p, true, PITCHED);
    nb_tactic *tactic = make_onednn(*device, &p);
    nb_tactic *generated = make(*device, &p, NB_GENERATED, SIZE_MAX);
    assert_int_equal(rest_of((const nb_onednn_tactic *)tactic), NO_REST);
    assert_ok(compare(tactic, generated, &p, 4));
    nb_tactic_destroy(tactic);
    nb_tactic_destroy(generated);
    release(&p);
}

/* The BLAS routine would take the pitch, but packs the weights anew in every call. */
static void a_pitch_does_not_send_a_matmul_to_blas(void **device) {
    nb_label specs[2];
    for (int gap = 0; gap < 2; gap++) {
        problem p;
        make_plain(&p, 0, NB_FLOAT32, &(recipe){{END}, {DENSE}});
        p.step.x.strides[1] = nb_expr_plus(&p.pool, p.step.x.strides[1], gap);
        nb_tactic *tactic = make_onednn(*device, &p);
        specs[gap] = tactic->spec;
        nb_tactic_destroy(tactic);
        release(&p);
    }
    assert_int_equal(!strstr(specs[1].text, "gemm:"), !strstr(specs[0].text, "gemm:"));
}

/* Each operand's last elements are spoiled in turn. */
static void a_screened_clip_keeps_every_nan(void **device) {
    problem p;
    make_widening(&p);
    nb_tactic *tactic = make_onednn(*device, &p);
    nb_tactic *generated = make(*device, &p, NB_GENERATED, SIZE_MAX);
    assert_int_equal(((const nb_onednn_tactic *)tactic)->screens, NB_TRUSTS_POST_OPS);
    assert_ok(compare(tactic, generated, &p, 4));
    for (int slot = X; slot <= BIAS; slot++) {
        float *end = (float *)p.data[slot] + most_bytes(&p, slot) / sizeof(float);
        end[-1] = NAN;
        assert_ok(compare(tactic, generated, &p, 4));
        end[-1] = slot == BIAS ? 0 : INFINITY;
        end[-2] = -INFINITY;
        assert_ok(compare(tactic, generated, &p, 4));
        end[-1] = end[-2] = 0;
    }
    assert_false(nb_cpu_are_moderate((const float[]){0, -1e13F}, 2, 1));
    assert_true(nb_cpu_are_moderate((const float[]){0, -1e12F}, 2, 1));
    nb_tactic_destroy(tactic);
    nb_tactic_destroy(generated);
    release(&p);
}

#ifdef __x86_64__
/* A leaky ReLU with no slope is oneDNN's plain one, which turns a NaN into 0. */
static void a_function_that_hides_a_nan_fails_its_trial(void **device) {
    (void)device;
    nb_cpu_device *own;
    bool is_faithful;
    assert_ok(nb_cpu_backend.open(&(nb_device_options){.threads = 1}, (nb_device **)&own));
    assert_ok(nb_onednn_open(own));
    assert_ok(nb_onednn_is_faithful(own->onednn, &(nb_onednn_post_op){.kind = NB_POST_LEAKY_RELU},
                                    &is_faithful));
    assert_false(is_faithful);
    nb_cpu_backend.close(&own->base);
}
#endif
#endif

static const recipe usual = {{ADD_BIAS, ADD_RESIDUAL, RELU}, {DENSE}};

/* As a damaged engine file might have it. */
static void an_operand_that_is_too_short_is_refused(void **device) {
    static const int slots[] = {RESULT, X, W, BIAS, RESIDUAL};
    for (size_t i = 0; i < COUNT_OF(slots); i++) {
#ifndef __x86_64__
        if (slots[i] == RESIDUAL) /* oneDNN is not given it */
            continue;
#endif
        problem p;
        results all = {0};
        make_plain(&p, 3, NB_FLOAT32, &usual);
        p.slots[slots[i]].elements = nb_expr_plus(&p.pool, p.slots[slots[i]].elements, -1);
        nb_tactic *tactic = make_onednn(*device, &p);
        assert_int_equal(run(tactic, &p, &p.opt, &all), NB_ERROR_INVALID_ARGUMENT);
        release_results(&all);
        nb_tactic_destroy(tactic);
        release(&p);
    }
}

/* Once packed, the originals are not read again: not at other sizes, nor by another tactic. */
static void fixed_weights_are_packed_once(void **device) {
    problem p;
    make_plain(&p, 3, NB_FLOAT32, &usual);
    nb_tactic *first = make_onednn(*device, &p);
    nb_tactic *second = make_onednn(*device, &p);
    nb_sizes one;
    results before = {0}, after = {0};
    assert_ok(nb_sizes_init(&one, &p.pool, (int64_t[]){1}));
    assert_ok(run(first, &p, &p.opt, &before));
    memset(p.data[W], 0xFF, most_bytes(&p, W));
    assert_ok(run(second, &p, &one, &after));
    assert_true(agree(&p, &one, &after, &before));
    release_results(&before);
    release_results(&after);
    nb_sizes_release(&one);
    nb_tactic_destroy(first);
    nb_tactic_destroy(second);
    release(&p);
}

static void sizes_past_the_workspace_limit_are_declined(void **device) {
    problem p;
    make_plain(&p, 3, NB_FLOAT16, &usual);
    assert_null(make(*device, &p, NB_ONEDNN, 1024));
    nb_tactic *roomy = make_onednn(*device, &p);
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
    make_plain(&p, 3, NB_FLOAT16, &usual);
    nb_tactic *tactic = make_onednn(*device, &p);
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
        cmocka_unit_test(each_post_op_leaves_no_rest),
        cmocka_unit_test(a_function_is_a_post_op_if_it_passes_its_trial),
        cmocka_unit_test(only_onednn_3_reads_further_operands),
        cmocka_unit_test(the_interpreter_does_the_rest),
        cmocka_unit_test(a_matmul_writes_a_pitched_result_where_it_lies),
        cmocka_unit_test(a_pitch_does_not_send_a_matmul_to_blas),
        cmocka_unit_test(a_screened_clip_keeps_every_nan),
#ifdef __x86_64__
        cmocka_unit_test(a_function_that_hides_a_nan_fails_its_trial),
#endif
#endif
        cmocka_unit_test(an_operand_that_is_too_short_is_refused),
        cmocka_unit_test(fixed_weights_are_packed_once),
        cmocka_unit_test(sizes_past_the_workspace_limit_are_declined),
        cmocka_unit_test(threads_share_a_tactic),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
