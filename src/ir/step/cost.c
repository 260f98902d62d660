/* What regions and calls touch and compute. */
#include "ir/step/cost.h"
#include "ir/step/footprint.h"

/* ---- Bytes ---- */

/* A chain's parts hand their results over on the chip, and store only those that have a slot. */
static bool is_in_memory(const nb_step *step, int slot, bool writes) {
    return step->kind != NB_STEP_CHAIN || slot >= NB_MAX_SLOTS ||
           (writes ? nb_step_writes(step, slot) : step->operands[slot].access == NB_READ);
}

/* `needed` says which instructions count, and is NULL for all. */
static void add_loads(nb_footprint *footprint, const nb_region *region, const bool *needed) {
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        if (at->kind == NB_LOAD && (!needed || needed[i]) &&
            is_in_memory(footprint->step, at->slot, false))
            nb_footprint_add_index(footprint, (nb_touch){.slot = at->slot, .type = at->type},
                                   region, at->index, at->guard, at->axes);
    }
}

static void add_region(nb_footprint *footprint, const nb_region *region) {
    add_loads(footprint, region, NULL);
    for (const nb_store *store = region->stores; store < region->stores + region->store_count;
         store++)
        if (is_in_memory(footprint->step, store->slot, true))
            nb_footprint_add_index(
                footprint, (nb_touch){.slot = store->slot, .writes = true, .type = store->type},
                region, store->index, store->guard, nb_expr_variables(region->pool, store->index));
}

/* Whether any window of a convolution covers this position of its input. */
static bool is_tapped(const nb_step *conv, const nb_sizes *sizes, int axis, int64_t position) {
    int64_t stride = conv->attributes.stride[axis - 2];
    int64_t results = nb_evaluate(sizes, conv->shape.d[axis]);
    int64_t distance = position + nb_evaluate(sizes, conv->attributes.padding[axis - 2]);
    for (int64_t taps = nb_evaluate(sizes, conv->w.shape.d[axis]); taps > 0 && distance >= 0;
         taps--, distance -= conv->attributes.dilation[axis - 2])
        if (distance % stride == 0 && distance / stride < results)
            return true;
    return false;
}

/* `conv` is the convolution that has the view as its input, or NULL. */
static void add_view(nb_footprint *footprint, const nb_view *view, bool writes,
                     const nb_step *conv) {
    const nb_sizes *sizes = footprint->sizes;
    if (!is_in_memory(footprint->step, view->slot, writes))
        return;
    nb_touch access = {view->slot, writes, view->type, nb_evaluate(sizes, view->offset),
                       .elements = 1};
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int64_t extent = nb_evaluate(sizes, view->shape.d[axis]), count = 0, *list;
        int64_t stride = nb_evaluate(sizes, view->strides[axis]);
        if (!conv || axis < 2 || extent <= 0 ||
            (double)extent * (double)nb_evaluate(sizes, conv->w.shape.d[axis]) > NB_MOST_VISITED ||
            extent > NB_MOST_VISITED) {
            nb_touch_stride(&access, extent, stride);
        } else if ((list = nb_footprint_list(footprint, extent))) {
            for (int64_t position = 0; position < extent; position++)
                if (is_tapped(conv, sizes, axis, position))
                    list[count++] = position * stride;
            nb_touch_list(&access, count, list);
        }
    }
    nb_footprint_add(footprint, &access);
}

static void add_inputs(nb_footprint *footprint, const nb_step *step) {
    bool has_windows = step->kind == NB_STEP_CONV && !step->attributes.transposed;
    nb_view *views[NB_STEP_VIEWS];
    for (int i = nb_step_views(step, views); i-- > 0;)
        add_view(footprint, views[i], false, has_windows && views[i] == &step->x ? step : NULL);
}

