/* The operations of random networks whose values part and meet again. */
#include "support/drawing.h"

enum { MOST_DEPTH = 3, MOST_PARTS = 4 };

static int depth,
    bodies; /* of the operations under way, and of the loops and branches among them */

static bool has_pixels; /* no dynamic extent after the second can be 0 */

static tensor *alike(tensor *x);

/* Nothing leaves a body but its results, and its tensors have other values in each iteration. */
static tensor *perhaps_shown(tensor *x) {
    if (!bodies)
        give_name(x);
    if (choose(0, 7) == 0 && !bodies)
        expect(x);
    return x;
}

/* ---- Products ---- */

/* A convolution takes no image without pixels. */
static bool may_convolve(const tensor *x) {
    bool ok = x->dims.rank == 3 || x->dims.rank == 4;
    for (int axis = 2; axis < x->dims.rank; axis++)
        ok &= fixed(x, axis) > 0 || (fixed(x, axis) < 0 && has_pixels);
    return ok;
}

static tensor *with_pixels(tensor *x) {
    nb_dims two = {x->dims.rank - 2, {2, 2}}, one = {two.rank, {1, 1}};
    has_pixels = true;
    return pooling(x, NB_POOLING_SUM, two, (nb_pooling_options){.padding = one});
}

static bool has_product(const tensor *x, int axis) {
    return fixed(x, axis) > 0 && (axis == x->dims.rank - 1 || (axis == 1 && may_convolve(x)));
}

/* An axis that a product can sum along, if there is one. */
static int best_axis(const tensor *x) {
    int last = x->dims.rank - 1;
    if (last > 1 && has_product(x, 1) && (choose(0, 2) || !has_product(x, last)))
        return 1;
    return has_product(x, last) ? last : any_axis(x);
}

/* x with `width` elements along `axis`, or a map of x if no product sums along that. */
static tensor *multiplied(tensor *x, int axis, int64_t width) {
    bool biased = choose(0, 1);
    if (!has_product(x, axis))
        return mapped(x);
    if (axis == x->dims.rank - 1)
        return dense(x, width, biased);
    int64_t size = choose(0, 1) ? 3 : 1;
    nb_dims window = {x->dims.rank - 2, {size, size}};
    nb_convolution_options same = {.padding = {window.rank, {size / 2, size / 2}},
                                   .groups = width == fixed(x, 1) && !choose(0, 2) ? width : 1};
    return convolve(x, width, window, biased, same);
}

static tensor *gain_along(const tensor *x, int axis) {
    nb_dims dims = {x->dims.rank, {1, 1, 1, 1, 1}};
    dims.d[axis] = fixed(x, axis) < 0 ? 1 : fixed(x, axis);
    return weights(x->type, dims, -1, 1);
}

/* One more operation for an epilogue. `like` has the shape of y, or is NULL. */
static tensor *finished(tensor *y, tensor *like) {
    static const nb_activation kinds[] = {NB_ACTIVATION_LEAKY_RELU, NB_ACTIVATION_HARD_SIGMOID,
                                          NB_ACTIVATION_MISH, NB_ACTIVATION_GELU};
    switch (choose(0, like ? 7 : 4)) {
    case 0: return mapped(y);
    case 1: return activation(y, kinds[choose(0, COUNT_OF(kinds) - 1)], NULL);
    case 2: return multiply(y, gain_along(y, any_axis(y)));
    case 3: return parametric_relu(y, gain_along(y, any_axis(y)));
    case 4: return multiply(y, activation(y, NB_ACTIVATION_TANH, NULL));
    case 5: return add(y, like);
    case 6: return multiply(like, activation(y, NB_ACTIVATION_SIGMOID, NULL));
    default: return add(y, reduce(squash(like), NB_REDUCTION_MAX, NB_DIMS(any_axis(y)), true));
    }
}

static tensor *layer(tensor *x, int axis, int64_t width) {
    tensor *y = multiplied(x, axis, width);
    for (int count = choose(0, 3); count > 0; count--)
        y = finished(perhaps_shown(y), width == fixed(x, axis) ? x : NULL);
    return choose(0, 1) ? squash(y) : activation(y, NB_ACTIVATION_TANH, NULL);
}

static tensor *square_layer(tensor *x) {
    int axis = best_axis(x);
    return layer(x, axis, fixed(x, axis));
}

/* A value and an activation of it, which are both needed, as in a pre-activation block. */
static tensor *forked(tensor *x) {
    tensor *y = choose(0, 3) ? square_layer(x) : softmax(x, any_axis(x));
    tensor *first = alike(mapped(y));
    return squash(add(first, choose(0, 1) ? y : alike(y)));
}

/* ---- Splits and joins ---- */

/* Splits an axis in two, and joins what becomes of the halves. */
static tensor *rejoined(tensor *x) {
    int axis = choose(0, 1) ? best_axis(x) : any_axis(x);
    tensor *middle = choose(0, 2)
                         ? elementwise(extent_of(x, axis), list(NB_DIMS(2)), NB_ELEMENTWISE_DIV)
                         : list(NB_DIMS(choose(0, 4)));
    tensor *halves[2];
    has_pixels &= axis < 2;
    halves[0] = slice_by(x, axis, list(NB_DIMS(0)), middle, 1);
    halves[1] = slice_by(x, axis, middle, list(NB_DIMS(INT32_MAX)), 1);
    for (int i = 0; i < 2; i++)
        halves[i] = choose(0, 3) ? alike(halves[i]) : halves[i];
    int first = choose(0, 3) == 0;
    return join(halves[first], halves[!first], axis);
}

