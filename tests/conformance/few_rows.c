/* The `gemv` kernel: products of few rows, with a norm before them and a gate after them. */
#include "conformance/fusing.h"
#include "support/codes.h"
#include "support/description.h"
#include "support/random.h"
#include "support/tactics.h"
#include <math.h>

typedef struct layer {
    nb_type type;
    int64_t depth, columns;
    enum { NO_NORM, RMS, LAYER, RMS_OF_A_SUM, KEPT_NORM, NORM_COUNT } norm;
    enum { NO_GATE, TWO_PRODUCTS, HALVES, KEPT_GATE, GATE_COUNT } gate;
    code_format format; /* with no codes, the weights are floats */
} layer;

/* Of three rows or more, one has a NaN and one an infinity. */
static tensor *rows(const layer *p) {
    tensor *x = input(p->format.type ? p->format.type : NB_FLOAT32, NB_DIMS(N0, p->depth));
    store_as(p->type, NB_LAYOUT_LINEAR);
    if (x->dims.d[0] > 2) {
        x->values[p->depth] = NAN;
        x->values[x->count - 1] = INFINITY;
    }
    return x;
}

static tensor *project(const layer *p, tensor *x, int64_t columns) {
    if (!p->format.codes)
        return dense(x, columns, false);
    tensor *w = dequantized_weights(p->format, x->dims.d[1], columns);
    return matrix_multiply(x, w, (nb_matrix_multiply_options){0});
}

static tensor *normalize(const layer *p, tensor *x) {
    if (p->norm == RMS_OF_A_SUM)
        expect(x = add(x, rows(p)));
    x = p->norm == NO_NORM ? x
        : p->norm == LAYER ? layer_normalization(x, 1)
                           : rms_normalization(x);
    if (p->norm == KEPT_NORM) {
        expect(x);
        store_as(p->type, NB_LAYOUT_LINEAR);
    }
    return x;
}

static tensor *silu(tensor *x) {
    return multiply(x, activation(x, NB_ACTIVATION_SIGMOID, NULL));
}

static tensor *gated(const layer *p, tensor *x) {
    int64_t n = p->columns, width = p->gate == HALVES ? 2 * n : n;
    tensor *y = add(project(p, x, width), weights(x->type, NB_DIMS(width), -0.5, 0.5));
    if (p->gate == HALVES)
        return multiply(silu(slice(y, 1, n, 2 * n, 1)), slice(y, 1, 0, n, 1));
    if (p->gate == NO_GATE)
        return add(y, input(x->type, NB_DIMS(N0, n)));
    y = silu(y);
    if (p->gate == KEPT_GATE)
        expect(y);
    return multiply(y, project(p, x, n));
}

static void one_layer(const void *parameter) {
    const layer *p = parameter;
    expect(gated(p, normalize(p, rows(p))));
}

static nb_precision precision_of(nb_type type) {
    return type == NB_FLOAT16    ? NB_PRECISION_FP16
           : type == NB_BFLOAT16 ? NB_PRECISION_BF16
                                 : NB_PRECISION_FP32;
}

/* ---- Any sizes, in any tiling ---- */

static code_format random_format(uint64_t *random, uint64_t kind) {
    static const nb_type codes[] = {NB_UINT4, NB_INT8, NB_UINT4, NB_INT2};
    static const nb_type scales[] = {NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16};
    static const int64_t blocks[] = {16, 32, 32, 48, 64, 128, 512, BY_CHANNEL};
    kind %= COUNT_OF(codes);
    code_format format = {codes[kind], .has_table = kind == 2};
    format.block = blocks[random_int(random, 0, COUNT_OF(blocks) - 1)];
    format.type = scales[random_int(random, 0, COUNT_OF(scales) - 1)];
    if (!format.has_table)
        format.zero_points = (zero_kind)random_int(random, NO_ZERO_POINTS, REAL_ZERO_POINTS);
    return format;
}

