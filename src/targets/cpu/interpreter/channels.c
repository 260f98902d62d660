/* An instruction runs when another asks for it, so the side of a selection that no point of a block
 * takes costs nothing. */
#include "targets/cpu/interpreter/channels.h"

/* For each instruction, then for each store. */
typedef struct nb_channel_value {
    int64_t stride, visit; /* of the starts in `own` */
    const void *lanes;     /* for the points of `block` */
    int64_t block;
    char *sums;                                    /* of a reduction, for all points */
    char gap[NB_CACHE_LINE - 5 * sizeof(int64_t)]; /* so that no vector straddles two lines */
    /* Of an access, where each point's channels start, or -1 if they are not to be touched. Of an
     * instruction that the tasks ran, its lanes, each repeated for all channels. */
    nb_tile own;
} value;

/* ---- Which regions ---- */

static const nb_formula *operand_of(const nb_indices *indices, const nb_formula *formula, int i) {
    return &indices->formulas.items[indices->terms.items[formula->first + i].expr];
}

/* Whether each step along the axis adds one number, wherever the other axes are. */
static bool has_stride(const nb_indices *indices, const nb_formula *formula, int axis) {
    nb_expr_kind kind = formula->node->kind;
    if (!(formula->variables >> axis & 1) || kind == NB_EXPR_VARIABLE)
        return formula->course != NB_IRREGULAR;
    int varying = 0;
    for (int i = 0; i < formula->count; i++) {
        if (!has_stride(indices, operand_of(indices, formula, i), axis))
            return false;
        varying += operand_of(indices, formula, i)->variables != 0;
    }
    return kind == NB_EXPR_SUM || (kind == NB_EXPR_PRODUCT && varying == 1);
}

bool nb_channels_suit(const nb_interpreter *self, int axis) {
    const nb_region *region = self->region;
    const nb_formula *formulas = self->indices.formulas.items;
    size_t count = region->instructions.count;
    for (size_t i = 0; i < count + (size_t)region->store_count; i++) {
        const nb_formula *index = &formulas[self->accesses[i].index],
                         *guard = &formulas[self->accesses[i].guard];
        const nb_instruction *at = i < count ? &region->instructions.items[i] : NULL;
        if (at && !(at->axes >> axis & 1))
            continue;
        if ((at && (at->kind == NB_POSITION || at->kind == NB_REPORT)) ||
            !has_stride(&self->indices, index, axis) || guard->variables >> axis & 1 ||
            guard->course != NB_FLAT)
            return false;
    }
    return true;
}

/* ---- The workspace ---- */

static bool has_sums(const nb_interpreter *self, size_t instruction) {
    const nb_instruction *at = &self->region->instructions.items[instruction];
    return at->kind == NB_ACCUMULATE && nb_has_channels(self, at);
}

static size_t bytes_of_values(const nb_interpreter *self) {
    size_t count = self->region->instructions.count + NB_MAX_STORES;
    return nb_round_up(count * sizeof(value), NB_CACHE_LINE);
}

size_t nb_channels_workspace(const nb_interpreter *self) {
    size_t bytes = bytes_of_values(self);
    for (size_t i = 0; i < self->region->instructions.count; i++)
        bytes += has_sums(self, i) ? NB_CHANNEL_LANES * sizeof(int64_t) : 0;
    return bytes;
}

void nb_channels_start(nb_channels *c, void *workspace) {
    size_t count = c->self->region->instructions.count;
    char *sums = (char *)workspace + bytes_of_values(c->self);
    c->values = workspace;
    for (size_t i = 0; i < count + NB_MAX_STORES; i++) {
        c->values[i].visit = c->values[i].block = 0;
        c->values[i].sums = sums;
        sums += i < count && has_sums(c->self, i) ? NB_CHANNEL_LANES * sizeof(int64_t) : 0;
    }
}

/* ---- Accesses ---- */

static uint64_t stride_of(const nb_channels *c, const nb_formula *formula) {
    const nb_indices *indices = &c->self->indices;
    if (!(formula->variables >> c->self->channel_axis & 1))
        return 0;
    bool adds = formula->node->kind == NB_EXPR_SUM;
    uint64_t stride = !adds;
    for (int i = 0; i < formula->count; i++) {
        nb_term term = indices->terms.items[formula->first + i];
        const nb_formula *operand = operand_of(indices, formula, i);
        if (adds)
            stride += (uint64_t)term.factor * stride_of(c, operand);
        else
            stride *= operand->variables ? stride_of(c, operand)
                                         : (uint64_t)c->cursor->values[term.expr].start;
    }
    return stride;
}

