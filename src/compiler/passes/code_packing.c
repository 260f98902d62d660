/* Lays codes out in rows. They are taken from the bits that the model has stored, with nothing
 * unpacked on the way, and not even copied if those are such rows already. */
#include "base/mapping.h"
#include "compiler/passes/codes.h"

/* The code in row n and column k starts at bit rows[n] + columns[k] of the blob. */
typedef struct {
    nb_blob *blob;
    int64_t *rows, *columns;
    int64_t row_count, depth;
} source;

/* ---- Where the codes lie ---- */

/* The NB_CONSTANT of bytes that `value` moves, and the bit at which each of its elements starts. */
static nb_value bytes_beneath(nb_expr_pool *pool, nb_value value, nb_expr *bit) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &value->shape, at);
    if (nb_is_plain_reindex(value)) {
        memcpy(at, value->attributes.coordinates, sizeof at);
        value = value->inputs[0];
    }
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, value->shape.rank);
    *bit = nb_expr_times(
        pool, nb_expr_recombine(pool, nb_dense_address(pool, &value->shape, order, at)), 8);
    return value->primitive == NB_CONSTANT ? value : NULL;
}

/* Likewise for the codes, which may be fields of those bytes, as nb_unpack gives them. */
static nb_value stored_codes(nb_graph *graph, const nb_given_codes *codes, nb_expr *bit) {
    nb_expr_pool *pool = &graph->pool;
    nb_value masked[2], shifted[2];
    if (codes->bits == 8 || !nb_as_map(graph, codes->values, NB_AND, masked))
        return bytes_beneath(pool, codes->values, bit);
    if (!nb_as_map(graph, masked[0], NB_SHIFT_RIGHT, shifted))
        return NULL;
    nb_value iota = nb_is_plain_reindex(shifted[1]) ? shifted[1]->inputs[0] : shifted[1];
    if (iota->primitive != NB_IOTA)
        return NULL;
    nb_expr shift = iota->attributes.value;
    if (iota != shifted[1])
        shift = nb_expr_substitute(pool, shift, UINT8_MAX, shifted[1]->attributes.coordinates);
    nb_value bytes = bytes_beneath(pool, shifted[0], bit);
    *bit = nb_expr_recombine(pool, nb_expr_add(pool, *bit, shift));
    return nb_expr_low(pool, shift) >= 0 && nb_expr_high(pool, shift) <= 8 - codes->bits ? bytes
                                                                                         : NULL;
}

/* Whether it is a term for the row plus one for the column. */
static bool is_separable(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    bool is = !node->symbolic && (node->variables != 3 || node->kind == NB_EXPR_SUM);
    for (int i = 0; is && node->variables == 3 && i < node->count; i++)
        is = is_separable(pool, node->terms[i].expr);
    return is;
}

/* Codes that the model computes, or gathers, are worked out with a byte for each. */
static nb_status find_source(nb_graph *graph, const nb_given_codes *codes, source *from) {
    nb_expr_pool *pool = &graph->pool;
    const nb_shape *shape = &codes->values->shape;
    nb_expr bit = NB_ZERO, at[NB_MAX_RANK] = {0};
    nb_value bytes = stored_codes(graph, codes, &bit);
    NB_TRY(nb_graph_status(graph));
    if (bytes && is_separable(pool, bit)) {
        from->blob = nb_blob_retain(nb_node_read(bytes));
    } else {
        nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, 2);
        NB_TRY(nb_compute_constant(graph, codes->values, codes->values->type, order, &from->blob));
        nb_shape_variables(pool, shape, at);
        bit = nb_expr_times(pool, nb_dense_address(pool, shape, order, at), 8);
        NB_TRY(nb_graph_status(graph));
    }
    from->row_count = nb_expr_low(pool, shape->d[0]);
    from->depth = nb_expr_low(pool, shape->d[1]);
    if (!(from->rows = NB_NEW(int64_t, (size_t)(from->row_count + from->depth))))
        return NB_ERROR_OUT_OF_MEMORY;
    from->columns = from->rows + from->row_count;
    const nb_sizes none = {.pool = pool};
    for (int64_t n = 0; n < from->row_count; n++)
        from->rows[n] = nb_evaluate_at(&none, bit, (int64_t[]){n, 0});
    for (int64_t k = 0; k < from->depth; k++)
        from->columns[k] = nb_evaluate_at(&none, bit, (int64_t[]){0, k}) - from->rows[0];
    return NB_OK;
}

/* ---- Packing ---- */

static bool is_evenly_spaced(const int64_t *bits, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        if (bits[i] != i * step)
            return false;
    return true;
}

/* In tiles, so that a transposed source is read from the cache. */
static void gather_codes(const source *from, int bits, int flip, int64_t pitch, uint8_t *to) {
    enum { TILE = 64 };
    const uint8_t *data = from->blob->data;
    const int64_t *columns = from->columns;
    const int mask = (1 << bits) - 1, per_byte = 8 / bits;
    for (int64_t top = 0; top < from->row_count; top += TILE)
        for (int64_t left = 0; left < from->depth; left += TILE)
            for (int64_t n = top; n < nb_smaller(top + TILE, from->row_count); n++) {
                const int64_t row = from->rows[n], end = nb_smaller(left + TILE, from->depth);
                uint8_t *next = to + n * pitch + left / per_byte;
                for (int64_t k = left; k < end;) {
                    int byte = 0;
                    for (int shift = 0; shift < 8 && k < end; shift += bits, k++) {
                        int64_t bit = row + columns[k];
                        byte |= ((data[bit >> 3] >> (bit & 7) & mask) ^ flip) << shift;
                    }
                    *next++ = (uint8_t)byte;
                }
            }
}

static nb_blob *packed(const source *from, const nb_given_codes *codes, int64_t pitch) {
    size_t size = (size_t)(from->row_count * pitch);
    if (!codes->flip && from->blob->size == size &&
        (uintptr_t)from->blob->data % NB_CODE_ALIGNMENT == 0 &&
        is_evenly_spaced(from->columns, from->depth, codes->bits) &&
        is_evenly_spaced(from->rows, from->row_count, 8 * pitch))
        return nb_blob_retain(from->blob);
    nb_blob *blob = nb_blob_create(size);
    if (!blob)
        return NULL;
    memset(blob->data, 0, size);
    gather_codes(from, codes->bits, codes->flip, pitch, blob->data);
    nb_evict(from->blob->data, from->blob->size);
    return nb_spill_like(codes->values, blob);
}

nb_value nb_pack_codes(nb_graph *graph, const nb_given_codes *codes) {
    source from = {0};
    nb_value constant = NULL;
    nb_sticky_keep(&graph->error, find_source(graph, codes, &from));
    if (from.columns) {
        int64_t pitch = nb_code_pitch(from.depth, codes->bits);
        nb_shape shape = {2, {codes->values->shape.d[0], nb_expr_number(&graph->pool, pitch)}};
        nb_blob *blob = packed(&from, codes, pitch);
        constant = nb_constant(graph, NB_UINT8, shape, blob);
        nb_blob_release(blob);
    }
    nb_blob_release(from.blob);
    nb_free(from.rows);
    return constant;
}
