/* Checking an engine file, and planning it for this machine. */
#include "base/file.h"
#include "base/file_kind.h"
#include "base/streaming.h"
#include "engine/file/format.h"
#include <inttypes.h>

#define DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

static nb_status refuse_foreign(const nb_blob *file) {
    const char *bytes = file->data;
    if (file->size == 0)
        return DAMAGED("it is empty, not an engine");
    const nb_signature *other = nb_recognise_file(bytes, file->size);
    if (other)
        return DAMAGED("it is %s, not a netbuild engine; %s", other->what, other->as_model);
    return DAMAGED("it is not a netbuild engine; %s",
                   nb_starts_as_model(bytes, file->size)
                       ? "if it is an ONNX model, build an engine from it first"
                       : "build one from an ONNX model, since no other tool's engines can be read");
}

static nb_status read_header(const nb_blob *file, nb_file_header *header) {
    size_t compared = (size_t)nb_smaller((int64_t)file->size, sizeof header->magic);
    if (file->size == 0 || memcmp(file->data, NB_ENGINE_MAGIC, compared) != 0)
        return refuse_foreign(file);
    if (file->size < sizeof *header)
        return DAMAGED("the engine is truncated: it has only %zu bytes", file->size);
    memcpy(header, file->data, sizeof *header);
    size_t end = sizeof *header + (size_t)header->section_count * sizeof(nb_section);
    size_t skipped = offsetof(nb_file_header, version);
    if (end > file->size ||
        header->checksum != nb_hash_bytes((char *)file->data + skipped, end - skipped))
        return DAMAGED("the engine is truncated or damaged: its header fails its checksum");
    if (header->minimum_reader > NB_FORMAT_VERSION)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "the engine needs a reader of format %" PRIu32
                       ", and netbuild %s reads up to format %d; upgrade netbuild",
                       header->minimum_reader, nb_version(), NB_FORMAT_VERSION);
    return NB_OK;
}

static nb_status read_sections(nb_blob *file, nb_blob **sections) {
    nb_file_header header = {0};
    NB_TRY(read_header(file, &header));
    for (size_t i = 0; i < header.section_count; i++) {
        nb_section section;
        memcpy(&section, (char *)file->data + sizeof header + i * sizeof section, sizeof section);
        if (section.offset > file->size || section.size > file->size - section.offset)
            return DAMAGED("the engine is truncated: it ends after %zu bytes, inside a section",
                           file->size);
        if (section.checksum !=
            nb_stream_checksum(&(nb_bytes){(char *)file->data + section.offset, section.size}, 1))
            return DAMAGED("the engine is damaged: section %zu fails its checksum", i);
        bool is_known = section.kind > 0 && section.kind < NB_SECTION_END;
        if (!is_known && section.flags & NB_SECTION_REQUIRED)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "the engine needs a section of kind %" PRIu32 "; upgrade netbuild",
                           section.kind);
        if (is_known && !sections[section.kind] &&
            !(sections[section.kind] = nb_blob_slice(file, section.offset, section.size)))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    return sections[NB_SECTION_GRAPH] && sections[NB_SECTION_WEIGHTS]
               ? NB_OK
               : DAMAGED("the engine is damaged: it lacks its graph or its weights");
}

static nb_status read_engine(nb_blob *file, nb_engine *engine) {
    nb_blob *sections[NB_SECTION_END] = {0};
    nb_status status = read_sections(file, sections);
    if (status == NB_OK) {
        status = nb_decode_graph(engine, sections[NB_SECTION_GRAPH], sections[NB_SECTION_WEIGHTS],
                                 NB_WEIGHTS_PLAIN);
        if (status == NB_OK)
            status = nb_decode_optional(engine, sections);
        if (status == NB_ERROR_INVALID_FILE)
            nb_prefix_error("the engine is damaged");
    }
    for (size_t i = 0; i < NB_COUNT(sections); i++)
        nb_blob_release(sections[i]);
    return status;
}

static nb_status open_device(nb_engine *engine, const nb_load_options *options) {
    const nb_backend *backend;
    nb_device_options wanted = {options->use_device ? options->device : NB_CURRENT_DEVICE,
                                options->threads,
                                options->inspect_only,
                                engine->excluded,
                                engine->card,
                                engine->allocator};
    nb_label_append(&engine->why_offline, "it was loaded only to be inspected");
    nb_status status =
        nb_backend_find(options->target ? options->target : engine->built_for, &backend);
    if (status == NB_OK)
        status = backend->open(&wanted, &engine->device);
    if (status == NB_ERROR_UNAVAILABLE)
        nb_set_error("CUDA is not available: %s. The engine also runs on the CPU target",
                     nb_last_error());
    return status;
}

static nb_status plan_engine(nb_engine *engine, const nb_load_options *options) {
    NB_TRY(open_device(engine, options));
    engine->threads = options->threads;
    engine->ignores_code = options->ignore_code;
    return nb_engine_plan_from_cache(engine, options->strict);
}

/* Takes over the reference to `file`, which is NULL if memory ran out. */
static nb_status load(nb_blob *file, const nb_load_options *options, nb_engine **engine) {
    nb_load_options given = options ? *options : (nb_load_options){0};
    nb_engine *made = file ? nb_engine_create() : NULL;
    nb_status status = made ? NB_CHECK_RESERVED(&given) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK && given.threads < 0)
        status = NB_INVALID("the number of threads is %d, and cannot be negative", given.threads);
    if (status == NB_OK)
        status = nb_copy_device_allocator(given.allocator, &made->allocator);
    if (status == NB_OK)
        status = read_engine(file, made);
    if (status == NB_OK)
        status = plan_engine(made, &given);
    if (status == NB_ERROR_UNAVAILABLE && nb_last_detail() == NB_DETAIL_NONE)
        nb_set_detail(NB_DETAIL_NO_DEVICE);
    nb_blob_release(file);
    if (status == NB_OK)
        *engine = made;
    else
        nb_engine_destroy(made);
    return status;
}

nb_status nb_engine_load(const char *path, const nb_load_options *options, nb_engine **engine) {
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(path);
    nb_blob *file;
    NB_TRY(
        nb_file_read(path, options && options->map_file ? NB_KEEP_MAPPED : NB_KEEP_SPILLED, &file));
    nb_status status = load(file, options, engine);
    if (status != NB_OK)
        nb_prefix_error("%s", path);
    return status;
}

nb_status nb_engine_deserialize(const void *data, size_t size, const nb_load_options *options,
                                nb_engine **engine) {
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(data);
    return load(nb_blob_copy(data, size), options, engine);
}

static nb_status check_lent(const void *data, nb_engine **engine) {
    _Static_assert(NB_ENGINE_ALIGNMENT % NB_FILE_ALIGNMENT == 0, "weights are used where they lie");
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(data);
    return (uintptr_t)data % NB_ENGINE_ALIGNMENT == 0
               ? NB_OK
               : NB_INVALID("the address %p is not a multiple of %d; align it, or have "
                            "nb_engine_deserialize copy the bytes",
                            data, NB_ENGINE_ALIGNMENT);
}

nb_status nb_engine_deserialize_lent(const void *data, size_t size, void (*release)(void *user),
                                     void *user, const nb_load_options *options,
                                     nb_engine **engine) {
    nb_status status = check_lent(data, engine);
    if (status == NB_OK)
        return load(nb_blob_borrow(data, size, release, user), options, engine);
    if (release)
        release(user);
    return status;
}
