/* Resizing. Positions in the input are ratios of integers, so that a tie falls the same way on
 * every target and a nearest-neighbour resize is a plain reindexing. Those that a scale or a crop
 * gives only at run time are in resize_places.c. */
#include "layers/resize.h"
#include <math.h>

/* The first of value's continued fractions that is the same float32: 3/5 for 0.6F. */
static nb_ratio simplest_ratio(nb_expr_pool *pool, double value, double largest_bottom) {
    double top = floor(value), bottom = 1, earlier_top = 1, earlier_bottom = 0;
    for (double rest = value - top; (float)(top / bottom) != (float)value && rest > 0;) {
        double term = floor(1 / rest), next_top = term * top + earlier_top;
        double next_bottom = term * bottom + earlier_bottom;
        if (next_bottom > largest_bottom)
            break;
        rest = 1 / rest - term;
        earlier_top = top;
        earlier_bottom = bottom;
        top = next_top;
        bottom = next_bottom;
    }
    return (nb_ratio){nb_expr_number(pool, (int64_t)top), nb_expr_number(pool, (int64_t)bottom)};
}

static nb_ratio reduced(nb_expr_pool *pool, nb_expr top, nb_expr bottom) {
    if (top != NB_ZERO && bottom != NB_ZERO && nb_expr_mod(pool, top, bottom) == NB_ZERO)
        return (nb_ratio){nb_expr_div(pool, top, bottom), NB_ONE};
    if (top != NB_ZERO && bottom != NB_ZERO && nb_expr_mod(pool, bottom, top) == NB_ZERO)
        return (nb_ratio){NB_ONE, nb_expr_div(pool, bottom, top)};
    return (nb_ratio){nb_expr_max(pool, top, NB_ONE), nb_expr_max(pool, bottom, NB_ONE)};
}

static nb_expr scaled_extent(nb_expr_pool *pool, nb_expr extent, double scale) {
    if (scale * 256 != floor(scale * 256))
        return nb_expr_scale(pool, extent, (float)scale);
    nb_ratio exact = simplest_ratio(pool, scale, 256);
    return nb_expr_div(pool, nb_expr_mul(pool, extent, exact.top), exact.bottom);
}

/* ---- Where an output element lies in the input ---- */

/* (position + shift / 2) / scale - back / 2 */
static nb_ratio between_centers(nb_expr_pool *pool, nb_ratio scale, nb_expr position, int shift,
                                int back) {
    nb_expr twice = nb_expr_plus(pool, nb_expr_times(pool, position, 2), shift);
    return (nb_ratio){nb_expr_sub(pool, nb_expr_mul(pool, twice, scale.bottom),
                                  nb_expr_times(pool, scale.top, back)),
                      nb_expr_times(pool, scale.top, 2)};
}

static nb_ratio in_crop(nb_expr_pool *pool, const nb_resized_axis *along, nb_expr position,
                        const nb_resize_options *options) {
    nb_ratio a = simplest_ratio(pool, options->crop_start[along->axis], 1 << 15);
    nb_ratio b = simplest_ratio(pool, options->crop_end[along->axis], 1 << 15);
    nb_expr start = nb_expr_mul(pool, a.top, b.bottom), end = nb_expr_mul(pool, b.top, a.bottom);
    /* A lone pixel lies halfway. */
    nb_expr is_lone = nb_expr_less_equal(pool, along->to, NB_ONE);
    nb_expr steps =
        nb_expr_select(pool, is_lone, nb_expr_number(pool, 2), nb_expr_plus(pool, along->to, -1));
    nb_expr moved =
        nb_expr_mul(pool, nb_expr_add(pool, position, is_lone), nb_expr_sub(pool, end, start));
    nb_expr share = nb_expr_add(pool, nb_expr_mul(pool, start, steps), moved);
    return (nb_ratio){nb_expr_mul(pool, share, nb_expr_plus(pool, along->from, -1)),
                      nb_expr_mul(pool, steps, nb_expr_mul(pool, a.bottom, b.bottom))};
}

