/* A region's instructions and stores as CUDA C++, for whichever kernel runs them. */
#include "targets/cuda/codegen/render.h"
#include <inttypes.h>

const char *nb_render_value_type(nb_type type) {
    return type == NB_BOOL ? "bool" : nb_source_type(nb_compute_type(type));
}

static nb_label literal(nb_type type, nb_scalar value) {
    nb_label label = {""};
    if (nb_compute_type(type) == NB_FLOAT32)
        nb_label_append(&label, "__uint_as_float(0x%" PRIx32 "u)",
                        nb_float_bits((float)value.real));
    else
        nb_label_append(&label, "%s((long long)0x%" PRIx64 "ULL)",
                        type == NB_FLOAT64 ? "__longlong_as_double" : "", (uint64_t)value.integer);
    return label;
}

static nb_label lane_index(nb_renderer *r, nb_expr e, int lane) {
    return nb_render_index(r, nb_render_lane_of(r, e, lane), lane);
}

bool nb_render_loads_constant(const nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    return at->kind == NB_LOAD &&
           (at->slot == NB_PACKED_SLOT || (at->slot < r->step->operand_count && r->step->operands &&
                                           r->step->operands[at->slot].constant));
}

void nb_render_declaration(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    NB_EMIT(r, "%s%s v%d", nb_opcode_quantizes(at->code) ? "alignas(16) " : "",
            nb_render_value_type(at->type), instruction);
    if (nb_render_is_kept(r, instruction))
        NB_EMIT(r, "[%d]", r->schedule.trips);
    NB_EMIT(r, "[%d];\n", nb_render_lanes(r, instruction));
}

/* ---- Loads ---- */

int nb_render_load_width(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    return nb_render_lanes(r, instruction) > 1 ? nb_render_width(r, at->index, at->guard) : 1;
}

typedef struct {
    nb_label condition, address;
} access;

static access locate_load(nb_renderer *r, const nb_instruction *load, int lane) {
    nb_expr guard = nb_expr_min(r->region->pool, nb_render_lane_of(r, load->guard, lane),
                                nb_render_lane_exists(r, lane));
    access found = {.condition = nb_render_index(r, guard, lane)};
    nb_label_append(&found.address, "(const %s *)%s + %s", nb_source_type(load->type),
                    nb_source_slot(load->slot).text, lane_index(r, load->index, lane).text);
    return found;
}

static void write_load(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    int width = nb_render_load_width(r, instruction);
    for (int first = 0; first < nb_render_lanes(r, instruction); first += width) {
        access from = locate_load(r, at, first);
        NB_EMIT(r, "{\nVector<%s, %d> got = {};\nif (%s) got = load_vector<%d>(%s);\n",
                nb_source_type(at->type), width, from.condition.text, width, from.address.text);
        for (int lane = 0; lane < width; lane++)
            NB_EMIT(r, "%s = widen(got.at[%d]);\n",
                    nb_render_value(r, instruction, first + lane).text, lane);
        NB_EMIT(r, "}\n");
    }
}

void nb_render_fetch(nb_renderer *r, int instruction, const char *packed) {
    int width = nb_render_load_width(r, instruction);
    for (int first = 0; first < nb_render_lanes(r, instruction); first += width) {
        access from = locate_load(r, nb_render_at(r, instruction), first);
        NB_EMIT(r, "if (%s) load_packed<%d, %d>(%s, %s);\n", from.condition.text, first, width,
                packed, from.address.text);
    }
}

/* ---- Operations ---- */

static nb_label formula(nb_renderer *r, const nb_instruction *at, int lane) {
    nb_label text = {""};
    if (at->kind == NB_LITERAL)
        return literal(at->type, at->literal);
    if (at->kind == NB_POSITION)
        return lane_index(r, at->index, lane);
    if (at->kind == NB_ACCUMULATOR)
        nb_label_append(&text, "accumulators[%d]", at->slot * r->schedule.lanes + lane);
    else if (at->kind == NB_REPORT)
        nb_label_append(&text, "report(arguments, %d, ", at->slot);
    else if (at->code == NB_CAST)
        nb_label_append(&text, "op_cast(Type<%s>(), ", nb_source_type(at->type));
    else
        nb_label_append(&text, "op_%s(", nb_opcode_name(at->code));
    for (int k = 0, arity = nb_instruction_arity(at); k < arity; k++)
        nb_label_append(&text, "%s%s", nb_render_value(r, at->operands[k], lane).text,
                        k + 1 < arity ? ", " : ")");
    return text;
}