static const value *located(nb_channels *c, size_t number, int slot, nb_type type) {
    value *own = &c->values[number];
    if (own->visit == c->visit)
        return own;
    nb_addressing access = c->self->accesses[number];
    uint64_t stride = stride_of(c, &c->self->indices.formulas.items[access.index]);
    uint64_t elements = c->room[slot] / nb_type_size(type),
             reach = stride * (uint64_t)(c->width - 1);
    if (stride + ((uint64_t)1 << 48) >= (uint64_t)1 << 49)
        elements = 0;
    int64_t *starts = own->own.i64;
    nb_cursor_guarded(c->cursor, access.index, access.guard, c->points, starts);
    for (int i = 0; i < c->points; i++)
        if ((uint64_t)starts[i] >= elements || (uint64_t)starts[i] + reach >= elements)
            starts[i] = -1;
    own->stride = (int64_t)stride;
    own->visit = c->visit;
    return own;
}

/* How many of the block's points from `row` on lie in memory as one line. */
static int rows_in_line(const nb_channels *c, const value *access, int row) {
    const int64_t *starts = access->own.i64 + c->first;
    int end = row + 1;
    while (starts[row] >= 0 && end < c->rows && starts[end] >= 0 &&
           starts[end] == starts[end - 1] + access->stride * c->width)
        end++;
    return end - row;
}

static const void *load(nb_channels *c, int instruction) {
    const nb_instruction *at = &c->self->region->instructions.items[instruction];
    const value *access = located(c, (size_t)instruction, at->slot, at->type);
    const char *buffer = c->slots[at->slot];
    char *lanes = (char *)&c->tiles[instruction].tile;
    size_t size = nb_lane_size(at->type), row_bytes = size * (size_t)c->width;
    const int64_t *starts = access->own.i64 + c->first;
    if (access->stride == 1 && nb_is_lane_type(at->type)) {
        if (starts[0] >= 0 && rows_in_line(c, access, 0) == c->rows)
            return buffer + (size_t)starts[0] * size;
        nb_lanes_gather_runs(lanes, at->type, buffer, starts, c->rows, c->width);
        return lanes;
    }
    for (int row = 0, rows; row < c->rows; row += rows) {
        int64_t start = starts[row];
        char *to = lanes + (size_t)row * row_bytes;
        rows = rows_in_line(c, access, row);
        if (start < 0)
            memset(to, 0, row_bytes);
        else
            nb_lanes_load(to, at->type, buffer, start, access->stride, rows * c->width);
    }
    return lanes;
}

/* ---- Instructions ---- */

static const void *compute(nb_channels *c, int instruction);

static inline const void *lanes_of(nb_channels *c, int instruction) {
    value *own = &c->values[instruction];
    if (own->block != c->block)
        own->lanes = compute(c, instruction);
    own->block = c->block;
    return own->lanes;
}

static const void *repeated(nb_channels *c, int instruction) {
    nb_type type = c->self->region->instructions.items[instruction].type;
    const nb_lanes *points = &c->cursor->lanes[instruction];
    value *own = &c->values[instruction];
    if (!points->alike)
        nb_lanes_repeat(&own->own, type,
                        (const char *)points->data + (size_t)c->first * nb_lane_size(type), c->rows,
                        c->width);
    else if (own->visit != c->visit) /* no later block is larger */
        nb_lanes_fill(&own->own, type, points->data, c->rows * c->width);
    own->visit = c->visit;
    return &own->own;
}

/* A selection whose condition all channels share. */
static const void *select_points(nb_channels *c, int instruction) {
    const nb_instruction *at = &c->self->region->instructions.items[instruction];
    const nb_lanes *condition = &c->cursor->lanes[at->operands[0]];
    const int64_t *holds = (const int64_t *)condition->data + (condition->alike ? 0 : c->first);
    int count = condition->alike ? 1 : c->rows, taken = 0;
    for (int row = 0; row < count; row++)
        taken += holds[row] != 0;
    if (taken == 0 || taken == count)
        return lanes_of(c, at->operands[taken ? 1 : 2]);
    const char *yes = lanes_of(c, at->operands[1]), *no = lanes_of(c, at->operands[2]);
    char *lanes = (char *)&c->tiles[instruction].tile;
    size_t row_bytes = nb_lane_size(at->type) * (size_t)c->width;
    for (size_t row = 0; row < (size_t)c->rows; row++)
        memcpy(lanes + row * row_bytes, (holds[row] ? yes : no) + row * row_bytes, row_bytes);
    return lanes;
}

