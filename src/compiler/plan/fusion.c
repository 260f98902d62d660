/* Coordinates are substituted through every reindexing on the way from a root to the buffers that
 * it reads, so moving elements about costs no kernel. */
#include "compiler/plan/fusion.h"
#include "ir/graph/check.h"
#include "ir/graph/codes.h"
#include "ir/step/generate.h"
#include "ir/step/philox.h"

enum { MAX_INSTRUCTIONS = 1024, MAX_INDEX_SIZE = 1024, MAX_COPIES = 2, MAX_APPENDED = 8 };
enum { LIKELY_EXTENT = 1024, LIKELY_DEPTH = 3 };

/* A costly value may be computed this many times over before it is stored instead. */
static const double max_repeats = 2.5;

typedef struct {
    nb_value node;
    nb_expr at[NB_MAX_RANK], guard;
    int instruction;
} visit;

typedef struct {
    nb_graph *graph;
    nb_expr_pool *pool;
    nb_value root;
    nb_step *step;
    nb_region *region;
    nb_slot_values *slots;
    bool *stored, changed, overflowed;
    NB_VECTOR(visit) visits;
    /* The reductions' axes, in the order of the reduced value's own, and in that of its memory. */
    int inner_count, inner[NB_MAX_RANK], inner_in_memory[NB_MAX_RANK];
    uint32_t inner_axes;
} fuser;

/* Where a value is wanted. */
typedef struct {
    nb_expr at[NB_MAX_RANK];
    nb_expr guard;     /* where it is false, `at` may lie outside the value */
    nb_value repeated; /* the nearest value on the way here whose elements are read many times */
} point;

static int lower(fuser *f, nb_value node, const point *where);

int nb_slot_of(nb_slot_values *slots, nb_value value) {
    for (int slot = 0; slot < slots->count; slot++)
        if (slots->values[slot] == value)
            return slot;
    if (slots->count == NB_MAX_SLOTS)
        return -1;
    slots->values[slots->count] = value;
    return slots->count++;
}

static int placeholder(fuser *f, nb_value node) {
    return nb_region_literal(f->region, node->type, (nb_scalar){0});
}

/* Has `node` stored, or rather the small value above it that is read many times. */
static int refuse(fuser *f, nb_value node, const point *where) {
    nb_value chosen = where->repeated ? where->repeated : node;
    f->overflowed |= chosen == f->root;
    f->changed |= !f->stored[chosen->id];
    f->stored[chosen->id] = true;
    return placeholder(f, node);
}

/* Extents with no bound would all compare as equal, so their factors count as LIKELY_EXTENT. */
static double likely_high(const nb_expr_pool *pool, nb_expr e, int depth) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!nb_expr_is_unbounded(pool, e))
        return (double)node->high;
    if (depth == LIKELY_DEPTH || (node->kind != NB_EXPR_SUM && node->kind != NB_EXPR_PRODUCT))
        return LIKELY_EXTENT;
    double value = node->kind == NB_EXPR_SUM ? (double)node->number : 1;
    for (const nb_term *term = node->terms; term < node->terms + node->count; term++) {
        double own = (double)nb_larger(term->factor, 0) * likely_high(pool, term->expr, depth + 1);
        value = node->kind == NB_EXPR_SUM ? value + own : value * own;
    }
    return value > 1 ? value : LIKELY_EXTENT;
}

static double most_elements(const nb_expr_pool *pool, const nb_expr *extents, uint32_t axes) {
    double count = 1;
    for (int axis = 0; axes >> axis; axis++)
        count *= axes >> axis & 1 ? likely_high(pool, extents[axis], 0) : 1;
    return count;
}

static uint32_t axes_in(const fuser *f, nb_value node, const point *where) {
    uint32_t axes = 0;
    for (int axis = 0; axis < node->shape.rank; axis++)
        axes |= node->varying >> axis & 1 ? nb_expr_variables(f->pool, where->at[axis]) : 0;
    return axes;
}

