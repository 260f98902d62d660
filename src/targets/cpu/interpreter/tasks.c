/* Runs a tile's tasks. Each instruction has a tile for its lanes, but leaves them where they are
 * if it can: in the buffer that it loads, in the operand that it selects, or in the result. */
#include "targets/cpu/interpreter/machine.h"

static const union {
    int64_t i64;
    double f64;
    float f32;
} zero = {0};

static nb_course course_of(const machine *m, int formula) {
    return m->self->indices.formulas.items[formula].course;
}

static uint64_t elements_in(const machine *m, int slot, nb_type type) {
    return m->room[slot] >> __builtin_ctzll(nb_type_size(type));
}

/* Whether the lanes from `first` to below `end` of a flat or sloped index lie in a slot. */
static bool lies_inside(const machine *m, int slot, nb_type type, nb_index index, int64_t first,
                        int64_t end) {
    uint64_t count = elements_in(m, slot, type), slope = (uint64_t)index.slope;
    return (end == 1 || slope + ((uint64_t)1 << 48) < (uint64_t)1 << 49) &&
           (uint64_t)index.start + (uint64_t)first * slope < count &&
           (uint64_t)index.start + (uint64_t)(end - 1) * slope < count;
}

static nb_lanes gather(const machine *m, int instruction, int count) {
    const nb_instruction *at = &m->instructions[instruction];
    nb_addressing access = m->self->accesses[instruction];
    int64_t indices[NB_TILE];
    nb_cursor_guarded(&m->cursor, access.index, access.guard, count, indices);
    nb_lanes_gather(tile_of(m, instruction), at->type, m->slots[at->slot], indices,
                    elements_in(m, at->slot, at->type), count);
    return (nb_lanes){.data = tile_of(m, instruction)};
}

static nb_lanes load(const machine *m, int instruction, int count) {
    const nb_instruction *at = &m->instructions[instruction];
    nb_addressing access = m->self->accesses[instruction];
    nb_course guard = course_of(m, access.guard);
    if (guard != NB_FLAT && guard != NB_SPAN)
        return gather(m, instruction, count);
    nb_index span = nb_cursor_span(&m->cursor, access.guard);
    int64_t first = span.first, end = nb_smaller(span.end, count);
    if (first >= end)
        return (nb_lanes){.data = &zero, .alike = true};
    nb_index index = m->cursor.values[access.index];
    if (course_of(m, access.index) > NB_SLOPED ||
        !lies_inside(m, at->slot, at->type, index, first, end))
        return gather(m, instruction, count);

    size_t size = nb_lane_size(at->type);
    const char *buffer = m->slots[at->slot];
    bool is_whole = end - first == count, alike = is_whole && (index.slope == 0 || count == 1);
    if (is_whole && (alike || index.slope == 1) && nb_is_lane_type(at->type))
        return (nb_lanes){.data = buffer + (size_t)index.start * size, .alike = alike};
    char *lanes = (char *)tile_of(m, instruction);
    if (!is_whole)
        memset(lanes, 0, (size_t)count * size);
    nb_lanes_load(lanes + (size_t)first * size, at->type, buffer, index.start + first * index.slope,
                  index.slope, alike ? 1 : (int)(end - first));
    return (nb_lanes){.data = lanes, .alike = alike};
}

static nb_lanes position(const machine *m, int instruction, int count) {
    int formula = m->self->accesses[instruction].index;
    const nb_index *value = &m->cursor.values[formula];
    nb_type type = m->instructions[instruction].type;
    nb_course course = course_of(m, formula);
    if (course == NB_FLAT && type == NB_BOOL)
        return constant(m, instruction, (nb_scalar){.integer = value->start != 0});
    bool alike =
        course == NB_FLAT || (course == NB_SPAN && (value->first >= nb_smaller(value->end, count) ||
                                                    (value->first == 0 && value->end >= count)));
    bool converts = type != NB_INT64 && !(type == NB_BOOL && course == NB_SPAN);
    nb_tile *tile = tile_of(m, instruction);
    int64_t *numbers =
        converts ? tile_of(m, (int)m->self->region->instructions.count)->i64 : tile->i64;
    nb_cursor_lanes(&m->cursor, formula, alike ? 1 : count, numbers);
    if (converts)
        nb_lanes_cast(tile, type, numbers, NB_INT64, alike ? 1 : count);
    return (nb_lanes){.data = tile, .alike = alike};
}

/* `target` may take the lanes in place of the instruction's own tile. */
static nb_lanes apply(const machine *m, const nb_task *task, int count, void *target) {
    const nb_instruction *at = &m->instructions[task->instruction];
    const nb_lanes *all = m->cursor.lanes;
    if (at->code == NB_SELECT && all[at->operands[0]].alike)
        return all[at->operands[*(const int64_t *)all[at->operands[0]].data ? 1 : 2]];
    bool alike = true;
    for (int k = 0; k < task->arity; k++)
        alike &= all[at->operands[k]].alike;
    const void *operands[3];
    int last = at->operands[0];
    for (int k = 0; k < 3; k++) {
        last = k < task->arity ? at->operands[k] : last;
        operands[k] = alike ? all[last].data : spread(m, last);
    }
    void *result = target && !alike ? target : tile_of(m, task->instruction);
    nb_type type = m->instructions[last].type;
    if (at->code == NB_CAST)
        nb_lanes_cast(result, at->type, operands[0], type, alike ? 1 : count);
    else
        nb_lanes_apply(result, at->code, type, operands, alike ? 1 : count);
    return (nb_lanes){.data = result, .alike = alike};
}

