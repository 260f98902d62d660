#include "ir/step/region.h"

void nb_region_release(nb_region *region) {
    nb_free(region->instructions.items);
    *region = (nb_region){0};
}

nb_status nb_region_copy(const nb_region *region, nb_region *copy) {
    *copy = *region;
    memset(&copy->instructions, 0, sizeof copy->instructions);
    for (size_t i = 0; i < region->instructions.count; i++)
        if (!NB_APPEND(&copy->instructions, region->instructions.items[i]))
            return NB_ERROR_OUT_OF_MEMORY;
    return NB_OK;
}

nb_expr nb_region_add_axis(nb_region *region, nb_expr extent, bool inner) {
    region->extents[region->axis_count] = extent;
    region->outer_count += !inner;
    return nb_expr_variable(region->pool, region->axis_count++, extent);
}

int nb_instruction_arity(const nb_instruction *instruction) {
    if (instruction->kind == NB_APPLY)
        return nb_opcode_arity(instruction->code);
    return instruction->kind == NB_REPORT ? 3 : instruction->kind == NB_ACCUMULATE;
}

static bool same_instruction(const nb_instruction *a, const nb_instruction *b) {
    return a->kind == b->kind && a->type == b->type && a->code == b->code && a->slot == b->slot &&
           a->index == b->index && a->guard == b->guard &&
           a->literal.integer == b->literal.integer &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

static int add(nb_region *region, nb_instruction instruction) {
    for (size_t i = 0; i < region->instructions.count; i++)
        if (same_instruction(&region->instructions.items[i], &instruction))
            return (int)i;
    if (NB_APPEND(&region->instructions, instruction))
        return (int)region->instructions.count - 1;
    region->pool->failed = true;
    return 0;
}

int nb_region_load(nb_region *region, nb_type type, int slot, nb_expr index, nb_expr guard) {
    if (guard == NB_ZERO)
        return nb_region_literal(region, type, (nb_scalar){0});
    return add(region,
               (nb_instruction){
                   .kind = NB_LOAD, .type = type, .slot = slot, .index = index, .guard = guard});
}

int nb_region_literal(nb_region *region, nb_type type, nb_scalar value) {
    return add(region, (nb_instruction){
                           .kind = NB_LITERAL, .type = nb_compute_type(type), .literal = value});
}

int nb_region_position(nb_region *region, nb_type type, nb_expr index) {
    return add(region, (nb_instruction){.kind = NB_POSITION, .type = type, .index = index});
}

int nb_region_apply(nb_region *region, nb_opcode code, nb_type type, int a, int b, int c) {
    if (code == NB_CAST && !region->pool->failed &&
        nb_compute_type(region->instructions.items[a].type) == type)
        return a;
    return add(region, (nb_instruction){.kind = NB_APPLY,
                                        .type = code == NB_CAST ? type : nb_compute_type(type),
                                        .code = code,
                                        .operands = {a, b, c}});
}

int nb_region_accumulate(nb_region *region, nb_opcode code, nb_type type, int value) {
    return add(region, (nb_instruction){.kind = NB_ACCUMULATE,
                                        .type = nb_compute_type(type),
                                        .code = code,
                                        .operands = {value}});
}

int nb_region_accumulator(nb_region *region, nb_type type) {
    return add(region, (nb_instruction){.kind = NB_ACCUMULATOR, .type = type});
}

int nb_region_further_accumulator(nb_region *region, nb_type type) {
    return add(region, (nb_instruction){.kind = NB_ACCUMULATOR, .type = type, .slot = 1});
}

int nb_region_report_count(const nb_region *region) {
    int count = 0;
    for (size_t i = 0; i < region->instructions.count; i++)
        count += region->instructions.items[i].kind == NB_REPORT;
    return count;
}

int nb_region_report(nb_region *region, const struct nb_node *check, int value, int highest,
                     int is_wrong) {
    return add(region, (nb_instruction){.kind = NB_REPORT,
                                        .type = NB_INT64,
                                        .operands = {value, highest, is_wrong},
                                        .slot = nb_region_report_count(region),
                                        .check = check});
}

void nb_region_store(nb_region *region, int value, nb_type type, int slot, nb_expr index) {
    region->stores[region->store_count++] = (nb_store){value, slot, type, index, NB_ONE};
}

static int renumbered(const int *numbers, int slot) {
    return numbers && slot < NB_MAX_SLOTS ? numbers[slot] : slot;
}

void nb_region_renumber(nb_region *region, const int *numbers) {
    for (size_t i = 0; i < region->instructions.count; i++) {
        nb_instruction *at = &region->instructions.items[i];
        at->slot = at->kind == NB_LOAD ? renumbered(numbers, at->slot) : at->slot;
    }
    for (int i = 0; i < region->store_count; i++)
        region->stores[i].slot = renumbered(numbers, region->stores[i].slot);
}

/* ---- Axes ---- */

/* Every expression of the region in turn; NULL after the last. */
static nb_expr *expression(nb_region *region, size_t i) {
    size_t own = 2 * region->instructions.count;
    if (i >= own + 2 * (size_t)region->store_count)
        return NULL;
    if (i >= own)
        return i % 2 ? &region->stores[(i - own) / 2].guard : &region->stores[(i - own) / 2].index;
    nb_instruction *instruction = &region->instructions.items[i / 2];
    return i % 2 ? &instruction->guard : &instruction->index;
}

static nb_expr substituted(nb_expr_pool *pool, nb_expr e, const nb_expr *axes) {
    return nb_expr_recombine(pool, nb_expr_substitute(pool, e, NB_DATA_VARIABLES - 1, axes));
}

static void substitute(nb_region *region, const nb_expr *axes) {
    nb_expr *e;
    for (size_t i = 0; (e = expression(region, i)); i++)
        *e = substituted(region->pool, *e, axes);
}

void nb_region_reorder(nb_region *region, const int *order) {
    nb_expr axes[NB_MAX_AXES] = {0}, extents[NB_MAX_AXES] = {0};
    for (int axis = 0; axis < region->axis_count; axis++) {
        extents[axis] = region->extents[order[axis]];
        axes[order[axis]] = nb_expr_variable(region->pool, axis, extents[axis]);
    }
    memcpy(region->extents, extents, sizeof extents);
    substitute(region, axes);
}

/* Makes one axis of `axis` and the next, unless an expression would grow. */
static bool merge_with_next(nb_region *region, int axis) {
    nb_expr_pool *pool = region->pool;
    nb_expr axes[NB_MAX_AXES] = {0}, minor = region->extents[axis + 1], *e;
    nb_expr extent = nb_expr_mul(pool, region->extents[axis], minor);
    for (int k = 0; k < region->axis_count; k++)
        axes[k] = nb_expr_variable(pool, k > axis ? k - 1 : k, region->extents[k]);
    nb_expr merged = nb_expr_variable(pool, axis, extent);
    bool trivial = region->extents[axis] == NB_ONE || minor == NB_ONE;
    axes[axis] = region->extents[axis] == NB_ONE ? NB_ZERO : nb_expr_div(pool, merged, minor);
    axes[axis + 1] = region->extents[axis] == NB_ONE ? merged : nb_expr_mod(pool, merged, minor);
    for (size_t i = 0; !trivial && (e = expression(region, i)); i++)
        if (nb_expr_variables(pool, *e) >> axis & 3 &&
            nb_expr_at(pool, substituted(pool, *e, axes))->size > nb_expr_at(pool, *e)->size)
            return false;
    substitute(region, axes);
    region->outer_count -= axis < region->outer_count;
    region->axis_count--;
    region->extents[axis] = extent;
    for (int k = axis + 1; k < region->axis_count; k++)
        region->extents[k] = region->extents[k + 1];
    return true;
}

static void add_unit_outer_axis(nb_region *region) {
    int order[NB_MAX_AXES] = {region->axis_count};
    for (int axis = 0; axis < region->axis_count; axis++)
        order[axis + 1] = axis;
    nb_region_add_axis(region, NB_ONE, false);
    nb_region_reorder(region, order);
}

/* Calls `visit` with each instruction that `e` names. */
static void visit_data(const nb_expr_pool *pool, nb_expr e, void (*visit)(int, void *),
                       void *state) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!(node->variables & NB_DATA_VARIABLES))
        return;
    if (node->kind == NB_EXPR_VARIABLE)
        visit((int)node->number - NB_MAX_AXES, state);
    for (int i = 0; i < node->count; i++)
        visit_data(pool, node->terms[i].expr, visit, state);
}

