/* A region's index as an access.
 *
 * An index is a sum of terms. An axis that only linear terms use has a stride. Axes that another
 * term or the guard ties together, such as a row and a window's tap, are visited point by point. */
#include "ir/step/footprint.h"
#include <math.h>

enum { MOST_CONDITIONS = 32, LARGEST_EXPRESSION = 1 << 10 };

typedef struct {
    const nb_expr_pool *pool;
    const nb_sizes *sizes;
    nb_expr index;
    int64_t first[NB_MAX_AXES], count[NB_MAX_AXES]; /* the points that the guard may allow */
    uint32_t tied[NB_MAX_AXES];                     /* for each axis, those visited with it */
    nb_expr conditions[MOST_CONDITIONS];            /* the rest of the guard */
    int condition_count;
    bool is_vague, is_empty;
} analysis;

static bool is_linear(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!node->variables || node->kind == NB_EXPR_VARIABLE)
        return true;
    int varying = 0;
    for (int i = 0; i < node->count; i++) {
        varying += nb_expr_variables(pool, node->terms[i].expr) != 0;
        if (!is_linear(pool, node->terms[i].expr))
            return false;
    }
    return node->kind == NB_EXPR_SUM || (node->kind == NB_EXPR_PRODUCT && varying == 1);
}

static bool can_evaluate(const nb_expr_node *node) {
    return node->variables < NB_DATA_VARIABLES && node->size <= LARGEST_EXPRESSION;
}

static double points_of(const analysis *a, uint32_t axes) {
    double points = 1;
    for (int axis = 0; axis < NB_MAX_AXES; axis++)
        points *= axes >> axis & 1 ? (double)a->count[axis] : 1;
    return points;
}

static void tie(analysis *a, uint32_t axes) {
    uint32_t all = axes;
    for (int axis = 0; axis < NB_MAX_AXES; axis++)
        all |= axes >> axis & 1 ? a->tied[axis] : 0;
    for (int axis = 0; axis < NB_MAX_AXES; axis++)
        a->tied[axis] = all >> axis & 1 ? all : a->tied[axis];
}

static int64_t along(const analysis *a, nb_expr e, int axis, int64_t steps) {
    int64_t at[NB_MAX_AXES];
    memcpy(at, a->first, sizeof at);
    at[axis] += steps;
    return nb_evaluate_at(a->sizes, e, at);
}

/* Drops the points where a condition fails, which changes at most once along the axis. */
static void narrow(analysis *a, nb_expr condition, int axis) {
    int64_t at_first = along(a, condition, axis, 0), alike = 0;
    for (int64_t end = a->count[axis]; alike < end;) {
        int64_t middle = alike + (end - alike) / 2;
        if (along(a, condition, axis, middle) == at_first)
            alike = middle + 1;
        else
            end = middle;
    }
    a->first[axis] += at_first ? 0 : alike;
    a->count[axis] = at_first ? alike : a->count[axis] - alike;
}

static void take_guard(analysis *a, nb_expr guard) {
    const nb_expr_node *node = nb_expr_at(a->pool, guard);
    uint32_t axes = node->variables;
    if (!axes) {
        a->is_empty |= !nb_evaluate(a->sizes, guard);
    } else if (node->kind == NB_EXPR_MIN && node->size <= LARGEST_EXPRESSION) {
        take_guard(a, node->terms[0].expr);
        take_guard(a, node->terms[1].expr);
    } else if (!can_evaluate(node) || a->condition_count == MOST_CONDITIONS) {
        return; /* it is taken to hold */
    } else if (node->kind == NB_EXPR_LESS && !(axes & (axes - 1)) &&
               is_linear(a->pool, node->terms[0].expr) && is_linear(a->pool, node->terms[1].expr)) {
        narrow(a, guard, __builtin_ctz(axes));
    } else {
        a->conditions[a->condition_count++] = guard;
        tie(a, axes);
    }
}

/* Ties the axes of the terms that are not linear. Gives the most values that the index can have. */
static double take_terms(analysis *a, uint32_t axes) {
    const nb_expr_node *sum = nb_expr_at(a->pool, a->index);
    double values = 1;
    for (int i = 0; i < (sum->kind == NB_EXPR_SUM ? sum->count : 1); i++) {
        const nb_expr_node *term =
            sum->kind == NB_EXPR_SUM ? nb_expr_at(a->pool, sum->terms[i].expr) : sum;
        values *= fmin(points_of(a, term->variables < NB_DATA_VARIABLES ? term->variables : axes),
                       (double)term->high - (double)term->low + 1);
        if (!a->is_vague && !is_linear(a->pool, term->id))
            tie(a, term->variables);
    }
    return fmin(values, points_of(a, axes));
}

static int64_t difference(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

/* Lists how far the index lies from `origin` at those points of the axes that the guard allows. */
static int64_t visit(const analysis *a, uint32_t axes, int64_t origin, int64_t *offsets) {
    int64_t at[NB_MAX_AXES], count = 0;
    memcpy(at, a->first, sizeof at);
    for (int64_t left = (int64_t)points_of(a, axes); left > 0; left--) {
        bool holds = true;
        for (int i = 0; holds && i < a->condition_count; i++)
            holds = !(nb_expr_variables(a->pool, a->conditions[i]) & axes) ||
                    nb_evaluate_at(a->sizes, a->conditions[i], at);
        if (holds)
            offsets[count++] = difference(nb_evaluate_at(a->sizes, a->index, at), origin);
        for (uint32_t rest = axes; rest; rest &= rest - 1) {
            int axis = __builtin_ctz(rest);
            if (++at[axis] < a->first[axis] + a->count[axis])
                break;
            at[axis] = a->first[axis];
        }
    }
    return count;
}

static void add_axes(nb_footprint *footprint, const analysis *a, nb_touch *access) {
    int64_t origin = access->first = nb_evaluate_at(a->sizes, a->index, a->first), *list;
    for (int axis = 0; axis < NB_MAX_AXES; axis++) {
        uint32_t tied = a->tied[axis];
        if (!tied && a->count[axis] > 1)
            nb_touch_stride(access, a->count[axis],
                            difference(along(a, a->index, axis, 1), origin));
        else if (tied && __builtin_ctz(tied) == axis &&
                 (list = nb_footprint_list(footprint, (int64_t)points_of(a, tied))))
            nb_touch_list(access, visit(a, tied, origin, list), list);
    }
}

void nb_footprint_add_index(nb_footprint *footprint, nb_touch access, const nb_region *region,
                            nb_expr index, nb_expr guard, uint32_t axes) {
    analysis a = {.pool = region->pool,
                  .sizes = footprint->sizes,
                  .index = index,
                  .is_vague = !can_evaluate(nb_expr_at(region->pool, index))};
    for (int axis = 0; axis < region->axis_count; axis++)
        a.count[axis] = nb_larger(nb_evaluate(a.sizes, region->extents[axis]), 0);
    take_guard(&a, guard);
    /* What depends on any inner axis lies inside the loops over all of them. */
    int loops = axes & nb_region_inner_axes(region) ? region->axis_count : region->outer_count;
    if (a.is_empty || points_of(&a, (1U << loops) - 1) == 0)
        return;
    double most = take_terms(&a, axes);
    for (int axis = 0; axis < region->axis_count; axis++)
        a.is_vague |= points_of(&a, a.tied[axis]) > NB_MOST_VISITED;
    access.is_vague = a.is_vague;
    access.elements = a.is_vague ? most : 1;
    if (!a.is_vague)
        add_axes(footprint, &a, &access);
    nb_footprint_add(footprint, &access);
}