static nb_type random_type(uint64_t *random) {
    static const nb_type types[] = {NB_FLOAT16, NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    return types[random_int(random, 0, COUNT_OF(types) - 1)];
}

/* Scales of 16 bits give the whole network their type. */
static void match_types(layer *p) {
    if (p->format.codes && p->format.type != NB_FLOAT32)
        p->format.type = p->type;
}

static void check_random_layer(uint64_t seed) {
    uint64_t random = seed;
    layer p = {random_type(&random), .norm = (int)((seed + 1) % NORM_COUNT)};
    p.gate = p.norm == NO_NORM ? random_int(&random, 1, GATE_COUNT - 1) : (int)(seed % GATE_COUNT);
    if (seed % 3)
        p.format = random_format(&random, seed - seed / 3 - 1);
    match_types(&p);
    p.depth = random_int(&random, 0, 2) ? 8 * random_int(&random, 2, 150)
                                        : 256 * random_int(&random, 1, 6);
    p.depth += p.format.codes && p.norm == NO_NORM ? random_int(&random, 0, 7) : 0;
    p.columns = p.format.codes ? random_int(&random, 9, 70) : 8 * random_int(&random, 1, 9);
    nb_label spec = {""};
    nb_label_append(&spec, "gemv channels=%d warps=%d stages=%d blocks=1",
                    p.gate == NO_GATE ? 4 << random_int(&random, 0, 2) : 16,
                    4 << random_int(&random, 0, 2 - (compute_capability() == 75)),
                    random_int(&random, 1, 3));
    int most = random_int(&random, 3, 11);
    nb_engine *engine =
        conform_fused((subject){one_layer, &p, precision_of(p.type), RANGE(0, 1, most)},
                      (forced){1, .steps = 1, .specs = {spec.text}});
    assert_int_equal(count_steps(engine, "-bit [") > 0, p.format.codes != NB_TYPE_NONE);
}

static void random_layers_of_few_rows_are_right(void **state) {
    (void)state;
    for_each_seed(6, check_random_layer);
}

static void check_random_codes_in_gemm(uint64_t seed) {
    static const int shapes[][5] = {{16, 64, 1, 2},    {32, 32, 2, 1},    {128, 64, 4, 2},
                                    {64, 96, 4, 1, 1}, {64, 32, 4, 1, 1}, {128, 128, 8, 1, 1}};
    uint64_t random = seed;
    layer p = {.type = compute_capability() == 75 ? NB_FLOAT16 : random_type(&random)};
    p.format = random_format(&random, seed);
    match_types(&p);
    p.depth =
        random_int(&random, 0, 1) ? 64 * random_int(&random, 4, 6) : random_int(&random, 200, 400);
    p.columns = random_int(&random, 9, 140);
    const int *shape = shapes[random_int(&random, 0, compute_capability() == 90 ? 5 : 2)];
    nb_label spec = {""};
    nb_label_append(&spec, "gemm rows=%d columns=%d down=%d across=%d stages=2 split=%d wgmma=%d",
                    shape[0], shape[1], shape[2], shape[3], 1 + (int)(seed % 2), shape[4]);
    int usual = random_int(&random, 17, 40);
    subject s = {one_layer, &p, p.type == NB_FLOAT32 ? NB_PRECISION_TF32 : precision_of(p.type),
                 RANGE(usual, usual, usual + 1)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "-bit ["), 1);
    if (test_target == NB_TARGET_CUDA) {
        engine = reload_with_tactic(engine, spec.text);
        assert_int_equal(count_steps(engine, spec.text), 1);
    }
    check_engine(s, engine);
}

static void random_codes_are_right_on_tensor_cores(void **state) {
    (void)state;
    for_each_seed(2, check_random_codes_in_gemm);
}

/* ---- What a plan takes by itself ---- */

/* Those of a run at `opt`, with this kernel. */
static int count_launches(const nb_engine *engine, const char *kernel) {
    int count = 0;
    const cJSON *step, *launch;
    cJSON_ArrayForEach(step, member(describe_plan(engine), "steps"))
        cJSON_ArrayForEach(launch, member(step, "launches")) count +=
        strstr(cJSON_GetStringValue(member(launch, "kernel")), kernel) != NULL;
    return count;
}