/* Of the operand that it updates, a scatter touches at most as much as its updates have. */
static void add_routine(nb_footprint *footprint, const nb_step *step) {
    for (int slot = 0; slot < step->operand_count; slot++) {
        const nb_operand *own = &step->operands[slot];
        nb_expr elements = own->access == NB_UPDATE
                               ? step->operands[nb_step_input_slot(step, 2)].elements
                               : own->elements;
        nb_view view = {slot, own->view.type, {1, {elements}}, NB_ZERO, {NB_ONE}};
        add_view(footprint, &view, own->access != NB_READ, NULL);
        if (own->access == NB_UPDATE && step->node->attributes.code)
            add_view(footprint, &view, false, NULL);
    }
}

static void add_step(nb_footprint *footprint, const nb_step *step) {
    switch (step->kind) {
    case NB_STEP_REGION: add_region(footprint, &step->region); break;
    case NB_STEP_CHAIN:
        for (int i = 0; i < step->part_count; i++)
            add_step(footprint, &step->parts[i]);
        break;
    case NB_STEP_ROUTINE: add_routine(footprint, step); break;
    case NB_STEP_ATTENTION:
        add_inputs(footprint, step);
        add_view(footprint, &step->operands[0].view, true, NULL);
        break;
    default: add_inputs(footprint, step); add_region(footprint, &step->epilogue);
    }
}

nb_status nb_step_bytes(const nb_step *step, const nb_sizes *sizes, double *bytes) {
    nb_footprint footprint = {.step = step, .sizes = sizes};
    add_step(&footprint, step);
    return nb_footprint_end(&footprint, bytes);
}

nb_status nb_region_bytes(const nb_step *step, const nb_region *region, const nb_sizes *sizes,
                          double *bytes) {
    nb_footprint footprint = {.step = step, .sizes = sizes};
    add_region(&footprint, region);
    return nb_footprint_end(&footprint, bytes);
}

nb_status nb_call_bytes(const nb_step *step, int instruction, const nb_view *result,
                        const nb_sizes *sizes, double *bytes) {
    nb_footprint footprint = {.step = step, .sizes = sizes};
    bool needed[NB_MAX_SPLICED] = {false};
    if (nb_step_is_product(step))
        nb_region_mark_needed(&step->epilogue, instruction, needed);
    add_inputs(&footprint, step);
    add_loads(&footprint, &step->epilogue, needed);
    add_view(&footprint, result, true, NULL);
    return nb_footprint_end(&footprint, bytes);
}

/* ---- Operations ---- */

static double extent_of(const nb_sizes *sizes, nb_expr extent) {
    return (double)nb_larger(nb_evaluate(sizes, extent), 0);
}

static double volume_from(const nb_sizes *sizes, const nb_shape *shape, int axis) {
    double volume = 1;
    for (; axis < shape->rank; axis++)
        volume *= extent_of(sizes, shape->d[axis]);
    return volume;
}

static double region_operations(const nb_region *region, const nb_sizes *sizes) {
    double total = 0;
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        double count = at->code ? 1 : 0;
        for (int axis = 0; axis < region->axis_count; axis++)
            if (at->kind == NB_ACCUMULATE || at->axes >> axis & 1)
                count *= extent_of(sizes, region->extents[axis]);
        total += count;
    }
    return total;
}

double nb_step_operations(const nb_step *step, const nb_sizes *sizes) {
    double results = volume_from(sizes, &step->shape, 0), total = 0;
    switch (step->kind) {
    case NB_STEP_REGION: return region_operations(&step->region, sizes);
    case NB_STEP_MATMUL: return 2 * results * extent_of(sizes, step->x.shape.d[2]);
    case NB_STEP_CONV: /* each weight meets each pixel of the result or, if transposed, the input */
        return 2 * extent_of(sizes, step->x.shape.d[0]) * volume_from(sizes, &step->w.shape, 0) *
               volume_from(sizes, step->attributes.transposed ? &step->x.shape : &step->shape, 2);
    case NB_STEP_ATTENTION:
        return 2 * (results + volume_from(sizes, &step->x.shape, 0)) *
               extent_of(sizes, step->w.shape.d[2]);
    default:
        for (int i = 0; i < step->part_count; i++)
            total += nb_step_operations(&step->parts[i], sizes);
        return total;
    }
}
