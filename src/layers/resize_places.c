/* Positions in a resize's input where a scale or a crop is known only at run time. They are float32
 * tensors, rounded in the order that ONNX Runtime rounds them, since that decides the ties. */
#include "ir/graph/measures.h"
#include "layers/resize.h"

/* Each scale from 2^-16 to 2^20 is a whole number of these, and that fits in int64. */
#define SCALE_UNITS 0x1p40F

/* A place this near to halfway has missed it only by rounding. */
#define NEAR_TIE 1e-6

static nb_expr floor_of_product(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return nb_expr_real(pool, NB_EXPR_REAL_FLOOR, nb_expr_real(pool, NB_EXPR_REAL_PRODUCT, a, b),
                        NB_ZERO);
}

bool nb_scale_axis(nb_graph *graph, nb_expr scale, nb_resized_axis *along) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr usable =
        nb_expr_min(pool, nb_expr_max(pool, scale, nb_expr_real_number(pool, 0x1p-16F)),
                    nb_expr_real_number(pool, 0x1p20F));
    along->to =
        floor_of_product(pool, nb_expr_real(pool, NB_EXPR_TO_REAL, along->from, NB_ZERO), scale);
    along->to = nb_expr_max(pool, along->to, NB_ZERO);
    if (nb_expr_at(pool, scale)->stage) /* so that a declared bound applies to it */
        along->to =
            nb_measure(graph, nb_iota(graph, NB_INT64, (nb_shape){0}, along->to), along->to);
    along->scale =
        (nb_ratio){floor_of_product(pool, usable, nb_expr_real_number(pool, SCALE_UNITS)),
                   nb_expr_number(pool, (int64_t)SCALE_UNITS)};
    return nb_check_at_most(graph, NB_ONE,
                            floor_of_product(pool, scale, nb_expr_real_number(pool, 0x1p16F)),
                            "a scale is too small; in 65536ths, the least allowed and it are") &&
           nb_check_at_most(graph, nb_expr_real(pool, NB_EXPR_REAL_FLOOR, scale, NB_ZERO),
                            nb_expr_number(pool, (1 << 20) - 1),
                            "a scale is too large; it and the greatest allowed are");
}

static nb_value real(nb_graph *graph, nb_expr value) {
    return nb_from_expression(graph, NB_FLOAT32, (nb_shape){0}, value);
}

static nb_value holds(nb_graph *graph, nb_expr condition) {
    return nb_from_expression(graph, NB_BOOL, (nb_shape){0}, condition);
}

static nb_value last_pixel(nb_graph *graph, const nb_resized_axis *along) {
    return real(graph, nb_expr_plus(&graph->pool, along->from, -1));
}

static nb_value output_positions(nb_graph *graph, const nb_resized_axis *along, int rank) {
    nb_shape line = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        line.d[axis] = axis == along->axis ? along->to : NB_ONE;
    return nb_from_expression(graph, NB_FLOAT32, line,
                              nb_expr_variable(&graph->pool, along->axis, along->to));
}

nb_value nb_place_by_scale(nb_graph *graph, const nb_resized_axis *along, int rank,
                           nb_resize_coordinates coordinates) {
    nb_value position = output_positions(graph, along, rank);
    nb_value scale = nb_ratio_as_real(graph, NB_FLOAT32, (nb_shape){0}, along->scale);
    nb_value exact_extent = nb_mul(graph, real(graph, along->from), scale);
    nb_value center = nb_div(graph, nb_with_number(graph, NB_ADD, position, 0.5), scale);
    nb_value place = nb_with_number(graph, NB_SUB, center, 0.5);
    nb_value has_several = holds(graph, nb_expr_less(&graph->pool, NB_ONE, along->to));
    switch (coordinates) {
    case NB_COORDINATES_ASYMMETRIC: return nb_div(graph, position, scale);
    case NB_COORDINATES_ASYMMETRIC_CENTERS: return center;
    case NB_COORDINATES_ALIGN_SCALED_CORNERS:
        place = nb_div(graph, nb_mul(graph, position, last_pixel(graph, along)),
                       nb_with_number(graph, NB_SUB, exact_extent, 1));
        return nb_select(graph, has_several, place, nb_full_like(graph, place, 0));
    case NB_COORDINATES_PYTORCH_HALF_PIXEL:
        return nb_select(graph, has_several, place, nb_full_like(graph, place, 0));
    case NB_COORDINATES_HALF_PIXEL_SYMMETRIC: {
        nb_value kept = nb_div(graph, real(graph, along->to), exact_extent);
        nb_value lost = nb_mul(graph, nb_sub(graph, nb_full_like(graph, kept, 1), kept),
                               real(graph, along->from));
        return nb_with_number(graph, NB_SUB,
                              nb_add(graph, nb_with_number(graph, NB_MUL, lost, 0.5), center), 0.5);
    }
    default: return place;
    }
}