static nb_engine *conform_in(subject s, int launches, int of_gemv, int steps_of_gemv) {
    nb_engine *engine = build(&s);
    if (test_target == NB_TARGET_CUDA) {
        if (launches)
            assert_int_equal(count_launches(engine, ""), launches);
        assert_int_equal(count_launches(engine, "gemv"), of_gemv);
        assert_int_equal(count_steps(engine, "gemv "), steps_of_gemv);
    }
    check_engine(s, engine);
    return engine;
}

static void mlp(const void *parameter) {
    const layer *p = parameter;
    tensor *x = rows(p);
    expect(add(project(p, gated(p, normalize(p, x)), p->depth), x));
}

static void a_token_takes_two_launches_and_a_prompt_the_separate_steps(void **state) {
    (void)state;
    layer p = {NB_FLOAT16, 256, 512, RMS, .gate = TWO_PRODUCTS};
    conform_in((subject){mlp, &p, NB_PRECISION_FP16, RANGE(0, 1, 9)}, 2, 2, 2);
}

static void a_profile_for_prompts_keeps_kernels_for_tokens(void **state) {
    (void)state;
    layer p = {NB_FLOAT16, 64, 40, RMS, TWO_PRODUCTS, .format = {NB_UINT4, .block = 32}};
    conform_in((subject){one_layer, &p, NB_PRECISION_FP16, RANGE(1, 17, 17)}, 0, 0, 1);
}

/* There are more tiles than blocks, so the copies run on from one to the next. */
static void a_vocabulary_takes_one_step(void **state) {
    (void)state;
    layer p = {NB_FLOAT16, 64, 8500, LAYER,
               .format = {NB_UINT4, 32, .zero_points = WHOLE_ZERO_POINTS}};
    conform_in((subject){one_layer, &p, NB_PRECISION_FP16, RANGE(1, 1, 1)}, 1, 1, 1);
}

static void layer_in_a_branch(const void *parameter) {
    const layer *p = parameter;
    tensor *flag = input_of(NB_BOOL, NB_SCALAR, (const double[]){1}), *x = rows(p);
    nb_tensor *result = NULL;
    x = project(p, x, p->depth);
    nb_network_begin_if(network(), flag->handle);
    tensor *yes = project(p, rms_normalization(x), p->depth);
    nb_network_begin_else(network(), &yes->handle, 1);
    assert_ok(nb_network_end_if(network(), &project(p, x, p->depth)->handle, 1, &result));
    expect(project(p, copy_as(result, yes), p->depth));
}

static void a_branch_keeps_its_own_steps(void **state) {
    (void)state;
    layer p = {NB_FLOAT32, 32, .format = {NB_INT8, .block = BY_CHANNEL}};
    subject s = {layer_in_a_branch, &p, .level = 1, RANGE(2, 2, 9)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "unless 8<n0"), test_target == NB_TARGET_CUDA ? 4 : 0);
    check_engine(s, engine);
}

/* Whatever is timed at `opt`, a token has its kernel, and a prompt has tensor cores. */
static void tuning_keeps_both_ends_of_a_profile(void **state) {
    (void)state;
    layer p = {NB_FLOAT16, 64, 40, RMS, .format = {NB_UINT4, .block = 32}};
    for (int usual = 1; usual <= 17; usual += 16) {
        subject s = {one_layer, &p, NB_PRECISION_FP16, .level = 1, RANGE(1, usual, 17)};
        nb_engine *engine = conform_in(s, 0, usual == 1, 1);
        const cJSON *last = cJSON_GetArrayItem(member(describe_plan(engine), "steps"), 2);
        if (test_target == NB_TARGET_CUDA && usual == 1)
            require(strstr(member(last, "tactics")->child->valuestring, "gemm "));
    }
}

/* Without tensor cores, gemv takes any number of rows. Its blocks then have full tiles, and several
 * each, since each has to load its rows. */
