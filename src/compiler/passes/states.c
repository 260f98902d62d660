/* A state's input becomes a slice of its buffer. Where its output comes from that input by
 * concatenations and scatters, each of those writes only what is new, and becomes a slice too. Any
 * other output is copied into the buffer at the end of a run. */
#include "compiler/passes.h"
#include "ir/graph/routines.h"

/* One state, as the rewriting reaches the nodes between its input and its output. */
typedef struct {
    const nb_state *state;
    nb_value holder; /* what has last held its buffer */
    nb_shape shape;  /* of what that holds. The latest node is a reshape of it. */
} keeper;

typedef struct {
    nb_plan *plan;
    keeper *keepers;
    keeper **of_node; /* for each node that is replaced, in their order */
    size_t next;
} rewriting;

/* ---- Finding what works in place ---- */

/* Storing such a value as the state's type is the only rounding on its way. */
static bool only_converts(const nb_state *state, nb_value node) {
    nb_type from = node->inputs[0]->type, to = node->type;
    return nb_node_is_map(node, NB_CAST) && nb_type_is_half(state->type) &&
           (from == state->type || from == NB_FLOAT32) && (to == state->type || to == NB_FLOAT32);
}

static bool has_same_extents(nb_expr_pool *pool, const nb_shape *a, const nb_shape *b) {
    bool ok = a->rank == b->rank;
    for (int axis = 0; ok && axis < a->rank; axis++)
        ok = nb_expr_same(pool, a->d[axis], b->d[axis]);
    return ok;
}

/* The last axis along which a shape may not fill the buffer, or 0; and the elements after it. */
static int last_open_axis(nb_expr_pool *pool, const nb_state *state, const nb_shape *shape,
                          int64_t *run) {
    int axis = shape->rank - 1;
    for (*run = 1; axis > 0 && shape->d[axis] == nb_expr_number(pool, state->capacity.d[axis]);)
        *run *= state->capacity.d[axis--];
    return axis;
}

/* Whether each of a scatter's rows is also one of the buffer. */
static bool has_whole_rows(nb_expr_pool *pool, const nb_state *state, const nb_shape *shape,
                           nb_value scatter) {
    int64_t run, width = nb_expr_low(pool, scatter->shape.d[1]);
    int axis = last_open_axis(pool, state, shape, &run);
    return nb_expr_is_number(pool, scatter->shape.d[1]) && width > 0 &&
           (axis > 0 ? run : nb_dims_volume(state->capacity)) % width == 0 &&
           (!scatter->attributes.code || scatter->type == state->type);
}

enum { MOST_LINKS = 32 };

/* Lists the nodes from the output down to the input, and gives how many; 0 if it comes otherwise.
 */
static int find_links(nb_graph *graph, const nb_state *state, nb_value *links) {
    nb_value node = graph->outputs.items[state->output].value->inputs[1];
    for (int count = 0; count < MOST_LINKS; node = node->inputs[0]) {
        links[count++] = node;
        if (node->primitive == NB_INPUT)
            return (size_t)node->attributes.port == state->input ? count : 0;
        if (node->primitive != NB_CONCAT && node->primitive != NB_SCATTER &&
            !(node->input_count && only_converts(state, node)) &&
            !(nb_is_plain_reindex(node) && nb_is_reshape(graph, node)))
            return 0;
    }
    return 0;
}

/* Appending spoils nothing for other readers. A scatter does, so it has to be the only one. */
static nb_update_kind kind_of(nb_graph *graph, const nb_state *state, const nb_value *links,
                              int count) {
    nb_update_kind kind = NB_APPENDS;
    nb_shape shape = graph->inputs.items[state->input].shape;
    bool is_sole = true;
    for (int i = count - 1; i >= 0; is_sole &= links[i--]->uses == 1) {
        if (links[i]->primitive == NB_CONCAT) {
            if (!has_same_extents(&graph->pool, &links[i + 1]->shape, &shape))
                return NB_REPLACES;
            shape = links[i]->shape;
        } else if (links[i]->primitive == NB_SCATTER) {
            if (!is_sole || !has_whole_rows(&graph->pool, state, &shape, links[i]))
                return NB_REPLACES;
            kind = NB_SCATTERS;
        }
    }
    return count && has_same_extents(&graph->pool, &links[0]->shape, &shape) ? kind : NB_REPLACES;
}

