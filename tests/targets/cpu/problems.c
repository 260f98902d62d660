#include "problems.h"
#include "choices.h"
#include "ir/step/generate.h"
#include <math.h>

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
    p->step =
        (nb_step){.kind = kind, .pool = &p->pool, .operand_count = SLOTS, .operands = p->slots};
    for (int slot = 0; slot < SLOTS; slot++) {
        p->slots[slot] =
            (nb_operand){.access = slot < X ? NB_WRITE : NB_READ, .constant = slot == BIAS};
        p->slots[slot].view.type =
            slot == W || slot == BIAS ? p->slots[X].view.type : ANY_OF(&p->seed, types);
    }
    p->slots[W].constant = !one_in(&p->seed, 3);
}

/* With `gap` more elements along its innermost axis than it uses. */
static nb_view part(problem *p, int slot, nb_shape shape, nb_order order, int64_t gap) {
    nb_shape whole = shape;
    nb_expr *innermost = &whole.d[order.axis[shape.rank - 1]];
    *innermost = nb_expr_plus(&p->pool, *innermost, gap);
    p->slots[slot].elements = nb_shape_volume(&p->pool, &whole);
    nb_view view = nb_dense_view(&p->pool, slot, p->slots[slot].view.type, whole, order);
    view.shape = shape;
    view.offset = number(p, between(&p->seed, 0, gap));
    return p->slots[slot].view = view;
}

static nb_view dense(problem *p, int slot, nb_shape shape, nb_layout layout) {
    return part(p, slot, shape, nb_layout_order(layout, shape.rank), 0);
}

size_t most_bytes(const problem *p, int slot) {
    return (size_t)nb_expr_high(&p->pool, p->slots[slot].elements) *
           nb_type_size(p->slots[slot].view.type);
}

/* ---- Epilogues ---- */

static nb_view tensor(problem *p, int slot, result_form form) {
    static const nb_order interleaved = {{1, 0, 2}}, transposed = {{0, 2, 1}};
    nb_order order = nb_step_library_order(&p->step);
    if (p->step.kind == NB_STEP_CONV && form == PLANAR)
        order = nb_layout_order(NB_LAYOUT_LINEAR, p->step.shape.rank);
    else if (p->step.kind == NB_STEP_MATMUL && (form == PLANAR || form == PITCHED))
        order = form == PLANAR ? transposed : one_in(&p->seed, 3) ? interleaved : order;
    return part(p, slot, p->step.shape, order, form == PITCHED ? between(&p->seed, 1, 20) : 0);
}

static int load_channel(problem *p, int slot, const nb_expr *at) {
    int axis = nb_step_channel_axis(&p->step);
    nb_view view = dense(p, slot, (nb_shape){1, {p->step.shape.d[axis]}}, NB_LAYOUT_LINEAR);
    return nb_load_view(&p->step.epilogue, NB_FLOAT32, &view, &at[axis], NB_ONE);
}

static int literal(problem *p, double value) {
    return nb_region_literal(&p->step.epilogue, NB_FLOAT32, (nb_scalar){.real = value});
}

static int apply(problem *p, nb_opcode code, int a, int b) {
    return nb_region_apply(&p->step.epilogue, code, NB_FLOAT32, a, b, 0);
}

static int leaky_relu(problem *p, int value, double slope) {
    nb_region *region = &p->step.epilogue;
    int is_negative = nb_region_apply(region, NB_LESS, NB_BOOL, value, literal(p, 0), 0);
    return nb_region_apply(region, NB_SELECT, NB_FLOAT32, is_negative,
                           apply(p, NB_MUL, value, literal(p, slope)), value);
}

static int load_residual(problem *p, const nb_expr *at) {
    return nb_load_view(&p->step.epilogue, NB_FLOAT32, &p->slots[RESIDUAL].view, at, NB_ONE);
}

static int make_move(problem *p, move next, int value, const nb_expr *at) {
    static const nb_opcode functions[MOVE_END] = {
        [NEGATE] = NB_NEG,          [ABS] = NB_ABS,
        [SIGMOID] = NB_SIGMOID,     [TANH] = NB_TANH,
        [SILU] = NB_SILU,           [GELU] = NB_GELU,
        [GELU_TANH] = NB_GELU_TANH, [HARD_SWISH] = NB_HARD_SWISH};
    switch (next) {
    case ADD_BIAS: return apply(p, NB_ADD, value, load_channel(p, BIAS, at));
    case ADD_RESIDUAL: return apply(p, NB_ADD, load_residual(p, at), value);
    case GATE: return apply(p, NB_MUL, value, load_residual(p, at));
    case FROM_RESIDUAL: return apply(p, NB_SUB, load_residual(p, at), value);
    case TIMES_GAIN: return apply(p, NB_MUL, load_channel(p, GAIN, at), value);
    case OVER_GAIN: return apply(p, NB_DIV, value, load_channel(p, GAIN, at));
    case LESS_GAIN: return apply(p, NB_SUB, value, load_channel(p, GAIN, at));
    case HALVE: return apply(p, NB_MUL, value, literal(p, 0.5));
    case FROM_ONE: return apply(p, NB_SUB, literal(p, 1), value);
    case LESS_ONE: return apply(p, NB_SUB, value, literal(p, 1));
    case RELU: return apply(p, NB_MAX, value, literal(p, 0));
    case CAP: return apply(p, NB_MIN, value, literal(p, 0.75));
    case LEAKY_RELU: return leaky_relu(p, value, 0.125);
    case ZERO_SLOPE: return leaky_relu(p, value, 0);
    case SQUARE: return apply(p, NB_MUL, value, value);
    case ROUND_TO_HALF: return nb_region_apply(&p->step.epilogue, NB_CAST, NB_FLOAT16, value, 0, 0);
    case KEEP: return value;
    default: return apply(p, functions[next], value, 0);
    }
}

