/* Extents that come from float32 arithmetic whose rounding shows. */
#include "conformance/suite.h"
#include <math.h>

/* As torchvision's detectors scale an image: its short side to 64, unless the long one passes 100.
 * Rounding leaves some short sides at 63. */
static nb_dims scaled(int64_t rows, int64_t columns) {
    float height = (float)rows, width = (float)columns;
    float scale = fminf(1 / fminf(height, width) * 64, 1 / fmaxf(height, width) * 100);
    volatile float across = width * scale; /* so that it is not fused with the subtraction */
    return NB_DIMS((int64_t)floorf(height * scale), (int64_t)ceilf(across - 0.25F));
}

#define APPLY(operation, a, b)                                                                     \
    nb_network_add_elementwise(network(), a, b, NB_ELEMENTWISE_##operation)
#define UNARY(operation, x) nb_network_add_unary(network(), x, NB_UNARY_##operation)
#define NUMBER(value) nb_network_add_scalar(network(), NB_FLOAT32, value)

static nb_tensor *side_of(const tensor *x, int64_t axis) {
    nb_network *n = network();
    nb_tensor *extent = nb_network_add_gather(n, nb_network_add_shape(n, x->handle),
                                              nb_network_add_list(n, NB_DIMS(axis)), 0);
    return nb_network_add_cast(n, extent, NB_FLOAT32);
}

static void scaled_canvas(const void *unused) {
    (void)unused;
    nb_network *n = network();
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N1));
    nb_tensor *height = side_of(x, 0), *width = side_of(x, 1);
    nb_tensor *scale =
        APPLY(MIN, APPLY(MUL, UNARY(RECIPROCAL, APPLY(MIN, height, width)), NUMBER(64)),
              APPLY(MUL, UNARY(RECIPROCAL, APPLY(MAX, height, width)), NUMBER(100)));
    nb_tensor *sides[] = {UNARY(FLOOR, APPLY(MUL, height, scale)),
                          UNARY(CEIL, APPLY(SUB, APPLY(MUL, width, scale), NUMBER(0.25)))};
    nb_tensor *shape =
        nb_network_add_cast(n, nb_network_add_concatenation(n, sides, 2, 0), NB_INT64);
    tensor *canvas = result_of(nb_network_add_fill(n, shape, NUMBER(3)), NB_FLOAT32,
                               scaled(x->dims.d[0], x->dims.d[1]));
    for (int64_t i = 0; i < canvas->count; i++)
        canvas->values[i] = 3;
    expect(canvas);
}

static void extents_are_rounded_as_float32_rounds(void **state) {
    (void)state;
    subject s = {scaled_canvas, RANGES(20, 41, 70, 20, 50, 70)};
    nb_context *context = make_context(reload(build(&s)));
    run_once(&s, context, s.opt);
    assert_int_equal(scaled(41, 50).d[0], 63);
    for (int64_t rows = 20; rows <= 70; rows++)
        for (int64_t columns = 20; columns <= 70; columns++) {
            nb_dims shape, expected = scaled(rows, columns);
            assert_ok(nb_context_set_input_shape(context, "x0", NB_DIMS(rows, columns)));
            assert_ok(nb_context_get_tensor_shape(context, "y1", &shape));
            assert_memory_equal(shape.d, expected.d, 2 * sizeof *shape.d);
        }
}

GROUP(real_extents, TEST(extents_are_rounded_as_float32_rounds));
