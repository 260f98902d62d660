/* The model's inputs, and the caller's samples and extents for them. */
#include "base/text.h"
#include "base/types.h"
#include "onnx_import/import.h"
#include <inttypes.h>

/* ---- As the model states them ---- */

/* Some converters write these for every unknown extent, so they do not tie extents together. */
static bool is_a_name(const char *name) {
    return name && name[0] && strcmp(name, "?") != 0 && strcmp(name, "None") != 0 &&
           strcmp(name, "-1") != 0;
}

static nb_status describe(const Nbonnx__Port *port, nb_onnx_input *input) {
    const Nbonnx__TensorType *type = port->type ? port->type->tensor : NULL;
    *input = (nb_onnx_input){.name = nb_onnx_text(port->name), .shape.rank = -1};
    if (!type)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "it is not a tensor; sequences, maps and optionals are not supported here");
    NB_TRY(nb_onnx_type(type->element, &input->type));
    if (!type->shape)
        return NB_OK;
    if (type->shape->n_dimensions > NB_MAX_RANK)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "it has rank %zu, but ranks go up to %d",
                       type->shape->n_dimensions, NB_MAX_RANK);
    input->shape.rank = (int32_t)type->shape->n_dimensions;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        const Nbonnx__Dimension *dimension = type->shape->dimensions[axis];
        input->shape.d[axis] = dimension->has_extent ? nb_larger(dimension->extent, -1) : -1;
        if (input->shape.d[axis] < 0 && is_a_name(dimension->name))
            input->axis_names[axis] = dimension->name;
    }
    return NB_OK;
}

nb_status nb_onnx_describe_inputs(const nb_onnx_scope *scope, nb_onnx_input **inputs,
                                  size_t *count) {
    const Nbonnx__Graph *graph = scope->import->model.proto->graph;
    *count = 0;
    *inputs = nb_onnx_allocate(scope->import, graph->n_inputs, sizeof **inputs);
    if (!*inputs)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        const char *name = nb_onnx_text(graph->inputs[i]->name);
        if (nb_onnx_is_defined(scope, name))
            continue;
        nb_status status = describe(graph->inputs[i], &(*inputs)[(*count)++]);
        if (status != NB_OK)
            return NB_FAIL(status, "input \"%s\": %s", name, nb_last_error());
    }
    return NB_OK;
}

/* ---- As the caller settles them ---- */

static bool fix_extent(nb_onnx_input *inputs, size_t count, const char *name, int64_t extent) {
    bool found = false;
    for (size_t i = 0; i < count; i++)
        for (int axis = 0; axis < inputs[i].shape.rank; axis++)
            if (inputs[i].axis_names[axis] && strcmp(inputs[i].axis_names[axis], name) == 0) {
                inputs[i].shape.d[axis] = extent;
                found = true;
            }
    return found;
}

static nb_status fix_dimensions(nb_onnx_input *inputs, size_t count,
                                const nb_onnx_options *options) {
    for (size_t i = 0; i < options->dimension_count; i++) {
        nb_onnx_dimension given = options->dimensions[i];
        const char *name = nb_onnx_text(given.name);
        if (given.extent < 0)
            return NB_INVALID("the dimension \"%s\" cannot be %" PRId64, name, given.extent);
        if (!fix_extent(inputs, count, name, given.extent))
            return NB_INVALID("no input has a dimension named \"%s\"", name);
    }
    return NB_OK;
}

static nb_status check_sample(const nb_onnx_input *input, const nb_onnx_sample *sample) {
    NB_TRY(NB_CHECK_RESERVED(sample));
    NB_TRY(nb_dims_check(sample->shape, "the shape of a sample", 0));
    if ((unsigned)sample->freezing > NB_FREEZE_IF_SETTING)
        return NB_INVALID("%d is not a kind of freezing", (int)sample->freezing);
    bool fits = input->shape.rank < 0 || input->shape.rank == sample->shape.rank;
    for (int axis = 0; fits && axis < input->shape.rank; axis++)
        fits = input->shape.d[axis] < 0 || input->shape.d[axis] == sample->shape.d[axis];
    if (!fits || sample->type != input->type)
        return NB_INVALID("input \"%s\" is %s%s, but was given %s%s", input->name,
                          nb_type_name(input->type),
                          input->shape.rank < 0 ? "" : nb_dims_label(input->shape).text,
                          nb_type_name(sample->type), nb_dims_label(sample->shape).text);
    return NB_OK;
}

