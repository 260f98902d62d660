/* Serves an engine file from several threads, each with a context and a stream of its own.
 *
 *     netbuild build digits/model.onnx -o digits.engine --self-test \
 *         --min-shapes image:1x1x8x8 --opt-shapes image:8x1x8x8 --max-shapes image:16x1x8x8
 *     serve_engine [--threads 4] [--requests 1000] [--gpu 0] digits.engine
 *
 * Axis 0 of every input and output has to be the batch. The requests are made up: their batches
 * vary, some are too large, and each answer is checked. No failure while serving ends the process
 * on the spot: a bad request is refused, and a broken device stops the server in good order.
 *
 * The workers' runs overlap, so each context keeps scratch memory of its own; those that take turns
 * could share it, with nb_context_set_device_memory. A worker that uploaded on a second stream
 * would also need nb_context_set_input_consumed_event. */
#include "gpu.h"
#include "options.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

enum { MOST_TENSORS = 64, MOST_THREADS = 64 };

static int threads = 4, requests = 1000, gpu;

static const command_line usage = {"ENGINE",
                                   1,
                                   1,
                                   {{"threads", "that serve", &threads, 1, MOST_THREADS, NULL},
                                    {"requests", "to make up", &requests, 1, 100000000, NULL},
                                    {"gpu", "for a CUDA engine", &gpu, 0, 255, NULL}}};

typedef struct {
    nb_io_info info;
    nb_array sample; /* of the largest batch: an input, or the output that it gives */
    size_t item_size;
} tensor;

/* The threads share this, and only read it. */
typedef struct {
    nb_engine *engine;
    int32_t count;
    tensor tensors[MOST_TENSORS];
    int64_t least_batch, most_batch;
} service;

typedef struct {
    const service *service;
    nb_context *context;
    nb_stream stream; /* NULL on the CPU */
    void *host[MOST_TENSORS], *device[MOST_TENSORS];
    char error[1024];
} worker;

/* Items `first` to `first + batch` of the samples. */
typedef struct {
    int64_t first, batch;
} request;

static atomic_int next_request, answered, refused;
static atomic_bool stopping, failed;

/* ---- A worker: nothing here exits ---- */

/* nb_last_error() is the thread's own, and lasts only until its next call. */
static nb_status note(worker *w, nb_status status, const char *message) {
    snprintf(w->error, sizeof w->error, "%s", message);
    return status;
}

#define TRY(w, call)                                                                               \
    do {                                                                                           \
        nb_status status_ = (call);                                                                \
        if (status_ != NB_OK)                                                                      \
            return note(w, status_, nb_last_error());                                              \
    } while (0)

#ifndef WITHOUT_CUDA
#define TRY_CUDA(w, call)                                                                          \
    do {                                                                                           \
        cudaError_t error_ = (call);                                                               \
        if (error_ != cudaSuccess)                                                                 \
            return note(                                                                           \
                w, error_ == cudaErrorMemoryAllocation ? NB_ERROR_OUT_OF_MEMORY : NB_ERROR_DEVICE, \
                cudaGetErrorString(error_));                                                       \
    } while (0)

static nb_status start_on_gpu(worker *w) {
    const service *s = w->service;
    TRY_CUDA(w, cudaSetDevice(nb_engine_device(s->engine))); /* a new thread starts on GPU 0 */
    TRY_CUDA(w, cudaStreamCreateWithFlags(&w->stream, cudaStreamNonBlocking));
    for (int32_t i = 0; i < s->count; i++) {
        TRY_CUDA(w, cudaMallocHost(&w->host[i], nb_array_size(&s->tensors[i].sample)));
        TRY_CUDA(w, cudaMalloc(&w->device[i], nb_array_size(&s->tensors[i].sample)));
        TRY(w, nb_context_set_tensor_address(w->context, s->tensors[i].info.name, w->device[i]));
    }
    return NB_OK;
}

static nb_status enqueue(worker *w, int64_t batch) {
    const tensor *t = w->service->tensors;
    int32_t i = 0;
    for (; t[i].info.is_input; i++)
        TRY_CUDA(w, cudaMemcpyAsync(w->device[i], w->host[i], batch * t[i].item_size,
                                    cudaMemcpyHostToDevice, w->stream));
    TRY(w, nb_context_execute_async(w->context, w->stream));
    for (; i < w->service->count; i++)
        TRY_CUDA(w, cudaMemcpyAsync(w->host[i], w->device[i], batch * t[i].item_size,
                                    cudaMemcpyDeviceToHost, w->stream));
    return NB_OK;
}
#endif

