/* Whatever a model's names hold, they stay text: in all that the command prints and writes, and in
 * the library's messages. They reach neither a kernel's source nor a path. */
#include "command.h"
#include "limits/onnx_writer.h"
#include <dirent.h>
#include <locale.h>
#include <sys/stat.h>
#include <wchar.h>
#ifdef NB_WITH_CUDA
#include "engine/engine.h"
#include "targets/cuda/codegen/kernel.h"
#endif

/* Escape sequences of 7 and of 8 bits, a forged line, a turn of direction, bytes that are no UTF-8,
 * format specifiers, a path, and what ends a string or a comment in JSON, DOT and C. */
#define NASTY                                                                                      \
    "\033[2J\033]0;t\a\xC2\x9B"                                                                    \
    "31m\r\b\x7F\nFORGED\xE2\x80\xAE\xFF\xC0\xAF%n%s%9999d/../../escaped\"\\*/];<b>&caf\xC3\xA9"

static void add_named_node(message *graph, const char *kind, const char *a, const char *b,
                           const char *result) {
    message node = {0};
    put_text(&node, NODE_OPERATOR, "%s", kind);
    put_text(&node, NODE_NAME, "node%s", result);
    put_text(&node, NODE_INPUT, "%s", a);
    if (b)
        put_text(&node, NODE_INPUT, "%s", b);
    put_text(&node, NODE_OUTPUT, "%s", result);
    put_message(graph, GRAPH_NODE, node);
}

/* From "x..." [n..., 16] to "y...". `last` is the operator that gives that. */
static message make_graph(const char *last) {
    static const float weights[16 * 16] = {1, 2, 3, 4, 5, 6, 7, 8, -1, -2, -3, -4, 1, 0, 1, 0};
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "n" NASTY ",16", "%s", "x" NASTY);
    add_constant(&graph, NB_FLOAT32, NB_DIMS(16, 16), weights, "%s", "w" NASTY);
    add_named_node(&graph, "MatMul", "x" NASTY, "w" NASTY, "t" NASTY);
    add_named_node(&graph, last, "t" NASTY, NULL, "y" NASTY);
    add_output(&graph, "%s", "y" NASTY);
    return graph;
}

static void write_model(const char *path, message model, message graph) {
    put_graph(&model, graph);
    write_file(path, model.items, model.count);
    nb_free(model.items);
}

/* ---- Judging ---- */

static void assert_is_text(const char *text) {
    mbstate_t state = {0};
    require(setlocale(LC_CTYPE, "C.UTF-8"));
    for (const char *at = text; *at;) {
        wchar_t code = 0;
        size_t length = mbrtowc(&code, at, strlen(at), &state);
        bool is_control = (code < ' ' && code != '\n' && code != '\t') ||
                          (code >= 0x7F && code < 0xA0) || code == 0x202E;
        if (length > 4 || is_control || strncmp(at, "\nFORGED", 7) == 0)
            fail_msg("byte %#x is raw, after: %.*s", (unsigned char)*at, (int)(at - text), text);
        at += length;
    }
}

/* The name has to show, or the rest would prove nothing. */
static void assert_shows_safely(void) {
    assert_is_text(output);
    assert_is_text(errors);
    assert_holds(strstr(output, "FORGED") ? output : errors, "%n%s%9999d");
}

#define assert_runs_safely(arguments) (assert_runs(arguments, NULL), assert_shows_safely())
#define assert_refuses_safely(arguments) (assert_refuses(arguments, NULL), assert_shows_safely())

static void assert_is_json(const char *text) {
    assert_is_text(text);
    cJSON *json = cJSON_ParseWithOpts(text, NULL, true);
    assert_non_null(json);
    cJSON_Delete(json);
}

static void assert_file_is_json(const char *path) {
    static char text[1 << 16];
    read_file(path, text, sizeof text);
    assert_is_json(text);
    assert_holds(text, "FORGED");
}

/* A label is HTML, and a tooltip a string: a name's marks end neither. */
static void assert_is_dot(const char *text) {
    assert_holds(text, "escaped&#34;\\\\*/];&#60;b&#62;&#38;caf");
    assert_null(strstr(text, "escaped\""));
    assert_null(strstr(text, "<b>"));
}