static nb_ratio source_of(nb_expr_pool *pool, const nb_resized_axis *along,
                          const nb_resize_options *options) {
    nb_expr position = nb_expr_variable(pool, along->axis, along->to);
    nb_expr spanned = nb_expr_mul(pool, position, nb_expr_plus(pool, along->from, -1));
    nb_ratio scale = along->scale, source = between_centers(pool, scale, position, 1, 1);
    nb_expr exact_extent = nb_expr_mul(pool, along->from, scale.top); /* times scale.bottom */
    switch (options->coordinates) {
    case NB_COORDINATES_PYTORCH_HALF_PIXEL:
        source.top = nb_expr_mul(pool, source.top, nb_expr_less(pool, NB_ONE, along->to));
        return source;
    case NB_COORDINATES_HALF_PIXEL_SYMMETRIC:
        source.top = nb_expr_sub(pool, nb_expr_add(pool, source.top, exact_extent),
                                 nb_expr_mul(pool, along->to, scale.bottom));
        return source;
    case NB_COORDINATES_ALIGN_CORNERS:
        return (nb_ratio){spanned, nb_expr_max(pool, nb_expr_plus(pool, along->to, -1), NB_ONE)};
    case NB_COORDINATES_ALIGN_SCALED_CORNERS:
        return (nb_ratio){nb_expr_mul(pool, spanned, scale.bottom),
                          nb_expr_max(pool, nb_expr_sub(pool, exact_extent, scale.bottom), NB_ONE)};
    case NB_COORDINATES_ASYMMETRIC:
        return (nb_ratio){nb_expr_mul(pool, position, scale.bottom), scale.top};
    case NB_COORDINATES_ASYMMETRIC_CENTERS: return between_centers(pool, scale, position, 1, 0);
    case NB_COORDINATES_CROP: return in_crop(pool, along, position, options);
    default: return source;
    }
}

static nb_expr rounded(nb_expr_pool *pool, const nb_resized_axis *along, nb_nearest rounding) {
    nb_ratio source = along->source;
    if (rounding == NB_NEAREST_UP_IF_SHRINKING) {
        nb_expr shrinks = nb_expr_less(pool, along->scale.top, along->scale.bottom);
        return nb_expr_select(pool, shrinks, rounded(pool, along, NB_NEAREST_UP),
                              rounded(pool, along, NB_NEAREST_DOWN));
    }
    if (rounding == NB_NEAREST_DOWN)
        return nb_expr_div(pool, source.top, source.bottom);
    if (rounding == NB_NEAREST_UP)
        return nb_expr_div_up(pool, source.top, source.bottom);
    nb_expr top = nb_expr_add(pool, nb_expr_times(pool, source.top, 2), source.bottom);
    return nb_expr_div(pool, nb_expr_plus(pool, top, rounding == NB_NEAREST_HALF_DOWN ? -1 : 0),
                       nb_expr_times(pool, source.bottom, 2));
}

/* x at `position` along the axis, or at its nearer end. `shape` may have one more axis than x. */
static nb_value pixel_at(nb_graph *graph, nb_value x, nb_shape shape, const nb_resized_axis *along,
                         nb_expr position) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &shape, at);
    at[along->axis] = nb_position_inside(&graph->pool, position, along->from, NB_BORDER_EDGE);
    return nb_reindex(graph, x, shape, at);
}

/* ---- Interpolating ---- */

static nb_value cubic_weight(nb_graph *graph, nb_value distance, double a) {
    nb_value square = nb_mul(graph, distance, distance);
    nb_value near =
        nb_with_number(graph, NB_SUB, nb_with_number(graph, NB_MUL, distance, a + 2), a + 3);
    near = nb_with_number(graph, NB_ADD, nb_mul(graph, near, square), 1);
    /* a (d - 1) (d - 2)^2, up to d = 2 */
    nb_value left = nb_with_number(graph, NB_MIN, nb_with_number(graph, NB_SUB, distance, 2), 0);
    nb_value far = nb_with_number(graph, NB_MUL, nb_with_number(graph, NB_SUB, distance, 1), a);
    far = nb_mul(graph, far, nb_mul(graph, left, left));
    return nb_select(graph, nb_with_number(graph, NB_LESS_EQUAL, distance, 1), near, far);
}

