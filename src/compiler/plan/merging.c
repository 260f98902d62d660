/* Makes one step of two, where the second reads each element of the first's result once.
 *
 * The one that works element by element becomes part of the other: of a product's epilogue, or of a
 * region. Their axes are matched through the addresses of the value between them, so reshapes and
 * transposes make no difference. That value stays a further result only if something else needs it.
 */
#include "compiler/plan/joining.h"
#include "ir/step/generate.h"

enum { MOST_TENSOR_LOADS = 4 };

typedef struct {
    size_t writer; /* 1 + the step that writes all of it, or 0 */
    int readers;
} facts;

typedef struct {
    nb_plan *plan;
    nb_expr_pool *pool;
    facts *facts; /* for each node */
} merger;

/* Two steps, and how they meet. */
typedef struct {
    nb_step *first, *second;
    const nb_region *writer;    /* the first's epilogue or region */
    const nb_store *store;      /* of that: the value between them */
    const nb_instruction *load; /* one of the second's, which are all alike */
    bool keeps;                 /* the value has to be stored all the same */
    bool is_fixed;              /* the second is the fixed part of the first's epilogue */
    bool joins_second;          /* the first becomes part of the second, and not the reverse */
    nb_expr axes[NB_MAX_AXES];  /* those of the one that joins, in the other's terms */
} pair;

/* ---- Matching axes ---- */

/* Whether an index gives each point of a region another of a value's elements, and leaves out none.
 */
static bool covers(const nb_region *region, nb_expr index, nb_value value, nb_view *view) {
    nb_expr_pool *pool = region->pool;
    if (!nb_index_as_view(region, index, view) ||
        !nb_expr_same(pool, nb_shape_volume(pool, &view->shape),
                      nb_shape_volume(pool, &value->shape)))
        return false;
    nb_order order = nb_view_order(pool, view);
    nb_expr least = NB_ONE;
    for (int place = view->shape.rank; place-- > 0;) {
        int axis = (int)order.axis[place];
        if (view->shape.d[axis] == NB_ONE)
            continue;
        if (!nb_expr_never_negative(pool, nb_expr_sub(pool, view->strides[axis], least)))
            return false;
        least = nb_expr_mul(pool, view->strides[axis], view->shape.d[axis]);
    }
    return true;
}

/* ---- Whether it pays ---- */

/* Whether an access runs along memory, or stands still, where `shared` runs along it. A product can
 * also run down its rows. */
static bool goes_along(const nb_region *region, nb_expr index, const nb_view *shared,
                       bool may_cross) {
    nb_order order = nb_view_order(region->pool, shared);
    for (int place = shared->shape.rank, tries = 1 + may_cross; place-- > 0 && tries-- > 0;) {
        int axis = (int)order.axis[place];
        nb_expr stride;
        if (shared->shape.d[axis] == NB_ONE)
            return true;
        if (!nb_expr_stride(region->pool, index, axis, region->extents[axis], &stride))
            return false;
        if (stride == NB_ONE || (stride == NB_ZERO && place + 1 == shared->shape.rank))
            return true;
    }
    return false;
}

static bool all_go_along(const nb_region *region, const nb_view *shared, bool may_cross) {
    bool ok = true;
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        ok = ok && (at->kind != NB_LOAD || goes_along(region, at->index, shared, may_cross));
    }
    for (int i = 0; i < region->store_count; i++)
        ok = ok && goes_along(region, region->stores[i].index, shared, may_cross);
    return ok;
}

static bool is_dequantized(const nb_region *region, int value, nb_opcode *code) {
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        if (nb_opcode_dequantizes(at->code) && at->operands[0] == value) {
            *code = at->code;
            return true;
        }
    }
    return false;
}

/* An epilogue has few registers. It reads and writes what the tuner can make up and compare:
 * floats, flags and quantized values. */
static bool suits_epilogue(const nb_step *step) {
    const nb_region *epilogue = &step->epilogue;
    int tensors = 0;
    bool ok = true;
    for (int i = 0; i < (int)epilogue->instructions.count; i++) {
        const nb_instruction *at = &epilogue->instructions.items[i];
        nb_opcode code;
        if (at->kind != NB_LOAD)
            continue;
        tensors +=
            !step->operands[at->slot].constant || at->axes & ~(1U << nb_step_channel_axis(step));
        ok &= nb_compute_type(at->type) == NB_FLOAT32 || at->type == NB_BOOL ||
              is_dequantized(epilogue, i, &code);
    }
    for (const nb_store *store = epilogue->stores; store < epilogue->stores + epilogue->store_count;
         store++)
        ok &= nb_compute_type(store->type) == NB_FLOAT32 ||
              nb_opcode_quantizes(epilogue->instructions.items[store->value].code);
    return ok && tensors <= MOST_TENSOR_LOADS;
}

static bool has_inner_axes(const nb_region *region) {
    return region->axis_count > region->outer_count;
}

/* The interpreter is slow where an index divides along the axis that it runs along. */
static bool axes_are_linear(const nb_region *host, const nb_region *guest, const nb_expr *axes) {
    nb_view view;
    for (int axis = 0; axis < guest->axis_count; axis++)
        if (!nb_index_as_view(host, axes[axis], &view))
            return false;
    return true;
}

