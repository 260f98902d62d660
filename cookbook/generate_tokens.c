/* Generates tokens greedily with a decoder whose cache the context keeps as state.
 *
 *     generate_tokens [--tokens 48] [--precision fp16] MODEL.onnx ID...
 *
 * The IDs are the prompt's, from the model's own tokenizer. The model is an export with a past, by
 * Optimum or onnxruntime-genai. An engine may take its place, if that has those states and an
 * output "token" as below.
 *
 * Each token goes to the next run without leaving the GPU, so the host runs ahead and waits only at
 * the end. To stop at an end-of-text token, read the tokens every few runs. */
#include "gpu.h"
#include "options.h"
#include <inttypes.h>
#include <time.h>

enum { WARM_UP_TOKENS = 4 };

static int tokens = 48, level = 3, precision = NB_PRECISION_DEFAULT;

static const char *const precisions[] = {"default", "fp32", "tf32", "fp16", "bf16"};

static const command_line usage = {
    "MODEL.onnx|ENGINE ID...",
    2,
    1 << 20,
    {{"tokens", "to generate", &tokens, 2, 1 << 20, NULL},
     {"precision", "of a model's build", &precision, 0, NB_PRECISION_BF16, precisions},
     {"level", "of optimization", &level, 0, 5, NULL}}};

/* ---- Building ---- */

/* The best token after the last position, so that the logits need not be downloaded. */
static void add_choice(nb_network *network) {
    nb_tensor *logits = nb_network_find_tensor(network, "logits");
    require(logits != NULL, "the model", nb_last_error());
    nb_tensor *last =
        nb_network_add_gather(network, logits, nb_network_add_scalar(network, NB_INT64, -1), 1);
    nb_tensor *best = nb_network_add_reduce(network, last, NB_REDUCTION_ARGMAX, NB_DIMS(1), false);
    CHECK(nb_network_mark_output(network, best, "token"));
}

static nb_dims input_shape(const nb_network *network, int32_t index, int64_t count, int64_t past) {
    nb_dims shape = nb_tensor_shape(nb_network_input(network, index));
    bool is_mask = strcmp(nb_network_input_name(network, index), "attention_mask") == 0;
    shape.d[0] = 1;
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.d[axis] < 0)
            shape.d[axis] = shape.rank > 2 ? past : is_mask ? past + count : count;
    return shape;
}

/* For runs of `count` positions. The longest past of all profiles is the states' capacity. */
static void add_profile(nb_builder *builder, const nb_network *network, int64_t count,
                        int64_t least_past, int64_t most_past) {
    nb_profile *profile;
    CHECK(nb_builder_add_profile(builder, &profile));
    for (int32_t i = 0; i < nb_network_input_count(network); i++)
        CHECK(nb_profile_set_shape(profile, nb_network_input_name(network, i),
                                   input_shape(network, i, count, least_past),
                                   input_shape(network, i, count, (least_past + most_past) / 2),
                                   input_shape(network, i, count, most_past)));
}

/* The prompt and the tokens have a profile each, since they want different kernels. */
static nb_engine *build(const char *path, int64_t prompt) {
    nb_network *network;
    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_network_create(&network));
    CHECK(nb_network_import_onnx(network, path, NULL));
    CHECK(nb_network_declare_state(network, "present.*", "past_key_values.*"));
    add_choice(network);
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_precision(builder, (nb_precision)precision));
    CHECK(nb_builder_set_optimization_level(builder, level));
    add_profile(builder, network, prompt, 0, 0);
    add_profile(builder, network, 1, prompt, prompt + tokens);
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

/* ---- The target's memory ---- */

static nb_stream stream; /* NULL on the CPU */

static void *reserve(size_t size) {
#ifndef WITHOUT_CUDA
    if (stream) {
        void *memory;
        CUDA(cudaMalloc(&memory, size));
        return memory;
    }
#endif
    return allocate(size, 1);
}

static void release(void *memory) {
#ifndef WITHOUT_CUDA
    if (stream) {
        CUDA(cudaFree(memory));
        return;
    }
#endif
    free(memory);
}

static void copy(int64_t *to, const int64_t *from, int64_t count) {
#ifndef WITHOUT_CUDA
    if (stream) {
        CUDA(cudaMemcpyAsync(to, from, (size_t)count * sizeof *to, cudaMemcpyDefault, stream));
        return;
    }
#endif
    memcpy(to, from, (size_t)count * sizeof *to);
}

static void finish_copies(void) {
#ifndef WITHOUT_CUDA
    if (stream)
        CUDA(cudaStreamSynchronize(stream));
#endif
}

/* ---- Generating ---- */

typedef struct {
    nb_engine *engine;
    nb_context *context;
    void **buffers; /* for each input and output */
    int64_t prompt;
    int64_t *text, *positions; /* of the prompt and the tokens, in the target's memory */
} generator;

/* NULL if the engine has no such input or output. */
static int64_t *buffer_of(const generator *g, const char *name) {
    int32_t index;
    nb_io_info info;
    if (nb_engine_find_io(g->engine, name, &index) != NB_OK)
        return NULL;
    CHECK(nb_engine_get_io_info(g->engine, index, &info));
    require(info.type == NB_INT64, name, "it has to be int64");
    return g->buffers[index];
}

