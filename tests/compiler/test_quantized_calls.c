/* Products whose factors are quantized each in its own way, for a target that takes them all. */
#include "compiler/staging.h"

/* How one factor is stored. With no type, it is a float. */
typedef struct {
    nb_type type;
    int axis; /* along which the scales vary, or NO_AXIS */
    int64_t block;
    bool has_zero_points;
} format;

enum { NO_AXIS = -1 };

typedef struct {
    const char *name;
    int spatial_axes; /* 0 for a matmul */
    format x, w;
    int64_t groups;
} product;

/* Whole numbers, which a float8 holds too. */
static nb_tensor *stored_as(nb_type type, tensor *whole) {
    if (type != NB_FLOAT8_E4M3FN)
        return cast(whole, type)->handle;
    return nb_network_add_quantize(network(), cast(whole, NB_FLOAT32)->handle,
                                   scalar(NB_FLOAT32, 1)->handle, NULL,
                                   &(nb_quantization_options){.type = type});
}

static nb_dims parameter_dims(format f, nb_dims dims) {
    if (!f.block)
        return f.axis == NO_AXIS ? NB_SCALAR : NB_DIMS(dims.d[f.axis]);
    dims.d[f.axis] = (dims.d[f.axis] + f.block - 1) / f.block;
    return dims;
}

static tensor *factor(format f, nb_dims dims, bool is_input) {
    tensor *(*make)(nb_type, nb_dims, double, double) = is_input ? input_between : weights;
    if (!f.type)
        return make(NB_FLOAT32, dims, -1, 1);
    tensor *whole = make(NB_INT32, dims, f.type == NB_UINT8 ? 0 : -15, 15);
    nb_dims own = parameter_dims(f, whole->dims);
    tensor *scales = weights(NB_FLOAT32, own, 0.01, 0.1);
    tensor *zero_points = f.has_zero_points ? weights(f.type, own, 1, 9) : NULL;
    nb_quantization_options options = {.axis = f.axis == NO_AXIS ? 0 : f.axis,
                                       .block_size = f.block};
    tensor *y =
        result_of(nb_network_add_dequantize(network(), stored_as(f.type, whole), scales->handle,
                                            handle_of(zero_points), &options),
                  NB_FLOAT32, whole->dims);
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(y->dims, i);
        if (f.block)
            at.d[f.axis] /= f.block;
        else if (f.axis != NO_AXIS)
            at = NB_DIMS(at.d[f.axis]);
        y->values[i] =
            (whole->values[i] - (zero_points ? element(zero_points, at) : 0)) * element(scales, at);
    }
    return y;
}

enum { DEPTH = 12, CHANNELS = 6 };

static void multiplying(const void *parameter) {
    const product *p = parameter;
    int rank = 2 + p->spatial_axes;
    int64_t groups = p->groups ? p->groups : 1;
    tensor *x = factor(p->x, (nb_dims){rank, {N0, DEPTH, 4, 5}}, true);
    if (!p->spatial_axes) {
        tensor *sums = matrix_multiply(x, factor(p->w, NB_DIMS(DEPTH, CHANNELS), false),
                                       (nb_matrix_multiply_options){0});
        expect(relu(add(sums, weights(NB_FLOAT32, NB_DIMS(CHANNELS), -1, 1))));
        return;
    }
    tensor *w = factor(p->w, (nb_dims){rank, {CHANNELS, DEPTH / groups, 3, 3}}, false);
    nb_convolution_options options = {.padding = {p->spatial_axes, {1, 1}}, .groups = groups};
    expect(convolution(x, w, weights(NB_FLOAT32, NB_DIMS(CHANNELS), -1, 1), options));
}

/* ---- Checking ---- */

static void plan_again(nb_engine *engine) {
    nb_plan_destroy(engine->plans.items[--engine->plans.count]);
    engine->device->backend = able_backend();
    assert_ok(nb_engine_make_plans(engine, &(nb_tuning){.workspace_limit = SIZE_MAX}));
}

