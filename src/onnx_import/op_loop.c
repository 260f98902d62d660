/* Loop. It is unrolled where constants decide that it is short, which keeps shapes that change
 * from one iteration to the next known; otherwise it becomes a loop of the network. */
#include "onnx_import/ragged.h"

/* A loop that carries a sequence is unrolled further, since less can be done with it otherwise. */
enum { MAX_UNROLLED = 32, MAX_UNROLLED_WITH_SEQUENCES = 1024 };

/* Nested loops multiply. Those inside one that has grown to this many nodes are not unrolled. */
enum { MAX_UNROLLED_NODES = 1 << 15 };

typedef struct {
    nb_onnx_node *node;
    const Nbonnx__Graph *body;
    int carried_count, count; /* the outputs are the carried values, then the stacked ones */
    nb_onnx_value *given;     /* to the body: the iteration, the condition, the carried values */
    nb_onnx_value *made;      /* by the body: the condition, then the outputs */
    /* What an import of the body has shown, for the next to allow for. */
    nb_dims *varying; /* the axes of each carried tensor */
    bool stops_early, counts_by_data;
} loop;

/* Inside the body, the condition holds. */
static bool import_body(const loop *l, nb_tensor *iteration) {
    nb_onnx_node *node = l->node;
    l->given[0].tensor = iteration;
    l->given[1].tensor = nb_network_add_scalar(node->network, NB_BOOL, 1);
    if (!nb_onnx_ok(node) ||
        !nb_onnx_check(node, nb_onnx_import_subgraph(node, l->body, l->given,
                                                     2 + (size_t)l->carried_count, l->made,
                                                     1 + (size_t)l->count)))
        return false;
    for (int i = 0; i <= l->count; i++)
        if (!l->made[i].tensor && (i == 0 || i > l->carried_count))
            NB_ONNX_INVALID(node, "output %d of its body is not a tensor", i);
    return nb_onnx_ok(node);
}

typedef enum { FAILS, HOLDS, UNKNOWN } verdict;

static verdict judge(nb_onnx_node *node, nb_tensor *condition) {
    if (!condition || !nb_tensor_is_constant(condition))
        return condition ? UNKNOWN : HOLDS;
    return nb_onnx_constant_number(node, condition, "the condition") != 0 ? HOLDS : FAILS;
}

/* -1 if it is not a constant; INT32_MAX if there is none, as exporters also say by a huge one. */
static int64_t constant_trips(nb_onnx_node *node) {
    if (!node->in[0] || !nb_tensor_is_constant(node->in[0]))
        return node->in[0] ? -1 : INT32_MAX;
    double trips = nb_onnx_constant_number(node, node->in[0], "the trip count");
    return trips >= INT32_MAX ? INT32_MAX : trips > 0 ? (int64_t)trips : 0;
}

/* ---- Unrolled ---- */

/* Whether the iteration has left a sequence with a length that only a run tells. */
static bool loses_a_length(const loop *l) {
    bool loses = false;
    for (int i = 0; i < l->carried_count; i++)
        loses |= l->made[1 + i].tail && l->made[1 + i].tail != l->given[2 + i].tail;
    return loses;
}

/* `rows` has `most` entries for each stacked output. Returns the number of iterations, or -1 if
 * constants do not show that there are at most that many. */
static int unroll(const loop *l, int64_t trips, int most, nb_tensor **rows) {
    nb_onnx_node *node = l->node;
    memcpy(l->given + 2, node->values + 2, (size_t)l->carried_count * sizeof *l->given);
    verdict goes_on = judge(node, node->in[1]);
    int done = 0;
    for (; done < trips && goes_on != FAILS; done++) {
        if (goes_on == UNKNOWN || done == most ||
            !import_body(l, nb_network_add_scalar(node->network, NB_INT64, done)))
            return -1;
        if (trips > MAX_UNROLLED && loses_a_length(l))
            return -1;
        goes_on = judge(node, l->made[0].tensor);
        memcpy(l->given + 2, l->made + 1, (size_t)l->carried_count * sizeof *l->given);
        for (int i = l->carried_count; i < l->count; i++)
            rows[(i - l->carried_count) * most + done] =
                nb_network_add_unsqueeze(node->network, l->made[1 + i].tensor, NB_DIMS(0));
    }
    return done;
}

