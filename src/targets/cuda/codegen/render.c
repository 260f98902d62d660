/* A region as a kernel of its own. */
#include "targets/cuda/codegen/render.h"

static bool is_inner(const nb_renderer *r, int index) {
    return nb_render_at(r, index)->axes & nb_region_inner_axes(r->region);
}

/* Writes those of the needed instructions that are inner, or those that are not. */
static void write_needed(nb_renderer *r, const bool *needed, bool inner) {
    for (int i = 0; i < (int)r->region->instructions.count; i++)
        if (needed[i] && !r->done[i] && is_inner(r, i) == inner) {
            if (!nb_render_is_kept(r, i))
                nb_render_declaration(r, i);
            nb_render_instruction(r, i);
            r->done[i] = !inner || nb_render_is_kept(r, i);
        }
}

/* ---- Loops ---- */

/* Takes the digit `name`, which counts to `count`, off the variable `rest`. */
static void write_digit(nb_renderer *r, const char *name, nb_expr count, const char *rest,
                        bool is_last) {
    const char *type = nb_render_index_type(r->region->pool, count);
    nb_label size = nb_source_size(r->source, count);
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
    nb_label items = nb_source_size(r->source, s->items);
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
    nb_label steps = nb_source_size(r->source, s->inner_steps);
    if (s->split == 1 && !s->trips) {
        bool is_short = nb_expr_is_number(region->pool, s->inner_steps) &&
                        nb_expr_low(region->pool, s->inner_steps) <= 32;
        for (int axis = region->outer_count; axis < region->axis_count; axis++)
            NB_EMIT(r, "#pragma unroll %s\nfor (%s i%d = 0; i%d < %s; i%d++) {\n",
                    is_short                        ? ""
                    : axis + 1 < region->axis_count ? "1"
                                                    : "2",
                    nb_render_index_type(region->pool, s->counts[axis]), axis, axis,
                    nb_source_size(r->source, s->counts[axis]).text, axis);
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

enum { STORE = -1, NOTHING = -2 };

/* Computes the needed inner instructions at each step, for a reduction, for STORE, or for NOTHING.
 */
static void write_inner_loop(nb_renderer *r, const bool *needed, int purpose) {
    size_t names = r->named.count;
    int braces = open_inner_loops(r);
    write_needed(r, needed, true);
    if (purpose == STORE)
        nb_render_stores(r, "active");
    else if (purpose != NOTHING)
        nb_render_accumulation(r, purpose);
    for (; braces; braces--)
        NB_EMIT(r, "}\n");
    r->named.count = names;
}

static void write_reduction(nb_renderer *r, int index, const bool *needed) {
    nb_render_reduction_start(r, index);
    write_inner_loop(r, needed, index);
    nb_render_reduction_end(r, index);
    r->done[index] = true;
}

/* Weights that a row keeps in registers are loaded while the kernel before this one still runs. */
static void write_early_loads(nb_renderer *r, bool *needed) {
    const nb_region *region = r->region;
    int count = 0;
    for (int i = 0; i < (int)region->instructions.count; i++) {
        const nb_instruction *at = nb_render_at(r, i);
        if (nb_render_is_kept(r, i))
            nb_render_declaration(r, i);
        needed[i] = nb_render_loads_constant(r, i) && nb_render_is_kept(r, i) && count < 2 &&
                    r->schedule.trips == 1 &&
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
    write_item(r);
    write_early_loads(r, needed);
    NB_EMIT(r, "wait_for_inputs();\nlet_next_start();\n");
    for (int i = 0; i <= count; i++) {
        if (i < count && nb_render_at(r, i)->kind != NB_ACCUMULATE)
            continue;
        memset(needed, 0, (size_t)count);
        if (i < count)
            nb_region_mark_needed(region, nb_render_at(r, i)->operands[0], needed);
        else
            nb_region_mark_stored(region, needed);
        write_needed(r, needed, false);
        if (i < count)
            write_reduction(r, i, needed);
        else if (nb_region_stores_inner(region))
            write_inner_loop(r, needed, STORE);
        else
            nb_render_stores(r, "active && part == 0");
    }
}

static size_t shared_bytes(const nb_renderer *r) {
    const nb_region_schedule *s = &r->schedule;
    size_t most = 0;
    bool crosses_warps = s->split > 1 && (s->split_is_minor ? s->split : s->threads) > 32;
    for (int i = 0; crosses_warps && i < (int)r->region->instructions.count; i++) {
        size_t size = nb_type_size(nb_render_at(r, i)->type) * (size_t)nb_render_lanes(r, i);
        most = nb_render_at(r, i)->kind == NB_ACCUMULATE && size > most ? size : most;
    }
    return most * (size_t)s->threads;
}

nb_status nb_render_region(nb_cuda_device *device, const nb_step *step, const nb_region *region,
                           const nb_region_schedule *schedule, nb_kernel_call *call) {
    size_t count = region->instructions.count, shared = 0;
    nb_kernel_source source = nb_source_begin(step, call);
    nb_renderer r = {&source, step, region, *schedule, .done = NB_NEW(bool, 2 * count)};
    source.text.failed = !r.done;
    if (nb_region_report_count(&step->region))
        NB_EMIT(&r, "%s", nb_source_check);
    NB_EMIT(
        &r,
        "extern \"C\" __global__ void __launch_bounds__(%d) region(const Arguments arguments) {\n",
        schedule->threads);
    call->threads = (unsigned)schedule->threads;
    if (r.done && schedule->tiled_count) {
        shared = nb_render_tiles(&r, r.done + count, &call->grid[0]);
    } else if (r.done) {
        write_kernel(&r, r.done + count);
        shared = shared_bytes(&r);
        call->grid[0] =
            nb_expr_div_up(region->pool, schedule->items,
                           nb_expr_number(region->pool, schedule->threads / schedule->split));
    }
    NB_EMIT(&r, "}\n");
    nb_free(r.done);
    nb_free(r.named.items);
    return nb_source_end(&source, device, "region", shared);
}

nb_status nb_region_call(nb_cuda_device *device, const nb_problem *problem, const nb_region *region,
                         nb_kernel_call *call) {
    nb_region_schedule schedule = nb_schedule_region(device, problem->opt, region);
    return nb_render_region(device, problem->step, region, &schedule, call);
}