static void visit_operands(const nb_region *region, const nb_instruction *instruction,
                           void (*visit)(int, void *), void *state) {
    for (int k = 0; k < nb_instruction_arity(instruction); k++)
        visit(instruction->operands[k], state);
    visit_data(region->pool, instruction->index, visit, state);
    visit_data(region->pool, instruction->guard, visit, state);
}

typedef struct {
    const nb_instruction *instructions;
    uint32_t axes;
} axes_so_far;

static void add_axes(int operand, void *state) {
    axes_so_far *found = state;
    found->axes |= found->instructions[operand].axes;
}

nb_status nb_region_finish(nb_region *region) {
    nb_expr_pool *pool = region->pool;
    if (pool->failed)
        return NB_NO_MEMORY;
    if (region->outer_count == 0)
        add_unit_outer_axis(region);
    for (int axis = region->axis_count - 2; axis >= 0; axis--)
        if (axis + 1 != region->outer_count)
            merge_with_next(region, axis);
    return nb_region_find_axes(region);
}

nb_status nb_region_find_axes(nb_region *region) {
    const nb_expr_pool *pool = region->pool;
    for (size_t i = 0; i < region->instructions.count && !pool->failed; i++) {
        nb_instruction *instruction = &region->instructions.items[i];
        axes_so_far found = {region->instructions.items,
                             nb_expr_variables(pool, instruction->index) |
                                 nb_expr_variables(pool, instruction->guard)};
        visit_operands(region, instruction, add_axes, &found);
        int kept = instruction->kind == NB_ACCUMULATE ? region->outer_count : region->axis_count;
        instruction->axes =
            (instruction->kind == NB_ACCUMULATOR ? UINT32_MAX : found.axes) & ((1U << kept) - 1);
    }
    return pool->failed ? NB_NO_MEMORY : NB_OK;
}

