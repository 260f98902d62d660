/* Execution plans: making them, their JSON, and checking and enqueuing a run. */
#include "base/table.h"
#include "double.h"
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- JSON: cuDNN's version, a checksum, and the plan's bytes in hexadecimal ---- */

#define JSON_START "{\"cudnnVersion\":"
#define JSON_PLAN "\"plan\":\""

static const char digits[] = "0123456789abcdef";

static char *write_json(const dnn_plan *plan, int version) {
    size_t size =
        offsetof(dnn_plan, operations) + (size_t)plan->operation_count * sizeof *plan->operations;
    const unsigned char *bytes = (const unsigned char *)plan;
    char *json = runtime_allocate(2 * size + 128), *end = json;
    end += sprintf(end, JSON_START "%d,\"checksum\":\"%016" PRIx64 "\"," JSON_PLAN, version,
                   nb_hash_bytes(plan, size));
    for (size_t i = 0; i < size; i++) {
        *end++ = digits[bytes[i] >> 4];
        *end++ = digits[bytes[i] & 15];
    }
    stpcpy(end, "\"}");
    return json;
}

/* A text is whole if writing what was read from it gives the same text. */
static cudnnStatus_t read_json(const char *json, dnn_plan *plan) {
    const char *at = strstr(json, JSON_PLAN);
    DNN_DEMAND(at && !strncmp(json, JSON_START, strlen(JSON_START)), BAD_PARAM);
    int version = (int)strtol(json + strlen(JSON_START), NULL, 10);
    at += strlen(JSON_PLAN);
    size_t size = strspn(at, digits) / 2;
    DNN_DEMAND(size <= sizeof *plan, BAD_PARAM);
    for (size_t i = 0; i < size; i++, at += 2)
        ((unsigned char *)plan)[i] = (unsigned char)strtol((char[]){at[0], at[1], 0}, NULL, 16);
    DNN_DEMAND(plan->operation_count > 0 && plan->operation_count <= DNN_MAX_OPERATIONS, BAD_PARAM);
    char *again = write_json(plan, version);
    bool is_whole = !strcmp(json, again);
    free(again);
    DNN_DEMAND(is_whole, BAD_PARAM);
    DNN_DEMAND(version == library_version(EMULATOR_CUDNN), SERIALIZATION_VERSION_MISMATCH);
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Plans ---- */

static void count_compilation(void) {
    LOCKED();
    runtime_counts.compilations++;
}

cudnnStatus_t dnn_finalize_plan(dnn_descriptor *self) {
    const dnn_meaning *configuration = DNN_LINKED(self, EXECUTION_PLAN_ENGINE_CONFIG);
    dnn_attribute json = DNN_GIVEN(self, EXECUTION_PLAN_JSON_REPRESENTATION);
    dnn_plan *plan = &self->is.plan;
    DNN_DEMAND(self->is.handle && !configuration != !json.count, BAD_PARAM);
    dnn_load_cublaslt();
    if (configuration) {
        *plan = configuration->plan;
    } else {
        DNN_DEMAND(memchr(json.values, '\0', (size_t)json.count), BAD_PARAM);
        DNN_TRY(read_json(json.values, plan));
    }
    DNN_DEMAND(plan->capability == self->is.handle->capability, NOT_SUPPORTED_ARCH_MISMATCH);
    if (library_alteration(EMULATOR_CUDNN, plan->engine).conduct == EMULATOR_DOES_NOT_COMPILE)
        return dnn_refuse(CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED, "a test has it fail");
    if (configuration && dnn_engine_of(plan)->traits & DNN_COMPILED)
        count_compilation();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_tell_of_plan(const dnn_meaning *is, const dnn_question *question) {
    if (question->name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        return dnn_answer(question, 1, &(int64_t){dnn_workspace_size(&is->plan)});
    DNN_DEMAND(question->name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, NOT_SUPPORTED);
    char *json = write_json(&is->plan, library_version(EMULATOR_CUDNN));
    cudnnStatus_t status = dnn_answer(question, (int64_t)strlen(json) + 1, json);
    free(json);
    return status;
}

/* ---- Running ---- */

cudnnStatus_t dnn_finalize_pack(dnn_descriptor *self) {
    dnn_attribute uids = DNN_GIVEN(self, VARIANT_PACK_UNIQUE_IDS),
                  addresses = DNN_GIVEN(self, VARIANT_PACK_DATA_POINTERS);
    DNN_DEMAND(uids.count && uids.count == addresses.count, BAD_PARAM);
    dnn_pack *pack = &self->is.pack;
    pack->count = uids.count;
    pack->workspace = DNN_VALUE(self, VARIANT_PACK_WORKSPACE, void *, NULL);
    memcpy(pack->uids, uids.values, (size_t)uids.count * sizeof *pack->uids);
    memcpy((void *)pack->addresses, addresses.values, (size_t)uids.count * sizeof *pack->addresses);
    for (int64_t i = 0; i < pack->count; i++)
        for (int64_t k = 0; k < i; k++)
            DNN_DEMAND(pack->uids[i] != pack->uids[k], BAD_PARAM_DUPLICATED_ENTRIES);
    return CUDNN_STATUS_SUCCESS;
}

static void *address_in(const dnn_pack *pack, int64_t uid) {
    for (int64_t i = 0; i < pack->count; i++)
        if (pack->uids[i] == uid)
            return pack->addresses[i];
    return NULL;
}

typedef struct span {
    uintptr_t start, size;
} span;

static span span_of(const dnn_tensor *tensor, const void *address) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        last += (tensor->dims[axis] - 1) * tensor->strides[axis];
    return (span){(uintptr_t)address, (uintptr_t)((last + 1) * dnn_element_size(tensor))};
}

static bool overlap(span a, span b) {
    return a.size && b.size && a.start < b.start + b.size && b.start < a.start + a.size;
}

static library_tensor placed(const dnn_tensor *tensor, const dnn_pack *pack) {
    library_tensor made = {address_in(pack, tensor->uid), (size_t)dnn_element_size(tensor),
                           .rank = (int)tensor->rank};
    memcpy(made.dims, tensor->dims, sizeof made.dims);
    memcpy(made.strides, tensor->strides, sizeof made.strides);
    return made;
}

/* A kernel can also reach pinned host memory, whose end the emulator does not tell. */
static bool is_reachable(const void *address, size_t size) {
    struct cudaPointerAttributes found;
    return memory_room(address) >= size ||
           (!cudaPointerGetAttributes(&found, address) && found.type == cudaMemoryTypeHost);
}

/* The real one cannot know where memory ends, and would fault or corrupt what the double refuses.
 */
static cudnnStatus_t bind_tensors(dnn_launch *launch, const dnn_pack *pack, span workspace) {
    const dnn_plan *plan = &launch->plan;
    const dnn_tensor *y = &plan->operations[plan->operation_count - 1].tensors[DNN_Y];
    span result = span_of(y, address_in(pack, y->uid));
    for (int64_t i = 0; i < plan->operation_count; i++) {
        for (int role = 0; role < DNN_ROLES; role++) {
            const dnn_tensor *tensor = &plan->operations[i].tensors[role];
            if (!tensor->rank || tensor->is_virtual)
                continue;
            void *address = address_in(pack, tensor->uid);
            span bytes = span_of(tensor, address);
            DNN_DEMAND(address, BAD_PARAM_NULL_POINTER);
            if (tensor->is_by_value) {
                DNN_DEMAND(memory_room(address) == 0, BAD_PARAM);
                memcpy(&launch->values[i][role], address, bytes.size);
                continue;
            }
            /* Only a pointwise operation can work in place. */
            bool is_in_place =
                (i > 0 || tensor == y) && bytes.start == result.start && bytes.size == result.size;
            DNN_DEMAND(bytes.start % (uintptr_t)tensor->alignment == 0,
                       BAD_PARAM_MISALIGNED_POINTER);
            DNN_DEMAND(is_reachable(address, bytes.size), BAD_PARAM_OUT_OF_BOUND);
            DNN_DEMAND(!overlap(bytes, workspace) &&
                           (is_in_place ||
                            !library_tensors_overlap(placed(tensor, pack), placed(y, pack))),
                       BAD_PARAM);
            launch->addresses[i][role] = address;
        }
    }
    return CUDNN_STATUS_SUCCESS;
}

static void write_nothing(const void *launch) {
    (void)launch;
}

static cudnnStatus_t enqueue(cudnnHandle_t handle, const dnn_plan *plan, const dnn_pack *pack) {
    dnn_launch launch = {.plan = *plan, .workspace = pack->workspace};
    span workspace = {(uintptr_t)pack->workspace, (uintptr_t)dnn_workspace_size(plan)};
    DNN_TRY(dnn_intercept(EMULATOR_CUDNN_EXECUTES));
    if (workspace.size) {
        DNN_DEMAND(workspace.start, BAD_PARAM_NULL_POINTER);
        DNN_DEMAND(workspace.start % DNN_VECTOR_BYTES == 0, BAD_PARAM_MISALIGNED_POINTER);
        DNN_DEMAND(is_reachable(pack->workspace, workspace.size), BAD_PARAM_SIZE_INSUFFICIENT);
    }
    DNN_TRY(bind_tensors(&launch, pack, workspace));
    emulator_alteration altered = library_alteration(EMULATOR_CUDNN, plan->engine);
    launch.hides_nans = altered.conduct == EMULATOR_HIDES_NANS;
    DNN_DEMAND(altered.conduct != EMULATOR_DECLINES, NOT_SUPPORTED);
    DNN_DEMAND(altered.conduct != EMULATOR_FAILS, EXECUTION_FAILED);
    cudaError_t error =
        library_enqueue(EMULATOR_CUDNN, handle->stream,
                        altered.conduct == EMULATOR_WRITES_NOTHING ? write_nothing : dnn_compute,
                        &launch, sizeof launch, altered.milliseconds);
    DNN_DEMAND(error == cudaSuccess, EXECUTION_FAILED_CUDART);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_execute(cudnnHandle_t handle, dnn_descriptor *plan, dnn_descriptor *pack) {
    DNN_DEMAND(handle, BAD_PARAM_NULL_POINTER);
    DNN_TRY(dnn_check_kind(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
    DNN_TRY(dnn_check_kind(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
    DNN_DEMAND(plan->is.is_finalized && pack->is.is_finalized, BAD_PARAM_NOT_FINALIZED);
    runtime_check_object(&plan->is.handle->object, "plan's cuDNN handle");
    DNN_DEMAND(plan->is.handle->object.device == handle->object.device, BAD_PARAM);
    dnn_begin_use(handle);
    if (atomic_exchange(&plan->is_executing, true))
        runtime_fault("two threads execute one cuDNN plan at the same time");
    cudnnStatus_t status = enqueue(handle, &plan->is.plan, &pack->is.pack);
    plan->is_executing = false;
    dnn_end_use(handle);
    return status;
}
