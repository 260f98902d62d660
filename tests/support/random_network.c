/* Random networks: a row of operations, and those that move, map and sum. */
#include "support/drawing.h"
#include "support/networks.h"

enum { STEP_LIMIT = 12, RANK_LIMIT = 5, VOLUME_LIMIT = 3000 };

typedef struct recipe {
    uint64_t seed;
    bool unfused, branches;
    bool settled, too_large[STEP_LIMIT]; /* the first evaluation, at the largest sizes, decides */
} recipe;

uint64_t drawing_state;

tensor *mapped(tensor *x) {
    switch (choose(0, 5)) {
    case 0: return relu(x);
    case 1: return activation(x, NB_ACTIVATION_TANH, NULL);
    case 2: return activation(x, NB_ACTIVATION_SILU, NULL);
    case 3: return unary(x, NB_UNARY_NEG);
    case 4: return add(x, scalar(x->type, 0.25));
    default: return multiply(x, scalar(x->type, -0.75));
    }
}

tensor *transposed(tensor *x) {
    nb_dims order = {.rank = x->dims.rank};
    for (int axis = 0; axis < order.rank; axis++) {
        int other = choose(0, axis);
        order.d[axis] = order.d[other];
        order.d[other] = axis;
    }
    return transpose(x, order);
}

tensor *sliced_along(tensor *x, int axis) {
    int64_t step = choose(1, 3);
    int64_t start = choose(0, 2) ? choose(0, 2) : choose(-4, -1);
    int64_t end = choose(0, 2) ? INT32_MAX : choose(-2, 6);
    if (choose(0, 3))
        return slice(x, axis, start, end, step);
    return slice(x, axis, choose(0, 1) ? -1 : 3, choose(0, 1) ? INT32_MIN : 0, -step);
}

static tensor *sliced(tensor *x) {
    return sliced_along(x, any_axis(x));
}

tensor *with_axes(tensor *x, int axis, int count, tensor *middle) {
    tensor *shape = shape_of(x);
    tensor *before = slice(shape, 0, 0, axis, 1), *after = slice(shape, 0, axis + count, 9, 1);
    return reshape_to(x, concatenation((tensor *[]){before, middle, after}, 3, 0));
}

static tensor *reshaped(tensor *x) {
    if (x->dims.rank < 2)
        return unsqueeze(x, choose(0, 1));
    int axis = choose(0, x->dims.rank - 2);
    tensor *first = extent_of(x, axis), *second = extent_of(x, axis + 1);
    return with_axes(x, axis, 2, choose(0, 1) ? multiply(first, second) : join(second, first, 0));
}

static tensor *split(tensor *x) {
    int axis = any_axis(x), parts = choose(2, 3);
    if (x->dims.rank >= RANK_LIMIT)
        return reshaped(x);
    tensor *count = list(NB_DIMS(parts));
    tensor *each = elementwise(extent_of(x, axis), count, NB_ELEMENTWISE_DIV);
    x = slice_by(x, axis, list(NB_DIMS(0)), multiply(each, count), 1);
    return with_axes(x, axis, 1, choose(0, 1) ? join(each, count, 0) : join(count, each, 0));
}

static tensor *joined(tensor *x) {
    int axis = any_axis(x);
    tensor *parts[] = {sliced_along(x, axis), x, NULL};
    parts[2] = mapped(sliced_along(x, axis));
    int first = choose(0, 1);
    return concatenation(parts + first, choose(2, 3 - first), axis);
}

static tensor *gathered(tensor *x) {
    int axis = any_axis(x);
    nb_dims dims = NB_DIMS(choose(1, 4), 2);
    dims.rank = choose(x->dims.rank == 1, x->dims.rank < RANK_LIMIT ? 2 : 1);
    bool is_wild = choose(0, 1);
    allow_out_of_range(is_wild || fixed(x, axis) < 0);
    if (is_wild)
        return gather(x, input_between(NB_INT32, dims, -4, 4), axis);
    double last = fixed(x, axis) > 0 ? (double)fixed(x, axis) - 1 : 1;
    return fixed(x, axis) ? gather(x, weights(NB_INT64, dims, -1, last), axis) : x;
}

static tensor *reduced_keeping(tensor *x, bool keep_axes) {
    nb_dims axes = NB_DIMS(any_axis(x), 0);
    axes.d[1] = any_axis(x);
    axes.rank = axes.d[0] == axes.d[1] ? 1 : 2;
    nb_reduction reduction = choose(0, 1) ? NB_REDUCTION_SUM : NB_REDUCTION_MAX;
    return squash(reduce(x, reduction, axes, keep_axes || axes.rank == x->dims.rank));
}

static tensor *reduced(tensor *x) {
    return reduced_keeping(x, choose(0, 1));
}

