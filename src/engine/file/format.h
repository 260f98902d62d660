/* The engine file, which docs/internals/engine-format.md specifies. */
#ifndef NB_ENGINE_FILE_FORMAT_H
#define NB_ENGINE_FILE_FORMAT_H

#include "base/file_kind.h"
#include "base/message.h"
#include "engine/engine.h"

enum { NB_FORMAT_VERSION = 2, NB_FILE_ALIGNMENT = 64 };

typedef enum nb_section_kind {
    NB_SECTION_GRAPH = 1,
    NB_SECTION_WEIGHTS = 2,
    NB_SECTION_CACHE = 3,
    NB_SECTION_ORIGINALS = 4,
    NB_SECTION_SELF_TEST = 5,
    NB_SECTION_END
} nb_section_kind;

/* A reader that does not know a section with this flag refuses the file, and skips any other. */
enum { NB_SECTION_REQUIRED = 1 };

/* Likewise for a field of a message, from this number on. */
enum { NB_FIRST_REQUIRED_FIELD = 1000 };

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

/* The weights section, as it fills. Empty when zeroed. */
typedef struct nb_weights_section {
    nb_pieces pieces;
    uint64_t size;
    nb_table placed; /* so that bytes which several constants share are written once */
} nb_weights_section;

/* Gives sections[kind] the message of each section that the engine has, and fills the weights. The
 * bytes live in `heap`, or in the engine. */
nb_status nb_encode_sections(const nb_engine *engine, nb_bump *bump, nb_bytes *sections,
                             nb_weights_section *weights);

/* Fill in what a file holds of an engine, and validate all of it. Only a graph with
 * NB_WEIGHTS_HIDDEN may have named weights. sections[kind] is NULL where there is none. */
nb_status nb_decode_graph(nb_engine *engine, const nb_blob *graph, nb_blob *weights,
                          nb_weights_policy policy);
nb_status nb_decode_optional(nb_engine *engine, nb_blob *const *sections);

/* Points to the messages that a field holds, and gives their number: 0 for a field of another type.
 */
size_t nb_field_messages(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                         const ProtobufCMessage *const **parts);

/* The message lives in `heap`. */
nb_status nb_section_unpack(const nb_blob *section, const ProtobufCMessageDescriptor *kind,
                            nb_bump *bump, void **message);

#endif
