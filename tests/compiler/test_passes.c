/* Each pass alone: a graph that it changes, and one that it has to leave as it is. staging.h
 * explains the outlines. A model's parameter is NULL for the first of those. */
#include "compiler/staging.h"
#include "support/codes.h"

static tensor *rows(nb_type type) {
    return input(type, NB_DIMS(N0, 8));
}

static tensor *sigmoid(tensor *x) {
    return activation(x, NB_ACTIVATION_SIGMOID, NULL);
}

static tensor *times(tensor *a, tensor *b, bool transposes) {
    return matrix_multiply(a, b, (nb_matrix_multiply_options){.transpose_b = transposes});
}

/* ---- The models ---- */

static void selecting(const void *needs_count) {
    tensor *x = rows(NB_FLOAT32);
    tensor *found =
        result_of(nb_network_add_non_zero(network(), x->handle), NB_INT64, NB_DIMS(2, 1));
    expect(needs_count ? extent_of(found, 1) : relu(x));
}

static tensor *sum_of_squares(tensor *x) {
    return unary(reduce(multiply(x, x), NB_REDUCTION_SUM, NB_DIMS(1), true), NB_UNARY_SQRT);
}

static void norm_of_weights(const void *of_input) {
    expect(sum_of_squares(of_input ? rows(NB_FLOAT16) : weights(NB_FLOAT16, NB_DIMS(2, 8), -1, 1)));
}

static void norm_of_input(const void *is_wide) {
    expect(sum_of_squares(rows(is_wide ? NB_FLOAT32 : NB_FLOAT16)));
}

static void computed_weights(const void *of_input) {
    expect(add(rows(NB_FLOAT32), sigmoid(of_input ? input(NB_FLOAT32, NB_DIMS(8))
                                                  : weights(NB_FLOAT32, NB_DIMS(8), -1, 1))));
}

static void gated(const void *by_another) {
    tensor *x = rows(NB_FLOAT32);
    expect(multiply(x, sigmoid(by_another ? rows(NB_FLOAT32) : x)));
}

static void scaled(const void *by_input) {
    tensor *y = dense(rows(NB_FLOAT32), 4, false);
    expect(multiply(y, by_input ? input(NB_FLOAT32, NB_DIMS(4))
                                : weights(NB_FLOAT32, NB_DIMS(4), 1, 2)));
}

static void projected(const void *from_two_inputs) {
    tensor *x = rows(NB_FLOAT32), *q = dense(x, 4, false);
    expect(times(q, dense(from_two_inputs ? rows(NB_FLOAT32) : x, 4, false), true));
}

static void weighted(const void *beyond_float16) {
    tensor *x = rows(NB_FLOAT32);
    expect(times(x, weights(NB_FLOAT32, NB_DIMS(8, 4), 0, beyond_float16 ? 1e6 : 1), false));
}

/* The output is a constant if the profile fixes the second extent, as it does N1. */
static void of_an_extent(const void *stays_open) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N1));
    expect(sigmoid(cast(extent_of(x, !stays_open), NB_FLOAT32)));
}

static void transformed(const void *does_nothing) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 4, 2));
    expect(does_nothing ? sigmoid(x)
                        : copy_as(nb_network_add_dft(network(), x->handle, 1, NULL, NULL), x));
}

static void cache_update(const void *adds) {
    tensor *cache = cast(input(NB_FLOAT16, NB_DIMS(3, 8)), NB_FLOAT32);
    expect(scatter_nd(cache, constant(NB_INT64, NB_DIMS(1, 1), (const double[]){2}),
                      cast(input(NB_FLOAT16, NB_DIMS(1, 8)), NB_FLOAT32),
                      adds ? NB_SCATTER_SUM : NB_SCATTER_REPLACE));
}

static void growing(const void *has_no_state) {
    tensor *past = input(NB_FLOAT32, NB_DIMS(N0, 8));
    expect(join(past, sigmoid(input(NB_FLOAT32, NB_DIMS(1, 8))), 0));
    if (!has_no_state)
        assert_ok(nb_network_declare_state(network(), "y2", "x0"));
}

static void growing_twice(const void *by_other_rows) {
    tensor *keys = rows(NB_FLOAT32), *values = rows(NB_FLOAT32);
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 8));
    expect(join(keys, sigmoid(x), 0));
    expect(join(values, relu(by_other_rows ? join(x, x, 0) : x), 0));
    assert_ok(nb_network_declare_state(network(), "y3", "x0"));
    assert_ok(nb_network_declare_state(network(), "y4", "x1"));
}