/* A uint8 loses 128, and so gets a zero point. */
static void assert_format(const nb_step *step, const nb_view *view, const nb_quantization *own,
                          format f) {
    bool has_zero_points = f.has_zero_points || f.type == NB_UINT8;
    assert_int_equal(view->type, !f.type ? NB_FLOAT32 : f.type == NB_UINT8 ? NB_INT8 : f.type);
    assert_int_equal(own->scales.type, f.type ? NB_FLOAT32 : NB_TYPE_NONE);
    assert_int_equal(own->zero_points.type, has_zero_points ? NB_FLOAT32 : NB_TYPE_NONE);
    assert_int_equal(own->block, f.block);
    if (!f.type)
        return;
    int axis = f.axis + (step->kind == NB_STEP_MATMUL);
    int64_t scales = nb_shape_fixed_volume(step->pool, &own->scales.shape);
    if (f.block) {
        nb_dims dims = nb_shape_to_dims(step->pool, &view->shape);
        assert_int_equal(own->block_axis, axis);
        assert_int_equal(
            scales, nb_dims_volume(parameter_dims((format){.axis = axis, .block = f.block}, dims)));
    } else {
        assert_int_equal(scales,
                         f.axis == NO_AXIS ? 1 : nb_expr_low(step->pool, view->shape.d[axis]));
    }
}

static void check_product(void **state) {
    const product *p = *state;
    subject s = {multiplying, p, .min = {{p->x.block ? 3 : 0}}, .opt = {{3}},
                 .max = {{p->x.block ? 3 : 4}}};
    nb_engine *engine = build(&s);
    plan_again(engine);
    const nb_plan *plan = engine->plans.items[0];
    const nb_step *step = &plan->steps.items[plan->steps.count - 1];
    require(nb_step_is_product(step));
    assert_format(step, &step->x, &step->x_quantization, p->x);
    assert_format(step, &step->w, &step->w_quantization, p->w);
    nb_context *context = make_context(engine);
    run_once(&s, context, s.max);
    run_once(&s, context, s.min);
}

#define WHOLE(kind, zero_points)                                                                   \
    { kind, NO_AXIS, 0, zero_points }
#define FLOATS WHOLE(NB_TYPE_NONE, false)

static const product products[] = {
    {"floats by int8 columns", 0, FLOATS, .w = {NB_INT8, .axis = 1}},
    {"floats by int8 columns with zero points", 0, FLOATS,
     .w = {NB_INT8, 1, .has_zero_points = true}},
    {"floats by uint8 blocks", 0, FLOATS, .w = {NB_UINT8, 0, 4, true}},
    {"floats by blocks of which the last is short", 0, FLOATS, .w = {NB_INT8, 0, 5, true}},
    {"floats by blocks of columns", 0, FLOATS, .w = {NB_INT8, 1, 2, false}},
    {"floats by float8 rows", 0, FLOATS, .w = {NB_FLOAT8_E4M3FN, .axis = 0}},
    {"float8 by int8", 0, WHOLE(NB_FLOAT8_E4M3FN, false), .w = {NB_INT8, 1, 0, true}},
    {"int8 by floats", 0, WHOLE(NB_INT8, true), .w = FLOATS},
    {"blocks by blocks", 0, {NB_INT8, 1, 4, true}, .w = {NB_FLOAT8_E4M3FN, 0, 6, false}},
    {"an image by int8 maps", 2, FLOATS, .w = {NB_INT8, 0, 0, true}},
    {"an image by blocks of channels", 2, FLOATS, .w = {NB_INT8, 1, 4, true}},
    {"a float8 image by int8 groups", 2, WHOLE(NB_FLOAT8_E4M3FN, false), {NB_INT8, 0, 0, true}, 3},
    {"int8 channels by float8", 2, {NB_INT8, 1, 0, true}, WHOLE(NB_FLOAT8_E4M3FN, false), 2},
    {"a line by blocks of channels", 1, WHOLE(NB_UINT8, true), .w = {NB_INT8, 1, 4, true}},
};

int main(void) {
    struct CMUnitTest tests[COUNT_OF(products)];
    for (size_t i = 0; i < COUNT_OF(products); i++)
        tests[i] = (struct CMUnitTest){products[i].name, check_product, NULL, test_clean_up,
                                       (void *)&products[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
