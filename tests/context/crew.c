#include "context/crew.h"
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_INPUTS = 6 * 4 * 12 * 6, MOST_OUTPUTS = 6 * 10 };

typedef struct member {
    pthread_t thread;
    pthread_barrier_t *start;
    bool (*work)(int member, void *state);
    void *state;
    int number;
    bool succeeded;
} member;

static void *work_as(void *state) {
    member *self = state;
    pthread_barrier_wait(self->start);
    self->succeeded = self->work(self->number, self->state);
    return NULL;
}

void run_crew(bool (*work)(int member, void *state), void *state) {
    member members[CREW_SIZE];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, CREW_SIZE);
    for (int i = 0; i < CREW_SIZE; i++) {
        members[i] = (member){.start = &start, .work = work, .state = state, .number = i};
        assert_int_equal(pthread_create(&members[i].thread, NULL, work_as, &members[i]), 0);
    }
    for (int i = 0; i < CREW_SIZE; i++)
        pthread_join(members[i].thread, NULL);
    pthread_barrier_destroy(&start);
    for (int i = 0; i < CREW_SIZE; i++)
        assert_true(members[i].succeeded);
}

bool crew_holds(bool condition, const char *text, int line) {
    if (!condition)
        (void)fprintf(stderr, "line %d failed: %s\n", line, text);
    return condition;
}

bool crew_ok(nb_status status, int line) {
    return crew_holds(status == NB_OK, nb_last_error(), line);
}

/* ---- Serving ---- */

static void small_model(const void *parameter) {
    small_network.model(parameter);
}

const subject wide_range = {small_model, .min = {{1, 2}}, .opt = {{2, 5}}, .max = {{6, 12}}};

run **make_requests(void) {
    run **requests = test_memory(SHAPE_COUNT * sizeof(run *));
    for (int i = 0; i < SHAPE_COUNT; i++)
        requests[i] = run_create(&wide_range, (extents){{1 + i % 6, 2 + i / 6}}, true);
    return requests;
}

bool server_open(server *self, nb_engine *engine, nb_context_options options) {
    *self = (server){.on_gpu = nb_engine_target(engine) == NB_TARGET_CUDA};
#ifdef NB_WITH_CUDA
    if (self->on_gpu && !HOLDS(!cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking) &&
                               !cudaMalloc(&self->input, sizeof(float[MOST_INPUTS])) &&
                               !cudaMalloc(&self->output, sizeof(float[MOST_OUTPUTS]))))
        return false;
#endif
    if (!self->on_gpu) {
        self->input = malloc(sizeof(float[MOST_INPUTS]));
        self->output = malloc(sizeof(float[MOST_OUTPUTS]));
    }
    return HOLDS(self->input && self->output) &&
           OK(nb_context_create(engine, &options, &self->context)) &&
           OK(nb_context_set_tensor_address(self->context, "x0", self->input)) &&
           OK(nb_context_set_tensor_address(self->context, "y1", self->output));
}

void server_close(server *self) {
    nb_context_destroy(self->context);
#ifdef NB_WITH_CUDA
    if (self->on_gpu) {
        cudaFree(self->input);
        cudaFree(self->output);
        cudaStreamDestroy(self->stream);
        return;
    }
#endif
    free(self->input);
    free(self->output);
}

static bool copy(const server *self, void *to, const void *from, size_t size) {
#ifdef NB_WITH_CUDA
    if (self->on_gpu)
        return HOLDS(!cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, self->stream));
#endif
    (void)self;
    memcpy(to, from, size);
    return true;
}

static bool finish(const server *self) {
#ifdef NB_WITH_CUDA
    if (self->on_gpu)
        return HOLDS(!cudaStreamSynchronize(self->stream));
#endif
    (void)self;
    return true;
}

bool serve(const server *self, const run *request) {
    const tensor *x = request->expected->ports[0].value, *y = request->expected->ports[1].value;
    const buffer *given = &request->buffers[0], *nans = &request->buffers[1];
    float found[MOST_OUTPUTS] = {0};
    bool ok = OK(nb_context_set_input_shape(self->context, "x0", x->dims)) &&
              copy(self, self->input, given->address, given->size) &&
              copy(self, self->output, nans->address, nans->size) &&
              OK(nb_context_execute_async(self->context, self->stream)) &&
              copy(self, found, self->output, nans->size) && finish(self);
    /* The conformance suite's tolerance for float32: these are probabilities, a tenth on average.
     */
    for (int64_t i = 0; ok && i < y->count; i++)
        ok = HOLDS(fabs(found[i] - y->values[i]) <= 2e-5 * (y->values[i] + 0.1));
    return ok;
}

int choose_target(const char *word) {
    int32_t devices = 0;
    test_target = strcmp(word, "cuda") == 0 ? NB_TARGET_CUDA : NB_TARGET_CPU;
    if (test_target == NB_TARGET_CPU && strcmp(word, "cpu") != 0) {
        (void)fputs("the first argument is cpu or cuda\n", stderr);
        return 2;
    }
    if (nb_target_get_device_count(test_target, &devices) == NB_OK)
        return 0;
    printf("skipped: %s\n", nb_last_error());
    return EXIT_SKIPPED;
}
