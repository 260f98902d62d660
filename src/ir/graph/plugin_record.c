#include "base/message.h"
#include "ir/graph/plugin.h"
#include "plugin.pb-c.h"

static nb_status measure(const nb_parameter *parameter, size_t *size) {
    if (!parameter->name)
        return NB_INVALID("a parameter has no name");
    int64_t count = nb_dims_volume(parameter->shape);
    if (!nb_type_size(parameter->type) || count < 0 || count > INT32_MAX)
        return NB_INVALID("parameter \"%s\" has no valid type and shape", parameter->name);
    *size = nb_type_bytes(parameter->type, (size_t)count);
    return NB_OK;
}

static nb_status describe(const nb_parameter *parameter, Nbplugin__Parameter *message) {
    nbplugin__parameter__init(message);
    NB_TRY(measure(parameter, &message->values.len));
    if (message->values.len && !parameter->values)
        return NB_INVALID("the values of parameter \"%s\" are NULL", parameter->name);
    message->name = (char *)parameter->name;
    message->type = parameter->type;
    message->n_shape = (size_t)parameter->shape.rank;
    message->shape = (int64_t *)parameter->shape.d;
    message->values.data = (uint8_t *)parameter->values;
    return NB_OK;
}

static nb_status pack(const nb_plugin_record *record, Nbplugin__Parameter *parameters,
                      Nbplugin__Parameter **list, nb_blob **blob) {
    Nbplugin__Record message = NBPLUGIN__RECORD__INIT;
    message.name = (char *)record->name;
    message.version = record->version;
    message.output_count = record->output_count;
    message.n_parameters = record->parameters.count;
    message.parameters = list;
    for (size_t i = 0; i < message.n_parameters; i++)
        NB_TRY(describe(&record->parameters.items[i], list[i] = &parameters[i]));
    size_t size = nbplugin__record__get_packed_size(&message);
    if (size > INT32_MAX)
        return NB_INVALID("the parameters pass 2 GiB; give large weights as constant inputs");
    if (!(*blob = nb_blob_create(size)))
        return NB_ERROR_OUT_OF_MEMORY;
    nbplugin__record__pack(&message, (*blob)->data);
    return NB_OK;
}

nb_status nb_plugin_record_pack(const nb_plugin_record *record, nb_blob **blob) {
    if (record->parameters.count && !record->parameters.items)
        return NB_INVALID("the list of parameters is NULL");
    Nbplugin__Parameter *parameters = NB_NEW(Nbplugin__Parameter, record->parameters.count);
    Nbplugin__Parameter **list = NB_NEW(Nbplugin__Parameter *, record->parameters.count);
    nb_status status =
        parameters && list ? pack(record, parameters, list, blob) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(parameters);
    nb_free((void *)list);
    return status;
}

static nb_status read_parameter(const Nbplugin__Parameter *message, nb_bump *bump,
                                nb_parameter *parameter) {
    *parameter = (nb_parameter){.name = message->name, .type = (nb_type)message->type};
    for (size_t axis = 0; axis < message->n_shape && axis < NB_MAX_RANK; axis++)
        parameter->shape.d[parameter->shape.rank++] = message->shape[axis];
    size_t size = 0;
    if (measure(parameter, &size) != NB_OK || size != message->values.len)
        return NB_FAIL(NB_ERROR_INVALID_FILE, "a plugin's parameter is not valid");
    void *values = nb_bump_allocate(bump, size + 1);
    if (values && size)
        memcpy(values, message->values.data, size);
    parameter->values = values;
    return values ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_plugin_record_unpack(const nb_blob *blob, nb_bump *bump, nb_plugin_record *record) {
    void *unpacked;
    NB_TRY(nb_message_unpack(&nbplugin__record__descriptor, (nb_bytes){blob->data, blob->size},
                             "a plugin's record", bump, &unpacked));
    const Nbplugin__Record *message = unpacked;
    if (message->output_count < 1 || message->output_count > NB_MAX_PLUGIN_TENSORS)
        return NB_FAIL(NB_ERROR_INVALID_FILE, "a plugin's number of outputs is not valid");
    nb_parameter *items = nb_bump_allocate(bump, (message->n_parameters + 1) * sizeof *items);
    if (!items)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < message->n_parameters; i++)
        NB_TRY(read_parameter(message->parameters[i], bump, &items[i]));
    *record = (nb_plugin_record){
        message->name, message->version, message->output_count, {items, message->n_parameters}};
    return NB_OK;
}
