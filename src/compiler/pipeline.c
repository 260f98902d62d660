/* The passes, in order. */
#include "compiler/passes.h"
#include "ir/graph/print.h"

const nb_pass nb_passes[] = {
    {"measures", NB_SIMPLIFYING, .on_graph = nb_drop_unused_measures},
    {"scaled-integers", NB_SIMPLIFYING, .on_graph = nb_match_scaled_integers},
    {"codes", NB_SIMPLIFYING, .on_graph = nb_keep_codes},
    {"constant-norms", NB_SIMPLIFYING, nb_widen_constant_norms, .after = "codes",
     .because = "the folding that it prepares would unpack and dequantize weights"},
    {"constants", NB_SIMPLIFYING, nb_fold_constants, .after = "constant-norms",
     .because = "a norm of weights may overflow 16 bits as it is folded"},
    {"activations", NB_SIMPLIFYING, nb_match_activations, .after = "constants",
     .because = "it compares coefficients, which exporters spell as arithmetic"},
    {"scales", NB_SIMPLIFYING, nb_fold_scales, .after = "activations",
     .because = "it would fold the coefficients of a GELU into weights"},
    {"norms", NB_SIMPLIFYING, .on_graph = nb_widen_norms},
    {"scaled-weights", NB_SIMPLIFYING, nb_fold_constants, .after = "scales",
     .because = "that leaves products of constants"},
    {"projections", NB_SIMPLIFYING, nb_merge_projections, .after = "scaled-weights",
     .because = "it has to see the weights' range"},
    {"joined-weights", NB_SIMPLIFYING, nb_fold_constants, .after = "projections",
     .because = "that leaves concatenations of constants"},

    {"narrow", NB_NARROWING, nb_narrow_weights, .after = "joined-weights",
     .because = "weights are rounded once, when all folding is done"},

    /* A profile can make more things constant, and patterns easier to see. */
    {"branches", NB_MATCHING, .on_graph = nb_dissolve_branches},
    {"profile-measures", NB_MATCHING, .on_graph = nb_drop_unused_measures},
    {"transforms", NB_MATCHING, .on_graph = nb_factor_transforms},
    {"profile-constants", NB_MATCHING, nb_fold_constants, .after = "transforms",
     .because = "no target runs a Fourier transform until that has factored it"},
    {"scatters", NB_MATCHING, .on_graph = nb_shape_scatters},
    {"attention", NB_MATCHING, .on_plan = nb_match_attention},
    {"library-calls", NB_MATCHING, nb_shape_library_calls, .after = "attention",
     .because = "it flattens the heads, which attention is recognised by"},
    {"integer-products", NB_MATCHING, .on_graph = nb_multiply_integers_as_floats},
    {"quantized-calls", NB_MATCHING, .on_plan = nb_quantize_calls, .after = "library-calls",
     .because = "that keeps no inputs but a call's two factors"},
    {"tiles", NB_MATCHING, .on_plan = nb_split_tiles},
    {"padding", NB_MATCHING, .on_plan = nb_pad_channels, .after = "quantized-calls",
     .because = "it would hide that a factor is dequantized"},
    {"channels", NB_MATCHING, .on_plan = nb_fold_channels, .after = "padding",
     .because = "it would copy an input that can be stored padded"},
    {"rows", NB_MATCHING, .on_graph = nb_take_rows},
    {"stages", NB_MATCHING, .on_plan = nb_stage_reductions, .after = "attention",
     .because = "it would take apart the softmax of long keys"},
    {"states", NB_MATCHING, .on_plan = nb_keep_states, .after = "scatters",
     .because = "it moves whole rows to their places"},

    {"epilogues", NB_PLANNING, .on_plan = nb_find_epilogues, .after = "channels",
     .because = "it marks nodes, which a rewriting would replace"},
    {"placement", NB_PLANNING, .on_plan = nb_place_values, .after = "epilogues",
     .because = "an epilogue's result is stored as a product's is"},
    {"carried", NB_PLANNING, .on_plan = nb_trim_carried_values, .after = "placement",
     .because = "that makes the copies which it carries"},
    {"schedule", NB_PLANNING, .on_plan = nb_schedule, .after = "placement",
     .because = "that edits nodes in place, so nothing may rewrite the graph again"},
    {"loops", NB_PLANNING, .on_plan = nb_arrange_loops},
    {"merging", NB_PLANNING, .on_plan = nb_merge_steps, .after = "loops",
     .because = "it moves steps, and has to know where bodies start and end"},
    {"siblings", NB_PLANNING, .on_plan = nb_join_siblings, .after = "merging",
     .because = "that takes away the steps between a sum and a variance"},
    {"appends", NB_PLANNING, .on_plan = nb_join_appends, .after = "merging",
     .because = "that takes away the steps which compute what they write"},
    {"updates", NB_PLANNING, .on_plan = nb_find_updates, .after = "merging",
     .because = "it has to see all steps that read an input"},
    {"memory", NB_PLANNING, .on_plan = nb_plan_memory, .after = "merging",
     .because = "that drops buffers and changes lifetimes"},
    {.name = NULL},
};

_Static_assert(NB_COUNT(nb_passes) <= 64, "nb_tracing has a bit for each");

/* ---- Showing what they do ---- */

static uint64_t passes_named(const char *word, size_t length) {
    uint64_t passes = length == 3 && strncmp(word, "all", 3) == 0 ? UINT64_MAX : 0;
    for (size_t i = 0; nb_passes[i].name; i++)
        if (strlen(nb_passes[i].name) == length && strncmp(word, nb_passes[i].name, length) == 0)
            passes |= (uint64_t)1 << i;
    return passes;
}

