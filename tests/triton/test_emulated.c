/* The back end's GPU instances, on the emulator and a double of the server. */
#include "emulator/emulator.h"
#include "support/scratch.h"
#include "triton/double.h"
#include "triton/engines.h"
#include <cuda_runtime_api.h>
#include <sys/stat.h>

enum { MOST = 64, WIDTH = 4, START = SERVER_STARTS_SEQUENCE, END = SERVER_ENDS_SEQUENCE };

#define ON_GPU "\"instance_group\": [{\"kind\": \"KIND_GPU\", \"count\": 1, \"gpus\": [0]}]"

#define assert_succeeds(call) assert_string_equal(message_of(call), "")
#define assert_says(text, words) assert_non_null(strstr(text, words))

/* ---- What the back end asks of CUDA and of netbuild ---- */

static struct {
    int count, pageable, uploads;
    cudaStream_t stream;
} copies;
static int32_t latest_profile;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(cudaMemcpyAsync) __real_cudaMemcpyAsync;
__typeof__(nb_context_set_profile) __real_nb_context_set_profile;

cudaError_t __wrap_cudaMemcpyAsync(void *to, const void *from, size_t size,
                                   enum cudaMemcpyKind kind, cudaStream_t stream) {
    struct cudaPointerAttributes target, source;
    cudaPointerGetAttributes(&target, to);
    cudaPointerGetAttributes(&source, from);
    copies.count++;
    copies.pageable +=
        target.type == cudaMemoryTypeUnregistered || source.type == cudaMemoryTypeUnregistered;
    copies.uploads += source.type == cudaMemoryTypeHost;
    copies.stream = stream;
    return __real_cudaMemcpyAsync(to, from, size, kind, stream);
}

