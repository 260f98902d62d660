/* Completing a model's configuration from its engine. */
#include "triton/model.h"
#include <string.h>

/* Triton's own defaults serve one sequence at a time, and drop it after a second's pause. */
static const char SEQUENCES[] = "{\"max_sequence_idle_microseconds\": 60000000,"
                                " \"oldest\": {\"max_candidate_sequences\": 16}}";

/* Takes over `value`, which is NULL if there was no memory for it. */
static server_error *set(cJSON *object, const char *name, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    if (cJSON_AddItemToObject(object, name, value))
        return NULL;
    cJSON_Delete(value);
    return TRITON_OUT_OF_MEMORY;
}

/* NaN if there is none. */
static double extent_at(const cJSON *dims, int axis) {
    return cJSON_GetNumberValue(cJSON_GetArrayItem(dims, axis));
}

/* ---- The batch ---- */

/* What entries with extents show: whether there is one, and whether one leaves out axis 0. */
typedef struct {
    bool has_dims, has_batch;
} hint;

static void gather_hint(const triton_model *model, const cJSON *entries, const char *key,
                        bool is_input, hint *found) {
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries) {
        const triton_port *port =
            triton_ports_find(&model->ports, triton_text(entry, key), is_input);
        if (!port || !cJSON_GetArraySize(triton_member(entry, "dims")))
            continue;
        found->has_dims = true;
        const cJSON *dims = triton_entry_dims(entry);
        if (triton_port_gives_extents(port) ||
            cJSON_IsTrue(triton_member(entry, "is_shape_tensor")))
            found->has_batch |= extent_at(dims, 0) + 1 == (double)port->info.shape.d[0];
        else
            found->has_batch |= cJSON_GetArraySize(dims) + 1 == port->info.shape.rank;
    }
}

static int64_t choose_max_rows(triton_model *model) {
    const cJSON *config = model->config, *sequences = triton_member(config, "sequence_batching");
    hint found = {0};
    gather_hint(model, triton_member(config, "input"), "name", true, &found);
    gather_hint(model, triton_member(config, "output"), "name", false, &found);
    gather_hint(model, triton_member(sequences, "state"), "input_name", true, &found);
    int32_t profile;
    int64_t rows = triton_most_rows(model, &profile);
    if (found.has_dims)
        return found.has_batch ? rows : 0;
    if (rows < 2 || sequences || model->has_state)
        return 0;
    server_error *reason = triton_try_batching(model);
    if (!reason)
        return rows;
    triton_log(SERVER_WARNING,
               "%s: requests are not batched, since in a trial %s. If axis 0 is a batch, set "
               "max_batch_size.",
               model->name, TRITONSERVER_ErrorMessage(reason));
    TRITONSERVER_ErrorDelete(reason);
    return 0;
}

/* ---- Inputs and outputs ---- */

/* TensorRT's back end adds these two, which the server takes only under its platform, and the
 * second only with three extents. */
static server_error *add_tensorrt_flags(const triton_port *port, bool has_batch, cJSON *entry) {
    if (has_batch && triton_port_gives_extents(port))
        return set(entry, "is_shape_tensor", cJSON_CreateTrue());
    const cJSON *dims = triton_member(entry, "dims");
    bool is_non_linear = port->is_permuted && port->info.shape.rank - has_batch == 3 &&
                         !triton_member(entry, "reshape") &&
                         extent_at(dims, 2) != (double)port->info.shape.d[1];
    return is_non_linear ? set(entry, "is_non_linear_format_io", cJSON_CreateTrue()) : NULL;
}