/* x with something that broadcasts to it. */
static tensor *combined(tensor *x) {
    tensor *other = NULL;
    int axis = any_axis(x), last = x->dims.rank - 1;
    switch (choose(0, 4)) {
    case 0: other = reduced_keeping(x, true); break;
    case 1: other = slice(x, axis, -1, INT32_MIN, -1); break;
    case 2: other = softmax(x, axis); break;
    case 3:
        other = weights(x->type, NB_DIMS(fixed(x, last) < 0 ? 1 : fixed(x, last)), -1, 1);
        break;
    default: other = mapped(x); break;
    }
    static const nb_elementwise_operation operations[] = {NB_ELEMENTWISE_ADD, NB_ELEMENTWISE_SUB,
                                                          NB_ELEMENTWISE_MUL, NB_ELEMENTWISE_MAX};
    nb_elementwise_operation operation = operations[choose(0, 3)];
    return choose(0, 1) ? elementwise(x, other, operation) : elementwise(other, x, operation);
}

static tensor *expanded(tensor *x) {
    if (x->dims.rank >= RANK_LIMIT)
        return reduced(x);
    int axis = choose(0, x->dims.rank);
    nb_dims dims = {x->dims.rank + 1, {1, 1, 1, 1, 1}};
    dims.d[axis] = choose(1, 3);
    return expand(unsqueeze(x, axis), list(dims));
}

/* Pads so much that the window fits even an empty axis. */
static tensor *windowed(tensor *x) {
    if (x->dims.rank < 3)
        return expanded(x);
    nb_dims window = {.rank = x->dims.rank - 2}, stride = window, before = window, after = window;
    for (int axis = 0; axis < window.rank; axis++) {
        window.d[axis] = choose(2, window.rank > 1 ? 2 : 3);
        stride.d[axis] = choose(1, 2);
        before.d[axis] = choose(1, (int)window.d[axis] - 1);
        after.d[axis] = window.d[axis] - before.d[axis];
    }
    if (fixed(x, 1) <= 0 || choose(0, 2) == 0)
        return squash(pooling(
            x, NB_POOLING_SUM, window,
            (nb_pooling_options){.stride = stride, .padding = before, .post_padding = after}));
    int64_t groups = choose(0, 2) ? 1 : fixed(x, 1), maps = groups * choose(1, groups > 1 ? 2 : 8);
    x = convolve(x, maps, window, choose(0, 1),
                 (nb_convolution_options){
                     .stride = stride, .padding = before, .post_padding = after, .groups = groups});
    return choose(0, 1) ? batch_normalization(x) : x;
}

static tensor *multiplied(tensor *x) {
    if (fixed(x, x->dims.rank - 1) >= 0 && choose(0, 2)) {
        int64_t columns = choose(1, 9);
        return dense(x, columns, choose(0, 1));
    }
    if (x->dims.rank < 2)
        return expanded(x);
    bool outer = choose(0, 1);
    tensor *y = matrix_multiply(
        x, mapped(x), (nb_matrix_multiply_options){.transpose_a = !outer, .transpose_b = outer});
    return squash(multiply(y, scalar(x->type, 0.125)));
}

static tensor *(*const operations[])(tensor *) = {
    mapped,   transposed, transposed, sliced,   reshaped, reshaped, split,     joined,
    gathered, reduced,    combined,   combined, expanded, windowed, multiplied};

static tensor *draw(const recipe *r, tensor *x) {
    if (r->branches && choose(0, 3))
        return branched(x);
    return operations[choose(0, COUNT_OF(operations) - 1)](x);
}

static void define(const void *parameter) {
    recipe *r = (recipe *)parameter;
    drawing_state = r->seed;
    nb_dims dims = {.rank = choose(1, 4)};
    for (int axis = 0; axis < dims.rank; axis++)
        dims.d[axis] = choose(0, 1) ? choose(N2, N0) : choose(1, 8);
    if (r->branches && choose(0, 3)) /* so that there are channels, or columns, to multiply */
        dims.d[dims.rank > 2 && choose(0, 1) ? 1 : dims.rank - 1] = any_width();
    bool is_constant = choose(0, 9) == 0;
    tensor *x = input(NB_FLOAT32, dims);
    if (is_constant) {
        expect(x);
        x = weights(NB_FLOAT32, NB_DIMS(3, 4, 5), -1, 1);
    }
    for (int step = 0, steps = choose(2, r->branches ? 5 : STEP_LIMIT); step < steps; step++) {
        uint64_t next = random_bits(&drawing_state);
        tensor *y = r->too_large[step] ? x : draw(r, x);
        if (!r->settled && y->count > VOLUME_LIMIT) {
            r->too_large[step] = true;
            y = x;
        }
        x = y;
        drawing_state = next;
        if (choose(0, 9) == 0 || r->unfused)
            expect(x);
    }
    expect(x);
}

static subject subject_of(recipe chosen) {
    recipe *r = test_memory(sizeof *r);
    *r = chosen;
    subject s = {.model = define, .parameter = r, .least_scale = 2};
    drawing_state = ~r->seed;
    for (int i = 0; i < EXTENT_COUNT; i++) {
        s.min.n[i] = choose(0, 3);
        s.opt.n[i] = s.min.n[i] + choose(0, 2);
        s.max.n[i] = s.opt.n[i] + choose(0, 3);
    }
    /* Leaving a step out changes the weights of the later ones, but none of their shapes. */
    evaluate(define, r, s.max);
    r->settled = true;
    return s;
}

subject random_network(uint64_t seed, bool unfused) {
    return subject_of((recipe){.seed = seed, .unfused = unfused});
}

subject random_branching_network(uint64_t seed) {
    return subject_of((recipe){.seed = seed, .branches = true});
}
