/* The engines, which graphs each takes, and the heuristics.
 *
 * The real cuDNN has dozens. These few have the numbers of real ones, and between them the demands
 * and the notes that a caller has to mind. */
#include "double.h"
#include <stdlib.h>
#include <string.h>

/* The form of a graph decides which engines there are. */
enum {
    UNKNOWN_FORM,
    LONE_CONVOLUTION,
    FIXED_PATTERN,  /* convolution, residual, bias and ReLU; the second and the last are optional */
    GENERIC_FUSION, /* a convolution with any other pointwise operations */
    ATTENTION
};

enum {
    A = DNN_IN_MODE_A,
    FALLBACK = DNN_IN_FALLBACK,
    QUICKEST = DNN_TENSOR_CORES | DNN_CHANNELS_LAST | DNN_WHOLE_VECTORS,
    COMPILED_FUSION = DNN_COMPILED | DNN_CHANNELS_LAST,
    COMPILED_ATTENTION = DNN_COMPILED | DNN_TENSOR_CORES
};

#define NO_KNOBS                                                                                   \
    0, {                                                                                           \
        { 0 }                                                                                      \
    }
#define TILE_KNOBS                                                                                 \
    2, {                                                                                           \
        {CUDNN_KNOB_TYPE_TILE_SIZE, 3}, {                                                          \
            CUDNN_KNOB_TYPE_STAGES, 2                                                              \
        }                                                                                          \
    }
#define KERNEL_KNOB                                                                                \
    1, {                                                                                           \
        { CUDNN_KNOB_TYPE_KERNEL_CFG, 7 }                                                          \
    }

/* In the order in which the heuristics offer them. */
static const dnn_engine engines[] = {
    {50, LONE_CONVOLUTION, A | QUICKEST | DNN_ONLY_16_BITS | DNN_HALF_SUMS, DNN_NO_WORKSPACE,
     NO_KNOBS},
    {47, LONE_CONVOLUTION, A | QUICKEST | DNN_ONLY_16_BITS, DNN_NO_WORKSPACE, TILE_KNOBS},
    {46, LONE_CONVOLUTION, A | DNN_TENSOR_CORES, DNN_STAGES_X, TILE_KNOBS},
    {28, LONE_CONVOLUTION, A | FALLBACK | DNN_EVEN_PADDING, DNN_STAGES_W, NO_KNOBS},
    {0, LONE_CONVOLUTION, FALLBACK, DNN_NO_WORKSPACE, NO_KNOBS},
    {32, FIXED_PATTERN, A | QUICKEST | DNN_ONLY_16_BITS, DNN_NO_WORKSPACE, TILE_KNOBS},
    {41, FIXED_PATTERN, A | DNN_TENSOR_CORES, DNN_STAGES_X, TILE_KNOBS},
    {11, FIXED_PATTERN, A | FALLBACK | DNN_EVEN_PADDING, DNN_STAGES_W, NO_KNOBS},
    {0, FIXED_PATTERN, FALLBACK, DNN_NO_WORKSPACE, NO_KNOBS},
    {52, FIXED_PATTERN, FALLBACK | QUICKEST | DNN_COMPILED, DNN_NO_WORKSPACE, NO_KNOBS},
    {7, GENERIC_FUSION, A | FALLBACK | QUICKEST | DNN_COMPILED, DNN_NO_WORKSPACE, KERNEL_KNOB},
    {8, GENERIC_FUSION, FALLBACK | COMPILED_FUSION, DNN_STAGES_W, NO_KNOBS},
    {9, ATTENTION, A | COMPILED_ATTENTION | DNN_ONLY_16_BITS | DNN_ONLY_HOPPER, DNN_NO_WORKSPACE,
     KERNEL_KNOB},
    {8, ATTENTION, A | COMPILED_ATTENTION, DNN_STAGES_X, KERNEL_KNOB}};

enum { ENGINE_COUNT = sizeof engines / sizeof *engines };

/* ---- Forms ---- */

static const dnn_tensor *result_of(const dnn_plan *graph) {
    return &graph->operations[graph->operation_count - 1].tensors[DNN_Y];
}

/* Whether each operation takes the virtual result of the one before it, and nothing else is
 * virtual. */
static bool is_a_chain(const dnn_plan *graph) {
    bool ok = !result_of(graph)->is_virtual;
    for (int64_t i = 0; i < graph->operation_count; i++) {
        const dnn_operation *operation = &graph->operations[i];
        for (int role = DNN_X; role < DNN_ROLES; role++)
            ok = ok && operation->tensors[role].is_virtual == (i > 0 && role == DNN_X);
        ok = ok && (operation->kind == DNN_POINTWISE) == (i > 0) &&
             (!i || operation->tensors[DNN_X].uid == operation[-1].tensors[DNN_Y].uid);
    }
    return ok;
}

