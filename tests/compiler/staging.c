#include "compiler/staging.h"
#include "layers/network.h"

/* ---- The target ---- */

static nb_quantized_use takes_any(const nb_device *device, const nb_expr_pool *pool,
                                  const nb_node *call) {
    (void)device, (void)pool, (void)call;
    return NB_QUANTIZED;
}

static int64_t eight_channels(const nb_expr_pool *pool, const nb_node *conv, nb_type type) {
    (void)pool, (void)conv, (void)type;
    return 8;
}

static nb_status propose_nothing(nb_device *device, const nb_problem *problem, nb_specs *specs) {
    (void)device, (void)problem, (void)specs;
    return NB_OK;
}

const nb_backend *able_backend(void) {
    static nb_abilities abilities;
    static nb_backend backend;
    abilities = *nb_cpu_backend.abilities;
    abilities.quantized_use = takes_any;
    abilities.channel_multiple = eight_channels;
    backend = nb_cpu_backend;
    backend.abilities = &abilities;
    backend.propose = propose_nothing;
    return &backend;
}

/* ---- Passes ---- */

static void release_plan(void *plan) {
    nb_plan_destroy(plan);
}

nb_plan *stage(const subject *s) {
    const nb_network *defined = evaluate(s->model, s->parameter, s->max)->network;
    nb_plan *plan = NB_NEW(nb_plan, 1);
    require(plan);
    test_defer(release_plan, plan);
    assert_ok(nb_graph_clone(defined->graph, NULL, NULL, &plan->graph));
    plan->graph->precision = s->precision ? s->precision : NB_PRECISION_FP32;
    assert_ok(nb_adapt_to_ports(plan->graph, defined));
    plan->updates = NB_NEW(nb_update, plan->graph->outputs.count);
    require(plan->updates);
    return plan;
}

static void specialize(nb_plan *plan, const subject *s) {
    static nb_device device;
    nb_builder *builder = make_builder(s);
    add_profile(builder, evaluate(s->model, s->parameter, s->max), s->min, s->opt, s->max);
    size_t count = plan->graph->pool.symbols.count;
    int64_t *values = test_memory(3 * count * sizeof *values);
    nb_profile_bounds range = {values, values + count, values + 2 * count};
    nb_graph *portable = plan->graph;
    assert_ok(nb_profile_resolve(builder->profiles.items[0], portable, &range));
    nb_engine engine = {.graph = portable, .profiles = {.items = &range, .count = 1}};
    assert_ok(nb_engine_lay_out_states(&engine));
    plan->states = engine.states;
    test_defer(nb_free, engine.states.items);
    assert_ok(nb_graph_clone(portable, range.min, range.max, &plan->graph));
    nb_graph_destroy(portable);
    assert_ok(nb_sizes_init(&plan->opt, &plan->graph->pool, range.opt));
    device.backend = able_backend();
    plan->device = &device;
}

void run_pass(nb_plan *plan, const subject *s, const char *name) {
    const nb_pass *pass = nb_passes;
    while (pass->name && strcmp(pass->name, name) != 0)
        pass++;
    require(pass->name);
    if (pass->phase >= NB_MATCHING && !plan->device)
        specialize(plan, s);
    assert_ok(pass->on_graph ? pass->on_graph(plan->graph) : pass->on_plan(plan));
}

void run_passes(nb_plan *plan, const subject *s, const char *names) {
    for (size_t length; (length = strcspn(names += strspn(names, " "), " ")); names += length)
        run_pass(plan, s, memcpy(test_memory(length + 1), names, length));
}

/* ---- Outlines ---- */

static const char *suffix_of(nb_type type) {
    return type == NB_FLOAT32 ? "" : type == NB_FLOAT16 ? "16" : nb_type_name(type);
}

static void outline_value(nb_value node, nb_text *text) {
    if (node->primitive == NB_REINDEX) {
        nb_text_append(text, "~");
        outline_value(node->inputs[0], text);
        return;
    }
    bool is_leaf = node->primitive == NB_INPUT || node->primitive == NB_CONSTANT;
    nb_text_append(text, "%s%s",
                   !is_leaf         ? nb_node_name(node)
                   : node->constant ? "c"
                                    : "x",
                   suffix_of(node->type));
    if (nb_node_is_library(node))
        nb_text_append(text, "/%d", node->shape.rank);
    if (node->place.product)
        nb_text_append(text, "*");
    if (node->place.stored && !is_leaf)
        nb_text_append(text, "[%s]", suffix_of(node->place.type));
    for (int i = 0; i < node->input_count; i++) {
        nb_text_append(text, i ? ", " : "(");
        outline_value(node->inputs[i], text);
    }
    nb_text_append(text, "%s", node->input_count ? ")" : "");
}

static void outline_step(const nb_plan *plan, size_t index, nb_text *text) {
    const nb_step *step = &plan->steps.items[index];
    for (size_t i = 0; i < plan->spans.count; i++)
        nb_text_append(text, "%s", plan->spans.items[i].first == index ? "{" : "");
    if (step->kind == NB_STEP_REGION)
        nb_text_append(text, "%s", nb_step_label(step).text);
    else
        nb_text_append(text, "%s%s", nb_step_kind_name(step->kind), step->epilogue_label.text);
    if (step->only_copies)
        nb_text_append(text, " or nothing");
    const nb_buffer *own = &plan->buffers.items[step->operands[0].buffer];
    if (own->kind == NB_BUFFER_ARENA && own->size && plan->arena_size)
        nb_text_append(text, " at %zu", own->offset);
    for (size_t i = 0; i < plan->spans.count; i++)
        nb_text_append(text, "%s", plan->spans.items[i].end == index + 1 ? "}" : "");
}

const char *outline(const nb_plan *plan) {
    const nb_graph *graph = plan->graph;
    nb_text text = {0};
    for (size_t i = 0; i < plan->steps.count; i++) {
        nb_text_append(&text, "%s", i ? "; " : "");
        outline_step(plan, i, &text);
    }
    for (size_t i = 0; !plan->steps.count && i < graph->outputs.count; i++) {
        nb_text_append(&text, "%s", i ? "; " : "");
        outline_value(graph->outputs.items[i].value, &text);
    }
    if (graph->measures.count)
        nb_text_append(&text, "; %zu measured", graph->measures.count);
    require(!text.failed);
    char *kept = memcpy(test_memory(text.length + 1), nb_text_string(&text), text.length);
    nb_text_release(&text);
    return kept;
}