static int count_entries(const char *folder) {
    DIR *list = opendir(folder);
    int count = -2;
    require(list);
    while (readdir(list))
        count++;
    closedir(list);
    return count;
}

/* ---- The tests ---- */

#define MODEL "model.onnx --target cpu --shapes 2x16 "

static void descriptions(void **state) {
    (void)state;
    write_model("model.onnx", (message){0}, make_graph("Tanh"));
    assert_runs("build " MODEL "--refittable --self-test --verbose -o a.engine", NULL);
    assert_is_text(errors);
    assert_runs_safely("build " MODEL "--print-after constants -o b.engine");
    assert_runs_safely("build " MODEL "--min-shapes 1x16 --print-after memory -o b.engine");
    assert_runs_safely("inspect model.onnx");
    assert_runs_safely("inspect a.engine");
    assert_runs_safely("refit a.engine");
    assert_runs_safely("inspect model.onnx --json");
    assert_is_json(output);
    assert_runs_safely("inspect a.engine --json");
    assert_is_json(output);
    assert_runs_safely("inspect model.onnx --dot");
    assert_is_dot(output);
    assert_runs_safely("inspect a.engine --dot");
    assert_is_dot(output);
}

static void runs_and_reports(void **state) {
    (void)state;
    write_model("model.onnx", (message){0}, make_graph("Tanh"));
    assert_runs_safely("run " MODEL "--top 1 --verbose --output-dir a/b/out");
    assert_int_equal(count_entries("a") + count_entries("a/b") + count_entries("a/b/out"), 3);
    assert_int_equal(access("a/b/out/output_0.npy", R_OK), 0);
    assert_runs_safely("bench " MODEL "--duration 0 --warm-up 0 --profile --trace trace.json");
    assert_file_is_json("trace.json");
    assert_runs_safely("bench " MODEL "--duration 0 --warm-up 0 --profile --json");
    assert_is_json(output);
    assert_runs_safely("--onnx=model.onnx --duration=0 --warmUp=0 --dumpOutput --dumpProfile "
                       "--dumpLayerInfo --dumpOptimizationProfile --exportOutput=o.json "
                       "--exportProfile=p.json --exportLayerInfo=l.json");
    assert_file_is_json("o.json");
    assert_file_is_json("p.json");
    assert_file_is_json("l.json");
}

/* A cache has to be read back, though JSON cannot hold these names as they are. */
static void caches(void **state) {
    (void)state;
    write_model("model.onnx", (message){0}, make_graph("Tanh"));
    require(mkdir("samples", 0700) == 0);
    save("samples/0.npy", FLOATS(NB_DIMS(2, 16), 1, 2, 3, 4, [31] = -1));
    assert_runs_safely("build " MODEL "--int8 --samples samples --calibration-cache c.json -o a");
    assert_file_is_json("c.json");
    assert_runs("build " MODEL "--int8 --calibration-cache c.json -o a", NULL);
    use_emulated_gpu();
    for (int i = 0; i < 2; i++) {
        assert_runs("build model.onnx --min-shapes 1x16 --max-shapes 2x16 --optimization-level 0 "
                    "--timing-cache t.json -o a",
                    NULL);
        assert_null(strstr(errors, "cache"));
    }
    static char timings[1 << 12];
    read_file("t.json", timings, sizeof timings);
    assert_is_json(timings);
}

static void refusals_of_flags(void **state) {
    (void)state;
    write_model("model.onnx", (message){0}, make_graph("Tanh"));
    save("wrong.npy", FLOATS(NB_DIMS(3), 1, 2, 3));
    assert_refuses_safely("build model.onnx --target cpu -o a");
    assert_refuses_safely("build model.onnx --target cpu --shapes absent:1 -o a");
    assert_refuses_safely("build model.onnx --target cpu --shapes 2x5 -o a");
    assert_refuses_safely("run model.onnx --target cpu --input wrong.npy");
    assert_runs("build " MODEL "--for-profile 1 --shapes 3x16 -o a", NULL);
    assert_refuses_safely("run a --shapes 9x16");
}