nb_status __wrap_nb_context_set_profile(nb_context *context, int32_t profile) {
    latest_profile = profile;
    return __real_nb_context_set_profile(context, profile);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* ---- Models and requests ---- */

static server_model model;
static server_request requests[MOST];
static int32_t ids[MOST][MOST * 16];

static void put_engine(const char *folder, const char *name) {
    char path[64];
    mkdir(folder, 0777);
    snprintf(path, sizeof path, "%s/1", folder);
    mkdir(path, 0777);
    snprintf(path, sizeof path, "%s/1/model.engine", folder);
    assert_ok(save_engine(name, NB_TARGET_CUDA, path));
}

static server_error *try_to_load(const char *name, const char *config) {
    model = (server_model){.folder = name};
    snprintf(model.config, sizeof model.config, "{%s}", config);
    return TRITONBACKEND_ModelInitialize(&model);
}

static void add_instance(server_instance *instance, server_kind kind, int32_t gpu) {
    *instance = (server_instance){.model = &model, .kind = kind, .gpu = gpu};
    assert_succeeds(TRITONBACKEND_ModelInstanceInitialize(instance));
}

static void load(const char *name, const char *config, server_instance *instance) {
    put_engine(name, name);
    assert_succeeds(try_to_load(name, config));
    add_instance(instance, SERVER_ON_GPU, 0);
}

static void unload(server_instance *instances, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_succeeds(TRITONBACKEND_ModelInstanceFinalize(&instances[i]));
    assert_succeeds(TRITONBACKEND_ModelFinalize(&model));
}

static void execute(server_instance *instance, int count) {
    server_request *handles[MOST];
    for (int i = 0; i < count; i++)
        handles[i] = &requests[i];
    assert_succeeds(TRITONBACKEND_ModelInstanceExecute(instance, handles, (uint32_t)count));
    for (int i = 0; i < count; i++)
        assert_true(requests[i].responses == 1 && requests[i].releases == 1);
}

static void ask_lookup(int index, int rows, int width) {
    static int32_t next;
    for (int i = 0; i < rows * width; i++)
        ids[index][i] = next = (next + 37) % 100;
    requests[index] =
        (server_request){.inputs = {{"ids", DOUBLE_INT32, NB_DIMS(rows, width), ids[index],
                                     .size = sizeof **ids * rows * width}},
                         .outputs = {{.name = "rows"}, {.name = "sums"}}};
}

static void check_lookup(int index) {
    const server_request *request = &requests[index];
    const int64_t *shape = request->inputs[0].shape.d;
    const float *found = (const float *)request->outputs[0].bytes,
                *sums = (const float *)request->outputs[1].bytes;
    assert_string_equal(request->failure, "");
    assert_memory_equal(request->outputs[0].shape.d, NB_DIMS(shape[0], shape[1], 4).d,
                        NB_MAX_RANK * sizeof *shape);
    assert_int_equal(request->outputs[1].size, shape[0] * sizeof *sums);
    for (int64_t row = 0, at = 0; row < shape[0]; row++) {
        int64_t sum = 0;
        for (; at < (row + 1) * shape[1] * 4; at++) {
            int64_t expected = ids[index][at / 4] * 4 + at % 4;
            assert_true(found[at] == (float)expected);
            sum += expected;
        }
        assert_true(sums[row] == (float)sum);
    }
}

/* `count` requests of `rows` rows each. */
static void look_up(server_instance *instance, int count, int rows) {
    for (int i = 0; i < count; i++)
        ask_lookup(i, rows, WIDTH);
    execute(instance, count);
    for (int i = 0; i < count; i++)
        check_lookup(i);
}

/* ---- Batches ---- */

static void a_batch_is_one_run_through_pinned_memory(void **unused) {
    (void)unused;
    server_instance instances[2];
    load("lookup", ON_GPU, &instances[0]);
    add_instance(&instances[1], SERVER_ON_GPU, 0);
    assert_says(model.config, "\"max_batch_size\":64,\"dynamic_batching\":{}");
    cudaStream_t streams[2];
    for (int i = 0; i < 2; i++) {
        copies.count = copies.pageable = copies.uploads = 0;
        look_up(&instances[i], 5, 3);
        assert_true(instances[i].runs == 1 && instances[i].rows == 15 &&
                    instances[i].successes == 5);
        assert_true(copies.count == 3 && copies.uploads == 1 && copies.pageable == 0);
        streams[i] = copies.stream;
    }
    assert_true(streams[0] && streams[1] && streams[0] != streams[1]);
    unload(instances, 2);
}

static void no_size_of_batch_is_captured_twice(void **unused) {
    (void)unused;
    server_instance instance;
    load("lookup", ON_GPU, &instance);
    for (int count = 1; count <= 40; count++)
        look_up(&instance, count, 1);
    emulator_counts before = emulator_get_counts();
    for (int count = 1; count <= 40; count++)
        look_up(&instance, count, 1);
    emulator_counts after = emulator_get_counts();
    assert_int_equal(after.graph_launches - before.graph_launches, 40);
    assert_int_equal(after.captures, before.captures);
    assert_int_equal(after.node_updates, before.node_updates);
    assert_int_equal(after.allocations, before.allocations);
    unload(&instance, 1);
}

static void a_batch_takes_the_nearest_profile_that_has_room(void **unused) {
    (void)unused;
    server_instance instance;
    load("lookup", ON_GPU, &instance);
    const int rows[] = {16, 3, 5, 1}, profiles[] = {1, 0, 1, 0};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        look_up(&instance, 1, rows[i]);
        assert_int_equal(latest_profile, profiles[i]);
    }
    /* Only the profile of four rows is this wide. */
    for (int i = 0; i < 4; i++)
        ask_lookup(i, 2, 16);
    execute(&instance, 4);
    for (int i = 0; i < 4; i++)
        check_lookup(i);
    assert_int_equal(instance.runs, 4 + 2);
    unload(&instance, 1);
}

static void a_bad_request_fails_alone(void **unused) {
    (void)unused;
    server_instance instance;
    load("lookup", ON_GPU, &instance);
    const char *failures[12] = {
        [1] = "100",           [3] = "axis 1 is 17",           [5] = "has to be TYPE_INT32",
        [6] = "no such input", [8] = "do not match its shape", [10] = "has no output \"other\"",
    };
    for (int i = 0; i < 12; i++)
        ask_lookup(i, 2, i == 3 ? 17 : WIDTH);
    ids[1][5] = 100;
    requests[5].inputs[0].type = DOUBLE_FP32;
    requests[6].inputs[0].name = "other";
    requests[8].inputs[0].size -= 4;
    requests[10].outputs[1].name = "other";
    execute(&instance, 12);
    for (int i = 0; i < 12; i++)
        if (failures[i])
            assert_says(requests[i].failure, failures[i]);
        else
            check_lookup(i);
    assert_true(instance.successes == 6 && instance.failures == 6);
    unload(&instance, 1);
}

