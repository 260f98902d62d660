/* Overlaps uploads, inference and downloads on several streams, and shows what that gains.
 *
 *     stream_overlap [--warm-up 10] [--runs 30] [--shrink 1]
 *
 * A GPU can upload, compute and download at once, so a pipeline approaches the time of its slowest
 * stage rather than the sum of the three. That takes:
 * - pinned host memory, since a copy from or to any other holds the host up;
 * - a context and device buffers for each stream, since one context's runs follow one another;
 * - events that hand each stage from one batch to the next. Without them the streams may fall into
 *   step, and all share the bus and then all the multiprocessors;
 * - a host that enqueues far ahead, and waits only at the end. */
#include "gpu.h"
#include "options.h"
#include "timeline.h"

enum { BATCH = 8, MAX_BATCH = 16, CHANNELS = 64, MOST_STREAMS = 3 };
typedef enum { UPLOAD, INFERENCE, DOWNLOAD, STAGES } stage;

static const char *const stage_names[] = {"upload", "inference", "download"};
static const char stage_marks[] = ">#<";
static const float tolerance = 1e-2F; /* TF32 keeps three digits, and the outputs are about 1 */

/* Every result stays in pinned memory until it is checked. Where this much is too little for all
 * runs, they are timed in rounds, each of which pays for filling and draining the pipeline. */
static const size_t result_budget = 1 << 30;

static int warm_up = 10, runs = 30, shrink = 1, level = 3;

static const command_line usage = {
    .options = {{"warm-up", "untimed runs", &warm_up, MOST_STREAMS, 100000, NULL},
                {"runs", "timed ones", &runs, 1, 100000, NULL},
                {"shrink", "divides sides, channels and maps", &shrink, 1, 64, NULL},
                {"level", "of optimization", &level, 0, 5, NULL}}};

typedef struct {
    int64_t side, channels, maps, window;
} convolution;

/* A stream, with all that is its own. It has one image more than a batch, and starts from the first
 * and the second by turns, so that what its last batch left in a buffer is a wrong result. */
typedef struct {
    cudaStream_t stream;
    nb_context *context;
    void *input, *output; /* on the device */
    float *images;        /* pinned */
    float *expected;      /* for each image */
    int turn;
} lane;

typedef struct {
    float *result; /* pinned */
    const float *expected;
    cudaEvent_t began[STAGES], ended[STAGES];
} batch;

typedef struct {
    convolution shape;
    size_t image_size, result_size; /* the floats of one image, in and out */
    lane lanes[MOST_STREAMS];
    batch *batches; /* of one round */
    int round_size;
} pipeline;

/* ---- The pipeline ---- */

static void enqueue_stage(const pipeline *p, lane *l, batch *b, stage s) {
    if (s == UPLOAD) {
        l->turn = !l->turn;
        b->expected = l->expected + l->turn * p->result_size;
        CUDA(cudaMemcpyAsync(l->input, l->images + l->turn * p->image_size,
                             BATCH * p->image_size * sizeof(float), cudaMemcpyHostToDevice,
                             l->stream));
    } else if (s == INFERENCE) {
        CHECK(nb_context_execute_async(l->context, l->stream));
    } else {
        CUDA(cudaMemcpyAsync(b->result, l->output, BATCH * p->result_size * sizeof(float),
                             cudaMemcpyDeviceToHost, l->stream));
    }
}

/* Takes `count` batches through the stages from `first` to `last`, dealing them to the streams in
 * turn. A stream's own order keeps its buffers from being overwritten early. */
static void run_round(pipeline *p, int count, int streams, stage first, stage last) {
    for (int n = 0; n < count; n++) {
        lane *l = &p->lanes[n % streams];
        batch *b = &p->batches[n];
        for (stage s = first; s <= last; s++) {
            if (n > 0 && streams > 1)
                CUDA(cudaStreamWaitEvent(l->stream, p->batches[n - 1].ended[s], 0));
            CUDA(cudaEventRecord(b->began[s], l->stream));
            enqueue_stage(p, l, b, s);
            CUDA(cudaEventRecord(b->ended[s], l->stream));
        }
    }
    /* Each download waits for the one before it, so after the last one all is done. */
    CUDA(cudaEventSynchronize(p->batches[count - 1].ended[last]));
}

/* ---- Checking and timing ---- */

/* Compares every value, and leaves NaNs, which the next round has to overwrite. */
static void check_results(const pipeline *p, int count) {
    for (const batch *b = p->batches; b < p->batches + count; b++) {
        size_t wrong = 0;
        for (size_t i = 0; i < BATCH * p->result_size; i++) {
            wrong += !(fabsf(b->result[i] - b->expected[i]) <= tolerance);
            b->result[i] = NAN;
        }
        require(wrong == 0, "a batch", "its result is wrong");
    }
}

