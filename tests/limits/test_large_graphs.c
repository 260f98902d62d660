/* Usage: test_large_graphs stack|scaling|build|write [all|GRAPH,... [NODES]]
 * Long and wide graphs need little stack, and time and memory in step with their size. */
#include "child.h"
#include "large_graphs.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK = 256 << 10, MOST_GROWTH = 12 };

static int node_count;

typedef struct {
    message model;
    nb_target target;
    bool goes_on; /* after the build */
} job;

static nb_status build(nb_builder *builder, const nb_network *network, nb_target target,
                       nb_engine **engine) {
    nb_profile *profile = NULL;
    NB_TRY(nb_builder_set_target(builder, target));
    NB_TRY(nb_builder_set_threads(builder, 1));
    NB_TRY(nb_builder_add_profile(builder, &profile));
    for (int32_t i = 0; i < nb_network_input_count(network); i++)
        NB_TRY(nb_profile_set_shape(profile, nb_network_input_name(network, i), NB_DIMS(1, 4, 6),
                                    NB_DIMS(2, 4, 6), NB_DIMS(3, 4, 6)));
    return nb_builder_build(builder, network, engine);
}

static nb_status set_ports(const nb_engine *engine, nb_context *context, nb_bump *heap) {
    for (int32_t i = 0; i < nb_engine_io_count(engine); i++) {
        nb_io_info port;
        nb_dims shape = NB_DIMS(2, 4, 6);
        NB_TRY(nb_engine_get_io_info(engine, i, &port));
        NB_TRY(port.is_input ? nb_context_set_input_shape(context, port.name, shape)
                             : nb_context_get_max_shape(context, port.name, &shape));
        void *address = nb_bump_allocate(heap, sizeof(float) * (size_t)nb_dims_volume(shape) + 1);
        NB_TRY(nb_context_set_tensor_address(context, port.name, address));
    }
    return NB_OK;
}

static nb_status run(nb_engine *engine) {
    nb_context *context = NULL;
    nb_bump heap = {0};
    NB_TRY(nb_context_create(engine, NULL, &context));
    NB_TRY(set_ports(engine, context, &heap));
    NB_TRY(nb_context_execute_host(context));
    nb_context_destroy(context);
    nb_bump_release(&heap);
    return NB_OK;
}

static nb_status use(const nb_network *network, const nb_engine *built) {
    bool on_cpu = nb_engine_target(built) == NB_TARGET_CPU;
    char *texts[2];
    void *bytes = NULL;
    size_t size = 0;
    nb_engine *engine = NULL;
    NB_TRY(nb_network_describe(network, &texts[0]));
    NB_TRY(nb_engine_serialize(built, &bytes, &size));
    NB_TRY(nb_engine_deserialize(
        bytes, size, &(nb_load_options){.threads = 1, .inspect_only = !on_cpu}, &engine));
    NB_TRY(nb_engine_describe(engine, &texts[1]));
    NB_TRY(on_cpu ? run(engine) : NB_OK);
    nb_engine_destroy(engine);
    nb_free(texts[0]);
    nb_free(texts[1]);
    nb_free(bytes);
    return NB_OK;
}

/* It has a process to itself, so a failure releases nothing. */
static nb_status do_job(const void *argument) {
    const job *j = argument;
    nb_network *network = NULL;
    nb_builder *builder = NULL;
    nb_engine *engine = NULL;
    /* With a sample, the importer also looks for the inputs that decide shapes. */
    static const float zeros[2 * 4 * 6];
    nb_onnx_sample sample = {
        "t0", 0, NB_FLOAT32, NB_DIMS(2, 4, 6), zeros, .freezing = NB_FREEZE_IF_NEEDED};
    NB_TRY(nb_network_create(&network));
    NB_TRY(nb_builder_create(&builder));
    NB_TRY(
        nb_network_import_onnx_memory(network, j->model.items, j->model.count,
                                      &(nb_onnx_options){.samples = &sample, .sample_count = 1}));
    NB_TRY(build(builder, network, j->target, &engine));
    if (!j->goes_on)
        return NB_OK;
    NB_TRY(use(network, engine));
    nb_engine_destroy(engine);
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return NB_OK;
}

static outcome measure(const job *j, caps limits) {
    outcome result = run_child(do_job, j, limits);
    if (result.status != NB_OK)
        fail_msg("%s", result.message);
    return result;
}