static void updating(const void *reads_it_again) {
    tensor *cache = input(NB_FLOAT32, NB_DIMS(3, 8));
    expect(scatter_nd(cache, constant(NB_INT64, NB_DIMS(1, 1), (const double[]){2}),
                      input(NB_FLOAT32, NB_DIMS(1, 8)), NB_SCATTER_REPLACE));
    if (reads_it_again)
        expect(sigmoid(cache));
}

static void attending(const void *shows_weights) {
    nb_dims dims = NB_DIMS(N0, 2, 5, 8);
    tensor *q = input(NB_FLOAT32, dims),
           *shares = softmax(times(q, input(NB_FLOAT32, dims), true), 3);
    expect(times(shows_weights ? sigmoid(shares) : shares, input(NB_FLOAT32, dims), false));
}

static void convolving(const void *in_two_axes) {
    nb_dims dims = {3 + !!in_two_axes, {N0, 8, 5, 5}};
    expect(convolve(input(NB_FLOAT32, dims), 4, (nb_dims){dims.rank - 2, {3, 3}}, false,
                    (nb_convolution_options){0}));
}

static void of_integers(const void *of_any_size) {
    nb_type type = of_any_size ? NB_INT32 : NB_INT8;
    tensor *a = cast(rows(type), NB_INT32);
    expect(times(a, cast(input(type, NB_DIMS(8, 4)), NB_INT32), false));
}

static void of_scaled_integers(const void *has_one_scale) {
    tensor *a = cast(rows(NB_INT8), NB_INT32), *scale = input(NB_FLOAT32, NB_SCALAR);
    tensor *sums = times(a, cast(weights(NB_INT8, NB_DIMS(8, 4), -9, 9), NB_INT32), false);
    tensor *fixed = weights(NB_FLOAT32, NB_DIMS(4), 1, 2);
    expect(multiply(cast(sums, NB_FLOAT32), has_one_scale ? scale : multiply(scale, fixed)));
}

static void of_quantized_weights(const void *changes_them) {
    tensor *x = rows(NB_FLOAT32), *stored = weights(NB_INT8, NB_DIMS(8, 4), -9, 9);
    tensor *w = result_of(nb_network_add_dequantize(network(), stored->handle,
                                                    scalar(NB_FLOAT32, 0.5)->handle, NULL, NULL),
                          NB_FLOAT32, stored->dims);
    expect(times(x, changes_them ? sigmoid(w) : w, false));
}

static void of_codes(const void *in_short_blocks) {
    code_format format = {NB_INT8, .block = in_short_blocks ? 4 : BY_CHANNEL};
    expect(times(input(NB_FLOAT32, NB_DIMS(N0, 32)), dequantized_weights(format, 32, 4), false));
}

static void enlarging(const void *overlaps) {
    expect(deconvolution(input(NB_FLOAT32, NB_DIMS(N0, 256, 3, 3)),
                         weights(NB_FLOAT32, NB_DIMS(256, 4, 2, overlaps ? 3 : 2), -1, 1), NULL,
                         (nb_deconvolution_options){.stride = NB_DIMS(2, 2)}));
}

static void of_odd_width(const void *is_even) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 256));
    expect(dense(sigmoid(dense(x, is_even ? 264 : 258, false)), 256, false));
}

static void stem(const void *has_enough_channels) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, has_enough_channels ? 8 : 3, 8, 8));
    expect(convolve(x, 8, NB_DIMS(3, 3), false, (nb_convolution_options){.stride = NB_DIMS(2, 2)}));
}

static tensor *image_layer(tensor *x) {
    return convolve(x, 8, NB_DIMS(1, 1), false, (nb_convolution_options){0});
}

static tensor *image(nb_layout layout) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 2, 2));
    store_as(NB_TYPE_NONE, layout);
    return x;
}

static void activated(const void *shows_sums) {
    tensor *sums = image_layer(image(NB_LAYOUT_LINEAR));
    expect(sigmoid(sums));
    if (shows_sums)
        expect(sums);
}

static void laid_out(const void *has_channels_last) {
    expect(image_layer(image(has_channels_last ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR)));
}

static void read_twice(const void *is_cheap) {
    tensor *x = rows(NB_FLOAT32), *y = is_cheap ? unary(x, NB_UNARY_NEG) : sigmoid(x);
    expect(unary(y, NB_UNARY_SIN));
    expect(unary(y, NB_UNARY_COS));
}

