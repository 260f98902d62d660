/* The engine file, which docs/engine-format.md specifies. */
#ifndef NB_ENGINE_FORMAT_H
#define NB_ENGINE_FORMAT_H

#include "engine/engine.h"

#define NB_FILE_MAGIC "\x89NBENG\r\n"

enum { NB_FORMAT_VERSION = 1, NB_FILE_ALIGNMENT = 64 };

typedef enum nb_section_kind {
    NB_SECTION_GRAPH = 1,
    NB_SECTION_WEIGHTS = 2,
    NB_SECTION_CACHE = 3,
    NB_SECTION_END
} nb_section_kind;

/* A reader that does not know a section with this flag refuses the file, and skips any other. */
enum { NB_SECTION_REQUIRED = 1 };

typedef struct nb_file_header {
    char magic[8];
    uint64_t checksum; /* of the rest of the header and the table of sections */
    uint32_t version, minimum_reader, section_count, reserved;
} nb_file_header;

typedef struct nb_section {
    uint32_t kind, flags;
    uint64_t offset, size, checksum;
} nb_section;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "files are read and written as memory is");

typedef NB_VECTOR(nb_bytes) nb_pieces;

/* Appends a piece, and zeros up to the next multiple of NB_FILE_ALIGNMENT; counts both in `size`.
 */
bool nb_pieces_add_aligned(nb_pieces *pieces, uint64_t *size, const void *data, size_t bytes);

/* The sections' bytes live in `heap`, or in the engine. */
nb_status nb_encode_graph(const nb_engine *engine, nb_heap *heap, nb_bytes *graph,
                          nb_pieces *weights);
nb_status nb_encode_cache(const nb_engine *engine, nb_heap *heap, nb_bytes *cache);

/* Fill in what a file holds of an engine, and validate all of it. */
nb_status nb_decode_graph(nb_engine *engine, const nb_blob *graph, nb_blob *weights);
nb_status nb_decode_cache(nb_engine *engine, const nb_blob *cache);

#endif
