/* Finds which sizes of a plan may change, as the length of a decoder's past does, while a context
 * keeps what it has bound and recorded for them. */
#include "engine/growth.h"

typedef struct {
    const nb_expr_pool *pool;
    nb_growth *growth;
    bool *is_seen; /* for each expression */
    bool failed;
} finder;

/* Fixes the largest parts of an expression that have no variable. */
static void fix(finder *f, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(f->pool, e);
    if (!node->symbolic || f->is_seen[e])
        return;
    f->is_seen[e] = true;
    if (!node->variables)
        f->failed |= !NB_APPEND(&f->growth->fixed, e);
    for (int i = 0; node->variables && i < node->count; i++)
        fix(f, node->terms[i].expr);
}

static void fix_all(finder *f, const nb_expr *exprs, int count) {
    for (int i = 0; i < count; i++)
        fix(f, exprs[i]);
}

static void fix_view(finder *f, const nb_view *view) {
    fix(f, view->offset);
    fix_all(f, view->shape.d, view->shape.rank);
    fix_all(f, view->strides, view->shape.rank);
}

static void fix_region(finder *f, const nb_region *region) {
    fix_all(f, region->extents, region->axis_count);
    for (size_t i = 0; i < region->instructions.count; i++) {
        fix(f, region->instructions.items[i].index);
        fix(f, region->instructions.items[i].guard);
    }
    for (int i = 0; i < region->store_count; i++)
        fix(f, region->stores[i].index);
}

/* All that its tactic can see. */
static void fix_step(finder *f, const nb_step *step) {
    nb_view *views[NB_STEP_VIEWS];
    nb_attributes attributes =
        step->kind == NB_STEP_ROUTINE ? step->node->attributes : step->attributes;
    for (int i = nb_step_views(step, views); i-- > 0;)
        fix_view(f, views[i]);
    for (int slot = 0; slot < step->operand_count; slot++) {
        fix_view(f, &step->operands[slot].view);
        fix(f, step->operands[slot].start);
    }
    for (int i = 0; step->kind == NB_STEP_ROUTINE && i < step->node->input_count; i++)
        fix_all(f, step->node->inputs[i]->shape.d, step->node->inputs[i]->shape.rank);
    fix_all(f, nb_attribute_exprs(&attributes), NB_ATTRIBUTE_EXPRS);
    fix_all(f, step->shape.d, step->shape.rank);
    fix_region(f, &step->epilogue);
    for (int i = 0; i < step->part_count; i++) {
        fix_step(f, &step->parts[i]);
        fix_region(f, &step->parts[i].region);
    }
}

/* Rows are often a batch times a length, and one long item is another run than two short ones. */
static void fix_factors(finder *f, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(f->pool, e);
    bool multiplies =
        node->kind == NB_EXPR_PRODUCT || (node->kind == NB_EXPR_SUM && node->count == 1);
    if (!multiplies)
        fix(f, e);
    for (int i = 0; multiplies && i < node->count; i++)
        fix_factors(f, node->terms[i].expr);
}

/* Runs that differ in those products differ in most of their work, and each keeps its own graph. */
static bool fix_products_of_weights(finder *f, const nb_step *step) {
    bool found = nb_step_is_product(step) && step->operands[step->w.slot].constant;
    for (int axis = 0; found && axis < step->shape.rank; axis++)
        fix_factors(f, step->shape.d[axis]);
    for (int i = 0; i < step->part_count; i++)
        found |= fix_products_of_weights(f, &step->parts[i]);
    return found;
}

static bool keeps_binding(finder *f, const nb_plan *plan, const nb_choice *choice) {
    bool has_weights = fix_products_of_weights(f, &plan->steps.items[choice->step]), keeps = false;
    for (int i = 0; i < choice->count; i++) {
        const nb_tactic *tactic = choice->tactics[i];
        f->growth->has_tactics_for_opt |= tactic->reach == NB_REACH_OPT;
        keeps |= tactic->reach != NB_REACH_OPT &&
                 ((has_weights && tactic->methods->bind) ||
                  (plan->device->backend->keep_launches && tactic->calls_others));
    }
    return keeps;
}

static void find_all(finder *f, const nb_plan *plan) {
    nb_growth *growth = f->growth;
    for (size_t i = 0; i < plan->choices.count; i++)
        growth->keeps_binding[i] = keeps_binding(f, plan, &plan->choices.items[i]);
    for (size_t i = 0; i < plan->steps.count; i++)
        if (growth->keeps_binding[plan->choice_of_step[i]])
            fix_step(f, &plan->steps.items[i]);
    for (size_t i = 0; i < plan->spans.count; i++)
        fix(f, plan->spans.items[i].trips);
    for (nb_expr e = 0; (size_t)e < f->pool->nodes.count; e++)
        if (nb_expr_at(f->pool, e)->symbolic && !nb_expr_variables(f->pool, e))
            f->failed |= !NB_APPEND(&growth->extents, e);
}

nb_status nb_find_growth(const nb_plan *plan, nb_growth *growth) {
    const nb_expr_pool *pool = &plan->graph->pool;
    if (plan->is_static || plan->synchronizes ||
        (plan->states.count == 0 && !nb_graph_has(plan->graph, NB_ATTENTION)))
        return NB_OK;
    finder f = {pool, growth, NB_NEW(bool, pool->nodes.count), false};
    growth->keeps_binding = NB_NEW(bool, plan->choices.count);
    f.failed = !f.is_seen || !growth->keeps_binding;
    if (!f.failed)
        find_all(&f, plan);
    nb_free(f.is_seen);
    return f.failed ? NB_ERROR_OUT_OF_MEMORY : NB_OK;
}

bool nb_growth_allows(const nb_growth *growth, const nb_plan *plan, const nb_sizes *from,
                      const nb_sizes *to) {
    bool ok = !growth->has_tactics_for_opt ||
              !(nb_sizes_equal(from, &plan->opt) || nb_sizes_equal(to, &plan->opt));
    for (size_t i = 0; ok && i < growth->fixed.count; i++)
        ok = nb_evaluate(from, growth->fixed.items[i]) == nb_evaluate(to, growth->fixed.items[i]);
    return ok;
}

void nb_growth_release(nb_growth *growth) {
    nb_free(growth->keeps_binding);
    nb_free(growth->fixed.items);
    nb_free(growth->extents.items);
}