static void mark(int operand, void *needed) {
    ((bool *)needed)[operand] = true;
}

void nb_region_mark_needed(const nb_region *region, int last, bool *needed) {
    needed[last] = true;
    for (int i = last; i >= 0; i--)
        if (needed[i] && region->instructions.items[i].kind != NB_ACCUMULATE)
            visit_operands(region, &region->instructions.items[i], mark, needed);
}

void nb_region_mark_stored(const nb_region *region, bool *needed) {
    for (int i = 0; i < region->store_count; i++)
        nb_region_mark_needed(region, region->stores[i].value, needed);
}

/* ---- Splicing ---- */

bool nb_region_can_be_spliced(const nb_region *region) {
    bool ok = region->instructions.count <= NB_MAX_SPLICED;
    for (size_t i = 0; ok && i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        ok = at->kind != NB_REPORT && !((nb_expr_variables(region->pool, at->index) |
                                         nb_expr_variables(region->pool, at->guard)) &
                                        NB_DATA_VARIABLES);
    }
    return ok;
}

nb_splice nb_splice_begin(const nb_region *source, const nb_expr *axes, const int *slots) {
    nb_splice splice = {.source = source, .axes = axes, .slots = slots};
    memset(splice.values, -1, sizeof splice.values);
    return splice;
}

static nb_expr spliced_index(const nb_splice *splice, nb_expr index) {
    return splice->axes ? substituted(splice->source->pool, index, splice->axes) : index;
}

int nb_splice_value(nb_splice *splice, nb_region *to, int instruction) {
    if (to->pool->failed)
        return 0;
    if (splice->values[instruction] >= 0)
        return splice->values[instruction];
    nb_instruction copy = splice->source->instructions.items[instruction];
    for (int k = 0; k < nb_instruction_arity(&copy); k++)
        copy.operands[k] = nb_splice_value(splice, to, copy.operands[k]);
    copy.index = spliced_index(splice, copy.index);
    copy.guard = spliced_index(splice, copy.guard);
    return splice->values[instruction] =
               copy.kind == NB_LOAD
                   ? nb_region_load(to, copy.type, renumbered(splice->slots, copy.slot), copy.index,
                                    copy.guard)
                   : add(to, copy);
}

void nb_splice_store(nb_splice *splice, nb_region *to, int store) {
    const nb_store *own = &splice->source->stores[store];
    nb_region_store(to, nb_splice_value(splice, to, own->value), own->type,
                    renumbered(splice->slots, own->slot), spliced_index(splice, own->index));
    to->stores[to->store_count - 1].guard = spliced_index(splice, own->guard);
}