size_t nb_onnx_find_input(const nb_onnx_input *inputs, size_t count, const char *name,
                          size_t start) {
    for (size_t step = 0; step < count; step++)
        if (strcmp(inputs[(start + step) % count].name, name) == 0)
            return (start + step) % count;
    return count;
}

/* samples[i] becomes the sample for inputs[i], if there is one. */
static nb_status match_samples(const nb_onnx_input *inputs, size_t count,
                               const nb_onnx_options *options, const nb_onnx_sample **samples) {
    for (size_t k = 0, previous = 0; k < options->sample_count; k++) {
        const nb_onnx_sample *sample = &options->samples[k];
        size_t i = sample->name ? nb_onnx_find_input(inputs, count, sample->name, previous)
                                : (size_t)sample->position;
        previous = i;
        if (i >= count && sample->name)
            return NB_INVALID("the model has no input named \"%s\"", sample->name);
        if (i >= count)
            return NB_INVALID("the model has %zu inputs, so none at position %d", count,
                              sample->position);
        if (samples[i])
            return NB_INVALID("input \"%s\" was given twice", inputs[i].name);
        NB_TRY(check_sample(&inputs[i], sample));
        samples[i] = sample;
    }
    return NB_OK;
}

typedef struct {
    const char *name, *input;
    int64_t extent;
} named_extent;

static bool has_name(const void *extent, const void *name) {
    return strcmp(((const named_extent *)extent)->name, name) == 0;
}

static bool graph_reads(const Nbonnx__Graph *graph, const char *name, const char *but_in);

static bool node_reads(const Nbonnx__Node *node, const char *name, const char *but_in) {
    for (size_t i = 0; i < node->n_inputs; i++)
        if (strcmp(node->inputs[i], name) == 0)
            return true;
    for (size_t i = 0; i < node->n_attributes; i++)
        if (node->attributes[i]->graph &&
            strcmp(nb_onnx_text(node->attributes[i]->name), but_in) != 0 &&
            graph_reads(node->attributes[i]->graph, name, but_in))
            return true;
    return false;
}

/* Whether it reads a tensor outside the subgraphs of one name. Their depth has been limited. */
static bool graph_reads(const Nbonnx__Graph *graph, const char *name, const char *but_in) {
    for (size_t i = 0; i < graph->n_nodes; i++)
        if (node_reads(graph->nodes[i], name, but_in))
            return true;
    for (size_t i = 0; i < graph->n_outputs; i++)
        if (strcmp(nb_onnx_text(graph->outputs[i]->name), name) == 0)
            return true;
    return false;
}

bool nb_onnx_node_reads(const Nbonnx__Node *node, const char *name) {
    return node_reads(node, name, "");
}

bool nb_onnx_is_of_one_branch(const nb_onnx_import *import, const char *name) {
    const Nbonnx__Graph *graph = import->model.proto->graph;
    return graph_reads(graph, name, "then_branch") != graph_reads(graph, name, "else_branch");
}

/* Once extents are numbers, nothing else would notice that those of one name differ. They may,
 * for an input that only one branch reads. */
static nb_status check_shared(nb_onnx_import *import, nb_table *extents, const nb_onnx_input *input,
                              nb_dims shape) {
    for (int axis = 0; axis < input->shape.rank; axis++) {
        const char *name = input->axis_names[axis];
        if (!name)
            continue;
        named_extent *first = nb_table_find(extents, nb_hash_string(name), has_name, name);
        if (first && first->extent != shape.d[axis] &&
            nb_onnx_is_of_one_branch(import, first->input))
            *first = (named_extent){name, input->name, shape.d[axis]};
        if (first && first->extent != shape.d[axis] &&
            !nb_onnx_is_of_one_branch(import, input->name))
            return NB_INVALID("the dimension \"%s\" is %" PRId64 " in input \"%s\", but %" PRId64
                              " in input \"%s\"",
                              name, first->extent, first->input, shape.d[axis], input->name);
        if (first)
            continue;
        first = nb_onnx_allocate(import, 1, sizeof *first);
        if (!first || !nb_table_insert(extents, nb_hash_string(name), first))
            return NB_ERROR_OUT_OF_MEMORY;
        *first = (named_extent){name, input->name, shape.d[axis]};
    }
    return NB_OK;
}

static bool is_frozen(const char *name, const nb_onnx_sample *sample, const nb_table *needed,
                      const nb_table *data) {
    enum { MOST_SETTINGS = 64 };
    if (!sample || sample->freezing == NB_FREEZE_ALWAYS)
        return sample != NULL;
    int64_t volume = nb_dims_volume(sample->shape);
    bool is_setting = volume <= 1 || (volume <= MOST_SETTINGS && !nb_onnx_is_needed(data, name));
    return (sample->values || volume == 0) && nb_onnx_is_needed(needed, name) &&
           (sample->freezing == NB_FREEZE_IF_NEEDED || is_setting);
}