static server_error *complete_entry(const triton_port *port, bool has_batch, cJSON *entry) {
    const char *type = triton_text(entry, "data_type");
    if (!*type || !strcmp(type, "TYPE_INVALID"))
        TRITON_TRY(set(entry, "data_type", cJSON_CreateString(port->type_name)));
    if (cJSON_GetArraySize(triton_member(entry, "dims")))
        return NULL;
    nb_dims shape = cJSON_IsTrue(triton_member(entry, "is_non_linear_format_io"))
                        ? port->info.shape
                        : triton_shape_for_clients(port, port->info.shape);
    if (has_batch && port->info.shape.rank == 0)
        return TRITON_INVALID("\"%s\" is a scalar, so max_batch_size has to be 0", port->info.name);
    if (has_batch && cJSON_IsTrue(triton_member(entry, "is_shape_tensor")))
        shape = NB_DIMS(1, shape.d[0] - 1);
    double extents[NB_MAX_RANK] = {1};
    int count = 0;
    for (int axis = has_batch; axis < shape.rank; axis++)
        extents[count++] = shape.d[axis] > 0 ? (double)shape.d[axis] : -1;
    if (count == 0) /* `dims` cannot be empty */
        TRITON_TRY(set(entry, "reshape", cJSON_Parse("{\"shape\": []}")));
    return set(entry, "dims", cJSON_CreateDoubleArray(extents, count ? count : 1));
}

/* A configuration that lists some outputs serves only those. */
static server_error *complete_ports(triton_model *model, bool is_input, bool has_batch) {
    const char *key = is_input ? "input" : "output";
    if (!triton_member(model->config, key))
        TRITON_TRY(set(model->config, key, cJSON_CreateArray()));
    cJSON *entries = triton_member(model->config, key);
    const cJSON *states = triton_member(triton_member(model->config, "sequence_batching"), "state");
    bool adds = is_input || !cJSON_GetArraySize(entries);
    for (int i = 0; i < model->ports.count; i++) {
        const triton_port *port = &model->ports.items[i];
        const char *name = port->info.name;
        if (port->info.is_input != is_input)
            continue;
        cJSON *entry = triton_find_entry(entries, "name", name);
        if (!entry && adds && !triton_is_supplied(model->config, name) &&
            !triton_find_entry(states, "output_name", name)) {
            if (!cJSON_AddItemToArray(entries, entry = cJSON_CreateObject()))
                return TRITON_OUT_OF_MEMORY;
            TRITON_TRY(set(entry, "name", cJSON_CreateString(name)));
        }
        if (entry && !strcmp(triton_text(model->config, "platform"), "tensorrt_plan"))
            TRITON_TRY(add_tensorrt_flags(port, has_batch, entry));
        if (entry)
            TRITON_TRY(complete_entry(port, has_batch, entry));
    }
    return NULL;
}

/* As a double, the largest uint64 has become one that the server would refuse. */
static void limit_numbers(cJSON *json) {
    if (cJSON_GetNumberValue(json) >= 0x1p64)
        cJSON_SetNumberHelper(json, 0x1.fffffffffp63);
    for (cJSON *member = json->child; member; member = member->next)
        limit_numbers(member);
}

static server_error *send(cJSON *config, server_model *handle) {
    limit_numbers(config);
    char *text = cJSON_PrintUnformatted(config);
    if (!text)
        return TRITON_OUT_OF_MEMORY;
    server_json *message;
    server_error *error = TRITONSERVER_MessageNewFromSerializedJson(&message, text, strlen(text));
    if (!error) {
        error = TRITONBACKEND_ModelSetConfig(handle, SERVER_CONFIG_VERSION, message);
        triton_drop(TRITONSERVER_MessageDelete(message));
    }
    cJSON_free(text);
    return error;
}

server_error *triton_complete_config(triton_model *model, server_model *handle) {
    cJSON *config = model->config;
    int64_t rows = (int64_t)triton_number(config, "max_batch_size");
    if (rows == 0) {
        rows = choose_max_rows(model);
        TRITON_TRY(set(config, "max_batch_size", cJSON_CreateNumber((double)rows)));
    }
    if (!triton_member(config, "sequence_batching") && !triton_member(config, "dynamic_batching")) {
        if (model->has_state)
            TRITON_TRY(set(config, "sequence_batching", cJSON_Parse(SEQUENCES)));
        else if (rows > 1)
            TRITON_TRY(set(config, "dynamic_batching", cJSON_CreateObject()));
    }
    TRITON_TRY(complete_ports(model, true, rows > 0));
    TRITON_TRY(complete_ports(model, false, rows > 0));
    return send(config, handle);
}