/* How many times the kernel would compute each of the node's values. */
static double repeats(const fuser *f, nb_value node, const point *where) {
    uint32_t axes = (1U << f->region->axis_count) - 1;
    if (!(axes_in(f, node, where) & (f->inner_axes | NB_DATA_VARIABLES)))
        axes &= ~f->inner_axes;
    return most_elements(f->pool, f->region->extents, axes) /
           most_elements(f->pool, node->shape.d, node->varying);
}

static bool row_may_be_empty(const fuser *f) {
    for (int i = 0; i < f->inner_count; i++)
        if (nb_expr_low(f->pool, f->region->extents[f->inner[i]]) <= 0)
            return true;
    return false;
}

static int lower_stored(fuser *f, nb_value node, const point *where) {
    int slot = nb_slot_of(f->slots, node);
    f->overflowed |= slot < 0;
    nb_view view = nb_stored_view(f->pool, node);
    nb_expr address = nb_view_address(f->pool, &view, where->at);
    nb_expr guard = where->guard;
    /* An address that has simplified to one without the row's axes is read even for an empty row.
     */
    if (row_may_be_empty(f) && !(nb_expr_variables(f->pool, address) & f->inner_axes))
        guard = nb_expr_min(f->pool, guard,
                            nb_expr_within(f->pool, address, nb_view_reach(f->pool, &view)));
    return nb_region_load(f->region, node->place.type, slot, address, guard);
}

/* A 16-bit value that is computed here has to compare equal to one that was stored. */
static int as_stored(fuser *f, nb_value node, int value) {
    if (!nb_type_is_half(node->type) || (size_t)value >= f->region->instructions.count)
        return value;
    const nb_instruction *source = &f->region->instructions.items[value];
    return source->type == node->type || source->kind == NB_LITERAL
               ? value
               : nb_region_apply(f->region, NB_CAST, node->type, value, 0, 0);
}

static int lower_map(fuser *f, nb_value node, const point *where) {
    int operands[3] = {0};
    for (int i = 0; i < node->input_count; i++)
        operands[i] = lower(f, node->inputs[i], where);
    nb_opcode code = (nb_opcode)node->attributes.code;
    for (int i = 0; nb_opcode_compares(code) && i < 2; i++)
        operands[i] = as_stored(f, node->inputs[i], operands[i]);
    if (where->repeated && nb_opcode_is_costly(code) && repeats(f, node, where) > max_repeats)
        return refuse(f, node, where);
    if (code == NB_PHILOX)
        return nb_region_philox(f->region, operands[0], operands[1], operands[2]);
    return nb_region_apply(f->region, code, node->type, operands[0], operands[1], operands[2]);
}

/* Where the node's first input is wanted. */
static point point_below(fuser *f, nb_value node, const point *where) {
    nb_value source = node->inputs[0];
    point below = {.guard = where->guard, .repeated = where->repeated};
    for (int axis = 0; axis < source->shape.rank; axis++)
        below.at[axis] = nb_expr_recombine(
            f->pool,
            nb_expr_substitute(f->pool, node->attributes.coordinates[axis], UINT8_MAX, where->at));
    if (most_elements(f->pool, node->shape.d, nb_shape_long_axes(&node->shape)) >
        most_elements(f->pool, source->shape.d, nb_shape_long_axes(&source->shape)))
        below.repeated = source;
    return below;
}

static int choose(fuser *f, nb_expr condition, nb_type type, int yes, int no) {
    if (nb_expr_is_number(f->pool, condition))
        return condition == NB_ZERO ? no : yes;
    return nb_region_apply(f->region, NB_SELECT, type,
                           nb_region_position(f->region, NB_BOOL, condition), yes, no);
}

static int lower_reindex(fuser *f, nb_value node, const point *where) {
    point below = point_below(f, node, where);
    nb_expr mask = nb_expr_substitute(f->pool, node->attributes.mask, UINT8_MAX, where->at);
    below.guard = nb_expr_min(f->pool, below.guard, mask);
    int value = lower(f, node->inputs[0], &below);
    if (mask == NB_ONE || f->pool->failed ||
        (node->attributes.fill.integer == 0 &&
         f->region->instructions.items[value].kind == NB_LOAD))
        return value;
    return choose(f, mask, node->type, value,
                  nb_region_literal(f->region, node->type, node->attributes.fill));
}