static float elapsed(cudaEvent_t start, cudaEvent_t end) {
    float milliseconds;
    CUDA(cudaEventElapsedTime(&milliseconds, start, end));
    return milliseconds;
}

typedef struct {
    double total, stages[STAGES]; /* milliseconds a batch */
    timeline line;
} times;

static times run(pipeline *p, int total, int streams, stage first, stage last) {
    times t = {0};
    for (int done = 0; done < total; done += p->round_size) {
        int count = total - done < p->round_size ? total - done : p->round_size;
        run_round(p, count, streams, first, last);
        if (first == UPLOAD && last == DOWNLOAD)
            check_results(p, count);

        cudaEvent_t origin = p->batches[0].began[first];
        t.total += elapsed(origin, p->batches[count - 1].ended[last]) / total;
        for (int n = 0; n < count; n++) {
            for (stage s = first; s <= last; s++) {
                float start = elapsed(origin, p->batches[n].began[s]);
                float end = elapsed(origin, p->batches[n].ended[s]);
                t.stages[s] += (end - start) / total;
                if (done == 0)
                    timeline_add(&t.line, (span){n % streams, stage_marks[s], start, end});
            }
        }
    }
    return t;
}

static times measure(pipeline *p, int streams, stage first, stage last) {
    run(p, warm_up, streams, first, last);
    return run(p, runs, streams, first, last);
}

static void report(pipeline *p) {
    double alone[STAGES], best = INFINITY, width = 0;
    stage slowest = UPLOAD;
    for (stage s = UPLOAD; s < STAGES; s++) {
        alone[s] = measure(p, 1, s, s).total;
        slowest = alone[s] > alone[slowest] ? s : slowest;
        printf("  %c %-9s %9.3f ms a batch\n", stage_marks[s], stage_names[s], alone[s]);
    }
    /* Downloads alone left good results behind, which must not pass for later ones. */
    for (int n = 0; n < p->round_size; n++)
        memset(p->batches[n].result, 0xFF, BATCH * p->result_size * sizeof(float));

    for (int streams = 1; streams <= MOST_STREAMS; streams++) {
        times t = measure(p, streams, UPLOAD, DOWNLOAD);
        if (streams == 1)
            width = t.line.spans[t.line.count - 1].end;
        else
            best = fmin(best, t.total);
        printf("  %d stream%-3s %9.3f ms a batch, whose stages took %.3f, %.3f and %.3f\n", streams,
               streams > 1 ? "s" : "", t.total, t.stages[UPLOAD], t.stages[INFERENCE],
               t.stages[DOWNLOAD]);
        timeline_draw(&t.line, streams, width);
    }
    printf("  The %s binds. The best pipeline takes %.2f times as long.\n", stage_names[slowest],
           best / alone[slowest]);
}

/* ---- Setting up ---- */

static nb_dims images_shape(convolution c, int64_t count) {
    return NB_DIMS(count, c.channels, c.side, c.side);
}

static nb_engine *build(convolution c, const nb_array *kernel) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "images", NB_FLOAT32, images_shape(c, -1));
    nb_tensor *w = nb_network_add_constant(network, NB_FLOAT32, kernel->shape, kernel->data);
    nb_convolution_options options = {.padding = NB_DIMS(c.window / 2, c.window / 2)};
    x = nb_network_add_convolution_nd(network, x, w, NULL, &options);
    x = nb_network_add_activation(network, x, NB_ACTIVATION_RELU, NULL);
    CHECK(nb_network_mark_output(network, x, "maps"));

    nb_builder *builder;
    nb_profile *profile;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_target(builder, NB_TARGET_CUDA));
    CHECK(nb_builder_set_optimization_level(builder, level));
    CHECK(nb_builder_add_profile(builder, &profile));
    CHECK(nb_profile_set_shape(profile, "images", images_shape(c, 1), images_shape(c, BATCH),
                               images_shape(c, MAX_BATCH)));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

/* The output at a row-major index, in plain loops. */
static double convolve_at(convolution c, const float *images, const float *kernel, int64_t index) {
    int64_t plane = c.side * c.side, image = index / plane / c.maps, map = index / plane % c.maps;
    int64_t top = index % plane / c.side - c.window / 2, left = index % c.side - c.window / 2;
    const float *w = kernel + map * c.channels * c.window * c.window;
    double sum = 0;
    for (int64_t channel = 0; channel < c.channels; channel++)
        for (int64_t y = top; y < top + c.window; y++)
            for (int64_t x = left; x < left + c.window; x++, w++)
                if (y >= 0 && y < c.side && x >= 0 && x < c.side)
                    sum += *w * images[(image * c.channels + channel) * plane + y * c.side + x];
    return fmax(sum, 0);
}

