/* Runs as CUDA graphs. A graph that keeps its launches takes other sizes and addresses with no new
 * capture: the run is gone through again, and each kernel node that differs gets its new
 * parameters, which is far cheaper than a new graph. */
#include "targets/cuda/runtime/recording.h"

/* One of netbuild's kernels; or with no `node`, a step that calls a library or a plugin. */
typedef struct {
    cudaGraphNode_t node;
    const void *code; /* the kernel, or the tactic */
    dim3 grid;
    size_t first, count; /* among the words: its arguments, or what decides the calls */
} kept_launch;

struct nb_recording {
    cudaGraphExec_t executable;
    cudaGraph_t graph; /* that it was instantiated from, while that has the nodes of `launches` */
    NB_VECTOR(kept_launch) launches;
    NB_VECTOR(int64_t) words;
};

typedef struct {
    nb_recording *recording;
    bool updates;     /* else it captures */
    bool differs;     /* in more than kernels' parameters, so the update is given up */
    bool moves_call;  /* likewise, but only in the addresses of a call */
    bool lacks_nodes; /* a kernel has changed, and there is no `graph` */
    size_t next;
} recorder;

/* Of the run that this thread is enqueuing, if its graph keeps its launches. */
static _Thread_local recorder *active;

/* ---- Launching ---- */

static nb_status keep(nb_recording *r, kept_launch launch, const int64_t *words) {
    launch.first = r->words.count;
    if (!NB_RESERVE(&r->words, launch.first + launch.count) || !NB_APPEND(&r->launches, launch))
        return NB_ERROR_OUT_OF_MEMORY;
    memcpy(r->words.items + launch.first, words, launch.count * sizeof *words);
    r->words.count += launch.count;
    return NB_OK;
}

/* The next one, if it runs the same code. */
static kept_launch *counterpart(recorder *r, const void *code, size_t count) {
    kept_launch *kept =
        r->next < r->recording->launches.count ? &r->recording->launches.items[r->next++] : NULL;
    r->differs |= !kept || kept->code != code || kept->count != count;
    return r->differs ? NULL : kept;
}

static bool has_words(const nb_recording *r, const kept_launch *kept, const int64_t *words) {
    return memcmp(r->words.items + kept->first, words, kept->count * sizeof *words) == 0;
}

/* NULL if the capture is spoiled, or the driver cannot tell. */
static cudaGraphNode_t latest_node(nb_stream stream) {
    enum cudaStreamCaptureStatus status;
    const cudaGraphNode_t *nodes = NULL;
    size_t count = 0;
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData *edges;
    cudaError_t error =
        cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &nodes, &edges, &count);
#else
    cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &nodes, &count);
#endif
    if (error != cudaSuccess)
        cudaGetLastError();
    return error == cudaSuccess && status == cudaStreamCaptureStatusActive && count == 1 ? nodes[0]
                                                                                         : NULL;
}

static void update_node(recorder *r, const cudaLaunchConfig_t *config, const void *kernel,
                        int64_t *words, size_t count) {
    kept_launch *kept = counterpart(r, kernel, count);
    if (!kept || (has_words(r->recording, kept, words) &&
                  memcmp(&kept->grid, &config->gridDim, sizeof kept->grid) == 0))
        return;
    if ((r->lacks_nodes = !r->recording->graph))
        return;
    struct cudaKernelNodeParams parameters = {(void *)kernel, config->gridDim, config->blockDim,
                                              (unsigned)config->dynamicSmemBytes,
                                              .kernelParams = (void *[]){words}};
    cudaError_t error =
        cudaGraphExecKernelNodeSetParams(r->recording->executable, kept->node, &parameters);
    if ((r->differs = error != cudaSuccess)) {
        cudaGetLastError();
        nb_log(NB_LOG_VERBOSE, "a graph's node cannot be updated: %s", cudaGetErrorString(error));
        return;
    }
    kept->grid = config->gridDim;
    memcpy(r->recording->words.items + kept->first, words, count * sizeof *words);
}

nb_status nb_cuda_launch_kernel(const cudaLaunchConfig_t *config, const void *kernel,
                                int64_t *words, size_t count) {
    if (active && active->updates) {
        update_node(active, config, kernel, words, count);
        return NB_OK;
    }
    NB_TRY(NB_CUDA(cudaLaunchKernelExC, config, kernel, (void *[]){words}));
    if (!active)
        return NB_OK;
    kept_launch launch = {latest_node(config->stream), kernel, config->gridDim, .count = count};
    active->differs |= !launch.node;
    return keep(active->recording, launch, words);
}

