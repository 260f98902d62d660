/* Engine files that are damaged, foreign, or from a later release. */
#include "engine/file/format.h"
#include "support/networks.h"
#include "support/random.h"

typedef struct file {
    unsigned char *bytes;
    size_t size;
    nb_file_header *header;
    nb_section *sections;
} file;

static file serialized(const nb_engine *engine) {
    file f = {0};
    assert_ok(nb_engine_serialize(engine, (void **)&f.bytes, &f.size));
    test_defer(nb_free, f.bytes);
    f.header = (nb_file_header *)f.bytes;
    f.sections = (nb_section *)(f.header + 1);
    return f;
}

/* Makes the checksums right again, as a faulty writer would have. */
static void seal(file f) {
    nb_section *end = f.sections + f.header->section_count;
    for (nb_section *section = f.sections; section < end; section++)
        section->checksum = nb_hash_bytes(f.bytes + section->offset, section->size);
    unsigned char *start = f.bytes + offsetof(nb_file_header, version);
    f.header->checksum = nb_hash_bytes(start, (size_t)((unsigned char *)end - start));
}

static nb_status load(const void *bytes, size_t size) {
    nb_engine *engine = NULL;
    nb_status status = nb_engine_deserialize(bytes, size, NULL, &engine);
    assert_int_equal(engine != NULL, status == NB_OK);
    nb_engine_destroy(engine);
    return status;
}

static void saving_a_loaded_engine_gives_the_same_bytes(void **state) {
    (void)state;
    nb_engine *engine = build(&small_network);
    file first = serialized(engine), second = serialized(reload(engine));
    assert_int_equal(first.size, second.size);
    assert_memory_equal(first.bytes, second.bytes, first.size);
}

static void a_truncated_file_is_refused(void **state) {
    (void)state;
    file f = serialized(build(&small_network));
    size_t used = 0;
    for (size_t i = 0; i < f.header->section_count; i++)
        if (f.sections[i].offset + f.sections[i].size > used)
            used = f.sections[i].offset + f.sections[i].size;
    for (size_t size = 1; size < used; size++)
        assert_fails(load(f.bytes, size), NB_ERROR_INVALID_FILE, "truncated");
}

static void flip_each_byte(file f, size_t first, size_t count) {
    for (size_t at = first; at < first + count; at++) {
        f.bytes[at] ^= 1U << at % 8;
        assert_int_equal(load(f.bytes, f.size), NB_ERROR_INVALID_FILE);
        f.bytes[at] ^= 1U << at % 8;
    }
}

static void any_flipped_bit_is_noticed(void **state) {
    (void)state;
    file f = serialized(build(&small_network));
    flip_each_byte(f, 0, sizeof *f.header + f.header->section_count * sizeof *f.sections);
    for (size_t i = 0; i < f.header->section_count; i++)
        flip_each_byte(f, f.sections[i].offset, f.sections[i].size);
    assert_ok(load(f.bytes, f.size));
}

/* The sanitizers watch. Some changes leave a valid graph, so only most have to be refused. */
static void a_malformed_graph_is_refused_cleanly(void **state) {
    (void)state;
    file f = serialized(build(&small_network));
    require(f.sections[0].kind == NB_SECTION_GRAPH);
    seeds range = random_seeds(1500);
    uint64_t accepted = 0;
    for (uint64_t seed = range.first; seed < range.end; seed++) {
        uint64_t random = seed;
        unsigned char *byte =
            f.bytes + f.sections[0].offset + random_bits(&random) % f.sections[0].size;
        unsigned char before = *byte;
        *byte = (unsigned char)(seed % 2 ? random_int(&random, 0, 255)
                                         : before + random_int(&random, 0, 1) * 2 - 1);
        seal(f);
        nb_status status = load(f.bytes, f.size);
        if (status == NB_ERROR_INTERNAL)
            fail_msg("seed %d: %s", (int)seed, nb_last_error());
        accepted += status == NB_OK;
        *byte = before;
    }
    assert_true(accepted <= (range.end - range.first + 1) / 2);
}

static void a_later_format_loads_if_it_says_so(void **state) {
    (void)state;
    file f = serialized(build(&small_network));
    f.header->version = NB_FORMAT_VERSION + 5;
    seal(f);
    assert_ok(load(f.bytes, f.size));
    f.header->minimum_reader = NB_FORMAT_VERSION + 1;
    seal(f);
    assert_fails(load(f.bytes, f.size), NB_ERROR_UNSUPPORTED, "upgrade");
    f.header->minimum_reader = NB_FORMAT_VERSION;
    f.sections[0].kind = 77;
    seal(f);
    assert_fails(load(f.bytes, f.size), NB_ERROR_UNSUPPORTED, "77");
}

static void other_files_are_named_for_what_they_are(void **state) {
    (void)state;
    nb_engine *engine = NULL;
    assert_fails(load("ftrt and the rest", 17), NB_ERROR_INVALID_FILE, "TensorRT");
    assert_fails(load("\x08\x07\x12\x07pytorch", 11), NB_ERROR_INVALID_FILE, "ONNX");
    assert_fails(nb_engine_load(temporary_path(), NULL, &engine), NB_ERROR_INVALID_FILE, "empty");
    assert_fails(nb_engine_load("absent.engine", NULL, &engine), NB_ERROR_IO, "absent.engine");
    assert_fails(nb_engine_save(build(&small_network), "absent/a.engine"), NB_ERROR_IO, "absent/");
}

static void saving_over_a_loaded_file_leaves_its_engine_whole(void **state) {
    (void)state;
    const char *path = temporary_path();
    nb_engine *engine = NULL;
    subject other = random_network(0, false);
    assert_ok(nb_engine_save(build(&small_network), path));
    assert_ok(nb_engine_load(path, NULL, &engine));
    keep_engine(engine);
    assert_ok(nb_engine_save(build(&other), path));
    run_once(&small_network, make_context(engine), small_network.max);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(saving_a_loaded_engine_gives_the_same_bytes),
                                       TEST(a_truncated_file_is_refused),
                                       TEST(any_flipped_bit_is_noticed),
                                       TEST(a_malformed_graph_is_refused_cleanly),
                                       TEST(a_later_format_loads_if_it_says_so),
                                       TEST(other_files_are_named_for_what_they_are),
                                       TEST(saving_over_a_loaded_file_leaves_its_engine_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