/* The first values of what it carries, its counter too, are given ahead of the body. */
static void looping(const void *has_no_loop) {
    tensor *x = rows(NB_FLOAT32);
    nb_tensor *result = sigmoid(x)->handle;
    if (!has_no_loop) {
        nb_network_begin_loop(network(),
                              &(nb_loop_options){.length = scalar(NB_INT64, 99)->handle});
        tensor *now = copy_as(nb_network_add_carried(network(), x->handle), x);
        nb_loop_output output = {sigmoid(now)->handle, .carried = now->handle};
        assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    }
    expect(copy_as(result, x));
}

/* The first axis is at most 2. */
static void branching(const void *by_value) {
    tensor *x = rows(NB_FLOAT32);
    tensor *flag = by_value
                       ? input(NB_BOOL, NB_SCALAR)
                       : elementwise(extent_of(x, 0), scalar(NB_INT64, 3), NB_ELEMENTWISE_LESS);
    nb_tensor *result;
    nb_network_begin_if(network(), flag->handle);
    nb_network_begin_else(network(), &sigmoid(x)->handle, 1);
    assert_ok(nb_network_end_if(network(), &relu(x)->handle, 1, &result));
    expect(copy_as(result, x));
}

static void after_a_product(const void *repeats_it) {
    tensor *y = image_layer(image(NB_LAYOUT_CHANNELS_LAST));
    expect(unary(repeats_it ? expand(y, list(NB_DIMS(3, 1, 1, 1, 1))) : y, NB_UNARY_SIN));
}

/* The third result can have the first one's place, unless that is read again. */
static void in_a_row(const void *skips) {
    tensor *first = image_layer(image(NB_LAYOUT_CHANNELS_LAST));
    tensor *last = image_layer(image_layer(image_layer(first)));
    expect(skips ? add(last, first) : last);
}

static void long_sum(const void *is_short) {
    expect(reduce(input(NB_FLOAT32, NB_DIMS(N0, is_short ? 9 : 1 << 17)), NB_REDUCTION_SUM,
                  NB_DIMS(1), true));
}

static void scanning(const void *slices_weights) {
    nb_dims dims = NB_DIMS(3, 2, 8);
    tensor *x = slices_weights ? weights(NB_FLOAT32, dims, -1, 1) : input(NB_FLOAT32, dims);
    tensor *start = input(NB_FLOAT32, NB_DIMS(2, 8));
    nb_tensor *result;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 3)->handle});
    tensor *now = copy_as(nb_network_add_carried(network(), start->handle), start);
    tensor *row = copy_as(nb_network_add_iterator(network(), x->handle, 0, false), start);
    nb_loop_output output = {add(now, row)->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    expect(copy_as(result, start));
}

static void spread(const void *of_two_inputs) {
    tensor *x = rows(NB_FLOAT32), *peak = reduce(x, NB_REDUCTION_MAX, NB_DIMS(1), true);
    expect(peak);
    expect(reduce(subtract(of_two_inputs ? rows(NB_FLOAT32) : x, peak), NB_REDUCTION_SUM,
                  NB_DIMS(1), true));
}

/* ---- What becomes of them ---- */

/* The parts of a loop that adds up slices, before and after their values are placed. */
#define SUM "carried value(x, scopebool)"
#define COUNT "carried valueint64(cint64, scopebool)"
#define LOOP_ADDING(slice)                                                                         \
    "exit(" SUM ", loopbool(next valueint64(addint64(" COUNT ", cint64), " COUNT                   \
    ", next value(add(" SUM ", " slice "), " SUM ", scopebool))))"
#define SCOPE "scopebool[bool]"
#define PLACED_SUM "carried value[](x, " SCOPE ")"
#define PLACED_COUNT "carried valueint64[int64](cint64, " SCOPE ")"
#define NEXT_SUM                                                                                   \
    "next value[](add(" PLACED_SUM ", ~row[](~x, " SCOPE ")), " PLACED_SUM ", " SCOPE ")"
#define PLACED_LOOP(link) "exit[](" PLACED_SUM ", loopbool[bool](" link "))"

#define ENTERED "entry(x, scopebool)"
#define RESULT_OF(value) "~exit(stack(" value ", scopebool), loopbool(stack(" value ", scopebool)))"

typedef struct {
    const char *pass;
    model model;
    const char *before, *after;
    const char *needs; /* the passes that run first */
    const char *other; /* what the second graph becomes, for a pass that changes every one */
    nb_precision precision;
} example;