static void every_device_takes_tensors_in_any_memory(void **unused) {
    (void)unused;
    server_instance instances[3];
    load("lookup", ON_GPU, &instances[0]);
    add_instance(&instances[1], SERVER_ON_GPU, 1);
    add_instance(&instances[2], SERVER_ON_CPU, 0);
    void *on_gpu;
    assert_int_equal(cudaMalloc(&on_gpu, sizeof *ids), cudaSuccess);
    for (int k = 0; k < 3; k++) {
        for (int i = 0; i < 3; i++)
            ask_lookup(i, i + 1, WIDTH);
        requests[1].inputs[0].data = memcpy(on_gpu, ids[1], sizeof *ids);
        requests[1].inputs[0].where = requests[2].outputs[1].where = SERVER_GPU_MEMORY;
        int64_t launches = emulator_get_counts().graph_launches;
        execute(&instances[k], 3);
        for (int i = 0; i < 3; i++)
            check_lookup(i);
        assert_int_equal(emulator_get_counts().graph_launches - launches, k < 2);
        int gpu;
        assert_true(k == 2 ||
                    (cudaStreamGetDevice(copies.stream, &gpu) == cudaSuccess && gpu == k));
    }
    cudaFree(on_gpu);
    unload(instances, 3);
}

static void outputs_that_data_decides_have_their_own_size(void **unused) {
    (void)unused;
    server_instance instance;
    load("non_zero", "\"max_batch_size\": 8, " ON_GPU, &instance);
    const float x[3][4] = {{0, 0, 0, 5}, {0}, {1, 0, 1, 1}};
    const int64_t expected[3][6] = {{1, 1}, {0}, {0, 1, 1, 0, 0, 1}}, counts[] = {1, 0, 3};
    for (int i = 0; i < 3; i++)
        requests[i] =
            (server_request){.inputs = {{"x", DOUBLE_FP32, NB_DIMS(2, 2), x[i], .size = sizeof *x}},
                             .outputs = {{.name = "y"}}};
    execute(&instance, 3);
    for (int i = 0; i < 3; i++) {
        assert_string_equal(requests[i].failure, "");
        assert_int_equal(requests[i].outputs[0].shape.d[1], counts[i]);
        assert_memory_equal(requests[i].outputs[0].bytes, expected[i], sizeof *expected);
    }
    unload(&instance, 1);
}

static void an_output_with_no_bound_gets_room_as_it_grows(void **unused) {
    (void)unused;
    server_instance instance;
    load("count_up", ON_GPU, &instance);
    const float counts[] = {3, 1000, 0, 7, 7, 7, 1024};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        requests[i] = (server_request){
            .inputs = {{"x", DOUBLE_FP32, NB_DIMS(1), &counts[i], .size = sizeof *counts}},
            .outputs = {{.name = "y"}}};
    execute(&instance, COUNT_OF(counts));
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        assert_string_equal(requests[i].failure, "");
        assert_int_equal(requests[i].outputs[0].shape.d[0], counts[i]);
        for (int k = 0; k < (int)counts[i]; k++)
            assert_int_equal(((const int64_t *)requests[i].outputs[0].bytes)[k], k);
    }
    unload(&instance, 1);
}

static void instances_draw_different_random_values(void **unused) {
    (void)unused;
    server_instance instances[2];
    load("noise", ON_GPU, &instances[0]);
    add_instance(&instances[1], SERVER_ON_GPU, 0);
    float low[4] = {0}, drawn[2][4];
    for (int i = 0; i < 2; i++) {
        requests[0] =
            (server_request){.inputs = {{"low", DOUBLE_FP32, NB_DIMS(4), low, .size = sizeof low}},
                             .outputs = {{.name = "y"}}};
        execute(&instances[i], 1);
        memcpy(drawn[i], requests[0].outputs[0].bytes, sizeof low);
    }
    assert_memory_not_equal(drawn[0], drawn[1], sizeof low);
    unload(instances, 2);
}