static tensor *any_part(tensor *x, int axis, tensor *before) {
    switch (choose(0, 7)) {
    case 0: return before;
    case 1: has_pixels &= axis < 2; return alike(sliced_along(before, axis));
    case 2:
    case 3: return alike(before);
    case 4: return layer(x, axis, any_width());
    default: return layer(before, axis, any_width());
    }
}

/* All axes after the first as one, with the channels first or last, as a detector's heads have. */
static tensor *flattened(tensor *x, bool channels_last) {
    nb_dims order = {.rank = x->dims.rank};
    tensor *count = list(NB_DIMS(1));
    for (int axis = 1; axis < order.rank; axis++) {
        order.d[axis] = channels_last ? axis % (order.rank - 1) + 1 : axis;
        count = multiply(count, extent_of(x, axis));
    }
    return with_axes(transpose(x, order), 1, order.rank - 1, count);
}

static tensor *widened(tensor *x) {
    int axis = choose(0, 3) ? best_axis(x) : any_axis(x), count = choose(2, MOST_PARTS);
    bool flattens = axis > 0 && choose(0, 3) == 0, channels_last = choose(0, 1);
    tensor *parts[MOST_PARTS], *part = x;
    for (int i = 0; i < count; i++) {
        part = perhaps_shown(any_part(x, axis, part));
        parts[i] = flattens ? flattened(part, channels_last) : part;
    }
    axis = flattens ? 1 : axis;
    tensor *whole = perhaps_shown(concatenation(parts, count, axis));
    return choose(0, 2) ? layer(whole, axis, any_width()) : whole;
}

/* Each layer reads all that came before it, as in a DenseNet. */
static tensor *grown(tensor *x) {
    int axis = best_axis(x);
    x = layer(x, axis, any_width());
    for (int count = choose(2, 3); count > 0; count--)
        x = join(x, layer(x, axis, any_width()), axis);
    return layer(x, axis, any_width());
}

/* ---- Updates ---- */

/* Sets, or adds to, some rows. Indices repeat, and some lie outside. */
static tensor *scattered(tensor *x, tensor *source) {
    int count = choose(1, 3);
    allow_out_of_range(true);
    tensor *rows = gather(source, weights(NB_INT64, NB_DIMS(count), -2, 2), 0);
    tensor *indices = weights(NB_INT64, NB_DIMS(count, 1), -3, 3);
    return scatter_nd(x, indices, mapped(rows), choose(0, 2) ? NB_SCATTER_REPLACE : NB_SCATTER_MAX);
}

/* What is updated may have other readers, before the update or after it. */
static tensor *updated(tensor *x) {
    tensor *old = choose(0, 4) ? alike(x) : x, *y = old;
    for (int count = choose(1, 3); count > 0; count--)
        y = perhaps_shown(scattered(y, choose(0, 4) ? x : y));
    return choose(0, 4) ? y : squash(subtract(y, old));
}

/* ---- Bodies ---- */

static tensor *with_values(nb_tensor *handle, const tensor *values) {
    tensor *y = result_of(handle, values->type, values->dims);
    y->values = values->values;
    return y;
}

/* The network cannot always tell that two halves add up to their axis. */
static tensor *body(tensor *x) {
    return reshape_to(activation(alike(x), NB_ACTIVATION_TANH, NULL), shape_of(x));
}

/* The expected values come from the same body once more, outside the loop. */
static tensor *looped(tensor *x) {
    uint64_t drawing = drawing_state, weighing = *weight_state();
    bool had_pixels = has_pixels;
    nb_tensor *result;
    bodies++;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 2)->handle});
    tensor *now = with_values(nb_network_add_carried(network(), x->handle), x), *next = body(now);
    nb_loop_output output = {next->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    drawing_state = drawing;
    *weight_state() = weighing;
    has_pixels = had_pixels;
    tensor *second = body(with_values(x->handle, next));
    bodies--;
    return with_values(result, second);
}

static tensor *conditional(tensor *x) {
    tensor *two = list(NB_DIMS(2));
    tensor *is_odd = cast(elementwise(extent_of(x, any_axis(x)), two, NB_ELEMENTWISE_MOD), NB_BOOL);
    nb_tensor *result;
    bodies++;
    assert_ok(nb_network_begin_if(network(), is_odd->handle));
    tensor *yes = body(x);
    assert_ok(nb_network_begin_else(network(), &yes->handle, 1));
    assert_ok(nb_network_end_if(network(), &x->handle, 1, &result));
    bodies--;
    return with_values(result, is_odd->values[0] != 0 ? yes : x);
}

/* ---- Choosing ---- */

/* Something of x's shape. */
static tensor *alike(tensor *x) {
    static tensor *(*const operations[])(tensor *) = {
        square_layer, square_layer, square_layer, square_layer, square_layer, forked,     rejoined,
        rejoined,     rejoined,     updated,      updated,      looped,       conditional};
    depth++;
    tensor *y = operations[depth < MOST_DEPTH ? choose(0, COUNT_OF(operations) - 1) : 0](x);
    depth--;
    return perhaps_shown(reshape_to(y, shape_of(x)));
}

/* A product whose result is wanted in another order. */
static tensor *turned(tensor *x) {
    return finished(transposed(square_layer(x)), NULL);
}

tensor *branched(tensor *x) {
    static tensor *(*const operations[])(tensor *) = {widened, widened, widened, alike,
                                                      alike,   alike,   grown,   turned};
    depth = bodies = 0; /* a test that failed may have left them */
    has_pixels = false;
    if ((x->dims.rank == 3 || x->dims.rank == 4) && fixed(x, 1) > 0 && !may_convolve(x) &&
        choose(0, 2))
        x = with_pixels(x);
    return operations[choose(0, COUNT_OF(operations) - 1)](x);
}
