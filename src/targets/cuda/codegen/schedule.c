#include "targets/cuda/codegen/schedule.h"

enum { WARP = 32, USUAL_THREADS = 256, MOST_THREADS = 1024, MOST_LANES = 8 };
enum { MOST_KEPT_VALUES = 32, MOST_TRIPS = 8, SMALL_WINDOW = 32 };

static bool is_contiguous(const nb_region *region, nb_expr index, int axis) {
    nb_expr stride;
    return nb_expr_stride(region->pool, index, axis, region->extents[axis], &stride) &&
           stride == NB_ONE;
}

/* The size of the smallest element that is loaded contiguously along `axis`, or 0 if none is. */
static size_t contiguous_load(const nb_region *region, int axis) {
    size_t smallest = 0;
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        if (at->kind == NB_LOAD && (!smallest || nb_type_size(at->type) < smallest) &&
            is_contiguous(region, at->index, axis))
            smallest = nb_type_size(at->type);
    }
    return smallest;
}

static int choose_lanes(const nb_region *region, int axis) {
    size_t size = contiguous_load(region, axis);
    for (const nb_store *store = region->stores; store < region->stores + region->store_count;
         store++)
        if (is_contiguous(region, store->index, axis) &&
            (!size || nb_type_size(store->type) < size))
            size = nb_type_size(store->type);
    int lanes = size ? (int)nb_smaller(MOST_LANES, 16 / (int64_t)size) : 1;
    while (lanes > 1 && (!nb_expr_is_multiple(region->pool, region->extents[axis], lanes) ||
                         (size_t)lanes * region->instructions.count > 1024))
        lanes /= 2;
    return lanes;
}

static int power_of_two_from(int64_t value, int most) {
    int power = 1;
    while (power < value && power < most)
        power *= 2;
    return power;
}

static bool is_transposed(const nb_region *region, const nb_instruction *at, int vector_axis,
                          int axis) {
    uint32_t all = (1U << region->outer_count) - 1;
    return at->kind == NB_LOAD && (at->axes & all) == all &&
           !is_contiguous(region, at->index, vector_axis) && is_contiguous(region, at->index, axis);
}

static void choose_tiles(const nb_cuda_device *device, const nb_region *region, const nb_sizes *opt,
                         nb_region_schedule *s) {
    enum { LEAST_SIDE = 16, USUAL_SIDE = 64, LEAST_AREA = 1024, MOST_BYTES = 16 << 10 };
    int64_t along = nb_evaluate(opt, region->extents[s->vector_axis]), bytes = 0;
    int64_t across = nb_evaluate(opt, region->extents[s->cross_axis]);
    for (int i = 0; along >= LEAST_SIDE && across >= LEAST_SIDE &&
                    i < (int)region->instructions.count && s->tiled_count < NB_MAX_TILED_LOADS;
         i++) {
        const nb_instruction *at = &region->instructions.items[i];
        uint32_t variables =
            nb_expr_variables(region->pool, at->index) | nb_expr_variables(region->pool, at->guard);
        if (is_transposed(region, at, s->vector_axis, s->cross_axis) &&
            !(variables & NB_DATA_VARIABLES)) {
            s->tiled[s->tiled_count++] = i;
            bytes += (int64_t)nb_type_size(nb_compute_type(at->type));
        }
    }
    int area = USUAL_SIDE * USUAL_SIDE;
    int64_t for_each_processor =
        nb_evaluate(opt, s->items) / device->base.card.processors * s->lanes;
    while (area > LEAST_AREA && (area * bytes > MOST_BYTES || area > for_each_processor / 2))
        area /= 2;
    s->tile_along = power_of_two_from(
        along, area / power_of_two_from(across, area > LEAST_AREA ? area / USUAL_SIDE : 32));
    s->tile_across = power_of_two_from(across, area / s->tile_along);
}

static void choose_cross_axis(const nb_cuda_device *device, const nb_region *region,
                              const nb_sizes *opt, nb_region_schedule *s) {
    for (size_t i = 0; i < region->instructions.count; i++)
        for (int axis = 0; axis < s->vector_axis; axis++)
            if (nb_evaluate(opt, region->extents[axis]) >= 8 &&
                is_transposed(region, &region->instructions.items[i], s->vector_axis, axis))
                s->cross_axis = axis;
    if (s->cross_axis >= 0)
        choose_tiles(device, region, opt, s);
    /* 64 bytes in a row keep the stores efficient. */
    s->run = (int)nb_larger(
        1, nb_smaller(8, 64 / (s->lanes * (int64_t)nb_type_size(region->stores[0].type))));
    while (s->run > 1 && !nb_expr_is_multiple(region->pool, s->counts[s->vector_axis], s->run))
        s->run /= 2;
}

