/* Holding a model's configuration against its engine. */
#include "triton/model.h"
#include <inttypes.h>
#include <string.h>

static const char *const SUMMARIES[] = {
    [TRITON_COUNTS] = "BATCH_ELEMENT_COUNT",
    [TRITON_ENDS] = "BATCH_ACCUMULATED_ELEMENT_COUNT",
    [TRITON_OFFSETS] = "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO",
    [TRITON_LONGEST] = "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE",
    [TRITON_SHAPES] = "BATCH_ITEM_SHAPE",
    [TRITON_FLAT_SHAPES] = "BATCH_ITEM_SHAPE_FLATTEN",
};

static bool is_text(const cJSON *item, const char *text) {
    return cJSON_IsString(item) && !strcmp(cJSON_GetStringValue(item), text);
}

cJSON *triton_find_entry(const cJSON *array, const char *key, const char *name) {
    cJSON *entry, *item;
    cJSON_ArrayForEach(entry, array) {
        if (is_text(triton_member(entry, key), name))
            return entry;
        cJSON_ArrayForEach(item, triton_member(entry, key)) {
            if (is_text(item, name))
                return entry;
        }
    }
    return NULL;
}

bool triton_is_supplied(const cJSON *config, const char *name) {
    const cJSON *sequences = triton_member(config, "sequence_batching");
    return triton_find_entry(triton_member(sequences, "control_input"), "name", name) ||
           triton_find_entry(triton_member(sequences, "state"), "input_name", name) ||
           triton_find_entry(triton_member(config, "batch_input"), "target_name", name);
}

const cJSON *triton_entry_dims(const cJSON *entry) {
    const cJSON *reshape = triton_member(entry, "reshape");
    return reshape ? triton_member(reshape, "shape") : triton_member(entry, "dims");
}

static server_error *find_port(const triton_model *model, const char *name, bool is_input,
                               triton_port **port) {
    *port = triton_ports_find(&model->ports, name, is_input);
    return *port ? NULL
                 : TRITON_INVALID("the configuration has the %s \"%s\", which the engine %s",
                                  is_input ? "input" : "output", name,
                                  model->has_state ? "lacks, or keeps as its own state" : "lacks");
}

static server_error *check_type(const triton_port *port, const cJSON *entry) {
    const char *type = triton_text(entry, "data_type");
    return !strcmp(type, port->type_name)
               ? NULL
               : TRITON_INVALID("\"%s\" is %s in the configuration, but %s in the engine; change "
                                "that, or build with --%s-formats",
                                port->info.name, type, port->type_name,
                                port->info.is_input ? "input" : "output");
}

static server_error *check_dims(const triton_model *model, const triton_port *port,
                                const cJSON *entry) {
    nb_dims own = triton_shape_for_clients(port, port->info.shape);
    int axis = model->max_rows > 0;
    int rank = cJSON_GetArraySize(triton_entry_dims(entry)) + axis;
    if (rank != own.rank)
        return TRITON_INVALID("\"%s\" has the rank %d in the configuration%s, but %d in the engine",
                              port->info.name, rank, axis ? ", with the batch" : "", own.rank);
    const cJSON *extent;
    cJSON_ArrayForEach(extent, triton_entry_dims(entry)) {
        int64_t given = (int64_t)extent->valuedouble;
        if (given >= 0 && own.d[axis] >= 0 && given != own.d[axis])
            return TRITON_INVALID("axis %d of \"%s\" is %" PRId64
                                  " in the configuration, but %" PRId64 " in the engine%s",
                                  axis, port->info.name, given, own.d[axis],
                                  port->is_permuted ? ", whose channels come last" : "");
        axis++;
    }
    return NULL;
}

static server_error *check_shape_tensor(const triton_model *model, const triton_port *port) {
    const nb_io_info *info = &port->info;
    if (!port->is_shape_tensor)
        return model->max_rows && triton_port_gives_extents(port)
                   ? TRITON_INVALID(
                         "\"%s\" decides a shape, so a max_batch_size needs the platform "
                         "tensorrt_plan and is_shape_tensor",
                         info->name)
                   : NULL;
    if (info->is_input ? port->value_count > 0 : info->shape.rank == 1 && info->shape.d[0] > 1)
        return NULL;
    return TRITON_INVALID("\"%s\" is a shape tensor in the configuration, but %s", info->name,
                          info->is_input ? "decides no shape" : "no vector of several extents");
}

/* Of the configuration's `input` or `output`. */
static server_error *apply_entry(triton_model *model, const cJSON *entry, bool is_input) {
    triton_port *port;
    TRITON_TRY(find_port(model, triton_text(entry, "name"), is_input, &port));
    TRITON_TRY(check_type(port, entry));
    port->is_permuted &= !cJSON_IsTrue(triton_member(entry, "is_non_linear_format_io"));
    port->is_ragged = cJSON_IsTrue(triton_member(entry, "allow_ragged_batch"));
    port->is_shape_tensor =
        model->max_rows && cJSON_IsTrue(triton_member(entry, "is_shape_tensor"));
    TRITON_TRY(check_shape_tensor(model, port));
    if (port->is_ragged && (port->info.shape.rank != 1 || port->value_count))
        return TRITON_INVALID("\"%s\" is ragged, so the engine has to take it as a vector of data",
                              port->info.name);
    return port->is_ragged || port->is_shape_tensor || port->source >= 0
               ? NULL
               : check_dims(model, port, entry);
}