/* The buffers are made here, for the largest batch, so that a lack of it shows at once. */
static nb_status start(worker *w) {
    const service *s = w->service;
    TRY(w, nb_context_create(s->engine, NULL, &w->context));
#ifndef WITHOUT_CUDA
    if (nb_engine_target(s->engine) == NB_TARGET_CUDA)
        return start_on_gpu(w);
#endif
    for (int32_t i = 0; i < s->count; i++) {
        if (!(w->host[i] = malloc(nb_array_size(&s->tensors[i].sample))))
            return note(w, NB_ERROR_OUT_OF_MEMORY, "out of host memory");
        TRY(w, nb_context_set_tensor_address(w->context, s->tensors[i].info.name, w->host[i]));
    }
    return NB_OK;
}

/* Also takes a worker that started only in part, or whose device is broken. */
static void stop(worker *w) {
    nb_context_destroy(w->context);
#ifndef WITHOUT_CUDA
    if (w->stream) {
        for (int32_t i = 0; i < w->service->count; i++) {
            cudaFree(w->device[i]);
            cudaFreeHost(w->host[i]);
        }
        cudaStreamDestroy(w->stream);
        return;
    }
#endif
    for (int32_t i = 0; i < w->service->count; i++)
        free(w->host[i]);
}

/* Leaves the outputs in the worker's host buffers. */
static nb_status infer(worker *w, request r) {
    const tensor *t = w->service->tensors;
    for (int32_t i = 0; t[i].info.is_input; i++) {
        nb_dims shape = t[i].sample.shape;
        shape.d[0] = r.batch;
        /* This comes first, as it is what refuses a batch that the buffers have no room for. */
        TRY(w, nb_context_set_input_shape(w->context, t[i].info.name, shape));
        memcpy(w->host[i], (char *)t[i].sample.data + r.first * t[i].item_size,
               r.batch * t[i].item_size);
    }
#ifndef WITHOUT_CUDA
    if (w->stream) {
        nb_status status = enqueue(w, r.batch);
        /* Even after a failure, copies may be using the buffers. A kernel's fault shows here. */
        TRY_CUDA(w, cudaStreamSynchronize(w->stream));
        return status;
    }
#endif
    TRY(w, nb_context_execute_async(w->context, NULL));
    return NB_OK;
}

/* Stands for sending the reply. Another batch may run by other kernels, so last digits differ. */
static nb_status check_answer(worker *w, request r) {
    for (int32_t i = 0; i < w->service->count; i++) {
        const tensor *t = &w->service->tensors[i];
        if (t->info.is_input)
            continue;
        nb_array expected = t->sample;
        expected.shape.d[0] = r.batch;
        expected.data = (char *)t->sample.data + r.first * t->item_size;
        nb_array actual = expected;
        actual.data = w->host[i];
        nb_comparison comparison;
        TRY(w, nb_array_compare(&actual, &expected,
                                &(nb_tolerance){.relative = 4e-2, .scaled = 4e-2}, &comparison));
        if (comparison.mismatches)
            return note(w, NB_ERROR_INTERNAL, "an answer differs from the sample's");
    }
    return NB_OK;
}

static request make_up_request(const service *s, int number) {
    if (number % 250 == 9)
        return (request){0, s->most_batch + 1};
    uint32_t noise = (uint32_t)number * 2654435761U;
    int64_t batch = s->least_batch + (noise >> 16) % (s->most_batch - s->least_batch + 1);
    return (request){number % (s->most_batch - batch + 1), batch};
}

/* Fails only if the server cannot go on. */
static nb_status handle(worker *w, int number) {
    request r = make_up_request(w->service, number);
    nb_status status = infer(w, r);
    if (status == NB_OK) {
        answered++;
        return check_answer(w, r);
    }
    bool is_clients_fault = status == NB_ERROR_INVALID_ARGUMENT && r.batch > w->service->most_batch;
    if (!is_clients_fault && status != NB_ERROR_OUT_OF_MEMORY)
        return status;
    printf("Request %d is refused: %s\n", number, w->error);
    refused++;
    return NB_OK; /* the context is as good as before */
}

