/* The values of tensors that decide shapes, as expressions. */
#include "base/id_map.h"
#include "compiler/plan/plan.h"
#include "ir/graph/check.h"
#include "ir/graph/int32.h"
#include "layers/checks.h"
#include "layers/data_elements.h"

static bool is_small_integer(const nb_graph *graph, nb_value value) {
    int64_t volume = nb_shape_fixed_volume(&graph->pool, &value->shape);
    return volume >= 0 && volume <= NB_MAX_ELEMENTS &&
           (value->type == NB_INT64 || value->type == NB_INT32);
}

nb_value nb_input_as_symbols(nb_graph *graph, nb_value input) {
    nb_port *port = &graph->inputs.items[input->attributes.port];
    nb_expr elements[NB_MAX_ELEMENTS];
    bool is_bool = input->type == NB_BOOL;
    if (!port->decides_shape)
        port->first_symbol = graph->pool.symbols.count;
    for (int64_t i = 0; i < nb_shape_fixed_volume(&graph->pool, &input->shape); i++) {
        nb_label name = {""};
        nb_label_append(&name, "%.200s[%d]", port->name, (int)i);
        elements[i] =
            port->decides_shape
                ? nb_expr_symbol(&graph->pool, port->first_symbol + (size_t)i)
                : nb_expr_pool_add_symbol(&graph->pool, name.text, is_bool ? 0 : INT32_MIN,
                                          is_bool ? 1 : INT32_MAX);
    }
    port->decides_shape = true;
    port->chooses_branch = is_bool;
    port->branch = (nb_branch){0};
    return nb_from_elements(graph, input->type, input->shape, elements);
}

void nb_forget_input_symbols(nb_graph *graph, size_t first) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        nb_port *port = &graph->inputs.items[i];
        port->decides_shape &= port->first_symbol < first;
        port->chooses_branch &= port->decides_shape;
    }
}

nb_value nb_computed(nb_graph *graph, nb_value value) {
    if (!value || (value->primitive == NB_CONSTANT && !value->weights))
        return value;
    if (value->primitive == NB_CONSTANT)
        return nb_constant(graph, value->type, value->shape, nb_node_read(value));
    nb_blob *blob = NULL;
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, value->shape.rank);
    bool ok = nb_layer_check(graph, nb_compute_constant(graph, value, value->type, order, &blob));
    nb_value constant = ok ? nb_constant(graph, value->type, value->shape, blob) : NULL;
    nb_blob_release(blob);
    return constant;
}

/* The guards name the check's own layer. */
static bool became_guards(nb_graph *graph, nb_value check, const nb_id_map *images) {
    const nb_origin *own = graph->origin;
    graph->origin = check->origin;
    bool became =
        nb_check_by_guards(graph, nb_id_map_get(images, check->inputs[0]->id),
                           (nb_check_kind)check->attributes.code, check->attributes.value);
    graph->origin = own;
    return became;
}

static bool is_one_bool(const nb_graph *graph, nb_value value) {
    return value->type == NB_BOOL && nb_shape_fixed_volume(&graph->pool, &value->shape) == 1;
}

static nb_value restated(nb_graph *graph, nb_value node, const nb_id_map *images) {
    nb_expr known;
    if ((is_small_integer(graph, node) || is_one_bool(graph, node)) && node->primitive == NB_INPUT)
        return nb_input_as_symbols(graph, node);
    if (is_small_integer(graph, node) && node->constant && !nb_as_expression(graph, node, &known))
        return nb_computed(graph, node);
    nb_value followed = nb_follow_reals(graph, node, images);
    followed = followed ? followed : nb_follow_routine(graph, node, images);
    if (followed)
        return followed;
    if (node->primitive == NB_CHECK && became_guards(graph, node, images))
        return nb_id_map_get(images, node->inputs[0]->id);
    nb_value inputs[NB_MAX_CONCAT];
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = nb_id_map_get(images, node->inputs[i]->id);
        changed |= inputs[i] != node->inputs[i];
    }
    return changed ? nb_with_inputs(graph, node, inputs) : node;
}

/* Builds `value` again, with small integer inputs as symbols and constants computed. */
static nb_value restate_all(nb_graph *graph, nb_value value, nb_id_map *images) {
    nb_values order = {0};
    nb_value image = NULL;
    bool ok = nb_layer_check(graph, nb_graph_walk(value, &order));
    for (size_t i = 0; ok && i < order.count; i++) {
        image = restated(graph, order.items[i], images);
        ok = image && nb_graph_allocated(graph, nb_id_map_set(images, order.items[i]->id, image));
    }
    nb_free(order.items);
    return ok ? image : NULL;
}

static nb_value made_symbolic(nb_graph *graph, nb_value value) {
    nb_id_map images = {0};
    nb_value image = restate_all(graph, value, &images);
    nb_id_map_release(&images);
    return image;
}