static bool try_unrolling(const loop *l) {
    nb_onnx_node *node = l->node;
    int64_t trips = constant_trips(node);
    int most = MAX_UNROLLED, stacks = l->count - l->carried_count;
    for (int i = 0; i < l->carried_count; i++)
        most = node->in[2 + i] ? most : MAX_UNROLLED_WITH_SEQUENCES;
    nb_tensor **rows = nb_onnx_scratch(node, (size_t)stacks * (size_t)most, sizeof(nb_tensor *));
    if (!rows || trips < 0 || (trips > most && trips < INT32_MAX))
        return false;
    nb_onnx_import *import = node->scope->import;
    size_t since = import->unrolling_since;
    if (since && import->node_count + 1 - since > MAX_UNROLLED_NODES)
        return false;
    import->unrolling_since = since ? since : import->node_count + 1;
    int done = unroll(l, trips, most, rows);
    import->unrolling_since = since;
    if (done < 0 || (done == 0 && stacks)) /* only the body can tell an empty stack's shape */
        return false;
    memcpy(node->out, l->given + 2, (size_t)l->carried_count * sizeof *l->given);
    for (int i = 0; i < stacks; i++)
        node->out[l->carried_count + i].tensor =
            nb_network_add_concatenation(node->network, rows + (ptrdiff_t)i * most, done, 0);
    return true;
}

/* ---- Rolled ---- */

static bool collects(const loop *l) {
    bool any = l->count > l->carried_count;
    for (int i = 0; i < l->carried_count; i++)
        any |= !l->node->in[2 + i];
    return any;
}

/* A length spares the host a wait in each iteration, but memory is planned for all of it. So a
 * count from data that may never be reached is none. */
static nb_tensor *open_loop(loop *l) {
    nb_onnx_node *node = l->node;
    nb_loop_options options = {.condition = node->in[1]};
    bool has_length = collects(l) && constant_trips(node) < INT32_MAX;
    l->counts_by_data = has_length && !nb_onnx_on_host(node, node->in[0]);
    if (has_length && !(l->counts_by_data && l->stops_early))
        options.length = node->in[0];
    else
        options.trip_count = node->in[0];
    nb_tensor *iteration = nb_network_begin_loop(node->network, &options);
    for (int i = 0; i < l->carried_count; i++) {
        nb_onnx_value *given = &l->given[2 + i];
        *given = node->in[2 + i]
                     ? (nb_onnx_value){.tensor = nb_network_add_varying(
                                           node->network, node->in[2 + i], l->varying[i])}
                     : (nb_onnx_value){.is_sequence = true, .head = given};
    }
    return iteration;
}

/* Adds the axes along which the body has changed a carried tensor. Whether there are new ones. */
static bool finds_changes(const loop *l, int index) {
    nb_onnx_node *node = l->node;
    nb_tensor *given = l->given[2 + index].tensor, *made = l->made[1 + index].tensor;
    uint32_t found = given && made ? nb_onnx_differing_axes(node, made, given) : 0;
    nb_dims *known = &l->varying[index];
    int count = known->rank;
    for (int i = 0; i < count; i++)
        found &= ~(1U << known->d[i]);
    for (int axis = 0; axis < NB_MAX_RANK; axis++)
        if (found >> axis & 1 &&
            nb_onnx_judge(node, NB_ONNX_APPLY(node, EQUAL, nb_onnx_extent(node, given, axis),
                                              nb_onnx_extent(node, made, axis))) != NB_ONNX_ALWAYS)
            known->d[known->rank++] = axis;
    return known->rank > count;
}

/* Whether the loop was opened in a way that does not suit its body. It is then closed unused. */
static bool has_to_start_again(loop *l, nb_tensor *iteration) {
    nb_onnx_node *node = l->node;
    bool stops_early = judge(node, node->in[1]) != HOLDS || judge(node, l->made[0].tensor) != HOLDS;
    bool again = l->counts_by_data && stops_early && !l->stops_early;
    l->stops_early = stops_early;
    for (int i = 0; i < l->carried_count; i++)
        again |= finds_changes(l, i);
    if (again)
        nb_network_end_loop(node->network, l->made[0].tensor, &(nb_loop_output){.value = iteration},
                            1, &(nb_tensor *){NULL});
    return again && nb_onnx_ok(node);
}

/* The tensors that an iteration appends to a carried sequence, which is all that it may do to one.
 */
static const nb_onnx_value *appended(const loop *l, int index) {
    const nb_onnx_value *made = &l->made[1 + index], *initial = &l->node->values[2 + index];
    if (made->head == &l->given[2 + index] && (made->length || made->tail) && initial->is_sequence)
        return made;
    NB_ONNX_UNSUPPORTED(l->node,
                        "its carried value %d is a sequence or an optional, and the loop is not "
                        "unrolled, so all that an iteration can do is to append tensors",
                        index);
    return NULL;
}