static void *serve(void *shared) {
    worker w = {.service = shared};
    nb_status status = start(&w);
    if (status == NB_OK) /* the first run loads kernels, which no client should wait for */
        status = infer(&w, (request){0, w.service->most_batch});
    for (int number; status == NB_OK && !stopping && (number = next_request++) < requests;)
        status = handle(&w, number);
    /* A fault on the GPU breaks CUDA for the whole process, and only a new process recovers. */
    if (status != NB_OK) {
        fprintf(stderr, "A worker failed (%s): %s\n", nb_status_name(status), w.error);
        failed = stopping = true;
    }
    stop(&w);
    return NULL;
}

/* ---- Starting up: a failure here ends the process, before it has taken any request ---- */

static void log_message(void *user, nb_severity severity, const char *message) {
    (void)user, (void)severity;
    fprintf(stderr, "netbuild: %s\n", message);
}

static void ask_to_stop(int signal_number) {
    (void)signal_number;
    stopping = true;
}

static nb_engine *load(const char *path) {
    nb_device_info cpu;
    CHECK(nb_target_get_device_info(NB_TARGET_CPU, 0, &cpu));
    int share = cpu.processors > threads ? cpu.processors / threads : 1; /* of the cores */
    nb_load_options options = {.use_device = gpu > 0, .device = gpu, .threads = share};
    nb_engine *engine;
    nb_status status = nb_engine_load(path, &options, &engine);
    require(status == NB_OK, "cannot serve", nb_last_error());

    /* An engine that was built with a self-test shows whether this machine gives its answers. */
    if (nb_engine_has_self_test(engine)) {
        status = nb_engine_run_self_test(engine, NULL, NULL);
        require(status == NB_OK, "cannot serve", nb_last_error());
        puts("The engine passed its self-test");
    }
    return engine;
}

/* Makes up the inputs of the largest batch, and runs them once for the outputs to expect. */
static void make_samples(service *s) {
    nb_context *context;
    CHECK(nb_context_create(s->engine, NULL, &context));
    s->count = nb_engine_io_count(s->engine);
    require(s->count <= MOST_TENSORS, "cannot serve", "the engine has too many tensors");
    for (int32_t i = 0; i < s->count; i++) {
        tensor *t = &s->tensors[i];
        nb_dims least, shape, most;
        CHECK(nb_engine_get_io_info(s->engine, i, &t->info));
        CHECK(nb_engine_get_profile_shape(s->engine, 0, t->info.name, &least, &shape, &most));
        if (i == 0) {
            s->least_batch = least.d[0] > 1 ? least.d[0] : 1;
            s->most_batch = most.d[0];
        }
        require(shape.rank > 0 && most.d[0] == s->most_batch && least.d[0] <= s->least_batch &&
                    most.d[0] > 0 && !t->info.decides_shape && !t->info.depends_on_data,
                t->info.name, "this recipe needs the batch as axis 0, and no shape set by values");
        shape.d[0] = s->most_batch;
        if (t->info.is_input) {
            t->sample = random_input(&t->info, shape);
            CHECK(nb_context_set_input_shape(context, t->info.name, shape));
        } else {
            CHECK(nb_context_get_tensor_shape(context, t->info.name, &shape));
            CHECK(nb_array_create(t->info.type, shape, t->info.layout, &t->sample));
        }
        t->item_size = nb_array_size(&t->sample) / (size_t)s->most_batch;
        CHECK(nb_context_set_tensor_address(context, t->info.name, t->sample.data));
    }
    CHECK(nb_context_execute_host(context));
    nb_context_destroy(context);
}

int main(int argc, char **argv) {
    const char *path = parse_command_line(argc, argv, &usage)[0];
    setvbuf(stdout, NULL, _IOLBF, 0); /* a log is read as it grows */
    nb_set_logger(log_message, NULL, NB_LOG_WARNING);
    static service s;
    s.engine = load(path);
    make_samples(&s);
    signal(SIGINT, ask_to_stop); /* requests that have begun are still answered */
    signal(SIGTERM, ask_to_stop);
    printf("Serving batches of %lld to %lld %s, from %d threads\n", (long long)s.least_batch,
           (long long)s.most_batch, where_it_runs(s.engine), threads);

    pthread_t workers[MOST_THREADS];
    int started = 0;
    while (started < threads && pthread_create(&workers[started], NULL, serve, &s) == 0)
        started++;
    if (started < threads) {
        fprintf(stderr, "Only %d threads could be started\n", started);
        failed = stopping = true;
    }
    while (started > 0)
        pthread_join(workers[--started], NULL);
    printf("Answered %d requests, and refused %d\n", answered, refused);

    for (int32_t i = 0; i < s.count; i++)
        nb_array_release(&s.tensors[i].sample);
    nb_engine_destroy(s.engine);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