static void mark_links(const rewriting *r, keeper *k) {
    nb_graph *graph = r->plan->graph;
    nb_value links[MOST_LINKS];
    int count = find_links(graph, k->state, links);
    nb_update_kind kind = kind_of(graph, k->state, links, count);
    r->plan->updates[k->state->output] = (nb_update){kind, k->state->input};
    for (int i = 0; kind != NB_REPLACES && i < count; i++)
        if (links[i]->primitive == NB_CONCAT || links[i]->primitive == NB_SCATTER)
            r->of_node[links[i]->id] = k;
    if (kind != NB_REPLACES)
        r->of_node[graph->outputs.items[k->state->output].value->id] = k;
}

/* ---- Rewriting ---- */

static nb_shape capacity_of(nb_graph *graph, const keeper *k) {
    return nb_shape_from_dims(&graph->pool, k->state->capacity);
}

/* What the buffer holds now, with the type and shape of `node`. */
static nb_value contents(nb_graph *graph, const keeper *k, nb_value node) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &k->shape, at);
    nb_value all = nb_reshape(graph, nb_cast(graph, k->holder, node->type), capacity_of(graph, k));
    return nb_reshape(graph, nb_reindex(graph, all, k->shape, at), node->shape);
}

static nb_value insert(nb_graph *graph, const keeper *k, nb_value part, const nb_expr *at,
                       int64_t variant) {
    nb_value inputs[] = {k->holder, nb_cast(graph, part, k->state->type)};
    nb_node draft = {.primitive = NB_INSERT,
                     .type = k->state->type,
                     .shape = capacity_of(graph, k),
                     .attributes.variant = variant,
                     .input_count = 2,
                     .inputs = inputs};
    memcpy(draft.attributes.coordinates, at, sizeof draft.attributes.coordinates);
    return nb_graph_add(graph, &draft);
}

static void append(nb_graph *graph, keeper *k, nb_value concat) {
    int axis = (int)concat->attributes.axis;
    nb_expr at[NB_MAX_RANK] = {0};
    at[axis] = k->shape.d[axis];
    k->holder = insert(graph, k,
                       nb_concat(graph, concat->inputs + 1, concat->input_count - 1, axis), at, 0);
    k->shape = concat->shape;
}

static nb_value number(nb_graph *graph, nb_expr value) {
    return nb_iota(graph, NB_INT64, (nb_shape){0}, value);
}

/* The rows of the buffer for those of a dense tensor, or -1 where that has no such row. */
static nb_value rows_in_buffer(nb_graph *graph, const keeper *k, nb_value scatter) {
    nb_expr_pool *pool = &graph->pool;
    nb_value rest = scatter->inputs[1], rows = rest;
    nb_value is_valid =
        nb_binary(graph, NB_AND, nb_binary(graph, NB_LESS_EQUAL, number(graph, NB_ZERO), rest),
                  nb_binary(graph, NB_LESS, rest, number(graph, scatter->shape.d[0])));
    int64_t run;
    int last = last_open_axis(pool, k->state, &k->shape, &run);
    nb_expr dense = nb_expr_number(pool, run / nb_expr_low(pool, scatter->shape.d[1]));
    nb_expr spacious = dense;
    for (int axis = last; axis > 0; axis--) { /* each whole run along an axis leaves a gap */
        nb_expr filled = nb_expr_mul(pool, spacious, k->shape.d[axis]);
        dense = nb_expr_mul(pool, dense, k->shape.d[axis]);
        spacious = nb_expr_times(pool, spacious, k->state->capacity.d[axis]);
        nb_value runs = nb_div(graph, rest, number(graph, nb_expr_max(pool, dense, NB_ONE)));
        rows = nb_add(graph, rows,
                      nb_mul(graph, runs, number(graph, nb_expr_sub(pool, spacious, filled))));
    }
    return nb_select(graph, is_valid, rows, number(graph, nb_expr_number(pool, -1)));
}

static void scatter_in_place(nb_graph *graph, keeper *k, nb_value scatter) {
    nb_node draft = *scatter;
    int64_t width = nb_expr_low(&graph->pool, scatter->shape.d[1]);
    draft.type = k->state->type;
    draft.shape.d[0] = nb_expr_number(&graph->pool, nb_dims_volume(k->state->capacity) / width);
    draft.attributes.variant = NB_IN_STATE;
    k->holder = nb_with_inputs(graph, &draft,
                               (nb_value[]){nb_reshape(graph, k->holder, draft.shape),
                                            rows_in_buffer(graph, k, scatter),
                                            nb_cast(graph, scatter->inputs[2], draft.type)});
}

