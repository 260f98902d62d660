/* Laying an engine out as a file. The weights are written from where they lie. */
#include "base/file.h"
#include "base/streaming.h"
#include "engine/file/format.h"
#include "ir/graph/control.h"

typedef struct {
    struct {
        nb_file_header header;
        nb_section sections[NB_SECTION_END - 1];
    } start;
    nb_bump bump;
    nb_weights_section weights;
    nb_pieces pieces;
    uint64_t size;
} layout;

bool nb_pieces_add_aligned(nb_pieces *pieces, uint64_t *size, const void *data, size_t bytes) {
    static const char zeros[NB_FILE_ALIGNMENT];
    uint64_t end = *size + bytes;
    *size = nb_round_up(end, NB_FILE_ALIGNMENT);
    return NB_APPEND(pieces, (nb_bytes){data, bytes}) &&
           NB_APPEND(pieces, (nb_bytes){zeros, *size - end});
}

static bool add_section(layout *file, nb_section_kind kind, const nb_bytes *pieces, size_t count) {
    if (!nb_pieces_add_aligned(&file->pieces, &file->size, "", 0))
        return false;
    nb_section *section = &file->start.sections[file->start.header.section_count++];
    *section = (nb_section){.kind = kind,
                            .flags = kind <= NB_SECTION_WEIGHTS ? NB_SECTION_REQUIRED : 0,
                            .offset = file->size,
                            .checksum = nb_stream_checksum(pieces, count)};
    for (size_t i = 0; i < count; i++) {
        if (!NB_APPEND(&file->pieces, pieces[i]))
            return false;
        section->size += pieces[i].size;
    }
    file->size += section->size;
    return true;
}

/* Version 1 measured only counts in data, outside all bodies. */
static bool is_new_control(const nb_graph *graph, const nb_node *node) {
    if (node->primitive != NB_MEASURE)
        return nb_node_is_control(node) && node->attributes.code;
    return node->attributes.code || node->scope ||
           graph->pool.symbols.items[node->attributes.port].low < 0;
}

/* The format version that brought the newest of a graph's types, primitives, opcodes and kinds of
 * expression. */
static uint32_t version_of(const nb_graph *graph) {
    for (size_t i = 0; graph && i < graph->pool.nodes.count; i++)
        if (graph->pool.nodes.items[i]->kind >= NB_EXPR_REAL_ROOT)
            return 2;
    for (size_t i = 0; graph && i < graph->inputs.count; i++)
        if (graph->inputs.items[i].type >= NB_FLOAT6_E2M3)
            return 2;
    for (size_t i = 0; graph && i < graph->outputs.count; i++)
        if (graph->outputs.items[i].type >= NB_FLOAT6_E2M3)
            return 2;
    for (size_t i = 0; graph && i < graph->nodes.count; i++) {
        const nb_node *node = graph->nodes.items[i];
        if (node->primitive == NB_CHECK || node->primitive == NB_DECODE ||
            node->primitive == NB_SEED || is_new_control(graph, node) ||
            nb_node_is_map(node, NB_TO_BITS) || nb_node_is_map(node, NB_FROM_BITS) ||
            (node->primitive >= NB_ROI_ALIGN && node->primitive <= NB_DFT) ||
            (node->primitive == NB_SCAN && node->shape.rank == 3))
            return 2;
    }
    return 1;
}

static uint32_t oldest_reader(const nb_engine *engine) {
    for (size_t i = 0; i < engine->profiles.count; i++)
        for (size_t symbol = 0; symbol < engine->graph->pool.symbols.count; symbol++)
            if (engine->profiles.items[i].max[symbol] == INT64_MAX)
                return 2;
    for (size_t i = 0; i < engine->refit_graph.weights.count; i++)
        if (engine->refit_graph.weights.items[i].type >= NB_FLOAT6_E2M3)
            return 2;
    return (uint32_t)nb_larger(version_of(engine->graph), version_of(engine->refit_graph.graph));
}

static nb_status lay_out(const nb_engine *engine, layout *file) {
    nb_bytes messages[NB_SECTION_END] = {{0}};
    NB_TRY(nb_encode_sections(engine, &file->bump, messages, &file->weights));
    nb_file_header *header = &file->start.header;
    memcpy(header->magic, NB_ENGINE_MAGIC, sizeof header->magic);
    header->version = NB_FORMAT_VERSION;
    header->minimum_reader = oldest_reader(engine);
    bool ok = nb_pieces_add_aligned(&file->pieces, &file->size, &file->start, sizeof file->start);
    for (nb_section_kind kind = NB_SECTION_GRAPH; ok && kind < NB_SECTION_END; kind++)
        if (kind == NB_SECTION_WEIGHTS)
            ok = add_section(file, kind, file->weights.pieces.items, file->weights.pieces.count);
        else if (messages[kind].data)
            ok = add_section(file, kind, &messages[kind], 1);
    if (!ok)
        return NB_ERROR_OUT_OF_MEMORY;
    size_t skipped = offsetof(nb_file_header, version);
    size_t end = sizeof *header + header->section_count * sizeof(nb_section);
    header->checksum = nb_hash_bytes((const char *)&file->start + skipped, end - skipped);
    return NB_OK;
}

static void release(layout *file) {
    nb_bump_release(&file->bump);
    nb_free(file->weights.pieces.items);
    nb_table_release(&file->weights.placed);
    nb_free(file->pieces.items);
}

nb_status nb_engine_save(const nb_engine *engine, const char *path) {
    NB_REQUIRE(engine);
    NB_REQUIRE(path);
    layout file = {0};
    nb_status status = lay_out(engine, &file);
    if (status == NB_OK)
        status = nb_file_write(path, file.pieces.items, file.pieces.count);
    release(&file);
    return status;
}

nb_status nb_engine_serialize(const nb_engine *engine, void **data, size_t *size) {
    NB_REQUIRE(engine);
    NB_REQUIRE(data);
    NB_REQUIRE(size);
    layout file = {0};
    nb_status status = lay_out(engine, &file);
    *size = 0;
    *data = status == NB_OK ? nb_allocate_aligned(file.size) : NULL;
    for (size_t i = 0; *data && i < file.pieces.count; *size += file.pieces.items[i++].size)
        if (file.pieces.items[i].size)
            memcpy((char *)*data + *size, file.pieces.items[i].data, file.pieces.items[i].size);
    release(&file);
    return status == NB_OK && !*data ? NB_ERROR_OUT_OF_MEMORY : status;
}