static bool adds_like_result(const dnn_operation *operation, const dnn_tensor *y,
                             bool per_channel) {
    const dnn_tensor *b = &operation->tensors[DNN_B];
    bool ok = operation->mode == CUDNN_POINTWISE_ADD && b->type == y->type && !b->is_by_value &&
              b->alignment >= y->alignment;
    for (int axis = 0; axis < y->rank; axis++)
        ok = ok && b->dims[axis] == (per_channel && axis != 1 ? 1 : y->dims[axis]) &&
             (b->dims[axis] == 1 || b->strides[axis] == (per_channel ? 1 : y->strides[axis]));
    return ok;
}

static bool is_the_fixed_pattern(const dnn_plan *graph) {
    int64_t count = graph->operation_count;
    for (int64_t i = 1; i < count; i++)
        if (graph->operations[i].tensors[DNN_X].type != CUDNN_DATA_FLOAT)
            return false;
    count -= graph->operations[count - 1].mode == CUDNN_POINTWISE_RELU_FWD;
    return (count == 2 ||
            (count == 3 && adds_like_result(&graph->operations[1], result_of(graph), false))) &&
           adds_like_result(&graph->operations[count - 1], result_of(graph), true);
}

static int form_of(const dnn_plan *graph) {
    if (!is_a_chain(graph))
        return UNKNOWN_FORM;
    if (graph->operations[0].kind == DNN_ATTENTION)
        return graph->operation_count == 1 ? ATTENTION : UNKNOWN_FORM;
    if (graph->operation_count == 1)
        return LONE_CONVOLUTION;
    if (graph->operations[0].is_gradient)
        return UNKNOWN_FORM;
    return is_the_fixed_pattern(graph) ? FIXED_PATTERN : GENERIC_FUSION;
}

const dnn_engine *dnn_engine_of(const dnn_plan *plan) {
    int form = form_of(plan);
    for (int i = 0; i < ENGINE_COUNT; i++)
        if (engines[i].form == form && engines[i].number == plan->engine)
            return &engines[i];
    return NULL;
}

int64_t dnn_workspace_size(const dnn_plan *plan) {
    dnn_staging staging = dnn_engine_of(plan)->staging;
    const dnn_tensor *staged =
        &plan->operations[0].tensors[staging == DNN_STAGES_X ? DNN_X : DNN_W];
    return staging == DNN_NO_WORKSPACE ? 0 : dnn_volume(staged) * (int64_t)sizeof(float);
}

/* ---- What an engine takes ---- */

static bool is_innermost(const dnn_tensor *tensor, int axis) {
    return tensor->dims[axis] == 1 || tensor->strides[axis] == 1;
}

static bool has_whole_vectors(const dnn_tensor *tensor, int innermost) {
    int64_t lanes = DNN_VECTOR_BYTES / dnn_element_size(tensor);
    bool ok = tensor->alignment % DNN_VECTOR_BYTES == 0 && tensor->dims[innermost] % lanes == 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        ok = ok &&
             (axis == innermost || tensor->dims[axis] == 1 || tensor->strides[axis] % lanes == 0);
    return ok;
}

static bool repeats_elements(const dnn_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] > 1 && tensor->strides[axis] == 0)
            return true;
    return false;
}