nb_status nb_cuda_launch_step(const nb_tactic *tactic, const nb_launch *launch) {
    recorder *r = active;
    if (!r || !tactic->calls_others)
        return tactic->methods->launch(tactic, launch);
    int64_t words[NB_MAX_SLOTS + 2] = {launch->pdl_independent, (intptr_t)launch->workspace};
    size_t count = 2;
    for (int slot = 0; slot < tactic->problem.step->operand_count; slot++)
        words[count++] = (intptr_t)launch->slots[slot];
    if (r->updates) {
        const kept_launch *kept = counterpart(r, tactic, count);
        r->moves_call |= kept && !has_words(r->recording, kept, words);
        return NB_OK;
    }
    active = NULL;
    nb_status status = tactic->methods->launch(tactic, launch);
    active = r;
    NB_TRY(status);
    return keep(r->recording, (kept_launch){.code = tactic, .count = count}, words);
}

/* ---- Recording ---- */

static nb_status go_through(const nb_recorded_run *run, recorder *r) {
    recorder *around = active; /* a plugin may run a context of its own */
    nb_status status = NB_OK;
    active = r;
    for (int i = 0; status == NB_OK && i < run->repeats; i++)
        status = run->enqueue(run->state, run->stream);
    active = around;
    return status;
}

static void drop_nodes(nb_recording *r) {
    if (r->graph)
        cudaGraphDestroy(r->graph);
    r->graph = NULL;
}

/* Launches in flight still finish. */
static void drop_graph(nb_recording *r) {
    if (r->executable)
        cudaGraphExecDestroy(r->executable);
    r->executable = NULL;
    drop_nodes(r);
}

static nb_status instantiate(nb_recording *r, cudaGraph_t captured, bool *is_new) {
    cudaGraphExecUpdateResultInfo outcome;
    *is_new =
        !r->executable || cudaGraphExecUpdate(r->executable, captured, &outcome) != cudaSuccess;
    if (!*is_new)
        return NB_OK;
    if (r->executable)
        cudaGetLastError();
    drop_graph(r);
    return NB_CUDA(cudaGraphInstantiate, &r->executable, captured, 0);
}

/* A cudaDeviceSynchronize in any thread spoils a capture, and then `*is_recorded` stays false. */
static nb_status capture(const nb_recorded_run *run, nb_recording *r, bool *is_recorded) {
    drop_nodes(r);
    r->launches.count = r->words.count = 0;
    recorder keeping = {r, .updates = false};
    NB_TRY(NB_CUDA(cudaStreamBeginCapture, run->stream, cudaStreamCaptureModeRelaxed));
    nb_status status = go_through(run, run->keeps_launches ? &keeping : NULL);
    cudaGraph_t captured = NULL;
    cudaError_t ended = cudaStreamEndCapture(run->stream, &captured);
    if (ended == cudaErrorStreamCaptureInvalidated) {
        cudaGetLastError();
        nb_log(NB_LOG_VERBOSE, "a call that waits for the GPU spoiled the recording of a graph");
        return NB_OK;
    }
    bool is_new = false;
    if (status == NB_OK)
        status = nb_cuda_check(ended, "cudaStreamEndCapture");
    if (status == NB_OK)
        status = instantiate(r, captured, &is_new);
    if (status == NB_OK && run->keeps_launches && is_new && !keeping.differs)
        r->graph = captured;
    else if (captured)
        cudaGraphDestroy(captured);
    *is_recorded = status == NB_OK;
    return status;
}

/* Nodes are known only by the graph that was instantiated. So an executable one is given another
 * capture only if a call has moved, which its nodes could not have followed anyway. */
nb_status nb_cuda_record_run(const nb_recorded_run *run, nb_recording **recording,
                             bool *is_recorded) {
    *is_recorded = false;
    if (!*recording && !(*recording = NB_NEW(nb_recording, 1)))
        return NB_ERROR_OUT_OF_MEMORY;
    nb_recording *r = *recording;
    recorder found = {r, .updates = true};
    if (r->launches.count) {
        NB_TRY(go_through(run, &found));
        *is_recorded = !found.differs && !found.moves_call && !found.lacks_nodes &&
                       found.next == r->launches.count;
    }
    if (*is_recorded)
        return NB_OK;
    if (run->keeps_launches && !found.moves_call)
        drop_graph(r);
    nb_status status = capture(run, r, is_recorded);
    if (!*is_recorded)
        r->launches.count = 0;
    return status;
}

nb_status nb_cuda_replay(void *recording, nb_stream stream) {
    return NB_CUDA(cudaGraphLaunch, ((const nb_recording *)recording)->executable, stream);
}

nb_status nb_cuda_upload(const nb_recording *recording, nb_stream stream) {
    return NB_CUDA(cudaGraphUpload, recording->executable, stream);
}

void nb_cuda_destroy_recording(nb_recording *recording) {
    if (!recording)
        return;
    drop_graph(recording);
    nb_free(recording->launches.items);
    nb_free(recording->words.items);
    nb_free(recording);
}
