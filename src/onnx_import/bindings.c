/* Model inputs for which the caller gives a tensor of the network. */
#include "base/text.h"
#include "base/types.h"
#include "onnx_import/import.h"

static nb_status check_tensor(const nb_onnx_input *input, const nb_tensor *tensor) {
    nb_dims shape = nb_tensor_shape(tensor);
    if (nb_tensor_type(tensor) != input->type)
        return NB_INVALID("input \"%s\" is %s, but its tensor is %s; see nb_network_add_cast",
                          input->name, nb_type_name(input->type),
                          nb_type_name(nb_tensor_type(tensor)));
    bool fits = input->shape.rank < 0 || input->shape.rank == shape.rank;
    for (int axis = 0; fits && axis < input->shape.rank; axis++)
        fits =
            input->shape.d[axis] < 0 || shape.d[axis] < 0 || input->shape.d[axis] == shape.d[axis];
    return fits ? NB_OK
                : NB_INVALID("input \"%s\" has the shape %s, but its tensor has %s", input->name,
                             nb_dims_label(input->shape).text, nb_dims_label(shape).text);
}

static nb_status refuse_name(const nb_onnx_input *inputs, size_t count, const char *name) {
    nb_label names = {""};
    for (size_t i = 0; i < count && i < sizeof names.text; i++)
        nb_label_append(&names, "%s\"%s\"", i ? ", " : "", inputs[i].name);
    return NB_INVALID("the model has no input named \"%s\" to bind; its inputs are %s", name,
                      count ? names.text : "none");
}

nb_status nb_onnx_match_bindings(const nb_onnx_input *inputs, size_t count,
                                 const nb_onnx_options *options, nb_tensor **bound) {
    for (size_t k = 0; k < options->binding_count; k++) {
        const nb_onnx_binding *binding = &options->bindings[k];
        NB_TRY(NB_CHECK_RESERVED(binding));
        if (!binding->name || !binding->tensor)
            return NB_INVALID("the %s of binding %zu is NULL", binding->name ? "tensor" : "name",
                              k);
        size_t i = 0;
        while (i < count && strcmp(inputs[i].name, binding->name) != 0)
            i++;
        if (i == count)
            return refuse_name(inputs, count, binding->name);
        if (bound[i])
            return NB_INVALID("input \"%s\" is bound twice", binding->name);
        NB_TRY(check_tensor(&inputs[i], binding->tensor));
        bound[i] = binding->tensor;
    }
    return NB_OK;
}

/* The model's operators may need an extent that it states as a number. */
static nb_tensor *with_extent(nb_network *network, nb_tensor *x, int axis, int64_t extent) {
    nb_tensor *wanted = nb_network_add_list(network, NB_DIMS(extent));
    nb_tensor *own = nb_network_add_gather(network, nb_network_add_shape(network, x),
                                           nb_network_add_list(network, NB_DIMS(axis)), 0);
    nb_network_add_assertion(network, own, wanted,
                             "an extent of the bound tensor has to be that of the model's input");
    nb_dims shape = {.rank = nb_tensor_shape(x).rank}; /* a 0 keeps an extent */
    shape.d[axis] = extent;
    return extent ? nb_network_add_shuffle(network, x, &(nb_shuffle_options){.reshape = shape}) : x;
}

nb_status nb_onnx_bind_input(nb_onnx_scope *scope, const nb_onnx_input *input, nb_tensor *tensor) {
    nb_network *network = scope->import->network;
    NB_TRY(nb_network_name_next_layers(network, input->name));
    tensor = nb_network_add_identity(network, tensor);
    for (int axis = 0; tensor && axis < input->shape.rank; axis++)
        if (input->shape.d[axis] >= 0 && nb_tensor_shape(tensor).d[axis] < 0)
            tensor = with_extent(network, tensor, axis, input->shape.d[axis]);
    NB_TRY(nb_network_status(network));
    return nb_onnx_define(scope, input->name, (nb_onnx_value){.tensor = tensor});
}

nb_status nb_onnx_check_name_is_free(const nb_network *network, const char *name) {
    const char *holder = nb_network_find_tensor(network, name) ? "a tensor" : NULL;
    for (int32_t i = 0; i < nb_network_input_count(network); i++)
        holder = strcmp(nb_network_input_name(network, i), name) == 0 ? "an input" : holder;
    for (int32_t i = 0; i < nb_network_output_count(network); i++)
        holder = strcmp(nb_network_output_name(network, i), name) == 0 ? "an output" : holder;
    return holder ? NB_INVALID("input \"%s\": the network has %s of that name already; bind the "
                               "model's input to it, or to another tensor, with the `bindings` of "
                               "nb_onnx_options",
                               name, holder)
                  : NB_OK;
}