static const example examples[] = {
    {"measures", selecting, "max(x, ~c); 1 measured", .after = "max(x, ~c)"},
    {"scaled-integers", of_scaled_integers,
     "mul(cast(matmulint32/2(castint32(xint8), castint32(cint8))), ~mul(~x, c))",
     .after = "matmul/2(dequantize(xint8, ~x, ~c), dequantize(cint8, ~c, ~c))"},
    {"codes", of_codes, "matmul/2(x, dequantize(cint8, ~c, ~c))",
     .after = "matmul/2(x, ~decode(cuint8, c))"},
    {"constant-norms", norm_of_weights, "sqrt16(cast16(reduce(cast(mul16(c16, c16)))))",
     .after = "cast16(sqrt(reduce(mul(cast(c16), cast(c16)))))"},
    {"constants", computed_weights, "add(x, ~sigmoid(c))", .after = "add(x, ~c)"},
    {"activations", gated, "mul(x, sigmoid(x))", .after = "silu(x)"},
    {"scales", scaled, "mul(matmul/2(x, c), ~c)", .after = "matmul/2(x, mul(c, ~c))"},
    {"norms", norm_of_input, "sqrt16(cast16(reduce(cast(mul16(x16, x16)))))",
     .after = "cast16(sqrt(reduce(mul(cast(x16), cast(x16)))))"},
    {"scaled-weights", scaled, "matmul/2(x, mul(c, ~c))", "matmul/2(x, c)", .needs = "scales"},
    {"projections", projected, "matmul/2(matmul/2(x, c), ~matmul/2(x, c))",
     .after = "matmul/2(~matmul/2(x, concat(c, c)), ~matmul/2(x, concat(c, c)))"},
    {"joined-weights", projected,
     "matmul/2(~matmul/2(x, concat(c, c)), ~matmul/2(x, concat(c, c)))",
     "matmul/2(~matmul/2(x, c), ~matmul/2(x, c))", .needs = "projections"},
    {"narrow", weighted, "matmul/2(x, c)", "matmul/2(x, cast(c16))",
     .precision = NB_PRECISION_FP16},
    {"branches", branching,
     "select(iotabool, " RESULT_OF("sigmoid(" ENTERED ")") ", " RESULT_OF("max(" ENTERED
                                                                          ", ~c)") ")",
     .after = "sigmoid(x)"},
    {"profile-measures", selecting, "max(x, ~c); 1 measured", .after = "max(x, ~c)"},
    {"transforms", transformed, "dft(x)", .after = "~matmul/2(~x, ~c)"},
    {"profile-constants", of_an_extent, "sigmoid(cast(iotaint64))", .after = "c"},
    {"scatters", cache_update, "scatter(cast(x16), cint64, cast(x16))",
     .after = "cast(scatter16(x16, cint64, x16))"},
    {"attention", attending,
     "matmul/4(div(exp(sub(matmul/4(x, ~x), ~reduce(matmul/4(x, ~x)))), "
     "~reduce(exp(sub(matmul/4(x, ~x), ~reduce(matmul/4(x, ~x)))))), x)",
     .after = "~attention/4(x, x, x)"},
    {"library-calls", convolving, "conv/3(x, c)", .after = "~conv/4(~x, ~c)"},
    {"integer-products", of_integers, "~matmulint32/3(~castint32(xint8), ~castint32(xint8))",
     "~castint32(matmul/3(cast(~castint32(xint8)), cast(~castint32(xint8))))",
     .needs = "library-calls"},
    {"quantized-calls", of_quantized_weights, "~matmul/3(~x, ~dequantize(cint8, ~c, ~c))",
     "~matmul/3(~x, ~cint8, ~c)", .needs = "library-calls"},
    {"tiles", enlarging, "conv/4(x, ~c)", .after = "~conv/4(x, ~c)"},
    {"padding", of_odd_width, "~matmul/3(~sigmoid(~matmul/3(~x, ~c)), ~c)",
     "~matmul/3(select(iotabool, ~sigmoid(~matmul/3(~x, ~c)), ~c), ~c)", .needs = "library-calls"},
    {"channels", stem, "conv/4(x, c)", .after = "conv/4(~x, ~c)"},
    {"rows", scanning, LOOP_ADDING("gather(x, ~" COUNT ")"),
     .after = LOOP_ADDING("~row(~x, scopebool)")},
    {"stages", long_sum, "reduce(x)", .after = "~reduce(reduce(~x))"},
    {"states", growing, "concat(x, sigmoid(x))", .after = "insert(state, sigmoid(x))"},
    {"epilogues", activated, "sigmoid(conv/4(x, c))", .after = "sigmoid*(conv/4(x, c))"},
    {"placement", laid_out, "conv/4(x, c)", "conv/4[](copy[](x), c)", .other = "conv/4[](x, c)"},
    {"carried", scanning,
     PLACED_LOOP("next valueint64[int64](addint64(" PLACED_COUNT ", cint64), " PLACED_COUNT
                 ", " NEXT_SUM ")"),
     PLACED_LOOP(NEXT_SUM), .needs = "rows placement"},
    {"schedule", read_twice, "sin[](sigmoid(x)); cos[](sigmoid(x))", "sigmoid; sin; cos",
     "placement", .other = "neg, sin; neg, cos"},
    {"loops", looping, "copy; copy; sigmoid; add; copy", "copy; copy; {sigmoid; add}; copy",
     .needs = "placement schedule"},
    {"merging", after_a_product, "conv; sin", "conv, sin", .needs = "placement schedule"},
    {"siblings", spread, "reduce max; sub, reduce add", "reduce max, sub, reduce add, 2 results",
     .needs = "placement schedule"},
    {"appends", growing_twice, "sigmoid; max", "sigmoid, max, 2 results",
     .needs = "states placement schedule"},
    {"updates", updating, "copy; routine", "copy or nothing; routine",
     .needs = "placement schedule"},
    {"memory", in_a_row, "conv; conv; conv; conv", "conv at 0; conv at 256; conv at 0; conv",
     "placement schedule merging", .other = "conv at 0; conv at 256; conv at 512; conv + residual"},
};

