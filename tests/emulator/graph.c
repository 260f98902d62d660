/* Stream capture and graphs. A graph is its works in the order of their capture. */
#include "runtime.h"
#include <stdlib.h>

struct CUgraphExec_st {
    runtime_object object;
    work_list works;
    cudaGraph_t original; /* that it was instantiated from */
};

/* Its address also identifies the thread. */
static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

cudaError_t capture_forbid(cudaStream_t stream, const char *reason) {
    if (!stream->capture)
        return cudaSuccess;
    stream->capture->invalidated = true;
    return runtime_refuse(cudaErrorStreamCaptureUnsupported, reason);
}

bool emulator_is_capturing(void) {
    LOCKED();
    cudaStream_t stream = stream_newest;
    while (stream && !(stream->capture && !stream->capture->invalidated))
        stream = stream->older;
    return stream != NULL;
}

cudaError_t capture_forbid_unsafe(const char *reason) {
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return cudaSuccess;
    for (cudaStream_t stream = stream_newest; stream; stream = stream->older) {
        const stream_capture *capture = stream->capture;
        if (!capture || capture->mode == cudaStreamCaptureModeRelaxed)
            continue;
        if (capture->thread == &thread_mode || (capture->mode == cudaStreamCaptureModeGlobal &&
                                                thread_mode == cudaStreamCaptureModeGlobal))
            return capture_forbid(stream, reason);
    }
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    LOCKED();
    const stream_capture *capture = stream_resolve(stream)->capture;
    if (!stream || stream == cudaStreamLegacy)
        for (cudaStream_t other = stream_newest; other; other = other->older)
            if (other->blocking && other->capture && other->object.device == runtime_device)
                return runtime_refuse(cudaErrorStreamCaptureImplicit, NULL);
    *pCaptureStatus = cudaStreamCaptureStatusNone;
    if (capture)
        *pCaptureStatus = capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                               : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    LOCKED();
    if (!stream || stream == cudaStreamLegacy)
        return runtime_refuse(cudaErrorStreamCaptureUnsupported, "capturing the legacy stream");
    stream = stream_resolve(stream);
    if (stream->capture)
        return runtime_refuse(cudaErrorIllegalState, "the stream is capturing already");
    stream_capture capture = {.origin = stream, .mode = mode, .thread = &thread_mode};
    runtime_counts.captures++;
    stream->capture = runtime_copy(&capture, sizeof capture);
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     enum cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *graph_out,
                                     const cudaGraphNode_t **dependencies_out,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edgeData_out,
#endif
                                     size_t *numDependencies_out) {
    LOCKED();
    if (id_out || graph_out)
        runtime_fault("only the dependencies of a capture are emulated");
    RUNTIME_TRY(cudaStreamIsCapturing(stream, captureStatus_out));
    if (*captureStatus_out != cudaStreamCaptureStatusActive)
        return cudaSuccess;
    const work_list *works = &stream_resolve(stream)->capture->works;
#if CUDART_VERSION >= 13000
    static const cudaGraphEdgeData ordinary;
    *edgeData_out = &ordinary;
#endif
    *dependencies_out = (const cudaGraphNode_t *)&works->last;
    *numDependencies_out = works->last != NULL;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    LOCKED();
    stream = stream_resolve(stream);
    *pGraph = NULL;
    if (!stream->capture)
        return runtime_refuse(cudaErrorIllegalState, "the stream is not capturing");
    if (stream->capture->origin != stream)
        return runtime_refuse(cudaErrorStreamCaptureUnmatched, "another stream began the capture");
    stream_capture *open = stream->capture, capture = *open;
    for (cudaStream_t other = stream_newest; other; other = other->older)
        if (other->capture == open)
            other->capture = NULL;
    free(open);
    if (capture.invalidated) {
        work_list_clear(&capture.works);
        return runtime_refuse(cudaErrorStreamCaptureInvalidated, NULL);
    }
    *pGraph = runtime_create_object(sizeof **pGraph);
    (*pGraph)->works = capture.works;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    LOCKED();
    runtime_destroy_object((runtime_object *)graph, "graph");
    work_list_clear(&graph->works);
    return cudaSuccess;
}

static void take_works(cudaGraphExec_t executable, cudaGraph_t graph) {
    work_list_clear(&executable->works);
    for (const work *item = graph->works.first; item; item = item->next)
        work_list_append(&executable->works, item);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    LOCKED();
    (void)flags;
    runtime_check_object((runtime_object *)graph, "graph");
    *pGraphExec = runtime_create_object(sizeof **pGraphExec);
    take_works(*pGraphExec, graph);
    (*pGraphExec)->original = graph;
    runtime_counts.instantiations++;
    runtime_counts.live_graphs++;
    return cudaSuccess;
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t hGraphExec, cudaGraph_t hGraph,
                                cudaGraphExecUpdateResultInfo *resultInfo) {
    LOCKED();
    runtime_check_object((runtime_object *)hGraphExec, "graph");
    runtime_check_object((runtime_object *)hGraph, "graph");
    const work *old = hGraphExec->works.first, *fresh = hGraph->works.first;
    while (old && fresh && old->kind == fresh->kind) {
        old = old->next;
        fresh = fresh->next;
    }
    *resultInfo = (cudaGraphExecUpdateResultInfo){.result = cudaGraphExecUpdateSuccess};
    if (old || fresh) {
        resultInfo->result = cudaGraphExecUpdateErrorTopologyChanged;
        return runtime_refuse(cudaErrorGraphExecUpdateFailure, NULL);
    }
    take_works(hGraphExec, hGraph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t hGraphExec, cudaGraphNode_t node,
                                             const struct cudaKernelNodeParams *pNodeParams) {
    LOCKED();
    runtime_check_object((runtime_object *)hGraphExec, "graph");
    runtime_check_object((runtime_object *)hGraphExec->original, "graph");
    const work *original = hGraphExec->original->works.first;
    work *item = hGraphExec->works.first;
    for (; original && original != (const work *)node; original = original->next)
        item = item->next;
    if (!original || item->kind != WORK_KERNEL)
        return runtime_refuse(cudaErrorInvalidValue, "no such kernel node in the original graph");
    RUNTIME_TRY(kernel_set_parameters(item, pNodeParams));
    runtime_counts.node_updates++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    LOCKED();
    runtime_check_object((runtime_object *)graphExec, "graph");
    stream = stream_resolve(stream);
    RUNTIME_TRY(capture_forbid(stream, "launching a graph into a capture"));
    for (const work *item = graphExec->works.first; item; item = item->next) {
        work copy = *item;
        copy.graph_launch = runtime_counts.graph_launches + 1;
        RUNTIME_TRY(stream_enqueue(stream, &copy));
    }
    runtime_counts.graph_launches++;
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    LOCKED();
    runtime_check_object((runtime_object *)graphExec, "graph");
    return capture_forbid(stream_resolve(stream), "uploading a graph in a capture");
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    LOCKED();
    runtime_destroy_object((runtime_object *)graphExec, "graph");
    work_list_clear(&graphExec->works);
    runtime_counts.live_graphs--;
    return cudaSuccess;
}
