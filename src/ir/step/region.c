#include "ir/step/region.h"

void nb_region_release(nb_region *region) {
    nb_free(region->instructions.items);
    *region = (nb_region){0};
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

/* ---- Axes ---- */

/* Every expression of the region in turn; NULL after the last. */
static nb_expr *expression(nb_region *region, size_t i) {
    if (i >= 2 * region->instructions.count)
        return i == 2 * region->instructions.count ? &region->store.index : NULL;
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
    for (size_t i = 0; i < region->instructions.count && !pool->failed; i++) {
        nb_instruction *instruction = &region->instructions.items[i];
        axes_so_far found = {region->instructions.items,
                             nb_expr_variables(pool, instruction->index) |
                                 nb_expr_variables(pool, instruction->guard)};
        visit_operands(region, instruction, add_axes, &found);
        int kept = instruction->kind == NB_ACCUMULATE ? region->outer_count : region->axis_count;
        instruction->axes = found.axes & ((1U << kept) - 1);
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

/* ---- Describing ---- */

uint64_t nb_region_hash(const nb_region *region, bool with_literals) {
    const nb_expr_pool *pool = region->pool;
    uint64_t store[] = {(uint64_t)region->outer_count, (uint64_t)region->store.value,
                        (uint64_t)region->store.slot, region->store.type,
                        nb_expr_at(pool, region->store.index)->hash};
    uint64_t hash = nb_hash_bytes(store, sizeof store);
    for (int axis = 0; axis < region->axis_count; axis++)
        hash = nb_hash_mix(hash, nb_expr_at(pool, region->extents[axis])->hash);
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        int fields[] = {(int)at->kind,   (int)at->type,   (int)at->code, at->operands[0],
                        at->operands[1], at->operands[2], at->slot};
        hash = nb_hash_mix(hash, nb_hash_bytes(fields, sizeof fields));
        hash = nb_hash_mix(hash, nb_expr_at(pool, at->index)->hash);
        hash = nb_hash_mix(hash, nb_expr_at(pool, at->guard)->hash);
        hash = nb_hash_mix(hash, with_literals ? (uint64_t)at->literal.integer : 0);
    }
    return hash;
}

void nb_region_print(const nb_region *region, nb_text *text) {
    const nb_expr_pool *pool = region->pool;
    for (int axis = 0; axis < region->axis_count; axis++)
        nb_text_append(text, "%s i%d < %s",
                       axis == 0                     ? "for"
                       : axis == region->outer_count ? "; over"
                                                     : ",",
                       axis, nb_expr_label(pool, region->extents[axis]).text);
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        nb_text_append(text, "\n%s v%zu = ", nb_type_name(at->type), i);
        if (at->kind == NB_LOAD)
            nb_text_append(text, "slot%d[%s]%s%s", at->slot, nb_expr_label(pool, at->index).text,
                           at->guard == NB_ONE ? "" : " if ",
                           at->guard == NB_ONE ? "" : nb_expr_label(pool, at->guard).text);
        else if (at->kind == NB_LITERAL)
            nb_text_append(text, "%g", nb_scalar_to_double(at->type, at->literal));
        else if (at->kind == NB_POSITION)
            nb_text_append(text, "%s", nb_expr_label(pool, at->index).text);
        else
            nb_text_append(text, "%s%s", at->kind == NB_ACCUMULATE ? "reduce " : "",
                           at->kind == NB_REPORT ? "report" : nb_opcode_name(at->code));
        for (int k = 0; k < nb_instruction_arity(at); k++)
            nb_text_append(text, " v%d", at->operands[k]);
    }
    nb_text_append(text, "\n%s slot%d[%s] = v%d", nb_type_name(region->store.type),
                   region->store.slot, nb_expr_label(pool, region->store.index).text,
                   region->store.value);
}
