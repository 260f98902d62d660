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

static void choose_cross_axis(const nb_region *region, const nb_sizes *opt, nb_region_schedule *s) {
    uint32_t all = (1U << region->outer_count) - 1;
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        if (at->kind != NB_LOAD || (at->axes & all) != all ||
            is_contiguous(region, at->index, s->vector_axis))
            continue;
        for (int axis = 0; axis < s->vector_axis; axis++)
            if (nb_evaluate(opt, region->extents[axis]) >= 8 &&
                is_contiguous(region, at->index, axis))
                s->cross_axis = axis;
    }
    /* 64 bytes in a row keep the stores efficient. */
    s->run = (int)nb_larger(
        1, nb_smaller(8, 64 / (s->lanes * (int64_t)nb_type_size(region->stores[0].type))));
    while (s->run > 1 && !nb_expr_is_multiple(region->pool, s->counts[s->vector_axis], s->run))
        s->run /= 2;
}

static void choose_split(const nb_cuda_device *device, const nb_region *region, const nb_sizes *opt,
                         nb_region_schedule *s) {
    int64_t items = nb_larger(nb_evaluate(opt, s->items), 1),
            steps = nb_evaluate(opt, s->inner_steps);
    int64_t most_steps = nb_expr_high(region->pool, s->inner_steps);
    int64_t to_fill = nb_divide_up((int64_t)device->base.info.processors * MOST_THREADS / 2, items);
    if (s->split_is_minor) {
        int64_t kept = nb_smaller(MOST_TRIPS, MOST_KEPT_VALUES / s->lanes);
        int64_t wanted =
            nb_larger(nb_smaller(steps, nb_larger(WARP, to_fill)),
                      most_steps <= kept * MOST_THREADS ? nb_divide_up(most_steps, kept) : 0);
        s->split = power_of_two_from(wanted, MOST_THREADS);
        s->trips = most_steps <= kept * s->split
                       ? (int)nb_divide_up(nb_larger(most_steps, 1), s->split)
                       : 0;
        s->threads = (int)nb_larger(s->split,
                                    items * s->split < 1 << 16 ? USUAL_THREADS / 2 : USUAL_THREADS);
    } else if (steps > SMALL_WINDOW) {
        int neighbours =
            power_of_two_from(nb_evaluate(opt, s->counts[s->vector_axis]), s->lanes > 1 ? 4 : 16);
        s->split = power_of_two_from(nb_smaller(to_fill, steps / 4), MOST_THREADS / neighbours);
        s->threads = (int)nb_larger(USUAL_THREADS, (int64_t)s->split * neighbours);
    }
}

nb_region_schedule nb_schedule_region(const nb_cuda_device *device, const nb_sizes *opt,
                                      const nb_region *region) {
    nb_expr_pool *pool = region->pool;
    int outer = region->outer_count - 1, inner = region->axis_count - 1;
    bool along_rows = inner > outer && nb_expr_high(pool, region->extents[inner]) >= 8 &&
                      (contiguous_load(region, inner) || region->extents[outer] == NB_ONE);
    nb_region_schedule s = {.vector_axis = along_rows ? inner : outer,
                            .items = NB_ONE,
                            .inner_steps = NB_ONE,
                            .threads = USUAL_THREADS,
                            .split = 1,
                            .split_is_minor = along_rows,
                            .cross_axis = -1};
    s.lanes = choose_lanes(region, s.vector_axis);
    for (int axis = 0; axis < region->axis_count; axis++) {
        s.counts[axis] = nb_expr_div(pool, region->extents[axis],
                                     nb_expr_number(pool, axis == s.vector_axis ? s.lanes : 1));
        nb_expr *product = axis <= outer ? &s.items : &s.inner_steps;
        *product = nb_expr_mul(pool, *product, s.counts[axis]);
    }
    if (inner == outer)
        choose_cross_axis(region, opt, &s);
    else
        choose_split(device, region, opt, &s);
    if (s.split == 1 &&
        nb_evaluate(opt, s.items) < (int64_t)device->base.info.processors * USUAL_THREADS)
        s.threads = USUAL_THREADS / 2;
    return s;
}
