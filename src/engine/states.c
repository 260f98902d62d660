/* An engine's states: how each is stored, for all of its profiles. */
#include "compiler/passes.h"
#include "engine/engine.h"
#include "ir/expr/expr_walk.h"
#include "netbuild/state.h"

/* ---- Capacity ---- */

/* The tuner runs the network at `opt`, so there is room for what that gives too. */
static nb_status make_room(const nb_graph *graph, const nb_profile_bounds *range,
                           const nb_sizes *opt, nb_state *state) {
    const nb_port *input = &graph->inputs.items[state->input];
    nb_dims most = nb_input_dims(graph, input, range->max);
    nb_dims given = nb_shape_evaluate(opt, nb_port_shape(&graph->outputs.items[state->output]));
    for (int axis = 0; axis < most.rank; axis++) {
        int64_t needed = nb_dims_volume(given) > 0 ? given.d[axis] : most.d[axis];
        if (nb_input_symbol(graph, input, axis) < 0 && needed != most.d[axis])
            return NB_INVALID("at the profile's opt, its shape is %s, which does not fit %s",
                              nb_dims_label(given).text,
                              nb_shape_label(&graph->pool, &input->shape).text);
        state->capacity.d[axis] =
            nb_larger(state->capacity.d[axis], nb_larger(most.d[axis], needed));
    }
    return NB_OK;
}

static nb_status find_capacities(nb_engine *engine, const nb_profile_bounds *range) {
    const nb_graph *graph = engine->graph;
    nb_sizes opt;
    NB_TRY(nb_sizes_init(&opt, &graph->pool, range->opt));
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < engine->states.count; i++) {
        nb_state *state = &engine->states.items[i];
        if ((status = make_room(graph, range, &opt, state)) != NB_OK)
            nb_prefix_state(&graph->outputs.items[state->output],
                            &graph->inputs.items[state->input]);
    }
    nb_sizes_release(&opt);
    return status;
}

/* ---- The growing axis ---- */

/* An extent that other inputs share, such as the batch, may shrink only in an output that is
 * empty. */
static nb_status find_axis(nb_graph *graph, nb_state *state) {
    nb_expr_pool *pool = &graph->pool;
    const nb_port *input = &graph->inputs.items[state->input];
    const nb_shape *next = nb_port_shape(&graph->outputs.items[state->output]);
    int found = 0;
    for (int axis = 0; axis < next->rank; axis++) {
        int64_t symbol = nb_input_symbol(graph, input, axis);
        nb_expr now = input->shape.d[axis];
        bool follows = false;
        if (symbol >= 0 && !nb_expr_same(pool, now, next->d[axis]))
            NB_TRY(nb_expr_mentions(pool, next->d[axis], now, &follows));
        if (follows && (!nb_symbol_is_given(graph, symbol) ||
                        nb_expr_never_negative(pool, nb_expr_sub(pool, next->d[axis], now))))
            state->axis = found++ ? -1 : axis;
    }
    return nb_graph_status(graph);
}

/* ---- The type ---- */

/* What reads a value, or whatever only moves it. */
enum { NARROW_PRODUCT = 1, OTHER = 2 };

static bool only_moves(nb_value node, int input) {
    if (node->primitive == NB_SCATTER)
        return input == 0 && !node->attributes.code;
    return node->primitive == NB_REINDEX || node->primitive == NB_CONCAT ||
           nb_node_is_control(node);
}

/* Exporters scale an attention's keys on their way to its product. */
static bool only_scales(nb_value node, int input) {
    return nb_node_is_map(node, NB_MUL) && !node->inputs[1 - input]->varying;
}

/* `readers` has an entry for each node. */
static void find_readers(const nb_graph *graph, nb_type narrow, uint8_t *readers) {
    for (size_t id = graph->nodes.count; id-- > 0;) {
        nb_value node = graph->nodes.items[id];
        for (int i = 0; i < node->input_count; i++) {
            bool is_product = nb_node_is_product(node) && nb_narrow_type(graph, node) == narrow;
            bool passes = only_moves(node, i) || (only_scales(node, i) && readers[id]);
            readers[node->inputs[i]->id] |= is_product ? NARROW_PRODUCT
                                            : passes   ? readers[id]
                                                       : OTHER;
        }
    }
}

/* A state is narrow if only products read it, which round it anyway. Sums over many runs are not.
 */
static nb_status narrow_states(nb_engine *engine) {
    const nb_graph *graph = engine->graph;
    nb_type narrow = graph->precision == NB_PRECISION_FP16   ? NB_FLOAT16
                     : graph->precision == NB_PRECISION_BF16 ? NB_BFLOAT16
                                                             : NB_FLOAT32;
    uint8_t *readers = NB_NEW(uint8_t, graph->nodes.count);
    if (!readers)
        return NB_ERROR_OUT_OF_MEMORY;
    find_readers(graph, narrow, readers);
    for (size_t id = 0; id < graph->nodes.count; id++) {
        nb_value node = graph->nodes.items[id];
        nb_state *state = node->primitive == NB_INPUT
                              ? nb_engine_state_of(engine, (size_t)node->attributes.port)
                              : NULL;
        if (state && node->type == NB_FLOAT32 && readers[id] == NARROW_PRODUCT &&
            nb_narrow_type(graph, graph->outputs.items[state->output].value) == narrow)
            state->type = narrow;
    }
    nb_free(readers);
    return NB_OK;
}

/* ---- All of that ---- */

nb_status nb_engine_lay_out_states(nb_engine *engine) {
    nb_graph *graph = engine->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *input = &graph->inputs.items[i];
        if (!input->partner)
            continue;
        nb_state state = {i, input->partner - 1, nb_storage_type(input->type),
                          .capacity.rank = input->shape.rank, .axis = -1};
        NB_TRY(nb_check_state_pair(graph, &graph->outputs.items[state.output], input));
        NB_TRY(find_axis(graph, &state));
        if (!NB_APPEND(&engine->states, state))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    for (size_t i = 0; engine->states.count && i < engine->profiles.count; i++)
        NB_TRY(find_capacities(engine, &engine->profiles.items[i]));
    return engine->states.count ? narrow_states(engine) : NB_OK;
}

nb_state *nb_engine_state_of(const nb_engine *engine, size_t index) {
    const nb_port *port = nb_port_at(engine->graph, index);
    size_t input = port->value ? port->partner - 1 : index;
    for (size_t i = 0; port->partner && i < engine->states.count; i++)
        if (engine->states.items[i].input == input)
            return &engine->states.items[i];
    return NULL;
}

int32_t nb_engine_state_count(const nb_engine *engine) {
    return engine ? (int32_t)engine->states.count : 0;
}

nb_status nb_engine_get_state_info(const nb_engine *engine, int32_t index, nb_state_info *info) {
    NB_REQUIRE(engine);
    NB_REQUIRE(info);
    if (index < 0 || index >= nb_engine_state_count(engine))
        return NB_INVALID("there is no state %d: the engine has %d, numbered from 0", index,
                          nb_engine_state_count(engine));
    const nb_state *state = &engine->states.items[index];
    const nb_port *input = &engine->graph->inputs.items[state->input];
    *info = (nb_state_info){input->name,
                            engine->graph->outputs.items[state->output].name,
                            input->type,
                            nb_type_is_half(state->type) ? state->type : input->type,
                            state->capacity,
                            state->axis,
                            .is_updated_in_place = true,
                            .axis_names = input->axis_names};
    for (size_t i = 0; i < engine->plans.count; i++)
        info->is_updated_in_place &=
            engine->plans.items[i]->updates[state->output].kind != NB_REPLACES;
    return NB_OK;
}
