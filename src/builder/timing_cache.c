/* The timing cache: the tactics that a builder has chosen, and their file.
 *
 * docs/internals/engine-format.md specifies the file. */
#include "base/file.h"
#include "builder/builder.h"
#include <inttypes.h>
#include <stdlib.h>

enum { FORMAT = 1 };

static const char prefix[] = "tactics ";

#define DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

static nb_status find_section(nb_timings *timings, const char *identity, int level,
                              size_t workspace_limit, nb_cache **cache) {
    for (size_t i = 0; i < timings->count; i++) {
        nb_timing_section *section = &timings->items[i];
        *cache = &section->cache;
        if (strcmp(section->identity.text, identity) == 0 && section->level == level &&
            section->workspace_limit == workspace_limit)
            return NB_OK;
    }
    nb_timing_section added = {.level = level, .workspace_limit = workspace_limit};
    nb_label_append(&added.identity, "%s", identity);
    if (!NB_APPEND(timings, added))
        return NB_ERROR_OUT_OF_MEMORY;
    *cache = &timings->items[timings->count - 1].cache;
    return NB_OK;
}

nb_status nb_timings_for(nb_builder *builder, const nb_engine *engine, nb_cache **cache) {
    nb_label identity = engine->device->identity;
    if (engine->excluded)
        nb_label_append(&identity, " without %s", nb_families_names(engine->excluded).text);
    return find_section(&builder->timings, identity.text, builder->level, engine->workspace_limit,
                        cache);
}

void nb_timings_release(nb_timings *timings) {
    for (size_t i = 0; i < timings->count; i++)
        nb_cache_release(&timings->items[i].cache);
    nb_free(timings->items);
    *timings = (nb_timings){0};
}

/* Of the values, and not of how they are spelled, so that a file may be formatted anew. */
static uint64_t hash_of(const cJSON *item, uint64_t hash) {
    hash = nb_hash_mix(hash, nb_hash_string(item->string ? item->string : ""));
    if (cJSON_IsString(item))
        hash = nb_hash_mix(hash, nb_hash_string(item->valuestring));
    if (cJSON_IsNumber(item))
        hash = nb_hash_mix(hash, nb_hash_bytes(&item->valuedouble, sizeof item->valuedouble));
    for (const cJSON *child = item->child; child; child = child->next)
        hash = hash_of(child, hash);
    return hash;
}

static nb_label checksum_of(const cJSON *sections) {
    nb_label checksum = {""};
    nb_label_append(&checksum, "%016" PRIx64, sections ? hash_of(sections, 0) : 0);
    return checksum;
}

/* ---- The order of keys, which the checksum depends on and a formatter may change ---- */

static const char *const section_keys[] = {"device", "level", "workspace_limit", "problems"};

static size_t place_of(const cJSON *item) {
    size_t place = 0;
    while (place < NB_COUNT(section_keys) && strcmp(section_keys[place], item->string) != 0)
        place++;
    return place;
}

static int compare_keys(const void *left, const void *right) {
    const cJSON *a = *(const cJSON *const *)left, *b = *(const cJSON *const *)right;
    return place_of(a) == place_of(b)  ? strcmp(a->string, b->string)
           : place_of(a) < place_of(b) ? -1
                                       : 1;
}

/* Puts the keys of every object within `item` in order. False if memory has run out. */
static bool order_keys(cJSON *item) {
    size_t count = 0;
    for (cJSON *child = item->child; child; child = child->next, count++)
        if (!order_keys(child))
            return false;
    if (!cJSON_IsObject(item) || count < 2)
        return true;
    cJSON **members = NB_NEW(cJSON *, count);
    if (!members)
        return false;
    for (size_t i = 0; i < count; i++)
        members[i] = cJSON_DetachItemViaPointer(item, item->child);
    qsort((void *)members, count, sizeof(cJSON *), compare_keys);
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToArray(item, members[i]); /* which keeps its key */
    nb_free((void *)members);
    return true;
}

/* ---- Writing ---- */

static void write_problem(nb_json *json, cJSON *problems, const nb_cache_entry *entry) {
    cJSON *tactics = nb_json_array(json, problems, entry->key + strlen(prefix));
    const char *line = entry->value->data, *end = line + entry->value->size;
    for (const char *stop; (stop = memchr(line, '\n', (size_t)(end - line))); line = stop + 1) {
        nb_label spec = {""};
        nb_label_append(&spec, "%.*s", (int)(stop - line), line);
        nb_json_string(json, tactics, NULL, spec.text);
    }
}

nb_status nb_builder_serialize_timing_cache(const nb_builder *builder, char **text) {
    NB_REQUIRE(builder);
    NB_REQUIRE(text);
    nb_json json = nb_json_begin();
    nb_json_number(&json, json.root, "netbuild_timing_cache", FORMAT);
    cJSON *sections = nb_json_array(&json, json.root, "sections");
    for (size_t i = 0; i < builder->timings.count; i++) {
        const nb_timing_section *section = &builder->timings.items[i];
        if (section->cache.entries.count == 0)
            continue;
        nb_label limit = {""}; /* as text, since a double cannot hold every size */
        nb_label_append(&limit, "%zu", section->workspace_limit);
        cJSON *item = nb_json_object(&json, sections, NULL);
        nb_json_string(&json, item, "device", section->identity.text);
        nb_json_number(&json, item, "level", section->level);
        nb_json_string(&json, item, "workspace_limit", limit.text);
        cJSON *problems = nb_json_object(&json, item, "problems");
        for (size_t k = 0; k < section->cache.entries.count; k++)
            if (strncmp(section->cache.entries.items[k]->key, prefix, strlen(prefix)) == 0)
                write_problem(&json, problems, section->cache.entries.items[k]);
    }
    json.failed = json.failed || !order_keys(sections);
    nb_json_bool(&json, json.root, "ordered", true);
    nb_json_string(&json, json.root, "checksum", checksum_of(sections).text);
    return nb_json_end(&json, text);
}