/* The float32 product by way of float64, so that no target fuses it with a sum. */
static nb_value rounded_product(nb_graph *graph, nb_value a, nb_value b) {
    nb_value wide = nb_mul(graph, nb_cast(graph, a, NB_FLOAT64), nb_cast(graph, b, NB_FLOAT64));
    return nb_cast(graph, wide, NB_FLOAT32);
}

nb_value nb_place_in_crop(nb_graph *graph, const nb_resized_axis *along, int rank, nb_value start,
                          nb_value end) {
    nb_expr_pool *pool = &graph->pool;
    nb_value last = last_pixel(graph, along);
    nb_value steps = real(graph, nb_expr_max(pool, nb_expr_plus(pool, along->to, -1), NB_ONE));
    nb_value moved = nb_mul(graph, output_positions(graph, along, rank), nb_sub(graph, end, start));
    nb_value place = nb_add(graph, rounded_product(graph, start, last),
                            nb_div(graph, nb_mul(graph, moved, last), steps));
    nb_value middle =
        nb_mul(graph, nb_with_number(graph, NB_MUL, nb_add(graph, start, end), 0.5), last);
    return nb_select(graph, holds(graph, nb_expr_less(pool, NB_ONE, along->to)), place, middle);
}

nb_value nb_place_is_inside(nb_graph *graph, const nb_resized_axis *along) {
    nb_value place = along->place;
    return nb_binary(graph, NB_AND,
                     nb_binary(graph, NB_LESS_EQUAL, nb_full_like(graph, place, 0), place),
                     nb_binary(graph, NB_LESS_EQUAL, place, last_pixel(graph, along)));
}

nb_value nb_nearest_to_place(nb_graph *graph, const nb_resized_axis *along, nb_nearest rounding) {
    nb_value down = nb_unary(graph, NB_FLOOR, along->place),
             past = nb_sub(graph, along->place, down);
    double threshold = rounding == NB_NEAREST_HALF_DOWN ? 0.5 + NEAR_TIE
                       : rounding == NB_NEAREST_HALF_UP ? 0.5 - NEAR_TIE
                       : rounding == NB_NEAREST_DOWN    ? 1
                                                        : 0;
    nb_value goes_up = nb_binary(graph, NB_LESS, nb_full_like(graph, past, threshold), past);
    if (rounding == NB_NEAREST_UP_IF_SHRINKING)
        goes_up = nb_binary(
            graph, NB_AND, goes_up,
            holds(graph, nb_expr_less(&graph->pool, along->scale.top, along->scale.bottom)));
    return nb_add(graph, nb_cast(graph, down, NB_INT64), nb_cast(graph, goes_up, NB_INT64));
}

nb_value nb_pixels_at(nb_graph *graph, nb_value x, nb_shape shape, const nb_resized_axis *along,
                      nb_value positions) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &shape, at);
    at[along->axis] = NB_ZERO;
    nb_value last = nb_from_expression(graph, NB_INT64, (nb_shape){0},
                                       nb_expr_plus(&graph->pool, along->from, -1));
    positions = nb_binary(graph, NB_MIN, nb_with_number(graph, NB_MAX, positions, 0), last);
    return nb_gather(graph, x, shape, at, 1U << along->axis, &positions);
}