/* A product with a float that all channels share, which then need not be repeated; else NULL. */
static const void *weigh(nb_channels *c, int instruction) {
    const nb_instruction *all = c->self->region->instructions.items, *at = &all[instruction];
    int side = nb_has_channels(c->self, &all[at->operands[0]]), weight = at->operands[side];
    if (nb_compute_type(at->type) != NB_FLOAT32 || nb_has_channels(c->self, &all[weight]) ||
        c->cursor->lanes[weight].alike)
        return NULL;
    float *result = c->tiles[instruction].tile.f32;
    nb_lanes_weigh(result, lanes_of(c, at->operands[!side]),
                   (const float *)c->cursor->lanes[weight].data + c->first, c->rows, c->width);
    return result;
}

static const void *apply(nb_channels *c, int instruction) {
    const nb_instruction *all = c->self->region->instructions.items, *at = &all[instruction];
    if (at->code == NB_SELECT && !nb_has_channels(c->self, &all[at->operands[0]]))
        return select_points(c, instruction);
    const void *weighed = at->code == NB_MUL ? weigh(c, instruction) : NULL;
    if (weighed)
        return weighed;
    int arity = nb_opcode_arity(at->code), count = c->rows * c->width;
    const void *operands[3] = {0};
    for (int k = 0; k < 3; k++)
        operands[k] = k < arity ? lanes_of(c, at->operands[k]) : operands[arity - 1];
    void *result = &c->tiles[instruction].tile;
    nb_type type = all[at->operands[arity - 1]].type;
    if (at->code == NB_CAST)
        nb_lanes_cast(result, at->type, operands[0], type, count);
    else
        nb_lanes_apply(result, at->code, type, operands, count);
    return result;
}

static void *sums_of(const nb_channels *c, int reduction) {
    nb_type type = c->self->region->instructions.items[reduction].type;
    return c->values[reduction].sums + (size_t)(c->first * c->width) * nb_lane_size(type);
}

static const void *compute(nb_channels *c, int instruction) {
    const nb_instruction *at = &c->self->region->instructions.items[instruction];
    return !nb_has_channels(c->self, at) ? repeated(c, instruction)
           : at->kind == NB_LOAD         ? load(c, instruction)
           : at->kind == NB_APPLY        ? apply(c, instruction)
                                         : sums_of(c, instruction);
}

/* ---- Blocks ---- */

static void begin_visit(nb_channels *c, int points, int width) {
    c->visit++;
    c->points = points;
    c->width = width;
    c->first = c->rows = 0;
}

static bool next_block(nb_channels *c) {
    c->block++;
    c->first += c->rows;
    c->rows = (int)nb_smaller(NB_TILE / c->width, c->points - c->first);
    return c->rows > 0;
}

void nb_channels_clear(nb_channels *c, int reduction, int points, int width) {
    const nb_instruction *at = &c->self->region->instructions.items[reduction];
    nb_tile *identity = &c->tiles[reduction].tile;
    nb_lane_set(identity, at->type, nb_opcode_identity(at->code, at->type));
    nb_lanes_fill(c->values[reduction].sums, at->type, identity, points * width);
}

void nb_channels_accumulate(nb_channels *c, int reduction, int points, int width) {
    const nb_instruction *at = &c->self->region->instructions.items[reduction];
    nb_cursor_update(c->cursor, NB_DATA_VARIABLES);
    for (begin_visit(c, points, width); next_block(c);) {
        const void *terms = lanes_of(c, at->operands[0]);
        void *sums = sums_of(c, reduction);
        nb_lanes_apply(sums, at->code, at->type, (const void *[]){sums, terms, terms},
                       c->rows * width);
    }
}

static void store(nb_channels *c, int number) {
    const nb_region *region = c->self->region;
    const nb_store *own = &region->stores[number];
    size_t spare = region->instructions.count, size = nb_lane_size(own->type);
    const value *access = located(c, spare + (size_t)number, own->slot, own->type);
    const char *lanes = lanes_of(c, own->value);
    if (nb_store_converts(region, own)) {
        nb_lanes_cast(&c->tiles[spare].tile, own->type, lanes,
                      region->instructions.items[own->value].type, c->rows * c->width);
        lanes = (const char *)&c->tiles[spare].tile;
    }
    for (int row = 0, rows; row < c->rows; row += rows) {
        int64_t start = access->own.i64[c->first + row];
        rows = rows_in_line(c, access, row);
        if (start >= 0)
            nb_lanes_store(lanes + (size_t)(row * c->width) * size, own->type, c->slots[own->slot],
                           start, access->stride, rows * c->width);
    }
}

/* As in the general way, the first store comes last. */
void nb_channels_store(nb_channels *c, int points, int width) {
    nb_cursor_update(c->cursor, NB_DATA_VARIABLES);
    for (begin_visit(c, points, width); next_block(c);)
        for (int i = c->self->region->store_count - 1; i >= 0; i--)
            store(c, i);
}