/* ---- Sequences ---- */

/* The number of ids in the sequence, if all are 0; -1 if the request fails. */
static int step(server_instance *instance, uint64_t sequence, uint32_t flags, int count,
                int32_t id) {
    for (int i = 0; i < count; i++)
        ids[0][i] = id;
    requests[0] = (server_request){
        .inputs = {{"ids", DOUBLE_INT32, NB_DIMS(1, count), ids[0], .size = sizeof **ids * count}},
        .outputs = {{.name = "sum"}},
        .sequence = sequence,
        .flags = flags};
    execute(instance, 1);
    return *requests[0].failure ? -1 : (int)*(const float *)requests[0].outputs[0].bytes / 6;
}

static void sequences_keep_their_own_state(void **unused) {
    (void)unused;
    server_instance instance;
    load("history", ON_GPU, &instance);
    assert_int_equal(step(&instance, 1, START, 5, 0), 5);
    assert_int_equal(step(&instance, 2, START, 1, 0), 1);
    assert_int_equal(step(&instance, 1, 0, 1, 0), 6);
    assert_int_equal(step(&instance, 2, 0, 2, 0), -1); /* which is refused, and changes nothing */
    assert_int_equal(step(&instance, 2, 0, 1, 0), 2);
    assert_int_equal(step(&instance, 1, 0, 1, 100), -1);
    assert_int_equal(step(&instance, 1, 0, 1, 0), -1);
    assert_says(requests[0].failure, "an earlier request of sequence 1 failed");
    assert_int_equal(step(&instance, 2, END, 1, 0), 3);
    assert_int_equal(step(&instance, 1, START, 2, 0), 2);
    int64_t bytes = emulator_get_counts().live_bytes;
    assert_int_equal(step(&instance, 3, START, 1, 0), 1);
    assert_int_equal(emulator_get_counts().live_bytes, bytes);
    assert_int_equal(step(&instance, 3, START, 9, 0), -1);
    assert_int_equal(step(&instance, 3, 0, 1, 0), -1);
    assert_says(requests[0].failure, "the first request of sequence 3 failed");
    unload(&instance, 1);
}

static void load_history(const char *idle_microseconds, server_instance *instance) {
    char config[256];
    snprintf(config, sizeof config,
             ON_GPU ", \"sequence_batching\": {\"max_sequence_idle_microseconds\": %s, "
                    "\"oldest\": {\"max_candidate_sequences\": 2}}",
             idle_microseconds);
    load("history", config, instance);
}

static void a_full_gpu_takes_a_new_sequence_only_in_place_of_a_dropped_one(void **unused) {
    (void)unused;
    for (int is_dropped = 0; is_dropped < 2; is_dropped++) {
        server_instance instance;
        load_history(is_dropped ? "0" : "600000000", &instance);
        assert_int_equal(step(&instance, 1, START, 5, 0), 5);
        emulator_fail_allocation(0);
        assert_int_equal(step(&instance, 2, START, 3, 0), is_dropped ? 3 : -1);
        assert_int_equal(step(&instance, 1, 0, 1, 0), is_dropped ? -1 : 6);
        unload(&instance, 1);
    }
}

static void sequences_that_the_server_drops_give_up_their_memory(void **unused) {
    (void)unused;
    const char *idle[] = {"1", "600000000"};
    for (int k = 0; k < 2; k++) {
        server_instance instance;
        load_history(idle[k], &instance);
        for (uint64_t sequence = 1; sequence <= 8; sequence++)
            assert_int_equal(step(&instance, sequence, START, 1, 0), 1);
        for (uint64_t sequence = 1; sequence <= 8; sequence++)
            assert_int_equal(step(&instance, sequence, 0, 1, 0), sequence > (k ? 4 : 6) ? 2 : -1);
        unload(&instance, 1);
    }
}