static int lower_gather(fuser *f, nb_value node, const point *where) {
    nb_region *region = f->region;
    nb_value data = node->inputs[0];
    point below = point_below(f, node, where);
    int zero = nb_region_literal(region, NB_INT64, (nb_scalar){0}), all_valid = -1;
    for (int axis = 0, next = 1; axis < data->shape.rank; axis++) {
        if (!(node->attributes.axes >> axis & 1))
            continue;
        nb_expr extent = data->shape.d[axis];
        int index = lower(f, node->inputs[next++], where);
        int limit = nb_region_position(region, NB_INT64, extent);
        int valid = nb_region_apply(region, NB_AND, NB_BOOL,
                                    nb_region_apply(region, NB_LESS_EQUAL, NB_BOOL, zero, index, 0),
                                    nb_region_apply(region, NB_LESS, NB_BOOL, index, limit, 0), 0);
        int safe = nb_region_apply(region, NB_SELECT, NB_INT64, valid, index, zero);
        all_valid =
            all_valid < 0 ? valid : nb_region_apply(region, NB_AND, NB_BOOL, all_valid, valid, 0);
        below.at[axis] = nb_expr_variable(f->pool, NB_MAX_AXES + safe, extent);
        below.guard = nb_expr_min(f->pool, below.guard, nb_expr_less(f->pool, NB_ZERO, extent));
    }
    int value = lower(f, data, &below);
    return nb_region_apply(region, NB_SELECT, node->type, all_valid, value,
                           nb_region_literal(region, node->type, node->attributes.fill));
}

/* Where the node has no element, what stands in for its value must not be reported. */
static int lower_check(fuser *f, nb_value node, const point *where) {
    nb_region *region = f->region;
    nb_expr exists = where->guard;
    for (int axis = 0; axis < node->shape.rank; axis++)
        exists = nb_expr_min(f->pool, exists, nb_expr_less(f->pool, NB_ZERO, node->shape.d[axis]));
    int value = lower(f, node->inputs[0], where);
    int highest = nb_region_position(region, NB_INT64, node->attributes.value);
    int lowest = nb_region_position(
        region, NB_INT64,
        nb_check_lowest(f->pool, (nb_check_kind)node->attributes.code, node->attributes.value));
    int is_wrong = nb_region_apply(region, NB_OR, NB_BOOL,
                                   nb_region_apply(region, NB_LESS, NB_BOOL, value, lowest, 0),
                                   nb_region_apply(region, NB_LESS, NB_BOOL, highest, value, 0), 0);
    if (exists != NB_ONE)
        is_wrong = nb_region_apply(region, NB_AND, NB_BOOL, is_wrong,
                                   nb_region_position(region, NB_BOOL, exists), 0);
    return nb_region_report(region, node, value, highest, is_wrong);
}

static int lower_concat(fuser *f, nb_value node, const point *where) {
    nb_expr_pool *pool = f->pool;
    int axis = (int)node->attributes.axis, value = 0;
    nb_expr start = NB_ZERO;
    for (int i = 0; i < node->input_count; i++) {
        nb_value part = node->inputs[i];
        point below = *where;
        below.at[axis] = nb_expr_sub(pool, where->at[axis], start);
        below.repeated = part;
        nb_expr inside = nb_expr_within(pool, below.at[axis], part->shape.d[axis]);
        below.guard = nb_expr_min(pool, where->guard, inside);
        size_t before = f->region->instructions.count;
        int own = lower(f, part, &below);
        /* What is appended to a long result would be computed for each of its elements. */
        if (f->region->instructions.count > before + MAX_APPENDED && !f->stored[part->id] &&
            nb_expr_is_unbounded(pool, node->shape.d[axis]) &&
            !nb_expr_is_unbounded(pool, part->shape.d[axis]))
            own = refuse(f, part, &below);
        value = i == 0 ? own : choose(f, inside, node->type, own, value);
        start = nb_expr_add(pool, start, part->shape.d[axis]);
    }
    return value;
}