nb_value nb_interpolation_weight(nb_graph *graph, nb_value offset, nb_interpolation interpolation,
                                 double cubic_coefficient) {
    nb_value distance = nb_unary(graph, NB_ABS, offset);
    if (interpolation == NB_INTERPOLATION_CUBIC)
        return cubic_weight(graph, distance, cubic_coefficient);
    return nb_with_number(graph, NB_MAX, nb_sub(graph, nb_full_like(graph, distance, 1), distance),
                          0);
}

typedef struct {
    nb_value pixel, offset; /* its distance from the source */
    nb_value is_inside;     /* 1 or 0 */
} neighbour;

/* The pixel that lies `tap` past the one at or before the source. `line` is `shape` with an extent
 * of 1 along x's other axes. */
static neighbour neighbour_of_source(nb_graph *graph, nb_value x, nb_shape shape, nb_shape line,
                                     const nb_resized_axis *along, nb_expr tap) {
    nb_expr_pool *pool = &graph->pool;
    nb_ratio source = along->source;
    nb_expr position = nb_expr_add(pool, nb_expr_div(pool, source.top, source.bottom), tap);
    nb_ratio apart = {nb_expr_sub(pool, nb_expr_mul(pool, tap, source.bottom),
                                  nb_expr_mod(pool, source.top, source.bottom)),
                      source.bottom};
    neighbour near = {.offset = nb_ratio_as_real(graph, x->type, line, apart)};
    near.is_inside =
        nb_from_expression(graph, x->type, line, nb_expr_within(pool, position, along->from));
    near.pixel = pixel_at(graph, x, shape, along, position);
    return near;
}

static neighbour neighbour_of_place(nb_graph *graph, nb_value x, nb_shape shape, nb_shape line,
                                    const nb_resized_axis *along, nb_expr tap) {
    nb_value place = shape.rank > x->shape.rank
                         ? nb_unsqueeze(graph, along->place, 1U << x->shape.rank)
                         : along->place;
    nb_value down = nb_unary(graph, NB_FLOOR, place),
             taps = nb_from_expression(graph, NB_INT64, line, tap);
    nb_value position = nb_add(graph, nb_cast(graph, down, NB_INT64), taps);
    nb_value extent = nb_from_expression(graph, NB_INT64, (nb_shape){0}, along->from);
    nb_value is_inside = nb_binary(graph, NB_LESS, position, extent);
    is_inside = nb_binary(graph, NB_AND, is_inside,
                          nb_unary(graph, NB_NOT, nb_with_number(graph, NB_LESS, position, 0)));
    nb_value past = nb_cast(graph, nb_sub(graph, place, down), x->type);
    neighbour near = {.offset = nb_sub(graph, nb_cast(graph, taps, x->type), past)};
    near.is_inside = nb_cast(graph, is_inside, x->type);
    near.pixel = nb_pixels_at(graph, x, shape, along, position);
    return near;
}

typedef struct {
    nb_value weighted, weight;
} contribution;

