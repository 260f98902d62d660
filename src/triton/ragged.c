/* The inputs that tell an engine where each request lies in a ragged batch. */
#include "triton/request.h"

static nb_dims source_shape(triton_group group, const triton_port *port, size_t request) {
    return group.requests[request].tensors[port->source].shape;
}

nb_dims triton_summary_shape(triton_group group, const triton_port *port) {
    int64_t longest = 0, rows = 0, rank = source_shape(group, port, 0).rank - 1;
    for (size_t i = 0; i < group.count; i++) {
        nb_dims shape = source_shape(group, port, i);
        longest = nb_dims_volume(shape) > longest ? nb_dims_volume(shape) : longest;
        rows += shape.d[0];
    }
    switch (port->summary) {
    case TRITON_OFFSETS: return NB_DIMS((int64_t)group.count + 1);
    case TRITON_LONGEST: return NB_DIMS(longest);
    case TRITON_SHAPES: return NB_DIMS(rows, rank);
    case TRITON_FLAT_SHAPES: return NB_DIMS(rows * rank);
    default: return NB_DIMS((int64_t)group.count);
    }
}

server_error *triton_summarize(triton_group group, const triton_port *port, nb_array *array) {
    nb_array wide;
    TRITON_TRY_NB(
        nb_array_create(NB_INT64, triton_summary_shape(group, port), NB_LAYOUT_LINEAR, &wide));
    int64_t *values = wide.data, sum = 0;
    size_t at = port->summary == TRITON_OFFSETS;
    for (size_t i = 0; port->summary != TRITON_LONGEST && i < group.count; i++) {
        nb_dims shape = source_shape(group, port, i);
        sum += nb_dims_volume(shape);
        if (port->summary != TRITON_SHAPES && port->summary != TRITON_FLAT_SHAPES)
            values[at++] = port->summary == TRITON_COUNTS ? nb_dims_volume(shape) : sum;
        else
            for (int64_t row = 0; row < shape.d[0]; row++)
                for (int axis = 1; axis < shape.rank; axis++)
                    values[at++] = shape.d[axis];
    }
    server_error *error =
        triton_check(nb_array_convert(&wide, port->info.type, NB_LAYOUT_LINEAR, array));
    nb_array_release(&wide);
    return error;
}