static server_error *apply_state(triton_model *model, const cJSON *entry) {
    triton_port *input, *output;
    TRITON_TRY(find_port(model, triton_text(entry, "input_name"), true, &input));
    TRITON_TRY(find_port(model, triton_text(entry, "output_name"), false, &output));
    TRITON_TRY(check_type(input, entry));
    TRITON_TRY(check_type(output, entry));
    output->is_state = true;
    return check_dims(model, output, entry);
}

/* The server pairs inputs and outputs by the order of their names, whatever the entries say. */
static server_error *check_state_order(const cJSON *states, const cJSON *entry) {
    const char *input = triton_text(entry, "input_name"),
               *output = triton_text(entry, "output_name");
    int places_apart = 0;
    const cJSON *other;
    cJSON_ArrayForEach(other, states) {
        places_apart += (strcmp(triton_text(other, "input_name"), input) < 0) -
                        (strcmp(triton_text(other, "output_name"), output) < 0);
    }
    return !places_apart || cJSON_IsTrue(triton_member(entry, "use_same_buffer_for_input_output"))
               ? NULL
               : triton_fail(
                     SERVER_UNSUPPORTED,
                     "Triton would feed \"%s\" to another input than \"%s\", since it pairs "
                     "states in the order of their names; rename them, or build with --state",
                     output, input);
}

/* Of a `batch_input`, or a `batch_output`. */
static server_error *apply_target(triton_model *model, const cJSON *entry, const char *name,
                                  bool is_input) {
    const char *kind = triton_text(entry, "kind");
    const char *from =
        cJSON_GetStringValue(cJSON_GetArrayItem(triton_member(entry, "source_input"), 0));
    triton_port *port, *source;
    TRITON_TRY(find_port(model, name, is_input, &port));
    TRITON_TRY(find_port(model, from ? from : "", true, &source));
    port->source = (int)(source - model->ports.items);
    for (triton_summary i = TRITON_COUNTS; is_input && i <= TRITON_FLAT_SHAPES; i++)
        port->summary = strcmp(kind, SUMMARIES[i]) ? port->summary : i;
    if (is_input ? !port->summary || port->value_count
                 : strcmp(kind, "BATCH_SCATTER_WITH_INPUT_SHAPE") != 0)
        return triton_fail(SERVER_UNSUPPORTED, "\"%s\" cannot be a %s", name, kind);
    return is_input ? check_type(port, entry) : NULL;
}

static server_error *apply_ports(triton_model *model, bool is_input) {
    const cJSON *entry, *name;
    const cJSON *targets = triton_member(model->config, is_input ? "batch_input" : "batch_output");
    cJSON_ArrayForEach(entry, targets) {
        cJSON_ArrayForEach(name, triton_member(entry, "target_name")) {
            TRITON_TRY(apply_target(model, entry, name->valuestring, is_input));
        }
    }
    cJSON_ArrayForEach(entry, triton_member(model->config, is_input ? "input" : "output")) {
        TRITON_TRY(apply_entry(model, entry, is_input));
    }
    return NULL;
}

/* Whether requests can share it. The server sees to it that a batch's shape tensors are equal. */
static bool follows_rows(const triton_model *model, const triton_port *port) {
    if (port->info.is_input || port->is_shape_tensor)
        return !port->value_count || port->is_shape_tensor;
    const nb_dims *own = &port->info.shape, *first = &model->ports.items[0].info.shape;
    return !port->info.depends_on_data && own->rank > 0 &&
           (own->d[0] < 0 || own->d[0] == first->d[0]);
}

server_error *triton_apply_config(triton_model *model) {
    const cJSON *config = model->config, *sequences = triton_member(config, "sequence_batching");
    if (model->has_state && !sequences)
        return TRITON_INVALID("the engine has state, so the configuration needs sequence_batching");
    model->max_rows = (int64_t)triton_number(config, "max_batch_size");
    TRITON_TRY(apply_ports(model, true));
    TRITON_TRY(apply_ports(model, false));
    const cJSON *entry;
    cJSON_ArrayForEach(entry, triton_member(sequences, "state")) {
        TRITON_TRY(check_state_order(triton_member(sequences, "state"), entry));
        TRITON_TRY(apply_state(model, entry));
    }
    model->joins = model->max_rows > 0 && !model->has_state;
    for (int i = 0; i < model->ports.count; i++) {
        const triton_port *port = &model->ports.items[i];
        if (port->info.is_input && !triton_is_supplied(config, port->info.name) &&
            !triton_find_entry(triton_member(config, "input"), "name", port->info.name))
            return TRITON_INVALID("the configuration lacks the engine's input \"%s\"",
                                  port->info.name);
        model->joins &= follows_rows(model, port);
    }
    return NULL;
}