static void strict_float32_takes_many_rows(void **state) {
    (void)state;
    layer p = {NB_FLOAT32, 32, 640, .format = {NB_UINT4, .block = 32}};
    subject s = {one_layer, &p, NB_PRECISION_FP32, RANGE(17, 17, 18)};
    conform_in(s, 1, 1, 1);
    if (test_target != NB_TARGET_CUDA)
        return;
    subject wide = {one_layer, &p, NB_PRECISION_FP32, RANGE(17, 8000, 600000)};
    const evaluation *definition = evaluate(s.model, s.parameter, s.min);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, wide.min, wide.opt, wide.max);
    assert_ok(nb_builder_set_compute_capability(builder, 90));
    const cJSON *step = member(describe_plan(build_with(builder, definition)), "steps")->child;
    require(strstr(member(step, "tactics")->child->valuestring, "gemv channels=16 "));
    assert_int_equal(number_in(member(step, "launches")->child, "blocks"), 2 * 1000);
}

/* ---- Loops, and the check for values that are not finite ---- */

static void layer_in_a_loop(const void *parameter) {
    enum { TRIPS = 3 };
    const layer *p = parameter;
    const nb_matrix_multiply_options plain = {0};
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, p->depth)), *expected = x;
    tensor *w = dequantized_weights(p->format, p->depth, p->depth);
    tensor *gain = weights(NB_FLOAT32, NB_DIMS(p->depth), 0.5, 1);
    for (int i = 0; i < TRIPS; i++)
        expected = add(matrix_multiply(multiply(softmax(expected, 1), gain), w, plain), expected);
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, TRIPS)->handle});
    tensor *now = copy_as(nb_network_add_carried(network(), x->handle), x);
    tensor *next = add(matrix_multiply(multiply(softmax(now, 1), gain), w, plain), now);
    nb_loop_output output = {next->handle, .carried = now->handle};
    nb_tensor *result = NULL;
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    expect(copy_as(result, expected));
}

/* One launch reads the carried value and writes the next. */
static void a_chain_may_be_all_of_a_tuned_loop(void **state) {
    (void)state;
    layer p = {NB_FLOAT32, 48, .format = {NB_INT8, .block = BY_CHANNEL}};
    subject s = {layer_in_a_loop, &p, NB_PRECISION_FP32, .level = 1, RANGE(2, 2, 9)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "; then "), test_target == NB_TARGET_CUDA);
    check_engine(s, engine);
}

static nb_status run_checked(model function, const layer *p) {
    const subject s = {function, p, NB_PRECISION_FP32, RANGE(3, 3, 9)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "unless "), test_target == NB_TARGET_CUDA);
    nb_context *context = make_context_with(engine, (nb_context_options){.check_finite = true});
    run_bind(run_create(&s, s.opt, false), context);
    return nb_context_execute_async(context, make_stream());
}

static void masked_logits(const void *parameter) {
    const layer *p = parameter;
    tensor *y = project(p, normalize(p, input(NB_FLOAT32, NB_DIMS(N0, p->depth))), p->columns);
    expect(where(input(NB_BOOL, NB_DIMS(N0, p->columns)), y, scalar(NB_FLOAT32, -INFINITY)));
}

/* The other two are given values that are not finite. */
static void overflow_in_the_first_row(const void *parameter) {
    const layer *p = parameter;
    tensor *x = rows(p);
    x->values[0] = 1e30;
    expect(multiply(silu(project(p, x, p->columns)), scalar(NB_FLOAT32, 1e30)));
}

static void a_chain_raises_no_false_alarm_and_a_single_step_hides_none(void **state) {
    (void)state;
    layer p = {NB_FLOAT32, 32, 16, RMS, .format = {NB_UINT4, .block = 32}};
    assert_ok(run_checked(masked_logits, &p));
    assert_fails(run_checked(overflow_in_the_first_row, &p), NB_ERROR_WRONG_RESULT, "first at [0,");
}

GROUP(few_rows, TEST(strict_float32_takes_many_rows), TEST(a_chain_may_be_all_of_a_tuned_loop),
      TEST(a_chain_raises_no_false_alarm_and_a_single_step_hides_none),
      TEST(a_token_takes_two_launches_and_a_prompt_the_separate_steps),
      TEST(a_profile_for_prompts_keeps_kernels_for_tokens), TEST(a_vocabulary_takes_one_step),
      TEST(a_branch_keeps_its_own_steps), TEST(tuning_keeps_both_ends_of_a_profile),
      TEST(random_layers_of_few_rows_are_right), TEST(random_codes_are_right_on_tensor_cores));