static void store(problem *p, int slot, result_form form, int value, const nb_expr *at) {
    nb_region *region = &p->step.epilogue;
    nb_type narrow = one_in(&p->seed, 2) ? NB_FLOAT16 : NB_BFLOAT16;
    p->slots[slot].view.type = form == NARROW ? narrow : form == QUANTIZED ? NB_INT8 : NB_FLOAT32;
    if (form == QUANTIZED)
        value = nb_region_apply(region, NB_QUANTIZE, NB_INT8, value, literal(p, 1.0 / 32),
                                literal(p, 3));
    nb_view view = tensor(p, slot, form);
    nb_store_view(region, value, &view, at);
}

static void make_epilogue(problem *p, const recipe *chosen) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&p->pool, &p->step.shape, at);
    nb_epilogue_begin(&p->step, &p->step.epilogue);
    int value = 0, kept = -1;
    for (int i = 0; i < MOST_MOVES && chosen->moves[i]; i++) {
        value = make_move(p, chosen->moves[i], value, at);
        kept = chosen->moves[i] == KEEP ? value : kept;
    }
    store(p, RESULT, chosen->forms[0], value, at);
    if (kept >= 0)
        store(p, SECOND, chosen->forms[1], kept, at);
    assert_ok(nb_region_find_axes(&p->step.epilogue));
}

static void complete_with(problem *p, const recipe *chosen) {
    if (!p->slots[RESIDUAL].view.shape.rank)
        tensor(p, RESIDUAL, DENSE);
    make_epilogue(p, chosen);
    assert_ok(nb_step_generate(&p->step));
    assert_ok(nb_sizes_init(&p->opt, &p->pool, (int64_t[]){2}));
    assert_ok(nb_sizes_init(&p->largest, &p->pool, (int64_t[]){4}));
    for (int slot = X; slot < SLOTS; slot++) {
        nb_type type = p->slots[slot].view.type;
        p->data[slot] = nb_allocate_aligned(most_bytes(p, slot));
        for (size_t i = 0; i < most_bytes(p, slot) / nb_type_size(type); i++)
            nb_scalar_store(
                type, p->data[slot], i,
                nb_scalar_of(type, (slot == GAIN) + (double)between(&p->seed, -64, 64) / 128));
    }
}

static void spoil(problem *p, int slot) {
    static const double odd[] = {NAN, INFINITY, -INFINITY};
    nb_type type = p->slots[slot].view.type;
    for (size_t i = 0; i < COUNT_OF(odd) && 2 * i + 1 < most_bytes(p, slot) / nb_type_size(type);
         i++)
        nb_scalar_store(type, p->data[slot], 2 * i + 1, nb_scalar_of(type, odd[i]));
}

/* A rounding is not drawn: it would widen the last bit of a function before it to a whole step. */
static void complete(problem *p) {
    static const result_form forms[] = {DENSE,   DENSE,  DENSE,  DENSE,    PITCHED,
                                        PITCHED, PLANAR, NARROW, QUANTIZED};
    static const move usual[] = {ADD_RESIDUAL, ADD_RESIDUAL, RELU, KEEP};
    recipe drawn = {0};
    int count = 0;
    if (one_in(&p->seed, 2))
        drawn.moves[count++] = ADD_BIAS;
    for (int more = (int)between(&p->seed, 0, 3); more > 0; more--)
        drawn.moves[count++] = one_in(&p->seed, 3) ? ANY_OF(&p->seed, usual)
                                                   : (move)between(&p->seed, ADD_BIAS, SQUARE);
    for (size_t i = 0; i < COUNT_OF(drawn.forms); i++)
        drawn.forms[i] = ANY_OF(&p->seed, forms);
    tensor(p, RESIDUAL, ANY_OF(&p->seed, forms));
    complete_with(p, &drawn);
    if (one_in(&p->seed, 2))
        spoil(p, one_in(&p->seed, 2) ? BIAS : RESIDUAL);
}