/* Sets one output, or two if the shapes vary; it then returns what will hold their results. */
static nb_onnx_ragged *collect(const loop *l, int index, nb_loop_output *outputs) {
    nb_onnx_node *node = l->node;
    nb_onnx_value one = {.length = 1, .items = &l->made[1 + index].tensor};
    const nb_onnx_value *list = index < l->carried_count ? appended(l, index) : &one;
    nb_onnx_ragged *all =
        list && nb_onnx_shapes_vary(node, list) ? nb_onnx_scratch(node, 1, sizeof *all) : NULL;
    if (all) {
        *all = nb_onnx_pack(node, list);
        outputs[0] = (nb_loop_output){nb_onnx_in_blocks(node, all), .concatenates = true};
        outputs[1] = (nb_loop_output){all->shapes, .concatenates = true};
    } else if (list) {
        *outputs = (nb_loop_output){nb_onnx_stacked(node, list), .concatenates = true};
    }
    return all;
}

static nb_onnx_value collected(const loop *l, int index, nb_onnx_ragged *ragged,
                               nb_tensor *const *results) {
    nb_onnx_node *node = l->node;
    nb_onnx_value list = {.tail = results[0]};
    if (ragged) {
        ragged->elements =
            nb_onnx_reshape(node, results[0], nb_onnx_volume(node, results[0], 0, 2));
        ragged->shapes = results[1];
        list = nb_onnx_unpack(node, *ragged);
    }
    return index < l->carried_count ? nb_onnx_extended(node, node->values[2 + index], list)
                                    : (nb_onnx_value){.tensor = nb_onnx_stacked(node, &list)};
}

static void import_rolled(loop *l) {
    nb_onnx_node *node = l->node;
    nb_loop_output *outputs = nb_onnx_scratch(node, 2 * (size_t)l->count, sizeof *outputs);
    nb_tensor **results = nb_onnx_scratch(node, 2 * (size_t)l->count, sizeof(nb_tensor *));
    nb_onnx_ragged **ragged = nb_onnx_scratch(node, (size_t)l->count, sizeof(nb_onnx_ragged *));
    for (bool again = true; again && nb_onnx_ok(node);) {
        nb_tensor *iteration = open_loop(l);
        again = import_body(l, iteration) && has_to_start_again(l, iteration);
    }
    int count = 0;
    for (int i = 0; nb_onnx_ok(node) && i < l->count; count += 1 + (ragged[i++] != NULL))
        if (i < l->carried_count && l->given[2 + i].tensor && l->made[1 + i].tensor)
            outputs[count] =
                (nb_loop_output){l->made[1 + i].tensor, .carried = l->given[2 + i].tensor};
        else
            ragged[i] = collect(l, i, outputs + count);
    if (nb_onnx_ok(node))
        nb_network_end_loop(node->network, l->made[0].tensor, outputs, count, results);
    for (int i = 0, k = 0; nb_onnx_ok(node) && i < l->count; k += 1 + (ragged[i++] != NULL))
        node->out[i] = outputs[k].carried ? (nb_onnx_value){.tensor = results[k]}
                                          : collected(l, i, ragged[i], results + k);
}

static nb_tensor *import_loop(nb_onnx_node *node) {
    loop l = {node, nb_onnx_graph(node, "body"), (int)nb_larger(node->input_count - 2, 0),
              .count = node->output_count};
    if (l.count < l.carried_count || l.count < 1)
        return NB_ONNX_INVALID(node, "it carries %d values, but has %d outputs", l.carried_count,
                               l.count);
    l.given = nb_onnx_scratch(node, 2 + (size_t)l.carried_count, sizeof *l.given);
    l.made = nb_onnx_scratch(node, 1 + (size_t)l.count, sizeof *l.made);
    l.varying = nb_onnx_scratch(node, (size_t)l.carried_count, sizeof *l.varying);
    if (nb_onnx_ok(node) && !try_unrolling(&l) && nb_onnx_ok(node))
        import_rolled(&l);
    return NULL;
}

static const nb_onnx_operator rows[] = {
    {"Loop", 1, 0, NB_ONNX_ANY_NUMBER, import_loop, .needs = NB_NEEDS(0) | NB_NEEDS(1),
     .traits = NB_ONNX_TAKES_SEQUENCES | NB_ONNX_SUBGRAPH_GIVES_OUTPUTS},
};

NB_ONNX_FAMILY(loop, rows);