static void assert_model_is_refused(message model, message graph) {
    nb_network *network = NULL;
    write_model("model.onnx", model, graph);
    assert_refuses_safely("build " MODEL "-o a");
    assert_ok(nb_network_create(&network));
    assert_int_not_equal(nb_network_import_onnx(network, "model.onnx", NULL), NB_OK);
    assert_is_text(nb_last_error());
    assert_null(strchr(nb_last_error(), '\n'));
    nb_network_destroy(network);
}

static void refusals_of_models(void **state) {
    (void)state;
    assert_model_is_refused((message){0}, make_graph("Op" NASTY));
    assert_model_is_refused((message){0}, make_graph("Add"));
    message graph = make_graph("Tanh"), node = make_node("Op > z"), model = {0}, body = {0};
    put_text(&node, NODE_DOMAIN, "%s", NASTY);
    put_message(&graph, GRAPH_NODE, node);
    assert_model_is_refused((message){0}, graph);
    for (message *caller = &body; caller; caller = caller == &body ? &graph : NULL) {
        node = make_node("local.F x > y");
        put_text(&node, NODE_OPERATOR, "%s", NASTY);
        graph = caller == &graph ? make_graph("Tanh") : graph;
        put_message(caller, GRAPH_NODE, node);
    }
    add_function(&model, NASTY, body);
    assert_model_is_refused(model, graph);
}

static void external_data_stays_in_the_folder(void **state) {
    static const float secret[4] = {1, 2, 3, 4};
    char absolute[256];
    snprintf(absolute, sizeof absolute, "%s/secret", (const char *)*state);
    write_file("secret", secret, sizeof secret);
    require(mkdir("in", 0700) == 0 && mkdir("in/deeper", 0700) == 0);
    require(symlink("../secret", "in/link") == 0 && symlink("..", "in/up") == 0);
    const char *locations[] = {"../secret", absolute,    "deeper/../../secret",
                               "link",      "up/secret", "up/in/../secret",
                               (NASTY)};
    for (size_t i = 0; i < COUNT_OF(locations); i++) {
        message graph = {0}, tensor = make_tensor(NB_FLOAT32, NB_DIMS(4), NULL, "w" NASTY);
        put_external(&tensor, locations[i], 0);
        put_message(&graph, GRAPH_INITIALIZER, tensor);
        add_output(&graph, "%s", "w" NASTY);
        write_model("in/model.onnx", (message){0}, graph);
        assert_refuses_safely("run in/model.onnx --target cpu");
        assert_holds(errors,
                     i + 1 < COUNT_OF(locations) ? "outside the model's folder" : "data file");
    }
}

static void kernel_sources(void **state) {
    (void)state;
#ifdef NB_WITH_CUDA
    nb_engine *engine = NULL;
    char *json = NULL;
    write_model("model.onnx", (message){0}, make_graph("Softmax"));
    assert_runs("build model.onnx --target cuda --fp16 --min-shapes 1x16 --max-shapes 9x16 -o a",
                NULL);
    assert_ok(nb_engine_load("a", &(nb_load_options){.inspect_only = true}, &engine));
    const nb_cuda_device *device = (const nb_cuda_device *)engine->device;
    assert_true(device->kernels.count >= 2);
    for (size_t i = 0; i < device->kernels.count; i++)
        assert_null(strstr(device->kernels.items[i]->text, "FORGED"));
    assert_ok(nb_engine_describe(engine, &json));
    assert_is_json(json);
    nb_free(json);
    nb_engine_destroy(engine);
#else
    use_emulated_gpu();
#endif
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {COMMAND_TEST(descriptions),
                                       COMMAND_TEST(runs_and_reports),
                                       COMMAND_TEST(caches),
                                       COMMAND_TEST(refusals_of_flags),
                                       COMMAND_TEST(refusals_of_models),
                                       COMMAND_TEST(external_data_stays_in_the_folder),
                                       COMMAND_TEST(kernel_sources)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
