#include "triton/ports.h"
#include <stdlib.h>
#include <string.h>

static const struct {
    nb_type ours;
    server_type theirs;
    const char *name;
} TYPES[] = {
    {NB_BOOL, 1, "TYPE_BOOL"},      {NB_UINT8, 2, "TYPE_UINT8"},   {NB_UINT16, 3, "TYPE_UINT16"},
    {NB_UINT32, 4, "TYPE_UINT32"},  {NB_UINT64, 5, "TYPE_UINT64"}, {NB_INT8, 6, "TYPE_INT8"},
    {NB_INT16, 7, "TYPE_INT16"},    {NB_INT32, 8, "TYPE_INT32"},   {NB_INT64, 9, "TYPE_INT64"},
    {NB_FLOAT16, 10, "TYPE_FP16"},  {NB_FLOAT32, 11, "TYPE_FP32"}, {NB_FLOAT64, 12, "TYPE_FP64"},
    {NB_BFLOAT16, 14, "TYPE_BF16"},
};

static server_error *describe(const nb_engine *engine, int index, triton_port *port) {
    const nb_io_info *info = &port->info;
    TRITON_TRY_NB(nb_engine_get_io_info(engine, index, &port->info));
    port->source = -1;
    port->is_permuted = info->layout == NB_LAYOUT_CHANNELS_LAST && info->shape.rank > 2;
    if (info->decides_shape || info->chooses_branch)
        port->value_count = (size_t)nb_dims_volume(info->shape);
    for (size_t i = 0; i < sizeof TYPES / sizeof *TYPES; i++)
        if (TYPES[i].ours == info->type) {
            port->type = TYPES[i].theirs;
            port->type_name = TYPES[i].name;
            return NULL;
        }
    return triton_fail(SERVER_UNSUPPORTED,
                       "\"%s\" is %s, which Triton does not have; build with another type for it",
                       info->name, nb_type_name(info->type));
}

server_error *triton_ports_create(const nb_engine *engine, triton_ports *ports) {
    *ports = (triton_ports){.count = nb_engine_io_count(engine)};
    if (!(ports->items = calloc((size_t)ports->count + 1, sizeof *ports->items)))
        return TRITON_OUT_OF_MEMORY;
    for (int i = 0; i < ports->count; i++) {
        TRITON_TRY(describe(engine, i, &ports->items[i]));
        ports->input_count += ports->items[i].info.is_input;
    }
    return ports->input_count ? NULL
                              : triton_fail(SERVER_UNSUPPORTED,
                                            "the engine has no input, and a request needs one");
}

bool triton_ports_match(const triton_ports *ports, const nb_engine *engine) {
    bool match = nb_engine_io_count(engine) == ports->count;
    for (int i = 0; match && i < ports->count; i++) {
        const nb_io_info *a = &ports->items[i].info;
        nb_io_info b;
        match = nb_engine_get_io_info(engine, i, &b) == NB_OK && !strcmp(a->name, b.name) &&
                a->is_input == b.is_input && a->type == b.type && a->layout == b.layout &&
                a->decides_shape == b.decides_shape && a->chooses_branch == b.chooses_branch &&
                a->depends_on_data == b.depends_on_data && a->shape.rank == b.shape.rank &&
                !memcmp(a->shape.d, b.shape.d, (size_t)b.shape.rank * sizeof *b.shape.d);
    }
    return match;
}

triton_port *triton_ports_find(const triton_ports *ports, const char *name, bool is_input) {
    for (int i = 0; i < ports->count; i++)
        if (ports->items[i].info.is_input == is_input && !strcmp(ports->items[i].info.name, name))
            return &ports->items[i];
    return NULL;
}

bool triton_port_gives_extents(const triton_port *port) {
    return port->info.decides_shape && port->info.shape.rank == 1 && port->value_count > 1;
}

nb_dims triton_shape_for_clients(const triton_port *port, nb_dims shape) {
    nb_dims seen = shape;
    for (int axis = 1; port->is_permuted && axis < shape.rank; axis++)
        seen.d[axis] = shape.d[axis + 1 < shape.rank ? axis + 1 : 1];
    return shape.rank ? seen : NB_DIMS(1);
}

/* The server gives a sequence's control inputs a last extent of 1 too. */
nb_dims triton_shape_for_engine(const triton_port *port, nb_dims shape) {
    if (shape.rank == port->info.shape.rank + 1 && shape.d[shape.rank - 1] == 1)
        shape.d[--shape.rank] = 0;
    nb_dims own = shape;
    for (int axis = 1; port->is_permuted && axis < shape.rank; axis++)
        own.d[axis] = shape.d[axis > 1 ? axis - 1 : shape.rank - 1];
    return own;
}