static bool match_axes(pair *p, nb_value value) {
    const nb_region *reader = &p->second->region;
    bool is_product = nb_step_is_product(p->first);
    nb_view read, written;
    if (!covers(reader, p->load->index, value, &read))
        return false;
    p->joins_second = has_inner_axes(reader);
    if (!p->joins_second)
        return nb_find_point(reader->pool, &read, p->store->index, p->axes) &&
               (p->is_fixed || all_go_along(reader, &read, is_product)) &&
               (is_product || axes_are_linear(p->writer, reader, p->axes));
    return !is_product && !has_inner_axes(p->writer) && nb_region_stores_inner(reader) &&
           covers(p->writer, p->store->index, value, &written) &&
           nb_find_point(reader->pool, &written, p->load->index, p->axes) &&
           all_go_along(p->writer, &written, false) && axes_are_linear(reader, p->writer, p->axes);
}

static bool find_access(pair *p, nb_value value, int slot) {
    const nb_region *reader = &p->second->region;
    for (int i = 0; i < p->writer->store_count; i++)
        if (p->first->operands[p->writer->stores[i].slot].value == value)
            p->store = &p->writer->stores[i];
    for (size_t i = 0; i < reader->instructions.count; i++) {
        const nb_instruction *at = &reader->instructions.items[i];
        if (at->kind != NB_LOAD || at->slot != slot)
            continue;
        if (p->load || at->guard != NB_ONE)
            return false;
        p->load = at;
    }
    return p->store && p->load;
}

/* ---- Merging ---- */

static bool compares(const nb_region *region) {
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        for (int k = 0; nb_opcode_compares(at->code) && k < 2; k++)
            if (region->instructions.items[at->operands[k]].kind == NB_LOAD &&
                region->instructions.items[at->operands[1 - k]].kind != NB_LITERAL)
                return true;
    }
    return false;
}

/* A value that is stored as well has to be the same for all who read it. So does one that the model
 * itself has in 16 bits, if it is compared. */
static int passed_value(const pair *p, nb_region *region, int value) {
    nb_value node = p->first->operands[p->store->slot].value;
    bool rounds = p->keeps || (nb_type_is_half(node->type) && compares(&p->second->region));
    return nb_region_apply(region, NB_CAST,
                           rounds ? p->store->type : nb_compute_type(p->store->type), value, 0, 0);
}

static nb_status join_regions(const pair *p, int numbers[2][NB_MAX_SLOTS], nb_region *region) {
    const nb_region *reader = &p->second->region, *host = p->joins_second ? reader : p->writer;
    *region = (nb_region){host->pool, host->outer_count, .axis_count = host->axis_count};
    memcpy(region->extents, host->extents, sizeof region->extents);
    nb_splice first = nb_splice_begin(p->writer, p->joins_second ? p->axes : NULL, numbers[0]);
    nb_splice second = nb_splice_begin(reader, p->joins_second ? NULL : p->axes, numbers[1]);
    if (nb_step_is_product(p->first))
        nb_splice_value(&first, region, 0);
    for (int i = 0; i < p->writer->store_count; i++)
        if (p->keeps || &p->writer->stores[i] != p->store)
            nb_splice_store(&first, region, i);
    second.values[p->load - reader->instructions.items] =
        passed_value(p, region, nb_splice_value(&first, region, p->store->value));
    for (int i = 0; i < reader->store_count; i++)
        nb_splice_store(&second, region, i);
    return nb_region_find_axes(region);
}

/* A region holds float8 values as bytes, and a product's operands say which are such. */
static void mark_float8(nb_step *step) {
    const nb_region *epilogue = &step->epilogue;
    nb_opcode code;
    for (int i = 0; i < (int)epilogue->instructions.count; i++)
        if (epilogue->instructions.items[i].kind == NB_LOAD && is_dequantized(epilogue, i, &code) &&
            code == NB_DEQUANTIZE_E4M3)
            step->operands[epilogue->instructions.items[i].slot].view.type = NB_FLOAT8_E4M3FN;
    for (const nb_store *store = epilogue->stores; store < epilogue->stores + epilogue->store_count;
         store++)
        if (epilogue->instructions.items[store->value].code == NB_QUANTIZE_E4M3)
            step->operands[store->slot].view.type = NB_FLOAT8_E4M3FN;
}

/* Leaves `both` with no operands if the two are better apart. */
static nb_status join_steps(const merger *m, const pair *p, nb_step *both) {
    int numbers[2][NB_MAX_SLOTS] = {{0}};
    NB_TRY(nb_join_operands(m->plan->graph, p->first, p->second, p->keeps ? -1 : p->store->slot,
                            both, numbers));
    nb_step_renumber(both, numbers[0]);
    if (!nb_step_is_product(both))
        return join_regions(p, numbers, &both->region);
    NB_TRY(join_regions(p, numbers, &both->epilogue));
    if (!p->is_fixed && !suits_epilogue(both)) {
        nb_step_release(both);
        return NB_OK;
    }
    mark_float8(both);
    return nb_step_generate(both);
}