static int lower_decode(fuser *f, nb_value node, const point *where) {
    int64_t run[] = {8 / nb_code_bits(node), nb_code_block(node), nb_code_block(node)};
    nb_code_values found = {nb_code_bits(node), .has_table = nb_decodes_by_table(node)};
    int *values[] = {&found.byte, &found.scale, &found.zero_point};
    point below = {{where->at[0]}, .guard = where->guard};
    for (int i = 0; i < node->input_count - found.has_table; i++) {
        below.at[1] = nb_expr_div(f->pool, where->at[1], nb_expr_number(f->pool, run[i]));
        *values[i] = lower(f, node->inputs[i], &below);
    }
    for (int i = 0; found.has_table && i < NB_CODE_TABLE_SIZE; i++)
        found.table[i] = lower(f, node->inputs[NB_CODE_EXTRA],
                               &(point){{nb_expr_number(f->pool, i)}, .guard = NB_ONE});
    if (node->input_count == NB_CODE_EXTRA)
        found.zero_point = nb_region_literal(
            f->region, NB_FLOAT32, (nb_scalar){.real = (double)node->attributes.fill.integer});
    return nb_region_apply(f->region, NB_CAST, node->type,
                           nb_decode_weight(f->region, &found, where->at[1]), 0, 0);
}

/* The first reduction decides the inner axes: those of the root that its result is broadcast along,
 * or new ones if there are none. */
static void choose_inner_axes(fuser *f, nb_value source, uint32_t reduced, uint32_t used) {
    uint32_t free_axes = 0;
    /* An axis of at most one element has no variable, so it would always look unused. */
    for (int axis = 0; axis < f->root->shape.rank; axis++)
        if (nb_expr_high(f->pool, f->root->shape.d[axis]) > 1 && !(used >> axis & 1))
            free_axes |= 1U << axis;
    int number[NB_MAX_RANK] = {0};
    if (free_axes && __builtin_popcount(free_axes) != __builtin_popcount(reduced))
        return;
    for (int axis = 0; axis < source->shape.rank; axis++) {
        if (!(reduced >> axis & 1))
            continue;
        number[axis] = free_axes ? __builtin_ctz(free_axes) : f->region->axis_count;
        if (!free_axes)
            nb_region_add_axis(f->region, source->shape.d[axis], false);
        free_axes &= free_axes - 1;
        f->inner[f->inner_count++] = number[axis];
        f->inner_axes |= 1U << number[axis];
    }
    for (int place = 0, count = 0; place < source->shape.rank; place++)
        if (reduced >> source->place.order.axis[place] & 1)
            f->inner_in_memory[count++] = number[source->place.order.axis[place]];
}

static int lower_reduce(fuser *f, nb_value node, const point *where) {
    nb_value source = node->inputs[0];
    uint32_t reduced = (uint32_t)node->attributes.axes & nb_shape_long_axes(&source->shape),
             used = 0;
    for (int axis = 0; axis < node->shape.rank; axis++)
        used |= nb_expr_variables(f->pool, where->at[axis]);
    if (most_elements(f->pool, source->shape.d, reduced) == 0)
        return nb_region_literal(f->region, node->type,
                                 nb_opcode_identity((nb_opcode)node->attributes.code, node->type));
    if (f->inner_count == 0)
        choose_inner_axes(f, source, reduced, used);
    bool fits = where->guard == NB_ONE && !(used & (f->inner_axes | NB_DATA_VARIABLES)) &&
                f->inner_count == __builtin_popcount(reduced) &&
                (!where->repeated || !(repeats(f, node, where) > 1.01));
    point below = {.guard = NB_ONE};
    for (int axis = 0, next = 0; fits && axis < source->shape.rank; axis++) {
        below.at[axis] = where->at[axis];
        if (!(reduced >> axis & 1))
            continue;
        int inner = f->inner[next++];
        fits = nb_expr_same(f->pool, f->region->extents[inner], source->shape.d[axis]);
        below.at[axis] = nb_expr_variable(f->pool, inner, f->region->extents[inner]);
    }
    if (!fits)
        return refuse(f, node, where);
    return nb_region_accumulate(f->region, (nb_opcode)node->attributes.code, node->type,
                                lower(f, source, &below));
}

