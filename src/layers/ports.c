/* Inputs, constants and outputs. */
#include "ir/graph/ports.h"
#include "ir/graph/small_types.h"
#include "layers/network.h"

static nb_status check_new_name(const nb_graph *graph, const char *name) {
    if (!name || !name[0])
        return NB_INVALID("an input or output needs a name");
    if (nb_graph_port(graph, name))
        return NB_INVALID("an input or output is named \"%s\" already", name);
    return NB_OK;
}

static nb_status check_tensor(nb_type type, nb_dims shape, int64_t least) {
    if (!nb_type_size(type))
        return NB_INVALID("%d is not a type", (int)type);
    NB_TRY(nb_dims_check(shape, "the shape", least));
    nb_dims known = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        known.d[axis] = nb_larger(shape.d[axis], 1);
    if ((uint64_t)nb_dims_volume(known) > INT64_MAX / 16)
        return NB_INVALID("the shape %s is too large", nb_dims_label(shape).text);
    return NB_OK;
}

/* ---- Inputs ---- */

typedef struct {
    const char *name;
    nb_expr symbol;
} named_extent;

static bool has_name(const void *extent, const void *name) {
    return strcmp(((const named_extent *)extent)->name, name) == 0;
}

/* The symbol that all extents of this name share. */
static nb_expr extent_named(nb_network *network, const char *name) {
    nb_graph *graph = network->graph;
    uint64_t hash = nb_hash_string(name);
    named_extent *extent = nb_table_find(&network->extents, hash, has_name, name);
    if (extent)
        return extent->symbol;
    named_extent made = {nb_graph_keep_string(graph, name),
                         nb_expr_pool_add_symbol(&graph->pool, name, 0, INT32_MAX)};
    extent = nb_graph_status(graph) == NB_OK ? nb_bump_allocate(&graph->bump, sizeof made) : NULL;
    if (extent)
        *extent = made;
    nb_graph_allocated(graph, extent && nb_table_insert(&network->extents, hash, extent));
    return made.symbol;
}

static nb_port make_input_port(nb_network *network, const char *name, nb_type type, nb_dims dims,
                               const char *const *axis_names) {
    nb_graph *graph = network->graph;
    nb_port port = {.name = nb_graph_keep_string(graph, name),
                    .type = type,
                    .shape = nb_shape_from_dims(&graph->pool, dims)};
    for (int axis = 0; axis < dims.rank; axis++) {
        if (dims.d[axis] >= 0)
            continue;
        const char *given =
            axis_names && axis_names[axis] && axis_names[axis][0] ? axis_names[axis] : NULL;
        nb_label made_up = {""};
        nb_label_append(&made_up, "%.200s.%d", name, axis);
        port.shape.d[axis] =
            given ? extent_named(network, given)
                  : nb_expr_pool_add_symbol(&graph->pool, made_up.text, 0, INT32_MAX);
        port.axis_names[axis] = given ? nb_graph_keep_string(graph, given) : NULL;
    }
    return port;
}

nb_tensor *nb_network_add_input_with_names(nb_network *network, const char *name, nb_type type,
                                           nb_dims shape, const char *const *axis_names) {
    nb_graph *graph = nb_layer_begin(network, "input");
    if (!graph)
        return NULL;
    if (name && name[0])
        nb_layer_check(graph, nb_layer_set_name(network->open, name));
    size_t index = graph->inputs.count;
    nb_value value = NULL;
    if (nb_layer_check(graph, check_new_name(graph, name)) &&
        nb_layer_check(graph, check_tensor(type, shape, -1))) {
        nb_port port = make_input_port(network, name, type, shape, axis_names);
        nb_graph_allocated(graph, NB_RESERVE(&network->inputs, index + 1) &&
                                      nb_graph_add_port(graph, port));
        value = nb_graph_add(graph, &(nb_node){.primitive = NB_INPUT,
                                               .type = type,
                                               .shape = port.shape,
                                               .attributes.port = (int64_t)index});
    }
    nb_tensor *tensor = nb_layer_end(network, value);
    if (tensor)
        network->inputs.items[network->inputs.count++] = tensor;
    graph->inputs.count = network->inputs.count;
    return tensor;
}

nb_tensor *nb_network_add_input(nb_network *network, const char *name, nb_type type,
                                nb_dims shape) {
    return nb_network_add_input_with_names(network, name, type, shape, NULL);
}

/* ---- Constants ---- */

static nb_status check_constant(nb_type type, nb_dims shape, const void *values, size_t *size) {
    NB_TRY(check_tensor(type, shape, 0));
    *size = nb_type_bytes(type, (size_t)nb_dims_volume(shape));
    return values || !*size ? NB_OK : NB_INVALID("the values are NULL");
}

static nb_value constant_of(nb_network *network, nb_type type, nb_dims shape, nb_blob *blob) {
    nb_graph *graph = network->graph;
    nb_graph_allocated(graph, blob);
    nb_shape extents = nb_shape_from_dims(&graph->pool, shape);
    nb_value value =
        nb_graph_add(graph, &(nb_node){.primitive = NB_CONSTANT,
                                       .type = nb_type_is_packed(type) ? NB_UINT8 : type,
                                       .shape = nb_packed_shape(&graph->pool, type, extents),
                                       .contents = nb_as_contents(blob),
                                       .weights = 1 + network->open->index});
    network->open->weights = value;
    nb_blob_release(blob);
    return nb_relabel(graph, nb_unpack(graph, value, type, extents), type);
}