static cudnnStatus_t check_convolution(const dnn_engine *engine, const dnn_plan *graph) {
    const dnn_operation *convolution = graph->operations;
    const dnn_window *window = &convolution->window;
    const dnn_tensor *tensors[] = {&convolution->tensors[DNN_X], &convolution->tensors[DNN_W],
                                   result_of(graph)};
    DNN_DEMAND(window->compute_type == CUDNN_DATA_FLOAT, NOT_SUPPORTED_DATA_TYPE);
    DNN_DEMAND(engine->form == GENERIC_FUSION || tensors[2]->type == tensors[0]->type,
               NOT_SUPPORTED_DATA_TYPE);
    DNN_DEMAND(engine->form == LONE_CONVOLUTION || convolution->beta == 0, NOT_SUPPORTED);
    DNN_DEMAND(!(engine->traits & DNN_EVEN_PADDING) ||
                   !memcmp(window->before, window->after, sizeof window->before),
               NOT_SUPPORTED_PADDING);
    for (int i = 0; i < 3; i++) {
        DNN_DEMAND(!tensors[i]->is_by_value && !repeats_elements(tensors[i]), NOT_SUPPORTED_LAYOUT);
        DNN_DEMAND(!(engine->traits & DNN_CHANNELS_LAST) || is_innermost(tensors[i], 1),
                   NOT_SUPPORTED_LAYOUT);
        DNN_DEMAND(!(engine->traits & DNN_WHOLE_VECTORS) || has_whole_vectors(tensors[i], 1),
                   NOT_SUPPORTED_SHAPE);
    }
    for (int64_t i = 1; engine->form == GENERIC_FUSION && i < graph->operation_count; i++) {
        const dnn_tensor *operand = &graph->operations[i].tensors[DNN_B];
        DNN_DEMAND(!operand->rank || is_innermost(operand, 1), NOT_SUPPORTED_LAYOUT);
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_attention(const dnn_plan *graph) {
    const dnn_tensor *tensors = graph->operations[0].tensors;
    DNN_DEMAND(graph->capability >= 80, NOT_SUPPORTED_ARCH_MISMATCH);
    DNN_DEMAND(!tensors[DNN_SCALE].rank || tensors[DNN_SCALE].type == CUDNN_DATA_FLOAT,
               NOT_SUPPORTED_DATA_TYPE);
    for (int role = DNN_Y; role <= DNN_V; role++) {
        const dnn_tensor *tensor = &tensors[role];
        DNN_DEMAND(tensor->type == tensors[DNN_Q].type, NOT_SUPPORTED_DATA_TYPE);
        DNN_DEMAND(tensor->dims[3] % 8 == 0 && tensor->dims[3] <= 256, NOT_SUPPORTED_SHAPE);
        DNN_DEMAND(is_innermost(tensor, 3) && has_whole_vectors(tensor, 3), NOT_SUPPORTED_LAYOUT);
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_support(const dnn_engine *engine, const dnn_plan *graph) {
    const dnn_tensor *tensors = graph->operations[0].tensors;
    int64_t type = tensors[DNN_X].type;
    bool needs_ampere = type == CUDNN_DATA_BFLOAT16 ||
                        (type == CUDNN_DATA_FLOAT && engine->traits & DNN_TENSOR_CORES);
    DNN_DEMAND(tensors[DNN_W].type == type, NOT_SUPPORTED_DATA_TYPE);
    DNN_DEMAND(type != CUDNN_DATA_FLOAT || !(engine->traits & DNN_ONLY_16_BITS),
               NOT_SUPPORTED_DATA_TYPE);
    DNN_DEMAND(type == CUDNN_DATA_HALF || !(engine->traits & DNN_HALF_SUMS),
               NOT_SUPPORTED_DATA_TYPE);
    DNN_DEMAND(!needs_ampere || graph->capability >= 80, NOT_SUPPORTED_ARCH_MISMATCH);
    DNN_DEMAND(!(engine->traits & DNN_ONLY_HOPPER) || graph->capability == 90,
               NOT_SUPPORTED_ARCH_MISMATCH);
    DNN_DEMAND(!(engine->traits & DNN_COMPILED) || !library_is_missing(EMULATOR_NVRTC),
               NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING);
    return engine->form == ATTENTION ? check_attention(graph) : check_convolution(engine, graph);
}

/* ---- Descriptors ---- */

cudnnStatus_t dnn_finalize_heuristics(dnn_descriptor *self) {
    const dnn_meaning *graph = DNN_LINKED(self, ENGINEHEUR_OPERATION_GRAPH);
    cudnnBackendHeurMode_t mode =
        DNN_VALUE(self, ENGINEHEUR_MODE, cudnnBackendHeurMode_t, CUDNN_HEUR_MODES_COUNT);
    DNN_DEMAND(graph && (unsigned)mode < CUDNN_HEUR_MODES_COUNT, BAD_PARAM);
    dnn_load_cublaslt();
    self->is.plan = graph->plan;
    self->is.plan.mode = mode == CUDNN_HEUR_MODE_FALLBACK ? DNN_IN_FALLBACK : DNN_IN_MODE_A;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_finalize_engine(dnn_descriptor *self) {
    const dnn_meaning *graph = DNN_LINKED(self, ENGINE_OPERATION_GRAPH);
    DNN_DEMAND(graph && DNN_GIVEN(self, ENGINE_GLOBAL_INDEX).count, BAD_PARAM);
    dnn_load_cublaslt();
    self->is.plan = graph->plan;
    self->is.plan.engine = DNN_VALUE(self, ENGINE_GLOBAL_INDEX, int64_t, 0);
    const dnn_engine *engine = dnn_engine_of(&self->is.plan);
    DNN_DEMAND(engine, NOT_SUPPORTED);
    return check_support(engine, &self->is.plan);
}

cudnnStatus_t dnn_finalize_knob(dnn_descriptor *self) {
    cudnnBackendKnobType_t type =
        DNN_VALUE(self, KNOB_CHOICE_KNOB_TYPE, cudnnBackendKnobType_t, CUDNN_KNOB_TYPE_COUNTS);
    DNN_DEMAND((unsigned)type < CUDNN_KNOB_TYPE_COUNTS &&
                   DNN_GIVEN(self, KNOB_CHOICE_KNOB_VALUE).count,
               BAD_PARAM);
    self->is.knob = (dnn_knob){type, DNN_VALUE(self, KNOB_CHOICE_KNOB_VALUE, int64_t, 0)};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_finalize_configuration(dnn_descriptor *self) {
    const dnn_meaning *finalized = DNN_LINKED(self, ENGINECFG_ENGINE);
    DNN_DEMAND(finalized, BAD_PARAM);
    dnn_plan *plan = &self->is.plan;
    *plan = finalized->plan;
    const dnn_engine *engine = dnn_engine_of(plan);
    dnn_attribute given = DNN_GIVEN(self, ENGINECFG_KNOB_CHOICES);
    DNN_DEMAND(given.count <= engine->knob_count, NOT_SUPPORTED);
    plan->knob_count = given.count;
    for (int64_t i = 0; i < given.count; i++) {
        const dnn_meaning *choice = (const dnn_meaning *)given.values + i;
        DNN_DEMAND(choice->is_finalized, BAD_PARAM);
        bool is_in_range = false;
        for (int k = 0; k < engine->knob_count; k++)
            is_in_range |= choice->knob.type == engine->knobs[k].type && choice->knob.value >= 0 &&
                           choice->knob.value <= engine->knobs[k].value;
        DNN_DEMAND(is_in_range, NOT_SUPPORTED);
        plan->knobs[i] = choice->knob;
    }
    return CUDNN_STATUS_SUCCESS;
}

/* Mode A offers an engine that has knobs twice: with all at their largest, and at one less. */
static cudnnStatus_t tell_results(const dnn_meaning *is, const dnn_question *question) {
    enum { SETTINGS = 2 };
    dnn_meaning *results = runtime_allocate(SETTINGS * ENGINE_COUNT * sizeof *results);
    int count = 0, form = form_of(&is->plan);
    for (const dnn_engine *engine = engines; engine < engines + ENGINE_COUNT; engine++) {
        if (engine->form != form || !(engine->traits & is->plan.mode) ||
            check_support(engine, &is->plan))
            continue;
        int knob_count = is->plan.mode == DNN_IN_MODE_A ? engine->knob_count : 0;
        for (int setting = 0; setting < (knob_count ? SETTINGS : 1); setting++) {
            results[count] = *is;
            dnn_plan *plan = &results[count++].plan;
            plan->mode = 0;
            plan->engine = engine->number;
            plan->knob_count = knob_count;
            for (int k = 0; k < knob_count; k++)
                plan->knobs[k] =
                    (dnn_knob){engine->knobs[k].type, engine->knobs[k].value - setting};
        }
    }
    cudnnStatus_t status = dnn_answer(question, count, results);
    free(results);
    return status;
}

static cudnnStatus_t tell_knobs(const dnn_plan *plan, const dnn_question *question) {
    dnn_meaning knobs[DNN_MAX_KNOBS];
    for (int k = 0; k < plan->knob_count; k++)
        knobs[k] = (dnn_meaning){.is_finalized = true, .knob = plan->knobs[k]};
    return dnn_answer(question, plan->knob_count, knobs);
}

static cudnnStatus_t tell_notes(int traits, const dnn_question *question) {
    if (question->name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)
        return dnn_answer(question, (traits & DNN_COMPILED) != 0,
                          &(cudnnBackendBehaviorNote_t){CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION});
    cudnnBackendNumericalNote_t notes[2];
    int count = 0;
    if (traits & DNN_TENSOR_CORES)
        notes[count++] = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    if (traits & DNN_HALF_SUMS)
        notes[count++] = CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
    return dnn_answer(question, count, notes);
}

cudnnStatus_t dnn_tell_of_engines(const dnn_meaning *is, const dnn_question *question) {
    switch (question->name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS: return tell_results(is, question);
    case CUDNN_ATTR_ENGINECFG_ENGINE: return dnn_answer(question, 1, is);
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES: return tell_knobs(&is->plan, question);
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX: return dnn_answer(question, 1, &is->plan.engine);
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
        return tell_notes(dnn_engine_of(&is->plan)->traits, question);
    case CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE:
        return dnn_answer(question, 1, &(cudnnBackendKnobType_t){is->knob.type});
    case CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE: return dnn_answer(question, 1, &is->knob.value);
    default: return dnn_refuse(CUDNN_STATUS_NOT_SUPPORTED, "the double does not tell that");
    }
}
