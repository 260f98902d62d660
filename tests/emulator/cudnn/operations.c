/* Finalizing tensors, operations and graphs: whether they are consistent in themselves. */
#include "double.h"
#include <string.h>

int64_t dnn_element_size(const dnn_tensor *tensor) {
    switch (tensor->type) {
    case CUDNN_DATA_HALF:
    case CUDNN_DATA_BFLOAT16: return 2;
    case CUDNN_DATA_FLOAT: return 4;
    default: return 0;
    }
}

int64_t dnn_volume(const dnn_tensor *tensor) {
    int64_t volume = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        volume *= tensor->dims[axis];
    return volume;
}

/* Whether an attribute has `count` values, of at least `least`. */
static bool read_list(dnn_attribute given, int64_t count, int64_t least, int64_t *list) {
    bool ok = given.count == count;
    for (int64_t i = 0; ok && i < count; i++)
        ok = (list[i] = ((const int64_t *)given.values)[i]) >= least;
    return ok;
}

cudnnStatus_t dnn_finalize_tensor(dnn_descriptor *self) {
    dnn_tensor *tensor = &self->is.tensor;
    DNN_DEMAND(DNN_GIVEN(self, TENSOR_UNIQUE_ID).count && DNN_GIVEN(self, TENSOR_DATA_TYPE).count,
               BAD_PARAM);
    *tensor = (dnn_tensor){.uid = DNN_VALUE(self, TENSOR_UNIQUE_ID, int64_t, 0),
                           .type = DNN_VALUE(self, TENSOR_DATA_TYPE, cudnnDataType_t, 0),
                           .alignment = DNN_VALUE(self, TENSOR_BYTE_ALIGNMENT, int64_t, 0),
                           .is_virtual = DNN_VALUE(self, TENSOR_IS_VIRTUAL, bool, false),
                           .is_by_value = DNN_VALUE(self, TENSOR_IS_BY_VALUE, bool, false),
                           .rank = DNN_GIVEN(self, TENSOR_DIMENSIONS).count};
    int64_t rank = tensor->rank, size = dnn_element_size(tensor);
    DNN_DEMAND(size && rank <= DNN_MAX_RANK, NOT_SUPPORTED);
    DNN_DEMAND(rank && read_list(DNN_GIVEN(self, TENSOR_DIMENSIONS), rank, 0, tensor->dims),
               BAD_PARAM);
    DNN_DEMAND(read_list(DNN_GIVEN(self, TENSOR_STRIDES), rank, 0, tensor->strides), BAD_PARAM);
    DNN_DEMAND(tensor->alignment > 0 && tensor->alignment % size == 0, BAD_PARAM);
    DNN_DEMAND(!tensor->is_by_value || (!tensor->is_virtual && dnn_volume(tensor) == 1), BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_finalize_window(dnn_descriptor *self) {
    dnn_window *window = &self->is.window;
    int64_t axes = window->spatial = DNN_VALUE(self, CONVOLUTION_SPATIAL_DIMS, int64_t, 0);
    DNN_DEMAND(axes > 0 && DNN_GIVEN(self, CONVOLUTION_COMP_TYPE).count &&
                   DNN_GIVEN(self, CONVOLUTION_CONV_MODE).count,
               BAD_PARAM);
    DNN_DEMAND(axes == 2 || axes == 3, NOT_SUPPORTED);
    window->compute_type = DNN_VALUE(self, CONVOLUTION_COMP_TYPE, cudnnDataType_t, 0);
    window->flips =
        DNN_VALUE(self, CONVOLUTION_CONV_MODE, cudnnConvolutionMode_t, 0) == CUDNN_CONVOLUTION;
    DNN_DEMAND(read_list(DNN_GIVEN(self, CONVOLUTION_PRE_PADDINGS), axes, 0, window->before) &&
                   read_list(DNN_GIVEN(self, CONVOLUTION_POST_PADDINGS), axes, 0, window->after),
               BAD_PARAM);
    DNN_DEMAND(read_list(DNN_GIVEN(self, CONVOLUTION_FILTER_STRIDES), axes, 1, window->stride) &&
                   read_list(DNN_GIVEN(self, CONVOLUTION_DILATIONS), axes, 1, window->dilation),
               BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_finalize_function(dnn_descriptor *self) {
    DNN_DEMAND(DNN_GIVEN(self, POINTWISE_MODE).count && DNN_GIVEN(self, POINTWISE_MATH_PREC).count,
               BAD_PARAM);
    self->is.operation.mode = DNN_VALUE(self, POINTWISE_MODE, cudnnPointwiseMode_t, 0);
    DNN_DEMAND(dnn_operand_count(self->is.operation.mode) > 0, NOT_SUPPORTED);
    DNN_DEMAND(DNN_VALUE(self, POINTWISE_MATH_PREC, cudnnDataType_t, 0) == CUDNN_DATA_FLOAT,
               NOT_SUPPORTED);
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Operations ---- */

static cudnnStatus_t take_tensor(dnn_descriptor *self, cudnnBackendAttributeName_t name, int role,
                                 int64_t rank) {
    const dnn_meaning *finalized = dnn_linked(self, name);
    DNN_DEMAND(finalized, BAD_PARAM);
    const dnn_tensor *tensor = &finalized->tensor;
    DNN_DEMAND((!rank || tensor->rank == rank) && dnn_volume(tensor) > 0, BAD_PARAM);
    self->is.operation.tensors[role] = *tensor;
    return CUDNN_STATUS_SUCCESS;
}

#define TAKE(name, role, rank) DNN_TRY(take_tensor(self, CUDNN_ATTR_OPERATION_##name, role, rank))

/* Whether every axis steps over all that the axes of smaller strides reach. */
static bool has_distinct_elements(const dnn_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = 0;
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && tensor->strides[other] <= tensor->strides[axis])
                reach += (tensor->dims[other] - 1) * tensor->strides[other];
        if (tensor->dims[axis] > 1 && tensor->strides[axis] <= reach)
            return false;
    }
    return true;
}

static cudnnStatus_t check_result(const dnn_tensor *y) {
    DNN_DEMAND(!y->is_by_value && has_distinct_elements(y), BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_extents(const dnn_operation *operation) {
    const dnn_window *window = &operation->window;
    const int64_t *x = operation->tensors[operation->is_gradient ? DNN_Y : DNN_X].dims,
                  *w = operation->tensors[DNN_W].dims,
                  *y = operation->tensors[operation->is_gradient ? DNN_X : DNN_Y].dims;
    DNN_DEMAND(y[0] == x[0] && y[1] == w[0], BAD_PARAM);
    DNN_DEMAND(w[1] > 0 && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0, BAD_PARAM);
    for (int axis = 0; axis < window->spatial; axis++) {
        int64_t padded = window->before[axis] + x[2 + axis] + window->after[axis];
        int64_t span = (w[2 + axis] - 1) * window->dilation[axis] + 1;
        DNN_DEMAND(padded >= span && y[2 + axis] == (padded - span) / window->stride[axis] + 1,
                   BAD_PARAM);
    }
    return check_result(&operation->tensors[DNN_Y]);
}

cudnnStatus_t dnn_finalize_convolution(dnn_descriptor *self) {
    const dnn_meaning *finalized = DNN_LINKED(self, OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    DNN_DEMAND(finalized, BAD_PARAM);
    const dnn_window *window = &finalized->window;
    dnn_operation *operation = &self->is.operation;
    *operation =
        (dnn_operation){.kind = DNN_CONVOLUTION,
                        .alpha = DNN_VALUE(self, OPERATION_CONVOLUTION_FORWARD_ALPHA, float, 1),
                        .beta = DNN_VALUE(self, OPERATION_CONVOLUTION_FORWARD_BETA, float, 0),
                        .window = *window};
    TAKE(CONVOLUTION_FORWARD_X, DNN_X, 2 + window->spatial);
    TAKE(CONVOLUTION_FORWARD_W, DNN_W, 2 + window->spatial);
    TAKE(CONVOLUTION_FORWARD_Y, DNN_Y, 2 + window->spatial);
    return check_extents(operation);
}

cudnnStatus_t dnn_finalize_gradient(dnn_descriptor *self) {
    const dnn_meaning *finalized = DNN_LINKED(self, OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC);
    DNN_DEMAND(finalized, BAD_PARAM);
    const dnn_window *window = &finalized->window;
    dnn_operation *operation = &self->is.operation;
    *operation =
        (dnn_operation){.kind = DNN_CONVOLUTION,
                        .is_gradient = true,
                        .alpha = DNN_VALUE(self, OPERATION_CONVOLUTION_BWD_DATA_ALPHA, float, 1),
                        .beta = DNN_VALUE(self, OPERATION_CONVOLUTION_BWD_DATA_BETA, float, 0),
                        .window = *window};
    TAKE(CONVOLUTION_BWD_DATA_DY, DNN_X, 2 + window->spatial);
    TAKE(CONVOLUTION_BWD_DATA_W, DNN_W, 2 + window->spatial);
    TAKE(CONVOLUTION_BWD_DATA_DX, DNN_Y, 2 + window->spatial);
    return check_extents(operation);
}

cudnnStatus_t dnn_finalize_pointwise(dnn_descriptor *self) {
    const dnn_meaning *function = DNN_LINKED(self, OPERATION_POINTWISE_PW_DESCRIPTOR);
    DNN_DEMAND(function, BAD_PARAM);
    dnn_operation *operation = &self->is.operation;
    *operation = (dnn_operation){.kind = DNN_POINTWISE, .mode = function->operation.mode};
    const dnn_tensor *x = &operation->tensors[DNN_X], *b = &operation->tensors[DNN_B],
                     *y = &operation->tensors[DNN_Y];
    TAKE(POINTWISE_XDESC, DNN_X, 0);
    TAKE(POINTWISE_YDESC, DNN_Y, x->rank);
    if (dnn_operand_count(operation->mode) == 2)
        TAKE(POINTWISE_BDESC, DNN_B, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        DNN_DEMAND(x->dims[axis] == y->dims[axis] &&
                       (!b->rank || b->dims[axis] == 1 || b->dims[axis] == y->dims[axis]),
                   BAD_PARAM);
    return check_result(y);
}

/* Its tensors are [batch, head, row, depth]. */
cudnnStatus_t dnn_finalize_attention(dnn_descriptor *self) {
    dnn_operation *operation = &self->is.operation;
    *operation = (dnn_operation){.kind = DNN_ATTENTION};
#if CUDNN_VERSION >= 91400
    TAKE(SDPA_FWD_QDESC, DNN_Q, 4);
    TAKE(SDPA_FWD_KDESC, DNN_K, 4);
    TAKE(SDPA_FWD_VDESC, DNN_V, 4);
    TAKE(SDPA_FWD_ODESC, DNN_Y, 4);
    if (DNN_GIVEN(self, OPERATION_SDPA_FWD_SCALEDESC).count)
        TAKE(SDPA_FWD_SCALEDESC, DNN_SCALE, 4);
#endif
    const int64_t *q = operation->tensors[DNN_Q].dims, *k = operation->tensors[DNN_K].dims,
                  *v = operation->tensors[DNN_V].dims, *y = operation->tensors[DNN_Y].dims;
    DNN_DEMAND(k[0] == q[0] && v[0] == q[0] && y[0] == q[0], BAD_PARAM);
    DNN_DEMAND(k[1] > 0 && v[1] > 0 && q[1] % k[1] == 0 && q[1] % v[1] == 0 && y[1] == q[1],
               BAD_PARAM);
    DNN_DEMAND(v[2] == k[2] && y[2] == q[2] && k[3] == q[3] && y[3] == v[3], BAD_PARAM);
    DNN_DEMAND(dnn_volume(&operation->tensors[DNN_SCALE]) == 1, BAD_PARAM);
    return check_result(&operation->tensors[DNN_Y]);
}

/* ---- Graphs ---- */

/* A uid names one tensor, and one operation at most writes it. */
static cudnnStatus_t check_uids(const dnn_plan *graph) {
    for (int64_t i = 0; i < graph->operation_count * DNN_ROLES; i++) {
        for (int64_t k = 0; k < i; k++) {
            const dnn_tensor *a = &graph->operations[i / DNN_ROLES].tensors[i % DNN_ROLES],
                             *b = &graph->operations[k / DNN_ROLES].tensors[k % DNN_ROLES];
            if (!a->rank || !b->rank || a->uid != b->uid)
                continue;
            bool is_written_first = i % DNN_ROLES != DNN_Y && k / DNN_ROLES < i / DNN_ROLES;
            bool is_only_read = i % DNN_ROLES != DNN_Y && k % DNN_ROLES != DNN_Y;
            DNN_DEMAND(!memcmp(a, b, sizeof *a) && (is_written_first || is_only_read), BAD_PARAM);
        }
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_finalize_graph(dnn_descriptor *self) {
    dnn_attribute given = DNN_GIVEN(self, OPERATIONGRAPH_OPS);
    const dnn_meaning *operations = given.values;
    DNN_DEMAND(self->is.handle && given.count, BAD_PARAM);
    dnn_plan *graph = &self->is.plan;
    graph->capability = self->is.handle->capability;
    graph->operation_count = given.count;
    for (int64_t i = 0; i < given.count; i++) {
        DNN_DEMAND(operations[i].is_finalized, BAD_PARAM);
        graph->operations[i] = operations[i].operation;
    }
    return check_uids(graph);
}