static contribution contribution_of(nb_graph *graph, nb_value x, nb_shape shape,
                                    const nb_resized_axis *along, nb_expr tap,
                                    const nb_resize_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape line = shape;
    for (int axis = 0; axis < x->shape.rank; axis++)
        line.d[axis] = axis == along->axis ? along->to : NB_ONE;
    neighbour near = (along->place ? neighbour_of_place : neighbour_of_source)(graph, x, shape,
                                                                               line, along, tap);
    nb_value offset = near.offset;
    if (options->antialias) {
        nb_ratio squeeze = {nb_expr_min(pool, along->scale.top, along->scale.bottom),
                            along->scale.bottom};
        offset = nb_mul(graph, offset, nb_ratio_as_real(graph, x->type, (nb_shape){0}, squeeze));
    }
    double a = options->cubic_coefficient ? options->cubic_coefficient : NB_USUAL_CUBIC_COEFFICIENT;
    nb_value weight = nb_interpolation_weight(graph, offset, options->interpolation, a);
    if (options->exclude_outside)
        weight = nb_mul(graph, weight, near.is_inside);
    return (contribution){nb_mul(graph, near.pixel, weight), weight};
}

/* A filter that is widened against aliasing has any number of taps, so they get an axis. */
static nb_value filtered(nb_graph *graph, nb_value x, nb_shape shape, const nb_resized_axis *along,
                         int radius, const nb_resize_options *options) {
    nb_expr_pool *pool = &graph->pool;
    if (!nb_check_rank(graph, x, "an input that is antialiased", 1, NB_MAX_RANK - 1))
        return NULL;
    nb_expr reach =
        nb_expr_div_up(pool, nb_expr_times(pool, along->scale.bottom, radius), along->scale.top);
    reach = nb_expr_max(pool, reach, nb_expr_number(pool, radius));
    int taps = shape.rank++;
    shape.d[taps] = nb_expr_times(pool, reach, 2);
    nb_expr tap = nb_expr_sub(pool, nb_expr_variable(pool, taps, shape.d[taps]),
                              nb_expr_plus(pool, reach, -1));
    contribution each = contribution_of(graph, x, shape, along, tap, options);
    return nb_squeeze(graph,
                      nb_div(graph, nb_reduce(graph, NB_ADD, each.weighted, 1U << taps),
                             nb_reduce(graph, NB_ADD, each.weight, 1U << taps)),
                      1U << taps);
}

static nb_value resize_axis(nb_graph *graph, nb_value x, const nb_resized_axis *along,
                            const nb_resize_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = x->shape;
    shape.d[along->axis] = along->to;
    if (options->interpolation == NB_INTERPOLATION_NEAREST && along->place)
        return nb_pixels_at(graph, x, shape, along,
                            nb_nearest_to_place(graph, along, options->rounding));
    if (options->interpolation == NB_INTERPOLATION_NEAREST)
        return pixel_at(graph, x, shape, along, rounded(pool, along, options->rounding));
    int radius = options->interpolation == NB_INTERPOLATION_CUBIC ? 2 : 1;
    if (options->antialias)
        return filtered(graph, x, shape, along, radius, options);
    contribution sum = {0};
    for (int tap = 1 - radius; tap <= radius; tap++) {
        contribution one =
            contribution_of(graph, x, shape, along, nb_expr_number(pool, tap), options);
        sum.weighted = tap == 1 - radius ? one.weighted : nb_add(graph, sum.weighted, one.weighted);
        sum.weight = tap == 1 - radius ? one.weight : nb_add(graph, sum.weight, one.weight);
    }
    return options->exclude_outside ? nb_div(graph, sum.weighted, sum.weight) : sum.weighted;
}

/* ---- The layer ---- */

static nb_status check_options(const nb_resize_options *options, int rank) {
    if ((unsigned)options->interpolation > NB_INTERPOLATION_CUBIC ||
        (unsigned)options->coordinates > NB_COORDINATES_CROP ||
        (unsigned)options->rounding > NB_NEAREST_UP_IF_SHRINKING)
        return NB_INVALID("the interpolation, the coordinates or the rounding is of no known kind");
    for (int axis = 0; axis < rank; axis++) {
        double scale = options->scales[axis];
        if (scale != 0 && !(scale >= 0x1p-20 && scale <= 0x1p20))
            return NB_INVALID("axis %d cannot be scaled by %g", axis, scale);
        if (!(fabs(options->crop_start[axis]) + fabs(options->crop_end[axis]) <= 1024))
            return NB_INVALID("the crop along axis %d is not a share of the input", axis);
    }
    return NB_CHECK_RESERVED(options);
}

