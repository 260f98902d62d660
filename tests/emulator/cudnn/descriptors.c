/* Creating descriptors, and setting and getting their attributes. */
#include "double.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t living_mark = 0x6e6e447563;

#define KIND(name) CUDNN_BACKEND_##name##_DESCRIPTOR

/* ---- What there is ---- */

typedef struct kind_rule {
    cudnnBackendDescriptorType_t kind;
    dnn_finalizer *finalize;
    cudnnStatus_t (*tell)(const dnn_meaning *is, const dnn_question *question);
    int since; /* the version of cuDNN */
} kind_rule;

static const kind_rule kinds[] = {
    {KIND(TENSOR), dnn_finalize_tensor, NULL, 0},
    {KIND(CONVOLUTION), dnn_finalize_window, NULL, 0},
    {KIND(POINTWISE), dnn_finalize_function, NULL, 0},
    {KIND(OPERATION_CONVOLUTION_FORWARD), dnn_finalize_convolution, NULL, 0},
    {KIND(OPERATION_CONVOLUTION_BACKWARD_DATA), dnn_finalize_gradient, NULL, 0},
    {KIND(OPERATION_POINTWISE), dnn_finalize_pointwise, NULL, 0},
#if CUDNN_VERSION >= 91400
    {KIND(OPERATION_SDPA_FWD), dnn_finalize_attention, NULL, 91300},
#endif
    {KIND(OPERATIONGRAPH), dnn_finalize_graph, NULL, 0},
    {KIND(ENGINEHEUR), dnn_finalize_heuristics, dnn_tell_of_engines, 0},
    {KIND(ENGINE), dnn_finalize_engine, dnn_tell_of_engines, 0},
    {KIND(KNOB_CHOICE), dnn_finalize_knob, dnn_tell_of_engines, 0},
    {KIND(ENGINECFG), dnn_finalize_configuration, dnn_tell_of_engines, 0},
    {KIND(EXECUTION_PLAN), dnn_finalize_plan, dnn_tell_of_plan, 0},
    {KIND(VARIANT_PACK), dnn_finalize_pack, NULL, 0}};

enum { ANY_OPERATION = -1 };

typedef struct attribute_rule {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int most;   /* values that can be set; 0 if it can only be read */
    int linked; /* the kind of the descriptors that are its values */
} attribute_rule;