static int threads_for_items(const nb_cuda_device *device, int64_t items) {
    return items < (int64_t)device->base.card.processors * USUAL_THREADS ? USUAL_THREADS / 2
                                                                         : USUAL_THREADS;
}

void nb_schedule_split(const nb_cuda_device *device, nb_row_sizes sizes, nb_region_schedule *s) {
    int64_t items = nb_larger(nb_smaller(sizes.items, INT32_MAX), 1), steps = sizes.steps;
    int64_t to_fill = nb_divide_up((int64_t)device->base.card.processors * MOST_THREADS / 2, items);
    s->split = 1;
    s->trips = 0;
    if (s->split_is_minor) {
        int64_t kept = nb_smaller(MOST_TRIPS, MOST_KEPT_VALUES / s->lanes), most = sizes.most_steps;
        /* A short row of single elements is not worth a warp's exchanges. */
        int64_t least = s->lanes == 1 && most <= WARP ? WARP / MOST_TRIPS : WARP;
        int64_t wanted = nb_larger(nb_smaller(steps, nb_larger(least, to_fill)),
                                   most <= kept * MOST_THREADS ? nb_divide_up(most, kept) : 0);
        s->split = power_of_two_from(wanted, MOST_THREADS);
        s->trips = most <= kept * s->split ? (int)nb_divide_up(nb_larger(most, 1), s->split) : 0;
        s->threads = (int)nb_larger(s->split,
                                    items * s->split < 1 << 16 ? USUAL_THREADS / 2 : USUAL_THREADS);
    } else if (steps > SMALL_WINDOW) {
        int neighbours = power_of_two_from(s->usual_columns, s->lanes > 1 ? 4 : 16);
        s->split = power_of_two_from(nb_smaller(to_fill, steps / 4), MOST_THREADS / neighbours);
        s->threads = (int)nb_larger(USUAL_THREADS, (int64_t)s->split * neighbours);
    }
    if (s->split == 1)
        s->threads = threads_for_items(device, items);
}

nb_region_schedule nb_schedule_along(const nb_region *region, int axis) {
    nb_expr_pool *pool = region->pool;
    nb_region_schedule s = {.vector_axis = axis,
                            .lanes = choose_lanes(region, axis),
                            .items = NB_ONE,
                            .inner_steps = NB_ONE,
                            .threads = USUAL_THREADS,
                            .split = 1,
                            .split_is_minor = axis >= region->outer_count,
                            .cross_axis = -1};
    for (int k = 0; k < region->axis_count; k++) {
        s.counts[k] =
            nb_expr_div(pool, region->extents[k], nb_expr_number(pool, k == axis ? s.lanes : 1));
        nb_expr *product = k < region->outer_count ? &s.items : &s.inner_steps;
        *product = nb_expr_mul(pool, *product, s.counts[k]);
    }
    return s;
}

/* Whether neighbouring threads should go along the last inner axis. */
static bool goes_along_rows(const nb_sizes *opt, const nb_region *region) {
    enum { LONG_RUN = 8, LONG_ROW = 128 };
    int outer = region->outer_count - 1, inner = region->axis_count - 1;
    double row = 1;
    for (int axis = outer + 1; axis <= inner; axis++)
        row *= (double)nb_evaluate(opt, region->extents[axis]);
    if (inner == outer ||
        (nb_expr_high(region->pool, region->extents[inner]) < LONG_RUN && row < LONG_ROW))
        return false;
    return contiguous_load(region, inner) || region->extents[outer] == NB_ONE;
}

nb_region_schedule nb_schedule_region(const nb_cuda_device *device, const nb_sizes *opt,
                                      const nb_region *region) {
    nb_region_schedule s = nb_schedule_along(
        region, (goes_along_rows(opt, region) ? region->axis_count : region->outer_count) - 1);
    int64_t items = nb_evaluate(opt, s.items);
    s.usual_columns = nb_evaluate(opt, s.counts[s.vector_axis]);
    if (region->axis_count > region->outer_count) {
        nb_schedule_split(device,
                          (nb_row_sizes){items, nb_evaluate(opt, s.inner_steps),
                                         nb_expr_most(region->pool, s.inner_steps)},
                          &s);
        return s;
    }
    choose_cross_axis(device, region, opt, &s);
    s.threads = s.tiled_count ? USUAL_THREADS : threads_for_items(device, items);
    return s;
}