static void check_example(void **state) {
    const example *e = *state;
    for (int is_other = 0; is_other < 2; is_other++) {
        subject s = {e->model,        is_other ? "" : NULL, e->precision,
                     .min = {{1, 3}}, .opt = {{2, 3}},      .max = {{2, 3}}};
        nb_plan *plan = stage(&s);
        run_passes(plan, &s, e->needs ? e->needs : "");
        const char *before = outline(plan);
        run_pass(plan, &s, e->pass);
        if (!is_other)
            assert_string_equal(before, e->before);
        assert_string_equal(outline(plan), !is_other ? e->after : e->other ? e->other : before);
    }
}

/* ---- The table ---- */

static void every_pass_has_an_example(void **state) {
    (void)state;
    assert_null(nb_passes[COUNT_OF(examples)].name);
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        assert_string_equal(nb_passes[i].name, examples[i].pass);
}

static void the_table_keeps_its_own_orders(void **state) {
    (void)state;
    for (const nb_pass *pass = nb_passes; pass->name; pass++) {
        bool follows = false;
        for (const nb_pass *earlier = nb_passes; earlier < pass; earlier++) {
            assert_string_not_equal(earlier->name, pass->name);
            assert_true(earlier->phase <= pass->phase);
            follows |= pass->after && strcmp(earlier->name, pass->after) == 0;
        }
        assert_true(follows == !!pass->after && follows == !!pass->because);
        assert_true(!pass->on_graph != !pass->on_plan);
        assert_true(pass->on_graph || pass->phase >= NB_MATCHING);
    }
}

static void note_pass(void *next, const char *name, const char *text) {
    const nb_pass **pass = next;
    assert_string_equal(name, (*pass)++->name);
    assert_non_null(strstr(text, "sigmoid"));
}

static void a_build_shows_each_pass_once_and_in_order(void **state) {
    (void)state;
    const subject s = {gated, "", .min = {{1}}, .opt = {{2}}, .max = {{2}}};
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    const nb_pass *next = nb_passes;
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_pass_callback(builder, "all", note_pass, (void *)&next));
    assert_fails(nb_builder_set_pass_callback(builder, "memory,al", note_pass, NULL),
                 NB_ERROR_INVALID_ARGUMENT, "\"al\"");
    build_with(builder, definition);
    assert_null(next->name);
    assert_ok(nb_builder_set_pass_callback(builder, NULL, NULL, NULL));
    build_with(builder, definition);
}

int main(void) {
    enum { OTHERS = 3 };
    struct CMUnitTest tests[OTHERS + COUNT_OF(examples)] = {
        TEST(every_pass_has_an_example), TEST(the_table_keeps_its_own_orders),
        TEST(a_build_shows_each_pass_once_and_in_order)};
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        tests[OTHERS + i] = (struct CMUnitTest){examples[i].pass, check_example, NULL,
                                                test_clean_up, (void *)&examples[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