#define VALUES(kind, name, type, most)                                                             \
    { KIND(kind), CUDNN_ATTR_##kind##_##name, CUDNN_TYPE_##type, most, 0 }
#define LINKS(kind, name, linked, most)                                                            \
    { KIND(kind), CUDNN_ATTR_##kind##_##name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, linked }

/* Its attributes are not named as it is. */
#define OF_GRADIENT(name, type, linked)                                                            \
    {                                                                                              \
        KIND(OPERATION_CONVOLUTION_BACKWARD_DATA),                                                 \
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##name, CUDNN_TYPE_##type, 1, linked         \
    }

static const attribute_rule attributes[] = {
    VALUES(TENSOR, UNIQUE_ID, INT64, 1),
    VALUES(TENSOR, DATA_TYPE, DATA_TYPE, 1),
    VALUES(TENSOR, DIMENSIONS, INT64, CUDNN_DIM_MAX),
    VALUES(TENSOR, STRIDES, INT64, CUDNN_DIM_MAX),
    VALUES(TENSOR, BYTE_ALIGNMENT, INT64, 1),
    VALUES(TENSOR, IS_VIRTUAL, BOOLEAN, 1),
    VALUES(TENSOR, IS_BY_VALUE, BOOLEAN, 1),
    VALUES(CONVOLUTION, COMP_TYPE, DATA_TYPE, 1),
    VALUES(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE, 1),
    VALUES(CONVOLUTION, SPATIAL_DIMS, INT64, 1),
    VALUES(CONVOLUTION, PRE_PADDINGS, INT64, CUDNN_DIM_MAX),
    VALUES(CONVOLUTION, POST_PADDINGS, INT64, CUDNN_DIM_MAX),
    VALUES(CONVOLUTION, FILTER_STRIDES, INT64, CUDNN_DIM_MAX),
    VALUES(CONVOLUTION, DILATIONS, INT64, CUDNN_DIM_MAX),
    VALUES(POINTWISE, MODE, POINTWISE_MODE, 1),
    VALUES(POINTWISE, MATH_PREC, DATA_TYPE, 1),
    LINKS(OPERATION_CONVOLUTION_FORWARD, CONV_DESC, KIND(CONVOLUTION), 1),
    LINKS(OPERATION_CONVOLUTION_FORWARD, X, KIND(TENSOR), 1),
    LINKS(OPERATION_CONVOLUTION_FORWARD, W, KIND(TENSOR), 1),
    LINKS(OPERATION_CONVOLUTION_FORWARD, Y, KIND(TENSOR), 1),
    VALUES(OPERATION_CONVOLUTION_FORWARD, ALPHA, FLOAT, 1),
    VALUES(OPERATION_CONVOLUTION_FORWARD, BETA, FLOAT, 1),
    OF_GRADIENT(CONV_DESC, BACKEND_DESCRIPTOR, KIND(CONVOLUTION)),
    OF_GRADIENT(DY, BACKEND_DESCRIPTOR, KIND(TENSOR)),
    OF_GRADIENT(W, BACKEND_DESCRIPTOR, KIND(TENSOR)),
    OF_GRADIENT(DX, BACKEND_DESCRIPTOR, KIND(TENSOR)),
    OF_GRADIENT(ALPHA, FLOAT, 0),
    OF_GRADIENT(BETA, FLOAT, 0),
    LINKS(OPERATION_POINTWISE, PW_DESCRIPTOR, KIND(POINTWISE), 1),
    LINKS(OPERATION_POINTWISE, XDESC, KIND(TENSOR), 1),
    LINKS(OPERATION_POINTWISE, BDESC, KIND(TENSOR), 1),
    LINKS(OPERATION_POINTWISE, YDESC, KIND(TENSOR), 1),
#if CUDNN_VERSION >= 91400
    LINKS(OPERATION_SDPA_FWD, QDESC, KIND(TENSOR), 1),
    LINKS(OPERATION_SDPA_FWD, KDESC, KIND(TENSOR), 1),
    LINKS(OPERATION_SDPA_FWD, VDESC, KIND(TENSOR), 1),
    LINKS(OPERATION_SDPA_FWD, ODESC, KIND(TENSOR), 1),
    LINKS(OPERATION_SDPA_FWD, SCALEDESC, KIND(TENSOR), 1),
#endif
    VALUES(OPERATIONGRAPH, HANDLE, HANDLE, 1),
    LINKS(OPERATIONGRAPH, OPS, ANY_OPERATION, DNN_MAX_OPERATIONS),
    LINKS(ENGINEHEUR, OPERATION_GRAPH, KIND(OPERATIONGRAPH), 1),
    VALUES(ENGINEHEUR, MODE, HEUR_MODE, 1),
    LINKS(ENGINEHEUR, RESULTS, KIND(ENGINECFG), 0),
    LINKS(ENGINE, OPERATION_GRAPH, KIND(OPERATIONGRAPH), 1),
    VALUES(ENGINE, GLOBAL_INDEX, INT64, 1),
    VALUES(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE, 0),
    VALUES(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE, 0),
    VALUES(KNOB_CHOICE, KNOB_TYPE, KNOB_TYPE, 1),
    VALUES(KNOB_CHOICE, KNOB_VALUE, INT64, 1),
    LINKS(ENGINECFG, ENGINE, KIND(ENGINE), 1),
    LINKS(ENGINECFG, KNOB_CHOICES, KIND(KNOB_CHOICE), CUDNN_KNOB_TYPE_COUNTS),
    VALUES(EXECUTION_PLAN, HANDLE, HANDLE, 1),
    LINKS(EXECUTION_PLAN, ENGINE_CONFIG, KIND(ENGINECFG), 1),
    VALUES(EXECUTION_PLAN, WORKSPACE_SIZE, INT64, 0),
    VALUES(EXECUTION_PLAN, JSON_REPRESENTATION, CHAR, INT_MAX),
    VALUES(VARIANT_PACK, UNIQUE_IDS, INT64, DNN_MAX_ADDRESSES),
    VALUES(VARIANT_PACK, DATA_POINTERS, VOID_PTR, DNN_MAX_ADDRESSES),
    VALUES(VARIANT_PACK, WORKSPACE, VOID_PTR, 1)};

static const kind_rule *rule_of_kind(cudnnBackendDescriptorType_t kind) {
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (kinds[i].kind == kind)
            return &kinds[i];
    return NULL;
}

static const attribute_rule *rule_of_attribute(cudnnBackendAttributeName_t name) {
    for (size_t i = 0; i < sizeof attributes / sizeof *attributes; i++)
        if (attributes[i].name == name)
            return &attributes[i];
    return NULL;
}

static size_t size_of(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN: return sizeof(bool);
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_FLOAT: return sizeof(float);
    case CUDNN_TYPE_INT64: return sizeof(int64_t);
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR: return sizeof(void *);
    default: return sizeof(cudnnDataType_t); /* as all enumerations are */
    }
}

/* ---- Descriptors ---- */

cudnnStatus_t dnn_create_descriptor(cudnnBackendDescriptorType_t kind, dnn_descriptor **made) {
    const kind_rule *rule = rule_of_kind(kind);
    DNN_DEMAND(made, BAD_PARAM_NULL_POINTER);
    DNN_DEMAND(rule && (!rule->since || library_version(EMULATOR_CUDNN) >= rule->since),
               INTERNAL_ERROR_HOST_ALLOCATION_FAILED); /* as the real one says of an unknown kind */
    DNN_TRY(dnn_intercept(EMULATOR_CUDNN_DESCRIBES));
    *made = runtime_allocate(sizeof **made);
    (*made)->mark = living_mark;
    (*made)->kind = kind;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_living(const dnn_descriptor *descriptor) {
    DNN_DEMAND(descriptor, BAD_PARAM_NULL_POINTER);
    if (descriptor->mark != living_mark)
        runtime_fault("a cuDNN descriptor is used after it was destroyed");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_check_kind(const dnn_descriptor *descriptor, cudnnBackendDescriptorType_t kind) {
    DNN_TRY(check_living(descriptor));
    DNN_DEMAND(descriptor->kind == kind, BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_destroy_descriptor(dnn_descriptor *descriptor) {
    DNN_TRY(check_living(descriptor));
    for (int i = 0; i < DNN_MAX_ATTRIBUTES; i++)
        free(descriptor->attributes[i].values);
    *(volatile uint64_t *)&descriptor->mark = 0;
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

/* The handle that finalizing uses: the descriptor's own, or that of the graph that it is for. */
static cudnnHandle_t handle_of(const dnn_descriptor *descriptor) {
    const dnn_meaning *source = NULL;
    switch (descriptor->kind) {
    case KIND(OPERATIONGRAPH):
        return DNN_VALUE(descriptor, OPERATIONGRAPH_HANDLE, cudnnHandle_t, NULL);
    case KIND(EXECUTION_PLAN):
        return DNN_VALUE(descriptor, EXECUTION_PLAN_HANDLE, cudnnHandle_t, NULL);
    case KIND(ENGINEHEUR): source = DNN_LINKED(descriptor, ENGINEHEUR_OPERATION_GRAPH); break;
    case KIND(ENGINE): source = DNN_LINKED(descriptor, ENGINE_OPERATION_GRAPH); break;
    case KIND(ENGINECFG): source = DNN_LINKED(descriptor, ENGINECFG_ENGINE); break;
    default: break;
    }
    return source ? source->handle : NULL;
}

cudnnStatus_t dnn_finalize(dnn_descriptor *descriptor) {
    DNN_TRY(check_living(descriptor));
    DNN_DEMAND(!descriptor->is.is_finalized, BAD_PARAM);
    cudnnHandle_t handle = descriptor->is.handle = handle_of(descriptor);
    if (handle)
        dnn_begin_use(handle);
    cudnnStatus_t status = dnn_intercept(handle ? EMULATOR_CUDNN_PLANS : EMULATOR_CUDNN_DESCRIBES);
    if (status == CUDNN_STATUS_SUCCESS)
        status = rule_of_kind(descriptor->kind)->finalize(descriptor);
    if (handle)
        dnn_end_use(handle);
    descriptor->is.is_finalized = status == CUDNN_STATUS_SUCCESS;
    return status;
}

/* ---- Attributes ---- */

dnn_attribute dnn_given(const dnn_descriptor *descriptor, cudnnBackendAttributeName_t name) {
    for (int i = 0; i < DNN_MAX_ATTRIBUTES; i++)
        if (descriptor->attributes[i].values && descriptor->attributes[i].name == name)
            return descriptor->attributes[i];
    return (dnn_attribute){name, 0, NULL};
}

const dnn_meaning *dnn_linked(const dnn_descriptor *descriptor, cudnnBackendAttributeName_t name) {
    const dnn_meaning *meaning = dnn_given(descriptor, name).values;
    return meaning && meaning->is_finalized ? meaning : NULL;
}

static cudnnStatus_t check_attribute(const dnn_descriptor *descriptor, const attribute_rule *rule,
                                     cudnnBackendAttributeType_t type) {
    DNN_TRY(check_living(descriptor));
    DNN_DEMAND(rule && rule->kind == descriptor->kind, BAD_PARAM);
    DNN_DEMAND(type == rule->type, BAD_PARAM_ATTRIBUTE_TYPE);
    return dnn_intercept(EMULATOR_CUDNN_DESCRIBES);
}

static cudnnStatus_t check_links(const attribute_rule *rule, dnn_descriptor *const *links,
                                 int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        DNN_TRY(check_living(links[i]));
        dnn_finalizer *finalize = rule_of_kind(links[i]->kind)->finalize;
        bool is_operation =
            finalize == dnn_finalize_convolution || finalize == dnn_finalize_gradient ||
            finalize == dnn_finalize_pointwise || finalize == dnn_finalize_attention;
        DNN_DEMAND(rule->linked == (is_operation ? ANY_OPERATION : (int)links[i]->kind), BAD_PARAM);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_set_attribute(dnn_descriptor *descriptor, cudnnBackendAttributeName_t name,
                                cudnnBackendAttributeType_t type, int64_t count,
                                const void *values) {
    const attribute_rule *rule = rule_of_attribute(name);
    DNN_TRY(check_attribute(descriptor, rule, type));
    DNN_DEMAND(!descriptor->is.is_finalized, BAD_PARAM);
    DNN_DEMAND(values, BAD_PARAM_NULL_POINTER);
    DNN_DEMAND(count >= 1 && count <= rule->most, BAD_PARAM);
    void *copy;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        dnn_descriptor *const *links = values;
        DNN_TRY(check_links(rule, links, count));
        dnn_meaning *meanings = copy = runtime_allocate((size_t)count * sizeof *meanings);
        for (int64_t i = 0; i < count; i++)
            meanings[i] = links[i]->is;
    } else {
        copy = runtime_copy(values, (size_t)count * size_of(type));
    }
    dnn_attribute *slot = descriptor->attributes;
    while (slot->values && slot->name != name)
        slot++;
    free(slot->values);
    *slot = (dnn_attribute){name, count, copy};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_answer(const dnn_question *question, int64_t count, const void *values) {
    if (question->room && count > question->room)
        count = question->room;
    if (question->count)
        *question->count = count;
    if (!question->room || !count)
        return CUDNN_STATUS_SUCCESS;
    if (question->type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        memcpy(question->values, values, (size_t)count * size_of(question->type));
        return CUDNN_STATUS_SUCCESS;
    }
    dnn_descriptor *const *results = question->values;
    DNN_TRY(check_links(rule_of_attribute(question->name), results, count));
    for (int64_t i = 0; i < count; i++)
        results[i]->is = ((const dnn_meaning *)values)[i];
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_get_attribute(dnn_descriptor *descriptor, cudnnBackendAttributeName_t name,
                                cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                                void *values) {
    DNN_TRY(check_attribute(descriptor, rule_of_attribute(name), type));
    DNN_DEMAND(descriptor->is.is_finalized, NOT_INITIALIZED);
    DNN_DEMAND(room >= 0 && (values || !room), BAD_PARAM);
    if (descriptor->is.handle)
        runtime_check_object(&descriptor->is.handle->object, "descriptor's cuDNN handle");
    dnn_question question = {name, type, room, count, values};
    const kind_rule *rule = rule_of_kind(descriptor->kind);
    dnn_attribute given = dnn_given(descriptor, name);
    return rule->tell ? rule->tell(&descriptor->is, &question)
                      : dnn_answer(&question, given.count, given.values);
}