/* The options, with those elements of their tensors that are constants in place of the numbers. */
typedef struct {
    nb_resize_options options;
    int rank;
    bool late_scales[NB_MAX_RANK], late_crops[NB_MAX_RANK]; /* only a run tells them */
    nb_expr scales[NB_MAX_RANK];                            /* as nb_expr_real holds them */
    nb_value crop;
} settings;

static bool check_vector(nb_graph *graph, nb_value x, const char *what, int count) {
    return nb_check_floats(graph, x, what) && nb_check_rank(graph, x, what, 1, 1) &&
           (x->shape.d[0] == nb_expr_number(&graph->pool, count) ||
            NB_REFUSE(graph, "%s has the shape %s, but needs %d values", what,
                      nb_shape_label(&graph->pool, &x->shape).text, count));
}

static bool read_scales(nb_graph *graph, nb_value scales, settings *all) {
    const char *what = "the list of scales";
    if (!check_vector(graph, scales, what, all->rank) ||
        !nb_check_reals(graph, nb_cast(graph, scales, NB_FLOAT32), all->rank, all->scales))
        return false;
    for (int axis = 0; axis < all->rank; axis++) {
        nb_expr scale = all->scales[axis];
        bool is_known = nb_expr_is_number(&graph->pool, scale);
        if (scale == NB_ZERO)
            return NB_REFUSE(graph, "axis %d cannot be scaled by 0", axis);
        all->options.scales[axis] = is_known ? nb_expr_real_value(&graph->pool, scale) : 0;
        all->late_scales[axis] = !is_known;
    }
    return true;
}

static bool read_crop(nb_graph *graph, nb_value crop, settings *all) {
    if (!check_vector(graph, crop, "the crop", 2 * all->rank))
        return false;
    all->crop = nb_cast(graph, crop, NB_FLOAT32);
    for (int axis = 0; all->crop && axis < all->rank; axis++) {
        nb_expr start = NB_ZERO, end = NB_ZERO;
        bool is_known = nb_follow_real(graph, all->crop, axis, NULL, &start) &&
                        nb_follow_real(graph, all->crop, all->rank + axis, NULL, &end);
        all->options.crop_start[axis] = is_known ? nb_expr_real_value(&graph->pool, start) : 0;
        all->options.crop_end[axis] = is_known ? nb_expr_real_value(&graph->pool, end) : 1;
        all->late_crops[axis] = !is_known;
    }
    return all->crop != NULL;
}

static nb_value crop_element(nb_graph *graph, const settings *all, int index) {
    nb_expr at = nb_expr_number(&graph->pool, index);
    return nb_reindex(graph, all->crop, (nb_shape){0}, &at);
}

/* Whether the axis changes at all. `extent` is NULL if the scale decides it. */
static bool plan_axis(nb_graph *graph, const nb_expr *extent, const settings *all,
                      nb_resized_axis *along) {
    nb_expr_pool *pool = &graph->pool;
    const nb_resize_options *options = &all->options;
    int axis = along->axis;
    bool crops = options->coordinates == NB_COORDINATES_CROP;
    bool is_scaled_late = all->late_scales[axis], is_cropped_late = all->late_crops[axis];
    double scale = options->scales[axis];
    if (is_scaled_late && !nb_scale_axis(graph, all->scales[axis], along))
        return false;
    if (extent || !is_scaled_late)
        along->to = extent ? *extent : scaled_extent(pool, along->from, scale ? scale : 1);
    if (!is_scaled_late)
        along->scale =
            scale ? simplest_ratio(pool, scale, 1 << 24) : reduced(pool, along->to, along->from);
    bool is_cropped = crops && (is_cropped_late || options->crop_start[axis] != 0 ||
                                options->crop_end[axis] != 1);
    if (nb_expr_same(pool, along->to, along->from) && (scale == 0 || scale == 1) &&
        !is_scaled_late && !is_cropped)
        return false;
    if (is_cropped_late)
        along->place = nb_place_in_crop(graph, along, all->rank, crop_element(graph, all, axis),
                                        crop_element(graph, all, all->rank + axis));
    else if (is_scaled_late && !crops && options->coordinates != NB_COORDINATES_ALIGN_CORNERS)
        along->place = nb_place_by_scale(graph, along, all->rank, options->coordinates);
    else
        along->source = source_of(pool, along, options);
    return nb_check_shape(graph, &(nb_shape){1, {along->to}}) &&
           nb_check_at_most(graph, nb_expr_min(pool, along->to, NB_ONE), along->from,
                            "an empty axis cannot grow; the elements needed and present are");
}