static int lower_computed(fuser *f, nb_value node, const point *where) {
    switch (node->primitive) {
    case NB_IOTA:
        return nb_region_position(
            f->region, node->type,
            nb_expr_substitute(f->pool, node->attributes.value, UINT8_MAX, where->at));
    case NB_MAP: return lower_map(f, node, where);
    case NB_REINDEX: return lower_reindex(f, node, where);
    case NB_GATHER: return lower_gather(f, node, where);
    case NB_CHECK: return lower_check(f, node, where);
    case NB_CONCAT: return lower_concat(f, node, where);
    case NB_REDUCE: return lower_reduce(f, node, where);
    case NB_DECODE: return lower_decode(f, node, where);
    default: return lower(f, node->inputs[0], where);
    }
}

static int lower(fuser *f, nb_value node, const point *where) {
    nb_scalar value;
    f->overflowed |= f->region->instructions.count > MAX_INSTRUCTIONS;
    if (where->guard == NB_ZERO || f->overflowed || f->pool->failed)
        return placeholder(f, node);
    if (nb_uniform_scalar(f->graph, node, &value))
        return nb_region_literal(f->region, node->type, value);
    if (f->stored[node->id])
        return lower_stored(f, node, where);

    visit now = {.node = node, .guard = where->guard};
    uint64_t size = 0;
    int copies = 0;
    for (int axis = 0; axis < node->shape.rank; axis++)
        size += nb_expr_at(f->pool, now.at[axis] = where->at[axis])->size;
    for (size_t i = 0; i < f->visits.count; i++) {
        const visit *before = &f->visits.items[i];
        if (before->node == node && before->guard == now.guard &&
            !memcmp(before->at, now.at, sizeof now.at))
            return before->instruction;
        copies += before->node == node;
    }
    bool is_free = node->primitive == NB_IOTA || node->primitive == NB_DECODE ||
                   (node->input_count == 1 && f->stored[node->inputs[0]->id] &&
                    (node->primitive == NB_REINDEX || nb_node_is_map(node, NB_CAST)));
    if (size > MAX_INDEX_SIZE || (copies >= MAX_COPIES && !is_free))
        return refuse(f, node, &(point){0});
    now.instruction = lower_computed(f, node, where);
    if (!node->constant) /* equal constants are merged, so theirs holds layers from all over */
        f->step->origin = nb_origin_union(f->graph, f->step->origin, node->origin);
    f->pool->failed |= !NB_APPEND(&f->visits, now);
    return now.instruction;
}

/* Outer axes come first, and each kind in the order of memory. */
static nb_status arrange_axes(fuser *f, nb_order outer) {
    int order[NB_MAX_AXES], count = 0;
    for (int place = 0; place < f->root->shape.rank; place++)
        if (!(f->inner_axes >> outer.axis[place] & 1))
            order[count++] = (int)outer.axis[place];
    f->region->outer_count = count;
    for (int i = 0; i < f->inner_count; i++)
        order[count++] = f->inner_in_memory[i];
    nb_region_reorder(f->region, order);
    return nb_region_finish(f->region);
}

nb_status nb_fuse_region(nb_graph *graph, const nb_root *written, bool *stored, bool *changed,
                         nb_step *step, nb_slot_values *slots) {
    nb_region *region = &step->region;
    nb_value root = written->value;
    fuser f = {graph, &graph->pool, root, step, region, slots, .stored = stored};
    point where = {.guard = NB_ONE};
    *region = (nb_region){.pool = f.pool};
    for (int axis = 0; axis < root->shape.rank; axis++)
        where.at[axis] = nb_region_add_axis(region, root->shape.d[axis], false);
    int value = written->is_own ? lower_computed(&f, root, &where) : lower(&f, root, &where);
    nb_region_store(region, value, written->view.type, 0,
                    nb_view_address(f.pool, &written->view, where.at));
    nb_free(f.visits.items);
    for (int i = 0; f.overflowed && i < root->input_count; i++) {
        f.changed |= !stored[root->inputs[i]->id];
        stored[root->inputs[i]->id] = true;
    }
    *changed |= f.changed;
    if (f.overflowed && !f.changed)
        return NB_FAIL(NB_ERROR_INTERNAL, "a %s does not fit one kernel", nb_node_name(root));
    return f.changed ? NB_OK : arrange_axes(&f, written->order);
}