/* ---- Loading ---- */

static void a_gpu_has_two_instances_unless_told_otherwise(void **unused) {
    (void)unused;
    server_attributes attributes = {0};
    assert_succeeds(TRITONBACKEND_GetBackendAttribute(NULL, &attributes));
    assert_int_equal(attributes.gpu_instances, 2);
}

static void a_gpu_takes_the_file_for_its_capability(void **unused) {
    (void)unused;
    put_engine("lookup", "lookup");
    assert_int_equal(rename("lookup/1/model.engine", "lookup/1/ada.engine"), 0);
    assert_says(message_of(try_to_load("lookup", ON_GPU)), "lookup/1/model.engine");
    assert_succeeds(
        try_to_load("lookup", ON_GPU ", \"cc_model_filenames\": {\"8.9\": \"ada.engine\"}"));
    unload(NULL, 0);
}

static void another_engine_in_the_file_serves_no_instance(void **unused) {
    (void)unused;
    server_instance instance, late = {.model = &model, .kind = SERVER_ON_GPU, .gpu = 1};
    load("lookup", ON_GPU, &instance);
    put_engine("lookup", "history");
    assert_says(message_of(TRITONBACKEND_ModelInstanceInitialize(&late)), "has other inputs");
    assert_succeeds(TRITONBACKEND_ModelInstanceFinalize(&late));
    look_up(&instance, 2, 2);
    unload(&instance, 1);
}

static void a_full_gpu_fails_a_load_or_a_request_and_leaks_nothing(void **unused) {
    (void)unused;
    server_instance instance;
    load("lookup", ON_GPU, &instance);
    assert_succeeds(TRITONBACKEND_ModelInstanceFinalize(&instance));
    int64_t objects = emulator_get_counts().live_objects;
    int failed_loads = 0, failed_requests = 0;
    for (int successes = 0; successes < 10; successes++) {
        instance = (server_instance){.model = &model, .kind = SERVER_ON_GPU};
        emulator_fail_allocation(successes);
        const char *failure = message_of(TRITONBACKEND_ModelInstanceInitialize(&instance));
        if (successes == 1)
            assert_says(failure, "\"rows\" needs up to 8192 bytes");
        if (*failure) {
            failed_loads++;
        } else {
            ask_lookup(0, 2, WIDTH);
            execute(&instance, 1);
            failed_requests += instance.failures;
            emulator_fail_allocation(-1);
            look_up(&instance, 2, 1);
        }
        assert_succeeds(TRITONBACKEND_ModelInstanceFinalize(&instance));
        assert_int_equal(emulator_get_counts().live_objects, objects);
    }
    assert_true(failed_loads >= 3 && failed_requests == 3); /* one for each pinned buffer */
    unload(NULL, 0);
}

int main(void) {
    emulator_pose_as(NULL, 89);
    if (*message_of(TRITONBACKEND_Initialize(NULL)))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_is_one_run_through_pinned_memory),
        cmocka_unit_test(no_size_of_batch_is_captured_twice),
        cmocka_unit_test(a_batch_takes_the_nearest_profile_that_has_room),
        cmocka_unit_test(a_bad_request_fails_alone),
        cmocka_unit_test(every_device_takes_tensors_in_any_memory),
        cmocka_unit_test(outputs_that_data_decides_have_their_own_size),
        cmocka_unit_test(an_output_with_no_bound_gets_room_as_it_grows),
        cmocka_unit_test(instances_draw_different_random_values),
        cmocka_unit_test(sequences_keep_their_own_state),
        cmocka_unit_test(sequences_that_the_server_drops_give_up_their_memory),
        cmocka_unit_test(a_full_gpu_takes_a_new_sequence_only_in_place_of_a_dropped_one),
        cmocka_unit_test(a_gpu_has_two_instances_unless_told_otherwise),
        cmocka_unit_test(a_gpu_takes_the_file_for_its_capability),
        cmocka_unit_test(another_engine_in_the_file_serves_no_instance),
        cmocka_unit_test(a_full_gpu_fails_a_load_or_a_request_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