static nb_value keep(nb_graph *graph, nb_value node, void *state) {
    rewriting *r = state;
    keeper *k = r->of_node[r->next++];
    if (!k)
        return node;
    if (node->primitive == NB_INSERT) /* all is written by then */
        return nb_reshape(graph, k->holder, node->shape);
    if (node->primitive == NB_CONCAT)
        append(graph, k, node);
    else if (node->primitive == NB_SCATTER)
        scatter_in_place(graph, k, node);
    return contents(graph, k, node);
}

/* At first, every output is copied. */
static void begin(nb_graph *graph, keeper *k) {
    nb_port *output = &graph->outputs.items[k->state->output];
    k->shape = graph->inputs.items[k->state->input].shape;
    graph->origin = NULL;
    k->holder = nb_graph_add(graph, &(nb_node){.primitive = NB_STATE,
                                               .type = k->state->type,
                                               .shape = capacity_of(graph, k),
                                               .attributes.port = (int64_t)k->state->input});
    graph->origin = output->value->origin;
    output->shape = output->value->shape;
    output->value = insert(graph, k, output->value, (nb_expr[NB_MAX_RANK]){0}, NB_AT_THE_END);
}

static nb_status rewrite(rewriting *r) {
    nb_graph *graph = r->plan->graph;
    const nb_states *states = &r->plan->states;
    for (size_t i = 0; i < states->count; i++) {
        r->keepers[i].state = &states->items[i];
        begin(graph, &r->keepers[i]);
    }
    NB_TRY(nb_graph_sweep(graph));
    if (!(r->of_node = NB_NEW(keeper *, graph->nodes.count)))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < states->count; i++)
        mark_links(r, &r->keepers[i]);
    for (size_t id = 0; id < graph->nodes.count; id++) {
        nb_value node = graph->nodes.items[id];
        for (size_t i = 0; node->primitive == NB_INPUT && i < states->count; i++)
            if ((size_t)node->attributes.port == states->items[i].input)
                r->of_node[id] = &r->keepers[i];
    }
    NB_TRY(nb_graph_rewrite(graph, keep, r));
    for (size_t i = 0; i < states->count; i++) {
        nb_value *value = &graph->outputs.items[states->items[i].output].value;
        *value = nb_node_holds_state(*value) ? *value : (*value)->inputs[0];
    }
    return nb_graph_sweep(graph);
}

/* ---- The seed ---- */

static nb_value seed_buffer(nb_graph *graph) {
    return nb_graph_add(
        graph, &(nb_node){.primitive = NB_STATE,
                          .type = NB_UINT64,
                          .shape = nb_shape_from_dims(&graph->pool, NB_DIMS(NB_SEED_WORDS)),
                          .attributes.port = (int64_t)nb_seed_port(graph)});
}

static nb_value seed_as_state(nb_graph *graph, nb_value node, void *unused) {
    (void)unused;
    return node->primitive == NB_SEED ? seed_buffer(graph) : node;
}

/* The plan itself counts its runs, so that a replayed graph draws anew too. */
static nb_status keep_seed(nb_graph *graph) {
    NB_TRY(nb_graph_rewrite(graph, seed_as_state, NULL));
    nb_state state = {.type = NB_UINT64, .capacity = NB_DIMS(NB_SEED_WORDS)};
    keeper k = {&state, .holder = seed_buffer(graph)};
    if (!k.holder)
        return nb_graph_status(graph);
    graph->origin = k.holder->origin;
    nb_value next = nb_add(graph, nb_slice_axis(graph, k.holder, 0, NB_ONE, NB_ONE),
                           nb_scalar_constant(graph, NB_UINT64, (nb_scalar){.integer = 1}));
    nb_port port = {.name = "",
                    .value = insert(graph, &k, next, (nb_expr[NB_MAX_RANK]){NB_ONE}, NB_AT_THE_END),
                    .type = NB_UINT64,
                    .shape = k.holder->shape,
                    .partner = nb_seed_port(graph) + 1};
    graph->origin = NULL;
    NB_TRY(nb_graph_status(graph));
    return nb_graph_add_port(graph, port) ? nb_graph_sweep(graph) : NB_NO_MEMORY;
}

nb_status nb_keep_states(nb_plan *plan) {
    plan->has_seed = nb_graph_has(plan->graph, NB_SEED);
    NB_TRY(plan->has_seed ? keep_seed(plan->graph) : NB_OK);
    if (plan->states.count == 0)
        return NB_OK;
    rewriting r = {plan, .keepers = NB_NEW(keeper, plan->states.count)};
    nb_status status = r.keepers ? rewrite(&r) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(r.keepers);
    nb_free((void *)r.of_node);
    return status;
}