/* Addresses that never change let all tokens share one CUDA graph. A mask stays all ones. */
static void bind_buffer(generator *g, int32_t index) {
    nb_io_info info;
    int64_t count = 1;
    CHECK(nb_engine_get_io_info(g->engine, index, &info));
    bool is_mask = strcmp(info.name, "attention_mask") == 0;
    require(!info.is_input || is_mask || strcmp(info.name, "input_ids") == 0 ||
                strcmp(info.name, "position_ids") == 0,
            info.name, "this recipe has no values for that input");
    for (int32_t profile = 0; profile < nb_engine_profile_count(g->engine); profile++) {
        nb_dims most;
        CHECK(nb_engine_get_profile_shape(g->engine, profile, info.name, NULL, NULL, &most));
        count = nb_dims_volume(most) > count ? nb_dims_volume(most) : count;
    }
    g->buffers[index] = reserve((size_t)count * nb_type_size(info.type));
    CHECK(nb_context_set_tensor_address(g->context, info.name, g->buffers[index]));
    if (!is_mask)
        return;
    int64_t *ones = allocate((size_t)count, sizeof *ones);
    for (int64_t i = 0; i < count; i++)
        ones[i] = 1;
    copy(buffer_of(g, info.name), ones, count);
    finish_copies();
    free(ones);
}

static generator create_generator(nb_engine *engine, const int64_t *text, int64_t prompt) {
    int64_t length = prompt + tokens, *positions = allocate((size_t)length, sizeof *positions);
    generator g = {.engine = engine,
                   .buffers = (void **)allocate((size_t)nb_engine_io_count(engine), sizeof(void *)),
                   .prompt = prompt,
                   .text = reserve((size_t)length * sizeof *text),
                   .positions = reserve((size_t)length * sizeof *positions)};
    CHECK(nb_context_create(engine, NULL, &g.context));
    for (int32_t i = 0; i < nb_engine_io_count(engine); i++)
        bind_buffer(&g, i);
    require(buffer_of(&g, "input_ids") && buffer_of(&g, "token"), "the engine",
            "it has to take \"input_ids\" and give \"token\"");
    for (int64_t i = 0; i < length; i++)
        positions[i] = i;
    copy(g.text, text, prompt);
    copy(g.positions, positions, length);
    finish_copies();
    free(positions);
    return g;
}

static void destroy_generator(generator *g) {
    nb_context_destroy(g->context);
    for (int32_t i = 0; i < nb_engine_io_count(g->engine); i++)
        release(g->buffers[i]);
    release(g->text);
    release(g->positions);
    free((void *)g->buffers);
}

static void give(const generator *g, const char *name, const int64_t *values, int64_t count) {
    int64_t *buffer = buffer_of(g, name);
    if (buffer)
        CHECK(nb_context_set_input_shape(g->context, name, NB_DIMS(1, count)));
    if (buffer && values)
        copy(buffer, values, count);
}

/* Runs `count` positions after the `past` that the state holds, and appends the next token. */
static void advance(const generator *g, int64_t past, int64_t count) {
    give(g, "input_ids", g->text + past, count);
    give(g, "position_ids", g->positions + past, count);
    give(g, "attention_mask", NULL, past + count);
    CHECK(nb_context_execute_async(g->context, stream));
    if (past + count >= g->prompt)
        copy(g->text + past + count, buffer_of(g, "token"), 1);
}

/* An engine of one profile takes the prompt a token at a time. */
static void read_prompt(const generator *g) {
    int32_t last = nb_engine_profile_count(g->engine) - 1;
    int64_t count = last > 0 ? g->prompt : 1;
    for (int64_t past = 0; past < g->prompt; past += count)
        advance(g, past, count);
    CHECK(nb_context_set_profile(g->context, last));
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The prompt has given the first of them. Returns the seconds that the others take. */
static double generate(const generator *g, int64_t count, int64_t *generated) {
    double start = seconds_now();
    for (int64_t past = g->prompt; past < g->prompt + count - 1; past++)
        advance(g, past, 1);
    CHECK(nb_context_synchronize(g->context));
    copy(generated, g->text + g->prompt, count);
    finish_copies();
    return seconds_now() - start;
}

static void show_tokens(const generator *g) {
    int64_t first[WARM_UP_TOKENS], *all = allocate((size_t)tokens, sizeof *all);
    int64_t warm_up = tokens < WARM_UP_TOKENS ? tokens : WARM_UP_TOKENS;
    read_prompt(g);
    generate(g, warm_up, first);
    CHECK(nb_context_truncate_state(g->context, NULL, g->prompt));
    double seconds = generate(g, tokens, all);
    require(memcmp(first, all, (size_t)warm_up * sizeof *all) == 0, "cutting the state back",
            "the tokens do not repeat");
    for (int i = 0; i < tokens; i++)
        printf("%" PRId64 "%c", all[i], i + 1 < tokens ? ' ' : '\n');
    printf("%.1f tokens a second %s, after a prompt of %" PRId64 "\n", (tokens - 1) / seconds,
           where_it_runs(g->engine), g->prompt);
    free(all);
}

int main(int argc, char **argv) {
    char **operands = parse_command_line(argc, argv, &usage);
    int64_t prompt = 0, *text = allocate((size_t)argc, sizeof *text);
    for (char *end, **id = operands + 1; *id; id++) {
        text[prompt] = strtoll(*id, &end, 10);
        require(end != *id && !*end && text[prompt++] >= 0, *id, "that is no token's id");
    }
    nb_file_kind kind;
    nb_engine *engine = NULL;
    CHECK(nb_identify_file(operands[0], &kind));
    if (kind == NB_FILE_ENGINE)
        CHECK(nb_engine_load(operands[0], NULL, &engine));
    else
        engine = build(operands[0], prompt);
#ifndef WITHOUT_CUDA
    if (nb_engine_target(engine) == NB_TARGET_CUDA)
        CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
#endif
    generator g = create_generator(engine, text, prompt);
    show_tokens(&g);
    destroy_generator(&g);
#ifndef WITHOUT_CUDA
    if (stream)
        CUDA(cudaStreamDestroy(stream));
#endif
    nb_engine_destroy(engine);
    free(text);
    return 0;
}