static nb_status check_source(const nb_network *network, const char *name,
                              const nb_onnx_sample *sample, const nb_tensor *bound, bool frozen) {
    if (sample && bound)
        return NB_INVALID("input \"%s\" has both a sample and a binding", name);
    return bound || frozen ? NB_OK : nb_onnx_check_name_is_free(network, name);
}

static nb_status add_input(nb_onnx_scope *scope, nb_onnx_input input, const nb_onnx_sample *sample,
                           bool takes_shape, bool frozen) {
    nb_network *network = scope->import->network;
    if (input.shape.rank < 0 && !sample)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "input \"%s\" has no stated rank; give a sample or a range of it, or a "
                       "shape in the model",
                       input.name);
    if (sample && (frozen || takes_shape))
        input.shape = sample->shape;
    if (sample && input.shape.rank < 0)
        for (input.shape.rank = 0; input.shape.rank < sample->shape.rank;)
            input.shape.d[input.shape.rank++] = -1;
    NB_TRY(nb_network_name_next_layers(network, input.name));
    nb_tensor *tensor =
        sample && frozen ? nb_network_add_constant(network, input.type, input.shape, sample->values)
                         : nb_network_add_input_with_names(network, input.name, input.type,
                                                           input.shape, input.axis_names);
    NB_TRY(nb_network_status(network));
    return nb_onnx_define(scope, input.name, (nb_onnx_value){.tensor = tensor});
}

/* Keeps the ranges of the inputs that are neither bound nor frozen. */
static nb_status keep_ranges(nb_onnx_scope *scope, const nb_onnx_input *inputs, size_t count,
                             nb_tensor *const *bound, const nb_onnx_options *options) {
    nb_onnx_import *import = scope->import;
    import->ranges = nb_onnx_allocate(import, options->range_count, sizeof *import->ranges);
    if (!import->ranges)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t k = 0, i = 0; k < options->range_count; k++) {
        nb_onnx_value value = {0};
        i = nb_onnx_find_input(inputs, count, options->ranges[k].name, i);
        NB_TRY(nb_onnx_look_up(scope, inputs[i].name, &value));
        if (!bound[i] && !nb_tensor_is_constant(value.tensor))
            import->ranges[import->range_count++] = options->ranges[k];
    }
    return NB_OK;
}

nb_status nb_onnx_define_inputs(nb_onnx_scope *scope, const nb_onnx_options *options) {
    nb_onnx_input *inputs = NULL;
    size_t count = 0;
    NB_TRY(nb_onnx_describe_inputs(scope, &inputs, &count));
    NB_TRY(fix_dimensions(inputs, count, options));
    NB_TRY(nb_onnx_apply_ranges(scope->import, inputs, count, options));
    const nb_onnx_sample **samples = nb_onnx_allocate(scope->import, count, sizeof(void *));
    nb_tensor **bound = nb_onnx_allocate(scope->import, count, sizeof(void *));
    if (!samples || !bound)
        return NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(match_samples(inputs, count, options, samples));
    NB_TRY(nb_onnx_match_bindings(inputs, count, options, bound));
    nb_table extents = {0}, needed = {0}, data = {0};
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < count; i++)
        if (samples[i])
            status = check_shared(scope->import, &extents, &inputs[i], samples[i]->shape);
    nb_table_release(&extents);
    if (status == NB_OK && options->sample_count)
        status = nb_onnx_find_needed(scope->import, &needed);
    if (status == NB_OK && needed.count)
        status = nb_onnx_find_data(scope->import, &data);
    for (size_t i = 0; status == NB_OK && i < count; i++)
        status = check_source(scope->import->network, inputs[i].name, samples[i], bound[i],
                              is_frozen(inputs[i].name, samples[i], &needed, &data));
    for (size_t i = 0; status == NB_OK && i < count; i++)
        status = bound[i] ? nb_onnx_bind_input(scope, &inputs[i], bound[i])
                          : add_input(scope, inputs[i], samples[i], options->use_sample_shapes,
                                      is_frozen(inputs[i].name, samples[i], &needed, &data));
    nb_table_release(&needed);
    nb_table_release(&data);
    return status == NB_OK ? keep_ranges(scope, inputs, count, bound, options) : status;
}