/* Leaves no trace if the value turns out to depend on data. */
static int on_host(nb_graph *graph, nb_value value, nb_expr *elements) {
    size_t symbols = graph->pool.symbols.count, guards = graph->guards.count;
    int count = nb_as_elements(graph, value, elements);
    if (count < 0)
        count = nb_as_elements(graph, made_symbolic(graph, value), elements);
    if (count < 0) {
        nb_forget_input_symbols(graph, symbols);
        graph->guards.count = guards;
    }
    return count;
}

/* An input counts as data unless something else has had it decide a shape. */
static bool reads_data(nb_graph *graph, nb_value value) {
    nb_values order = {0};
    bool reads = !nb_layer_check(graph, nb_graph_walk(value, &order));
    for (size_t i = 0; !reads && i < order.count; i++) {
        nb_value node = order.items[i];
        reads = node->primitive == NB_INPUT
                    ? !graph->inputs.items[node->attributes.port].decides_shape
                    : node->primitive == NB_CARRIED || node->primitive == NB_SEED;
    }
    nb_free(order.items);
    return reads;
}

bool nb_element_on_host(nb_graph *graph, nb_value scalar, nb_expr *element) {
    return scalar && !reads_data(graph, scalar) && on_host(graph, scalar, element) == 1;
}

static bool reals_on_host(nb_graph *graph, nb_value x, int count, nb_expr *reals) {
    size_t symbols = graph->pool.symbols.count, guards = graph->guards.count;
    nb_id_map images = {0};
    bool ok = x && restate_all(graph, x, &images);
    for (int i = 0; ok && i < count; i++)
        ok = nb_follow_real(graph, x, i, &images, &reals[i]);
    nb_id_map_release(&images);
    if (!ok) {
        nb_forget_input_symbols(graph, symbols);
        graph->guards.count = guards;
    }
    return ok;
}

bool nb_check_reals(nb_graph *graph, nb_value x, int count, nb_expr *reals) {
    for (int i = x && reals_on_host(graph, x, count, reals) ? count : 0; x && i < count; i++) {
        nb_value own = nb_one_element(graph, x, i);
        if (own && (reads_data(graph, own) || !reals_on_host(graph, own, 1, &reals[i])))
            reals[i] = nb_real_from_data(graph, own);
    }
    return x && nb_graph_status(graph) == NB_OK;
}

int nb_layer_elements(nb_graph *graph, nb_value value, const char *what, nb_data_use use,
                      nb_expr *elements) {
    if (!value)
        return -1;
    if (!is_small_integer(graph, value)) {
        NB_REFUSE(
            graph,
            "%s is %s%s, but has to be int64 or int32, with a fixed number of elements up to %d",
            what, nb_type_name(value->type), nb_shape_label(&graph->pool, &value->shape).text,
            NB_MAX_ELEMENTS);
        return -1;
    }
    int count = on_host(graph, value, elements);
    if (count < 0 && use == NB_REFUSES_DATA)
        nb_layer_check(graph, NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_SHAPE_FROM_DATA,
                                           "%s has to follow from constants, extents and small "
                                           "integer inputs, but depends on other data",
                                           what));
    if (count < 0 && nb_graph_status(graph) == NB_OK) {
        count = (int)nb_shape_fixed_volume(&graph->pool, &value->shape);
        for (int i = 0; i < count; i++)
            elements[i] = nb_element_from_data(graph, nb_one_element(graph, value, i), use);
    }
    for (int i = 0; i < count; i++)
        elements[i] = nb_without_wrapping(graph, elements[i]);
    return nb_graph_status(graph) == NB_OK ? count : -1;
}

/* Whether it reads no data but bool inputs. */
static bool follows_from_bools(nb_graph *graph, nb_value value) {
    nb_values order = {0};
    bool follows = nb_layer_check(graph, nb_graph_walk(value, &order));
    for (size_t i = 0; follows && i < order.count; i++) {
        nb_value node = order.items[i];
        follows = node->primitive == NB_INPUT
                      ? is_one_bool(graph, node)
                      : node->primitive <= NB_REDUCE || node->primitive == NB_SCOPE ||
                            node->primitive == NB_ENTER;
    }
    nb_free(order.items);
    return follows;
}

nb_value nb_condition_on_host(nb_graph *graph, nb_value condition) {
    nb_expr known;
    if (!condition || condition->constant || !is_one_bool(graph, condition) ||
        nb_as_expression(graph, condition, &known) || !follows_from_bools(graph, condition))
        return condition;
    size_t first = graph->pool.symbols.count;
    nb_value image = made_symbolic(graph, condition);
    if (nb_as_elements(graph, image, &known) == 1)
        return image;
    nb_forget_input_symbols(graph, first);
    return condition;
}