static nb_status refuse_name(const char *word, size_t length) {
    nb_text names = {0};
    for (const nb_pass *pass = nb_passes; pass->name; pass++)
        nb_text_append(&names, "%s, ", pass->name);
    nb_status status =
        NB_INVALID("no pass is named \"%.*s\"; the names are %sand all",
                   (int)nb_smaller((int64_t)length, 64), word, nb_text_string(&names));
    nb_text_release(&names);
    return status;
}

nb_status nb_passes_parse(const char *names, uint64_t *passes) {
    static const char separators[] = ", ";
    *passes = 0;
    for (size_t length; (length = strcspn(names += strspn(names, separators), separators));
         names += length) {
        if (!passes_named(names, length))
            return refuse_name(names, length);
        *passes |= passes_named(names, length);
    }
    return *passes ? NB_OK : refuse_name("", 0);
}

static nb_status show(const nb_plan *plan, const nb_pass *pass, const nb_tracing *tracing) {
    nb_text text = {0};
    if (plan->steps.count)
        nb_plan_print(plan, &text);
    else
        nb_graph_print(plan->graph, &text);
    bool failed = text.failed;
    if (!failed)
        tracing->callback(tracing->user, pass->name, nb_text_string(&text));
    nb_text_release(&text);
    return failed ? NB_NO_MEMORY : NB_OK;
}

/* ---- Running them ---- */

nb_status nb_run_passes(nb_plan *plan, nb_phase phase, const nb_tracing *tracing) {
    for (const nb_pass *pass = nb_passes; pass->name; pass++) {
        if (pass->phase != phase)
            continue;
        NB_TRY(pass->on_graph ? pass->on_graph(plan->graph) : pass->on_plan(plan));
        if (tracing && tracing->passes >> (pass - nb_passes) & 1)
            NB_TRY(show(plan, pass, tracing));
    }
    return NB_OK;
}

nb_status nb_simplify(nb_graph *graph, const nb_tracing *tracing) {
    return nb_run_passes(&(nb_plan){.graph = graph}, NB_SIMPLIFYING, tracing);
}

nb_status nb_apply_precisions(nb_graph *graph, const nb_tracing *tracing) {
    return nb_run_passes(&(nb_plan){.graph = graph}, NB_NARROWING, tracing);
}

/* A guard of values refuses only a profile in which it can never hold: a decoder's `opt` often has
 * the greatest of each length, which no run combines. */
static nb_status check_guards(const nb_graph *graph, const nb_profile_bounds *range,
                              bool of_values) {
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &graph->pool, range->opt));
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < graph->guards.count; i++) {
        const nb_guard *guard = &graph->guards.items[i];
        if (guard->is_of_values != of_values || guard->scope ||
            nb_expr_at(&graph->pool, guard->condition)->stage)
            continue;
        if (of_values ? guard->condition == NB_ZERO : !nb_evaluate(&sizes, guard->condition))
            status = nb_guard_failure(graph, guard, &sizes);
    }
    nb_sizes_release(&sizes);
    return status;
}

static nb_status find_largest(nb_plan *plan, const nb_profile_bounds *range) {
    const nb_expr_pool *pool = &plan->graph->pool;
    int64_t *most = NB_NEW(int64_t, pool->symbols.count);
    for (size_t i = 0; most && i < pool->symbols.count; i++)
        most[i] = range->max[i] == INT64_MAX ? range->opt[i] : range->max[i];
    nb_status status = most ? nb_sizes_init(&plan->largest, pool, most) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(most);
    return status;
}

static nb_status compile(nb_plan *plan, const nb_graph *graph, const nb_profile_bounds *range,
                         const nb_device *device, const nb_tracing *tracing) {
    plan->device = device;
    if (!(plan->updates = NB_NEW(nb_update, graph->outputs.count)))
        return NB_ERROR_OUT_OF_MEMORY;
    /* A broken guard explains itself better than the node that it would break. */
    NB_TRY(check_guards(graph, range, false));
    NB_TRY(nb_graph_clone(graph, range->min, range->max, &plan->graph));
    NB_TRY(check_guards(plan->graph, range, true));
    NB_TRY(nb_sizes_init(&plan->opt, &plan->graph->pool, range->opt));
    NB_TRY(nb_run_passes(plan, NB_MATCHING, tracing));
    NB_TRY(nb_run_passes(plan, NB_PLANNING, tracing));
    plan->is_static = true;
    for (size_t i = 0; i < graph->pool.symbols.count; i++)
        plan->is_static &= range->min[i] == range->max[i];
    nb_sizes_release(&plan->opt); /* so that the expressions of the steps are looked up too */
    NB_TRY(nb_sizes_init(&plan->opt, &plan->graph->pool, range->opt));
    NB_TRY(find_largest(plan, range));
    return nb_plan_verify(plan);
}

nb_status nb_plan_create(const nb_graph *graph, nb_states states, const nb_profile_bounds *range,
                         const nb_device *device, const nb_tracing *tracing, nb_plan **plan) {
    if ((*plan = NB_NEW(nb_plan, 1)))
        (*plan)->states = states;
    nb_status status =
        *plan ? compile(*plan, graph, range, device, tracing) : NB_ERROR_OUT_OF_MEMORY;
    /* A pool that has run out gives zeros, which a pass may have taken for some other fault. */
    if (*plan && (*plan)->graph && (*plan)->graph->pool.failed)
        status = NB_NO_MEMORY;
    if (status != NB_OK) {
        nb_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}
