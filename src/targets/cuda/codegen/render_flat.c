#include "targets/cuda/codegen/render_flat.h"

/* ---- Axes ---- */

static void substitute(nb_region *region, uint32_t axes, const nb_expr *at) {
    nb_expr_pool *pool = region->pool;
    for (size_t i = 0; i < region->instructions.count; i++) {
        nb_instruction *own = &region->instructions.items[i];
        own->index = nb_expr_recombine(pool, nb_expr_substitute(pool, own->index, axes, at));
        own->guard = nb_expr_recombine(pool, nb_expr_substitute(pool, own->guard, axes, at));
    }
    for (nb_store *own = region->stores; own < region->stores + region->store_count; own++) {
        own->index = nb_expr_recombine(pool, nb_expr_substitute(pool, own->index, axes, at));
        own->guard = nb_expr_recombine(pool, nb_expr_substitute(pool, own->guard, axes, at));
    }
}

/* Has `major` count the points of both. With two at a time, a quotient and its remainder meet again
 * whatever the extents are. */
static void merge_axes(nb_region *region, int major, int minor) {
    nb_expr_pool *pool = region->pool;
    nb_expr at[NB_MAX_AXES] = {0}, run = region->extents[minor];
    bool is_single = region->extents[major] == NB_ONE;
    region->extents[major] = nb_expr_mul(pool, region->extents[major], run);
    nb_expr both = nb_expr_variable(pool, major, region->extents[major]);
    at[major] = is_single ? NB_ZERO : nb_expr_div(pool, both, run);
    at[minor] = is_single ? both : nb_expr_mod(pool, both, run);
    substitute(region, 1U << major | 1U << minor, at);
}

void nb_region_flatten(nb_region *region, nb_flattening how, bool n_is_inner) {
    nb_expr_pool *pool = region->pool;
    int m_axis = -1;
    for (int axis = region->axis_count - 1; axis >= 0; axis--) {
        if (axis == how.batch_axis || axis == how.n_axis)
            continue;
        if (m_axis >= 0)
            merge_axes(region, axis, m_axis);
        m_axis = axis;
    }
    bool has_batch = how.batch_axis >= 0;
    nb_expr groups = nb_expr_number(pool, has_batch ? 1 : how.groups);
    const nb_expr extents[] = {has_batch ? region->extents[how.batch_axis] : groups,
                               m_axis < 0 ? NB_ONE : region->extents[m_axis],
                               nb_expr_div(pool, region->extents[how.n_axis], groups)};
    nb_expr at[NB_MAX_AXES] = {0};
    nb_expr batch = nb_expr_variable(pool, NB_FLAT_BATCH, extents[NB_FLAT_BATCH]);
    at[how.n_axis] = nb_expr_variable(pool, NB_FLAT_N, extents[NB_FLAT_N]);
    if (has_batch)
        at[how.batch_axis] = batch;
    else if (how.groups > 1)
        at[how.n_axis] =
            nb_expr_add(pool, at[how.n_axis], nb_expr_mul(pool, batch, extents[NB_FLAT_N]));
    if (m_axis >= 0)
        at[m_axis] = nb_expr_variable(pool, NB_FLAT_M, extents[NB_FLAT_M]);
    substitute(region, NB_DATA_VARIABLES - 1, at);
    memcpy(region->extents, extents, sizeof extents);
    region->axis_count = NB_FLAT_AXES;
    region->outer_count = NB_FLAT_AXES - n_is_inner;
    pool->failed |= nb_region_find_axes(region) != NB_OK;
}

nb_kernel_source nb_flat_source_begin(const nb_step *step, nb_kernel_call *call) {
    nb_kernel_source source = nb_source_begin(step, call);
    nb_text_append(&source.text, "%s", nb_source_epilogue);
    return source;
}

nb_renderer nb_flat_renderer(nb_kernel_source *source, const nb_step *step, const nb_region *region,
                             int lanes) {
    nb_expr_pool *pool = step->pool;
    nb_renderer r = {source, step, region, .schedule = {.vector_axis = NB_FLAT_N, .lanes = lanes}};
    r.schedule.counts[NB_FLAT_N] =
        nb_expr_div_up(pool, region->extents[NB_FLAT_N], nb_expr_number(pool, lanes));
    return r;
}

void nb_flat_renderer_release(nb_renderer *r) {
    nb_free(r->named.items);
}

void nb_flat_open(nb_renderer *r, const char *batch, const char *m, const char *n) {
    NB_EMIT(r, "{\n[[maybe_unused]] const int i0 = %s, i1 = %s, i2 = (unsigned)%s / LANES;\n",
            batch, m, n);
}

void nb_flat_close(nb_renderer *r) {
    NB_EMIT(r, "}\n");
    r->named.count = 0;
}

/* ---- What a thread holds ---- */

static int count_of(const nb_renderer *r) {
    return (int)r->region->instructions.count;
}

static bool is_weight(const nb_renderer *r, int instruction) {
    return nb_render_loads_constant(r, instruction) &&
           !(nb_render_at(r, instruction)->axes >> NB_FLAT_M & 1);
}

/* 0 unless it is a load. */
static int words_of(const nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    int bytes = (int)nb_type_size(at->type) * nb_render_lanes(r, instruction);
    return at->kind == NB_LOAD ? (bytes + 3) / 4 : 0;
}

