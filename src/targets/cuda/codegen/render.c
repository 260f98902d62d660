/* A region's instructions and loops as CUDA C++, and the tactic that runs a step's region. */
#include "targets/cuda/codegen/render.h"
#include "targets/cuda/kernels/attention/attention.h"
#include <inttypes.h>

static const nb_instruction *instruction_at(const nb_renderer *r, int index) {
    return &r->region->instructions.items[index];
}

static const char *value_type(nb_type type) {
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

static void declare(nb_renderer *r, int index) {
    NB_EMIT(r, "%s v%d", value_type(instruction_at(r, index)->type), index);
    if (nb_render_is_kept(r, index))
        NB_EMIT(r, "[%d]", r->schedule.trips);
    NB_EMIT(r, "[%d];\n", nb_render_lanes(r, index));
}

/* ---- Instructions ---- */

static void write_load(nb_renderer *r, int index) {
    const nb_instruction *at = instruction_at(r, index);
    const char *type = nb_source_type(at->type);
    int lanes = nb_render_lanes(r, index);
    int width = lanes > 1 && nb_render_is_vector(r, at->index) && nb_render_is_uniform(r, at->guard)
                    ? lanes
                    : 1;
    for (int first = 0; first < lanes; first += width) {
        nb_label address = lane_index(r, at->index, first), guard = lane_index(r, at->guard, first);
        NB_EMIT(r,
                "{\nVector<%s, %d> got = {};\nif (%s) got = load_vector<%d>((const %s "
                "*)arguments.slots[%d] + %s);\n",
                type, width, guard.text, width, type, at->slot, address.text);
        for (int lane = 0; lane < width; lane++)
            NB_EMIT(r, "%s = widen(got.at[%d]);\n", nb_render_value(r, index, first + lane).text,
                    lane);
        NB_EMIT(r, "}\n");
    }
}

static void write_instruction(nb_renderer *r, int index) {
    const nb_instruction *at = instruction_at(r, index);
    if (!nb_render_is_kept(r, index))
        declare(r, index);
    if (at->kind == NB_LOAD) {
        write_load(r, index);
        return;
    }
    for (int lane = 0; lane < nb_render_lanes(r, index); lane++) {
        nb_label value = at->kind == NB_LITERAL ? literal(at->type, at->literal) : (nb_label){""};
        if (at->kind == NB_POSITION)
            value = lane_index(r, at->index, lane);
        if (at->kind == NB_REPORT)
            nb_label_append(&value, "report(arguments, %d, ", at->slot);
        else if (at->code == NB_CAST)
            nb_label_append(&value, "op_cast(Type<%s>(), ", nb_source_type(at->type));
        else if (at->kind == NB_APPLY)
            nb_label_append(&value, "op_%s(", nb_opcode_name(at->code));
        for (int k = 0, arity = nb_instruction_arity(at); k < arity; k++)
            nb_label_append(&value, "%s%s", nb_render_value(r, at->operands[k], lane).text,
                            k + 1 < arity ? ", " : ")");
        NB_EMIT(r, "%s = (%s)%s;\n", nb_render_value(r, index, lane).text, value_type(at->type),
                value.text);
    }
}

static bool is_inner(const nb_renderer *r, int index) {
    return instruction_at(r, index)->axes & nb_region_inner_axes(r->region);
}

/* Writes those of the needed instructions that are inner, or those that are not. */
static void write_needed(nb_renderer *r, const bool *needed, bool inner) {
    for (int i = 0; i < (int)r->region->instructions.count; i++)
        if (needed[i] && !r->done[i] && is_inner(r, i) == inner) {
            write_instruction(r, i);
            r->done[i] = !inner || nb_render_is_kept(r, i);
        }
}

static void write_store(nb_renderer *r, bool every_part) {
    const nb_region *region = r->region;
    const char *type = nb_source_type(region->store.type);
    int lanes = nb_expr_variables(region->pool, region->store.index) >> r->schedule.vector_axis & 1
                    ? r->schedule.lanes
                    : 1;
    int width = lanes > 1 && nb_render_is_vector(r, region->store.index) ? lanes : 1;
    for (int first = 0; first < lanes; first += width) {
        nb_label address = lane_index(r, region->store.index, first);
        NB_EMIT(r, "if (active%s) {\nVector<%s, %d> put;\n", every_part ? "" : " && part == 0",
                type, width);
        for (int lane = 0; lane < width; lane++)
            NB_EMIT(r, "narrow(put.at[%d], %s);\n", lane,
                    nb_render_value(r, region->store.value, first + lane).text);
        NB_EMIT(r, "store_vector((%s *)arguments.slots[%d] + %s, put);\n}\n", type,
                region->store.slot, address.text);
    }
}

/* ---- Loops ---- */

/* Takes the digit `name`, which counts to `count`, off the variable `rest`. */
static void write_digit(nb_renderer *r, const char *name, nb_expr count, const char *rest,
                        bool is_last) {
    const char *type = nb_render_index_type(r->region->pool, count);
    nb_label size = nb_source_size(&r->source, count);
    if (is_last)
        NB_EMIT(r, "const %s %s = %s;\n", type, name, rest);
    else
        NB_EMIT(r, "const %s %s = %s %% (decltype(%s))%s;\n%s /= (decltype(%s))%s;\n", type, name,
                rest, rest, size.text, rest, rest, size.text);
}

static void write_axis(nb_renderer *r, int axis, const char *rest, bool is_last) {
    nb_label name = {""};
    nb_label_append(&name, "i%d", axis);
    write_digit(r, name.text, r->schedule.counts[axis], rest, is_last);
}

static void write_item(nb_renderer *r) {
    const nb_region_schedule *s = &r->schedule;
    nb_expr_pool *pool = r->region->pool;
    const char *type = nb_render_index_type(pool, s->items);
    int per_block = s->threads / s->split;
    nb_label items = nb_source_size(&r->source, s->items);
    NB_EMIT(r, "const int part = threadIdx.x %s %d;\n", s->split_is_minor ? "%" : "/",
            s->split_is_minor ? s->split : per_block);
    NB_EMIT(r, "unsigned %s item = (unsigned %s)blockIdx.x * %d + threadIdx.x %s %d;\n", type, type,
            per_block, s->split_is_minor ? "/" : "%", s->split_is_minor ? s->split : per_block);
    NB_EMIT(r, "const bool active = item < (unsigned %s)%s;\nif (!active) %s;\n", type, items.text,
            s->split > 1 ? "item = 0" : "return");
    if (s->cross_axis >= 0) {
        nb_expr run = nb_expr_number(pool, s->run), count = s->counts[s->vector_axis];
        write_digit(r, "near", run, "item", false);
        write_axis(r, s->cross_axis, "item", false);
        write_digit(r, "far", nb_expr_div(pool, count, run), "item", false);
        NB_EMIT(r, "const %s i%d = (%s)far * %d + near;\n", nb_render_index_type(pool, count),
                s->vector_axis, nb_render_index_type(pool, count), s->run);
    }
    for (int axis = r->region->outer_count - 1; axis >= 0; axis--)
        if (s->cross_axis < 0 || (axis != s->cross_axis && axis != s->vector_axis))
            write_axis(r, axis, "item", axis == 0);
}

/* Opens the loops over this thread's inner steps, and returns the number of braces. */
static int open_inner_loops(nb_renderer *r) {
    const nb_region_schedule *s = &r->schedule;
    const nb_region *region = r->region;
    const char *type = nb_render_index_type(region->pool, s->inner_steps);
    nb_label steps = nb_source_size(&r->source, s->inner_steps);
    if (s->split == 1 && !s->trips) {
        bool is_short = nb_expr_is_number(region->pool, s->inner_steps) &&
                        nb_expr_low(region->pool, s->inner_steps) <= 32;
        for (int axis = region->outer_count; axis < region->axis_count; axis++)
            NB_EMIT(r, "#pragma unroll %s\nfor (%s i%d = 0; i%d < %s; i%d++) {\n",
                    is_short                        ? ""
                    : axis + 1 < region->axis_count ? "1"
                                                    : "2",
                    nb_render_index_type(region->pool, s->counts[axis]), axis, axis,
                    nb_source_size(&r->source, s->counts[axis]).text, axis);
        return region->axis_count - region->outer_count;
    }
    if (s->trips)
        NB_EMIT(r,
                "#pragma unroll\nfor (int trip = 0; trip < %d; trip++) {\nconst int step = part + "
                "trip * %d;\n"
                "if (step >= %s) continue;\n",
                s->trips, s->split, steps.text);
    else
        NB_EMIT(r, "#pragma unroll 4\nfor (%s step = part; step < (%s)%s; step += %d) {\n", type,
                type, steps.text, s->split);
    NB_EMIT(r, "unsigned %s rest = step;\n", type);
    for (int axis = region->axis_count - 1; axis >= region->outer_count; axis--)
        write_axis(r, axis, "rest", axis == region->outer_count);
    return 1;
}

static void write_accumulation(nb_renderer *r, int index) {
    const nb_instruction *at = instruction_at(r, index);
    int lanes = r->schedule.split_is_minor ? r->schedule.lanes : nb_render_lanes(r, index);
    for (int lane = 0; lane < lanes; lane++) {
        nb_label total = nb_render_value(r, index, lane);
        NB_EMIT(r, "%s = op_%s(%s, %s);\n", total.text, nb_opcode_name(at->code), total.text,
                nb_render_value(r, at->operands[0], lane).text);
    }
}

enum { STORE = -1, NOTHING = -2 };

/* Computes the needed inner instructions at each step, for a reduction, for STORE, or for NOTHING.
 */
static void write_inner_loop(nb_renderer *r, const bool *needed, int purpose) {
    size_t names = r->named.count;
    int braces = open_inner_loops(r);
    write_needed(r, needed, true);
    if (purpose == STORE)
        write_store(r, true);
    else if (purpose != NOTHING)
        write_accumulation(r, purpose);
    for (; braces; braces--)
        NB_EMIT(r, "}\n");
    r->named.count = names;
}

static void write_reduction(nb_renderer *r, int index, const bool *needed) {
    const nb_instruction *at = instruction_at(r, index);
    const nb_region_schedule *s = &r->schedule;
    const char *type = value_type(at->type);
    declare(r, index);
    for (int lane = 0; lane < nb_render_lanes(r, index); lane++)
        NB_EMIT(r, "v%d[%d] = (%s)%s;\n", index, lane, type,
                literal(at->type, nb_opcode_identity(at->code, at->type)).text);
    write_inner_loop(r, needed, index);
    if (s->split > 1)
        NB_EMIT(r, "combine<%d, %d>(v%d, [](%s a, %s b) { return op_%s(a, b); });\n", s->split,
                s->split_is_minor ? 1 : s->threads / s->split, index, type, type,
                nb_opcode_name(at->code));
    r->done[index] = true;
}

/* Weights that a row keeps in registers are loaded while the kernel before this one still runs. */
static void write_early_loads(nb_renderer *r, bool *needed) {
    const nb_region *region = r->region;
    int count = 0;
    for (int i = 0; i < (int)region->instructions.count; i++) {
        const nb_instruction *at = instruction_at(r, i);
        if (nb_render_is_kept(r, i))
            declare(r, i);
        needed[i] = at->kind == NB_LOAD && nb_render_is_kept(r, i) &&
                    at->slot < r->step->slot_count && r->step->slots &&
                    r->step->slots[at->slot].constant && count < 2 && r->schedule.trips == 1 &&
                    !((nb_expr_variables(region->pool, at->index) |
                       nb_expr_variables(region->pool, at->guard)) &
                      NB_DATA_VARIABLES);
        count += needed[i];
    }
    if (count)
        write_inner_loop(r, needed, NOTHING);
}

static void write_kernel(nb_renderer *r, bool *needed) {
    const nb_region *region = r->region;
    int count = (int)region->instructions.count;
    NB_EMIT(
        r,
        "extern \"C\" __global__ void __launch_bounds__(%d) region(const Arguments arguments) {\n",
        r->schedule.threads);
    write_item(r);
    write_early_loads(r, needed);
    NB_EMIT(r, "wait_for_inputs();\nlet_next_start();\n");
    for (int i = 0; i <= count; i++) {
        if (i < count && instruction_at(r, i)->kind != NB_ACCUMULATE)
            continue;
        memset(needed, 0, (size_t)count);
        nb_region_mark_needed(
            region, i < count ? instruction_at(r, i)->operands[0] : region->store.value, needed);
        write_needed(r, needed, false);
        if (i < count)
            write_reduction(r, i, needed);
        else if (nb_region_stores_inner(region))
            write_inner_loop(r, needed, STORE);
        else
            write_store(r, false);
    }
    NB_EMIT(r, "}\n");
}

static size_t shared_bytes(const nb_renderer *r) {
    const nb_region_schedule *s = &r->schedule;
    size_t most = 0;
    bool crosses_warps = s->split > 1 && (s->split_is_minor ? s->split : s->threads) > 32;
    for (int i = 0; crosses_warps && i < (int)r->region->instructions.count; i++) {
        size_t size = nb_type_size(instruction_at(r, i)->type) * (size_t)nb_render_lanes(r, i);
        most = instruction_at(r, i)->kind == NB_ACCUMULATE && size > most ? size : most;
    }
    return most * (size_t)s->threads;
}

nb_status nb_region_call(nb_cuda_device *device, const nb_problem *problem, const nb_region *region,
                         nb_kernel_call *call) {
    size_t count = region->instructions.count;
    nb_renderer r = {.source = nb_source_begin(problem->step, call),
                     .step = problem->step,
                     .region = region,
                     .schedule = nb_schedule_region(device, problem->opt, region),
                     .done = NB_NEW(bool, 2 * count)};
    r.source.text.failed = !r.done;
    if (nb_region_report_count(&problem->step->region))
        NB_EMIT(&r, "%s", nb_source_check);
    if (r.done)
        write_kernel(&r, r.done + count);
    call->threads = (unsigned)r.schedule.threads;
    call->grid[0] =
        nb_expr_div_up(region->pool, r.schedule.items,
                       nb_expr_number(region->pool, r.schedule.threads / r.schedule.split));
    nb_free(r.done);
    nb_free(r.named.items);
    return nb_source_end(&r.source, device, "region", shared_bytes(&r));
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    (void)spec;
    if (problem->step->kind == NB_STEP_ATTENTION)
        return nb_plain_attention_call(device, problem->step, call);
    return nb_region_call(device, problem, &problem->step->region, call);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_generated_family = {NB_GENERATED, .make = make};
