/* The rules by which a later release may add to the engine file and to the timing cache. */
#include "engine/file/format.h"
#include "support/variants.h"
#include <cJSON.h>
#include <inttypes.h>

enum { ROOM = 1 << 16, MOST_SECTIONS = 8 };

/* A file in pieces. Putting it together follows docs/internals/engine-format.md, and not the
 * library. */
typedef struct {
    uint32_t count;
    struct part {
        uint32_t kind, flags;
        unsigned char *bytes;
        size_t size;
    } parts[MOST_SECTIONS];
} file;

static file taken_apart(const nb_engine *engine) {
    unsigned char *bytes;
    size_t size;
    assert_ok(nb_engine_serialize(engine, (void **)&bytes, &size));
    test_defer(nb_free, bytes);
    file f = {.count = ((const nb_file_header *)bytes)->section_count};
    for (size_t i = 0; i < f.count; i++) {
        const nb_section *section = (const nb_section *)(bytes + 32 + 32 * i);
        f.parts[i] = (struct part){
            section->kind, section->flags,
            memcpy(test_memory(ROOM), bytes + section->offset, section->size), section->size};
    }
    return f;
}

/* With the sections in the reverse of the usual order, which no reader may rely on. */
static nb_status load(const file *f, nb_engine **engine) {
    unsigned char *bytes = test_memory(ROOM);
    size_t table_end = 32 + 32 * (size_t)f->count, size = table_end;
    for (size_t i = f->count; i-- > 0;) {
        const struct part *part = &f->parts[i];
        size = nb_round_up(size, 64);
        uint64_t entry[] = {part->kind | (uint64_t)part->flags << 32, size, part->size,
                            nb_hash_bytes(part->bytes, part->size)};
        memcpy(bytes + 32 + 32 * i, entry, sizeof entry);
        memcpy(bytes + size, part->bytes, part->size);
        size += part->size;
    }
    memcpy(bytes, (unsigned char[]){0x89, 0x4E, 0x42, 0x45, 0x4E, 0x47, 0x0D, 0x0A}, 8);
    memcpy(bytes + 16, (uint32_t[]){7, 1, f->count, 0xABCD}, 16);
    memcpy(bytes + 8, &(uint64_t){nb_hash_bytes(bytes + 16, table_end - 16)}, 8);
    nb_status status = nb_engine_deserialize(bytes, size, NULL, engine);
    keep_engine(*engine);
    return status;
}

static nb_engine *original(void) {
    subject s = variant_of(small_network, 0);
    return build_refittable(&s);
}

static void an_unknown_section_is_skipped_unless_it_is_required(void **state) {
    (void)state;
    nb_engine *first = original(), *engine;
    file f = taken_apart(first);
    f.parts[0].flags |= 0xF0;
    f.parts[f.count++] = (struct part){NB_SECTION_CACHE, 0, (unsigned char *)"\xFF", 1};
    f.parts[f.count++] = (struct part){900, 0xF0, (unsigned char *)"anything", 8};
    assert_ok(load(&f, &engine));
    assert_true(are_same_engine(engine, first));
    f.parts[f.count - 1].flags = 1;
    assert_fails(load(&f, &engine), NB_ERROR_UNSUPPORTED, "kind 900; upgrade");
}

static void the_optional_sections_can_be_left_out(void **state) {
    (void)state;
    file f = taken_apart(original());
    nb_engine *engine;
    assert_int_equal(f.count, 5);
    for (size_t i = 0; i < f.count; i++)
        assert_int_equal(f.parts[i].flags, i < 2);
    f.count = 2;
    assert_ok(load(&f, &engine));
    assert_false(nb_engine_is_refittable(engine) || nb_engine_has_self_test(engine));
    run_once(&small_network, make_context(engine), small_network.opt);
}

static nb_status load_with(const nb_engine *first, size_t section, const char *field,
                           nb_engine **engine) {
    file f = taken_apart(first);
    require(f.parts[section].bytes);
    memcpy(f.parts[section].bytes + f.parts[section].size, field, strlen(field));
    f.parts[section].size += strlen(field);
    return load(&f, engine);
}

/* The number 5 as field 999 and as field 1000, and each inside a further Layer, which is field 6.
 */
#define OPTIONAL "\xB8\x3E\x05"
#define REQUIRED "\xC0\x3E\x05"
#define IN_LAYER "\x32\x03"

static void an_unknown_field_is_skipped_unless_its_number_is_from_1000_on(void **state) {
    (void)state;
    nb_engine *first = original(), *engine;
    static const size_t messages[] = {0, 2, 3, 4};
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        assert_ok(load_with(first, messages[i], OPTIONAL, &engine));
        assert_true(are_same_engine(engine, first));
        assert_fails(load_with(first, messages[i], REQUIRED, &engine), NB_ERROR_UNSUPPORTED,
                     "field 1000");
    }
    assert_ok(load_with(first, 0, IN_LAYER OPTIONAL, &engine));
    assert_fails(load_with(first, 0, IN_LAYER REQUIRED, &engine), NB_ERROR_UNSUPPORTED,
                 "of its Layer; upgrade");
}

/* ---- The timing cache ---- */

static uint64_t mix(uint64_t hash, const void *data, size_t size) {
    hash = (hash ^ nb_hash_bytes(data, size)) * 0x9E3779B97F4A7C15U + 0x632BE59BD9B4E019U;
    return hash ^ (hash >> 29);
}

static uint64_t documented_checksum(const cJSON *item, uint64_t hash) {
    hash = mix(hash, item->string, item->string ? strlen(item->string) : 0);
    if (cJSON_IsString(item))
        hash = mix(hash, item->valuestring, strlen(item->valuestring));
    if (cJSON_IsNumber(item))
        hash = mix(hash, &item->valuedouble, 8);
    for (const cJSON *child = item->child; child; child = child->next)
        hash = documented_checksum(child, hash);
    return hash;
}

static nb_status merge_format(nb_builder *builder, int format) {
    static const char body[] =
        "\"later\": 1, \"sections\": [{\"device\": \"A GPU\", \"level\": 3, \"later\": [true, 2], "
        "\"workspace_limit\": \"64\", \"problems\": {\"0 matmul\": [\"later tile=9\"]}}]";
    nb_text text = {0};
    nb_text_append(&text, "{%s}", body);
    cJSON *root = cJSON_Parse(text.chars);
    nb_text_release(&text);
    nb_text_append(&text, "{\"netbuild_timing_cache\": %d, %s, \"checksum\": \"%016" PRIx64 "\"}",
                   format, body, documented_checksum(cJSON_GetObjectItem(root, "sections"), 0));
    nb_status status = nb_builder_merge_timing_cache(builder, text.chars, text.length);
    cJSON_Delete(root);
    nb_text_release(&text);
    return status;
}

static void a_timing_cache_may_gain_members_but_not_a_format(void **state) {
    (void)state;
    nb_builder *builder = make_builder(&small_network);
    char *text;
    assert_fails(merge_format(builder, 2), NB_ERROR_UNSUPPORTED, "format 2");
    assert_ok(merge_format(builder, 1));
    assert_ok(nb_builder_serialize_timing_cache(builder, &text));
    test_defer(nb_free, text);
    assert_non_null(strstr(text, "later tile=9"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_unknown_section_is_skipped_unless_it_is_required),
        TEST(the_optional_sections_can_be_left_out),
        TEST(an_unknown_field_is_skipped_unless_its_number_is_from_1000_on),
        TEST(a_timing_cache_may_gain_members_but_not_a_format)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