static nb_value lower_resize(nb_graph *graph, nb_value x, nb_value extents, const settings *all) {
    const nb_resize_options *options = &all->options;
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = x->shape;
    bool computes = options->interpolation != NB_INTERPOLATION_NEAREST;
    if (!nb_layer_check(graph, check_options(options, shape.rank)) ||
        (computes && !nb_check_numbers(graph, x, "the input")) ||
        (extents && !nb_check_elements(graph, extents, "the shape", shape.rank, shape.d)))
        return NULL;
    nb_type wide = nb_type_size(x->type) <= 2 || x->type == NB_FLOAT32 ? NB_FLOAT32 : NB_FLOAT64;
    nb_value y = computes ? nb_cast(graph, x, wide) : x;
    nb_expr inside = NB_ONE;
    nb_value inside_late = NULL;
    for (int axis = shape.rank - 1; y && axis >= 0; axis--) {
        nb_resized_axis along = {.axis = axis, .from = x->shape.d[axis]};
        if (!plan_axis(graph, extents ? &shape.d[axis] : NULL, all, &along))
            continue;
        y = resize_axis(graph, y, &along, options);
        nb_expr end = nb_expr_mul(pool, nb_expr_plus(pool, along.from, -1), along.source.bottom);
        if (all->late_crops[axis]) {
            nb_value here = nb_place_is_inside(graph, &along);
            inside_late = inside_late ? nb_binary(graph, NB_AND, inside_late, here) : here;
        } else if (options->coordinates == NB_COORDINATES_CROP) {
            inside = nb_expr_min(
                pool, inside, nb_expr_within(pool, along.source.top, nb_expr_plus(pool, end, 1)));
        }
    }
    if (!y || !nb_check_shape(graph, &y->shape))
        return NULL;
    y = nb_select(graph, nb_iota(graph, NB_BOOL, y->shape, inside), y,
                  nb_full_like(graph, y, options->outside_value));
    if (inside_late)
        y = nb_select(graph, inside_late, y, nb_full_like(graph, y, options->outside_value));
    if (computes && !nb_type_is_float(x->type))
        return nb_saturated(graph, nb_unary(graph, NB_ROUND, y), x->type);
    return nb_cast(graph, y, x->type);
}

nb_tensor *nb_network_add_resize(nb_network *network, nb_tensor *input, nb_tensor *shape,
                                 const nb_resize_options *options) {
    static const nb_resize_options usual;
    nb_graph *graph = nb_layer_begin(network, "resize");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value extents = nb_layer_optional(network, shape, "the shape");
    settings all = {.options = options ? *options : usual, .rank = x ? x->shape.rank : 0};
    nb_value scales = nb_layer_optional(network, all.options.scale_tensor, "the list of scales");
    nb_value crop = all.options.coordinates == NB_COORDINATES_CROP
                        ? nb_layer_optional(network, all.options.crop_tensor, "the crop")
                        : NULL;
    bool ok = x && (!scales || read_scales(graph, scales, &all)) &&
              (!crop || read_crop(graph, crop, &all));
    return nb_layer_end(network, ok ? lower_resize(graph, x, extents, &all) : NULL);
}
