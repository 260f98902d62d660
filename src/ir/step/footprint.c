/* The size of a union of accesses. */
#include "ir/step/footprint.h"
#include <math.h>
#include <stdlib.h>

/* Far above any buffer, and far below an overflow. */
static const double farthest = 0x1p52;

static int compare_offsets(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t offset_at(const nb_offsets *axis, int64_t i) {
    return axis->list ? axis->list[i] : i * axis->gap;
}

/* Keeps the axes in the order of their gaps. */
static void add_axis(nb_touch *access, nb_offsets axis) {
    int at = access->axis_count++;
    for (; at > 0 && access->axes[at - 1].gap > axis.gap; at--)
        access->axes[at] = access->axes[at - 1];
    access->axes[at] = axis;
}

static bool is_near(nb_touch *access, double offset) {
    access->is_vague |= fabs(offset) + fabs((double)access->first) > farthest;
    return !access->is_vague;
}

void nb_touch_stride(nb_touch *access, int64_t count, int64_t stride) {
    count = nb_larger(stride ? count : count > 0, 0);
    access->elements *= (double)count;
    if (count <= 1 || !is_near(access, (double)count * (double)stride))
        return;
    access->first += stride < 0 ? (count - 1) * stride : 0;
    add_axis(access, (nb_offsets){count, llabs(stride), NULL});
}

void nb_touch_list(nb_touch *access, int64_t count, int64_t *offsets) {
    qsort(offsets, (size_t)count, sizeof *offsets, compare_offsets);
    if (!count || !is_near(access, (double)offsets[0]) ||
        !is_near(access, (double)offsets[count - 1])) {
        access->elements *= (double)count;
        return;
    }
    int64_t least = offsets[0], kept = 0, gap = INT64_MAX;
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = offsets[i] - least;
        if (kept && offset == offsets[kept - 1])
            continue;
        gap = kept ? nb_smaller(gap, offset - offsets[kept - 1]) : gap;
        offsets[kept++] = offset;
    }
    access->first += least;
    access->elements *= (double)kept;
    if (kept > 1)
        add_axis(access,
                 (nb_offsets){kept, gap, offsets[kept - 1] == (kept - 1) * gap ? NULL : offsets});
}

int64_t *nb_footprint_list(nb_footprint *footprint, int64_t count) {
    int64_t *list = nb_bump_allocate(&footprint->bump, (size_t)(count + 1) * sizeof *list);
    footprint->failed |= !list;
    return list;
}

void nb_footprint_add(nb_footprint *footprint, const nb_touch *access) {
    nb_touch own = *access;
    is_near(&own, 0);
    if (own.elements > 0)
        footprint->failed |= !NB_APPEND(&footprint->accesses, own);
}

/* ---- Unions ---- */

typedef struct {
    int64_t start, end;
} run;

typedef NB_VECTOR(run) runs;

/* The length of an access's unbroken runs, which its first `axes` make. */
static int64_t run_length(const nb_touch *access, int *axes) {
    int64_t length = 1;
    for (*axes = 0; *axes < access->axis_count; ++*axes) {
        const nb_offsets *axis = &access->axes[*axes];
        if (axis->list || axis->gap > length)
            break;
        length += offset_at(axis, axis->count - 1);
    }
    return length;
}

static double run_count(const nb_touch *access) {
    int axis;
    double count = 1;
    for (run_length(access, &axis); axis < access->axis_count; axis++)
        count *= (double)access->axes[axis].count;
    return count;
}

/* From its first element to past its last. Sets whether two of its points may meet. */
static int64_t reach(const nb_touch *access, bool *may_repeat) {
    int64_t length = 1;
    for (int i = 0; i < access->axis_count; i++) {
        *may_repeat |= access->axes[i].gap < length;
        length += offset_at(&access->axes[i], access->axes[i].count - 1);
    }
    return length;
}

static bool list_runs(const nb_touch *access, runs *all) {
    int inner;
    int64_t length = run_length(access, &inner), count = (int64_t)run_count(access);
    if (!NB_RESERVE(all, all->count + (size_t)count))
        return false;
    for (int64_t number = 0; number < count; number++) {
        int64_t start = access->first, rest = number;
        for (int i = inner; i < access->axis_count; rest /= access->axes[i++].count)
            start += offset_at(&access->axes[i], rest % access->axes[i].count);
        all->items[all->count++] = (run){start, start + length};
    }
    return true;
}

static double merge_runs(nb_footprint *footprint, const nb_touch *group, size_t count) {
    runs all = {0};
    for (size_t i = 0; i < count; i++)
        footprint->failed |= !group[i].is_vague && !list_runs(&group[i], &all);
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, compare_offsets);
    int64_t total = 0, end = INT64_MIN;
    for (size_t i = 0; i < all.count; i++) {
        total += nb_larger(all.items[i].end - nb_larger(all.items[i].start, end), 0);
        end = nb_larger(end, all.items[i].end);
    }
    nb_free(all.items);
    return (double)total;
}

/* Of accesses to one slot in one direction. */
static double count_elements(nb_footprint *footprint, const nb_touch *group, size_t count) {
    double vague = 0, known = 0, pieces = 0, start = INFINITY, end = -INFINITY;
    bool may_repeat = count > 1;
    for (const nb_touch *access = group; access < group + count; access++) {
        *(access->is_vague ? &vague : &known) += access->elements;
        if (access->is_vague)
            continue;
        pieces += run_count(access);
        start = fmin(start, (double)access->first);
        end = fmax(end, (double)(access->first + reach(access, &may_repeat)));
    }
    if (known > 0 && may_repeat)
        known = pieces <= NB_MOST_VISITED ? merge_runs(footprint, group, count)
                                          : fmin(known, end - start);
    const nb_step *step = footprint->step;
    if (group->slot >= NB_MAX_SLOTS)
        return known + vague;
    int64_t all = nb_evaluate(footprint->sizes, step->operands[group->slot].elements);
    return fmin(known + vague, (double)nb_larger(all, 0));
}

static int compare_groups(const void *first, const void *second) {
    const nb_touch *a = first, *b = second;
    return a->slot != b->slot       ? a->slot - b->slot
           : a->writes != b->writes ? a->writes - b->writes
                                    : (int)nb_type_size(a->type) - (int)nb_type_size(b->type);
}

nb_status nb_footprint_end(nb_footprint *footprint, double *bytes) {
    nb_touch *all = footprint->accesses.items;
    size_t count = footprint->accesses.count;
    if (count)
        qsort(all, count, sizeof *all, compare_groups);
    *bytes = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_groups(&all[first], &all[end]) == 0)
            end++;
        *bytes += count_elements(footprint, &all[first], end - first) *
                  (double)nb_type_size(all[first].type);
    }
    nb_free(all);
    nb_bump_release(&footprint->bump);
    return footprint->failed ? NB_NO_MEMORY : NB_OK;
}