static void needs_little_stack(void **state) {
    job j = {make_large_model(*state, node_count), NB_TARGET_CPU, true};
    caps limits = {.stack = STACK, .seconds = 10 + node_count / 2000};
    outcome result = measure(&j, limits);
    print_message("%.2f s, %.0f MB\n", result.seconds, result.peak / 1e6);
#ifdef NB_WITH_CUDA
    j.target = NB_TARGET_CUDA;
    measure(&j, limits);
#endif
    nb_free(j.model.items);
}

/* Of this program, while it only builds. 0 if valgrind is missing. */
static double count_instructions(const char *graph, int nodes) {
    char command[1024], line[256];
    snprintf(command, sizeof command,
             "valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/stdout -q "
             "/proc/%d/exe build %s %d 2>/dev/null",
             (int)getpid(), graph, nodes);
    FILE *report = popen(command, "r");
    double count = 0;
    require(report);
    while (fgets(line, sizeof line, report))
        count = strncmp(line, "summary: ", 9) == 0 ? strtod(line + 9, NULL) : count;
    int ending = pclose(report);
    require(WIFEXITED(ending) && (WEXITSTATUS(ending) == 0 || WEXITSTATUS(ending) == 127));
    return count;
}

/* The quickest of a few builds, since other work on the machine adds to any one. */
static outcome quickest_build(const large_graph *kind, int nodes) {
    job j = {make_large_model(kind, nodes), NB_TARGET_CPU, false};
    outcome best = measure(&j, (caps){.seconds = 60});
    for (int i = 1; i < 3; i++) {
        outcome next = measure(&j, (caps){.seconds = 60});
        best = next.seconds < best.seconds ? next : best;
    }
    nb_free(j.model.items);
    return best;
}

/* The small job fits the processor's cache and the large one does not, which matters the more the
 * busier the machine is. So where the times do not settle it, the instructions do. */
static void grows_in_step(void **state) {
    const large_graph *kind = *state;
    outcome results[] = {quickest_build(kind, node_count / 10), quickest_build(kind, node_count)};
    double growth = results[1].seconds / results[0].seconds;
    print_message("%.3f s and %.3f s (%.1f times), %.0f MB and %.0f MB\n", results[0].seconds,
                  results[1].seconds, growth, results[0].peak / 1e6, results[1].peak / 1e6);
    assert_true(results[1].peak <= MOST_GROWTH * results[0].peak);
    assert_true(growth <= 2 * MOST_GROWTH);
    if (growth <= MOST_GROWTH)
        return;
    double small = count_instructions(kind->name, node_count / 10);
    if (small == 0) {
        print_message("counting instructions needs valgrind\n");
        skip();
    }
    growth = count_instructions(kind->name, node_count) / small;
    print_message("%.2f times the instructions\n", growth);
    assert_true(growth > 1 && growth <= MOST_GROWTH);
}

static bool is_listed(const char *names, const char *name) {
    for (size_t length; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        if (length == strlen(name) && strncmp(names, name, length) == 0)
            return true;
    }
    return false;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "stack", *names = argc > 2 ? argv[2] : "all";
    bool is_stack = strcmp(mode, "stack") == 0;
    node_count = argc > 3 ? (int)strtol(argv[3], NULL, 10) : is_stack ? 1000 : 50000;
    setenv("CUDA_VISIBLE_DEVICES", "", true);
    struct CMUnitTest tests[32];
    size_t count = 0;
    for (const large_graph *kind = large_graphs; kind < large_graphs + large_graph_count; kind++) {
        if (strcmp(names, "all") != 0 && !is_listed(names, kind->name))
            continue;
        if (strcmp(mode, "build") == 0)
            return do_job(&(job){make_large_model(kind, node_count), NB_TARGET_CPU, false}) !=
                   NB_OK;
        if (strcmp(mode, "write") == 0) { /* the model, to standard output */
            message model = make_large_model(kind, node_count);
            return fwrite(model.items, 1, model.count, stdout) != model.count;
        }
        require(count < COUNT_OF(tests));
        tests[count++] =
            (struct CMUnitTest){kind->name, is_stack ? needs_little_stack : grows_in_step,
                                .initial_state = (void *)kind};
    }
    return count ? _cmocka_run_group_tests("large graphs", tests, count, NULL, NULL) : 2;
}