nb_status nb_builder_save_timing_cache(const nb_builder *builder, const char *path) {
    NB_REQUIRE(path);
    char *text;
    NB_TRY(nb_builder_serialize_timing_cache(builder, &text));
    nb_status status = nb_file_write(path, (nb_bytes[]){{text, strlen(text)}, {"\n", 1}}, 2);
    nb_free(text);
    return status;
}

/* ---- Reading ---- */

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static bool is_well_formed(const cJSON *section) {
    bool ok = cJSON_IsString(member(section, "device")) &&
              cJSON_IsNumber(member(section, "level")) &&
              cJSON_IsString(member(section, "workspace_limit")) &&
              cJSON_IsObject(member(section, "problems"));
    for (const cJSON *problem = ok ? member(section, "problems")->child : NULL; problem;
         problem = problem->next)
        for (const cJSON *spec = problem->child; spec; spec = spec->next)
            ok = ok && cJSON_IsString(spec);
    return ok;
}

/* A file that is not "ordered" was summed in the order in which its problems were met. Once its
 * keys are sorted, nothing tells that order. */
static bool has_lost_its_order(const cJSON *root) {
    bool is_lost = false;
    for (const cJSON *section = member(root, "sections")->child; section; section = section->next) {
        const cJSON *problems = member(section, "problems");
        is_lost |= cJSON_GetArraySize(problems) > 1 && problems->next &&
                   problems->next == member(section, "workspace_limit");
    }
    return is_lost && !member(root, "ordered");
}

static nb_status check_sum(const cJSON *root) {
    cJSON *sections = cJSON_GetObjectItemCaseSensitive(root, "sections");
    const char *checksum = cJSON_GetStringValue(member(root, "checksum"));
    if (sections && checksum) {
        if (strcmp(checksum, checksum_of(sections).text) == 0 || has_lost_its_order(root))
            return NB_OK;
        if (!order_keys(sections))
            return NB_ERROR_OUT_OF_MEMORY;
        if (strcmp(checksum, checksum_of(sections).text) == 0)
            return NB_OK;
    }
    return DAMAGED("the timing cache is damaged: it fails its checksum");
}

static nb_status check_file(const cJSON *root) {
    const cJSON *format = member(root, "netbuild_timing_cache"),
                *sections = member(root, "sections");
    if (!cJSON_IsNumber(format))
        return DAMAGED("it is damaged, or not a netbuild timing cache");
    if (format->valueint != FORMAT)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "the timing cache has format %d, and netbuild %s reads format %d",
                       format->valueint, nb_version(), FORMAT);
    NB_TRY(check_sum(root));
    for (const cJSON *section = sections->child; section; section = section->next)
        if (!is_well_formed(section))
            return DAMAGED("the timing cache is damaged: a section lacks a field");
    return NB_OK;
}

static nb_status merge_problem(nb_cache *cache, const cJSON *problem) {
    nb_label key = {""};
    nb_text lines = {0};
    nb_label_append(&key, "%s%s", prefix, problem->string);
    if (nb_cache_find(cache, key.text))
        return NB_OK;
    for (const cJSON *spec = problem->child; spec; spec = spec->next)
        nb_text_append(&lines, "%s\n", spec->valuestring);
    nb_status status = lines.failed ? NB_ERROR_OUT_OF_MEMORY
                                    : nb_cache_put_copy(cache, key.text, lines.chars, lines.length);
    nb_text_release(&lines);
    return status;
}

static nb_status merge(nb_timings *timings, const cJSON *root) {
    NB_TRY(check_file(root));
    for (const cJSON *section = member(root, "sections")->child; section; section = section->next) {
        nb_cache *cache;
        NB_TRY(find_section(
            timings, member(section, "device")->valuestring, member(section, "level")->valueint,
            strtoull(member(section, "workspace_limit")->valuestring, NULL, 10), &cache));
        for (const cJSON *problem = member(section, "problems")->child; problem;
             problem = problem->next)
            NB_TRY(merge_problem(cache, problem));
    }
    return NB_OK;
}

nb_status nb_builder_merge_timing_cache(nb_builder *builder, const char *text, size_t size) {
    NB_REQUIRE(builder);
    NB_REQUIRE(text);
    cJSON *root;
    NB_TRY(nb_json_parse(text, size, &root, NULL));
    nb_status status = merge(&builder->timings, root);
    cJSON_Delete(root);
    return status;
}

nb_status nb_builder_load_timing_cache(nb_builder *builder, const char *path) {
    NB_REQUIRE(builder);
    NB_REQUIRE(path);
    nb_blob *file;
    NB_TRY(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    nb_status status = nb_builder_merge_timing_cache(builder, file->data, file->size);
    nb_blob_release(file);
    if (status != NB_OK)
        nb_prefix_error("%s", path);
    return status;
}