void release(problem *p) {
    for (int slot = 0; slot < SLOTS; slot++)
        nb_free(p->data[slot]);
    nb_region_release(&p->step.region);
    nb_region_release(&p->step.epilogue);
    nb_sizes_release(&p->opt);
    nb_sizes_release(&p->largest);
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
    step->shape = result;
    nb_order order =
        nb_layout_order(one_in(&p->seed, 12) ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST, x.rank);
    step->x = part(p, X, x, order, one_in(&p->seed, 5) ? 4 : 0);
    step->w = dense(p, W, w, one_in(&p->seed, 2) ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST);
    complete(p);
}

/* Wide enough to be unfolded, where that pays. */
void make_wide_convolution(problem *p, uint64_t seed) {
    begin(p, seed, NB_STEP_CONV);
    nb_expr batch = perhaps_dynamic(p, 1), channels = number(p, 8), maps = number(p, 128);
    p->slots[W].constant = true;
    p->step.attributes = (nb_attributes){.groups = 1};
    complete_convolution(p, (nb_shape){2, {batch, channels}}, (nb_shape){2, {maps, channels}},
                         (nb_shape){2, {batch, maps}});
}

/* Padding that oneDNN's kernels do not take: wider than their unrolling, or negative. */
void make_oddly_padded_convolution(problem *p, uint64_t seed) {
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
    step->shape = result;
    complete(p);
}

void make_convolution(problem *p, uint64_t seed) {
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
    nb_view view = part(p, slot, shape, order, one_in(&p->seed, 3) ? between(&p->seed, 1, 5) : 0);
    if (one_in(&p->seed, 6))
        view.strides[0] = NB_ZERO;
    return view;
}

void make_matmul(problem *p, uint64_t seed) {
    static const int64_t extents[] = {1, 2, 7, 16, 33, 64}, batches[] = {1, 1, 2, 3};
    begin(p, seed, NB_STEP_MATMUL);
    nb_expr d[4];
    for (int i = 0; i < 4; i++)
        d[i] = perhaps_dynamic(p, i ? ANY_OF(&p->seed, extents) : ANY_OF(&p->seed, batches));
    p->step.x = matrices(p, X, (nb_shape){3, {d[0], d[1], d[2]}});
    p->step.w = matrices(p, W, (nb_shape){3, {d[0], d[2], d[3]}});
    p->step.shape = (nb_shape){3, {d[0], d[1], d[3]}};
    complete(p);
}

void make_plain(problem *p, int taps, nb_type type, const recipe *epilogue) {
    begin(p, 0, taps ? NB_STEP_CONV : NB_STEP_MATMUL);
    for (int slot = X; slot < SLOTS; slot++)
        p->slots[slot].view.type = type;
    p->slots[W].constant = true;
    nb_expr wide = number(p, 16), size = number(p, taps), half = number(p, taps / 2);
    nb_shape image = {4, {p->symbol, wide, wide, wide}}, filters = {4, {wide, wide, size, size}};
    nb_shape rows = {3, {NB_ONE, nb_expr_times(&p->pool, p->symbol, 5), wide}};
    p->step.attributes =
        (nb_attributes){.groups = 1, .stride = {1, 1}, .dilation = {1, 1}, .padding = {half, half}};
    p->step.shape = taps ? image : rows;
    p->step.x = dense(p, X, p->step.shape, taps ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR);
    p->step.w = dense(p, W, taps ? filters : (nb_shape){3, {NB_ONE, wide, wide}}, NB_LAYOUT_LINEAR);
    complete_with(p, epilogue);
    spoil(p, BIAS);
}

void make_widening(problem *p) {
    begin(p, 0, NB_STEP_CONV);
    for (int slot = X; slot < SLOTS; slot++)
        p->slots[slot].view.type = NB_FLOAT32;
    p->slots[W].constant = false;
    nb_expr channels = number(p, 8), maps = number(p, 64), side = number(p, 25);
    p->step.attributes = (nb_attributes){.groups = 1, .stride = {1, 1}, .dilation = {1, 1}};
    p->step.shape = (nb_shape){4, {p->symbol, maps, side, side}};
    p->step.x =
        dense(p, X, (nb_shape){4, {p->symbol, channels, side, side}}, NB_LAYOUT_CHANNELS_LAST);
    p->step.w = dense(p, W, (nb_shape){4, {maps, channels, NB_ONE, NB_ONE}}, NB_LAYOUT_LINEAR);
    complete_with(p, &(recipe){{ADD_BIAS, RELU, CAP}, {DENSE}});
}

void make_batched_matmul(problem *p, bool batch_varies, result_form form) {
    begin(p, 0, NB_STEP_MATMUL);
    p->slots[W].constant = false;
    nb_expr batch = batch_varies ? p->symbol : NB_ONE, wide = number(p, 16);
    p->step.shape = (nb_shape){3, {batch, p->symbol, wide}};
    p->step.x = dense(p, X, p->step.shape, NB_LAYOUT_LINEAR);
    p->step.w = dense(p, W, (nb_shape){3, {batch, wide, wide}}, NB_LAYOUT_LINEAR);
    complete_with(p, &(recipe){{END}, {form}});
}