static void count_reads(const merger *m, const nb_step *step, int change) {
    for (int slot = 0; slot < step->operand_count; slot++)
        if (step->operands[slot].access == NB_READ)
            m->facts[step->operands[slot].value->id].readers += change;
}

static void note_writes(const merger *m, const nb_step *step) {
    for (const nb_operand *own = step->operands; own < step->operands + step->operand_count; own++)
        if (own->access != NB_READ) {
            bool is_whole = !own->source && !nb_node_is_loop_state(own->value);
            m->facts[own->value->id].writer =
                is_whole ? 1 + (size_t)(step - m->plan->steps.items) : 0;
        }
}

/* Whether the second needs no more of what the first writes than the operand in `slot`. */
static bool meet_only_in(const pair *p, int slot) {
    for (int i = 0; i < p->second->operand_count; i++)
        for (int k = 0; i != slot && k < p->first->operand_count; k++)
            if (nb_step_writes(p->first, k) && !nb_step_writes(p->second, i) &&
                nb_lies_in(p->first->operands[k].value, p->second->operands[i].value))
                return false;
    return true;
}

/* In a graph, a vendor's call could not follow that place from one run to the next. */
static bool appends(const nb_step *step) {
    return step->node->primitive == NB_INSERT && step->node->attributes.variant != NB_AT_THE_END;
}

static bool fit_together(const pair *p) {
    const nb_region *reader = &p->second->region;
    return (p->first->kind == NB_STEP_REGION ||
            (nb_step_is_product(p->first) && !appends(p->second) &&
             nb_step_accumulator_type(p->first) == NB_FLOAT32)) &&
           p->first->operand_count + p->second->operand_count <= NB_MAX_SLOTS &&
           p->writer->store_count + reader->store_count - !p->keeps <= NB_MAX_STORES &&
           p->writer->instructions.count + reader->instructions.count <=
               NB_MOST_JOINED_INSTRUCTIONS &&
           nb_region_can_be_spliced(p->writer) && nb_region_can_be_spliced(reader);
}

/* Tries the step that writes one of the second's operands, if that is `earliest` or a later one. */
static nb_status try_operand(const merger *m, nb_step *second, int slot, size_t earliest,
                             bool *merged) {
    nb_value value = second->operands[slot].value;
    const facts *known = &m->facts[value->id];
    if (second->operands[slot].access != NB_READ || known->writer <= earliest)
        return NB_OK;
    nb_step *first = &m->plan->steps.items[known->writer - 1], *place, both = {0};
    pair p = {first, second, nb_step_is_product(first) ? &first->epilogue : &first->region,
              .keeps = known->readers > 1 || value->place.whole || value->place.output,
              .is_fixed = value->place.epilogue_end != NULL};
    if (second - first > NB_MOST_JOINED_DISTANCE || !fit_together(&p) || !meet_only_in(&p, slot) ||
        !find_access(&p, value, slot) || !(place = nb_meeting_place(first, second)) ||
        !match_axes(&p, value))
        return NB_OK;
    nb_status status = join_steps(m, &p, &both);
    if (status != NB_OK || !both.operands) {
        nb_step_release(&both);
        return status;
    }
    count_reads(m, first, -1);
    count_reads(m, second, -1);
    nb_step_release(first);
    nb_step_release(second);
    *place = both;
    count_reads(m, place, 1);
    note_writes(m, place);
    *merged = true;
    return NB_OK;
}

/* The fixed part of an epilogue goes to its own product, and all else to the latest writer that
 * takes it. */
static nb_status try_step(const merger *m, nb_step *step, size_t earliest) {
    bool merged = false;
    size_t below = SIZE_MAX;
    while (!merged && step->kind == NB_STEP_REGION) {
        int best = -1;
        size_t latest = 0;
        for (int slot = 0; slot < step->operand_count; slot++) {
            size_t writer = m->facts[step->operands[slot].value->id].writer;
            if (step->operands[slot].access == NB_READ && writer > latest && writer < below)
                best = slot, latest = writer;
        }
        if (best < 0)
            break;
        NB_TRY(try_operand(m, step, best, earliest, &merged));
        below = latest;
    }
    if (!merged)
        note_writes(m, step);
    return NB_OK;
}

static nb_status merge_all(const merger *m, const size_t *earliest) {
    const nb_plan *plan = m->plan;
    for (size_t i = 0; i < plan->steps.count; i++)
        count_reads(m, &plan->steps.items[i], 1);
    for (size_t i = 0; i < plan->steps.count; i++)
        NB_TRY(try_step(m, &plan->steps.items[i], earliest[i]));
    return nb_graph_status(plan->graph);
}

nb_status nb_merge_steps(nb_plan *plan) {
    merger m = {plan, &plan->graph->pool, NB_NEW(facts, plan->graph->nodes.count)};
    size_t *earliest = nb_earliest_partners(plan);
    nb_status status = m.facts && earliest ? merge_all(&m, earliest) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(m.facts);
    nb_free(earliest);
    return status == NB_OK ? nb_plan_compact(plan) : status;
}