static nb_lanes report(const machine *m, int instruction, int count) {
    const nb_instruction *at = &m->instructions[instruction];
    const nb_lanes *all = m->cursor.lanes;
    const int64_t *is_wrong = all[at->operands[2]].data;
    int64_t any = 0;
    for (int i = 0; i < (all[at->operands[2]].alike ? 1 : count); i++)
        any |= is_wrong[i];
    if (!any)
        return all[at->operands[0]];
    const int64_t *values = spread(m, at->operands[0]);
    int64_t *result = tile_of(m, instruction)->i64,
            highest = *(const int64_t *)all[at->operands[1]].data;
    nb_fault *fault = m->launch->fault;
    is_wrong = spread(m, at->operands[2]);
    for (int i = 0; i < count; i++) {
        result[i] = is_wrong[i] ? highest + 1 : values[i];
        if (is_wrong[i] && fault &&
            __atomic_compare_exchange_n(&fault->check, &(uint32_t){0},
                                        m->launch->first_check + (uint32_t)at->slot + 1, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            fault->value = values[i];
            fault->count = (uint32_t)nb_smaller(nb_larger(highest, -1), UINT32_MAX - 1) + 1;
        }
    }
    return (nb_lanes){.data = result, .alike = count == 1};
}

/* Whether the lanes from the last tile still hold. Those of a result may lie in its buffer. */
static bool stands(const machine *m, int instruction) {
    return m->moved != UINT32_MAX && !(m->moved & m->instructions[instruction].axes) &&
           (m->cursor.lanes[instruction].alike || !(m->moved >> m->self->indices.tile_axis & 1)) &&
           instruction != m->self->region->stores[0].value;
}

void nb_execute(machine *m, size_t first, size_t end, int count, void *target) {
    const nb_interpreter *self = m->self;
    for (size_t i = first; i < end; i++) {
        const nb_task *task = &self->tasks.items[i];
        int number = task->instruction;
        nb_instruction_kind kind = m->instructions[number].kind;
        nb_lanes *result = &m->cursor.lanes[number];
        if ((task->repeats && m->row_tiles == 1) || stands(m, number))
            continue;
        if (kind == NB_APPLY) {
            *result =
                apply(m, task, count, number == self->region->stores[0].value ? target : NULL);
            continue;
        }
        if (kind == NB_REPORT) {
            *result = report(m, number, count);
            continue;
        }
        const nb_formula *formulas = self->indices.formulas.items;
        nb_addressing access = self->accesses[number];
        if ((formulas[access.index].variables | formulas[access.guard].variables) &
            NB_DATA_VARIABLES)
            nb_cursor_update(&m->cursor, NB_DATA_VARIABLES);
        *result = kind == NB_LOAD ? load(m, number, count) : position(m, number, count);
    }
}

static int formula_of_store(const machine *m, const nb_store *store) {
    const nb_region *region = m->self->region;
    return m->self->accesses[region->instructions.count + (size_t)(store - region->stores)].index;
}

static bool stores_line(const machine *m, const nb_store *store, int count) {
    int formula = formula_of_store(m, store);
    return course_of(m, formula) <= NB_SLOPED &&
           lies_inside(m, store->slot, store->type, m->cursor.values[formula], 0, count);
}

static void store_lanes(machine *m, const nb_store *store, bool is_line, int count) {
    int spare = (int)m->self->region->instructions.count, formula = formula_of_store(m, store);
    const nb_index *index = &m->cursor.values[formula];
    nb_type type = store->type;
    char *buffer = m->slots[store->slot];
    const char *lanes = count == 1 ? m->cursor.lanes[store->value].data : spread(m, store->value);
    if (nb_store_converts(m->self->region, store)) {
        nb_lanes_cast(tile_of(m, spare), type, lanes, m->instructions[store->value].type, count);
        lanes = (const char *)tile_of(m, spare);
    }
    if (is_line) {
        nb_lanes_store(lanes, type, buffer, index->start, index->slope, count);
        return;
    }
    int64_t indices[NB_TILE];
    uint64_t elements = elements_in(m, store->slot, type);
    nb_cursor_lanes(&m->cursor, formula, count, indices);
    for (int i = 0; i < count; i++)
        if ((uint64_t)indices[i] < elements)
            nb_lanes_store(lanes + (size_t)i * nb_lane_size(type), type, buffer, indices[i], 1, 1);
}

void nb_execute_and_store(machine *m, size_t first, size_t end, int count) {
    const nb_region *region = m->self->region;
    const nb_store *own = region->stores;
    const nb_index *index = &m->cursor.values[formula_of_store(m, own)];
    bool is_line = stores_line(m, own, count);
    char *target = NULL;
    if (is_line && index->slope == 1 && nb_is_lane_type(own->type) &&
        !nb_store_converts(region, own) && region->store_count == 1)
        target = (char *)m->slots[own->slot] + (size_t)index->start * nb_lane_size(own->type);
    nb_execute(m, first, end, count, target);
    for (const nb_store *other = own + 1; other < own + region->store_count; other++)
        store_lanes(m, other, stores_line(m, other, count), count);
    const nb_lanes *value = &m->cursor.lanes[own->value];
    if (value->data != target || value->alike)
        store_lanes(m, own, is_line, count);
}