/* Whether it is a quantization, or the reverse, whose one scale is a weight. A literal scale keeps
 * its true division, since the tuner compares such epilogues on exact operands. */
static bool has_one_scale(const nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    return (nb_opcode_quantizes(at->code) || nb_opcode_dequantizes(at->code)) &&
           is_weight(r, at->operands[1]) && nb_render_at(r, at->operands[1])->type == NB_FLOAT32 &&
           nb_render_lanes(r, at->operands[1]) == 1 && nb_render_lanes(r, at->operands[2]) == 1 &&
           !r->schedule.trips;
}

static bool has_inverse(const nb_renderer *r, int instruction) {
    return nb_opcode_quantizes(nb_render_at(r, instruction)->code) && has_one_scale(r, instruction);
}

/* Each access takes a register while it is under way, however little it moves. */
static int registers_of(nb_renderer *r, int instruction) {
    int words = words_of(r, instruction);
    return words ? (int)nb_larger(words, nb_render_lanes(r, instruction) /
                                             nb_render_load_width(r, instruction))
                 : 0;
}

nb_flat_needs nb_flat_measure(nb_renderer *r) {
    nb_flat_needs needs = {0};
    for (int i = 0; i < count_of(r); i++) {
        *(is_weight(r, i) ? &needs.weight_words : &needs.operand_words) += registers_of(r, i);
        needs.weight_words += has_inverse(r, i);
        needs.prepares |= has_inverse(r, i);
    }
    return needs;
}

/* The largest members come first, so that there are no gaps. */
static void write_struct(nb_renderer *r, const char *name, bool weights) {
    NB_EMIT(r, "struct %s {\n", name);
    for (int words = 2 * r->schedule.lanes; words > 0; words /= 2)
        for (int i = 0; i < count_of(r); i++)
            if (words_of(r, i) == words && is_weight(r, i) == weights)
                NB_EMIT(r, "Packed<%s, %d> load%d;\n", nb_source_type(nb_render_at(r, i)->type),
                        nb_render_lanes(r, i), i);
    for (int i = 0; weights && i < count_of(r); i++)
        if (has_inverse(r, i))
            NB_EMIT(r, "float inverse%d;\n", i);
    NB_EMIT(r, "};\n");
}

static void write_loader(nb_renderer *r, bool weights) {
    const char *type = weights ? "Weights" : "Operands";
    write_struct(r, type, weights);
    NB_EMIT(r, "INLINE %s load_%s(const Arguments &arguments, int batch, %sint n) ", type,
            weights ? "weights" : "operands", weights ? "" : "int m, ");
    nb_flat_open(r, "batch", weights ? "0" : "m", "n");
    NB_EMIT(r, "%s held = {};\n", type);
    for (int i = 0; i < count_of(r); i++) {
        nb_label member = {""};
        nb_label_append(&member, "held.load%d", i);
        if (words_of(r, i) && is_weight(r, i) == weights)
            nb_render_fetch(r, i, member.text);
    }
    NB_EMIT(r, "return held;\n");
    nb_flat_close(r);
}

void nb_flat_render_loads(nb_renderer *r) {
    nb_flat_needs needs = nb_flat_measure(r);
    bool only_constants = true;
    for (int i = 0; i < count_of(r); i++)
        only_constants &= !words_of(r, i) || nb_render_loads_constant(r, i);
    NB_EMIT(r, "static constexpr int LANES = %d, WEIGHT_WORDS = %d, OPERAND_WORDS = %d;\n",
            r->schedule.lanes, needs.weight_words, needs.operand_words);
    NB_EMIT(r, "static constexpr bool LOADS_ONLY_CONSTANTS = %d, PREPARES = %d;\n", only_constants,
            needs.prepares);
    write_loader(r, true);
    write_loader(r, false);
    NB_EMIT(r, "INLINE void prepare(Weights &weights) {\n");
    for (int i = 0; i < count_of(r); i++)
        if (has_inverse(r, i))
            NB_EMIT(r, "weights.inverse%d = 1 / __uint_as_float(weights.load%d.at[0]);\n", i,
                    nb_render_at(r, i)->operands[1]);
    NB_EMIT(r, "}\n");
}

/* ---- Arithmetic ---- */

static void write_unpacking(nb_renderer *r, int instruction) {
    bool is_kept = nb_render_is_kept(r, instruction);
    NB_EMIT(r, "unpack<%s>(v%d%s, %s%s.load%d);\n",
            nb_source_type(nb_render_at(r, instruction)->type), instruction,
            is_kept ? "[trip]" : "", is_weight(r, instruction) ? "weights" : "operands",
            is_kept             ? "[trip]"
            : r->schedule.trips ? "[0]"
                                : "",
            instruction);
}

void nb_flat_render_instruction(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    const int *operands = at->operands;
    if (at->kind == NB_LOAD)
        write_unpacking(r, instruction);
    else if (has_inverse(r, instruction))
        NB_EMIT(r, "quantize(v%d, v%d, weights.inverse%d, v%d[0]);\n", instruction, operands[0],
                instruction, operands[2]);
    else if (at->code == NB_DEQUANTIZE && has_one_scale(r, instruction))
        for (int lane = 0; lane < nb_render_lanes(r, instruction); lane++)
            NB_EMIT(r, "v%d[%d] = centered(v%d[%d], v%d[0]) * v%d[0];\n", instruction, lane,
                    operands[0], lane, operands[2], operands[1]);
    else
        nb_render_instruction(r, instruction);
}