nb_tensor *nb_network_add_constant(nb_network *network, nb_type type, nb_dims shape,
                                   const void *values) {
    nb_graph *graph = nb_layer_begin(network, "constant");
    size_t size = 0;
    bool ok = graph && nb_layer_check(graph, check_constant(type, shape, values, &size));
    return nb_layer_end(network,
                        ok ? constant_of(network, type, shape, nb_blob_copy(values, size)) : NULL);
}

nb_tensor *nb_network_add_lent_constant(nb_network *network, nb_type type, nb_dims shape,
                                        const void *values, void (*release)(void *user),
                                        void *user) {
    nb_graph *graph = nb_layer_begin(network, "constant");
    size_t size = 0;
    bool ok = graph && nb_layer_check(graph, check_constant(type, shape, values, &size));
    if (ok && (uintptr_t)values % nb_type_size(type) != 0)
        ok = NB_REFUSE(graph, "the values at %p are misaligned for %s", values, nb_type_name(type));
    if (!ok && release)
        release(user);
    return nb_layer_end(
        network,
        ok ? constant_of(network, type, shape, nb_blob_borrow(values, size, release, user)) : NULL);
}

/* ---- Outputs ---- */

nb_status nb_network_mark_output(nb_network *network, nb_tensor *tensor, const char *name) {
    NB_TRY(nb_network_status(network));
    NB_REQUIRE(tensor);
    nb_graph *graph = network->graph;
    NB_TRY(check_new_name(graph, name));
    if (tensor->network != network)
        return NB_INVALID("output \"%s\": the tensor belongs to another network", name);
    if (tensor->value->scope)
        return NB_INVALID(
            "output \"%s\": the tensor belongs to a loop or a branch; mark one of its results",
            name);
    nb_port port = {.name = nb_bump_copy_string(&graph->bump, name),
                    .value = tensor->value,
                    .type = tensor->value->type,
                    .shape = tensor->value->shape};
    if (!port.name || !NB_RESERVE(&network->outputs, network->outputs.count + 1) ||
        !nb_graph_add_port(graph, port))
        return NB_ERROR_OUT_OF_MEMORY;
    network->outputs.items[network->outputs.count++] = tensor;
    nb_note_reading(network, tensor->value, NULL);
    return NB_OK;
}

nb_status nb_network_set_io_format(nb_network *network, const char *name, nb_type type,
                                   nb_layout layout) {
    NB_REQUIRE(network);
    NB_REQUIRE(name);
    size_t index;
    NB_TRY(nb_port_find(network->graph, name, &index));
    nb_port *port = nb_port_at(network->graph, index);
    if (type && !nb_type_size(type))
        return NB_INVALID("\"%s\": %d is not a type", name, (int)type);
    if (layout != NB_LAYOUT_LINEAR && layout != NB_LAYOUT_CHANNELS_LAST)
        return NB_INVALID("\"%s\": %d is not a layout", name, (int)layout);
    if (layout == NB_LAYOUT_CHANNELS_LAST && nb_port_shape(port)->rank < 3)
        return NB_INVALID("\"%s\" has the shape %s, but channels-last needs a rank of 3 or more",
                          name, nb_shape_label(&network->graph->pool, nb_port_shape(port)).text);
    if (layout == NB_LAYOUT_CHANNELS_LAST && nb_type_is_packed(type ? type : port->type))
        return NB_INVALID("\"%s\": elements of under 8 bits cannot be channels-last", name);
    port->type = type ? type : port->type;
    port->layout = layout;
    return NB_OK;
}

/* ---- Listing ---- */

int32_t nb_network_input_count(const nb_network *network) {
    return network ? (int32_t)network->inputs.count : 0;
}

int32_t nb_network_output_count(const nb_network *network) {
    return network ? (int32_t)network->outputs.count : 0;
}

nb_tensor *nb_network_input(const nb_network *network, int32_t index) {
    return index >= 0 && index < nb_network_input_count(network) ? network->inputs.items[index]
                                                                 : NULL;
}

nb_tensor *nb_network_output(const nb_network *network, int32_t index) {
    return index >= 0 && index < nb_network_output_count(network) ? network->outputs.items[index]
                                                                  : NULL;
}

const char *nb_network_input_name(const nb_network *network, int32_t index) {
    return nb_network_input(network, index) ? network->graph->inputs.items[index].name : NULL;
}

const char *nb_network_output_name(const nb_network *network, int32_t index) {
    return nb_network_output(network, index) ? network->graph->outputs.items[index].name : NULL;
}

bool nb_network_input_decides_shape(const nb_network *network, int32_t index) {
    return nb_network_input(network, index) && network->graph->inputs.items[index].decides_shape &&
           !nb_network_input_chooses_branch(network, index);
}

bool nb_network_input_chooses_branch(const nb_network *network, int32_t index) {
    return nb_network_input(network, index) && network->graph->inputs.items[index].chooses_branch;
}
