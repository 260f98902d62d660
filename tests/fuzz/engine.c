/* An engine file whose checksums are made right: loaded, described, and run if it is small. */
#include "engine.pb-c.h"
#include "engine/file/format.h"
#include "fuzz.h"
#include "mutate.h"
#include <stdlib.h>

/* The table of sections, or NULL if the file is too short for it. */
static nb_section *sections_of(uint8_t *file, size_t size, size_t *count) {
    if (size < sizeof(nb_file_header))
        return NULL;
    *count = ((nb_file_header *)file)->section_count;
    return *count <= (size - sizeof(nb_file_header)) / sizeof(nb_section)
               ? (nb_section *)(file + sizeof(nb_file_header))
               : NULL;
}

static bool lies_inside(const nb_section *section, size_t size) {
    return section->offset <= size && section->size <= size - section->offset;
}

static void seal(uint8_t *file, size_t size) {
    size_t count = 0, skipped = offsetof(nb_file_header, version);
    nb_section *sections = sections_of(file, size, &count);
    if (!sections)
        return;
    for (size_t i = 0; i < count; i++)
        if (lies_inside(&sections[i], size))
            sections[i].checksum = nb_hash_bytes(file + sections[i].offset, sections[i].size);
    ((nb_file_header *)file)->checksum =
        nb_hash_bytes(file + skipped, (size_t)((uint8_t *)(sections + count) - file) - skipped);
}

static void load(const uint8_t *file, size_t size, nb_load_options options) {
    nb_engine *engine = NULL;
    if (succeeded(nb_engine_deserialize(file, size, &options, &engine)))
        exercise(engine);
    nb_engine_destroy(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *file = malloc(size + 1);
    HOLDS(file);
    memcpy(file, data, size);
    seal(file, size);
    load(file, size, (nb_load_options){.target = NB_TARGET_CPU, .threads = 1});
    if (memmem(file, size, "tactics ", 8))
        load(file, size, (nb_load_options){.target = NB_TARGET_CUDA, .inspect_only = true});
    free(file);
    return 0;
}

#ifdef FUZZING
/* Changes the graph or the cache, and moves the sections after it. */
static size_t mutate_section(uint8_t *file, size_t size, size_t room, unsigned seed) {
    enum { MOST_GROWTH = 4 * NB_FILE_ALIGNMENT };
    size_t count = 0;
    nb_section *sections = sections_of(file, size, &count), *chosen = NULL;
    for (size_t i = 0; sections && i < count; i++)
        if (sections[i].kind == (seed % 8 == 1 ? NB_SECTION_CACHE : NB_SECTION_GRAPH) &&
            lies_inside(&sections[i], size) &&
            file + sections[i].offset >= (uint8_t *)(sections + count))
            chosen = &sections[i];
    if (!chosen || seed % 32 == 0 || size + 2 * MOST_GROWTH > room)
        return LLVMFuzzerMutate(file, size, room);
    size_t start = chosen->offset, old = nb_round_up(chosen->size, NB_FILE_ALIGNMENT);
    size_t rest = start + old < size ? size - start - old : 0;
    uint8_t *message = calloc(old + MOST_GROWTH, 1);
    HOLDS(message);
    memcpy(message, file + start, chosen->size);
    chosen->size = mutate_message(chosen->kind == NB_SECTION_GRAPH ? &nbfile__engine__descriptor
                                                                   : &nbfile__cache__descriptor,
                                  message, chosen->size, old + MOST_GROWTH, seed, NULL);
    size_t now = nb_round_up(chosen->size, NB_FILE_ALIGNMENT);
    memmove(file + start + now, file + start + old, rest);
    memcpy(file + start, message, now);
    for (size_t i = 0; i < count; i++)
        sections[i].offset += sections[i].offset > start ? now - old : 0;
    free(message);
    return start + now + rest;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return mutate_section(data, size, room, seed);
}
#endif