/* The expected values come from one simple run, a sample of which is checked in plain loops. */
static void make_data(const pipeline *p, lane *l, const nb_array *kernel) {
    size_t inputs = (BATCH + 1) * p->image_size, outputs = (BATCH + 1) * p->result_size;
    CUDA(cudaMallocHost((void **)&l->images, inputs * sizeof(float)));
    fill_random(l->images, (int64_t)inputs, 1);
    l->expected = allocate(outputs, sizeof(float));
    CHECK(nb_context_set_input_shape(l->context, "images", images_shape(p->shape, BATCH + 1)));
    CHECK(nb_context_set_tensor_address(l->context, "images", l->images));
    CHECK(nb_context_set_tensor_address(l->context, "maps", l->expected));
    CHECK(nb_context_execute_host(l->context));
    for (int sample = 0; sample < 1000; sample++) {
        int64_t index = rand() % (int64_t)outputs;
        double error = l->expected[index] - convolve_at(p->shape, l->images, kernel->data, index);
        require(fabs(error) <= tolerance, "the engine", "it disagrees with the plain loops");
    }
}

static void set_up(pipeline *p, nb_engine *engine, const nb_array *kernel) {
    size_t result_bytes = BATCH * p->result_size * sizeof(float);
    for (lane *l = p->lanes; l < p->lanes + MOST_STREAMS; l++)
        CUDA(cudaStreamCreateWithFlags(&l->stream, cudaStreamNonBlocking));
    for (lane *l = p->lanes; l < p->lanes + MOST_STREAMS; l++) {
        CHECK(nb_context_create(engine, NULL, &l->context));
        make_data(p, l, kernel);
        CUDA(cudaMalloc(&l->input, BATCH * p->image_size * sizeof(float)));
        CUDA(cudaMalloc(&l->output, result_bytes));
        CHECK(nb_context_set_input_shape(l->context, "images", images_shape(p->shape, BATCH)));
        CHECK(nb_context_set_tensor_address(l->context, "images", l->input));
        CHECK(nb_context_set_tensor_address(l->context, "maps", l->output));
    }
    size_t fit = result_budget / shrink / shrink / shrink / result_bytes;
    p->round_size = fit < (size_t)runs ? (int)fit : runs;
    p->batches = allocate(p->round_size, sizeof *p->batches);
    for (batch *b = p->batches; b < p->batches + p->round_size; b++) {
        CUDA(cudaMallocHost((void **)&b->result, result_bytes));
        for (stage s = UPLOAD; s < STAGES; s++) {
            CUDA(cudaEventCreate(&b->began[s]));
            CUDA(cudaEventCreate(&b->ended[s]));
        }
    }
}

static void tear_down(pipeline *p) {
    for (batch *b = p->batches; b < p->batches + p->round_size; b++) {
        CUDA(cudaFreeHost(b->result));
        for (stage s = UPLOAD; s < STAGES; s++) {
            CUDA(cudaEventDestroy(b->began[s]));
            CUDA(cudaEventDestroy(b->ended[s]));
        }
    }
    free(p->batches);
    for (lane *l = p->lanes; l < p->lanes + MOST_STREAMS; l++) {
        nb_context_destroy(l->context);
        CUDA(cudaFree(l->output));
        CUDA(cudaFree(l->input));
        CUDA(cudaFreeHost(l->images));
        CUDA(cudaStreamDestroy(l->stream));
        free(l->expected);
    }
}

static void run_case(int side, int maps, int window) {
    convolution c = {side / shrink, CHANNELS / shrink, maps > shrink ? maps / shrink : 1, window};
    pipeline p = {.shape = c,
                  .image_size = c.channels * c.side * c.side,
                  .result_size = c.maps * c.side * c.side};
    printf("%dx%d, %d channels to %d, with a %dx%d kernel\n", (int)c.side, (int)c.side,
           (int)c.channels, (int)c.maps, window, window);
    nb_array kernel = random_array(NB_DIMS(c.maps, c.channels, window, window),
                                   sqrtf(3 / (float)(c.channels * window * window)));
    nb_engine *engine = build(c, &kernel);
    set_up(&p, engine, &kernel);
    report(&p);
    putchar('\n');
    tear_down(&p);
    nb_engine_destroy(engine);
    nb_array_release(&kernel);
}

int main(int argc, char **argv) {
    parse_command_line(argc, argv, &usage);
    exit_if_no_gpu();
    nb_device_info gpu;
    CHECK(nb_target_get_device_info(NB_TARGET_CUDA, 0, &gpu));
    printf("%s: batches of %d, %d warm-up and %d timed runs\n\n", gpu.name, BATCH, warm_up, runs);
    run_case(256, 1, 3);
    run_case(128, 64, 9);
    run_case(128, 256, 3);
    puts("Every batch's result was right.");
    return 0;
}