void nb_render_instruction(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    if (at->kind == NB_LOAD) {
        write_load(r, instruction);
        return;
    }
    for (int lane = 0; lane < nb_render_lanes(r, instruction); lane++) {
        nb_label value = formula(r, at, lane);
        NB_EMIT(r, "%s = (%s)%s;\n", nb_render_value(r, instruction, lane).text,
                nb_render_value_type(at->type), value.text);
    }
}

/* ---- Reductions ---- */

void nb_render_reduction_start(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    nb_render_declaration(r, instruction);
    for (int lane = 0; lane < nb_render_lanes(r, instruction); lane++)
        NB_EMIT(r, "v%d[%d] = (%s)%s;\n", instruction, lane, nb_render_value_type(at->type),
                literal(at->type, nb_opcode_identity(at->code, at->type)).text);
}

void nb_render_accumulation(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    int lanes = r->schedule.split_is_minor ? r->schedule.lanes : nb_render_lanes(r, instruction);
    for (int lane = 0; lane < lanes; lane++) {
        nb_label total = nb_render_value(r, instruction, lane);
        NB_EMIT(r, "%s = op_%s(%s, %s);\n", total.text, nb_opcode_name(at->code), total.text,
                nb_render_value(r, at->operands[0], lane).text);
    }
}

void nb_render_reduction_end(nb_renderer *r, int instruction) {
    const nb_instruction *at = nb_render_at(r, instruction);
    const nb_region_schedule *s = &r->schedule;
    const char *type = nb_render_value_type(at->type);
    if (s->split > 1)
        NB_EMIT(r, "combine<%d, %d>(v%d, [](%s a, %s b) { return op_%s(a, b); });\n", s->split,
                s->split_is_minor ? 1 : s->threads / s->split, instruction, type, type,
                nb_opcode_name(at->code));
}

/* ---- Stores ---- */

/* The compiler cannot see that rounding twice to 16 bits is rounding once. */
int nb_render_stored_value(const nb_renderer *r, const nb_store *store) {
    const nb_instruction *at = nb_render_at(r, store->value);
    return at->kind == NB_APPLY && at->code == NB_CAST && at->type == store->type &&
                   nb_type_is_half(at->type) &&
                   nb_compute_type(nb_render_at(r, at->operands[0])->type) == NB_FLOAT32
               ? at->operands[0]
               : store->value;
}

static void write_store(nb_renderer *r, const nb_store *store, const char *condition) {
    const char *type = nb_source_type(store->type);
    int value = nb_render_stored_value(r, store);
    int lanes = nb_expr_variables(r->region->pool, store->index) >> r->schedule.vector_axis & 1
                    ? r->schedule.lanes
                    : 1;
    int width = lanes > 1 ? nb_render_width(r, store->index, store->guard) : 1;
    /* Quantized values may lie packed already. */
    bool is_whole =
        nb_opcode_quantizes(nb_render_at(r, value)->code) && nb_render_lanes(r, value) == lanes;
    for (int first = 0; first < lanes; first += width) {
        nb_expr is_due = nb_render_lane_of(r, store->guard, first);
        nb_label exists = nb_render_index(
            r, nb_expr_min(r->region->pool, nb_render_lane_exists(r, first), is_due), first);
        nb_label address = lane_index(r, store->index, first);
        NB_EMIT(r, "if (%s && %s) {\nVector<%s, %d> put;\n", condition, exists.text, type, width);
        if (is_whole)
            NB_EMIT(r, "put = load_vector<%d>(&%s);\n", width,
                    nb_render_value(r, value, first).text);
        for (int lane = 0; !is_whole && lane < width; lane++)
            NB_EMIT(r, "narrow(put.at[%d], %s);\n", lane,
                    nb_render_value(r, value, first + lane).text);
        NB_EMIT(r, "store_vector((%s *)%s + %s, put);\n}\n", type, nb_source_slot(store->slot).text,
                address.text);
    }
}

void nb_render_stores(nb_renderer *r, const char *condition) {
    for (int i = 0; i < r->region->store_count; i++)
        write_store(r, &r->region->stores[i], condition);
}
